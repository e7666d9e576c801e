//! What a source can't read on in, while all else goes on.

use leftoff::source::Capabilities;
use leftoff::{Consumer, Error, ErrorKind, Event};

use crate::meters::Meters;
use crate::puppet::{Stage, event, relay, soon};

fn errors(messages: &[&str]) -> Vec<Error> {
    messages.iter().map(|message| Error::invalid(*message).with_hint("mend it")).collect()
}

async fn held(consumer: &mut Consumer) -> String {
    match event(consumer).await {
        Event::Held { error, .. } => error.to_string(),
        other => panic!("expected a hold, and got {other:?}"),
    }
}

/// Whether the run has ended, once the store has nothing left to do.
async fn ends(consumer: &mut Consumer) -> bool {
    consumer.flush().await.unwrap();
    futures_util::FutureExt::now_or_never(consumer.next()).is_some()
}

#[tokio::test]
async fn each_held_error_is_announced_when_it_is_new_and_the_gauge_counts_them() {
    let (mut stage, meters) = (Stage::new(&["a"]), Meters::default());
    let _recording = metrics::set_default_local_recorder(&meters);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    assert_eq!(meters.gauge("leftoff_held s"), Some(0.0));
    for list in [&["x"][..], &["x", "y", "y"], &["y"], &["y", "x"]] {
        stage.link().holding(errors(list));
    }
    for expected in ["x", "y", "x"] {
        assert_eq!(held(&mut consumer).await, expected);
    }
    assert_eq!(meters.gauge("leftoff_held s"), Some(2.0));
    relay(&mut consumer, &feed, 0..5).await.ack();
    stage.link().holding(Vec::new());
    assert_eq!(meters.gauge("leftoff_held s"), Some(0.0));
}

#[tokio::test]
async fn a_bounded_run_reads_and_commits_all_else_and_then_ends_with_the_first_held_error() {
    let mut stage = Stage::new(&["bad", "good"]);
    let (mut consumer, [bad, good]) = stage.start(stage.builder().stop_at_end(true)).await;
    stage.link().holding(errors(&["first", "second"]));
    bad.caught_up();
    relay(&mut consumer, &good, 0..5).await.ack();
    good.caught_up();
    let error = soon(consumer.next()).await.unwrap_err();
    assert_eq!((error.kind(), error.to_string()), (ErrorKind::InvalidInput, "first".into()));
    assert_eq!(stage.stored("good"), Some(5));
    stage.close(consumer).await.unwrap();
}

#[tokio::test]
async fn a_bounded_run_ends_well_if_the_hold_is_over() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder().stop_at_end(true)).await;
    stage.link().holding(errors(&["for now"]));
    stage.link().holding(Vec::new());
    feed.caught_up();
    assert!(soon(consumer.next()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_bounded_run_with_no_feed_waits_for_the_current_read_to_say_what_it_holds() {
    let mut stage = Stage::new(&[]);
    stage.puppet.capabilities = Capabilities::new().reports_holds();
    let (mut consumer, []) = stage.start(stage.builder().stop_at_end(true)).await;
    assert!(!ends(&mut consumer).await);
    stage.link().holding(Vec::new());
    stage.fail_run(Error::new(ErrorKind::Unreachable, "a hiccup"));
    stage.await_run().await;
    assert!(!ends(&mut consumer).await);

    let waiting = tokio::spawn(async move { consumer.next().await.map(drop) });
    tokio::task::yield_now().await;
    stage.link().holding(errors(&["no permission"]));
    assert_eq!(soon(waiting).await.unwrap().unwrap_err().to_string(), "no permission");
}
