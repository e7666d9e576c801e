//! An open file's bytes, unpacked if it is gzip.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags};

use super::mark::{CHECK_BYTES, HEAD_BYTES, Inode, Mark, Print};
use super::pattern::is_absence;
use crate::sources::lines::{Lines, MAGIC_BYTES, Packing, Unpacker, packing};

/// How much is read at once.
pub(super) const READ_BYTES: usize = 256 << 10;
const PACKED_READ_BYTES: usize = 32 << 10;

/// A file's state at one moment. While it is the same, so is the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub device: u64,
    pub inode: Inode,
    pub bytes: u64,
    pub written_ns: u64,
    /// The last write or rename.
    pub changed_ns: u64,
}

impl Stamp {
    pub fn of(metadata: &Metadata) -> Self {
        let ns = |time: io::Result<SystemTime>| time.map_or(0, nanoseconds);
        let changed_ns = metadata.ctime().saturating_mul(1_000_000_000);
        Self {
            device: metadata.dev(),
            inode: Inode { number: metadata.ino(), born_ns: ns(metadata.created()) },
            bytes: metadata.len(),
            written_ns: ns(metadata.modified()),
            changed_ns: changed_ns.saturating_add(metadata.ctime_nsec()).max(0) as u64,
        }
    }

    pub fn is_same_file(&self, other: &Self) -> bool {
        (self.device, self.inode) == (other.device, other.inode)
    }
}

pub(super) fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64)
}

pub(super) struct Content {
    file: File,
    buffer: Vec<u8>,
    gzip: Option<Unpacking>,
    /// How the file was just before its last sync.
    synced: Option<Stamp>,
}

#[derive(Default)]
struct Unpacking {
    gunzip: Unpacker,
    /// How much of the file was unpacked.
    taken: u64,
    /// The offset of the buffer's first byte.
    start: u64,
    damage: Option<String>,
}

impl Content {
    /// Opens the file that `stamp` was taken of. `None` if it is no longer at `path`.
    pub fn open(path: &Path, stamp: &Stamp) -> io::Result<Option<Self>> {
        // A FIFO that has taken its place would block a plain open.
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK;
        let file = match rustix::fs::open(path, flags, Mode::empty()).map_err(io::Error::from) {
            Err(error) if is_absence(&error) => return Ok(None),
            file => File::from(file?),
        };
        if !Stamp::of(&file.metadata()?).is_same_file(stamp) {
            return Ok(None);
        }
        let mut magic = [0; MAGIC_BYTES];
        let count = read_at(&file, &mut magic, 0)?;
        let gzip = (packing(&magic[..count]) == Packing::Packed).then(Unpacking::default);
        Ok(Some(Self { file, buffer: Vec::new(), gzip, synced: None }))
    }

    pub fn stamp(&self) -> io::Result<Stamp> {
        self.file.metadata().map(|metadata| Stamp::of(&metadata))
    }

    /// Makes all that was read durable. Otherwise a power cut could keep a checkpoint and lose the
    /// bytes that it knows the file by, and the file would be read again from 0.
    pub fn sync(&mut self, shown: &Path) -> io::Result<()> {
        let stamp = self.stamp()?;
        if self.synced.replace(stamp) == Some(stamp) {
            return Ok(());
        }
        #[cfg(test)]
        super::tests::note_sync(&stamp);
        // The lines are there to be read either way, and a second try would prove nothing.
        if let Err(error) = self.file.sync_data() {
            use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem, Unsupported};
            if !matches!(error.kind(), InvalidInput | ReadOnlyFilesystem | Unsupported) {
                let shown = shown.display();
                tracing::warn!("{shown} can't be synced, so a power cut may repeat it: {error}");
            }
        }
        Ok(())
    }

    pub fn is_gzip(&self) -> bool {
        self.gzip.is_some()
    }

    /// After a short read: whether this is a gzip file that ends as one should.
    pub fn is_whole_gzip(&self) -> bool {
        self.gzip.as_ref().is_some_and(|gzip| gzip.gunzip.is_whole() && gzip.damage.is_none())
    }

    /// After a short read: why the rest can't be unpacked.
    pub fn damage(&self) -> Option<&str> {
        self.gzip.as_ref()?.damage.as_deref()
    }

    /// Frees what an idle file has no need of.
    pub fn rest(&mut self) {
        if self.gzip.is_none() {
            self.buffer = Vec::new();
        }
    }

    /// The `want` bytes at `from`, or all that there are. Going back in a gzip file unpacks it
    /// again from its start.
    pub fn bytes(&mut self, from: u64, want: usize) -> io::Result<&[u8]> {
        let Some(gzip) = &mut self.gzip else {
            let want = self.file.metadata()?.len().saturating_sub(from).min(want as u64) as usize;
            if self.buffer.len() < want {
                self.buffer.resize(want, 0);
            }
            let count = read_at(&self.file, &mut self.buffer[..want], from)?;
            return Ok(&self.buffer[..count]);
        };
        if from < gzip.start {
            *gzip = Unpacking::default();
            self.buffer.clear();
        }
        loop {
            let passed = (from - gzip.start).min(self.buffer.len() as u64);
            self.buffer.drain(..passed as usize);
            gzip.start += passed;
            let missing = usize::try_from(from - gzip.start).unwrap_or(usize::MAX);
            let missing = missing.saturating_add(want).saturating_sub(self.buffer.len());
            if missing == 0 || !gzip.unpack(&self.file, &mut self.buffer, missing)? {
                return Ok(&self.buffer[..want.min(self.buffer.len())]);
            }
        }
    }

    /// What [`bytes`](Self::bytes) gave last, which was `count` long.
    pub fn last_read(&self, count: usize) -> &[u8] {
        &self.buffer[..count]
    }

    /// Does a bounded part of the work of getting to `offset`, and says whether more is left.
    pub fn approach(&mut self, offset: u64) -> io::Result<bool> {
        let step = self.gzip.as_ref().map(|gzip| gzip.start + (16 << 20));
        match step.filter(|step| *step < offset) {
            Some(step) => Ok(!self.bytes(step, 1)?.is_empty()),
            None => Ok(false),
        }
    }

    pub fn head(&mut self) -> io::Result<&[u8]> {
        self.bytes(0, HEAD_BYTES)
    }

    pub fn has(&mut self, print: &Print) -> io::Result<bool> {
        Ok(print.is_in(print.start, self.bytes(print.start, print.len)?))
    }

    /// Whether it has the bytes that `mark` was made from.
    pub fn bears_out(&mut self, mark: &Mark) -> io::Result<bool> {
        Ok(self.has(&mark.head)? && self.has(&mark.check)?)
    }

    /// Where its first byte that is not zero is.
    pub fn end_of_hole(&mut self) -> io::Result<Option<u64>> {
        static ZEROS: [u8; READ_BYTES] = [0; READ_BYTES];
        let mut from = 0;
        loop {
            let bytes = self.bytes(from, READ_BYTES)?;
            if bytes != ZEROS {
                return Ok(bytes.iter().position(|byte| *byte != 0).map(|at| from + at as u64));
            }
            from += READ_BYTES as u64;
        }
    }

    /// The print of its last bytes, which ends where it does.
    pub fn tail(&mut self) -> io::Result<Print> {
        let mut from = match self.gzip {
            Some(_) => 0,
            None => self.stamp()?.bytes.saturating_sub(CHECK_BYTES as u64),
        };
        loop {
            let bytes = self.bytes(from, READ_BYTES)?;
            if bytes.len() < READ_BYTES {
                return Ok(Print::of_tail(from, bytes));
            }
            from += (READ_BYTES - CHECK_BYTES) as u64;
        }
    }

    /// The print of what comes before the end of its last whole line.
    pub fn tail_of_lines(&mut self, lines: &Lines) -> io::Result<Print> {
        let tail = self.tail()?;
        if self.is_whole_gzip() {
            return Ok(tail);
        }
        let mut until = tail.end();
        while until > 0 {
            let from = until.saturating_sub(READ_BYTES as u64);
            // One byte more, for a newline of two that lies across the boundary.
            if let Some(end) = lines.end(self.bytes(from, (until - from) as usize + 1)?, from) {
                let end = from + end as u64;
                let from = end.saturating_sub(CHECK_BYTES as u64);
                return Ok(Print::of(from, self.bytes(from, (end - from) as usize)?));
            }
            until = from;
        }
        Ok(Print::default())
    }
}

impl Unpacking {
    /// Adds some of the `missing` bytes to `out`. False if the file has no more for now.
    fn unpack(&mut self, file: &File, out: &mut Vec<u8>, missing: usize) -> io::Result<bool> {
        if self.damage.is_some() {
            return Ok(false);
        }
        let mut input = [0; PACKED_READ_BYTES];
        let count = read_at(file, &mut input, self.taken)?;
        let before = (self.taken, out.len());
        out.reserve(missing.min(READ_BYTES));
        match self.gunzip.push(&input[..count], out) {
            Ok(taken) => self.taken += taken as u64,
            Err(error) => self.damage = Some(error.to_string()),
        }
        Ok((self.taken, out.len()) != before)
    }
}

/// Fills `buffer`, or as much of it as the file has bytes for.
fn read_at(file: &File, buffer: &mut [u8], from: u64) -> io::Result<usize> {
    let mut count = 0;
    while count < buffer.len() {
        match file.read_at(&mut buffer[count..], from + count as u64) {
            Ok(0) => break,
            Ok(more) => count += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(count)
}
