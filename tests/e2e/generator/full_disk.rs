//! A disk that fills under a running ingest.

use std::fs;
use std::process::Command;

use leftoff_tests::{Running, Tool};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

use super::{committed, ingest, new_records, ranges, run, start};
use crate::tool;

/// Its output is about 9 MiB.
const QUERY: &str = "splits=2&records=100000";

/// Runs `script` in `shell`, and then the command in its place.
fn after(tool: &Tool, shell: &[&str], script: &str, ingest: &Command) -> Running {
    let mut command = Command::new(shell[0]);
    command.args(&shell[1..]).args(["-c", &format!(r#"{script} && exec "$0" "$@""#)]);
    command.arg(ingest.get_program()).args(ingest.get_args());
    Running::start(command.current_dir(tool.dir()).env_remove("LEFTOFF_STORE"))
}

/// No file may pass 6 MiB, which leaves room for the store.
fn limited(tool: &Tool, flags: &str) -> Running {
    after(tool, &["sh"], "ulimit -S -f 12288", &ingest(tool, QUERY, flags))
}

fn limit_files(running: &Running, bytes: Option<u64>) {
    let most = getrlimit(Resource::Fsize).maximum;
    let limit = Rlimit { current: bytes.or(most), maximum: most };
    prlimit(Pid::from_raw(running.pid() as i32), Resource::Fsize, limit).unwrap();
}

#[track_caller]
fn assert_whole(output: &str) {
    assert_eq!(ranges(output), [("0", 0..100_000), ("1", 0..100_000)].into());
}

fn outlast_a_file_size_limit() {
    let tool = tool();
    let mut running = limited(&tool, "--out out");
    running.wait_until("it is too large", |running| running.stderr().contains("File too large"));
    limit_files(&running, None);
    assert_eq!(new_records(&running.wait().expect_code(0)), 200_000);
    assert_whole(&tool.read("out"));
}

#[test]
fn a_file_size_limit_that_is_raised_loses_and_repeats_nothing() {
    outlast_a_file_size_limit();
}

#[test]
fn a_full_disk_that_is_freed_loses_and_repeats_nothing() {
    const MOUNT: &str = "mount -t tmpfs -o size=20m small disk";
    let (tool, shell) = (tool(), ["unshare", "--map-root-user", "--mount", "sh"]);
    fs::create_dir(tool.path("disk")).unwrap();
    let probe = Command::new(shell[0])
        .args(&shell[1..])
        .args(["-c", MOUNT])
        .current_dir(tool.dir())
        .output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        eprintln!("this user can't mount a small disk, so a file-size limit stands in for it");
        return outlast_a_file_size_limit();
    }
    let script = format!("{MOUNT} && head -c 12m /dev/zero > disk/ballast");
    let command = ingest(&tool, QUERY, "--store disk/store --out disk/out --follow");
    let mut running = after(&tool, &shell, &script, &command);
    running.wait_until("it is full", |running| running.stderr().contains("No space left"));

    // The mount is the process's own, and lasts for as long as a file on it is open.
    let disk = format!("/proc/{}/cwd/disk", running.pid());
    let out = fs::File::open(format!("{disk}/out")).unwrap();
    fs::remove_file(format!("{disk}/ballast")).unwrap();
    running.wait_until("all is committed", |_| {
        let status = tool.run(["status", "--store", &format!("{disk}/store")]);
        status.stdout.matches(" 100000 ").count() == 2
    });
    assert_eq!(new_records(&running.terminate().expect_code(0)), 200_000);
    assert_whole(&std::io::read_to_string(out).unwrap());
}

const QUICK_MONITOR: &str = "--monitor-delay 0s --monitor-interval 100ms --monitor-max-errors 3";

#[test]
fn an_output_that_stays_full_is_exit_1_at_the_monitors_limit_and_the_next_run_goes_on() {
    let tool = tool();
    let output = limited(&tool, &format!("--out out {QUICK_MONITOR}")).wait().expect_code(1);
    output.expect_stderr("3 failed checks of the sink in a row: can't write to");
    assert_eq!(tool.read("out").lines().count() as u64, committed(&tool));
    run(&tool, QUERY, "--out out");
    assert_whole(&tool.read("out"));
}

#[test]
fn a_store_that_cant_be_written_is_exit_1_at_the_monitors_limit_with_the_cause() {
    let tool = tool();
    let flags = format!("--follow --out out {QUICK_MONITOR}");
    let mut running = start(&tool, "splits=1&records=3", &flags);
    running.wait_until("all is committed", |_| committed(&tool) == 3);
    // Room for stderr, and for no frame of the journal.
    limit_files(&running, Some(4096));
    let output = running.wait().expect_code(1);
    let counts = output.stderr.split("consecutive=").skip(1).map(|rest| &rest[..1]);
    assert_eq!(Vec::from_iter(counts), ["1", "2", "3"], "{output}");
    let error = output.stderr.lines().find(|line| line.starts_with("error:")).unwrap();
    assert!(error.contains("3 failed checks of the store") && error.contains("File too large"));
    assert_eq!(new_records(&run(&tool, "splits=1&records=4", "--out out")), 1);
    assert_eq!(ranges(&tool.read("out")), [("0", 0..4)].into());
}
