//! Records that are acked beyond one that is held.

use leftoff::sim::SimDisk;
use leftoff::source::{Capabilities, Chunk, Feed};
use leftoff::sources::Generator;
use leftoff::{
    AckedRange, Checkpoint, Commit, Consumer, ConsumerBuilder, Event, HistoryKind, Phase, Position,
    Reset, Store, limits,
};

use crate::puppet::{Stage, batch, event, offsets, relay, send, starts_at, until};

fn numbers(store: &Store, records: u64) -> ConsumerBuilder {
    Consumer::builder(store, "s", Generator::new().splits(1).records(records)).stop_at_end(true)
}

/// Runs to the end, and acks all but the records that `holds` takes. Returns what was delivered.
async fn run(builder: ConsumerBuilder, holds: impl Fn(u64) -> bool) -> Vec<u64> {
    let (mut consumer, mut seen, mut held) =
        (builder.start().await.unwrap(), Vec::new(), Vec::new());
    while let Some(mut rest) = consumer.next().await.unwrap() {
        seen.extend(offsets(&rest));
        while let Some(index) = offsets(&rest).into_iter().position(&holds) {
            let mut one = rest.split_off(index);
            std::mem::replace(&mut rest, one.split_off(1)).ack();
            held.push(one.into_ack());
        }
        rest.ack();
    }
    consumer.close().await.unwrap();
    seen
}

fn ranges(store: &Store, split: &str) -> usize {
    store.source("s").unwrap().find(split).unwrap().unwrap().acked().len()
}

fn fixed(splits: &[&str]) -> Stage {
    let mut stage = Stage::new(splits);
    stage.puppet.capabilities = Capabilities::new().fixed_positions();
    stage
}

/// A stage whose split is at 0, with 3 to 10 acked.
async fn restarted() -> (Stage, Consumer, Feed) {
    let mut stage = fixed(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let mut held = relay(&mut consumer, &feed, 0..10).await;
    held.split_off(3).ack();
    stage.close(consumer).await.unwrap();
    let (consumer, [feed]) = stage.start(stage.builder()).await;
    (stage, consumer, feed)
}

#[tokio::test]
async fn after_a_power_cut_only_the_one_held_record_of_50_000_comes_again() {
    let disk = SimDisk::new(0);
    let store = disk.options(16).create(true).open("/s").unwrap();
    let mut consumer = numbers(&store, 50_000).start().await.unwrap();
    let mut held = batch(&mut consumer).await;
    held.split_off(1).ack();
    while let Some(batch) = consumer.next().await.unwrap() {
        batch.ack();
    }
    let acked = || {
        store.source("s").unwrap().find("0").unwrap().unwrap().acked().first().map(|r| r.records())
    };
    until(|| acked() == Some(49_999)).await;

    let store = disk.image().after_power_cut(1).options(16).open("/s").unwrap();
    assert_eq!(run(numbers(&store, 50_000), |_| false).await, [0]);
    assert_eq!((run(numbers(&store, 50_000), |_| false).await, ranges(&store, "0")), (vec![], 0));
    drop((consumer, held));
}

#[tokio::test]
async fn ranges_last_through_restarts_that_hold_some_of_the_same_records() {
    let store = Store::in_memory().unwrap();
    run(numbers(&store, 10_000), |offset| offset % 1000 == 7).await;
    let again = run(numbers(&store, 10_001), |offset| offset % 2000 == 7).await;
    assert_eq!(again, Vec::from_iter((7..10_000).step_by(1000).chain([10_000])));
    assert_eq!(
        run(numbers(&store, 10_001), |_| false).await,
        Vec::from_iter((7..10_000).step_by(2000))
    );
}

#[tokio::test]
async fn past_the_limit_the_first_ranges_are_kept_and_all_later_records_come_again() {
    let (store, kept) = (Store::in_memory().unwrap(), 2 * limits::ACKED_RANGES as u64);
    run(numbers(&store, kept + 100).max_batch_records(2), |offset| offset % 2 == 0).await;
    let again = run(numbers(&store, kept + 100), |_| false).await;
    assert_eq!(again, Vec::from_iter((0..kept).step_by(2).chain(kept..kept + 100)));
}

#[tokio::test]
async fn a_reset_a_sinks_checkpoint_and_the_setting_each_leave_no_range() {
    for way in ["reset", "sink", "setting"] {
        let store = Store::in_memory().unwrap();
        run(numbers(&store, 10).acked_ranges(way != "setting"), |offset| offset == 4).await;
        let mut builder = numbers(&store, 10);
        match way {
            "reset" => {
                drop(store.source("s").unwrap().reset(Reset::new("").set("0", Position::Offset(4))))
            }
            "sink" => builder = builder.resume_from([("0", Position::Offset(4).into())]),
            _ => {}
        }
        assert_eq!(run(builder, |_| false).await, Vec::from_iter(4..10), "{way}");
    }
}

#[tokio::test]
async fn no_range_is_kept_in_a_snapshot_or_where_a_position_may_name_another_record() {
    let fixed = Capabilities::new().fixed_positions();
    let cases = [
        (fixed.clone(), Phase::Streaming, 1),
        (fixed.clone(), Phase::Snapshot, 0),
        (fixed.cannot_seek(), Phase::Streaming, 0),
        (Capabilities::new(), Phase::Streaming, 0),
    ];
    for (capabilities, phase, expected) in cases {
        let mut stage = Stage::new(&["a"]);
        stage.puppet.capabilities = capabilities;
        let start = Checkpoint::new(Position::Offset(0)).with_phase(phase);
        stage.store.source("s").unwrap().acquire("a").unwrap().commit(start).unwrap();
        let (mut consumer, [feed]) = stage.start(stage.builder()).await;
        let mut held = relay(&mut consumer, &feed, 0..10).await;
        held.split_off(3).ack();
        stage.close(consumer).await.unwrap();
        assert_eq!(ranges(&stage.store, "a"), expected);
    }
}

#[tokio::test]
async fn a_log_that_differs_in_one_record_of_a_range_has_all_of_it_delivered() {
    let (stage, mut consumer, feed) = restarted().await;
    let mut chunk = Chunk::new();
    for offset in 0..12 {
        let value: &[u8] = if offset == 5 { b"other" } else { b"value" };
        chunk.push(Position::Offset(offset), Position::Offset(offset + 1), Some(value));
    }
    feed.send_now(chunk, Position::Offset(12)).unwrap();
    let first = batch(&mut consumer).await;
    assert!(matches!(event(&mut consumer).await, Event::Notice { .. }));
    let [again] = stage.feeds().await;
    assert_eq!((offsets(&first), starts_at(&again)), (vec![0, 1, 2], 3));
    let rest = relay(&mut consumer, &again, 3..12).await;
    assert_eq!(rest.len(), 9);
    [first, rest].into_iter().for_each(leftoff::Batch::ack);
}

#[tokio::test]
async fn a_log_that_ends_inside_a_range_has_that_part_delivered() {
    let (stage, mut consumer, feed) = restarted().await;
    relay(&mut consumer, &feed, 0..6).await.ack();
    feed.caught_up();
    let [again] = stage.feeds().await;
    relay(&mut consumer, &again, 3..6).await.ack();
    consumer.flush().await.unwrap();
    assert_eq!((stage.stored("a"), ranges(&stage.store, "a")), (Some(6), 0));
}

#[tokio::test]
async fn a_range_of_no_records_passes_over_none() {
    let store = Store::in_memory().unwrap();
    let (source, at) = (store.source("s").unwrap(), Position::Offset);
    let (lease, empty) = (source.acquire("0").unwrap(), AckedRange::new(at(0), at(5), 0, 0));
    source.commit(Commit::new().advance(&lease, at(0)).acked(&lease, vec![empty])).unwrap();
    run(numbers(&store, 10), |offset| offset == 0).await;
    assert_eq!(run(numbers(&store, 10), |_| false).await, [0]);
}

#[tokio::test]
async fn a_nack_brings_back_the_later_records_that_were_acked() {
    let (stage, mut consumer, feed) = restarted().await;
    send(&feed, 0..10);
    batch(&mut consumer).await.nack();
    let [again] = stage.feeds().await;
    let all = relay(&mut consumer, &again, 0..10).await;
    assert_eq!(all.len(), 10);
    all.ack();
}

#[tokio::test]
async fn a_skip_in_a_range_is_in_the_history_once_and_its_undo_passes_no_held_record() {
    let mut stage = fixed(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let mut held = relay(&mut consumer, &feed, 0..10).await;
    held.split_off(3).skip(2, "not JSON").ack();
    consumer.flush().await.unwrap();
    held.ack();
    consumer.flush().await.unwrap();
    let [(entry, 0, 0)] = &stage.history()[..] else { panic!("{:?}", stage.history()) };
    assert_eq!((entry.kind(), entry.reason()), (HistoryKind::Skip, "at 5: not JSON"));
}

#[tokio::test]
async fn the_hash_of_a_range_stays_as_it_is() {
    let mut stage = fixed(&["a"]);
    let (mut consumer, [feed]) = stage.start(stage.builder()).await;
    let (mut chunk, at) = (Chunk::new(), |n: u8| format!("at:1.{n}").parse::<Position>().unwrap());
    chunk.push(at(0), at(1), None);
    chunk.push(at(1), at(2), Some(b"value")).key(b"key");
    chunk.push(at(2), at(3), None);
    stage.store.source("s").unwrap().reset(Reset::new("").set("a", at(0))).unwrap();
    drop(feed);
    let [feed] = stage.feeds().await;
    feed.send_now(chunk, at(3)).unwrap();
    let mut held = batch(&mut consumer).await;
    held.split_off(1).ack();
    stage.close(consumer).await.unwrap();
    let hash = |store: &Store, split| {
        store.source("s").unwrap().find(split).unwrap().unwrap().acked()[0].hash()
    };
    let (of_offsets, ..) = restarted().await;
    // Worked out from the manual's rule, with the xxhash package for Python.
    let expected = [9_868_496_007_229_075_216, 17_701_788_329_988_911_779];
    assert_eq!([hash(&stage.store, "a"), hash(&of_offsets.store, "a")], expected);
}
