//! Records that may have been lost: when that is recorded, with each kind of sink.

use leftoff::sim::{Fault, SimDisk};
use leftoff::source::Feed;
use leftoff::{Checkpoint, Commit, ErrorKind, Event, HistoryKind, Position, Split, Status};

use crate::meters::Meters;
use crate::puppet::{Stage, batch, event, relay, send, until};

fn noted(offset: u64) -> Checkpoint {
    Checkpoint::new(Position::Offset(offset)).with_detail("noted")
}

fn gap(feed: &Feed, offset: u64) {
    feed.possible_gap("it left", noted(offset)).unwrap();
}

/// Each entry's positions before and after.
fn gaps(stage: &Stage) -> Vec<(u64, u64)> {
    let positions = |(entry, before, after): (leftoff::HistoryEntry, _, _)| {
        assert_eq!((entry.kind(), entry.reason()), (HistoryKind::PossibleGap, "it left"));
        (before, after)
    };
    stage.history().into_iter().map(positions).collect()
}

fn split(stage: &Stage) -> Split {
    stage.store.source("s").unwrap().find("a").unwrap().unwrap()
}

#[tokio::test]
async fn a_possible_gap_is_committed_as_soon_as_what_came_before_is_acked_and_no_sooner() {
    let (mut stage, meters) = (Stage::new(&["a"]), Meters::default());
    let _recording = metrics::set_default_local_recorder(&meters);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    assert_eq!(meters.counter("leftoff_possible_gaps_total s"), Some(0));
    let before = relay(&mut consumer, &feed, 0..5).await;
    gap(&feed, 5);
    let Event::PossibleGap { split: id, at, reason, .. } = event(&mut consumer).await else {
        panic!("no event");
    };
    assert_eq!((id.as_str(), at, reason.as_str()), ("a", Position::Offset(5), "it left"));
    let between = relay(&mut consumer, &feed, 5..8).await;
    gap(&feed, 20);
    consumer.flush().await.unwrap();
    assert_eq!((gaps(&stage), stage.stored("a")), (vec![], Some(0)));

    before.ack();
    until(|| gaps(&stage) == [(5, 5)]).await;
    assert_eq!(split(&stage).checkpoint(), Some(&noted(5)));
    between.ack();
    until(|| gaps(&stage) == [(5, 5), (8, 20)]).await;
    assert_eq!(split(&stage).checkpoint(), Some(&noted(20)));
    assert!(!feed.is_stopped());
    assert_eq!(meters.counter("leftoff_possible_gaps_total s"), Some(2));
    assert_eq!(meters.counter("leftoff_resets_total s"), Some(0));
}

#[tokio::test]
async fn a_possible_gap_that_moves_nothing_is_recorded_though_the_split_is_gone_at_once() {
    let mut stage = Stage::new(&["a"]);
    let (_consumer, [feed]) = stage.start(stage.builder()).await;
    feed.possible_gap("it left", feed.start().clone()).unwrap();
    feed.gone(Vec::new());
    until(|| split(&stage).status() == Status::Deleted).await;
    assert_eq!(gaps(&stage), [(0, 0)]);
}

#[tokio::test]
async fn a_possible_gap_goes_in_the_applications_own_commit_of_what_came_before() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let before = relay(&mut consumer, &feed, 0..5).await;
    gap(&feed, 5);
    let after = relay(&mut consumer, &feed, 5..8).await;
    consumer.commit([before, after], Commit::new().put("rows", "8")).await.unwrap();
    assert_eq!((gaps(&stage), stage.stored("a")), (vec![(5, 5)], Some(8)));
}

#[tokio::test]
async fn a_sink_that_keeps_checkpoints_gets_the_one_past_a_gap_only_once_that_is_recorded() {
    let mut stage = Stage::new(&["a"]);
    let none: [(&str, Checkpoint); 0] = [];
    let (mut consumer, [feed]) = stage.start(stage.builder().resume_from(none)).await;
    send(&feed, 0..5);
    gap(&feed, 5);
    batch(&mut consumer).await.ack();
    let progress = batch(&mut consumer).await;
    assert_eq!(gaps(&stage), [(5, 5)]);
    assert_eq!((progress.len(), progress.checkpoint()), (0, &noted(5)));
    progress.ack();
    stage.close(consumer).await.unwrap();

    let (_consumer, [feed]) = stage.start(stage.builder().resume_from([("a", noted(5))])).await;
    assert_eq!((feed.start(), gaps(&stage)), (&noted(5), vec![(5, 5)]));
}

#[tokio::test]
async fn a_possible_gap_that_moves_nothing_outlasts_a_commit_that_failed() {
    let disk = SimDisk::new(0);
    let mut stage = Stage::on(disk.options(16).create(true).open("/store").unwrap(), &["a"]);
    let (consumer, [feed]) = stage.start(stage.builder()).await;
    disk.fail_once(Fault::NoSpace, 0);
    feed.possible_gap("it left", feed.start().clone()).unwrap();
    until(|| disk.failures() > 0).await;
    consumer.flush().await.unwrap();
    assert_eq!(gaps(&stage), [(0, 0)]);
}

#[tokio::test]
async fn a_possible_gap_can_neither_go_back_nor_come_from_a_stopped_feed() {
    let mut stage = Stage::new(&["a"]);
    let (consumer, [feed]) = stage.start(stage.builder()).await;
    send(&feed, 0..5);
    assert_eq!(feed.possible_gap("", noted(4)).unwrap_err().kind(), ErrorKind::GoesBack);
    assert_eq!(feed.possible_gap("", noted(5)).unwrap_err().kind(), ErrorKind::Closed);
    stage.close(consumer).await.unwrap();
    assert_eq!(gaps(&stage), []);
}
