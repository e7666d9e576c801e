//! Why a lease ended.

use std::fmt;

use super::{SplitRow, Status};

/// Why a lease ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LeaseEnd {
    /// The split was acquired again.
    Acquired,
    /// The split was finished.
    Finished,
    /// The split was deleted.
    Deleted,
    /// A reset, a restore or an undo moved the split.
    Reset,
    /// A write to the store failed. [`Lease::renew`](crate::Lease::renew) takes the split back once the disk works.
    Interrupted,
    /// The store was closed.
    Closed,
}

impl LeaseEnd {
    pub(crate) fn because_of(written: Option<&SplitRow>) -> Self {
        match written.map(|row| row.status) {
            Some(Status::Finished) => Self::Finished,
            Some(Status::Deleted) => Self::Deleted,
            _ => Self::Reset,
        }
    }
}

impl fmt::Display for LeaseEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Acquired => "it was acquired again",
            Self::Finished => "it was finished",
            Self::Deleted => "it was deleted",
            Self::Reset => "it was reset or restored",
            Self::Interrupted => "a write to the store failed",
            Self::Closed => "the store was closed",
        })
    }
}
