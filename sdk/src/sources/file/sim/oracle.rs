//! What a user expects of one log. It knows every line, and nothing of how the source works.
//!
//! - No line comes twice, or before one that was written earlier.
//! - Once the reader has nothing left to do, it has given every line that is on disk within reach,
//!   or in a file that it had the chance to hold open.
//! - Each other line lies in a recorded gap, or in a case that the manual lists as unknowable.
//! - Each gap has a cause.

use std::collections::BTreeSet;

use super::history::{Naming, Writer};
use super::ledger::{Generation, Ledger, Line, SAME_LINE, number_of};

pub(super) type Check = Result<(), String>;

impl Ledger {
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
            // Excused: with a long header and an unrelated name, an older file looks just like the
            // split's own.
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
            // Order is not checked for unrelated names and backups, as only file times could give
            // it.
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
            || self.generations[..line.generation]
                .iter()
                .any(|g| g.lines == 0 && headers > line.headers_before)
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

    /// Whether the reader may take a short copy for a new file. If no split has the original yet,
    /// only times of birth could tell the two from files that are merely alike.
    fn may_take_a_copy_for_new(&self) -> bool {
        self.habits.copies && self.was_blind && self.lacks_births
    }

    /// How many rotations there have been since the reader last came to rest.
    fn rotations(&self) -> usize {
        self.generations.iter().filter(|generation| !generation.is_done).count() - 1
    }

    /// Checks the log once the reader has come to rest. `reachable` has the lines that are on disk
    /// within its reach, or in files that it could have held open. `on_disk` has those in any named
    /// file.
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
        // A file that is cut back counts as a new one. If it is then moved out of sight it belongs
        // to no log, and a copy of it may pass for a copy that stopped short, with a possible gap.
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
        // Headers and identical lines have no numbers, so `missing` can't show their loss.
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
        let lacks_witness = left.len() < 2
            || has_empty
            || self.has_look_alike_inodes
            || !self.habits.is_traceable();
        let leaves_nothing = !self.habits.is_traceable() || self.habits.keeps == 0;
        line.is_optional || line.is_torn
            // Written and removed between two looks.
            || line.is_removed
            // Written to a rotated file, which was gone before the next look.
            || line.is_late
            // Both replaced by a copy and rotated, with no look in between.
            || (self.was_mirrored && (left.is_empty() || self.was_blind))
            // A file with no more than its header, and no rotated file to show how many followed.
            || (follows_bare && lacks_witness)
            // Whole generations that came and went between two looks, and left nothing in sight.
            || (leaves_nothing && (self.was_blind || self.was_mirrored || self.habits.copies))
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
        // The start of a torn line is in the copy, and its end was lost in the truncation.
        let has_lost_an_end = self.habits.copies && self.torn > 0;
        has_seen_loss
            || has_lost_an_end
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
