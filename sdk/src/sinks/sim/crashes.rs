//! Runs that meet failing calls and end in a kill or a power cut, at any call, one after another.
//!
//! `LEFTOFF_SIM_SEED` gives the first seed, and `LEFTOFF_OUT_SEEDS` how many to run.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use super::outputs::{FILE, Output, is_hidden, text_of};
use super::{FOLDER, SOURCE, STORE, new_disk};
use crate::disk::Disk;
use crate::sim::{Fault, Image, SimDisk};
use crate::sink::{Checkpoints, Context, Format, Prepared};
use crate::sinks::Compression;
use crate::sinks::file::LAST_CUT;
use crate::source::Chunk;
use crate::{Commit, Lease, Position, Reset, Result, Sink, Store};

const SEEDS: u64 = 80;
const RUNS: usize = 6;
/// How many extra crash points of each run are checked, besides the one that the next run starts
/// from.
const OTHER_ENDINGS: usize = 3;
const SPLITS: [&str; 3] = ["a", "b", "c"];
const JOURNAL_BLOCKS: usize = 8;

type Offsets = [u64; SPLITS.len()];
/// How often each thing happened, which shows that the simulation reached it.
type Tally = BTreeMap<&'static str, u64>;

/// Records have many lengths, so that they straddle sectors.
fn record(split: &str, offset: u64) -> String {
    format!("{split} {offset} {}", "x".repeat((offset * 37 % 300) as usize))
}

/// What the pump does, with the order of its threads chosen by the seed.
struct Run<'a> {
    rng: &'a mut Rng,
    tally: &'a mut Tally,
    disk: &'a SimDisk,
    context: Context,
    sink: Box<dyn Sink>,
    /// Empty when the sink must recover, and the splits be read again from their checkpoints.
    leases: Vec<Lease>,
    next: Offsets,
    has_written: bool,
    commit: Option<(Stage, Offsets)>,
}

enum Stage {
    Prepared(Prepared),
    Durable(Commit),
    Committed,
}

impl Run<'_> {
    fn step(&mut self) -> Result<()> {
        let store = self.context.store().clone();
        if self.leases.is_empty() {
            self.sink
                .recover(&self.context)
                .inspect_err(|_| count(self.tally, "failed recoveries"))?;
            self.sink.check(&self.context)?;
            self.leases = store.acquire_all(SPLITS)?;
            self.next = std::array::from_fn(|split| {
                self.leases[split].checkpoint().and_then(|at| at.position().offset()).unwrap_or(0)
            });
        }
        match self.rng.u8(..48) {
            0..14 => self.write(),
            14..44 => self.advance_commit(),
            44 => {
                // Reset the split to where it is, so that no record is meant to repeat.
                let stored = store.find(SPLITS[0])?.and_then(|s| s.position().cloned());
                let reset = Reset::new("").set(SPLITS[0], stored.unwrap_or(Position::Offset(0)));
                store.reset(reset).map(drop)
            }
            45 => self.sink.check(&self.context),
            _ => {
                schedule_fault(self.disk, self.rng, 8);
                Ok(())
            }
        }
    }

    fn write(&mut self) -> Result<()> {
        let (split, mut chunk) = (self.rng.usize(..SPLITS.len()), Chunk::new());
        // A sink writes a large batch at once, and a small one when it is prepared.
        let count = if self.rng.u8(..60) == 0 { 1800 } else { self.rng.u64(1..12) };
        for offset in self.next[split]..self.next[split] + count {
            let value = record(SPLITS[split], offset);
            chunk.push(
                Position::Offset(offset),
                Position::Offset(offset + 1),
                Some(value.as_bytes()),
            );
        }
        self.has_written = true;
        self.next[split] +=
            self.sink.write(&self.context, &SPLITS[split].into(), chunk.iter())? as u64;
        Ok(())
    }

    fn advance_commit(&mut self) -> Result<()> {
        self.commit = match self.commit.take() {
            None if std::mem::take(&mut self.has_written) => Some((
                Stage::Prepared(self.sink.prepare(&self.context, &Checkpoints::new())?),
                self.next,
            )),
            None => None,
            Some((Stage::Prepared(prepared), next)) => {
                let state = prepared.finish().inspect_err(|_| count(self.tally, "failed syncs"))?;
                Some((Stage::Durable(state), next))
            }
            Some((Stage::Durable(state), next)) => {
                let advances = self.leases.iter().zip(next.map(Position::Offset));
                let commit = advances.fold(state, |commit, (lease, at)| commit.advance(lease, at));
                self.context.store().commit(commit).inspect_err(|error| {
                    let unknown = error.kind().is_transient();
                    count(self.tally, if unknown { "unknown outcomes" } else { "refused commits" });
                })?;
                Some((Stage::Committed, next))
            }
            Some((Stage::Committed, _)) => {
                self.sink
                    .publish(&self.context)
                    .inspect_err(|_| count(self.tally, "failed publications"))?;
                None
            }
        };
        Ok(())
    }
}

fn count(tally: &mut Tally, what: &'static str) {
    *tally.entry(what).or_default() += 1;
}

fn schedule_fault(disk: &SimDisk, rng: &mut Rng, within_calls: u64) {
    let (fault, spared) = (Fault::ALL[rng.usize(..Fault::ALL.len())], rng.u64(..within_calls));
    if rng.bool() { disk.fail_once(fault, spared) } else { disk.fail_for_good(fault, spared) }
}

fn open(disk: &SimDisk) -> Result<(Store, Context)> {
    let store = disk.options(JOURNAL_BLOCKS).create(true).open(STORE)?;
    let context = Context::new(store.source(SOURCE)?, tokio::sync::watch::channel(None).1);
    Ok((store, context))
}

fn run(output: Output, disk: &SimDisk, rng: &mut Rng, tally: &mut Tally) -> Result<()> {
    if rng.u8(..8) == 0 {
        schedule_fault(disk, rng, 40);
    }
    let ((_store, context), sink) = (open(disk)?, output.sink(disk, Format::Raw));
    if rng.u8(..4) == 0 {
        schedule_fault(disk, rng, 16);
    }
    let (leases, next, has_written, commit) = Default::default();
    let mut run = Run { rng, tally, disk, context, sink, leases, next, has_written, commit };
    for _ in 0..run.rng.usize(..70) {
        if run.step().is_err() {
            (run.commit, run.has_written) = (None, false);
            run.leases.clear();
            (run.rng.u8(..3) > 0).then(|| disk.mend());
        }
    }
    run.sink.recover(&run.context)?;
    run.sink.close(&run.context)
}

/// What came before the files that are in the output now.
#[derive(Default)]
struct Earlier {
    /// What another program had written to the file.
    foreign: &'static str,
    /// The finished files that another program has taken away.
    taken: String,
}

/// After a recovery the output must hold just the records before the checkpoints, once and in order.
fn check(output: Output, disk: &SimDisk, earlier: &Earlier, tally: &mut Tally) {
    let before = output.text(disk);
    let (store, context) = open(disk).unwrap();
    output.sink(disk, Format::Raw).recover(&context).unwrap();
    let text = output.text(disk);
    // What recovery did must be durable too.
    let durable = disk.image().after_power_cut(before.len() as u64);
    assert!(text == output.text(&durable), "recovery left output that a power cut changes");
    if output == Output::File {
        let cut = before.strip_prefix(&text).expect("recovery changed more than the tail");
        if !cut.is_empty() {
            let copy =
                durable.image().read(Path::new(STORE).join(LAST_CUT)).expect("no copy was kept");
            assert!(copy == cut.as_bytes(), "the copy is not what was cut");
            count(tally, "tails cut");
        }
    } else {
        assert!(text.starts_with(&before), "a finished file has changed");
        assert!(!output.files(disk).iter().any(|path| is_hidden(path)), "a file stays hidden");
        (text != before).then(|| count(tally, "files finished by a recovery"));
    }

    let ours = text.strip_prefix(earlier.foreign).expect("what was there before is lost");
    let is_unfinished = !(earlier.foreign.is_empty() || earlier.foreign.ends_with('\n'));
    let ours = if is_unfinished { ours.strip_prefix('\n').unwrap_or(ours) } else { ours };
    let mut next = Offsets::default();
    for line in earlier.taken.split_inclusive('\n').chain(ours.split_inclusive('\n')) {
        let is_next = |at: &usize| {
            line.starts_with(SPLITS[*at]) && line == record(SPLITS[*at], next[*at]) + "\n"
        };
        let split = (0..SPLITS.len()).find(is_next);
        next[split.unwrap_or_else(|| panic!("with {next:?} next, the output has {line:.40?}"))] +=
            1;
    }
    let source = store.source(SOURCE).unwrap();
    let stored = |split| source.find(split).unwrap()?.position()?.offset();
    assert_eq!(next, SPLITS.map(|split| stored(split).unwrap_or(0)), "output and checkpoints");
}

fn crash(images: &[Image], rng: &mut Rng, tally: &mut Tally) -> SimDisk {
    let (image, is_kill) = (&images[rng.usize(..images.len())], rng.u8(..3) == 0);
    count(tally, if is_kill { "kills" } else { "power cuts" });
    if is_kill { image.after_kill(rng.u64(..)) } else { image.after_power_cut(rng.u64(..)) }
}

/// Renames the file, or takes the finished files away.
fn disturb(
    output: Output,
    disk: &SimDisk,
    number: usize,
    earlier: &mut Earlier,
    tally: &mut Tally,
) {
    if output == Output::File {
        let rotated = Path::new(FOLDER).join(format!("earlier-{number}"));
        if disk.rename(Path::new(FILE), &rotated).is_ok() {
            disk.sync_folder(Path::new(FOLDER)).unwrap();
            count(tally, "renames");
        }
        return;
    }
    for path in output.files(disk).iter().filter(|path| !is_hidden(path)) {
        earlier.taken += &text_of(disk, path);
        disk.remove(path).and_then(|()| disk.sync_folder(path.parent().unwrap())).unwrap();
        count(tally, "files taken away");
    }
}

fn simulate(seed: u64, tally: &mut Tally) {
    let (mut rng, mut disk, mut earlier) =
        (Rng::with_seed(seed), new_disk(seed), Earlier::default());
    if seed.is_multiple_of(2) && rng.bool() {
        earlier.foreign = ["someone's line\n", "someone's unfinished line"][rng.usize(..2)];
        let file = disk.open(Path::new(FILE), Some(0o666)).unwrap();
        file.append(earlier.foreign.as_bytes()).and_then(|()| file.sync()).unwrap();
        disk.sync_folder(Path::new(FOLDER)).unwrap();
    }
    let choose = |rng: &mut Rng| {
        let compression = [Compression::None, Compression::Gzip, Compression::Zstd][rng.usize(..3)];
        let size = [1, 1500, 6000, 1 << 20][rng.usize(..4)];
        if seed.is_multiple_of(2) { Output::File } else { Output::Dir { compression, size } }
    };
    for number in 0..RUNS {
        let output = choose(&mut rng);
        let (_, mut images) = disk.record(|| run(output, &disk, &mut rng, tally));
        images.push(disk.image());
        for _ in 0..OTHER_ENDINGS {
            check(choose(&mut rng), &crash(&images, &mut rng, tally), &earlier, tally);
        }
        disk = crash(&images, &mut rng, tally);
        if rng.u8(..4) == 0 {
            disturb(output, &disk, number, &mut earlier, tally);
        }
    }
    check(choose(&mut rng), &disk, &earlier, tally);
}

#[test]
fn every_record_lands_once_through_power_cuts_and_failing_calls() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let (first, seeds) =
        (number("LEFTOFF_SIM_SEED").unwrap_or(0), number("LEFTOFF_OUT_SEEDS").unwrap_or(SEEDS));
    let mut tally = Tally::new();
    for seed in first..first + seeds {
        let run = std::panic::AssertUnwindSafe(|| simulate(seed, &mut tally));
        assert!(std::panic::catch_unwind(run).is_ok(), "replay it with LEFTOFF_SIM_SEED={seed}");
    }
    println!("{tally:#?}");
    for what in [
        "tails cut",
        "renames",
        "files taken away",
        "files finished by a recovery",
        "failed syncs",
        "failed recoveries",
        "failed publications",
        "refused commits",
        "unknown outcomes",
    ] {
        assert!(seeds < SEEDS || tally.contains_key(what), "no run reached: {what}");
    }
}
