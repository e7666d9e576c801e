//! When a tombstone may be dropped.

use std::collections::HashSet;

use super::{Edit, Listed};
use crate::{Result, SplitId};

/// Every name in one complete listing of a source.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    pub splits: HashSet<SplitId>,
    pub parents: HashSet<SplitId>,
}

impl Edit<'_> {
    /// Notes on each tombstone how the listing names it.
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
        for id in self.stored.tombstones()? {
            let row = self.require(&id)?;
            let children = self.children(&id)?;
            // News of a childless tombstone's split may still be on its way.
            let unlisted = match row.marks.listed {
                Listed::AsSplit => false,
                Listed::AsParent => row.marks.had_children || !children.is_empty(),
                Listed::No => true,
            };
            if !(unlisted && row.marks.settled && row.marks.updated_ms <= cutoff_ms) {
                continue;
            }
            let inherited =
                |all, child| Ok::<_, crate::Error>(all && self.require(child)?.marks.settled);
            if !children.iter().try_fold(true, inherited)? {
                continue;
            }
            self.set(&id, None)?;
            for parent in &row.parents {
                if let Some(mut parent_row) = self.get(parent)? {
                    // An active parent's row belongs to its lease.
                    if parent_row.is_over() {
                        parent_row.marks.had_children = true;
                        self.set(parent, Some(parent_row))?;
                    }
                }
            }
        }
        Ok(())
    }
}
