//! Random work on a store, with crashes and failing calls anywhere.
//!
//! The model is the set of contents that the store may have: one, or two from a change whose
//! outcome is unknown until the next recovery. What a change should do is worked out on a healthy
//! copy of the store, and checked there against the change's own promise.

use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;

use super::action::{self, Action, Backup, Leases};
use super::contents::Contents;
use super::workload::{self, Workload};
use super::{DIR, Tally, abandon, read_only, run_seeds};
use crate::disk::files::JOURNAL;
use crate::disk::journal;
use crate::sim::{Fault, Image, SimDisk};
use crate::{Commit, Error, ErrorKind, Result, Snapshot, Store};

const STEPS: usize = 40;
/// How many moments of each step are tried as a crash, beside its end.
const MOMENTS_TRIED: usize = 3;
const IMAGES: &str = "crash images";

const REACHED: &[&str] = &[
    "acquires",
    "commits",
    "splits and merges",
    "acked ranges",
    "resets",
    "resets of state",
    "undos",
    "restores",
    "deleted sources",
    "forgotten sources",
    "gcs",
    "refusals",
    "groups",
    "folds of a full journal",
    "held snapshots",
    "outages",
    "kills",
    "power cuts",
    "closes",
    "recoveries in place",
    "recoveries that went on with their pass",
    "failed creations",
    "failed recoveries",
    "unknown outcomes that were whole",
    "unknown outcomes that were absent",
    "I/O errors",
    "full disks",
    "short writes",
    "lost syncs",
];

struct Run {
    rng: Rng,
    disk: SimDisk,
    journal_blocks: usize,
    store: Option<Store>,
    leases: Leases,
    backup: Option<Arc<Backup>>,
    snapshot: Option<(Snapshot, Contents)>,
    /// Known from the first open that succeeds.
    id: Option<String>,
    /// Oldest first.
    allowed: Vec<Contents>,
    /// Shown if the run fails.
    trace: Vec<String>,
    tally: Tally,
}

/// Some calls to the store, and what the disk went through meanwhile.
struct Attempt<T> {
    result: T,
    moments: Vec<Image>,
    struck: bool,
}

fn run(seed: u64) -> Tally {
    let mut rng = Rng::with_seed(seed);
    let mut run = Run {
        disk: SimDisk::new(rng.u64(..)),
        journal_blocks: rng.usize(2..12),
        rng,
        store: None,
        leases: Leases::new(),
        backup: None,
        snapshot: None,
        id: None,
        allowed: vec![Contents::default()],
        trace: Vec::new(),
        tally: Tally::default(),
    };
    run.recover();
    (0..STEPS).for_each(|_| run.step());
    std::mem::take(&mut run.tally)
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the run so far:\n  {}", self.trace.join("\n  "));
        }
        self.stop();
    }
}

impl Run {
    fn step(&mut self) {
        let store = self.store.clone().unwrap();
        let (start, meta, leases) =
            (self.disk.image(), workload::meta(&store), self.leases.clone());
        if self.rng.u8(..15) == 0 {
            self.backup = Some(Backup::of(&store));
        }
        let (contents, backup) = (&self.allowed[0], self.backup.as_ref());
        let actions =
            Workload { rng: &mut self.rng, contents, leases: &leases, backup, meta }.group();
        self.trace.push(format!("{actions:?}"));
        let Attempt { result: results, moments, struck } =
            self.attempt(8, || action::run_group(&actions, &store, &leases));
        let outcomes = Vec::from_iter(results.iter().map(|r| r.as_ref().err().map(Error::kind)));
        self.trace.push(format!("  {outcomes:?}"));
        assert!(
            struck || !outcomes.iter().flatten().any(|kind| kind.is_transient()),
            "{results:?}"
        );

        let after = self.rehearse(&start, &actions, &outcomes);
        self.allowed.push(after);
        self.allowed.dedup();
        self.try_crashes(&moments);
        let crashes_midway = !moments.is_empty() && self.rng.u8(..12) == 0;
        if !crashes_midway && !outcomes.contains(&Some(ErrorKind::OutcomeUnknown)) {
            self.allowed.drain(..self.allowed.len() - 1);
        }
        self.try_crash(&self.disk.image());

        if actions.len() > 1 {
            self.tally.count("groups");
        }
        if !struck && actions[0].queues() && workload::meta(&store).pass > meta.pass {
            self.tally.count("folds of a full journal");
        }
        action::keep_leases(&mut self.leases, &actions, results);
        if !crashes_midway && outcomes.contains(&Some(ErrorKind::OutcomeUnknown)) {
            self.outage(&store);
        }
        drop((store, leases));
        if crashes_midway {
            self.crash_at_one_of(&moments);
        } else if self.rng.u8(..if struck { 3 } else { 16 }) == 0 {
            self.close_or_crash();
        }
        self.recover();
        self.check_snapshot();
    }

    /// While the disk can't be written, every commit is refused and the store can still be read.
    fn outage(&mut self, store: &Store) {
        assert!(self.leases.is_empty(), "a lease outlived a failed write");
        if self.rng.bool() {
            return;
        }
        let fault = [Fault::NoSpace, Fault::ShortWrite, Fault::LostSync][self.rng.usize(..3)];
        self.trace.push(format!("an outage of {fault:?}"));
        self.tally.count("outages");
        self.disk.fail_for_good(fault, 0);
        let refused = store.source("orders").unwrap().commit(Commit::new().put("refused", ""));
        assert_eq!(refused.unwrap_err().kind(), ErrorKind::Io);
        Contents::of(store).unwrap().assert_is_one_of(&self.allowed, "a store on a failing disk");
    }

    /// A snapshot that is held over commits, folds and failures shows its own moment, or fails.
    fn check_snapshot(&mut self) {
        if self.rng.u8(..4) > 0 {
            return;
        }
        let Some((snapshot, expected)) = self.snapshot.take() else {
            let snapshot = self.store.as_ref().unwrap().snapshot().unwrap();
            self.snapshot = Some((snapshot, self.allowed[0].clone()));
            return;
        };
        match Contents::read(snapshot.rows()) {
            Ok(found) => found.assert_is_one_of(&[expected], "a snapshot"),
            Err(error) => assert_eq!(error.kind(), ErrorKind::Io, "{error:#}"),
        }
        self.tally.count("held snapshots");
    }

    /// Runs `work`, one time in `odds` with a fault. A lasting fault stays in place afterwards.
    fn attempt<T>(&mut self, odds: u8, work: impl FnOnce() -> T) -> Attempt<T> {
        let fault = Fault::ALL[self.rng.usize(..Fault::ALL.len())];
        let (most_spared, name) = match fault {
            Fault::Io => (80, "I/O errors"),
            Fault::NoSpace => (40, "full disks"),
            Fault::ShortWrite => (30, "short writes"),
            Fault::LostSync => (10, "lost syncs"),
        };
        // A commit makes two calls and a creation dozens, so low numbers are likelier.
        let most_spared = [1, 2, most_spared / 3, most_spared][self.rng.usize(..4)];
        let (spared, for_good) = (self.rng.u64(..most_spared), self.rng.bool());
        if self.rng.u8(..odds) == 0 {
            self.trace.push(format!("  {fault:?} after {spared} calls, for good: {for_good}"));
            let fail = if for_good { SimDisk::fail_for_good } else { SimDisk::fail_once };
            fail(&self.disk, fault, spared);
        }
        let failures = self.disk.failures();
        let (result, moments) = self.disk.record(work);
        let struck = self.disk.failures() > failures;
        if struck {
            self.tally.count(name);
        } else {
            self.disk.mend();
        }
        Attempt { result, moments, struck }
    }

    /// Makes the same changes one by one on a healthy copy, and returns what it then holds.
    fn rehearse(
        &mut self,
        start: &Image,
        actions: &[Action],
        outcomes: &[Option<ErrorKind>],
    ) -> Contents {
        let disk = start.after_kill(0);
        let (store, mut contents) = self.open_healthy(&disk);
        let acquire = |&(source, split)| {
            ((source, split), store.source(source).unwrap().acquire(split).unwrap())
        };
        let leases = Leases::from_iter(self.leases.keys().map(acquire));
        for (action, outcome) in actions.iter().zip(outcomes) {
            if *outcome == Some(ErrorKind::Io) {
                continue;
            }
            let refusal = action.run(&store, &leases).err().map(|error| error.kind());
            assert!(
                *outcome == refusal || *outcome == Some(ErrorKind::OutcomeUnknown),
                "{refusal:?}"
            );
            let before = std::mem::replace(&mut contents, Contents::of(&store).unwrap());
            match refusal {
                None => action.assert_kept(&before, &contents),
                Some(_) => contents.assert_is_one_of(&[before], "a store that refused a change"),
            }
            self.tally.count(refusal.map_or(action.name(), |_| "refusals"));
        }
        assert_eq!(store.snapshot().unwrap().verify().unwrap().problems(), [""; 0]);
        abandon(&disk, (store, leases));
        contents
    }

    /// Brings the store back, in place if it is still open, through any number of further faults.
    fn recover(&mut self) {
        loop {
            let (open, create) = (self.store.clone(), self.id.is_none() || self.rng.bool());
            let options = self.disk.options(self.journal_blocks).create(create);
            self.trace.push(if open.is_some() { "read" } else { "open" }.into());
            if self.rng.u8(..4) > 0 {
                self.disk.mend();
            }
            let Attempt { result, moments, struck } = self.attempt(2, || -> Result<Store> {
                let store = open.map_or_else(|| options.open(DIR), Ok)?;
                store.source("orders")?.info().map(|_| store)
            });
            self.try_crashes(&moments);
            match result {
                Ok(store) if moments.is_empty() || self.rng.u8(..6) > 0 => {
                    if self.store.is_some() && !moments.is_empty() {
                        self.tally.count("recoveries in place");
                    }
                    if !moments.is_empty() && self.has_frames(&store) {
                        self.tally.count("recoveries that went on with their pass");
                    }
                    return self.settle(store, !moments.is_empty());
                }
                Ok(store) => {
                    self.store = Some(store);
                    self.crash_at_one_of(&moments);
                }
                Err(error) => {
                    assert!(struck && error.kind().is_transient(), "it was refused: {error:#}");
                    let created = self.id.is_some();
                    self.tally.count(if created {
                        "failed recoveries"
                    } else {
                        "failed creations"
                    });
                    self.try_crash(&self.disk.image());
                    if self.rng.bool() {
                        self.close_or_crash();
                    }
                }
            }
        }
    }

    fn has_frames(&self, store: &Store) -> bool {
        self.disk.mend();
        let image = self.disk.image().read(Path::new(DIR).join(JOURNAL)).unwrap();
        journal::good_frames(&image, &workload::meta(store)).next().is_some()
    }

    /// What a recovered store shows is final: no later crash may take it back.
    fn settle(&mut self, store: Store, has_written: bool) {
        self.disk.mend();
        let contents = Contents::of(&store).unwrap();
        contents.assert_is_one_of(&self.allowed, "the open store");
        match &self.allowed[..] {
            [absent, _] if *absent == contents => {
                self.tally.count("unknown outcomes that were absent")
            }
            [_, _] => self.tally.count("unknown outcomes that were whole"),
            _ => {}
        }
        assert_eq!(*self.id.get_or_insert(store.id()), store.id());
        self.leases.retain(|_, lease| lease.ended().is_none());
        for ((source, split), lease) in &self.leases {
            let row = contents.split(source, split).unwrap();
            assert_eq!((lease.checkpoint(), lease.acked().into()), (row.checkpoint, row.acked));
        }
        (self.store, self.allowed) = (Some(store), vec![contents]);
        if has_written {
            self.try_crash(&self.disk.image());
        }
    }

    fn close_or_crash(&mut self) {
        let Some(store) = self.store.clone().filter(|_| self.rng.bool()) else {
            return self.crash_at_one_of(&[self.disk.image()]);
        };
        self.trace.push("close".into());
        self.tally.count("closes");
        let Attempt { result, mut moments, .. } = self.attempt(3, || store.close());
        // It also reports a call that failed before it, if no recovery came between.
        let is_excused = |error: &Error| error.kind().is_transient() && self.disk.failures() > 0;
        assert!(result.as_ref().err().is_none_or(is_excused), "{result:?}");
        moments.push(self.disk.image());
        self.try_crashes(&moments);
        (self.store, self.leases) = (None, Leases::new());
    }

    fn crash_at_one_of(&mut self, moments: &[Image]) {
        let (moment, seed) = (self.rng.usize(..moments.len()), self.rng.u64(..));
        let (name, crash): (_, fn(&Image, u64) -> SimDisk) = if self.rng.bool() {
            ("kills", Image::after_kill)
        } else {
            ("power cuts", Image::after_power_cut)
        };
        self.trace.push(format!("one of the {name}, at moment {moment} of {}", moments.len()));
        self.tally.count(name);
        self.stop();
        self.disk = crash(&moments[moment], seed);
    }

    fn stop(&mut self) {
        abandon(
            &self.disk,
            (self.store.take(), self.snapshot.take(), std::mem::take(&mut self.leases)),
        );
    }

    fn try_crashes(&mut self, moments: &[Image]) {
        let mut moments = Vec::from_iter(moments);
        self.rng.shuffle(&mut moments);
        moments.into_iter().take(MOMENTS_TRIED).for_each(|moment| self.try_crash(moment));
    }

    /// Cuts the power on a copy of the disk, and checks what is left. The run goes on without it.
    fn try_crash(&mut self, moment: &Image) {
        let disk = moment.after_power_cut(self.rng.u64(..));
        let read = (self.id.is_some() && self.rng.u8(..16) == 0).then(|| read_only(&disk).unwrap());
        let (store, contents) = self.open_healthy(&disk);
        read.inspect(|read| read.assert_is_one_of(&[contents], "the store, read without writing,"));
        abandon(&disk, store);
    }

    fn open_healthy(&mut self, disk: &SimDisk) -> (Store, Contents) {
        self.tally.count(IMAGES);
        let opened = disk.options(self.journal_blocks).create(self.id.is_none()).open(DIR);
        let store = opened.unwrap_or_else(|error| panic!("a crash image was refused: {error:#}"));
        assert!(self.id.as_ref().is_none_or(|id| *id == store.id()), "the store was made anew");
        let contents = Contents::of(&store).unwrap();
        contents.assert_is_one_of(&self.allowed, "a crash image");
        (store, contents)
    }
}

#[test]
fn ten_thousand_crash_images_keep_every_acknowledged_change() {
    run_seeds(run, IMAGES, 10_000, REACHED);
}

#[test]
#[ignore = "takes minutes in a release build; see docs/guarantees.md"]
fn a_million_crash_images_keep_every_acknowledged_change() {
    run_seeds(run, IMAGES, 1_000_000, REACHED);
}

#[test]
fn a_seed_replays_its_run() {
    (0..3).for_each(|seed| assert_eq!(run(seed), run(seed)));
}

/// The store outgrows redb's cache, so the snapshot has to go back to the file.
#[test]
fn a_snapshot_taken_on_a_full_disk_never_reads_what_the_recovered_store_writes() {
    let disk = SimDisk::new(0);
    let store = disk.options(2).create(true).open(DIR).unwrap();
    let fill = |byte: u8| {
        let put = |commit: Commit, key: u8| commit.put([key], vec![byte; 120 << 10]);
        store.source("orders")?.commit((0..160).fold(Commit::new(), put))
    };
    fill(1).unwrap();
    disk.fail_for_good(Fault::NoSpace, 0);
    fill(2).unwrap_err();
    let snapshot = store.snapshot().unwrap();
    assert_eq!(snapshot.state("orders", b"").map(Result::unwrap).count(), 160);
    disk.mend();
    (3..6).for_each(|byte| fill(byte).unwrap());
    let mut rows = snapshot.state("orders", b"");
    let error = rows.find_map(|row| row.map(|(_, value)| assert_eq!(value[0], 1)).err());
    assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Io));
}

/// The random runs seldom crash during a store's creation, so this test tries every moment of it.
#[test]
fn a_creation_that_is_cut_short_at_any_moment_is_finished_by_the_next() {
    let create = |disk: &SimDisk| disk.record(|| disk.options(2).create(true).open(DIR).unwrap());
    for (index, moment) in create(&SimDisk::new(0)).1.iter().enumerate() {
        for seed in 0..20 {
            let disk = moment.after_power_cut(20 * index as u64 + seed);
            let (store, _) = create(&disk);
            assert_eq!(Contents::of(&store).unwrap(), Contents::default());
            abandon(&disk, store);
        }
    }
}

#[test]
fn an_undo_never_leaves_a_child_waiting_for_a_parent_that_gc_dropped() {
    use crate::{Change, Inherit, Position};

    let store = SimDisk::new(0).options(8).create(true).open(DIR).unwrap();
    let source = store.source("orders").unwrap();
    for parent in source.acquire_all(["a", "b"]).unwrap() {
        parent.commit(Position::Offset(7)).unwrap();
    }
    source.merge(["a", "b"], "child", Inherit::Continue).unwrap();
    source.delete("a").unwrap();
    let deletion = store.change(Change::delete_all("orders")).unwrap().history_id().unwrap();
    store.change(Change::gc(std::time::Duration::ZERO)).unwrap();
    let refusal = store.change(Change::undo(deletion)).unwrap_err();
    assert_eq!(refusal.to_string(), "\"child\" would wait for a parent that gc has dropped");
    assert_eq!(source.find("child").unwrap().unwrap().position(), Some(&Position::Offset(7)));
}
