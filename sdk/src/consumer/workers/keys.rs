//! Which record a free worker takes next, so that each key's records are handled in order.
//! It has no I/O or clock.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Instant;

use foldhash::fast::FixedState;

/// The next record to handle for one key.
pub(crate) struct Turn<T> {
    pub key: u64,
    pub item: T,
    /// How many attempts at it have failed.
    pub failures: u32,
    /// Its place in the order of arrival.
    number: u64,
}

/// Records queued by key. Each key has one turn at a time, which is ready, waiting for a retry, set
/// aside, or with a worker.
pub(crate) struct Keys<T> {
    /// For each key that has a turn, the records that wait behind it.
    waiting: HashMap<u64, VecDeque<(u64, T)>, FixedState>,
    /// The turns that can start, by arrival. The oldest goes first, so that checkpoints keep
    /// moving.
    ready: BTreeMap<u64, Turn<T>>,
    resting: BTreeMap<(Instant, u64), Turn<T>>,
    aside: Vec<Turn<T>>,
    arrivals: u64,
}

impl<T> Default for Keys<T> {
    fn default() -> Self {
        let (waiting, ready, resting, aside) = Default::default();
        Self { waiting, ready, resting, aside, arrivals: 0 }
    }
}

impl<T> Keys<T> {
    pub fn push(&mut self, key: u64, item: T) {
        self.arrivals += 1;
        let number = self.arrivals;
        match self.waiting.get_mut(&key) {
            Some(waiting) => waiting.push_back((number, item)),
            None => {
                self.waiting.insert(key, VecDeque::new());
                self.ready.insert(number, Turn { key, item, failures: 0, number });
            }
        }
    }

    /// Hands out a turn. Its key waits until it is done, retried or set aside.
    pub fn take(&mut self, now: Instant) -> Option<Turn<T>> {
        while let Some(rested) = self.resting.first_entry().filter(|first| first.key().0 <= now) {
            let turn = rested.remove();
            self.ready.insert(turn.number, turn);
        }
        self.ready.pop_first().map(|(_, turn)| turn)
    }

    /// Gives the key's turn to its next record.
    pub fn done(&mut self, key: u64) {
        match self.waiting.get_mut(&key).and_then(VecDeque::pop_front) {
            Some((number, item)) => {
                drop(self.ready.insert(number, Turn { key, item, failures: 0, number }))
            }
            None => drop(self.waiting.remove(&key)),
        }
    }

    /// The turn has failed, and comes again at that time. Meanwhile it takes up no worker.
    pub fn retry(&mut self, turn: Turn<T>, at: Instant) {
        self.resting
            .insert((at, turn.number), Turn { failures: turn.failures.saturating_add(1), ..turn });
    }

    /// The turn comes again at the next [`wake`](Self::wake).
    pub fn set_aside(&mut self, turn: Turn<T>) {
        self.aside.push(turn);
    }

    /// Makes ready each turn that was set aside, and each that waits for a retry and passes
    /// `is_due`.
    pub fn wake(&mut self, is_due: impl Fn(&T) -> bool) {
        self.ready.extend(self.aside.drain(..).map(|turn| (turn.number, turn)));
        for (at, turn) in std::mem::take(&mut self.resting) {
            match is_due(&turn.item) {
                true => drop(self.ready.insert(turn.number, turn)),
                false => drop(self.resting.insert(at, turn)),
            }
        }
    }

    /// When the next retry is due.
    pub fn next_retry(&self) -> Option<Instant> {
        self.resting.first_key_value().map(|((at, _), _)| *at)
    }

    /// Whether no key has a turn.
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }
}
