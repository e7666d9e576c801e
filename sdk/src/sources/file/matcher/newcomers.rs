//! What becomes of the files that no split has claimed by their bytes.

use std::cmp::Reverse;

use super::order::sort_series;
use super::{FileVerdict, MOST_TRIED, Matching, Newcomer, Standing, Subject, Use};
use crate::sources::file::disk::Inode;
use crate::sources::file::name::Role;
use crate::sources::file::scan::Reach;
use crate::sources::file::{Map, Set};

impl Matching<'_> {
    /// The new files, oldest first, and those that would be new if they could be read.
    pub(super) fn admit(&mut self) -> (Vec<Newcomer>, Vec<usize>) {
        let subjects = self.subjects;
        let is_blank =
            |s: &usize| subjects[*s].standing != Standing::Lost && subjects[*s].mark.is_blank();
        let blank = Vec::from_iter((0..subjects.len()).filter(is_blank));
        let expected = Set::from_iter(blank.iter().filter_map(|subject| subjects[*subject].own));
        let mut refused = Vec::new();
        for log in 0..self.files_of.len() {
            self.sort_out(log, &expected, &mut refused);
            self.turn_if_counting_up(log);
        }
        let resumed = self.resume_lost();
        blank.into_iter().for_each(|subject| self.place_blank(subject, &resumed));
        let newcomers = self.oldest_first().into_iter();
        let newcomer = |file| Newcomer {
            file,
            resumes: resumed.get(&file).copied(),
            extends: self.extended_by(file),
            precedes: self.first_split_after(file),
        };
        (newcomers.map(newcomer).collect(), refused)
    }

    /// Finds each free file of a log to be a copy, new, or from before the log was followed.
    fn sort_out(&mut self, log: usize, expected: &Set<usize>, refused: &mut Vec<usize>) {
        let files = self.files;
        let mut free = self.files_of[log].clone();
        free.retain(|file| self.uses[*file] == Use::Free);
        if free.is_empty() {
            return;
        }
        // An original comes before what may be its copy.
        free.sort_by_key(|file| {
            let role = &files[*file].entry.name.role;
            (*role == Role::Backup, *role != Role::Current, files[*file].is_packed())
        });

        let has_generations = self.may_have_new_generations(log);
        for file in free {
            let found = &files[file];
            let is_generation = found.is_rotated() && found.entry.matched.is_none();
            let is_wanted = match is_generation {
                _ if expected.contains(&file) => true,
                _ if !found.is_named && (found.is_judged || found.is_empty()) => continue,
                true => has_generations && !found.is_excluded && self.is_in_reach(log, file),
                false if found.entry.matched.is_some() => true,
                false => continue,
            };
            // A split has had this file under the log's own name, so it is not a copy of an earlier
            // generation.
            let is_own = expected.contains(&file) && found.is_rotated() && !found.is_packed();
            match self.original_of(file).filter(|original| {
                !(is_own
                    && self.rank[*original] < self.rank[file]
                    && files[*original].log == log
                    && matches!(self.uses[*original], Use::Claimed(_)))
            }) {
                Some(original) => self.note_copy(original, file),
                None if !is_wanted => self.uses[file] = Use::Older,
                None if found.content.is_none() => refused.push(file),
                // An archive that is cut short may hide any amount of text.
                None if found.is_empty() && found.is_packed() && found.is_rotated() => {
                    refused.push(file)
                }
                // An empty file with a rotated name may be the start of a copy.
                None if found.is_empty() && found.entry.name.role != Role::Current => {}
                None => {
                    self.uses[file] = Use::New;
                    // The file would be a mere copy if the unpacked file of the same name has grown
                    // since its sample.
                    if let Some(twin) = self.unpacked_twin(file) {
                        self.rely_on_shorter(twin, file);
                    }
                }
            }
        }
    }

    /// Whether a log is followed, and may have been rotated since it was last seen.
    fn may_have_new_generations(&mut self, log: usize) -> bool {
        let newest = self.subjects_of[log].last().copied().zip(self.current[log]);
        let has_seen = newest.is_some_and(|(subject, file)| self.has_seen(subject, file));
        let subjects =
            self.subjects_of[log].iter().map(|s| (&self.subjects[*s], self.verdicts[*s]));
        let mut live = subjects.clone().filter(|(subject, _)| subject.standing == Standing::Live);
        let is_in_place = |(subject, verdict): (&Subject<'_>, FileVerdict)| {
            verdict.file().is_some_and(|file| {
                self.files[file].is_current()
                    && (subject.is_verified
                        || subject.is_relocated
                        || subject.own == Some(file) && has_seen)
            }) && subject.mark.identity.path == subject.mark.identity.log
        };
        let has_not_rotated = live.next().is_some_and(is_in_place) && live.next().is_none();
        subjects.into_iter().any(|(subject, _)| subject.follows_log) && !has_not_rotated
    }

    /// Whether a file may count as a generation of `log`. A subfolder may hold another log of the
    /// same name, so its files count only once a split's file has moved there, or may have.
    fn is_in_reach(&self, log: usize, file: usize) -> bool {
        let entry = &self.files[file].entry;
        if entry.reach != Reach::Below {
            return true;
        }
        let has_live =
            self.subjects_of[log].iter().any(|s| self.subjects[*s].standing == Standing::Live);
        let may_be_there = |subject: &usize| {
            let Subject { mark, standing, .. } = self.subjects[*subject];
            match self.verdicts[*subject] {
                FileVerdict::In(file)
                    if self.files[file].is_named
                        && !self.files[file].is_backup()
                        && !(self.files[file].is_current()
                            && self.files[file].stamp.bytes < mark.seen.end()) =>
                {
                    self.files[file].entry.path.parent() == entry.path.parent()
                }
                _ => {
                    standing == Standing::Live
                        || !has_live
                        || mark.identity.path.parent() == entry.path.parent()
                }
            }
        };
        self.subjects_of[log].iter().any(may_be_there)
    }

    /// For the first file of a log, the longest file of another log that it holds all of.
    fn extended_by(&mut self, file: usize) -> Option<usize> {
        let (files, content) = (self.files, self.files[file].content?);
        let alike = self
            .by_head
            .get(&content.head)
            .filter(|_| self.subjects_of[files[file].log].is_empty())?
            .iter()
            .copied();
        let is_another = |other: &usize| {
            matches!(self.uses[*other], Use::Claimed(_)) && files[*other].log != files[file].log
        };
        let mut others = Vec::from_iter(alike.filter(is_another).take(MOST_TRIED));
        others.retain(|other| self.is_prefix(*other, file));
        others.into_iter().max_by_key(|other| self.evidence.tail(*other).end())
    }

    /// Maps each new file that has a lost split's hashes to that split.
    fn resume_lost(&mut self) -> Map<usize, usize> {
        let (subjects, mut resumed) = (self.subjects, Map::default());
        if !self.uses.contains(&Use::New) {
            return resumed;
        }
        let (mut lost, going_on): (Vec<_>, Vec<_>) =
            (0..subjects.len()).partition(|s| subjects[*s].standing == Standing::Lost);
        // A split that resumes a lost one has the same generation number, so no lost split is
        // resumed twice.
        let generation = |subject: &usize| subjects[*subject].mark.identity.generation;
        let mut generations = Set::from_iter(going_on.iter().map(generation));
        lost.sort_by_key(|subject| Reverse(subjects[*subject].mark.offset));
        for subject in lost.into_iter().filter(|subject| !subjects[*subject].mark.is_blank()) {
            let Subject { mark, own, .. } = subjects[subject];
            let is_same_inode = |own: &usize| {
                mark.identity.inode != Inode::default()
                    && (self.is_sure(subject, *own)
                        || self.files[*own].entry.path == mark.identity.path)
            };
            let alike = self.by_head.get(&mark.identity.head).into_iter().flatten().copied();
            let is_open =
                |file: &usize| self.uses[*file] == Use::New && !resumed.contains_key(file);
            let files = own.filter(is_same_inode).into_iter().chain(alike).filter(is_open);
            let files = Vec::from_iter(files.take(MOST_TRIED));
            let file = files.into_iter().find(|file| {
                self.bears_out(subject, *file)
                    && self.has_seen(subject, *file)
                    && (self.is_sure(subject, *file) || !self.knows_only_a_header(subject, *file))
            });
            if let Some(file) = file.filter(|_| generations.insert(generation(&subject))) {
                resumed.insert(file, subject);
            }
        }
        resumed
    }

    /// Finds the file of a split that knows no byte of it: the one with the first lines that its
    /// log got after the split was made.
    fn place_blank(&mut self, subject: usize, resumed: &Map<usize, usize>) {
        let Subject { mark, log, own, standing, is_spent, .. } = self.subjects[subject];
        let (files, known) = (self.files, &mark.identity);
        let is_own_named = own.is_some_and(|own| files[own].is_named);
        let is_open = |file: &usize| match self.uses[*file] {
            Use::New => !resumed.contains_key(file),
            // An empty file may be the start of a copy, but only while the original is there.
            Use::Free => {
                own == Some(*file)
                    || (files[*file].is_empty()
                        && !is_own_named
                        && !self.is_before_a_predecessor(subject, *file))
            }
            _ => false,
        };
        let original = own.and_then(|own| match self.uses[own] {
            Use::Copy(original) => Some(original),
            _ => None,
        });
        let kept = original.or(own).filter(is_open).filter(|file| self.is_in_order(subject, *file));
        let is_unread = standing == Standing::Live && !is_spent && mark.offset == 0;
        // Rotation deletes the oldest first, so if a later split's file is gone, so is this
        // split's.
        let later_owns = Vec::from_iter(self.successors(subject).filter_map(|other| other.own));
        let is_outlived = later_owns.iter().any(|own| {
            !(files[*own].is_named || files[*own].is_empty() || self.copies.contains_key(own))
        });
        let is_its = |file: &usize| {
            let is_before_own = match kept {
                // The split's own file was copied and emptied, or its lines were written late to an
                // older file.
                Some(kept) => {
                    files[kept].log == log
                        && self.rank[*file] < self.rank[kept]
                        && !files[*file].is_empty()
                }
                None => {
                    known.path == known.log
                        || (files[*file].is_packed()
                            && self.subjects_of[log].last() != Some(&subject))
                }
            };
            is_before_own
                && is_unread
                && !(is_outlived && files[*file].is_named)
                && !files[*file].is_backup()
                && !self.is_before_a_predecessor(subject, *file)
                && self.is_in_order(subject, *file)
        };
        let mut open = self.files_of[log].iter().copied().filter(is_open);
        let oldest = open.clone().filter(is_its).min_by_key(|file| files[*file].is_empty());
        // With no inode to go by, as when an operator made the split, match by path alone.
        let named =
            || open.find(|file| mark.check.is_none() && files[*file].entry.path == known.path);
        // A deleted file that is a copy so far may yet get lines of its own.
        let may_get_lines = original.is_some() && kept.is_none() && !is_own_named && !is_spent;
        let verdict = match (oldest.filter(|_| !may_get_lines).or(kept).or_else(named), own) {
            (Some(file), _) if files[file].content.is_some() => FileVerdict::In(file),
            (Some(file), _) if files[file].is_excluded => FileVerdict::Nowhere,
            (Some(file), _) => FileVerdict::Unreadable(file),
            (None, Some(own))
                if may_get_lines || (original.is_some() && files[own].is_current()) =>
            {
                return self.verdicts[subject] = FileVerdict::Parked(own);
            }
            (None, _) if self.is_superseded(subject, &later_owns) => FileVerdict::Superseded,
            (None, _) => FileVerdict::Nowhere,
        };
        if let Some((kept, file)) = kept.zip(verdict.file()).filter(|(kept, file)| kept != file) {
            // `file` would be a mere copy if the split's own file has been written meanwhile.
            self.rely_on_shorter(kept, file);
        }
        self.give(subject, verdict);
    }

    /// Whether a blank split that has found no file has lost nothing, as another split has its lines.
    fn is_superseded(&self, subject: usize, later_owns: &[usize]) -> bool {
        let Subject { mark, log, own, is_spent, .. } = self.subjects[subject];
        let is_predecessors = |file: usize| match self.uses[file] {
            Use::Claimed(other) => other < subject && self.subjects[other].log == log,
            _ => false,
        };
        match own {
            None => {
                mark.identity.path == mark.identity.log
                    && self.current[log].is_some_and(is_predecessors)
            }
            Some(_) if is_spent => false,
            Some(own) if matches!(self.uses[own], Use::Copy(_)) => true,
            // A later split was made for `own`, so this split's lines were in another file.
            Some(own) if later_owns.contains(&own) => false,
            Some(own) => {
                self.is_sure(subject, own) || self.files[own].entry.path == mark.identity.path
            }
        }
    }

    /// The new files by their times, except that those of a log or a series keep their own order.
    fn oldest_first(&self) -> Vec<usize> {
        let is_new = |file: &usize| self.uses[*file] == Use::New;
        let mut by_time = Vec::from_iter((0..self.files.len()).filter(is_new));
        by_time.sort_by_key(|file| {
            (self.files[*file].stamp.written_ns, self.files[*file].entry.path.as_os_str())
        });
        let mut of_log =
            Vec::from_iter(self.files_of.iter().map(|files| files.iter().copied().filter(is_new)));
        let mut order = Vec::from_iter(
            by_time.into_iter().filter_map(|file| of_log[self.files[file].log].next()),
        );
        sort_series(&mut order, self.files);
        order
    }
}
