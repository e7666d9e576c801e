use std::time::Duration;

use leftoff::dump::RestoreOptions;
use leftoff::source::{Capabilities, Command, Feed, SplitInfo};
use leftoff::{
    Change, Consumer, ErrorKind, Event, HistoryKind, Inherit, OnExpired, Position, Reset, SplitId,
};

use crate::puppet::{Stage, batch, event, offsets, relay, send, soon, starts_at, until};

fn expire(feed: Feed) {
    feed.expired(Some(Position::Offset(500).into()), Some(Position::Offset(900)));
}

#[tokio::test]
async fn expiry_hands_over_what_was_read_commits_it_and_fails_with_the_range() {
    let mut stage = Stage::new(&["0", "1"]);
    let (mut consumer, [zero, one]) = stage.start(stage.builder()).await;
    send(&zero, 90..100);
    send(&one, 0..7);
    expire(zero);
    batch(&mut consumer).await.ack();
    batch(&mut consumer).await.ack();
    let error = soon(consumer.next()).await.unwrap_err();
    assert_eq!((error.kind(), error.split().unwrap().as_str()), (ErrorKind::Expired, "0"));
    assert_eq!(error.position(), Some(&Position::Offset(100)));
    assert_eq!(
        error.earliest().zip(error.end()),
        Some((&Position::Offset(500), &Position::Offset(900)))
    );
    assert_eq!((stage.stored("0"), stage.stored("1")), (Some(100), Some(7)));
}

#[tokio::test]
async fn auto_reset_resumes_at_once_and_commits_the_gap_after_the_records_before_it() {
    let mut stage = Stage::new(&["0", "1"]);
    let (mut consumer, [zero, one]) =
        stage.start(stage.builder().on_expired(OnExpired::Earliest)).await;
    let before_the_gap = relay(&mut consumer, &zero, 90..100).await;
    expire(zero);
    let Some(Command::Start(zero)) = stage.link().try_command() else { panic!("no feed at once") };
    assert_eq!((starts_at(&zero), one.is_stopped()), (500, false));
    let Event::Gap { from, to, .. } = event(&mut consumer).await else { panic!("no alert") };
    assert_eq!((from, to), (Position::Offset(100), Some(Position::Offset(500))));

    consumer.flush().await.unwrap();
    assert_eq!(stage.stored("0"), Some(0));
    before_the_gap.ack();
    until(|| stage.stored("0") == Some(500)).await;
    let [(entry, 100, 500)] = &stage.history()[..] else { panic!("{:?}", stage.history()) };
    assert_eq!((entry.kind(), stage.stored("1")), (HistoryKind::Gap, Some(0)));
}

#[tokio::test]
async fn auto_reset_does_not_cover_beyond_the_end_replaced_or_diverged() {
    for kind in [ErrorKind::BeyondEnd, ErrorKind::Replaced, ErrorKind::Diverged] {
        let mut stage = Stage::new(&["a"]);
        let (mut consumer, [feed]) =
            stage.start(stage.builder().on_expired(OnExpired::Earliest)).await;
        match kind {
            ErrorKind::BeyondEnd => feed.beyond_end(Position::Offset(0), Position::Offset(0)),
            ErrorKind::Replaced => feed.replaced("another id"),
            _ => feed.diverged("another epoch"),
        }
        let error = soon(consumer.next()).await.unwrap_err();
        assert_eq!((error.kind(), error.kind().exit_code()), (kind, 3));
        assert!(error.hint().unwrap().contains("reset \"a\" to the earliest"), "{error:?}");
    }
}

#[tokio::test]
async fn a_split_that_an_undo_puts_back_is_read_without_waiting_for_a_listing() {
    let mut stage = Stage::new(&["t:0", "t:1"]);
    stage.puppet.capabilities = Capabilities::new().list_every(Duration::from_secs(3600));
    let (mut consumer, [_kept, removed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &removed, 0..7).await.ack();
    consumer.flush().await.unwrap();

    let options = RestoreOptions::new().source("s".to_owned()).replace(true);
    let done = stage.store.restore(&options.read(&b"t,0,5"[..]).unwrap()).unwrap();
    let [kept] = stage.feeds().await;
    until(|| removed.is_stopped()).await;
    relay(&mut consumer, &kept, 5..6).await.ack();
    consumer.flush().await.unwrap();

    stage.store.change(Change::undo(done[0].history_id().unwrap())).unwrap();
    let [kept, back] = stage.feeds().await;
    assert_eq!([starts_at(&kept), starts_at(&back)], [0, 7]);
}

#[tokio::test]
async fn a_rewind_takes_effect_at_once_on_that_split_and_commits_below_the_old_mark_count() {
    let mut stage = Stage::new(&["a", "b"]);
    let (mut consumer, [a, b]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &a, 0..50).await.ack();
    let late = relay(&mut consumer, &a, 50..60).await;
    send(&a, 60..70);
    consumer.handle().reset(Reset::new("").set("a", Position::Offset(10))).await.unwrap();
    late.ack();
    assert!(matches!(event(&mut consumer).await, Event::Reset { next: Position::Offset(10), .. }));
    let [a] = stage.feeds().await;
    relay(&mut consumer, &a, 10..12).await.ack();
    consumer.flush().await.unwrap();
    assert_eq!((stage.stored("a"), b.is_stopped()), (Some(12), false));
}

#[tokio::test]
async fn children_start_once_and_only_after_their_parents_records_are_acked() {
    let mut stage = Stage::new(&["p"]);
    let (mut consumer, [parent]) = stage.start(stage.builder()).await;
    let last = relay(&mut consumer, &parent, 0..5).await;
    parent.finish(
        ["c1", "c2"].map(|id| SplitInfo::new(id).child_of(["p"], Inherit::Continue)).into(),
    );
    assert!(matches!(event(&mut consumer).await, Event::AcksWanted { .. }));
    assert!(stage.link().try_command().is_none());
    last.ack();
    assert_eq!(stage.feeds::<2>().await.each_ref().map(starts_at), [5, 5]);
    assert!(matches!(event(&mut consumer).await, Event::Finished { .. }));
}

async fn member(revoke_deadline: Duration) -> (Stage, Consumer, [Feed; 2]) {
    let mut stage = Stage::new(&["a", "b", "not ours"]);
    stage.puppet.capabilities = Capabilities::new().server_assigned().wants_durable();
    let (consumer, []) = stage.start(stage.builder().revoke_deadline(revoke_deadline)).await;
    stage.link().assigned([("a".into(), None), ("b".into(), None)]);
    let feeds = stage.feeds().await;
    (stage, consumer, feeds)
}

/// What the server is told up to the release of a split.
async fn told_until_released(stage: &Stage) -> Vec<(SplitId, Option<u64>)> {
    let mut told = Vec::new();
    loop {
        match soon(stage.link().command()).await {
            Command::Durable(all) => {
                told.extend(all.into_iter().map(|(s, c)| (s, c.position().offset())))
            }
            Command::Released(_) => return told,
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_lost_split_hands_over_its_queue_ends_without_error_and_resumes_where_the_server_says() {
    let (stage, mut consumer, [a, b]) = member(Duration::MAX).await;
    send(&a, 0..5);
    a.lost();
    let Event::Batch(queued) = event(&mut consumer).await else { panic!("the queue was dropped") };
    assert!(matches!(event(&mut consumer).await, Event::Lost { .. }));
    queued.ack();
    consumer.flush().await.unwrap();
    assert!(stage.link().try_command().is_none(), "the server heard of a split that is not ours");

    stage.link().assigned([("a".into(), Some(Position::Offset(40).into()))]);
    let [a] = stage.feeds().await;
    assert_eq!((starts_at(&a), b.is_stopped()), (40, false));
}

#[tokio::test]
async fn a_revoked_split_is_released_after_its_acks_are_durable_and_its_queue_is_not_delivered() {
    let (stage, mut consumer, [a, b]) = member(Duration::MAX).await;
    let outstanding = relay(&mut consumer, &a, 0..5).await;
    send(&a, 5..9);
    stage.link().revoked(&["a".into()]);
    assert!(matches!(event(&mut consumer).await, Event::AcksWanted { .. }));
    outstanding.ack();
    assert_eq!(told_until_released(&stage).await, [("a".into(), Some(5))]);
    assert_eq!(stage.stored("a"), Some(5));
    let other = relay(&mut consumer, &b, 0..1).await;
    assert_eq!((other.split().as_str(), offsets(&other)), ("b", vec![0]));
    other.ack();
}

#[tokio::test]
async fn a_revoked_split_is_released_at_its_deadline_without_its_acks() {
    let (mut stage, mut consumer, [a, _b]) = member(Duration::from_millis(20)).await;
    let never_acked = relay(&mut consumer, &a, 0..5).await;
    stage.link().revoked(&["a".into()]);
    assert_eq!(told_until_released(&stage).await, []);
    drop(never_acked);
    let reset = consumer.handle().reset(Reset::new("").set("a", Position::Offset(1))).await;
    assert_eq!(reset.unwrap_err().kind(), ErrorKind::Unsupported);
    stage.close(consumer).await.unwrap();
}

#[tokio::test]
async fn a_source_whose_url_holds_a_password_fails_and_stores_nothing() {
    let mut stage = Stage::new(&["a"]);
    stage.puppet.capabilities = Capabilities::new().with_url("mine://me:hunter2@host/log");
    let read = async { stage.builder().start().await?.next().await };
    let text = format!("{:#}", soon(read).await.unwrap_err());
    assert!(text.contains("holds a password") && !text.contains("hunter2"), "{text}");
    assert_eq!(stage.store.source("s").unwrap().splits().unwrap(), []);
}
