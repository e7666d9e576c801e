//! Chunks and events on their way to the application, and the room that they take.

use std::collections::VecDeque;

use super::lane::{Lane, Stage};
use super::{Receipt, State, Waiter};
use crate::source::Chunk;
use crate::{Error, ErrorKind, Event, telemetry};

/// Events are dropped past this many, plus four a split. They have been logged.
const MOST_EVENTS: usize = 4096;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub records: usize,
    pub bytes: usize,
}

impl Load {
    /// An empty chunk counts as a record, so that those are bounded too.
    pub fn of(chunk: &Chunk) -> Self {
        Self { records: chunk.len().max(1), bytes: chunk.memory_bytes() }
    }
}

/// What the application gets next.
pub(crate) enum Delivery {
    Chunk(Chunk, Receipt),
    /// Never a batch.
    Event(Event),
    Failed(Error),
    /// A bounded run has read all that it can. With it comes the first of what the source holds.
    Drained(Option<Error>),
}

#[derive(Default)]
pub(super) struct Queue {
    items: VecDeque<Delivery>,
    events: usize,
    /// Queued, or handed over and not yet dropped.
    in_flight: Load,
}

impl State {
    pub fn has_room(&self) -> bool {
        let (load, most) = (self.queue.in_flight, self.settings.most_in_flight);
        load.records < most.records && load.bytes < most.bytes && !self.health.store_is_failing()
    }

    /// Whether the application's own batches take up all the room, so that nothing more can come.
    pub fn is_starved(&self) -> bool {
        self.queue.items.is_empty() && !self.has_room() && !self.health.store_is_failing()
    }

    pub(super) fn enqueue(&mut self, chunk: Chunk, receipt: Receipt) {
        let load = Load::of(&chunk);
        self.queue.in_flight.records += load.records;
        self.queue.in_flight.bytes += load.bytes;
        self.queue.items.push_back(Delivery::Chunk(chunk, receipt));
        self.wake(Waiter::Application);
    }

    pub fn unload(&mut self, load: Load) {
        let was_full = !self.has_room();
        self.queue.in_flight.records -= load.records;
        self.queue.in_flight.bytes -= load.bytes;
        if was_full && self.has_room() {
            self.wake(Waiter::Source);
        }
    }

    pub fn announce(&mut self, event: Event) {
        telemetry::report(&self.settings.name, &self.meters, &event);
        // A lost lane waits for its event, and has only one.
        let needed = matches!(event, Event::Lost { .. });
        if needed || self.queue.events < MOST_EVENTS + 4 * self.listed.len() {
            self.queue.events += 1;
            self.queue.items.push_back(Delivery::Event(event));
            self.wake(Waiter::Application);
        }
    }

    pub fn drop_queued_chunks(&mut self) {
        for item in std::mem::take(&mut self.queue.items) {
            match item {
                Delivery::Chunk(chunk, _) => self.unload(Load::of(&chunk)),
                other => self.queue.items.push_back(other),
            }
        }
    }

    /// Whether a possible gap before this chunk is being committed. A sink that kept the chunk's
    /// checkpoint first would resume past the gap after a crash, and the history would lack it.
    fn waits_for_history(&self, receipt: &Receipt) -> bool {
        let is_committing = |lane: &Lane| {
            let acked = lane.progress.frontier().min(receipt.tickets.start);
            lane.number == receipt.lane && !lane.is_fenced() && lane.has_possible_gap_by(acked)
        };
        self.settings.delivers_progress
            && !self.stopped
            && self.lanes.get(&receipt.split).is_some_and(is_committing)
    }

    pub fn deliver(&mut self) -> Option<Delivery> {
        while let Some(item) = self.queue.items.pop_front() {
            match &item {
                Delivery::Chunk(_, receipt) if self.waits_for_history(receipt) => {
                    self.queue.items.push_front(item);
                    return None;
                }
                Delivery::Chunk(chunk, receipt) => {
                    let lane = self.lanes.get_mut(&receipt.split);
                    let lane = lane.filter(|lane| lane.number == receipt.lane);
                    let Some(lane) = lane.filter(|lane| lane.delivers(receipt.tickets.start))
                    else {
                        self.unload(Load::of(chunk));
                        continue;
                    };
                    lane.delivered = receipt.tickets.end;
                    self.meters.delivered(chunk);
                }
                Delivery::Event(event) => {
                    self.queue.events -= 1;
                    if let Event::Lost { split } = event
                        && self.lanes.get(split).is_some_and(|lane| lane.stage == Stage::Lost)
                    {
                        self.set_stage(split, Stage::Idle);
                        self.touch(split);
                    }
                }
                Delivery::Failed(_) | Delivery::Drained(_) => {}
            }
            return Some(item);
        }
        match self.failure() {
            Some(error) => Some(Delivery::Failed(error.clone())),
            None if self.stopped => {
                Some(Delivery::Failed(Error::new(ErrorKind::Closed, "the consumer is closed")))
            }
            None => self.is_drained().then(|| Delivery::Drained(self.held().first().cloned())),
        }
    }
}
