//! What is refused, and that nothing changes then.

use std::fs::{self, File};
use std::net::TcpListener;
use std::os::unix::fs::symlink;

use leftoff_tests::Tool;

use super::{committed, lines, run, start};
use crate::tool;

fn names(tool: &Tool) -> Vec<std::ffi::OsString> {
    let entries = fs::read_dir(tool.dir()).unwrap().map(|entry| entry.unwrap().file_name());
    let mut names = Vec::from_iter(entries);
    names.sort();
    names
}

#[track_caller]
fn refused(tool: &Tool, line: &str, cause: &str) {
    let before = names(tool);
    let output = tool.run(["ingest"].into_iter().chain(line.split(' ')));
    let output = output.expect_code(2).expect_stderr(cause);
    assert!(!output.stderr.contains("hunter2"), "{output}");
    assert_eq!(names(tool), before, "{line}");
}

#[test]
fn a_bad_url_or_flag_leaves_no_store_and_no_file() {
    let tool = tool();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let busy = format!("gen: --metrics {}", taken.local_addr().unwrap());
    for (arguments, cause) in [
        ("gen:?records=many", "whole number"),
        ("ftp://user:hunter2@127.0.0.1/x", "no source for ftp"),
        ("gen: -X hunter2", "not KEY=VALUE"),
        ("gen: -X sasl.password=hunter2", "-X does not apply"),
        ("gen: -F missing", "can't read the settings file"),
        ("gen: --group a", "--group does not apply"),
        ("gen: --group a --mirror-to b", "cannot be used with"),
        ("gen: --start soon", "earliest, latest"),
        ("gen: --start 2026-03-01", "no times"),
        ("gen: --start 2026-03-01 --follow", "no times"),
        ("gen: --no-create", "there is no store"),
        ("gen: --monitor-interval 0s", "can't be zero"),
        ("gen: --monitor-max-errors 0", "--monitor-max-errors"),
        ("gen: --metrics 9464", "a host and a port"),
        (&busy, "Address already in use"),
    ] {
        refused(&tool, &format!("{arguments} --name g --out out"), cause);
    }
    refused(&tool, "gen: --name= --out out", "--name takes");
}

#[test]
fn an_out_that_cant_be_a_file_of_its_own_leaves_no_store() {
    let tool = tool();
    symlink("leftoff-state/journal", tool.path("link")).unwrap();
    for (out, cause) in [
        (".", "is a directory"),
        ("new/", "is a directory"),
        ("missing/out", "make its folder"),
        ("leftoff-state", "the store's own files"),
        ("leftoff-state/state.redb", "the store's own files"),
        ("link", "the store's own files"),
    ] {
        refused(&tool, &format!("gen: --name g --out {out}"), cause);
    }
    run(&tool, "records=1", "");
    refused(&tool, "gen: --name g --out link", "the store's own files");
}

#[test]
fn a_glob_that_matches_nothing_leaves_no_store_and_no_file() {
    refused(&tool(), "*.log --name logs --out out", "*.log");
}

#[test]
fn an_output_that_is_also_an_input_is_refused() {
    let tool = tool();
    tool.write("logs/a.log", "one\n");
    symlink("logs", tool.path("same")).unwrap();
    fs::hard_link(tool.path("logs/a.log"), tool.path("hard")).unwrap();
    for (input, out) in [
        ("logs/a.log", "logs/a.log"),
        ("logs/*.log", "logs/new.log"),
        ("logs/*.log", "same/new.log"),
        ("same/*.log", "logs/new.log"),
        ("./logs/../*/*.log", "logs/new.log"),
        ("logs/**/*.log", "logs/new.log"),
        ("logs/*.log", "hard"),
    ] {
        refused(&tool, &format!("{input} --name logs --out {out}"), "is also an input");
    }
    let appended = File::options().append(true).open(tool.path("logs/a.log")).unwrap();
    let mut command = tool.command(["ingest", "logs/*", "--name", "logs"]);
    assert_eq!(command.stdout(appended).output().unwrap().status.code(), Some(2));
    tool.ok("ingest logs/*.log --name logs --format raw --out logs/all.txt".split(' '));
    assert_eq!([tool.read("logs/a.log"), tool.read("logs/all.txt")], ["one\n"; 2]);
}

#[test]
fn a_name_is_not_reused_for_another_kind_of_source() {
    let tool = tool();
    tool.write("a.log", "one\n");
    run(&tool, "splits=1&records=3", "");
    refused(&tool, "a.log --name g --out out", "holds the checkpoints of gen:");
    assert_eq!(run(&tool, "splits=1&records=4", "--format raw --no-create").stdout, lines(3..4));
}

#[test]
fn a_held_store_or_file_is_exit_5() {
    let tool = tool();
    let mut holder = start(&tool, "splits=1&records=3", "--format raw --out out --follow");
    holder.wait_until("all is committed", |_| committed(&tool) == 3);
    let pid = format!("held by process {}", holder.pid());
    start(&tool, "records=9", "--out out").wait().expect_code(5).expect_stderr(&pid);
    let other = start(&tool, "records=9", "--out out --store other").wait();
    other.expect_code(5).expect_stderr("locked by another process");
    assert_eq!((tool.read("out"), tool.path("other").exists()), (lines(0..3), false));
}

#[test]
fn a_damaged_store_is_exit_4_and_never_a_fresh_start() {
    let tool = tool();
    run(&tool, "splits=1&records=3", "");
    tool.write("leftoff-state/state.redb", "");
    start(&tool, "records=9", "--out out").wait().expect_code(4).expect_stderr("damaged");
    assert!(!tool.path("out").exists());
}

#[test]
fn a_checkpoint_beyond_the_end_is_exit_3() {
    let tool = tool();
    run(&tool, "splits=1&records=9", "--out out");
    let output = start(&tool, "splits=1&records=3", "--out out").wait();
    output.expect_code(3).expect_stderr("leftoff reset g");
    assert_eq!(committed(&tool), 9);
}
