//! Application state: ranges, prefixes, and changing it in a reset.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};

use leftoff_store::Position::Offset;
use leftoff_store::{
    Admin, Change, Commit, ErrorKind, LeaseEnd, Plan, Reset, SourceStore, Status, Store, limits,
};

use crate::support::Scratch;

/// All of a source's state, as `key=value key=value`.
pub fn state(source: &SourceStore) -> String {
    let show = |(key, value): (Vec<u8>, Vec<u8>)| {
        format!("{}={}", key.escape_ascii(), value.escape_ascii())
    };
    Vec::from_iter(source.scan("").unwrap().into_iter().map(show)).join(" ")
}

#[test]
fn ranges_and_removals_by_prefix_agree_with_a_map_across_folds_and_crashes() {
    let (mut scratch, mut model) = (Scratch::new(), BTreeMap::new());
    let mut rng = fastrand::Rng::with_seed(1);
    let key = |rng: &mut fastrand::Rng, most: usize| {
        Vec::from_iter((0..rng.usize(..=most)).map(|_| [0, 1, b'k', 255][rng.usize(..4)]))
    };
    for neighbour in ["r", "s\u{1}", "t"] {
        scratch.store.source(neighbour).unwrap().commit(Commit::new().put("k", "v")).unwrap();
    }
    for round in 0..40u8 {
        let mut commit = Commit::new();
        for _ in 0..rng.usize(..1500) {
            if rng.u16(..400) == 0 {
                let prefix = key(&mut rng, 3);
                model.retain(|key: &Vec<u8>, _| !key.starts_with(&prefix));
                commit = commit.remove_prefix(prefix);
            }
            let key = key(&mut rng, 9);
            commit = commit.put(&key, [round]);
            model.insert(key, vec![round]);
        }
        scratch.source.commit(commit).unwrap();
        if rng.u8(..5) == 0 {
            scratch = scratch.crash();
        }
        let snapshot = scratch.store.snapshot().unwrap();
        for _ in 0..10 {
            let [start, end] = [(); 2].map(|()| match rng.u8(..5) {
                0 => Bound::Unbounded,
                1 | 2 => Bound::Included(key(&mut rng, 3)),
                _ => Bound::Excluded(key(&mut rng, 3)),
            });
            let keys = (start, end);
            let expected =
                Vec::from_iter(model.clone().into_iter().filter(|r| keys.contains(&r.0)));
            assert!(scratch.source.range(keys.clone()).unwrap() == expected, "{keys:?}");
            assert!(snapshot.state_range("s", keys).map(Result::unwrap).eq(expected));
        }
    }
    for neighbour in ["r", "s\u{1}", "t"] {
        assert_eq!(state(&scratch.store.source(neighbour).unwrap()), "k=v");
    }
}

#[test]
fn a_prefix_of_many_pages_is_removed_whole_or_not_at_all() {
    let scratch = Scratch::new();
    let fill =
        |keys: std::ops::Range<u32>| keys.fold(Commit::new(), |c, n| c.put(format!("a{n}"), ""));
    scratch.source.commit(fill(0..3000).put("b", "v")).unwrap();
    let scratch = scratch.reopen();
    scratch.source.commit(fill(3000..6000)).unwrap();
    let too_long = vec![b'a'; limits::STATE_KEY_BYTES + 1];
    let commit = Commit::new().remove_prefix("a").remove_prefix(too_long);
    scratch.refused(ErrorKind::InvalidInput, || scratch.source.commit(commit));
    scratch.source.commit(Commit::new().remove_prefix("a")).unwrap();
    assert_eq!(state(&scratch.crash().source), "b=v");
}

/// Reads a split up to offset 50, and counts its records in the same commit.
fn count_to_50(source: &SourceStore) -> u64 {
    let lease = source.acquire("0").unwrap();
    let from = lease.checkpoint().and_then(|at| at.position().offset()).unwrap_or(0);
    let stored = source.get("count").unwrap().map(|count| String::from_utf8(count).unwrap());
    let count = stored.map_or(0, |count| count.parse().unwrap()) + 50 - from;
    source
        .commit(Commit::new().advance(&lease, Offset(50)).put("count", count.to_string()))
        .unwrap();
    count
}

fn rewind() -> Reset {
    Reset::new("").set("0", Offset(0))
}

#[test]
fn a_count_is_right_after_a_rewind_that_takes_it_back_and_the_plan_warns_of_any_other() {
    for (reset, warns, count) in [
        (rewind(), true, 100),
        (rewind().put("other", ""), true, 100),
        (rewind().put("count", "0"), false, 50),
        (rewind().remove("count"), false, 50),
        (rewind().remove_prefix("co"), false, 50),
    ] {
        let store = Store::in_memory().unwrap();
        let source = store.source("s").unwrap();
        count_to_50(&source);
        let plan = store.plan(Change::reset("s", reset)).unwrap();
        assert_eq!((plan.keeps_state(), store.apply(&plan).unwrap().keeps_state()), (warns, warns));
        assert_eq!(count_to_50(&source), count);
    }
}

#[test]
fn leftoffs_own_state_and_that_of_other_sources_give_no_warning() {
    let store = Store::in_memory().unwrap();
    store.source("s").unwrap().commit(Commit::new().put("leftoff.ingest.out", "")).unwrap();
    store.source("t").unwrap().commit(Commit::new().put("count", "1")).unwrap();
    assert!(!store.plan(Change::reset("s", rewind())).unwrap().keeps_state());
}

#[test]
fn a_reset_changes_state_in_order_and_its_undo_puts_that_back_directly_and_through_the_socket() {
    let ways: [fn(&Scratch, &Plan) -> Plan; 2] = [
        |scratch, plan| scratch.store.apply(plan).unwrap(),
        |scratch, plan| Admin::new(&scratch.dir).apply(plan).unwrap(),
    ];
    for apply in ways {
        let scratch = Scratch::new();
        let [moved, other] = ["0", "1"].map(|split| scratch.source.acquire(split).unwrap());
        let first = Commit::new().advance(&moved, Offset(50)).put("a/1", "1").put("b", "2");
        scratch.source.commit(first.put("c", "3").put("kept", "4")).unwrap();
        let reset = rewind().put("a/0", "x").remove_prefix("a/").put("a/2", "y").remove("b");
        let plan = scratch.store.plan(Change::reset("s", reset.put("c", "3"))).unwrap();
        assert_eq!((plan.state_changes(), &*state(&scratch.source)), (4, "a/1=1 b=2 c=3 kept=4"));

        scratch.source.commit(Commit::new().put("a/late", "5")).unwrap();
        let done = apply(&scratch, &plan);
        assert_eq!((done.state_changes(), done.keeps_state()), (5, true));
        assert_eq!((moved.ended(), other.ended()), (Some(LeaseEnd::Reset), None));
        let scratch = scratch.crash();
        assert_eq!(state(&scratch.source), "a/2=y c=3 kept=4");

        scratch.source.commit(Commit::new().put("c", "replayed")).unwrap();
        apply(&scratch, &scratch.store.plan(Change::undo(done.history_id().unwrap())).unwrap());
        assert_eq!(state(&scratch.source), "a/1=1 a/late=5 b=2 c=3 kept=4");
        scratch.expect("0", Status::Active, Some("50"));
        scratch.store.snapshot().unwrap().verify().unwrap().into_result().unwrap();
    }
}

#[test]
fn a_reset_with_a_bad_part_is_refused_in_its_plan_and_changes_neither_state_nor_splits() {
    let scratch = Scratch::new();
    count_to_50(&scratch.source);
    let (long_key, value) =
        (vec![0; limits::STATE_KEY_BYTES + 1], vec![0; limits::STATE_VALUE_BYTES]);
    for reset in [
        rewind().remove(&long_key),
        rewind().remove_prefix(&long_key),
        rewind().put("count", [&value[..], b"+"].concat()),
        (0..16u8).fold(rewind(), |reset, key| reset.put([key], &value)),
        rewind().remove_prefix("").inherit("0"),
    ] {
        let change = Change::reset("s", reset);
        scratch.refused(ErrorKind::InvalidInput, || scratch.store.plan(change.clone()).map(drop));
        scratch.refused(ErrorKind::InvalidInput, || scratch.store.change(change).map(drop));
    }
}
