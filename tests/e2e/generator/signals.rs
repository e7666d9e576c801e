//! Stopping.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Stdio};

use leftoff_tests::{Signal, Tool, wait_for, wait_until};
use rustix::process::{Pid, kill_process};

use super::{committed, ingest, lines, new_records, ranges, run, start};
use crate::tool;

#[test]
fn sigint_and_sigterm_commit_all_that_was_written_and_exit_0() {
    for (signal, flags) in
        [(Signal::INT, "--out out"), (Signal::TERM, "--out out"), (Signal::INT, "")]
    {
        let tool = tool();
        let mut running = start(&tool, "splits=1&records=100000000&rate=5000", flags);
        running.wait_until("it commits", |_| committed(&tool) > 0);
        running.signal(signal);
        let output = running.wait().expect_code(0);
        let text = if flags.is_empty() { output.stdout.clone() } else { tool.read("out") };
        assert_eq!(ranges(&text), [("0", 0..committed(&tool))].into());
        assert_eq!(new_records(&output), committed(&tool));
    }
}

fn catches_sigterm(pid: u32) -> bool {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigCgt:")).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap() >> (Signal::TERM.as_raw() - 1) & 1 == 1
}

#[test]
fn a_signal_during_start_up_exits_0() {
    let tool = tool();
    // Nobody ever opens its other end.
    rustix::fs::mkfifoat(rustix::fs::CWD, tool.path("fifo"), 0o600.into()).unwrap();
    let mut running = start(&tool, "splits=1&records=3", "--out fifo");
    running.wait_until("it catches signals", |running| catches_sigterm(running.pid()));
    assert_eq!(new_records(&running.terminate().expect_code(0)), 0);

    let mut running = start(&tool, "splits=1&records=3", "--out fifo");
    running.wait_until("it has started the source", |running| {
        catches_sigterm(running.pid()) && tool.run(["status", "g"]).stdout.contains("active")
    });
    running.terminate().expect_code(0);
    assert_eq!(run(&tool, "splits=1&records=3", "--format raw").stdout, lines(0..3));
}

/// A run whose stdout is a pipe. It ends by itself once that is dropped.
fn piped(tool: &Tool) -> Child {
    let mut command = ingest(tool, "splits=1&records=100000000", "--format raw");
    command
        .stdout(Stdio::piped())
        .stderr(File::create(tool.path("stderr")).unwrap())
        .spawn()
        .unwrap()
}

fn exit_code(child: &mut Child) -> Option<i32> {
    wait_for("it ends", || child.try_wait().unwrap()).code()
}

#[test]
fn a_signal_with_a_blocked_stdout_exits_0_and_acks_only_what_was_written() {
    let tool = tool();
    let mut child = piped(&tool);
    let mut pipe = child.stdout.take().unwrap();
    let mut text = vec![0; 1 << 20];
    pipe.read_exact(&mut text).unwrap();
    wait_until("it commits", || committed(&tool) > 0);
    kill_process(Pid::from_child(&child), Signal::TERM).unwrap();
    assert_eq!(exit_code(&mut child), Some(0), "{}", tool.read("stderr"));
    pipe.read_to_end(&mut text).unwrap();
    assert!(text.starts_with(lines(0..committed(&tool)).as_bytes()));
    assert_eq!(tool.read("stderr"), format!("{} new records\n", committed(&tool)));
}

#[test]
fn a_closed_pipe_is_a_quiet_exit_that_acks_nothing_unread() {
    let (tool, mut read) = (tool(), 0);
    let mut child = piped(&tool);
    let mut pipe = BufReader::new(child.stdout.take().unwrap()).lines();
    wait_until("it commits", || {
        read += pipe.by_ref().take(200_000).count() as u64;
        committed(&tool) > 0
    });
    // Past whatever was in the reader's buffer when that was acked.
    read += pipe.take(200_000).count() as u64;
    assert_eq!((exit_code(&mut child), &*tool.read("stderr")), (Some(0), ""));
    assert!((1..=read).contains(&committed(&tool)), "{} of {read}", committed(&tool));
}

#[test]
fn a_stdout_that_fails_is_exit_1_and_acks_nothing() {
    let tool = tool();
    let full = File::options().write(true).open("/dev/full").unwrap();
    let output = ingest(&tool, "records=3", "").stdout(full).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("can't write to stdout: No space"));
    assert_eq!((output.status.code(), committed(&tool)), (Some(1), 0));
}
