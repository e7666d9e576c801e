use std::time::Duration;

use leftoff::source::Chunk;
use leftoff::{Checkpoint, ErrorKind, HistoryKind, Position};

use crate::puppet::{Stage, batch, offsets, relay, send, soon, starts_at, until};

#[tokio::test]
async fn checkpoint_is_the_acked_prefix_whatever_the_order_and_the_holes_in_offsets() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let first = relay(&mut consumer, &feed, 0..10).await;
    let second = relay(&mut consumer, &feed, 50..60).await;
    let third = relay(&mut consumer, &feed, 60..70).await;
    feed.send_now(Chunk::new(), Position::Offset(72)).unwrap();
    for (batch, stored) in [(third, 0), (first, 10), (second, 72)] {
        tokio::spawn(async { batch.ack() }).await.unwrap();
        consumer.flush().await.unwrap();
        assert_eq!(stage.stored("a"), Some(stored));
    }
}

#[tokio::test]
async fn acks_are_committed_by_the_interval_and_an_idle_consumer_writes_nothing() {
    let mut stage = Stage::new(&["a"]);
    let builder = stage.builder().commit_interval(Duration::from_millis(1));
    let (mut consumer, [feed]) = stage.start(builder).await;
    relay(&mut consumer, &feed, 0..10).await.ack();
    until(|| stage.stored("a") == Some(10)).await;

    let path = stage.store.path().join("journal");
    let journal = std::fs::read(&path).unwrap();
    feed.send_now(Chunk::new(), Position::Offset(10)).unwrap();
    stage.link().relist();
    consumer.flush().await.unwrap();
    stage.close(consumer).await.unwrap();
    assert!(std::fs::read(&path).unwrap() == journal);
}

#[tokio::test]
async fn a_batch_acked_part_way_keeps_that_records_detail_and_the_rest_comes_again() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let mut chunk = Chunk::new();
    for (offset, key) in [(0, "k0"), (4, "k4"), (9, "k9")] {
        chunk.detail(key.as_bytes());
        chunk.push(Position::Offset(offset), Position::Offset(offset + 1), None);
    }
    let at = |offset| Checkpoint::new(Position::Offset(offset)).with_identity("log");
    feed.send_now(chunk, at(12).with_detail("end")).unwrap();
    let mut head = batch(&mut consumer).await;
    let rest = head.split_off(2);
    assert_eq!((offsets(&head), offsets(&rest)), (vec![0, 4], vec![9]));
    rest.nack();
    head.ack();
    let [again] = stage.feeds().await;
    assert_eq!(again.start(), &at(5).with_detail("k4"));
    assert!(feed.is_stopped());
}

#[tokio::test]
async fn a_record_gives_back_all_that_its_source_put_in() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let (mut chunk, at) = (Chunk::new(), Position::Offset);
    chunk
        .push(at(0), at(1), Some(b""))
        .header("h", None)
        .key(b"k")
        .header("h", Some(b"2"))
        .timestamp_ms(5);
    chunk.push(at(1), at(2), None);
    feed.send_now(chunk, at(2)).unwrap();
    let batch = batch(&mut consumer).await;
    let [full, bare] = [0, 1].map(|index| batch.get(index).unwrap());
    assert_eq!((full.value(), full.key()), (Some(&b""[..]), Some(&b"k"[..])));
    assert_eq!(Vec::from_iter(full.headers()), [("h", None), ("h", Some(&b"2"[..]))]);
    assert_eq!(full.timestamp().unwrap().as_millisecond(), 5);
    assert_eq!(
        (bare.value(), bare.key(), bare.timestamp(), bare.headers().len()),
        (None, None, None, 0)
    );
    batch.ack();
}

#[tokio::test]
async fn a_skipped_record_goes_into_the_history_with_the_commit_that_passes_it() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let earlier = relay(&mut consumer, &feed, 0..3).await;
    let rest = relay(&mut consumer, &feed, 3..8).await.skip(2, "not JSON");
    assert_eq!(offsets(&rest), [6, 7]);
    rest.ack();
    consumer.flush().await.unwrap();
    assert!(stage.history().is_empty());
    earlier.ack();
    consumer.flush().await.unwrap();
    let [(entry, 5, 6)] = &stage.history()[..] else { panic!("{:?}", stage.history()) };
    assert_eq!(
        (entry.kind(), entry.reason(), stage.stored("a")),
        (HistoryKind::Skip, "not JSON", Some(8))
    );
}

#[tokio::test]
async fn a_dropped_ack_holds_the_checkpoint_and_is_an_error() {
    for surfaces_at_close in [false, true] {
        let mut stage = Stage::new(&["a"]);
        let (mut consumer, [feed]) = stage.start(stage.builder()).await;
        relay(&mut consumer, &feed, 0..3).await.ack();
        let dropped = relay(&mut consumer, &feed, 3..6).await;
        relay(&mut consumer, &feed, 6..9).await.ack();
        drop(dropped);
        let error = match surfaces_at_close {
            true => stage.close(consumer).await.unwrap_err(),
            false => soon(consumer.next()).await.unwrap_err(),
        };
        assert_eq!((error.kind(), stage.stored("a")), (ErrorKind::AckDropped, Some(3)));
    }
}

#[tokio::test]
async fn records_in_flight_are_bounded_and_acks_alone_count_for_nothing() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder().max_records_in_flight(10)).await;
    let mut held = Vec::new();
    for start in (0..1000).step_by(10) {
        let (records, ack) = relay(&mut consumer, &feed, start..start + 10).await.into_parts();
        assert!(!stage.link().has_room());
        drop(records);
        assert!(stage.link().has_room());
        held.push(ack);
    }
    held.into_iter().for_each(leftoff::Ack::ack);
    stage.close(consumer).await.unwrap();
    assert_eq!(stage.stored("a"), Some(1000));
}

#[tokio::test]
async fn a_cancelled_next_loses_no_batch() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    for offset in 0..50 {
        tokio::select! {
            biased;
            early = consumer.next() => panic!("nothing was sent, and yet {early:?}"),
            () = async { send(&feed, offset..offset + 1) } => {}
        }
        let batch = batch(&mut consumer).await;
        assert_eq!(offsets(&batch), [offset]);
        batch.ack();
    }
}

#[tokio::test]
async fn a_consumer_that_is_dropped_still_commits_its_acks() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    relay(&mut consumer, &feed, 0..3).await.ack();
    drop(consumer);
    let (_consumer, [feed]) = stage.start(stage.builder()).await;
    assert_eq!(starts_at(&feed), 3);
}

#[tokio::test]
async fn owned_records_know_how_many_are_left() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let batch = relay(&mut consumer, &feed, 0..3).await;
    let (records, _ack) = batch.into_parts();
    let mut records = records.into_iter();
    records.next();
    assert_eq!(records.len(), 2);
}
