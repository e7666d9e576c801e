//! Compares a source's listing with the store's splits, and builds the commit that reconciles them.
//! No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::consumer::machine::Settings;
use crate::errors::{expiry, unseen_parent};
use crate::source::{Known, Presence, SplitInfo};
use crate::{
    Checkpoint, Commit, Error, ErrorKind, Event, Inherit, Phase, Position, Result, Split, SplitId,
    Status,
};

pub(super) enum Scope {
    /// The source's first listing, with where the start policy puts each split.
    FirstStart(BTreeMap<SplitId, Checkpoint>),
    /// A later listing.
    Listing,
    /// Only some splits, so nothing follows from the absence of others.
    Some,
}

pub(super) struct Discovery<'a> {
    pub settings: &'a Settings,
    pub known: &'a Known,
    /// A sink's checkpoints for splits that are new to the store.
    pub kept: &'a BTreeMap<SplitId, Checkpoint>,
    /// Whether a split is unfinished and is not being read, so that no feed will report its end.
    pub is_at_rest: &'a dyn Fn(&SplitId) -> Result<bool>,
}

type Present<'a> = BTreeMap<&'a SplitId, &'a SplitInfo>;

#[derive(Default)]
struct Outcome {
    commit: Commit,
    gaps: Vec<Event>,
}

impl Outcome {
    fn add(&mut self, step: impl FnOnce(Commit) -> Commit) {
        self.commit = step(std::mem::take(&mut self.commit));
    }
}

impl Discovery<'_> {
    /// The commit, and the alerts to raise once it is durable.
    pub fn plan(&self, splits: &[SplitInfo], scope: Scope) -> Result<(Commit, Vec<Event>)> {
        let present = splits.iter().filter(|info| info.is_present());
        let present = Present::from_iter(present.map(|info| (&info.id, info)));
        let mut outcome = Outcome::default();
        let starts = match &scope {
            Scope::FirstStart(starts) => Some(starts),
            Scope::Listing | Scope::Some => None,
        };
        self.add_new(&mut outcome, &present, starts)?;
        self.remove_absent(&mut outcome, splits, &present, !matches!(scope, Scope::Some))?;
        if !matches!(scope, Scope::Some) {
            let parents = present.values().flat_map(|info| &info.parents);
            let staying = present.keys().copied().chain(self.spared(splits));
            outcome.add(|commit| commit.listing(staying, parents).started());
            if let Some(count) = self.settings.capabilities.kept_tombstones {
                outcome.add(|commit| commit.keep_tombstones(count));
            }
            outcome.add(|commit| commit.seekable(self.settings.capabilities.seekable));
            if let Some(url) = &self.settings.capabilities.url {
                outcome.add(|commit| commit.url(url));
            }
        }
        Ok((outcome.commit, outcome.gaps))
    }

    /// The splits that are not present, and whose tombstones must outlast this listing.
    fn spared<'s>(&'s self, splits: &'s [SplitInfo]) -> impl Iterator<Item = &'s SplitId> {
        let kept = splits.iter().filter(|info| info.presence == Presence::Kept);
        // Also spare active splits that the listing omits. A feed may have ended one during the
        // listing, before the source could ask for its tombstone to be kept.
        let named = HashSet::<_>::from_iter(splits.iter().map(|info| &info.id));
        let unnamed = self.known.iter().filter(move |split| {
            self.settings.capabilities.kept_tombstones.is_some()
                && split.status() == Status::Active
                && !named.contains(split.id())
        });
        kept.map(|info| &info.id).chain(unnamed.map(Split::id))
    }

    fn add_new(
        &self,
        outcome: &mut Outcome,
        present: &Present<'_>,
        starts: Option<&BTreeMap<SplitId, Checkpoint>>,
    ) -> Result<()> {
        let policy = |id: &SplitId| starts.and_then(|starts| starts.get(id)).cloned();
        let mut new = Present::new();
        for (id, info) in present {
            match self.known.get(id) {
                None => drop(new.insert(id, info)),
                Some(split) if split.checkpoint().is_none() && split.parents().is_empty() => {
                    outcome.add(|commit| commit.add(*id, policy(id).or(info.start.clone())));
                }
                Some(split) => check_lineage(split, info)?,
            }
        }
        let mut unseen = BTreeSet::new();
        for info in parents_first(&new)? {
            let mut parents = info.parents.clone();
            let is_known = |id: &SplitId| present.contains_key(id) || self.known.get(id).is_some();
            match starts {
                // At a first start, unknown parents expired before reading began, so they are no
                // gap.
                Some(_) => parents.retain(is_known),
                None => {
                    for parent in
                        parents.iter().filter(|p| !is_known(p) && unseen.insert((*p).clone()))
                    {
                        self.expire_unseen(outcome, parent, &info.id)?;
                    }
                }
            }
            let (id, start) = (&info.id, policy(&info.id));
            let own = info.start.clone();
            // A child never takes a snapshot of its own, so its start is in the streaming phase.
            let fresh = own.clone().filter(|_| info.inherit == Inherit::Fresh);
            let fresh = fresh.map(|start| start.with_phase(Phase::Streaming));
            outcome.add(|commit| match (parents.is_empty(), start) {
                (true, start) => commit.add(id, start.or(own).or(Some(Position::Beginning.into()))),
                (false, start) => match start.or(fresh) {
                    Some(start) => commit.child_at(parents, id, info.inherit, start),
                    None => commit.lineage(parents, [id], info.inherit),
                },
            });
            if let Some(kept) = self.kept.get(id) {
                outcome.add(|commit| commit.resume(id, kept.clone(), "the sink's checkpoint won"));
            }
        }
        Ok(())
    }

    /// Handles a parent that appeared and expired between two listings, and so was never read.
    fn expire_unseen(
        &self,
        outcome: &mut Outcome,
        parent: &SplitId,
        child: &SplitId,
    ) -> Result<()> {
        let error = unseen_parent(parent, child);
        outcome.add(|commit| commit.add(parent, Some(Position::Beginning.into())));
        self.expire(outcome, parent, Position::Beginning, error)
    }

    fn expire(
        &self,
        outcome: &mut Outcome,
        id: &SplitId,
        from: Position,
        error: Error,
    ) -> Result<()> {
        if !self.settings.auto_reset {
            return Err(error);
        }
        outcome.add(|commit| commit.expire(id, error.to_string()));
        outcome.gaps.push(Event::Gap { split: id.clone(), from, to: None });
        Ok(())
    }

    fn remove_absent(
        &self,
        outcome: &mut Outcome,
        splits: &[SplitInfo],
        present: &Present<'_>,
        is_complete: bool,
    ) -> Result<()> {
        // Infer an unlisted parent's fate from its children. If they continue its log, nothing is
        // lost. If they have logs of their own, its unread records have expired.
        let mut fates = HashMap::new();
        let listed = present.values().map(|info| (&info.parents[..], info.inherit));
        let stored = self.known.iter().filter(|split| present.contains_key(split.id()));
        let lineage = listed.chain(stored.map(|split| (split.parents(), split.inherit())));
        for (parents, inherit) in lineage.filter(|_| is_complete) {
            self.note_ancestors(&mut fates, parents, inherit, present);
        }
        let is_declared =
            |info: &&SplitInfo| matches!(info.presence, Presence::Gone | Presence::Expired);
        let declared = splits.iter().filter(is_declared);
        fates.extend(declared.map(|info| (info.id.clone(), info.presence)));

        let mut gone = Vec::new();
        for split in self.known.iter().filter(|split| !present.contains_key(split.id())) {
            let id = split.id();
            match (split.status(), fates.get(id)) {
                (Status::Deleted, _) => {}
                (Status::Finished, fate) => {
                    gone.extend((is_complete || fate.is_some()).then_some(id))
                }
                (_, Some(fate)) if (self.is_at_rest)(id)? => match fate {
                    Presence::Expired => {
                        let at = split.position().cloned().unwrap_or(Position::Beginning);
                        let error = expiry(&self.settings.name, id, &at, None);
                        self.expire(outcome, id, at, error)?;
                    }
                    Presence::Gone | Presence::Present | Presence::Kept => gone.push(id),
                },
                _ => {}
            }
        }
        if !gone.is_empty() {
            outcome.add(|commit| commit.gone(gone));
        }
        Ok(())
    }

    /// Notes the fate of each unlisted ancestor, through any number of generations.
    fn note_ancestors(
        &self,
        fates: &mut HashMap<SplitId, Presence>,
        parents: &[SplitId],
        inherit: Inherit,
        present: &Present<'_>,
    ) {
        let mut work = Vec::from_iter(parents.iter().map(|parent| (parent, inherit)));
        while let Some((id, inherit)) = work.pop() {
            let fate =
                if inherit == Inherit::Continue { Presence::Gone } else { Presence::Expired };
            if present.contains_key(id)
                || fates.get(id).is_some_and(|f| *f == fate || *f == Presence::Expired)
            {
                continue;
            }
            fates.insert(id.clone(), fate);
            if let Some(split) = self.known.get(id) {
                work.extend(split.parents().iter().map(|parent| (parent, split.inherit())));
            }
        }
    }
}

/// Refuses a listing whose parents contradict the stored ones. Either list may be a subset of the
/// other: a source may stop naming expired parents, or name ones that expired before the first
/// start.
fn check_lineage(stored: &Split, listed: &SplitInfo) -> Result<()> {
    let within = |some: &[SplitId], all: &[SplitId]| some.iter().all(|id| all.contains(id));
    if within(stored.parents(), &listed.parents) || within(&listed.parents, stored.parents()) {
        return Ok(());
    }
    let (id, was, now) = (stored.id(), stored.parents(), &listed.parents);
    let message = format!("{id:?} is a child of {was:?}, but the source now says {now:?}");
    Err(Error::new(ErrorKind::OtherParents, message).with_split(id))
}

fn parents_first<'a>(new: &Present<'a>) -> Result<Vec<&'a SplitInfo>> {
    let mut children = HashMap::<&SplitId, Vec<&SplitInfo>>::new();
    let (mut missing, mut order) = (BTreeMap::new(), Vec::new());
    for info in new.values() {
        let parents = BTreeSet::from_iter(info.parents.iter().filter(|id| new.contains_key(id)));
        parents.iter().for_each(|parent| children.entry(parent).or_default().push(info));
        match parents.len() {
            0 => order.push(*info),
            count => drop(missing.insert(&info.id, count)),
        }
    }
    let mut done = 0;
    while let Some(parent) = order.get(done) {
        for child in children.remove(&parent.id).unwrap_or_default() {
            match missing.get_mut(&child.id) {
                Some(count @ 2..) => *count -= 1,
                _ => order.extend(missing.remove(&child.id).map(|_| child)),
            }
        }
        done += 1;
    }
    match missing.into_keys().next() {
        None => Ok(order),
        Some(id) => {
            let message = format!("the source lists a cycle among the ancestors of {id:?}");
            Err(Error::new(ErrorKind::Cycle, message).with_split(id))
        }
    }
}
