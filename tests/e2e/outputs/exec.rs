//! `--exec`.

use leftoff_tests::{Running, Tool};

use super::{INGEST, ingest, is_committed, lines, with_log};
use crate::tool;

fn exec(tool: &Tool, script: &str, flags: &str) -> Running {
    let line = format!("{INGEST} --format raw {flags}");
    tool.spawn(line.split_whitespace().chain(["--exec", script]))
}

#[test]
fn each_batch_is_on_the_command_s_stdin_and_has_the_size_that_was_asked_for() {
    for (size, counts) in [("40", "40\n40\n20\n"), ("120B", "30\n30\n30\n10\n")] {
        let tool = with_log(100..200);
        let output =
            exec(&tool, "tee -a got | wc -l", &format!("--batch-size {size} --batch-age 1h"))
                .wait();
        assert_eq!([&output.expect_code(0).stdout, &tool.read("got")], [counts, &lines(100..200)]);
    }
}

#[test]
fn a_record_never_reaches_the_command_line() {
    let tool = tool();
    tool.write("in.log", "$(touch pwned)\n'; touch pwned; '\n");
    exec(&tool, r#"cat > got; echo "$# $0" > arguments"#, "").wait().expect_code(0);
    assert_eq!([tool.read("got"), tool.read("arguments")], [tool.read("in.log"), "0 sh\n".into()]);
    assert!(!tool.path("pwned").exists());
}

#[test]
fn a_failure_is_exit_1_and_its_batch_comes_again() {
    let tool = with_log(0..10);
    let output = exec(&tool, "! grep -qx 6", "--batch-size 4").wait().expect_code(1);
    output.expect_stderr("exit status: 1").expect_stderr("4 new records");
    assert_eq!(ingest(&tool, "--format raw").stdout, lines(4..10));
}

#[test]
fn a_follower_tries_again_past_the_monitor_s_limit() {
    let tool = with_log(0..10);
    let script = "echo >> tries; [ $(wc -l < tries) -gt 4 ] && cat >> got";
    let mut running = exec(&tool, script, "--follow --monitor-delay 0s --monitor-interval 10ms");
    running.wait_until("all is committed", |_| is_committed(&tool));
    let output = running.terminate().expect_code(0);
    assert_eq!(
        (tool.read("got"), output.stderr.matches("trying again").count()),
        (lines(0..10), 1)
    );
}

#[test]
fn a_command_past_its_time_is_killed_with_its_children() {
    let tool = with_log(0..10);
    let output = exec(&tool, "sleep 600 & echo $! > child; wait", "--exec-timeout 2s").wait();
    output.expect_code(1).expect_stderr("was killed");
    let stat = format!("/proc/{}/stat", tool.read("child").trim());
    let is_dead = || std::fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z "));
    leftoff_tests::wait_until("the child is dead", is_dead);
    assert_eq!(ingest(&tool, "--format raw").stdout, lines(0..10));
}
