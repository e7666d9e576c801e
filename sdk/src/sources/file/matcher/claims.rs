//! Each split that knows some bytes of its file takes the file that has them.

use std::cmp::Reverse;

use super::super::name::{Name, Role};
use super::super::print::HEAD_BYTES;
use super::super::scan::Reach;
use super::{MOST_TRIED, Matching, Standing, Subject, Use, Verdict};

impl Matching<'_> {
    pub(super) fn claim(&mut self) {
        let subjects = self.subjects;
        let claims =
            |s: &usize| subjects[*s].standing != Standing::Lost && !subjects[*s].mark.is_blank();
        let mut order = Vec::from_iter((0..subjects.len()).filter(claims));
        // Those that know most of their file go first: a short hash fits many files by chance.
        let strength = |s: &usize| {
            let Subject { mark, standing, .. } = subjects[*s];
            (standing != Standing::Live, Reverse(mark.read_end().max(mark.seen.end())))
        };
        // Of two that had the same inode, the later one has it now.
        order.sort_by_key(|s| (strength(s), Reverse(*s)));
        order.iter().for_each(|subject| self.keep_own(*subject));
        order.sort_by_key(|s| (strength(s), *s));
        for &subject in &order {
            self.choose(subject);
            if self.verdicts[subject] == Verdict::Nowhere {
                self.choose_short(subject, false);
            }
        }
        order.retain(|subject| self.verdicts[*subject] == Verdict::Nowhere);
        order.into_iter().for_each(|subject| self.choose_short(subject, true));
    }

    pub(super) fn give(&mut self, subject: usize, verdict: Verdict) {
        if let Some(before) = self.verdicts[subject].file() {
            self.uses[before] = Use::Free;
        }
        if let Some(file) = verdict.file() {
            self.uses[file] = Use::Claimed(subject);
        }
        self.verdicts[subject] = verdict;
    }

    /// Whether a file has the bytes that the subject was known by, as far as it has read.
    pub(super) fn bears_out(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, is_verified, .. } = self.subjects[subject];
        (is_verified && own == Some(file))
            || (self.files[file].content.is_some()
                && self.evidence.has(file, mark.identity.head)
                && self.evidence.has(file, mark.check.unwrap_or_default()))
    }

    /// Whether it also has the last lines that a look has seen.
    pub(super) fn has_seen(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, is_verified, .. } = self.subjects[subject];
        (is_verified && own == Some(file)) || self.evidence.has(file, mark.seen)
    }

    /// Keeps a file that is plainly the subject's from being taken by another.
    fn keep_own(&mut self, subject: usize) {
        let Subject { mark, own: Some(own), .. } = self.subjects[subject] else { return };
        let has_stayed = self.files[own].entry.path == mark.identity.path;
        if self.uses[own] == Use::Free
            && (has_stayed || self.is_sure(subject, own) || self.files[own].repeats_a_line())
            && self.bears_out(subject, own)
            && self.has_seen(subject, own)
            && !self.is_look_alike(subject, own)
        {
            self.give(subject, Verdict::In(own));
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

    /// Takes the oldest generation that bears the subject out, or a copy that merely extends it.
    fn choose(&mut self, subject: usize) {
        let (Subject { own, log, .. }, files) = (&self.subjects[subject], self.files);
        // That could not be seen before its successors had their files.
        if self.verdicts[subject].file().is_some_and(|own| self.is_look_alike(subject, own)) {
            self.give(subject, Verdict::Nowhere);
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
                && !self.is_copy_of_another(subject, *file)
                && !(self.is_before_a_predecessor(subject, *file)
                    && self.knows_only_a_header(subject, *file)
                    && !self.ends_as_seen(subject, *file))
                && !(kept
                    .is_some_and(|kept| files[kept].is_rotated() || files[kept].repeats_a_line())
                    && self.is_anothers(subject, *file))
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
        // Earlier splits that know no byte of their files have had the oldest ones.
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
            let len = self.evidence.tail(best).end();
            self.evidence.rely_on_shorter(own, len);
        }
        self.give(subject, Verdict::In(best));
        outgrown
            .into_iter()
            .filter(|file| !files[*file].is_named)
            .for_each(|file| self.uses[file] = Use::Spent);
    }

    /// Whether a file that lacks the last lines seen may have been cut or copied before them, and is
    /// not another generation with the same header.
    fn may_stop_short(&mut self, subject: usize, file: usize) -> bool {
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

    /// Whether a look saw this file beside the subject's, holding a first part of it.
    pub(super) fn was_copy(&mut self, subject: usize, file: usize) -> bool {
        let copies = &self.subjects[subject].mark.identity.copies;
        !copies.is_empty() && copies.contains(&self.evidence.digest(file).hash)
    }

    /// The free files that are worth asking about. A subject that is sure of its file only needs
    /// those that may be copies of it.
    fn candidates(&self, subject: usize, is_placed: bool) -> Vec<usize> {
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

    /// Whether a file that bears the subject out may be its file by more than chance.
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
        let is_homeless = self.verdicts[subject] == Verdict::Nowhere;
        let was_current = known.path == known.log || Name::of(&known.path).role == Role::Backup;

        let is_likely = match &found.entry.name.role {
            // A rotated name passes from one generation to the next.
            _ if found.is_named
                && found.entry.path == known.path
                && (!found.is_rotated() || found.stamp.bytes <= mark.seen.end()) =>
            {
                true
            }
            _ if found.log != log || found.entry.reach == Reach::Search => {
                let is_needed = mark.has_unread() || (was_current && self.current[log].is_some());
                // The reader's own output may hold the same lines, but it was there before.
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
            // A temporary file may yet be thrown away.
            Role::Backup => {
                let is_new = self.subjects[subject].is_watched
                    || found.entry.matched.is_some()
                    || is_distinctive
                    || found.stamp.changed_ns >= mark.found_ns;
                ((was_current && is_new) || self.was_copy(subject, file))
                    && (is_homeless || found.entry.matched.is_some())
                    && !(self.bears_out(subject, file)
                        && !self.ends_as_seen(subject, file)
                        && self.knows_only_a_header(subject, file))
            }
            Role::Current => is_distinctive || was_current,
            Role::Rotated(_) => {
                // A file that was rotated already gets another inode only by packing.
                found.is_packed()
                    || was_current
                    || is_distinctive
                    || self.subjects[subject].is_relocated
                    || (own.is_some_and(|own| !self.is_sure(subject, own))
                        && self.bears_out(subject, file)
                        && self.knows_only_a_header(subject, file))
            }
        };
        let is_archive = found.is_packed() && own.is_some_and(|own| self.are_twins(own, file));
        is_likely
            && (is_archive || self.is_in_order(subject, file) || self.ends_as_seen(subject, file))
    }

    /// Whether the file is all that the subject has seen and no more, so that no line is at stake.
    fn ends_as_seen(&mut self, subject: usize, file: usize) -> bool {
        let seen = self.subjects[subject].mark.seen;
        !self.files[file].is_current()
            && self.bears_out(subject, file)
            && self.evidence.tail(file) == seen
    }

    /// Whether the file goes on past all that the subject knows, as a copy of another split's file.
    fn is_copy_of_another(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, .. } = self.subjects[subject];
        let original = if own == Some(file) { None } else { self.original_of(file) };
        original.is_some_and(|original| self.uses[original] != Use::Claimed(subject))
            && self.evidence.tail(file).end() > mark.read_end().max(mark.seen.end())
    }

    /// Whether all that the subject knows of `file` is a header: another generation has it too.
    pub(super) fn knows_only_a_header(&mut self, subject: usize, file: usize) -> bool {
        let mut logs = vec![self.subjects[subject].log, self.files[file].log];
        logs.dedup();
        let members =
            logs.into_iter().flat_map(|log| self.files_of[log].iter().rev().take(MOST_TRIED));
        let others = Vec::from_iter(members.copied());
        others.into_iter().any(|other| {
            other != file
                && self.bears_out(subject, other)
                && self.has_seen(subject, other)
                && (self.is_anothers(subject, other)
                    || !(self.is_prefix(other, file) || self.is_prefix(file, other)))
        })
    }

    /// Whether another split is in the file, or has its inode.
    fn is_anothers(&self, subject: usize, file: usize) -> bool {
        let Subject { own, log, .. } = self.subjects[subject];
        let mut others =
            self.subjects_of[log].iter().rev().take(MOST_TRIED).filter(|other| **other != subject);
        own != Some(file)
            && others.any(|other| {
                self.verdicts[*other].file().or(self.subjects[*other].own) == Some(file)
            })
    }

    /// Whether the subject's own file is a whole generation, so that `next` is no copy of it.
    fn was_rotated(&mut self, subject: usize, own: usize, next: usize) -> bool {
        let found = &self.files[own];
        let has_successor = self.has_successor(subject, next) && !found.is_backup();
        let (is_named, is_deleted) = (found.is_named, found.stamp.is_deleted);
        Name::of(&self.subjects[subject].mark.identity.path).is_rotated()
            || (has_successor && !is_deleted)
            || (!is_named && self.is_header(own, next))
    }

    /// Whether the subject should leave `from` for `to`, which holds all of it.
    fn goes_on_in(&mut self, subject: usize, from: usize, to: usize) -> bool {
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

    /// Takes the longest copy that was made before the subject had read as far as it has.
    /// It `may_guess` only once every split has had the chance to claim a file by better evidence.
    fn choose_short(&mut self, subject: usize, may_guess: bool) {
        let Subject { mark, log, own, .. } = self.subjects[subject];
        let mut best = None;
        for file in self.candidates(subject, false) {
            let found = &self.files[file];
            let Some(content) = found.content else {
                let may_be_its = own == Some(file) || (found.is_rotated() && found.log == log);
                if may_guess && may_be_its && self.is_in_order(subject, file) {
                    return self.give(subject, Verdict::Unreadable(file));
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
                && self.is_in_order(subject, file)
            {
                let len = self.evidence.tail(file).end();
                let is_short =
                    len < mark.read_end().max(mark.seen.end()).max(mark.identity.head.end());
                best = best.max(is_short.then_some((len, Reverse(self.rank[file]), file)));
            }
        }
        best.into_iter().for_each(|(.., file)| self.give(subject, Verdict::Short(file)));
    }

    /// For a copy that no look saw beside its original, the head has to do. It does only if it is
    /// no header: no other generation has it, and there is one to show that.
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
        let is_copied =
            mark.packed_bytes == 0 && own != Some(file) && (own.is_some() || found.is_packed());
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
