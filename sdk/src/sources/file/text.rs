//! An open file's text: its bytes, unpacked if need be.

use std::io;

use super::disk::Disk;
use super::print::{CHECK_BYTES, Print};
use crate::sources::lines::Unpacker;

/// How much is read at once.
pub(super) const READ_BYTES: usize = 256 << 10;
const PACKED_READ_BYTES: usize = 32 << 10;

/// The part of a text that is in memory.
#[derive(Default)]
pub(super) struct Window {
    buffer: Vec<u8>,
    unpacking: Option<Box<Unpacking>>,
}

#[derive(Default)]
struct Unpacking {
    unpacker: Unpacker,
    /// Bytes of the file, of which the first `used` are unpacked.
    input: Vec<u8>,
    used: usize,
    /// How much of the file was read.
    taken: u64,
    /// The offset of the buffer's first byte.
    start: u64,
    damage: Option<String>,
}

/// How a text stops.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// It is plain, so nothing says whether more will come.
    Open,
    /// It is packed, and ends as it should.
    Whole,
    /// It is packed, and cut short or still being written.
    Unfinished,
    Damaged(String),
}

/// The text in the first `size` bytes of a file.
pub(super) struct Text<'a, D: Disk> {
    pub disk: &'a D,
    pub file: &'a D::File,
    pub size: u64,
    pub is_packed: bool,
    pub window: &'a mut Window,
}

impl Window {
    /// Makes the window ready for another file.
    pub fn clear(&mut self) {
        if self.unpacking.take().is_some() || self.buffer.len() > 2 * READ_BYTES {
            self.buffer = Vec::new();
        }
    }
}

impl<D: Disk> Text<'_, D> {
    /// The `want` bytes at `from`, or all that there are. Going back in a packed file unpacks it
    /// again from its start.
    pub fn bytes(&mut self, from: u64, want: usize) -> io::Result<&[u8]> {
        let Window { buffer, unpacking } = &mut *self.window;
        if !self.is_packed {
            let want = self.size.saturating_sub(from).min(want as u64) as usize;
            if buffer.len() < want {
                buffer.reserve_exact(want - buffer.len());
                buffer.resize(want, 0);
            }
            let count = self.disk.read(self.file, &mut buffer[..want], from)?;
            return Ok(&buffer[..count]);
        }
        unpacking.take_if(|unpacking| from < unpacking.start);
        let unpacking = unpacking.get_or_insert_with(|| {
            buffer.clear();
            Box::default()
        });
        loop {
            let passed = (from - unpacking.start).min(buffer.len() as u64);
            buffer.drain(..passed as usize);
            unpacking.start += passed;
            let missing = usize::try_from(from - unpacking.start).unwrap_or(usize::MAX);
            let missing = missing.saturating_add(want).saturating_sub(buffer.len());
            // Small texts are many, so the buffer starts small.
            let step = (unpacking.start as usize).saturating_add(buffer.len());
            buffer.reserve(missing.min(step.clamp(PACKED_READ_BYTES / 4, READ_BYTES)));
            if missing == 0 || !unpacking.unpack(self.disk, self.file, self.size, buffer)? {
                return Ok(&buffer[..want.min(buffer.len())]);
            }
        }
    }

    /// What [`bytes`](Self::bytes) gave last, which was `count` long.
    pub fn last_read(&self, count: usize) -> &[u8] {
        &self.window.buffer[..count]
    }

    /// How the text stops. Valid after a read that gave less than was asked for.
    pub fn ending(&self) -> Ending {
        match self.window.unpacking.as_deref().filter(|_| self.is_packed) {
            None => Ending::Open,
            Some(Unpacking { damage: Some(damage), .. }) => Ending::Damaged(damage.clone()),
            Some(unpacking) if unpacking.unpacker.is_whole() => Ending::Whole,
            Some(_) => Ending::Unfinished,
        }
    }

    /// The text's length. Valid after a read that gave less than was asked for.
    pub fn len(&self) -> u64 {
        let unpacking = self.window.unpacking.as_ref().filter(|_| self.is_packed);
        unpacking.map_or(self.size, |unpacking| unpacking.start + self.window.buffer.len() as u64)
    }

    /// Does a bounded part of the work of getting to `offset`, and says whether more is left.
    pub fn approach(&mut self, offset: u64) -> io::Result<bool> {
        let start = self.window.unpacking.as_ref().map_or(0, |unpacking| unpacking.start);
        match Some(start + (16 << 20)).filter(|step| self.is_packed && *step < offset) {
            Some(step) => Ok(!self.bytes(step, 1)?.is_empty()),
            None => Ok(false),
        }
    }

    pub fn has(&mut self, print: Print) -> io::Result<bool> {
        Ok(print.is_empty() || Print::of(print.start, self.bytes(print.start, print.len)?) == print)
    }

    /// The offset of the first byte from `from` on that is not zero. The bytes just before it stay
    /// in the window.
    pub fn after_zeros(&mut self, mut from: u64) -> io::Result<Option<u64>> {
        static ZEROS: [u8; READ_BYTES] = [0; READ_BYTES];
        let mut want = 4 * CHECK_BYTES;
        loop {
            if !self.is_packed {
                from = self.disk.skip_sparse(self.file, from).min(self.size);
            }
            let before = from.min(CHECK_BYTES as u64) as usize;
            let bytes = self.bytes(from - before as u64, before + want)?;
            let bytes = bytes.get(before..).unwrap_or_default();
            if *bytes != ZEROS[..want] {
                return Ok(bytes.iter().position(|byte| *byte != 0).map(|at| from + at as u64));
            }
            from += want as u64;
            want = READ_BYTES.min(want * 4);
        }
    }
}

impl Unpacking {
    /// Adds to `out` what its capacity allows. False if the file has no more for now.
    fn unpack<D: Disk>(
        &mut self,
        disk: &D,
        file: &D::File,
        size: u64,
        out: &mut Vec<u8>,
    ) -> io::Result<bool> {
        if self.damage.is_some() {
            return Ok(false);
        }
        let before = (self.taken, self.used, out.len());
        match self.unpacker.push(&self.input[self.used..], out) {
            Ok(used) => self.used += used,
            Err(damage) => self.damage = Some(damage),
        }
        if (self.taken, self.used, out.len()) == before && self.damage.is_none() {
            self.input.drain(..std::mem::take(&mut self.used));
            let kept = self.input.len();
            let want = size.saturating_sub(self.taken).min(PACKED_READ_BYTES as u64) as usize;
            self.input.resize(kept + want, 0);
            let count = disk.read(file, &mut self.input[kept..], self.taken);
            self.input.truncate(kept + *count.as_ref().unwrap_or(&0));
            self.taken += count? as u64;
            return Ok(self.taken != before.0);
        }
        Ok(true)
    }
}
