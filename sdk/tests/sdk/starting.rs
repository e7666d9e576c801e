use std::time::Duration;

use leftoff::source::{Chunk, SplitInfo};
use leftoff::{Error, ErrorKind, Inherit, Position, Start};

use crate::puppet::{Stage, batch, offsets, relay, send, soon, starts_at};

fn offline() -> Error {
    Error::new(ErrorKind::Unreachable, "no uplink")
}

#[tokio::test]
async fn start_at_n_restarts_at_n_and_after_reading_n_at_n_plus_one() {
    let mut stage = Stage::new(&["a"]);
    let at_seven =
        |stage: &Stage| stage.builder().start_at(Start::at([("a", Position::Offset(7))]));
    for reads in [false, true] {
        let (mut consumer, [feed]) = stage.start(at_seven(&stage)).await;
        assert_eq!(starts_at(&feed), 7);
        if reads {
            relay(&mut consumer, &feed, 7..8).await.ack();
        }
        stage.close(consumer).await.unwrap();
    }
    let (_consumer, [feed]) = stage.start(at_seven(&stage)).await;
    assert_eq!(starts_at(&feed), 8);
}

#[tokio::test]
async fn the_start_policy_is_stored_first_and_a_later_split_starts_at_its_beginning() {
    let mut stage = Stage::new(&["a"]);
    let consumer = stage.builder().start_at(Start::Latest).start().await.unwrap();
    assert_eq!(stage.stored("a"), Some(1000));
    stage.await_run().await;
    stage.close(consumer).await.unwrap();
    *stage.puppet.splits.lock() = Ok(vec![SplitInfo::new("a"), SplitInfo::new("b")]);
    let (_consumer, [a, b]) = stage.start(stage.builder().start_at(Start::Latest)).await;
    assert_eq!((starts_at(&a), b.start().position()), (1000, &Position::Beginning));
}

#[tokio::test]
async fn start_works_offline_and_reads_once_the_source_is_back() {
    let mut stage = Stage::new(&["a"]);
    let online = std::mem::replace(&mut *stage.puppet.splits.lock(), Err(offline()));
    let mut consumer = stage.builder().start().await.unwrap();
    *stage.puppet.splits.lock() = online;
    stage.await_run().await;
    let [feed] = stage.feeds().await;
    relay(&mut consumer, &feed, 0..1).await.ack();
    stage.close(consumer).await.unwrap();
    assert_eq!(stage.stored("a"), Some(1));
}

#[tokio::test]
async fn a_consumer_gives_up_on_an_unreachable_source_only_when_told_to() {
    let stage = Stage::new(&[]);
    *stage.puppet.splits.lock() = Err(offline());
    let builder = stage.builder().give_up_after(Duration::from_millis(50));
    let failure = async { builder.start().await?.next().await };
    assert_eq!(soon(failure).await.unwrap_err().kind(), ErrorKind::Unreachable);
}

#[tokio::test]
async fn a_bad_start_fails_and_stores_nothing() {
    let stage = Stage::new(&["a"]);
    let builder = stage.builder().start_at(Start::at([("typo", Position::Offset(7))]));
    assert_eq!(builder.start().await.unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(stage.store.snapshot().unwrap().sources().unwrap(), []);
}

#[tokio::test]
async fn a_source_that_reconnects_repeats_nothing_and_its_old_feeds_are_dead() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [old]) = stage.start(stage.builder()).await;
    send(&old, 0..3);
    stage.fail_run(offline());
    stage.await_run().await;
    let [new] = stage.feeds().await;
    assert_eq!(starts_at(&new), 3);
    assert_eq!(
        old.send_now(Chunk::new(), Position::Offset(9)).unwrap_err().kind(),
        ErrorKind::Closed
    );
    new.fail(offline());
    let [newer] = stage.feeds().await;
    assert_eq!(starts_at(&newer), 3);
    let queued = batch(&mut consumer).await;
    assert_eq!(offsets(&queued), [0, 1, 2]);
    queued.ack();
}

#[tokio::test]
async fn a_source_that_goes_back_stops_the_consumer() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &feed, 0..3).await.ack();
    feed.send_now(Chunk::new(), Position::Offset(2)).unwrap_err();
    assert_eq!(soon(consumer.next()).await.unwrap_err().kind(), ErrorKind::GoesBack);
    assert_eq!(stage.stored("a"), Some(3));
}

#[tokio::test]
async fn a_second_consumer_of_the_same_source_fences_the_first() {
    let mut stage = Stage::new(&["a"]);
    let (mut first, [_feed]) = stage.start(stage.builder()).await;
    let _second = stage.builder().start().await.unwrap();
    assert_eq!(soon(first.next()).await.unwrap_err().kind(), ErrorKind::Fenced);
}

#[tokio::test]
async fn a_stored_split_with_no_checkpoint_starts_where_the_policy_says() {
    let mut stage = Stage::new(&["a"]);
    stage.store.source("s").unwrap().acquire("a").unwrap();
    let builder = stage.builder().start_at(Start::at([("a", Position::Offset(7))]));
    let (_consumer, [feed]) = stage.start(builder).await;
    assert_eq!(starts_at(&feed), 7);
}

#[tokio::test]
async fn a_merge_that_is_listed_with_parents_of_two_generations_waits_for_both() {
    let mut stage = Stage::new(&[]);
    let (_consumer, []) = stage.start(stage.builder()).await;
    let merged = SplitInfo::new("merged").child_of(["a", "z"], Inherit::Fresh);
    let younger = SplitInfo::new("z").child_of(["a"], Inherit::Fresh);
    stage.list([SplitInfo::new("a"), merged, younger]).await;
    let source = stage.store.source("s").unwrap();
    assert_eq!(source.children("z").unwrap(), ["merged"]);
}
