//! Many workers, nacks, commits, restarts and live resets at once, on splits that split.
//!
//! The seed fixes each worker's choices and not their interleaving. `LEFTOFF_STRESS_SEEDS` asks for
//! a longer run.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leftoff::sources::Generator;
use leftoff::{Batch, Commit, Consumer, ErrorKind, Handle, Position, Reset, Status, Store};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::puppet::{offsets, soon};

const ROOTS: u64 = 3;
const SPLIT_AT: u64 = 4500;
const RECORDS: u64 = 9000;

fn seeds() -> Range<u64> {
    0..std::env::var("LEFTOFF_STRESS_SEEDS").map_or(4, |count| count.parse().unwrap())
}

/// Each split, with its offsets.
fn logs() -> BTreeMap<String, Range<u64>> {
    let family = |root| {
        let child = |n| (format!("{root}.{n}"), SPLIT_AT..RECORDS);
        [(format!("{root}"), 0..SPLIT_AT), child(0), child(1)]
    };
    (0..ROOTS).flat_map(family).collect()
}

async fn start(store: &Store, rng: &mut Rng) -> Consumer {
    let source = Generator::new().splits(ROOTS).records(RECORDS).split_at(SPLIT_AT);
    let builder = Consumer::builder(store, "s", source)
        .stop_at_end(true)
        .commit_interval(Duration::from_millis(rng.u64(0..3)))
        .max_records_in_flight(rng.usize(1..30_000));
    builder.start().await.unwrap()
}

/// Cuts a batch at random places.
fn pieces(mut batch: Batch, rng: &mut Rng) -> Vec<Batch> {
    let mut pieces = Vec::new();
    while !batch.is_empty() {
        let rest = batch.split_off(rng.usize(1..2000));
        pieces.push(std::mem::replace(&mut batch, rest));
    }
    pieces
}

async fn dawdle(rng: &mut Rng) {
    match rng.u8(..4) {
        0 => tokio::time::sleep(Duration::from_millis(rng.u64(1..3))).await,
        1 => tokio::task::yield_now().await,
        _ => {}
    }
}

/// Runs consumers, each for a random while, until one finds nothing to read and no work under way.
async fn read_all<F: Future<Output = ()> + Send + 'static>(
    store: &Store,
    rng: &mut Rng,
    mut work: impl FnMut(Vec<Batch>, Handle, Rng) -> F,
) {
    loop {
        let (mut consumer, mut workers) = (start(store, rng).await, JoinSet::new());
        let mut is_done = false;
        for _ in 0..rng.usize(5..40) {
            match soon(consumer.next()).await.unwrap() {
                Some(batch) => {
                    workers.spawn(work(pieces(batch, rng), consumer.handle(), rng.fork()));
                }
                None if workers.is_empty() => is_done = true,
                None => drop(soon(std::mem::take(&mut workers).join_all()).await),
            }
        }
        soon(workers.join_all()).await;
        soon(consumer.close()).await.unwrap();
        if is_done {
            return;
        }
    }
}

fn assert_at_the_ends(store: &Store, seed: u64) {
    let splits = store.source("s").unwrap().splits().unwrap();
    let stored = splits.iter().map(|split| {
        let is_over = matches!(split.status(), Status::Finished | Status::Deleted);
        (split.id().to_string(), split.position().unwrap().offset().unwrap(), is_over)
    });
    let ends = logs().into_iter().map(|(split, log)| (split, log.end, log.end == SPLIT_AT));
    assert_eq!(Vec::from_iter(stored), Vec::from_iter(ends), "seed {seed}");
}

fn assert_each_once(seen: BTreeMap<String, Vec<u64>>, seed: u64) {
    assert!(seen.keys().eq(logs().keys()), "seed {seed}");
    for ((split, log), offsets) in logs().into_iter().zip(seen.into_values()) {
        assert!(offsets.into_iter().eq(log), "seed {seed}, split {split}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn no_checkpoint_passes_an_unacked_record_under_nacks_resets_and_restarts() {
    for seed in seeds() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(&dir).unwrap();
        let acked = Arc::new(Mutex::new(BTreeMap::<String, Vec<u64>>::new()));
        let upsets_left = Arc::new(Mutex::new(0..25));
        let piece = |batch: Batch, handle: Handle, mut rng: Rng| {
            let (store, acked, upsets_left) = (store.clone(), acked.clone(), upsets_left.clone());
            async move {
                dawdle(&mut rng).await;
                let split = batch.split().to_string();
                let first = logs()[&split].start;
                let stored = store.source("s").unwrap().find(&split).unwrap().unwrap();
                let stored = stored.position().and_then(Position::offset).unwrap_or(first);
                let handled = acked.lock().get(&split).cloned().unwrap_or_default();
                let handled = handled.into_iter().take_while(|offset| *offset < stored);
                assert!(handled.eq(first..stored), "seed {seed}: {split} is at {stored}");
                if rng.u8(..6) == 0 && upsets_left.lock().next().is_some() {
                    if rng.bool() {
                        return batch.nack();
                    }
                    let back = Position::Offset(rng.u64(first..=stored));
                    handle.reset(Reset::new("").set(&*split, back)).await.unwrap();
                    return batch.ack();
                }
                let mut acked = acked.lock();
                let acked = acked.entry(split).or_default();
                acked.extend(offsets(&batch));
                acked.sort();
                acked.dedup();
                batch.ack();
            }
        };
        read_all(&store, &mut Rng::with_seed(seed), |pieces, handle, mut rng| {
            let pieces = pieces.into_iter().map(|batch| piece(batch, handle.clone(), rng.fork()));
            let workers = JoinSet::from_iter(pieces);
            async { drop(workers.join_all().await) }
        })
        .await;
        assert_at_the_ends(&store, seed);
        assert_each_once(std::mem::take(&mut acked.lock()), seed);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn racing_commits_keep_each_record_once_under_nacks_and_restarts() {
    for seed in seeds() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(&dir).unwrap();
        let upsets_left = Arc::new(Mutex::new(0..25));
        read_all(&store, &mut Rng::with_seed(seed), |pieces, handle, mut rng| {
            let upsets_left = upsets_left.clone();
            async move {
                for batch in pieces {
                    dawdle(&mut rng).await;
                    let (split, offsets) = (batch.split().clone(), offsets(&batch));
                    if rng.u8(..8) == 0 && upsets_left.lock().next().is_some() {
                        batch.nack();
                        continue;
                    }
                    // A key of its own, so that a record that is committed twice shows twice.
                    let (first, end) = (offsets[0], offsets[offsets.len() - 1] + 1);
                    let key = format!("{split} {first:05} {end:05} {}", rng.u64(..));
                    if let Err(error) = handle.commit([batch], Commit::new().put(key, "")).await {
                        let kind = error.kind();
                        assert!(matches!(kind, ErrorKind::Fenced | ErrorKind::Hole), "{error}");
                    }
                }
            }
        })
        .await;
        let mut kept = BTreeMap::<String, Vec<u64>>::new();
        for (key, _) in store.source("s").unwrap().scan("").unwrap() {
            let words = Vec::from_iter(str::from_utf8(&key).unwrap().split(' '));
            let offsets = words[1].parse::<u64>().unwrap()..words[2].parse().unwrap();
            kept.entry(words[0].into()).or_default().extend(offsets);
        }
        assert_at_the_ends(&store, seed);
        assert_each_once(kept, seed);
    }
}
