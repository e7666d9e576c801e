//! An operator's changes, which are planned first and then applied whole.

use std::collections::BTreeSet;
use std::sync::LazyLock;
use std::time::Duration;

use crate::disk::keys;
use crate::history::Note;
use crate::model::{Author, Edit, Graph, RowChange, ids};
use crate::snapshot::{require_source, require_split};
use crate::tables::{Rows, RowsMut, SourceRows, SplitChanges};
use crate::{
    Error, ErrorKind, HistoryEntry, HistoryKind, Inherit, Reset, Result, SourceInfo, SplitChange,
    SplitId, limits,
};

/// The user and the program, for the history.
pub(crate) fn who() -> &'static str {
    static WHO: LazyLock<String> = LazyLock::new(|| {
        let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|v| std::env::var(v).ok());
        let program = std::env::current_exe().ok();
        let program = program.as_ref().and_then(|path| path.file_name()?.to_str());
        let program = program.unwrap_or("unknown program");
        user.map_or(program.into(), |user| format!("{user} ({program})"))
    });
    &WHO
}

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
    pub(crate) expected: Vec<(SplitId, u64)>,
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
}

/// What a change would do, or did.
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) change: Change,
    pub(crate) changes: Vec<SplitChange>,
    pub(crate) already_read: Vec<SplitId>,
    pub(crate) history_id: Option<u64>,
}

impl Plan {
    /// Each split that changes, by source and name: those named, and descendants that follow.
    pub fn changes(&self) -> &[SplitChange] {
        &self.changes
    }

    /// Descendants of a reactivated split that were already read. They stay where they are, so
    /// the parent's records will come after theirs.
    pub fn already_read(&self) -> &[SplitId] {
        &self.already_read
    }

    /// The history entry, once the change is applied and if it is of a kind that is recorded.
    pub fn history_id(&self) -> Option<u64> {
        self.history_id
    }

    /// The change, bound to fail if its splits are reset before it is applied.
    pub(crate) fn guarded(&self) -> Change {
        let seen = |c: &SplitChange| (c.id.clone(), c.before().map_or(0, |split| split.resets()));
        let expected = match self.change.action {
            Action::Gc { .. } => Vec::new(),
            _ => self.changes.iter().map(seen).collect(),
        };
        Change { expected, ..self.change.clone() }
    }
}

/// What a change does to one source.
struct Draft {
    source: String,
    splits: SplitChanges,
    state: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    info: Option<SourceInfo>,
    already_read: BTreeSet<SplitId>,
}

impl Draft {
    fn is_empty(&self) -> bool {
        self.splits.is_empty() && self.state.is_empty() && self.info.is_none()
    }
}

impl Change {
    fn new(action: Action, reason: String) -> Self {
        Self { action, who: who().into(), reason, expected: Vec::new() }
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
        matches!(self.action, Action::Undo { .. } | Action::Delete { splits: None, .. })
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
            Action::Lineage { .. } | Action::Gc { .. } => None,
        };
        let mut history_id = None;
        for draft in drafts.iter().filter(|draft| !draft.is_empty()) {
            let source = &draft.source;
            tables.update_source(source, |_| {})?;
            tables.write_splits(source, &draft.splits)?;
            let Some(kind) = kind else { continue };
            let note = Note { source, kind, who: &self.who, reason: &self.reason, now_ms };
            let mut entry = tables.begin_entry(&note)?;
            tables.add_splits(&mut entry, &draft.splits)?;
            for (key, value) in &draft.state {
                let before = tables.rows().read(&keys::state(source, key))?;
                tables.add_change(&mut entry, &RowChange::State { key: key.clone(), before })?;
                tables.write_state(source, key, value.as_ref())?;
            }
            if let Some(info) = &draft.info {
                tables.change_source(&mut entry, |stored| stored.clone_from(info))?;
            }
            history_id = Some(tables.end_entry(&entry, Author::Operator)?);
        }
        Ok(self.into_plan(drafts, history_id))
    }

    fn into_plan(self, drafts: Vec<Draft>, history_id: Option<u64>) -> Plan {
        let mut plan = Plan { change: self, changes: vec![], already_read: vec![], history_id };
        for Draft { source, splits, already_read, .. } in drafts {
            let change = |(id, (before, after))| SplitChange::new(&source, id, before, after);
            plan.changes.extend(splits.into_iter().map(change));
            plan.already_read.extend(already_read);
        }
        plan
    }

    fn draft(&self, rows: &dyn Rows, now_ms: i64) -> Result<Vec<Draft>> {
        limits::check("a reason", self.reason.len(), limits::TEXT_BYTES)?;
        let draft = |source: &str, rule: &mut dyn FnMut(&mut Edit<'_>) -> Result<()>| {
            let stored = SourceRows { rows, source };
            self.check_expected(&stored)?;
            let mut edit = Edit::new(&stored, now_ms);
            rule(&mut edit)?;
            let already_read = std::mem::take(&mut edit.already_read);
            let splits = edit.into_changes();
            Ok(Draft { source: source.into(), splits, state: Vec::new(), info: None, already_read })
        };
        let one: Result<Draft> = match &self.action {
            Action::Reset { source, reset } => {
                limits::check_name("a source's name", source, limits::SOURCE_NAME_BYTES)?;
                match rows.source(source)? {
                    Some(info) if info.cannot_seek => Err(info.refusal_to_seek()),
                    _ => draft(source, &mut |edit| edit.reset(reset)),
                }
            }
            Action::Undo { id } => {
                let entry = require_entry(rows, *id)?;
                let (mut state, mut info) = (Vec::new(), None);
                let draft =
                    draft(&entry.source, &mut |edit| undo(rows, *id, edit, &mut state, &mut info))?;
                rows.source(&entry.source)?
                    .unwrap_or_default()
                    .check_moves(draft.splits.values())?;
                Ok(Draft { state, info, ..draft })
            }
            Action::Lineage { source, parents, children, inherit } => {
                require_source(rows, source)?;
                draft(source, &mut |edit| {
                    children.iter().try_for_each(|id| edit.add_child(id, parents, *inherit, None))
                })
            }
            Action::Delete { source, splits } => {
                let lists = require_source(rows, source)?.lists;
                let found: Result<Vec<_>> = match splits {
                    Some(ids) => {
                        ids.iter().map(|id| Ok(require_split(rows, source, id)?.id)).collect()
                    }
                    None => rows.splits(source).map(|split| Ok(split?.id)).collect(),
                };
                let found = found?;
                draft(source, &mut |edit| found.iter().try_for_each(|id| edit.delete(id, lists)))
            }
            Action::Gc { cutoff_ms } => {
                let gc = |name: &str| draft(name, &mut |edit| edit.gc(*cutoff_ms));
                return rows.sources().map(|source| gc(&source?.name)).collect();
            }
        };
        Ok(vec![one?])
    }

    fn check_expected(&self, stored: &dyn Graph) -> Result<()> {
        for (id, resets) in &self.expected {
            if stored.split(id)?.map_or(0, |row| row.marks.resets) != *resets {
                let message = format!("{id:?} was reset or restored after this plan was made");
                let error = Error::new(ErrorKind::StalePlan, message);
                return Err(error.with_split(id).with_hint("nothing changed; plan again"));
            }
        }
        Ok(())
    }
}

fn require_entry(rows: &dyn Rows, id: u64) -> Result<HistoryEntry> {
    rows.read(&keys::history_entry(id))?.ok_or_else(|| {
        Error::new(ErrorKind::NotFound, format!("the history has no entry {id}")).with_hint(
            format!(
                "`leftoff history` lists the entries; it keeps the last {} of operators, and as many \
                 of consumers",
                limits::HISTORY_ENTRIES
            ),
        )
    })
}

fn undo(
    rows: &dyn Rows,
    id: u64,
    edit: &mut Edit<'_>,
    state: &mut Vec<(Vec<u8>, Option<Vec<u8>>)>,
    info: &mut Option<SourceInfo>,
) -> Result<()> {
    let mut touched = Vec::new();
    for change in rows.history_changes(id) {
        match change? {
            RowChange::Split { id, before, .. } => {
                edit.put_back(&id, before)?;
                touched.push(id);
            }
            RowChange::State { key, before } => state.push((key, before)),
            RowChange::Source { before } => *info = Some(before),
        }
    }
    edit.mend(touched)
}
