//! The harness itself.

use std::process::Command;

use leftoff_tests::Running;

#[test]
fn a_failed_run_gives_its_exit_code() {
    let output = crate::tool().run(["no-such-command"]);
    assert!(output.code.is_some_and(|code| code != 0), "{output}");
}

#[test]
fn output_larger_than_a_pipe_survives_a_kill() {
    let script = "seq 100000; echo written >&2; exec sleep 600";
    let mut process = Running::start(Command::new("sh").args(["-c", script]));
    process.wait_until("it has written", |process| process.stderr().contains("written"));
    let output = process.kill();
    assert_eq!((output.code, output.stdout.lines().count()), (None, 100_000));
}
