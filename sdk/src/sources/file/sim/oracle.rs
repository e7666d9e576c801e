//! What a user expects of one log. It knows every line, and nothing of how the source works.
//!
//! - No line comes twice, or before one that was written earlier.
//! - Once the reader has nothing left to do, it has given every line that is on disk within reach,
//!   or in a file that it had the chance to hold open.
//! - Each other line lies in a recorded gap, or in a case that the manual lists as unknowable.
//! - Each gap has a cause.

use std::collections::BTreeSet;

use super::history::{Habits, Naming, Writer};

pub(super) const SAME_LINE: &[u8] = b"= same line\n";

pub(super) type Check = Result<(), String>;

struct Line {
    generation: usize,
    /// How many headers, and how many identical lines, come between the line before and this one.
    headers_before: usize,
    same_before: usize,
    /// The split that it was last given by.
    given_by: Option<String>,
    /// It was given before a reset.
    is_optional: bool,
    /// It was rotated before the first start, to a name that the glob does not match.
    is_unwanted: bool,
    /// Its file was cut back to a prefix that holds it, which makes that another file.
    may_repeat: bool,
    is_torn: bool,
    /// It was written to a file that was rotated already.
    is_late: bool,
    /// No file kept it: it was cut off, or written between a copy and its truncation.
    is_removed: bool,
    /// The reader has made a call since it was written.
    may_be_seen: bool,
    is_accounted_for: bool,
}

#[derive(Default)]
struct Generation {
    lines: usize,
    /// The reader has made a call while it had no line of its own.
    was_seen_bare: bool,
    /// The reader has come to rest since it was rotated.
    is_done: bool,
    began_with_cut: bool,
}

pub(super) struct Ledger {
    name: char,
    habits: Habits,
    header_lines: usize,
    lines: Vec<Line>,
    generations: Vec<Generation>,
    /// What was written since the last line of its own, and what was given since the last one given.
    written: [usize; 2],
    given: [usize; 2],
    last_given: Option<usize>,
    /// Where the last copy ended.
    copied: usize,
    unseen: usize,
    torn: usize,
    was_reset: bool,
    has_given_backup: bool,
    /// A gap was recorded since the last line that was given.
    follows_gap: bool,
    /// The reader has made a call since the last rotation, and so may have seen the next file.
    has_seen_next: bool,
    has_others: bool,
    /// Inodes are reused, and have no times of birth.
    pub has_look_alike_inodes: bool,
    /// Times of birth are missing, or the clock has been set back.
    pub lacks_births: bool,
    /// These are all since the reader last came to rest.
    gaps: usize,
    expiries: usize,
    holes: usize,
    was_cut: bool,
    was_mirrored: bool,
    was_blind: bool,
    /// It was rotated again and again in the midst of looks, so that none saw its names at rest.
    was_overrun: bool,
    rotations_unseen: usize,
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

    fn text_of(&self, number: usize) -> Vec<u8> {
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
    /// `matched` is the text of the files that the glob matches at the first start.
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

    pub fn give(&mut self, split: &str, record: &[u8]) -> Check {
        let is_backup = split.contains('~') || split.contains(".log.tmp");
        self.has_given_backup |= is_backup;
        let shown = || record[..record.len().min(30)].escape_ascii().to_string();
        // A run of zeros that is too short for a hole is a part of its line.
        let start = record.iter().position(|byte| *byte != 0).unwrap_or(0);
        let text =
            &record[start..record.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1)];
        let Some((_, number)) = number_of(record) else {
            match text {
                [b'#', ..] if text.len() == 99 => self.given[0] += 1,
                _ if text == &SAME_LINE[..SAME_LINE.len() - 1] => self.given[1] += 1,
                // The rest of a line that a truncation cut in two.
                _ if self.torn > 0 && text.iter().all(|byte| b"._-~".contains(byte)) => {}
                _ => return Err(format!("{split} gave \"{}\", which nobody wrote", shown())),
            }
            return Ok(());
        };
        let whole = self.text_of(number);
        let generation = self.lines.get(number).ok_or("a line from the future")?.generation;

        let bytes =
            self.generations[generation].lines * self.habits.line_bytes + self.header_lines * 100;
        let may_be_two_files = self.may_take_a_copy_for_new() && bytes < 4096;
        let line = &mut self.lines[number];
        if text != whole && !(line.is_torn && whole.starts_with(text)) {
            return Err(format!("{split} gave only a part of line {number}: \"{}\"", shown()));
        }
        match line.given_by.replace(split.into()) {
            _ if line.may_repeat || line.is_optional => return Ok(()),
            Some(_) if may_be_two_files => return Ok(()),
            Some(earlier) => {
                return Err(format!("line {number} is repeated: {earlier}, then {split}"));
            }
            // A long header and an unrelated name are all that the split's own file would show.
            None if line.is_unwanted
                && self.was_blind
                && self.header_lines > 40
                && self.habits.naming == Naming::Unrelated =>
            {
                return Ok(());
            }
            None if line.is_unwanted => {
                return Err(format!(
                    "line {number} is from before the first start, and not matched"
                ));
            }
            // Only times could order these.
            None if self.habits.naming == Naming::Unrelated || is_backup => {
                return Ok(());
            }
            None => {}
        }
        let (given, last) = (std::mem::take(&mut self.given), self.last_given.replace(number));
        let follows_gap = std::mem::take(&mut self.follows_gap)
            || (self.was_blind && self.rotations() > self.habits.keeps);
        match last {
            Some(last) if last > number && !self.has_no_order(last) => {
                Err(format!("line {number} came after line {last}"))
            }
            Some(last) if last + 1 == number => self.check_between(number, given, follows_gap),
            _ => Ok(()),
        }
    }

    /// Only births could tell a short file that no split has, beside its copy, from two that are alike.
    fn may_take_a_copy_for_new(&self) -> bool {
        self.habits.copies && self.was_blind && self.lacks_births
    }

    /// How many there have been since the reader last came to rest.
    fn rotations(&self) -> usize {
        self.generations.iter().filter(|generation| !generation.is_done).count() - 1
    }

    /// Whether nothing on disk says that a line which came early is later than the ones that follow.
    fn has_no_order(&self, early: usize) -> bool {
        let rotations = self.rotations();
        // It went into a file that was deleted once it was packed, and so has no name to go by.
        let is_nameless = self.lines[early].is_late
            && self.habits.packing.is_some_and(|packing| !packing.is_delayed);
        ((self.was_cut || self.was_blind) && self.was_mirrored)
            || (self.was_overrun && rotations > self.habits.keeps)
            || (self.was_blind && (is_nameless || (self.has_look_alike_inodes && rotations > 2)))
    }

    /// Checks the headers and the identical lines that came between a line and the one before it.
    fn check_between(
        &self,
        number: usize,
        [headers, same]: [usize; 2],
        follows_gap: bool,
    ) -> Check {
        let (before, line) = (&self.lines[number - 1], &self.lines[number]);
        let generations =
            &self.generations[before.generation.min(line.generation)..=line.generation];
        let is_unsure = self.was_reset
            || (self.may_take_a_copy_for_new()
                && headers >= line.headers_before
                && same >= line.same_before)
            || (follows_gap && same <= line.same_before && headers <= line.headers_before)
            || self.has_given_backup
            || before.is_torn
            || before.is_removed
            || before.is_late
            || before.may_repeat;
        // A header alone can't be told from the next file's.
        let has_bare = generations.len() > 2
            || self.generations[..line.generation].iter().any(|g| !g.is_done && g.lines == 0)
            || generations.iter().any(|generation| generation.was_seen_bare);
        if !is_unsure && (same != line.same_before || (headers != line.headers_before && !has_bare))
        {
            let expected = [line.headers_before, line.same_before];
            return Err(format!(
                "{:?} headers and same lines before line {number}, not {expected:?}",
                [headers, same]
            ));
        }
        Ok(())
    }

    /// The reader has come to rest. These are the lines that are on disk within its reach, or in files
    /// that it could have held open, and those that are anywhere.
    pub fn check_at_rest(
        &mut self,
        reachable: &[usize],
        on_disk: &[usize],
        is_mid_line: bool,
    ) -> Check {
        if self.habits.writer == Writer::Heartbeat && !self.was_reset && self.given != self.written
        {
            return Err(format!("{} heartbeats of {}", self.given[1], self.written[1]));
        }
        let is_missing =
            |line: &Line| line.given_by.is_none() && !line.is_accounted_for && !line.is_unwanted;

        let missing = |at: &usize| is_missing(&self.lines[*at]);
        let missing =
            Vec::from_iter((0..self.lines.len() - usize::from(is_mid_line)).filter(missing));
        // Nothing says that a file of an unrelated name is finished, so its half line is held.
        let is_held = |number: &usize| {
            self.lines[*number].is_torn
                && (self.habits.naming == Naming::Unrelated
                    || (self.habits.copies && self.was_blind && !on_disk.contains(number)))
        };
        // A file that is cut back is another one. It is no log's if it is then moved out of sight, and
        // a copy of it may pass for one that stopped short, with a possible gap.
        let is_another = |number: &usize| {
            self.generations[self.lines[*number].generation].began_with_cut
                && (!self.habits.is_traceable()
                    || ((self.habits.copies || self.habits.packing.is_some()) && self.gaps > 0))
        };
        if let Some(number) = missing
            .iter()
            .find(|number| reachable.contains(number) && !is_held(number) && !is_another(number))
        {
            return Err(format!("line {number} is lost, though it was within reach"));
        }
        let silent = missing.iter().find(|number| !self.is_unknowable(**number, on_disk));
        if let Some(number) = silent.filter(|_| self.gaps + self.expiries == 0) {
            return Err(format!("line {number} is lost, and no gap is recorded"));
        }
        // Headers and identical lines have no numbers to be missed by.
        let may_have_lost_others =
            self.was_cut || ((self.has_others || self.torn > 0) && self.has_lost_a_file(on_disk));
        if self.expiries > 0
            && !self.was_reset
            && !may_have_lost_others
            && !self.may_take_a_copy_for_new()
            && !missing.iter().any(|number| self.lines[*number].may_be_seen)
        {
            return Err("an expiry, though no line that was seen is lost".into());
        }
        if self.gaps > self.holes && !self.has_cause_for_gap(&missing, on_disk) {
            return Err("a possible gap with no cause".into());
        }
        missing.into_iter().for_each(|number| self.lines[number].is_accounted_for = true);
        self.generations.iter_mut().rev().skip(1).for_each(|generation| generation.is_done = true);
        (
            self.gaps,
            self.expiries,
            self.was_cut,
            self.was_mirrored,
            self.was_blind,
            self.was_overrun,
        ) = Default::default();
        Ok(())
    }

    /// The manual's list of what no reader could know.
    fn is_unknowable(&self, number: usize, on_disk: &[usize]) -> bool {
        let line = &self.lines[number];

        let was_bare = |generation: &Generation| !generation.is_done && generation.was_seen_bare;
        let follows_bare = self.generations[..=line.generation].iter().any(was_bare);
        let left = on_disk.iter().map(|number| self.lines[*number].generation);
        let left = BTreeSet::from_iter(
            left.filter(|at| *at > line.generation && at + 1 < self.generations.len()),
        );
        let is_kept = |at: usize| {
            self.lines.iter().any(|line| line.generation == at && !line.is_late && !line.is_removed)
        };
        let has_empty = !(line.generation + 1..self.generations.len() - 1).all(is_kept);
        line.is_optional || line.is_torn
            // Written and removed between two looks.
            || line.is_removed
            // Written to a rotated file, which was gone before the next look.
            || line.is_late
            // A file with no more than its header, and no rotated file left to show how many followed.
            || (self.was_mirrored && (left.is_empty() || self.was_blind)) || (follows_bare && (left.len() < 2 || has_empty || self.has_look_alike_inodes || !self.habits.is_traceable()))
            // Whole generations that came and went between two looks, and left nothing in sight.
            || (!self.habits.is_traceable() || self.habits.keeps == 0) && (self.was_blind || self.was_mirrored || self.habits.copies)
    }

    fn has_lost_a_file(&self, on_disk: &[usize]) -> bool {
        let is_gone = |(at, generation): (usize, &Generation)| {
            let is_left = on_disk.iter().any(|number| self.lines[*number].generation == at);
            !(generation.is_done || is_left && self.habits.is_traceable())
        };
        self.generations.iter().enumerate().rev().skip(1).any(is_gone)
    }

    fn has_cause_for_gap(&self, missing: &[usize], on_disk: &[usize]) -> bool {
        let rotated = &self.generations[..self.generations.len() - 1];
        let has_lost_a_file = self.has_lost_a_file(on_disk);
        let has_bare =
            rotated.iter().any(|generation| !generation.is_done && generation.was_seen_bare);
        let has_seen_loss = missing.iter().any(|number| self.lines[*number].may_be_seen);
        // Any file that was written meanwhile may be a generation with an unrelated name.
        let is_unrelated = self.habits.naming == Naming::Unrelated
            && rotated.iter().any(|generation| !generation.is_done);
        has_seen_loss
            || is_unrelated
            || self.was_cut
            || ((has_lost_a_file || has_bare) && self.habits.keeps <= 1)
            || (has_lost_a_file && (!self.habits.creates || self.habits.copies))
            || (self.was_blind && self.was_mirrored)
            || (self.was_blind
                && (has_lost_a_file
                    || has_bare
                    || self.has_look_alike_inodes
                    || !self.habits.is_traceable()))
    }
}
