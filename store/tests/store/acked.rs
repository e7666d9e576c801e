//! Ranges that were acked beyond a checkpoint: what keeps them, and what drops them.

use std::sync::mpsc;

use leftoff_store::Position::{Offset, Token};
use leftoff_store::dump::{DumpOptions, RestoreOptions};
use leftoff_store::{
    AckedRange, Admin, Change, Commit, ErrorKind, Inherit, Lease, LeaseEnd, Reset, Status, limits,
};

use crate::dump::{dump, restore, text};
use crate::history::history;
use crate::support::{Scratch, at};

const SPLIT: &str = "orders:0";

/// Out of order, since the store must not sort them.
pub fn ranges() -> Vec<AckedRange> {
    vec![
        AckedRange::new(Offset(60), Offset(70), 10, u64::MAX),
        AckedRange::new(Offset(8), Offset(50), 42, 7),
    ]
}

/// A split that is at 7, with the ranges.
fn held() -> (Scratch, Lease) {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire(SPLIT).unwrap();
    scratch
        .source
        .commit(Commit::new().advance(&lease, Offset(7)).acked(&lease, ranges()))
        .unwrap();
    (scratch, lease)
}

#[test]
fn ranges_outlast_a_new_lease_a_crash_and_a_fold() {
    let (scratch, lease) = held();
    assert_eq!(lease.acked(), ranges());
    assert_eq!(scratch.source.acquire(SPLIT).unwrap().acked(), ranges());
    let scratch = scratch.crash();
    assert_eq!(scratch.split(SPLIT).acked(), ranges());
    let scratch = scratch.reopen();
    assert_eq!(scratch.source.acquire(SPLIT).unwrap().acked(), ranges());
    let through_the_socket = Admin::new(&scratch.dir).snapshot().unwrap();
    assert_eq!(through_the_socket.split("s", SPLIT).unwrap().acked(), ranges());
    through_the_socket.verify().unwrap().into_result().unwrap();
}

#[test]
fn a_split_with_no_checkpoint_can_have_ranges() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire(SPLIT).unwrap();
    scratch.source.commit(Commit::new().acked(&lease, ranges())).unwrap();
    let (scratch, new) = (scratch.crash(), Scratch::new());
    restore(&new, &dump(&scratch), RestoreOptions::new()).unwrap();
    assert_eq!((new.split(SPLIT).checkpoint(), new.split(SPLIT).acked()), (None, &ranges()[..]));
}

#[test]
fn setting_ranges_keeps_the_lease_and_tells_no_watcher() {
    let ((scratch, lease), (tell, told)) = (held(), mpsc::channel());
    let _watch = scratch.source.watch(move |splits| tell.send(splits.to_vec()).unwrap());
    scratch.source.commit(Commit::new().acked(&lease, ranges()[1..].to_vec())).unwrap();
    assert_eq!((lease.ended(), &lease.acked()[..]), (None, &ranges()[1..]));
    assert_eq!(told.try_recv().ok(), None);
}

#[test]
fn equal_ranges_write_nothing() {
    let (scratch, lease) = held();
    let journal = || std::fs::read(scratch.dir.path().join("journal")).unwrap();
    let before = journal();
    scratch
        .source
        .commit(Commit::new().advance(&lease, Offset(7)).acked(&lease, ranges()))
        .unwrap();
    assert!(journal() == before);
}

#[test]
fn an_ended_lease_sets_no_ranges_not_even_equal_ones() {
    let (scratch, lease) = held();
    scratch.source.acquire(SPLIT).unwrap();
    for ranges in [ranges(), Vec::new()] {
        let commit = Commit::new().acked(&lease, ranges);
        scratch.refused(ErrorKind::Fenced, || scratch.source.commit(commit));
    }
    let other = scratch.store.source("other").unwrap();
    let commit = Commit::new().acked(&scratch.source.acquire(SPLIT).unwrap(), Vec::new());
    scratch.refused(ErrorKind::InvalidInput, || other.commit(commit));
}

#[test]
fn a_refused_commit_leaves_the_ranges_as_they_were() {
    let (scratch, lease) = held();
    let first_steps = [
        Commit::new().advance(&lease, Offset(9)),
        Commit::new().acked(&lease, Vec::new()),
        Commit::new().resume(SPLIT, Offset(7).into(), ""),
    ];
    for commit in first_steps {
        let commit = commit.advance(&lease, Offset(1));
        scratch.refused(ErrorKind::GoesBack, || scratch.source.commit(commit));
        assert_eq!(lease.acked(), ranges());
    }
}

#[test]
fn a_step_drops_the_ranges_only_if_it_changes_the_checkpoint() {
    let steps: [fn(Commit, &Lease, u64) -> Commit; 4] = [
        |commit, lease, to| commit.advance(lease, Offset(to)),
        |commit, lease, to| commit.skip(lease, Offset(to).into(), ""),
        |commit, lease, to| commit.gap(lease, Offset(to).into(), ""),
        |commit, lease, to| commit.possible_gap(lease, Offset(to).into(), ""),
    ];
    for (step, (to, left)) in steps.iter().flat_map(|s| [(s, (7, ranges())), (s, (50, vec![]))]) {
        let (scratch, lease) = held();
        scratch.source.commit(step(Commit::new().acked(&lease, ranges()), &lease, to)).unwrap();
        assert_eq!(lease.acked(), left);
        assert_eq!(scratch.crash().split(SPLIT).acked(), left);
    }
}

#[test]
fn a_reset_an_undo_a_resume_an_end_and_foreign_offsets_each_drop_the_ranges() {
    let commit = |scratch: &Scratch, commit| scratch.source.commit(commit).unwrap();
    type Way<'a> = &'a dyn Fn(&Scratch, &Lease);
    let ways: [Way<'_>; 8] = [
        &|scratch, _| drop(scratch.source.reset(Reset::new("").set(SPLIT, Offset(7))).unwrap()),
        &|scratch, lease| {
            commit(scratch, Commit::new().possible_gap(lease, Offset(7).into(), ""));
            scratch.store.change(Change::undo(1)).unwrap();
        },
        &|scratch, _| commit(scratch, Commit::new().resume(SPLIT, Offset(3).into(), "")),
        &|scratch, _| commit(scratch, Commit::new().resume(SPLIT, Offset(9).into(), "")),
        &|scratch, lease| {
            commit(scratch, Commit::new().resume(SPLIT, Offset(7).into(), ""));
            assert_eq!((lease.ended(), lease.acked()), (None, vec![]));
        },
        &|scratch, lease| commit(scratch, Commit::new().finish(lease)),
        &|scratch, _| scratch.source.delete(SPLIT).unwrap(),
        &|scratch, lease| {
            restore(scratch, "orders,0,7", RestoreOptions::new().source("s".to_owned())).unwrap();
            assert_eq!(lease.ended(), Some(LeaseEnd::Reset));
        },
    ];
    for (index, way) in ways.iter().enumerate() {
        let (scratch, lease) = held();
        way(&scratch, &lease);
        assert_eq!(scratch.crash().split(SPLIT).acked(), [], "way {index}");
    }
}

#[test]
fn a_resume_in_place_drops_the_ranges_of_a_split_that_nobody_leases() {
    let scratch = held().0.reopen();
    scratch.source.commit(Commit::new().resume(SPLIT, Offset(7).into(), "")).unwrap();
    assert_eq!(scratch.crash().split(SPLIT).acked(), []);
}

#[test]
fn a_child_inherits_the_checkpoint_and_no_ranges() {
    let (scratch, _lease) = held();
    scratch.source.split(SPLIT, ["child"], Inherit::Continue).unwrap();
    assert_eq!(scratch.split(SPLIT).acked(), ranges());
    scratch.source.delete(SPLIT).unwrap();
    scratch.expect("child", Status::Active, Some("7"));
    assert_eq!(scratch.split("child").acked(), []);
}

#[test]
fn the_history_holds_no_ranges_and_an_undo_brings_none_back() {
    let (scratch, lease) = held();
    scratch.source.commit(Commit::new().skip(&lease, Offset(7).into(), "")).unwrap();
    let reset = scratch.source.reset(Reset::new("").set(SPLIT, Offset(0))).unwrap();
    assert_eq!(reset.changes()[0].before().unwrap().acked(), ranges());
    assert_eq!(history(&scratch).len(), 2);
    assert!(!dump(&scratch).contains("acked"));
    scratch.store.change(Change::undo(reset.history_id().unwrap())).unwrap();
    scratch.expect(SPLIT, Status::Active, Some("7"));
    assert_eq!(scratch.split(SPLIT).acked(), []);
}

#[test]
fn a_dump_brings_the_ranges_back_directly_and_through_the_socket() {
    let (scratch, lease) = held();
    let file = dump(&scratch);
    assert!(file.contains(concat!(
        r#""acked":{"beyond":"7","ranges":[{"first":"60","next":"70","records":10,"#,
        r#""hash":"ffffffffffffffff"},{"first":"8","next":"50","records":42,"#,
        r#""hash":"0000000000000007"}]}"#
    )));
    assert_eq!(restore(&scratch, &file, RestoreOptions::new()).unwrap()[0].changed(), 0);
    lease.commit(Offset(70)).unwrap();
    let read = RestoreOptions::new().read(file.as_bytes()).unwrap();
    Admin::new(&scratch.dir).restore(&read).unwrap();
    assert_eq!(scratch.split(SPLIT).acked(), ranges());

    let new = Scratch::new();
    restore(&new, &file, RestoreOptions::new()).unwrap();
    assert_eq!(dump(&new).lines().nth(2), file.lines().nth(2));
}

#[test]
fn a_split_whose_position_or_status_was_edited_in_a_dump_loses_its_ranges() {
    let file = dump(&held().0);
    for (from, to) in [(r#""next":"7""#, r#""next":"0""#), ("active", "finished")] {
        let new = Scratch::new();
        restore(&new, &file.replace(from, to), RestoreOptions::new().edited(true)).unwrap();
        assert_eq!(new.split(SPLIT).acked(), []);
    }
}

#[test]
fn salvage_keeps_the_ranges_that_are_in_the_journal() {
    let ((scratch, _lease), copy, new) = (held(), tempfile::tempdir().unwrap(), Scratch::new());
    std::fs::copy(scratch.dir.path().join("journal"), copy.path().join("journal")).unwrap();
    let salvage = Admin::new(&copy).salvage().unwrap();
    let file = text(salvage.snapshot(), &DumpOptions::new()).unwrap();
    restore(&new, &file, RestoreOptions::new()).unwrap();
    assert_eq!(new.split(SPLIT).acked(), ranges());
}

#[test]
fn ranges_up_to_each_limit_are_kept_and_those_past_it_are_refused() {
    let (scratch, lease) = held();
    let set =
        |ranges: &[AckedRange]| scratch.source.commit(Commit::new().acked(&lease, ranges.to_vec()));
    let widest = AckedRange::new(Offset(u64::MAX), Offset(u64::MAX), u64::MAX, u64::MAX);
    let token = |bytes| AckedRange::new(Token(vec![1; bytes]), at("beginning"), 1, 0);
    let quarter = token(limits::ACKED_BYTES / 4 - token(0).size_bytes());
    for (range, most) in [(widest, limits::ACKED_RANGES), (quarter, 4)] {
        let mut ranges = vec![range; most];
        set(&ranges).unwrap();
        assert_eq!(scratch.split(SPLIT).acked(), ranges);
        ranges.push(token(0));
        scratch.refused(ErrorKind::InvalidInput, || set(&ranges));
    }
    scratch.refused(ErrorKind::InvalidInput, || set(&[token(limits::OPAQUE_BYTES + 1)]));
}
