//! Chunks and events on their way to the application, and the room that they take.

use std::collections::VecDeque;

use super::lane::{Lane, Stage};
use super::{Machine, Map, Receipt};
use crate::consumer::telemetry;
use crate::record::{Load, Slice};
use crate::{Error, Event, SplitId};

/// Events are dropped once this many are queued, plus four a split. They are still logged.
const MOST_EVENTS: usize = 4096;

/// What the application gets next.
pub(crate) enum Delivery {
    /// Its load counts until it is given back by [`Input::Unload`](super::Input::Unload).
    Chunk(Slice, Receipt),
    /// Never a batch.
    Event(Event),
    Failed(Error),
    /// The run was stopped, or has read all that it can. In the second case it carries the error of
    /// the first split or file that the source can't read further in, if any.
    Ended(Option<Error>),
}

#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Delivery>,
    events: usize,
    /// Chunks of paused splits, which come before all of `items`. They take up no room.
    parked: Vec<(Slice, Receipt)>,
    parked_load: Load,
    /// Queued, parked, or handed over and not yet dropped.
    in_flight: Load,
}

impl Machine {
    pub fn has_room(&self) -> bool {
        !self.is_full() && self.turns.failure.is_none() && !self.paused.has_all()
    }

    pub(super) fn is_full(&self) -> bool {
        let mut load = self.queue.in_flight;
        load -= self.queue.parked_load;
        load.reaches(self.settings.most_in_flight)
    }

    pub fn in_flight(&self) -> Load {
        self.queue.in_flight
    }

    pub(super) fn has_queued_chunks(&self) -> bool {
        self.queue.items.len() > self.queue.events
    }

    pub(super) fn has_parked_chunks(&self) -> bool {
        !self.queue.parked.is_empty()
    }

    pub(super) fn enqueue(&mut self, records: Slice, receipt: Receipt) {
        self.queue.in_flight += records.load();
        self.queue.items.push_back(Delivery::Chunk(records, receipt));
        self.effects.wake_application = true;
    }

    pub(super) fn unload_handed_over(&mut self, load: Load) {
        self.activity.moved(self.now);
        self.queue.in_flight -= load;
    }

    pub(super) fn announce(&mut self, event: Event) {
        telemetry::report(&self.settings.name, &self.meters, &event);
        // Never drop `Lost`: the lane becomes idle only once that event is delivered. There is at
        // most one a lane.
        let needed = matches!(event, Event::Lost { .. });
        if needed || self.queue.events < MOST_EVENTS + 4 * self.listed.len() {
            self.queue.events += 1;
            self.queue.items.push_back(Delivery::Event(event));
            self.effects.wake_application = true;
        }
    }

    /// Moves the parked chunks back to the queue. Returns the receipt of each lane's first queued
    /// chunk, with the load of all that lane's queued chunks.
    pub(super) fn unpark(&mut self) -> Vec<(Receipt, Load)> {
        let Queue { parked, items, parked_load, .. } = &mut self.queue;
        parked
            .drain(..)
            .rev()
            .for_each(|(records, receipt)| items.push_front(Delivery::Chunk(records, receipt)));
        *parked_load = Load::default();
        let (mut lanes, mut places) = (Vec::new(), Map::default());
        for item in &self.queue.items {
            if let Delivery::Chunk(records, receipt) = item
                && self.will_deliver(receipt)
            {
                let place = *places.entry(receipt.split.clone()).or_insert(lanes.len());
                lanes.extend((place == lanes.len()).then(|| (receipt.clone(), Load::default())));
                lanes[place].1 += records.load();
            }
        }
        lanes
    }

    /// Drops the queued chunks of splits for which `is_dropped` is true, and parks those of paused
    /// splits.
    pub(super) fn sort_queue(&mut self, is_dropped: impl Fn(&SplitId) -> bool) {
        for item in std::mem::take(&mut self.queue.items) {
            match item {
                Delivery::Chunk(records, receipt)
                    if is_dropped(&receipt.split) || !self.will_deliver(&receipt) =>
                {
                    self.queue.in_flight -= records.load();
                }
                Delivery::Chunk(records, receipt) if self.paused.has(&receipt.split) => {
                    self.park(records, receipt)
                }
                item => self.queue.items.push_back(item),
            }
        }
    }

    fn park(&mut self, records: Slice, receipt: Receipt) {
        self.queue.parked_load += records.load();
        self.queue.parked.push((records, receipt));
    }

    pub(super) fn drop_void_parked_chunks(&mut self) {
        for (records, receipt) in std::mem::take(&mut self.queue.parked) {
            self.queue.parked_load -= records.load();
            match self.will_deliver(&receipt) {
                true => self.park(records, receipt),
                false => self.queue.in_flight -= records.load(),
            }
        }
    }

    pub(super) fn drop_queued_chunks(&mut self) {
        self.unpark();
        self.sort_queue(|_| true);
    }

    fn will_deliver(&self, receipt: &Receipt) -> bool {
        self.lane_of(receipt).is_some_and(|lane| lane.delivers(receipt.tickets.start))
    }

    /// Whether a possible gap before this chunk is being committed. A sink that kept the chunk's
    /// checkpoint first would resume past the gap after a crash, and the history would lack it.
    fn waits_for_history(&self, receipt: &Receipt) -> bool {
        let is_committing = |lane: &Lane| {
            lane.has_possible_gap_by(lane.progress.frontier().min(receipt.tickets.start))
        };
        self.settings.delivers_progress
            && !self.stopped
            && self.lanes.get(&receipt.split).is_some_and(|lane| is_committing(lane))
    }

    pub(super) fn deliver(&mut self) -> Option<Delivery> {
        while let Some(item) = self.queue.items.pop_front() {
            match item {
                Delivery::Chunk(records, receipt) if !self.will_deliver(&receipt) => {
                    self.queue.in_flight -= records.load();
                }
                Delivery::Chunk(records, receipt) if self.paused.has(&receipt.split) => {
                    self.park(records, receipt)
                }
                Delivery::Chunk(_, ref receipt) if self.waits_for_history(receipt) => {
                    self.queue.items.push_front(item);
                    return None;
                }
                Delivery::Chunk(records, receipt) => return Some(self.hand_over(records, receipt)),
                item => {
                    self.queue.events -= 1;
                    if let Delivery::Event(Event::Lost { split }) = &item
                        && self.lanes.get(split).is_some_and(|lane| lane.stage == Stage::Lost)
                    {
                        self.set_stage(split, Stage::Idle);
                        self.touch(split);
                    }
                    return Some(item);
                }
            }
        }
        match &self.failure {
            Some(error) => Some(Delivery::Failed(error.clone())),
            None if self.stopped => Some(Delivery::Ended(None)),
            None => self.is_drained().then(|| Delivery::Ended(self.held().first().cloned())),
        }
    }

    fn hand_over(&mut self, mut records: Slice, mut receipt: Receipt) -> Delivery {
        let count = self.settings.largest_batch;
        if records.len() > count {
            self.queue.in_flight -= records.load();
            let (later, rest) = (receipt.split_off(&records, count), records.split_off(count));
            self.queue.in_flight += records.load();
            self.queue.in_flight += rest.load();
            self.queue.items.push_front(Delivery::Chunk(rest, later));
        }
        if let Some(lane) = self.lanes.get_mut(&receipt.split) {
            lane.delivered = receipt.tickets.end;
        }
        self.meters.delivered(&records);
        self.activity.moved(self.now);
        Delivery::Chunk(records, receipt)
    }
}
