//! The order of a log's files, and whether a claim would put its splits out of that order.

use super::{FileVerdict, MOST_TRIED, Matching, Sighting, Standing, Subject, Use};
use crate::sources::file::Map;
use crate::sources::file::disk::Stamp;
use crate::sources::file::name::{Age, Name, Role};

impl Matching<'_> {
    /// Sorts a log's files, oldest first.
    pub(super) fn rank(&mut self, log: usize) {
        let (mut members, files) = (self.files_of[log].clone(), self.files);
        sort_by_names(&mut members, files);
        members.iter().enumerate().for_each(|(rank, file)| self.rank[*file] = rank);
        let (nameless, named) =
            members.split_at(members.partition_point(|file| !files[*file].is_named));
        if !nameless.is_empty() {
            self.nameless_of.insert(log, nameless.to_vec());
        }
        // A file that has lost its name is ranked beside its copy, or else after the files that
        // were older at the last look.
        let mut rank = 0;
        for &file in nameless {
            let was_older = |other: &&usize| {
                let other = &files[**other];
                other.is_rotated()
                    && other.is_dated()
                    && !is_named_newer(other, &files[file])
                    && other.last_rank.is_some_and(|rank| Some(rank) < files[file].last_rank)
            };
            let after = named.iter().rfind(was_older).map_or(0, |older| self.rank[*older] + 1);
            let copy =
                named.iter().rev().take(MOST_TRIED).find(|copy| self.lives_on_in(file, **copy));
            self.heirs.extend(copy.map(|copy| (file, *copy)));
            let copy = copy.filter(|copy| !self.is_shared(**copy, file));
            self.ranked_by_heir.extend(copy.map(|_| file));
            rank = copy.map_or(rank.max(after), |copy| self.rank[*copy]);
            self.rank[file] = rank;
        }
        members.sort_by_key(|file| self.rank[*file]);
        self.set_order(log, members);
    }

    fn set_order(&mut self, log: usize, members: Vec<usize>) {
        members.iter().enumerate().for_each(|(rank, file)| self.rank[*file] = rank);
        self.files_of[log] = members;
    }

    /// The later splits of the subject's log, newest first, up to `MOST_TRIED`.
    pub(super) fn successors(&self, subject: usize) -> impl Iterator<Item = &Subject<'_>> {
        let all = self.subjects_of[self.subjects[subject].log].iter().rev();
        all.take_while(move |other| **other > subject)
            .take(MOST_TRIED)
            .map(|other| &self.subjects[*other])
    }

    /// The indexes of the earlier splits of the subject's log, newest first, up to `MOST_TRIED`.
    fn predecessors(&self, subject: usize) -> impl Iterator<Item = usize> {
        let all = self.subjects_of[self.subjects[subject].log].iter().rev().copied();
        all.skip_while(move |other| *other >= subject).take(MOST_TRIED)
    }

    /// Most rotators give the newest generation the lowest number, but some count upwards. That shows
    /// when the file that was the log's newest now has a lower number than all new ones, which were
    /// also written after it.
    pub(super) fn turn_if_counting_up(&mut self, log: usize) {
        let (files, members) = (self.files, &self.files_of[log]);
        let has_number = |file: &usize| {
            files[*file].is_named
                && matches!(files[*file].entry.name.role, Role::Rotated(Age::Number(_)))
        };
        let newest = self.subjects_of[log].last().copied().filter(|subject| {
            let Subject { mark, standing, .. } = self.subjects[*subject];
            standing == Standing::Live && mark.identity.path == mark.identity.log
        });
        let Some(known) = newest
            .and_then(|subject| {
                self.verdicts[subject].file().or(self.subjects[subject].own.filter(|own| {
                    self.subjects[subject].mark.is_blank() && self.is_sure(subject, *own)
                }))
            })
            .filter(has_number)
        else {
            return;
        };
        let is_new = |file: &&usize| {
            has_number(file)
                && self.uses[**file] == Use::New
                && files[**file].stem() != files[known].stem()
        };
        let is_later = |file: &usize| {
            self.rank[*file] < self.rank[known]
                && files[*file].stamp.written_ns >= files[known].stamp.written_ns
        };
        let mut new = members.iter().filter(is_new).peekable();
        // The log's earlier splits must have still lower numbers, if they have files.
        let agrees = |subject: &usize| match self.verdicts[*subject].file() {
            Some(file) => {
                file == known || (has_number(&file) && self.rank[file] > self.rank[known])
            }
            None => {
                let Subject { mark, standing, own, .. } = self.subjects[*subject];
                standing != Standing::Live
                    || !mark.is_blank()
                    || own.is_some_and(|own| has_number(&own) && self.rank[own] >= self.rank[known])
            }
        };
        if new.peek().is_none() || !new.all(is_later) || !self.subjects_of[log].iter().all(agrees) {
            return;
        }
        let mut turned = members.iter().copied().filter(has_number).rev();
        let members = Vec::from_iter(
            members
                .iter()
                .filter_map(|file| if has_number(file) { turned.next() } else { Some(*file) }),
        );
        self.set_order(log, members);
    }

    /// Whether `copy` holds all of `file`, or is an archive of more than its header.
    fn lives_on_in(&mut self, file: usize, copy: usize) -> bool {
        let found = &self.files[copy];
        if !found.is_rotated() || found.is_empty() || !self.is_prefix(copy, file) {
            return false;
        }
        self.evidence.tail(copy) == self.evidence.tail(file)
            || (found.is_packed() && !self.is_shared(copy, file))
    }

    /// Whether `file` comes before the files of the subject's successors.
    pub(super) fn is_in_order(&self, subject: usize, file: usize) -> bool {
        let Subject { log, mark: known, .. } = self.subjects[subject];
        let is_placed = |file: &usize| {
            let file = &self.files[*file];
            file.log == log && (file.is_current() || (file.is_named && file.is_rotated()))
        };
        let later = self.subjects_of[log].partition_point(|other| *other <= subject);
        let later = self.subjects_of[log][later..].iter().take(MOST_TRIED);
        let mut later =
            later.filter_map(|other| match (self.verdicts[*other], &self.subjects[*other]) {
                (FileVerdict::In(file) | FileVerdict::Short(file), _) => Some(file),
                // A split that knows no byte has no verdict yet, so assume the file with its inode.
                (_, Subject { mark, own: Some(own), standing: Standing::Live, .. })
                    if mark.is_blank() =>
                {
                    Some(*own).filter(|own| {
                        *own != file
                            || known.is_blank()
                            || (known.identity.name().is_rotated() && self.is_sure(*other, *own))
                    })
                }
                _ => None,
            });

        let are_ranked = |other: usize| {
            let is_ranked = |file: &usize| {
                is_placed(file)
                    || self.ranked_by_heir.contains(file)
                    || (self.subjects[subject].mark.is_blank() && !self.files[*file].is_named)
            };
            is_ranked(&file)
                && is_ranked(&other)
                && (self.files[other].is_current() || !self.files[other].is_empty())
                && self.files[file].is_dated()
        };
        later.all(|other| {
            other != file && !(are_ranked(other) && self.rank[file] > self.rank[other])
        })
    }

    /// Whether a later split of the log has a file of its own, other than this one.
    pub(super) fn has_successor(&self, subject: usize, file: usize) -> bool {
        let own = self.subjects[subject].own;
        self.successors(subject).any(|other| {
            other.standing == Standing::Live && other.own != Some(file) && other.own != own
        })
    }

    /// The oldest split of the log from which on every split's file comes after `file`.
    pub(super) fn first_split_after(&self, file: usize) -> Option<usize> {
        let (found, log) = (&self.files[file], self.files[file].log);
        let is_later = |other: usize| {
            let later = &self.files[other];
            later.log == log
                && later.is_dated()
                && !later.is_backup()
                && self.rank[other] > self.rank[file]
        };
        let newest = self.subjects_of[log].iter().rev().take(MOST_TRIED);
        let placed = newest.filter_map(|subject| Some((*subject, self.verdicts[*subject].file()?)));
        let later = placed.take_while(|(_, other)| is_later(*other)).last();
        later.filter(|_| !found.is_backup() && found.is_dated()).map(|(subject, _)| subject)
    }

    /// How many splits just before the subject know no byte of their files, and have lost their inodes.
    pub(super) fn homeless_before(&self, subject: usize) -> usize {
        let is_homeless = |other: &&Subject<'_>| {
            other.standing == Standing::Live
                && other.mark.is_blank()
                && other.own.is_none()
                && other.mark.identity.path == other.mark.identity.log
        };
        self.predecessors(subject)
            .map(|other| &self.subjects[other])
            .take_while(is_homeless)
            .count()
    }

    /// Whether `file` comes before the file of one of the subject's predecessors.
    pub(super) fn is_before_a_predecessor(&self, subject: usize, file: usize) -> bool {
        let log = self.subjects[subject].log;
        let is_placed = |file: usize| {
            let file = &self.files[file];
            file.log == log && file.is_named && file.is_rotated() && file.is_dated()
        };
        let mut earlier =
            self.predecessors(subject).filter_map(|other| self.verdicts[other].file());
        is_placed(file)
            && earlier.any(|other| {
                (is_placed(other)
                    || self.ranked_by_heir.contains(&other)
                    || self.current[log] == Some(other))
                    && self.rank[other] > self.rank[file]
            })
    }
}

/// Sorts each series by name, within the places that its members have in `order`. A series is
/// separate logs whose names differ only by a number or a date, such as one for each day.
pub(super) fn sort_series(order: &mut [usize], files: &[Sighting]) {
    let mut series = Map::<_, Vec<_>>::default();
    for (place, file) in order.iter().enumerate() {
        let entry = &files[*file].entry;
        if let Name { log, role: Role::Rotated(age), is_ambiguous: true, .. } = Name::of(&entry.log)
            && age != Age::Unknown
        {
            series
                .entry((entry.log.with_file_name(log), std::mem::discriminant(&age)))
                .or_default()
                .push((age, place, *file));
        }
    }
    for mut members in series.into_values() {
        let places = Vec::from_iter(members.iter().map(|(_, place, _)| *place));
        members.sort();
        places.into_iter().zip(members).for_each(|(place, (.., file))| order[place] = file);
    }
}

/// Whether numbers or dates make `one` newer than `other`. Rotation only renames a file to an older
/// name, so this holds even if `other`'s name is out of date.
fn is_named_newer(one: &Sighting, other: &Sighting) -> bool {
    match (&one.entry.name.role, &other.entry.name.role) {
        (Role::Rotated(one), Role::Rotated(other)) => {
            std::mem::discriminant(one) == std::mem::discriminant(other) && one > other
        }
        _ => false,
    }
}

/// Numbers or dates order a log's files if all of its rotated names have them, and otherwise times
/// do. Files with no name left come first, in the order that they had.
fn sort_by_names(members: &mut [usize], files: &[Sighting]) {
    let age = |file: &usize| match &files[*file].entry.name.role {
        Role::Rotated(age) => Some(age),
        _ => None,
    };
    let mut kinds = members.iter().filter_map(age).map(std::mem::discriminant);
    let first = kinds.next().filter(|first| *first != std::mem::discriminant(&Age::Unknown));
    let by_name = first.is_some_and(|first| kinds.all(|kind| kind == first));
    members.sort_by_key(|at| {
        let file = &files[*at];
        let class = match file.entry.name.role {
            Role::Rotated(_) => 1,
            Role::Backup => 2,
            Role::Current => 3,
        };
        let Stamp { written_ns, inode, .. } = file.stamp;
        let named = age(at).filter(|_| by_name);
        (
            file.is_named,
            file.last_rank.filter(|_| !file.is_named),
            class,
            named,
            // Only the newest rotated file can still get lines, so an empty one's time says nothing.
            if named.is_some() { file.is_packed() } else { file.is_empty() && !file.is_packed() },
            written_ns,
            inode.born_ns,
            &file.entry.path,
        )
    });
}
