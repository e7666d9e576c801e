//! Sources and their splits.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::AckedRanges;
use crate::{AckedRange, Checkpoint, Position, Result, limits};

/// The name of a split within its source. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SplitId(Arc<str>);

impl SplitId {
    /// The name.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn check(&self) -> Result<()> {
        limits::check_name("a split's name", self, limits::SPLIT_NAME_BYTES)
    }
}

pub(crate) fn ids<C: FromIterator<SplitId>>(names: impl IntoIterator<Item: Into<SplitId>>) -> C {
    names.into_iter().map(Into::into).collect()
}

pub(crate) fn names(ids: &[SplitId]) -> Vec<&str> {
    ids.iter().map(SplitId::as_str).collect()
}

impl Deref for SplitId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl Borrow<str> for SplitId {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl AsRef<str> for SplitId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for SplitId {
    fn from(name: &str) -> Self {
        Self(name.into())
    }
}

impl From<String> for SplitId {
    fn from(name: String) -> Self {
        Self(name.into())
    }
}

impl From<&String> for SplitId {
    fn from(name: &String) -> Self {
        name.as_str().into()
    }
}

impl From<&SplitId> for SplitId {
    fn from(id: &SplitId) -> Self {
        id.clone()
    }
}

impl PartialEq<str> for SplitId {
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for SplitId {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for SplitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for SplitId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}

impl Serialize for SplitId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for SplitId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}

/// Whether a split is waiting, active, finished or deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Status {
    /// A child whose parents are not all finished or deleted.
    Waiting,
    /// It can be leased and read.
    Active,
    /// It was read to its end.
    Finished,
    /// A tombstone. It keeps the checkpoint, since a child may be recorded later.
    Deleted,
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Waiting => "waiting",
            Self::Active => "active",
            Self::Finished => "finished",
            Self::Deleted => "deleted",
        })
    }
}

/// What a child takes from its parents.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Inherit {
    /// The child continues its parents' log, as a tablet does: it takes the lowest of their
    /// final checkpoints.
    #[default]
    Continue,
    /// The child has a log of its own, as a Kinesis shard does: it takes the phase alone, and
    /// starts at its beginning.
    Fresh,
}

/// How the source's latest listing named a tombstone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Listed {
    #[default]
    AsSplit,
    /// Named only as a parent. Also the value for a source that has never reported a listing.
    AsParent,
    No,
}

/// A split's bookkeeping for resets, inheritance and `gc`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Marks {
    pub resets: u64,
    pub updated_ms: i64,
    /// The split has its starting point: it has no parents, or it has inherited from them.
    pub settled: bool,
    /// The split's position was set explicitly, and wins over an inherited one.
    pub pinned: bool,
    /// A commit has moved the split from its starting point.
    pub read: bool,
    /// `gc` dropped a child of the split, so it does not count as childless even if none is left.
    pub had_children: bool,
    pub listed: Listed,
}

/// All that is stored about a split.
///
/// A waiting split is never settled; an active or finished one always is; a tombstone may be
/// either. `parents` is sorted and has no repeats. Only an active split has `acked` ranges.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct SplitRow {
    pub status: Status,
    pub checkpoint: Option<Checkpoint>,
    pub acked: AckedRanges,
    pub parents: Vec<SplitId>,
    pub inherit: Inherit,
    pub marks: Marks,
}

impl SplitRow {
    pub fn root(checkpoint: Option<Checkpoint>) -> Self {
        Self {
            status: Status::Active,
            checkpoint,
            acked: AckedRanges::NONE,
            parents: Vec::new(),
            inherit: Inherit::Continue,
            marks: Marks { settled: true, ..Marks::default() },
        }
    }

    /// Whether its checkpoint is final, so that children may inherit it.
    pub fn is_over(&self) -> bool {
        self.marks.settled && matches!(self.status, Status::Finished | Status::Deleted)
    }

    /// Notes the time of a change, and copies the count of resets into the checkpoint.
    pub fn stamp(&mut self, now_ms: i64) {
        self.marks.updated_ms = now_ms;
        if let Some(checkpoint) = &mut self.checkpoint {
            checkpoint.resets = self.marks.resets;
        }
    }

    pub fn without_acked(self) -> Self {
        Self { acked: AckedRanges::NONE, ..self }
    }

    /// Moves to `next`, drops the acked ranges, and returns the previous checkpoint.
    pub fn advance(&mut self, next: Checkpoint, now_ms: i64) -> Option<Checkpoint> {
        self.marks.read |= !self.checkpoint.as_ref().is_some_and(|stored| stored.is_at(&next));
        self.acked = AckedRanges::NONE;
        let before = self.checkpoint.replace(next);
        self.stamp(now_ms);
        before
    }
}

/// A split as the store held it at one moment: a partition, a shard, a tablet or a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    pub(crate) id: SplitId,
    pub(crate) row: SplitRow,
}

impl Split {
    /// Whether a commit has moved it since it was added or reset.
    pub fn was_read(&self) -> bool {
        self.row.marks.read
    }

    /// A copy at another checkpoint, to plan from a position that a server keeps.
    #[must_use]
    pub fn moved_to(&self, next: Checkpoint) -> Self {
        let checkpoint = Some(crate::Next::from(next).over(self.checkpoint()));
        Self {
            id: self.id.clone(),
            row: SplitRow { checkpoint, ..self.row.clone().without_acked() },
        }
    }

    /// Its name.
    pub fn id(&self) -> &SplitId {
        &self.id
    }

    /// Whether it is waiting, active, finished or deleted.
    pub fn status(&self) -> Status {
        self.row.status
    }

    /// Its checkpoint, or `None` if it never had one.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.row.checkpoint.as_ref()
    }

    /// What to read next, or `None` if it never had a checkpoint.
    pub fn position(&self) -> Option<&Position> {
        self.checkpoint().map(Checkpoint::position)
    }

    /// The ranges of records that were [acked](crate::Commit::acked) beyond its checkpoint. A split
    /// in the history has none.
    pub fn acked(&self) -> &[AckedRange] {
        self.row.acked.as_slice()
    }

    /// Its parents, sorted by name. `gc` may have dropped some of them.
    pub fn parents(&self) -> &[SplitId] {
        &self.row.parents
    }

    /// What it takes from its parents.
    pub fn inherit(&self) -> Inherit {
        self.row.inherit
    }

    /// How many resets and restores have moved it.
    pub fn resets(&self) -> u64 {
        self.row.marks.resets
    }

    /// When it last changed.
    pub fn updated(&self) -> Timestamp {
        timestamp(self.row.marks.updated_ms)
    }
}

/// What the store holds about a source, apart from its splits and state.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourceInfo {
    pub(crate) name: String,
    pub(crate) url: Option<String>,
    pub(crate) started: bool,
    /// The source has reported a listing, so `gc` keeps a tombstone until listings stop naming it.
    pub(crate) lists: bool,
    pub(crate) cannot_seek: bool,
}

impl SourceInfo {
    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where it is read from, if a consumer has said so.
    pub fn url(&self) -> Option<&str> {
        self.url.as_deref()
    }

    /// Whether its start policy has been applied, which happens once.
    pub fn is_started(&self) -> bool {
        self.started
    }

    /// Whether its positions say what is read next. If not, they only count records, and can't
    /// be reset.
    pub fn is_seekable(&self) -> bool {
        !self.cannot_seek
    }

    /// Refuses an operator's changes if they move a position that only counts records.
    pub(crate) fn check_moves<'a>(
        &self,
        changes: impl IntoIterator<Item = &'a (Option<SplitRow>, Option<SplitRow>)>,
    ) -> crate::Result<()> {
        let at = |row: &'a Option<SplitRow>| Some(row.as_ref()?.checkpoint.as_ref()?.position());
        let moves =
            |(before, after): &'a (_, _)| at(before).zip(at(after)).is_some_and(|(a, b)| a != b);
        match self.cannot_seek && changes.into_iter().any(moves) {
            true => Err(self.refusal_to_seek()),
            false => Ok(()),
        }
    }

    pub(crate) fn refusal_to_seek(&self) -> crate::Error {
        let message = format!("{:?} can't seek: its server decides what comes next", self.name);
        crate::Error::new(crate::ErrorKind::Unsupported, message).with_hint(
            "its position only counts records; replay or skip with the server's own tools",
        )
    }
}

pub(crate) fn timestamp(ms: i64) -> Timestamp {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::UNIX_EPOCH)
}
