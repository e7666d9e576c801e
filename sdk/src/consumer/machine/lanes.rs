//! Moving lanes from stage to stage, and the splits that a server gives and takes.

use super::lane::{Lane, Stage};
use super::{Closing, Machine, Order};
use crate::{Checkpoint, Error, ErrorKind, Event, Result, Split, SplitId};

impl Machine {
    pub(super) fn splits_where(&self, is_wanted: impl Fn(&Lane) -> bool) -> Vec<SplitId> {
        self.lanes.iter().filter(|(_, lane)| is_wanted(lane)).map(|(id, _)| id.clone()).collect()
    }

    /// Changes a lane's stage, updates the counts and alarms, and stops the feed that the lane had.
    pub(super) fn set_stage(&mut self, split: &SplitId, stage: Stage) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        let before = std::mem::replace(&mut lane.stage, stage.clone());
        if !stage.is_ours() || stage == Stage::Paused {
            // With no feed, nothing says where the split ends.
            lane.lag = <_>::default();
        }
        let recount = |count: usize, counts: fn(&Stage) -> bool| {
            count + usize::from(counts(&stage)) - usize::from(counts(&before))
        };
        self.busy_lanes = recount(self.busy_lanes, Stage::is_busy);
        self.awaited_lanes = recount(self.awaited_lanes, Stage::is_awaited);
        self.effects.wake_application |= self.busy_lanes == 0;
        if let Some(at) = before.alarm() {
            self.lane_alarms.remove(&(at, split.clone()));
        }
        if let Some(at) = stage.alarm() {
            self.lane_alarms.insert((at, split.clone()));
        }
        if matches!(before, Stage::Reading { .. }) {
            self.order(Order::Stop(split.clone()));
        }
        if matches!(stage, Stage::Draining { .. } | Stage::Lost | Stage::Idle) {
            self.drop_void_parked_chunks();
            self.standings_change();
        }
    }

    pub(super) fn drain(&mut self, split: &SplitId, until: u64, then: Closing) {
        self.set_stage(split, Stage::Draining { until, then, awaited: None });
        self.touch(split);
    }

    pub(super) fn release(&mut self, split: &SplitId) {
        self.set_stage(split, Stage::Idle);
        self.order(Order::Released(split.clone()));
        self.announce(Event::Revoked { split: split.clone() });
        self.touch(split);
    }

    /// Forgets a lane. Its queued chunks and outstanding acks count for nothing from now on.
    pub(super) fn forget_lane(&mut self, split: &SplitId) {
        match self.lanes.get(split).is_some_and(|lane| lane.stage.is_revoked()) {
            true => self.release(split),
            false => self.set_stage(split, Stage::Idle),
        }
        self.turns.retired.extend(self.lanes.remove(split).map(|lane| lane.lease));
        self.dirty.remove(split);
    }

    /// Forgets a lane, and opens another if the split may still be read.
    pub(super) fn remove_lane(&mut self, split: &SplitId) {
        self.keep_lag_for_restart(split);
        self.forget_lane(split);
        self.touch(split);
    }

    /// Restarts failed feeds and gives back revoked splits whose time has come. It never waits for
    /// the store, so a slow store can't hold up a rebalance.
    pub(super) fn ring_lane_alarms(&mut self) {
        while self.is_due(self.lane_alarms.first().map(|(at, _)| *at))
            && let Some((_, split)) = self.lane_alarms.pop_first()
        {
            if self.lanes.get(&split).is_some_and(|lane| lane.stage.wants_feed()) {
                self.start_feed(&split);
            } else {
                tracing::warn!(%split, "a revoked split was not acked in time; it may be repeated");
                self.release(&split);
            }
        }
    }

    pub(super) fn assign(&mut self, splits: Vec<(SplitId, Option<Checkpoint>)>) {
        for (split, checkpoint) in splits {
            if !self.listed.contains(&split) {
                self.relist();
            }
            self.touch(&split);
            self.assigned.insert(split, checkpoint);
        }
        self.rebalancing = false;
        self.effects.wake_application = true;
    }

    fn unassign(&mut self, split: &SplitId) {
        self.assigned.remove(split);
        self.rebalancing = self.settings.capabilities.server_assigned;
    }

    pub(super) fn revoke(&mut self, split: &SplitId) {
        self.unassign(split);
        let Some(lane) = self.lanes.get(split).filter(|lane| lane.stage.is_ours()) else {
            return self.order(Order::Released(split.clone()));
        };
        let until = match lane.stage {
            Stage::Draining { until, .. } => until.min(lane.delivered),
            _ => lane.delivered,
        };
        self.drain(split, until, Closing::Release(self.now + self.settings.revoke_deadline));
    }

    pub(super) fn lose(&mut self, split: &SplitId) {
        self.unassign(split);
        self.source.durable.remove(split);
        if !self.settings.capabilities.server_assigned {
            // It is read again once a listing names it.
            self.listed.remove(split);
        }
        let stage = match self.lanes.get(split).map(|lane| &lane.stage) {
            None | Some(Stage::Lost | Stage::Idle) => return,
            // After a nack some of its queued chunks were dropped, so the rest must be too.
            Some(Stage::Draining { then: Closing::Restart, .. }) => Stage::Idle,
            Some(Stage::Draining { then: Closing::Release(_), .. }) => {
                self.order(Order::Released(split.clone()));
                Stage::Idle
            }
            Some(_) => Stage::Lost,
        };
        self.set_stage(split, stage);
        self.announce(Event::Lost { split: split.clone() });
    }

    pub(super) fn confirm(&mut self, resets: Vec<(SplitId, u64)>) {
        if self.settings.capabilities.server_assigned {
            self.confirmed.extend(resets);
            self.effects.wake_application = true;
        }
    }

    /// Whether the server has confirmed the reset that left `split` like this, or needs no telling.
    pub fn server_has_reset(&self, split: &Split) -> bool {
        let capabilities = &self.settings.capabilities;
        !(capabilities.server_assigned && capabilities.wants_durable)
            || self.confirmed.get(split.id()).is_some_and(|resets| *resets >= split.resets())
    }

    pub fn check_may_reset(&self, split: &SplitId) -> Result<()> {
        let why = if !self.settings.capabilities.seekable {
            "this source can't seek: its server decides what comes next"
        } else if self.settings.capabilities.server_assigned && !self.assigned.contains_key(split) {
            "the server has not assigned it to this consumer"
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, format!("{split:?} can't be reset, as {why}")))
    }
}
