//! A look: finding the files, sampling those that changed, and asking the matcher about them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::Tracker;
use super::consulting::Findings;
use super::listing::coverage;
use super::track::{FilePlace, Key, Search, State, Track};
use crate::sources::file::disk::{Disk, FileId, Stamp};
use crate::sources::file::mark::Older;
use crate::sources::file::matcher::{FileVerdict, Outcome, Standing};
use crate::sources::file::name::{Role, is_name_of};
use crate::sources::file::scan::{Logs, Reach, Scan, ScanEntry, add_log};
use crate::sources::file::table::File;
use crate::sources::file::{Map, Now, Set};

/// How long a file must be left alone before any copying to or from it counts as finished.
pub(super) const COPY_WAIT: Duration = Duration::from_secs(1);

impl<D: Disk> Tracker<D> {
    /// Looks at everything.
    pub fn look(&mut self, now: Now) {
        // A split whose file is not where it was makes the next pass search for that file.
        for pass in 0..3 {
            let is_due = match pass {
                0 => self.is_undecided || self.has_changed(now),
                _ => self.tracks.values().any(|track| track.search == Search::Wanted),
            };
            if is_due {
                self.look_closely(None, now);
            }
        }
        self.looked_at = now.steady;
        self.round.renew(false);
        if !self.is_bounded() && self.tracks.values().any(|track| self.needs_commit(track)) {
            // Only a listing shows what is committed.
            self.relist(true, now.steady);
        }
        self.report_troubles();
    }

    /// Looks at the logs of some files. Any change there other than a write may bear on other logs,
    /// so it then looks at everything and returns false.
    pub fn look_at(&mut self, files: &Set<FileId>, now: Now) -> bool {
        let log = |id| Some(self.table.files.get(id)?.entry.log.clone());
        let logs =
            files.iter().map(log).collect::<Option<Set<_>>>().filter(|logs| !logs.is_empty());
        let is_enough =
            !self.is_undecided && logs.is_some_and(|logs| self.look_closely(Some(&logs), now));
        if !is_enough {
            self.is_undecided = true;
            self.look(now);
        }
        self.round.renew(false);
        is_enough
    }

    /// As [`Self::look_at`], for the file that had this absolute path.
    pub fn look_at_path(&mut self, path: &Path, now: Now) {
        let file = self.table.files.iter().find(|(_, file)| *file.entry.path == *path);
        self.look_at(&file.map(|(id, _)| *id).into_iter().collect(), now);
    }

    /// Whether anything has changed that calls for a close look. This is cheap, for idle files.
    fn has_changed(&mut self, now: Now) -> bool {
        let (disk, selection) = (self.disk.clone(), self.selection.clone());
        let mut scan = Scan::new(&*disk, &selection, Logs::new());
        scan.add_matches();
        scan.add_generations(&self.logs_in(&scan, None));
        let named = || self.table.files.iter().filter(|(_, file)| file.is_named);
        named().for_each(|(_, file)| scan.add_path(&file.entry.path));
        let is_known = |(entry, stamp): &(ScanEntry, Stamp)| {
            self.table.files.get(&stamp.id()).is_some_and(|file| {
                (file.stamp, &file.entry.path, &file.entry.matched)
                    == (*stamp, &entry.path, &entry.matched)
            })
        };
        let is_same = scan.files.len() == named().count() && scan.files.iter().all(is_known);
        let needs_verdict = |track: &Track| {
            self.is_spent(track, now)
                || (track.place == FilePlace::Unreadable && track.file.is_none())
        };
        if !is_same || self.tracks.values().any(|track| needs_verdict(track)) {
            return true;
        }
        let over = self.table.files.iter().filter(|(_, file)| self.is_over(file, now));
        let mut over = over.peekable();
        if over.peek().is_some() {
            let owned = self.owned_files();
            if over.any(|(id, _)| !owned.contains(id)) {
                return true;
            }
        }
        self.troubles.note_scan(&scan, &selection);
        self.visited[1] = scan.visited();
        let ids = Vec::from_iter(self.table.files.iter().map(|(id, file)| (*id, file.is_named)));
        ids.iter().any(|(id, is_named)| {
            !(*is_named || self.table.restat(id, now)) || self.table.has_changed(id, now)
        })
    }

    /// The logs that decide how ambiguous names are parsed. A mark that no look has settled is left
    /// out, as its log is only a guess.
    fn known_logs(&self) -> Logs {
        let mut logs = Logs::new();
        let known = self
            .tracks
            .values()
            .filter(|track| track.state != State::Over)
            .map(|track| &track.mark.identity);
        known
            .filter(|known| matches!(known.older, Older::Digests(_)))
            .for_each(|known| add_log(&mut logs, &known.log));
        logs
    }

    /// Corrects a split's log when its file's name turns out not to be a rotated name of that log.
    fn correct_logs(&mut self, scan: &mut Scan<'_, D>) {
        for track in self.tracks.values_mut().filter(|track| track.standing() != Standing::Lost) {
            let known = &mut track.mark.identity;
            if known.path == known.log
                || known.path.parent() != known.log.parent()
                || !is_name_of(&known.path, &known.log)
            {
                continue;
            }
            let name = scan.name_of(&known.path);
            if Some(&*name.log) != known.log.file_name() {
                known.log = known.path.with_file_name(name.log).into();
                (track.is_selected, track.follows_log) = coverage(&self.selection, &track.mark);
            }
        }
    }

    fn logs_in(&self, scan: &Scan<'_, D>, only: Option<&Set<Arc<Path>>>) -> Logs {
        let mut logs = Logs::new();
        if let Some(only) = only {
            only.iter().for_each(|log| add_log(&mut logs, log));
            return logs;
        }
        let tracks = self
            .tracks
            .values()
            .filter(|track| track.standing() != Standing::Lost || track.state != State::Over);
        tracks.for_each(|track| add_log(&mut logs, &track.mark.identity.log));
        scan.files.iter().for_each(|(entry, _)| add_log(&mut logs, &entry.log));
        logs
    }

    /// Scans, samples, matches and applies the verdicts. Returns false if the look was limited to
    /// `only` some logs, and found a change that needs a look at everything.
    fn look_closely(&mut self, only: Option<&Set<Arc<Path>>>, now: Now) -> bool {
        let (disk, selection) = (self.disk.clone(), self.selection.clone());
        let is_in = |log: &Path| only.is_none_or(|only| only.contains(log));
        let keys = self.tracks.iter().filter(|(_, track)| is_in(&track.mark.identity.log));
        let keys = Vec::from_iter(keys.map(|(key, _)| *key));
        let mut scan = Scan::new(&*disk, &selection, self.known_logs());
        if only.is_none() {
            scan.add_matches();
            self.correct_logs(&mut scan);
        }
        self.find(&mut scan, &keys, only);
        let owned = self.owned_files();
        let mut strays = Set::default();
        for (entry, stamp) in std::mem::take(&mut scan.files) {
            // A file that is held open stays in its log, even if it now has an unrelated name.
            let is_held = |file: &File<D>| {
                file.is_open() && file.entry.reach != Reach::Search && !owned.contains(&stamp.id())
            };
            if entry.reach == Reach::Search
                && self.table.files.get(&stamp.id()).is_some_and(|file| is_held(file))
            {
                strays.insert(stamp.id());
                continue;
            }
            match self.table.files.get(&stamp.id()).filter(|_| only.is_some()) {
                Some(file) if file.entry.path == entry.path => {
                    self.table.note((*file.entry).clone(), stamp, now)
                }
                None if only.is_none() => self.table.note(entry, stamp, now),
                _ => return false,
            }
        }
        let mut ids = Vec::new();
        for (id, file) in self.table.files.iter_mut().filter(|(_, file)| is_in(&file.entry.log)) {
            if only.is_some() && file.is_named && !scan.has(id) {
                return false;
            }
            (file.is_named, file.is_watched) =
                (scan.has(id) && !strays.contains(id), file.is_open());
            ids.push(*id);
        }
        let (sampled, vanished) = self.sample(&mut ids, &owned, now);
        let mut findings = self.consult(keys, ids, now);
        let moves = scan.moves();
        findings.has_moves = !moves.is_empty() || !vanished.is_empty();
        for (at, (log, _)) in findings.logs.iter().enumerate() {
            findings.is_unsettled[at] |= moves.concern(log) || vanished.contains(log);
        }
        for (id, file) in findings.ids.iter().zip(&findings.files) {
            findings.is_unsettled[file.log] |= sampled.contains(id) && !self.table.is_intact(id);
        }
        self.keep_ranks(&findings);
        if only.is_some() && !self.is_mere_growth(&findings) {
            return false;
        }
        if only.is_none() {
            self.visited = [scan.visited(), Default::default()];
        }
        self.apply(&mut findings, &scan, only.is_none(), now);
        true
    }

    fn find(&self, scan: &mut Scan<'_, D>, keys: &[Key], only: Option<&Set<Arc<Path>>>) {
        let logs = self.logs_in(scan, only);
        scan.add_generations(&logs);
        scan.add_moved_generations(&logs);
        let tracks = keys.iter().map(|key| &*self.tracks[key]);
        let tracks = tracks.filter(|track| track.standing() != Standing::Lost);
        for track in tracks.clone() {
            let file = track.file.and_then(|id| self.table.files.get(&id));
            scan.add_path(file.map_or(&track.mark.identity.path, |file| &file.entry.path));
        }

        // For each folder: the inodes to find, and since when a copy may have been made.
        let mut searches = Map::<&Path, (Set<_>, u64)>::default();
        for Track { mark, .. } in tracks.filter(|track| track.search == Search::Wanted) {
            let known = &mark.identity;
            for folder in [&known.log, &known.path].into_iter().filter_map(|path| path.parent()) {
                let (inodes, since_ns) =
                    searches.entry(folder).or_insert((Set::default(), u64::MAX));
                inodes.insert(known.inode);
                if mark.has_unread() || known.path == known.log {
                    *since_ns = mark.found_ns.min(*since_ns);
                }
            }
        }
        for (folder, (inodes, since_ns)) in searches {
            let outputs =
                self.selection.outputs.iter().filter_map(|path| self.disk.stat(path).ok());
            let outputs = Vec::from_iter(outputs.map(|stamp| stamp.id()));
            scan.search(folder, |stamp| {
                let is_recent = stamp.made_ns() >= since_ns && stamp.bytes > 0;
                (inodes.contains(&stamp.inode) || is_recent) && !outputs.contains(&stamp.id())
            });
        }
    }

    /// Samples the files that have changed, and drops those that are gone. Returns the sampled
    /// files, and the logs of the files that vanished after the scan found them.
    ///
    /// An original is sampled before what may be its copy. So a copy is whole if its original was
    /// seen emptied, and has its last length if its original was seen to go further.
    fn sample(
        &mut self,
        ids: &mut Vec<FileId>,
        owned: &Set<FileId>,
        now: Now,
    ) -> (Set<FileId>, Set<Arc<Path>>) {
        ids.sort_by_cached_key(|id| {
            let entry = &self.table.files[id].entry;
            (!owned.contains(id), entry.name.role != Role::Current, entry.has_packed_name(), *id)
        });
        let (mut sampled, mut vanished) = (Set::default(), Set::default());
        ids.retain(|id| {
            let file = &self.table.files[id];
            let (is_named, log) = (file.is_named, file.entry.log.clone());
            let is_fresh = is_named && (file.is_stale || owned.contains(id));
            let is_there = (is_named || file.is_open())
                && (is_fresh || self.table.restat(id, now))
                && (!self.table.has_changed(id, now)
                    || (sampled.insert(*id) && self.table.resample(id, now)));
            if !is_there {
                self.table.files.remove(id);
                vanished.extend(is_named.then_some(log));
            }
            is_there
        });
        (sampled, vanished)
    }

    /// Whether the look found no new file, and every split in the file that it already knew.
    fn is_mere_growth(&self, findings: &Findings) -> bool {
        let Outcome { verdicts, newcomers, .. } = &findings.outcome;
        let has_stayed = |(key, (verdict, _)): (&Key, &(FileVerdict, _))| {
            let track = &self.tracks[key];
            let file = verdict.file().map(|file| findings.ids[file]);
            match track.standing() {
                Standing::Lost => true,
                _ => file.is_some() && file == track.file && !track.mark.is_blank(),
            }
        };
        !findings.keys.is_empty()
            && newcomers.is_empty()
            && findings.keys.iter().zip(verdicts).all(has_stayed)
    }
}
