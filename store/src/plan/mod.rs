//! An operator's changes, which are planned first and then applied whole.

mod changes;
mod draft;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::changes::{Changes, SeenResets};
use self::draft::{Draft, InfoChange};
use crate::disk::{Rows, RowsMut, keys};
use crate::history::Note;
use crate::model::{Author, RowChange, ids};
use crate::{HistoryKind, Inherit, Reset, Result, SplitChange, SplitId};

/// A change that an operator makes. [`Store::plan`](crate::Store::plan) shows what it would do.
///
/// ```
/// use leftoff_store::{Change, Position, Reset, Store};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let store = Store::open_or_create(&dir)?;
/// store.source("orders")?.acquire("orders:0")?.commit(Position::Offset(50))?;
///
/// let reset = Reset::new("bad deploy").set("orders:0", Position::Offset(7));
/// let plan = store.plan(Change::reset("orders", reset))?;
/// assert_eq!(plan.changes()[0].distance(), Some(-43));
/// let done = store.apply(&plan)?;
/// store.change(Change::undo(done.history_id().unwrap()))?;
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a change does nothing until it is applied"]
pub struct Change {
    pub(crate) action: Action,
    pub(crate) who: String,
    pub(crate) reason: String,
    /// The counts of resets that a plan saw, for the one source that the action changes.
    pub(crate) expected: SeenResets,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Action {
    Reset {
        source: String,
        reset: Reset,
    },
    Undo {
        id: u64,
    },
    Lineage {
        source: String,
        parents: Vec<SplitId>,
        children: Vec<SplitId>,
        inherit: Inherit,
    },
    /// `None` is every split.
    Delete {
        source: String,
        splits: Option<Vec<SplitId>>,
    },
    Gc {
        cutoff_ms: i64,
    },
    Forget {
        source: String,
    },
}

/// What a change would do, or did.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) change: Change,
    pub(crate) changes: Arc<Changes>,
    pub(crate) already_read: Vec<SplitId>,
    pub(crate) state_changes: u64,
    pub(crate) keeps_state: bool,
    pub(crate) history_id: Option<u64>,
}

impl Plan {
    /// Each split that changes, by source and name: those named, and descendants that follow.
    ///
    /// They take about 300 bytes each. [`split_change`](Self::split_change) gives one at a time.
    pub fn changes(&self) -> &[SplitChange] {
        self.changes.all()
    }

    /// How many splits change.
    pub fn split_changes(&self) -> usize {
        self.changes.len()
    }

    /// The one of [`changes`](Self::changes) at `index`, without the memory for all of them.
    pub fn split_change(&self, index: usize) -> Option<SplitChange> {
        self.changes.get(index)
    }

    /// Descendants of a reactivated split that were already read. They stay where they are, so
    /// the parent's records will come after theirs.
    pub fn already_read(&self) -> &[SplitId] {
        &self.already_read
    }

    /// How many keys of application state it sets or removes.
    pub fn state_changes(&self) -> u64 {
        self.state_changes
    }

    /// Whether it is a reset that leaves some application state of its source as it is. A count or
    /// a sum kept there counts every replayed record again; [`Reset`] shows how to avoid that.
    ///
    /// Keys that start with `leftoff.` don't count. They are leftoff's own: no reset harms them.
    pub fn keeps_state(&self) -> bool {
        self.keeps_state
    }

    /// The history entry, once the change is applied and if it is of a kind that is recorded.
    pub fn history_id(&self) -> Option<u64> {
        self.history_id
    }

    /// The planned change, with a guard that fails it if its splits have been reset since the plan.
    pub(crate) fn guarded(&self) -> Change {
        let mut expected = SeenResets::default();
        if !matches!(self.change.action, Action::Gc { .. }) {
            for change in self.changes.iter() {
                expected.push(&change.id, change.before().map_or(0, |split| split.resets()));
            }
        }
        Change { expected, ..self.change.clone() }
    }
}

impl Change {
    fn new(action: Action, reason: String) -> Self {
        Self { action, who: crate::history::who().into(), reason, expected: SeenResets::default() }
    }

    /// Gives splits new positions, and reactivates them. Their unread descendants wait again.
    pub fn reset(source: &str, mut reset: Reset) -> Self {
        let reason = std::mem::take(&mut reset.reason);
        Self::new(Action::Reset { source: source.into(), reset }, reason)
    }

    /// Puts back all that a history entry changed, as a new entry.
    pub fn undo(history_id: u64) -> Self {
        Self::new(Action::Undo { id: history_id }, format!("undo of {history_id}"))
    }

    /// Records a split or a merge. See [`Commit::lineage`](crate::Commit::lineage).
    pub fn lineage(
        source: &str,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        children: impl IntoIterator<Item = impl Into<SplitId>>,
        inherit: Inherit,
    ) -> Self {
        let (source, parents, children) = (source.into(), ids(parents), ids(children));
        Self::new(Action::Lineage { source, parents, children, inherit }, String::new())
    }

    /// Turns splits into tombstones, which keep their checkpoints.
    pub fn delete(source: &str, splits: impl IntoIterator<Item = impl Into<SplitId>>) -> Self {
        Self::new(
            Action::Delete { source: source.into(), splits: Some(ids(splits)) },
            String::new(),
        )
    }

    /// Turns every split of a source into a tombstone. Its application state stays.
    pub fn delete_all(source: &str) -> Self {
        Self::new(Action::Delete { source: source.into(), splits: None }, String::new())
    }

    /// Removes a whole source: its splits and tombstones, its application state, its URL and the
    /// record that it has started. Its name can then be used afresh. The history keeps all of it,
    /// and an [undo](Self::undo) brings it back unless the name is in use again.
    ///
    /// It fails with [`NotFound`](crate::ErrorKind::NotFound) for an unknown source. Applying it
    /// fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) while a consumer runs on the
    /// source, or anything else holds a lease on it or [watches](crate::SourceStore::watch) it.
    ///
    /// ```
    /// use leftoff_store::{Change, Position, Store};
    ///
    /// let store = Store::in_memory()?;
    /// store.source("trial")?.acquire("0")?.commit(Position::Offset(50))?;
    ///
    /// let done = store.change(Change::forget("trial"))?;
    /// assert_eq!(store.snapshot()?.sources()?, []);
    ///
    /// store.change(Change::undo(done.history_id().unwrap()))?;
    /// assert_eq!(store.snapshot()?.split("trial", "0")?.position(), Some(&Position::Offset(50)));
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn forget(source: &str) -> Self {
        Self::new(Action::Forget { source: source.into() }, String::new())
    }

    /// Drops the tombstones of all sources that are at least this old, whose children have
    /// inherited, and that their source no longer lists. A childless one stays until a
    /// [listing](crate::Commit::listing) names it neither as a split nor as a parent.
    pub fn gc(older_than: Duration) -> Self {
        let age_ms = i64::try_from(older_than.as_millis()).unwrap_or(i64::MAX);
        let cutoff_ms = crate::engine::now_ms().saturating_sub(age_ms);
        Self::new(Action::Gc { cutoff_ms }, String::new())
    }

    /// Says why, for the history.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// Says who, for the history. The default is the user's and the program's name.
    pub fn by(self, who: impl Into<String>) -> Self {
        Self { who: who.into(), ..self }
    }

    /// Whether it may write far more rows than it names.
    pub(crate) fn may_be_large(&self) -> bool {
        match &self.action {
            Action::Reset { reset, .. } => !reset.cleared.is_empty(),
            Action::Delete { splits, .. } => splits.is_none(),
            Action::Undo { .. } | Action::Forget { .. } => true,
            Action::Lineage { .. } | Action::Gc { .. } => false,
        }
    }

    /// The source that this change forgets, if any. That source must not be in use.
    pub(crate) fn forgets(&self) -> Option<&str> {
        match &self.action {
            Action::Forget { source } => Some(source),
            _ => None,
        }
    }

    pub(crate) fn plan(self, rows: &dyn Rows, now_ms: i64) -> Result<Plan> {
        let drafts = self.draft(rows, now_ms)?;
        Ok(self.into_plan(drafts, None))
    }

    pub(crate) fn apply(self, tables: &mut dyn RowsMut, now_ms: i64) -> Result<Plan> {
        let drafts = self.draft(tables.rows(), now_ms)?;
        let kind = match self.action {
            Action::Reset { .. } => Some(HistoryKind::Reset),
            Action::Undo { .. } => Some(HistoryKind::Undo),
            Action::Delete { .. } => Some(HistoryKind::Delete),
            Action::Forget { .. } => Some(HistoryKind::Forget),
            Action::Lineage { .. } | Action::Gc { .. } => None,
        };
        let mut history_id = None;
        for draft in drafts.iter().filter(|draft| !draft.is_empty()) {
            let source = &draft.source;
            tables.update_source(source, |_| {})?;
            draft.splits.chunks().try_for_each(|splits| tables.write_splits(source, &splits))?;
            let Some(kind) = kind else { continue };
            let note = Note { source, kind, who: &self.who, reason: &self.reason, now_ms };
            let mut entry = tables.begin_entry(&note)?;
            draft.splits.chunks().try_for_each(|splits| tables.add_splits(&mut entry, &splits))?;
            for (key, value) in &draft.state {
                let before = tables.rows().read(&keys::state(source, key))?;
                tables.add_change(&mut entry, &RowChange::State { key: key.clone(), before })?;
                tables.write_state(source, key, value.as_ref())?;
            }
            match &draft.info {
                InfoChange::Stays => {}
                InfoChange::Becomes(info) => {
                    tables.change_source(&mut entry, |stored| stored.clone_from(info))?;
                }
                // Keep the count of dropped splits: sources use it to make split names that were
                // never used before.
                InfoChange::Removed(before) => {
                    tables.add_change(&mut entry, &RowChange::Source { before: before.clone() })?;
                    tables.set(keys::source(source), None)?;
                    tables.set(keys::heartbeat(source), None)?;
                }
            }
            history_id = Some(tables.end_entry(&entry, Author::Operator)?);
        }
        Ok(self.into_plan(drafts, history_id))
    }

    fn into_plan(self, drafts: Vec<Draft>, history_id: Option<u64>) -> Plan {
        let (mut changes, mut already_read) = (Changes::default(), Vec::new());
        let (mut state_changes, mut keeps_state) = (0, false);
        for draft in drafts {
            changes.append(draft.splits);
            already_read.extend(draft.already_read);
            state_changes += draft.state.len() as u64;
            keeps_state |= draft.keeps_state;
        }
        let (change, changes) = (Self { expected: SeenResets::default(), ..self }, changes.into());
        Plan { change, changes, already_read, state_changes, keeps_state, history_id }
    }
}

impl crate::Snapshot {
    /// Works out what a change would do to the store as it was at this moment.
    pub fn plan(&self, change: Change) -> Result<Plan> {
        change.plan(self.rows(), crate::engine::now_ms())
    }
}
