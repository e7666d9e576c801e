//! Recording in the store the splits that the source has named.

use std::collections::HashSet;

use super::Storage;
use super::discovery::{Discovery, Scope};
use crate::consumer::event::notice_about;
use crate::consumer::machine::{Listing, Named, Recorded, Recording, SplitSet};
use crate::source::{Known, SplitInfo};
use crate::{Event, Result, Split, SplitId, Status};

impl Storage {
    pub(super) fn record(&mut self, Recording { named, with_lane }: Recording) -> Result<Recorded> {
        match named {
            Named::Some(splits) => {
                self.write_named(&self.known_of(&splits)?, &splits, Scope::Some, &with_lane)
            }
            Named::All { listing: Listing { known, splits, starts }, remembered, is_first } => {
                let scope = starts.map_or(Scope::Listing, Scope::FirstStart);
                let mut recorded = self.write_named(&known, &splits, scope, &with_lane)?;
                recorded.departed = self.departed(&known, &splits, remembered);
                let notice = is_first.then(|| unread_tombstones(&known, &splits)).flatten();
                recorded.events.extend(notice.map(|message| Event::Notice { message }));
                Ok(recorded)
            }
        }
    }

    /// What the store holds of these splits and their parents.
    fn known_of(&self, splits: &[SplitInfo]) -> Result<Known> {
        let mut names = Vec::from_iter(splits.iter().flat_map(|s| s.parents.iter().chain([&s.id])));
        names.sort();
        names.dedup();
        names.into_iter().filter_map(|name| self.store.find(name).transpose()).collect()
    }

    fn write_named(
        &mut self,
        known: &Known,
        splits: &[SplitInfo],
        scope: Scope,
        with_lane: &SplitSet,
    ) -> Result<Recorded> {
        // Ask the store again: `known` was read before the listing, and may be out of date.
        let is_at_rest = |split: &SplitId| {
            let stored = self.store.find(split)?.map(|split| split.status());
            let unfinished = matches!(stored, Some(Status::Active | Status::Waiting));
            Ok(unfinished && !with_lane.contains(split) && self.filter.takes(split))
        };
        let discovery = Discovery {
            settings: &self.settings,
            known,
            kept: &self.kept,
            is_at_rest: &is_at_rest,
        };
        let (commit, events) = discovery.plan(splits, scope)?;
        self.store.commit(commit)?;
        let mut present = Vec::new();
        for SplitInfo { id, .. } in splits.iter().filter(|info| info.is_present()) {
            self.kept.remove(id);
            let is_over = known
                .get(id)
                .is_some_and(|split| matches!(split.status(), Status::Finished | Status::Deleted));
            present.extend(self.filter.takes(id).then(|| (id.clone(), !is_over)));
        }
        Ok(Recorded { events, departed: Vec::new(), present })
    }

    /// The `remembered` splits that the source no longer has, and that the store has deleted or
    /// dropped. A split that can't be looked up is left for the next listing.
    fn departed(
        &self,
        known: &Known,
        listed: &[SplitInfo],
        mut remembered: Vec<SplitId>,
    ) -> Vec<SplitId> {
        let present = listed.iter().filter(|info| info.is_present()).map(|info| &info.id);
        let present = HashSet::<_>::from_iter(present);
        let is_over = |split: Option<&Split>| split.is_none_or(|s| s.status() == Status::Deleted);
        remembered.retain(|id| !present.contains(id) && is_over(known.get(id)));
        // Ask the store again: a split may have been discovered or reset since `known` was read.
        remembered.retain(|id| self.store.find(id).is_ok_and(|split| is_over(split.as_ref())));
        remembered
    }
}

/// A notice about deleted splits that the source still has, and that have no children.
fn unread_tombstones(known: &Known, listed: &[SplitInfo]) -> Option<String> {
    let stored = known.iter().flat_map(Split::parents);
    let parents = HashSet::<_>::from_iter(stored.chain(listed.iter().flat_map(|s| &s.parents)));
    let present = listed.iter().filter(|info| info.is_present()).map(|info| &info.id);
    let is_deleted = |id: &&SplitId| known.get(id).is_some_and(|s| s.status() == Status::Deleted);
    let unread = present.filter(is_deleted).filter(|id| !parents.contains(id));
    let what =
        "deleted in the store, so not read; a reset that names it, or an undo, brings it back";
    notice_about(&Vec::from_iter(unread.cloned()), what)
}
