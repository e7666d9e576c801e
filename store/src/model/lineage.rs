//! Splits, merges and inheritance.
//!
//! A child is recorded only once its parents are known, and its parents never change, so the
//! graph has no cycle. Every walk uses a work list: a chain may be any number of generations deep.

use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::{Edit, Listed, Marks, SplitRow};
use crate::{
    Checkpoint, Error, ErrorKind, Inherit, Phase, Position, Result, SplitId, Status, limits,
};

impl Edit<'_> {
    /// Whether the name was ever a split: `gc` may have dropped one that children still name.
    fn was_known(&self, id: &str) -> Result<bool> {
        Ok(self.get(id)?.is_some() || !self.children(id)?.is_empty())
    }

    /// Adds a split with no parents. A known split takes `start` only if it is active and has no
    /// checkpoint.
    pub fn add_root(&mut self, id: &SplitId, start: Option<Checkpoint>) -> Result<()> {
        id.check()?;
        start.iter().try_for_each(Checkpoint::check)?;
        match self.get(id)? {
            Some(row) if row.status == Status::Active && row.checkpoint.is_none() => match start {
                Some(_) => self.put(id, SplitRow { checkpoint: start, ..row }),
                None => Ok(()),
            },
            None if !self.was_known(id)? => self.put(id, SplitRow::root(start)),
            _ => Ok(()),
        }
    }

    /// Records a child. `start` wins over what it would inherit. Repeating this changes nothing.
    pub fn add_child(
        &mut self,
        id: &SplitId,
        parents: &[SplitId],
        inherit: Inherit,
        start: Option<Checkpoint>,
    ) -> Result<()> {
        id.check()?;
        start.iter().try_for_each(Checkpoint::check)?;
        let parents = Vec::from_iter(parents.iter().cloned().collect::<BTreeSet<_>>());
        if parents.is_empty() || parents.len() > limits::PARENTS {
            let (count, limit) = (parents.len(), limits::PARENTS);
            return Err(Error::invalid(format!("{id:?} has {count} parents; give 1 to {limit}")));
        }
        match self.get(id)? {
            Some(row) if row.parents == parents && row.inherit == inherit => return Ok(()),
            None if !parents.contains(id) && !self.was_known(id)? => {}
            known => return Err(self.conflict(id, &parents, known)?.with_split(id)),
        }
        let rows = parents.iter().map(|parent| {
            self.get(parent)?.ok_or_else(|| {
                let message = format!("{parent:?}, a parent of {id:?}, is not in the store");
                Error::new(ErrorKind::UnknownParent, message).with_split(parent).with_hint(
                    "check its name; a child can't start without its parent's checkpoint",
                )
            })
        });
        let rows = rows.collect::<Result<Vec<_>>>()?;
        // Refuse only if the phases can never agree: a parent that is still being read may yet
        // leave the snapshot phase, but one that is finished or deleted can't.
        let in_phase = |row: &SplitRow, phase| row.checkpoint.iter().any(|c| c.phase == phase);
        if rows.iter().any(|row| row.is_over() && in_phase(row, Phase::Snapshot))
            && rows.iter().any(|row| in_phase(row, Phase::Streaming))
        {
            return Err(mixed(id, "are in different phases"));
        }
        let marks = Marks { pinned: start.is_some(), ..Marks::default() };
        let status = Status::Waiting;
        self.put(id, SplitRow { status, parents, inherit, marks, ..SplitRow::root(start) })?;
        self.release(vec![id.clone()])
    }

    /// Says why `id` can't become a child of `parents`.
    fn conflict(
        &self,
        id: &SplitId,
        parents: &[SplitId],
        known: Option<SplitRow>,
    ) -> Result<Error> {
        if self.descends_from(parents, id)? {
            return Ok(Error::new(ErrorKind::Cycle, format!("{id:?} would be its own ancestor"))
                .with_hint("give the child a name of its own"));
        }
        let message = match known {
            None => format!("{id:?} was a split before, and its children remain"),
            Some(row) if row.parents.is_empty() => format!("{id:?} is recorded with no parents"),
            Some(row) if row.parents == parents => {
                format!("{id:?} is recorded as Inherit::{:?}", row.inherit)
            }
            Some(row) => format!("{id:?} is recorded as a child of {:?}", row.parents),
        };
        Ok(Error::new(ErrorKind::OtherParents, message)
            .with_hint("a split's lineage never changes; give the child a name of its own"))
    }

    /// Whether `ancestor` is among `splits` or above them.
    pub fn descends_from(&self, splits: &[SplitId], ancestor: &SplitId) -> Result<bool> {
        let (mut work, mut seen) = (splits.to_vec(), BTreeSet::new());
        while let Some(id) = work.pop() {
            if id == *ancestor {
                return Ok(true);
            }
            if seen.insert(id.clone()) {
                work.extend(self.get(&id)?.into_iter().flat_map(|row| row.parents));
            }
        }
        Ok(false)
    }

    /// Marks an active split as read to its end.
    pub fn finish(&mut self, id: &SplitId) -> Result<()> {
        let row = self.require(id)?;
        self.put(id, SplitRow { status: Status::Finished, ..row })?;
        self.release(vec![id.clone()])
    }

    /// Turns a split into a tombstone. `source_lists` says whether a listing must confirm that
    /// the split is gone before `gc` may drop it.
    pub fn delete(&mut self, id: &SplitId, source_lists: bool) -> Result<()> {
        let mut row = self.require(id)?;
        if row.status == Status::Deleted {
            return Ok(());
        }
        // The tombstone keeps the checkpoint: a child may be recorded after its parent is gone.
        row.status = Status::Deleted;
        row.marks.listed = if source_lists { Listed::AsSplit } else { Listed::AsParent };
        self.put(id, row)?;
        self.release(vec![id.clone()])
    }

    /// Lets each split in `work` inherit if all its parents have final checkpoints. Where a split's
    /// own checkpoint is final too, does the same for its children.
    pub fn release(&mut self, mut work: Vec<SplitId>) -> Result<()> {
        let (named, mut passed) = (BTreeSet::from_iter(work.clone()), BTreeSet::new());
        while let Some(id) = work.pop() {
            let Some(mut row) = self.get(&id)? else { continue };
            if row.marks.settled && !named.contains(&id) {
                // This descendant has inherited already, so nothing changes for it or below it.
                continue;
            }
            if !row.marks.settled {
                let Some(finals) = self.final_checkpoints(&row)? else { continue };
                if !row.marks.pinned {
                    row.checkpoint = Some(inheritance(&id, row.inherit, &finals)?);
                }
                row.marks.settled = true;
                if row.status == Status::Waiting {
                    row.status = Status::Active;
                }
                self.put(&id, row.clone())?;
            }
            if row.is_over() && passed.insert(id.clone()) {
                work.extend(self.children(&id)?);
            }
        }
        Ok(())
    }

    /// The checkpoints that `child` inherits from, or `None` while a parent's is not final.
    fn final_checkpoints(&self, child: &SplitRow) -> Result<Option<Vec<Option<Checkpoint>>>> {
        let mut finals = Vec::new();
        for parent in &child.parents {
            match self.get(parent)? {
                Some(row) if row.is_over() => finals.push(row.checkpoint),
                Some(_) => return Ok(None),
                // `gc` dropped this parent after the child had inherited, so the child's own
                // checkpoint stands in for the parent's.
                None => finals.push(child.checkpoint.clone()),
            }
        }
        Ok(Some(finals))
    }

    /// Makes the unread descendants of these splits wait again, and notes those that were read.
    pub fn hold_descendants(&mut self, reactivated: Vec<SplitId>) -> Result<()> {
        let mut work = Vec::from_iter(reactivated.into_iter().map(|id| (id, true)));
        let mut seen = BTreeSet::new();
        while let Some((parent, holds)) = work.pop() {
            for id in self.children(&parent)? {
                let Some(mut row) = self.get(&id)? else { continue };
                let waits = holds && !row.marks.read;
                if row.marks.read {
                    self.already_read.insert(id.clone());
                } else if waits && row.marks.settled {
                    row.marks.settled = false;
                    if row.status != Status::Deleted {
                        row.status = Status::Waiting;
                    }
                    if !row.marks.pinned && self.has_all_parents(&row)? {
                        row.checkpoint = None;
                    }
                    self.put(&id, row)?;
                }
                if seen.insert((id.clone(), waits)) {
                    work.push((id, waits));
                }
            }
        }
        Ok(())
    }

    pub(super) fn has_all_parents(&self, row: &SplitRow) -> Result<bool> {
        row.parents.iter().try_fold(true, |all, parent| Ok(all && self.get(parent)?.is_some()))
    }
}

fn inheritance(
    id: &SplitId,
    inherit: Inherit,
    finals: &[Option<Checkpoint>],
) -> Result<Checkpoint> {
    let mut stored = finals.iter().flatten();
    let Some(mut lowest) = stored.next() else { return Ok(Position::Beginning.into()) };
    if stored.clone().any(|other| other.phase != lowest.phase) {
        return Err(mixed(id, "are in different phases"));
    }
    let beginning = Checkpoint::new(Position::Beginning).with_phase(lowest.phase);
    let from_beginning =
        |c: &Option<Checkpoint>| c.iter().all(|c| c.position == Position::Beginning);
    if inherit == Inherit::Fresh {
        return Ok(beginning);
    }
    if let Some(unread) = finals.iter().find(|c| from_beginning(c)) {
        return Ok(unread.clone().unwrap_or(beginning));
    }
    for other in stored {
        match other.position.partial_cmp(&lowest.position) {
            Some(Ordering::Less) => lowest = other,
            Some(_) => {}
            None => return Err(mixed(id, "have positions that can't be compared")),
        }
    }
    Ok(lowest.clone())
}

fn mixed(child: &SplitId, how: &str) -> Error {
    Error::new(ErrorKind::MixedParents, format!("the parents of {child:?} {how}"))
        .with_split(child)
        .with_hint("bring the parents to one phase and kind of position, or reset the child")
}
