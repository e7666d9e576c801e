//! The monitor: a check on a timer, and a limit on how many may fail in a row.

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use super::turns::Pending;
use super::{Machine, Schedule, Task};
use crate::{Error, ErrorKind, Event};

/// A heartbeat that takes longer than this, and than the interval, has failed: the disk hangs.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(30);

/// Failures in a row.
struct Count {
    of: &'static str,
    limit: Option<NonZeroU32>,
    consecutive: u32,
}

#[derive(PartialEq)]
enum Heartbeat {
    Resting,
    Wanted,
    Sent,
}

pub(super) struct Checks {
    heartbeat: Heartbeat,
    /// When the next check begins, or the heartbeat of this one has taken too long.
    due: Option<Instant>,
    store: Count,
    source: Count,
    sink: Count,
}

impl Checks {
    pub fn new(schedule: &Schedule, now: Instant) -> Self {
        let count = |of, limit| Count { of, limit, consecutive: 0 };
        Self {
            heartbeat: Heartbeat::Resting,
            due: now.checked_add(schedule.delay),
            store: count("store", Some(schedule.max_errors)),
            source: count("source", schedule.max_unreachable),
            sink: count("sink", Some(schedule.max_errors)),
        }
    }
}

impl Machine {
    pub(super) fn check_alarm(&self) -> Option<Instant> {
        self.checks.due.filter(|_| !self.stopped)
    }

    pub(super) fn check_if_due(&mut self) {
        if !self.is_due(self.check_alarm()) {
            return;
        }
        if self.checks.heartbeat != Heartbeat::Resting {
            let hung = Error::new(ErrorKind::Io, "the store's disk does not answer");
            self.turns.failure = Some(hung.clone());
            return self.end_check(Some(hung));
        }
        self.checks.heartbeat = Heartbeat::Wanted;
        self.checks.due =
            self.now.checked_add(self.settings.schedule.interval.max(SLOWEST_HEARTBEAT));
    }

    pub(super) fn send_heartbeat(&mut self) {
        if self.checks.heartbeat == Heartbeat::Wanted && !self.stopped {
            self.checks.heartbeat = Heartbeat::Sent;
            self.request(Task::Heartbeat, Pending::Heartbeat);
        }
    }

    pub(super) fn end_heartbeat(&mut self, failure: Option<Error>) {
        if self.checks.heartbeat == Heartbeat::Sent {
            self.end_check(failure);
        }
    }

    fn end_check(&mut self, store_failure: Option<Error>) {
        self.checks.heartbeat = Heartbeat::Resting;
        self.checks.due = self.now.checked_add(self.settings.schedule.interval);
        if store_failure.is_none() && self.checks.store.consecutive > 0 {
            self.announce(Event::MonitorRecovered {});
        }
        self.count(|checks| &mut checks.store, store_failure);
        let outage = self.outages.oldest(self.now).map(|(_, cause)| cause.clone());
        self.count(|checks| &mut checks.source, outage);
        self.effects.check_sink = true;
        // Warn here too: while other splits move, the consumer does not count as stalled.
        if let Some(wait) = self.wait_for_acks() {
            tracing::warn!(source = self.settings.name, "{wait}");
        }
    }

    pub(super) fn count_sink_check(&mut self, failure: Option<Error>) {
        self.count(|checks| &mut checks.sink, failure);
    }

    /// Counts a check, and stops the consumer if that reaches the limit.
    fn count(&mut self, pick: fn(&mut Checks) -> &mut Count, failure: Option<Error>) {
        let count = pick(&mut self.checks);
        count.consecutive = failure.as_ref().map_or(0, |_| count.consecutive.saturating_add(1));
        let Count { of, limit, consecutive } = *count;
        self.meters.consecutive_errors(of, consecutive);
        let Some(error) = failure else { return };
        self.announce(Event::MonitorFailed { consecutive, error: error.clone() });
        if let Some(limit) = limit.filter(|limit| consecutive >= limit.get()) {
            let message = format!("stopped after {limit} failed checks of the {of} in a row");
            let error = Error::new(ErrorKind::MonitorLimit, message).with_cause(error);
            self.fail_at_once(
                error.with_hint("mend the cause and start again; every commit so far is kept"),
            );
        }
    }
}
