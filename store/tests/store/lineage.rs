use std::time::Duration;

use leftoff_store::Inherit::{Continue, Fresh};
use leftoff_store::Status::{Active, Deleted, Waiting};
use leftoff_store::{Change, Checkpoint, Commit, ErrorKind, Phase, SplitId};

use crate::support::{Scratch, at};

const NONE: [&str; 0] = [];

fn gc(scratch: &Scratch, older_than: Duration) -> Vec<String> {
    let done = scratch.store.change(Change::gc(older_than)).unwrap();
    let dropped = done.changes().iter().filter(|change| change.after().is_none());
    dropped.map(|change| change.split().to_string()).collect()
}

#[test]
fn child_inherits_the_whole_checkpoint_whether_its_parent_is_deleted_before_or_after() {
    let parent = Checkpoint::new(at("at:3.1200")).with_identity("table").with_detail("term");
    for delete_first in [true, false] {
        let mut scratch = Scratch::new();
        scratch.source.acquire("T").unwrap().commit(parent.clone()).unwrap();
        for deletes in [delete_first, !delete_first] {
            match deletes {
                true => scratch.source.delete("T").unwrap(),
                false => scratch.source.split("T", ["t1", "t2"], Continue).unwrap(),
            }
            scratch = scratch.crash();
        }
        for child in ["t1", "t2"] {
            assert_eq!(scratch.source.acquire(child).unwrap().checkpoint().as_ref(), Some(&parent));
        }
    }
}

#[test]
fn child_waits_and_inherits_the_final_checkpoint_through_unread_generations() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("a").unwrap();
    lease.commit(at("1")).unwrap();
    let lineage = Commit::new().lineage(["a"], ["b"], Continue).lineage(["b"], ["c"], Continue);
    scratch.source.commit(lineage.delete(["b"], "")).unwrap();
    scratch.expect("c", Waiting, None);
    scratch.refused(ErrorKind::NotActive, || scratch.source.acquire("c"));
    scratch.source.commit(Commit::new().advance(&lease, at("9")).finish(&lease)).unwrap();
    scratch.expect("c", Active, Some("9"));
}

#[test]
fn merge_waits_for_every_parent_and_takes_the_lowest() {
    let scratch = Scratch::new();
    scratch.commit("a", "at:3.1200");
    scratch.commit("b", "at:3.99");
    scratch.source.acquire("unread").unwrap();
    scratch.source.merge(["a", "b"], "ab", Continue).unwrap();
    scratch.source.merge(["a", "unread"], "from the start", Continue).unwrap();
    scratch.source.delete("a").unwrap();
    scratch.expect("ab", Waiting, None);
    scratch.store.change(Change::delete("s", ["b", "unread"])).unwrap();
    scratch.expect("ab", Active, Some("at:3.99"));
    scratch.expect("from the start", Active, Some("beginning"));
}

#[test]
fn fresh_child_takes_the_phase_and_starts_at_its_beginning_or_where_it_is_told() {
    let scratch = Scratch::new();
    let snapshot = Checkpoint::new(at("7")).with_phase(Phase::Snapshot);
    scratch.source.acquire("a").unwrap().commit(snapshot.clone()).unwrap();
    let commit =
        Commit::new().lineage(["a"], ["b"], Fresh).child_at(["a"], "c", Fresh, at("3").into());
    scratch.source.commit(commit.delete(["a"], "")).unwrap();
    assert_eq!(scratch.split("b").checkpoint(), Some(&snapshot.moved_to(at("beginning"))));
    scratch.expect("c", Active, Some("3"));
}

#[test]
fn recording_a_split_again_never_moves_a_child_or_ends_its_lease() {
    let scratch = Scratch::new();
    scratch.commit("T", "5");
    scratch
        .source
        .commit(Commit::new().delete(["T"], "").lineage(["T"], ["t1"], Continue))
        .unwrap();
    let lease = scratch.source.acquire("t1").unwrap();
    lease.commit(at("8")).unwrap();
    scratch.source.split("T", ["t1", "t2"], Continue).unwrap();
    scratch.expect("t1", Active, Some("8"));
    scratch.expect("t2", Active, Some("5"));
    assert_eq!(lease.ended(), None);
}

#[test]
fn bad_lineage_is_a_typed_error_that_changes_nothing() {
    let scratch = Scratch::new();
    let source = &scratch.source;
    scratch.commit("a", "5");
    scratch.commit("x", "5");
    source.split("a", ["b"], Continue).unwrap();
    source.split("b", ["c"], Continue).unwrap();
    scratch.refused(ErrorKind::UnknownParent, || source.merge(["a", "nobody"], "new", Continue));
    scratch.refused(ErrorKind::Cycle, || source.split("a", ["new", "a"], Continue));
    scratch.refused(ErrorKind::Cycle, || source.split("new", ["new"], Continue));
    scratch.refused(ErrorKind::Cycle, || source.split("c", ["a"], Continue));
    scratch.refused(ErrorKind::OtherParents, || source.split("x", ["b"], Continue));
    scratch.refused(ErrorKind::OtherParents, || source.split("a", ["b"], Fresh));
    scratch.refused(ErrorKind::OtherParents, || source.split("a", ["x"], Continue));
    scratch.refused(ErrorKind::InvalidInput, || source.merge(NONE, "new", Continue));
}

#[test]
fn parents_in_different_phases_or_of_different_kinds_are_refused() {
    let snapshot = Checkpoint::new(at("7")).with_phase(Phase::Snapshot);
    for other in [snapshot, at("at:7").into()] {
        let scratch = Scratch::new();
        scratch.commit("a", "5");
        scratch.source.acquire("b").unwrap().commit(other).unwrap();
        scratch.store.change(Change::delete_all("s")).unwrap();
        scratch
            .refused(ErrorKind::MixedParents, || scratch.source.merge(["a", "b"], "c", Continue));
    }
}

#[test]
fn finished_or_deleted_split_is_never_taken_for_a_new_one() {
    let scratch = Scratch::new();
    scratch.commit("T", "5");
    scratch.source.commit(Commit::new().delete(["T"], "").add("T", Some(at("0").into()))).unwrap();
    scratch.expect("T", Deleted, Some("5"));
    scratch.refused(ErrorKind::NotActive, || scratch.source.acquire("T"));
    scratch.source.split("T", ["t1"], Continue).unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), ["T"]);
    scratch.refused(ErrorKind::NotActive, || scratch.source.acquire("T"));
}

#[test]
fn gc_between_a_deletion_and_the_news_of_the_split_keeps_the_inheritance() {
    let scratch = Scratch::new();
    scratch.commit("T", "at:3.1200");
    scratch.source.delete("T").unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), NONE);
    scratch.source.commit(Commit::new().listing(["t1"], ["T"])).unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), NONE);
    scratch.source.split("T", ["t1"], Continue).unwrap();
    scratch.expect("t1", Active, Some("at:3.1200"));
    assert_eq!(gc(&scratch, Duration::from_secs(3600)), NONE);
    assert_eq!(gc(&scratch, Duration::ZERO), ["T"]);
}

#[test]
fn gc_keeps_a_tombstone_until_a_later_listing_omits_it() {
    let scratch = Scratch::new();
    scratch.commit("T", "5");
    scratch.source.commit(Commit::new().listing(NONE, NONE).delete(["T"], "")).unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), NONE);
    scratch.source.commit(Commit::new().listing(["T"], NONE)).unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), NONE);
    scratch.source.commit(Commit::new().listing(NONE, NONE)).unwrap();
    assert_eq!(gc(&scratch, Duration::ZERO), ["T"]);
}

#[test]
fn a_chain_of_10_000_generations_inherits_resets_and_is_collected() {
    let scratch = Scratch::new();
    scratch.commit("0", "42");
    let name = |generation: u32| SplitId::from(generation.to_string());
    let link = |commit: Commit, n| commit.lineage([name(n - 1)], [name(n)], Continue);
    scratch
        .source
        .commit((1..=10_000).fold(Commit::new(), link).delete((1..10_000).map(name), ""))
        .unwrap();
    scratch.expect("10000", Waiting, None);
    scratch.source.delete("0").unwrap();
    scratch.expect("10000", Active, Some("42"));
    scratch.refused(ErrorKind::Cycle, || scratch.source.split("10000", ["0"], Continue));

    scratch.source.reset(leftoff_store::Reset::new("").set("0", at("7"))).unwrap();
    scratch.expect("10000", Waiting, None);
    scratch.source.delete("0").unwrap();
    let scratch = scratch.crash();
    assert_eq!(gc(&scratch, Duration::ZERO).len(), 10_000);
    scratch.expect("10000", Active, Some("7"));
}

#[test]
fn a_parent_of_10_000_children_hands_each_its_checkpoint() {
    let scratch = Scratch::new();
    scratch.commit("T", "42");
    scratch.source.split("T", (0..10_000).map(|n| n.to_string()), Continue).unwrap();
    scratch.source.delete("T").unwrap();
    let splits = scratch.crash().source.splits().unwrap();
    let heirs = splits.iter().filter(|s| s.status() == Active && s.position() == Some(&at("42")));
    assert_eq!(heirs.count(), 10_000);
}
