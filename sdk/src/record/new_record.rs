//! A record that a program makes, for a source that it fills itself or a sink.

use super::Chunk;
use crate::{Position, Record, Timestamp};

/// A record for a [`Page`](crate::sources::Page), a [`Scripted`](crate::sources::Scripted) source or
/// [`Pipeline::map`](crate::Pipeline::map). Where a source wants one, text or bytes stand for a
/// record with that value alone.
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
    pub(crate) value: Option<Vec<u8>>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) timestamp: Option<Timestamp>,
    headers: Vec<(String, Option<Vec<u8>>)>,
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

    /// A record with the key, value, time and headers of another.
    pub fn copy_of(record: Record<'_>) -> Self {
        let headers = record.headers().map(|(name, value)| (name.into(), value.map(Vec::from)));
        let (value, key) = (record.value().map(Vec::from), record.key().map(Vec::from));
        Self { value, key, timestamp: record.timestamp(), headers: headers.collect() }
    }

    /// Sets its value.
    pub fn value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..self }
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
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    pub(crate) fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position) {
        let mut pushed = chunk.push(position, next, self.value.as_deref());
        if let Some(key) = &self.key {
            pushed = pushed.key(key);
        }
        if let Some(timestamp) = self.timestamp {
            pushed = pushed.timestamp_ms(timestamp.as_millisecond());
        }
        self.headers
            .iter()
            .fold(pushed, |pushed, (name, value)| pushed.header(name, value.as_deref()));
    }
}

impl<T: Into<Vec<u8>>> From<T> for NewRecord {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

/// Whether a chunk is large enough to send. Small chunks let a consumer keep close to its limits on
/// records and bytes.
pub(crate) fn is_full(chunk: &Chunk) -> bool {
    chunk.len() >= 1024 || chunk.len_bytes() >= 1 << 20
}
