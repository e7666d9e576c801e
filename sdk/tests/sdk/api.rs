//! The traits that programs rely on, and what they hear when they misuse the API.

use std::fmt::Debug;

use leftoff::dump::{DumpOptions, Restore};
use leftoff::source::{AnySource, Chunk, Feed, Link};
use leftoff::sources::Generator;
use leftoff::{
    Ack, Admin, Batch, BlockingConsumer, Change, Checkpoint, Commit, Consumer, ConsumerBuilder,
    Error, Event, Handle, Health, Lease, OwnedRecord, Plan, Position, Record, Records, Reset,
    Snapshot, SourceStore, Split, Store, Watch, Workers,
};

const fn crosses_threads<T: Send + Sync + Unpin + Debug + 'static>() {}

const _: () = {
    crosses_threads::<(Store, SourceStore, Lease, Commit, Watch, Snapshot, Admin, Error)>();
    crosses_threads::<(Checkpoint, Split, Change, Plan, Reset, DumpOptions, Restore)>();
    crosses_threads::<(Consumer, ConsumerBuilder, Handle, Event, Batch, Ack, Records, Record)>();
    crosses_threads::<(BlockingConsumer, OwnedRecord, Health, Workers)>();
    crosses_threads::<(AnySource, Link, Feed, Chunk)>();
};

#[tokio::test]
async fn a_consumer_lives_its_whole_life_on_a_spawned_task() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&dir).unwrap();
    let job = tokio::spawn(async move {
        let source = Generator::new().splits(1).records(10);
        let mut consumer =
            Consumer::builder(&store, "job", source).stop_at_end(true).start().await?;
        let mut records = 0;
        while let Some(batch) = consumer.next().await? {
            records += batch.len();
            consumer.commit([batch], Commit::new()).await?;
        }
        consumer.flush().await?;
        consumer.close().await.map(|()| records)
    });
    assert_eq!(job.await.unwrap().unwrap(), 10);
}

/// Runs to the end, and returns the notices and the last checkpoint.
async fn run(builder: ConsumerBuilder) -> (String, Option<Checkpoint>) {
    let mut consumer = builder.stop_at_end(true).start().await.unwrap();
    let (mut notices, mut last) = (String::new(), None);
    while let Some(event) = consumer.next_event().await.unwrap() {
        match event {
            Event::Notice { message, .. } => notices += &message,
            Event::Batch(batch) => {
                last = Some(batch.checkpoint().clone());
                batch.ack();
            }
            _ => {}
        }
    }
    consumer.close().await.map(|()| (notices, last)).unwrap()
}

#[tokio::test]
async fn a_sink_is_told_when_the_stores_checkpoint_is_used_in_place_of_its_own() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&dir).unwrap();
    let from = |kept: Option<Checkpoint>| {
        let builder = Consumer::builder(&store, "job", Generator::new().splits(1).records(10));
        run(builder.resume_from(kept.map(|kept| ("0", kept))))
    };
    let (notices, kept) = from(None).await;
    assert_eq!(notices + &from(kept.clone()).await.0, "");
    assert!(from(None).await.0.contains("the sink has no checkpoint"));
    store.source("job").unwrap().reset(Reset::new("").set("0", Position::Offset(3))).unwrap();
    assert!(from(kept).await.0.contains("from before the last reset"));
}

#[tokio::test]
async fn a_name_is_refused_to_another_kind_of_source() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&dir).unwrap();
    store.source("job").unwrap().commit(Commit::new().url("kafka://broker/orders")).unwrap();
    let error = Consumer::builder(&store, "job", Generator::new()).start().await.unwrap_err();
    assert!(error.to_string().contains("holds the checkpoints of kafka://"), "{error}");
}

#[tokio::test]
#[should_panic = "can't skip record 10 of a batch of 10"]
async fn a_skip_past_the_end_acks_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (store, source) = (Store::open_or_create(&dir).unwrap(), Generator::new().records(10));
    let mut consumer = Consumer::builder(&store, "job", source).start().await.unwrap();
    consumer.next().await.unwrap().unwrap().skip(10, "stale index").ack();
}
