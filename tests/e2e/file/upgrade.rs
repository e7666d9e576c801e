//! A store that an earlier release left in mid-run. `fixtures/format-1/make.sh` made it.

use std::process::Command;

use leftoff_tests::{Running, Tool};
use serde_json::Value;

use super::rig::{append, assert_logs, ingest, lines, possible_gaps, rename, shift_generations};
use crate::tool;

const ARCHIVE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/file/fixtures/format-1/killed.tar.gz");
const GLOB: &str = "logs/*.log";
/// How many lines each log had had when the archive was made.
const WRITTEN: [(&str, usize); 6] =
    [("app", 750), ("web", 1000), ("db", 500), ("gone", 200), ("short", 2), ("empty", 0)];

/// The files keep their modification times, and get new inodes and birth times.
fn unpacked() -> Tool {
    let (tool, mut tar) = (tool(), Command::new("tar"));
    tar.args(["--extract", "--gzip", "--no-same-owner", "--file", ARCHIVE]);
    Running::start(tar.current_dir(tool.dir())).wait().expect_code(0);
    tool
}

/// Adds `more` lines to each log that still exists, and to its count.
fn grow(tool: &Tool, logs: &mut [(&str, usize)], more: usize) {
    for (name, count) in logs.iter_mut().filter(|(name, _)| *name != "gone") {
        append(tool, &format!("logs/{name}.log"), lines(name, *count..*count + more));
        *count += more;
    }
}

/// Renames `app.log`, whose older generations are packed, and copies and empties `db.log`.
fn rotate_as_before(tool: &Tool) {
    shift_generations(tool, "logs/app.log", 10);
    Running::start(Command::new("gzip").arg(tool.path("logs/app.log.2"))).wait().expect_code(0);
    rename(tool, "logs/app.log", "logs/app.log.1");

    shift_generations(tool, "logs/db.log", 10);
    tool.write("logs/db.log.1", tool.read("logs/db.log"));
    tool.write("logs/db.log", "");
}

#[test]
fn store_of_format_1_that_was_killed_goes_on_with_nothing_lost_or_repeated() {
    let tool = unpacked();
    ingest(&tool, GLOB).expect_stderr("uncommitted");
    assert_logs(&tool, &WRITTEN);
    ingest(&tool, GLOB);
    assert_logs(&tool, &WRITTEN);
    assert_eq!(possible_gaps(&tool), [Value::Null; 0]);
}

#[test]
fn store_of_format_1_goes_on_through_rotations_before_and_after_the_first_run() {
    let (tool, mut logs) = (unpacked(), WRITTEN);
    for rotations in [1, 2, 0] {
        for _ in 0..rotations {
            grow(&tool, &mut logs, 10);
            rotate_as_before(&tool);
        }
        grow(&tool, &mut logs, 200);
        ingest(&tool, GLOB);
        assert_logs(&tool, &logs);
    }
    assert_eq!(possible_gaps(&tool), [Value::Null; 0]);
}
