//! Acting on a look's verdicts, for the logs whose names and bytes did not change under the look.

use std::sync::Arc;

use super::consulting::Findings;
use super::listing::coverage;
use super::looking::COPY_WAIT;
use super::track::{FilePlace, Key, Limit, Search, State, Track, is_unpacked};
use super::{Effect, FeedEffect, Tracker};
use crate::sources::file::disk::Disk;
use crate::sources::file::inquiry::Inquiry;
use crate::sources::file::mark::{FileMark, Identity, MOST_DIGESTS, Older};
use crate::sources::file::matcher::{Evidence, FileVerdict, Newcomer, Sighting, Standing};
use crate::sources::file::name::Role;
use crate::sources::file::print::Print;
use crate::sources::file::sample::Sample;
use crate::sources::file::scan::Scan;
use crate::sources::file::{Now, Set};

/// While other names change, a file must be missed by this many looks in a row to count as gone.
const MOST_MISSES: u8 = 3;
const GENERATION_STEP: u64 = 256;

impl<D: Disk> Tracker<D> {
    /// `is_whole` says that the look was at everything.
    pub(super) fn apply(
        &mut self,
        found: &mut Findings,
        scan: &Scan<'_, D>,
        is_whole: bool,
        now: Now,
    ) {
        for at in 0..found.keys.len() {
            let log = found.subjects[at].0;
            found.is_unsettled[log] |= !found.is_unsettled[log] && self.must_wait(found, at, now);
        }
        for Newcomer { file, .. } in &found.outcome.newcomers {
            let sighting = &found.files[*file];
            let has_text =
                sighting.content.is_some_and(|content| !content.is_packed && !content.is_empty);
            let is_its_twin =
                |other: &Sighting| other.is_named && *other.entry.path == *sighting.entry.stem();
            let is_half_made = found.packing.contains(file)
                && sighting.entry.has_packed_name()
                && found.files.iter().any(is_its_twin);
            found.is_unsettled[sighting.log] |=
                is_half_made || (has_text && found.is_being_packed(*file));
        }
        // A bounded run reads each log as far as its first settled look saw it go.
        let is_open = |(log, _): &(Arc<_>, _)| {
            !self.is_bounded() || self.awaited.as_ref().is_none_or(|logs| logs.contains(log))
        };
        let is_open = Vec::from_iter(found.logs.iter().map(is_open));
        let mut placed = Vec::new();
        for (at, key) in found.keys.iter().enumerate() {
            let log = found.subjects[at].0;
            if !found.is_unsettled[log] {
                self.place(found, at, scan, now);
                placed.push((*key, log));
            }
        }
        for newcomer in &found.outcome.newcomers {
            let log = found.files[newcomer.file].log;
            if !found.is_unsettled[log] && is_open[log] {
                placed.push((self.admit(found, newcomer, now), log));
            }
        }
        placed.retain(|(_, log)| is_open[*log]);
        placed.sort_unstable();
        placed.dedup();
        let (has_delays, awaited) = self.set_limits(&placed, found, now);
        let is_provisional =
            |at: &usize| found.files[*at].content.is_some_and(|content| content.is_being_packed);
        self.is_undecided = has_delays
            || found.outcome.copies.values().flatten().any(is_provisional)
            || found.is_unsettled.contains(&true);
        if is_whole {
            let moving = found.logs.iter().zip(&found.is_unsettled).filter(|(_, moves)| **moves);
            self.moving = moving.map(|((log, _), _)| log.clone()).collect();
            let awaited = found.logs.iter().zip(awaited).filter(|(_, is_awaited)| *is_awaited);
            let mut awaited = Set::from_iter(awaited.map(|((log, _), _)| log.clone()));
            awaited.retain(|log| self.awaited.as_ref().is_none_or(|before| before.contains(log)));
            self.awaited = Some(awaited);
            self.note_troubles(found, scan);
            self.keep_files(found, now);
        }
        if self.run.is_some() && self.tracks.values().any(|track| track.id.is_none()) {
            self.relist(false, now.steady);
        }
    }

    /// Whether a verdict is too early, as a further search or a little time may change it.
    fn must_wait(&mut self, found: &Findings, at: usize, now: Now) -> bool {
        let (verdict, own) = (found.outcome.verdicts[at].0, found.subjects[at].1);
        let Some(track) = self.tracks.get_mut(&found.keys[at]) else { return false };
        let file = |at: usize| &self.table.files[&found.ids[at]];
        let has_no_file = verdict == FileVerdict::Nowhere;
        if let Some(unmoved) = track.unmoved.take_if(|_| has_no_file) {
            track.mark.identity = *unmoved;
            (track.is_selected, track.follows_log) = coverage(&self.selection, &track.mark);
            track.search = Search::Wanted;
            return track.standing() != Standing::Lost;
        }
        if track.standing() == Standing::Lost {
            return false;
        }
        let is_doubtful = match verdict {
            FileVerdict::Nowhere | FileVerdict::Short(_) => true,
            FileVerdict::In(at) if !found.files[at].is_named => true,
            FileVerdict::In(at) => {
                let (known, entry) = (&track.mark.identity, &found.files[at].entry);
                // Other generations may have come during the stop, under any name.
                let has_left = track.place == FilePlace::Unknown
                    && known.path == known.log
                    && (entry.path != known.path || (entry.matched.is_none() && track.is_selected));
                has_left || (own != Some(at) && entry.name.role == Role::Backup)
            }
            _ => false,
        };
        let is_deleted = own.is_some_and(|own| file(own).stamp.is_deleted);
        if is_doubtful && !is_deleted && track.search == Search::NotYet {
            track.search = Search::Wanted;
            return true;
        }
        let is_missed = has_no_file && found.has_moves && !is_deleted && track.misses < MOST_MISSES;
        track.misses = if is_missed { track.misses + 1 } else { 0 };

        let (mark, wait) = (&track.mark, self.settings.rotation_wait);
        let is_recent = |at: usize, wait| file(at).quiet_for(now.steady) < wait;
        // A file that is being overwritten with a copy of itself is first empty, and then short
        // with the same head.
        let may_be_refilled = |at: &usize| {
            let is_part = |sample: &Sample| {
                // Programs write whole blocks, which may end within the lines of the head.
                let is_mid_line =
                    sample.size.is_multiple_of(4096) && sample.tail.lines.end() < sample.size;
                let has_head = sample.head == mark.identity.head || is_mid_line;
                sample.head.is_empty()
                    || (has_head && sample.size < mark.read_end().max(mark.seen.end()))
            };
            !mark.is_blank()
                && is_recent(*at, COPY_WAIT.min(wait))
                && file(*at).sample().is_some_and(is_part)
        };
        let current = found.outcome.current[found.subjects[at].0];
        let is_in_backup = verdict
            .file()
            .is_some_and(|at| own != Some(at) && found.files[at].entry.name.role == Role::Backup);
        let is_refilling = (has_no_file || is_in_backup)
            && mark.identity.path == mark.identity.log
            && current.as_ref().is_some_and(may_be_refilled);
        let since = is_refilling.then(|| track.awaited_since.unwrap_or(now.steady));
        track.awaited_since = since;

        let has_grown = verdict.file().and_then(|at| file(at).sample()).is_some_and(|sample| {
            !sample.is_packed && sample.tail.text.end() > track.limit.end.max(mark.offset)
        });

        is_missed
            || since.is_some_and(|since| now.steady < since + wait)
            || (has_grown && verdict.file().is_some_and(|at| found.is_being_packed(at)))
    }

    fn place(&mut self, found: &Findings, at: usize, scan: &Scan<'_, D>, now: Now) {
        let (key, (verdict, gap)) = (found.keys[at], found.outcome.verdicts[at]);
        let Some(track) = self.tracks.get_mut(&key) else { return };
        if track.standing() == Standing::Lost {
            track.search = Search::NotYet;
            return;
        }
        let was_held = track.place == FilePlace::Unreadable;
        track.unmoved = None;
        if track.search == Search::Wanted {
            track.search = Search::Done;
        }
        track.mark.gap = track.mark.gap.or(gap);
        track.is_told &= gap.is_none();
        let (log, own, _) = found.subjects[at];
        let own = own.map(|own| &found.files[own]);
        match verdict {
            FileVerdict::In(file) => self.settle((key, log), found, file, false, now),
            FileVerdict::Short(file) => self.settle((key, log), found, file, true, now),
            FileVerdict::Parked(file) => {
                (track.place, track.file) = (FilePlace::Parked, Some(found.ids[file]))
            }
            FileVerdict::Unreadable(file) => {
                track.place = FilePlace::Unreadable;
                self.troubles.refused.push(found.ids[file]);
            }
            FileVerdict::Nowhere
                if self.troubles.note_hidden(&track.mark.identity, scan, &self.selection) =>
            {
                (track.place, track.file, track.search) =
                    (FilePlace::Unreadable, None, Search::NotYet);
                track.mark.gap.take_if(|_| gap.is_some());
            }
            FileVerdict::Nowhere | FileVerdict::Superseded => {
                track.lose(own.is_some_and(|own| own.is_named || own.stamp.is_deleted));
                track.file.take_if(|_| !found.subjects[at].2);
                self.troubles.are_stale |= track.flaw.take().is_some();
                if !track.is_selected && self.run.is_some() && track.state == State::Active {
                    self.relist(false, now.steady);
                }
            }
        }
        self.troubles.are_stale |= was_held;
    }

    /// Records that a track's file is the one at index `at`, and updates the track's mark from it.
    fn settle(
        &mut self,
        (key, log): (Key, usize),
        found: &Findings,
        at: usize,
        is_short: bool,
        now: Now,
    ) {
        let (id, sighting) = (found.ids[at], &found.files[at]);
        let entry = &sighting.entry;
        let mut inquiry = Inquiry::new(&mut self.table, &found.ids);
        // A feed may yet start from a checkpoint of the longer file that this one is a copy of.
        let known = self.tracks.get(&key).map_or(&[][..], |track| &track.mark.identity.copies);
        let is_copy = is_short
            || (!known.is_empty()
                && sighting.entry.name.is_rotated()
                && known.contains(&inquiry.digest(at).hash));
        let copies =
            found.outcome.copies.get(&at).into_iter().flatten().chain(is_copy.then_some(&at));
        let copies =
            Vec::from_iter(copies.rev().take(MOST_DIGESTS).map(|copy| inquiry.digest(*copy).hash));
        let Some(track) = self.tracks.get_mut(&key) else { return };
        if sighting.content.is_some_and(|content| content.is_packed)
            && track.file != Some(id)
            && self.table.files[&id]
                .sample()
                .is_some_and(|sample| !is_unpacked(&track.mark, sample, id.1))
            && !(track.mark.has_unread() || track.mark.is_blank())
        {
            // Find the archive's end now. Until that is known, the split would count as having
            // unread lines.
            let _ = self.table.tail(&id);
        }
        let file = &self.table.files[&id];
        let Some(sample) = file.sample() else { return };
        let before = track.mark.clone();
        track.learn(sample, &file.stamp, is_short);
        let known = &mut track.mark.identity;
        let mut log = log;
        known.path = entry.path.clone();
        if sighting.is_named {
            track.search = if is_short { track.search } else { Search::NotYet };
        }
        if let Some(matched) = entry.matched.as_ref().filter(|_| sighting.is_named) {
            // A file that was renamed to another log's name is that log now.
            let has_left = entry.name.role == Role::Current && found.outcome.current[log].is_none();
            if has_left || !track.is_selected {
                (log, known.log, known.matched) =
                    (sighting.log, entry.log.clone(), matched.clone());
                (track.is_selected, track.follows_log) = coverage(&self.selection, &track.mark);
            }
        }
        let known = &mut track.mark.identity;
        (known.folder, known.copies) = (found.logs[log].1, copies);
        if track.is_selected && (known.path == known.log || found.outcome.current[log].is_none())
            || matches!(known.older, Older::WrittenBy(_))
        {
            known.older =
                Older::Digests(found.outcome.older.get(&log).cloned().unwrap_or_default());
        }
        let has_successor =
            found.outcome.current[log].is_some() || entry.matched.as_ref() != Some(&known.matched);
        let is_retired = !sighting.is_named
            || entry.matched.is_none()
            || (known.path != known.log && has_successor);
        track.place = FilePlace::In { file: id, is_short, is_retired };
        if (track.file, track.proven_version) != (Some(id), Some(file.version)) {
            self.troubles.are_stale |= track.flaw.take().is_some();
            let left = track.file.filter(|left| *left != id && !before.is_blank());
            (track.file, track.proven_version, track.drained) =
                (Some(id), Some(file.version), None);
            // Close the nameless file that the split has left: with another line, it would pass for
            // a new file.
            if let Some(left) =
                left.filter(|left| self.table.files.get(left).is_some_and(|file| !file.is_named))
            {
                self.table.files.entry(left).and_modify(|file| file.close());
            }
        }
        track.is_told &= track.mark == before;
        track.mark.found_ns = now.wall_ns;
        if let Some(id) =
            track.id.clone().filter(|_| track.has_feed && track.mark.seen != before.seen)
        {
            let end = FeedEffect::SetEnd(track.mark.seen.end().max(track.mark.offset));
            self.effects.push_back(Effect::Feed(id, end));
        }
    }

    fn admit(&mut self, found: &Findings, newcomer: &Newcomer, now: Now) -> Key {
        let (log, entry) = (found.files[newcomer.file].log, &found.files[newcomer.file].entry);
        let resumed = newcomer.resumes.map(|subject| found.keys[subject]);
        let key = match resumed.filter(|key| self.tracks[key].is_wanted()) {
            // The lost file came back before its feed was ended, so its split goes on.
            Some(key) => key,
            None => {
                // A rotated file that no glob matches takes the matched path of a split that
                // follows its log.
                let followers =
                    found.keys.iter().zip(&found.subjects).rev().filter(|(_, (of, ..))| *of == log);
                let mut followers =
                    followers.map(|(key, _)| &self.tracks[key]).filter(|track| track.follows_log);
                let matched = entry
                    .matched
                    .clone()
                    .or_else(|| Some(followers.next()?.mark.identity.matched.clone()));
                let matched = matched.unwrap_or_else(|| entry.log.clone());
                let glob = self.selection.glob_of(&matched).or(self.selection.globs.first());
                let at =
                    Identity::at(glob.map_or(&entry.log, |glob| &glob.base), entry.path.clone());
                let successor = newcomer.precedes.map(|subject| found.keys[subject]);
                let generation = resumed.map_or_else(
                    || self.generation_before(successor),
                    |(generation, _)| generation,
                );
                let identity = Identity { generation, matched, log: entry.log.clone(), ..at };
                let mark = match resumed {
                    Some(key) => FileMark { identity, gap: None, ..self.tracks[&key].mark.clone() },
                    None => {
                        let extended = newcomer
                            .extends
                            .and_then(|file| self.table.files.get(&found.ids[file])?.sample());
                        let check = extended.map_or(Print::at(0), |sample| sample.tail.lines);
                        FileMark {
                            offset: check.end(),
                            check: Some(check),
                            ..FileMark::new(identity)
                        }
                    }
                };
                let mut track = Track::new(None, mark, State::New, now.steady);
                track.follows_log = coverage(&self.selection, &track.mark).1;
                self.insert(track)
            }
        };
        self.settle((key, log), found, newcomer.file, false, now);
        key
    }

    /// A generation number for a new track. The numbers are far apart, so that a file which is
    /// found late fits between two.
    fn generation_before(&self, successor: Option<Key>) -> u64 {
        let before = self.tracks.range(..successor.unwrap_or((u64::MAX, u64::MAX))).next_back();
        let before = before.map_or(0, |((generation, _), _)| *generation);
        successor
            .map_or(before.saturating_add(GENERATION_STEP), |(after, _)| before.midpoint(after))
    }

    /// Lets each track be read as far as it was seen to go. But a writer may have added to an old
    /// file since its sample, and then have gone on in the new file before that was sampled. The
    /// new file's lines then wait for the next look, to keep the order.
    ///
    /// Returns whether any lines wait, and for each log whether a bounded run must look at it
    /// again.
    fn set_limits(
        &mut self,
        placed: &[(Key, usize)],
        found: &Findings,
        now: Now,
    ) -> (bool, Vec<bool>) {
        let (mut is_late, mut awaited) =
            (vec![false; found.logs.len()], found.is_unsettled.clone());
        let mut has_delays = false;
        for (key, log) in placed {
            let Some(track) = self.tracks.get_mut(key) else { continue };
            let FilePlace::In { file, is_retired, .. } = track.place else { continue };
            let sample = self.table.files[&file].sample();
            let is_packed = sample.is_some_and(|sample| sample.is_packed);
            let end = if is_packed { u64::MAX } else { track.mark.seen.end() };
            let has_half_line =
                sample.is_some_and(|it| it.tail.lines.end() == end && it.tail.text.end() > end);
            let seen = Limit { end, has_half_line };
            let earlier = track.next_limit.replace(seen);
            let is_delayed = is_late[*log] && earlier.unwrap_or_default().end < end;
            track.limit = if is_delayed { earlier.unwrap_or_default() } else { seen };
            has_delays |= is_delayed;
            awaited[*log] |= is_delayed && earlier.is_none();
            is_late[*log] |= is_retired
                && !is_packed
                && self.table.restat(&file, now)
                && self.table.has_changed(&file, now);
        }
        (has_delays, awaited)
    }
}
