//! One source's part of a store.

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::disk::keys;
use crate::engine::{Cell, Shared, Transaction};
use crate::model::{Edit, Graph};
use crate::tables::{KeyRange, SourceRows};
use crate::{Commit, Error, ErrorKind, Inherit, Lease, Result, SourceInfo, Split, SplitId, Status};

/// One source's splits and application state, from [`Store::source`](crate::Store::source). Cheap to clone.
///
/// Reads see only what is durable, so they wait for a commit that is under way.
#[derive(Clone)]
pub struct SourceStore {
    pub(crate) shared: Arc<Shared>,
    pub(crate) name: Arc<str>,
}

/// Keeps a callback of [`SourceStore::watch`] in place until it is dropped.
#[must_use = "the callback is removed when this is dropped"]
pub struct Watch {
    _callback: Arc<dyn Send + Sync>,
}

impl SourceStore {
    /// The source's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Leases a split, adding it if it is new, and ends any earlier lease on it.
    ///
    /// # Errors
    /// [`ErrorKind::NotActive`] if the split is waiting, finished or deleted.
    pub fn acquire(&self, split: impl Into<SplitId>) -> Result<Lease> {
        let (name, owner, id) = (self.name.clone(), self.shared.number, split.into());
        let cell = self.shared.commit(move |transaction| acquire(transaction, &name, owner, id))?;
        Ok(Lease { shared: self.shared.clone(), cell })
    }

    /// Leases many splits with one sync at most: all of them, or none.
    ///
    /// # Errors
    /// As [`acquire`](Self::acquire).
    pub fn acquire_all(
        &self,
        splits: impl IntoIterator<Item = impl Into<SplitId>>,
    ) -> Result<Vec<Lease>> {
        let (name, owner) = (self.name.clone(), self.shared.number);
        let ids = Vec::from_iter(splits.into_iter().map(Into::into));
        let cells: Vec<_> = self.shared.commit(move |transaction| {
            ids.into_iter().map(|id| acquire(transaction, &name, owner, id)).collect()
        })?;
        Ok(cells.into_iter().map(|cell| Lease { shared: self.shared.clone(), cell }).collect())
    }

    /// Makes all of `commit` durable, or none of it. Commits from several threads share a sync.
    ///
    /// # Errors
    /// [`ErrorKind::Fenced`], [`ErrorKind::GoesBack`] and the errors of lineage change nothing.
    /// After [`ErrorKind::OutcomeUnknown`] the commit is whole or absent, and every lease has
    /// ended; the store recovers by itself on the first call after the disk works again.
    pub fn commit(&self, commit: Commit) -> Result<()> {
        commit.check(self.shared.number, &self.name)?;
        let name = self.name.clone();
        self.shared.commit(move |transaction| commit.run(transaction, &name))
    }

    /// Proves that the store can be written. The write is skipped if another source wrote a
    /// heartbeat within `lately`, so many idle sources cost one write.
    ///
    /// # Errors
    /// As [`commit`](Self::commit).
    pub fn heartbeat(&self, lately: Duration) -> Result<()> {
        let mut last = self.shared.heartbeat.lock();
        if last.as_ref().is_some_and(|(name, at)| *name != self.name && at.elapsed() < lately) {
            return Ok(());
        }
        *last = None;
        self.commit(Commit::new().heartbeat())?;
        *last = Some((self.name.clone(), Instant::now()));
        Ok(())
    }

    /// Records that `parent` splits into `children`. See [`Commit::lineage`].
    pub fn split(
        &self,
        parent: impl Into<SplitId>,
        children: impl IntoIterator<Item = impl Into<SplitId>>,
        inherit: Inherit,
    ) -> Result<()> {
        self.commit(Commit::new().lineage([parent], children, inherit))
    }

    /// Records that `parents` merge into `child`. See [`Commit::lineage`].
    pub fn merge(
        &self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        child: impl Into<SplitId>,
        inherit: Inherit,
    ) -> Result<()> {
        self.commit(Commit::new().lineage(parents, [child], inherit))
    }

    /// Turns a split into a tombstone. See [`Commit::delete`].
    pub fn delete(&self, split: impl Into<SplitId>) -> Result<()> {
        self.commit(Commit::new().delete([split], ""))
    }

    /// What the store holds about the source, or `None` if nothing was ever written to it.
    pub fn info(&self) -> Result<Option<SourceInfo>> {
        self.shared.read(|rows| rows.source(&self.name))
    }

    /// One split, tombstones included.
    pub fn find(&self, split: impl AsRef<str>) -> Result<Option<Split>> {
        self.shared.read(|rows| rows.split(&self.name, split.as_ref()))
    }

    /// Every split, tombstones included, by name. [`Store::snapshot`](crate::Store::snapshot) streams them instead.
    pub fn splits(&self) -> Result<Vec<Split>> {
        self.shared.read(|rows| rows.splits(&self.name).collect())
    }

    /// [`splits`](Self::splits) and the count of [dropped](crate::Snapshot::dropped) ones, at one
    /// moment.
    pub fn splits_and_dropped(&self) -> Result<(Vec<Split>, u64)> {
        self.shared.read(|rows| {
            Ok((rows.splits(&self.name).collect::<Result<_>>()?, rows.dropped(&self.name)?))
        })
    }

    /// The splits that name this one as a parent.
    pub fn children(&self, split: impl AsRef<str>) -> Result<Vec<SplitId>> {
        self.shared.read(|rows| SourceRows { rows, source: &self.name }.children(split.as_ref()))
    }

    /// A value of application state.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        self.shared.read(|rows| rows.read(&keys::state(&self.name, key.as_ref())))
    }

    /// The application state whose keys start with `prefix`, in key order.
    /// [`Store::snapshot`](crate::Store::snapshot) streams it instead.
    pub fn scan(&self, prefix: impl AsRef<[u8]>) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        self.shared.read(|rows| rows.state(&self.name, prefix.as_ref()).collect())
    }

    /// The application state whose keys lie in `keys`, in the order of their bytes. A range that
    /// ends before it starts is empty. [`Snapshot::state_range`](crate::Snapshot::state_range)
    /// streams it instead.
    ///
    /// ```
    /// use leftoff_store::{Commit, Store};
    ///
    /// let orders = Store::in_memory()?.source("orders")?;
    /// orders.commit(Commit::new().put("08:00", "7").put("09:00", "2").put("10:00", "5"))?;
    /// assert_eq!(orders.range("08:30".."10:00")?, [(b"09:00".to_vec(), b"2".to_vec())]);
    /// assert_eq!(orders.range("09:00"..)?.len(), 2);
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    ///
    /// # Errors
    /// Only if the store is closed, damaged or can't be read.
    pub fn range<K: AsRef<[u8]>>(
        &self,
        keys: impl RangeBounds<K>,
    ) -> Result<Vec<(Vec<u8>, Vec<u8>)>> {
        let keys = KeyRange::new(keys);
        self.shared.read(|rows| rows.state_range(&self.name, keys).collect())
    }

    /// Calls `callback` with the splits that a commit changed other than by advancing them. As with
    /// [`Lease::on_end`], it runs on the committing thread with no lock held: keep it short.
    pub fn watch(&self, callback: impl Fn(&[SplitId]) + Send + Sync + 'static) -> Watch {
        let callback = Arc::new(callback);
        self.shared.watch(&self.name, &(callback.clone() as _));
        Watch { _callback: callback }
    }
}

fn acquire(
    transaction: &mut Transaction<'_>,
    source: &str,
    owner: usize,
    id: SplitId,
) -> Result<Arc<Cell>> {
    let stored = SourceRows { rows: &*transaction, source };
    let mut edit = Edit::new(&stored, transaction.now_ms);
    edit.add_root(&id, None)?;
    let (row, added) = (edit.get(&id)?, edit.into_changes());
    let status = row.as_ref().map_or(Status::Deleted, |row| row.status);
    let Some(row) = row.filter(|_| status == Status::Active) else {
        let hint = match status {
            Status::Waiting => "finish or delete its parents first",
            _ => "read its children, or reset it to read it again",
        };
        let error = Error::new(ErrorKind::NotActive, format!("{id:?} is {status}"));
        return Err(error.with_split(id).with_hint(hint));
    };
    if !added.is_empty() {
        transaction.tables().update_source(source, |_| {})?;
        transaction.tables().write_splits(source, &added)?;
    }
    let cell = Arc::new(Cell::new(keys::split(source, &id), id, owner, row));
    transaction.lease(cell.clone());
    Ok(cell)
}

impl fmt::Debug for SourceStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceStore").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}

impl Commit {
    /// Carries a commit to another `source` of the same store, so that both take effect or neither.
    ///
    /// ```
    /// use leftoff_store::{Commit, Store};
    ///
    /// let store = Store::in_memory()?;
    /// let (orders, totals) = (store.source("orders")?, store.source("totals")?);
    /// orders.commit(Commit::new().put("last", "7").and_in(&totals, Commit::new().put("sum", "9")))?;
    /// assert_eq!(totals.get("sum")?, Some(b"9".to_vec()));
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn and_in(self, source: &SourceStore, commit: Self) -> Self {
        self.carry(source.shared.number, source.name.clone(), commit)
    }
}
