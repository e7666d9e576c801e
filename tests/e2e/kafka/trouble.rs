//! Expired, beyond the end and replaced: told apart, and never skipped.

use leftoff::{Consumer, ErrorKind, Event, HistoryKind, OnExpired, Position, Reset, Start};
use leftoff_tests::Signal;
use leftoff_tests::kafka::{Kafka, Message, Topic};

use super::rig::{
    NAME, Rig, Seen, batch, drain, event, failure, fill, ingest, ingested, note, run, source,
    split, take, values,
};

fn gaps(rig: &Rig) -> usize {
    let snapshot = rig.store.snapshot().unwrap();
    snapshot.history().filter(|entry| entry.as_ref().unwrap().kind() == HistoryKind::Gap).count()
}

/// Acks batches until `count` records have come, and returns the alerts among them too.
async fn take_with_alerts(consumer: &mut Consumer, count: usize) -> (Seen, Vec<String>) {
    let (mut seen, mut alerts) = (Seen::new(), Vec::new());
    while seen.values().map(Vec::len).sum::<usize>() < count {
        match event(consumer).await.unwrap().unwrap() {
            Event::Batch(batch) => {
                note(&mut seen, &batch);
                batch.ack();
            }
            Event::Gap { split, from, to, .. } => {
                alerts.push(format!("{split} {from} {}", to.unwrap()))
            }
            _ => {}
        }
    }
    (seen, alerts)
}

#[tokio::test]
async fn records_that_expire_while_down_fail_or_move_that_partition_alone_to_the_earliest() {
    let topic = Kafka::shared().topic(3);
    fill(&topic, 3, 0..100);
    let rig = Rig::new(source(&topic));
    rig.read().await.unwrap();
    topic.produce(0, 100..600);
    topic.delete_records(0, 500);

    let error = rig.read().await.unwrap_err();
    assert_eq!(
        (error.kind(), error.position()),
        (ErrorKind::Expired, Some(&Position::Offset(100)))
    );
    assert_eq!(error.split().unwrap().as_str(), split(&topic, 0));
    assert_eq!(
        error.earliest().zip(error.end()),
        Some((&Position::Offset(500), &Position::Offset(600)))
    );
    assert_eq!([0, 1, 2].map(|p| rig.next(&topic, p)), [Some(100); 3]);

    let mut consumer = rig.bounded().on_expired(OnExpired::Earliest).start().await.unwrap();
    let (seen, alerts) = take_with_alerts(&mut consumer, 100).await;
    consumer.close().await.unwrap();
    assert_eq!(seen, values(&topic, [(0, 500..600)]));
    assert_eq!(alerts, [format!("{} 100 500", split(&topic, 0))]);
    assert_eq!([0, 1, 2].map(|p| rig.next(&topic, p)), [600, 100, 100].map(Some));

    assert_eq!(run(rig.bounded().on_expired(OnExpired::Earliest)).await.unwrap(), Seen::new());
    assert_eq!(gaps(&rig), 1);
}

/// More than the client fetches ahead, so that a stalled consumer has not read its end.
const BACKLOG: u64 = 20_000;

fn write_backlog(topic: &Topic, first: u64) {
    topic
        .producer(&[])
        .produce((first..first + BACKLOG).map(|n| Message::new(format!("{n:1000}"))));
}

#[tokio::test]
async fn what_was_read_before_an_expiry_while_running_is_committed() {
    for on_expired in [OnExpired::Fail, OnExpired::Earliest] {
        let topic = Kafka::shared().topic(2);
        write_backlog(&topic, 0);
        let rig = Rig::new(source(&topic));
        let builder = rig.following().on_expired(on_expired).max_records_in_flight(1);
        let mut consumer = builder.start().await.unwrap();
        let mut seen = take(&mut consumer, 1).await;
        topic.delete_records(0, BACKLOG as i64 - 10);

        let mut alerts = Vec::new();
        let ended = loop {
            match event(&mut consumer).await {
                Ok(Some(Event::Batch(batch))) => {
                    note(&mut seen, &batch);
                    batch.ack();
                }
                Ok(Some(Event::Gap { from, to, .. })) => alerts.push((from.offset(), to)),
                Ok(_) => {}
                Err(error) => break Some(error.kind()),
            }
            if seen[&split(&topic, 0)].last() == Some(&(BACKLOG - 1)) {
                break None;
            }
        };
        let seen = &seen[&split(&topic, 0)];
        let before = seen.iter().zip(0..).take_while(|(value, n)| *value == n).count();
        if on_expired == OnExpired::Fail {
            assert_eq!((ended, seen.len()), (Some(ErrorKind::Expired), before));
            assert_eq!(rig.next(&topic, 0), Some(before as u64));
        } else {
            assert_eq!(seen[before..], Vec::from_iter(BACKLOG - 10..BACKLOG));
            assert_eq!(alerts, [(Some(before as u64), Some(Position::Offset(BACKLOG - 10)))]);
            topic.produce(1, 0..3);
            assert_eq!(take(&mut consumer, 3).await, values(&topic, [(1, 0..3)]));
            consumer.close().await.unwrap();
            assert_eq!((rig.next(&topic, 0), gaps(&rig)), (Some(BACKLOG), 1));
        }
    }
}

#[tokio::test]
async fn a_checkpoint_at_the_start_of_the_log_is_no_gap() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..10);
    let rig = Rig::new(source(&topic));
    rig.read().await.unwrap();
    topic.delete_records(0, 10);
    assert_eq!(rig.read().await.unwrap(), Seen::new());
    topic.produce(0, 10..20);
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 10..20)]));
}

#[tokio::test]
async fn a_position_past_the_end_is_an_error_that_auto_reset_does_not_cover() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..10);
    let rig = Rig::new(source(&topic));
    let start = Start::at([(split(&topic, 0), Position::Offset(11))]);
    let error =
        run(rig.bounded().start_at(start).on_expired(OnExpired::Earliest)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BeyondEnd);
    assert_eq!(
        error.earliest().zip(error.end()),
        Some((&Position::Offset(0), &Position::Offset(10)))
    );
    assert_eq!(rig.next(&topic, 0), Some(11));
}

#[tokio::test]
async fn a_topic_re_created_while_running_is_replaced_whether_shorter_or_longer() {
    for length in [3, 30] {
        let topic = Kafka::shared().topic(1);
        topic.produce(0, 0..10);
        let rig = Rig::new(source(&topic));
        let mut consumer = rig.following().on_expired(OnExpired::Earliest).start().await.unwrap();
        take(&mut consumer, 10).await;
        topic.recreate(1);
        topic.produce(0, 100..100 + length);
        let error = failure(&mut consumer).await;
        assert_eq!(error.kind(), ErrorKind::Replaced, "{error}");
        assert!(matches!(error.remedies()[0], leftoff::Remedy::Reset { .. }), "{error:?}");
        assert_eq!(rig.next(&topic, 0), Some(10));
    }
}

#[tokio::test]
async fn a_topic_re_created_behind_a_stalled_consumer_gives_none_of_its_new_records() {
    let topic = Kafka::shared().topic(1);
    write_backlog(&topic, 0);
    // The client then learns the new id without a fetch ever failing.
    let rig = Rig::new(source(&topic).set("topic.metadata.refresh.interval.ms", "100"));
    let mut consumer = rig.following().max_records_in_flight(1).start().await.unwrap();
    let mut seen = take(&mut consumer, 1).await;
    topic.recreate(1);
    write_backlog(&topic, 1_000_000);
    let error = drain(&mut consumer, &mut seen).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Replaced, "{error}");
    assert!(seen[&split(&topic, 0)].iter().all(|value| *value < BACKLOG));
}

#[test]
fn a_topic_re_created_behind_a_frozen_process_gives_none_of_its_new_records() {
    let (topic, tool) = (Kafka::shared().topic(1), crate::tool());
    topic.produce(0, 0..10);
    let more = ["--follow", "-X", "topic.metadata.refresh.interval.ms=100"];
    let mut running = tool.spawn(ingest(&topic.url(), &more));
    running.wait_until("it has read", |_| ingested(&tool) == values(&topic, [(0, 0..10)]));
    running.signal(Signal::STOP);
    topic.recreate(1);
    topic.produce(0, 100..130);
    running.signal(Signal::CONT);
    running.wait().expect_code(3).expect_stderr("replaced");
    assert_eq!(ingested(&tool), values(&topic, [(0, 0..10)]));
}

#[tokio::test]
async fn a_topic_deleted_while_running_is_an_error_and_is_not_created_again() {
    let kafka = Kafka::shared();
    let topic = kafka.topic(1);
    topic.produce(0, 0..10);
    let rig = Rig::new(source(&topic));
    let mut consumer = rig.following().start().await.unwrap();
    take(&mut consumer, 10).await;
    topic.delete();
    assert_eq!(failure(&mut consumer).await.kind(), ErrorKind::NotFound);
    consumer.close().await.unwrap();
    assert_eq!(rig.next(&topic, 0), Some(10));
    assert!(!kafka.has_topic(topic.name()));
}

#[tokio::test]
async fn a_running_consumer_that_is_rewound_reads_again_at_once_and_its_lower_commits_count() {
    let topic = Kafka::shared().topic(2);
    fill(&topic, 2, 0..100);
    let rig = Rig::new(source(&topic));
    let mut consumer = rig.following().start().await.unwrap();
    take(&mut consumer, 200).await;
    let reset = Reset::new("test").set(split(&topic, 0), Position::Offset(10));
    rig.store.source(NAME).unwrap().reset(reset).unwrap();
    let mut again = batch(&mut consumer).await;
    let rest = again.split_off(1);
    assert_eq!(again.iter().next().unwrap().value(), Some(&b"10"[..]));
    again.ack();
    rest.nack();
    consumer.close().await.unwrap();
    assert_eq!([0, 1].map(|p| rig.next(&topic, p)), [Some(11), Some(100)]);
}
