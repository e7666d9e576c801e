//! From a stream's shards and what the store knows, to splits. No I/O.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;

use super::client::{Shard, Summary};
use super::mark::ArrivalMark;
use crate::source::{Known, SplitInfo};
use crate::{Error, ErrorKind, Inherit, Position, Remedy, Result, Split, SplitId, Status};

#[derive(Default)]
pub(super) struct Shards {
    listed: BTreeMap<SplitId, Shard>,
    /// The shards that have a child among those listed.
    parents: HashSet<SplitId>,
    /// Ancestors that the store lacks although it has their descendants. They were read and then
    /// forgotten, as the KCL does with a finished lease.
    forgotten: HashSet<SplitId>,
    /// Each parent's last mark. All of its children's records arrived later.
    marks: HashMap<SplitId, ArrivalMark>,
}

impl Shards {
    pub fn replace(&mut self, shards: Vec<Shard>) {
        self.parents = shards.iter().flat_map(|shard| shard.parents.clone()).collect();
        self.listed = shards.into_iter().map(|shard| (shard.id.clone(), shard)).collect();
        self.marks.retain(|id, _| self.parents.contains(id) || self.listed.contains_key(id));
    }

    pub fn get(&self, id: &SplitId) -> Option<&Shard> {
        self.listed.get(id)
    }

    /// The hashes that a shard owns, or all of them if it is not listed.
    pub fn hashes(&self, id: &SplitId) -> RangeInclusive<u128> {
        self.get(id).map_or(0..=u128::MAX, |shard| shard.hashes.clone())
    }

    pub fn has_children(&self, id: &SplitId) -> bool {
        self.parents.contains(id)
    }

    pub fn note_mark(&mut self, id: &SplitId, mark: ArrivalMark) {
        self.marks.entry(id.clone()).and_modify(|old| *old = mark.max(*old)).or_insert(mark);
    }

    /// A mark from before the shard's first record, taken from its parents. A parent that aged out
    /// unseen left no mark, so it counts as older than the retention.
    pub fn birth(&self, id: &SplitId, stream: &Summary) -> Option<ArrivalMark> {
        let long_ago = |parent| self.get(parent).is_none().then(|| ArrivalMark::idle(0, stream));
        let mark = |parent| self.marks.get(parent).copied().or_else(|| long_ago(parent));
        self.get(id)?.parents.iter().filter_map(mark).max()
    }

    /// Every listed shard that is not forgotten. At a first start each gets the mark `first_start`,
    /// as records trimmed before then are no gap. Otherwise a child takes its parents' mark when it
    /// starts.
    pub fn splits(&self, stream: &Summary, first_start: Option<ArrivalMark>) -> Vec<SplitInfo> {
        let ours = |id: &&SplitId| !self.forgotten.contains(*id);
        let split = |shard: &Shard| {
            SplitInfo::new(&shard.id)
                .child_of(shard.parents.iter().filter(ours), Inherit::Fresh)
                .starts_at(stream.checkpoint(Position::Beginning, first_start))
        };
        self.listed.values().filter(|shard| ours(&&shard.id)).map(split).collect()
    }

    /// The splits to list, with the stored shards that have aged out marked as expired.
    pub fn compare(&mut self, known: &Known, stream: &Summary, now: i64) -> Result<Vec<SplitInfo>> {
        known.iter().try_for_each(|split| self.check_identity(split, stream))?;
        self.find_forgotten(known);
        for split in known.iter() {
            let mark =
                split.checkpoint().and_then(|checkpoint| ArrivalMark::decode(checkpoint.detail()));
            if let Some(mark) = mark.filter(|_| self.has_children(split.id())) {
                self.note_mark(split.id(), mark);
            }
        }
        let first_start = (known.iter().len() == 0).then(|| ArrivalMark::idle(now, stream));
        let mut splits = self.splits(stream, first_start);
        // Shard ids only grow, so a missing one past the last listed is just too new for the list.
        let newest = self.listed.keys().next_back();
        let aged_out = known.iter().map(Split::id).filter(|id| self.get(id).is_none());
        let aged_out = aged_out.filter(|id| Some(*id) < newest);
        splits.extend(aged_out.map(|id| SplitInfo::new(id).expired()));
        Ok(splits)
    }

    /// Fails if the stream was created again in a way that no reset can mend. A new stream reuses
    /// the old one's shard ids. A reset can move an active shard that is a root in both, so its
    /// feed reports the change. Any other shard would pass for finished, or wait for a wrong
    /// parent.
    fn check_identity(&self, split: &Split, stream: &Summary) -> Result<()> {
        let parents = self.get(split.id()).map(|shard| &shard.parents);
        let is_root = parents.is_some_and(Vec::is_empty) && split.parents().is_empty();
        let is_stranger = |id: &&SplitId| {
            self.get(id).is_some() && parents.is_some_and(|parents| !parents.contains(id))
        };
        let differs = split.checkpoint().and_then(|at| stream.differs_from(at));
        let how = match (differs, split.parents().iter().find(is_stranger)) {
            (Some(how), _) if !is_root || split.status() != Status::Active => how,
            (_, Some(parent)) => format!("in this stream it is not a child of {parent}"),
            _ => return Ok(()),
        };
        Err(Error::new(
            ErrorKind::Replaced,
            format!("{} was replaced: {how}; its shards differ too", split.id()),
        )
        .with_split(split.id())
        .with_remedy(Remedy::UseAnotherName))
    }

    fn find_forgotten(&mut self, known: &Known) {
        self.forgotten.clear();
        let mut work = Vec::from_iter(known.iter().filter_map(|split| self.listed.get(split.id())));
        while let Some(shard) = work.pop() {
            for parent in shard.parents.iter().filter(|parent| known.get(parent).is_none()) {
                if let Some(parent) = self.listed.get(parent)
                    && self.forgotten.insert(parent.id.clone())
                {
                    work.push(parent);
                }
            }
        }
    }
}
