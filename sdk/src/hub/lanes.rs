//! Opening, moving and removing lanes: the supervisor's side of the state.

use tokio::time::Instant;

use super::lane::{Lane, Stage};
use super::{Closing, Order, State, Waiter};
use crate::{
    Checkpoint, Error, ErrorKind, Event, Lease, LeaseEnd, Position, SplitId, SplitProgress,
};

/// What the supervisor must do about a split.
pub(crate) enum Wanted {
    Nothing,
    /// Say whether anything waits for it to close.
    Children,
    /// Open a lane if the split is active, at the server's checkpoint if there is one.
    Lane {
        from_server: Option<Checkpoint>,
    },
}

impl State {
    /// The one way to change a lane's stage. It stops the feed that the lane had.
    pub(super) fn set_stage(&mut self, split: &SplitId, stage: Stage) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        let before = std::mem::replace(&mut lane.stage, stage.clone());
        if matches!(stage, Stage::Lost | Stage::Idle) {
            lane.lag = None;
        }
        self.busy_lanes =
            self.busy_lanes + usize::from(stage.is_busy()) - usize::from(before.is_busy());
        if self.busy_lanes == 0 {
            self.wake(Waiter::Application);
        }
        if let Some(at) = before.alarm() {
            self.alarms.remove(&(at, split.clone()));
        }
        if let Some(at) = stage.alarm() {
            self.alarms.insert((at, split.clone()));
            self.wake(Waiter::Supervisor);
        }
        if matches!(before, Stage::Reading { .. }) {
            self.order(Order::Stop(split.clone()));
        }
    }

    pub(super) fn drain(&mut self, split: &SplitId, until: u64, then: Closing) {
        self.set_stage(split, Stage::Draining { until, then, awaited: None });
        self.touch(split);
    }

    /// Lets a draining lane close. The supervisor has recorded its children by now, so that a
    /// crash can't leave a finished split whose children nobody knows.
    pub fn let_close(&mut self, split: &SplitId, has_children: bool) {
        let Some(lane) = self.lanes.get(split) else { return };
        let Stage::Draining { until, then, awaited: None } = lane.stage.clone() else { return };
        if self.work.touched.contains(split) {
            // It has changed since the supervisor looked.
            return;
        }
        let awaited = has_children || matches!(then, Closing::Restart | Closing::Release(_));
        if awaited && lane.progress.frontier() < until {
            self.announce(Event::AcksWanted { split: split.clone() });
        }
        self.set_stage(split, Stage::Draining { until, then, awaited: Some(awaited) });
        self.review(split);
    }

    /// A split whose children, or whose next owner, wait for acks that the application holds.
    pub fn awaits_acks(&self) -> Option<&SplitId> {
        self.lanes.iter().find_map(|(split, lane)| match lane.stage {
            Stage::Draining { until, awaited: Some(true), .. } => {
                (lane.progress.frontier() < until && lane.delivered >= until).then_some(split)
            }
            _ => None,
        })
    }

    pub(super) fn release(&mut self, split: &SplitId) {
        self.set_stage(split, Stage::Idle);
        self.order(Order::Released(split.clone()));
        self.announce(Event::Revoked { split: split.clone() });
        self.touch(split);
    }

    /// Forgets a lane. Its queued chunks and outstanding acks count for nothing from now on.
    pub fn forget_lane(&mut self, split: &SplitId) {
        match self.lanes.get(split).map(|lane| &lane.stage) {
            Some(Stage::Draining { then: Closing::Release(_), .. }) => self.release(split),
            _ => self.set_stage(split, Stage::Idle),
        }
        self.retired.extend(self.lanes.remove(split).map(|lane| lane.lease));
        self.dirty.remove(split);
    }

    /// Forgets a lane, and has the supervisor open another if the split may still be read.
    pub fn remove_lane(&mut self, split: &SplitId) {
        self.forget_lane(split);
        self.touch(split);
    }

    /// Splits were changed in the store, by us or by an operator.
    pub fn store_changed(&mut self, splits: &[SplitId]) {
        splits.iter().for_each(|split| self.touch(split));
    }

    pub fn check_may_reset(&self, split: &SplitId) -> crate::Result<()> {
        let why = if !self.settings.capabilities.seekable {
            "this source can't seek: its server decides what comes next"
        } else if self.settings.capabilities.server_assigned && !self.assigned.contains_key(split) {
            "the server has not assigned it to this consumer"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, format!("{split:?} can't be reset, as {why}")))
    }

    /// Acts on the alarms that are due, and says when to look again.
    pub fn ring_alarms(&mut self, now: Instant) -> Option<Instant> {
        while self.alarms.first().is_some_and(|(at, _)| *at <= now) {
            let (_, split) = self.alarms.pop_first()?;
            if self.lanes.get(&split).is_some_and(|lane| lane.stage.wants_feed()) {
                self.start_feed(&split);
            } else {
                tracing::warn!(%split, "a revoked split was not acked in time; it may be repeated");
                self.release(&split);
            }
        }
        let give_up = self.settings.give_up_after.zip(self.health.outage(now));
        let give_up =
            give_up.and_then(|(limit, (since, cause))| Some((since.checked_add(limit)?, cause)));
        let give_up_at = match give_up.map(|(at, cause)| (at, cause.clone())) {
            Some((at, cause)) if at <= now => {
                self.fail(cause);
                None
            }
            pending => pending.map(|(at, _)| at),
        };
        self.alarms.first().map(|(at, _)| *at).into_iter().chain(give_up_at).min()
    }

    /// Notes splits that the source has named and the store has, and looks at those without a lane.
    pub fn note_listed(&mut self, splits: impl IntoIterator<Item = (SplitId, bool)>) {
        for (split, may_be_active) in splits {
            let is_new = self.listed.insert(split.clone());
            if may_be_active && (is_new || !self.lanes.contains_key(&split)) {
                self.touch(&split);
            }
        }
    }

    /// Forgets a split that `gc` has dropped. One that a restore or an undo took away while it was
    /// being read is still in the source, and must be read at once if it is put back.
    pub fn unlist(&mut self, split: &SplitId) {
        if !self.was_reset.contains(split) {
            self.listed.remove(split);
        }
    }

    /// The splits without a lane that anything is remembered of, and that `is_wanted` takes.
    pub fn remembered(&self, is_wanted: impl Fn(&SplitId) -> bool) -> Vec<SplitId> {
        let all = self.listed.iter().chain(&self.was_reset).chain(self.confirmed.keys());
        all.filter(|split| is_wanted(split) && !self.lanes.contains_key(*split)).cloned().collect()
    }

    /// How many entries it has for single splits.
    pub fn split_entries(&self) -> usize {
        let of_server = self.assigned.len() + self.confirmed.len() + self.durable.len();
        self.lanes.len() + self.listed.len() + self.was_reset.len() + of_server
    }

    /// Forgets a split that has left the source, and that the store has deleted or dropped.
    pub fn forget(&mut self, split: &SplitId) {
        self.listed.remove(split);
        self.was_reset.remove(split);
        self.confirmed.remove(split);
    }

    /// Whether the split's fate is in the hands of its feed, or of its acks.
    pub fn has_lane(&self, split: &SplitId) -> bool {
        self.lanes.get(split).is_some_and(|lane| !matches!(lane.stage, Stage::Lost | Stage::Idle))
    }

    /// Removes a lane whose lease has ended, and says what the split needs now.
    pub fn examine(&mut self, split: &SplitId) -> Wanted {
        match self.lanes.get(split).and_then(|lane| lane.lease.ended()) {
            None | Some(LeaseEnd::Interrupted) => {}
            Some(LeaseEnd::Finished | LeaseEnd::Deleted) => {
                // For a recorder that keeps the series.
                self.lanes.get(split).and_then(|lane| lane.lag.as_ref()).inspect(|lag| lag.set(0));
                self.forget_lane(split);
                self.announce(Event::Finished { split: split.clone() });
            }
            Some(LeaseEnd::Reset) => {
                self.forget_lane(split);
                self.was_reset.insert(split.clone());
            }
            Some(LeaseEnd::Closed) => {
                self.fail_at_once(Error::new(ErrorKind::Closed, "the store was closed"));
            }
            Some(_) => {
                let message = format!("{split:?} was acquired by another reader of this source");
                let error = Error::new(ErrorKind::Fenced, message).with_split(split);
                self.fail_at_once(error.with_hint("give each consumer a source name of its own"));
            }
        }
        match self.lanes.get(split).map(|lane| &lane.stage) {
            Some(Stage::Draining { awaited: None, .. }) => Wanted::Children,
            None | Some(Stage::Idle) if self.may_read(split) => {
                Wanted::Lane { from_server: self.assigned.get(split).cloned().flatten() }
            }
            _ => Wanted::Nothing,
        }
    }

    fn may_read(&self, split: &SplitId) -> bool {
        let ours = !self.settings.capabilities.server_assigned || self.assigned.contains_key(split);
        ours && !self.stopped && self.listed.contains(split)
    }

    /// Starts reading under a new lease, unless the split's assignment changed meanwhile.
    pub fn open_lane(
        &mut self,
        lease: Lease,
        start: Option<Checkpoint>,
        took: Option<&Checkpoint>,
    ) {
        let split = lease.split().clone();
        let from_server = self.assigned.get(&split).and_then(Option::as_ref);
        if !self.may_read(&split) || from_server != took {
            return self.retired.push(lease);
        }
        self.assigned.entry(split.clone()).and_modify(|from_server| *from_server = None);
        let lane = Lane::new(self.next_number(), lease, start);
        let next: Position = lane.sent.position().clone();
        self.tell_durable(&split, lane.durable.clone());
        self.lanes.insert(split.clone(), lane);
        let was_reset = self.was_reset.remove(&split);
        self.announce(match was_reset {
            true => Event::Reset { split: split.clone(), next },
            false => Event::Assigned { split: split.clone(), next },
        });
        self.start_feed(&split);
    }

    pub fn progress(&self) -> Vec<SplitProgress> {
        let ours = self.lanes.iter().filter(|(split, _)| self.has_lane(split));
        let progress = ours.map(|(split, lane)| SplitProgress {
            split: split.clone(),
            read: lane.sent.position().clone(),
            committed: lane.durable.position().clone(),
            lag: lane.behind(&lane.durable),
        });
        let mut progress = Vec::from_iter(progress);
        progress.sort_by(|a, b| a.split.cmp(&b.split));
        progress
    }

    /// The offsets that the source has yet to send, over the splits whose ends are known.
    pub fn offsets_unread(&self) -> u64 {
        let unread = self.lanes.values().filter(|lane| lane.stage.wants_feed());
        unread.filter_map(|lane| lane.behind(&lane.sent)).fold(0, u64::saturating_add)
    }
}
