//! The command on a Pulsar topic.

use leftoff_tests::{ingest_under_kills, values};

use super::producer::lone;
use super::rig::{LEDGER, Topic, sorted};

#[test]
fn ingest_under_kills_writes_every_record_once() {
    let (mut topic, tool, mut written) = (Topic::new(3), crate::tool(), Vec::new());
    let seen = ingest_under_kills(&tool, &[&topic.url()], 8, || {
        let values = topic.put(7);
        written.extend(values.clone());
        values.len()
    });
    assert_eq!(sorted(seen), written);
}

#[test]
fn a_start_or_a_reset_finds_a_time_an_end_or_a_position() {
    let (topic, tool) = (Topic::new(0), crate::tool());
    let entry = |second: u64| {
        let mut entry = lone(&second.to_string());
        entry.metadata.publish_time = 1_700_000_040_000 + second * 1000;
        entry
    };
    let ids = topic.produce("orders", (0..30).map(entry).collect());
    let from = |second: usize| Vec::from_iter((second..30).map(|second| second.to_string()));
    let ingest = ["ingest", &topic.url(), "--name", "job", "--start", "2023-11-14T22:14:25Z"];
    assert_eq!(values(&tool.ok(ingest).stdout), from(25));
    for (target, first) in [
        ("--to-datetime 2023-11-14T22:14:06.5Z", 7),
        ("--to-datetime 2020-01-01T00:00:00Z", 0),
        ("--to-datetime 2023-11-15T00:00:00Z", 30),
        ("--to-earliest", 0),
        ("--to-latest", 30),
        (&format!("--to-offset after:{}.0", ids[3]), 4),
        (&format!("--to-offset at:{}9.0", ids[3]), LEDGER),
    ] {
        tool.ok(format!("reset job --all-splits --execute {target}").split(' '));
        assert_eq!(values(&tool.ok(ingest).stdout), from(first), "{target}");
    }
}

#[test]
fn status_marks_an_expired_partition_and_auto_reset_goes_on_in_an_empty_one() {
    let (mut topic, tool) = (Topic::new(0), crate::tool());
    let ingest = ["ingest", &topic.url(), "--name", "job", "--on-expired", "earliest"];
    let status = || tool.run(["status", "--lag"]).stdout;
    topic.put(LEDGER);
    tool.ok(ingest);
    topic.truncate();
    assert!(!status().contains("expired") && !status().contains("beyond"), "{}", status());
    topic.put(LEDGER);
    topic.truncate();
    assert!(status().contains("expired"), "{}", status());
    assert_eq!(tool.ok(ingest).stdout, "");
    let written = topic.put(2);
    assert!(!status().contains("expired"), "{}", status());
    assert_eq!(values(&tool.ok(ingest).stdout), written);
}
