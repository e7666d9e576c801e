//! Checking every row of a store, and the rules that hold between them.

use std::collections::BTreeMap;

use crate::disk::codec::{self, Meta, Stored};
use crate::disk::{Rows, keys};
use crate::model::{Author, HistorySpan, RowChange, SplitRow, find_cycle};
use crate::{Error, ErrorKind, HistoryEntry, Result, Snapshot, SourceInfo, SplitId, Status};

/// What [`Admin::verify`](crate::Admin::verify) or [`Snapshot::verify`] found.
#[derive(Clone, Debug, Default)]
#[must_use = "the store is sound only if there are no problems"]
pub struct Verdict {
    rows: u64,
    splits: u64,
    pub(crate) problems: Findings,
}

impl Verdict {
    /// What is wrong, for a person to read. Past 1,000, the last line counts the rest.
    pub fn problems(&self) -> Vec<String> {
        self.problems.lines()
    }

    /// How many rows were checked.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// How many of the checked rows are splits, tombstones included.
    pub fn splits(&self) -> u64 {
        self.splits
    }

    /// The error to give if there is a problem: [`ErrorKind::Damaged`].
    pub fn into_result(self) -> Result<()> {
        self.problems.lines.first().map_or(Ok(()), |first| Err(Error::damaged(first)))
    }
}

/// A bounded list of lines.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    lines: Vec<String>,
    more: u64,
}

impl Findings {
    pub fn add(&mut self, line: impl Into<String>) {
        const MOST_LINES: usize = 1000;
        if self.lines.len() < MOST_LINES { self.lines.push(line.into()) } else { self.more += 1 }
    }

    /// Records a `Damaged` error as a finding and returns `None`. Any other error is returned.
    pub fn catch<T>(&mut self, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(error) if error.kind() == ErrorKind::Damaged => {
                let text = error.summary();
                self.add(text.strip_prefix("the store is damaged: ").unwrap_or(&text));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let more = (self.more > 0).then(|| format!("and {} more", self.more));
        self.lines.iter().cloned().chain(more).collect()
    }
}

/// Whether a row passes its checksum, and decodes as what its key says that it is.
pub(crate) fn check_row(key: &[u8], value: &[u8]) -> Result<()> {
    fn check<T: Stored>(key: &[u8], value: &[u8]) -> Result<()> {
        codec::decode::<T>(key, value).map(drop)
    }
    match key {
        keys::META => check::<Meta>(key, value),
        keys::FORMAT_1_SPAN | [keys::HISTORY_SPAN, _] => check::<HistorySpan>(key, value),
        keys::NEXT_HISTORY_ID | [keys::HISTORY_QUEUE | keys::DROPPED, ..] => {
            check::<u64>(key, value)
        }
        [keys::STATE, ..] => check::<Vec<u8>>(key, value),
        [keys::HEARTBEAT, ..] => check::<i64>(key, value),
        [keys::HISTORY_CHANGE, ..] => check::<RowChange>(key, value),
        [keys::HISTORY_ENTRY, ..] => check::<HistoryEntry>(key, value),
        [keys::SOURCE, ..] => check::<SourceInfo>(key, value),
        _ if keys::parse_split(key).is_some() => check::<SplitRow>(key, value),
        _ if keys::parse_child(key).is_some() => check::<()>(key, value),
        _ if keys::parse_tombstone(key).is_some() => check::<()>(key, value),
        _ => Err(Error::damaged(format_args!("the row \"{}\" is unknown", key.escape_ascii()))),
    }
}

impl Snapshot {
    /// Checks every row's checksum, the lineage's rules, the indexes and the history's counts.
    ///
    /// # Errors
    /// Only if the rows can't be read at all. Damage is in the [`Verdict`].
    pub fn verify(&self) -> Result<Verdict> {
        let (verdict, source, lineage, changes) = Default::default();
        let mut check = Check { rows: self.rows(), verdict, source, lineage, changes };
        for row in self.rows().walk(Vec::new()) {
            let Some((key, value)) = check.verdict.problems.catch(row)? else { break };
            check.verdict.rows += 1;
            let checked = check_row(&key, &value).and_then(|()| check.row(&key, &value));
            check.verdict.problems.catch(checked)?;
        }
        check.finish()
    }
}

struct Check<'a> {
    rows: &'a dyn Rows,
    verdict: Verdict,
    /// The last source checked to exist, so that it is not looked up again for each of its splits.
    source: String,
    /// By source, each child's parents.
    lineage: BTreeMap<String, BTreeMap<SplitId, Vec<SplitId>>>,
    /// How many changes were found for each history entry. Changes sort before entries, so the
    /// count is complete when the entry is reached.
    changes: BTreeMap<Vec<u8>, u64>,
}

fn require(holds: bool, problem: std::fmt::Arguments<'_>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::damaged(problem)) }
}

impl Check<'_> {
    fn row(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        if let Some((source, id)) = keys::parse_split(key) {
            return self.split(source, id, codec::decode(key, value)?);
        }
        if let Some((source, parent, id)) = keys::parse_child(key) {
            let child = self.rows.split(source, id)?;
            let holds = child.is_some_and(|child| child.parents().iter().any(|p| p == parent));
            let problem = format_args!("{id:?} of {source:?} is wrongly indexed under {parent:?}");
            return require(holds, problem);
        }
        if let Some((source, id)) = keys::parse_tombstone(key) {
            let holds = self.rows.split(source, id)?.is_some_and(|s| s.status() == Status::Deleted);
            return require(
                holds,
                format_args!("{id:?} of {source:?} is wrongly indexed as deleted"),
            );
        }
        match key {
            [keys::HISTORY_CHANGE, ..] => {
                let entry = key.get(..keys::history_changes(0).len()).unwrap_or(key);
                *self.changes.entry(entry.to_vec()).or_default() += 1;
                Ok(())
            }
            [keys::HISTORY_ENTRY, ..] => {
                let HistoryEntry { id, changes, .. } = codec::decode(key, value)?;
                let found = self.changes.remove(&keys::history_changes(id)).unwrap_or(0);
                let problem = format_args!("history entry {id} has {found} of {changes} changes");
                require(found == changes, problem)
            }
            _ => Ok(()),
        }
    }

    fn split(&mut self, source: &str, id: &str, row: SplitRow) -> Result<()> {
        self.verdict.splits += 1;
        if !row.parents.is_empty() {
            self.lineage.entry(source.into()).or_default().insert(id.into(), row.parents.clone());
        }
        if self.source != source {
            self.source = source.into();
            let holds = self.rows.source(source)?.is_some();
            require(holds, format_args!("{source:?} has splits, but is not a source"))?;
        }
        let (split, status) = (format_args!("{id:?} of {source:?}"), row.status);
        let holds = match status {
            Status::Deleted => self.rows.get(&keys::tombstone(source, id))?.is_some(),
            _ => row.marks.settled != (status == Status::Waiting),
        };
        require(holds, format_args!("{split} is {status}, but is not marked or indexed so"))?;
        let holds = row.acked.is_empty() || status == Status::Active;
        require(holds, format_args!("{split} is {status}, but has acked ranges"))?;
        require(row.acked.check().is_ok(), format_args!("{split} has acked ranges past a limit"))?;
        let mut waits = false;
        for parent in &row.parents {
            let holds = self.rows.get(&keys::child(source, parent, id))?.is_some();
            require(holds, format_args!("{split} is not indexed under its parent {parent:?}"))?;
            if !row.marks.settled {
                let found = self.rows.split(source, parent)?;
                let holds = found.is_some() || row.checkpoint.is_some();
                require(holds, format_args!("{split} waits for {parent:?}, which is missing"))?;
                waits |= found.is_some_and(|parent| !parent.row.is_over());
            }
        }
        require(row.marks.settled || waits, format_args!("{split} waits, but no parent is left"))
    }

    /// Checks that each history entry is in one author's queue, and that each queue matches its
    /// stored bounds and count.
    fn history_queues(&self) -> Result<()> {
        if self.rows.get(keys::FORMAT_1_SPAN)?.is_some() {
            return Ok(());
        }
        let entries = self.rows.history().map(|entry| entry.map(|e| (e.id, e.changes)));
        let mut entries = entries.collect::<Result<BTreeMap<_, _>>>()?;
        let next_id = self.rows.read::<u64>(keys::NEXT_HISTORY_ID)?.unwrap_or(1);
        let holds = entries.keys().all(|id| *id < next_id);
        require(holds, format_args!("the history would use the id {next_id} twice"))?;
        for author in Author::ALL {
            let span = self.rows.read(&keys::history_span(author))?.unwrap_or(HistorySpan::EMPTY);
            let mut found = HistorySpan { next: span.first, changes: 0, ..span };
            for row in self.rows.walk(keys::history_queue(author)) {
                let (key, value) = row?;
                let id: u64 = codec::decode(&key, &value)?;
                let is_next = key == keys::history_place(author, found.next);
                let changes = entries.remove(&id).filter(|_| is_next).ok_or_else(|| {
                    Error::damaged(format_args!("history entry {id} is wrongly queued"))
                })?;
                found.next = found.next.saturating_add(1);
                found.changes = found.changes.saturating_add(changes);
            }
            require(found == span, format_args!("a queue of the history is wrongly counted"))?;
        }
        require(
            entries.is_empty(),
            format_args!("{} history entries are not queued", entries.len()),
        )
    }

    fn finish(mut self) -> Result<Verdict> {
        let queues = self.history_queues();
        self.verdict.problems.catch(queues)?;
        for (source, lineage) in &self.lineage {
            let parents_of = |id: &SplitId| Ok(lineage.get(id).cloned().unwrap_or_default());
            if let Some(cycle) = find_cycle(lineage.keys(), parents_of)? {
                let id = &cycle[0];
                self.verdict.problems.add(format!("{id:?} of {source:?} is its own ancestor"));
            }
        }
        if let orphans @ 1.. = self.changes.values().sum::<u64>() {
            self.verdict.problems.add(format!("{orphans} changes in the history have no entry"));
        }
        Ok(self.verdict)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{AckedRange, Inherit, Position, Reset, Store};

    /// The problems of a store where `C` waits for `P`, once one row is overwritten.
    fn problems_after(
        key: Vec<u8>,
        change: impl FnOnce(&[u8], Vec<u8>) -> Option<Vec<u8>>,
    ) -> String {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_or_create(&dir).unwrap();
        let source = store.source("s").unwrap();
        source.reset(Reset::new("").set("P", Position::Offset(1))).unwrap();
        source.split("P", ["C"], Inherit::Continue).unwrap();
        let damage = store.shared.commit_bulk(|rows, _| {
            let value = change(&key, rows.get(&key)?.unwrap_or_default());
            rows.set(key, value)
        });
        damage.unwrap();
        store.snapshot().unwrap().verify().unwrap().problems().join("\n")
    }

    #[test]
    fn each_broken_rule_is_named() {
        let parent = |change: fn(&mut SplitRow)| {
            problems_after(keys::split("s", "P"), |key, bytes| {
                let mut row = codec::decode(key, &bytes).unwrap();
                change(&mut row);
                Some(codec::encode(key, &row))
            })
        };
        let without = |key| problems_after(key, |_, _| None);
        let with = |key| problems_after(key, |key, _| Some(codec::encode(key, &())));
        fn acked(row: &mut SplitRow, count: usize) {
            let range = AckedRange::new(Position::Offset(2), Position::Offset(3), 1, 0);
            row.acked = vec![range; count].into();
        }
        let finished_with_ranges = |row: &mut SplitRow| {
            acked(row, 1);
            row.status = Status::Finished;
        };
        assert_eq!(parent(|row| acked(row, 1)), "");
        for (problems, expected) in [
            (parent(|row| row.parents = vec!["C".into()]), "is its own ancestor"),
            (parent(|row| row.status = Status::Finished), "\"C\" of \"s\" waits, but no parent"),
            (parent(|row| row.status = Status::Deleted), "is deleted, but is not marked"),
            (parent(finished_with_ranges), "is finished, but has acked ranges"),
            (parent(|row| acked(row, 4097)), "has acked ranges past a limit"),
            (without(keys::split("s", "P")), "waits for \"P\", which is missing"),
            (without(keys::child("s", "P", "C")), "is not indexed under its parent"),
            (without(keys::source("s")), "is not a source"),
            (without(keys::history_change(1, 0)), "entry 1 has 0 of 1 changes"),
            (without(keys::history_entry(1)), "have no entry"),
            (without(keys::history_entry(1)), "entry 1 is wrongly queued"),
            (without(keys::history_place(Author::Operator, 1)), "is wrongly counted"),
            (without(keys::NEXT_HISTORY_ID.into()), "would use the id 1 twice"),
            (with(keys::tombstone("s", "P")), "wrongly indexed as deleted"),
            (with(keys::child("s", "C", "P")), "wrongly indexed under"),
            (problems_after(keys::source("s"), |_, _| Some(vec![1; 9])), "fails its checksum"),
        ] {
            assert!(problems.contains(expected), "{problems:?} lacks {expected:?}");
        }
    }
}
