//! A look: finding the files, sampling those that changed, and asking the matcher about them.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::super::disk::{Disk, FileId, Stamp};
use super::super::matcher::{Content, Outcome, Sighting, Standing, Subject, Verdict, decide};
use super::super::name::{Name, Role, log_of};
use super::super::sample::Sample;
use super::super::scan::{Entry, Logs, Reach, Scan, add_log};
use super::super::table::{File, Inquiry};
use super::super::text::Ending;
use super::super::{Map, Now, Set};
use super::Tracker;
use super::track::{Key, Place, Search, State, Track, is_unpacked};

/// How long a file must be left alone before a copy that was being made of or over it counts as done.
pub(super) const COPY_WAIT: Duration = Duration::from_secs(1);
/// A file that was moved out of sight is followed until it is quiet for this many rotation waits.
const MOVED_WAITS: u32 = 60;

/// All that one look has found out.
pub(super) struct Findings {
    pub keys: Vec<Key>,
    pub ids: Vec<FileId>,
    pub files: Vec<Sighting>,
    /// Each subject's log, the file that has its inode, and whether it is done with that.
    pub subjects: Vec<(usize, Option<usize>, bool)>,
    /// Each log's path, and its folder's inode number.
    pub logs: Vec<(Arc<Path>, u64)>,
    pub outcome: Outcome,
    /// Archives that have just been begun, and have too little text for a digest.
    pub packing: Vec<usize>,
    /// For each log, whether the verdicts are unsafe to act on.
    pub is_unsettled: Vec<bool>,
    /// Some name changed during the look, so a file may have been missed.
    pub has_moves: bool,
}

impl Findings {
    /// Whether an archive has been begun of this file. Its packer may have read its last byte long
    /// before the archive shows where that was.
    pub fn is_being_packed(&self, file: usize) -> bool {
        let original = &self.files[file];
        self.packing.iter().filter(|at| **at != file).map(|at| &self.files[*at]).any(|archive| {
            archive.entry.stem() == original.entry.stem()
                || (original.entry.name.role == Role::Current && archive.log == original.log)
        })
    }
}

impl<D: Disk> Tracker<D> {
    /// Looks at everything.
    pub fn look(&mut self, now: Now) {
        // A split that is not where it was makes the next pass search for it.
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

    /// Looks at the log of one absolute path. If more has happened there than a write, that may
    /// bear on other logs, so it looks at everything.
    pub fn look_at(&mut self, path: &Path, now: Now) {
        if self.is_undecided || !self.look_closely(Some(&log_of(path)), now) {
            self.is_undecided = true;
            self.look(now);
        }
        self.round.renew(false);
    }

    /// The cheap test that ends a look at files that are idle.
    fn has_changed(&mut self, now: Now) -> bool {
        let (disk, selection) = (self.disk.clone(), self.selection.clone());
        let mut scan = Scan::new(&*disk, &selection);
        scan.add_matches();
        scan.add_generations(&self.logs_in(&scan, None));
        let named = || self.table.files.iter().filter(|(_, file)| file.is_named);
        named().for_each(|(_, file)| scan.add_path(&file.entry.path));
        let is_known = |(entry, stamp): &(Entry, Stamp)| {
            self.table.files.get(&stamp.id()).is_some_and(|file| {
                (file.stamp, &file.entry.path, &file.entry.matched)
                    == (*stamp, &entry.path, &entry.matched)
            })
        };
        let is_same = scan.files.len() == named().count() && scan.files.iter().all(is_known);
        let needs_verdict = |track: &Track| {
            self.is_spent(track, now) || (track.place == Place::Unreadable && track.file.is_none())
        };
        if !is_same || self.tracks.values().any(needs_verdict) {
            return true;
        }
        let over = self.table.files.iter().filter(|(_, file)| self.is_over(file, now));
        let mut over = Set::from_iter(over.map(|(id, _)| *id));
        self.tracks.values().filter_map(|track| track.file).for_each(|id| _ = over.remove(&id));
        if !over.is_empty() {
            return true;
        }
        self.troubles.note_scan(&scan, &selection);
        let ids = Vec::from_iter(self.table.files.iter().map(|(id, file)| (*id, file.is_named)));
        ids.iter().any(|(id, is_named)| {
            !(*is_named || self.table.restat(id, now)) || self.table.has_changed(id, now)
        })
    }

    fn logs_in(&self, scan: &Scan<'_, D>, only: Option<&Path>) -> Logs {
        let mut logs = Logs::new();
        if let Some(log) = only {
            add_log(&mut logs, log);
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

    /// Whether a file can be let go of, if no split has it. Until then it may get lines of its own,
    /// even if it is deleted.
    pub(super) fn is_over(&self, file: &File<D>, now: Now) -> bool {
        !file.is_named && file.quiet_for(now.steady) >= self.settings.rotation_wait
    }

    /// Whether a track's file has no name left, and is not expected to get more lines.
    fn is_spent(&self, track: &Track, now: Now) -> bool {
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
            || (track.place == Place::Parked && file.is_judged && !file.is_stale);
        let is_safe = !self.needs_commit(track);
        !track.is_wanted()
            || (is_read
                && ((is_quiet && is_safe)
                    || (self.disk.spare_descriptors() <= 0
                        && file.quiet_for(now.steady) >= COPY_WAIT)))
    }

    /// Whether a track holds its file open for the sake of lines that the store may not have yet.
    /// One that has a copy would let go of the file at once, as it goes on in that copy.
    fn needs_commit(&self, track: &Track) -> bool {
        let file = track.file.and_then(|id| self.table.files.get(&id));
        let may_move = track.is_wanted()
            && !track.mark.identity.copies.is_empty()
            && file.is_some_and(|file| !file.is_named);
        track.state == State::Ended || (may_move && track.committed != Some(track.mark.offset))
    }

    /// Returns false if it is to look at `only` one log, and that is not enough.
    fn look_closely(&mut self, only: Option<&Path>, now: Now) -> bool {
        let (disk, selection) = (self.disk.clone(), self.selection.clone());
        let is_in = |log: &Path| only.is_none_or(|only| only == log);
        let keys = self.tracks.iter().filter(|(_, track)| is_in(&track.mark.identity.log));
        let keys = Vec::from_iter(keys.map(|(key, _)| *key));
        let mut scan = Scan::new(&*disk, &selection);
        self.find(&mut scan, &keys, only);
        let owned = Set::from_iter(self.tracks.values().filter_map(|track| track.file));
        let mut strays = Set::default();
        for (entry, stamp) in std::mem::take(&mut scan.files) {
            // A file of a log stays one while it is held, whatever it is called by now.
            let is_held = |file: &File<D>| {
                file.is_open() && file.entry.reach != Reach::Search && !owned.contains(&stamp.id())
            };
            if entry.reach == Reach::Search
                && self.table.files.get(&stamp.id()).is_some_and(is_held)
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
        let (sampled, vanished) = self.sample(&mut ids, now);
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
        self.apply(&mut findings, &scan, only.is_none(), now);
        // DBG<
        #[cfg(test)]
        super::super::DBG.with_borrow_mut(|d| {
            if let Some(d) = d {
                if findings.is_unsettled.contains(&true) {
                    *d.last_mut().unwrap() += &format!(" UNSETTLED{:?}", findings.is_unsettled)
                }
            }
        });
        // >DBG
        true
    }

    /// Notes the order of each log's files, for when they have lost their names. Names that were
    /// changing may mislead, so files that no settled look has found come after all that one has.
    fn keep_ranks(&mut self, found: &Findings) {
        const UNSETTLED: usize = usize::MAX / 2;
        for ((id, sighting), rank) in found.ids.iter().zip(&found.files).zip(&found.outcome.ranks) {
            let rank = match found.is_unsettled[sighting.log] {
                true => {
                    sighting.last_rank.filter(|last| *last < UNSETTLED).unwrap_or(UNSETTLED + rank)
                }
                false => *rank,
            };
            self.table.files.entry(*id).and_modify(|file| file.rank = Some(rank));
        }
    }

    fn find(&self, scan: &mut Scan<'_, D>, keys: &[Key], only: Option<&Path>) {
        if only.is_none() {
            scan.add_matches();
        }
        let logs = self.logs_in(scan, only);
        scan.add_generations(&logs);
        scan.add_moved_generations(&logs);
        let tracks = keys.iter().map(|key| &self.tracks[key]);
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

    /// Samples the files that have changed, and drops those that are gone. Returns the first, and
    /// the logs of those that went after they were found.
    ///
    /// An original is sampled before what may be its copy. So a copy is whole if its original was
    /// seen emptied, and has its last length if its original was seen to go further.
    fn sample(&mut self, ids: &mut Vec<FileId>, now: Now) -> (Set<FileId>, Set<Arc<Path>>) {
        let owned = Set::from_iter(self.tracks.values().filter_map(|track| track.file));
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

    fn consult(&mut self, keys: Vec<Key>, ids: Vec<FileId>, now: Now) -> Findings {
        let (mut logs, mut log_indexes, mut folders) = (Vec::new(), Map::default(), Map::default());
        let mut index_of = |log: &Arc<Path>| {
            let at = *log_indexes.entry(log.as_os_str().to_owned()).or_insert(logs.len());
            if at == logs.len() {
                let folder = log.parent().unwrap_or(log);
                let number = folders.entry(folder.as_os_str().to_owned()).or_insert_with(|| {
                    self.disk.stat(folder).map_or(0, |stamp| stamp.inode.number)
                });
                logs.push((log.clone(), *number));
            }
            (at, logs[at].1)
        };
        let sighting = |id| {
            let file = &self.table.files[id];
            self.sighting(file, index_of(&file.entry.log).0, now)
        };
        let files = Vec::from_iter(ids.iter().map(sighting));
        let by_id = Map::from_iter(ids.iter().copied().zip(0..));
        let by_inode = Map::from_iter(ids.iter().map(|(_, inode)| *inode).zip(0..));
        let tracks = &self.tracks;
        let subjects = Vec::from_iter(keys.iter().map(|key| {
            let track = &tracks[key];
            let (mark, (log, folder)) = (&track.mark, index_of(&track.mark.identity.log));
            let held = track.file.and_then(|id| by_id.get(&id));
            // With no time of birth, any file may have been given the number, and any fits a blank mark.
            let is_relocated = mark.identity.folder != folder;
            let is_plausible = |own: &&usize| {
                let (known, file) = (&mark.identity, &files[**own]);
                let is_successor = file.entry.path == known.log && known.path != known.log;
                let was_packed =
                    Name::of(&known.path).unpacked(&known.path) != known.path.as_os_str();
                let has_fitting_name = match file.log == log {
                    true => !is_successor,
                    false => !(is_relocated || mark.is_blank() || file.entry.name.is_rotated()),
                };
                known.inode.born_ns != 0
                    || (has_fitting_name
                        && (was_packed || !file.entry.has_packed_name() || !mark.is_blank()))
            };
            let is_watched = |own: &&usize| self.table.files[&ids[**own]].is_watched;
            let own = held
                .or(by_inode.get(&mark.identity.inode))
                .filter(|own| (held.is_some() && is_watched(own)) || is_plausible(own))
                .copied();
            let file = own.map(|own| &self.table.files[&ids[own]]);
            let has_only_grown = file
                .is_some_and(|file| Some(file.version) == track.proven_version)
                && matches!(track.place, Place::In { is_short: false, .. });
            let sample = file.and_then(File::sample);
            Subject {
                mark,
                log,
                standing: track.standing(),
                own,
                is_watched: held.is_some() && file.is_some_and(|file| file.is_watched),
                is_verified: has_only_grown
                    || sample.is_some_and(|sample| is_unpacked(mark, sample, mark.identity.inode)),
                is_spent: self.is_spent(track, now),
                is_relocated,
                follows_log: track.follows_log,
            }
        }));
        let mut inquiry = Inquiry::new(&mut self.table, &ids);
        let outcome = decide(&subjects, &files, logs.len(), &mut inquiry);
        let is_unsettled = vec![!inquiry.holds(); logs.len()];
        // DBG<
        #[cfg(test)]
        super::super::DBG.with_borrow_mut(|d| {
            if let Some(d) = d {
                let mut o = Vec::from_iter(0..files.len());
                o.sort_by_key(|f| (files[*f].log, outcome.ranks[*f]));
                let n = |f: usize| files[f].stamp.inode.number;
                d.push(format!(
                    "   LOOK{} [{}] {} new {:?} copies {:?}",
                    if is_unsettled.contains(&true) { "?" } else { "" },
                    o.iter()
                        .map(|f| {
                            let f = &files[*f];
                            format!(
                                "{}:{}:{}{}",
                                f.entry.path.display(),
                                f.stamp.inode.number,
                                f.stamp.bytes,
                                if f.is_named { "" } else { "!" }
                            )
                        })
                        .collect::<Vec<_>>()
                        .join(" "),
                    subjects
                        .iter()
                        .zip(&outcome.verdicts)
                        .map(|(s, v)| format!(
                            "<{}{}{}@{}/{} {}{}{}>",
                            if s.standing == Standing::Live { "" } else { "lost " },
                            s.own.map_or(0, n),
                            if s.is_spent { "spent" } else { "" },
                            s.mark.offset,
                            s.mark.seen.end(),
                            format!("{:?}", v.0).split('(').next().unwrap(),
                            v.0.file().map_or(0, n),
                            v.1.map_or(String::new(), |g| format!(" {g:?}"))
                        ))
                        .collect::<String>(),
                    outcome.newcomers.iter().map(|x| n(x.file)).collect::<Vec<_>>(),
                    outcome
                        .copies
                        .iter()
                        .map(|(k, v)| (n(*k), v.iter().map(|f| n(*f)).collect::<Vec<_>>()))
                        .collect::<Vec<_>>()
                ));
            }
        });
        // >DBG
        let subjects =
            subjects.iter().map(|subject| (subject.log, subject.own, subject.is_spent)).collect();

        let is_packing = |at: &usize| {
            let file = &self.table.files[&ids[*at]];
            let is_begun = |sample: &Sample| match sample.size {
                0 => file.entry.has_packed_name(),
                _ => sample.tail.ending == Some(Ending::Unfinished),
            };
            file.sample().is_some_and(is_begun)
                && file.quiet_for(now.steady) < self.settings.rotation_wait
        };
        let packing = (0..ids.len()).filter(is_packing).collect();
        Findings {
            keys,
            ids,
            files,
            subjects,
            logs,
            outcome,
            packing,
            is_unsettled,
            has_moves: false,
        }
    }

    fn sighting(&self, file: &File<D>, log: usize, now: Now) -> Sighting {
        let is_recent = file.quiet_for(now.steady) < COPY_WAIT.min(self.settings.rotation_wait);
        Sighting {
            entry: file.entry.clone(),
            stamp: file.stamp,
            log,
            is_named: file.is_named,
            last_rank: file.rank.filter(|_| file.is_watched || file.stamp.inode.born_ns != 0),
            is_excluded: file.entry.matched.is_none() && self.selection.excludes(&file.entry.path),
            is_judged: file.is_judged,
            digest_of_stamp: file.digest_of_stamp(),
            content: file.sample().map(|sample| Content {
                head: sample.head,
                is_distinctive: sample.is_distinctive,
                repeats_a_line: sample.repeats_a_line,
                is_empty: sample.is_empty(),
                is_packed: sample.is_packed,
                is_being_packed: sample.tail.ending.is_none() && is_recent,
            }),
        }
    }

    /// Whether every split of a look at one log is where it was, and knew its file before.
    fn is_mere_growth(&self, findings: &Findings) -> bool {
        let Outcome { verdicts, newcomers, .. } = &findings.outcome;
        let has_stayed = |(key, (verdict, _)): (&Key, &(Verdict, _))| {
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
