//! Runs of both halves that meet failing calls and end in a kill or a power cut, at any call.
//!
//! `LEFTOFF_SIM_SEED` gives the first seed, and `LEFTOFF_SPOOL_SEEDS` how many to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use super::{Opened, SOURCE, offer, open};
use crate::sim::{Fault, Image, SimDisk};
use crate::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use crate::source::Chunk;
use crate::spool::segments::{FrameLookup, Reader};
use crate::spool::{Delivery, Writer, checkpoint_at};
use crate::spooled::SPLIT;
use crate::{Commit, Iter, Lease, Position, Result, Sink, SourceStore, SplitId};

const SEEDS: u64 = 60;
const RUNS: usize = 6;
/// How many extra crash points of each run are checked, besides the one that the next run starts
/// from.
const OTHER_ENDINGS: usize = 3;
const SPLITS: [&str; 3] = ["a", "b", "c"];

type Offsets = [u64; SPLITS.len()];
/// How often each thing happened, which shows that the simulation reached it.
type Tally = BTreeMap<&'static str, u64>;

fn count(tally: &mut Tally, what: &'static str) {
    *tally.entry(what).or_default() += 1;
}

/// Records have many lengths, so that they straddle sectors.
fn record(split: &str, offset: u64) -> String {
    format!("{split} {offset} {}", "x".repeat((offset * 37 % 300) as usize))
}

/// Checks that `records` are the next of their split, and counts them.
fn follow(next: &mut Offsets, split: &str, records: Iter<'_>) {
    let next = &mut next[SPLITS.iter().position(|name| *name == split).expect("a known split")];
    for found in records {
        let expected = (Position::Offset(*next), Some(record(split, *next).into_bytes()));
        assert_eq!((found.position(), found.value().map(Vec::from)), expected, "in {split}");
        *next += 1;
    }
}

fn delivered(source: &SourceStore) -> Result<Offsets> {
    Ok(source
        .get("delivered")?
        .map_or_else(Offsets::default, |json| serde_json::from_slice(&json).unwrap()))
}

/// An output that keeps only how far each split has come, in the store.
struct Counting(Offsets);

impl Sink for Counting {
    fn describe(&self) -> Description {
        Description::new(Guarantee::ExactlyOnce)
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.0 = delivered(context.store())?;
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        follow(&mut self.0, split, records.clone());
        Ok(records.len())
    }

    fn prepare(&mut self, _: &Context, _: &Checkpoints) -> Result<Prepared> {
        Ok(Prepared::with_state(
            Commit::new().put("delivered", serde_json::to_vec(&self.0).unwrap()),
        ))
    }
}

enum Stage {
    Prepared(Prepared),
    Durable(Commit),
    Committed,
}

/// What a pump does, a step at a time.
struct Half<S> {
    sink: S,
    source: SourceStore,
    /// Empty when the sink must recover, and the splits be read again from their checkpoints.
    leases: Vec<Lease>,
    next: Vec<u64>,
    has_written: bool,
    commit: Option<(Stage, Vec<u64>)>,
}

impl<S: Sink> Half<S> {
    fn new(sink: S, source: &SourceStore) -> Self {
        let (leases, next, has_written, commit) = Default::default();
        Self { sink, source: source.clone(), leases, next, has_written, commit }
    }

    fn start(&mut self, context: &Context, splits: &[&str]) -> Result<()> {
        if self.leases.is_empty() {
            self.sink.recover(context)?;
            self.sink.check(context)?;
            self.leases = self.source.acquire_all(splits.iter().copied())?;
            let offset = |lease: &Lease| lease.checkpoint().and_then(|at| at.position().offset());
            self.next = self.leases.iter().map(|lease| offset(lease).unwrap_or(0)).collect();
        }
        Ok(())
    }

    /// Returns the positions of a commit that has just been published.
    fn advance_commit(&mut self, context: &Context) -> Result<Option<Vec<u64>>> {
        self.commit = match self.commit.take() {
            None if std::mem::take(&mut self.has_written) => Some((
                Stage::Prepared(self.sink.prepare(context, &Checkpoints::new())?),
                self.next.clone(),
            )),
            None => None,
            Some((Stage::Prepared(prepared), next)) => {
                Some((Stage::Durable(prepared.finish()?), next))
            }
            Some((Stage::Durable(state), next)) => {
                let advances = self.leases.iter().zip(next.iter().copied().map(Position::Offset));
                self.source.commit(
                    advances.fold(state, |commit, (lease, at)| commit.advance(lease, at)),
                )?;
                Some((Stage::Committed, next))
            }
            Some((Stage::Committed, next)) => {
                return self.sink.publish(context).map(|()| Some(next));
            }
        };
        Ok(None)
    }

    fn fail(&mut self) {
        (self.commit, self.has_written) = (None, false);
        self.leases.clear();
    }
}

fn fill(
    half: &mut Half<Writer>,
    Opened { context, .. }: &mut Opened,
    rng: &mut Rng,
    tally: &mut Tally,
) -> Result<()> {
    half.start(context, &SPLITS)?;
    match rng.u8(..10) {
        0..3 if half.sink.is_full() => count(tally, "waits for room"),
        0..3 => {
            let (split, mut chunk) = (rng.usize(..SPLITS.len()), Chunk::new());
            let end = half.next[split] + if rng.u8(..60) == 0 { 1800 } else { rng.u64(1..12) };
            for offset in half.next[split]..end {
                let value = record(SPLITS[split], offset);
                chunk.push(
                    Position::Offset(offset),
                    Position::Offset(offset + 1),
                    Some(value.as_bytes()),
                );
            }
            half.has_written = true;
            half.next[split] += offer(
                &mut half.sink,
                context,
                SPLITS[split],
                &chunk,
                Position::Offset(end).into(),
            )? as u64;
        }
        3 => half.sink.check(context)?,
        _ => drop(half.advance_commit(context)?),
    }
    Ok(())
}

fn drain(
    half: &mut Half<Delivery>,
    reader: &mut Reader,
    Opened { spool, context, .. }: &Opened,
    rng: &mut Rng,
) -> Result<()> {
    half.start(context, &[SPLIT])?;
    if rng.u8(..3) > 0 {
        return half.advance_commit(context)?.map_or(Ok(()), |next| spool.release(next[0]));
    }
    let next = half.next[0];
    match reader
        .records(&spool.folder, spool.whereabouts(next), next)
        .map_err(spool.failed("read"))?
    {
        FrameLookup::Frame(chunk) => {
            half.has_written = true;
            let some = chunk.iter().first(if rng.bool() { usize::MAX } else { rng.usize(1..9) });
            half.next[0] += half.sink.write(context, &SPLIT.into(), some)? as u64;
        }
        FrameLookup::Lost(until) => panic!("the records {next} to {until} are lost"),
        FrameLookup::End => reader.rest(),
    }
    Ok(())
}

fn schedule_fault(disk: &SimDisk, rng: &mut Rng, within_calls: u64) {
    let (fault, spared) = (Fault::ALL[rng.usize(..Fault::ALL.len())], rng.u64(..within_calls));
    if rng.bool() { disk.fail_once(fault, spared) } else { disk.fail_for_good(fault, spared) }
}

fn run(disk: &SimDisk, rng: &mut Rng, tally: &mut Tally) -> Result<()> {
    if rng.u8(..8) == 0 {
        schedule_fault(disk, rng, 60);
    }
    let mut opened = open(disk)?;
    let (spool, limit) = (opened.spool.clone(), [4096, 20_000, 4 << 20][rng.usize(..3)]);
    let output = Arc::new(Mutex::new(Box::new(Counting(Offsets::default())) as Box<dyn Sink>));
    let mut first = Half::new(Writer::new(spool.clone(), limit), &spool.source);
    let mut second = Half::new(Delivery::new(spool.clone(), output, false), &spool.own);
    // The output is out of reach for some runs.
    let (mut reader, drains) = (Reader::default(), [0, 10, 24, 24][rng.usize(..4)]);
    for _ in 0..rng.usize(..140) {
        let has_failed = match rng.u8(..50) {
            49 => (schedule_fault(disk, rng, 8), false).1,
            step if step < drains => {
                drain(&mut second, &mut reader, &opened, rng).map_err(|_| second.fail()).is_err()
            }
            _ => fill(&mut first, &mut opened, rng, tally).map_err(|_| first.fail()).is_err(),
        };
        if has_failed {
            count(tally, "failed steps");
            (rng.u8(..3) > 0).then(|| disk.mend());
        }
    }
    Ok(())
}

/// After a recovery, what is delivered and what is spooled must be just the records before the
/// checkpoints, and a dump must say what is delivered.
fn check(disk: &SimDisk, tally: &mut Tally) {
    let Opened { store, spool, .. } = open(disk).unwrap();
    let (mut next, mut number) =
        (delivered(&spool.source).unwrap(), spool.stored_position().unwrap());
    let stored = |split| spool.source.find(split).unwrap()?.position()?.offset();
    let (stored, undelivered) = (
        SPLITS.map(|split| stored(split).unwrap_or(0)),
        store.snapshot().unwrap().undelivered(SOURCE).unwrap(),
    );
    let dumped = std::array::from_fn(|at| {
        undelivered.get(SPLITS[at]).map_or(stored[at], |from| from.position().offset().unwrap())
    });
    assert_eq!(next, dumped, "delivered and dumped");
    (number > 0).then(|| count(tally, "crashes after a delivery"));

    let (mut reader, first) = (Reader::default(), number);
    loop {
        match reader.records(&spool.folder, spool.whereabouts(number), number).unwrap() {
            FrameLookup::Frame(chunk) => {
                follow(&mut next, &chunk.relayed().unwrap().split, chunk.iter());
                number += chunk.len() as u64;
            }
            FrameLookup::Lost(until) => panic!("the records {number} to {until} are lost"),
            FrameLookup::End => break,
        }
    }
    assert_eq!(next, stored, "spooled and checkpoints");
    (number > first).then(|| count(tally, "crashes with records in the spool"));

    let on_disk = || {
        crate::disk::Disk::list(disk, &spool.folder.path)
            .unwrap()
            .iter()
            .map(|file| file.bytes)
            .sum::<u64>()
    };
    assert_eq!(on_disk(), spool.level.lock().bytes, "bytes that are not committed take space");
    spool.own.acquire(SPLIT).unwrap().commit(checkpoint_at(spool.folder.id, number)).unwrap();
    spool.release(number).unwrap();
    assert_eq!(on_disk(), 0, "a spool that is delivered takes space");
}

fn crash(images: &[Image], rng: &mut Rng, tally: &mut Tally) -> SimDisk {
    let (image, is_kill) = (&images[rng.usize(..images.len())], rng.u8(..3) == 0);
    count(tally, if is_kill { "kills" } else { "power cuts" });
    if is_kill { image.after_kill(rng.u64(..)) } else { image.after_power_cut(rng.u64(..)) }
}

fn simulate(seed: u64, tally: &mut Tally) {
    let (mut rng, mut disk) = (Rng::with_seed(seed), SimDisk::new(seed));
    // A spool's id is random, so seed the global generator to make the run replay.
    fastrand::seed(seed);
    for _ in 0..RUNS {
        let (_, mut images) = disk.record(|| run(&disk, &mut rng, tally));
        images.push(disk.image());
        for _ in 0..OTHER_ENDINGS {
            check(&crash(&images, &mut rng, tally), tally);
        }
        disk = crash(&images, &mut rng, tally);
    }
    check(&disk, tally);
}

#[test]
fn every_record_passes_once_through_power_cuts_and_failing_calls() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, seeds) =
        (number("LEFTOFF_SIM_SEED").unwrap_or(0), number("LEFTOFF_SPOOL_SEEDS").unwrap_or(SEEDS));
    let mut tally = Tally::new();
    for seed in first..first + seeds {
        let run = std::panic::AssertUnwindSafe(|| simulate(seed, &mut tally));
        assert!(std::panic::catch_unwind(run).is_ok(), "replay it with LEFTOFF_SIM_SEED={seed}");
    }
    println!("{tally:#?}");
    for what in [
        "failed steps",
        "waits for room",
        "crashes after a delivery",
        "crashes with records in the spool",
    ] {
        assert!(seeds < SEEDS || tally.contains_key(what), "no run reached: {what}");
    }
}
