//! Possible gaps: places where lines may have been lost, though nothing proves it.

use std::path::Path;

use super::{FileVerdict, Matching, Sighting, Standing, Subject, Use};
use crate::sources::file::Map;
use crate::sources::file::mark::Gap;

use crate::sources::file::scan::Reach;

#[derive(Default)]
struct Clues<'a> {
    /// Files that are not read, and may be generations all the same.
    unread: Vec<usize>,
    /// The file that each link leads to.
    linked: Map<&'a Path, usize>,
}

impl Matching<'_> {
    /// The possible gap of each subject, if it has one.
    pub(super) fn gaps(&mut self) -> Vec<Option<Gap>> {
        let mut clues = Clues::default();
        for (at, (file, used)) in self.files.iter().zip(&self.uses).enumerate() {
            match (used, file.entry.reach, &file.entry.matched) {
                (Use::Free, Reach::Search, _) | (Use::Older, Reach::Below, _) => {
                    clues.unread.push(at)
                }
                (Use::Free, ..) if file.is_backup() => clues.unread.push(at),
                (_, _, Some(link)) if file.is_named && *link != file.entry.path => {
                    _ = clues.linked.insert(link, at)
                }
                _ => {}
            }
        }
        Vec::from_iter((0..self.subjects.len()).map(|subject| self.gap(subject, &clues)))
    }

    fn gap(&mut self, subject: usize, clues: &Clues<'_>) -> Option<Gap> {
        let Subject { mark, standing, own, is_watched, .. } = self.subjects[subject];
        if standing != Standing::Live || mark.is_lost {
            return None;
        }
        let file = match self.verdicts[subject] {
            FileVerdict::Nowhere => {
                return self.was_rotated_out(subject, is_watched).then_some(Gap::Nowhere);
            }
            FileVerdict::Short(file)
                if (self.files[file].is_backup() || !self.files[file].is_named)
                    && self.was_rotated_out(subject, is_watched) =>
            {
                return Some(Gap::Nowhere);
            }
            FileVerdict::Short(file) => {
                let len = self.evidence.tail(file).end();
                // A later generation that holds only a header has the same digest as an earlier
                // copy that held only that header.
                let may_be_a_header = !is_watched
                    && !mark.seen.is_empty()
                    && mark.identity.path == mark.identity.log
                    && len < mark.identity.head.end()
                    && self.files_of[self.files[file].log][..self.rank[file]]
                        .iter()
                        .any(|older| self.uses[*older] == Use::Free);
                // A file that matches only by its head may instead have been cut back and then
                // given other lines.
                let is_guess =
                    own != Some(file) && (may_be_a_header || !self.was_copy(subject, file));
                return (is_guess || mark.seen.end() > mark.offset.max(len)).then_some(Gap::Cut);
            }
            FileVerdict::In(file) => file,
            FileVerdict::Parked(_) | FileVerdict::Superseded | FileVerdict::Unreadable(_) => {
                return None;
            }
        };
        let found = &self.files[file];
        let is_stand_in =
            !found.is_named || (found.is_backup() && found.entry.path != mark.identity.path);
        let has_own = self.subjects[subject].is_spent
            || own.is_some_and(|own| own == file || self.uses[own] == Use::Copy(file));
        if mark.seen.end() > mark.offset && !self.has_seen(subject, file) {
            Some(Gap::Cut)
        } else if is_stand_in
            && !self.has_named_copy(file)
            && self.was_rotated_out(subject, has_own)
        {
            Some(Gap::Nowhere)
        } else if self.may_be_a_successor(subject, file) {
            Some(Gap::Alike)
        } else {
            self.may_hide_a_generation(subject, file, clues).then_some(Gap::Unrelated)
        }
    }

    fn has_named_copy(&self, file: usize) -> bool {
        let mut copies = self.copies.get(&file).into_iter().flatten();
        copies.any(|copy| {
            (self.files[*copy].is_current()
                && self.files[*copy].stamp.bytes == self.files[file].stamp.bytes)
                || (self.files[*copy].is_named
                    && self.files[*copy].is_rotated()
                    && (self.files[file].is_named || self.heirs.contains_key(&file)))
        })
    }

    /// Whether the subject's file, which is gone, was its log's newest and has a successor.
    fn was_rotated_out(&self, subject: usize, is_end_known: bool) -> bool {
        let Subject { mark, log, own, is_watched, .. } = self.subjects[subject];
        // A new empty archive shows another generation, unless the subject's own file was empty.
        let has_no_archive = is_watched && (own == self.current[log] || !mark.is_blank());
        let is_newest = self.subjects_of[log].last() == Some(&subject);
        let mut new = self.files_of[log].iter().filter(|file| self.uses[**file] == Use::New);
        match is_end_known {
            // The end of the subject's file is known, but a whole generation may have come and gone
            // since the last look.
            true => {
                is_newest
                    && self.files_of[log].iter().any(|file| {
                        let found = &self.files[*file];
                        let is_new_and_empty = has_no_archive
                            && found.is_empty()
                            && found.is_named
                            && !found.is_judged;
                        found.is_rotated() && (self.uses[*file] == Use::New || is_new_and_empty)
                    })
            }
            false if mark.identity.path == mark.identity.log => {
                let is_free =
                    |file: &usize| self.uses[*file] == Use::Free && self.files[*file].is_rotated();
                self.current[log].is_some()
                    || new.next().is_some()
                    || !is_newest
                    || self.files_of[log].iter().any(is_free)
            }
            false => is_newest && new.next().is_some(),
        }
    }

    /// Whether `file` may be a later generation, as the subject knew too little of its own file to
    /// tell them apart. Rotation may have deleted the subject's file, unless an older generation is
    /// still there.
    fn may_be_a_successor(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, log, own, is_relocated, .. } = self.subjects[subject];
        let found = &self.files[file];
        let was_current = mark.identity.path == mark.identity.log;
        if own == Some(file)
            || !(was_current || (mark.is_blank() && own.is_none()))
            || is_relocated
            || found.log != log
            || !(found.is_named && found.is_rotated())
        {
            return false;
        }
        let (older, newer) = self.files_of[log].split_at(self.rank[file]);
        let is_generation = |other: &&usize| {
            let other = **other;
            self.files[other].is_named
                && !self.files[other].is_backup()
                && !matches!(self.uses[other], Use::Copy(_))
                && other != file
                && !self.are_twins(file, other)
        };
        let is_older = |other: &usize| {
            self.files[*other].is_judged && self.files[*other].is_rotated() && is_generation(&other)
        };
        if found.is_empty()
            || older.iter().any(|other| is_generation(&other))
            || newer.iter().any(is_older)
        {
            return false;
        }
        // A rename would have kept the inode, and copying or packing once leaves one rotated file.
        let was_renamed = own.is_none() && !found.is_packed();
        let Some(next) = newer.iter().find(is_generation).copied() else {
            return was_renamed && mark.is_blank();
        };
        (was_renamed || self.files[next].is_rotated())
            && self.bears_out(subject, next)
            && self.has_seen(subject, next)
    }

    /// Whether an unread file may be a generation between the subject's file and its new successor:
    /// it was made since the subject's file was last found, and last written between the two.
    fn may_hide_a_generation(&self, subject: usize, file: usize, clues: &Clues<'_>) -> bool {
        let Subject { mark, log, .. } = self.subjects[subject];
        let (known, found) = (&mark.identity, &self.files[file]);
        if clues.unread.is_empty() || known.path != known.log || !found.is_named {
            return false;
        }

        let has_moved = found.entry.path != known.path;
        let successor = match has_moved {
            true => self.current[log],
            false => clues.linked.get(&*known.matched).copied().filter(|other| *other != file),
        };
        let Some(successor) = successor.map(|successor| self.files[successor].stamp) else {
            return false;
        };
        let until_ns = match successor.inode.born_ns {
            born_ns if born_ns >= found.stamp.written_ns => born_ns,
            _ => successor.written_ns,
        };
        let is_between = |Sighting { stamp, .. }: &Sighting| {
            stamp.bytes > 0
                && stamp.made_ns() >= mark.found_ns
                && (found.stamp.written_ns..=until_ns).contains(&stamp.written_ns)
        };
        // If the subject's file was rotated to an unrelated name, a missed generation may have any
        // name too.
        let may_be_of_its_log = |other: &Sighting| match has_moved {
            true if found.log != log => true,
            true => other.entry.path.file_name().zip(known.log.file_name()).is_some_and(
                |(name, log)| name.as_encoded_bytes().starts_with(log.as_encoded_bytes()),
            ),
            false => other.entry.path.extension() == known.path.extension(),
        };
        clues.unread.iter().map(|other| &self.files[*other]).any(|other| {
            let is_unread = other.entry.reach == Reach::Search
                || (other.log == log
                    && if other.is_backup() {
                        !found.is_rotated()
                    } else {
                        other.entry.path.parent() != found.entry.path.parent()
                    });
            is_unread
                && other.stem() != found.stem()
                && may_be_of_its_log(other)
                && is_between(other)
        })
    }
}
