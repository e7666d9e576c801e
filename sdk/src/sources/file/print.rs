//! Hashes of parts of a text, by which a file is known. No I/O.

use memchr::memmem;
use xxhash_rust::xxh3::xxh3_64;

/// How much of a text's start is hashed.
pub(super) const HEAD_BYTES: usize = 4096;
/// How much is hashed of what comes before an offset.
pub(super) const CHECK_BYTES: usize = 1024;
/// Zeros may be space that is yet to be written, so no print covers this many in a row.
pub(super) const ZEROS: &[u8] = &[0; 8];

/// A hash of some bytes of a text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Print {
    pub start: u64,
    pub len: usize,
    pub hash: u64,
}

impl Print {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        Self { start, len: bytes.len(), hash: xxh3_64(bytes) }
    }

    /// The print of the first of `bytes`, which start at `from`.
    pub fn of_head(from: u64, bytes: &[u8]) -> Self {
        let head = &bytes[..bytes.len().min(HEAD_BYTES)];
        Self::of(from, &head[..memmem::find(head, ZEROS).unwrap_or(head.len())])
    }

    /// The print of the last of `bytes`, which start at `from`.
    pub fn of_tail(from: u64, bytes: &[u8]) -> Self {
        let start = bytes.len().saturating_sub(CHECK_BYTES);
        let tail = &bytes[start..];
        // Text seldom has a zero, and looking for one is much the cheaper search.
        let zeros = memchr::memchr(0, tail).and_then(|_| memmem::rfind(tail, ZEROS));
        let start = start + zeros.map_or(0, |at| at + ZEROS.len());
        Self::of(from + start as u64, &bytes[start..])
    }

    /// An empty print, which marks an offset and hashes no bytes.
    pub fn at(offset: u64) -> Self {
        Self::of(offset, &[])
    }

    pub fn end(&self) -> u64 {
        self.start + self.len as u64
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}
