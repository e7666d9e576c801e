//! Verify and salvage, on files that a test has damaged.

use std::collections::BTreeMap;
use std::fs;

use leftoff_store::dump::{DumpOptions, RestoreOptions};
use leftoff_store::{Admin, Commit, Inherit, Position, Reset};
use tempfile::TempDir;

use crate::acked::ranges;
use crate::dump::{dump, restore, text};
use crate::support::Scratch;

const BLOCK: usize = 4096;
const SPLITS: u64 = 400;

type Offsets = BTreeMap<String, Option<u64>>;

fn name(n: u64) -> String {
    format!("split-{n:04}")
}

fn offsets(scratch: &Scratch) -> Offsets {
    let splits = scratch.source.splits().unwrap();
    let offset = |position: &Position| position.offset().unwrap_or(0);
    splits.iter().map(|split| (split.id().to_string(), split.position().map(offset))).collect()
}

/// A store's two files, as a kill would leave them.
#[derive(Clone)]
struct Files {
    state: Option<Vec<u8>>,
    journal: Option<Vec<u8>>,
}

impl Files {
    fn of(scratch: &Scratch) -> Self {
        let read = |name| fs::read(scratch.dir.path().join(name)).ok();
        Self { state: read("state.redb"), journal: read("journal") }
    }

    fn named(&self) -> [(&str, &Option<Vec<u8>>); 2] {
        [("state.redb", &self.state), ("journal", &self.journal)]
    }

    fn write(&self) -> TempDir {
        let dir = tempfile::tempdir().unwrap();
        for (name, bytes) in self.named() {
            bytes.iter().for_each(|bytes| fs::write(dir.path().join(name), bytes).unwrap());
        }
        dir
    }

    /// Salvages, restores that into a new store, and returns the store and the losses.
    fn salvage(&self) -> (Scratch, String) {
        let (dir, new) = (self.write(), Scratch::new());
        let salvage = Admin::new(&dir).salvage().unwrap();
        let file = text(salvage.snapshot(), &DumpOptions::new()).unwrap();
        restore(&new, &file, RestoreOptions::new()).unwrap();
        for (name, bytes) in self.named() {
            assert!(fs::read(dir.path().join(name)).ok() == *bytes, "salvage changed {name}");
        }
        (new, salvage.losses().join("\n"))
    }

    fn problems(&self) -> String {
        let dir = self.write();
        Admin::new(&dir).verify().unwrap().problems().join("\n")
    }
}

/// Splits over several pages, with old copies of them, one rewind, and four unfolded frames.
fn used() -> Scratch {
    let mut scratch = Scratch::new();
    for round in 1..=3 {
        let leases = scratch.source.acquire_all((0..SPLITS).map(name)).unwrap();
        let advance = |commit: Commit, lease| commit.advance(lease, Position::Offset(round * 100));
        scratch.source.commit(leases.iter().fold(Commit::new().started(), advance)).unwrap();
        scratch = scratch.reopen();
    }
    scratch.source.reset(Reset::new("").set(name(7), Position::Offset(5))).unwrap();
    scratch.source.split(name(9), ["child"], Inherit::Continue).unwrap();
    scratch.source.commit(Commit::new().put("large", vec![7; 3 * BLOCK])).unwrap();
    let scratch = scratch.reopen();
    (0..4).for_each(|n| scratch.commit(&name(n), "400"));
    scratch
}

/// Flips a bit just after each place that holds `text`.
fn flip_after(bytes: &mut Option<Vec<u8>>, text: &str) {
    let bytes = bytes.as_mut().unwrap();
    let found = bytes.windows(text.len()).enumerate().filter(|(_, w)| *w == text.as_bytes());
    let found = Vec::from_iter(found.map(|(at, _)| at + text.len()));
    assert!(!found.is_empty());
    found.into_iter().for_each(|at| bytes[at] ^= 0x40);
}

#[test]
fn salvage_of_a_sound_store_is_its_dump_with_no_losses() {
    let scratch = used();
    let files = Files::of(&scratch);
    assert_eq!(files.problems(), "");
    for dir in [&files.write(), &scratch.dir] {
        let salvage = Admin::new(dir).salvage().unwrap();
        assert_eq!(salvage.losses(), [""; 0]);
        assert_eq!(text(salvage.snapshot(), &DumpOptions::new()).unwrap(), dump(&scratch));
    }
}

#[test]
fn one_bad_row_costs_that_row_alone_and_is_named() {
    let scratch = used();
    let (mut files, mut expected) = (Files::of(&scratch), offsets(&scratch));
    flip_after(&mut files.state, &name(200));
    assert!(files.problems().contains("state.redb fails its checks"));
    let (new, losses) = files.salvage();
    expected.remove(&name(201));
    let mut saved = offsets(&new);
    // The journal's earlier frames may still hold it.
    assert!(saved.remove(&name(201)) <= Some(Some(300)));
    assert_eq!(saved, expected);
    assert!(losses.contains("split-0200") && losses.contains("split-0202"), "{losses}");
}

#[test]
fn a_split_that_comes_from_an_old_copy_has_no_acked_ranges() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("held").unwrap();
    let commit = Commit::new().advance(&lease, Position::Offset(7)).acked(&lease, ranges());
    scratch.source.commit(Commit::new().heartbeat()).unwrap();
    scratch.source.commit(commit).unwrap();
    // The fold leaves the ranges in a frame of the pass before, and takes the reset with it.
    scratch
        .source
        .reset(Reset::new("").set("held", Position::Offset(0)).remove_prefix(""))
        .unwrap();

    let (saved, losses) = Files { state: None, ..Files::of(&scratch) }.salvage();
    assert!(losses.contains("\"held\" of \"s\" is from a copy"), "{losses}");
    assert_eq!(saved.split("held").position(), Some(&Position::Offset(7)));
    assert_eq!(saved.split("held").acked(), []);
}

#[test]
fn a_lost_header_costs_nothing() {
    let scratch = used();
    let mut files = Files::of(&scratch);
    files.state.as_mut().unwrap()[..BLOCK].fill(0);
    files.journal.as_mut().unwrap()[..BLOCK].fill(0);
    assert_ne!(files.problems(), "");
    let (new, _) = files.salvage();
    assert_eq!(new.source.splits().unwrap(), scratch.source.splits().unwrap());
}

#[test]
fn whichever_page_is_lost_no_split_is_wrong_without_a_warning() {
    let scratch = used();
    let (sound, truth) = (Files::of(&scratch), offsets(&scratch));
    let pages = sound.state.as_ref().unwrap().chunks(BLOCK).enumerate();
    let (mut tried, mut hurt) = (0, 0);
    for (page, _) in pages.filter(|(_, bytes)| bytes.iter().any(|byte| *byte != 0)) {
        let mut files = sound.clone();
        files.state.as_mut().unwrap()[page * BLOCK..][..BLOCK].fill(0xa5);
        let (new, losses) = files.salvage();
        let saved = offsets(&new);
        for (split, offset) in saved.iter().filter(|(split, offset)| truth[*split] != **offset) {
            assert!(losses.contains(split.as_str()), "page {page}: {split} in {losses}");
            // Only the rewind can be lost in a way that leaves an old copy ahead.
            assert!(*offset < truth[split] || *split == name(7), "page {page}: {split}");
        }
        assert!(saved == truth || !losses.is_empty(), "page {page}");
        assert!(saved.len() as u64 > SPLITS * 3 / 4, "page {page}: {}", saved.len());
        assert!(new.source.info().unwrap().unwrap().is_started(), "page {page}");
        (tried, hurt) = (tried + 1, hurt + usize::from(saved != truth));
    }
    assert!(hurt > 0 && hurt < tried, "{hurt} of {tried}");
}

#[test]
fn a_bad_frame_costs_its_own_commits_alone() {
    let scratch = used();
    let (mut files, mut expected) = (Files::of(&scratch), offsets(&scratch));
    files.journal.as_mut().unwrap()[2 * BLOCK + 45] ^= 1;
    assert!(files.problems().contains("bad frame at byte 8192"));
    let (new, losses) = files.salvage();
    expected.insert(name(1), Some(300));
    assert_eq!(offsets(&new), expected);
    assert!(losses.contains("can't be trusted"), "{losses}");
}

#[test]
fn without_the_journal_the_last_fold_is_saved() {
    let scratch = used();
    let (files, mut expected) = (Files { journal: None, ..Files::of(&scratch) }, offsets(&scratch));
    assert_eq!(files.problems(), "journal is missing");
    let (new, losses) = files.salvage();
    expected.extend((0..4).map(|n| (name(n), Some(300))));
    assert_eq!(offsets(&new), expected);
    assert!(losses.starts_with("journal is missing") && losses.ends_with("splits may be behind"));
}

#[test]
fn without_state_redb_the_journals_good_frames_are_told_from_its_bad_ones() {
    let mut files = Files { state: None, ..Files::of(&used()) };
    assert_eq!(files.problems(), "state.redb is missing");
    flip_after(&mut files.journal, &format!("{}\0\u{1}", name(1)));
    let (new, losses) = files.salvage();
    assert_eq!(offsets(&new), [0, 2, 3].map(|n| (name(n), Some(400))).into());
    assert!(losses.contains("may lack lineage and identity"), "{losses}");
}

#[test]
fn verify_of_a_running_store_reads_the_disk_and_not_the_cache() {
    let scratch = used();
    let admin = Admin::new(&scratch.dir);
    assert_eq!(admin.verify().unwrap().splits(), SPLITS + 1);
    scratch.commit(&name(0), "500");
    let mut state = Files::of(&scratch).state;
    flip_after(&mut state, &name(200));
    fs::write(scratch.dir.path().join("state.redb"), state.unwrap()).unwrap();
    assert!(admin.verify().unwrap().into_result().is_err());
}

#[test]
fn a_journal_that_cannot_be_read_is_a_loss_and_the_last_fold_is_still_saved() {
    let dir = Files { journal: None, ..Files::of(&used()) }.write();
    std::os::unix::fs::symlink("journal", dir.path().join("journal")).unwrap();
    let salvage = Admin::new(&dir).salvage().unwrap();
    assert!(salvage.losses()[0].contains("can't"), "{:?}", salvage.losses());
    assert!(text(salvage.snapshot(), &DumpOptions::new()).unwrap().contains(&name(SPLITS - 1)));
}
