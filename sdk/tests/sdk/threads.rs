//! The consumer goes on whatever the application's threads do, and needs no runtime of theirs.

use std::time::{Duration, Instant};

use futures_util::StreamExt;
use leftoff::source::{Known, Link, SplitInfo, Target};
use leftoff::sources::Generator;
use leftoff::{
    Checkpoint, Commit, Consumer, ErrorKind, Monitor, Position, Reset, Result, Source, SplitId,
    Store,
};

use crate::puppet::{Stage, relay, soon};

/// Never yields, so no other task of this thread runs meanwhile.
fn block_until(mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "it never happened");
        std::thread::sleep(Duration::from_millis(2));
    }
}

fn stored(store: &Store) -> Option<u64> {
    store.source("s").unwrap().find("0").unwrap()?.position()?.offset()
}

#[tokio::test]
async fn acks_are_committed_and_the_monitor_checks_while_a_handler_blocks_the_only_thread() {
    let (store, (checked, checks)) = (Store::in_memory().unwrap(), std::sync::mpsc::channel());
    let monitor = Monitor::new().delay(Duration::ZERO).interval(Duration::from_millis(5));
    let monitor = monitor.check_sink(move || {
        let _ = checked.send(());
        Ok(())
    });
    let source = Generator::new().splits(1).records(u64::MAX).rate(1000);
    let mut consumer =
        Consumer::builder(&store, "s", source).monitor(monitor).start().await.unwrap();
    let batch = consumer.next().await.unwrap().unwrap();
    let count = batch.len() as u64;
    batch.ack();
    block_until(|| stored(&store) == Some(count));
    let (handle, _) = (consumer.handle(), checks.try_iter().count());
    let read = handle.offsets_read();
    block_until(|| checks.try_recv().is_ok());
    block_until(|| handle.offsets_read() > read);
}

#[test]
fn a_program_with_no_runtime_reads_commits_resets_and_closes() {
    let (store, source) = (Store::in_memory().unwrap(), Generator::new().splits(1).records(10));
    let builder = Consumer::builder(&store, "s", source).stop_at_end(true);
    let mut consumer = builder.start_blocking().unwrap();
    let batch = consumer.next().unwrap().unwrap();
    consumer.commit([batch], Commit::new().put("count", "10")).unwrap();
    consumer.reset(Reset::new("").set("0", Position::Offset(7)).put("count", "7")).unwrap();
    assert_eq!(store.source("s").unwrap().get("count").unwrap().unwrap(), b"7");
    let again = Vec::from_iter((&mut consumer).map(Result::unwrap));
    assert_eq!(Vec::from_iter(again.iter().map(|batch| batch.len())), [3]);
    again.into_iter().for_each(leftoff::Batch::ack);
    consumer.close().unwrap();
    assert_eq!(stored(&store), Some(10));
}

#[tokio::test]
async fn the_stream_gives_what_was_read_then_the_error_and_then_ends() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &feed, 0..3).await.ack();
    crate::puppet::send(&feed, 3..5);
    feed.replaced("another log");
    let items =
        (&mut consumer).map(|batch| batch.map(|b| (b.len(), b.ack()).0).map_err(|e| e.kind()));
    assert_eq!(soon(items.collect::<Vec<_>>()).await, [Ok(2), Err(ErrorKind::Replaced)]);
    assert_eq!(stage.stored("a"), Some(5));
}

#[test]
fn a_handle_keeps_neither_the_store_nor_the_source_open() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_or_create(&dir).unwrap();
    let consumer = Consumer::builder(&store, "s", Generator::new()).start_blocking().unwrap();
    let handle = consumer.handle();
    drop((store, consumer));
    Store::options().wait(Duration::ZERO).open(&dir).unwrap();
    assert_eq!(pollster::block_on(handle.flush()).unwrap_err().kind(), ErrorKind::Closed);
}

/// Panics in the call that it is named for.
struct Panics(&'static str);

impl Source for Panics {
    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        assert!(self.0 != "list", "a bug in list");
        Ok(vec![SplitInfo::new("a")])
    }

    async fn locate(&self, splits: &[SplitId], _: Target) -> Result<Vec<Option<Checkpoint>>> {
        Ok(vec![None; splits.len()])
    }

    async fn read(&self, link: Link) -> Result<()> {
        assert!(self.0 != "read", "a bug in read");
        match self.0 {
            "feed" => link.serve(async |_| panic!("a bug in feed")).await,
            _ => link.serve(async |_feed| std::future::pending().await).await,
        }
    }
}

#[tokio::test]
async fn a_panic_stops_the_consumer_with_its_message_and_is_not_taken_for_a_close() {
    for place in ["list", "read", "feed", "filter", "check"] {
        let store = Store::in_memory().unwrap();
        let monitor = Monitor::new().delay(Duration::ZERO).check_sink(move || {
            assert!(place != "check", "a bug in check");
            Ok(())
        });
        let builder = Consumer::builder(&store, "s", Panics(place)).monitor(monitor);
        let builder = builder.only_splits(move |_| place != "filter" || panic!("a bug in filter"));
        let error = soon(async { builder.start().await?.next().await }).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Panicked, "{error:?}");
        assert!(error.summary().contains(&format!("a bug in {place}")), "{error:?}");
    }
}
