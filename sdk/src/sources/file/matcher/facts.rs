//! What bytes and inodes show about a split and a file. Nothing here decides anything.

use super::{MOST_TRIED, Matching, Subject};

impl Matching<'_> {
    /// Whether a file has the subject's hashes: those of its head and of the bytes that it read
    /// last.
    pub(super) fn bears_out(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, is_verified, .. } = self.subjects[subject];
        (is_verified && own == Some(file))
            || (self.files[file].content.is_some()
                && self.evidence.has(file, mark.identity.head)
                && self.evidence.has(file, mark.check.unwrap_or_default()))
    }

    /// Whether a file has the last lines that a look saw in the subject's file.
    pub(super) fn has_seen(&mut self, subject: usize, file: usize) -> bool {
        let Subject { mark, own, is_verified, .. } = self.subjects[subject];
        (is_verified && own == Some(file)) || self.evidence.has(file, mark.seen)
    }

    /// Whether the file is not its log's current one and ends just where the subject's was seen to,
    /// so that taking it skips no line.
    pub(super) fn ends_as_seen(&mut self, subject: usize, file: usize) -> bool {
        let seen = self.subjects[subject].mark.seen;
        !self.files[file].is_current()
            && self.bears_out(subject, file)
            && self.evidence.tail(file) == seen
    }

    /// Whether a look saw this file beside the subject's, holding a first part of it.
    pub(super) fn was_copy(&mut self, subject: usize, file: usize) -> bool {
        let copies = &self.subjects[subject].mark.identity.copies;
        !copies.is_empty() && copies.contains(&self.evidence.digest(file).hash)
    }

    /// Whether `file` is certainly the one that the subject had, and not another that reuses its
    /// inode.
    pub(super) fn is_sure(&self, subject: usize, file: usize) -> bool {
        let Subject { own, is_watched, mark, .. } = self.subjects[subject];
        own == Some(file) && (is_watched || mark.identity.inode.born_ns != 0)
    }

    /// Whether another split is in the file, or has its inode.
    pub(super) fn is_anothers(&self, subject: usize, file: usize) -> bool {
        let Subject { own, log, .. } = self.subjects[subject];
        let mut others =
            self.subjects_of[log].iter().rev().take(MOST_TRIED).filter(|other| **other != subject);
        own != Some(file)
            && others.any(|other| {
                self.verdicts[*other].file().or(self.subjects[*other].own) == Some(file)
            })
    }

    pub(super) fn is_distinctive(&self, file: usize) -> bool {
        self.files[file].content.is_some_and(|content| content.is_distinctive)
    }

    /// Whether their names differ only by what packing or a backup adds.
    pub(super) fn are_twins(&self, one: usize, other: usize) -> bool {
        let (one, other) = (&self.files[one], &self.files[other]);
        one.stem() == other.stem() && one.entry.path != other.entry.path
    }

    /// Whether `whole` holds all of `part`, as far as their first and last bytes can show.
    pub(super) fn is_prefix(&mut self, part: usize, whole: usize) -> bool {
        let Some(content) = self.files[part].content else { return false };
        if !self.evidence.has(whole, content.head) {
            return false;
        }
        let digest = self.evidence.digest(part);
        if !self.evidence.has(whole, digest) {
            return false;
        }
        (content.is_being_packed && self.files[whole].is_named && !self.files[whole].is_backup())
            || {
                let tail = self.evidence.tail(part);
                self.evidence.has(whole, tail)
            }
    }

    /// Makes the verdicts void if `file` has meanwhile grown as long as the file `than`.
    pub(super) fn rely_on_shorter(&mut self, file: usize, than: usize) {
        let len = self.evidence.tail(than).end();
        self.evidence.rely_on_shorter(file, len);
    }

    /// A log's newest files, newest first, up to `MOST_TRIED`.
    fn newest_files(&self, log: usize) -> Vec<usize> {
        self.files_of[log].iter().rev().take(MOST_TRIED).copied().collect()
    }

    /// Whether all that the subject knows of `file` is a header: another generation has it too.
    pub(super) fn knows_only_a_header(&mut self, subject: usize, file: usize) -> bool {
        let mut logs = vec![self.subjects[subject].log, self.files[file].log];
        logs.dedup();
        let others = Vec::from_iter(logs.into_iter().flat_map(|log| self.newest_files(log)));
        others.into_iter().any(|other| {
            other != file
                && self.bears_out(subject, other)
                && self.has_seen(subject, other)
                && (self.is_anothers(subject, other)
                    || !(self.is_prefix(other, file) || self.is_prefix(file, other)))
        })
    }

    /// Whether `part`, which `whole` starts with, is a mere header: another generation starts with
    /// it too, and then differs from `whole`.
    pub(super) fn is_header(&mut self, part: usize, whole: usize) -> bool {
        let others = self.newest_files(self.files[whole].log);
        others.into_iter().filter(|other| ![part, whole].contains(other)).any(|other| {
            self.is_prefix(part, other)
                && !self.is_prefix(other, whole)
                && !self.is_prefix(whole, other)
        })
    }

    /// Whether `copy` could as well be a copy of a generation other than `file`.
    pub(super) fn is_shared(&mut self, copy: usize, file: usize) -> bool {
        let others = self.newest_files(self.files[file].log);
        others.into_iter().any(|other| {
            other != copy && self.is_prefix(copy, other) && !self.is_prefix(other, file)
        })
    }
}
