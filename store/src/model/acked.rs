//! Ranges of records that were acked beyond a split's checkpoint.

use std::sync::Arc;

use crate::{Error, Position, Result, limits};

/// A run of records that were acked while an earlier one was not, so that they lie beyond the
/// split's checkpoint. [`Commit::acked`](crate::Commit::acked) stores them.
///
/// ```
/// use leftoff_store::{AckedRange, Position};
///
/// let range = AckedRange::new(Position::Offset(8), Position::Offset(50), 42, 0x5eed);
/// assert_eq!((range.first().offset(), range.records()), (Some(8), 42));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AckedRange {
    first: Position,
    next: Position,
    records: u64,
    hash: u64,
}

impl AckedRange {
    /// The `records` from `first` up to `next`, which is not among them.
    pub fn new(first: Position, next: Position, records: u64, hash: u64) -> Self {
        Self { first, next, records, hash }
    }

    /// The position of its first record.
    pub fn first(&self) -> &Position {
        &self.first
    }

    /// The position after its last record.
    pub fn next(&self) -> &Position {
        &self.next
    }

    /// How many records it has.
    pub fn records(&self) -> u64 {
        self.records
    }

    /// The consumer's hash of its records, which it compares after a restart to prove that the log
    /// has not diverged. The store does not read it.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    /// An upper bound on the range's stored size, which is what counts against
    /// [`limits::ACKED_BYTES`]. A range of offsets counts as 38 bytes.
    pub fn size_bytes(&self) -> usize {
        const NUMBER_BYTES: usize = 9;
        let position_bytes = |position: &Position| {
            let beyond_one_number = match position {
                Position::Beginning | Position::Offset(_) => 0,
                Position::Time(_) => NUMBER_BYTES,
                Position::At(sequence) | Position::After(sequence) => sequence.as_str().len(),
                Position::Token(token) => token.len(),
            };
            1 + NUMBER_BYTES + beyond_one_number
        };
        position_bytes(&self.first) + position_bytes(&self.next) + 2 * NUMBER_BYTES
    }
}

/// A split's acked ranges, in the order given. Most splits have none, which costs one pointer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AckedRanges(Option<Arc<Vec<AckedRange>>>);

impl AckedRanges {
    pub const NONE: Self = Self(None);

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn as_slice(&self) -> &[AckedRange] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    pub fn size_bytes(&self) -> usize {
        self.as_slice().iter().map(AckedRange::size_bytes).sum()
    }

    pub fn check(&self) -> Result<()> {
        let (count, limit) = (self.as_slice().len(), limits::ACKED_RANGES);
        if count > limit {
            let message = format!("a split has {count} acked ranges, and the limit is {limit}");
            return Err(Error::invalid(message));
        }
        limits::check("a split's list of acked ranges", self.size_bytes(), limits::ACKED_BYTES)?;
        self.as_slice().iter().try_for_each(|range| range.first.check().and(range.next.check()))
    }
}

impl From<Vec<AckedRange>> for AckedRanges {
    fn from(ranges: Vec<AckedRange>) -> Self {
        Self((!ranges.is_empty()).then(|| Arc::new(ranges)))
    }
}
