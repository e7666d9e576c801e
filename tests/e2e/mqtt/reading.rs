//! Through the SDK.

use std::time::{Duration, Instant};

use leftoff::conformance::{self, Fixture};
use leftoff::sources::Mqtt;
use leftoff::{
    Batch, Commit, Consumer, ConsumerBuilder, ErrorKind, Event, HistoryKind, OnExpired, Result,
    Store,
};
use leftoff_tests::{DEADLINE, eventually};
use rumqttc::v5::mqttbytes::v5::{Publish, PublishProperties};
use tempfile::TempDir;

use super::broker::{Broker, message};

impl Fixture for Broker {
    type Source = Mqtt;

    fn source(&self) -> Mqtt {
        Broker::source(self)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        Ok(Broker::append(self, count).into_iter().map(String::into_bytes).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        self.wipe();
        Ok(true)
    }
}

#[tokio::test]
async fn conforms() {
    let scratch = TempDir::new().unwrap();
    assert_eq!(
        conformance::run(&scratch, async || Broker::with_session()).await,
        [
            "latest_is_pinned_before_the_first_record",
            "reset_to_a_record_reads_it_first",
            "replacement_is_never_read_as_the_same_log"
        ]
    );
}

fn store() -> (Store, TempDir) {
    let dir = TempDir::new().unwrap();
    (Store::open_or_create(&dir).unwrap(), dir)
}

fn bounded(store: &Store, broker: &Broker) -> ConsumerBuilder {
    Consumer::builder(store, "job", broker.source()).stop_at_end(true)
}

async fn next(consumer: &mut Consumer) -> Result<Option<Batch>> {
    tokio::time::timeout(DEADLINE, consumer.next()).await.expect("a batch or the end")
}

fn values(batch: &Batch) -> Vec<String> {
    batch.iter().map(|record| String::from_utf8_lossy(record.value().unwrap()).into()).collect()
}

async fn finish(mut consumer: Consumer) -> Vec<String> {
    let mut seen = Vec::new();
    while let Some(batch) = next(&mut consumer).await.unwrap() {
        seen.extend(values(&batch));
        batch.ack();
    }
    consumer.close().await.unwrap();
    seen
}

async fn run(builder: ConsumerBuilder) -> Vec<String> {
    finish(builder.start().await.unwrap()).await
}

#[tokio::test]
async fn clean_stops_repeat_nothing_and_keep_the_order() {
    let (mut broker, (store, _dir)) = (Broker::with_session(), store());
    let written = broker.append(3000);
    // An interval that never comes, so only the full window can ask for the commits.
    let builder = || bounded(&store, &broker).commit_interval(Duration::from_secs(3600));
    let mut consumer = builder().start().await.unwrap();
    let mut batch = next(&mut consumer).await.unwrap().unwrap();
    let (rest, mut seen) = (batch.split_off(1), values(&batch));
    batch.ack();
    consumer.close().await.unwrap();
    drop(rest);
    seen.extend(run(builder()).await);
    assert_eq!(seen, written);
    assert_eq!(run(builder()).await, [""; 0]);
}

#[tokio::test]
async fn a_refused_commit_gets_its_messages_again() {
    let (mut broker, (store, _dir)) = (Broker::with_session(), store());
    let written = broker.append(1);
    let mut consumer = Consumer::builder(&store, "job", broker.source()).start().await.unwrap();
    let first = next(&mut consumer).await.unwrap().unwrap();
    let written = [written, broker.append(1)].concat();
    let second = next(&mut consumer).await.unwrap().unwrap();
    let refused = consumer.commit([second], Commit::new()).await.unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Hole);
    drop(first);
    let again = next(&mut consumer).await.unwrap().unwrap();
    assert_eq!(values(&again), written);
    consumer.commit([again], Commit::new()).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(run(bounded(&store, &broker)).await, [""; 0]);
}

#[tokio::test]
async fn a_sink_that_holds_acks_is_asked_for_them() {
    let (mut broker, (store, _dir)) = (Broker::with_session(), store());
    broker.append(2500);
    let mut consumer = bounded(&store, &broker).start().await.unwrap();
    let (mut acks, mut count) = (Vec::new(), 0);
    while let Some(event) =
        tokio::time::timeout(DEADLINE, consumer.next_event()).await.unwrap().unwrap()
    {
        match event {
            Event::Batch(batch) => {
                count += batch.len();
                acks.push(batch.into_ack());
            }
            Event::AcksWanted { .. } => {
                consumer.commit(acks.split_off(0), Commit::new()).await.unwrap()
            }
            _ => {}
        }
    }
    assert_eq!(count, 2500);
}

#[tokio::test]
async fn a_retained_message_comes_once_with_its_topic_and_properties() {
    let (broker, (store, _dir)) = (Broker::new(), store());
    let properties = Some(PublishProperties {
        user_properties: vec![("unit".into(), "C".into())],
        content_type: Some("text/plain".into()),
        ..Default::default()
    });
    broker.publish(vec![Publish { retain: true, properties, ..message("21") }]);
    let mut consumer = bounded(&store, &broker).start().await.unwrap();
    let batch = next(&mut consumer).await.unwrap().unwrap();
    let record = batch.get(0).unwrap();
    assert_eq!((record.key(), record.value()), (Some(&b"plant/heat"[..]), Some(&b"21"[..])));
    let headers = [("unit", "C"), ("content-type", "text/plain"), ("retained", "true")];
    assert!(record.headers().eq(headers.map(|(name, value)| (name, Some(value.as_bytes())))));
    batch.ack();
    assert_eq!(finish(consumer).await, [""; 0]);
    assert_eq!(run(bounded(&store, &broker)).await, [""; 0]);
}

/// The message is over every bound, so the connection is not read while it is held.
#[tokio::test]
async fn a_huge_message_and_back_pressure_past_the_keep_alive_cost_no_connection() {
    let (mut broker, (store, _dir)) = (Broker::with_session(), store());
    broker.publish(vec![message(vec![b'x'; 65 << 20])]);
    let written = broker.append(5);
    let source = broker.source().keep_alive(Duration::from_secs(3));
    let mut consumer =
        Consumer::builder(&store, "job", source).stop_at_end(true).start().await.unwrap();
    let huge = next(&mut consumer).await.unwrap().unwrap();
    assert_eq!(huge.get(0).unwrap().value().unwrap().len(), 65 << 20);
    let held = Instant::now();
    eventually("two keep-alives are over", async || held.elapsed().as_secs() >= 6).await;
    huge.ack();
    assert_eq!(finish(consumer).await, written);
    assert!(!broker.process().stderr().contains("exceeded timeout"));
}

#[tokio::test]
async fn a_wipe_is_reported_again_when_the_run_that_found_it_could_not_commit() {
    let (mut broker, (store, _dir)) = (Broker::with_session(), store());
    broker.append(1);
    let mut consumer = Consumer::builder(&store, "job", broker.source()).start().await.unwrap();
    let unacked = next(&mut consumer).await.unwrap().unwrap();
    broker.wipe();
    assert_eq!(next(&mut consumer).await.unwrap_err().kind(), ErrorKind::Expired);
    consumer.close().await.unwrap();
    drop(unacked);
    assert_eq!(run(bounded(&store, &broker).on_expired(OnExpired::Earliest)).await, [""; 0]);
    let history =
        store.snapshot().unwrap().history().map(|entry| entry.unwrap().kind()).collect::<Vec<_>>();
    assert_eq!(history, [HistoryKind::Gap]);
}
