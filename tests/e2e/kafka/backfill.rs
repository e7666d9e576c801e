//! Replaying a range of time.

use leftoff::Timestamp;
use leftoff_tests::kafka::{Kafka, Message};

use super::rig::{ingest, ingested, values};
use crate::tool;

#[test]
fn ingest_reads_the_records_between_two_times_and_a_later_run_goes_on_from_there() {
    let (topic, tool) = (Kafka::shared().topic(2), tool());
    let first_ms = Timestamp::now().as_millisecond() - 1_000_000;
    let time_ms = |number: i64| first_ms + number * 1000;
    let time = |number| Timestamp::from_millisecond(time_ms(number)).unwrap().to_string();
    let message = |n: i64| {
        [0, 1].map(|to| Message::new(n.to_string()).partition(to).timestamp_ms(time_ms(n)))
    };
    topic.producer(&[]).produce((0..100).flat_map(message));

    tool.ok(ingest(&topic.url(), &["--start", &time(20), "--until", &time(30)]));
    assert_eq!(ingested(&tool), values(&topic, [(0, 20..30), (1, 20..30)]));
    tool.ok(ingest(&topic.url(), &["--until", "40", "--follow"]));
    assert_eq!(ingested(&tool), values(&topic, [(0, 20..40), (1, 20..40)]));
    tool.ok(ingest(&topic.url(), &["--until", &time(500)]));
    assert_eq!(ingested(&tool), values(&topic, [(0, 20..100), (1, 20..100)]));
}
