//! Through the command.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;

use leftoff_tests::{Running, ingest_under_kills, values};

use super::rig::{Queue, Uplink, message, tool};

fn ingest<'a>(url: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["ingest", url, "--name", "job"], more].concat()
}

fn await_values(running: &mut Running, values: &[String]) {
    running.wait_until("every value is out", |running| {
        let out = running.stdout();
        values.iter().all(|value| out.contains(&format!("\"value\":\"{value}\"")))
    });
}

#[test]
fn ingest_under_kills_loses_no_message() {
    let (mut queue, mut written) = (Queue::new(), BTreeSet::new());
    let seen = ingest_under_kills(&tool(), &[&queue.url()], 5, || {
        written.extend(queue.append(200));
        200
    });
    assert_eq!(BTreeSet::from_iter(seen), written);
}

#[test]
fn a_kill_between_delivery_and_commit_brings_the_message_again() {
    let (queue, tool) = (Queue::new(), tool());
    // More than a pipe takes, so its write never ends and it is never acked.
    let (url, value) = (queue.url(), "x".repeat(2 << 20));
    queue.publish(vec![message(&value)]);
    let mut child =
        tool.command(ingest(&url, &["--follow"])).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(values(&tool.ok(ingest(&url, &[])).stdout).contains(&value));
}

#[test]
fn a_service_that_goes_away_and_comes_back_costs_no_message() {
    let (mut queue, uplink) = (Queue::new(), Uplink::new());
    let tool = tool().env("PUBSUB_EMULATOR_HOST", &uplink.address);
    let mut running = tool.spawn(ingest(&queue.url(), &["--follow"]));
    await_values(&mut running, &queue.append(1));
    let mut written = queue.append(100);
    uplink.cut();
    written.extend(queue.append(100));
    running
        .wait_until("it misses the service", |running| running.stderr().contains("trying again"));
    uplink.mend();
    await_values(&mut running, &written);
    running.terminate().expect_code(0);
}

#[test]
fn a_deleted_subscription_fails_every_run_until_its_gap_is_recorded() {
    let (mut queue, tool) = (Queue::new(), tool());
    let url = queue.url();
    let mut running = tool.spawn(ingest(&url, &["--follow"]));
    await_values(&mut running, &queue.append(1));
    queue.unsubscribe();
    running.wait().expect_code(3).expect_stderr("does not exist any more");
    tool.run(ingest(&url, &["--on-expired", "earliest"])).expect_code(3).expect_stderr("create it");
    queue.subscribe();
    let written = queue.append(1);
    tool.run(ingest(&url, &[])).expect_code(3).expect_stderr("records may be lost");
    let resumed = tool.ok(ingest(&url, &["--on-expired", "earliest"])).expect_stderr("gap");
    assert!(values(&resumed.stdout).contains(&written[0]));
    let reset = ["reset", "job", "--all-splits", "--to-offset", "0", "--execute"];
    tool.run(reset).expect_code(2).expect_stderr("can't seek");
}

#[test]
fn bad_input_names_its_cause_holds_no_secret_and_leaves_no_store() {
    let (queue, tool) = (Queue::new(), tool());
    let url = queue.url();
    tool.write("key.json", r#""hunter2""#);
    for (url, more, cause) in [
        ("pubsub://test", &[][..], "names no subscription"),
        ("pubsub://me:hunter2@test/orders", &[], "not valid"),
        ("pubsub://projects/test/subscriptions/orders", &[], "short names"),
        ("pubsub://test/missing", &[], "subscriptions/missing does not exist"),
        (&url, &["-X", "password=hunter2"], "no setting password"),
        (&url, &["-X", "creds=missing.json"], "can't read missing.json"),
        (&url, &["-X", "creds=key.json"], "not a JSON file of Google credentials"),
        (&url, &["--start", "latest"], "can't seek"),
    ] {
        let failed = tool.run(ingest(url, more)).expect_code(2).expect_stderr(cause);
        assert!(!failed.stderr.contains("hunter2") && !tool.store().exists(), "{failed}");
    }
    let tool = tool.env("PUBSUB_EMULATOR_HOST", "http://127.0.0.1:1");
    tool.run(ingest(&url, &[])).expect_code(2).expect_stderr("not host:port");
}

#[test]
fn a_wrong_project_is_refused_and_not_taken_for_a_deleted_subscription() {
    let (mut queue, tool) = (Queue::new(), tool());
    let url = queue.url();
    tool.ok(ingest(&url, &[]));
    tool.run(ingest(&url.replace("//test/", "//tset/"), &[])).expect_code(2);
    let written = queue.append(1);
    assert_eq!(values(&tool.ok(ingest(&url, &[])).stdout), written);
}
