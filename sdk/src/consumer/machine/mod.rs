//! Every decision of a consumer, as a state machine: [`Machine::step`] takes an [`Input`] and the
//! time, and returns [`Effects`]. It has no lock, clock, thread or random numbers, and it touches
//! neither the store nor the source.
//!
//! Invariants:
//! - A split's checkpoint is the prefix of its records that is acked. Only a gap passes others.
//! - At most one request to the store is under way, so answers come in the order of the requests.
//! - It holds no `Feed`, `Ack` or `Records`, since dropping one of those is an input.

mod acked_ranges;
mod acks;
mod calls;
mod checks;
mod commits;
mod feeds;
mod health;
mod holds;
mod input;
mod lag;
mod lane;
mod lanes;
mod leasing;
mod outages;
mod pause;
mod progress;
mod queue;
mod requests;
mod settings;
mod source;
mod turns;
mod until;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Instant;

use foldhash::fast::FixedState;

pub(crate) use self::acks::{Receipt, Settlement, Standing};
pub(crate) use self::calls::Call;
pub(crate) use self::commits::LaneCommit;
pub(crate) use self::input::{Effects, Input};
pub(crate) use self::lane::{Cause, Closing};
use self::lane::{Lane, Stage};
pub(crate) use self::queue::Delivery;
pub(crate) use self::requests::*;
pub(crate) use self::settings::{Schedule, Settings};
use super::telemetry::Meters;
use crate::backoff::backoff;
pub(crate) use crate::source::port::{FeedId, FeedInput, LinkInput, Order};
use crate::{Checkpoint, Error, ErrorKind, Event, SplitId};

// With a fixed hasher, the same inputs give the same effects in the same order.
type Map<V> = std::collections::HashMap<SplitId, V, FixedState>;
pub(crate) type SplitSet = std::collections::HashSet<SplitId, FixedState>;

pub(crate) struct Machine {
    settings: Settings,
    meters: Meters,
    /// The time of the step that is being made, and its effects so far.
    now: Instant,
    effects: Effects,
    /// When the driver must next give an [`Input::Tick`].
    alarm: Option<Instant>,
    /// Numbers lanes, leases, feeds and runs, so that a stale one is never taken for the current.
    counter: u64,

    lanes: Map<Box<Lane>>,
    /// How many lanes a bounded run must still wait for.
    busy_lanes: usize,
    lag_alarm: Option<Instant>,
    /// The lags of the lanes that a nack has ended, until they are opened again.
    restarting: Map<lag::Lag>,
    /// How many lanes wait for acks that more reading depends on.
    awaited_lanes: usize,
    /// When to start a failed feed again, or give a revoked split back.
    lane_alarms: BTreeSet<(Instant, SplitId)>,
    /// Splits whose lanes a reset ended, and that have no new one yet.
    was_reset: SplitSet,
    /// The splits that the source has named, less those that have since left it and been deleted.
    listed: SplitSet,
    /// The splits that the server gave us, each with the server's checkpoint until the store has
    /// it.
    assigned: Map<Option<Checkpoint>>,
    rebalancing: bool,
    /// The count of resets in the last checkpoint that the server took for each split.
    confirmed: Map<u64>,

    queue: queue::Queue,
    paused: pause::Paused,
    holds: holds::Holds,
    standing_changes: u64,

    /// Lanes with something to commit, and when that is due.
    dirty: BTreeSet<SplitId>,
    commit_due: Option<Instant>,
    /// The application's calls that wait for the store, in their order.
    calls: VecDeque<Call>,
    /// Splits to compare with the store.
    touched: BTreeSet<SplitId>,
    discovered: BTreeMap<SplitId, crate::source::SplitInfo>,
    turns: turns::Turns,

    source: source::SourceState,
    outages: outages::Outages,
    checks: checks::Checks,
    activity: health::Activity,

    failure: Option<Error>,
    /// No feed starts any more.
    stopped: bool,
    /// False once handling more records would only mean repeating them, or after a stop or a close.
    wants_work: bool,
    closed: bool,
}

impl Machine {
    /// It does nothing until its first step.
    pub fn new(settings: Settings, now: Instant) -> Self {
        Self {
            meters: Meters::new(&settings.name),
            now,
            effects: Effects::default(),
            alarm: None,
            counter: 0,
            lanes: Map::default(),
            busy_lanes: 0,
            lag_alarm: None,
            restarting: Map::default(),
            awaited_lanes: 0,
            lane_alarms: BTreeSet::new(),
            was_reset: SplitSet::default(),
            listed: SplitSet::default(),
            assigned: Map::default(),
            rebalancing: settings.capabilities.server_assigned,
            confirmed: Map::default(),
            queue: Default::default(),
            paused: Default::default(),
            holds: Default::default(),
            standing_changes: 0,
            dirty: BTreeSet::new(),
            commit_due: None,
            calls: VecDeque::new(),
            touched: BTreeSet::new(),
            discovered: BTreeMap::new(),
            turns: Default::default(),
            source: source::SourceState::new(now),
            outages: Default::default(),
            checks: checks::Checks::new(&settings.schedule, now),
            activity: Default::default(),
            failure: None,
            stopped: false,
            wants_work: true,
            closed: false,
            settings,
        }
    }

    /// The only way to change the machine. `now` must never go back.
    pub fn step(&mut self, now: Instant, input: Input) -> Effects {
        self.now = now;
        let had_room = self.has_room();
        self.take(input);
        self.ring_lane_alarms();
        self.give_up_if_due();
        self.check_if_due();
        self.report_lags_if_due();
        self.call_source_if_due();
        self.ask_store();
        self.watch_for_stall();
        self.effects.wake_source |= !had_room && self.has_room();
        self.set_alarm();
        std::mem::take(&mut self.effects)
    }

    fn take(&mut self, input: Input) {
        match input {
            Input::Tick => self.alarm = None,
            Input::Fail(error) => self.fail_at_once(error),
            Input::Notice(message) => self.announce(Event::Notice { message }),

            Input::TakeDelivery => self.effects.delivery = self.deliver(),
            Input::Settle(receipt, settlement) => self.settle(receipt, settlement),
            Input::Unload(load) => self.unload_handed_over(load),
            Input::Call(call) => self.queue_call(call),
            Input::Pause { splits, paused } => self.set_paused(splits, paused),
            Input::Stop => self.stop_at_once(),
            Input::Retrying(cause) => self.activity.retrying = cause,
            Input::SinkChecked(result) => self.count_sink_check(result.err()),

            Input::TakeOrder { run } => self.effects.order = self.next_order(run),
            Input::Feed(id, input) => self.effects.refusal = self.take_from_feed(&id, input).err(),
            Input::Link { run, input } => self.take_from_link(run, input),
            Input::Listed(listing) => self.take_listing(*listing),
            Input::ListingFailed { error, by_source } => self.listing_failed(error, by_source),
            Input::ReadEnded(result) => self.end_run(result),

            Input::Answer(answer) => self.take_answer(answer),
            Input::LeaseEnded(ended) => self.lease_ended(ended),
            Input::StoreChanged(splits) => {
                splits.iter().for_each(|split| self.store_changed(split))
            }
        }
    }

    /// Sets the time of the next tick. The timer is woken only for an earlier time: a tick that
    /// comes too early just sets the next one.
    fn set_alarm(&mut self) {
        let times = [
            self.lane_alarms.first().map(|(at, _)| *at),
            self.give_up_at(),
            self.check_alarm(),
            self.lag_alarm,
            self.source_alarm(),
            self.store_alarm(),
            self.stall_alarm(),
        ];
        let Some(next) = times.into_iter().flatten().min() else { return };
        if self.alarm.is_none_or(|alarm| next < alarm) {
            (self.alarm, self.effects.wake_timer) = (Some(next), true);
        }
    }

    /// When it next needs an [`Input::Tick`].
    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }

    fn is_due(&self, at: Option<Instant>) -> bool {
        at.is_some_and(|at| at <= self.now)
    }

    /// When to try again after so many failures in a row.
    fn retry_at(&self, failures: u32) -> Instant {
        self.now + backoff(failures, self.settings.jitter)
    }

    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Whether a run that has an end has nothing more to read.
    fn is_drained(&self) -> bool {
        // A run that follows up to a limit does not end before it has a split to read.
        let ends =
            self.settings.bounded || (self.settings.until.is_some() && !self.lanes.is_empty());
        let awaited = self.rebalancing || self.awaits_holds() || self.has_parked_chunks();
        ends && self.busy_lanes == 0 && !(self.is_listing() || self.is_leasing() || awaited)
    }

    /// Stops reading for good. What was read is still handed over, and then the error.
    fn fail(&mut self, error: Error) {
        if self.failure.is_none() && !self.closed {
            tracing::debug!(source = self.settings.name, "stopping: {}", error.summary());
            self.failure = Some(error);
            self.stop_reading();
        }
    }

    /// As [`Self::fail`], when handling more records would only mean repeating them.
    fn fail_at_once(&mut self, error: Error) {
        self.fail(error);
        self.stop_at_once();
    }

    fn stop_at_once(&mut self) {
        self.wants_work = false;
        self.stop_reading();
        self.drop_queued_chunks();
    }

    fn stop_reading(&mut self) {
        self.stopped = true;
        for split in self.splits_where(|lane| lane.stage.is_unread()) {
            self.set_stage(&split, Stage::Resting);
        }
        self.effects.wake_source = true;
        self.standings_change();
    }

    /// Tells the source to close, and forgets the lanes: later acks do nothing.
    fn close(&mut self) {
        self.stop_at_once();
        self.closed = true;
        self.dirty.clear();
        self.lanes.clear();
        self.lane_alarms.clear();
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    pub fn wants_work(&self) -> bool {
        self.wants_work
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }
}

pub(crate) fn closed() -> Error {
    Error::new(ErrorKind::Closed, "the consumer is closed")
}
