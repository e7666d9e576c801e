//! From acks to commits: what to write and when, and what follows once it is written.

use std::collections::BTreeMap;
use std::time::Instant;

use super::lane::{Lane, Note};
use super::progress::{Acked, Progress};
use super::turns::Pending;
use super::{Call, Closing, Leased, Machine, Receipt, Task};
use crate::{AckedRange, Checkpoint, Commit, Error, ErrorKind, Event, Result, SplitId};

/// One lane's part of a commit.
#[derive(Clone)]
pub(crate) struct LaneCommit {
    pub split: SplitId,
    pub lease: u64,
    /// The skips and gaps up to `next`, for the history.
    pub notes: Vec<Note>,
    pub next: Checkpoint,
    /// The acked ranges beyond `next`, unless the lane has never had any.
    pub ranges: Option<Vec<AckedRange>>,
    /// The skipped records in those ranges, each by the ticket after it.
    pub skips_ahead: Vec<(u64, Note)>,
    pub closing: Option<Closing>,
    lane: u64,
    frontier: u64,
    ranges_version: u64,
}

impl LaneCommit {
    fn new(split: &SplitId, lane: &Lane, progress: &Progress) -> Self {
        let frontier = progress.frontier();
        let next = progress.checkpoint().unwrap_or(&lane.durable).clone();
        let (ranges, ranges_end) = lane.ranges_to_store(progress, &next);
        Self {
            split: split.clone(),
            lease: lane.lease,
            notes: lane.notes.range(..=frontier).map(|(_, note)| note.clone()).collect(),
            next,
            ranges: (lane.ranges.version > 0).then_some(ranges),
            skips_ahead: lane.skips_in(frontier..ranges_end),
            closing: lane.closing_at(frontier).cloned(),
            lane: lane.number,
            frontier,
            ranges_version: lane.ranges.version,
        }
    }

    /// Whether the store shows that this commit, of unknown outcome, took effect. A commit that
    /// changed only the history can't be detected, so it is made again: a possible gap is better
    /// recorded twice than never.
    fn is_in(&self, stored: &Leased, before: &Checkpoint) -> bool {
        stored.checkpoint.as_ref() == Some(&self.next)
            && self.ranges.as_ref().is_none_or(|ranges| *ranges == stored.acked)
            && (self.next != *before || !self.skips_ahead.is_empty())
    }
}

impl Machine {
    /// Notes whether a lane has something to commit, and how long that can wait.
    pub(super) fn review(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get(split) else { return };
        let frontier = lane.progress.frontier();
        let closing = lane.closing_at(frontier).is_some();
        if lane.is_fenced() || !(closing || frontier > lane.committed || lane.ranges.is_dirty()) {
            self.dirty.remove(split);
            return;
        }
        let urgent = closing
            || lane.has_possible_gap_by(frontier)
            || lane.urgent_at.is_some_and(|ticket| frontier >= ticket);
        self.commit_due = match urgent {
            true => Some(self.now),
            false => self.commit_due.or(self.now.checked_add(self.settings.commit_interval)),
        };
        if !self.dirty.contains(split) {
            self.dirty.insert(split.clone());
        }
    }

    pub(super) fn commit_when_acked(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.urgent_at = Some(lane.progress.issued()));
        self.dirty.clone().iter().for_each(|split| self.review(split));
        for split in self.splits_where(|lane| lane.progress.frontier() < lane.progress.issued()) {
            self.announce(Event::AcksWanted { split });
        }
    }

    pub(super) fn commit_if_due(&mut self) {
        if self.may_use_store() && !self.renew_leases(false) && self.is_due(self.commit_due) {
            let lanes = self.plain_commit();
            if !lanes.is_empty() {
                self.commit(lanes, Commit::new(), false);
            }
        }
    }

    /// All that plain acks have made ready to commit.
    pub(super) fn plain_commit(&mut self) -> Vec<LaneCommit> {
        self.commit_due = None;
        let lanes = &self.lanes;
        self.dirty.retain(|split| lanes.get(split).is_some_and(|lane| !lane.is_fenced()));
        let dirty = self.dirty.iter().filter_map(|split| lanes.get_key_value(split));
        dirty.map(|(split, lane)| LaneCommit::new(split, lane, &lane.progress)).collect()
    }

    /// The lanes' parts of a commit of these acks. The acks are applied to copies of the lanes'
    /// progress, since they count only once the commit succeeds.
    pub(super) fn exact_commit(&self, receipts: &[Receipt]) -> Result<Vec<LaneCommit>> {
        let mut drafts = BTreeMap::new();
        for receipt @ Receipt { split, tickets, next, .. } in receipts {
            let Some(lane) = self.lane_of(receipt).filter(|lane| !lane.is_fenced()) else {
                let message = format!("{split:?} was reset or taken away after a batch was read");
                return Err(refusal(ErrorKind::Fenced, split, message));
            };
            let (_, progress, end) =
                drafts.entry(split).or_insert_with(|| (lane, lane.progress.clone(), 0));
            progress.ack(tickets.clone(), next.clone(), Acked::Unhashed);
            *end = tickets.end.max(*end);
        }
        let commit = |(split, (lane, progress, end)): (&SplitId, (&Lane, Progress, u64))| {
            if progress.frontier() < end {
                let message = format!("the acks of {split:?} leave out an earlier batch");
                return Err(refusal(ErrorKind::Hole, split, message));
            }
            Ok(LaneCommit::new(split, lane, &progress))
        };
        drafts.into_iter().map(commit).collect()
    }

    pub(super) fn commit(&mut self, lanes: Vec<LaneCommit>, state: Commit, for_call: bool) {
        let lanes = std::sync::Arc::<[_]>::from(lanes);
        let pending = Pending::Commit { lanes: lanes.clone(), for_call, since: self.now };
        self.request(Task::Commit(lanes, state), pending);
    }

    pub(super) fn end_commit(
        &mut self,
        lanes: &[LaneCommit],
        for_call: bool,
        since: Instant,
        result: Result<()>,
    ) {
        let exact = match self.calls.front_mut().filter(|_| for_call) {
            Some(Call::Commit(receipts, _)) => Some(receipts),
            _ => None,
        };
        match (&result, exact) {
            (Ok(()), exact) => {
                let receipts = exact.map(std::mem::take).unwrap_or_default();
                self.meters.committed(self.now - since);
                self.committed(lanes, receipts);
            }
            (Err(_), Some(_)) => {}
            (Err(error), None) => {
                self.commit_due = Some(self.now);
                if error.kind() == ErrorKind::Fenced {
                    // A reset ended one lease first. The other splits' acks still count, so the
                    // commit is tried again.
                    return;
                }
                for commit in lanes {
                    if let Some(lane) = self.lane_numbered(&commit.split, commit.lane) {
                        lane.in_doubt = Some(Box::new(commit.clone()));
                    }
                }
                if !for_call {
                    self.retry_later(error.clone());
                }
            }
        }
        if for_call {
            self.end_call(result);
        }
    }

    fn committed(&mut self, commits: &[LaneCommit], receipts: Vec<Receipt>) {
        self.activity.committed_at = Some(self.now);
        for receipt in receipts {
            self.activity.moved(self.now);
            if let Some(lane) = self.lane_numbered(&receipt.split, receipt.lane) {
                lane.progress.ack(receipt.tickets, receipt.next, Acked::Unhashed);
            }
        }
        for commit @ LaneCommit { split, lane, frontier, closing, .. } in commits {
            self.now_durable(commit);
            // If the lane's `Closing` changed during the commit, `review` schedules another.
            let unchanged = |lane: &&mut Lane| lane.closing_at(*frontier) == closing.as_ref();
            if self.lane_numbered(split, *lane).filter(unchanged).is_some() {
                match closing {
                    Some(Closing::Restart) => self.remove_lane(split),
                    Some(Closing::Release(_)) => self.release(split),
                    _ => {}
                }
            }
            self.review(split);
        }
    }

    fn now_durable(&mut self, commit: &LaneCommit) {
        let LaneCommit { split, next, frontier, .. } = commit;
        let now = self.now;
        let Some(lane) = self.lane_numbered(split, commit.lane) else { return };
        lane.notes = lane.notes.split_off(&(frontier + 1));
        commit.skips_ahead.iter().for_each(|(after, _)| drop(lane.notes.remove(after)));
        lane.urgent_at.take_if(|ticket| *frontier >= *ticket);
        (lane.committed, lane.durable, lane.in_doubt) = (*frontier, next.clone(), None);
        lane.ranges.stored_version = commit.ranges_version;
        lane.report_lag(now);
        let recorded = lane.possible_gaps.partition_point(|after| after <= frontier);
        lane.possible_gaps.drain(..recorded);
        if lane.stage.is_ours() {
            self.tell_durable(split, next.clone());
        }
    }

    /// Takes back the leases that a failed write has ended, so that their acks still count.
    /// Returns whether there are any.
    pub(super) fn renew_leases(&mut self, for_call: bool) -> bool {
        if !std::mem::take(&mut self.turns.interrupted) {
            return false;
        }
        let old = self.lanes.values().filter(|lane| lane.is_interrupted()).map(|lane| lane.lease);
        let old = Vec::from_iter(old);
        if old.is_empty() {
            return false;
        }
        let leases = old.into_iter().map(|old| (old, self.next_number())).collect();
        self.request(Task::Renew(leases), Pending::Renewal { for_call });
        true
    }

    pub(super) fn note_renewed(&mut self, leases: Vec<(SplitId, Option<Leased>)>) {
        for (split, leased) in leases {
            match (self.lanes.get_mut(&split).filter(|lane| lane.is_interrupted()), leased) {
                (Some(lane), Some(leased)) => {
                    self.turns.retired.push(std::mem::replace(&mut lane.lease, leased.lease));
                    lane.lease_end = None;
                    let doubted = lane.in_doubt.take();
                    if let Some(commit) = doubted.filter(|c| c.is_in(&leased, &lane.durable)) {
                        self.now_durable(&commit);
                    }
                    self.review(&split);
                }
                (Some(_), None) => self.remove_lane(&split),
                (None, leased) => self.turns.retired.extend(leased.map(|leased| leased.lease)),
            }
        }
    }
}

fn refusal(kind: ErrorKind, split: &SplitId, message: String) -> Error {
    Error::new(kind, message)
        .with_split(split)
        .with_hint("nothing was committed; undo the work, and these splits are delivered again")
}
