//! Which files are held open, and when each is let go of.

use std::cmp::Reverse;
use std::mem::take;

use super::Tracker;
use super::consulting::Findings;
use super::looking::COPY_WAIT;
use super::track::{FilePlace, State, Track};
use crate::sources::file::disk::{Disk, FileId};
use crate::sources::file::matcher::Standing;
use crate::sources::file::scan::Reach;
use crate::sources::file::table::File;
use crate::sources::file::{Now, Set};

/// A file that was moved out of sight is followed until it is quiet for this many rotation waits.
const MOVED_WAITS: u32 = 60;

impl<D: Disk> Tracker<D> {
    pub(super) fn owned_files(&self) -> Set<FileId> {
        self.tracks.values().filter_map(|track| track.file).collect()
    }

    /// Goes on from an earlier tracker of the same splits, with its open files and all that it has
    /// seen, but with this one's globs and settings. It comes before the first listing.
    pub fn inherit(&mut self, earlier: &mut Self, now: Now) {
        let Some(run) = earlier.run.take() else { return };
        self.table.inherit(&mut earlier.table);
        (self.run, self.serial) = (Some(run), earlier.serial);
        (self.keys, self.by_log) = (take(&mut earlier.keys), take(&mut earlier.by_log));
        let joins_alike = self.joining.is_like(&earlier.joining);
        for (key, mut track) in take(&mut earlier.tracks) {
            (track.has_feed, track.unfed_since, track.flaw) = (false, now.steady, None);
            track.joined.take_if(|_| !joins_alike);
            self.select(&mut track);
            self.tracks.insert(key, track);
            self.note_for_joining(key, None);
        }
    }

    /// Whether a track's file has no name left, and is not expected to get more lines.
    pub(super) fn is_spent(&self, track: &Track, now: Now) -> bool {
        let file = track.file.and_then(|id| self.table.files.get(&id));
        let Some(file) = file.filter(|file| !file.is_named && track.standing() != Standing::Lost)
        else {
            return false;
        };
        let waits = if file.stamp.is_deleted { 1 } else { MOVED_WAITS };
        let is_quiet =
            file.quiet_for(now.steady) >= self.settings.rotation_wait.saturating_mul(waits);
        let end = file.sample().map_or(0, |sample| sample.tail.text.end());
        let is_its = track.proven_version == Some(file.version) && !file.is_stale;
        let is_read = (is_its && !track.mark.has_unread() && track.mark.offset >= end)
            || (track.place == FilePlace::Parked && file.is_judged && !file.is_stale);
        let is_safe = !self.needs_commit(track);
        !track.is_wanted()
            || (is_read
                && ((is_quiet && is_safe)
                    || (self.disk.spare_descriptors() <= 0
                        && file.quiet_for(now.steady) >= COPY_WAIT)))
    }

    /// Whether a track holds its file open for the sake of lines that may not be committed yet: it
    /// has ended, or its file has no name and the split is about to go on in a copy.
    pub(super) fn needs_commit(&self, track: &Track) -> bool {
        let file = track.file.and_then(|id| self.table.files.get(&id));
        let may_move = track.is_wanted()
            && !track.mark.identity.copies.is_empty()
            && file.is_some_and(|file| !file.is_named);
        track.state == State::Ended || (may_move && track.committed != Some(track.mark.offset))
    }

    /// Whether a file that no split has can be let go of. Until it is nameless and quiet it may get
    /// lines of its own, even if it is deleted.
    pub(super) fn is_over(&self, file: &File<D>, now: Now) -> bool {
        !file.is_named && file.quiet_for(now.steady) >= self.settings.rotation_wait
    }

    /// Forgets the files that nothing needs, and gives descriptors first to files with unread
    /// lines.
    pub(super) fn keep_files(&mut self, found: &Findings, now: Now) {
        // A split that has to wait for its verdict needs the file all the same.
        let awaited = found
            .subjects
            .iter()
            .zip(&found.outcome.verdicts)
            .filter(|((log, ..), _)| found.is_unsettled[*log]);
        let awaited = awaited.filter_map(|(_, (verdict, _))| Some(found.ids[verdict.file()?]));
        let mut owned = self.owned_files();
        owned.extend(awaited);
        let copies = Set::from_iter(found.outcome.copies.values().flatten());
        for (at, (id, sighting)) in found.ids.iter().zip(&found.files).enumerate() {
            let is_over = self.table.files.get(id).is_some_and(|file| self.is_over(file, now));
            let Some(file) = self.table.files.get_mut(id) else { continue };
            let is_settled = !found.is_unsettled[sighting.log];

            let is_empty = sighting.content.is_some_and(|content| content.is_empty);
            file.is_judged |= is_settled;

            if owned.contains(id) {
            } else if file.entry.reach == Reach::Search || (is_settled && is_over) {
                self.table.files.remove(id);
            } else if is_settled && file.is_named && !is_empty && !copies.contains(&at) {
                file.close();
            }
        }
        let is_unread = |track: &&Track| track.is_wanted() && track.mark.has_unread();
        let unread = Vec::from_iter(
            self.tracks.values().map(Box::as_ref).filter(is_unread).filter_map(|track| track.file),
        );
        let is_closed =
            |id: &&FileId| self.table.files.get(*id).is_some_and(|file| !file.is_open());
        let closed = Vec::from_iter(unread.iter().filter(is_closed).copied());
        // One descriptor is kept free for the next file that is found.
        let mut lacking = closed.len() as isize + 1 - self.disk.spare_descriptors();
        if lacking > 0 {
            let unread = Set::from_iter(&unread);
            let ended = self.tracks.values().filter(|track| track.standing() == Standing::Lost);
            let ended = Set::from_iter(ended.filter_map(|track| track.file));
            let files = self.table.files.iter_mut().filter(|(id, file)| {
                file.is_open()
                    && !unread.contains(id)
                    && (file.is_named || ended.contains(id) || !owned.contains(*id))
            });
            let mut idle = Vec::from_iter(files);
            idle.sort_by_key(|(id, file)| (Reverse(file.quiet_for(now.steady)), **id));
            for (_, file) in idle.into_iter().take(lacking as usize) {
                file.close();
                lacking -= 1;
            }
        }
        let room = closed.len().saturating_sub(lacking.max(1) as usize - 1);
        closed.iter().take(room).for_each(|id| self.table.hold(id));
    }
}
