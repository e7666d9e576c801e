//! Which files are copies of others, and when a split goes on in one.

use std::cmp::Reverse;

use super::{FileVerdict, MOST_TRIED, Matching, Standing, Subject, Use};
use crate::sources::file::name::Role;
use crate::sources::file::print::HEAD_BYTES;
use crate::sources::file::scan::Reach;

impl Matching<'_> {
    /// The original that `file` is a copy of, among the files that have a split or are about to.
    pub(super) fn original_of(&mut self, file: usize) -> Option<usize> {
        let found = &self.files[file];
        let content = found.content.filter(|content| !content.is_empty)?;
        let alike = self.by_head.get(&content.head).filter(|_| content.is_distinctive);
        let is_claimed = |other: &&usize| matches!(self.uses[**other], Use::Claimed(_));
        // The next generation of a log that is followed is no copy of another log.
        let is_earlier = |s: &usize| {
            self.subjects[*s].standing == Standing::Live
                && self.subjects[*s]
                    .own
                    .is_some_and(|own| own != file && self.files[own].is_rotated())
        };
        let is_next = found.is_current()
            && self.subjects_of[found.log].iter().rev().take(MOST_TRIED).any(is_earlier);
        let may_be_original = |other: &&usize| {
            is_claimed(other) && !(is_next && self.files[**other].log != found.log)
        };
        let alike = alike.into_iter().flatten().filter(may_be_original).take(MOST_TRIED);
        // Search from the end, as the current file and backups sort last.
        let nameless = self.nameless_of.get(&found.log).into_iter().flatten();
        let others = nameless.chain(self.files_of[found.log].iter().rev());
        let named = self.by_stem.get(found.stem()).into_iter().flatten().chain(others);
        let named = named
            .take(MOST_TRIED)
            .filter(|other| is_claimed(other) || self.uses[**other] == Use::New);
        let (named, alike) = (Vec::from_iter(named.copied()), Vec::from_iter(alike.copied()));
        for other in named.into_iter().chain(alike.iter().copied()) {
            let used = self.uses[other];
            let is_likely = alike.contains(&other)
                || self.is_named_as_copy(other, file)
                || matches!(used, Use::Claimed(subject) if self.was_copy(subject, file));
            if !is_likely {
                continue;
            }
            if self.is_prefix(file, other) {
                return Some(other);
            }
            if self.uses[other] == Use::New
                && !self.files[other].is_empty()
                && self.is_prefix(other, file)
            {
                self.rely_on_shorter(other, file);
                // Both files are new, and `other`, which was handled first, is only a first part of
                // `file`.
                if self.are_twins(other, file)
                    || !self.files[other].is_named
                    || self.heirs.get(&file) == Some(&other)
                {
                    self.note_copy(file, other);
                }
            }
        }
        None
    }

    /// Whether their names make `copy` likely to be made from `original`. This decides for short
    /// files, which are often alike by chance: every generation may start with the same header.
    fn is_named_as_copy(&self, original: usize, copy: usize) -> bool {
        let (from, to) = (&self.files[original], &self.files[copy]);

        match (&from.entry.name.role, &to.entry.name.role) {
            _ if from.log != to.log => false,
            _ if self.are_twins(original, copy) => true,
            (Role::Backup, _) | (_, Role::Backup) => true,
            // The deleted file was replaced by a longer copy, which has been rotated since.
            (Role::Rotated(_), Role::Current) if from.is_named && to.stamp.is_deleted => {
                !from.is_judged && !self.heirs.contains_key(&copy)
            }
            (role, _) if !from.is_named => {
                // A tool that syncs a folder replaces the rotated files too.
                let is_synced =
                    to.is_rotated() && to.stamp.bytes == from.stamp.bytes && !to.repeats_a_line();
                let is_edited = to.entry.path == from.entry.path
                    && to.stamp.bytes > from.stamp.bytes
                    && !self.heirs.contains_key(&original);
                from.stamp.is_deleted
                    && (*role == Role::Current
                        || to.is_packed()
                        || (to.is_named && (is_synced || is_edited)))
            }
            (Role::Current, Role::Rotated(_)) => {
                let mut newer = self.files_of[to.log][self.rank[copy] + 1..].iter();
                if newer.any(|file| {
                    self.files[*file].is_named
                        && self.files[*file].is_rotated()
                        && self.files[*file].is_dated()
                        && !self.are_twins(*file, copy)
                }) {
                    return false;
                }
                let mut subjects = self.subjects_of[from.log].iter().rev().take(MOST_TRIED);
                let is_its = |s: &usize| {
                    self.is_sure(*s, copy)
                        || (self.subjects[*s].own == Some(copy)
                            && self.subjects[*s].mark.is_blank())
                };
                if subjects.clone().any(is_its) {
                    return false;
                }
                // A rename would have put another file at the log's name, born after the old one.
                let has_stayed = subjects.any(|s| {
                    let Subject { own, mark, .. } = self.subjects[*s];
                    let may_be_reused = !self.is_sure(*s, original) && to.is_packed();
                    own == Some(original) && mark.identity.path == from.entry.path && !may_be_reused
                });
                let born_ns = to.stamp.inode.born_ns;
                let is_long = to.content.is_some_and(|content| {
                    content.head.len == HEAD_BYTES && !content.repeats_a_line
                });
                let is_younger = is_long || (born_ns != 0 && born_ns >= from.stamp.inode.born_ns);
                (has_stayed && !to.repeats_a_line()) || (is_younger && !to.is_packed())
            }
            _ => false,
        }
    }

    pub(super) fn note_copy(&mut self, original: usize, copy: usize) {
        for copy in self.copies.remove(&copy).into_iter().flatten().chain([copy]) {
            self.uses[copy] = Use::Copy(original);
            self.copies.entry(original).or_default().push(copy);
        }
    }

    /// Whether the file goes on past all that the subject knows, as a copy of another split's file.
    pub(super) fn is_copy_of_another(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, .. } = self.subjects[subject];
        if own == Some(file) {
            return false;
        }
        // A later split that knows no byte has not taken its file yet.
        let blank = self.successors(subject).filter(|other| other.mark.is_blank());
        let deleted = Vec::from_iter(
            blank
                .filter_map(|other| other.own)
                .filter(|own| *own != file && !self.files[*own].is_named),
        );
        let is_copy = self
            .original_of(file)
            .is_some_and(|original| self.uses[original] != Use::Claimed(subject))
            || (self.files[file].is_packed()
                && deleted.into_iter().any(|own| self.is_prefix(file, own)));
        is_copy && self.evidence.tail(file).end() > mark.read_end().max(mark.seen.end())
    }

    /// Whether the subject should leave `from` for `to`, which holds all of it.
    pub(super) fn goes_on_in(&mut self, subject: usize, from: usize, to: usize) -> bool {
        let Subject { mark, own, .. } = self.subjects[subject];
        let is_own = own.map_or(
            self.files[to].entry.path == mark.identity.path && self.subjects[subject].is_relocated,
            |own| own == to,
        );
        let is_own = is_own
            || (own != Some(from)
                && self.files[to].is_current()
                && self.is_named_as_copy(to, from));
        let was_rotated = own == Some(from) && self.was_rotated(subject, from, to);
        let is_generation = self.files[from].is_rotated() && self.files[from].is_named;
        if (own == Some(from) && self.files[to].entry.reach == Reach::Search)
            || (is_generation && self.files[to].is_backup() && self.files[to].is_named)
            || (was_rotated
                && !(self.files[from].is_packed()
                    && (self.are_twins(from, to) || self.heirs.get(&to) == Some(&from))))
        {
            return false;
        }
        let is_related = self.is_distinctive(from)
            || self.is_named_as_copy(from, to)
            || (is_own && self.is_named_as_copy(to, from));
        let is_being_packed = self.files[to].content.is_some_and(|content| content.is_being_packed);
        if !is_related || (is_being_packed && self.is_prefix(to, from)) || !self.is_prefix(from, to)
        {
            return false;
        }
        let len = self.evidence.tail(to).end();
        let is_longer = len > self.evidence.tail(from).end();
        if is_longer && !is_own {
            self.evidence.rely_on_shorter(from, len);
        }
        is_longer
            || is_own
            || (self.files[from].is_backup()
                && self.files[to].is_named
                && !self.files[to].is_backup()
                && !self.files[to].is_packed())
    }

    /// Whether the subject's file `own` is a whole generation, so that `next` is not a copy of it.
    fn was_rotated(&mut self, subject: usize, own: usize, next: usize) -> bool {
        let found = &self.files[own];
        let has_successor = self.has_successor(subject, next) && !found.is_backup();
        let (is_named, is_deleted) = (found.is_named, found.stamp.is_deleted);
        // A rotated file that is edited or synced is replaced under its own name.
        let is_replaced = is_deleted
            && self.files[next].is_named
            && self.files[next].entry.path == self.files[own].entry.path
            && !self.files[own].repeats_a_line()
            && !self.heirs.contains_key(&own);
        (self.subjects[subject].mark.identity.name().is_rotated() && !is_replaced)
            || (has_successor && !is_deleted)
            || (!is_named && self.is_header(own, next))
    }

    /// Whether a file that lacks the last lines seen may have been cut or copied before them, and is
    /// not another generation with the same header.
    pub(super) fn may_stop_short(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, log, .. } = self.subjects[subject];
        let has_more_than_head = mark.read_end() > mark.identity.head.end()
            && mark.check.is_some_and(|check| !check.is_empty());
        if own == Some(file) && (self.is_sure(subject, file) || self.current[log] == own) {
            return has_more_than_head || mark.seen.is_empty();
        }
        self.files[file].log == log && self.was_copy(subject, file)
            || (self.files[file].log == log
                && has_more_than_head
                && self.evidence.tail(file).end() < mark.seen.end()
                && self.original_of(file).is_none())
    }

    /// Gives the subject the longest copy of its file that stops short of what it has read or seen.
    /// `may_guess` is set only once every split has had the chance to claim a file by better
    /// evidence.
    pub(super) fn choose_short(&mut self, subject: usize, may_guess: bool) {
        let Subject { mark, log, own, .. } = self.subjects[subject];
        let mut best = None;
        for file in self.candidates(subject, false) {
            let found = &self.files[file];
            let Some(content) = found.content else {
                let may_be_its = own == Some(file) || (found.is_rotated() && found.log == log);
                if may_guess && may_be_its && !found.is_excluded && self.is_in_order(subject, file)
                {
                    return self.give(subject, FileVerdict::Unreadable(file));
                }
                continue;
            };
            if content.is_empty
                || self.current[log] == Some(file)
                || !(found.is_rotated() || found.entry.matched.is_some())
            {
                continue;
            }
            if (self.was_copy(subject, file) || (may_guess && self.is_like_copy(subject, file)))
                && (own == Some(file) || self.is_in_order(subject, file))
            {
                let len = self.evidence.tail(file).end();
                let is_short =
                    len < mark.read_end().max(mark.seen.end()).max(mark.identity.head.end());
                best = best.max(is_short.then_some((len, Reverse(self.rank[file]), file)));
            }
        }
        best.into_iter().for_each(|(.., file)| self.give(subject, FileVerdict::Short(file)));
    }

    /// Guesses from its head whether `file` is a copy of the subject's file, though no look saw the
    /// two together. The head must not be a common header: the log must have other generations, and
    /// none of them may have it.
    fn is_like_copy(&self, subject: usize, file: usize) -> bool {
        let Subject { mark, log, own, .. } = self.subjects[subject];
        let found = &self.files[file];
        let head_of = |file: usize| {
            self.files[file].content.map(|content| content.head).filter(|head| !head.is_empty())
        };
        let others = self.files_of[log].iter().filter(|other| {
            self.files[**other].is_named && **other != file && !self.are_twins(file, **other)
        });
        let mut heads = others.filter_map(|other| head_of(*other)).peekable();
        let is_copied = mark.seal == 0 && own != Some(file) && (own.is_some() || found.is_packed());
        (is_copied && found.log == log && found.is_rotated() && self.is_distinctive(file))
            && head_of(file) == Some(mark.identity.head)
            && self.files_of[log][..self.rank[file]].iter().all(|older| {
                self.uses[*older] != Use::Free
                    || head_of(*older).is_none()
                    || self.are_twins(file, *older)
            })
            && heads.peek().is_some()
            && heads.all(|head| head != mark.identity.head)
    }
}
