//! From bytes to lines, for every source of text. No I/O.
//!
//! A line's position is the offset of its first byte in the text as it was written: after
//! unpacking, and before any change of encoding.

mod gzip;

pub(crate) use gzip::Gunzip;

use crate::source::Chunk;
use crate::{Error, Position, Result};

/// The longest line, unless the user says otherwise.
pub(crate) const DEFAULT_MAX_LINE_BYTES: usize = 16 << 20;
/// The highest limit that may be set. Such a line still fits a chunk once it is UTF-8.
const HIGHEST_MAX_LINE_BYTES: usize = 256 << 20;
/// The limit's name among a URL's settings.
pub(crate) const MAX_LINE_SETTING: &str = "max.line.bytes";

/// Spare bytes in a chunk, so that adding a checkpoint's detail does not move its lines.
const ROOM_FOR_DETAIL: usize = 64;

/// Checks a limit on the length of a line.
pub(crate) fn check_max_line_bytes(bytes: usize) -> Result<()> {
    if (1..=HIGHEST_MAX_LINE_BYTES).contains(&bytes) {
        return Ok(());
    }
    Err(Error::invalid(format!("{MAX_LINE_SETTING} must be from 1 to {HIGHEST_MAX_LINE_BYTES}")))
}

/// The name of the packing that `head` starts with, if it is one that we can't undo.
pub(crate) fn foreign_packing(head: &[u8]) -> Option<&'static str> {
    match head {
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Some("zstd"),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Some("xz"),
        [b'B', b'Z', b'h', _, b'1', b'A', b'Y', b'&', b'S', b'Y', ..] => Some("bzip2"),
        [0x04, 0x22, 0x4d, 0x18, ..] => Some("lz4"),
        [b'P', b'K', 3, 4, ..] => Some("zip"),
        _ => None,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encoding {
    /// UTF-8, or anything else whose newline is one byte. It is passed on as it is.
    Bytes,
    Utf16 {
        big_endian: bool,
    },
}

/// A line that is longer than the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong {
    offset: u64,
    limit: usize,
}

impl TooLong {
    pub fn in_text(&self, name: impl std::fmt::Display) -> Error {
        let Self { offset, limit } = self;
        Error::invalid(format!("the line at byte {offset} of {name} is longer than {limit} bytes"))
            .with_position(Position::Offset(*offset))
            .with_hint(format!("raise the limit:  leftoff ingest … -X {MAX_LINE_SETTING}=BYTES"))
    }
}

/// Cuts one text into lines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    encoding: Encoding,
    bom_bytes: u64,
    /// It starts with zeros, as a file does that was emptied under a writer that kept its offset.
    has_hole: bool,
    max_line_bytes: usize,
}

impl Lines {
    /// For the text that starts with `head`: four bytes or more, if it has that many.
    pub fn new(head: &[u8], max_line_bytes: usize) -> Self {
        let utf16 = |big_endian| Encoding::Utf16 { big_endian };
        let (encoding, bom_bytes) = match head {
            [0xef, 0xbb, 0xbf, ..] => (Encoding::Bytes, 3),
            [0xff, 0xfe, ..] => (utf16(false), 2),
            [0xfe, 0xff, ..] => (utf16(true), 2),
            [1..=127, 0, 1..=127, 0, ..] => (utf16(false), 0),
            [0, 1..=127, 0, 1..=127, ..] => (utf16(true), 0),
            _ => (Encoding::Bytes, 0),
        };
        Self { encoding, bom_bytes, has_hole: head.starts_with(&[0; 4]), max_line_bytes }
    }

    /// The same limit, for a text that starts with `head`.
    pub fn for_head(&self, head: &[u8]) -> Self {
        Self::new(head, self.max_line_bytes)
    }

    /// The whole lines in `bytes`, which start at `offset`, and how many bytes they took.
    /// `is_end` says that the text ends with these bytes, so that its last line needs no newline.
    ///
    /// # Errors
    /// Only if the first line is too long, so that those before such a line are never held up.
    pub fn split(
        &self,
        bytes: &[u8],
        offset: u64,
        is_end: bool,
    ) -> Result<(Chunk, usize), TooLong> {
        let newlines = memchr::memchr_iter(b'\n', bytes);
        let room = bytes.len() + ROOM_FOR_DETAIL;
        let mut chunk = Chunk::with_capacity(newlines.clone().count() + 1, room);
        let mut start = self.padding(bytes, offset);
        let mut text = String::new();
        // A byte order mark belongs to the first line, which is therefore at 0.
        let mut position = if self.has_hole { start } else { 0 };
        let ends = newlines.filter_map(|at| self.newline_at(bytes, offset, at));
        let last = is_end.then_some((bytes.len(), bytes.len()));
        for (end, next) in ends.chain(last) {
            if next <= start {
                continue;
            }
            let line = self.without_return(&bytes[start..end.max(start)]);
            if line.len() > self.max_line_bytes {
                break;
            }
            let value = match self.encoding {
                Encoding::Bytes => line,
                Encoding::Utf16 { big_endian } => decode_utf16(line, big_endian, &mut text),
            };
            let at = |index: usize| Position::Offset(offset + index as u64);
            chunk.push(at(position), at(next), Some(value));
            (position, start) = (next, next);
        }
        // What is left may yet end in a CR and half a newline, which don't count.
        let rest = &bytes[start..];
        let is_stuck = position == 0
            && rest.len() > self.max_line_bytes
            && (is_end || rest.len() - self.max_line_bytes > 3 || self.end(rest, offset).is_some());
        if is_stuck {
            return Err(TooLong { offset, limit: self.max_line_bytes });
        }
        Ok((chunk, if is_end && rest.is_empty() { bytes.len() } else { position }))
    }

    /// The index after the last newline in `bytes`, which start at `offset`.
    pub fn end(&self, bytes: &[u8], offset: u64) -> Option<usize> {
        let mut newlines = memchr::memrchr_iter(b'\n', bytes);
        newlines.find_map(|at| self.newline_at(bytes, offset, at)).map(|(_, next)| next)
    }

    /// How many of these bytes come before any text.
    fn padding(&self, bytes: &[u8], offset: u64) -> usize {
        let padding = match self.encoding {
            _ if self.has_hole => bytes.iter().take_while(|byte| **byte == 0).count(),
            _ if offset < self.bom_bytes => (self.bom_bytes - offset) as usize,
            Encoding::Utf16 { .. } => (offset % 2) as usize,
            Encoding::Bytes => 0,
        };
        padding.min(bytes.len())
    }

    /// Where the newline starts and ends that the byte at `at` belongs to, if it belongs to one.
    #[inline]
    fn newline_at(&self, bytes: &[u8], offset: u64, at: usize) -> Option<(usize, usize)> {
        let Encoding::Utf16 { big_endian } = self.encoding else { return Some((at, at + 1)) };
        let start = at.checked_sub(usize::from(big_endian))?;
        let unit = if big_endian { [0, b'\n'] } else { [b'\n', 0] };
        let is_aligned = (offset + start as u64).is_multiple_of(2);
        (is_aligned && bytes[start..].starts_with(&unit)).then_some((start, start + 2))
    }

    #[inline]
    fn without_return<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        match (self.encoding, line) {
            (Encoding::Bytes, [text @ .., b'\r'])
            | (Encoding::Utf16 { big_endian: false }, [text @ .., b'\r', 0])
            | (Encoding::Utf16 { big_endian: true }, [text @ .., 0, b'\r']) => text,
            _ => line,
        }
    }
}

fn decode_utf16<'a>(line: &[u8], big_endian: bool, text: &'a mut String) -> &'a [u8] {
    let (units, odd_byte) = line.as_chunks();
    let unit = if big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
    let chars = char::decode_utf16(units.iter().copied().map(unit));
    text.clear();
    text.extend(chars.map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER)));
    text.extend(odd_byte.iter().map(|_| char::REPLACEMENT_CHARACTER));
    text.as_bytes()
}
