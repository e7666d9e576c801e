//! When a tombstone may be dropped.

use std::collections::HashSet;

use super::{Edit, Listed, SplitRow};
use crate::{Result, SplitId};

/// Every name in one complete listing of a source.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub splits: HashSet<SplitId>,
    pub parents: HashSet<SplitId>,
}

impl Edit<'_> {
    /// Notes on each tombstone whether the listing names it as a split, as a parent or not at all.
    pub fn note_listing(&mut self, listing: &Listing) -> Result<()> {
        for id in self.stored.tombstones()? {
            let mut row = self.require(&id)?;
            row.marks.listed = match (listing.splits.contains(&id), listing.parents.contains(&id)) {
                (true, _) => Listed::AsSplit,
                (false, true) => Listed::AsParent,
                (false, false) => Listed::No,
            };
            // Not `put`: a tombstone's age counts from its deletion.
            self.set(&id, Some(row))?;
        }
        Ok(())
    }

    /// Drops the tombstones from `cutoff_ms` or before that nothing can need any more.
    pub fn gc(&mut self, cutoff_ms: i64) -> Result<()> {
        let unneeded = self.unneeded(self.stored.tombstones()?)?;
        let mut old = unneeded.iter().filter(|(deleted_ms, _)| *deleted_ms <= cutoff_ms);
        old.try_for_each(|(_, id)| self.drop_tombstone(id))
    }

    /// Drops all but the newest `count` of the tombstones that nothing can need any more.
    pub fn keep_tombstones(&mut self, count: usize) -> Result<()> {
        let tombstones = self.stored.tombstones()?;
        if tombstones.len() <= count {
            return Ok(());
        }
        let mut unneeded = self.unneeded(tombstones)?;
        unneeded.sort_unstable();
        unneeded.iter().rev().skip(count).try_for_each(|(_, id)| self.drop_tombstone(id))
    }

    /// The given tombstones that may be dropped, each with the time of its deletion.
    fn unneeded(&self, tombstones: Vec<SplitId>) -> Result<Vec<(i64, SplitId)>> {
        let mut unneeded = Vec::new();
        for id in tombstones {
            let marks = self.require(&id)?.marks;
            if marks.listed == Listed::AsSplit || !marks.settled {
                continue;
            }
            let children = self.children(&id)?;
            // Keep a tombstone that has never had children: they may still be recorded, and will
            // need its checkpoint.
            if marks.listed == Listed::AsParent && !marks.had_children && children.is_empty() {
                continue;
            }
            let inherited =
                |all, child| Ok::<_, crate::Error>(all && self.require(child)?.marks.settled);
            if children.iter().try_fold(true, inherited)? {
                unneeded.push((marks.updated_ms, id));
            }
        }
        Ok(unneeded)
    }

    fn drop_tombstone(&mut self, id: &SplitId) -> Result<()> {
        let row = self.require(id)?;
        self.set(id, None)?;
        for parent in &row.parents {
            // Mark only a finished or deleted parent: writing an active one would end its lease.
            if let Some(mut parent_row) = self.get(parent)?.filter(SplitRow::is_over) {
                parent_row.marks.had_children = true;
                self.set(parent, Some(parent_row))?;
            }
        }
        Ok(())
    }
}
