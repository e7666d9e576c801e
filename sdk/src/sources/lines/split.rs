//! Cutting a text into lines, and finding its holes.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

use super::settings::{LineSettings, MAX_LINE_SETTING};
use crate::source::Chunk;
use crate::{Error, Position, Remedy};

/// So many zero bytes in a row are a hole, and not text.
pub(crate) const HOLE_BYTES: usize = 512;

/// Spare bytes in a chunk, so that adding a checkpoint's detail does not move its lines.
const ROOM_FOR_DETAIL: usize = 64;
/// A record costs some 70 bytes beside its text. To bound memory, a chunk has at most one line for
/// this many bytes of input, with that count clamped to [`MOST_LINES`].
const INPUT_BYTES_PER_LINE: usize = 8;
const MOST_LINES: std::ops::RangeInclusive<usize> = 1024..=65_536;
/// A chunk of decoded lines ends once it passes this size. That leaves room for the longest line,
/// which decoding may treble.
const FULL_DECODED_BYTES: usize = 64 << 20;

/// A line that is longer than the limit.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct TooLong {
    pub offset: u64,
    pub limit: usize,
}

impl TooLong {
    /// The error for this line, with the remedy that skips it if the source has one.
    pub fn in_text(&self, name: impl std::fmt::Display, skip: Option<Remedy>) -> Error {
        self.error("line", name, skip)
    }

    /// As `in_text`, for a record of joined lines.
    #[cfg(feature = "file")]
    pub fn of_record(&self, name: impl std::fmt::Display, skip: Remedy) -> Error {
        self.error("joined record", name, Some(skip))
    }

    fn error(&self, what: &str, name: impl std::fmt::Display, skip: Option<Remedy>) -> Error {
        let Self { offset, limit } = *self;
        let message = format!("the {what} at byte {offset} of {name} is longer than {limit} bytes");
        let set_to = (limit != LineSettings::default().max_line_bytes).then_some(limit as u64);
        let raise = Remedy::RaiseLimit { setting: MAX_LINE_SETTING.into(), set_to };
        let error = Error::invalid(message).with_position(Position::Offset(offset));
        skip.into_iter().chain([raise]).fold(error, Error::with_remedy)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum CodeUnit {
    Byte,
    LittleEndian,
    BigEndian,
}

/// Cuts one text into lines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Lines {
    /// What to decode from. With `None` the bytes pass as they are.
    encoding: Option<&'static Encoding>,
    unit: CodeUnit,
    bom_bytes: u64,
    max_line_bytes: usize,
}

impl Lines {
    /// For the text that starts with `head`: three bytes or more, if it has that many.
    pub fn new(head: &[u8], settings: LineSettings) -> Self {
        let (encoding, bom_bytes) = match Encoding::for_bom(head) {
            Some((encoding, bom_bytes)) => (Some(encoding), bom_bytes as u64),
            None => (settings.encoding, 0),
        };
        let unit = match encoding {
            Some(encoding) if encoding == UTF_16LE => CodeUnit::LittleEndian,
            Some(encoding) if encoding == UTF_16BE => CodeUnit::BigEndian,
            _ => CodeUnit::Byte,
        };
        // Decoding UTF-8 could only replace the bytes that are not valid, and so lose them.
        let encoding = encoding.filter(|encoding| *encoding != UTF_8);
        Self { encoding, unit, bom_bytes, max_line_bytes: settings.max_line_bytes }
    }

    /// The first whole lines in `bytes`, which start at `offset`, and how many bytes they took.
    /// `is_end` says that the text ends with these bytes, so that its last line needs no newline.
    ///
    /// A chunk holds a bounded number of lines, so whole ones may be left even with `is_end`. None
    /// is left once a call takes nothing.
    ///
    /// # Errors
    /// Only if the first line is too long, so that those before such a line are never held up.
    pub fn split(
        &self,
        bytes: &[u8],
        offset: u64,
        is_end: bool,
    ) -> Result<(Chunk, usize), TooLong> {
        let mut start = self.padding(offset).min(bytes.len());
        let first_end = self.first_end(bytes, offset);
        let first =
            &bytes[start..first_end.map_or(bytes.len(), |end| end - self.unit()).max(start)];
        let first_bytes = match first_end.is_some() || is_end {
            true => self.without_return(first).len(),
            // The unfinished line may end in a CR and part of a newline, which don't count towards
            // its length.
            false => first.len().saturating_sub(2 * self.unit() - 1),
        };
        if first_bytes > self.max_line_bytes {
            return Err(TooLong { offset, limit: self.max_line_bytes });
        }
        if first_end.is_none() && !is_end {
            return Ok((Chunk::new(), 0));
        }
        let (count, whole_bytes) = self.measure(bytes, offset, is_end);
        let bytes = &bytes[..whole_bytes];
        let mut chunk = Chunk::with_capacity(count, whole_bytes + ROOM_FOR_DETAIL);
        // A byte order mark belongs to the first line, which is therefore at 0.
        let mut position = 0;
        let at = |index: usize| Position::Offset(offset + index as u64);
        for (end, next) in self.newlines(bytes, offset).chain([(whole_bytes, whole_bytes)]) {
            if next <= start {
                continue;
            }
            let line = self.without_return(&bytes[start..end.max(start)]);
            if line.len() > self.max_line_bytes {
                return Ok((chunk, position));
            }
            match self.encoding {
                None => chunk.push(at(position), at(next), Some(line)),
                Some(_) if chunk.len_bytes() > FULL_DECODED_BYTES => return Ok((chunk, position)),
                Some(encoding) => {
                    let (text, _) = encoding.decode_without_bom_handling(line);
                    chunk.push(at(position), at(next), Some(text.as_bytes()))
                }
            };
            (position, start) = (next, next);
        }
        Ok((chunk, whole_bytes))
    }

    /// The index after the last newline in `bytes`, which start at `offset`.
    pub fn end(&self, bytes: &[u8], offset: u64) -> Option<usize> {
        self.newlines(bytes, offset).next_back().map(|(_, next)| next)
    }

    /// The index after the first newline in `bytes`, which start at `offset`.
    pub fn first_end(&self, bytes: &[u8], offset: u64) -> Option<usize> {
        self.newlines(bytes, offset).next().map(|(_, next)| next)
    }

    /// The bytes of a code unit: 1, or 2 for UTF-16.
    pub fn unit(&self) -> usize {
        if self.unit == CodeUnit::Byte { 1 } else { 2 }
    }

    /// Where in `bytes`, which start at `offset`, the first run of [`HOLE_BYTES`] or more zero
    /// bytes starts. Only whole code units count, as a character of UTF-16 may hold a zero.
    pub fn hole(&self, bytes: &[u8], offset: u64) -> Option<usize> {
        // Probe one word in each stride: every hole covers a probed word, and text hardly ever has
        // a word of zeros.
        const WORD: [u8; 8] = [0; 8];
        let probes = (0..bytes.len()).step_by(HOLE_BYTES - WORD.len());
        probes.filter(|at| bytes[*at..].first_chunk() == Some(&WORD)).find_map(|at| {
            let start = bytes[..at].iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
            let start = start + self.misalignment(offset + start as u64);
            (bytes[start..].first_chunk() == Some(&[0; HOLE_BYTES])).then_some(start)
        })
    }

    /// At most how many lines the next chunk has, and where the last of them ends.
    fn measure(&self, bytes: &[u8], offset: u64, is_end: bool) -> (usize, usize) {
        let most =
            (bytes.len() / INPUT_BYTES_PER_LINE).clamp(*MOST_LINES.start(), *MOST_LINES.end());
        // Counting newline bytes is vectorised. In UTF-16 the count may be too high.
        let count = memchr::memchr_iter(b'\n', bytes).count();
        if count >= most
            && let Some((_, next)) = self.newlines(bytes, offset).nth(most - 1)
        {
            return (most, next);
        }
        let end = if is_end { bytes.len() } else { self.end(bytes, offset).unwrap_or(0) };
        (most.min(count + 1), end)
    }

    /// How many bytes from `offset` on come before any text.
    fn padding(&self, offset: u64) -> usize {
        match self.bom_bytes.saturating_sub(offset) {
            0 => self.misalignment(offset),
            rest_of_bom => rest_of_bom as usize,
        }
    }

    /// How far it is from `offset` to the start of a code unit.
    fn misalignment(&self, offset: u64) -> usize {
        usize::from(self.unit != CodeUnit::Byte && offset % 2 == 1)
    }

    /// Where each newline starts and ends.
    #[inline]
    fn newlines(
        &self,
        bytes: &[u8],
        offset: u64,
    ) -> impl DoubleEndedIterator<Item = (usize, usize)> {
        memchr::memchr_iter(b'\n', bytes).filter_map(move |at| {
            let (start, newline) = match self.unit {
                CodeUnit::Byte => return Some((at, at + 1)),
                CodeUnit::LittleEndian => (at, [b'\n', 0]),
                CodeUnit::BigEndian => (at.checked_sub(1)?, [0, b'\n']),
            };
            let is_aligned = (offset + start as u64).is_multiple_of(2);
            (is_aligned && bytes[start..].starts_with(&newline)).then_some((start, start + 2))
        })
    }

    #[inline]
    fn without_return<'a>(&self, line: &'a [u8]) -> &'a [u8] {
        match (self.unit, line) {
            (CodeUnit::Byte, [text @ .., b'\r']) => text,
            (CodeUnit::LittleEndian, [text @ .., b'\r', 0])
            | (CodeUnit::BigEndian, [text @ .., 0, b'\r'])
                if text.len().is_multiple_of(2) =>
            {
                text
            }
            _ => line,
        }
    }
}
