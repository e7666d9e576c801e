//! All that has happened to one log, as its programs and the reader tell it. `oracle` judges by it.

use super::history::Habits;

pub(super) const SAME_LINE: &[u8] = b"= same line\n";

pub(super) struct Line {
    pub generation: usize,
    /// How many headers, and how many identical lines, come between the line before and this one.
    pub headers_before: usize,
    pub same_before: usize,
    /// The split that it was last given by.
    pub given_by: Option<String>,
    /// It was given before a reset.
    pub is_optional: bool,
    /// It was rotated before the first start, to a name that the glob does not match.
    pub is_unwanted: bool,
    /// Its file was cut back to a prefix that holds it, which makes that another file.
    pub may_repeat: bool,
    pub is_torn: bool,
    /// It was written to a file that was rotated already.
    pub is_late: bool,
    /// No file kept it: it was cut off, or written between a copy and its truncation.
    pub is_removed: bool,
    /// The reader has made a call since it was written.
    pub may_be_seen: bool,
    pub is_accounted_for: bool,
}

#[derive(Default)]
pub(super) struct Generation {
    pub lines: usize,
    /// The reader has made a call while this generation had at most one numbered line.
    pub was_seen_bare: bool,
    /// The reader has come to rest since this generation was rotated.
    pub is_done: bool,
    pub began_with_cut: bool,
}

pub(super) struct Ledger {
    pub name: char,
    pub habits: Habits,
    pub header_lines: usize,
    pub lines: Vec<Line>,
    pub generations: Vec<Generation>,
    /// Counts of headers and of identical lines: written since the last numbered line, and given
    /// since the last numbered line that was given.
    pub written: [usize; 2],
    pub given: [usize; 2],
    pub last_given: Option<usize>,
    /// How many lines had been written when the last copy ended.
    pub copied: usize,
    pub unseen: usize,
    pub torn: usize,
    pub was_reset: bool,
    pub has_given_backup: bool,
    /// A gap was recorded since the last line that was given.
    pub follows_gap: bool,
    /// The reader has made a call since the last rotation, and so may have seen the next file.
    pub has_seen_next: bool,
    pub has_others: bool,
    /// Inodes are reused, and have no times of birth.
    pub has_look_alike_inodes: bool,
    /// Times of birth are missing, or the clock has been set back.
    pub lacks_births: bool,
    /// This field and those below it count from when the reader last came to rest.
    pub gaps: usize,
    pub expiries: usize,
    pub holes: usize,
    pub was_cut: bool,
    pub was_mirrored: bool,
    pub was_blind: bool,
    /// The log was rotated again and again in the midst of looks, so no look saw its names at rest.
    pub was_overrun: bool,
    pub rotations_unseen: usize,
}

/// The log and the number of a line that has one.
pub(super) fn number_of(line: &[u8]) -> Option<(usize, usize)> {
    let start = line.iter().position(|byte| *byte != 0)?;
    let [log @ b'a'..=b'z', digits @ .., b' '] = line.get(start..start + 7)? else { return None };
    Some((usize::from(log - b'a'), str::from_utf8(digits).ok()?.parse().ok()?))
}

fn numbers_in(text: &[u8]) -> impl Iterator<Item = usize> {
    text.split(|byte| *byte == b'\n').filter_map(|line| Some(number_of(line)?.1))
}

/// What the log's programs do.
impl Ledger {
    pub fn new(name: char, habits: Habits, header_lines: usize) -> Self {
        Self {
            name,
            habits,
            header_lines,
            lines: Vec::new(),
            generations: vec![Generation::default()],
            written: [0; 2],
            given: [0; 2],
            last_given: None,
            copied: usize::MAX,
            unseen: 0,
            torn: 0,
            was_reset: false,
            has_given_backup: false,
            follows_gap: false,
            has_seen_next: false,
            has_others: header_lines > 0,
            has_look_alike_inodes: false,
            lacks_births: false,
            gaps: 0,
            expiries: 0,
            holes: 0,
            was_cut: false,
            was_mirrored: false,
            was_blind: false,
            was_overrun: false,
            rotations_unseen: 0,
        }
    }

    pub fn text_of(&self, number: usize) -> Vec<u8> {
        let mut text = format!("{}{number:05} ", self.name).into_bytes();
        let seed = number * 2 + self.name as usize % 2;
        let filler: [u8; 84] =
            std::array::from_fn(|at| b"._-~"[(at * at / 7 + (seed >> (at % 12))) % 4]);
        text.extend(filler.repeat(self.habits.line_bytes / 84 + 1));
        text.truncate(self.habits.line_bytes - 1);
        text
    }

    pub fn new_line(&mut self, is_late: bool) -> Vec<u8> {
        let [headers_before, same_before] = std::mem::take(&mut self.written);
        self.generations.last_mut().unwrap().lines += 1;
        self.lines.push(Line {
            generation: self.generations.len() - 1,
            headers_before,
            same_before,
            given_by: None,
            is_optional: false,
            is_unwanted: false,
            may_repeat: false,
            is_torn: false,
            is_late,
            is_removed: false,
            may_be_seen: false,
            is_accounted_for: false,
        });
        [self.text_of(self.lines.len() - 1), vec![b'\n']].concat()
    }

    pub fn same_line(&mut self) -> &'static [u8] {
        self.written[1] += 1;
        self.has_others = true;
        SAME_LINE
    }

    pub fn note_header(&mut self) {
        self.written[0] += self.header_lines;
    }

    pub fn tear_last_line(&mut self) {
        self.lines.last_mut().unwrap().is_torn = true;
        self.torn += 1;
    }

    pub fn withdraw_last_line(&mut self) {
        self.lines.last_mut().unwrap().is_removed = true;
    }

    pub fn note_hole(&mut self) {
        self.holes += 1;
    }

    pub fn note_cut(&mut self, kept: &[u8]) {
        let generation = self.generations.len() - 1;
        let own = self.lines.iter_mut().filter(|line| line.generation == generation);
        own.for_each(|line| line.is_removed = true);
        self.generations.push(Generation { began_with_cut: true, ..Generation::default() });
        for number in numbers_in(kept) {
            let line = &mut self.lines[number];
            (line.is_removed, line.may_repeat, line.generation) = (false, true, generation + 1);
            self.generations[generation + 1].lines += 1;
        }
        self.was_cut = true;
    }

    pub fn note_power_cut(&mut self, lost: &[u8]) {
        numbers_in(lost).for_each(|number| self.lines[number].is_removed = true);
        // Identical lines and holes may have gone too.
        self.lines.last_mut().into_iter().for_each(|line| line.is_torn = true);
    }

    /// A short file that is both replaced and copied can't be put in order if no look came between,
    /// nor told from its copy with no times of birth.
    pub fn may_mirror(&self, has_births: bool) -> bool {
        self.habits.is_traceable()
            && !(self.habits.copies && (self.rotations_unseen > 0 || !has_births))
    }

    pub fn note_mirror(&mut self) {
        self.was_mirrored = true;
    }

    pub fn note_copy(&mut self) {
        self.copied = self.lines.len();
    }

    pub fn note_rotation(&mut self) {
        self.has_seen_next = false;
        let copied = std::mem::replace(&mut self.copied, usize::MAX).min(self.lines.len());
        self.lines[copied..].iter_mut().for_each(|line| line.is_removed = true);
    }

    pub fn note_start_of_rotation(&mut self) {
        self.rotations_unseen += 1;
        self.was_blind |= self.rotations_unseen > 1;
        self.was_overrun |= self.rotations_unseen > 2 && self.has_seen_next;
    }

    pub fn was_mirrored(&self) -> bool {
        self.was_mirrored
    }

    pub fn begin_generation(&mut self) {
        self.generations
            .push(Generation { was_seen_bare: self.has_seen_next, ..Generation::default() });
    }
}

/// What the reader does.
impl Ledger {
    /// `matched` has the numbers of the lines in the files that the glob matches at the first
    /// start.
    pub fn note_first_start(&mut self, matched: &[usize]) {
        for (number, line) in self.lines.iter_mut().enumerate() {
            line.is_unwanted = !matched.contains(&number);
        }
        (self.was_blind, self.rotations_unseen) = (false, 0);
        self.generations.iter_mut().rev().skip(1).for_each(|generation| generation.is_done = true);
    }

    pub fn note_call(&mut self) {
        self.has_seen_next = true;
        let generation = self.generations.last_mut().unwrap();
        generation.was_seen_bare |= generation.lines <= 1;
        self.lines[self.unseen..].iter_mut().for_each(|line| line.may_be_seen = true);
        self.unseen = self.lines.len();
    }

    /// A whole look has passed with no name changing.
    pub fn note_calm_look(&mut self, is_rotating: bool) {
        self.rotations_unseen = usize::from(is_rotating);
    }

    /// The reader can't hold every file open: it is down, or lacks descriptors.
    pub fn note_blindness(&mut self) {
        self.was_blind = true;
    }

    pub fn note_reset(&mut self, split: &str) {
        for line in self.lines.iter_mut().filter(|line| line.given_by.as_deref() == Some(split)) {
            (line.given_by, line.is_optional, line.is_accounted_for) = (None, true, false);
            self.generations[line.generation].is_done = false;
        }
        self.was_reset = true;
        self.holes *= 2;
    }

    pub fn note_gap(&mut self, is_expiry: bool) {
        self.follows_gap = true;
        *(if is_expiry { &mut self.expiries } else { &mut self.gaps }) += 1;
    }
}
