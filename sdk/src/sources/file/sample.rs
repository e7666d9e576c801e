//! What a file holds at one moment, in a few hashes.

use std::io;

use super::disk::Disk;
use super::print::{CHECK_BYTES, HEAD_BYTES, Print, ZEROS};
use super::text::{Ending, READ_BYTES, Text, Window};
use crate::sources::lines::{LineSettings, Lines, MAGIC_BYTES, Packing, packing};

/// How much of a text its digest covers, and how much of a packed one is sampled.
pub(super) const DIGEST_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(super) struct Sample {
    /// The size on disk. Nothing past it is read until the next sample.
    pub size: u64,
    pub is_packed: bool,
    pub lines: Lines,
    /// The print of the first whole lines, after any zeros that the text starts with.
    pub head: Print,
    /// The head is full, and is not one stretch over and over, so another file is unlikely to have
    /// it by chance.
    pub is_distinctive: bool,
    /// Its first two lines are the same, as in a log of heartbeats.
    pub repeats_a_line: bool,
    pub tail: Tail,
    /// Bytes on disk that are still there if the file has only grown since.
    pub guard: Print,
}

/// How a text ends. Half a line may yet be cut off, and zeros filled in, so neither counts as seen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Tail {
    /// The print of the last whole lines.
    pub lines: Print,
    /// The print of the last bytes that are not zeros.
    pub text: Print,
    /// `None` if only the first part of the text was unpacked. The prints then describe that part.
    pub ending: Option<Ending>,
    /// The last line has no newline, and is too long already. It counts as whole, so that the
    /// reader reaches it and reports it as too long.
    pub is_endless: bool,
}

impl Sample {
    /// The inner error names a packing that we can't undo.
    pub fn take<D: Disk>(
        disk: &D,
        file: &D::File,
        size: u64,
        settings: LineSettings,
        window: &mut Window,
    ) -> io::Result<Result<Self, &'static str>> {
        window.clear();
        let mut text = Text { disk, file, size, is_packed: false, window };
        let mut first = text.bytes(0, HEAD_BYTES)?.to_vec();
        let mut guard = None;
        let is_packed = match packing(&first[..first.len().min(MAGIC_BYTES)]) {
            Packing::Foreign(name) => return Ok(Err(name)),
            Packing::Packed => true,
            // Plain text may start like a packing's magic number too, but with a printable byte.
            Packing::Undecided => first.first().is_some_and(|byte| !byte.is_ascii_graphic()),
            Packing::Plain => false,
        };
        if is_packed {
            let from = size.saturating_sub(CHECK_BYTES as u64);
            guard = Some(Print::of(from, text.bytes(from, CHECK_BYTES)?));
            text.is_packed = true;
            first = text.bytes(0, HEAD_BYTES)?.to_vec();
        }
        let (lines, mut start) = (Lines::new(&first, settings), 0);
        if first.starts_with(ZEROS) {
            let after = text.after_zeros(0)?;
            start = after.map_or(text.len(), |at| at - at % lines.unit() as u64);
            first = text.bytes(start, HEAD_BYTES)?.to_vec();
        }
        let tail = match is_packed {
            true => Tail::scan(&mut text, &lines, start, start + DIGEST_BYTES as u64)?,
            false => Tail::of_plain(&mut text, &lines, start, settings.max_line_bytes)?,
        };
        let whole = match tail.lines.end() {
            0 if tail.ending.is_none() => HEAD_BYTES as u64,
            end => end.saturating_sub(start),
        };
        let first = &first[..whole.min(first.len() as u64) as usize];
        let head = Print::of_head(if first.is_empty() { 0 } else { start }, first);
        let is_distinctive = head.len == HEAD_BYTES && !is_repetitive(first);
        let repeats_a_line = memchr::memchr(b'\n', first)
            .is_some_and(|end| first[end + 1..].starts_with(&first[..=end]));
        let guard = guard.unwrap_or(tail.text);
        Ok(Ok(Self { size, is_packed, lines, head, is_distinctive, repeats_a_line, tail, guard }))
    }

    /// A hash of a packed file's size and last bytes. It stands for the whole file, as those bytes
    /// hold a checksum of the text. Never 0.
    pub fn seal(&self) -> u64 {
        (self.guard.hash ^ self.size) | 1
    }

    /// Whether it has no text, and no damage that may hide some.
    pub fn is_empty(&self) -> bool {
        self.tail.text.end() == 0 && !matches!(self.tail.ending, Some(Ending::Damaged(_)))
    }

    /// Whether it ends in space that may be filled without a change to its size or times.
    pub fn has_unwritten_space(&self) -> bool {
        !self.is_packed && self.tail.text.end() < self.size
    }
}

/// Whether the second half of `head` also occurs earlier in it, as in a log of identical lines.
fn is_repetitive(head: &[u8]) -> bool {
    memchr::memmem::find(&head[..head.len() - 1], &head[head.len() / 2..]).is_some()
}

impl Tail {
    /// Reads from `from` to the text's end, or to `until`.
    pub fn scan<D: Disk>(
        text: &mut Text<'_, D>,
        lines: &Lines,
        mut from: u64,
        until: u64,
    ) -> io::Result<Self> {
        let mut tail =
            Self { lines: Print::at(0), text: Print::at(0), ending: None, is_endless: false };
        while from < until {
            let start = from.saturating_sub(CHECK_BYTES as u64);
            let before = (from - start) as usize;
            let want = before + (until - from).min(READ_BYTES as u64) as usize;
            let bytes = text.bytes(start, want)?;
            // A newline of two bytes may lie across the boundary.
            let new = before.saturating_sub(1).min(bytes.len());
            let last = bytes[new..].iter().rposition(|byte| *byte != 0);
            if let Some(last) = last {
                let end = (start + (new + last + 1) as u64).next_multiple_of(lines.unit() as u64);
                tail.text =
                    Print::of_tail(start, &bytes[..bytes.len().min((end - start) as usize)]);
                match lines.end(&bytes[new..], start + new as u64).map(|end| new + end) {
                    Some(end) if start + end as u64 == tail.text.end() => tail.lines = tail.text,
                    Some(end) => tail.lines = Print::of_tail(start, &bytes[..end]),
                    None => {}
                }
            }
            from = start + want as u64;
            if bytes.len() < want {
                return Ok(Self { ending: Some(text.ending()), ..tail });
            }
            if last.is_none() {
                let Some(more) = text.after_zeros(from)? else {
                    return Ok(Self { ending: Some(text.ending()), ..tail });
                };
                from = more;
            }
        }
        Ok(tail)
    }

    /// Searches ever further back for the last newline.
    fn of_plain<D: Disk>(
        text: &mut Text<'_, D>,
        lines: &Lines,
        start: u64,
        max_line_bytes: usize,
    ) -> io::Result<Self> {
        let mut reach = CHECK_BYTES as u64;
        loop {
            let from = text.size.saturating_sub(reach).max(start);
            let tail = Self::scan(text, lines, from, u64::MAX)?;
            // The 3 bytes allow for a CR and half a newline in UTF-16, which don't count towards
            // the line's length.
            if tail.text.end() > from.max(tail.lines.end()) + max_line_bytes as u64 + 3 {
                return Ok(Self { lines: tail.text, is_endless: true, ..tail });
            }
            if tail.lines.end() > 0 || from == start {
                return Ok(tail);
            }
            reach *= 4;
        }
    }
}

/// A hash of a text's first part, which stays the same when it is renamed or packed.
pub(super) fn digest<D: Disk>(text: &mut Text<'_, D>, sample: &Sample) -> io::Result<Print> {
    let bytes = text.bytes(sample.head.start, DIGEST_BYTES)?;
    let len = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
    Ok(Print::of(sample.head.start, &bytes[..len]))
}
