//! Through the SDK.

use std::time::Duration;

use gcloud_googleapis::pubsub::v1::PubsubMessage;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::PubSub;
use leftoff::{Batch, Consumer, ErrorKind, Result, Store};
use leftoff_tests::DEADLINE;
use leftoff_tests::server::Port;
use tempfile::TempDir;
use tokio::time::timeout;

use super::rig::{Queue, message};

impl Fixture for Queue {
    type Source = PubSub;

    fn source(&self) -> PubSub {
        Queue::source(self)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        Ok(Queue::append(self, count).into_iter().map(String::into_bytes).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        self.unsubscribe();
        self.subscribe();
        Ok(true)
    }
}

#[tokio::test]
async fn conforms() {
    let scratch = TempDir::new().unwrap();
    assert_eq!(
        conformance::run(&scratch, async || Queue::new()).await,
        [
            "latest_is_pinned_before_the_first_record",
            "reset_to_a_record_reads_it_first",
            "replacement_is_never_read_as_the_same_log"
        ]
    );
}

async fn next(consumer: &mut Consumer) -> Result<Option<Batch>> {
    timeout(DEADLINE, consumer.next()).await.expect("a batch or the end")
}

#[tokio::test]
async fn a_held_message_outlasts_its_deadline_and_comes_once() {
    let (queue, dir) = (Queue::with_deadline(3), TempDir::new().unwrap());
    let attributes = [("b".into(), "2".into()), ("a".into(), "1".into())].into();
    queue.publish(vec![PubsubMessage { attributes, ordering_key: "k".into(), ..message("held") }]);
    let store = Store::open_or_create(&dir).unwrap();
    let start = || Consumer::builder(&store, "job", queue.source()).stop_at_end(true).start();
    let mut consumer = start().await.unwrap();
    let held = next(&mut consumer).await.unwrap().unwrap();
    let record = held.get(0).unwrap();
    assert_eq!((record.key(), record.timestamp().is_some()), (Some(&b"k"[..]), true));
    assert!(record.headers().map(|(name, _)| name).eq(["message-id", "a", "b"]));
    // Each run goes on pulling for longer than the deadline.
    assert!(next(&mut consumer).await.unwrap().is_none());
    held.ack();
    consumer.close().await.unwrap();
    assert!(next(&mut start().await.unwrap()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_clean_stop_gives_unacked_messages_back_at_once() {
    let (mut queue, dir) = (Queue::with_deadline(600), TempDir::new().unwrap());
    queue.append(1);
    let store = Store::open_or_create(&dir).unwrap();
    for _ in 0..2 {
        let builder = Consumer::builder(&store, "job", queue.source()).stop_at_end(true);
        let mut consumer = builder.start().await.unwrap();
        let unacked = next(&mut consumer).await.unwrap().unwrap();
        consumer.close().await.unwrap();
        assert_eq!(unacked.len(), 1);
    }
}

#[tokio::test]
async fn an_emulator_that_is_not_there_is_unreachable() {
    let (port, dir) = (Port::reserve(), TempDir::new().unwrap());
    let store = Store::open_or_create(&dir).unwrap();
    let source = PubSub::new("test", "orders").emulator(port.address());
    let builder = Consumer::builder(&store, "job", source).give_up_after(Duration::from_secs(1));
    let error = next(&mut builder.start().await.unwrap()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
}
