//! The matcher's questions about files, answered from their samples or from the disk.

use std::io;

use super::disk::{Disk, FileId};
use super::matcher::Evidence;
use super::print::Print;
use super::sample::{Sample, digest};
use super::table::Table;

/// How many answers are kept for each file.
const MOST_ANSWERS: usize = 16;

/// Answers the matcher's questions, and notes what the answers rest on.
pub(super) struct Inquiry<'a, D: Disk> {
    table: &'a mut Table<D>,
    ids: &'a [FileId],
    /// The files that were read.
    read: Vec<usize>,
    /// Files that a verdict assumes to be shorter than the given length.
    shorter: Vec<(usize, u64)>,
    has_failed: bool,
}

impl<'a, D: Disk> Inquiry<'a, D> {
    pub fn new(table: &'a mut Table<D>, ids: &'a [FileId]) -> Self {
        Self { table, ids, read: Vec::new(), shorter: Vec::new(), has_failed: false }
    }

    fn noting<T>(&mut self, file: usize, answer: io::Result<T>) -> Option<T> {
        self.read.push(file);
        self.has_failed |= answer.is_err();
        answer.ok()
    }

    /// Whether the answers still hold: no read failed, and no file has changed so as to void one.
    pub fn holds(mut self) -> bool {
        self.read.sort_unstable();
        self.read.dedup();
        let is_shorter = |(file, len): &(usize, u64)| {
            let id = &self.ids[*file];
            let sampled =
                self.table.files.get(id).and_then(|file| file.sample()).map(|sample| sample.size);
            self.table
                .live_stamp(id)
                .is_some_and(|now| now.bytes < *len || Some(now.bytes) == sampled)
        };
        let are_shorter = self.shorter.iter().all(is_shorter);
        let broken = self.read.iter().filter(|file| !self.table.is_intact(&self.ids[**file]));
        broken.count() == 0 && are_shorter && !self.has_failed
    }
}

impl<D: Disk> Evidence for Inquiry<'_, D> {
    fn has(&mut self, file: usize, print: Print) -> bool {
        let id = &self.ids[file];
        let Some(known) = self.table.files.get(id) else { return false };
        let Some(Sample { head, tail, .. }) = known.sample() else { return false };
        if print.is_empty() {
            let len = known.sample().filter(|sample| !sample.is_packed).map(|sample| sample.size);
            return print.start <= len.unwrap_or(tail.text.end())
                || print.start <= self.tail(file).end();
        }
        let sampled = [*head, tail.lines, tail.text].map(|own| (own, own == print));
        let same_bytes =
            |(own, _): &&(Print, bool)| (own.start, own.len) == (print.start, print.len);
        let asked = known.answers.iter().find(|(asked, _)| *asked == print);
        match sampled.iter().find(same_bytes).or(asked) {
            Some((_, answer)) => return *answer,
            None if known.sample().is_some_and(|s| !s.is_packed && s.size < print.end()) => {
                return false;
            }
            None => {}
        }
        let answer = self.table.with_text(id, None, |text, _| text.has(print));
        let Some(answer) = self.noting(file, answer) else { return false };
        if let Some(known) = self.table.files.get_mut(id) {
            known.answers.truncate(MOST_ANSWERS - 1);
            known.answers.insert(0, (print, answer));
        }
        answer
    }

    fn tail(&mut self, file: usize) -> Print {
        let tail = self.table.tail(&self.ids[file]);
        self.has_failed |= tail.is_err();
        tail.map_or(Print::at(0), |tail| tail.text)
    }

    fn digest(&mut self, file: usize) -> Print {
        let id = &self.ids[file];
        let Some(known) = self.table.files.get(id) else { return Print::default() };
        if known.digest.is_some() || known.sample().is_none() {
            return known
                .digest
                .unwrap_or(Print { hash: known.digest_of_stamp(), ..Print::default() });
        }
        let found = self.table.with_text(id, None, digest);
        let found = self.noting(file, found);
        self.table.files.get_mut(id).into_iter().for_each(|known| known.digest = found);
        found.unwrap_or_default()
    }

    fn rely_on_shorter(&mut self, file: usize, len: u64) {
        self.read.push(file);
        self.shorter.push((file, len));
    }
}
