//! Saying what the consumer is doing, and why if it can't move.

use std::time::{Duration, Instant};

use super::Machine;
use super::lane::Stage;
use crate::{Error, ErrorKind, HealthState, SplitProgress};

/// A consumer that has moved nothing for this long, and has nothing to move, is idle.
const IDLE_AFTER: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Activity {
    pub received_at: Option<Instant>,
    pub committed_at: Option<Instant>,
    pub retrying: Option<Error>,
    /// When the application last took, acked or dropped records.
    moved_at: Option<Instant>,
    /// Since when reading has waited for an application that takes, acks and drops nothing.
    waiting_since: Option<Instant>,
    stall_is_logged: bool,
}

impl Activity {
    pub fn moved(&mut self, now: Instant) {
        (self.moved_at, self.waiting_since, self.stall_is_logged) = (Some(now), None, false);
    }
}

impl Machine {
    fn stalls_at(&self) -> Option<Instant> {
        self.activity.waiting_since?.checked_add(self.settings.schedule.stall_after)
    }

    pub(super) fn stall_alarm(&self) -> Option<Instant> {
        self.stalls_at().filter(|_| !self.activity.stall_is_logged)
    }

    pub(super) fn watch_for_stall(&mut self) {
        let waits = self.has_queued_chunks()
            || self.is_full()
            || self.awaited_lanes > 0
            || self.activity.retrying.is_some();
        if !waits || self.stopped || self.paused.has_all() || self.turns.failure.is_some() {
            (self.activity.waiting_since, self.activity.stall_is_logged) = (None, false);
            return;
        }
        self.activity.waiting_since.get_or_insert(self.now);
        if self.is_due(self.stall_alarm()) {
            self.activity.stall_is_logged = true;
            if let Some(cause) = self.stall() {
                tracing::warn!(source = self.settings.name, hint = cause.hint(), "{cause}");
            }
        }
    }

    /// What the application must do for reading to go on.
    fn stall(&self) -> Option<Error> {
        if let Some(cause) = &self.activity.retrying {
            return Some(
                cause
                    .clone()
                    .with_hint("mend the handler, or have it end in a skip or a dead letter"),
            );
        }
        let records = self.in_flight().records;
        let (message, hint) = if self.has_queued_chunks() {
            (
                "reading waits for its records to be taken".into(),
                "see what holds up the handler or the output",
            )
        } else if self.is_full() {
            let message = format!("nothing can be read: the application holds {records} records");
            (
                message,
                "ack or drop some, keep only their acks, or raise the bounds on what is in flight",
            )
        } else {
            return self.wait_for_acks();
        };
        Some(Error::new(ErrorKind::Stalled, message).with_hint(hint))
    }

    /// Names a split whose children, or whose next owner, wait for acks that the application holds.
    pub(super) fn wait_for_acks(&self) -> Option<Error> {
        let (split, _) = self.lanes.iter().find(|(_, lane)| match lane.stage {
            Stage::Draining { until, awaited: Some(true), .. } => {
                lane.progress.frontier() < until && lane.delivered >= until
            }
            _ => false,
        })?;
        let message = format!("reading waits for acks of {split:?} that the application holds");
        let error = Error::new(ErrorKind::Stalled, message).with_split(split);
        Some(error.with_hint("give them up at `Event::AcksWanted`"))
    }

    /// The consumer's state, with its cause. If several states apply, the first tested below wins.
    pub fn health_state(&self, now: Instant) -> (HealthState, Option<Error>) {
        let stall = || self.stalls_at().filter(|at| *at <= now).and_then(|_| self.stall());
        let mut ours = self.lanes.iter().filter(|(_, lane)| lane.stage.is_ours()).peekable();
        let is_recent = |at: Option<Instant>| at.is_some_and(|at| now - at < IDLE_AFTER);
        if self.stopped {
            (HealthState::Stopped, self.failure.clone())
        } else if let Some(cause) = &self.turns.failure {
            (HealthState::Stalled, Some(cause.clone()))
        } else if let Some((_, cause)) = self.outages.oldest(now) {
            (HealthState::CutOff, Some(cause.clone()))
        } else if self.paused.has_all()
            || (ours.peek().is_some() && ours.all(|(split, _)| self.paused.has(split)))
        {
            (HealthState::Paused, None)
        } else if !self.has_listed()
            || (self.lanes.is_empty() && (self.is_leasing() || self.rebalancing))
        {
            (HealthState::Starting, None)
        } else if let Some(cause) = stall().or_else(|| self.held().first().cloned()) {
            (HealthState::Stalled, Some(cause))
        } else if self.activity.waiting_since.is_some()
            || is_recent(self.activity.received_at.max(self.activity.moved_at))
        {
            (HealthState::Reading, None)
        } else {
            (HealthState::Idle, None)
        }
    }

    pub fn last_commit(&self) -> Option<Instant> {
        self.activity.committed_at
    }

    pub fn progress(&self, now: Instant) -> Vec<SplitProgress> {
        let ours = self.lanes.iter().filter(|(_, lane)| lane.stage.is_ours());
        let progress = ours.map(|(split, lane)| SplitProgress {
            split: split.clone(),
            read: lane.sent.position().clone(),
            committed: lane.durable.position().clone(),
            lag: lane.behind(&lane.durable),
            time_behind: lane.time_behind(now),
            is_paused: self.paused.has(split),
        });
        let mut progress = Vec::from_iter(progress);
        progress.sort_by(|a, b| a.split.cmp(&b.split));
        progress
    }

    /// The offsets that the source has sent or passed over in this run.
    pub fn offsets_read(&self) -> u64 {
        self.meters.offsets_passed
    }

    /// The offsets that the source has yet to send, over the splits whose ends are known.
    pub fn offsets_unread(&self) -> u64 {
        let unread = self.lanes.values().filter(|lane| lane.stage.is_unread());
        unread.filter_map(|lane| lane.behind(&lane.sent)).fold(0, u64::saturating_add)
    }
}
