//! Joined records among the files of a log: when one ends, and which split delivers it.
//! [`join`](crate::sources::file::join) has the rules within one file.

use std::time::Duration;

use super::track::{FilePlace, Flaw, Key, State, Track};
use super::trouble::unfinished_record;
use super::{Effect, Tracker};
use crate::source::Chunk;
use crate::sources::file::disk::Disk;
use crate::sources::file::join::{Joined, Kept, Loan, LongRecord, Open, Output, STREAMS};
use crate::{Checkpoint, Position, SplitId};

/// The state of a file once all of its whole lines have been read.
pub(super) struct Standstill {
    pub has_ended: bool,
    pub has_half_line: bool,
}

impl<D: Disk> Tracker<D> {
    /// The tracks of the same log, oldest first.
    fn generations(&self, key: Key) -> Vec<Key> {
        let log = &self.tracks[&key].mark.identity.log;
        let is_of_log =
            |key: &Key| self.tracks.get(key).is_some_and(|track| track.mark.identity.log == *log);
        self.by_log.get(log).into_iter().flatten().copied().filter(is_of_log).collect()
    }

    fn joined(&mut self, key: Key) -> Option<&mut Joined<Key>> {
        self.tracks.get_mut(&key)?.joined.as_deref_mut()
    }

    /// Registers a track with its log for joining. `stored` is its checkpoint, if the store has
    /// one.
    pub(super) fn note_for_joining(&mut self, key: Key, stored: Option<&Checkpoint>) {
        let Some(track) = self.tracks.get_mut(&key).filter(|_| self.joining.is_on()) else {
            return;
        };
        self.by_log.entry(track.mark.identity.log.clone()).or_default().insert(key);
        let joined =
            track.joined.get_or_insert_with(|| Box::new(Joined::new(key.0, track.mark.offset)));
        if let Some(stored) = stored {
            let offset = stored.position().offset().unwrap_or(0);
            joined.restart(offset, Kept::of(&self.joining, stored).as_ref());
        }
    }

    /// Goes back to a feed's start, and returns the offset to read from.
    pub(super) fn restart_joining(&mut self, key: Key, start: &Checkpoint) -> Option<u64> {
        self.note_for_joining(key, Some(start));
        self.joined(key)?;
        self.work_out_loans(key);
        Some(self.tracks.get_mut(&key)?.joined.as_mut()?.skip_settled(&self.joining))
    }

    /// Takes note that the store has a checkpoint, which may let an older split move on.
    pub fn note_durable(&mut self, id: &SplitId, checkpoint: &Checkpoint) {
        let (Some(key), kept) = (self.keys.get(id).copied(), Kept::of(&self.joining, checkpoint))
        else {
            return;
        };
        if self.joined(key).is_some_and(|joined| joined.note_stored(kept.as_ref())) {
            self.work_out_loans(key);
        }
    }

    /// Sets each split's loans in a log to what the later splits claim.
    pub(super) fn work_out_loans(&mut self, of: Key) {
        let mut claimed = Vec::<(usize, Loan<Key>)>::new();
        // Newest first, since a record that went on through several files is settled by the last.
        for key in self.generations(of).into_iter().rev() {
            let Some(Track { joined: Some(joined), is_told, state, mark, .. }) =
                self.tracks.get_mut(&key).map(Box::as_mut)
            else {
                continue;
            };
            for (at, stream) in joined.streams.iter_mut().enumerate() {
                let is_own = |(of, loan): &mut (usize, Loan<Key>)| {
                    (*of, loan.claim.generation) == (at, key.0)
                };
                let loans = Vec::from_iter(claimed.extract_if(.., is_own).map(|(_, loan)| loan));
                *is_told &= std::mem::replace(&mut stream.loans, loans) == stream.loans;
                let Some(claim) = stream.claim else { continue };
                let is_passed_on = |from| {
                    stream.loans.iter().any(|loan| loan.is_settled && loan.claim.from == from)
                };
                let stored = stream.stored_claim.filter(|stored| stored.from == claim.from);
                let is_delivered =
                    stored.is_some_and(|stored| stored.open_from.is_none_or(is_passed_on));
                // An operator who deletes a split gives up its rest.
                let is_settled = is_delivered || (*state == State::Over && !mark.is_lost);
                claimed.push((at, Loan { claim, to: key, is_settled }));
            }
        }
        self.round.renew(false);
    }

    /// The checkpoint of a track's mark, as far as its records are finished.
    pub(super) fn joined_checkpoint(&mut self, key: Key, of_mark: Checkpoint) -> Checkpoint {
        let Some(joined) = self.tracks.get_mut(&key).and_then(|track| track.joined.as_mut()) else {
            return of_mark;
        };
        joined.read = of_mark.position().offset().unwrap_or(0);
        let ((offset, kept), mut detail) =
            (joined.checkpoint(&self.joining), of_mark.detail().to_vec());
        kept.encode(&self.joining, &mut detail);
        of_mark.moved_to(Position::Offset(offset)).with_detail(detail)
    }

    /// Sends the records that `lines` finish.
    pub(super) fn send_joined(&mut self, key: Key, lines: &Chunk, now: Duration) {
        let how = self.joining.clone();
        if !lines.is_empty() && self.joined(key).is_some_and(|joined| joined.awaits_lines) {
            self.take_over(key, lines);
            self.joined(key).into_iter().for_each(|joined| joined.awaits_lines = false);
        }
        self.finish_records(key, (lines.len(), lines.len_bytes()), |tracker, joined, out| {
            for piece in lines.iter().map(|line| how.piece(line)) {
                joined.take(&how, &piece, now, out)?;
                tracker.hand_over_again(joined);
            }
            Ok(())
        });
    }

    fn hand_over_again(&mut self, joined: &mut Joined<Key>) {
        while let Some((heir, at, open)) = joined.next_claimed() {
            self.joined(heir)
                .into_iter()
                .zip([open])
                .for_each(|(heir, open)| heir.inherit(at, open));
        }
    }

    /// Lets a track go on with what it has claimed, before it takes a line or ends a record.
    fn adopt(&mut self, key: Key) {
        let Some(mut joined) = self.tracks.get_mut(&key).and_then(|track| track.joined.take())
        else {
            return;
        };
        let has_given_up = joined.adopt();
        self.hand_over_again(&mut joined);
        self.tracks.entry(key).and_modify(|track| track.joined = Some(joined));
        if has_given_up {
            self.work_out_loans(key);
        }
    }

    fn finish_records(
        &mut self,
        key: Key,
        (records, bytes): (usize, usize),
        work: impl FnOnce(&mut Self, &mut Joined<Key>, &mut Output) -> Result<(), LongRecord>,
    ) {
        self.adopt(key);
        let Some(track) = self.tracks.get_mut(&key) else { return };
        let Some(mut joined) = track.joined.take() else { return };
        let mut out = Output::new(track.mark.detail(), records, bytes + 256);
        let before = joined.checkpoint(&self.joining);
        let result = work(self, &mut joined, &mut out);
        let Some(track) = self.tracks.get_mut(&key) else { return };
        if let Err(record) = result {
            let after_last =
                out.chunk.iter().next_back().and_then(|last| last.next_position().offset());
            let (offset, kept) = after_last.zip(out.last_kept().cloned()).unwrap_or(before);
            // Go back to before the long record, so that the file counts as unread from there.
            let stored = joined.streams.each_ref().map(|stream| stream.stored_claim);
            joined.restart(offset, Some(&kept));
            joined
                .streams
                .iter_mut()
                .zip(stored)
                .for_each(|(stream, stored)| stream.stored_claim = stored);
            (track.mark.offset, track.drained, track.flaw) =
                (offset, None, Some(Flaw::LongRecord(record)));
            self.troubles.are_stale = true;
        }
        track.joined = Some(joined);
        self.send(key, out.chunk);
    }

    /// Ends a track's unfinished records for which `is_over` is true.
    pub(super) fn end_records(&mut self, key: Key, is_over: impl Fn(usize, &Open) -> bool) {
        self.adopt(key);
        let streams =
            self.joined(key).into_iter().flat_map(|joined| joined.streams.iter().enumerate());
        let over =
            streams.filter(|(at, stream)| !stream.open.is_empty() && is_over(*at, &stream.open));
        let mut over = Vec::from_iter(over.map(|(at, stream)| (stream.open.start(), at)));
        over.sort_unstable();
        if !over.is_empty() {
            let how = self.joining.clone();
            self.finish_records(key, (0, 0), |_, joined, out| {
                over.into_iter().try_for_each(|(_, at)| joined.end(&how, at, out))
            });
        }
    }

    /// Settles what older files have left unfinished, now that `key` has its first `lines`.
    pub(super) fn take_over(&mut self, key: Key, lines: &Chunk) {
        let (how, keys) = (self.joining.clone(), self.generations(key));
        let is_left = |older: &&Key| {
            let track = &self.tracks[*older];
            **older < key
                && track.flaw.is_none()
                && !track.mark.has_unread()
                && track.joined.as_ref().is_some_and(|joined| joined.has_open())
        };
        let older = Vec::from_iter(keys.iter().filter(is_left).copied());
        let Some((&last, earlier)) = older.split_last() else { return };
        let fed = Vec::from_iter(earlier.iter().copied().filter(|key| self.tracks[key].has_feed));
        fed.into_iter().for_each(|key| self.end_records(key, |_, _| true));

        let may_claim: [bool; STREAMS] =
            std::array::from_fn(|at| self.joined(key).is_some_and(|j| j.may_claim(at)));
        let starts_record = |at: usize| {
            let first = lines.iter().map(|line| how.piece(line)).find(|piece| piece.stream == at);
            first.is_some_and(|first| !first.is_partial && how.starts_record(&first.text))
        };
        if self.tracks[&last].has_feed {
            // A record that is whole in its own file keeps that split and its position.
            self.end_records(last, |at, open| {
                !may_claim[at] || (!open.is_mid_line() && starts_record(at))
            });
        }
        for at in (0..STREAMS).filter(|at| may_claim[*at]) {
            let lent = self.joined(last).and_then(|joined| joined.lend(at));
            lent.zip(self.joined(key)).into_iter().for_each(|(lent, heir)| heir.claim(at, lent));
        }
        if self.tracks[&last].has_feed {
            self.end_records(last, |_, _| true);
        }
        self.work_out_loans(key);
    }

    /// The next file of a track's log that is to be read, and whether its first lines are on their way.
    fn successor(&self, key: Key) -> Option<(&Joined<Key>, Key, bool)> {
        let later = self.generations(key).into_iter().filter(|later| *later > key);
        let later =
            later.map(|key| (key, &self.tracks[&key])).filter(|(_, track)| track.is_wanted());
        let later = later.filter_map(|(key, track)| {
            let joined = track.joined.as_deref()?;
            let is_readable = track.flaw.is_none()
                && !matches!(track.place, FilePlace::Gone | FilePlace::Unreadable);
            Some((
                joined,
                key,
                joined.awaits_lines && !joined.is_dry && is_readable && track.mark.has_unread(),
            ))
        });
        later.reduce(|first, next| if first.2 || !first.0.awaits_lines { first } else { next })
    }

    /// Ends the records of a file that has no more lines for now, where no more of them can come.
    /// Returns false if the next file is about to decide that.
    pub(super) fn rest_joined(&mut self, key: Key, file: &Standstill) -> bool {
        let track = &self.tracks[&key];
        if !track.joined.as_ref().is_some_and(|joined| joined.has_open()) {
            return true;
        }
        let successor =
            self.successor(key).map(|(joined, _, is_coming)| (joined.read > 0, is_coming));
        if successor.is_some_and(|(_, is_coming)| is_coming) {
            return false;
        }
        // If the last look could not settle the log, its next file may have lines not yet seen.
        let is_moving = self.moving.contains(&track.mark.identity.log) && !self.settings.complete;
        let has_ended = file.has_ended && !is_moving;
        let is_calm = !(self.is_bounded() || file.has_half_line || is_moving);
        let (is_complete, wait, looked_at) =
            (self.settings.complete, self.joining.wait, self.looked_at);
        self.end_records(key, |_, open| match open.is_mid_line() {
            _ if open.is_too_long() => true,
            // The rest of the line may come in a file that is not there yet.
            true => is_complete || (has_ended && successor.is_some_and(|(has_begun, _)| has_begun)),
            false => has_ended || (is_calm && looked_at >= open.touched_at().saturating_add(wait)),
        });
        let is_bounded = self.is_bounded();
        if let Some(track) =
            self.tracks.get_mut(&key).filter(|track| is_bounded && !track.has_notice)
            && track.joined.as_ref().is_some_and(|joined| joined.has_open())
        {
            track.has_notice = true;
            let shown = self.selection.shown(&track.mark.identity.path);
            self.effects.push_back(Effect::Notice(unfinished_record(&shown)));
        }
        true
    }

    /// Ends or hands on the records of a file that is gone. Returns false while a later split has
    /// claimed lines of the file and not committed them: a tombstone would hide their loss in a
    /// crash.
    pub(super) fn leave_joined(&mut self, key: Key) -> bool {
        let track = &self.tracks[&key];
        let has_gap = track.mark.has_unread() || track.mark.gap.is_some();
        if track.joined.as_ref().is_some_and(|joined| joined.has_open()) {
            match self
                .successor(key)
                .map(|(_, next, is_coming)| (next, is_coming))
                .filter(|_| !has_gap)
            {
                Some((_, true)) => return false,
                Some((next, false)) => self.take_over(next, &Chunk::new()),
                None => {}
            }
            self.end_records(key, |_, _| true);
        }
        has_gap || !self.joined(key).is_some_and(|joined| joined.has_unsettled_loans())
    }
}
