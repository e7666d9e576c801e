use leftoff::source::Chunk;
use leftoff::{Checkpoint, Commit, ErrorKind, Position, Reset};

use crate::puppet::{Stage, batch, relay, starts_at};

fn rows(stage: &Stage) -> Option<Vec<u8>> {
    stage.store.source("s").unwrap().get("rows").unwrap()
}

#[tokio::test]
async fn acks_and_state_are_one_durable_unit() {
    let mut stage = Stage::new(&["a", "b"]);
    let (mut consumer, [a, b]) = stage.start(stage.builder()).await;
    let batches = [relay(&mut consumer, &a, 0..3).await, relay(&mut consumer, &b, 0..4).await];
    consumer.commit(batches, Commit::new().put("rows", "7")).await.unwrap();
    assert_eq!(
        (stage.stored("a"), stage.stored("b"), rows(&stage)),
        (Some(3), Some(4), Some("7".into()))
    );
}

#[tokio::test]
async fn commits_take_effect_in_the_order_of_their_calls_and_before_the_close() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [a]) = stage.start(stage.builder()).await;
    let mut batches = Vec::new();
    for offset in 0..200 {
        batches.push(relay(&mut consumer, &a, offset..offset + 1).await);
    }
    let commit = |(batch, count): (_, u32)| {
        consumer.commit([batch], Commit::new().put("rows", count.to_string()))
    };
    let commits = Vec::from_iter(batches.into_iter().zip(1..).map(commit));
    stage.close(consumer).await.unwrap();
    assert_eq!((stage.stored("a"), rows(&stage)), (Some(200), Some("200".into())));
    for commit in commits {
        commit.await.unwrap();
    }
}

#[tokio::test]
async fn a_thread_outside_the_runtime_can_commit() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [a]) = stage.start(stage.builder()).await;
    let (batch, handle) = (relay(&mut consumer, &a, 0..3).await, consumer.handle());
    let runtime = tokio::runtime::Handle::current();
    let worker = move || runtime.block_on(handle.commit([batch], Commit::new().put("rows", "3")));
    std::thread::spawn(worker).join().unwrap().unwrap();
    assert_eq!((stage.stored("a"), rows(&stage)), (Some(3), Some("3".into())));
}

#[tokio::test]
async fn a_commit_that_leaves_a_hole_is_refused_whole_and_its_splits_come_again() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    let (mut consumer, [a, b, c]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &a, 0..3).await.ack();
    let left_out = relay(&mut consumer, &a, 3..6).await;
    let batches = [relay(&mut consumer, &a, 6..9).await, relay(&mut consumer, &b, 0..4).await];
    let refusal = consumer.commit(batches, Commit::new().put("rows", "7")).await.unwrap_err();
    assert_eq!((refusal.kind(), rows(&stage)), (ErrorKind::Hole, None));

    let again: [_; 2] = stage.feeds().await;
    assert_eq!(again.each_ref().map(starts_at), [3, 0]);
    assert!(!c.is_stopped());
    let void = consumer.commit([left_out], Commit::new()).await.unwrap_err();
    assert_eq!((void.kind(), stage.stored("a")), (ErrorKind::Fenced, Some(3)));
    assert!(!again[0].is_stopped());
}

#[tokio::test]
async fn a_commit_with_a_fenced_ack_is_refused_whole_and_its_splits_come_again() {
    let mut stage = Stage::new(&["a", "b"]);
    let (mut consumer, [a, b]) = stage.start(stage.builder()).await;
    let batches = [relay(&mut consumer, &a, 0..3).await, relay(&mut consumer, &b, 0..4).await];
    stage.store.source("s").unwrap().reset(Reset::new("").set("a", Position::Offset(1))).unwrap();
    let refusal = consumer.commit(batches, Commit::new().put("rows", "7")).await.unwrap_err();
    assert_eq!((refusal.kind(), rows(&stage)), (ErrorKind::Fenced, None));
    assert_eq!(stage.feeds::<2>().await.each_ref().map(starts_at), [1, 0]);
}

#[tokio::test]
async fn the_sinks_checkpoint_wins_unless_the_store_has_seen_a_later_reset() {
    let mut stage = Stage::new(&["ahead", "behind", "reset"]);
    let (mut consumer, feeds) = stage.start::<3>(stage.builder()).await;
    let mut kept = Vec::<(String, Checkpoint)>::new();
    for feed in &feeds {
        let batch = relay(&mut consumer, feed, 0..5).await;
        let json = serde_json::to_string(batch.checkpoint()).unwrap();
        kept.push((batch.split().to_string(), serde_json::from_str(&json).unwrap()));
        if *feed.split() == "ahead" { batch.nack() } else { batch.ack() }
    }
    relay(&mut consumer, &feeds[1], 5..9).await.ack();
    consumer.handle().reset(Reset::new("").set("reset", Position::Offset(2))).await.unwrap();
    stage.close(consumer).await.unwrap();

    let (mut consumer, feeds) = stage.start::<3>(stage.builder().resume_from(kept.clone())).await;
    assert_eq!(feeds.each_ref().map(starts_at), [5, 5, 2]);
    let unacked = relay(&mut consumer, &feeds[2], 2..4).await;
    kept[2].1 = unacked.checkpoint().clone();
    stage.close(consumer).await.unwrap();
    let (_consumer, feeds) = stage.start::<3>(stage.builder().resume_from(kept.clone())).await;
    assert_eq!(starts_at(&feeds[2]), 4);

    let mut new_disk = Stage::new(&["ahead", "behind", "reset"]);
    let (_consumer, feeds) = new_disk.start::<3>(new_disk.builder().resume_from(kept)).await;
    assert_eq!(feeds.each_ref().map(starts_at), [5, 5, 4]);
}

#[tokio::test]
async fn a_sink_that_keeps_checkpoints_sees_progress_that_has_no_record() {
    let mut stage = Stage::new(&["a"]);
    let none_yet: [(&str, Checkpoint); 0] = [];
    let (mut consumer, [feed]) = stage.start(stage.builder().resume_from(none_yet)).await;
    feed.send_now(Chunk::new(), Position::Offset(2)).unwrap();
    let batch = batch(&mut consumer).await;
    assert_eq!((batch.len(), batch.checkpoint().position()), (0, &Position::Offset(2)));
    batch.ack();
}
