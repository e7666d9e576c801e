//! A file that can't be read on holds its own split, and no other.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;

use leftoff_tests::{Output, Running, Tool};

use super::gzip;
use super::rig::{
    PACKERS, append, arguments, assert_logs, await_count, follow, ingest, lines, metric, packed,
    rename, shell,
};
use crate::tool;

/// Two good logs, whose names sort before and after any other here.
fn tool_with_good_logs() -> Tool {
    let tool = tool();
    ["a", "z"].iter().for_each(|name| tool.write(&format!("logs/{name}.log"), lines(name, 0..10)));
    tool
}

fn append_to_good_logs(tool: &Tool, numbers: std::ops::Range<usize>) {
    for name in ["a", "z"] {
        append(tool, &format!("logs/{name}.log"), lines(name, numbers.clone()));
    }
}

/// Asserts exit 2, and an error that names the file and has its way out indented below it.
#[track_caller]
fn expect_held(output: Output, file: &str) -> Output {
    let output = output.expect_code(2);
    let lines = Vec::from_iter(output.stderr.lines());
    let has_way_out = lines.windows(2).any(|two| two[0].contains(file) && two[1].starts_with("  "));
    assert!(has_way_out, "expected {file} and a way out, but {output}");
    output
}

#[track_caller]
fn await_held(run: &mut Running, count: u64) {
    run.wait_until(&format!("{count} are held"), |run| metric(run, "leftoff_held") == count);
}

/// The last `leftoff reset … --execute` on stderr.
fn skip_command(stderr: &str) -> Option<&str> {
    stderr.lines().rev().find_map(|line| {
        let command = &line[line.find("leftoff reset app --split ")?..];
        Some(&command[..command.find("--execute")? + "--execute".len()])
    })
}

#[track_caller]
fn run_skip_command(tool: &Tool, stderr: &str) {
    let command = skip_command(stderr).unwrap_or_else(|| panic!("no command in: {stderr}"));
    Running::start(&mut shell(tool, command, &[])).wait().expect_code(0);
}

#[test]
fn line_past_the_limit_holds_only_its_followed_file_until_the_command_in_the_error_skips_it() {
    let (tool, long) = (tool_with_good_logs(), "x".repeat(17 << 20));
    tool.write("logs/long.log", format!("{}{long}\n{}", lines("m", 0..5), lines("m", 5..10)));
    let mut run = follow(&tool, "logs/*.log");
    run.wait_until("it gives the command", |run| skip_command(&run.stderr()).is_some());
    append_to_good_logs(&tool, 10..20);
    await_count(&tool, &mut run, 45);
    await_held(&mut run, 1);
    assert_logs(&tool, &[("a", 20), ("m", 5), ("z", 20)]);

    run_skip_command(&tool, &run.stderr());
    await_count(&tool, &mut run, 50);
    await_held(&mut run, 0);
    run.terminate().expect_code(0);
    assert_logs(&tool, &[("a", 20), ("m", 10), ("z", 20)]);
}

#[test]
fn command_in_the_error_skips_exactly_one_long_line_whatever_the_file_is_called() {
    let (long, words) = ("x".repeat(1001), "logs/* -X max.line.bytes=1000");
    let text = format!("{}{long}\n{long}\n{}", lines("m", 0..5), lines("m", 5..10));
    for (name, bytes) in [("it's $a (long) one.log", text.clone().into()), ("m.gz", gzip(text))] {
        let tool = tool_with_good_logs();
        tool.write(&format!("logs/{name}"), bytes);
        for _ in 0..2 {
            let output = expect_held(tool.run(arguments(words)), name);
            assert_logs(&tool, &[("a", 10), ("m", 5), ("z", 10)]);
            run_skip_command(&tool, &output.stderr);
        }
        ingest(&tool, words);
        assert_logs(&tool, &[("a", 10), ("m", 10), ("z", 10)]);
    }
}

/// Appends `piece` so many times to the file, and ingests with less memory than its line takes.
fn endless_line_is_refused(file: &str, piece: &[u8], times: usize) {
    let tool = tool_with_good_logs();
    (0..times).for_each(|_| append(&tool, file, piece));
    // An allocator reserves address space in large steps, so one limit may pass by luck.
    for kib in [300_000, 280_000, 260_000, 240_000] {
        let script = format!(r#"ulimit -v {kib}; exec leftoff "$@""#);
        let run = Running::start(&mut shell(&tool, &script, &arguments("logs/*")));
        expect_held(run.wait(), file).expect_stderr("max.line.bytes");
    }
    assert_logs(&tool, &[("a", 10), ("z", 10)]);
}

#[test]
fn endless_line_is_refused_in_bounded_memory_and_holds_only_its_file() {
    endless_line_is_refused("logs/endless.log", &vec![b'x'; 1 << 20], 320);
}

#[test]
fn gzip_file_that_unpacks_to_an_endless_line_is_refused_in_bounded_memory() {
    endless_line_is_refused("logs/endless.gz", &gzip(vec![b'x'; 16 << 20]), 64);
}

/// An archive of two streams with 1,000 lines each, as it should be and with the second damaged.
fn whole_and_damaged(program: &str) -> (Vec<u8>, Vec<u8>) {
    let [first, second] = [0..1000, 1000..2000].map(|part| packed(program, &lines("m", part)));
    let whole = [&first[..], &second].concat();
    let mut damaged = whole.clone();
    // The second stream keeps its magic number, which has six bytes at most.
    damaged[first.len() + 6..].fill(0xff);
    (whole, damaged)
}

fn replace(tool: &Tool, file: &str, bytes: &[u8]) {
    tool.write("download", bytes);
    rename(tool, "download", file);
}

#[test]
fn damaged_archive_holds_only_itself_with_exit_2_and_a_whole_copy_goes_on() {
    for (program, extension) in PACKERS {
        let (tool, file) = (tool_with_good_logs(), format!("logs/m.{extension}"));
        let (whole, damaged) = whole_and_damaged(program);
        tool.write(&file, damaged);
        expect_held(tool.run(arguments("logs/*")), &file);
        append_to_good_logs(&tool, 10..20);
        expect_held(tool.run(arguments("logs/*")), &file);
        assert_logs(&tool, &[("a", 20), ("m", 1000), ("z", 20)]);
        replace(&tool, &file, &whole);
        ingest(&tool, "logs/*");
        assert_logs(&tool, &[("a", 20), ("m", 2000), ("z", 20)]);
    }
}

#[test]
fn archive_cut_short_before_its_first_line_is_a_notice_and_is_held_if_it_is_said_to_be_complete() {
    for (program, extension) in PACKERS {
        let (tool, file) = (tool_with_good_logs(), format!("logs/m.{extension}"));
        let whole = packed(program, &lines("m", 0..1000));
        tool.write(&file, &whole[..12]);
        ingest(&tool, "logs/*").expect_stderr(&format!("{file} is cut short"));
        expect_held(tool.run(arguments("logs/* --complete")), &file);
        append(&tool, &file, &whole[12..]);
        ingest(&tool, "logs/* --complete");
        assert_logs(&tool, &[("a", 10), ("m", 1000), ("z", 10)]);
    }
}

#[test]
fn damaged_archive_holds_only_itself_while_following() {
    let (tool, (_, damaged)) = (tool_with_good_logs(), whole_and_damaged("gzip"));
    tool.write("logs/m.gz", damaged);
    let mut run = follow(&tool, "logs/*");
    run.wait_until("it names the file", |run| run.stderr().contains("logs/m.gz"));
    append_to_good_logs(&tool, 10..20);
    await_count(&tool, &mut run, 1040);
    await_held(&mut run, 1);
    assert_logs(&tool, &[("a", 20), ("m", 1000), ("z", 20)]);
}

fn set_mode(tool: &Tool, name: &str, mode: u32) {
    fs::set_permissions(tool.path(name), Permissions::from_mode(mode)).unwrap();
}

/// Root may read anything, so it runs the command as somebody else.
fn start_without_privileges(tool: &Tool, words: &str) -> Running {
    const NOBODY: u32 = 65534;
    set_mode(tool, ".", 0o777);
    let mut command = shell(tool, r#"exec leftoff "$@""#, &arguments(words));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    Running::start(&mut command)
}

#[test]
fn file_with_no_permission_holds_only_itself_with_exit_2_and_goes_on_once_it_has_it() {
    let (tool, file) = (tool_with_good_logs(), "logs/m.log");
    let run = || start_without_privileges(&tool, "logs/*").wait();
    // First the file is new, and then it has a checkpoint.
    for read in [0, 10] {
        append(&tool, file, lines("m", read..read + 10));
        append_to_good_logs(&tool, read + 10..read + 20);
        set_mode(&tool, file, 0);
        expect_held(run(), file).expect_stderr("ermission");
        assert_logs(&tool, &[("a", read + 20), ("m", read), ("z", read + 20)]);
        set_mode(&tool, file, 0o644);
        run().expect_code(0);
        assert_logs(&tool, &[("a", read + 20), ("m", read + 10), ("z", read + 20)]);
    }
}

#[test]
fn followed_file_with_no_permission_is_held_until_it_has_it() {
    let (tool, file) = (tool_with_good_logs(), "logs/m.log");
    tool.write(file, lines("m", 0..10));
    set_mode(&tool, file, 0);
    let mut run = start_without_privileges(&tool, "logs/* --follow --metrics 127.0.0.1:0");
    await_count(&tool, &mut run, 20);
    await_held(&mut run, 1);
    set_mode(&tool, file, 0o644);
    await_count(&tool, &mut run, 30);
    await_held(&mut run, 0);
    run.terminate().expect_code(0).expect_stderr(file);
    assert_logs(&tool, &[("a", 10), ("m", 10), ("z", 10)]);
}
