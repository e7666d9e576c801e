//! Stopping each split before a time or a position.

use std::cmp::Ordering;

use super::Machine;
use crate::record::Slice;
use crate::{Checkpoint, Error, ErrorKind, Phase, Position, Record, Result, SplitId, Until};

impl Machine {
    /// Whether a lane has no record left before the limit. An acked range is verified to its end
    /// even past the limit, since if it does not match, its records must be delivered.
    pub(super) fn is_at_limit(&self, split: &SplitId) -> bool {
        let Some((until, lane)) =
            self.settings.until.as_ref().and_then(|until| Some((until, self.lanes.get(split)?)))
        else {
            return false;
        };
        lane.is_at_limit || (until.is_reached_at(&lane.sent) && !self.is_proving(split))
    }

    /// Admits the records that come before the limit, and returns whether that is all of them.
    pub(super) fn admit_before_limit(
        &mut self,
        split: &SplitId,
        mut records: Slice,
        mut next: Checkpoint,
    ) -> Result<bool> {
        let until = self.settings.until.as_ref();
        let before = until.map_or(Ok(None), |until| until.find(split, &records, next.phase()))?;
        if let Some((count, lane)) =
            before.and_then(|count| Some((count, self.lanes.get_mut(split)?)))
        {
            next = records.checkpoint_after(count, &next).unwrap_or_else(|| lane.sent.clone());
            records.split_off(count);
            lane.is_at_limit = true;
        }
        self.admit(split, records, next);
        Ok(before.is_none())
    }
}

impl Until {
    /// Whether a split that is at `next` has no record left before the limit.
    fn is_reached_at(&self, next: &Checkpoint) -> bool {
        matches!(self, Self::Position(limit) if next.position() >= limit)
            && next.phase() != Phase::Snapshot
    }

    /// How many of these records come before the first at or after the limit, if there is one. A
    /// snapshot comes before every time and position of its log.
    fn find(&self, split: &SplitId, records: &Slice, phase: Phase) -> Result<Option<usize>> {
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
