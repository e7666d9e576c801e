//! Files through `leftoff ingest`.

use leftoff_tests::Running;

use super::append;
use super::rig::shell;
use crate::tool;

fn ingest<'a>(url: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["ingest", url, "--name", "logs", "--format", "raw"], more].concat()
}

#[test]
fn bad_input_is_exit_2_and_makes_no_store() {
    let tool = tool();
    tool.write("app.log", "1\n");
    let cases: [(_, &[_], _); 10] = [
        ("*.txt", &[], "no file matches *.txt"),
        (".", &[], "is a folder"),
        ("*.log", &["--out", "new.log"], "also an input"),
        ("app.log", &["--out", "app.log.1"], "also an input"),
        ("app.log", &["-X", "acks=1"], "max.line.bytes"),
        ("app.log", &["-X", "max.line.bytes=0"], "must be from 1"),
        ("app.log", &["-X", "encoding=klingon"], "klingon"),
        ("app.log", &["kafka://127.0.0.1:1/orders"], "is one URL"),
        ("app.log", &["--group", "g"], "does not apply"),
        ("app.log", &["--start", "2026-03-01T08:00:00Z"], "no times"),
    ];
    for (url, more, words) in cases {
        tool.run(ingest(url, more)).expect_code(2).expect_stderr(words);
        assert!(!tool.store().exists(), "{url} {more:?}");
    }
}

#[test]
fn long_line_is_named_with_the_setting_that_admits_it() {
    let tool = tool();
    tool.write("app.log", "one\nseventeen\n");
    let run = tool.run(ingest("app.log", &["-X", "max.line.bytes=5"])).expect_code(2);
    let run = run.expect_stderr("byte 4 of app.log").expect_stderr("-X max.line.bytes=");
    assert_eq!(run.stdout, "one\n");
    assert_eq!(tool.ok(ingest("app.log", &["-X", "max.line.bytes=9"])).stdout, "seventeen\n");
}

#[test]
fn stored_url_works_from_another_folder_and_keeps_the_splits() {
    let tool = tool();
    tool.write("logs/app.log", "1\n");
    tool.ok(ingest("logs/*.log", &[]));
    append(tool.path("logs/app.log"), "2\n");
    let info = leftoff::Store::open(tool.store()).unwrap().source("logs").unwrap().info().unwrap();
    let mut command = tool.command(ingest(info.as_ref().unwrap().url().unwrap(), &[]));
    command.env("LEFTOFF_STORE", tool.store()).current_dir(tool.path("logs"));
    assert_eq!(Running::start(&mut command).wait().expect_code(0).stdout, "2\n");
    let status = tool.ok(["status", "--json"]).json();
    assert_eq!(status.as_array().unwrap().len(), 1);
    assert_eq!((&status[0]["split"], &status[0]["next"]), (&"logs/app.log".into(), &"4".into()));
}

#[test]
fn store_among_the_matches_is_not_read() {
    for store in ["state", "logs"] {
        let tool = tool();
        tool.write("logs/app.log", "1\n");
        assert_eq!(tool.ok(ingest("**", &["--complete", "--store", store])).stdout, "1\n");
    }
}

#[test]
fn more_files_than_open_descriptors_are_followed() {
    const FILES: usize = 1000;
    let tool = tool();
    (0..FILES).for_each(|n| tool.write(&format!("logs/{n}.log"), format!("{n} a\n")));
    let (limited, words) = (r#"ulimit -n 128; exec leftoff "$@""#, ingest("logs/*", &["--follow"]));
    let mut run = Running::start(&mut shell(&tool, limited, &words));
    run.wait_until("each file is read", |run| run.stdout().lines().count() >= FILES);
    (0..FILES).for_each(|n| append(tool.path(format!("logs/{n}.log")), format!("{n} b\n")));
    run.wait_until("each is read again", |run| run.stdout().lines().count() >= 2 * FILES);
    let output = run.terminate().expect_code(0);
    let mut lines = Vec::from_iter(output.stdout.lines());
    let mut expected =
        Vec::from_iter((0..FILES).flat_map(|n| [format!("{n} a"), format!("{n} b")]));
    lines.sort_unstable();
    expected.sort_unstable();
    assert!(lines == expected && !output.stderr.contains("open files"), "{}", output.stderr);
}
