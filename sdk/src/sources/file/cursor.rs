//! Reading one open file, a chunk at a time.

use std::io;

use super::content::{Content, READ_BYTES};
use super::mark::{CHECK_BYTES, HEAD_BYTES, Mark, Print, UNKNOWN_END};
use crate::source::Chunk;
use crate::sources::lines::{Lines, TooLong};

pub(super) enum Step {
    /// Lines to send. The mark is now after them.
    Lines(Chunk),
    /// On the way to the offset in a gzip file.
    Seeking,
    /// No whole line is left. So many bytes come after the last.
    End {
        held_bytes: usize,
    },
    /// The file does not hold the bytes that were read from it.
    Changed,
    /// An operator has put the offset past the file's end, which is here.
    Beyond(u64),
    TooLong(TooLong),
}

/// Reads on from `mark`, and moves it; after [`Step::Changed`] the mark is of no use.
/// A plain file is read up to the line that `size` falls in.
/// `has_ended` says that its last line needs no newline.
pub(super) fn step(
    content: &mut Content,
    mark: &mut Mark,
    lines: &mut Lines,
    size: u64,
    has_ended: bool,
) -> io::Result<Step> {
    // The bytes before the offset come in the same read as those after it, so they show whether
    // the file was emptied at any time since the last one.
    let mut from = mark.offset.saturating_sub(CHECK_BYTES as u64);
    if mark.check.len > 0 {
        from = from.min(mark.check.start);
    }
    if from < HEAD_BYTES as u64 {
        from = 0;
    }
    if content.approach(from)? {
        return Ok(Step::Seeking);
    }
    let is_gzip = content.is_gzip();
    let size = if is_gzip { UNKNOWN_END } else { size };
    let before = usize::try_from(mark.offset - from).unwrap_or(usize::MAX);
    let proof = mark.check.end().max(HEAD_BYTES as u64).saturating_sub(from);
    let mut ahead = size.saturating_sub(mark.offset).min(READ_BYTES as u64) as usize;
    loop {
        let want = before.saturating_add(ahead).max(proof.try_into().unwrap_or(usize::MAX));
        // One byte more shows whether the file ends here.
        let count = content.bytes(from, want.saturating_add(1))?.len();
        let is_last = count <= want;
        let is_end = is_last && if is_gzip { content.is_whole_gzip() } else { has_ended };
        let bytes = content.last_read(count);
        if !mark.check.is_in(from, bytes) || (from == 0 && !mark.head.is_in(0, bytes)) {
            return Ok(Step::Changed);
        }
        let Some(new) = bytes.get(before..) else {
            return Ok(match mark.check.len {
                0 => Step::Beyond(content.tail()?.end()),
                _ => Step::End { held_bytes: 0 },
            });
        };
        let new = if is_last { new } else { &new[..new.len() - 1] };
        let (mut chunk, used) = match lines.split(new, mark.offset, is_end) {
            Ok(split) => split,
            Err(too_long) => return Ok(Step::TooLong(too_long)),
        };
        if used == 0 && !is_last && mark.offset < size {
            ahead = new.len().max(READ_BYTES / 2) * 2;
            continue;
        }
        let earlier = (mark.head, mark.check);
        if from == 0 {
            mark.head = Print::of_head(bytes);
        }
        mark.check = Print::of_tail(from, &bytes[..before + used]);
        mark.offset += used as u64;
        let held_bytes = new.len() - used;
        let is_drained = is_last && lines.end(&new[used..], mark.offset).is_none();
        mark.end = Some(if is_drained && (is_end || !is_gzip) { mark.offset } else { size });
        // It may have been emptied and have grown again in the midst of that very read.
        if !is_gzip && used > 0 && !(content.has(&earlier.0)? && content.has(&earlier.1)?) {
            return Ok(Step::Changed);
        }
        if used == 0 {
            return Ok(Step::End { held_bytes: if is_last { held_bytes } else { 0 } });
        }
        chunk.detail_for_all(&mark.detail());
        return Ok(Step::Lines(chunk));
    }
}
