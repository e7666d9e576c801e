//! The records of the native dump. `docs/dump.md` describes them.
//!
//! The checksum covers each record as these types write it, so within one version of the dump no
//! field may be renamed or reordered. Unknown fields are refused: a typo must not drop a position.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::field::{Bytes, Count, Hash, Time, position};
use crate::model::{AckedRanges, Listed, Marks, RowChange, SplitRow};
use crate::{
    AckedRange, Checkpoint, HistoryEntry, HistoryKind, Inherit, Phase, Position, SourceInfo,
    SplitId, Status,
};

pub(super) const FORMAT: &str = "leftoff-dump";
pub(super) const VERSION: u64 = 2;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", deny_unknown_fields)]
pub(super) enum Record {
    Header {
        format: String,
        version: Count,
    },
    Source {
        source: String,
        #[serde(default, skip_serializing_if = "is_default")]
        url: Option<String>,
        #[serde(default)]
        started: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        lists: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        cannot_seek: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        dropped: Count,
    },
    Split(SplitRecord),
    State {
        source: String,
        key: Bytes,
        value: Bytes,
    },
    History {
        id: Count,
        time: Time,
        source: String,
        kind: HistoryKind,
        who: String,
        reason: String,
    },
    SplitChange {
        entry: Count,
        split: SplitId,
        before: Option<Box<SplitRecord>>,
        after: Option<Box<SplitRecord>>,
    },
    StateChange {
        entry: Count,
        key: Bytes,
        before: Option<Bytes>,
    },
    /// What the source's own record was before.
    SourceChange {
        entry: Count,
        url: Option<String>,
        started: bool,
        lists: bool,
        #[serde(default, skip_serializing_if = "is_default")]
        cannot_seek: bool,
    },
    Trailer {
        #[serde(default)]
        records: Count,
        #[serde(default)]
        checksum: String,
    },
}

/// A whole split. Within a `SplitChange`, `source` and `split` are left out.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SplitRecord {
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub split: Option<SplitId>,
    #[serde(default = "active")]
    status: Status,
    #[serde(deserialize_with = "position")]
    next: Option<Position>,
    #[serde(default, skip_serializing_if = "is_default")]
    phase: Phase,
    #[serde(default, skip_serializing_if = "is_default")]
    identity: Bytes,
    #[serde(default, skip_serializing_if = "is_default")]
    detail: Bytes,
    #[serde(default, skip_serializing_if = "is_default")]
    parents: BTreeSet<SplitId>,
    #[serde(default, skip_serializing_if = "is_default")]
    inherit: Inherit,
    #[serde(default, skip_serializing_if = "is_default")]
    resets: Count,
    #[serde(default, skip_serializing_if = "is_default")]
    marks: BTreeSet<SplitFlag>,
    #[serde(default, skip_serializing_if = "is_default")]
    updated: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    acked: Option<AckedRecord>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct AckedRecord {
    /// The split's `next` when it was dumped. The ranges are restored only if `next` still equals
    /// this: someone who edits `next` to rewind the split wants all of its records again.
    #[serde(deserialize_with = "position")]
    beyond: Option<Position>,
    ranges: Vec<RangeRecord>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RangeRecord {
    first: Position,
    next: Position,
    records: Count,
    hash: Hash,
}

impl From<&AckedRange> for RangeRecord {
    fn from(range: &AckedRange) -> Self {
        let (first, next) = (range.first().clone(), range.next().clone());
        Self { first, next, records: Count(range.records()), hash: Hash(range.hash()) }
    }
}

impl From<RangeRecord> for AckedRange {
    fn from(RangeRecord { first, next, records, hash }: RangeRecord) -> Self {
        Self::new(first, next, records.0, hash.0)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum SplitFlag {
    Read,
    Pinned,
    /// A tombstone that has yet to inherit. Any other such split has the status `waiting`.
    Waits,
    HadChildren,
    ListedAsParent,
    Unlisted,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

fn active() -> Status {
    Status::Active
}

impl Record {
    pub fn header(version: u64) -> Self {
        Self::Header { format: FORMAT.into(), version: Count(version) }
    }

    pub fn source(info: SourceInfo, dropped: u64) -> Self {
        let SourceInfo { name, url, started, lists, cannot_seek } = info;
        Self::Source { source: name, url, started, lists, cannot_seek, dropped: Count(dropped) }
    }

    pub fn split(source: &str, id: SplitId, row: SplitRow) -> Self {
        Self::Split(SplitRecord { source: source.into(), split: Some(id), ..row.into() })
    }

    pub fn history(entry: HistoryEntry) -> Self {
        let (id, time) = (Count(entry.id), Time(entry.time_ms));
        let HistoryEntry { source, kind, who, reason, .. } = entry;
        Self::History { id, time, source, kind, who, reason }
    }

    pub fn change(entry: u64, change: RowChange) -> Self {
        let entry = Count(entry);
        match change {
            RowChange::Split { id, before, after } => {
                let [before, after] = [before, after].map(|row| Some(Box::new(row?.into())));
                Self::SplitChange { entry, split: id, before, after }
            }
            RowChange::State { key, before } => {
                Self::StateChange { entry, key: Bytes(key), before: before.map(Bytes) }
            }
            RowChange::Source { before: SourceInfo { url, started, lists, cannot_seek, .. } } => {
                Self::SourceChange { entry, url, started, lists, cannot_seek }
            }
        }
    }
}

impl From<SplitRow> for SplitRecord {
    fn from(SplitRow { status, checkpoint, acked, parents, inherit, marks }: SplitRow) -> Self {
        let Marks { resets, updated_ms, settled, pinned, read, had_children, listed } = marks;
        let marks = [
            (read, SplitFlag::Read),
            (pinned, SplitFlag::Pinned),
            (!settled && status == Status::Deleted, SplitFlag::Waits),
            (had_children, SplitFlag::HadChildren),
            (listed == Listed::AsParent, SplitFlag::ListedAsParent),
            (listed == Listed::No, SplitFlag::Unlisted),
        ];
        let bytes = |field: fn(&Checkpoint) -> &[u8]| {
            Bytes(checkpoint.as_ref().map(field).unwrap_or_default().to_vec())
        };
        let acked = (!acked.is_empty()).then(|| AckedRecord {
            beyond: checkpoint.as_ref().map(|checkpoint| checkpoint.position.clone()),
            ranges: acked.as_slice().iter().map(Into::into).collect(),
        });
        Self {
            source: String::new(),
            split: None,
            status,
            phase: checkpoint.as_ref().map(Checkpoint::phase).unwrap_or_default(),
            identity: bytes(Checkpoint::identity),
            detail: bytes(Checkpoint::detail),
            next: checkpoint.map(|checkpoint| checkpoint.position),
            parents: parents.into_iter().collect(),
            inherit,
            resets: Count(resets),
            marks: marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark)).collect(),
            updated: Some(Time(updated_ms)),
            acked,
        }
    }
}

impl SplitRecord {
    /// In a dump that `may_be_edited`, the position of a split that has yet to inherit, or that has
    /// no `updated` time, is taken as typed by hand. It then wins over an inherited one.
    pub fn into_row(self, may_be_edited: bool, now_ms: i64) -> SplitRow {
        let has = |mark| self.marks.contains(&mark);
        let settled = match self.status {
            Status::Waiting => false,
            Status::Deleted => !has(SplitFlag::Waits),
            Status::Active | Status::Finished => true,
        };
        let typed = may_be_edited && self.next.is_some() && (!settled || self.updated.is_none());
        let marks = Marks {
            resets: self.resets.0,
            updated_ms: self.updated.map_or(now_ms, |time| time.0),
            settled,
            pinned: has(SplitFlag::Pinned) || typed,
            read: has(SplitFlag::Read),
            had_children: has(SplitFlag::HadChildren),
            listed: match (has(SplitFlag::ListedAsParent), has(SplitFlag::Unlisted)) {
                (true, _) => Listed::AsParent,
                (false, true) => Listed::No,
                (false, false) => Listed::AsSplit,
            },
        };
        let acked = match self.acked {
            Some(acked) if acked.beyond == self.next && self.status == Status::Active => {
                Vec::from_iter(acked.ranges.into_iter().map(Into::into)).into()
            }
            _ => AckedRanges::NONE,
        };
        let checkpoint = self.next.map(|next| {
            let checkpoint = Checkpoint::new(next).with_phase(self.phase).with_resets(marks.resets);
            checkpoint.with_identity(self.identity.0).with_detail(self.detail.0)
        });
        let parents = self.parents.into_iter().collect();
        SplitRow { status: self.status, checkpoint, acked, parents, inherit: self.inherit, marks }
    }
}

/// The count and the checksum of the records so far.
#[derive(Default)]
pub(super) struct Tally {
    pub records: u64,
    crc: crc32fast::Hasher,
    line: Vec<u8>,
}

impl Tally {
    /// Counts a record, and returns its line.
    pub fn add(&mut self, record: &Record) -> &[u8] {
        self.line.clear();
        serde_json::to_writer(&mut self.line, record).expect("every record has a JSON form");
        self.line.push(b'\n');
        self.crc.update(&self.line);
        self.records += 1;
        &self.line
    }

    pub fn checksum(&self) -> String {
        format!("crc32:{:08x}", self.crc.clone().finalize())
    }
}
