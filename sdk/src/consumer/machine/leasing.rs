//! Keeping a lane open for each split that may be read, and no other.

use std::collections::BTreeSet;

use super::acked_ranges::Ranges;
use super::lane::{Lane, Stage};
use super::turns::Pending;
use super::{Closing, EndedLease, Leased, Leasing, Machine, Named, Opening};
use super::{Recorded, Recording, Task};
use crate::source::SplitInfo;
use crate::{Error, ErrorKind, Event, LeaseEnd, SplitId};

impl Machine {
    /// Queues a split to be compared with the store, which may open or close its lane.
    pub(super) fn touch(&mut self, split: &SplitId) {
        self.touched.insert(split.clone());
    }

    pub(super) fn discover(&mut self, splits: Vec<SplitInfo>) {
        self.discovered.extend(splits.into_iter().map(|info| (info.id.clone(), info)));
    }

    pub(super) fn is_leasing(&self) -> bool {
        matches!(self.turns.pending, Some(Pending::Discovery(..) | Pending::Leasing(_)))
            || !(self.touched.is_empty() && self.discovered.is_empty())
    }

    pub(super) fn lease_ended(&mut self, ended: EndedLease) {
        let Some(lane) = self.lanes.get_mut(&ended.split).filter(|lane| lane.lease == ended.lease)
        else {
            return self.turns.early_ends.extend(self.turns.pending.is_some().then_some(ended));
        };
        lane.lease_end = Some(ended.why);
        self.turns.interrupted |= lane.is_interrupted();
        self.standings_change();
        self.touch(&ended.split);
    }

    pub(super) fn store_changed(&mut self, split: &SplitId) {
        // A lease reports only its first end. If a failed write ended it, this change is the only
        // sign of a later reset.
        if let Some(lane) = self.lanes.get_mut(split).filter(|lane| lane.is_interrupted()) {
            lane.lease_end = Some(LeaseEnd::Reset);
            self.standings_change();
        }
        self.touch(split);
    }

    pub(super) fn lease_if_touched(&mut self) {
        if self.may_use_store() && self.is_leasing() {
            self.record_and_lease();
        }
    }

    /// Children are recorded before their parent may close, so that a crash can't leave a finished
    /// split whose children nobody knows.
    pub(super) fn record_and_lease(&mut self) {
        let touched = std::mem::take(&mut self.touched);
        if self.discovered.is_empty() {
            return self.lease(touched);
        }
        let discovered = std::mem::take(&mut self.discovered);
        let named = Named::Some(discovered.values().cloned().collect());
        self.record(named, Pending::Discovery(discovered, touched));
    }

    pub(super) fn record(&mut self, named: Named, pending: Pending) {
        let is_ours = |id: &&SplitId| self.lanes.get(*id).is_some_and(|lane| lane.stage.is_ours());
        let with_lane = match &named {
            Named::All { .. } => self.lanes.keys().filter(is_ours).cloned().collect(),
            Named::Some(splits) => {
                splits.iter().map(SplitInfo::id).filter(is_ours).cloned().collect()
            }
        };
        self.request(Task::Record(Box::new(Recording { named, with_lane })), pending);
    }

    /// The splits that have no lane, but still have an entry in `listed`, `was_reset` or
    /// `confirmed`.
    pub(super) fn remembered(&self) -> Vec<SplitId> {
        let all = self.listed.iter().chain(&self.was_reset).chain(self.confirmed.keys());
        all.filter(|split| !self.lanes.contains_key(*split)).cloned().collect()
    }

    /// How many per-split entries the machine holds, over its maps and sets.
    pub fn split_entries(&self) -> usize {
        let of_server = self.assigned.len() + self.confirmed.len() + self.source.durable.len();
        self.lanes.len() + self.listed.len() + self.was_reset.len() + of_server
    }

    pub(super) fn note_recorded(&mut self, Recorded { events, departed, present }: Recorded) {
        events.into_iter().for_each(|event| self.announce(event));
        for split in &departed {
            self.listed.remove(split);
            self.was_reset.remove(split);
            self.confirmed.remove(split);
        }
        for (split, may_be_active) in present {
            let is_new = self.listed.insert(split.clone());
            if may_be_active && (is_new || !self.lanes.contains_key(&split)) {
                self.touch(&split);
            }
        }
    }

    pub(super) fn lease(&mut self, touched: BTreeSet<SplitId>) {
        let (mut closing, mut opening) = (Vec::new(), Vec::new());
        for split in &touched {
            self.remove_if_fenced(split);
            match self.lanes.get(split).map(|lane| &lane.stage) {
                Some(Stage::Draining { awaited: None, .. }) => closing.push(split.clone()),
                // A split that was lost and has come back has late acks: commit them before
                // reopening it.
                Some(Stage::Idle) if self.may_read(split) && self.dirty.contains(split) => {
                    self.commit_due = Some(self.now);
                    self.touch(split);
                }
                None | Some(Stage::Idle) if self.may_read(split) => {
                    self.forget_lane(split);
                    let from_server = self.assigned.get(split).cloned().flatten();
                    opening.push(Opening {
                        split: split.clone(),
                        lease: self.next_number(),
                        from_server,
                    });
                }
                _ => {}
            }
        }
        match closing.is_empty() && opening.is_empty() {
            true => self.effects.wake_application = true,
            false => self.request(Task::Lease { closing, opening }, Pending::Leasing(touched)),
        }
    }

    /// Removes a lane whose lease has ended for good, and says why.
    fn remove_if_fenced(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get(split) else { return };
        match lane.lease_end {
            None | Some(LeaseEnd::Interrupted) => {}
            Some(LeaseEnd::Finished | LeaseEnd::Deleted) => {
                // Zero the gauges, in case the metrics recorder keeps the series.
                lane.lag.offsets.iter().chain(&lane.lag.seconds).for_each(|lag| lag.set(0));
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
    }

    fn may_read(&self, split: &SplitId) -> bool {
        let ours = !self.settings.capabilities.server_assigned || self.assigned.contains_key(split);
        ours && !self.stopped && self.listed.contains(split)
    }

    pub(super) fn note_leased(&mut self, Leasing { closing, opened, unknown, heirs }: Leasing) {
        for (split, has_children) in closing {
            self.let_close(&split, has_children);
        }
        for (opening, leased) in opened {
            self.open_lane(opening, leased);
        }
        // Forget the splits that `gc` has dropped. Keep one that a restore or an undo removed while
        // it was being read: it is still in the source, and must be read at once if it is put back.
        for split in unknown.iter().filter(|split| !self.was_reset.contains(*split)) {
            self.listed.remove(split);
        }
        heirs.iter().for_each(|split| self.touch(split));
    }

    fn let_close(&mut self, split: &SplitId, has_children: bool) {
        let Some(lane) = self.lanes.get(split) else { return };
        let Stage::Draining { until, then, awaited: None } = lane.stage.clone() else { return };
        if self.touched.contains(split) {
            // The split has changed since the store was asked, so wait for the next answer.
            return;
        }
        let awaited = has_children || matches!(then, Closing::Restart | Closing::Release(_));
        if awaited && lane.progress.frontier() < until {
            self.announce(Event::AcksWanted { split: split.clone() });
        }
        self.set_stage(split, Stage::Draining { until, then, awaited: Some(awaited) });
        self.review(split);
    }

    /// Starts reading under a new lease, unless the split's assignment changed meanwhile.
    fn open_lane(&mut self, Opening { split, from_server, .. }: Opening, leased: Leased) {
        let assigned_at = self.assigned.get(&split).and_then(Option::as_ref);
        if !self.may_read(&split) || assigned_at != from_server.as_ref() {
            return self.turns.retired.push(leased.lease);
        }
        self.assigned.entry(split.clone()).and_modify(|from_server| *from_server = None);
        let ranges = Ranges::new(leased.acked, self.settings.uses_ranges());
        let lag = self.restarting.remove(&split).unwrap_or_default();
        let lane = Lane { lag, ..Lane::new(leased.lease, leased.checkpoint, ranges) };
        let next = lane.sent.position().clone();
        self.tell_durable(&split, lane.durable.clone());
        self.lanes.insert(split.clone(), Box::new(lane));
        let was_reset = self.was_reset.remove(&split);
        self.announce(match was_reset {
            true => Event::Reset { split: split.clone(), next },
            false => Event::Assigned { split: split.clone(), next },
        });
        self.start_feed(&split);
    }
}
