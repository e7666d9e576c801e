//! A record that a program makes, for the sources that it fills itself.

use crate::source::Chunk;
use crate::{Position, Timestamp};

/// A record for a [`Page`](super::Page) or a [`Scripted`](super::Scripted) source. Where one is
/// wanted, text or bytes stand for a record with that value alone.
///
/// ```
/// use leftoff::Timestamp;
/// use leftoff::sources::{NewRecord, Scripted};
///
/// let paid = NewRecord::new("paid").key("order-7").timestamp(Timestamp::now());
/// Scripted::new().append("orders", [paid, NewRecord::tombstone().key("order-6")])?;
/// # Ok::<(), leftoff::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct NewRecord {
    pub(super) value: Option<Vec<u8>>,
    pub(super) key: Option<Vec<u8>>,
    pub(super) timestamp: Option<Timestamp>,
    headers: Vec<(String, Vec<u8>)>,
}

impl NewRecord {
    /// A record with this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::tombstone() }
    }

    /// A record with no value.
    pub fn tombstone() -> Self {
        Self { value: None, key: None, timestamp: None, headers: Vec::new() }
    }

    /// Sets its key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets its time, which is delivered to the millisecond.
    pub fn timestamp(self, timestamp: Timestamp) -> Self {
        Self { timestamp: Some(timestamp), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    pub(super) fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position) {
        let mut pushed = chunk.push(position, next, self.value.as_deref());
        if let Some(key) = &self.key {
            pushed = pushed.key(key);
        }
        if let Some(timestamp) = self.timestamp {
            pushed = pushed.timestamp_ms(timestamp.as_millisecond());
        }
        self.headers.iter().fold(pushed, |pushed, (name, value)| pushed.header(name, Some(value)));
    }
}

impl<T: Into<Vec<u8>>> From<T> for NewRecord {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

/// Whether a chunk is large enough to send, so that a consumer's bounds have small steps to work in.
pub(super) fn is_full(chunk: &Chunk) -> bool {
    chunk.len() >= 1024 || chunk.len_bytes() >= 1 << 20
}
