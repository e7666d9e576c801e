//! Some records of a shared chunk, and the memory that they count for.

use std::ops::{AddAssign, Range, SubAssign};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Chunk, Iter, Record, RecordLayout, RecordPositions};
use crate::{AckedRange, Checkpoint};

/// What records count for against a consumer's bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    pub fn reaches(self, bound: Self) -> bool {
        self.records >= bound.records || self.bytes >= bound.bytes
    }
}

impl AddAssign for Load {
    fn add_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records + other.records, self.bytes + other.bytes);
    }
}

impl SubAssign for Load {
    fn sub_assign(&mut self, other: Self) {
        (self.records, self.bytes) = (self.records - other.records, self.bytes - other.bytes);
    }
}

/// The bytes of all of one consumer's chunks that any slice keeps alive.
#[derive(Clone, Default)]
pub(crate) struct Pinned(Arc<AtomicUsize>);

impl Pinned {
    pub fn bytes(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }
}

struct Shared {
    chunk: Chunk,
    pinned: Pinned,
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.pinned.0.fetch_sub(self.chunk.memory_bytes(), Ordering::Relaxed);
    }
}

pub(crate) struct Slice {
    shared: Arc<Shared>,
    range: Range<usize>,
    load: Load,
}

impl Slice {
    /// A slice of the whole chunk. An empty chunk counts as one record, so that the limit on
    /// records also bounds the number of empty chunks.
    pub fn new(chunk: Chunk, pinned: &Pinned) -> Self {
        let load = Load { records: chunk.len().max(1), bytes: chunk.memory_bytes() };
        pinned.0.fetch_add(load.bytes, Ordering::Relaxed);
        Self {
            range: 0..chunk.len(),
            shared: Arc::new(Shared { chunk, pinned: pinned.clone() }),
            load,
        }
    }

    /// No records, for a batch that brings progress alone.
    pub fn progress() -> Self {
        Self::new(Chunk::new(), &Pinned::default())
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    pub fn load(&self) -> Load {
        self.load
    }

    /// The bytes of its keys, values, headers and checkpoint details.
    pub fn len_bytes(&self) -> usize {
        let Chunk { entries, bytes, .. } = &self.shared.chunk;
        let start = |index: usize| entries.get(index).map_or(bytes.len(), |e| e.start as usize);
        // A whole chunk is measured by its buffer: in an oversized one the 32-bit starts may have
        // wrapped.
        if self.len() == entries.len() {
            bytes.len()
        } else {
            start(self.range.end) - start(self.range.start)
        }
    }

    pub fn iter(&self) -> Iter<'_> {
        Iter { chunk: &self.shared.chunk, range: self.range.clone() }
    }

    /// Its first record. It must have one.
    pub fn first(&self) -> Record<'_> {
        Record { chunk: &self.shared.chunk, index: self.range.start }
    }

    /// Keeps the first `count` records, and returns the rest. Each part then counts for its own
    /// records alone, so together they may count for less than the whole did, and never for more.
    pub fn split_off(&mut self, count: usize) -> Self {
        let range = self.range.start + count..self.range.end;
        self.range.end = range.start;
        let mut rest = Self { shared: self.shared.clone(), range, load: Load::default() };
        rest.load = Load { records: rest.len(), bytes: rest.own_bytes().min(self.load.bytes) };
        let bytes = self.own_bytes().min(self.load.bytes - rest.load.bytes);
        self.load = Load { records: self.len(), bytes };
        rest
    }

    fn own_bytes(&self) -> usize {
        let Chunk { entries, positions, headers, .. } = &self.shared.chunk;
        let others =
            (size_of_val(&positions[..]) + size_of_val(&headers[..])) / entries.len().max(1);
        self.len_bytes() + self.len() * (size_of::<RecordLayout>() + others)
    }

    /// Copies the slice's records out of a chunk that is mostly other records, so that the chunk
    /// can be freed. It does so only once more than `allowed_bytes` are pinned: records that are
    /// acked promptly are not copied, and held records keep at most `allowed_bytes` plus twice
    /// their own size alive.
    pub fn loosen(&mut self, allowed_bytes: usize) {
        let Shared { chunk, pinned } = &*self.shared;
        if pinned.bytes() <= allowed_bytes
            || 2 * (self.own_bytes() + size_of::<Chunk>()) > chunk.memory_bytes()
        {
            return;
        }
        let mut copy = Chunk::with_capacity(self.len(), self.len_bytes());
        let mut detail: &[u8] = &[];
        for record in self.iter() {
            if record.detail() != detail {
                detail = record.detail();
                copy.detail(detail);
            }
            let mut pushed = copy.push(record.position(), record.next_position(), record.value());
            pushed = record.key().into_iter().fold(pushed, |pushed, key| pushed.key(key));
            pushed =
                record.entry().timestamp_ms.into_iter().fold(pushed, |p, ms| p.timestamp_ms(ms));
            record.headers().fold(pushed, |pushed, (name, value)| pushed.header(name, value));
        }
        copy.bytes.shrink_to_fit();
        *self = Self { load: self.load, ..Self::new(copy, pinned) };
    }

    /// The checkpoint after the first `count` records, with the identity and phase of `end`, the
    /// chunk's checkpoint.
    pub fn checkpoint_after(&self, count: usize, end: &Checkpoint) -> Option<Checkpoint> {
        Some(self.iter().nth(count.checked_sub(1)?)?.checkpoint_after(end))
    }

    /// The sum of the records' hashes, so that a range has the same total however it is cut into
    /// slices. Acked ranges store the result, so the formula must never change.
    pub fn hash(&self) -> u64 {
        let hash = |record: Record<'_>| {
            let position = match record.entry().positions {
                RecordPositions::Offsets { position, .. } => position,
                RecordPositions::Other(_) => xxh3_64(record.position().to_string().as_bytes()),
            };
            let seed = record.key().map_or(position, |key| xxh3_64_with_seed(key, position));
            match record.value() {
                Some(value) => xxh3_64_with_seed(value, seed),
                None => !xxh3_64_with_seed(&[], seed),
            }
        };
        self.iter().map(hash).fold(0, u64::wrapping_add)
    }

    /// The acked range by which a restart recognises these records, or `None` if there are none.
    pub fn to_range(&self) -> Option<AckedRange> {
        let (first, last) = (self.iter().next()?, self.iter().next_back()?);
        Some(AckedRange::new(
            first.position(),
            last.next_position(),
            self.len() as u64,
            self.hash(),
        ))
    }
}
