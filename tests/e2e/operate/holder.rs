//! A store that another process holds, when that process or its clients misbehave.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use leftoff_tests::{DEADLINE, Signal};

use super::*;

const CHANGE: &str = "reset s --all-splits --to-offset 1 --execute";

#[test]
fn a_frozen_holder_is_named_and_nothing_changes_once_it_thaws() {
    let tool = stopped(generated);
    let mut ingest = tool.spawn("ingest gen:?splits=3&records=100 --name s --follow".split(' '));
    ingest.wait_until("it has caught up", |_| positions(&tool) == "0 100, 1 100, 2 100");
    ingest.signal(Signal::STOP);
    let lines = ["status", CHANGE, "delete s --all-splits --execute"];
    for command in lines.map(|line| tool.spawn(line.split(' '))) {
        let output = command.wait().expect_code(5).expect_stderr("does not answer");
        output.expect_stderr(&ingest.pid().to_string());
    }
    ingest.signal(Signal::CONT);
    assert_eq!(states(&tool), "0 active 100, 1 active 100, 2 active 100");
    assert_eq!(ok(&tool, "history --json").stdout.trim(), "[]");
    ingest.terminate().expect_code(0);
}

#[test]
fn a_holder_that_opted_out_of_the_socket_is_named() {
    let tool = stopped(generated);
    let holder = Store::options().control_socket(false).open(tool.store()).unwrap();
    for command in ["status", CHANGE].map(|line| tool.spawn(line.split(' '))) {
        let output = command.wait().expect_code(5).expect_stderr("serves no control socket");
        output.expect_stderr(&std::process::id().to_string());
    }
    holder.close().unwrap();
    assert_eq!(positions(&tool), "0 10, 1 50, 2 100");
}

#[test]
fn the_socket_of_a_killed_holder_is_no_obstacle() {
    let tool = stopped(generated);
    let mut ingest = tool.spawn("ingest gen:?splits=3&records=100 --name s --follow".split(' '));
    ingest.wait_until("it has caught up", |_| positions(&tool) == "0 100, 1 100, 2 100");
    ingest.kill();
    assert!(tool.store().join("control.sock").exists());
    ok(&tool, CHANGE);
    assert_eq!(positions(&tool), "0 1, 1 1, 2 1");
}

#[test]
fn a_garbled_or_oversized_request_gets_an_answer_and_the_holder_goes_on() {
    let tool = stopped(generated);
    let _holder = Store::open(tool.store()).unwrap();
    let connect = || UnixStream::connect(tool.store().join("control.sock")).unwrap();
    let _silent = connect();
    for (request, expected) in [
        (&b"status\n"[..], "not leftoff's control protocol"),
        (b"lfo\x09", "control protocol 9"),
        (b"lfo\x02\xff\xff\xff\xff", "the limit is"),
        (b"lfo\x02\x03\0\0\0\xfe\xfe\xfe", "can't be decoded"),
    ] {
        let mut stream = connect();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        stream.write_all(request).unwrap();
        let mut header = [0; 8];
        stream.read_exact(&mut header).unwrap();
        let mut answer = vec![0; u32::from_le_bytes(header[4..].try_into().unwrap()) as usize];
        stream.read_exact(&mut answer).unwrap();
        let answer = String::from_utf8_lossy(&answer);
        assert!(answer.contains(expected), "{answer}");
    }
    connect().write_all(b"lfo\x02\x40\0\0\0cut short").unwrap();
    assert_eq!(positions(&tool), "0 10, 1 50, 2 100");
    ok(&tool, CHANGE);
    assert_eq!(positions(&tool), "0 1, 1 1, 2 1");
}

#[test]
fn a_running_store_is_reached_at_a_path_too_long_for_a_socket() {
    let tool = crate::tool();
    let path = tool.path("long".repeat(50));
    let tool = tool.env("LEFTOFF_STORE", &path);
    let holder = Store::open_or_create(&path).unwrap();
    let lease = holder.source("s").unwrap().acquire("0").unwrap();
    lease.commit(Position::Offset(9)).unwrap();
    ok(&tool, CHANGE);
    assert_eq!(positions(&tool), "0 1");
    assert_eq!(lease.commit(Position::Offset(10)).unwrap_err().kind(), leftoff::ErrorKind::Fenced);
}
