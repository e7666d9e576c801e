//! Reading a log that nothing has happened to.

use leftoff::conformance::{self, Fixture};
use leftoff::source::Target;
use leftoff::{Position, Result, Source, Start, Timestamp, sources};
use leftoff_tests::kafka::{Kafka, Message, SecureListener, Topic};
use leftoff_tests::{eventually, unique_name, wait_until};

use super::rig::{Rig, Seen, batch, drain, run, source, split, take, values};

struct Log {
    topic: Topic,
    written: usize,
}

impl Fixture for Log {
    type Source = sources::Kafka;

    fn source(&self) -> Self::Source {
        source(&self.topic)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let numbers = self.written..self.written + count;
        self.written += count;
        let message = |n: usize| Message::new(n.to_string()).partition((n % 2) as i32);
        self.topic.producer(&[]).produce(numbers.clone().map(message));
        Ok(numbers.map(|n| n.to_string().into_bytes()).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        (0..2).for_each(|p| self.topic.delete_records(p, self.topic.watermarks(p).1));
        Ok(true)
    }

    async fn replace(&mut self) -> Result<bool> {
        self.topic.recreate(2);
        Ok(true)
    }
}

#[tokio::test]
async fn the_source_passes_every_check_of_the_conformance_suite() {
    let scratch = tempfile::tempdir().unwrap();
    let log = async || Log { topic: Kafka::shared().topic(2), written: 0 };
    assert_eq!(conformance::run(&scratch, log).await, [""; 0]);
}

#[tokio::test]
async fn a_start_at_n_resumes_at_n_and_after_reading_n_at_the_one_after() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..10);
    let rig = Rig::new(source(&topic));
    let start = Start::at([(split(&topic, 0), Position::Offset(4))]);
    rig.following().start_at(start).start().await.unwrap().close().await.unwrap();
    assert_eq!(rig.next(&topic, 0), Some(4));

    let mut consumer = rig.following().start().await.unwrap();
    let mut first = batch(&mut consumer).await;
    let rest = first.split_off(1);
    assert_eq!(first.iter().next().unwrap().value(), Some(&b"4"[..]));
    first.ack();
    rest.nack();
    consumer.close().await.unwrap();
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 5..10)]));
}

#[tokio::test]
async fn from_latest_a_restart_gets_what_was_written_meanwhile_and_all_of_a_new_partition() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..5);
    let rig = Rig::new(source(&topic));
    rig.following().start_at(Start::Latest).start().await.unwrap().close().await.unwrap();
    topic.grow_to(2);
    topic.produce(0, 5..8);
    topic.produce(1, 0..4);
    let seen = run(rig.bounded().start_at(Start::Latest)).await.unwrap();
    assert_eq!(seen, values(&topic, [(0, 5..8), (1, 0..4)]));
}

#[tokio::test]
async fn from_latest_a_partition_added_while_running_is_read_from_its_beginning() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..5);
    let rig = Rig::new(source(&topic));
    let mut consumer = rig.following().start_at(Start::Latest).start().await.unwrap();
    topic.produce(0, 5..6);
    assert_eq!(take(&mut consumer, 1).await, values(&topic, [(0, 5..6)]));
    topic.grow_to(2);
    topic.produce(1, 0..4);
    assert_eq!(take(&mut consumer, 4).await, values(&topic, [(1, 0..4)]));
}

#[tokio::test]
async fn every_codec_is_read_from_several_topics_at_once() {
    let (kafka, mut expected) = (Kafka::shared(), Seen::new());
    let mut source = sources::Kafka::new(kafka.bootstrap());
    for codec in ["none", "gzip", "snappy", "lz4", "zstd"] {
        let topic = kafka.topic(1);
        let padded = (0..500).map(|n| Message::new(format!("{n:200}")));
        topic.producer(&[("compression.type", codec)]).produce(padded);
        expected.extend(values(&topic, [(0, 0..500)]));
        source = source.topic(topic.name());
    }
    assert_eq!(Rig::new(source).read().await.unwrap(), expected);
}

#[tokio::test]
async fn a_record_keeps_its_key_time_and_headers_and_null_differs_from_empty() {
    let topic = Kafka::shared().topic(1);
    let full = Message::new("v").key("k").timestamp_ms(1234);
    let full = full.header("a", Some(b"1")).header("a", None).header("b", Some(b""));
    let large = Message::new(vec![7; 900_000]);
    topic.producer(&[]).produce([full, Message::tombstone(""), Message::new(""), large]);
    let rig = Rig::new(source(&topic));
    let (mut consumer, mut batches) = (rig.bounded().start().await.unwrap(), Vec::new());
    while let Some(batch) = consumer.next().await.unwrap() {
        batches.push(batch);
    }
    let records = Vec::from_iter(batches.iter().flatten());
    let [full, tombstone, empty, large] = records[..] else { panic!("{records:?}") };
    assert_eq!((full.key(), full.value()), (Some(&b"k"[..]), Some(&b"v"[..])));
    assert_eq!(full.timestamp().unwrap().as_millisecond(), 1234);
    let headers = [("a", Some(&b"1"[..])), ("a", None), ("b", Some(b""))];
    assert_eq!(Vec::from_iter(full.headers()), headers);
    assert_eq!((tombstone.key(), tombstone.value()), (Some(&b""[..]), None));
    assert_eq!((empty.key(), empty.value(), empty.headers().len()), (None, Some(&b""[..]), 0));
    assert!(large.value() == Some(&[7; 900_000]));
}

#[tokio::test]
async fn tls_and_sasl_work_through_settings() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..10);
    let logins = ["PLAIN", "SCRAM-SHA-256"].map(SecureListener::sasl_ssl);
    for SecureListener { bootstrap, settings } in logins.into_iter().chain([SecureListener::ssl()])
    {
        let source = sources::Kafka::new(bootstrap).topic(topic.name());
        let source = settings.into_iter().fold(source, |source, (k, v)| source.set(k, v));
        assert_eq!(Rig::new(source).read().await.unwrap(), values(&topic, [(0, 0..10)]));
    }
}

#[tokio::test]
async fn a_log_that_ends_in_markers_and_aborted_records_is_read_to_a_lag_of_zero() {
    let topic = Kafka::shared().topic(1);
    let producer = topic.transactional_producer();
    let write = |numbers: std::ops::Range<u64>| {
        producer.begin();
        producer.produce(numbers.map(|n| Message::new(n.to_string())));
    };
    write(0..3);
    producer.commit();
    write(90..93);
    producer.abort();
    // An open transaction starts only once the marker before it has landed, and holds up no run.
    write(3..5);
    let rig = Rig::new(source(&topic));
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 0..3)]));
    assert_eq!(rig.next(&topic, 0), Some(8));

    let mut consumer = rig.following().start().await.unwrap();
    producer.commit();
    assert_eq!(take(&mut consumer, 2).await, values(&topic, [(0, 3..5)]));
    let at_end = async || {
        let progress = &consumer.handle().splits()[0];
        (progress.committed(), progress.lag()) == (&Position::Offset(11), Some(0))
    };
    eventually("the checkpoint is past the last marker", at_end).await;
}

#[tokio::test]
async fn a_bounded_run_stops_at_the_ends_that_it_saw_at_its_start() {
    let topic = Kafka::shared().topic(1);
    let padded = (0..20_000).map(|n| Message::new(format!("{n:1000}")));
    topic.producer(&[]).produce(padded);
    let rig = Rig::new(source(&topic));
    let mut consumer = rig.bounded().max_records_in_flight(1).start().await.unwrap();
    let mut seen = take(&mut consumer, 1).await;
    topic.produce(0, 20_000..20_010);
    drain(&mut consumer, &mut seen).await.unwrap();
    consumer.close().await.unwrap();
    assert!(seen == values(&topic, [(0, 0..20_000)]));
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 20_000..20_010)]));
}

#[tokio::test]
async fn compaction_of_the_offsets_after_the_checkpoint_is_no_stall_and_no_gap() {
    let settings = [("cleanup.policy", "compact"), ("segment.ms", "1")];
    let topic = Kafka::shared().create_topic(&unique_name("compact"), 1, &settings);
    let producer = topic.producer(&[]);
    let write = |n: u64, key: &str| producer.produce([Message::new(n.to_string()).key(key)]);
    write(0, "kept");
    let rig = Rig::new(source(&topic));
    rig.read().await.unwrap();
    (1..=5).for_each(|n| write(n, "overwritten"));
    write(6, "last");
    let compacted =
        async || Rig::new(source(&topic)).read().await.unwrap()[&split(&topic, 0)] == [0, 5, 6];
    eventually("the log is compacted", compacted).await;
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 5..7)]));
}

#[tokio::test]
async fn earliest_latest_and_times_are_located_and_a_time_after_the_last_record_is_the_end() {
    let topic = Kafka::shared().topic(1);
    let stamped = (0..10).map(|n| Message::new(n.to_string()).timestamp_ms(1000 + 10 * n));
    topic.producer(&[]).produce(stamped);
    topic.delete_records(0, 2);
    wait_until("the start has moved", || topic.watermarks(0) == (2, 10));
    let time = |us| Target::Time(Timestamp::from_microsecond(us).unwrap());
    let splits = [split(&topic, 0), split(&topic, 1), "other".into()].map(Into::into);
    let source = source(&topic);
    for (target, offset) in [
        (Target::Earliest, 2),
        (Target::Latest, 10),
        (time(-5_000), 2),
        (time(1_050_000), 5),
        (time(1_050_001), 6),
        (time(9_000_000), 10),
    ] {
        let found = source.locate(&splits, target.clone()).await.unwrap();
        let offsets = Vec::from_iter(found.iter().map(|at| at.as_ref()?.position().offset()));
        assert_eq!(offsets, [Some(offset), None, None], "{target:?}");
    }
}
