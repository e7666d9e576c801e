use leftoff_store::Inherit::Continue;
use leftoff_store::Status::{Active, Deleted, Finished, Waiting};
use leftoff_store::{
    Change, Checkpoint, Commit, ErrorKind, HistoryEntry, HistoryKind, Reset, Result, limits,
};

use crate::support::{Scratch, at};

fn reset(split: &str, position: &str) -> Change {
    Change::reset("s", Reset::new("why").set(split, at(position)))
}

fn history(scratch: &Scratch) -> Vec<HistoryEntry> {
    scratch.store.snapshot().unwrap().history().collect::<Result<_>>().unwrap()
}

fn finish(scratch: &Scratch, split: &str, position: &str) {
    let lease = scratch.source.acquire(split).unwrap();
    scratch.source.commit(Commit::new().advance(&lease, at(position)).finish(&lease)).unwrap();
}

#[test]
fn reset_merges_and_clears_nothing() {
    let scratch = Scratch::new();
    scratch.commit("0", "100");
    let other = scratch.source.acquire("1").unwrap();
    let commit = Commit::new().advance(&other, at("7")).put("rows", "107");
    scratch.source.commit(commit.lineage(["1"], ["child"], Continue)).unwrap();
    let untouched = ["1", "child"].map(|split| scratch.split(split));

    scratch.source.reset(Reset::new("expired").set("0", at("500")).set("new", at("3"))).unwrap();
    assert_eq!(other.ended(), None);
    let scratch = scratch.crash();
    scratch.expect("0", Active, Some("500"));
    scratch.expect("new", Active, Some("3"));
    assert_eq!(["1", "child"].map(|split| scratch.split(split)), untouched);
    assert_eq!(scratch.source.get("rows").unwrap().unwrap(), b"107");
}

#[test]
fn a_plan_changes_nothing_and_goes_stale_by_a_reset_but_not_by_progress() {
    let scratch = Scratch::new();
    scratch.commit("0", "100");
    let plan = scratch.store.plan(reset("0", "40")).unwrap();
    assert_eq!(plan.changes()[0].distance(), Some(-60));
    scratch.expect("0", Active, Some("100"));
    scratch.commit("0", "110");
    assert_eq!(scratch.store.apply(&plan).unwrap().changes()[0].distance(), Some(-70));
    scratch.refused(ErrorKind::StalePlan, || scratch.store.apply(&plan));
}

#[test]
fn reset_reactivates_a_parent_and_only_its_unread_descendants_wait_again() {
    let scratch = Scratch::new();
    finish(&scratch, "T", "10");
    scratch.source.split("T", ["read", "unread"], Continue).unwrap();
    scratch.commit("read", "15");
    let done = scratch.store.change(reset("T", "2")).unwrap();
    assert_eq!(done.already_read(), ["read"]);
    scratch.expect("read", Active, Some("15"));
    scratch.expect("unread", Waiting, None);
    finish(&scratch, "T", "12");
    scratch.expect("unread", Active, Some("12"));
}

#[test]
fn a_position_that_a_reset_gave_a_child_wins_over_inheritance() {
    let scratch = Scratch::new();
    scratch.commit("T", "10");
    scratch.source.split("T", ["t1"], Continue).unwrap();
    scratch.store.change(reset("t1", "77")).unwrap();
    scratch.expect("t1", Waiting, Some("77"));
    finish(&scratch, "T", "20");
    scratch.expect("t1", Active, Some("77"));
}

#[test]
fn undo_puts_back_status_identity_and_absence_as_a_new_entry() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("T").unwrap();
    let old = Checkpoint::new(at("10")).with_identity("old topic");
    scratch.source.commit(Commit::new().advance(&lease, old.clone()).finish(&lease)).unwrap();
    scratch.source.split("T", ["t1"], Continue).unwrap();
    let new = Checkpoint::new(at("0")).with_identity("new topic");
    let done =
        scratch.source.reset(Reset::new("replaced").set("T", new).set("added", at("1"))).unwrap();

    scratch.store.change(Change::undo(done.history_id().unwrap()).by("operator")).unwrap();
    let scratch = scratch.crash();
    scratch.expect("T", Finished, Some("10"));
    assert_eq!(scratch.split("T").checkpoint(), Some(&old.with_resets(2)));
    scratch.expect("t1", Active, Some("10"));
    assert_eq!(scratch.source.find("added").unwrap(), None);
    let [first, second] = &history(&scratch)[..] else { panic!("two entries were made") };
    assert_eq!((first.kind(), first.reason()), (HistoryKind::Reset, "replaced"));
    assert_eq!((second.kind(), second.who()), (HistoryKind::Undo, "operator"));
}

#[test]
fn undo_of_a_deletion_makes_the_children_wait_again() {
    let scratch = Scratch::new();
    scratch.commit("T", "10");
    let deleted = scratch.store.change(Change::delete("s", ["T"])).unwrap();
    scratch.source.split("T", ["t1"], Continue).unwrap();
    scratch.expect("T", Deleted, Some("10"));
    scratch.store.change(Change::undo(deleted.history_id().unwrap())).unwrap();
    scratch.expect("T", Active, Some("10"));
    scratch.expect("t1", Waiting, None);
}

#[test]
fn undo_never_sends_a_child_to_the_beginning_because_gc_dropped_its_parent() {
    let scratch = Scratch::new();
    scratch.commit("T", "at:3.1200");
    scratch.source.split("T", ["t1"], Continue).unwrap();
    let moved = scratch.store.change(reset("t1", "at:3.1300")).unwrap().history_id().unwrap();
    let deleted = scratch.store.change(Change::delete("s", ["T"])).unwrap().history_id().unwrap();
    scratch.store.change(Change::gc(std::time::Duration::ZERO)).unwrap();
    scratch.refused(ErrorKind::InvalidInput, || scratch.store.change(Change::undo(moved)));

    scratch.store.change(Change::undo(deleted)).unwrap();
    scratch.store.change(Change::undo(moved)).unwrap();
    scratch.source.delete("T").unwrap();
    scratch.expect("t1", Active, Some("at:3.1200"));
}

#[test]
fn history_keeps_its_newest_entries_and_never_reuses_an_id() {
    let scratch = Scratch::new();
    let made = limits::HISTORY_ENTRIES + 5;
    (0..made).for_each(|n| drop(scratch.store.change(reset("0", &n.to_string())).unwrap()));
    let scratch = scratch.reopen();
    let ids = Vec::from_iter(history(&scratch).iter().map(HistoryEntry::id));
    assert_eq!(ids, Vec::from_iter(6..=made));
    scratch.refused(ErrorKind::NotFound, || scratch.store.change(Change::undo(5)));
}

#[test]
fn a_gap_counts_as_a_reset_and_keeps_the_lease() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("0").unwrap();
    let commit = Commit::new().advance(&lease, at("100")).gap(&lease, at("500").into(), "expired");
    scratch.source.commit(commit).unwrap();
    lease.commit(at("501")).unwrap();
    let scratch = scratch.crash();
    assert_eq!(scratch.split("0").checkpoint(), Some(&Checkpoint::new(at("501")).with_resets(1)));
    let (snapshot, entry) = (scratch.store.snapshot().unwrap(), &history(&scratch)[0]);
    let change = snapshot.changes(entry).next().unwrap().unwrap();
    assert_eq!((entry.kind(), change.distance()), (HistoryKind::Gap, Some(400)));
}

#[test]
fn child_that_is_reset_to_inherit_takes_its_parents_next_final_checkpoint() {
    let scratch = Scratch::new();
    finish(&scratch, "T", "50");
    scratch.source.split("T", ["t1"], Continue).unwrap();
    scratch.source.reset(Reset::new("pins it").set("t1", at("70"))).unwrap();
    scratch.commit("t1", "90");

    scratch.source.reset(Reset::new("all over").set("T", at("0")).inherit("t1")).unwrap();
    scratch.expect("t1", Waiting, None);
    finish(&scratch, "T", "60");
    scratch.expect("t1", Active, Some("60"));
    scratch.refused(ErrorKind::InvalidInput, || scratch.source.reset(Reset::new("").inherit("T")));
}

#[test]
fn undo_does_not_activate_an_unread_child_whose_parent_was_reactivated_since() {
    let scratch = Scratch::new();
    finish(&scratch, "T", "10");
    scratch.source.split("T", ["t1"], Continue).unwrap();
    let of_the_child = scratch.store.change(reset("t1", "77")).unwrap();
    scratch.store.change(reset("T", "2")).unwrap();
    scratch.store.change(Change::undo(of_the_child.history_id().unwrap())).unwrap();
    scratch.expect("t1", Waiting, None);
    finish(&scratch, "T", "12");
    scratch.expect("t1", Active, Some("12"));
}

#[test]
fn a_plan_counts_its_changes_and_gives_each_with_its_source() {
    let scratch = Scratch::new();
    scratch.commit("a", "5");
    let reset = Reset::new("why").set("a", at("1")).set("b", at("2"));
    let plan = scratch.store.plan(Change::reset("s", reset)).unwrap();
    assert_eq!(plan.split_changes(), 2);
    let last = plan.split_change(1).unwrap();
    assert_eq!((last.source(), last.split().as_str()), ("s", "b"));
    assert!(plan.split_change(2).is_none());
}
