//! What a program can do to a store, and what each of those promises.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::contents::{Contents, State};
use crate::disk::keys;
use crate::dump::{DumpOptions, RestoreOptions};
use crate::model::SplitRow;
use crate::{
    AckedRange, Change, Checkpoint, Commit, Inherit, Lease, Reset, Result, SplitId, Status, Store,
    plan,
};

pub type Name = &'static str;
/// By source and split.
pub type Leases = BTreeMap<(Name, Name), Lease>;

#[derive(Clone, Debug)]
pub enum Action {
    Acquire(Name, Name),
    Commit(Name, Vec<Part>),
    /// A reset of splits. Its parts change only application state.
    Reset(Name, Vec<(Name, Checkpoint)>, Vec<Part>),
    Undo(u64),
    Restore {
        backup: Arc<Backup>,
        replace: bool,
    },
    DeleteAll(Name),
    Forget(Name),
    Gc,
}

#[derive(Clone, Debug)]
pub enum Part {
    Advance(Name, Checkpoint),
    Gap(Name, Checkpoint),
    PossibleGap(Name, Checkpoint),
    Acked(Name, Ranges),
    State(Name, Option<Value>),
    RemovePrefix(Name),
    Heartbeat,
    Lineage(Vec<Name>, Vec<Name>, Inherit),
    Finish(Name),
    Delete(Name),
    Gone(Name),
    Listing(Vec<Name>),
    KeepTombstones(usize),
}

#[derive(Clone)]
pub struct Value(pub Vec<u8>);

impl std::fmt::Debug for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[derive(Clone)]
pub struct Ranges(pub Vec<AckedRange>);

impl std::fmt::Debug for Ranges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} ranges", self.0.len())
    }
}

/// A dump, and what the store held when it was taken.
#[derive(Debug)]
pub struct Backup {
    dump: Value,
    contents: Contents,
}

impl Backup {
    pub fn of(store: &Store) -> Arc<Self> {
        let mut dump = Vec::new();
        store.snapshot().unwrap().dump(&mut dump, &DumpOptions::new()).unwrap();
        Arc::new(Self { dump: Value(dump), contents: Contents::of(store).unwrap() })
    }

    /// Checks that the backup's state is back, and so are the position and the acked ranges of each
    /// split that was active. An unread child waits instead, if `gc` had dropped a parent that a
    /// reset has added again since.
    fn assert_restored(&self, after: &Contents) {
        for (key, value) in &self.contents.0 {
            assert!(key[0] != keys::STATE || after.0.get(key) == Some(value), "state is missing");
            let Some((source, split)) = keys::parse_split(key) else { continue };
            assert!(after.dropped(source) >= self.contents.dropped(source), "{source}");
            let [dumped, restored] =
                [&self.contents, after].map(|c| c.split(source, split).unwrap());
            let is_live_again = |parent: &SplitId| {
                self.contents.split(source, parent).is_none()
                    && after.split(source, parent).is_some_and(|parent| !parent.is_over())
            };
            let waits = restored.status == Status::Waiting && !dumped.marks.read;
            if dumped.status == Status::Active
                && !(waits && dumped.parents.iter().any(is_live_again))
            {
                assert!(restored.acked == dumped.acked, "the ranges of {split} of {source}");
                let position = |row: SplitRow| row.checkpoint.map(|c| c.position);
                assert_eq!(position(restored), position(dumped), "{split} of {source}");
            }
        }
    }
}

impl Action {
    pub fn name(&self) -> Name {
        match self {
            Self::Acquire(..) => "acquires",
            Self::Commit(_, parts) if parts.iter().any(|p| matches!(p, Part::Lineage(..))) => {
                "splits and merges"
            }
            Self::Commit(_, parts) if parts.iter().any(|p| matches!(p, Part::Acked(..))) => {
                "acked ranges"
            }
            Self::Commit(..) => "commits",
            Self::Reset(.., state) if !state.is_empty() => "resets of state",
            Self::Reset(..) => "resets",
            Self::Undo(_) => "undos",
            Self::Restore { .. } => "restores",
            Self::DeleteAll(_) => "deleted sources",
            Self::Forget(_) => "forgotten sources",
            Self::Gc => "gcs",
        }
    }

    /// Whether it goes through the queue, and so can share a frame with others.
    pub fn queues(&self) -> bool {
        match self {
            Self::Reset(.., state) => !state.iter().any(|p| matches!(p, Part::RemovePrefix(_))),
            Self::Undo(_) | Self::Restore { .. } | Self::DeleteAll(_) | Self::Forget(_) => false,
            _ => true,
        }
    }

    /// Returns the lease if it acquires one.
    pub fn run(&self, store: &Store, leases: &Leases) -> Result<Option<Lease>> {
        let change = match self {
            Self::Acquire(source, split) => return store.source(source)?.acquire(*split).map(Some),
            Self::Commit(source, parts) => {
                let add =
                    |commit, part: &Part| part.add(commit, |split| &leases[&(*source, split)]);
                let commit = parts.iter().fold(Commit::new(), add);
                return store.source(source)?.commit(commit).map(|()| None);
            }
            Self::Reset(source, targets, state) => {
                let set =
                    |reset: Reset, (split, to): &(Name, Checkpoint)| reset.set(*split, to.clone());
                let reset = targets.iter().fold(Reset::new("simulated"), set);
                Change::reset(
                    source,
                    state.iter().fold(reset, |reset, part| part.add_to_reset(reset)),
                )
            }
            Self::Restore { backup, replace } => {
                let restore = RestoreOptions::new().replace(*replace).read(&backup.dump.0[..])?;
                return store.restore(&restore).map(|_| None);
            }
            Self::Undo(id) => Change::undo(*id),
            Self::DeleteAll(source) => Change::delete_all(source),
            Self::Forget(source) => Change::forget(source),
            // With no cutoff, so that the clock decides nothing.
            Self::Gc => Change {
                action: plan::Action::Gc { cutoff_ms: i64::MAX },
                ..Change::gc(Duration::ZERO)
            },
        };
        store.change(change).map(|_| None)
    }

    /// Checks an acknowledged action by rules that owe nothing to the store's code: what it names
    /// has the value given, and what it can't reach has not changed.
    pub fn assert_kept(&self, before: &Contents, after: &Contents) {
        let is_at = |source, split, next: &Checkpoint| {
            let stored = after.split(source, split).and_then(|row| row.checkpoint);
            assert_eq!(
                stored.map(|c| c.with_resets(0)).as_ref(),
                Some(next),
                "{split} of {self:?}"
            );
        };
        if let Self::Commit(source, parts) | Self::Reset(source, _, parts) = self {
            let expected =
                parts.iter().fold(before.state(source), |state, part| part.on_state(state));
            assert!(after.state(source) == expected, "the state after {self:?}");
        }
        self.assert_acked(before, after);
        // The prefixes of the splits and state that may differ.
        let mut reach = BTreeSet::new();
        match self {
            Self::Acquire(source, split) => match before.split(source, split) {
                Some(_) => {}
                None => {
                    assert_eq!(after.split(source, split).map(|row| row.checkpoint), Some(None));
                    reach.insert(keys::split(source, split));
                }
            },
            Self::Commit(source, parts) => reach.extend(parts.iter().map(|part| match part {
                Part::Advance(split, next)
                | Part::Gap(split, next)
                | Part::PossibleGap(split, next) => {
                    is_at(source, split, next);
                    keys::split(source, split)
                }
                Part::Acked(split, _) => keys::split(source, split),
                Part::State(name, _) | Part::RemovePrefix(name) => {
                    keys::state(source, name.as_bytes())
                }
                Part::Heartbeat => keys::heartbeat(source),
                _ => keys::split(source, ""),
            })),
            Self::Reset(source, targets, _) => {
                targets.iter().for_each(|(split, next)| is_at(source, split, next));
                reach.extend([keys::split(source, ""), keys::state(source, b"")]);
            }
            Self::Forget(source) => {
                let left = after.0.keys().filter(|key| keys::source_of(key) == Some(source));
                assert!(left.into_iter().all(|key| key[0] == keys::DROPPED), "{self:?} left a row");
                reach.extend([keys::split(source, ""), keys::state(source, b"")]);
            }
            Self::DeleteAll(source) => drop(reach.insert(keys::split(source, ""))),
            Self::Gc => drop(reach.insert(vec![keys::SPLIT])),
            Self::Restore { backup, .. } => {
                backup.assert_restored(after);
                reach.extend([vec![keys::SPLIT], vec![keys::STATE]]);
            }
            Self::Undo(_) => reach.extend([vec![keys::SPLIT], vec![keys::STATE]]),
        }
        for key in before.differences(after) {
            let may_differ = match key[0] {
                keys::SPLIT | keys::STATE => reach.iter().any(|prefix| key.starts_with(prefix)),
                keys::HISTORY_ENTRY | keys::HISTORY_CHANGE => !before.0.contains_key(key),
                _ => true,
            };
            assert!(may_differ, "{self:?} changed {}", key.escape_ascii());
            if let Some((source, _)) = keys::parse_split(key) {
                let removed = |key: &&Vec<u8>| !after.0.contains_key(*key);
                let count = before.split_keys(source).filter(removed).count() as u64;
                assert!(after.dropped(source) >= before.dropped(source) + count, "{self:?}");
            }
        }
    }

    /// A commit leaves the ranges that its steps give in order. Nothing else but a restore leaves
    /// any on a split that it writes.
    fn assert_acked(&self, before: &Contents, after: &Contents) {
        for (source, split) in after.0.keys().filter_map(|key| keys::parse_split(key)) {
            let (was, is) = (before.split(source, split), after.split(source, split).unwrap());
            let expected = match (self, was) {
                (Self::Restore { .. }, _) => continue,
                (Self::Commit(own, parts), Some(was)) if *own == source => {
                    let ranges = was.acked.as_slice().to_vec();
                    parts.iter().fold(ranges, |ranges, part| part.on_acked(split, &was, ranges))
                }
                (_, Some(was)) if was == is => continue,
                _ => Vec::new(),
            };
            assert!(is.acked.as_slice() == expected, "the ranges of {split} after {self:?}");
        }
    }
}

impl Part {
    fn on_state(&self, mut state: State) -> State {
        match self.clone() {
            Self::State(key, Some(value)) => drop(state.insert(key.into(), value.0)),
            Self::State(key, None) => drop(state.remove(key.as_bytes())),
            Self::RemovePrefix(prefix) => {
                state.retain(|key, _| !key.starts_with(prefix.as_bytes()))
            }
            _ => {}
        }
        state
    }

    /// No commit of the workload moves a split twice, so `was` has the checkpoint before this step.
    fn on_acked(&self, split: &str, was: &SplitRow, ranges: Vec<AckedRange>) -> Vec<AckedRange> {
        let stored = was.checkpoint.clone().map(|checkpoint| checkpoint.with_resets(0));
        match self {
            Self::Acked(own, ranges) if *own == split => ranges.0.clone(),
            Self::Advance(own, next) | Self::Gap(own, next) | Self::PossibleGap(own, next)
                if *own == split && stored.as_ref() != Some(next) =>
            {
                Vec::new()
            }
            Self::Finish(own) | Self::Delete(own) | Self::Gone(own) if *own == split => Vec::new(),
            _ => ranges,
        }
    }

    fn add_to_reset(&self, reset: Reset) -> Reset {
        match self.clone() {
            Self::State(key, Some(value)) => reset.put(key, value.0),
            Self::State(key, None) => reset.remove(key),
            Self::RemovePrefix(prefix) => reset.remove_prefix(prefix),
            other => panic!("a reset can't carry {other:?}"),
        }
    }

    fn add<'a>(&self, commit: Commit, lease: impl Fn(Name) -> &'a Lease) -> Commit {
        match self.clone() {
            Self::Advance(split, next) => commit.advance(lease(split), next),
            Self::Gap(split, next) => commit.gap(lease(split), next, "simulated"),
            Self::PossibleGap(split, next) => commit.possible_gap(lease(split), next, "simulated"),
            Self::State(key, Some(value)) => commit.put(key, value.0),
            Self::State(key, None) => commit.remove(key),
            Self::RemovePrefix(prefix) => commit.remove_prefix(prefix),
            Self::Acked(split, ranges) => commit.acked(lease(split), ranges.0),
            Self::Heartbeat => commit.heartbeat(),
            Self::Lineage(parents, children, inherit) => commit.lineage(parents, children, inherit),
            Self::Finish(split) => commit.finish(lease(split)),
            Self::Delete(split) => commit.delete([split], "simulated"),
            Self::Gone(split) => commit.gone([split]),
            Self::KeepTombstones(count) => commit.keep_tombstones(count),
            Self::Listing(splits) => commit.listing(splits, [""; 0]),
        }
    }
}

/// Runs several actions on a thread each, as one group and in the order given: the store is held
/// until each in turn has queued.
pub fn run_group(actions: &[Action], store: &Store, leases: &Leases) -> Vec<Result<Option<Lease>>> {
    if let [action] = actions {
        return vec![action.run(store, leases)];
    }
    thread::scope(|scope| {
        let start = |(ahead, action): (usize, &Action)| {
            let action = action.clone();
            let thread = scope.spawn(move || action.run(store, leases));
            while store.shared.queued() == ahead {
                assert!(!thread.is_finished(), "an action ended without queueing");
                thread::sleep(Duration::from_micros(20));
            }
            thread
        };
        let threads =
            store.shared.at_rest(|| Vec::from_iter(actions.iter().enumerate().map(start)));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Keeps the leases that a group acquired, and forgets those that ended.
pub fn keep_leases(leases: &mut Leases, actions: &[Action], results: Vec<Result<Option<Lease>>>) {
    for (action, result) in actions.iter().zip(results) {
        if let (Action::Acquire(source, split), Ok(Some(lease))) = (action, result) {
            leases.insert((source, split), lease);
        }
    }
    leases.retain(|_, lease| lease.ended().is_none());
}
