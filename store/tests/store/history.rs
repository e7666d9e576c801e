//! Possible gaps, and the bounds of the history.

use leftoff_store::{Change, Checkpoint, Commit, HistoryEntry, HistoryKind, Reset, Status, limits};

use crate::dump::dump;
use crate::support::{Scratch, at};

const MOST: usize = limits::HISTORY_ENTRIES as usize;

pub fn history(scratch: &Scratch) -> Vec<HistoryEntry> {
    scratch.store.snapshot().unwrap().history().map(Result::unwrap).collect()
}

/// Records this many skips, gaps, possible gaps and deletions, as a consumer does.
pub fn flood(scratch: &Scratch, entries: usize) {
    let lease = scratch.source.acquire("noisy").unwrap();
    let record = |commit: Commit, n: usize| match n % 4 {
        0 => commit.skip(&lease, at("1").into(), "poison"),
        1 => commit.gap(&lease, at("1").into(), "expired"),
        2 => commit.possible_gap(&lease, at("1").into(), "rotated away"),
        _ => commit.add(n.to_string(), None).delete([n.to_string()], "done with"),
    };
    scratch.source.commit((0..entries).fold(Commit::new(), record)).unwrap();
}

#[test]
fn a_possible_gap_is_recorded_though_the_split_stays_and_is_no_reset() {
    let scratch = Scratch::new();
    let (lease, next) = (scratch.source.acquire("0").unwrap(), Checkpoint::new(at("100")));
    lease.commit(next.clone()).unwrap();
    scratch.source.commit(Commit::new().possible_gap(&lease, next.clone(), "it left")).unwrap();
    assert_eq!(lease.ended(), None);
    let scratch = scratch.crash();
    assert_eq!(scratch.split("0").checkpoint(), Some(&next));
    let [entry] = &history(&scratch)[..] else { panic!("expected one entry") };
    assert_eq!((entry.kind(), entry.reason()), (HistoryKind::PossibleGap, "it left"));
    assert!(dump(&scratch).contains(r#""kind":"possible-gap""#));
}

#[test]
fn nothing_that_a_consumer_records_costs_an_operator_an_undo() {
    let scratch = Scratch::new();
    ["reset", "deleted"].iter().for_each(|split| scratch.commit(split, "50"));
    let reset = scratch.source.reset(Reset::new("").set("reset", at("7"))).unwrap();
    let delete = scratch.store.change(Change::delete("s", ["deleted"])).unwrap();
    flood(&scratch, 4 * MOST + 8);

    let scratch = scratch.crash();
    let ids = Vec::from_iter(history(&scratch).iter().map(|entry| entry.id() as usize));
    assert_eq!(ids, Vec::from_iter((1..=2).chain(3 * MOST + 11..=4 * MOST + 10)));
    for (plan, split) in [(reset, "reset"), (delete, "deleted")] {
        scratch.store.change(Change::undo(plan.history_id().unwrap())).unwrap();
        scratch.expect(split, Status::Active, Some("50"));
    }
    scratch.store.snapshot().unwrap().verify().unwrap().into_result().unwrap();
}

#[test]
fn resets_never_push_a_gap_out_of_the_history() {
    let scratch = Scratch::new();
    flood(&scratch, 3);
    (0..=MOST).for_each(|_| drop(scratch.source.reset(Reset::new("").set("0", at("7"))).unwrap()));
    let ids = Vec::from_iter(history(&scratch).iter().map(|entry| entry.id() as usize));
    assert_eq!(ids, Vec::from_iter((1..=3).chain(5..=MOST + 4)));
}

#[test]
fn a_split_that_is_gone_becomes_a_tombstone_with_no_entry() {
    let scratch = Scratch::new();
    scratch.commit("0", "50");
    scratch.source.commit(Commit::new().gone(["0"])).unwrap();
    scratch.expect("0", Status::Deleted, Some("50"));
    assert_eq!(history(&scratch), []);
}
