//! Records that were acked beyond the checkpoint: storing their ranges, and passing over them
//! after a restart.
//!
//! A stored range is never trusted. Its records are read again and hashed, and only if they are
//! the same do they count as acked. If they differ, the log has diverged, and they are delivered.
//!
//! Dropping a range drops all later ones too. So the records that are delivered again are the last
//! ones of each key, and an old value is never replayed without the newer ones.

use std::collections::VecDeque;

use super::Machine;
use super::lane::Lane;
use super::progress::{Acked, Progress};
use crate::record::Slice;
use crate::{AckedRange, Checkpoint, Event, Phase, Result, SplitId, limits};

/// The part of the first expected range that has been read so far.
struct Proof {
    /// Where to read again from if the records turn out not to match the range.
    from: Checkpoint,
    records: u64,
    hash: u64,
}

#[derive(Default)]
pub(super) struct Ranges {
    /// The stored ranges that reading has yet to pass.
    expected: VecDeque<AckedRange>,
    proof: Option<Proof>,
    /// The first ticket that was nacked. A nack asks for all later records too, acked or not.
    nacked: Option<u64>,
    /// Counts the changes to what should be stored, and is 0 if there have never been ranges.
    pub version: u64,
    pub stored_version: u64,
}

impl Ranges {
    pub fn new(stored: Vec<AckedRange>, are_used: bool) -> Self {
        let version = u64::from(!stored.is_empty());
        // Stop at a range of no records, as an edited dump may hold: it has nothing to verify.
        let expected =
            stored.into_iter().take_while(|range| are_used && range.records() > 0).collect();
        Self { expected, version, stored_version: version, ..Self::default() }
    }

    pub fn is_dirty(&self) -> bool {
        self.version > self.stored_version
    }

    pub fn drop_from(&mut self, nacked: u64) {
        self.nacked = Some(self.nacked.map_or(nacked, |earlier| earlier.min(nacked)));
        self.drop_expected();
        self.version += u64::from(self.version > 0);
    }

    /// Drops the expected ranges. Returns where to read again from, if records of a partly verified
    /// range were held back.
    fn drop_expected(&mut self) -> Option<Checkpoint> {
        self.version += u64::from(!self.expected.is_empty());
        self.expected.clear();
        self.proof.take().map(|proof| proof.from)
    }

    /// Puts these ranges before the expected ones, because reading goes back to before them.
    pub fn expect_again(&mut self, ranges: impl DoubleEndedIterator<Item = AckedRange>) {
        self.proof = None;
        ranges.rev().for_each(|range| self.expected.push_front(range));
    }
}

impl Lane {
    /// The first ranges beyond `checkpoint`, as many as the store takes, and the ticket after the
    /// last of them that has tickets.
    pub fn ranges_to_store(
        &self,
        progress: &Progress,
        checkpoint: &Checkpoint,
    ) -> (Vec<AckedRange>, u64) {
        let (mut ranges, mut bytes, mut end) = (Vec::new(), 0, progress.frontier());
        // A snapshot is taken anew after a restart, and its rows may share a position.
        if checkpoint.phase() == Phase::Snapshot {
            return (ranges, end);
        }
        let mut add = |range: &AckedRange| {
            bytes += range.size_bytes();
            let fits = ranges.len() < limits::ACKED_RANGES && bytes <= limits::ACKED_BYTES;
            ranges.extend(fits.then(|| range.clone()));
            fits
        };
        let all_fit = progress.ahead().all(|(tickets, acked)| match acked {
            _ if self.ranges.nacked.is_some_and(|nacked| nacked < tickets.start) => false,
            Acked::NoRecords | Acked::Gap => true,
            Acked::Range(range) => add(range).then(|| end = tickets.end).is_some(),
            Acked::Unhashed => false,
        });
        let _ = all_fit && self.ranges.expected.iter().all(add);
        (ranges, end)
    }

    /// Drops the expected ranges, and goes back to before any records that were held back for a
    /// partly verified range. Returns whether there were any.
    pub fn give_up_ranges(&mut self) -> bool {
        self.ranges.drop_expected().map(|from| self.sent = from).is_some()
    }
}

impl Machine {
    /// Queues the records that lie outside the stored acked ranges, and checks those inside against
    /// the ranges' hashes.
    pub(super) fn sift(
        &mut self,
        split: &SplitId,
        mut records: Slice,
        next: Checkpoint,
    ) -> Result<()> {
        while let Some(lane) = self.lanes.get_mut(split) {
            let Some(range) = lane.ranges.expected.front() else { break };
            let count = match &lane.ranges.proof {
                Some(proof) => usize::try_from(range.records().saturating_sub(proof.records)),
                None => match records.iter().position(|record| record.position() >= *range.first())
                {
                    Some(0) if records.first().position() != *range.first() => {
                        self.doubt_ranges(split);
                        break;
                    }
                    Some(0) => {
                        let from = lane.sent.clone();
                        lane.ranges.proof = Some(Proof { from, records: 0, hash: 0 });
                        continue;
                    }
                    Some(before) => Ok(before),
                    None => break,
                },
            };
            let count = count.unwrap_or(usize::MAX).min(records.len());
            let rest = records.split_off(count);
            let after = records.checkpoint_after(count, &next).filter(|_| !rest.is_empty());
            let after = after.unwrap_or_else(|| next.clone());
            let goes_on = match lane.ranges.proof {
                Some(_) => self.prove(split, &records, after),
                None => self.admit_before_limit(split, records, after)?,
            };
            if !goes_on || rest.is_empty() {
                return Ok(());
            }
            records = rest;
        }
        self.admit_before_limit(split, records, next).map(drop)
    }

    /// Hashes records of the range being verified. Returns false if the range does not match, so
    /// that reading starts again before it.
    fn prove(&mut self, split: &SplitId, records: &Slice, after: Checkpoint) -> bool {
        let Some(lane) = self.lanes.get_mut(split) else { return false };
        let Some((proof, range)) = lane.ranges.proof.as_mut().zip(lane.ranges.expected.front())
        else {
            return false;
        };
        proof.records += records.len() as u64;
        proof.hash = proof.hash.wrapping_add(records.hash());
        self.meters.passed(&lane.sent, &after);
        lane.sent = after.clone();
        if proof.records < range.records() {
            return true;
        }
        if proof.hash != range.hash() {
            return !self.doubt_ranges(split);
        }
        let (tickets, acked) = (lane.progress.issue(1), Acked::Range(range.clone()));
        lane.progress.ack(tickets, after, acked);
        lane.ranges.proof = None;
        lane.ranges.expected.pop_front();
        self.review(split);
        true
    }

    /// Drops the expected ranges because the log does not match them. Returns whether the split's
    /// feed restarts, to deliver records that were held back.
    pub(super) fn doubt_ranges(&mut self, split: &SplitId) -> bool {
        let Some(lane) = self.lanes.get_mut(split) else { return false };
        if lane.ranges.expected.is_empty() {
            return false;
        }
        let goes_back = lane.give_up_ranges();
        let message = format!(
            "{split:?} no longer holds the records that were acked beyond its checkpoint, so \
                 all from {} on are delivered",
            lane.sent
        );
        self.announce(Event::Notice { message });
        if goes_back {
            self.start_feed(split);
        }
        self.review(split);
        goes_back
    }

    /// Whether a stored range is partly verified, so that some records have been held back.
    pub(super) fn is_proving(&self, split: &SplitId) -> bool {
        self.lanes.get(split).is_some_and(|lane| lane.ranges.proof.is_some())
    }
}
