//! Building the matcher's input from what a look found, and collecting its verdicts.

use std::path::Path;
use std::sync::Arc;

use super::Tracker;
use super::looking::COPY_WAIT;
use super::track::{FilePlace, Key, is_unpacked};
use crate::sources::file::disk::{Disk, FileId};
use crate::sources::file::inquiry::Inquiry;
use crate::sources::file::matcher::{Content, Outcome, Sighting, Subject, decide};
use crate::sources::file::name::{Name, Role};
use crate::sources::file::sample::Sample;
use crate::sources::file::table::File;
use crate::sources::file::text::Ending;
use crate::sources::file::{Map, Now};

/// All that one look has found out.
pub(super) struct Findings {
    pub keys: Vec<Key>,
    pub ids: Vec<FileId>,
    pub files: Vec<Sighting>,
    /// For each subject: its log, the file that has its inode, and whether that file is spent.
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
    /// Whether an archive of this file has been begun. The packer may have read to the file's end
    /// long before the archive shows where that end was.
    pub fn is_being_packed(&self, file: usize) -> bool {
        let original = &self.files[file];
        self.packing.iter().filter(|at| **at != file).map(|at| &self.files[*at]).any(|archive| {
            archive.entry.stem() == original.entry.stem()
                || (original.entry.name.role == Role::Current && archive.log == original.log)
        })
    }
}

impl<D: Disk> Tracker<D> {
    pub(super) fn consult(&mut self, keys: Vec<Key>, ids: Vec<FileId>, now: Now) -> Findings {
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
            let is_relocated = mark.identity.folder != folder;
            // With no time of birth, any file may have reused the inode number, so its name must
            // fit too.
            let is_plausible = |own: &&usize| {
                let (known, file) = (&mark.identity, &files[**own]);
                if known.inode.born_ns != 0 {
                    return true;
                }
                let is_successor = file.entry.path == known.log && known.path != known.log;
                let was_packed =
                    Name::of(&known.path).unpacked(&known.path) != known.path.as_os_str();
                let has_fitting_name = match file.log == log {
                    true => !is_successor,
                    false => !(is_relocated || mark.is_blank() || file.entry.name.is_rotated()),
                };
                has_fitting_name
                    && (was_packed || !file.entry.has_packed_name() || !mark.is_blank())
            };
            let is_watched = |own: &&usize| self.table.files[&ids[**own]].is_watched;
            let own = held
                .or(by_inode.get(&mark.identity.inode))
                .filter(|own| (held.is_some() && is_watched(own)) || is_plausible(own))
                .copied();
            let file = own.map(|own| &self.table.files[&ids[own]]);
            let has_only_grown = file
                .is_some_and(|file| Some(file.version) == track.proven_version)
                && matches!(track.place, FilePlace::In { is_short: false, .. });
            let sample = file.and_then(|file| file.sample());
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

    /// Notes the order of each log's files, for when they have lost their names. Names that were
    /// changing may mislead, so a file that no settled look has ranked comes after all ranked
    /// files.
    pub(super) fn keep_ranks(&mut self, found: &Findings) {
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
}
