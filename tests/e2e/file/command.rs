//! Files through `leftoff ingest`.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use leftoff_tests::{Running, Tool};

use super::append;
use crate::tool;

fn ingest<'a>(url: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["ingest", url, "--name", "logs", "--format", "raw"], more].concat()
}

#[test]
fn sample_is_read_once() {
    let (tool, folder) = (tool(), concat!(env!("CARGO_MANIFEST_DIR"), "/../samples"));
    let read = |name| fs::read_to_string(format!("{folder}/{name}.log")).unwrap();
    let (access, app, glob) = (read("access"), read("app"), format!("{folder}/*.log"));
    let lines = tool.ok(ingest(&glob, &[])).stdout;
    assert!(lines == format!("{access}{app}") || lines == format!("{app}{access}"));
    assert_eq!(tool.ok(ingest(&glob, &[])).expect_stderr("0 new records").stdout, "");
}

#[test]
fn bad_input_is_exit_2_and_makes_no_store() {
    let tool = tool();
    tool.write("app.log", "1\n");
    let cases: [(_, &[_], _); 8] = [
        ("*.txt", &[], "no file matches *.txt"),
        (".", &[], "is a folder"),
        ("*.log", &["--out", "new.log"], "also an input"),
        ("app.log", &["--out", "app.log.1"], "also an input"),
        ("app.log", &["-X", "acks=1"], "max.line.bytes"),
        ("app.log", &["-X", "max.line.bytes=0"], "must be from 1"),
        ("app.log", &["--group", "g"], "does not apply"),
        ("app.log", &["--start", "2026-03-01T08:00:00Z"], "no times"),
    ];
    for (url, more, words) in cases {
        tool.run(ingest(url, more)).expect_code(2).expect_stderr(words);
        assert!(!tool.store().exists(), "{url} {more:?}");
    }
}

#[test]
fn glob_that_the_shell_has_expanded_is_refused_with_the_advice_to_quote_it() {
    let tool = tool();
    ["a.log", "b.log"].iter().for_each(|name| tool.write(name, "1\n"));
    let run = tool.run(["ingest", "a.log", "b.log", "--name", "logs"]);
    run.expect_code(2).expect_stderr("quote a glob");
    assert!(!tool.store().exists());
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

fn through(tool: &Tool, program: &str, first: &[&str], args: Vec<&str>) -> Command {
    let mut command = Command::new(program);
    command.args(first).args(args).current_dir(tool.dir()).env_remove("LEFTOFF_STORE");
    command
}

#[test]
fn more_files_than_open_descriptors_are_followed() {
    const FILES: usize = 1000;
    let tool = tool();
    (0..FILES).for_each(|n| tool.write(&format!("logs/{n}.log"), format!("{n} a\n")));
    let binary = tool.command([""; 0]).get_program().to_str().unwrap().to_owned();
    let limited = ["-c", r#"ulimit -n 128 && exec "$0" "$@""#, &binary];
    let mut run =
        Running::start(&mut through(&tool, "sh", &limited, ingest("logs/*", &["--follow"])));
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

#[test]
fn file_without_permission_is_named_and_is_read_once_it_has_it() {
    const NOBODY: u32 = 65534;
    let tool = tool();
    let allow = |name, mode| fs::set_permissions(tool.path(name), Permissions::from_mode(mode));
    tool.write("a.log", "a\n");
    tool.write("b.log", "b\n");
    // Root may read anything, so it runs a copy of the command as somebody else.
    let is_root = rustix::process::geteuid().is_root();
    let (binary, copy) = (tool.command([""; 0]).get_program().to_owned(), tool.path("leftoff"));
    fs::hard_link(&binary, &copy).or_else(|_| fs::copy(&binary, &copy).map(drop)).unwrap();
    allow(".", 0o777).unwrap();
    let run = || {
        let mut command = through(&tool, copy.to_str().unwrap(), &[], ingest("*.log", &[]));
        Running::start(if is_root { command.uid(NOBODY).gid(NOBODY) } else { &mut command }).wait()
    };
    allow("b.log", 0).unwrap();
    let first = run().expect_code(0).expect_stderr("b.log is not read: permission denied");
    assert_eq!(first.stdout, "a\n");
    append(tool.path("a.log"), "a2\n");
    allow("a.log", 0).and(allow("b.log", 0o644)).unwrap();
    let second = run().expect_code(0).expect_stderr("a.log is not read: permission denied");
    assert_eq!(second.stdout, "b\n");
    allow("a.log", 0o644).unwrap();
    assert_eq!(run().expect_code(0).stdout, "a2\n");
}
