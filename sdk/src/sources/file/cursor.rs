//! Reading a text from an offset, a chunk at a time.

use std::io;

use super::disk::Disk;
use super::print::{CHECK_BYTES, Print};
use super::text::{Ending, READ_BYTES, Text};
use crate::source::Chunk;
use crate::sources::lines::{HOLE_BYTES, Lines, TooLong};

pub(super) enum Step {
    /// Lines, perhaps none, and the print of the bytes up to the offset after them.
    Lines(Chunk, Print),
    /// A hole starts at the cursor's offset, and the text resumes at this one.
    Hole(u64),
    /// No lines yet, as when a packed file is not unpacked up to the offset. Ask again.
    Seeking,
    /// The cursor's offset is in the midst of a line, which goes on at least to this offset.
    Passing(u64),
    /// No whole line is left. `None` if the text goes on past the limit.
    End(Option<Ending>),
    /// The cursor's offset is past the text's end, which is at this offset.
    Beyond(u64),
    TooLong(TooLong),
}

pub(super) struct LineCursor<'a> {
    pub lines: &'a Lines,
    pub offset: u64,
    /// Where to stop.
    pub limit: u64,
    /// The file's last line needs no newline.
    pub is_complete: bool,
    pub max_line_bytes: usize,
}

impl LineCursor<'_> {
    /// Where the bytes start that the next print may cover, and how many come before the offset.
    fn before(&self) -> (u64, usize) {
        let before = self.offset.min(CHECK_BYTES as u64);
        (self.offset - before, before as usize)
    }

    /// Reads the lines at the offset, which is at the start of one.
    pub fn read<D: Disk>(&self, text: &mut Text<'_, D>) -> io::Result<Step> {
        let (from, before) = self.before();
        if text.approach(from)? {
            return Ok(Step::Seeking);
        }
        let left = self.limit.saturating_sub(self.offset);
        let mut ahead = READ_BYTES;
        loop {
            let want = before + left.min(ahead as u64) as usize;
            let count = text.bytes(from, want)?.len();
            let ending = (count < want).then(|| text.ending());
            let bytes = text.last_read(count);
            let new = bytes.get(before..).unwrap_or_default();
            let hole = self.lines.hole(new, self.offset);
            if hole == Some(0) {
                return self.pass_hole(text);
            }
            let is_last = match &ending {
                Some(Ending::Open) => self.is_complete,
                ending => *ending == Some(Ending::Whole),
            };
            // Trailing zeros are the unwritten space of a preallocated file, and not a line.
            if ending.is_some() && new.iter().all(|byte| *byte == 0) {
                return Ok(Step::End(ending));
            }
            let is_end = hole.is_some() || is_last;
            let new = &new[..hole.unwrap_or(new.len())];
            let split = match self.lines.split(new, self.offset, false) {
                Ok((_, 0)) if is_end => self.lines.split(new, self.offset, true),
                split => split,
            };
            match split {
                Err(too_long) => return Ok(Step::TooLong(too_long)),
                Ok((_, 0)) if ending.is_some() || left <= ahead as u64 => {
                    return Ok(Step::End(ending));
                }
                Ok((_, 0)) => {
                    let most = self.max_line_bytes + 2 * HOLE_BYTES;
                    ahead = (ahead * 2).min(most).max(ahead + HOLE_BYTES);
                }
                Ok((chunk, used)) => {
                    return Ok(Step::Lines(chunk, Print::of_tail(from, &bytes[..before + used])));
                }
            }
        }
    }

    fn pass_hole<D: Disk>(&self, text: &mut Text<'_, D>) -> io::Result<Step> {
        let Some(more) = text.after_zeros(self.offset)? else {
            return Ok(Step::End(Some(text.ending())));
        };
        // The writer may have filled the hole before it wrote the text beyond, so check again.
        let zeros = Print::of(self.offset, &[0; HOLE_BYTES]);
        Ok(match text.is_packed || text.has(zeros)? {
            true => Step::Hole(more - more % self.lines.unit() as u64),
            false => Step::Seeking,
        })
    }

    /// Finds the start of the first line from an offset that an operator gave. `passed` is the last
    /// answer of [`Step::Passing`], or 0.
    pub fn align<D: Disk>(&self, text: &mut Text<'_, D>, passed: u64) -> io::Result<Step> {
        let at = Self { offset: self.offset.max(passed), ..*self };
        let (from, before) = at.before();
        if text.approach(from)? {
            return Ok(Step::Seeking);
        }
        let count = text.bytes(from, before + READ_BYTES)?.len();
        let bytes = text.last_read(count);
        let ending = (count < before + READ_BYTES).then(|| text.ending());
        if count < before {
            let is_beyond = matches!(ending, Some(Ending::Open | Ending::Whole));
            return Ok(if is_beyond { Step::Beyond(text.len()) } else { Step::End(ending) });
        }
        let last = before.saturating_sub(self.lines.unit());
        let is_last = ending == Some(Ending::Whole) || (ending.is_some() && self.is_complete);
        let newline =
            self.lines.first_end(&bytes[last..], from + last as u64).map(|end| last + end);
        let start = match newline {
            _ if at.offset == 0 || bytes[..before].ends_with(&[0; HOLE_BYTES]) => before,
            Some(end) => end,
            None if is_last => count,
            None if ending.is_some() => return Ok(Step::End(ending)),
            None => return Ok(Step::Passing(from + count as u64)),
        };
        Ok(Step::Lines(Chunk::new(), Print::of_tail(from, &bytes[..start])))
    }
}
