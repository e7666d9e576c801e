//! `--multiline` and `--container`.

use leftoff_tests::{Running, Tool, values};
use serde_json::json;

use super::rig::{append, remove, rotate};
use crate::outputs::sh;
use crate::{ok, run, tool};

const TRACES: &str = r"ingest a.log --name a --out out --multiline ^\d";
const PODS: &str = "ingest a.log --name a --out out --container";

fn cri(stream: &str, tag: char, text: &str) -> String {
    format!("2026-03-01T08:00:00.123456789Z {stream} {tag} {text}\n")
}

fn given(tool: &Tool) -> Vec<String> {
    let text = std::fs::read_to_string(tool.path("out")).unwrap_or_default();
    values(&text[..text.rfind('\n').map_or(0, |end| end + 1)])
}

fn follow(tool: &Tool, line: &str, until: &[&str]) -> Running {
    let mut running = tool.spawn(line.split(' ').chain(["--follow"]));
    running.wait_until("the records have come", |_| given(tool) == until);
    running
}

#[test]
fn the_last_record_is_held_until_the_next_starts_or_the_file_is_complete() {
    let tool = tool();
    tool.write("a.log", "\u{feff}before\r\n1 one\r\n  at x\r\n\r\n2 two\r\n  at y\r\n");
    ok(&tool, TRACES).expect_stderr("is held until the next one starts");
    append(&tool, "a.log", "  at z\n3 three\n  half");
    ok(&tool, TRACES).expect_stderr("1 new records");
    ok(&tool, &format!("{TRACES} --complete"));
    assert_eq!(
        given(&tool),
        ["before", "1 one\n  at x\n", "2 two\n  at y\n  at z", "3 three\n  half"]
    );
}

#[test]
fn a_followed_file_s_last_record_ends_after_the_wait_and_never_at_a_stop() {
    let (tool, patient) = (tool(), format!("{TRACES} --multiline-wait 1h"));
    tool.write("a.log", "1\n2\n at x\n");
    follow(&tool, &patient, &["1"]).terminate().expect_code(0);
    append(&tool, "a.log", " at y\n3\n");
    follow(&tool, &patient, &["1", "2\n at x\n at y"]).kill();
    follow(&tool, &format!("{TRACES} --multiline-wait 10ms"), &["1", "2\n at x\n at y", "3"]);
}

#[test]
fn a_record_keeps_its_own_file_s_name_unless_a_rotation_cut_it() {
    let tool = tool();
    tool.write("a.log", "1\n at x\n");
    ok(&tool, TRACES);
    for text in ["2\n at y\n", " at z\n3\n"] {
        rotate(&tool, "a.log", 5);
        append(&tool, "a.log", text);
        ok(&tool, TRACES);
    }
    let expected = [("a.log", "1\\n at x"), ("a.log#3", "2\\n at y\\n at z")];
    let expected = expected.map(|(split, value)| {
        format!("{{\"split\":\"{split}\",\"offset\":\"0\",\"value\":\"{value}\"}}\n")
    });
    assert_eq!(tool.read("out"), expected.concat());
}

#[test]
fn a_container_s_record_has_its_message_its_time_and_its_stream() {
    let tool = tool();
    let docker = |log| {
        json!({"log": log, "stream": "stdout", "time": "2026-03-01T08:00:00.123Z"}).to_string()
            + "\n"
    };
    tool.write(
        "a.log",
        [docker("a \"long"), docker("\" line\r\n"), cri("stderr", 'F', "oops"), "other\n".into()]
            .concat(),
    );
    ok(&tool, PODS);
    let records = Vec::from_iter(
        tool.read("out").lines().map(|line| line.parse::<serde_json::Value>().unwrap()),
    );
    assert_eq!(given(&tool), ["a \"long\" line", "oops", "other"]);
    for (record, stream) in records.iter().zip(["stdout", "stderr"]) {
        assert_eq!(record["timestamp"], "2026-03-01T08:00:00.123Z");
        assert_eq!(record["headers"], json!([{"key": "stream", "value": stream}]));
    }
}

#[test]
fn no_stop_repeats_the_lines_between_a_line_s_pieces_and_no_rotation_cuts_it() {
    let tool = tool();
    tool.write("a.log", cri("stdout", 'P', "a") + &cri("stderr", 'F', "1"));
    follow(&tool, PODS, &["1"]).terminate();
    for (piece, between) in [("b", "2"), ("c", "3")] {
        rotate(&tool, "a.log", 5);
        append(&tool, "a.log", cri("stderr", 'F', between) + &cri("stdout", 'P', piece));
        ok(&tool, PODS).expect_stderr("1 new records");
    }
    sh(&tool, "gzip a.log.2");
    append(&tool, "a.log", cri("stdout", 'F', "d"));
    ok(&tool, PODS);
    // The store has the record, though the older splits may not have moved past its pieces.
    ["a.log.1", "a.log.2.gz"].into_iter().for_each(|name| remove(&tool, name));
    ok(&tool, PODS).expect_stderr("0 new records");
    assert_eq!(given(&tool), ["1", "2", "3", "abcd"]);
}

#[test]
fn a_line_is_whole_though_the_file_of_its_first_piece_is_deleted_first() {
    let tool = tool();
    tool.write("a.log", cri("stdout", 'P', "a") + &cri("stderr", 'F', "1"));
    let mut running = follow(&tool, PODS, &["1"]);
    remove(&tool, "a.log");
    let holds_deleted = |running: &Running| {
        let open = std::fs::read_dir(format!("/proc/{}/fd", running.pid())).unwrap().flatten();
        open.flat_map(|entry| entry.path().read_link())
            .any(|path| path.to_string_lossy().contains("a.log") && !path.exists())
    };
    append(&tool, "a.log", cri("stdout", 'F', "b"));
    running.wait_until("the old file is let go", |running| {
        given(&tool) == ["1", "ab"] && !holds_deleted(running)
    });
    assert_eq!(ok(&tool, "history --json").json(), json!([]));
}

#[test]
fn a_first_piece_whose_file_goes_during_a_stop_is_an_expiry() {
    let tool = tool();
    tool.write("a.log", cri("stdout", 'P', "a"));
    ok(&tool, PODS);
    remove(&tool, "a.log");
    tool.write("a.log", cri("stdout", 'F', "b"));
    run(&tool, PODS).expect_code(3);
}

#[test]
fn a_record_past_the_limit_holds_its_file_with_the_one_command_that_passes_it() {
    let (tool, limited) = (tool(), format!("{TRACES} --complete -X max.line.bytes=100"));
    tool.write("a.log", format!("1\n2\n{}3\n", " at x\n".repeat(100_000)));
    for _ in 0..2 {
        run(&tool, &limited)
            .expect_code(2)
            .expect_stderr("the joined record at byte 2 of a.log is longer than 100");
    }
    let stderr = run(&tool, &limited).stderr;
    sh(&tool, stderr[stderr.find("leftoff reset").unwrap()..].lines().next().unwrap());
    ok(&tool, &limited);
    assert_eq!(given(&tool), ["1", "3"]);
}

#[test]
fn a_record_past_the_limit_is_reported_before_the_next_one_starts() {
    let tool = tool();
    tool.write("a.log", format!("1\n2\n{}", " at x\n".repeat(100)));
    run(&tool, &format!("{TRACES} -X max.line.bytes=100"))
        .expect_code(2)
        .expect_stderr("the joined record at byte 2 of a.log is longer than 100");
}
