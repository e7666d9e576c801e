//! Acks, nacks and skips of the records that were delivered to the application.

use std::ops::Range;

use super::lane::{Cause, Lane, Note, Stage};
use super::progress::Acked;
use super::{Closing, Machine};
use crate::record::Slice;
use crate::{AckedRange, Checkpoint, Error, ErrorKind, SplitId};

/// Which records a batch holds.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub split: SplitId,
    pub lane: u64,
    pub tickets: Range<u64>,
    /// False for a batch that only moves the checkpoint, which still takes one ticket.
    pub has_records: bool,
    pub from: Checkpoint,
    pub next: Checkpoint,
}

impl Receipt {
    /// Keeps the first `count` of its `records`, and returns a receipt for the rest.
    pub fn split_off(&mut self, records: &Slice, count: usize) -> Self {
        let mut rest = self.clone();
        if count == records.len() {
            rest.from = self.next.clone();
            rest.tickets.start = self.tickets.end;
        } else {
            rest.tickets.start += count as u64;
            rest.from = records.checkpoint_after(count, &self.next).unwrap_or(rest.from);
            self.next = rest.from.clone();
            self.tickets.end = rest.tickets.start;
        }
        rest
    }
}

/// An ack or a skip comes with its records' range if the machine [wants it](Machine::wants_range).
pub(crate) enum Settlement {
    Ack(Option<AckedRange>),
    Skip(Option<AckedRange>, String),
    Nack,
    Dropped,
}

/// What should become of records that were handed over.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Standing {
    Owed,
    Paused,
    /// The server waits to have their split back.
    Revoked,
    /// The records will be delivered again, or their split now belongs to another consumer.
    Void,
}

impl Machine {
    pub(super) fn lane_numbered(&mut self, split: &SplitId, number: u64) -> Option<&mut Lane> {
        self.lanes.get_mut(split).map(Box::as_mut).filter(|lane| lane.number == number)
    }

    pub(super) fn lane_of(&self, receipt: &Receipt) -> Option<&Lane> {
        self.lanes.get(&receipt.split).map(Box::as_ref).filter(|lane| lane.number == receipt.lane)
    }

    /// Whether these records still need handling. They don't if they will be delivered again, or if
    /// their split now belongs to another consumer. Once false, it stays false.
    pub fn is_owed(&self, receipt: &Receipt) -> bool {
        let is_owed = |lane: &Lane| lane.stage.is_ours() && lane.delivers(receipt.tickets.start);
        self.lane_of(receipt).is_some_and(is_owed)
    }

    pub fn standing(&self, receipt: &Receipt) -> Standing {
        match self.lane_of(receipt).filter(|_| self.is_owed(receipt)) {
            None => Standing::Void,
            Some(lane) if lane.stage.is_revoked() => Standing::Revoked,
            Some(_) if self.paused.has(&receipt.split) => Standing::Paused,
            Some(_) => Standing::Owed,
        }
    }

    /// Counts the steps that may have changed a batch's `Standing`, or stopped the consumer.
    pub fn standing_changes(&self) -> u64 {
        self.standing_changes
    }

    pub(super) fn standings_change(&mut self) {
        self.standing_changes += 1;
        self.effects.wake_application = true;
    }

    /// Whether these records need an acked range, because an earlier record is not yet acked. Once
    /// false, it stays false, so records that are acked in order are never hashed.
    pub fn wants_range(&self, receipt: &Receipt) -> bool {
        let is_ahead = |lane: &Lane| lane.progress.frontier() < receipt.tickets.start;
        self.settings.makes_ranges
            && self.settings.uses_ranges()
            && self.lane_of(receipt).is_some_and(is_ahead)
    }

    pub(super) fn settle(&mut self, receipt: Receipt, settlement: Settlement) {
        self.activity.moved(self.now);
        let owed = self.is_owed(&receipt);
        let Receipt { split, tickets, from, next, .. } = &receipt;
        let lane = self.lane_numbered(split, receipt.lane).filter(|lane| !lane.is_fenced());
        match (lane, settlement) {
            (Some(_), Settlement::Ack(range)) => self.acknowledge(receipt, range),
            (Some(lane), Settlement::Skip(range, reason)) => {
                lane.note(tickets.end, Note::new(from.clone(), next.clone(), Cause::Skip, &reason));
                self.meters.skipped(tickets.end - tickets.start);
                self.acknowledge(receipt, range);
            }
            (Some(lane), Settlement::Nack) => {
                let then = match &lane.stage {
                    Stage::Draining { then: then @ Closing::Release(_), .. } => then.clone(),
                    _ => Closing::Restart,
                };
                lane.ranges.drop_from(tickets.start);
                if owed {
                    self.drain(split, tickets.start, then);
                }
                self.review(split);
            }
            (_, Settlement::Dropped) if owed => {
                let message = format!("a batch of {split:?} was dropped without an ack");
                let hint = format!(
                    "its checkpoint stays at {from} or before; call `ack`, or `nack` to get it again"
                );
                let error = Error::new(ErrorKind::AckDropped, message).with_hint(hint);
                self.fail_at_once(error.with_split(split).with_position(from.position().clone()));
            }
            _ => {}
        }
    }

    pub(super) fn acknowledge(&mut self, receipt: Receipt, range: Option<AckedRange>) {
        let Receipt { split, lane, tickets, has_records, next, .. } = receipt;
        let Some(lane) = self.lane_numbered(&split, lane) else { return };
        let acked = match range {
            Some(range) => Acked::Range(range),
            None if has_records => Acked::Unhashed,
            None => Acked::NoRecords,
        };
        if matches!(acked, Acked::Range(_)) && lane.progress.frontier() < tickets.start {
            lane.ranges.version += 1;
        }
        lane.progress.ack(tickets, next, acked);
        self.review(&split);
    }
}
