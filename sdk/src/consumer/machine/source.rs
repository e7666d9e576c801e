//! When to list the source and when to call its `read`, and what that call is told.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::turns::Pending;
use super::{LinkInput, Listing, Machine, Named};
use crate::source::port::Order;
use crate::{Checkpoint, Error, Event, Result, SplitId};

/// A `read` that lasted this long had connected, so its failure restarts the back-off.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

enum Lister {
    /// Waiting until the next listing is due at this time, or is asked for.
    Resting(Option<Instant>),
    /// Waiting until this time to retry a failed listing.
    Retrying(Instant),
    /// Waiting for the source's answer since this time.
    Asking(Instant),
    Answered(Box<Listing>),
    Recording,
}

enum Reader {
    /// Not reading until this time, or with `None` for good.
    Resting(Option<Instant>),
    Reading {
        run: u64,
        since: Instant,
    },
}

pub(super) struct SourceState {
    lister: Lister,
    has_listed: bool,
    wants_listing: bool,
    listing_failures: u32,
    reader: Reader,
    reading_failures: u32,
    /// What the current `read` has yet to be told.
    orders: VecDeque<Order>,
    pub durable: BTreeMap<SplitId, Checkpoint>,
}

impl SourceState {
    pub fn new(now: Instant) -> Self {
        Self {
            lister: Lister::Resting(None),
            has_listed: false,
            wants_listing: true,
            listing_failures: 0,
            reader: Reader::Resting(Some(now)),
            reading_failures: 0,
            orders: VecDeque::new(),
            durable: BTreeMap::new(),
        }
    }
}

impl Machine {
    fn next_listing(&self) -> Option<Instant> {
        match self.source.lister {
            Lister::Resting(_) if self.source.wants_listing => Some(self.now),
            Lister::Resting(at) => at,
            Lister::Retrying(at) => Some(at),
            _ => None,
        }
    }

    fn next_run(&self) -> Option<Instant> {
        match self.source.reader {
            Reader::Resting(at) if self.source.has_listed => at,
            _ => None,
        }
    }

    pub(super) fn source_alarm(&self) -> Option<Instant> {
        self.next_listing().into_iter().chain(self.next_run()).min().filter(|_| !self.stopped)
    }

    pub(super) fn call_source_if_due(&mut self) {
        if !self.stopped && self.is_due(self.next_listing()) {
            (self.source.lister, self.source.wants_listing) = (Lister::Asking(self.now), false);
            self.effects.list = true;
        }
        if !self.stopped && self.is_due(self.next_run()) {
            self.begin_run();
        }
    }

    pub(super) fn relist(&mut self) {
        self.source.wants_listing = true;
    }

    pub(super) fn is_listing(&self) -> bool {
        self.source.wants_listing || !matches!(self.source.lister, Lister::Resting(_))
    }

    pub fn has_listed(&self) -> bool {
        self.source.has_listed
    }

    pub(super) fn take_listing(&mut self, listing: Listing) {
        self.source.lister = Lister::Answered(Box::new(listing));
    }

    pub(super) fn record_listing(&mut self) {
        match std::mem::replace(&mut self.source.lister, Lister::Recording) {
            Lister::Answered(listing) if !self.closed => {
                let (remembered, is_first) = (self.remembered(), !self.source.has_listed);
                self.record(
                    Named::All { listing: *listing, remembered, is_first },
                    Pending::Listing,
                );
            }
            other => self.source.lister = other,
        }
    }

    pub(super) fn end_listing(&mut self) {
        let next = self.now.checked_add(self.settings.capabilities.list_interval);
        self.source.lister = Lister::Resting(next.filter(|_| !self.settings.bounded));
        (self.source.has_listed, self.source.listing_failures) = (true, 0);
        self.outages.listing_is_up();
    }

    pub(super) fn listing_failed(&mut self, error: Error, by_source: bool) {
        match self.source.lister {
            _ if !error.kind().is_transient() => self.fail(error),
            Lister::Asking(since) if by_source => self.outages.listing_is_down(since, error),
            _ => {}
        }
        self.source.listing_failures = self.source.listing_failures.saturating_add(1);
        self.source.lister = Lister::Retrying(self.retry_at(self.source.listing_failures));
        self.effects.wake_application = true;
    }

    /// Begins a call of the source's `read`, with a new feed for each lane that wants one.
    fn begin_run(&mut self) {
        self.source.orders.clear();
        for split in self.splits_where(|lane| lane.stage.wants_feed()) {
            if let Some(durable) = self.lanes.get(&split).map(|lane| lane.durable.clone()) {
                self.tell_durable(&split, durable);
            }
            self.start_feed(&split);
        }
        self.source.orders.retain(|order| matches!(order, Order::Start(..)));
        let run = self.next_number();
        (self.source.reader, self.effects.read) =
            (Reader::Reading { run, since: self.now }, Some(run));
    }

    /// Ends the current call of the source's `read`. Splits that a server assigned are lost, since
    /// an assignment does not outlive its connection.
    pub(super) fn end_run(&mut self, result: Result<()>) {
        let Reader::Reading { since, .. } = self.source.reader else { return };
        let mut lost = self.splits_where(|lane| lane.stage.is_revoked());
        lost.extend(self.assigned.keys().cloned());
        if self.settings.capabilities.server_assigned {
            // The next connection must not send the server checkpoints of splits that we no longer
            // own.
            self.source.durable.clear();
        }
        lost.iter().for_each(|split| self.lose(split));
        let earlier =
            if self.now - since > HEALTHY_AFTER { 0 } else { self.source.reading_failures };
        self.source.reading_failures = earlier.saturating_add(1);
        self.source.reader = Reader::Resting(Some(self.retry_at(self.source.reading_failures)));
        self.effects.wake_source = true;
        match result {
            Ok(()) => {
                self.fail(Error::invalid("the source stopped reading before it was told to close"))
            }
            Err(error) if self.closed => {
                tracing::warn!("the source did not close cleanly: {error:#}")
            }
            Err(error) if error.kind().is_transient() => {
                self.outages.reading_failed(self.now, error)
            }
            Err(error) => self.fail(error),
        }
    }

    /// The current call of the source's `read`.
    pub(super) fn run(&self) -> Option<u64> {
        match self.source.reader {
            Reader::Reading { run, .. } => Some(run),
            Reader::Resting(_) => None,
        }
    }

    pub fn has_order(&self, run: u64) -> bool {
        let SourceState { durable, orders, .. } = &self.source;
        self.run() != Some(run) || self.closed || !durable.is_empty() || !orders.is_empty()
    }

    pub(super) fn next_order(&mut self, run: u64) -> Option<Order> {
        if self.run() != Some(run) {
            Some(Order::Close)
        } else if !self.source.durable.is_empty() {
            Some(Order::Durable(std::mem::take(&mut self.source.durable).into_iter().collect()))
        } else if self.closed {
            Some(Order::Close)
        } else {
            self.source.orders.pop_front()
        }
    }

    pub(super) fn order(&mut self, order: Order) {
        self.source.orders.push_back(order);
        self.effects.wake_source = true;
    }

    pub(super) fn tell_durable(&mut self, split: &SplitId, checkpoint: Checkpoint) {
        if self.settings.capabilities.wants_durable {
            self.source.durable.insert(split.clone(), checkpoint);
            self.effects.wake_source = true;
        }
    }

    pub(super) fn take_from_link(&mut self, run: u64, input: LinkInput) {
        match input {
            _ if self.run() != Some(run) => {}
            LinkInput::Discovered(splits) => self.discover(splits),
            LinkInput::Relist => self.relist(),
            LinkInput::Assigned(splits) => self.assign(splits),
            LinkInput::Revoked(splits) => splits.iter().for_each(|split| self.revoke(split)),
            LinkInput::Lost(splits) => splits.iter().for_each(|split| self.lose(split)),
            LinkInput::Confirmed(resets) => self.confirm(resets),
            LinkInput::CommitSoon => self.commit_when_acked(),
            LinkInput::Unreachable(cause) => self.outages.reading_is_down(self.now, cause),
            LinkInput::Reachable => self.outages.reading_is_up(),
            LinkInput::Holding(errors) => self.hold(errors),
            LinkInput::Notice(message) => self.announce(Event::Notice { message }),
        }
    }
}
