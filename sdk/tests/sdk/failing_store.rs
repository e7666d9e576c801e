//! The consumer and its monitor on a disk that fails.

use std::time::Duration;

use leftoff::sim::{Fault, SimDisk};
use leftoff::source::SplitInfo;
use leftoff::{Commit, ErrorKind, Event, Inherit, Monitor};

use crate::puppet::{Stage, event, relay, soon, starts_at, until};

fn stage(seed: u64) -> (Stage, SimDisk) {
    let disk = SimDisk::new(seed);
    let store = disk.options(16).create(true).open("/store");
    (Stage::on(store.unwrap(), &["a"]), disk)
}

#[tokio::test]
async fn monitor_stops_the_job_at_its_limit_and_says_why() {
    let (mut stage, disk) = stage(0);
    let monitor =
        Monitor::new().delay(Duration::from_millis(200)).interval(Duration::from_millis(1));
    let (mut consumer, [feed]) = stage.start(stage.builder().monitor(monitor)).await;
    disk.fail_for_good(Fault::NoSpace, 0);
    for expected in 1..=5 {
        let failed = event(&mut consumer).await;
        assert!(
            matches!(failed, Event::MonitorFailed { consecutive, .. } if consecutive == expected)
        );
    }
    for _ in 0..2 {
        let error = soon(consumer.next_event()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::MonitorLimit);
        assert!(error.summary().to_lowercase().contains("space"), "{error:?}");
    }
    assert!(feed.is_stopped());
}

#[tokio::test]
async fn while_the_disk_is_full_reading_pauses_and_afterwards_no_ack_is_lost() {
    let (mut stage, disk) = stage(0);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &feed, 0..5).await.skip(1, "poison").ack();
    disk.fail_for_good(Fault::NoSpace, 0);
    assert!(consumer.flush().await.unwrap_err().kind().is_transient());
    assert!(!stage.link().has_room());
    let meanwhile = stage.store.snapshot().unwrap().split("s", "a").unwrap();
    assert_eq!(meanwhile.position().unwrap().offset(), Some(0));

    disk.mend();
    soon(stage.link().room()).await;
    relay(&mut consumer, &feed, 5..9).await.ack();
    consumer.flush().await.unwrap();
    assert_eq!((stage.stored("a"), stage.history().len()), (Some(9), 1));
}

#[tokio::test]
async fn a_commit_whose_sync_failed_but_which_took_effect_is_not_made_twice() {
    let (mut stage, disk) = stage(0);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &feed, 0..5).await.skip(1, "poison").ack();
    disk.fail_once(Fault::LostSync, 0);
    assert_eq!(consumer.flush().await.unwrap_err().kind(), ErrorKind::OutcomeUnknown);
    consumer.flush().await.unwrap();
    assert_eq!((stage.stored("a"), stage.history().len(), feed.is_stopped()), (Some(5), 1, false));
}

#[tokio::test]
async fn after_an_unknown_outcome_reading_resumes_where_the_state_says() {
    for (fault, took_effect) in [(Fault::NoSpace, false), (Fault::LostSync, true)] {
        let (mut stage, disk) = stage(0);
        let (mut consumer, [feed]) = stage.start(stage.builder()).await;
        let batch = relay(&mut consumer, &feed, 0..5).await;
        disk.fail_once(fault, 0);
        let failure = consumer.commit([batch], Commit::new().put("rows", "5")).await.unwrap_err();
        assert_eq!(failure.kind(), ErrorKind::OutcomeUnknown);
        let has_rows = stage.store.source("s").unwrap().get("rows").unwrap().is_some();
        let [again] = stage.feeds().await;
        assert_eq!((has_rows, starts_at(&again)), (took_effect, if took_effect { 5 } else { 0 }));
        until(|| stage.link().has_room()).await;
    }
}

#[tokio::test]
async fn children_start_when_their_parent_was_finished_by_a_commit_of_unknown_outcome() {
    let (mut stage, disk) = stage(0);
    let (mut consumer, [parent]) = stage.start(stage.builder().stop_at_end(true)).await;
    let last = relay(&mut consumer, &parent, 0..5).await;
    parent.finish(vec![SplitInfo::new("child").child_of(["a"], Inherit::Continue)]);
    assert!(matches!(event(&mut consumer).await, Event::AcksWanted { .. }));
    disk.fail_once(Fault::LostSync, 0);
    let failure = consumer.commit([last], Commit::new()).await.unwrap_err();
    assert_eq!((failure.kind(), stage.stored("a")), (ErrorKind::OutcomeUnknown, Some(5)));
    let [child] = stage.feeds().await;
    assert_eq!((child.split().as_str(), starts_at(&child)), ("child", 5));
}
