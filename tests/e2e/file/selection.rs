//! The paths, globs and exclusions that make up one source, through `leftoff ingest`.

use std::os::unix::fs::symlink;

use leftoff_tests::{Running, Tool};

use super::rig::{
    append, arguments, assert_logs, assert_no_history, assert_out, await_last_line, follow, ingest,
    lines, make_fifo, rows,
};
use crate::{ok, tool};

/// Writes the first ten lines of each log, which is given by its name and its path.
fn tool_with(logs: &[(&str, &str)]) -> Tool {
    let tool = tool();
    logs.iter().for_each(|(name, path)| tool.write(path, lines(name, 0..10)));
    tool
}

#[test]
fn several_paths_and_globs_are_one_source_that_reads_each_file_once() {
    let logs = [("a", "web/a.log"), ("b", "web/b.log"), ("c", "db/a.log"), ("d", "d.txt")];
    let tool = tool_with(&logs);
    tool.write("db/other.txt", "not matched\n");
    ingest(&tool, "web/*.log db/*.log d.txt web/a.log");
    assert_logs(&tool, &logs.map(|(name, _)| (name, 10)));
    logs.iter().for_each(|(name, path)| append(&tool, path, lines(name, 10..20)));
    // The order of the globs is no part of what a checkpoint means.
    ingest(&tool, "d.txt db/*.log web/*.log");
    assert_logs(&tool, &logs.map(|(name, _)| (name, 20)));
}

#[test]
fn paths_that_a_shell_expanded_are_read_until_they_are_too_many_to_store() {
    let (tool, paths) = (tool(), Vec::from_iter((0..6000).map(|n| format!("logs/{n}.log"))));
    paths[..500].iter().for_each(|path| tool.write(path, format!("{path}\n")));
    tool.run(arguments(&paths.join(" "))).expect_code(2).expect_stderr("in quotes");
    assert!(!tool.store().exists());
    ingest(&tool, &paths[..500].join(" ")).expect_stderr("500 new records");
    ingest(&tool, "logs/*.log");
    assert_eq!(tool.read("out").lines().count(), 500);
}

#[test]
fn glob_that_is_added_to_a_source_repeats_nothing_of_the_first() {
    let tool = tool_with(&[("a", "web/a.log"), ("b", "db/b.log")]);
    ingest(&tool, "web/*.log");
    append(&tool, "web/a.log", lines("a", 10..20));
    ingest(&tool, "web/*.log db/*.log");
    assert_logs(&tool, &[("a", 20), ("b", 10)]);
    assert_no_history(&tool);
}

#[test]
fn lag_and_reset_work_from_the_stored_url_of_several_globs_in_any_folder() {
    // The second folder's name has what a URL might take for a separator.
    let (web, db) = ("web/a.log", "db,&#%41/b.log");
    let tool = tool_with(&[("a", web), ("b", db), ("debug", "web/debug.log")]);
    let words = "web/*.log db,&#%41/*.log --exclude debug.log";
    ingest(&tool, words);
    append(&tool, web, "1234\n");
    let in_web = |line: &str| {
        let mut command = tool.command(line.split(' '));
        command.env("LEFTOFF_STORE", tool.store()).current_dir(tool.path("web"));
        Running::start(&mut command).wait().expect_code(0)
    };
    let lags = || {
        let status = in_web("status --lag --json").json();
        let lag = |row: &serde_json::Value| format!("{} {}", row["split"], row["lag"]);
        Vec::from_iter(status.as_array().unwrap().iter().map(lag))
    };
    assert_eq!(lags(), [format!("{db:?} 0"), format!("{web:?} 5")]);

    in_web("reset app --all-splits --to-latest --execute");
    in_web(&format!("reset app --split {db} --to-earliest --execute"));
    let again = lines("b", 0..10);
    assert_eq!(lags(), [format!("{db:?} {}", again.len()), format!("{web:?} 0")]);
    let before = tool.read("out");
    ingest(&tool, words);
    assert_out(&tool, &(before + &again));
}

#[test]
fn exclude_repeats_and_with_no_slash_matches_a_name_in_any_folder() {
    let tool = tool_with(&[
        ("a", "logs/a.log"),
        ("b", "logs/web/b.log"),
        ("c", "logs/debug-tools/c.log"),
        ("by-name", "logs/debug-1.log"),
        ("by-name-below", "logs/web/debug-2.log"),
        ("by-path", "logs/db/b.log"),
    ]);
    ingest(&tool, "logs/**/*.log --exclude debug-* --exclude logs/db/*.log");
    assert_logs(&tool, &[("a", 10), ("b", 10), ("c", 10)]);
}

#[test]
fn file_that_is_excluded_for_a_while_keeps_its_place_through_gc() {
    let tool = tool_with(&[("a", "a.log"), ("b", "b.log")]);
    ingest(&tool, "*.log");
    append(&tool, "b.log", lines("b", 10..20));
    for _ in 0..2 {
        ingest(&tool, "*.log --exclude b.log");
    }
    assert_logs(&tool, &[("a", 10), ("b", 10)]);
    ok(&tool, "gc --older-than 0s --execute");
    ingest(&tool, "*.log");
    assert_logs(&tool, &[("a", 10), ("b", 20)]);
}

#[test]
fn runs_with_a_wrong_glob_and_then_gc_repeat_nothing() {
    for (wrong, other) in [("logs/*.txt", "logs/b.txt"), ("other/*.log", "other/b.log")] {
        eprintln!("with {wrong}");
        let tool = tool_with(&[("a", "logs/a.log"), ("b", other)]);
        for glob in ["logs/*.log", wrong, wrong] {
            ingest(&tool, glob);
        }
        ok(&tool, "gc --older-than 0s --execute");
        append(&tool, "logs/a.log", lines("a", 10..20));
        ingest(&tool, "logs/*.log");
        assert_logs(&tool, &[("a", 20), ("b", 10)]);
    }
}

#[test]
fn follow_waits_with_a_notice_for_a_glob_that_matches_nothing_yet() {
    let tool = tool();
    let mut run = follow(&tool, "logs/*.log");
    run.wait_until("it names the glob", |run| run.stderr().contains("logs/*.log"));
    tool.write("logs/app.log", "first\n");
    await_last_line(&tool, &mut run, "first\n");
    let output = run.terminate().expect_code(0);
    assert_eq!(output.stderr.matches("logs/*.log").count(), 1, "{output}");
    assert_out(&tool, "first\n");
}

#[test]
fn fifo_and_device_among_the_matches_are_a_notice_and_exit_0() {
    let tool = tool_with(&[("a", "a.log")]);
    make_fifo(&tool, "fifo.log");
    symlink("/dev/zero", tool.path("device.log")).unwrap();
    ingest(&tool, "*.log").expect_stderr("fifo.log").expect_stderr("device.log");
    assert_logs(&tool, &[("a", 10)]);
    assert_eq!(rows(&tool, "status").len(), 1);
}

#[test]
fn the_end_of_a_complete_file_is_after_a_last_line_with_no_newline() {
    let tool = tool();
    tool.write("a.log", "one\ntwo");
    ingest(&tool, "a.log --complete --start latest");
    assert_out(&tool, "");
}

#[test]
fn an_empty_file_that_was_reset_to_0_and_deleted_is_no_expiry() {
    let tool = tool_with(&[("b", "logs/b.log")]);
    tool.write("logs/a.log", "");
    ingest(&tool, "logs/*.log");
    std::fs::remove_file(tool.path("logs/a.log")).unwrap();
    ok(&tool, "reset app --split logs/a.log --to-offset 0 --execute");
    ingest(&tool, "logs/*.log");
    assert_logs(&tool, &[("b", 10)]);
}
