//! What reads and recoveries cost, counted in the rows that they go through.

use std::path::Path;
use std::sync::Arc;

use super::{Frozen, MOST_REMOVED_ROWS};
use crate::disk::files::Directory;
use crate::disk::{Access, keys};
use crate::sim::SimDisk;
use crate::{Commit, Position, SourceStore};

const KEYS: usize = 5000;
/// The source's own row, and the one key that stays.
const LIVE_ROWS: usize = 2;

fn open(disk: &SimDisk) -> SourceStore {
    disk.options(1024).create(true).open("/s").unwrap().source("s").unwrap()
}

/// Commits one step for each key, 100 at a time, and calls `then` after each commit.
fn each_key(source: &SourceStore, step: fn(Commit, String) -> Commit, mut then: impl FnMut(usize)) {
    for done in (100..=KEYS).step_by(100) {
        let keys = (done - 100..done).map(|n| format!("k{n:05}"));
        source.commit(keys.fold(Commit::new(), step)).unwrap();
        then(done);
    }
}

fn filled(disk: &SimDisk) -> SourceStore {
    let source = open(disk);
    source.commit(Commit::new().put("stays", "")).unwrap();
    each_key(&source, |commit, key| commit.put(key, "v"), drop);
    source
}

/// The rows that a snapshot copies or a scan merges, and those that a scan reads from redb.
fn work(frozen: &Frozen) -> usize {
    let (unfolded, folded) = frozen.layers();
    unfolded.0.len() + folded.walk(keys::state("s", b"")).count()
}

fn work_while_open(source: &SourceStore) -> usize {
    work(&source.shared.freeze().unwrap())
}

fn work_after_a_kill(disk: &SimDisk) -> usize {
    let disk = Arc::new(disk.image().after_kill(0));
    work(&Frozen::open(&Directory::lock(disk, Path::new("/s"), Access::Read).unwrap()).unwrap())
}

#[test]
fn keys_that_came_and_went_between_two_folds_cost_a_read_nothing() {
    let source = filled(&SimDisk::new(0));
    each_key(&source, Commit::remove, drop);
    assert_eq!(work_while_open(&source), LIVE_ROWS);
}

#[test]
fn keys_that_came_and_went_before_a_crash_cost_a_read_nothing() {
    let disk = SimDisk::new(0);
    let source = filled(&disk);
    each_key(&source, Commit::remove, drop);
    assert_eq!(work_after_a_kill(&disk), LIVE_ROWS);
}

#[test]
fn keys_that_were_folded_before_their_removal_cost_a_read_a_bounded_number_of_rows() {
    let (disk, most_dead_rows) = (SimDisk::new(0), 2 * MOST_REMOVED_ROWS);
    filled(&disk).shared.close().unwrap();
    let source = open(&disk);
    each_key(&source, Commit::remove, |removed| {
        let (found, live) = (work_while_open(&source), KEYS - removed + LIVE_ROWS);
        assert!(found <= live + most_dead_rows, "{found} rows are read for {live}");
    });
    assert!(work_after_a_kill(&disk) <= LIVE_ROWS + most_dead_rows);
}

#[test]
fn a_pass_that_goes_on_through_kills_moves_a_bounded_number_of_splits() {
    const BLOCKS: usize = 16;
    const MOST_SPLITS: usize = BLOCKS * 4096 / 32;
    let open = |disk: &SimDisk| disk.options(BLOCKS).create(true).open("/s").unwrap().source("s");
    let names = |round: usize| (0..300).map(move |n| format!("{round:02}{n:03}"));
    let mut disk = SimDisk::new(0);
    let add = |commit: Commit, name| commit.add(name, Some(Position::Offset(0).into()));
    open(&disk).unwrap().commit((0..12).flat_map(names).fold(Commit::new(), add)).unwrap();
    let mut most = 0;
    for round in 0..12 {
        let source = open(&disk).unwrap();
        let leases = source.acquire_all(names(round)).unwrap();
        let advance = |commit: Commit, lease| commit.advance(lease, Position::Offset(1));
        source.commit(leases.iter().fold(Commit::new(), advance)).unwrap();
        most = most.max(source.shared.freeze().unwrap().layers().0.0.len());
        disk = disk.image().after_kill(0);
    }
    assert!((MOST_SPLITS - 300..=MOST_SPLITS).contains(&most), "{most} rows were unfolded");
}
