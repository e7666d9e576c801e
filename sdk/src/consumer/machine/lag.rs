//! How far each lane is behind: in offsets, and in how long its oldest record has waited.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use metrics::Gauge;

use super::Machine;
use super::lane::{Closing, Lane, Stage};
use crate::{Checkpoint, Position, SplitId};

/// How often the time gauges are updated while any record is uncommitted.
const TICK: Duration = Duration::from_secs(1);
const MOST_MARKS: usize = 64;

#[derive(Default)]
pub(super) struct Lag {
    /// The split's end, as an offset.
    pub end: Option<u64>,
    /// By ticket: the records that were sent and are not committed.
    sent: Waits,
    /// By offset: the records that the source is known to hold, sent or not.
    held: Waits,
    /// After a nack: how long the oldest record had waited, and when that was measured.
    nacked: Option<(Duration, Instant)>,
    pub offsets: Option<Gauge>,
    pub seconds: Option<Gauge>,
}

/// How long runs of records have waited, oldest first. Each run ends at a ticket or an offset.
#[derive(Default)]
struct Waits(VecDeque<Wait>);

struct Wait {
    until: u64,
    /// How old its first record was when it was `seen`.
    age: Duration,
    seen: Instant,
}

impl Waits {
    fn add(&mut self, until: u64, age: Duration, now: Instant) {
        if self.0.len() >= MOST_MARKS {
            // Halve the list by merging neighbours. Each pair keeps the older one's time.
            let mut waits = std::mem::take(&mut self.0).into_iter();
            while let Some(first) = waits.next() {
                let until = waits.next().map_or(first.until, |second| second.until);
                self.0.push_back(Wait { until, ..first });
            }
        }
        if self.0.back().is_none_or(|last| last.until < until) {
            // Reserve room for just one: there may be very many splits, and most never need more.
            self.0.reserve_exact(usize::from(self.0.is_empty()));
            self.0.push_back(Wait { until, age, seen: now });
        }
    }

    fn pass(&mut self, count: u64) {
        self.0.drain(..self.0.partition_point(|wait| wait.until <= count));
    }

    fn longest(&self, now: Instant) -> Duration {
        let age = |wait: &Wait| wait.age.saturating_add(now.saturating_duration_since(wait.seen));
        self.0.front().map_or(Duration::ZERO, age)
    }
}

impl Lag {
    fn since_nack(&self, now: Instant) -> Duration {
        let age = |(age, at): (Duration, _)| age.saturating_add(now.saturating_duration_since(at));
        self.nacked.map_or(Duration::ZERO, age)
    }

    /// Stops timing nacked records: the source has nothing more, so those that have not been sent
    /// again never will be.
    pub fn catch_up(&mut self) {
        self.nacked = None;
    }
}

impl Lane {
    /// An `at:` position counts by its first number.
    fn offset_of(&self, checkpoint: &Checkpoint) -> Option<u64> {
        match checkpoint.position() {
            Position::Beginning => self.beginning,
            Position::At(sequence) => sequence.parts().next()?.parse().ok(),
            position => position.offset(),
        }
    }

    /// The offsets between `from` and the split's end.
    pub fn behind(&self, from: &Checkpoint) -> Option<u64> {
        Some(self.lag.end?.saturating_sub(self.offset_of(from)?))
    }

    pub fn time_behind(&self, now: Instant) -> Duration {
        self.lag.sent.longest(now).max(self.lag.held.longest(now)).max(self.lag.since_nack(now))
    }

    pub fn report_lag(&mut self, now: Instant) {
        self.lag.sent.pass(self.committed);
        self.lag.held.pass(self.offset_of(&self.durable).unwrap_or(0));
        if let (Some(gauge), Some(lag)) = (&self.lag.offsets, self.behind(&self.durable)) {
            gauge.set(lag as f64);
        }
        self.lag.seconds.iter().for_each(|gauge| gauge.set(self.time_behind(now)));
    }
}

impl Machine {
    pub(super) fn set_end(&mut self, split: &SplitId, end: u64) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        lane.lag.offsets.get_or_insert_with(|| self.meters.lag(split));
        lane.lag.end = Some(end);
        if lane.behind(&lane.durable).is_some_and(|behind| behind > 0) {
            lane.lag.held.add(end, Duration::ZERO, self.now);
            self.lag_alarm.get_or_insert(self.now + TICK);
        }
        self.report_lag(split);
    }

    /// Starts timing the records that were just given tickets. The first is already `age` old.
    pub(super) fn note_sent(&mut self, split: &SplitId, age: Duration) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        lane.lag.sent.add(lane.progress.issued(), age.max(lane.lag.since_nack(self.now)), self.now);
        lane.lag.nacked = None;
        self.lag_alarm.get_or_insert(self.now + TICK);
    }

    /// Keeps a lane's lag for the lane that replaces it after a nack, so that the wait is not
    /// reset.
    pub(super) fn keep_lag_for_restart(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        if matches!(lane.stage, Stage::Draining { then: Closing::Restart, .. }) {
            let nacked = Some((lane.time_behind(self.now), self.now));
            let lag = Lag { sent: Waits::default(), nacked, ..std::mem::take(&mut lane.lag) };
            self.restarting.insert(split.clone(), lag);
            self.lag_alarm.get_or_insert(self.now + TICK);
        }
    }

    pub(super) fn report_lag(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        if lane.stage.wants_feed() {
            lane.lag.seconds.get_or_insert_with(|| self.meters.lag_seconds(split));
        }
        lane.report_lag(self.now);
    }

    pub(super) fn report_lags_if_due(&mut self) {
        if !self.is_due(self.lag_alarm) {
            return;
        }
        if !self.is_leasing() {
            self.restarting.clear();
        }
        let (has_room, mut any_waits) = (self.has_room(), !self.restarting.is_empty());
        for lane in self.lanes.values_mut() {
            // With room to send and nothing uncommitted, any offsets that the source still holds
            // are not records yet, such as half a line.
            if has_room && lane.committed == lane.progress.issued() {
                lane.lag.held.0.clear();
            }
            lane.report_lag(self.now);
            any_waits |= !(lane.lag.sent.0.is_empty() && lane.lag.held.0.is_empty())
                || lane.lag.nacked.is_some();
        }
        self.lag_alarm = (any_waits && !self.stopped).then(|| self.now + TICK);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_stall_takes_bounded_memory_and_never_understates_a_wait() {
        let (mut waits, start) = (Waits::default(), Instant::now());
        (1..=10_000).for_each(|n| waits.add(n, Duration::ZERO, start + TICK * n as u32));
        assert!(waits.0.len() <= MOST_MARKS);
        for passed in [0, 5000, 9999] {
            waits.pass(passed);
            assert!(waits.longest(start + TICK * 10_000) >= TICK * (9999 - passed as u32));
        }
        waits.pass(10_000);
        assert_eq!(waits.longest(start + TICK * 20_000), Duration::ZERO);
    }
}
