use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::sync::mpsc;
use std::time::Duration;

use leftoff_store::{Commit, ErrorKind, LeaseEnd, Position, Reset, Status, Store, limits};

use crate::support::{Scratch, at};

#[test]
fn never_checkpointed_is_none_and_zero_is_a_position() {
    let scratch = Scratch::new();
    assert_eq!(scratch.source.acquire("unread").unwrap().checkpoint(), None);
    scratch.commit("read", "0");
    let scratch = scratch.crash();
    scratch.expect("unread", Status::Active, None);
    scratch.expect("read", Status::Active, Some("0"));
}

#[test]
fn a_commit_with_one_bad_part_changes_nothing() {
    let scratch = Scratch::new();
    let [a, b] = ["a", "b"].map(|split| scratch.source.acquire(split).unwrap());
    b.commit(at("9")).unwrap();
    let commit = Commit::new().advance(&a, at("1")).put("rows", "1").add("c", None).finish(&a);
    scratch.refused(ErrorKind::GoesBack, || scratch.source.commit(commit.advance(&b, at("8"))));
    a.commit(at("0")).unwrap();
    let scratch = scratch.crash();
    scratch.expect("a", Status::Active, Some("0"));
    assert_eq!(
        (scratch.source.get("rows").unwrap(), scratch.source.find("c").unwrap()),
        (None, None)
    );
}

#[test]
fn each_way_to_end_a_lease_tells_its_holder_and_fences_it() {
    let scratch = Scratch::new();
    let source = &scratch.source;
    for why in [LeaseEnd::Acquired, LeaseEnd::Finished, LeaseEnd::Deleted, LeaseEnd::Reset] {
        let split = format!("{why:?}");
        let (lease, (tell, told)) = (source.acquire(&split).unwrap(), mpsc::channel());
        lease.commit(at("5")).unwrap();
        lease.on_end(move |why| tell.send(why).unwrap());
        assert_eq!(lease.ended(), None);
        match why {
            LeaseEnd::Acquired => drop(source.acquire(&split).unwrap()),
            LeaseEnd::Finished => source.commit(Commit::new().finish(&lease)).unwrap(),
            LeaseEnd::Deleted => source.delete(&split).unwrap(),
            _ => drop(source.reset(Reset::new("").set(&split, at("5"))).unwrap()),
        }
        assert_eq!((told.try_recv(), lease.ended()), (Ok(why), Some(why)));
        scratch.refused(ErrorKind::Fenced, || lease.commit(at("6")));
        scratch.refused(ErrorKind::Fenced, || lease.renew());
    }
    let splits = scratch.reopen().source.splits().unwrap();
    assert!(splits.iter().all(|split| split.position() == Some(&at("5"))), "{splits:?}");
}

#[test]
fn a_lease_counts_only_in_its_own_source_and_store() {
    let (scratch, other) = (Scratch::new(), Scratch::new());
    let of_another_source = scratch.store.source("s2").unwrap().acquire("a").unwrap();
    for lease in [of_another_source, other.source.acquire("a").unwrap()] {
        let commit = Commit::new().advance(&lease, at("1"));
        scratch.refused(ErrorKind::InvalidInput, || scratch.source.commit(commit));
    }
}

#[test]
fn state_scans_agree_with_a_map_across_folds_and_crashes() {
    let (mut rng, mut model, mut scratch) =
        (fastrand::Rng::with_seed(7), BTreeMap::new(), Scratch::new());
    scratch.store.source("s2").unwrap().commit(Commit::new().put([0], "not ours")).unwrap();
    for round in 0..12 {
        let mut commit = Commit::new();
        for _ in 0..1500 {
            let key = vec![rng.u8(..3), rng.u8(..), rng.u8(..8)];
            if rng.u8(..3) == 0 {
                model.remove(&key);
                commit = commit.remove(key);
            } else {
                model.insert(key.clone(), vec![round]);
                commit = commit.put(key, [round]);
            }
        }
        scratch.source.commit(commit).unwrap();
        for prefix in [&[][..], &[1], &[2, 7]] {
            let expected = model.clone().into_iter().filter(|(key, _)| key.starts_with(prefix));
            assert_eq!(scratch.source.scan(prefix).unwrap(), Vec::from_iter(expected));
        }
        if round % 3 == 2 {
            scratch = scratch.crash();
        }
    }
}

#[test]
fn a_commit_larger_than_the_journal_is_durable() {
    let scratch = Scratch::new();
    let (lease, value) = (scratch.source.acquire("a").unwrap(), vec![7; limits::STATE_VALUE_BYTES]);
    scratch
        .source
        .commit(Commit::new().put("1", &value).put("2", &value).advance(&lease, at("1")))
        .unwrap();
    lease.commit(at("2")).unwrap();
    let scratch = scratch.crash();
    scratch.expect("a", Status::Active, Some("2"));
    assert!(scratch.source.get("2").unwrap() == Some(value));
}

#[test]
fn a_pass_that_moves_too_many_splits_ends_before_its_journal_is_full() {
    let disk = leftoff_store::sim::SimDisk::new(0);
    // Its bound is 2,048 splits.
    let source = disk.options(16).create(true).open("/s").unwrap().source("s").unwrap();
    let leases = source.acquire_all((0..2100).map(|split| split.to_string())).unwrap();
    let state = || disk.image().read("/s/state.redb").unwrap();
    // This folds the new splits away.
    source.commit(Commit::new().put("large", vec![0; 1 << 16])).unwrap();
    let folds = leases.chunks(700).map(|some| {
        let (before, advance) = (state(), |all: Commit, lease| all.advance(lease, at("1")));
        source.commit(some.iter().fold(Commit::new(), advance)).unwrap();
        state() != before
    });
    assert_eq!(Vec::from_iter(folds), [false, false, true]);
}

#[test]
fn what_passes_a_limit_is_refused() {
    let scratch = Scratch::new();
    let long = |limit: usize| "x".repeat(limit + 1);
    for commit in [
        Commit::new().put("key", long(limits::STATE_VALUE_BYTES)),
        Commit::new().put(long(limits::STATE_KEY_BYTES), ""),
        Commit::new().add(long(limits::SPLIT_NAME_BYTES), None),
        Commit::new().add("", None),
        Commit::new().add("a\0b", None),
        Commit::new().add("a", Some(Position::Token(long(limits::OPAQUE_BYTES).into()).into())),
    ] {
        scratch.refused(ErrorKind::InvalidInput, || scratch.source.commit(commit));
    }
    scratch.refused(ErrorKind::InvalidInput, || scratch.store.source(""));
}

#[test]
fn threads_that_share_syncs_each_get_their_own_answer() {
    let scratch = Scratch::new();
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let lease = scratch.source.acquire(thread.to_string()).unwrap();
            scope.spawn(move || {
                for next in 1..=200 {
                    lease.commit(Position::Offset(next)).unwrap();
                    assert_eq!(lease.commit(at("0")).unwrap_err().kind(), ErrorKind::GoesBack);
                }
            });
        }
    });
    let scratch = scratch.crash();
    (0..16).for_each(|thread| scratch.expect(&thread.to_string(), Status::Active, Some("200")));
}

#[test]
fn a_snapshot_does_not_see_later_commits_or_folds() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("a").unwrap();
    lease.commit(at("0")).unwrap();
    let snapshot = scratch.store.snapshot().unwrap();
    (1..1500).for_each(|next| lease.commit(Position::Offset(next)).unwrap());
    assert_eq!(snapshot.split("s", "a").unwrap().position(), Some(&at("0")));
    scratch.expect("a", Status::Active, Some("1499"));
}

#[test]
fn open_never_creates_and_a_new_store_is_private() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("new/store");
    for missing in [&path, dir.path()] {
        assert_eq!(Store::open(missing).unwrap_err().kind(), ErrorKind::NotFound);
    }
    assert_eq!(dir.path().read_dir().unwrap().count(), 0);
    let store = Store::open_or_create(&path).unwrap();
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let id = store.id();
    drop(store);
    assert_eq!(Store::open(&path).unwrap().id(), id);
}

#[test]
fn a_held_store_names_its_holder_and_opens_once_it_is_closed() {
    let scratch = Scratch::new();
    let lease = scratch.source.acquire("a").unwrap();
    let held = Store::options().wait(Duration::ZERO).open(&scratch.dir).unwrap_err();
    assert_eq!(held.kind(), ErrorKind::Held);
    assert!(held.to_string().ends_with(&format!("process {}", std::process::id())), "{held}");
    let scratch = scratch.reopen();
    scratch.refused(ErrorKind::Closed, || lease.commit(at("1")));
}
