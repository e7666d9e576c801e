//! What a handle says of its consumer.

use std::time::Duration;

use leftoff::sim::{Fault, SimDisk};
use leftoff::source::{Capabilities, SplitInfo};
use leftoff::{Error, ErrorKind, Handle, HealthState, Inherit, Monitor, Timestamp};

use crate::puppet::{Stage, relay, send, until};

/// Waits for a state whose cause has these words, or that has none.
async fn becomes(handle: &Handle, state: HealthState, words: &str) {
    until(|| {
        let health = handle.health();
        health.state() == state
            && health.cause().map_or(words.is_empty(), |cause| cause.summary().contains(words))
    })
    .await;
}

#[tokio::test]
async fn a_handle_gives_the_cause_of_a_failure_that_the_application_has_yet_to_see() {
    let mut stage = Stage::new(&["a"]);
    let (consumer, [feed]) = stage.start(stage.builder()).await;
    let handle = consumer.handle();
    feed.expired(None, None);
    for consumer in [Some(consumer), None] {
        let health = handle.health();
        assert_eq!(
            (health.state(), health.cause().unwrap().kind()),
            (HealthState::Stopped, ErrorKind::Expired)
        );
        drop(consumer);
    }
}

#[tokio::test]
async fn health_follows_a_consumer_from_its_start_to_its_close() {
    let mut stage = Stage::new(&["a"]);
    stage.puppet.capabilities = Capabilities::new().server_assigned();
    let (mut consumer, []) = stage.start(stage.builder()).await;
    let (handle, before) = (consumer.handle(), Timestamp::now() - Duration::from_secs(1));
    assert_eq!(
        (handle.health().state(), handle.health().last_commit()),
        (HealthState::Starting, None)
    );

    stage.link().assigned([("a".into(), None)]);
    let [feed] = stage.feeds().await;
    feed.set_end(10);
    relay(&mut consumer, &feed, 0..4).await.ack();
    consumer.flush().await.unwrap();
    send(&feed, 4..5);
    let health = handle.health();
    assert_eq!((health.state(), health.splits()[0].lag()), (HealthState::Reading, Some(6)));
    assert!((before..Timestamp::now()).contains(&health.last_commit().unwrap()));
    consumer.next().await.unwrap().unwrap().ack();
    becomes(&handle, HealthState::Idle, "").await;

    stage.link().unreachable(Error::new(ErrorKind::Unreachable, "no uplink"));
    becomes(&handle, HealthState::CutOff, "no uplink").await;
    stage.link().reachable();
    stage.link().holding(vec![Error::invalid("a damaged file")]);
    becomes(&handle, HealthState::Stalled, "a damaged file").await;
    handle.pause_splits(["a"]);
    assert_eq!(
        (handle.health().state(), handle.splits()[0].is_paused()),
        (HealthState::Paused, true)
    );
    stage.close(consumer).await.unwrap();
    becomes(&handle, HealthState::Stopped, "").await;
}

#[tokio::test]
async fn a_consumer_that_cannot_move_says_what_it_waits_for() {
    let disk = SimDisk::new(0);
    let store = disk.options(16).create(true).open("/store");
    let mut stage = Stage::on(store.unwrap(), &["a"]);
    let builder = stage.builder().max_records_in_flight(5);
    let (mut consumer, [feed]) =
        stage.start(builder.monitor(Monitor::new().stall_after(Duration::from_millis(20)))).await;
    let handle = consumer.handle();
    send(&feed, 0..5);
    becomes(&handle, HealthState::Stalled, "for its records to be taken").await;
    let held = consumer.next().await.unwrap().unwrap();
    becomes(&handle, HealthState::Stalled, "the application holds 5 records").await;
    let held = held.into_ack();
    feed.finish(vec![SplitInfo::new("child").child_of(["a"], Inherit::Continue)]);
    becomes(&handle, HealthState::Stalled, "acks of \"a\"").await;
    disk.fail_for_good(Fault::NoSpace, 0);
    held.ack();
    becomes(&handle, HealthState::Stalled, "space").await;
    disk.mend();
    becomes(&handle, HealthState::Idle, "").await;
}
