//! Through the command.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};

use leftoff_tests::{Running, Tool, ingest_under_kills, values};

use super::broker::{Broker, CLIENT_ID};
use crate::tool;

fn ingest<'a>(url: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["ingest", url, "--name", "job"], more].concat()
}

/// A store that has made a session of its own.
fn subscribed() -> (Broker, Tool, String) {
    let (broker, tool) = (Broker::new(), tool());
    let url = broker.url();
    tool.ok(ingest(&url, &[])).expect_stderr("subscribed to plant/#");
    (broker, tool, url)
}

fn await_value(running: &mut Running, value: &str) {
    running.wait_until("the value is out", |running| running.stdout().contains(value));
}

#[test]
fn ingest_under_kills_loses_no_message() {
    let ((mut broker, tool, url), mut written) = (subscribed(), BTreeSet::new());
    let seen = ingest_under_kills(&tool, &[&url], 8, || {
        written.extend(broker.append(300));
        300
    });
    assert_eq!(BTreeSet::from_iter(seen), written);
}

#[test]
fn a_kill_between_delivery_and_commit_brings_the_message_again() {
    let (mut broker, tool, url) = subscribed();
    // More than a pipe takes, so its write never ends and it is never acked.
    let value = "x".repeat(2 << 20);
    broker.publish(vec![super::broker::message(&*value)]);
    let mut command = tool.command(ingest(&url, &["--follow"]));
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    std::io::Read::read_exact(child.stdout.as_mut().unwrap(), &mut [0]).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    let written = [vec![value], broker.append(1)].concat();
    assert!(values(&tool.ok(ingest(&url, &[])).stdout) == written);
}

#[test]
fn a_broker_that_goes_away_and_comes_back_costs_no_message() {
    let (mut broker, tool, url) = subscribed();
    let mut running = tool.spawn(ingest(&url, &["--follow"]));
    let mut written = broker.append(500);
    await_value(&mut running, &written[0]);
    broker.stop();
    running.wait_until("it misses the broker", |running| running.stderr().contains("trying again"));
    broker.start();
    written.extend(broker.append(500));
    await_value(&mut running, &written[999]);
    let seen = values(&running.terminate().expect_code(0).stdout);
    assert_eq!(BTreeSet::from_iter(seen), BTreeSet::from_iter(written));
}

#[test]
fn a_wiped_session_fails_every_run_until_its_gap_is_recorded() {
    let (mut broker, tool, url) = subscribed();
    broker.wipe();
    for _ in 0..2 {
        let failed = tool.run(ingest(&url, &[])).expect_code(3);
        failed.expect_stderr("has lost the session").expect_stderr("--on-expired earliest");
    }
    let written = broker.append(3);
    let resumed = tool.ok(ingest(&url, &["--on-expired", "earliest"])).expect_stderr("gap");
    assert_eq!(values(&resumed.stdout), written);
    assert!(tool.ok(["history"]).stdout.contains("gap"));
    tool.ok(ingest(&url, &[])).expect_stderr("0 new records");
}

#[test]
fn another_filter_or_client_id_is_refused_and_the_session_keeps_its_backlog() {
    let (mut broker, tool, url) = subscribed();
    let written = broker.append(3);
    for other in [format!("{url}?client_id={CLIENT_ID}"), url.replace('#', "heat")] {
        tool.run(ingest(&other, &[])).expect_code(2).expect_stderr("holds the checkpoints of");
    }
    assert_eq!(values(&tool.ok(ingest(&url, &[])).stdout), written);
}

#[test]
fn a_bounded_run_ends_while_messages_keep_coming() {
    let (mut broker, tool, url) = subscribed();
    let (backlog, ended) = (broker.append(2000), AtomicBool::new(false));
    let run = std::thread::scope(|scope| {
        let mut running = tool.spawn(ingest(&url, &[]));
        scope.spawn(|| {
            let started = std::time::Instant::now();
            while !ended.load(Ordering::Relaxed) && started.elapsed() < leftoff_tests::DEADLINE {
                broker.append(1);
            }
        });
        leftoff_tests::wait_until("the run ends", || !running.is_running());
        ended.store(true, Ordering::Relaxed);
        running.wait().expect_code(0)
    });
    assert_eq!(values(&run.stdout)[..2000], backlog);
}

#[test]
fn no_command_claims_to_rewind_it_and_a_dump_moves_its_session_to_a_new_store() {
    let (mut broker, tool, url) = subscribed();
    tool.ok(["dump", "--out", "old.jsonl"]);
    broker.append(3);
    tool.ok(ingest(&url, &[]));
    for command in [
        "reset job --all-splits --to-earliest --execute",
        "reset job --all-splits --to-offset 0 --execute",
        "restore old.jsonl --execute",
        &format!("ingest {url} --name other --start latest"),
    ] {
        tool.run(command.split(' ')).expect_code(2).expect_stderr("can't seek");
    }
    let status = tool.ok(["status", "--lag", "--json"]).expect_stderr("can't seek");
    assert_eq!(status.json()[0]["next"], "3");

    let (moved, written) = (crate::tool(), broker.append(2));
    moved.write("old.jsonl", tool.read("old.jsonl"));
    moved.ok(["restore", "old.jsonl", "--execute"]).expect_stderr("can't seek");
    assert_eq!(values(&moved.ok(ingest(&url, &[])).stdout), written);
}
