//! Where a backfill ends.

use crate::{Position, Timestamp};

/// Where a run [ends](crate::ConsumerBuilder::until), in each split.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Until {
    /// Before the first record whose time is this or later.
    Time(Timestamp),
    /// Before the first record at or after this position.
    Position(Position),
}

impl From<Timestamp> for Until {
    fn from(time: Timestamp) -> Self {
        Self::Time(time)
    }
}

impl From<Position> for Until {
    fn from(position: Position) -> Self {
        Self::Position(position)
    }
}
