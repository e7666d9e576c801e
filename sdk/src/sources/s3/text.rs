//! From an object's bytes, as they arrive, to its lines. No I/O.

use crate::source::Chunk;
use crate::sources::lines::{Gunzip, Lines, TooLong, foreign_packing};

/// Enough of its first bytes to tell how a text is packed and encoded.
pub(super) const HEAD_BYTES: usize = 16;
const CHUNK_BYTES: usize = 256 << 10;

pub(super) enum Step {
    /// Lines, perhaps none, and the offset after them.
    Lines { chunk: Chunk, next: u64, is_end: bool },
    /// All of the input was taken.
    Hungry,
    /// Some work was done that gave no line yet.
    Busy,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    TooLong(TooLong),
    /// The offset to start at is past the text's end, which is here.
    Beyond(u64),
    /// Why the rest can't be unpacked.
    Unreadable(String),
}

pub(super) struct Text {
    gunzip: Option<Gunzip>,
    damage: Option<String>,
    lines: Lines,
    /// Whether `lines` has seen the text's head.
    knows_encoding: bool,
    /// Unpacked bytes that are in no line yet, and the offset of the first.
    buffer: Vec<u8>,
    start: u64,
    /// Where the next line starts. Until `start` gets there, bytes are dropped.
    next: u64,
    /// How much to gather before cutting. It grows for a long line.
    wanted_bytes: usize,
}

impl Text {
    /// For an object of `size` bytes that starts with `head`, to be read from the offset `next`.
    pub fn new(head: &[u8], size: u64, next: u64, max_line_bytes: usize) -> Result<Self, Flaw> {
        if let Some(packing) = foreign_packing(head) {
            return Err(Flaw::Unreadable(format!("it is packed with {packing}, not gzip")));
        }
        let is_gzip = size > 1 && Gunzip::recognises(head);
        Ok(Self {
            gunzip: is_gzip.then(Gunzip::default),
            damage: None,
            lines: Lines::new(head, max_line_bytes),
            knows_encoding: !is_gzip,
            buffer: Vec::new(),
            start: if is_gzip { 0 } else { next.min(size) },
            next,
            wanted_bytes: CHUNK_BYTES,
        })
    }

    pub fn is_gzip(&self) -> bool {
        self.gunzip.is_some()
    }

    /// Before the first step: where in the object the input must start.
    pub fn first_byte(&self) -> u64 {
        self.start
    }

    /// Takes a bounded part of `input`. `is_last` says that the object ends where `input` does.
    pub fn step(&mut self, input: &mut &[u8], is_last: bool) -> Result<Step, Flaw> {
        let is_drained = self.fill(input);
        if is_drained && self.damage.is_none() {
            if !is_last {
                return Ok(Step::Hungry);
            }
            if self.gunzip.as_ref().is_some_and(|gunzip| !gunzip.is_whole()) {
                self.damage = Some("its gzip is cut short".into());
            }
        }
        let is_end = is_drained && self.damage.is_none();
        if !std::mem::replace(&mut self.knows_encoding, true) {
            self.lines = self.lines.for_head(&self.buffer);
        }
        self.advance((self.next - self.start).min(self.buffer.len() as u64) as usize);
        if self.start < self.next {
            return if is_end { Err(Flaw::Beyond(self.start)) } else { self.without_a_line() };
        }
        let (chunk, used) =
            self.lines.split(&self.buffer, self.start, is_end).map_err(Flaw::TooLong)?;
        if used == 0 && !is_end {
            self.wanted_bytes = self.wanted_bytes.max(self.buffer.len() * 2);
            return self.without_a_line();
        }
        self.advance(used);
        (self.next, self.wanted_bytes) = (self.start, CHUNK_BYTES);
        Ok(Step::Lines { chunk, next: self.next, is_end: is_end && self.buffer.is_empty() })
    }

    /// Damage is reported only now, so that the whole lines before it are not held up.
    fn without_a_line(&self) -> Result<Step, Flaw> {
        self.damage.clone().map_or(Ok(Step::Busy), |why| Err(Flaw::Unreadable(why)))
    }

    fn advance(&mut self, bytes: usize) {
        self.buffer.drain(..bytes);
        self.start += bytes as u64;
    }

    /// Fills the buffer, and says whether `input` has no more to give.
    fn fill(&mut self, input: &mut &[u8]) -> bool {
        let Some(gunzip) = &mut self.gunzip else {
            let count = self.wanted_bytes.saturating_sub(self.buffer.len()).min(input.len());
            self.buffer.extend_from_slice(input.split_off(..count).unwrap_or_default());
            return input.is_empty();
        };
        while self.damage.is_none() && self.buffer.len() < self.wanted_bytes {
            let before = self.buffer.len();
            self.buffer.reserve_exact(self.wanted_bytes - before);
            match gunzip.push(input, &mut self.buffer) {
                Ok(0) if self.buffer.len() == before && input.is_empty() => return true,
                Ok(0) if self.buffer.len() == before => {
                    self.damage = Some("its gzip is damaged".into());
                }
                Ok(taken) => *input = &input[taken..],
                Err(cause) => self.damage = Some(format!("its gzip is damaged ({cause})")),
            }
        }
        self.damage.is_some() || (input.is_empty() && gunzip.is_whole())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    fn gzip(text: &[u8]) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(text).unwrap();
        encoder.finish().unwrap()
    }

    /// How many lines come from `next` on, in ranges of `range` bytes, and how it ends.
    fn read(object: &[u8], next: u64, range: usize) -> (usize, Result<u64, Flaw>) {
        let mut text = Text::new(object, object.len() as u64, next, 1 << 20).unwrap();
        let mut ranges = object[text.first_byte() as usize..].chunks(range);
        let (mut input, mut count) = (&[][..], 0);
        loop {
            match text.step(&mut input, ranges.len() == 0) {
                Ok(Step::Lines { chunk, next, is_end: true }) => {
                    return (count + chunk.len(), Ok(next));
                }
                Ok(Step::Lines { chunk, .. }) => count += chunk.len(),
                Ok(Step::Hungry) => input = ranges.next().unwrap(),
                Ok(Step::Busy) => {}
                Err(flaw) => return (count, Err(flaw)),
            }
        }
    }

    #[test]
    fn every_line_comes_from_any_start_however_the_bytes_arrive() {
        let text = ["123456789\n".repeat(60_000), "x".repeat(600_000), "\nlast".into()].concat();
        let (text, end) = (text.as_bytes(), text.len() as u64);
        let members = [gzip(&text[..15]), gzip(&text[15..]), vec![0; 9]].concat();
        for (object, range) in
            [(text, 1000), (text, CHUNK_BYTES), (&members, 7), (&members, 1 << 22)]
        {
            for (next, lines) in [(0, 60_002), (10, 60_001), (600_000, 2), (end - 4, 1), (end, 0)] {
                assert_eq!(read(object, next, range), (lines, Ok(end)));
            }
            assert_eq!(read(object, end + 1, range), (0, Err(Flaw::Beyond(end))));
        }
    }

    #[test]
    fn the_whole_lines_before_a_flaw_come_and_no_part_of_one() {
        let whole = gzip(b"a\nb\nhalf");
        for object in [&whole[..whole.len() - 3], &[&whole[..], b"junk"].concat()] {
            assert!(matches!(read(object, 0, 5), (2, Err(Flaw::Unreadable(_)))));
        }
        let long = [&b"a\n"[..], &vec![b'x'; 3 << 20]].concat();
        for object in [gzip(&long), long] {
            assert!(matches!(read(&object, 0, 4096), (1, Err(Flaw::TooLong(_)))));
        }
    }

    proptest::proptest! {
        #[test]
        fn any_bytes_come_to_an_end(tail: Vec<u8>, cut in 0..30usize, next in 0..9u64) {
            let whole = gzip(b"a\nb\n");
            let object = [&whole[..cut.min(whole.len())], &tail].concat();
            if foreign_packing(&object).is_none() {
                assert!(read(&object, next, 3).0 <= object.len() * 1100);
            }
        }
    }
}
