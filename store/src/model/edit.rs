//! A draft of changes to one source's splits. The rules for lineage, resets and `gc` write to a
//! draft, so that planning a change and applying it run the same code.

use std::collections::{BTreeMap, BTreeSet};

use super::SplitRow;
use crate::{Error, ErrorKind, Result, SplitId};

/// One source's stored splits, which a draft reads and never changes.
pub(crate) trait Graph {
    fn split(&self, id: &str) -> Result<Option<SplitRow>>;
    /// The splits that name `id` as a parent, even if `gc` has dropped `id` itself.
    fn children(&self, id: &str) -> Result<Vec<SplitId>>;
    fn tombstones(&self) -> Result<Vec<SplitId>>;
}

/// A split before and after; `None` is its absence.
pub(crate) type Versions = (Option<SplitRow>, Option<SplitRow>);

pub(crate) struct Edit<'a> {
    pub(super) stored: &'a dyn Graph,
    pub(super) now_ms: i64,
    changes: BTreeMap<SplitId, Versions>,
    new_children: BTreeMap<SplitId, BTreeSet<SplitId>>,
    /// Descendants of a reactivated split that were already read, and so don't wait again.
    pub already_read: BTreeSet<SplitId>,
}

impl<'a> Edit<'a> {
    pub fn new(stored: &'a dyn Graph, now_ms: i64) -> Self {
        let (changes, new_children, already_read) = Default::default();
        Self { stored, now_ms, changes, new_children, already_read }
    }

    /// Another draft over the same stored splits, with none of this one's changes.
    pub fn blank(&self) -> Self {
        Self::new(self.stored, self.now_ms)
    }

    /// The splits that differ from what is stored, by name.
    pub fn into_changes(mut self) -> BTreeMap<SplitId, Versions> {
        self.changes.retain(|_, (before, after)| before != after);
        self.changes
    }

    pub fn get(&self, id: &str) -> Result<Option<SplitRow>> {
        match self.changes.get(id) {
            Some((_, after)) => Ok(after.clone()),
            None => self.stored.split(id),
        }
    }

    pub(super) fn require(&self, id: &SplitId) -> Result<SplitRow> {
        self.get(id)?.ok_or_else(|| {
            Error::new(ErrorKind::NotFound, format!("there is no split {id:?}")).with_split(id)
        })
    }

    pub(super) fn children(&self, id: &str) -> Result<BTreeSet<SplitId>> {
        let mut children = BTreeSet::from_iter(self.stored.children(id)?);
        children.extend(self.new_children.get(id).into_iter().flatten().cloned());
        children.retain(|child| match self.changes.get(child) {
            Some((_, after)) => after.iter().any(|row| row.parents.iter().any(|p| p == id)),
            None => true,
        });
        Ok(children)
    }

    /// Writes a split with the current time as its last change. Its acked ranges are dropped: they
    /// applied to the split before the change, and reading their records again is always safe.
    pub(super) fn put(&mut self, id: &SplitId, mut row: SplitRow) -> Result<()> {
        row.stamp(self.now_ms);
        self.set(id, Some(row.without_acked()))
    }

    /// Writes a split exactly as given.
    pub fn set(&mut self, id: &SplitId, row: Option<SplitRow>) -> Result<()> {
        for parent in row.iter().flat_map(|row| &row.parents) {
            self.new_children.entry(parent.clone()).or_default().insert(id.clone());
        }
        match self.changes.get_mut(id) {
            Some((_, after)) => *after = row,
            None => {
                self.changes.insert(id.clone(), (self.stored.split(id)?, row));
            }
        }
        Ok(())
    }
}
