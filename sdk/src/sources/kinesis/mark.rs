//! How old a shard's unread records can be.
//!
//! Kinesis passes over trimmed records in silence, and its sequence numbers have holes. There are
//! two ways to know that nothing was lost: the last record read is still there, or no unread one is
//! old enough to be trimmed. A mark, kept in the checkpoint's detail, is the evidence for the second.
//!
//! Times are the server's, in milliseconds since 1970.

use super::client::Summary;
use crate::{Position, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ArrivalMark {
    /// No unread record arrived before this time.
    pub since_ms: i64,
    /// The stream's retention when the mark was made. Raising it later brings no trimmed record
    /// back.
    retention_ms: i64,
    /// Whether `since_ms` is later than the last record read, so that the mark may still hold after
    /// that record is trimmed.
    pub is_idle: bool,
}

impl ArrivalMark {
    pub fn idle(since_ms: i64, stream: &Summary) -> Self {
        Self { since_ms, retention_ms: stream.retention_ms, is_idle: true }
    }

    pub fn at_record(arrival_ms: i64, stream: &Summary) -> Self {
        Self { is_idle: false, ..Self::idle(arrival_ms, stream) }
    }

    /// Whether every unread record is too young to have been trimmed.
    pub fn holds(self, now_ms: i64, stream: &Summary) -> bool {
        now_ms < self.since_ms.saturating_add(self.retention_ms.min(stream.retention_ms))
    }

    pub fn encode(self) -> String {
        let kind = if self.is_idle { "idle" } else { "read" };
        format!("{kind} {} {}", self.since_ms, self.retention_ms)
    }

    pub fn decode(detail: &[u8]) -> Option<Self> {
        let (kind, numbers) = str::from_utf8(detail).ok()?.split_once(' ')?;
        let (since, retention) = numbers.split_once(' ')?;
        let (since_ms, retention_ms) = (since.parse().ok()?, retention.parse().ok()?);
        Some(Self { since_ms, retention_ms, is_idle: kind == "idle" })
    }
}

pub(super) fn timestamp(time_ms: i64) -> Timestamp {
    Timestamp::from_millisecond(time_ms).unwrap_or(Timestamp::UNIX_EPOCH)
}

pub(super) fn position_at(time_ms: i64) -> Position {
    Position::Time(timestamp(time_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stream = Summary { created_ms: 1500, retention_ms: 9 };
        assert_eq!(stream.identity(), "1970-01-01T00:00:01.5Z");
        for (mark, stored) in [
            (ArrivalMark::idle(7, &stream), "idle 7 9"),
            (ArrivalMark::at_record(7, &stream), "read 7 9"),
        ] {
            assert_eq!(
                (&*mark.encode(), ArrivalMark::decode(stored.as_bytes())),
                (stored, Some(mark))
            );
        }
    }
}
