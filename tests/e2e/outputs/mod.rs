//! Where `leftoff ingest` writes to.

mod bad_input;
mod dir;
mod exec;
mod file;
#[cfg(feature = "kafka")]
mod kafka;
mod pipes;
pub(crate) mod readers;
mod sqlite;
pub(crate) mod troubles;

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::process::Command;

use leftoff::{Admin, Commit, Store};
use leftoff_tests::{Output, Running, Tool};

use crate::tool;

const INGEST: &str = "ingest in.log --name app";

/// A folder whose `in.log` has these lines.
fn with_log(numbers: Range<u64>) -> Tool {
    let tool = tool();
    append(&tool, numbers);
    tool
}

fn append(tool: &Tool, numbers: Range<u64>) {
    let mut log = File::options().append(true).create(true).open(tool.path("in.log")).unwrap();
    log.write_all(lines(numbers).as_bytes()).unwrap();
}

fn lines(numbers: Range<u64>) -> String {
    numbers.map(|number| format!("{number}\n")).collect()
}

fn start(tool: &Tool, flags: &str) -> Running {
    tool.spawn(format!("{INGEST} {flags}").split_whitespace())
}

#[track_caller]
fn ingest(tool: &Tool, flags: &str) -> Output {
    start(tool, flags).wait().expect_code(0)
}

/// Whether the checkpoint is at the end of `in.log`.
fn is_committed(tool: &Tool) -> bool {
    let Ok(snapshot) = Admin::new(tool.store()).snapshot() else { return false };
    let length = tool.path("in.log").metadata().unwrap().len();
    snapshot
        .splits("app")
        .any(|split| split.ok().and_then(|s| s.position()?.offset()) == Some(length))
}

/// Follows `in.log` until all of it is committed.
fn follow(tool: &Tool, flags: &str) -> Running {
    let mut running = start(tool, &format!("--follow {flags}"));
    running.wait_until("all is committed", |_| is_committed(tool));
    running
}

/// Delivers the rest of `in.log` in one commit, and leaves the store as a kill would that came
/// between the sink's commit and the store's.
fn kill_before_the_store_s_commit(tool: &Tool, flags: &str) {
    let source = || Store::open(tool.store()).unwrap().source("app").unwrap();
    let before = source().splits().unwrap().remove(0);
    follow(tool, flags).kill();
    let checkpoint = before.checkpoint().unwrap().clone();
    source().commit(Commit::new().resume(before.id(), checkpoint, "")).unwrap();
}

/// Runs a script in the tool's folder, with `leftoff` as a function.
fn shell(tool: &Tool, script: &str) -> Running {
    let (mut bash, leftoff) = (Command::new("bash"), tool.command([""; 0]));
    let script = format!(r#"set -e -o pipefail; leftoff() {{ "$0" "$@"; }}; {script}"#);
    bash.args(["-c", &script]).arg(leftoff.get_program());
    Running::start(bash.current_dir(tool.dir()).env_remove("LEFTOFF_STORE"))
}

#[track_caller]
pub fn sh(tool: &Tool, script: &str) -> String {
    shell(tool, script).wait().expect_code(0).stdout
}

/// Runs the reset that an error has printed.
#[track_caller]
fn run_printed_reset(tool: &Tool, output: &Output) {
    let start =
        output.stderr.find("leftoff reset").unwrap_or_else(|| panic!("no reset, as {output}"));
    sh(tool, output.stderr[start..].lines().next().unwrap());
}
