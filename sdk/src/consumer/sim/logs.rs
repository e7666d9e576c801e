//! The server's logs, and what the oracle knows of each record.

use fastrand::Rng;

use crate::source::SplitInfo;
use crate::{Inherit, Position, SplitId};

#[derive(Default)]
pub struct LogEntry {
    pub offset: u64,
    /// Unique to the record, even at the same offset of a log that has diverged.
    pub value: u64,
    pub key: u8,
    /// It is no record, but a place where the source reports a possible gap.
    pub is_gap: bool,
    /// A checkpoint may pass it: it has an ack that counts, or someone chose to pass over it.
    pub is_handled: bool,
    /// It was handled, and no earlier record of its key was handled after it.
    pub is_applied: bool,
    /// It was skipped or is a gap, and the history has yet to be told.
    pub owes_entry: bool,
    /// The store's checkpoint or one of its ranges covers it.
    pub is_stored: bool,
}

#[derive(Default)]
pub struct Log {
    pub parents: Vec<usize>,
    pub inherit: Inherit,
    pub entries: Vec<LogEntry>,
    pub start: u64,
    pub end: u64,
    /// Every record before this offset has expired.
    pub earliest: u64,
    /// It gets no more records, and finishes.
    pub is_sealed: bool,
    /// The offset that a consumer group has for it.
    pub group_offset: Option<u64>,
    /// How often an operator has reset it.
    pub resets: u32,
    /// Counts the events after which acked records may come again: resets, nacks, revokes, refused
    /// commits, expiries and divergence.
    pub excuses: u32,
    /// An event counted in `excuses` may still cause the stored acked ranges to be dropped.
    pub ranges_may_go: bool,
    /// The checkpoint in the store.
    pub stored: u64,
}

pub fn name(log: usize) -> SplitId {
    log.to_string().into()
}

pub fn number(split: &SplitId) -> usize {
    split.parse().unwrap()
}

impl Log {
    pub fn append(&mut self, rng: &mut Rng, count: usize) {
        for _ in 0..count {
            let (offset, is_gap) = (self.end + u64::from(rng.u8(..8) == 0), rng.u8(..40) == 0);
            let (value, key) = (rng.u64(..), rng.u8(..4));
            let entry = LogEntry { offset, value, key, is_gap, ..LogEntry::default() };
            self.entries.push(LogEntry {
                is_handled: is_gap,
                is_applied: is_gap,
                owes_entry: is_gap,
                ..entry
            });
            self.end = offset + 1;
        }
    }

    /// The index of the first entry at or after an offset.
    pub fn index(&self, offset: u64) -> usize {
        self.entries.partition_point(|entry| entry.offset < offset)
    }

    pub fn offset_of(&self, position: &Position) -> u64 {
        position.offset().unwrap_or(self.start)
    }

    pub fn excuse(&mut self) {
        (self.excuses, self.ranges_may_go) = (self.excuses + 1, true);
    }

    /// Someone has chosen that the records before this offset need no handling.
    pub fn pass_over(&mut self, offset: u64) {
        let count = self.index(offset);
        for entry in &mut self.entries[..count] {
            (entry.is_handled, entry.is_applied, entry.owes_entry) = (true, true, false);
        }
    }

    pub fn info(&self, log: usize) -> SplitInfo {
        let parents = self.parents.iter().map(|parent| name(*parent));
        SplitInfo::new(name(log))
            .child_of(parents, self.inherit)
            .starts_at(Position::Offset(self.start))
    }
}

/// Up to three roots. Some split in two, some merge, and some just end.
pub fn make(rng: &mut Rng, has_lineage: bool) -> Vec<Log> {
    let mut logs = Vec::from_iter((0..rng.usize(1..4)).map(|_| Log::default()));
    let mut parent = 0;
    while parent < logs.len() {
        let count = rng.usize(0..14);
        logs[parent].append(rng, count);
        logs[parent].is_sealed = has_lineage && logs.len() < 5 && rng.bool();
        let child = |parents: Vec<usize>, inherit, start| Log {
            parents,
            inherit,
            start,
            end: start,
            earliest: start,
            stored: start,
            ..Log::default()
        };
        let other = (0..parent).find(|other| logs[*other].is_sealed);
        match (rng.u8(..4), other) {
            _ if !logs[parent].is_sealed => {}
            (0, _) => {}
            (1, Some(other)) => logs.push(child(vec![other, parent], Inherit::Fresh, 0)),
            (2, _) => logs.push(child(vec![parent], Inherit::Fresh, 0)),
            _ => {
                let end = logs[parent].end;
                logs.extend([(); 2].map(|()| child(vec![parent], Inherit::Continue, end)));
            }
        }
        parent += 1;
    }
    logs
}
