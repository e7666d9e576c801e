//! Each split that knows some bytes of its file takes the file that has them.

use std::cmp::Reverse;

use super::{FileVerdict, MOST_TRIED, Matching, Standing, Subject, Use};
use crate::sources::file::name::{Name, Role};
use crate::sources::file::print::HEAD_BYTES;
use crate::sources::file::scan::Reach;

impl Matching<'_> {
    pub(super) fn claim(&mut self) {
        let subjects = self.subjects;
        let claims =
            |s: &usize| subjects[*s].standing != Standing::Lost && !subjects[*s].mark.is_blank();
        let mut order = Vec::from_iter((0..subjects.len()).filter(claims));
        // Splits that know most of their file go first: a short hash fits many files by chance.
        let strength = |s: &usize| {
            let Subject { mark, standing, .. } = subjects[*s];
            (standing != Standing::Live, Reverse(mark.read_end().max(mark.seen.end())))
        };
        // Of two splits that had the same inode, the later one has it now.
        order.sort_by_key(|s| (strength(s), Reverse(*s)));
        order.iter().for_each(|subject| self.keep_own(*subject));
        order.sort_by_key(|s| (strength(s), *s));
        for &subject in &order {
            self.choose(subject);
            if self.verdicts[subject] == FileVerdict::Nowhere {
                self.choose_short(subject, false);
            }
        }
        order.retain(|subject| self.verdicts[*subject] == FileVerdict::Nowhere);
        order.into_iter().for_each(|subject| self.choose_short(subject, true));
    }

    pub(super) fn give(&mut self, subject: usize, verdict: FileVerdict) {
        if let Some(before) = self.verdicts[subject].file() {
            self.uses[before] = Use::Free;
        }
        if let Some(file) = verdict.file() {
            self.uses[file] = Use::Claimed(subject);
        }
        self.verdicts[subject] = verdict;
    }

    /// Gives the subject the file with its inode, if that is plainly its own, before another split
    /// can take it.
    fn keep_own(&mut self, subject: usize) {
        let Subject { mark, own: Some(own), .. } = self.subjects[subject] else { return };
        let has_stayed = self.files[own].entry.path == mark.identity.path;
        if self.uses[own] == Use::Free
            && (has_stayed || self.is_sure(subject, own) || self.files[own].repeats_a_line())
            && self.bears_out(subject, own)
            && self.has_seen(subject, own)
            && !self.is_look_alike(subject, own)
        {
            self.give(subject, FileVerdict::In(own));
        }
    }

    /// Whether the file that has the subject's inode is a later generation with the same header: it
    /// was emptied and filled again, or was given the number of one that is gone.
    fn is_look_alike(&mut self, subject: usize, own: usize) -> bool {
        let found = &self.files[own];
        let is_late = !self.is_in_order(subject, own)
            || (found.is_backup() && self.has_successor(subject, own));
        is_late
            && (found.is_current() || !self.is_sure(subject, own))
            && self.knows_only_a_header(subject, own)
            && !self.ends_as_seen(subject, own)
    }

    /// Gives the subject the oldest generation that has its hashes, or a copy that merely extends
    /// that generation.
    fn choose(&mut self, subject: usize) {
        let (Subject { own, log, .. }, files) = (&self.subjects[subject], self.files);
        // `keep_own` may have run before the subject's successors had their files.
        if self.verdicts[subject].file().is_some_and(|own| self.is_look_alike(subject, own)) {
            self.give(subject, FileVerdict::Nowhere);
        }
        let kept = self.verdicts[subject].file();
        // Only under the name that its writer opens can a file have been emptied and filled again.
        let fixed =
            own.filter(|own| self.is_sure(subject, *own) && self.current[*log] != Some(*own));
        let is_rotated_away = |own: usize| files[own].is_named && !files[own].is_backup();
        let mut pool =
            self.candidates(subject, kept == fixed && fixed.is_some_and(is_rotated_away));
        pool.retain(|file| {
            self.may_take(subject, *file)
                && self.bears_out(subject, *file)
                && !self.is_of_another_generation(subject, *file)
        });
        if pool.is_empty() {
            return;
        }
        pool.extend(kept);
        pool.sort_by_key(|file| {
            let is_elsewhere = files[*file].log != *log;
            (
                is_elsewhere,
                is_elsewhere && *own != Some(*file),
                files[*file].is_backup(),
                self.rank[*file],
                *file,
            )
        });
        let mut with_seen = pool.clone();
        with_seen.retain(|file| self.has_seen(subject, *file));

        pool.retain(|file| self.may_stop_short(subject, *file));
        let pool = if with_seen.is_empty() { pool } else { with_seen };
        let Some(mut best) = fixed.filter(|own| pool.contains(own)).or(pool.first().copied())
        else {
            return;
        };
        // The oldest candidates belong to earlier splits that know no byte of their files.
        let waiting = self.homeless_before(subject).min(pool.len() - 1);
        if waiting > 0 && Some(best) != fixed && self.knows_only_a_header(subject, best) {
            best = pool[waiting];
        }
        let mut outgrown = Vec::new();
        for file in pool {
            if file != best && !outgrown.contains(&file) && self.goes_on_in(subject, best, file) {
                outgrown.push(std::mem::replace(&mut best, file));
            }
        }
        if let Some(own) = kept.filter(|own| *own != best && self.is_prefix(*own, best)) {
            self.rely_on_shorter(own, best);
        }
        self.give(subject, FileVerdict::In(best));
        outgrown
            .into_iter()
            .filter(|file| !files[*file].is_named)
            .for_each(|file| self.uses[file] = Use::Spent);
    }

    /// Whether a file has the subject's hashes only because another generation starts the same way.
    fn is_of_another_generation(&mut self, subject: usize, file: usize) -> bool {
        let kept = self.verdicts[subject].file().map(|kept| &self.files[kept]);
        let is_settled = kept.is_some_and(|kept| kept.is_rotated() || kept.repeats_a_line());
        self.is_copy_of_another(subject, file)
            || (self.is_before_a_predecessor(subject, file)
                && self.knows_only_a_header(subject, file)
                && (kept.is_some() || !self.ends_as_seen(subject, file)))
            || (is_settled && self.is_anothers(subject, file))
    }

    /// The free files that may be the subject's. If it `is_placed`, and so sure of its file, only
    /// possible copies of that file are needed.
    pub(super) fn candidates(&self, subject: usize, is_placed: bool) -> Vec<usize> {
        let Subject { mark, own, log, .. } = self.subjects[subject];
        let is_free = |file: &&usize| self.uses[**file] == Use::Free;
        let path = &mark.identity.path;
        let mut files = Vec::from_iter(own.iter().filter(is_free).copied());
        let mut add = |more: Option<&Vec<usize>>| {
            files.extend(more.into_iter().flatten().filter(is_free).take(MOST_TRIED));
        };
        add(self.by_head.get(&mark.identity.head));
        add(self.nameless_of.get(&log));
        match own.filter(|_| is_placed) {
            Some(own) => add(self.by_stem.get(self.files[own].stem())),
            None => {
                add(self.by_stem.get(Name::of(path).unpacked(path)));
                add(Some(&self.files_of[log]));
            }
        }
        files.sort_unstable();
        files.dedup();
        files
    }

    /// Whether a file that has the subject's hashes is likely to be its file, and not a chance
    /// match.
    fn may_take(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, log, .. } = self.subjects[subject];
        let (known, files) = (&mark.identity, self.files);
        let found = &files[file];
        if own == Some(file) {
            return !self.is_look_alike(subject, file);
        }
        let is_over = self.subjects[subject].is_spent
            && own.is_some_and(|own| files[own].stamp.is_deleted)
            && self.bears_out(subject, file)
            && !self.ends_as_seen(subject, file)
            && (self.is_anothers(subject, file) || self.knows_only_a_header(subject, file));
        if (is_over || ((!found.is_named || found.is_backup()) && found.is_judged))
            && !self.was_copy(subject, file)
        {
            return false;
        }
        let is_distinctive = known.head.len == HEAD_BYTES && self.is_distinctive(file);
        let is_homeless = self.verdicts[subject] == FileVerdict::Nowhere;
        let was_current = known.path == known.log || known.name().role == Role::Backup;

        let is_likely = match &found.entry.name.role {
            // The same path is not enough for a rotated name, which passes from one generation to
            // the next.
            _ if found.is_named
                && found.entry.path == known.path
                && (!found.is_rotated() || found.stamp.bytes <= mark.seen.end()) =>
            {
                true
            }
            _ if found.log != log || found.entry.reach == Reach::Search => {
                let is_needed = mark.has_unread() || (was_current && self.current[log].is_some());
                // The reader's own output may hold the same lines, but is older than the last look
                // that found the split's file.
                let has_birth = found.stamp.inode.born_ns != 0 || found.is_packed();
                let is_new = has_birth && found.stamp.made_ns() >= mark.found_ns;
                let is_made_from_it = is_needed && is_new && !found.is_excluded;
                let is_anothers = found.log != log
                    && !self.subjects_of[found.log].is_empty()
                    && !self.ends_as_seen(subject, file);
                is_distinctive
                    && is_homeless
                    && !is_anothers
                    && (found.entry.matched.is_some() || is_made_from_it)
            }
            _ if self.heirs.get(&file).is_some_and(|heir| files[*heir].is_packed()) => true,
            // A backup needs more evidence, as it may be a temporary file that is thrown away.
            Role::Backup => {
                let is_new = self.subjects[subject].is_watched
                    || found.entry.matched.is_some()
                    || is_distinctive
                    || found.stamp.changed_ns >= mark.found_ns;
                ((was_current && is_new) || self.was_copy(subject, file))
                    && (is_homeless || found.entry.matched.is_some())
                    && !(is_homeless
                        && self.bears_out(subject, file)
                        && !self.ends_as_seen(subject, file)
                        && self.knows_only_a_header(subject, file))
            }
            Role::Current => is_distinctive || was_current,
            Role::Rotated(_) => {
                let is_told_apart = !found.repeats_a_line()
                    && self.bears_out(subject, file)
                    && (own.is_some_and(|own| !self.is_sure(subject, own))
                        || self.ends_as_seen(subject, file)
                        || !self.knows_only_a_header(subject, file));
                found.is_packed()
                    || was_current
                    || is_distinctive
                    || self.subjects[subject].is_relocated
                    || is_told_apart
            }
        };
        let is_archive = found.is_packed() && own.is_some_and(|own| self.are_twins(own, file));
        // Short generations are often all alike, so only their order tells which is which.
        is_likely
            && (is_archive
                || self.is_in_order(subject, file)
                || (is_distinctive && self.ends_as_seen(subject, file))
                || (found.is_current()
                    && self.was_copy(subject, file)
                    && self.evidence.tail(file) == mark.seen))
    }
}
