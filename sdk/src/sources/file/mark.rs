//! What a checkpoint says about a file, and its bytes in the store.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use xxhash_rust::xxh3::xxh3_64;

use crate::{Checkpoint, Position};

/// How much of a file's start is hashed.
pub(super) const HEAD_BYTES: usize = 4096;
/// How much is hashed of what comes before the offset.
pub(super) const CHECK_BYTES: usize = 1024;
/// The end of a gzip file that has not been unpacked that far.
pub(super) const UNKNOWN_END: u64 = u64::MAX;

const VERSION: u8 = 1;

/// A file on a disk. Numbers are reused, which the time of birth shows where there is one. The
/// device is left out, as its number may change at a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Inode {
    pub number: u64,
    pub born_ns: u64,
}

/// A hash of some bytes of a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Print {
    pub start: u64,
    pub len: usize,
    hash: u64,
}

impl Print {
    pub fn of(start: u64, bytes: &[u8]) -> Self {
        Self { start, len: bytes.len(), hash: xxh3_64(bytes) }
    }

    /// The print of a file's head, from bytes that start where it does.
    pub fn of_head(bytes: &[u8]) -> Self {
        Self::of(0, &bytes[..bytes.len().min(HEAD_BYTES)])
    }

    /// The print of the last of `bytes`, which start at `from`.
    pub fn of_tail(from: u64, bytes: &[u8]) -> Self {
        let skipped = bytes.len().saturating_sub(CHECK_BYTES);
        Self::of(from + skipped as u64, &bytes[skipped..])
    }

    pub fn end(&self) -> u64 {
        self.start + self.len as u64
    }

    /// Whether `bytes`, which start at `from`, hold what was hashed.
    pub fn is_in(&self, from: u64, bytes: &[u8]) -> bool {
        let rest = self.start.checked_sub(from).and_then(|at| bytes.get(at.try_into().ok()?..));
        let own = rest.and_then(|rest| rest.get(..self.len));
        self.len == 0 || own.is_some_and(|own| xxh3_64(own) == self.hash)
    }
}

/// All that is known of one life of a file. Offsets and prints are of unpacked bytes, so they
/// still hold once the file is gzipped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    pub offset: u64,

    // The identity.
    pub inode: Inode,
    pub head: Print,
    /// Where it was last seen, from the glob's base. Empty for a checkpoint with no identity.
    pub path: PathBuf,
    /// That path did not match the glob: rotation took it there, or a link led to it.
    pub has_strayed: bool,
    /// Its folder's inode number, and when it was first seen in that folder. Rotated files that
    /// were written later are its successors; a folder that was copied has times that say nothing.
    pub folder: u64,
    pub since_ns: u64,

    // The detail, which a reset to a bare position drops.
    /// Bytes that were read last. They end past the offset if a batch was acked part-way.
    pub check: Print,
    /// How far its lines are known to go.
    pub end: Option<u64>,
    /// The size on disk of the gzip file that was read, or 0.
    pub packed_bytes: u64,
    /// It could not be found. If it turns up, a new split goes on from here.
    pub is_lost: bool,
}

impl Mark {
    /// Whether the prints cover enough to know the file by, wherever it is. Short files are often
    /// alike: a header row, say.
    pub fn is_distinctive(&self) -> bool {
        self.head.len == HEAD_BYTES
    }

    pub fn is_read_to_its_end(&self) -> bool {
        self.end.is_some_and(|end| end <= self.offset)
    }

    /// Whether it rests on bytes that were not synced for the sake of `earlier`.
    pub fn needs_sync(&self, earlier: &Self) -> bool {
        // A listing syncs nothing, so a mark with no check has had no sync.
        let was_synced = earlier.check.len > 0 && earlier.inode == self.inode;
        self != earlier && self.extent() > if was_synced { earlier.extent() } else { 0 }
    }

    /// How many bytes it knows the file to have.
    fn extent(&self) -> u64 {
        let end = self.end.filter(|end| *end != UNKNOWN_END).unwrap_or(0);
        end.max(self.head.end()).max(self.check.end())
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let Self { inode, head, .. } = self;
        let numbers =
            [inode.number, inode.born_ns, head.len as u64, head.hash, self.folder, self.since_ns];
        let mut identity = encode(self.has_strayed, &numbers);
        identity.extend(self.path.as_os_str().as_bytes());
        let checkpoint = Checkpoint::new(Position::Offset(self.offset));
        checkpoint.with_identity(identity).with_detail(self.detail())
    }

    pub fn detail(&self) -> Vec<u8> {
        let (check, end) = (self.check, self.end.unwrap_or(UNKNOWN_END));
        encode(self.is_lost, &[check.start, check.len as u64, check.hash, end, self.packed_bytes])
    }

    /// `None` for a checkpoint that some other kind of source wrote.
    pub fn from_checkpoint(checkpoint: &Checkpoint) -> Option<Self> {
        let offset = match checkpoint.position() {
            Position::Beginning => 0,
            position => position.offset()?,
        };
        let mut mark = Self { offset, ..Self::default() };
        if !checkpoint.identity().is_empty() {
            let (has_strayed, [number, born_ns, len, hash, folder, since_ns], path) =
                decode(checkpoint.identity())?;
            let (inode, head) = (Inode { number, born_ns }, print(0, len, hash)?);
            let path = OsStr::from_bytes(path).into();
            mark = Self { inode, head, path, has_strayed, folder, since_ns, ..mark };
        }
        if !checkpoint.detail().is_empty() {
            let (is_lost, [start, len, hash, end, packed_bytes], _) = decode(checkpoint.detail())?;
            let check = print(start, len, hash)?;
            mark = Self { check, end: Some(end), packed_bytes, is_lost, ..mark };
        }
        Some(mark)
    }
}

fn print(start: u64, len: u64, hash: u64) -> Option<Print> {
    let is_sane = len <= HEAD_BYTES as u64 && start <= i64::MAX as u64;
    is_sane.then_some(Print { start, len: len as usize, hash })
}

fn encode(flag: bool, numbers: &[u64]) -> Vec<u8> {
    let numbers = numbers.iter().flat_map(|number| number.to_le_bytes());
    [VERSION, flag.into()].into_iter().chain(numbers).collect()
}

fn decode<const N: usize>(bytes: &[u8]) -> Option<(bool, [u64; N], &[u8])> {
    let [VERSION, flag, bytes @ ..] = bytes else { return None };
    let (numbers, rest) = bytes.split_at_checked(8 * N)?;
    let (numbers, _) = numbers.as_chunks();
    Some((*flag != 0, std::array::from_fn(|at| u64::from_le_bytes(numbers[at])), rest))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        const HASH: u64 = 0x4bea_afaf_fdda_c41e;
        let bytes = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|n| n.to_le_bytes()));
        let stored = Checkpoint::new(Position::Offset(104))
            .with_identity([&[1, 0], &*bytes(&[7, 8, 4, HASH, 9, 10]), b"app.log"].concat())
            .with_detail([&[1, 1], &*bytes(&[100, 4, HASH, 200, 50])].concat());
        let mark = Mark {
            offset: 104,
            inode: Inode { number: 7, born_ns: 8 },
            head: Print::of_head(b"one\n"),
            path: "app.log".into(),
            has_strayed: false,
            folder: 9,
            since_ns: 10,
            check: Print::of_tail(100, b"one\n"),
            end: Some(200),
            packed_bytes: 50,
            is_lost: true,
        };
        assert_eq!((mark.checkpoint(), Mark::from_checkpoint(&stored)), (stored, Some(mark)));
    }
}
