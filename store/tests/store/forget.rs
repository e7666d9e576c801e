//! Forgetting a whole source, and taking that back.

use leftoff_store::dump::DumpOptions;
use leftoff_store::{
    Admin, Change, Commit, ErrorKind, HistoryKind, Inherit, Position, Reset, Status, Store,
};

use crate::dump::{content, dump, text};
use crate::history::history;
use crate::state::state;
use crate::support::{Scratch, at};

/// The source `s` with a split of each status, and `s2` beside it. No lease is held.
fn used() -> Scratch {
    let scratch = Scratch::new();
    let source = &scratch.source;
    scratch.commit("T", "5");
    source.split("T", ["t1", "t2"], Inherit::Continue).unwrap();
    source.merge(["t1", "t2"], "merged", Inherit::Continue).unwrap();
    source.delete("T").unwrap();
    source.commit(Commit::new().finish(&source.acquire("t1").unwrap())).unwrap();
    scratch.commit("t2", "9");
    source.commit(Commit::new().put("count", "9").url("gen:").started().heartbeat()).unwrap();
    let neighbour = Commit::new().add("T", Some(at("1").into())).put("count", "1");
    scratch.store.source("s2").unwrap().commit(neighbour).unwrap();
    scratch
}

fn forget(scratch: &Scratch) -> u64 {
    scratch.store.change(Change::forget("s")).unwrap().history_id().unwrap()
}

fn sources(scratch: &Scratch) -> Vec<String> {
    let snapshot = scratch.store.snapshot().unwrap();
    assert_eq!(snapshot.verify().unwrap().problems(), [""; 0]);
    snapshot.sources().unwrap().iter().map(|info| info.name().into()).collect()
}

/// A dump's sources, splits and state, less the times and the count that never goes back.
fn timeless(dump: &str) -> Vec<serde_json::Value> {
    let record = |line: &&str| {
        let mut record: serde_json::Map<_, _> = serde_json::from_str(line).unwrap();
        record.retain(|field, _| field != "updated" && field != "dropped");
        record.into()
    };
    content(dump).iter().map(record).collect()
}

#[test]
fn a_forgotten_source_leaves_only_its_history_and_its_name_starts_afresh() {
    let scratch = used();
    let plan = scratch.store.plan(Change::forget("s").reason("retired")).unwrap();
    assert_eq!((plan.changes().len(), plan.state_changes()), (4, 1));
    assert!(plan.changes().iter().all(|change| change.after().is_none()));
    assert_eq!(sources(&scratch), ["s", "s2"]);

    Admin::new(&scratch.dir).apply(&plan).unwrap();
    let scratch = scratch.crash();
    assert_eq!(sources(&scratch), ["s2"]);
    assert_eq!(state(&scratch.store.source("s2").unwrap()), "count=1");
    let entry = history(&scratch).pop().unwrap();
    assert_eq!((entry.kind(), entry.reason()), (HistoryKind::Forget, "retired"));
    assert!(dump(&scratch).contains(r#""source":"s","kind":"forget""#));

    assert_eq!(scratch.source.acquire("T").unwrap().checkpoint(), None);
    let info = scratch.source.info().unwrap().unwrap();
    assert_eq!((info.url(), info.is_started(), &*state(&scratch.source)), (None, false, ""));
    assert_eq!(scratch.source.children("T").unwrap(), [""; 0]);
    let (splits, dropped) = scratch.source.splits_and_dropped().unwrap();
    assert_eq!((splits.len(), dropped), (1, 4));
}

#[test]
fn an_undo_brings_a_forgotten_source_back_whole() {
    let scratch = used();
    let (before, id) = (dump(&scratch), forget(&scratch));
    let scratch = scratch.crash();
    scratch.store.change(Change::undo(id)).unwrap();
    assert_eq!(timeless(&dump(&scratch)), timeless(&before));
    assert_eq!(sources(&scratch), ["s", "s2"]);
}

#[test]
fn a_source_with_nothing_but_a_name_is_forgotten_and_brought_back() {
    let scratch = Scratch::new();
    scratch.source.commit(Commit::new().heartbeat()).unwrap();
    let id = forget(&scratch);
    assert_eq!(sources(&scratch), [""; 0]);
    scratch.refused(ErrorKind::NotFound, || scratch.store.change(Change::forget("s")));
    scratch.store.change(Change::undo(id)).unwrap();
    assert_eq!(sources(&scratch), ["s"]);
}

#[test]
fn a_source_is_not_forgotten_while_it_is_leased_or_watched() {
    let scratch = used();
    let plan = scratch.store.plan(Change::forget("s")).unwrap();
    let is_refused = || {
        scratch.refused(ErrorKind::InvalidInput, || scratch.store.apply(&plan));
        scratch.refused(ErrorKind::InvalidInput, || Admin::new(&scratch.dir).apply(&plan));
    };
    for split in ["t2", "new"] {
        let lease = scratch.source.acquire(split).unwrap();
        is_refused();
        lease.commit(at("10")).unwrap();
        is_refused();
    }
    let watch = scratch.source.watch(|_| {});
    is_refused();
    drop(watch);

    let neighbour = scratch.store.source("s2").unwrap();
    let (lease, _watch) = (neighbour.acquire("T").unwrap(), neighbour.watch(|_| {}));
    scratch.store.apply(&plan).unwrap();
    lease.commit(at("2")).unwrap();
    assert_eq!(sources(&scratch), ["s2"]);
}

#[test]
fn a_plan_to_forget_goes_stale_by_a_reset() {
    let scratch = used();
    let plan = scratch.store.plan(Change::forget("s")).unwrap();
    scratch.source.reset(Reset::new("").set("t2", at("6"))).unwrap();
    scratch.refused(ErrorKind::StalePlan, || scratch.store.apply(&plan));
}

#[test]
fn no_undo_brings_back_part_of_a_forgotten_source_or_mixes_it_with_a_new_one() {
    let scratch = used();
    let (deletion, first) = (history(&scratch)[0].id(), forget(&scratch));
    scratch.refused(ErrorKind::NotFound, || scratch.store.change(Change::undo(deletion)));
    for new in [Commit::new().add("new", None), Commit::new().put("k", ""), Commit::new().url("x:")]
    {
        scratch.source.commit(new).unwrap();
        scratch.refused(ErrorKind::InvalidInput, || scratch.store.change(Change::undo(first)));
        forget(&scratch);
    }
    scratch.store.change(Change::undo(first)).unwrap();
    scratch.expect("t2", Status::Active, Some("9"));
}

#[test]
fn salvage_does_not_bring_a_forgotten_source_back() {
    let scratch = used();
    forget(&scratch);
    let salvage = Admin::new(&scratch.dir).salvage().unwrap();
    assert_eq!(text(salvage.snapshot(), &DumpOptions::new()).unwrap(), dump(&scratch));
}

#[test]
fn an_entry_of_a_forgotten_source_is_not_undone_onto_a_new_one_of_its_name() {
    let store = Store::in_memory().unwrap();
    let source = store.source("orders").unwrap();
    let read_to = |offset| source.acquire("a").unwrap().commit(Position::Offset(offset)).unwrap();
    let change = |change| store.change(change).unwrap().history_id().unwrap();
    read_to(900);
    let reset = change(Change::reset("orders", Reset::new("test").set("a", Position::Offset(0))));
    change(Change::undo(change(Change::forget("orders"))));
    store.plan(Change::undo(reset)).unwrap();

    change(Change::forget("orders"));
    read_to(5);
    let refusal = store.change(Change::undo(reset)).unwrap_err();
    assert!(refusal.to_string().contains("an earlier source"), "{refusal}");
    assert_eq!(source.find("a").unwrap().unwrap().position(), Some(&Position::Offset(5)));
}

#[test]
fn an_undo_never_makes_a_split_its_own_ancestor() {
    let store = Store::in_memory().unwrap();
    let source = store.source("orders").unwrap();
    let split = |parent: &str, child: &str| {
        source.acquire(parent).unwrap().commit(Position::Offset(7)).unwrap();
        source.split(parent, [child], Inherit::Continue).unwrap();
    };
    split("a", "b");
    let deletion = store.change(Change::delete("orders", ["b"])).unwrap().history_id().unwrap();
    source.delete("a").unwrap();
    source.commit(Commit::new().listing([""; 0], [""; 0]).keep_tombstones(0)).unwrap();
    assert!(source.splits().unwrap().is_empty());
    split("b", "a");
    assert_eq!(store.change(Change::undo(deletion)).unwrap_err().kind(), ErrorKind::Cycle);
}
