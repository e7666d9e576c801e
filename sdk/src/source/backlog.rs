//! What a split holds after a checkpoint.

use crate::Timestamp;

/// A source's answer to [`Source::backlog`](super::Source::backlog) for one split. The default says
/// nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Backlog {
    pub(crate) since: Option<Timestamp>,
    pub(crate) amount: Option<u64>,
}

impl Backlog {
    /// There is no unread record.
    pub fn none() -> Self {
        Self::default().amount(0)
    }

    /// The first unread record has this time, in milliseconds since 1970.
    pub fn since_ms(time_ms: i64) -> Self {
        Self { since: Timestamp::from_millisecond(time_ms).ok(), amount: None }
    }

    /// How much is unread in the source's own units, if its positions can't be subtracted.
    pub fn amount(self, amount: u64) -> Self {
        Self { amount: Some(amount), ..self }
    }
}
