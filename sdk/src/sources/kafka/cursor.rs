//! One partition that is being read: from its messages to chunks.

use super::native::Message;
use super::place::Epoch;
use crate::source::{Chunk, Feed};
use crate::{Checkpoint, Position};

/// A chunk ends with the record that takes it to this many bytes.
const CHUNK_BYTES: usize = 1 << 20;

pub(super) struct PartitionCursor {
    pub feed: Feed,
    /// The last checkpoint that was sent to the feed.
    pub sent: Checkpoint,
    next: u64,
    epoch: Option<Epoch>,
    /// Where a bounded run stops.
    stop: u64,
    end: u64,
}

impl PartitionCursor {
    /// Starts at `next`, which is what `sent` stands for, in the log with this `identity`.
    pub fn new(feed: Feed, sent: Checkpoint, next: u64, identity: &str, stop: Option<u64>) -> Self {
        let (epoch, stop) = (Epoch::of(&sent), stop.unwrap_or(u64::MAX));
        let is_pinned =
            sent.position().offset().is_some() && sent.identity() == identity.as_bytes();
        let sent = sent.with_identity(identity);
        let mut cursor = Self { feed, sent, next, epoch, stop, end: 0 };
        if !is_pinned {
            cursor.send(Chunk::new());
        }
        cursor
    }

    /// Whether a bounded run has read all that it should.
    pub fn is_done(&self) -> bool {
        self.next >= self.stop
    }

    pub fn set_end(&mut self, end: u64) {
        self.end = end.max(self.next).min(self.stop);
        self.feed.set_end(self.end);
    }

    /// Sends records, which are in order, and returns their bytes.
    pub fn push(&mut self, records: &[Message<'_>]) -> usize {
        // A fetch may start before `next`, to check an epoch or after a pause inside the client.
        let offset = |record: &Message<'_>| u64::try_from(record.offset()).unwrap_or(0);
        let records = &records[records.partition_point(|record| offset(record) < self.next)..];
        let (mut records, past_stop) =
            records.split_at(records.partition_point(|record| offset(record) < self.stop));
        let mut all_bytes = 0;
        while !records.is_empty() {
            let (count, bytes) = measure(records);
            let mut chunk = Chunk::with_capacity(count, bytes + size_of::<i32>());
            let mut epoch = None;
            for record in &records[..count] {
                let number = record.leader_epoch();
                if epoch.replace(number) != Some(number) {
                    chunk.detail(&Epoch::after_record(number));
                }
                self.next = offset(record) + 1;
                copy(record, offset(record), &mut chunk);
            }
            let reaches = self.next;
            self.epoch =
                epoch.filter(|number| *number >= 0).map(|number| Epoch { number, reaches });
            all_bytes += chunk.len_bytes();
            self.send(chunk);
            records = &records[count..];
        }
        if !past_stop.is_empty() {
            self.pass_to(self.stop);
        }
        all_bytes
    }

    /// Moves over offsets that hold no record for us: markers, and aborted or compacted records.
    pub fn pass_to(&mut self, offset: u64) {
        if offset.min(self.stop) > self.next {
            self.next = offset.min(self.stop);
            self.send(Chunk::new());
        }
    }

    fn send(&mut self, chunk: Chunk) {
        let detail = self.epoch.map(|epoch| epoch.detail(self.next)).unwrap_or_default();
        self.sent = self.sent.moved_to(Position::Offset(self.next)).with_detail(detail);
        if self.next > self.end {
            self.set_end(self.next);
        }
        // The send fails only if the feed has stopped, and then the consumer's command is on its
        // way.
        let _ = self.feed.send_now(chunk, self.sent.clone());
    }
}

/// How many of the records make a chunk, and the bytes of their keys and values.
fn measure(records: &[Message<'_>]) -> (usize, usize) {
    let mut bytes = 0;
    let fits = records.iter().take_while(|record| {
        let fits = bytes < CHUNK_BYTES;
        if fits {
            bytes += record.key().map_or(0, <[u8]>::len) + record.value().map_or(0, <[u8]>::len);
        }
        fits
    });
    (fits.count(), bytes)
}

#[inline]
fn copy(record: &Message<'_>, offset: u64, chunk: &mut Chunk) {
    let (position, next) = (Position::Offset(offset), Position::Offset(offset + 1));
    let mut pushed = chunk.push(position, next, record.value());
    if let Some(key) = record.key() {
        pushed = pushed.key(key);
    }
    if let Some(timestamp_ms) = record.timestamp_ms() {
        pushed = pushed.timestamp_ms(timestamp_ms);
    }
    record.headers().fold(pushed, |pushed, (name, value)| pushed.header(&name, value));
}
