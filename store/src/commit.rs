//! What one atomic commit can carry.

use std::sync::Arc;

use crate::disk::keys;
use crate::engine::{Cell, Transaction};
use crate::history::Note;
use crate::history::who;
use crate::model::{AckedRanges, Author, Edit, Listing, SplitRow, check_url, ids};
use crate::tables::{SourceRows, SplitChanges};
use crate::{
    AckedRange, Checkpoint, Error, HistoryKind, Inherit, Lease, Next, Result, SplitId, limits,
};

/// Changes to one source that take effect together or not at all, in the order given.
///
/// ```
/// use leftoff_store::{Commit, Position, Store};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let store = Store::open_or_create(&dir)?;
/// let orders = store.source("orders")?;
/// let lease = orders.acquire("orders:0")?;
/// orders.commit(Commit::new().advance(&lease, Position::Offset(50)).put("rows", b"50"))?;
/// assert_eq!(orders.get("rows")?, Some(b"50".to_vec()));
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a commit does nothing until it is given to `SourceStore::commit`"]
pub struct Commit {
    advances: Vec<(Arc<Cell>, Next)>,
    /// The steps other than advances, each with the number of advances that come before it.
    /// Advances have their own list so that a commit of advances alone stays compact.
    others: Vec<(usize, Step)>,
    state_bytes: usize,
}

#[derive(Clone, Debug)]
enum Step {
    State(Vec<u8>, Option<Vec<u8>>),
    RemovePrefix(Vec<u8>),
    Root(SplitId, Option<Checkpoint>),
    Child(SplitId, Arc<[SplitId]>, Inherit, Option<Checkpoint>),
    Acked(Arc<Cell>, AckedRanges),
    Finish(Arc<Cell>),
    Delete(Vec<SplitId>, HistoryKind, String),
    Gone(Vec<SplitId>),
    Skip(Arc<Cell>, Checkpoint, HistoryKind, String),
    Resume(SplitId, Checkpoint, String),
    Listing(Box<Listing>),
    KeepTombstones(usize),
    Url(String),
    Seekable(bool),
    Started,
    Heartbeat,
    /// A commit to another source: the number of that source's open store, its name and the commit.
    Elsewhere(usize, Arc<str>, Box<Commit>),
}

impl Commit {
    /// An empty commit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether it carries nothing.
    pub fn is_empty(&self) -> bool {
        self.advances.is_empty() && self.others.is_empty()
    }

    fn step(mut self, step: Step) -> Self {
        self.others.push((self.advances.len(), step));
        self
    }

    /// Moves a leased split forward, or leaves it where it is.
    pub fn advance(mut self, lease: &Lease, next: impl Into<Next>) -> Self {
        self.advances.push((lease.cell.clone(), next.into()));
        self
    }

    /// Replaces the ranges of records that were acked beyond a leased split's checkpoint. They keep
    /// the order given, and the lease goes on.
    ///
    /// Whatever changes the checkpoint drops the ranges, so call this after the split's
    /// [`advance`](Self::advance). They are also dropped by a reset, an undo, finishing or deleting
    /// the split, and a restore of another system's offsets. Children never inherit them.
    ///
    /// The commit fails as an advance does if the lease has ended, and with
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) past [`limits::ACKED_RANGES`] or
    /// [`limits::ACKED_BYTES`].
    ///
    /// ```
    /// use leftoff_store::{AckedRange, Commit, Position::Offset, Store};
    ///
    /// let orders = Store::in_memory()?.source("orders")?;
    /// let lease = orders.acquire("orders:0")?;
    /// // Record 7 is still being worked on, and 8 to 49 are done.
    /// let done = vec![AckedRange::new(Offset(8), Offset(50), 42, 0x5eed)];
    /// orders.commit(Commit::new().advance(&lease, Offset(7)).acked(&lease, done.clone()))?;
    /// assert_eq!(lease.acked(), done);
    ///
    /// lease.commit(Offset(50))?;
    /// assert_eq!(lease.acked(), []);
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn acked(self, lease: &Lease, ranges: Vec<AckedRange>) -> Self {
        self.step(Step::Acked(lease.cell.clone(), ranges.into()))
    }

    /// Sets a key of the source's application state.
    pub fn put(mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        let (key, value) = (key.as_ref().to_vec(), value.as_ref().to_vec());
        self.state_bytes = self.state_bytes.saturating_add(key.len() + value.len());
        self.step(Step::State(key, Some(value)))
    }

    /// Removes a key of the source's application state.
    pub fn remove(mut self, key: impl AsRef<[u8]>) -> Self {
        self.state_bytes = self.state_bytes.saturating_add(key.as_ref().len());
        self.step(Step::State(key.as_ref().to_vec(), None))
    }

    /// Removes every key of the source's application state that starts with `prefix`, those put
    /// earlier in this commit included. It takes time and memory in proportion to those keys.
    ///
    /// The commit fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) if the prefix is
    /// longer than a key may be.
    ///
    /// ```
    /// use leftoff_store::{Commit, Store};
    ///
    /// let orders = Store::in_memory()?.source("orders")?;
    /// orders.commit(Commit::new().put("day/1/a", "7").put("day/1/b", "2"))?;
    /// orders.commit(Commit::new().remove_prefix("day/1/").put("day/2/a", "1"))?;
    /// assert_eq!(orders.scan("day/")?, [(b"day/2/a".to_vec(), b"1".to_vec())]);
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn remove_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.state_bytes = self.state_bytes.saturating_add(prefix.as_ref().len());
        self.step(Step::RemovePrefix(prefix.as_ref().to_vec()))
    }

    /// Adds a split with no parents, starting at `start`. A known split never moves: it takes
    /// `start` only if it is active and has no checkpoint.
    pub fn add(self, split: impl Into<SplitId>, start: Option<Checkpoint>) -> Self {
        self.step(Step::Root(split.into(), start))
    }

    /// Records that each of `children` descends from all of `parents`: a split or a merge.
    ///
    /// The children wait until every parent is finished or deleted, and then inherit. It does not
    /// matter whether that happens before or after this. Repeating it changes nothing.
    pub fn lineage(
        self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        children: impl IntoIterator<Item = impl Into<SplitId>>,
        inherit: Inherit,
    ) -> Self {
        let parents = ids::<Arc<[SplitId]>>(parents);
        let child = |id| Step::Child(id, parents.clone(), inherit, None);
        children.into_iter().map(Into::into).map(child).fold(self, Self::step)
    }

    /// As [`lineage`](Self::lineage), for one child that starts at `start` instead of inheriting.
    pub fn child_at(
        self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        child: impl Into<SplitId>,
        inherit: Inherit,
        start: Checkpoint,
    ) -> Self {
        self.step(Step::Child(child.into(), ids(parents), inherit, Some(start)))
    }

    /// Marks a leased split as read to its end, which ends the lease and releases its children.
    pub fn finish(self, lease: &Lease) -> Self {
        self.step(Step::Finish(lease.cell.clone()))
    }

    /// Turns splits into tombstones, which keep their checkpoints, and releases their children.
    pub fn delete(
        self,
        splits: impl IntoIterator<Item = impl Into<SplitId>>,
        reason: impl Into<String>,
    ) -> Self {
        self.step(Step::Delete(ids(splits), HistoryKind::Delete, reason.into()))
    }

    /// As [`delete`](Self::delete), for splits that left the source with nothing unread. That is
    /// routine, so the history has no entry for it.
    pub fn gone(self, splits: impl IntoIterator<Item = impl Into<SplitId>>) -> Self {
        self.step(Step::Gone(ids(splits)))
    }

    /// As [`delete`](Self::delete), for a split that left the source before it was read to its
    /// end. The history shows a gap.
    pub fn expire(self, split: impl Into<SplitId>, reason: impl Into<String>) -> Self {
        self.step(Step::Delete(vec![split.into()], HistoryKind::Gap, reason.into()))
    }

    /// Advances past records that the application could not handle, and says so in the history.
    pub fn skip(self, lease: &Lease, next: Checkpoint, reason: impl Into<String>) -> Self {
        self.step(Step::Skip(lease.cell.clone(), next, HistoryKind::Skip, reason.into()))
    }

    /// Advances past records that the source no longer has, and says so in the history. It counts
    /// as a reset, but the lease goes on.
    pub fn gap(self, lease: &Lease, next: Checkpoint, reason: impl Into<String>) -> Self {
        self.step(Step::Skip(lease.cell.clone(), next, HistoryKind::Gap, reason.into()))
    }

    /// Advances to `next`, and says in the history that records may have been lost where the split
    /// was. The entry is made even if the split does not move. It is no reset, and the lease goes
    /// on.
    ///
    /// ```
    /// use leftoff_store::{Commit, HistoryKind, Position, Store};
    ///
    /// # let dir = tempfile::tempdir().unwrap();
    /// let store = Store::open_or_create(&dir)?;
    /// let logs = store.source("logs")?;
    /// let lease = logs.acquire("app.log")?;
    /// lease.commit(Position::Offset(80))?;
    /// let next = Position::Offset(80).into();
    /// logs.commit(Commit::new().possible_gap(&lease, next, "it was rotated away"))?;
    /// let entry = store.snapshot()?.history().next().unwrap()?;
    /// assert_eq!(entry.kind(), HistoryKind::PossibleGap);
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn possible_gap(self, lease: &Lease, next: Checkpoint, reason: impl Into<String>) -> Self {
        self.step(Step::Skip(lease.cell.clone(), next, HistoryKind::PossibleGap, reason.into()))
    }

    /// Puts a known split at a checkpoint that a sink or a consumer group has kept, ending its
    /// lease if that moves it. Going back is recorded in the history. A tombstone stays as it is.
    /// Its acked ranges are dropped even if it does not move.
    pub fn resume(
        self,
        split: impl Into<SplitId>,
        kept: Checkpoint,
        reason: impl Into<String>,
    ) -> Self {
        self.step(Step::Resume(split.into(), kept, reason.into()))
    }

    /// Reports a complete listing of the source: every split in it, and every parent that those
    /// name. From then on `gc` keeps a tombstone for as long as a listing needs it.
    pub fn listing(
        self,
        splits: impl IntoIterator<Item = impl Into<SplitId>>,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
    ) -> Self {
        let listing = Listing { splits: ids(splits), parents: ids(parents) };
        self.step(Step::Listing(Box::new(listing)))
    }

    /// Drops all but the newest `count` of the tombstones that [`gc`](crate::Change::gc) would
    /// drop at any age. Give it after a [`listing`](Self::listing), which says what must stay.
    pub fn keep_tombstones(self, count: usize) -> Self {
        self.step(Step::KeepTombstones(count))
    }

    /// Records where the source is read from. The URL must hold no secret.
    pub fn url(self, url: impl Into<String>) -> Self {
        self.step(Step::Url(url.into()))
    }

    /// Records whether the source reads from its positions. If it doesn't, they only count records,
    /// so a reset is refused, and so is an undo or a restore that would move one.
    pub fn seekable(self, seekable: bool) -> Self {
        self.step(Step::Seekable(seekable))
    }

    /// Records that the source's start policy has been applied.
    pub fn started(self) -> Self {
        self.step(Step::Started)
    }

    /// Writes the current time, which proves that the store can be written.
    pub fn heartbeat(self) -> Self {
        self.step(Step::Heartbeat)
    }

    /// Nests `commit`, for another `source`, in this one. `store` is the number of that source's
    /// open store.
    pub(crate) fn carry(mut self, store: usize, source: Arc<str>, commit: Self) -> Self {
        if commit.is_empty() {
            return self;
        }
        self.state_bytes = self.state_bytes.saturating_add(commit.state_bytes);
        self.step(Step::Elsewhere(store, source, Box::new(commit)))
    }

    /// Checks what can be checked before queueing.
    pub(crate) fn check(&self, store: usize, source: &str) -> Result<()> {
        limits::check("the state of a commit", self.state_bytes, limits::COMMIT_STATE_BYTES)?;
        self.others.iter().try_for_each(|(_, step)| match step {
            Step::Elsewhere(owner, name, commit) if *owner == store => commit.check(store, name),
            Step::Elsewhere(_, name, _) => {
                Err(Error::invalid(format!("the source {name:?} is not from this open store")))
            }
            _ => Ok(()),
        })?;
        let others = self.others.iter().filter_map(|(_, step)| match step {
            Step::Acked(cell, _) | Step::Finish(cell) | Step::Skip(cell, ..) => Some(cell),
            _ => None,
        });
        self.advances.iter().for_each(|(cell, _)| cell.preload());
        let prefix = keys::split(source, "");
        let mut cells = self.advances.iter().map(|(cell, _)| cell).chain(others);
        match cells.find(|cell| cell.owner != store || !cell.key.starts_with(&prefix)) {
            Some(cell) => Err(Error::invalid(format!(
                "the lease on {:?} is not from the source {source:?} of this open store",
                cell.split
            ))),
            None => Ok(()),
        }
    }

    pub(crate) fn run(self, transaction: &mut Transaction<'_>, source: &str) -> Result<()> {
        if !self.others.is_empty() {
            transaction.tables().update_source(source, |_| {})?;
        }
        let (mut advances, mut done) = (self.advances.into_iter(), 0);
        for (before, step) in self.others {
            let mut due = advances.by_ref().take(before - done);
            due.try_for_each(|(cell, next)| transaction.advance(cell, next))?;
            done = before;
            Runner { transaction, source }.run(step)?;
        }
        advances.try_for_each(|(cell, next)| transaction.advance(cell, next))
    }
}

struct Runner<'a, 't> {
    transaction: &'a mut Transaction<'t>,
    source: &'a str,
}

impl Runner<'_, '_> {
    fn run(&mut self, step: Step) -> Result<()> {
        let (source, now_ms) = (self.source, self.transaction.now_ms);
        let tables = self.transaction.tables();
        match step {
            Step::State(key, value) => tables.write_state(source, &key, value.as_ref()),
            Step::RemovePrefix(prefix) => tables.remove_state(source, &prefix),
            Step::Root(id, start) => self.edit(|edit| edit.add_root(&id, start)).map(drop),
            Step::Child(id, parents, inherit, start) => {
                self.edit(|edit| edit.add_child(&id, &parents, inherit, start)).map(drop)
            }
            Step::Acked(cell, ranges) => {
                ranges.check().map_err(|error| error.with_split(&cell.split))?;
                self.transaction.set_acked(cell, ranges)
            }
            Step::Finish(cell) => {
                self.transaction.leased_row(&cell)?;
                self.edit(|edit| edit.finish(&cell.split)).map(drop)
            }
            Step::Delete(splits, kind, reason) => {
                let changes = self.delete(&splits)?;
                self.record(kind, &reason, &changes)
            }
            Step::Gone(splits) => self.delete(&splits).map(drop),
            Step::Skip(cell, next, kind, reason) => self.skip(cell, next, kind, &reason),
            Step::Resume(id, kept, reason) => match self.edit(|edit| edit.resume(&id, kept))? {
                (true, changes) => self.record(HistoryKind::Resume, &reason, &changes),
                (false, _) => self.transaction.drop_acked(keys::split(source, &id)),
            },
            Step::Listing(listing) => {
                tables.update_source(source, |info| info.lists = true)?;
                self.edit(|edit| edit.note_listing(&listing)).map(drop)
            }
            Step::KeepTombstones(count) => self.edit(|edit| edit.keep_tombstones(count)).map(drop),
            Step::Url(url) => {
                check_url(&url)?;
                tables.update_source(source, |info| info.url = Some(url))
            }
            Step::Seekable(seeks) => tables.update_source(source, |info| info.cannot_seek = !seeks),
            Step::Started => tables.update_source(source, |info| info.started = true),
            Step::Heartbeat => tables.put(keys::heartbeat(source), &now_ms),
            Step::Elsewhere(_, source, commit) => commit.run(self.transaction, &source),
        }
    }

    fn edit<T>(
        &mut self,
        rule: impl FnOnce(&mut Edit<'_>) -> Result<T>,
    ) -> Result<(T, SplitChanges)> {
        let stored = SourceRows { rows: &*self.transaction, source: self.source };
        let mut edit = Edit::new(&stored, self.transaction.now_ms);
        let result = rule(&mut edit)?;
        let changes = edit.into_changes();
        self.transaction.tables().write_splits(self.source, &changes)?;
        Ok((result, changes))
    }

    fn delete(&mut self, splits: &[SplitId]) -> Result<SplitChanges> {
        let lists = self.transaction.tables().rows().source(self.source)?.is_some_and(|s| s.lists);
        Ok(self.edit(|edit| splits.iter().try_for_each(|id| edit.delete(id, lists)))?.1)
    }

    fn skip(
        &mut self,
        cell: Arc<Cell>,
        next: Checkpoint,
        kind: HistoryKind,
        why: &str,
    ) -> Result<()> {
        let before: SplitRow = self.transaction.leased_row(&cell)?;
        self.transaction.advance(cell.clone(), next.into())?;
        if kind == HistoryKind::Gap {
            self.transaction.count_reset(cell.clone());
        }
        let versions = (Some(before), Some(self.transaction.leased_row(&cell)?));
        self.record(kind, why, &SplitChanges::from([(cell.split.clone(), versions)]))
    }

    fn record(&mut self, kind: HistoryKind, reason: &str, changes: &SplitChanges) -> Result<()> {
        if changes.is_empty() {
            return Ok(());
        }
        let (source, now_ms) = (self.source, self.transaction.now_ms);
        let note = Note { source, kind, who: who(), reason, now_ms };
        let tables = self.transaction.tables();
        let mut entry = tables.begin_entry(&note)?;
        tables.add_splits(&mut entry, changes)?;
        tables.end_entry(&entry, Author::Consumer).map(drop)
    }
}
