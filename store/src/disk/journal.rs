//! The journal: a fixed-size file of frames, which makes a commit one write and one sync.
//!
//! Invariants:
//! - Block 0 is the header, written once, so its format is the one that the store was made in.
//! - Each frame starts on a block, so a torn write never touches acknowledged data.
//! - A frame is written only after the one before it was synced, so only the last can be torn.
//! - A pass's number and salt are durable in redb before its first frame is written. Nobody can
//!   know the salt of a later pass, so neither old frames nor application state that looks like a
//!   frame can pass for one of that pass.
//! - A torn frame ends its pass, so it is never followed by good frames or completed by another.

use std::io;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::codec::Meta;
use super::{DiskFile, FORMAT};
use crate::{Error, Result};

pub(crate) const BLOCK_BYTES: usize = 4096;
pub(crate) const DEFAULT_BYTES: usize = 4 << 20;
const MOST_BYTES: u64 = 64 << 20;

const MAGIC: &[u8; 16] = b"leftoff journal\n";
/// The magic, the format, the store's id, the file's size, and a CRC of those.
const HEADER_BYTES: usize = 16 + 4 + 16 + 8 + 4;
/// The pass, the sequence number, the payload's length, the frame's checksum, and a CRC of those.
const HEAD_BYTES: usize = 8 + 8 + 4 + 4 + 4;

#[derive(Debug)]
pub(crate) struct Journal {
    file: Box<dyn DiskFile>,
    bytes: usize,
    /// The pass being written, and the last sequence number in it.
    meta: Meta,
    end: usize,
    buffer: Vec<u8>,
    /// The offset and blocks of a recovered pass's last frame, unless a torn one follows it.
    last_frame: Option<(usize, Vec<u8>)>,
}

impl Journal {
    /// Writes the header and the zeros, so that no later write has to allocate disk space.
    pub fn format(file: &dyn DiskFile, id: [u8; 16], bytes: usize) -> io::Result<()> {
        let size = (bytes as u64).to_le_bytes();
        let mut block = [MAGIC.as_slice(), &FORMAT.to_le_bytes(), &id, &size].concat();
        block.extend_from_slice(&crc32fast::hash(&block).to_le_bytes());
        // A block at a time: a larger write makes larger folios in the page cache, and each later
        // commit would pay for a whole one.
        for offset in (0..bytes).step_by(BLOCK_BYTES) {
            block.resize(BLOCK_BYTES, 0);
            file.write_at(offset as u64, &block)?;
            block.clear();
        }
        file.sync()
    }

    /// Reads the whole file.
    pub fn load(file: &dyn DiskFile) -> Result<Vec<u8>> {
        let unreadable = |cause| Error::io("can't read the journal", cause);
        // Read at most one byte past the largest journal: an oversized file then fails the size
        // check.
        let mut image = vec![0; file.size().map_err(unreadable)?.min(MOST_BYTES + 1) as usize];
        file.read_at(0, &mut image).map_err(unreadable)?;
        Ok(image)
    }

    /// Takes a journal in which [`recover`] found `frames`. It has no room until [`Self::resume`],
    /// or until [`Self::restart`] follows a fold.
    pub fn new(file: Box<dyn DiskFile>, image: &[u8], meta: Meta, frames: &[Frame<'_>]) -> Self {
        let is_of_this_pass = |block: &[u8]| head(block).is_some_and(|head| head.0 == meta.pass);
        let is_untorn =
            |last: &&Frame<'_>| !image[last.end()..].chunks(BLOCK_BYTES).any(is_of_this_pass);
        let blocks = |last: &Frame<'_>| (last.offset, image[last.offset..last.end()].to_vec());
        Self {
            file,
            bytes: image.len(),
            meta: Meta { sequence: frames.last().map_or(meta.sequence, |f| f.sequence), ..meta },
            end: image.len(),
            buffer: Vec::new(),
            last_frame: frames.last().filter(is_untorn).map(blocks),
        }
    }

    /// Continues the recovered pass, and returns whether it could.
    ///
    /// A good frame proves that the last fold and all earlier frames were synced. The last frame
    /// may itself be only in the page cache, so it is written and synced again. A pass with no
    /// frame proves nothing, and one with a torn frame has ended, so neither is continued.
    pub fn resume(&mut self) -> io::Result<bool> {
        let Some((offset, blocks)) = self.last_frame.take() else { return Ok(false) };
        self.file.write_at(offset as u64, &blocks)?;
        self.file.sync()?;
        self.end = offset + blocks.len();
        Ok(true)
    }

    pub fn id(&self) -> [u8; 16] {
        self.meta.id
    }

    /// The store's format as of the last fold.
    pub fn store_format(&self) -> u32 {
        self.meta.format
    }

    /// The longest payload that still fits.
    pub fn room_bytes(&self) -> usize {
        (self.bytes - self.end).saturating_sub(HEAD_BYTES)
    }

    /// How many splits may advance between two folds. This bounds memory: an advance takes a dozen
    /// bytes in the journal, but a whole row in memory, until the fold and again in a recovery.
    pub fn most_splits(&self) -> usize {
        self.bytes / 32
    }

    /// Writes and syncs a frame, which must fit.
    pub fn append(&mut self, payload: &[u8]) -> io::Result<()> {
        self.write(payload)?;
        self.file.sync()?;
        self.meta.sequence += 1;
        self.end += self.buffer.len();
        Ok(())
    }

    /// What the next fold must record.
    pub fn next_pass(&self) -> Meta {
        let pass = self.meta.pass.saturating_add(1);
        Meta { format: FORMAT, pass, salt: super::random(), ..self.meta }
    }

    /// Starts a pass that a fold has made durable. Its first block gets an empty frame, which the
    /// first commit overwrites, so that a stale `state.redb` is detected even before any commit.
    pub fn restart(&mut self, meta: Meta) -> io::Result<()> {
        (self.meta, self.end, self.last_frame) = (meta, BLOCK_BYTES, None);
        self.write(&[])?;
        // A fold may carry a commit. Without this sync, a `state.redb` that lost the fold could go
        // undetected.
        self.file.sync()
    }

    fn write(&mut self, payload: &[u8]) -> io::Result<()> {
        encode_frame(&mut self.buffer, &self.meta, self.meta.sequence + 1, payload);
        self.file.write_at(self.end as u64, &self.buffer)
    }
}

/// Fills `out` with a frame of `meta`'s pass, padded to whole blocks.
pub(crate) fn encode_frame(out: &mut Vec<u8>, meta: &Meta, sequence: u64, payload: &[u8]) {
    out.clear();
    out.extend_from_slice(&meta.pass.to_le_bytes());
    out.extend_from_slice(&sequence.to_le_bytes());
    out.extend_from_slice(&(payload.len() as u32).to_le_bytes());
    out.extend_from_slice(&frame_checksum(meta.salt, out, payload).to_le_bytes());
    out.extend_from_slice(&crc32fast::hash(out).to_le_bytes());
    out.extend_from_slice(payload);
    out.resize(out.len().next_multiple_of(BLOCK_BYTES), 0);
}

/// Uses xxh3, because a CRC does not change when a run of bytes that ends in its own CRC is
/// replaced by another such run. Every row is one, so a torn frame that held a row of an earlier
/// pass could pass a CRC.
fn frame_checksum(salt: u64, numbers: &[u8], payload: &[u8]) -> u32 {
    xxh3_64_with_seed(payload, xxh3_64(numbers)) as u32 ^ seed(salt)
}

/// The bytes before a trailing CRC, if it matches.
fn checked(bytes: &[u8]) -> Option<&[u8]> {
    let (body, crc) = bytes.split_last_chunk()?;
    (crc32fast::hash(body).to_le_bytes() == *crc).then_some(body)
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

/// Checks the header and the size, and returns the store's id.
pub(crate) fn check_header(image: &[u8]) -> Result<[u8; 16]> {
    let header = image.get(..HEADER_BYTES).and_then(checked).filter(|h| h.starts_with(MAGIC));
    let fields = header.and_then(|h| Some((field(h, 16)?, field(h, 20)?, field(h, 36)?)));
    let Some((format, id, bytes)) = fields else {
        let how = if image.is_empty() { "is empty" } else { "has no valid header" };
        return Err(Error::damaged(format_args!("the journal {how}")));
    };
    let (format, bytes) = (u32::from_le_bytes(format), u64::from_le_bytes(bytes));
    if format > FORMAT {
        return Err(Error::newer("the store", format, FORMAT));
    }
    let found = image.len();
    if bytes != found as u64 || found < 2 * BLOCK_BYTES || !found.is_multiple_of(BLOCK_BYTES) {
        return Err(Error::damaged(format_args!("the journal has {found} bytes, not {bytes}")));
    }
    Ok(id)
}

/// Whether the journal was never written after its header.
pub(crate) fn is_unused(image: &[u8]) -> bool {
    head(image.get(BLOCK_BYTES..).unwrap_or_default()).is_none()
}

/// The pass, sequence number, length and checksum at the start of `bytes`.
fn head(bytes: &[u8]) -> Option<(u64, u64, usize, u32)> {
    let head = checked(bytes.get(..HEAD_BYTES)?)?;
    let (pass, sequence) =
        (u64::from_le_bytes(field(head, 0)?), u64::from_le_bytes(field(head, 8)?));
    let (length, checksum) =
        (u32::from_le_bytes(field(head, 16)?), u32::from_le_bytes(field(head, 20)?));
    Some((pass, sequence, length as usize, checksum))
}

/// A good frame of the current pass.
#[derive(Debug, PartialEq)]
pub(crate) struct Frame<'a> {
    pub offset: usize,
    pub sequence: u64,
    pub payload: &'a [u8],
}

impl Frame<'_> {
    fn end(&self) -> usize {
        (self.offset + HEAD_BYTES + self.payload.len()).next_multiple_of(BLOCK_BYTES)
    }
}

/// Every good frame of `meta`'s pass, wherever it lies.
pub(crate) fn good_frames<'a>(image: &'a [u8], meta: &Meta) -> impl Iterator<Item = Frame<'a>> {
    let Meta { pass, salt, .. } = *meta;
    let at = move |offset: usize| {
        let bytes = &image[offset..];
        let (_, sequence, length, checksum) =
            head(bytes).filter(|head| head.0 == pass && head.2 > 0)?;
        let payload = bytes.get(HEAD_BYTES..)?.get(..length)?;
        (frame_checksum(salt, &bytes[..20], payload) == checksum).then_some(Frame {
            offset,
            sequence,
            payload,
        })
    };
    let from = move |start: usize| (start..image.len()).step_by(BLOCK_BYTES).find_map(at);
    std::iter::successors(from(BLOCK_BYTES), move |frame| from(frame.end()))
}

/// Decides what a journal holds beyond the fold that wrote `meta`.
///
/// | found                                       | meaning                        |
/// |---------------------------------------------|--------------------------------|
/// | good frames, then anything that is not good | a torn or unused tail: dropped |
/// | a bad frame, then a good one                | damage                         |
/// | a good frame out of sequence                | damage                         |
/// | a first frame of a later pass               | damage: `state.redb` is older  |
/// | another store's id, a bad header or size    | damage                         |
pub(crate) fn recover<'a>(image: &'a [u8], meta: &Meta) -> Result<Vec<Frame<'a>>> {
    if check_header(image)? != meta.id {
        return Err(Error::damaged("the journal and state.redb belong to different stores"));
    }
    // Only the first frame block surely starts with a head. Any other may hold payload that looks
    // like one.
    if head(&image[BLOCK_BYTES..]).is_some_and(|(pass, ..)| pass > meta.pass) {
        return Err(Error::damaged("state.redb is older than the journal"));
    }
    let frames = Vec::from_iter(good_frames(image, meta));
    let (mut offset, mut last) = (BLOCK_BYTES, meta.sequence);
    for frame in &frames {
        if frame.offset != offset {
            let what = format!("the journal has a bad frame at byte {offset}, before a good one");
            return Err(Error::damaged(what));
        }
        if last.checked_add(1) != Some(frame.sequence) {
            let what = format!("the journal has frame {} after frame {last}", frame.sequence);
            return Err(Error::damaged(what));
        }
        (offset, last) = (frame.end(), frame.sequence);
    }
    Ok(frames)
}

/// A frame of any pass whose head is good. The rest of it has not been checked.
pub(crate) struct LooseFrame<'a> {
    pub pass: u64,
    pub sequence: u64,
    pub payload: &'a [u8],
    /// The [`seed`] that would make its checksum right. The good frames of a pass agree on it, so they
    /// can be checked even when the salt is lost.
    pub seed: u32,
}

/// The part of a pass's salt that is XORed into each frame's checksum.
pub(crate) fn seed(salt: u64) -> u32 {
    salt as u32
}

/// The pass that was being written, which the first block shows even before a commit.
pub(crate) fn first_pass(image: &[u8]) -> Option<u64> {
    head(image.get(BLOCK_BYTES..)?).map(|(pass, ..)| pass)
}

/// Every frame with a good head in a damaged journal, in file order.
pub(crate) fn loose_frames(image: &[u8]) -> Vec<LooseFrame<'_>> {
    let (mut frames, mut offset) = (Vec::new(), BLOCK_BYTES);
    while let Some(bytes) = image.get(offset..) {
        let frame = head(bytes).and_then(|(pass, sequence, length, checksum)| {
            let payload = bytes.get(HEAD_BYTES..)?.get(..length).filter(|_| length > 0)?;
            let seed = checksum ^ frame_checksum(0, &bytes[..20], payload);
            Some(LooseFrame { pass, sequence, payload, seed })
        });
        let length = frame.as_ref().map_or(0, |frame| frame.payload.len());
        offset += (HEAD_BYTES + length).next_multiple_of(BLOCK_BYTES);
        frames.extend(frame);
    }
    frames
}
