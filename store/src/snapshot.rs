//! Reading a whole store at one moment.

use std::fmt;
use std::ops::RangeBounds;

use crate::disk::Rows;
use crate::model::{Graph, RowChange};
use crate::tables::{KeyRange, SourceRows};
use crate::{Error, HistoryEntry, Result, SourceInfo, Split, SplitChange, SplitId};

/// A whole store at one moment, from [`Store::snapshot`](crate::Store::snapshot) or
/// [`Admin::snapshot`](crate::Admin::snapshot).
///
/// Its iterators hold one page of rows at a time. Drop it when done: the store can't reuse the
/// space that it pins, and a stopped store can't be opened for writing.
pub struct Snapshot {
    rows: Box<dyn Rows + Send + Sync>,
    /// The open store or the lock that the rows need. Dropped after them.
    _holder: Box<dyn Send + Sync>,
}

impl Snapshot {
    pub(crate) fn new(
        rows: impl Rows + Send + Sync + 'static,
        holder: impl Send + Sync + 'static,
    ) -> Self {
        Self { rows: Box::new(rows), _holder: Box::new(holder) }
    }

    pub(crate) fn rows(&self) -> &(dyn Rows + 'static) {
        &*self.rows
    }

    /// Every source, by name.
    pub fn sources(&self) -> Result<Vec<SourceInfo>> {
        self.rows().sources().collect()
    }

    /// One source.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound), with the nearest name as its hint.
    pub fn source(&self, name: &str) -> Result<SourceInfo> {
        require_source(self.rows(), name)
    }

    /// A source's splits, tombstones included, in the byte order of their names.
    pub fn splits(&self, source: &str) -> impl Iterator<Item = Result<Split>> + use<'_> {
        self.rows().splits(source)
    }

    /// How many splits have been removed from a source: by `gc`, by
    /// [`keep_tombstones`](crate::Commit::keep_tombstones), by an undo, by a restore or by
    /// forgetting it. It never goes back, and a dump carries it. Removals under format 1 were not
    /// counted.
    pub fn dropped(&self, source: &str) -> Result<u64> {
        self.rows().dropped(source)
    }

    /// One split.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`](crate::ErrorKind::NotFound), with the nearest name as its hint.
    pub fn split(&self, source: &str, split: &str) -> Result<Split> {
        require_split(self.rows(), source, split)
    }

    /// The splits that name this one as a parent.
    pub fn children(&self, source: &str, split: &str) -> Result<Vec<SplitId>> {
        SourceRows { rows: self.rows(), source }.children(split)
    }

    /// A source's application state whose keys start with `prefix`, in key order.
    pub fn state(
        &self,
        source: &str,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<'_> {
        self.rows().state(source, prefix)
    }

    /// A source's application state whose keys lie in `keys`, in key order. The iterator ends with
    /// an error if the store is damaged or can't be read.
    ///
    /// ```
    /// use leftoff_store::{Commit, Store};
    ///
    /// let store = Store::in_memory()?;
    /// store.source("orders")?.commit(Commit::new().put("08:00", "7").put("09:00", "2"))?;
    /// let first = store.snapshot()?.state_range("orders", "08:30"..).next().transpose()?;
    /// assert_eq!(first, Some((b"09:00".to_vec(), b"2".to_vec())));
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    pub fn state_range<K: AsRef<[u8]>, R: RangeBounds<K>>(
        &self,
        source: &str,
        keys: R,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<'_, K, R> {
        self.rows().state_range(source, KeyRange::new(keys))
    }

    /// The history of all sources, oldest first.
    pub fn history(&self) -> impl Iterator<Item = Result<HistoryEntry>> {
        self.rows().history()
    }

    /// The splits that a history entry changed.
    pub fn changes(&self, entry: &HistoryEntry) -> impl Iterator<Item = Result<SplitChange>> {
        self.rows().history_changes(entry.id).filter_map(|change| match change {
            Ok(RowChange::Split { id, before, after }) => {
                Some(Ok(SplitChange::new(&entry.source, id, before, after)))
            }
            Ok(RowChange::State { .. } | RowChange::Source { .. }) => None,
            Err(error) => Some(Err(error)),
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Snapshot").finish_non_exhaustive()
    }
}

pub(crate) fn require_source(rows: &dyn Rows, name: &str) -> Result<SourceInfo> {
    rows.source(name)?.ok_or_else(|| {
        let names = rows.sources().map_while(Result::ok).map(|source| source.name);
        Error::not_found(format!("the store has no source {name:?}"), name, names)
    })
}

pub(crate) fn require_split(rows: &dyn Rows, source: &str, name: &str) -> Result<Split> {
    if let Some(split) = rows.split(source, name)? {
        return Ok(split);
    }
    require_source(rows, source)?;
    let names = rows.splits(source).map_while(Result::ok).map(|split| split.id.to_string());
    Err(Error::not_found(format!("{source:?} has no split {name:?}"), name, names).with_split(name))
}
