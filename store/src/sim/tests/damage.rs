//! Stores whose files were damaged while nobody had them open.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use super::action::{self, Leases};
use super::contents::Contents;
use super::workload::{self, Workload};
use super::{DIR, Tally, abandon, read_only, run_seeds};
use crate::disk::codec::Meta;
use crate::disk::files::{JOURNAL, STATE};
use crate::disk::journal::{self, BLOCK_BYTES};
use crate::disk::{Access, Disk};
use crate::sim::{Image, SimDisk};
use crate::{Commit, ErrorKind, Store};

const DAMAGES_PER_STORE: usize = 100;
const STORES: &str = "damaged stores";

const DAMAGES: [&str; 11] = [
    "a flipped bit",
    "a flipped bit in a header",
    "a zeroed range",
    "a range of noise",
    "two swapped blocks",
    "a cut file",
    "a longer file",
    "a missing file",
    "an older file",
    "another store's file",
    "the files swapped",
];

/// The journal and `state.redb`.
type Files = [Option<Vec<u8>>; 2];
const NAMES: [&str; 2] = [JOURNAL, STATE];

fn files(image: &Image) -> Files {
    NAMES.map(|name| image.read(Path::new(DIR).join(name)))
}

/// A store that was used and then closed, killed or cut off from power.
struct Stopped {
    image: Image,
    files: Files,
    closed: bool,
    contents: Contents,
    earlier: Vec<Image>,
    /// The last pass, and the contents after each count of its frames.
    meta: Meta,
    after_frames: BTreeMap<usize, Contents>,
}

impl Stopped {
    fn new(rng: &mut Rng, steps: usize) -> Self {
        let disk = SimDisk::new(0);
        let options = disk.options(rng.usize(4..16)).create(true);
        let (mut store, mut leases) = (options.open(DIR).unwrap(), Leases::new());
        let (mut contents, mut meta) = (Contents::default(), workload::meta(&store));
        let mut after_frames = BTreeMap::from([(0, contents.clone())]);
        let mut earlier = Vec::new();
        for _ in 0..steps {
            if rng.u8(..15) == 0 {
                store.close().unwrap();
                earlier.push(disk.image());
                (store, leases) = (options.open(DIR).unwrap(), Leases::new());
            } else {
                earlier.push(disk.image());
                let actions =
                    Workload { rng, contents: &contents, leases: &leases, backup: None, meta }
                        .group();
                let results = action::run_group(&actions, &store, &leases);
                action::keep_leases(&mut leases, &actions, results);
            }
            (contents, meta) = (Contents::of(&store).unwrap(), workload::meta(&store));
            let journal = disk.image().read(Path::new(DIR).join(JOURNAL)).unwrap();
            after_frames.insert(journal::good_frames(&journal, &meta).count(), contents.clone());
        }
        let closed = rng.u8(..3) == 0;
        if closed {
            store.close().unwrap();
        }
        let image = match rng.bool() {
            true => disk.image().after_power_cut(rng.u64(..)).image(),
            false => disk.image(),
        };
        Self { files: files(&image), image, closed, contents, earlier, meta, after_frames }
    }

    /// What the store holds without the unbroken run of damaged frames that ends its journal.
    fn without_damaged_tail(&self, damaged: &Files) -> Option<&Contents> {
        let (intact, damaged) = (self.files[0].as_ref()?, damaged[0].as_ref()?);
        let frames = Vec::from_iter(journal::good_frames(intact, &self.meta));
        let last_intact = frames.iter().rposition(|frame| {
            let end = frame.payload.as_ptr_range().end.addr() - intact.as_ptr().addr();
            damaged.get(frame.offset..end) == Some(&intact[frame.offset..end])
        });
        (!self.closed).then(|| &self.after_frames[&last_intact.map_or(0, |index| index + 1)])
    }

    fn damaged(&self, rng: &mut Rng, how: &str, stranger: &Files) -> Files {
        let (mut damaged, which) = (self.files.clone(), rng.usize(..2));
        let bytes = damaged[which].as_mut().unwrap();
        let size = bytes.len();
        // Much of each file is zeros, where damage seldom matters.
        let mut place = || {
            let tries = rng.usize(1..200);
            let mut places = std::iter::repeat_with(|| rng.usize(..size)).take(tries);
            places.find(|at| bytes[*at] != 0).unwrap_or_else(|| rng.usize(..size))
        };
        let (at, other) = (place(), place());
        let unit = [16, 512, BLOCK_BYTES, 3 * BLOCK_BYTES][rng.usize(..4)];
        let range = at - at % unit..size.min(at - at % unit + unit);
        match how {
            "a flipped bit" => bytes[at] ^= 1 << rng.u8(..8),
            "a flipped bit in a header" => {
                let header_bytes = [16, 64, 320][rng.usize(..3)];
                bytes[rng.usize(..header_bytes)] ^= 1 << rng.u8(..8);
            }
            "a zeroed range" => bytes[range].fill(0),
            "a range of noise" => rng.fill(&mut bytes[range]),
            "two swapped blocks" => {
                let [a, b] = [at, other].map(|at| at - at % BLOCK_BYTES);
                (0..BLOCK_BYTES).for_each(|n| bytes.swap(a + n, b + n));
            }
            "a cut file" => {
                bytes.truncate([0, at, range.start, size - BLOCK_BYTES][rng.usize(..4)])
            }
            "a longer file" => bytes.resize(size + unit, rng.u8(..2)),
            "a missing file" => damaged[which] = None,
            "an older file" => {
                let back = rng.usize(..self.earlier.len()) / rng.usize(1..20);
                damaged[which] = files(&self.earlier[self.earlier.len() - 1 - back])[which].take();
            }
            "another store's file" => damaged[which].clone_from(&stranger[which]),
            "the files swapped" => damaged.swap(0, 1),
            _ => unreachable!(),
        }
        damaged
    }

    fn disk_with(&self, files: &Files) -> SimDisk {
        let disk = self.image.after_kill(0);
        for (which, bytes) in
            files.iter().enumerate().filter(|(n, bytes)| **bytes != self.files[*n])
        {
            let path = Path::new(DIR).join(NAMES[which]);
            match bytes {
                Some(bytes) => {
                    disk.open(&path, Access::Create).unwrap().write_at(0, bytes).unwrap()
                }
                None => disk.remove(&path).unwrap(),
            }
        }
        disk
    }
}

fn run(seed: u64) -> Tally {
    let (mut rng, mut tally) = (Rng::with_seed(seed), Tally::default());
    let steps = rng.usize(1..40);
    let (stopped, stranger) = (Stopped::new(&mut rng, steps), Stopped::new(&mut rng, 1));
    for _ in 0..DAMAGES_PER_STORE {
        // The first few kinds have far more cases than the others.
        let kinds = if rng.bool() { 5 } else { DAMAGES.len() };
        let how = DAMAGES[rng.usize(..kinds)];
        let damaged = stopped.damaged(&mut rng, how, &stranger.files);
        if damaged != stopped.files {
            let which = NAMES[usize::from(damaged[0] == stopped.files[0])];
            let state = if stopped.closed { "closed" } else { "crashed" };
            let what = format!("a {state} store with {how} ({which})");
            tally.count(check(&stopped, &damaged, &what));
            [STORES, how, state].into_iter().for_each(|what| tally.count(what));
        }
    }
    tally
}

fn check(stopped: &Stopped, damaged: &Files, what: &str) -> &'static str {
    let disk = stopped.disk_with(damaged);
    let (read, changes) = disk.record(|| read_only(&disk));
    assert!(changes.is_empty(), "reading {what} wrote to it");
    // With `create`, since damage must never be taken for a first start.
    let (opened, changes) = disk.record(|| disk.options(4).create(true).open(DIR));
    match (read, opened) {
        (Err(read), Err(opened)) => {
            assert_eq!([read.kind(), opened.kind()], [ErrorKind::Damaged; 2], "{what}: {opened:#}");
            assert!(changes.is_empty(), "{what} was refused, but changed");
            "refused as damaged"
        }
        (Ok(read), Ok(store)) => {
            let expected = stopped.without_damaged_tail(damaged).unwrap_or(&stopped.contents);
            read.assert_is_one_of(std::slice::from_ref(expected), what);
            assert_works(&disk, store, read, what);
            if *expected == stopped.contents { "the right data" } else { "trailing frames lost" }
        }
        (read, opened) => panic!("{what} reads as {read:?}, but opens as {opened:?}"),
    }
}

/// Checks that a damaged store that opened still works after more writes. Damage to a map of free
/// pages, say, would show only then.
fn assert_works(disk: &SimDisk, store: Store, expected: Contents, what: &str) {
    let (key, value) = (crate::disk::keys::state("later", b""), vec![7; 5 * BLOCK_BYTES]);
    store.source("later").unwrap().commit(Commit::new().put("", &value)).unwrap();
    store.close().unwrap();
    let store = disk.options(4).open(DIR).unwrap_or_else(|e| panic!("{what} fails later: {e:#}"));
    let mut found = Contents::of(&store).unwrap();
    assert!(found.get(&key) == Some(value), "{what} lost a later commit");
    found.0.retain(|key, _| !key[1..].starts_with(b"later"));
    found.assert_is_one_of(&[expected], what);
    abandon(disk, store);
}

fn damage_stores(stores: u64) {
    let outcomes = ["refused as damaged", "the right data", "trailing frames lost"];
    run_seeds(run, STORES, stores, &[&DAMAGES[..], &outcomes, &["closed", "crashed"]].concat());
}

#[test]
fn ten_thousand_damaged_stores_give_the_right_data_or_are_refused_unchanged() {
    damage_stores(10_000);
}

#[test]
#[ignore = "takes minutes in a release build; see docs/guarantees.md"]
fn two_hundred_thousand_damaged_stores_give_the_right_data_or_are_refused_unchanged() {
    damage_stores(200_000);
}
