//! Pausing splits.
//!
//! While all splits are paused, the source keeps its feeds and just finds no room to send. While
//! only some are, their feeds stop, and their queued records are parked, where they take no room
//! from the other splits. The source may have lost those records by the time of the resume, so they
//! are dropped, to be read again, only once the parked records reach the bound on records in
//! flight.

use super::lane::Stage;
use super::{Closing, Machine, Receipt, SplitSet};
use crate::SplitId;
use crate::record::Load;

#[derive(Default)]
pub(super) struct Paused {
    by_default: bool,
    exceptions: SplitSet,
}

impl Paused {
    pub fn has(&self, split: &SplitId) -> bool {
        self.by_default != (!self.exceptions.is_empty() && self.exceptions.contains(split))
    }

    pub fn has_all(&self) -> bool {
        self.by_default && self.exceptions.is_empty()
    }

    pub fn stops_feed(&self, split: &SplitId) -> bool {
        self.has(split) && !self.has_all()
    }
}

impl Machine {
    pub(super) fn set_paused(&mut self, splits: Option<Vec<SplitId>>, paused: bool) {
        match splits {
            None => self.paused = Paused { by_default: paused, exceptions: SplitSet::default() },
            Some(splits) if paused != self.paused.by_default => {
                self.paused.exceptions.extend(splits)
            }
            Some(splits) => splits.iter().for_each(|split| {
                self.paused.exceptions.remove(split);
            }),
        }
        let (mut parked, mut given_back) = (Load::default(), SplitSet::default());
        for (first, load) in self.unpark() {
            if !self.paused.stops_feed(&first.split) {
                continue;
            }
            match parked.reaches(self.settings.most_in_flight) && self.rewind(&first) {
                true => given_back.extend([first.split]),
                false => parked += load,
            }
        }
        self.sort_queue(|split| given_back.contains(split));
        for split in self.splits_where(|lane| lane.stage.is_unread()) {
            let is_stopped = self.lanes.get(&split).is_some_and(|l| l.stage == Stage::Paused);
            if is_stopped != self.paused.stops_feed(&split) {
                self.start_feed(&split);
            }
        }
        self.standings_change();
    }

    /// Moves a paused lane back to before its first queued chunk, and returns whether it did. It
    /// does not if the chunk might not be readable again: the source can't seek, the split has left
    /// the source, or a gap follows.
    fn rewind(&mut self, first: &Receipt) -> bool {
        let Receipt { split, tickets, from, .. } = first;
        if !self.settings.capabilities.seekable || self.stopped {
            return false;
        }
        let Some(lane) = self.lane_numbered(split, first.lane) else { return false };
        let is_there = lane.stage.is_unread()
            || matches!(lane.stage, Stage::Resting | Stage::Draining { then: Closing::Finish, .. });
        if !is_there || lane.notes.range(tickets.start + 1..).next().is_some() {
            return false;
        }
        lane.ranges.expect_again(lane.progress.take_back(tickets.start));
        lane.urgent_at = lane.urgent_at.map(|ticket| ticket.min(tickets.start));
        (lane.sent, lane.is_at_limit) = (from.clone(), false);
        self.set_stage(split, Stage::Paused);
        true
    }
}
