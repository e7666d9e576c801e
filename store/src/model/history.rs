//! The record of every change that was not plain progress.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::SplitRow;
use crate::{SourceInfo, Split, SplitId, limits};

/// What a history entry records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum HistoryKind {
    /// Splits were given new positions.
    Reset,
    /// A dump or a file of offsets was restored.
    Restore,
    /// Splits became tombstones.
    Delete,
    /// The application passed over records that it could not handle.
    Skip,
    /// Records expired in the source before they were read.
    Gap,
    /// An earlier entry was undone.
    Undo,
    /// A split went back to a checkpoint that a sink or a consumer group had kept.
    Resume,
    /// Records may have been lost at a position, and nothing can show whether. Reading went on.
    PossibleGap,
    /// A whole source was removed, with its splits and state.
    Forget,
}

impl fmt::Display for HistoryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Reset => "reset",
            Self::Restore => "restore",
            Self::Delete => "delete",
            Self::Skip => "skip",
            Self::Gap => "gap",
            Self::Undo => "undo",
            Self::Resume => "resume",
            Self::PossibleGap => "possible gap",
            Self::Forget => "forget",
        })
    }
}

/// One change to one source. [`Snapshot::changes`](crate::Snapshot::changes) lists its splits.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HistoryEntry {
    pub(crate) id: u64,
    pub(crate) time_ms: i64,
    pub(crate) source: String,
    pub(crate) kind: HistoryKind,
    pub(crate) who: String,
    pub(crate) reason: String,
    pub(crate) changes: u64,
}

impl HistoryEntry {
    /// Its number. The first is 1, and none is used twice.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// When it was committed.
    pub fn time(&self) -> Timestamp {
        super::split::timestamp(self.time_ms)
    }

    /// The source that it changed.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// What it was.
    pub fn kind(&self) -> HistoryKind {
        self.kind
    }

    /// The user and the program that made it.
    pub fn who(&self) -> &str {
        &self.who
    }

    /// Why it was made. May be empty.
    pub fn reason(&self) -> &str {
        &self.reason
    }
}

/// One whole split, before and after a change.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitChange {
    pub(crate) source: String,
    pub(crate) id: SplitId,
    // Boxed, since a plan may hold a million, and one side is often absent.
    pub(crate) before: Option<Box<Split>>,
    pub(crate) after: Option<Box<Split>>,
}

impl SplitChange {
    pub(crate) fn new(
        source: &str,
        id: SplitId,
        before: Option<SplitRow>,
        after: Option<SplitRow>,
    ) -> Self {
        let split = |row| Box::new(Split { id: id.clone(), row });
        Self { source: source.into(), before: before.map(split), after: after.map(split), id }
    }

    /// The split's source.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// The split's name.
    pub fn split(&self) -> &SplitId {
        &self.id
    }

    /// The split before, or `None` if the change added it.
    pub fn before(&self) -> Option<&Split> {
        self.before.as_deref()
    }

    /// The split after, or `None` if the change removed it.
    pub fn after(&self) -> Option<&Split> {
        self.after.as_deref()
    }

    /// How far the split moves, where both positions are offsets: positive for offsets that are
    /// skipped, negative for those that are read again.
    pub fn distance(&self) -> Option<i128> {
        let offset = |split: Option<&Split>| Some(i128::from(split?.position()?.offset()?));
        Some(offset(self.after())? - offset(self.before())?)
    }
}

/// One stored line of a history entry: enough to undo it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every change is a split")]
pub(crate) enum RowChange {
    Split { id: SplitId, before: Option<SplitRow>, after: Option<SplitRow> },
    State { key: Vec<u8>, before: Option<Vec<u8>> },
    Source { before: SourceInfo },
}

/// Who made a history entry. The history's bounds apply to each author apart, so that nothing a
/// consumer records can take an undo from an operator. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Author {
    /// A [`Change`](crate::Change) or a restore.
    Operator = 0,
    /// A step of a [`Commit`](crate::Commit).
    Consumer = 1,
}

impl Author {
    pub const ALL: [Self; 2] = [Self::Operator, Self::Consumer];
}

/// The part of one author's queue of history entries that is kept: the indexes `first..next`. Those
/// entries hold `changes` changes in all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HistorySpan {
    pub first: u64,
    pub next: u64,
    pub changes: u64,
}

impl HistorySpan {
    pub const EMPTY: Self = Self { first: 1, next: 1, changes: 0 };

    pub fn is_overfull(&self) -> bool {
        let entries = self.next.saturating_sub(self.first);
        entries > limits::HISTORY_ENTRIES || (entries > 1 && self.changes > limits::HISTORY_CHANGES)
    }
}
