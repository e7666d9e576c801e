//! Pausing, filtering, stopping, and runs that end at a limit.

use futures_util::FutureExt;
use leftoff::source::{Capabilities, Chunk, SplitInfo};
use leftoff::sources::Generator;
use leftoff::{Consumer, ConsumerBuilder, ErrorKind, Position, Start, Store, Timestamp};

use crate::puppet::{Stage, batch, offsets, relay, send, soon, starts_at, until};

fn has_no_batch(consumer: &mut Consumer) -> bool {
    consumer.next().now_or_never().is_none()
}

/// Acks all, and returns each record's split and offset.
async fn run(builder: ConsumerBuilder) -> Vec<(String, u64)> {
    let (mut consumer, mut seen) = (builder.start().await.unwrap(), Vec::new());
    while let Some(batch) = soon(consumer.next()).await.unwrap() {
        seen.extend(offsets(&batch).into_iter().map(|offset| (batch.split().to_string(), offset)));
        batch.ack();
    }
    consumer.close().await.unwrap();
    seen.sort();
    seen
}

fn each(splits: &[&str], offsets: std::ops::Range<u64>) -> Vec<(String, u64)> {
    splits.iter().flat_map(|split| offsets.clone().map(|n| (split.to_string(), n))).collect()
}

#[tokio::test]
async fn a_pause_of_all_holds_queued_batches_back_and_keeps_the_feeds() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let out = relay(&mut consumer, &feed, 0..3).await;
    send(&feed, 3..6);
    consumer.handle().pause();
    assert!(has_no_batch(&mut consumer) && !stage.link().has_room() && !feed.is_stopped());
    out.ack();
    consumer.flush().await.unwrap();
    assert_eq!(stage.stored("a"), Some(3));
    let handle = consumer.handle();
    let (next, ()) = tokio::join!(batch(&mut consumer), async { handle.resume() });
    assert_eq!(offsets(&next), [3, 4, 5]);
    next.ack();
}

#[tokio::test]
async fn paused_splits_take_no_room_and_give_back_only_what_passes_the_bound() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    let (mut consumer, [a, b, c]) = stage.start(stage.builder().max_records_in_flight(10)).await;
    let out = relay(&mut consumer, &b, 0..3).await;
    for (feed, offsets) in [(&a, 0..30), (&b, 3..30)] {
        feed.set_end(30);
        send(feed, offsets);
        consumer.handle().pause_splits([feed.split()]);
        assert!(feed.is_stopped() && stage.link().has_room() && has_no_batch(&mut consumer));
    }
    assert_eq!(consumer.handle().splits()[0].lag(), None);
    relay(&mut consumer, &c, 0..5).await.ack();
    consumer.handle().resume_splits(["a", "b"]);
    let [a, b] = stage.feeds().await;
    assert_eq!([starts_at(&a), starts_at(&b)], [30, 3]);
    batch(&mut consumer).await.ack();
    relay(&mut consumer, &b, 3..8).await.ack();
    out.ack();
    stage.close(consumer).await.unwrap();
    assert_eq!(["a", "b", "c"].map(|split| stage.stored(split)), [30, 8, 5].map(Some));
}

#[tokio::test]
async fn a_paused_split_keeps_queued_records_that_could_not_be_read_again() {
    let mut stage = Stage::new(&["a", "b", "c"]);
    let (mut consumer, [a, b, c]) = stage.start(stage.builder().max_records_in_flight(2)).await;
    send(&a, 0..3);
    send(&b, 10..13);
    b.gone(Vec::new());
    consumer.handle().pause_splits(["a", "b"]);
    relay(&mut consumer, &c, 7..8).await.ack();
    consumer.handle().resume();
    for expected in [[0, 1, 2], [10, 11, 12]] {
        let kept = batch(&mut consumer).await;
        assert_eq!(offsets(&kept), expected);
        kept.ack();
    }
}

#[tokio::test]
async fn a_stop_from_another_task_ends_the_loop_and_the_rest_comes_at_the_next_start() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let out = relay(&mut consumer, &feed, 0..3).await;
    let handle = consumer.handle();
    tokio::spawn(async move {
        handle.pause();
        send(&feed, 3..6);
        handle.stop();
    });
    assert!(soon(consumer.next()).await.unwrap().is_none());
    out.ack();
    stage.close(consumer).await.unwrap();
    let (_consumer, [feed]) = stage.start(stage.builder()).await;
    assert_eq!(starts_at(&feed), 3);
}

#[tokio::test]
async fn two_consumers_with_filters_share_one_name_and_no_split() {
    let (store, source) = (Store::in_memory().unwrap(), Generator::new().splits(3).records(5));
    let builder = || Consumer::builder(&store, "s", source.clone()).stop_at_end(true);
    let one = run(builder().only_splits(|split| split == "1"));
    let others = run(builder().only_splits(|split| split != "1"));
    assert_eq!(tokio::join!(one, others), (each(&["1"], 0..5), each(&["0", "2"], 0..5)));
    assert_eq!(run(builder()).await, []);
}

#[tokio::test]
async fn a_split_that_is_left_out_neither_fails_the_run_nor_loses_its_place() {
    let mut stage = Stage::new(&["a", "b"]);
    let (mut consumer, [feed]) =
        stage.start(stage.builder().only_splits(|split| split == "a")).await;
    stage.list([SplitInfo::new("a"), SplitInfo::new("b").expired()]).await;
    stage.link().holding(vec![leftoff::Error::invalid("damaged").with_split("b")]);
    relay(&mut consumer, &feed, 0..3).await.ack();
    assert!(consumer.handle().held().is_empty() && stage.history().is_empty());
}

#[tokio::test]
async fn no_batch_is_larger_than_asked_and_each_has_its_own_checkpoint() {
    let mut stage = Stage::new(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder().max_batch_records(4)).await;
    send(&feed, 0..10);
    for expected in [0..4, 4..8, 8..10] {
        let batch = batch(&mut consumer).await;
        assert_eq!(batch.checkpoint().position(), &Position::Offset(expected.end));
        assert_eq!(offsets(&batch), Vec::from_iter(expected));
        batch.ack();
    }
}

#[tokio::test]
async fn a_range_is_replayed_under_another_name_while_live_reading_goes_on() {
    let (store, source) = (Store::in_memory().unwrap(), Generator::new().splits(2).records(9000));
    let mut live = Consumer::builder(&store, "live", source.clone()).start().await.unwrap();
    let out = batch(&mut live).await;
    let start = Start::at([("0", Position::Offset(4000)), ("1", Position::Offset(4000))]);
    let replay = || Consumer::builder(&store, "replay", source.clone()).start_at(start.clone());
    assert_eq!(run(replay().until(Position::Offset(4200))).await, each(&["0", "1"], 4000..4200));
    assert_eq!(run(replay().until(Position::Offset(4200))).await, []);
    assert_eq!(run(replay().until(Position::Offset(99_999))).await, each(&["0", "1"], 4200..9000));
    let (split, next) = (out.split().clone(), out.checkpoint().position().clone());
    out.ack();
    until(|| {
        store.source("live").unwrap().find(&split).unwrap().unwrap().position() == Some(&next)
    })
    .await;
}

#[tokio::test]
async fn a_follower_stops_each_split_before_its_first_record_at_or_after_a_time() {
    let mut stage = Stage::new(&["a", "b"]);
    let builder =
        stage.builder().stop_at_end(false).until(Timestamp::from_millisecond(50).unwrap());
    let (mut consumer, [a, b]) = stage.start(builder).await;
    for (feed, times) in [(&a, [10, 49, 50, 20]), (&b, [1, 2, 3, 4])] {
        let mut chunk = Chunk::new();
        for (offset, time) in (0..).zip(times) {
            chunk
                .push(Position::Offset(offset), Position::Offset(offset + 1), None)
                .timestamp_ms(time);
        }
        feed.send_now(chunk, Position::Offset(4)).unwrap();
        feed.caught_up();
        batch(&mut consumer).await.ack();
    }
    assert!(a.is_stopped() && has_no_batch(&mut consumer));
    let mut late = Chunk::new();
    late.push(Position::Offset(4), Position::Offset(5), None).timestamp_ms(60);
    b.send_now(late, Position::Offset(5)).unwrap();
    assert!(soon(consumer.next()).await.unwrap().is_none());
    stage.close(consumer).await.unwrap();
    assert_eq!([stage.stored("a"), stage.stored("b")], [Some(2), Some(4)]);
}

#[tokio::test]
async fn a_limit_or_a_filter_that_a_source_cannot_keep_is_refused_and_moves_nothing() {
    let mut stage = Stage::new(&["a"]);
    for limit in [Position::Time(Timestamp::UNIX_EPOCH), "at:1.2".parse().unwrap()] {
        let (mut consumer, [feed]) = stage.start(stage.builder().until(limit)).await;
        let mut chunk = Chunk::new();
        chunk.push(Position::Offset(0), Position::Offset(1), None);
        feed.send_now(chunk, Position::Offset(1)).unwrap_err();
        let error = soon(consumer.next()).await.unwrap_err();
        assert_eq!((error.kind(), stage.stored("a")), (ErrorKind::Unsupported, Some(0)));
    }
    stage.puppet.capabilities = Capabilities::new().cannot_seek();
    let error = stage.builder().until(Position::Offset(1)).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    stage.puppet.capabilities = Capabilities::new().server_assigned();
    let error = stage.builder().only_splits(|_| true).start().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
