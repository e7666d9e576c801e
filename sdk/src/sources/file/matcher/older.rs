//! Rotated files that no glob matches are read only if they came after the first start. File times
//! can't show that, as clocks step, so each log's newest split lists the files that were there
//! before.

use super::{MOST_TRIED, Matching, Standing, Use};
use crate::sources::file::Map;
use crate::sources::file::mark::{MOST_DIGESTS, Older};

impl Matching<'_> {
    /// The rotated files of a log that no glob matches, oldest first.
    fn unmatched(&self, log: usize) -> Vec<usize> {
        let is_unmatched = |file: &&usize| {
            let entry = &self.files[**file].entry;
            entry.name.is_rotated() && entry.matched.is_none()
        };
        self.files_of[log].iter().filter(is_unmatched).copied().collect()
    }

    pub(super) fn set_aside_older(&mut self) {
        let mut is_owned = vec![false; self.files.len()];
        for (at, subject) in self.subjects.iter().enumerate() {
            let own = subject
                .own
                .filter(|own| subject.standing != Standing::Lost && self.is_sure(at, *own));
            own.into_iter().for_each(|own| is_owned[own] = true);
        }
        for log in 0..self.files_of.len() {
            let mut files = self.unmatched(log);
            files.retain(|file| !is_owned[*file]);
            let mut known =
                self.subjects_of[log].iter().map(|s| &self.subjects[*s].mark.identity.older);
            match known.next_back().filter(|_| !files.is_empty()) {
                None => files.clear(),
                Some(Older::Digests(digests)) => files = self.listed(&files, digests),
                Some(Older::WrittenBy(time_ns)) => {
                    let others = known.filter_map(|older| match older {
                        Older::WrittenBy(time_ns) => Some(time_ns),
                        Older::Digests(_) => None,
                    });
                    let time_ns = others.fold(time_ns, Ord::min);
                    files.retain(|file| self.files[*file].stamp.written_ns <= *time_ns);
                    // A time alone must not hide the file that a split goes on in.
                    files.retain(|file| !self.has_head_of_a_subject(log, *file));
                }
            }
            files.into_iter().for_each(|file| self.uses[file] = Use::Older);
        }
    }

    fn has_head_of_a_subject(&mut self, log: usize, file: usize) -> bool {
        let heads = self.subjects_of[log].iter().map(|s| self.subjects[*s].mark.identity.head);
        heads.rev().take(MOST_TRIED).any(|head| !head.is_empty() && self.evidence.has(file, head))
    }

    /// The file that this one is being packed from.
    pub(super) fn unpacked_twin(&self, file: usize) -> Option<usize> {
        let found = Some(&self.files[file])
            .filter(|found| found.is_named && found.entry.has_packed_name())?;
        let is_plain =
            |twin: &usize| self.files[*twin].is_named && !self.files[*twin].entry.has_packed_name();
        self.by_stem.get(found.stem())?.iter().copied().find(is_plain)
    }

    /// The `files` that `digests` lists. Each digest accounts for one file, as a later generation
    /// may have the same bytes. A full list also accounts for all files older than its first match.
    fn listed(&mut self, files: &[usize], digests: &[u64]) -> Vec<usize> {
        let (mut left, mut listed) = (digests.to_vec(), Vec::new());
        let mut may_be_more = digests.len() == MOST_DIGESTS;
        for (at, &file) in files.iter().enumerate() {
            if left.is_empty() || self.unpacked_twin(file).is_some() {
                continue;
            }
            let own = [self.evidence.digest(file).hash, self.files[file].digest_of_stamp];
            let Some(found) = left.iter().position(|digest| own.contains(digest)) else { continue };
            listed.push(file);
            // A file that has lost its name does not use up the digest, which its archive may need.
            if self.files[file].is_named {
                left.remove(found);
                listed.extend(&files[..if std::mem::take(&mut may_be_more) { at } else { 0 }]);
            }
        }
        let is_twin =
            |file: &&usize| self.unpacked_twin(**file).is_some_and(|twin| listed.contains(&twin));
        [files.iter().filter(is_twin).copied().collect(), listed].concat()
    }

    /// For each log, the digests of the newest files that are left unread.
    pub(super) fn older(&mut self) -> Map<usize, Vec<u64>> {
        let mut older = Map::default();
        for log in 0..self.files_of.len() {
            let mut files = self.unmatched(log);
            files.retain(|file| {
                self.uses[*file] == Use::Older
                    && self.files[*file].is_named
                    && self.unpacked_twin(*file).is_none()
            });
            let newest = &files[files.len().saturating_sub(MOST_DIGESTS)..];
            if !newest.is_empty() {
                older.insert(
                    log,
                    newest.iter().map(|file| self.evidence.digest(*file).hash).collect(),
                );
            }
        }
        older
    }
}
