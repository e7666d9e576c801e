//! Keeping only the newest tombstones, and counting the splits that were dropped.

use std::time::Duration;

use leftoff_store::dump::RestoreOptions;
use leftoff_store::{Admin, Change, Commit, Inherit, Reset, Timestamp};

use crate::dump::{dump, restore};
use crate::history::history;
use crate::support::{Scratch, at};

/// Makes tombstones, each in a later millisecond than the one before.
fn bury(scratch: &Scratch, splits: &[&str]) {
    for split in splits {
        scratch.source.commit(Commit::new().add(*split, None).gone([*split])).unwrap();
        let deleted_ms = scratch.split(split).updated().as_millisecond();
        while Timestamp::now().as_millisecond() <= deleted_ms {
            std::thread::yield_now();
        }
    }
}

fn list(scratch: &Scratch, splits: &[&str], keep: usize) {
    let commit = Commit::new().listing(splits.iter().copied(), [""; 0]).keep_tombstones(keep);
    scratch.source.commit(commit).unwrap();
}

#[track_caller]
fn expect(scratch: &Scratch, names: &[&str], dropped: u64) {
    let (splits, count) = scratch.source.splits_and_dropped().unwrap();
    let found = Vec::from_iter(splits.iter().map(|split| split.id().as_str()));
    assert_eq!((&found[..], count), (names, dropped));
}

#[test]
fn the_newest_tombstones_stay_beside_those_that_are_listed() {
    let scratch = Scratch::new();
    bury(&scratch, &["listed", "z", "a", "y", "b"]);
    list(&scratch, &["listed"], 2);
    expect(&scratch.crash(), &["b", "listed", "y"], 2);
}

#[test]
fn a_tombstone_stays_while_a_child_has_yet_to_inherit_from_it() {
    let scratch = Scratch::new();
    scratch.commit("other", "5");
    bury(&scratch, &["parent"]);
    scratch.source.merge(["other", "parent"], "child", Inherit::Continue).unwrap();
    list(&scratch, &[], 0);
    expect(&scratch, &["child", "other", "parent"], 0);
    scratch.source.commit(Commit::new().gone(["other"])).unwrap();
    list(&scratch, &[], 0);
    expect(&scratch, &["child"], 2);
    assert_eq!(history(&scratch), []);
}

#[test]
fn a_reset_can_be_undone_after_its_split_was_dropped() {
    let scratch = Scratch::new();
    scratch.commit("a", "50");
    let reset = scratch.source.reset(Reset::new("").set("a", at("7"))).unwrap();
    bury(&scratch, &["a"]);
    list(&scratch, &[], 0);
    scratch.store.change(Change::undo(reset.history_id().unwrap())).unwrap();
    assert_eq!(scratch.split("a").position(), Some(&at("50")));
}

#[test]
fn gc_an_undo_and_a_restore_count_what_they_remove_and_none_takes_the_count_back() {
    let scratch = Scratch::new();
    scratch.commit("stays", "1");
    let before_all = dump(&scratch);
    bury(&scratch, &["old"]);
    list(&scratch, &[], 9);
    scratch.store.change(Change::gc(Duration::ZERO)).unwrap();
    expect(&scratch, &["stays"], 1);

    let added = scratch.source.reset(Reset::new("").set("added", at("7"))).unwrap();
    scratch.store.change(Change::undo(added.history_id().unwrap())).unwrap();
    expect(&scratch, &["stays"], 2);

    scratch.commit("later", "1");
    let restored = restore(&scratch, &before_all, RestoreOptions::new().replace(true)).unwrap();
    expect(&scratch, &["stays"], 3);
    scratch.store.change(Change::undo(restored[0].history_id().unwrap())).unwrap();
    expect(&scratch, &["later", "stays"], 3);
}

#[test]
fn the_count_survives_a_dump_and_a_restore_through_the_socket_too() {
    let old = Scratch::new();
    bury(&old, &["a", "b", "c"]);
    list(&old, &[], 1);
    let (file, direct, served) = (dump(&old), Scratch::new(), Scratch::new());
    restore(&direct, &file, RestoreOptions::new()).unwrap();
    let admin = Admin::new(&served.dir);
    admin.restore(&RestoreOptions::new().read(file.as_bytes()).unwrap()).unwrap();
    assert_eq!(admin.snapshot().unwrap().dropped("s").unwrap(), 2);
    [direct, served].iter().for_each(|new| expect(new, &["c"], 2));

    old.store.close().unwrap();
    assert_eq!(Admin::new(&old.dir).salvage().unwrap().snapshot().dropped("s").unwrap(), 2);
}
