//! The shared state, and the parts of it that concern the consumer as a whole.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::health::Health;
use super::holds::Holds;
use super::lane::{Lane, Stage};
use super::queue::Queue;
use super::{Load, Order, Waiter};
use crate::source::{Capabilities, SplitInfo};
use crate::telemetry::Meters;
use crate::{Checkpoint, Error, Lease, SplitId};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub capabilities: Capabilities,
    pub bounded: bool,
    pub auto_reset: bool,
    /// The sink keeps checkpoints, so it must see progress that comes with no record too.
    pub delivers_progress: bool,
    pub most_in_flight: Load,
    pub commit_interval: Duration,
    pub revoke_deadline: Duration,
    pub give_up_after: Option<Duration>,
}

/// What the supervisor has yet to look at.
#[derive(Default)]
pub(crate) struct Work {
    pub touched: BTreeSet<SplitId>,
    pub discovered: BTreeMap<SplitId, SplitInfo>,
}

impl Work {
    pub fn is_empty(&self) -> bool {
        self.touched.is_empty() && self.discovered.is_empty()
    }
}

pub(crate) struct State {
    pub settings: Settings,
    pub health: Health,
    pub meters: Meters,
    pub(super) queue: Queue,
    pub(super) holds: Holds,

    pub(super) lanes: HashMap<SplitId, Lane>,
    /// Leases that are done with. They are dropped outside the lock: the store's last handle closes
    /// it, which calls back here.
    pub(super) retired: Vec<Lease>,
    /// A failed write has ended the leases.
    pub interrupted: bool,
    /// Splits whose lanes a reset ended, and that have no new one yet.
    pub(super) was_reset: HashSet<SplitId>,
    /// How many lanes a bounded run must still wait for.
    pub(super) busy_lanes: usize,
    /// Lanes with something to commit.
    pub(super) dirty: BTreeSet<SplitId>,
    pub(super) commit_at_once: bool,
    /// When to start a failed feed again, or give a revoked split back.
    pub(super) alarms: BTreeSet<(Instant, SplitId)>,
    /// Numbers lanes, feeds and runs, so that a stale one is never taken for the current.
    pub(super) counter: u64,

    /// The splits that the source has named, less those that have left it and are over.
    pub(super) listed: HashSet<SplitId>,
    /// The splits that the server gave us, each with its checkpoint until the store has that.
    pub(super) assigned: HashMap<SplitId, Option<Checkpoint>>,
    pub(super) rebalancing: bool,
    /// The count of resets in the last checkpoint that the server took for each split.
    pub(super) confirmed: HashMap<SplitId, u64>,

    /// The current call of the source's `read`, and what it has yet to be told.
    pub(super) run: u64,
    pub(super) orders: VecDeque<Order>,
    pub(super) durable: BTreeMap<SplitId, Checkpoint>,

    pub(super) work: Work,
    supervisor_is_working: bool,
    has_listed: bool,
    wants_listing: bool,
    is_listing: bool,

    failure: Option<Error>,
    pub(super) stopped: bool,
    pub(super) closed: bool,
    wakes: [bool; 5],
}

impl State {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            health: Health::default(),
            meters: Meters::new(&settings.name),
            queue: Queue::default(),
            holds: Holds::default(),
            lanes: HashMap::new(),
            retired: Vec::new(),
            interrupted: false,
            was_reset: HashSet::new(),
            busy_lanes: 0,
            dirty: BTreeSet::new(),
            commit_at_once: false,
            alarms: BTreeSet::new(),
            counter: 0,
            listed: HashSet::new(),
            assigned: HashMap::new(),
            rebalancing: settings.capabilities.server_assigned,
            confirmed: HashMap::new(),
            run: 0,
            orders: VecDeque::new(),
            durable: BTreeMap::new(),
            work: Work::default(),
            supervisor_is_working: false,
            has_listed: false,
            wants_listing: true,
            is_listing: false,
            failure: None,
            stopped: false,
            closed: false,
            wakes: [false; 5],
            settings,
        }
    }

    pub(super) fn wake(&mut self, who: Waiter) {
        self.wakes[who as usize] = true;
    }

    pub(super) fn take_wakes(&mut self) -> [bool; 5] {
        if self.health.take_changed() {
            self.wakes = [true; 5];
        }
        std::mem::take(&mut self.wakes)
    }

    pub(super) fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    /// Asks the supervisor to compare a split with the store.
    pub fn touch(&mut self, split: &SplitId) {
        self.work.touched.insert(split.clone());
        self.wake(Waiter::Supervisor);
    }

    pub fn discover(&mut self, splits: Vec<SplitInfo>) {
        self.work.discovered.extend(splits.into_iter().map(|info| (info.id.clone(), info)));
        self.wake(Waiter::Supervisor);
    }

    pub fn take_work(&mut self) -> Option<Work> {
        self.supervisor_is_working = !self.work.is_empty();
        self.supervisor_is_working.then(|| std::mem::take(&mut self.work))
    }

    /// Takes back what the supervisor could not do.
    pub fn work_done(&mut self, left: Work) {
        self.work.touched.extend(left.touched);
        self.work.discovered.extend(left.discovered);
        self.supervisor_is_working = false;
        self.wake(Waiter::Application);
    }

    pub fn relist(&mut self) {
        self.wants_listing = true;
        self.wake(Waiter::Lister);
    }

    pub fn wants_listing(&self) -> bool {
        self.wants_listing
    }

    pub fn begin_listing(&mut self) {
        (self.wants_listing, self.is_listing) = (false, true);
    }

    pub fn end_listing(&mut self) {
        (self.has_listed, self.is_listing) = (true, false);
        self.health.listing_is_up();
        self.wakes = [true; 5];
    }

    pub fn has_listed(&self) -> bool {
        self.has_listed
    }

    /// Whether a bounded run has nothing more to read.
    pub(super) fn is_drained(&self) -> bool {
        let listing = self.wants_listing || self.is_listing;
        let working = self.supervisor_is_working || !self.work.is_empty();
        let awaited = self.rebalancing || self.awaits_holds();
        self.settings.bounded && self.busy_lanes == 0 && !(listing || working || awaited)
    }

    /// Stops reading for good. What was read is still handed over, and then the error.
    pub fn fail(&mut self, error: Error) {
        if self.failure.is_none() && !self.closed {
            tracing::debug!(source = self.settings.name, "stopping: {}", error.summary());
            self.failure = Some(error);
            self.stop_reading();
        }
    }

    /// As [`Self::fail`], when handling more records would only mean repeating them.
    pub fn fail_at_once(&mut self, error: Error) {
        self.fail(error);
        self.drop_queued_chunks();
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    pub fn stop_reading(&mut self) {
        self.stopped = true;
        let reading = self.lanes.iter().filter(|(_, lane)| lane.stage.wants_feed());
        for split in Vec::from_iter(reading.map(|(split, _)| split.clone())) {
            self.set_stage(&split, Stage::Resting);
        }
        self.wakes = [true; 5];
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Tells the source to close, and lets go of the leases: later acks do nothing.
    pub fn close(&mut self) {
        self.stop_reading();
        self.drop_queued_chunks();
        self.closed = true;
        self.dirty.clear();
        self.retired.extend(self.lanes.drain().map(|(_, lane)| lane.lease));
    }

    pub fn is_closed(&self) -> bool {
        self.closed
    }
}
