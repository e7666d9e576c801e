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
        order.iter().for_each(|subject| self.choose(*subject));
        order.retain(|subject| self.verdicts[*subject] == Verdict::Nowhere);
        order.into_iter().for_each(|subject| self.choose_short(subject));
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
            && (has_stayed || self.is_sure(subject, own))
            && self.bears_out(subject, own)
            && self.has_seen(subject, own)
        {
            self.give(subject, Verdict::In(own));
        }
    }

    /// Takes the oldest generation that bears the subject out, or a copy that merely extends it.
    fn choose(&mut self, subject: usize) {
        let Subject { own, is_spent, .. } = self.subjects[subject];
        let kept = self.verdicts[subject].file();
        // Only under the name that its writer opens can a file have been emptied and filled again.
        let is_final = |own: &usize| self.is_sure(subject, *own) && !self.files[*own].is_current();
        let fixed = kept.filter(is_final);
        let is_placed = |own: usize| {
            self.files[own].is_named && self.files[own].entry.name.role != Role::Backup
        };
        let mut pool = self.candidates(subject, fixed.is_some_and(is_placed));
        pool.retain(|file| !(is_spent && own == Some(*file)));
        if pool.is_empty() && !is_spent {
            return;
        }
        pool.retain(|file| self.bears_out(subject, *file));
        pool.retain(|file| self.may_take(subject, *file));
        pool.extend(kept.filter(|_| !is_spent));
        let fixed = fixed.or(own.filter(|own| {
            pool.contains(own) && self.is_sure(subject, *own) && !self.files[*own].is_current()
        }));
        let log = self.subjects[subject].log;
        pool.sort_by_key(|file| (self.files[*file].log != log, self.rank[*file], *file));
        let mut with_seen = pool.clone();
        with_seen.retain(|file| self.has_seen(subject, *file));
        // Outside its log, a common header is all too likely to be the only thing in common.
        pool.retain(|file| self.files[*file].log == log || own == Some(*file));
        let pool = if with_seen.is_empty() { pool } else { with_seen };
        let Some(mut best) = fixed.filter(|own| pool.contains(own)).or(pool.first().copied())
        else {
            return self.give(subject, Verdict::Nowhere);
        };
        for file in pool {
            if file != best && self.goes_on_in(subject, best, file) {
                best = file;
            }
        }
        self.give(subject, Verdict::In(best));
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
    fn may_take(&self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, log, .. } = self.subjects[subject];
        let (known, found) = (&mark.identity, &self.files[file]);
        if own == Some(file) {
            return self.is_sure(subject, file) || self.is_in_order(subject, file);
        }
        let is_distinctive = known.head.len == HEAD_BYTES && self.is_distinctive(file);
        let is_homeless =
            self.verdicts[subject] == Verdict::Nowhere || self.subjects[subject].is_spent;
        let was_current = known.path == known.log || Name::of(&known.path).role == Role::Backup;

        let is_likely = match &found.entry.name.role {
            _ if found.is_named && found.entry.path == known.path => true,
            _ if found.log != log || found.entry.reach == Reach::Search => {
                let is_needed = mark.has_unread() || (was_current && self.current[log].is_some());
                // The reader's own output may hold the same lines, but it was there before.
                let has_birth = found.stamp.inode.born_ns != 0 || found.is_packed();
                let is_new = has_birth && found.stamp.made_ns() >= mark.found_ns;
                let is_made_from_it = is_homeless && is_needed && is_new && !found.is_excluded;
                is_distinctive && (found.entry.matched.is_some() || is_made_from_it)
            }
            // A temporary file may yet be thrown away.
            Role::Backup => is_homeless || found.entry.matched.is_some(),
            Role::Current => is_distinctive || was_current,
            Role::Rotated(_) => {
                // A file that was rotated already gets another inode only by packing.
                found.is_packed()
                    || was_current
                    || is_distinctive
                    || self.subjects[subject].is_relocated
            }
        };
        is_likely && self.is_in_order(subject, file)
    }

    /// Whether the file comes before those of the subject's successors.
    pub(super) fn is_in_order(&self, subject: usize, file: usize) -> bool {
        let log = self.subjects[subject].log;
        let is_placed = |file: &usize| {
            let file = &self.files[*file];
            file.log == log && (file.is_current() || (file.is_named && file.is_rotated()))
        };
        let later = self.subjects_of[log].partition_point(|other| *other <= subject);
        let later = self.subjects_of[log][later..].iter().take(MOST_TRIED);
        let mut later = later.filter_map(|other| match self.verdicts[*other] {
            Verdict::In(file) => Some(file).filter(is_placed),
            _ => None,
        });
        !is_placed(&file) || later.all(|other| self.rank[file] < self.rank[other])
    }

    /// Whether the subject should leave `from` for `to`, which holds all of it.
    fn goes_on_in(&mut self, subject: usize, from: usize, to: usize) -> bool {
        let Subject { mark, own, .. } = self.subjects[subject];
        let is_own = own.map_or(
            self.files[to].entry.path == mark.identity.path && self.subjects[subject].is_relocated,
            |own| own == to,
        );
        let is_related = self.is_distinctive(from)
            || self.is_named_as_copy(from, to)
            || (is_own && self.is_named_as_copy(to, from));
        let is_being_packed = self.files[to].content.is_some_and(|content| content.is_being_packed);
        if !is_related || is_being_packed || !self.is_prefix(from, to) {
            return false;
        }
        let len = self.evidence.tail(to).end();
        let is_longer = len > self.evidence.tail(from).end();
        if is_longer && !is_own {
            self.evidence.rely_on_shorter(from, len);
        }
        is_longer || is_own
    }

    /// Takes the longest copy that was made before the subject had read as far as it has.
    fn choose_short(&mut self, subject: usize) {
        let Subject { mark, log, own, .. } = self.subjects[subject];
        let mut best = None;
        for file in self.candidates(subject, false) {
            let found = &self.files[file];
            let Some(content) = found.content else {
                let may_be_its = own == Some(file) || (found.is_rotated() && found.log == log);
                if may_be_its && self.is_in_order(subject, file) {
                    return self.give(subject, Verdict::Unreadable(file));
                }
                continue;
            };
            if !found.is_named
                || content.is_empty
                || !(found.is_rotated() || found.entry.matched.is_some())
            {
                continue;
            }
            let copies = &mark.identity.copies;
            let was_copy = !copies.is_empty() && copies.contains(&self.evidence.digest(file));
            // A head that other generations have too is a header, and says nothing.
            let is_alone = || {
                let others = self.by_head.get(&content.head).into_iter().flatten();
                others
                    .filter(|other| self.files[**other].is_named)
                    .all(|other| self.are_twins(file, *other))
            };
            let has_head = content.is_distinctive && content.head == mark.identity.head;
            let is_like_copy = has_head && found.is_rotated() && found.log == log && is_alone();
            if (was_copy || is_like_copy) && self.is_in_order(subject, file) {
                let len = self.evidence.tail(file).end();
                let is_short = len < mark.read_end().max(mark.identity.head.end());
                best = best.max(is_short.then_some((len, Reverse(self.rank[file]), file)));
            }
        }
        best.into_iter().for_each(|(.., file)| self.give(subject, Verdict::Short(file)));
    }
}
