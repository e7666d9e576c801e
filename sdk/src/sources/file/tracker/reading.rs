//! What to read next.
//!
//! A round takes the tracks oldest first, and reads each as far as it was seen to go when the round
//! began. So one busy file starves no other, and no file gets ahead of an older one of its log.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::joining::Standstill;
use super::track::{FilePlace, Flaw, Key, Limit, State};
use super::trouble::{describe_gap, unfinished_end};
use super::{Effect, FeedEffect, Tracker};
use crate::Checkpoint;
use crate::source::Chunk;
use crate::sources::file::cursor::{LineCursor, Step};
use crate::sources::file::disk::{Disk, FileId};
use crate::sources::file::print::Print;
use crate::sources::file::text::Ending;
use crate::sources::file::{Now, Set};

/// Feeds start one by one. All newer files wait this long for a track's feed to start. After that,
/// only the files of the same log go on waiting.
const START_WAIT: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub(in super::super) enum Progress {
    /// There may be more to do at once.
    Made,
    /// There are lines, and no room for them.
    Stalled,
    /// Nothing can be done before a look or a command.
    Idle,
}

#[derive(Default)]
pub(super) struct Round {
    /// Each track with its limit.
    turns: VecDeque<(Key, Limit)>,
    /// The logs in which an older file is not done.
    waiting: Set<Arc<Path>>,
    is_due: bool,
}

impl Round {
    /// Asks for another round, after this one or `at_once`.
    pub fn renew(&mut self, at_once: bool) {
        self.is_due = true;
        if at_once {
            self.turns.clear();
        }
    }
}

enum Turn {
    More,
    Stalled,
    Done,
    /// The newer files of the track's log must wait for it.
    Waiting,
}

impl<D: Disk> Tracker<D> {
    /// Reads a chunk at most.
    pub fn step(&mut self, has_room: bool, now: Now) -> Progress {
        loop {
            let Some(&(key, limit)) = self.round.turns.front() else {
                if !std::mem::take(&mut self.round.is_due) {
                    return Progress::Idle;
                }
                let wanted = self.tracks.iter().filter(|(_, track)| track.is_wanted());
                self.round.turns.extend(wanted.map(|(key, track)| (*key, track.limit)));
                self.round.waiting.clear();
                continue;
            };
            let track = self.tracks.get(&key).filter(|track| track.is_wanted());
            let waiting = &self.round.waiting;
            let turn = match track {
                None => Turn::Done,
                Some(track)
                    if !waiting.is_empty() && waiting.contains(&track.mark.identity.log) =>
                {
                    Turn::Done
                }
                Some(track) if track.has_feed => self.turn(key, limit, has_room, now),
                Some(track) if now.steady < track.unfed_since + START_WAIT => {
                    return Progress::Idle;
                }
                Some(_) => {
                    // An operator may have deleted the split, which only a listing shows.
                    self.relist(true, now.steady);
                    Turn::Waiting
                }
            };
            match turn {
                Turn::More => return Progress::Made,
                Turn::Stalled => return Progress::Stalled,
                Turn::Waiting => {
                    self.round.waiting.insert(self.tracks[&key].mark.identity.log.clone());
                }
                Turn::Done => {}
            }
            self.round.turns.pop_front();
            if !self.effects.is_empty() {
                return Progress::Made;
            }
        }
    }

    fn turn(&mut self, key: Key, allowed: Limit, has_room: bool, now: Now) -> Turn {
        let track = &self.tracks[&key];
        let (id, is_retired) = match track.place {
            FilePlace::Unknown => return Turn::Waiting,
            FilePlace::Gone if self.has_unstored_successor(key) => return Turn::Waiting,
            FilePlace::Gone => return self.end(key),
            FilePlace::Parked | FilePlace::Unreadable => return self.rest(key),
            FilePlace::In { file, is_retired, .. } => (file, is_retired),
        };
        let file =
            self.table.files.get(&id).filter(|file| Some(file.version) == track.proven_version);
        let Some((file, sample)) = file.and_then(|file| Some((file, file.sample()?))) else {
            return Turn::Waiting;
        };
        let (mark, tail) = (&track.mark, &sample.tail);
        let is_quiet =
            !file.is_stale && file.quiet_for(self.looked_at) >= self.settings.rotation_wait;
        let has_ended = self.settings.complete || (is_retired && is_quiet);
        let is_all_seen = allowed.end >= tail.lines.end();
        let is_all_allowed = is_all_seen && track.limit.end >= tail.lines.end();
        let limit = match sample.is_packed {
            true if mark.has_unread() && is_all_seen => u64::MAX,
            true if mark.has_unread() => allowed.end,
            true => 0,
            false if has_ended && is_all_seen && tail.text.end() > mark.offset => u64::MAX,
            false => allowed.end.min(track.limit.end),
        };
        let drained =
            track.drained.as_ref().filter(|(size, at, _)| (*size, *at) == (sample.size, limit));
        if (mark.offset < limit || mark.check.is_none())
            && drained.is_none()
            && track.flaw.is_none()
        {
            return if has_room {
                self.read(key, id, limit, has_ended, now)
            } else {
                Turn::Stalled
            };
        }
        let is_cut = drained.is_some_and(|(.., ending)| *ending == Some(Ending::Unfinished));
        let has_half_line =
            !sample.is_packed && is_all_seen && tail.text.end() > mark.offset && !has_ended;
        if track.flaw.is_some() {
            return self.rest(key);
        }
        // A look in mid-round saw the half line finished. The next round reads it, before newer files.
        // A bounded run keeps its limit, as the file may be a half-made copy whose lines would repeat.
        if is_retired && allowed.has_half_line && !is_all_seen && !self.is_bounded() {
            return Turn::Waiting;
        }
        let is_final = has_ended && !is_cut;
        let standstill = Standstill { has_ended: is_final, has_half_line: is_cut || has_half_line };
        if !standstill.has_half_line {
            return self.rest_after_lines(key, is_all_allowed, &standstill);
        }
        // The writer may not have heard of the rotation yet, or the archive may not be finished.
        if is_retired && !is_quiet {
            return Turn::Waiting;
        }
        if is_cut && has_ended {
            return self.hold(key, Flaw::Damaged("it is cut short".into()));
        }
        if (is_quiet || self.is_bounded()) && !track.has_notice {
            let notice = unfinished_end(&self.selection.shown(&mark.identity.path), is_cut);
            self.effects.push_back(Effect::Notice(notice));
            self.tracks.entry(key).and_modify(|track| track.has_notice = true);
        }
        self.rest_after_lines(key, is_all_allowed, &standstill)
    }

    /// Ends the turn of a track that has sent the lines up to its limit. `were_all` says that no
    /// line was seen beyond that limit.
    fn rest_after_lines(&mut self, key: Key, were_all: bool, standstill: &Standstill) -> Turn {
        if were_all && !self.rest_joined(key, standstill) {
            return Turn::Done;
        }
        let turn = self.rest(key);
        if let Some(joined) = self.tracks.get_mut(&key).and_then(|track| track.joined.as_mut()) {
            // Lines past this round's limit come in the next round.
            joined.is_dry &= were_all;
        }
        let is_followed = !self.is_bounded();
        let track = self.tracks.get_mut(&key).filter(|_| were_all && is_followed);
        if track.is_some_and(|track| std::mem::take(&mut track.is_behind)) {
            self.tell(key, Some(FeedEffect::AtEnd));
        }
        turn
    }

    fn read(&mut self, key: Key, id: FileId, limit: u64, is_complete: bool, now: Now) -> Turn {
        let Some(track) = self.tracks.get_mut(&key) else { return Turn::Done };
        let (offset, max_line_bytes) = (track.mark.offset, self.settings.lines.max_line_bytes);
        let step = self.table.read(&id, |text, sample| {
            let cursor =
                LineCursor { lines: &sample.lines, offset, limit, is_complete, max_line_bytes };
            let step = match track.mark.check {
                Some(_) => cursor.read(text)?,
                None => cursor.align(text, track.passed)?,
            };
            Ok((step, sample.clone()))
        });
        if track.needs_sync {
            self.table.sync(&id);
        }
        // The file may have been emptied and filled again, even during the read above.
        let (step, sample) = match step {
            Ok(step) if self.table.is_intact(&id) => step,
            failed => {
                self.table.distrust(&id, failed.err());
                let path = track.mark.identity.path.clone();
                track.proven_version = None;
                self.look_at_path(&path, now);
                return Turn::Waiting;
            }
        };
        match step {
            Step::Lines(mut chunk, check) => {
                track.advance(check);
                let is_joined = track.joined.is_some();
                if !(chunk.is_empty() || is_joined) {
                    chunk.detail_for_all(&track.mark.detail());
                }
                if sample.is_packed
                    && sample.tail.ending == Some(Ending::Whole)
                    && sample.tail.text.end() == check.end()
                {
                    (track.mark.has_more, track.mark.seal) = (false, sample.seal());
                }
                let end = sample.is_packed.then(|| FeedEffect::SetEnd(track.mark.seen.end()));
                self.tell(key, end);
                if is_joined {
                    self.send_joined(key, &chunk, now.steady);
                } else {
                    self.send(key, chunk);
                }
            }
            Step::Hole(end) => self.pass_hole(key, offset, end),
            Step::Seeking => {}
            Step::Passing(passed) => track.passed = passed,
            Step::End(Some(Ending::Damaged(how))) => return self.hold(key, Flaw::Damaged(how)),
            Step::End(ending) => {
                if ending == Some(Ending::Whole) {
                    (track.mark.has_more, track.mark.seal, track.is_told) =
                        (false, sample.seal(), false);
                    self.table.drop_window(&id);
                }
                track.drained = Some((sample.size, limit, ending));
            }
            Step::Beyond(end) => {
                (track.state, track.has_feed) = (State::CaughtUp, false);
                self.tell(key, Some(FeedEffect::BeyondEnd(end)));
            }
            Step::TooLong(line) => return self.hold(key, Flaw::TooLong(line)),
        }
        Turn::More
    }

    fn hold(&mut self, key: Key, flaw: Flaw) -> Turn {
        if let Some(track) = self.tracks.get_mut(&key) {
            track.flaw = Some(flaw);
            track.file.inspect(|file| self.table.drop_window(file));
        }
        self.troubles.are_stale = true;
        self.rest(key)
    }

    /// Ends the turn of a track that has nothing to read, and sends any gap, checkpoint or end of
    /// feed that is due.
    fn rest(&mut self, key: Key) -> Turn {
        self.report_troubles();
        self.send_gap(key);
        if let Some(track) = self.tracks.get_mut(&key) {
            let is_dry = track.mark.has_unread() && track.limit.end > track.mark.offset;
            track.joined.iter_mut().for_each(|joined| joined.is_dry = is_dry);
        }
        if !self.tracks[&key].is_told {
            self.send(key, Chunk::new());
        }
        let is_awaited = |log| self.awaited.as_ref().is_none_or(|logs| logs.contains(log));
        let is_last = self.is_bounded() && !is_awaited(&self.tracks[&key].mark.identity.log);
        if let Some(track) = self.tracks.get_mut(&key).filter(|_| is_last) {
            (track.state, track.has_feed) = (State::CaughtUp, false);
            self.tell(key, Some(FeedEffect::CaughtUp));
        }
        Turn::Done
    }

    /// Whether the track's log has a newer split that the store lacks. Until that one is stored,
    /// this split must not end: after a crash, nothing else would show a gap.
    fn has_unstored_successor(&self, key: Key) -> bool {
        let log = &self.tracks[&key].mark.identity.log;
        let newest = self.tracks.range(key..).rev().map(|(_, track)| track).take(64);
        newest
            .take_while(|track| track.state == State::New)
            .any(|track| track.mark.identity.log == *log)
    }

    /// Ends the feed of a file that is gone.
    fn end(&mut self, key: Key) -> Turn {
        if !self.leave_joined(key) {
            let has_open =
                self.tracks[&key].joined.as_ref().is_some_and(|joined| joined.has_open());
            return if has_open { Turn::Done } else { self.rest(key) };
        }
        let Some(track) = self.tracks.get_mut(&key) else { return Turn::Done };
        let mark = &mut track.mark;
        let has_lost_lines = mark.has_unread() && !(mark.is_blank() && mark.offset == 0);
        let is_expiry = has_lost_lines && track.is_selected;
        mark.gap.take_if(|_| is_expiry || !track.is_selected);
        (mark.is_lost, track.state, track.has_feed) = (true, State::Ended, false);
        self.send_gap(key);
        self.send(key, Chunk::new());
        self.tell(key, Some(if is_expiry { FeedEffect::Expired } else { FeedEffect::Gone }));
        Turn::Done
    }

    fn send_gap(&mut self, key: Key) {
        if self.tracks.get(&key).is_some_and(|track| track.mark.gap.is_some()) {
            self.end_records(key, |_, _| true);
        }
        let Some(track) = self.tracks.get_mut(&key) else { return };
        let Some(gap) = track.mark.gap.take() else { return };
        let how = describe_gap(gap, &self.selection.shown(&track.mark.identity.log));
        (track.sent_gap, track.mark.gaps_sent) = (Some(gap), (track.mark.gaps_sent + 1) % 4);
        self.send_possible_gap(key, how);
    }

    fn send_possible_gap(&mut self, key: Key, how: String) {
        let next = self.checkpoint_of(key);
        self.tell(key, next.map(|next| FeedEffect::PossibleGap(how, next)));
    }

    fn checkpoint_of(&mut self, key: Key) -> Option<Checkpoint> {
        let of_mark = Self::durable_checkpoint(&mut self.table, self.tracks.get_mut(&key)?);
        Some(self.joined_checkpoint(key, of_mark))
    }

    /// Moves past a run of zeros. No record is joined across it, unless it starts the file.
    fn pass_hole(&mut self, key: Key, offset: u64, end: u64) {
        match offset {
            0 if self.joining.is_on() => self.take_over(key, &Chunk::new()),
            _ => self.end_records(key, |_, _| true),
        }
        let Some(track) = self.tracks.get_mut(&key).filter(|track| track.flaw.is_none()) else {
            return;
        };
        track.advance(Print::at(end));
        let shown = self.selection.shown(&track.mark.identity.path);
        let how = format!("{} has only zeros from byte {offset} to {end}", shown.display());
        if offset == 0 { self.send(key, Chunk::new()) } else { self.send_possible_gap(key, how) }
    }

    pub(super) fn send(&mut self, key: Key, chunk: Chunk) {
        let next = self.checkpoint_of(key);
        self.tell(key, next.map(|next| FeedEffect::Send(chunk, next)));
    }

    fn tell(&mut self, key: Key, effect: Option<FeedEffect>) {
        let id = self.tracks.get(&key).and_then(|track| track.id.clone());
        self.effects.extend(id.zip(effect).map(|(id, effect)| Effect::Feed(id, effect)));
    }
}
