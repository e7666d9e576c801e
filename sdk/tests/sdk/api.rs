//! Traits that programs rely on, and that a private field could take away unnoticed.

use std::fmt::Debug;

use leftoff::dump::{DumpOptions, Restore};
use leftoff::source::{AnySource, Chunk, Feed, Link};
use leftoff::sources::Generator;
use leftoff::{
    Ack, Admin, Batch, Change, Checkpoint, Commit, Consumer, ConsumerBuilder, Error, Event, Handle,
    Lease, Plan, Record, Records, Reset, Snapshot, SourceStore, Split, Store, Watch,
};

const fn crosses_threads<T: Send + Sync + Unpin + Debug + 'static>() {}

const _: () = {
    crosses_threads::<(Store, SourceStore, Lease, Commit, Watch, Snapshot, Admin, Error)>();
    crosses_threads::<(Checkpoint, Split, Change, Plan, Reset, DumpOptions, Restore)>();
    crosses_threads::<(Consumer, ConsumerBuilder, Handle, Event, Batch, Ack, Records, Record)>();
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
