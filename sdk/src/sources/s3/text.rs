//! From an object's bytes, as they arrive, to its lines. No I/O.

use std::ops::Range;

use crate::source::Chunk;
use crate::sources::lines::{
    HOLE_BYTES, LineSettings, Lines, MAGIC_BYTES, Packing, TooLong, Unpacker, packing,
};

/// Enough of its first bytes to tell how a text is packed and encoded.
pub(super) const HEAD_BYTES: usize = MAGIC_BYTES;
const CHUNK_BYTES: usize = 256 << 10;

pub(super) enum Step {
    /// Lines, perhaps none, and the offset after them.
    Lines { chunk: Chunk, next: u64, is_end: bool },
    /// Zeros with text before and after them were passed over.
    Hole(Range<u64>),
    /// All of the input was taken.
    Hungry,
    /// Some work was done that gave no line yet.
    Busy,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Flaw {
    TooLong(TooLong),
    /// The offset to start at is past the text's end. Holds the offset of that end.
    Beyond(u64),
    /// Why the rest can't be unpacked.
    Unreadable(String),
}

#[derive(Clone, Copy)]
enum Phase {
    /// Dropping the bytes before the offset to start at.
    Seeking(u64),
    Cutting,
    /// Dropping the zeros of a hole. Holds the hole's start if it is to be reported.
    InHole(Option<u64>),
}

pub(super) struct Text {
    unpacker: Option<Unpacker>,
    damage: Option<String>,
    settings: LineSettings,
    /// `None` until the text's head has been unpacked.
    lines: Option<Lines>,
    phase: Phase,
    /// Unpacked bytes. Those from `passed` on are in no line yet, and start at the offset `start`.
    buffer: Vec<u8>,
    passed: usize,
    start: u64,
    /// How much to gather before cutting. It grows for a long line.
    wanted_bytes: usize,
}

impl Text {
    /// For an object of `size` bytes that starts with `head`, to be read from the offset `next`.
    pub fn new(head: &[u8], size: u64, next: u64, settings: LineSettings) -> Result<Self, Flaw> {
        let is_packed = match packing(head) {
            Packing::Packed => true,
            Packing::Plain | Packing::Undecided => false,
            Packing::Foreign(name) => {
                let why = format!("it is packed with {name}, not gzip, zstd, xz or bzip2");
                return Err(Flaw::Unreadable(why));
            }
        };
        Ok(Self {
            unpacker: is_packed.then(Unpacker::default),
            damage: None,
            settings,
            lines: (!is_packed).then(|| Lines::new(head, settings)),
            phase: Phase::Seeking(next),
            buffer: Vec::new(),
            passed: 0,
            start: if is_packed { 0 } else { look_back_from(next).min(size) },
            wanted_bytes: CHUNK_BYTES,
        })
    }

    pub fn is_packed(&self) -> bool {
        self.unpacker.is_some()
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
            if self.unpacker.as_ref().is_some_and(|unpacker| !unpacker.is_whole()) {
                self.damage = Some("its packing is cut short".into());
            }
        }
        let is_end = is_drained && self.damage.is_none();
        let lines = *self.lines.get_or_insert_with(|| Lines::new(&self.buffer, self.settings));
        match self.phase {
            Phase::Seeking(next) => self.seek(lines, next, is_end),
            Phase::Cutting => self.cut(lines, is_end),
            Phase::InHole(from) => self.pass_hole(lines, from, is_end),
        }
    }

    fn seek(&mut self, lines: Lines, next: u64, is_end: bool) -> Result<Step, Flaw> {
        let end = self.start + self.text().len() as u64;
        let needless = look_back_from(next).min(end) - self.start;
        if needless > 0 {
            self.advance(needless as usize);
            return Ok(Step::Busy);
        }
        if end < next {
            return if is_end { Err(Flaw::Beyond(end)) } else { self.without_a_line() };
        }
        let zeros = trailing_zeros(&self.text()[..(next - self.start) as usize]);
        self.advance((next - self.start) as usize - zeros);
        let is_in_hole = lines.hole(self.text(), self.start).is_some_and(|at| at < zeros);
        self.advance(zeros);
        self.phase = if is_in_hole { Phase::InHole(None) } else { Phase::Cutting };
        Ok(Step::Busy)
    }

    fn cut(&mut self, lines: Lines, is_end: bool) -> Result<Step, Flaw> {
        let (text, hole) = (self.text(), lines.hole(self.text(), self.start));
        let text_bytes = match hole {
            Some(0) => {
                self.phase = Phase::InHole(Some(self.start).filter(|start| *start > 0));
                return Ok(Step::Busy);
            }
            Some(hole) => hole,
            None if is_end => text.len(),
            // Zeros that may turn out to start a hole must not make their line too long.
            None => {
                let end = text.len() - trailing_zeros(text);
                text.len().min(end + self.bytes_into_unit(lines, end))
            }
        };
        let split = lines.split(&text[..text_bytes], self.start, is_end || hole.is_some());
        let (chunk, used) = split.map_err(Flaw::TooLong)?;
        if used == 0 && !is_end {
            self.wanted_bytes = self.wanted_bytes.max(self.text().len() * 2);
            return self.without_a_line();
        }
        self.advance(used);
        self.wanted_bytes = CHUNK_BYTES;
        Ok(Step::Lines { chunk, next: self.start, is_end: is_end && self.text().is_empty() })
    }

    fn pass_hole(&mut self, lines: Lines, from: Option<u64>, is_end: bool) -> Result<Step, Flaw> {
        let first_text = self.text().iter().position(|byte| *byte != 0);
        let zeros = first_text.unwrap_or(self.text().len());
        if first_text.is_none() && is_end {
            self.advance(zeros);
            return Ok(Step::Lines { chunk: Chunk::new(), next: self.start, is_end });
        }
        self.advance(zeros.saturating_sub(self.bytes_into_unit(lines, zeros)));
        if first_text.is_none() {
            return self.without_a_line();
        }
        self.phase = Phase::Cutting;
        Ok(from.map_or(Step::Busy, |from| Step::Hole(from..self.start)))
    }

    /// The step when no whole line is left. Damage is reported only here, so that the whole lines
    /// before it are delivered first.
    fn without_a_line(&self) -> Result<Step, Flaw> {
        self.damage.clone().map_or(Ok(Step::Busy), |why| Err(Flaw::Unreadable(why)))
    }

    fn text(&self) -> &[u8] {
        &self.buffer[self.passed..]
    }

    /// How far into its code unit the byte at `index` of the text lies.
    fn bytes_into_unit(&self, lines: Lines, index: usize) -> usize {
        ((self.start + index as u64) % lines.unit() as u64) as usize
    }

    fn advance(&mut self, bytes: usize) {
        self.passed += bytes;
        self.start += bytes as u64;
    }

    /// Fills the buffer, and says whether `input` has no more to give.
    fn fill(&mut self, input: &mut &[u8]) -> bool {
        let missing = self.wanted_bytes.saturating_sub(self.text().len());
        if missing > 0 {
            self.buffer.drain(..std::mem::take(&mut self.passed));
            // Free the memory that a long line needed.
            self.buffer.shrink_to(self.wanted_bytes);
            self.buffer.reserve_exact(missing);
        }
        let Some(unpacker) = &mut self.unpacker else {
            let count = missing.min(input.len());
            self.buffer.extend_from_slice(input.split_off(..count).unwrap_or_default());
            return input.is_empty();
        };
        while self.damage.is_none() && self.buffer.len() - self.passed < self.wanted_bytes {
            let before = self.buffer.len();
            match unpacker.push(input, &mut self.buffer) {
                Ok(0) if self.buffer.len() == before => return true,
                Ok(taken) => *input = &input[taken..],
                Err(why) => self.damage = Some(why),
            }
        }
        self.damage.is_some() || (input.is_empty() && unpacker.is_whole())
    }
}

/// Reading starts this far before `offset`, to tell the last few zeros of a hole from text.
fn look_back_from(offset: u64) -> u64 {
    offset.saturating_sub(HOLE_BYTES as u64)
}

fn trailing_zeros(bytes: &[u8]) -> usize {
    bytes.iter().rev().take_while(|byte| **byte == 0).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::lines::pack;

    const LIMIT: usize = 1 << 20;

    #[derive(Debug, Default, PartialEq)]
    struct Seen {
        lines: Vec<Vec<u8>>,
        /// The start and end of each.
        holes: Vec<(u64, u64)>,
    }

    fn seen(lines: &[&[u8]], holes: &[(u64, u64)]) -> Seen {
        Seen { lines: lines.iter().map(|line| line.to_vec()).collect(), holes: holes.into() }
    }

    /// What comes from `next` on, in ranges of `range` bytes, and how it ends.
    fn read(object: &[u8], next: u64, range: usize) -> (Seen, Result<u64, Flaw>) {
        let mut settings = LineSettings::default();
        settings.max_line_bytes = LIMIT;
        let head = &object[..object.len().min(HEAD_BYTES)];
        let mut text = Text::new(head, object.len() as u64, next, settings).unwrap();
        let mut ranges = object[text.first_byte() as usize..].chunks(range);
        let (mut input, mut seen) = (&[][..], Seen::default());
        loop {
            assert!(text.buffer.capacity() <= 2 * LIMIT);
            match text.step(&mut input, ranges.len() == 0) {
                Ok(Step::Lines { chunk, next, is_end }) => {
                    seen.lines.extend(chunk.iter().map(|line| line.value().unwrap().to_vec()));
                    if is_end {
                        return (seen, Ok(next));
                    }
                }
                Ok(Step::Hole(hole)) => seen.holes.push((hole.start, hole.end)),
                Ok(Step::Hungry) => input = ranges.next().unwrap(),
                Ok(Step::Busy) => {}
                Err(flaw) => return (seen, Err(flaw)),
            }
        }
    }

    fn count(object: &[u8], next: u64, range: usize) -> (usize, Result<u64, Flaw>) {
        let (seen, end) = read(object, next, range);
        (seen.lines.len(), end)
    }

    #[test]
    fn every_line_comes_from_any_start_however_the_bytes_arrive() {
        let text = ["1234\n".repeat(120_000), "x".repeat(600_000), "\nlast".into()].concat();
        let (text, end) = (text.as_bytes(), text.len() as u64);
        let parts = [&text[15..400_000], &text[400_000..700_000], &text[700_000..], &text[..15]];
        let streams = [3, 0, 1, 2].map(|kind| pack(kind, parts[kind])).join(&[0; 9][..]);
        for (object, range) in
            [(text, 1000), (text, CHUNK_BYTES), (&streams, 7), (&streams, 1 << 22)]
        {
            for (next, lines) in [(0, 120_002), (5, 120_001), (600_000, 2), (end - 4, 1), (end, 0)]
            {
                assert_eq!(count(object, next, range), (lines, Ok(end)));
            }
            for next in [end + 1, u64::MAX] {
                assert_eq!(count(object, next, range), (0, Err(Flaw::Beyond(end))));
            }
        }
    }

    #[test]
    fn the_whole_lines_before_a_flaw_come_and_no_part_of_one() {
        for whole in (0..4).map(|kind| pack(kind, b"a\nb\nhalf")) {
            for object in [&whole[..whole.len() - 3], &[&whole[..], b"junk"].concat()] {
                assert!(matches!(count(object, 0, 5), (2, Err(Flaw::Unreadable(_)))));
            }
        }
        let long = [&b"a\n"[..], &vec![b'x'; 3 * LIMIT]].concat();
        for object in [pack(1, &long), long] {
            assert!(matches!(count(&object, 0, 4096), (1, Err(Flaw::TooLong(_)))));
        }
    }

    #[test]
    fn an_object_that_is_only_the_start_of_a_magic_is_text() {
        assert_eq!(read(b"BZh", 0, 9), (seen(&[b"BZh"], &[]), Ok(3)));
    }

    #[test]
    fn a_hole_ends_its_line_and_is_reported_only_between_texts() {
        for length in [HOLE_BYTES, CHUNK_BYTES - 2, 3 * LIMIT] {
            let (zeros, length) = (vec![0; length], length as u64);
            let text = [&zeros[..], b"a\nb", &zeros, b"c", &zeros].concat();
            let expected = seen(&[b"a", b"b", b"c"], &[(length + 3, 2 * length + 3)]);
            for object in [&text, &pack(1, &text)] {
                let (seen, end) = read(object, 0, 100_000);
                assert_eq!((&seen, end), (&expected, Ok(text.len() as u64)));
            }
        }
        let short = [&[0; HOLE_BYTES - 1][..], b"a", &[0; HOLE_BYTES - 1]].concat();
        assert_eq!(read(&short, 0, 100).0, seen(&[&short], &[]));
    }

    #[test]
    fn a_start_within_a_hole_gives_none_of_its_zeros_and_no_second_report() {
        let text = [&b"a\n"[..], &[0; 600], b"b\n"].concat();
        for object in [&text, &pack(0, &text)] {
            assert_eq!(read(object, 2, 100).0, seen(&[b"b"], &[(2, 602)]));
            for next in [3, 300, 601, 602] {
                assert_eq!(read(object, next, 100).0, seen(&[b"b"], &[]));
            }
        }
    }

    #[test]
    fn a_hole_takes_no_zero_from_a_character_of_utf16() {
        let (little, big) = ([b"\xff\xfea\0", b"\0\x01\n\0"], [b"\xfe\xff\0a", b"\x01\0\0\n"]);
        for [before, after] in [little, big] {
            let text = [&before[..], &[0; 512], after].concat();
            for next in [0, 4] {
                let lines = &["a", "Ā"].map(str::as_bytes)[next as usize / 4..];
                assert_eq!(read(&text, next, 7).0, seen(lines, &[(4, 516)]));
            }
        }
    }

    #[test]
    fn the_start_of_a_hole_does_not_make_the_line_before_it_too_long() {
        // The buffer has doubled to the limit, and ends within the first zeros.
        let text = [vec![b'x'; LIMIT - 100], vec![0; 600], vec![b'y']].concat();
        let mut settings = LineSettings::default();
        settings.max_line_bytes = LIMIT - 100;
        let (mut object, mut input) = (Text::new(&text, 0, 0, settings).unwrap(), &text[..]);
        while !matches!(object.step(&mut input, true).unwrap(), Step::Hole(_)) {}
    }

    #[test]
    fn any_bytes_come_to_an_end() {
        for seed in 0..400 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut object = pack(rng.usize(..4), b"a\nb\n");
            object.truncate(rng.usize(..90));
            for _ in 0..rng.u8(..5) {
                object.extend(vec![rng.choice(*b"\0\0\n\xff").unwrap(); rng.usize(..700)]);
            }
            assert!(count(&object, rng.u64(..700), 30).0 <= object.len());
        }
    }
}
