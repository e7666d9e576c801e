//! Runs that meet failing calls and end in a kill or a power cut, at any call, one after another.
//!
//! `SEED=N` replays one seed, and `LEFTOFF_OUT_SEEDS=N` runs more than the usual number.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use leftoff::internals::Disk;
use leftoff::internals::sim::{Fault, Image, SimDisk};
use leftoff::{Commit, Lease, Position, Reset, Result, SourceStore};

use super::{FOLDER, OUT, SOURCE, STORE, new_disk};
use crate::commands::ingest::out::recovery::LAST_CUT;
use crate::commands::ingest::out::{Files, OutFile, Sealed, recover};

const SEEDS: u64 = 60;
const RUNS: usize = 6;
/// How many of a run's moments are tried as its last, besides the one that the next run gets.
const OTHER_ENDINGS: usize = 3;
const SPLITS: [&str; 3] = ["a", "b", "c"];
const JOURNAL_BLOCKS: usize = 8;

type Offsets = [u64; SPLITS.len()];
/// How often each thing happened, which shows that the simulation reached it.
type Tally = BTreeMap<&'static str, u64>;

/// Of many lengths, so that records straddle sectors.
fn record(split: &str, offset: u64) -> String {
    format!("{split} {offset} {}\n", "x".repeat((offset * 37 % 300) as usize))
}

/// What the pump does, with the order of its threads chosen by the seed.
struct Run<'a> {
    rng: &'a mut Rng,
    tally: &'a mut Tally,
    disk: &'a SimDisk,
    store: SourceStore,
    out: OutFile,
    /// Empty when the splits must be read again from their checkpoints.
    leases: Vec<Lease>,
    next: Offsets,
    unsealed: bool,
    sealed: Option<(Sealed, Offsets)>,
    synced: Option<(Commit, Offsets)>,
}

impl Run<'_> {
    fn step(&mut self) -> Result<()> {
        if self.leases.is_empty() {
            self.leases = self.store.acquire_all(SPLITS)?;
            self.next = std::array::from_fn(|split| {
                self.leases[split].checkpoint().and_then(|at| at.position().offset()).unwrap_or(0)
            });
        }
        match self.rng.u8(..40) {
            0..14 => self.write(),
            14..36 => self.advance_commit(),
            36 => {
                // To where it is, so that no record is meant to repeat.
                let stored = self.store.find(SPLITS[0])?.and_then(|s| s.position().cloned());
                let reset = Reset::new("").set(SPLITS[0], stored.unwrap_or(Position::Offset(0)));
                self.store.reset(reset).map(drop)
            }
            _ => {
                schedule_fault(self.disk, self.rng, 6);
                Ok(())
            }
        }
    }

    fn write(&mut self) -> Result<()> {
        let (split, count) = (self.rng.usize(..SPLITS.len()), self.rng.u64(1..12));
        let offsets = self.next[split]..self.next[split] + count;
        (self.next[split], self.unsealed) = (offsets.end, true);
        let batch = String::from_iter(offsets.map(|offset| record(SPLITS[split], offset)));
        self.out.write(batch.as_bytes(), count)
    }

    fn advance_commit(&mut self) -> Result<()> {
        if let Some((state, next)) = self.synced.take() {
            let advances = self.leases.iter().zip(next.map(Position::Offset));
            let commit = advances.fold(state, |commit, (lease, at)| commit.advance(lease, at));
            self.store.commit(commit).inspect_err(|error| {
                let unknown = error.kind().is_transient();
                count(self.tally, if unknown { "unknown outcomes" } else { "refused commits" });
            })?;
            self.out.confirm();
        } else if let Some((sealed, next)) = self.sealed.take() {
            let synced = sealed.sync().inspect_err(|_| count(self.tally, "failed syncs"));
            self.synced = Some((synced?, next));
        } else if std::mem::take(&mut self.unsealed) {
            self.sealed = Some((self.out.seal()?, self.next));
        }
        Ok(())
    }

    fn give_up(&mut self) {
        (self.sealed, self.synced, self.unsealed) = (None, None, false);
        self.leases.clear();
        let before = self.out.records();
        self.out.give_up();
        if self.out.records() > before {
            count(self.tally, "failed commits that had landed");
        }
    }
}

fn count(tally: &mut Tally, what: &'static str) {
    *tally.entry(what).or_default() += 1;
}

fn schedule_fault(disk: &SimDisk, rng: &mut Rng, within_calls: u64) {
    let (fault, spared) = (Fault::ALL[rng.usize(..Fault::ALL.len())], rng.u64(..within_calls));
    if rng.bool() { disk.fail_once(fault, spared) } else { disk.fail_for_good(fault, spared) }
}

fn run(disk: &SimDisk, rng: &mut Rng, tally: &mut Tally) -> Result<()> {
    if rng.u8(..8) == 0 {
        schedule_fault(disk, rng, 40);
    }
    let store = disk.options(JOURNAL_BLOCKS).create(true).open(STORE)?;
    if rng.u8(..4) == 0 {
        schedule_fault(disk, rng, 12);
    }
    recover(disk, &store, None).inspect_err(|_| count(tally, "failed recoveries"))?;
    let store = store.source(SOURCE)?;
    let out = OutFile::open(Arc::new(disk.clone()), Path::new(OUT), store.clone())?;
    let (leases, next, unsealed, sealed, synced) = Default::default();
    let mut run = Run { rng, tally, disk, store, out, leases, next, unsealed, sealed, synced };
    for _ in 0..run.rng.usize(..60) {
        if run.step().is_err() {
            let mended_first = run.rng.u8(..3) == 0;
            mended_first.then(|| disk.mend());
            run.give_up();
            run.rng.bool().then(|| disk.mend());
        }
    }
    run.out.finish()
}

/// The output's files, oldest first, as one text.
fn output(disk: &SimDisk) -> String {
    let (image, files) = (disk.image(), disk.list(Path::new(FOLDER)).unwrap());
    let text = |path| String::from_utf8_lossy(&image.read(path).unwrap()).into_owned();
    files.iter().map(text).collect()
}

/// After a recovery the output must hold just the records before the checkpoints, once and in order.
fn check(disk: &SimDisk, earlier: &str, tally: &mut Tally) {
    let before = output(disk);
    let store = disk.options(JOURNAL_BLOCKS).create(true).open(STORE).unwrap();
    recover(disk, &store, None).unwrap();
    // What recovery did must be durable too.
    let durable = disk.image().after_power_cut(before.len() as u64);
    let text = output(&durable);
    assert!(text == output(disk), "recovery left output that a power cut changes");
    let cut = before.strip_prefix(&text).expect("recovery changed more than the tail");
    if !cut.is_empty() {
        let copy = durable.image().read(Path::new(STORE).join(LAST_CUT)).expect("no copy was kept");
        assert!(copy == cut.as_bytes(), "the copy is not what was cut");
        count(tally, "tails cut");
    }

    let ours = text.strip_prefix(earlier).expect("what was there before is lost");
    let is_unfinished = !(earlier.is_empty() || earlier.ends_with('\n'));
    let ours = if is_unfinished { ours.strip_prefix('\n').unwrap_or(ours) } else { ours };
    let mut next = Offsets::default();
    for line in ours.split_inclusive('\n') {
        let split = (0..SPLITS.len()).find(|at| line == record(SPLITS[*at], next[*at]));
        next[split.unwrap_or_else(|| panic!("with {next:?} next, the output has {line:.40?}"))] +=
            1;
    }
    let source = store.source(SOURCE).unwrap();
    let stored = |split| source.find(split).unwrap()?.position()?.offset();
    assert_eq!(next, SPLITS.map(|split| stored(split).unwrap_or(0)), "output and checkpoints");
    count(tally, "crash images");
}

fn crash(images: &[Image], rng: &mut Rng) -> SimDisk {
    let image = &images[rng.usize(..images.len())];
    if rng.u8(..3) == 0 {
        image.after_kill(rng.u64(..))
    } else {
        image.after_power_cut(rng.u64(..))
    }
}

fn simulate(seed: u64, tally: &mut Tally) {
    let (mut rng, mut disk) = (Rng::with_seed(seed), new_disk(seed));
    let earlier = ["", "", "someone's line\n", "someone's unfinished line"][rng.usize(..4)];
    if !earlier.is_empty() {
        let file = Files::open(&disk, Path::new(OUT), Some(0o666)).unwrap();
        file.write_at(0, earlier.as_bytes()).and_then(|()| file.sync()).unwrap();
        disk.sync_dir(Path::new(FOLDER)).unwrap();
    }
    for number in 0..RUNS {
        let (_, mut images) = disk.record(|| run(&disk, &mut rng, tally));
        images.push(disk.image());
        for _ in 0..OTHER_ENDINGS {
            check(&crash(&images, &mut rng), earlier, tally);
        }
        disk = crash(&images, &mut rng);
        let rotated = Path::new(FOLDER).join(format!("earlier-{number}"));
        if rng.u8(..5) == 0 && Files::rename(&disk, Path::new(OUT), &rotated).is_ok() {
            disk.sync_dir(Path::new(FOLDER)).unwrap();
            count(tally, "renames");
        }
    }
    check(&disk, earlier, tally);
}

#[test]
fn every_record_lands_once_through_power_cuts_and_failing_calls() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let mut tally = Tally::new();
    if let Some(seed) = number("SEED") {
        return simulate(seed, &mut tally);
    }
    for seed in 0..number("LEFTOFF_OUT_SEEDS").unwrap_or(SEEDS) {
        let run = std::panic::AssertUnwindSafe(|| simulate(seed, &mut tally));
        assert!(std::panic::catch_unwind(run).is_ok(), "replay it with SEED={seed}");
    }
    println!("{tally:#?}");
    for what in [
        "tails cut",
        "renames",
        "failed syncs",
        "failed recoveries",
        "refused commits",
        "unknown outcomes",
        "failed commits that had landed",
    ] {
        assert!(tally.contains_key(what), "no run reached: {what}");
    }
}
