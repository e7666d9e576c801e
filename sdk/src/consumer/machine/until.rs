//! Stopping each split before a time or a position.

use std::cmp::Ordering;

use crate::record::Slice;
use crate::{Checkpoint, Error, ErrorKind, Phase, Position, Record, Result, SplitId, Until};

impl Until {
    /// Whether a split that is at `next` has no record left before the limit.
    pub(super) fn is_reached_at(&self, next: &Checkpoint) -> bool {
        matches!(self, Self::Position(limit) if next.position() >= limit)
            && next.phase() != Phase::Snapshot
    }

    /// How many of these records come before the first at or after the limit, if there is one. A
    /// snapshot comes before every time and position of its log.
    pub(super) fn find(
        &self,
        split: &SplitId,
        records: &Slice,
        phase: Phase,
    ) -> Result<Option<usize>> {
        for (index, record) in records.iter().enumerate().filter(|_| phase != Phase::Snapshot) {
            if self.compare(&record).ok_or_else(|| self.refusal(split, &record))?.is_ge() {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    fn compare(&self, record: &Record<'_>) -> Option<Ordering> {
        match self {
            Self::Time(limit) | Self::Position(Position::Time(limit)) => {
                Some(record.timestamp()?.cmp(limit))
            }
            Self::Position(limit) => record.position().partial_cmp(limit),
        }
    }

    fn refusal(&self, split: &SplitId, record: &Record<'_>) -> Error {
        let at = record.position();
        let (limit, why) = match self {
            Self::Time(time) | Self::Position(Position::Time(time)) => {
                (time.to_string(), format!("its record at {at} has no time"))
            }
            Self::Position(limit) => {
                (limit.to_string(), format!("that can't be compared with its position {at}"))
            }
        };
        let hint = match at {
            Position::Token(_) => "read to the end instead".into(),
            _ => format!("give a position like {at}"),
        };
        Error::new(ErrorKind::Unsupported, format!("{split:?} can't stop at {limit}: {why}"))
            .with_split(split)
            .with_hint(hint)
    }
}
