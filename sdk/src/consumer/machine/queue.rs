//! Chunks and events on their way to the application, and the room that they take.

use std::collections::VecDeque;

use super::lane::{Lane, Stage};
use super::{Machine, Map, Receipt};
use crate::record::{Load, Slice};
use crate::{Error, Event, telemetry};

/// Events are dropped past this many, plus four a split. They have been logged.
const MOST_EVENTS: usize = 4096;

/// What the application gets next.
pub(crate) enum Delivery {
    /// Its load counts until it is given back by [`Input::Unload`](super::Input::Unload).
    Chunk(Slice, Receipt),
    /// Never a batch.
    Event(Event),
    Failed(Error),
    /// The run was stopped, or has read all that it can. In the second case it comes with the
    /// first of what the source holds.
    Ended(Option<Error>),
}

#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Delivery>,
    events: usize,
    /// Chunks of paused splits, which come before all of `items`.
    parked: Vec<Delivery>,
    /// Queued, parked, or handed over and not yet dropped.
    in_flight: Load,
}

impl Machine {
    pub fn has_room(&self) -> bool {
        !self.is_full() && self.turns.failure.is_none() && !self.paused.has_all()
    }

    pub(super) fn is_full(&self) -> bool {
        let (load, most) = (self.queue.in_flight, self.settings.most_in_flight);
        load.records >= most.records || load.bytes >= most.bytes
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
        // A lost lane waits for its event, and has only one.
        let needed = matches!(event, Event::Lost { .. });
        if needed || self.queue.events < MOST_EVENTS + 4 * self.listed.len() {
            self.queue.events += 1;
            self.queue.items.push_back(Delivery::Event(event));
            self.effects.wake_application = true;
        }
    }

    /// Has the parked chunks looked at again.
    pub(super) fn unpark(&mut self) {
        self.effects.wake_application |= self.has_parked_chunks();
        let Queue { parked, items, .. } = &mut self.queue;
        parked.drain(..).rev().for_each(|chunk| items.push_front(chunk));
    }

    /// Drops all queued chunks of each lane for whose first one `takes_back` returns true.
    pub(super) fn take_back_chunks(&mut self, takes_back: fn(&mut Self, &Receipt) -> bool) {
        let mut verdicts = Map::default();
        for item in std::mem::take(&mut self.queue.items) {
            let Delivery::Chunk(records, receipt) = &item else {
                self.queue.items.push_back(item);
                continue;
            };
            let is_dropped = !self.will_deliver(receipt)
                || *verdicts
                    .entry(receipt.split.clone())
                    .or_insert_with(|| takes_back(self, receipt));
            match is_dropped {
                true => self.queue.in_flight -= records.load(),
                false => self.queue.items.push_back(item),
            }
        }
    }

    pub(super) fn drop_queued_chunks(&mut self) {
        self.unpark();
        self.take_back_chunks(|_, _| true);
    }

    fn will_deliver(&self, receipt: &Receipt) -> bool {
        let lane = self.lanes.get(&receipt.split).filter(|lane| lane.number == receipt.lane);
        lane.is_some_and(|lane| lane.delivers(receipt.tickets.start))
    }

    /// Whether a possible gap before this chunk is being committed. A sink that kept the chunk's
    /// checkpoint first would resume past the gap after a crash, and the history would lack it.
    fn waits_for_history(&self, receipt: &Receipt) -> bool {
        let is_committing = |lane: &Lane| {
            lane.has_possible_gap_by(lane.progress.frontier().min(receipt.tickets.start))
        };
        self.settings.delivers_progress
            && !self.stopped
            && self.lanes.get(&receipt.split).is_some_and(is_committing)
    }

    pub(super) fn deliver(&mut self) -> Option<Delivery> {
        while let Some(item) = self.queue.items.pop_front() {
            match item {
                Delivery::Chunk(records, receipt) if !self.will_deliver(&receipt) => {
                    self.queue.in_flight -= records.load();
                }
                Delivery::Chunk(_, ref receipt) if self.paused.has(&receipt.split) => {
                    self.queue.parked.push(item);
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
