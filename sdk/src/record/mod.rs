//! Records: a source packs them into one buffer, and the application reads them in place.

mod new_record;
mod slice;

use std::fmt;
use std::ops::Range;

pub use self::new_record::NewRecord;
pub(crate) use self::new_record::is_full;
pub(crate) use self::slice::{Load, Pinned, Slice};
use crate::{Checkpoint, Position, SplitId, Timestamp};

/// Where some bytes lie in a chunk's buffer.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    end: u32,
}

#[derive(Clone, Copy)]
enum RecordPositions {
    Offsets {
        position: u64,
        next: u64,
    },
    /// An index into the chunk's other positions.
    Other(usize),
}

struct RecordLayout {
    positions: RecordPositions,
    value: Option<Span>,
    key: Option<Span>,
    timestamp_ms: Option<i64>,
    /// Where the record's bytes start in the chunk's buffer.
    start: u32,
    /// The end of the record's range in the chunk's `headers`. The range starts where the previous
    /// record's ends.
    headers_end: u32,
}

/// Records that a source has read from one split, in order, for [`Feed::send`](crate::source::Feed::send).
///
/// Their bytes are copied into one buffer. Aim for 1 MiB or less; past 1 GiB the send fails.
#[derive(Default)]
pub struct Chunk {
    bytes: Vec<u8>,
    entries: Vec<RecordLayout>,
    positions: Vec<(Position, Position)>,
    headers: Vec<(Span, Option<Span>)>,
    /// Each checkpoint detail, with the index of the first record that it applies to.
    details: Vec<(usize, Span)>,
    relayed: Option<Box<Relayed>>,
}

/// Where a spool's chunk came from. Its records keep their own positions, and the consumer counts
/// them by their numbers in the spool.
pub(crate) struct Relayed {
    pub split: SplitId,
    /// The spool's number for the chunk's first record.
    pub first: u64,
    /// The split's checkpoint after the chunk's last record.
    pub end: Checkpoint,
}

/// The record just pushed, to add its key, time and headers to.
#[derive(Debug)]
pub struct Pushed<'a>(&'a mut Chunk);

impl Chunk {
    /// The largest chunk that can be sent. The limit keeps offsets within a span's 32 bits.
    pub(crate) const MOST_BYTES: usize = 1 << 30;

    /// No records. Sending it reports progress alone.
    pub fn new() -> Self {
        Self::default()
    }

    /// No records, with room for so many records and bytes.
    pub fn with_capacity(records: usize, bytes: usize) -> Self {
        let (bytes, entries) = (Vec::with_capacity(bytes), Vec::with_capacity(records));
        Self { bytes, entries, ..Self::default() }
    }

    /// Adds a record. Reading from `position` gives this record first; reading from `next` gives
    /// the one after it. A value of `None` is a tombstone.
    #[inline]
    pub fn push(&mut self, position: Position, next: Position, value: Option<&[u8]>) -> Pushed<'_> {
        let positions = match (position, next) {
            (Position::Offset(position), Position::Offset(next)) => {
                RecordPositions::Offsets { position, next }
            }
            other => {
                self.positions.push(other);
                RecordPositions::Other(self.positions.len() - 1)
            }
        };
        let (start, headers_end) = (self.bytes.len() as u32, self.headers.len() as u32);
        let value = value.map(|value| self.copy(value));
        self.entries.push(RecordLayout {
            positions,
            value,
            key: None,
            timestamp_ms: None,
            start,
            headers_end,
        });
        Pushed(self)
    }

    /// Adds a copy of a record, as a sink does that keeps it for later.
    pub fn push_copy(&mut self, record: Record<'_>) {
        let mut pushed = self.push(record.position(), record.next_position(), record.value());
        if let Some(key) = record.key() {
            pushed = pushed.key(key);
        }
        let pushed = pushed.change(|entry| entry.timestamp_ms = record.entry().timestamp_ms);
        record.headers().fold(pushed, |pushed, (name, value)| pushed.header(name, value));
    }

    /// Sets the [detail](Checkpoint::with_detail) of the checkpoint after each record that is
    /// pushed from now on. It is used when a batch is acked part-way.
    pub fn detail(&mut self, detail: &[u8]) {
        let span = self.copy(detail);
        self.details.push((self.entries.len(), span));
    }

    /// Sets one [detail](Self::detail) for all of its records, in place of any others.
    pub fn detail_for_all(&mut self, detail: &[u8]) {
        self.bytes.reserve_exact(detail.len());
        self.details = vec![(0, self.copy(detail))];
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether it has no records.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// The bytes of its keys, values, headers and checkpoint details.
    pub fn len_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// Its records, in order.
    pub fn iter(&self) -> Iter<'_> {
        Iter { chunk: self, range: 0..self.len() }
    }

    pub(crate) fn relay(&mut self, relayed: Relayed) {
        self.relayed = Some(Box::new(relayed));
    }

    pub(crate) fn relayed(&self) -> Option<&Relayed> {
        self.relayed.as_deref()
    }

    /// What it costs to hold, spare capacity included.
    pub(crate) fn memory_bytes(&self) -> usize {
        size_of::<Self>()
            + self.bytes.capacity()
            + self.entries.capacity() * size_of::<RecordLayout>()
            + size_of_val(&self.positions[..])
            + size_of_val(&self.headers[..])
    }

    #[inline]
    fn copy(&mut self, bytes: &[u8]) -> Span {
        let start = self.bytes.len() as u32;
        self.bytes.extend_from_slice(bytes);
        Span { start, end: self.bytes.len() as u32 }
    }

    #[inline]
    fn slice(&self, span: Span) -> &[u8] {
        &self.bytes[span.start as usize..span.end as usize]
    }
}

impl Pushed<'_> {
    #[inline]
    fn change(self, change: impl FnOnce(&mut RecordLayout)) -> Self {
        self.0.entries.last_mut().into_iter().zip([change]).for_each(|(last, change)| change(last));
        self
    }

    /// Sets its key.
    #[inline]
    pub fn key(self, key: &[u8]) -> Self {
        let span = self.0.copy(key);
        self.change(|entry| entry.key = Some(span))
    }

    /// Sets its time, in milliseconds since 1970.
    #[inline]
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        self.change(|entry| entry.timestamp_ms = Some(timestamp_ms))
    }

    /// Adds a header. Names may repeat.
    pub fn header(self, name: &str, value: Option<&[u8]>) -> Self {
        let header = (self.0.copy(name.as_bytes()), value.map(|value| self.0.copy(value)));
        self.0.headers.push(header);
        self.change(|entry| entry.headers_end += 1)
    }
}

/// An iterator over [`Records`](crate::Records).
#[derive(Clone, Debug)]
pub struct Iter<'a> {
    chunk: &'a Chunk,
    range: Range<usize>,
}

impl<'a> Iter<'a> {
    pub(crate) fn relayed(&self) -> Option<&'a Relayed> {
        self.chunk.relayed()
    }

    /// No more than its first `count` records.
    pub(crate) fn first(mut self, count: usize) -> Self {
        self.range.end = self.range.end.min(self.range.start.saturating_add(count));
        self
    }
}

impl<'a> Iterator for Iter<'a> {
    type Item = Record<'a>;

    #[inline]
    fn next(&mut self) -> Option<Record<'a>> {
        self.range.next().map(|index| Record { chunk: self.chunk, index })
    }

    fn nth(&mut self, n: usize) -> Option<Record<'a>> {
        self.range.nth(n).map(|index| Record { chunk: self.chunk, index })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.range.size_hint()
    }
}

impl DoubleEndedIterator for Iter<'_> {
    fn next_back(&mut self) -> Option<Self::Item> {
        self.range.next_back().map(|index| Record { chunk: self.chunk, index })
    }
}

impl ExactSizeIterator for Iter<'_> {}

impl std::iter::FusedIterator for Iter<'_> {}

/// One record, borrowed from its batch.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    chunk: &'a Chunk,
    index: usize,
}

impl<'a> Record<'a> {
    #[inline]
    fn entry(&self) -> &'a RecordLayout {
        &self.chunk.entries[self.index]
    }

    /// Its value, or `None` for a tombstone.
    #[inline]
    pub fn value(&self) -> Option<&'a [u8]> {
        self.entry().value.map(|span| self.chunk.slice(span))
    }

    /// Its key, if it has one.
    #[inline]
    pub fn key(&self) -> Option<&'a [u8]> {
        self.entry().key.map(|span| self.chunk.slice(span))
    }

    /// Its time, if the source gives one.
    pub fn timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.entry().timestamp_ms?).ok()
    }

    /// Its headers' names and values, in order.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&'a str, Option<&'a [u8]>)> + use<'a> {
        let chunk = self.chunk;
        let start = self.index.checked_sub(1).map_or(0, |before| chunk.entries[before].headers_end);
        chunk.headers[start as usize..self.entry().headers_end as usize].iter().map(
            |(name, value)| {
                let name = std::str::from_utf8(chunk.slice(*name)).unwrap_or_default();
                (name, value.map(|span| chunk.slice(span)))
            },
        )
    }

    /// Where it is: a reset to this position reads it again.
    #[inline]
    pub fn position(&self) -> Position {
        match self.entry().positions {
            RecordPositions::Offsets { position, .. } => Position::Offset(position),
            RecordPositions::Other(index) => self.chunk.positions[index].0.clone(),
        }
    }

    /// What to read after it.
    pub fn next_position(&self) -> Position {
        match self.entry().positions {
            RecordPositions::Offsets { next, .. } => Position::Offset(next),
            RecordPositions::Other(index) => self.chunk.positions[index].1.clone(),
        }
    }

    /// The checkpoint after this record, with the identity and phase of `end`, its chunk's
    /// checkpoint.
    pub(crate) fn checkpoint_after(&self, end: &Checkpoint) -> Checkpoint {
        match self.chunk.relayed() {
            Some(relayed) => end.moved_to(Position::Offset(self.after_relay(relayed).0)),
            None => end.moved_to(self.next_position()).with_detail(self.detail()),
        }
    }

    /// The spool's number for the next record, and the checkpoint after this record in its original
    /// split.
    pub(crate) fn after_relay(&self, Relayed { first, end, .. }: &Relayed) -> (u64, Checkpoint) {
        let checkpoint = match self.index + 1 == self.chunk.len() {
            true => end.clone(),
            false => end.moved_to(self.next_position()).with_detail(self.detail()),
        };
        (first + self.index as u64 + 1, checkpoint)
    }

    /// The detail of the checkpoint after this record.
    #[inline]
    pub(crate) fn detail(&self) -> &'a [u8] {
        let details = &self.chunk.details;
        let detail = details[..details.partition_point(|(from, _)| *from <= self.index)].last();
        detail.map_or(&[], |(_, span)| self.chunk.slice(*span))
    }
}

impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("records", &self.len())
            .field("bytes", &self.len_bytes())
            .finish()
    }
}

impl fmt::Debug for Record<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Record")
            .field("position", &self.position())
            .field("key", &self.key().map(String::from_utf8_lossy))
            .field("value", &self.value().map(String::from_utf8_lossy))
            .finish_non_exhaustive()
    }
}
