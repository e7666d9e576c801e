//! Splits that come and go: what the store, the consumer and the metrics keep of them.

use std::time::Duration;

use leftoff::source::{Capabilities, Feed, Known, SplitInfo};
use leftoff::{Change, Commit, Consumer, Event, Position, Reset, Status};

use crate::meters::Meters;
use crate::puppet::{Stage, batch, event, relay, send, soon, until};

fn known(stage: &Stage) -> Known {
    Known::of(&stage.store.source("s").unwrap()).unwrap()
}

fn names(stage: &Stage) -> Vec<String> {
    known(stage).iter().map(|split| split.id().to_string()).collect()
}

async fn finished(consumer: &mut Consumer, count: usize) {
    for _ in 0..count {
        while !matches!(event(consumer).await, Event::Finished { .. }) {}
    }
}

/// So many new splits are listed, read and gone.
async fn come_and_go<const N: usize>(stage: &Stage, consumer: &mut Consumer, round: usize) {
    stage.list((0..N).map(|n| SplitInfo::new(format!("{round}.{n}")))).await;
    let feeds: [Feed; N] = stage.feeds().await;
    for feed in feeds {
        relay(consumer, &feed, 0..1).await.ack();
        feed.gone(Vec::new());
    }
    let is_over = |split: &leftoff::Split| split.status() == Status::Deleted;
    until(|| known(stage).iter().all(is_over)).await;
}

#[tokio::test]
async fn twenty_thousand_splits_that_come_and_go_leave_only_the_newest_tombstones() {
    let mut stage = Stage::new(&[]);
    stage.puppet.capabilities = Capabilities::new().keep_tombstones(100);
    let (mut consumer, []) = stage.start(stage.builder()).await;
    for round in 0..40 {
        come_and_go::<500>(&stage, &mut consumer, round).await;
    }
    until(|| consumer.handle().splits().is_empty()).await;
    stage.list([]).await;
    let names = names(&stage);
    assert!(names.len() == 100 && names.iter().all(|name| name.starts_with("39.")), "{names:?}");
    assert_eq!(stage.puppet.known.lock().dropped(), 19_900);
    assert_eq!(
        Known::in_snapshot(&stage.store.snapshot().unwrap(), "s").unwrap().dropped(),
        19_900
    );
    assert_eq!(format!("{:?}", consumer.handle()), "Handle { split_entries: 0, .. }");
    assert!(stage.history().is_empty());
}

#[tokio::test]
async fn the_consumer_forgets_a_split_that_was_reset_and_then_left_though_its_tombstone_stays() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    feed.lost();
    assert!(matches!(event(&mut consumer).await, Event::Lost { .. }));
    consumer.handle().reset(Reset::new("").set("a", Position::Offset(3))).await.unwrap();
    stage.list([SplitInfo::new("a").gone()]).await;
    stage.list([]).await;
    assert_eq!(known(&stage).get("a").unwrap().status(), Status::Deleted);
    assert_eq!(format!("{:?}", consumer.handle()), "Handle { split_entries: 0, .. }");
    assert_eq!(stage.history().len(), 1);
}

#[tokio::test]
async fn a_kept_tombstone_outlasts_trimming_and_gc_with_no_notice() {
    let mut stage = Stage::new(&[]);
    let bury = |commit: Commit, id| commit.add(id, None).gone([id]);
    let source = stage.store.source("s").unwrap();
    source.commit(["kept", "other"].into_iter().fold(Commit::new(), bury)).unwrap();
    source.commit(Commit::new().add("leaving", None)).unwrap();
    let [kept, leaving] = ["kept", "leaving"].map(SplitInfo::new);
    let listing = vec![kept.kept(), leaving.clone().gone(), leaving.kept()];
    *stage.puppet.splits.lock() = Ok(listing);
    stage.puppet.capabilities = Capabilities::new().keep_tombstones(0);
    let (mut consumer, []) = stage.start(stage.builder().stop_at_end(true)).await;
    assert!(soon(consumer.next_event()).await.unwrap().is_none());
    stage.store.change(Change::gc(Duration::ZERO)).unwrap();
    assert_eq!(names(&stage), ["kept", "leaving"]);
    assert!(known(&stage).iter().all(|split| split.status() == Status::Deleted));

    stage.list([]).await;
    assert_eq!((names(&stage).len(), known(&stage).dropped()), (0, 3));
}

#[tokio::test]
async fn lag_follows_the_end_while_nothing_is_acked_and_only_a_live_split_keeps_its_series() {
    let (mut stage, meters) = (Stage::new(&["gone", "lost", "quiet"]), Meters::default());
    let _recording = metrics::set_default_local_recorder(&meters);
    let lag = |split: &str| meters.gauge(&format!("leftoff_lag s {split}"));
    let (mut consumer, [gone, lost, quiet]) = stage.start(stage.builder()).await;
    let _stalled = relay(&mut consumer, &quiet, 0..5).await;
    for end in [5, 70] {
        [&gone, &lost, &quiet].iter().for_each(|feed| feed.set_end(end));
        assert_eq!(lag("quiet"), Some(end as f64));
    }
    gone.gone(Vec::new());
    lost.lost();
    finished(&mut consumer, 1).await;
    assert_eq!(["gone", "lost", "quiet"].map(lag), [None, None, Some(70.0)]);
}

#[tokio::test]
async fn lag_of_a_split_at_its_beginning_counts_from_its_first_record() {
    let mut stage = Stage::new(&[]);
    let (mut consumer, []) = stage.start(stage.builder()).await;
    stage.list([SplitInfo::new("late")]).await;
    let [feed] = stage.feeds().await;
    assert_eq!(feed.start().position(), &Position::Beginning);
    feed.set_end(170);
    send(&feed, 100..105);
    let _stalled = batch(&mut consumer).await;
    assert_eq!(consumer.handle().splits()[0].lag(), Some(70));
}
