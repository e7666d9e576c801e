//! One stream's unfinished record.

use std::time::Duration;

use super::{Joining, Piece};

/// A buffer that is larger than this is not kept for the next record.
const MOST_SPARE_BYTES: usize = 64 << 10;

/// Where a line starts, among the files of one log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(in super::super) struct Spot {
    pub generation: u64,
    pub offset: u64,
}

/// Some joined text.
#[derive(Clone, Default)]
pub(super) struct Part {
    pub from: Spot,
    pub text: Vec<u8>,
    pub time_ms: Option<i64>,
    /// How many bytes did not fit within the limit.
    passed_bytes: usize,
}

impl Part {
    pub fn is_too_long(&self) -> bool {
        self.passed_bytes > 0
    }

    fn add(&mut self, text: &[u8], most_bytes: usize) {
        if self.is_too_long() || self.text.len() + text.len() > most_bytes {
            self.passed_bytes += text.len();
        } else {
            self.text.extend_from_slice(text);
        }
    }
}

#[derive(Clone, Default)]
pub(in super::super) struct Open {
    /// Its whole lines.
    record: Option<Part>,
    /// The first pieces of a line. Only the whole line shows whether it starts another record.
    line: Option<Part>,
    touched_at: Duration,
    spare: Vec<u8>,
}

impl Open {
    pub fn is_empty(&self) -> bool {
        self.start().is_none()
    }

    pub fn is_mid_line(&self) -> bool {
        self.line.is_some()
    }

    pub fn is_too_long(&self) -> bool {
        self.passed_bytes() > 0
    }

    pub fn start(&self) -> Option<Spot> {
        self.record.as_ref().or(self.line.as_ref()).map(|part| part.from)
    }

    /// When its last piece came.
    pub fn touched_at(&self) -> Duration {
        self.touched_at
    }

    pub(super) fn passed_bytes(&self) -> usize {
        self.record.iter().chain(&self.line).map(|part| part.passed_bytes).sum()
    }

    /// Drops what starts before `from`, or with `None` all.
    pub(super) fn keep_from(&mut self, from: Option<Spot>) {
        for part in [&mut self.record, &mut self.line] {
            part.take_if(|part| from.is_none_or(|from| part.from < from));
        }
    }

    /// Adds a piece, and returns the record that this finishes, if any.
    pub(super) fn push(
        &mut self,
        how: &Joining,
        from: Spot,
        piece: &Piece<'_>,
        now: Duration,
    ) -> Option<Part> {
        let new = || Part {
            from,
            text: std::mem::take(&mut self.spare),
            time_ms: piece.time_ms,
            passed_bytes: 0,
        };
        let line = self.line.get_or_insert_with(new);
        line.add(&piece.text, how.most_bytes);
        // A container with a terminal ends its lines with CR LF.
        line.text.pop_if(|last| *last == b'\r' && piece.stream > 0 && !piece.is_partial);
        self.touched_at = now;
        if piece.is_partial { None } else { self.end_line(how) }
    }

    /// Ends and returns the first record that is left, finished or not.
    pub(super) fn end(&mut self, how: &Joining) -> Option<Part> {
        self.end_line(how).or_else(|| self.record.take())
    }

    pub(super) fn reuse(&mut self, Part { mut text, .. }: Part) {
        text.clear();
        if text.capacity() <= MOST_SPARE_BYTES {
            self.spare = text;
        }
    }

    fn end_line(&mut self, how: &Joining) -> Option<Part> {
        let line = self.line.take()?;
        if how.starts.is_none() && self.record.is_none() {
            return Some(line);
        }
        if how.starts_record(&line.text) {
            return self.record.replace(line);
        }
        self.add_line(how, line);
        None
    }

    fn add_line(&mut self, how: &Joining, line: Part) {
        let Some(record) = &mut self.record else { return self.record = Some(line) };
        record.add(b"\n", how.most_bytes);
        record.add(&line.text, how.most_bytes);
        record.passed_bytes += line.passed_bytes;
        self.reuse(line);
    }
}
