//! From acks to commits: what to write, and what follows once it is written.

use std::collections::BTreeMap;
use std::ops::Range;

use super::lane::{Cause, Lane, Note, Stage};
use super::{Closing, State, Waiter};
use crate::progress::Progress;
use crate::{Checkpoint, Commit, Error, ErrorKind, Event, Lease, LeaseEnd, Result, SplitId};

/// Which records a batch holds.
#[derive(Clone, Debug)]
pub(crate) struct Receipt {
    pub split: SplitId,
    pub lane: u64,
    pub tickets: Range<u64>,
    /// Progress alone takes one ticket, and has none.
    pub has_records: bool,
    pub from: Checkpoint,
    pub next: Checkpoint,
}

pub(crate) enum Verdict {
    Ack,
    Skip(String),
    Nack,
    Dropped,
}

/// One lane's part of a commit.
pub(crate) struct LaneCommit {
    split: SplitId,
    lane: u64,
    lease: Lease,
    frontier: u64,
    next: Checkpoint,
    notes: Vec<Note>,
    closing: Option<Closing>,
}

impl LaneCommit {
    fn new(split: &SplitId, lane: &Lane, progress: &Progress<Checkpoint>) -> Self {
        let frontier = progress.frontier();
        Self {
            split: split.clone(),
            lane: lane.number,
            lease: lane.lease.clone(),
            frontier,
            next: progress.checkpoint().unwrap_or(&lane.durable).clone(),
            notes: lane.notes.range(..=frontier).map(|(_, note)| note.clone()).collect(),
            closing: lane.closing_at(frontier).cloned(),
        }
    }

    pub fn add_to(&self, mut commit: Commit) -> Commit {
        let lease = &self.lease;
        for Note { from, to, cause, reason } in self.notes.iter().cloned() {
            commit = commit.advance(lease, from);
            commit = match cause {
                Cause::Skip => commit.skip(lease, to, reason),
                Cause::Gap => commit.gap(lease, to, reason),
                Cause::PossibleGap => commit.possible_gap(lease, to, reason),
            };
        }
        commit = commit.advance(lease, self.next.clone());
        match &self.closing {
            Some(Closing::Finish) => commit.finish(lease),
            Some(Closing::Delete) => commit.gone([&self.split]),
            Some(Closing::Expire(reason)) => commit.expire(&self.split, reason),
            Some(Closing::Restart | Closing::Release(_)) | None => commit,
        }
    }
}

impl State {
    fn lane_numbered(&mut self, split: &SplitId, number: u64) -> Option<&mut Lane> {
        self.lanes.get_mut(split).filter(|lane| lane.number == number)
    }

    pub(super) fn settle(&mut self, receipt: Receipt, verdict: Verdict) {
        let Receipt { split, tickets, from, next, .. } = &receipt;
        let lane = self.lane_numbered(split, receipt.lane).filter(|lane| !lane.is_fenced());
        // Records that will come again, or are now another's, owe no ack.
        let owed =
            lane.as_ref().is_some_and(|l| l.delivers(tickets.start) && l.stage != Stage::Lost);
        match (lane, verdict) {
            (Some(_), Verdict::Ack) => self.acknowledge(receipt),
            (Some(lane), Verdict::Skip(reason)) => {
                let note = Note::new(from.clone(), next.clone(), Cause::Skip, &reason);
                lane.notes.insert(tickets.end, note);
                self.meters.skipped(tickets.end - tickets.start);
                self.acknowledge(receipt);
            }
            (Some(lane), Verdict::Nack) if owed => {
                let then = match &lane.stage {
                    Stage::Draining { then: then @ Closing::Release(_), .. } => then.clone(),
                    _ => Closing::Restart,
                };
                self.drain(split, tickets.start, then);
            }
            (_, Verdict::Dropped) if owed => {
                let message = format!("a batch of {split:?} was dropped without an ack");
                let hint = format!(
                    "its checkpoint stays at {from} or before; call `ack`, or `nack` to get it again"
                );
                let error = Error::new(ErrorKind::AckDropped, message).with_hint(hint);
                self.fail_at_once(error.with_split(split).with_position(from.position().clone()));
            }
            _ => {}
        }
    }

    pub(super) fn acknowledge(&mut self, receipt: Receipt) {
        if let Some(lane) = self.lane_numbered(&receipt.split, receipt.lane) {
            lane.progress.ack(receipt.tickets, receipt.next);
            self.review(&receipt.split);
        }
    }

    /// Notes whether a lane has something to commit, and whether that can wait.
    pub(super) fn review(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get(split) else { return };
        let frontier = lane.progress.frontier();
        let closing = lane.closing_at(frontier).is_some();
        if lane.is_fenced() || !(closing || frontier > lane.committed) {
            self.dirty.remove(split);
            return;
        }
        let urgent = closing
            || lane.has_possible_gap_by(frontier)
            || lane.urgent_at.is_some_and(|ticket| frontier >= ticket);
        if self.dirty.is_empty() || urgent {
            self.wake(Waiter::Committer);
        }
        self.commit_at_once |= urgent;
        self.dirty.insert(split.clone());
    }

    pub fn commit_when_acked(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.urgent_at = Some(lane.progress.issued()));
        self.dirty.clone().iter().for_each(|split| self.review(split));
        let owing = self.lanes.iter().filter(|(_, l)| l.progress.frontier() < l.progress.issued());
        for split in Vec::from_iter(owing.map(|(split, _)| split.clone())) {
            self.announce(Event::AcksWanted { split });
        }
    }

    pub fn is_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    pub fn must_commit_at_once(&self) -> bool {
        self.commit_at_once
    }

    /// All that plain acks have made ready to commit.
    pub fn plain_commit(&mut self) -> Vec<LaneCommit> {
        self.commit_at_once = false;
        let lanes = &self.lanes;
        self.dirty.retain(|split| lanes.get(split).is_some_and(|lane| !lane.is_fenced()));
        let dirty = self.dirty.iter().filter_map(|split| lanes.get_key_value(split));
        dirty.map(|(split, lane)| LaneCommit::new(split, lane, &lane.progress)).collect()
    }

    /// What to commit for these acks, which don't count until that has succeeded.
    pub fn exact_commit(&self, receipts: &[Receipt]) -> Result<Vec<LaneCommit>> {
        let mut drafts = BTreeMap::new();
        for Receipt { split, lane: number, tickets, next, .. } in receipts {
            let lane = self.lanes.get(split).filter(|l| l.number == *number && !l.is_fenced());
            let Some(lane) = lane else {
                let message = format!("{split:?} was reset or taken away after a batch was read");
                return Err(refusal(ErrorKind::Fenced, split, message));
            };
            let (_, progress, end) =
                drafts.entry(split).or_insert((lane, lane.progress.clone(), 0));
            progress.ack(tickets.clone(), next.clone());
            *end = tickets.end.max(*end);
        }
        let commit = |(split, (lane, progress, end)): (&SplitId, (&Lane, Progress<_>, u64))| {
            if progress.frontier() < end {
                let message = format!("the acks of {split:?} leave out an earlier batch");
                return Err(refusal(ErrorKind::Hole, split, message));
            }
            Ok(LaneCommit::new(split, lane, &progress))
        };
        drafts.into_iter().map(commit).collect()
    }

    pub fn committed(&mut self, commits: Vec<LaneCommit>, receipts: Vec<Receipt>) {
        for receipt in receipts {
            if let Some(lane) = self.lane_numbered(&receipt.split, receipt.lane) {
                lane.progress.ack(receipt.tickets, receipt.next);
            }
        }
        for LaneCommit { split, lane, frontier, next, closing, .. } in commits {
            self.now_durable(&split, lane, frontier, next);
            // A lane that changed its mind meanwhile comes round again through `review`.
            let unchanged = |lane: &&mut Lane| lane.closing_at(frontier) == closing.as_ref();
            if self.lane_numbered(&split, lane).filter(unchanged).is_some() {
                match closing {
                    Some(Closing::Restart) => self.remove_lane(&split),
                    Some(Closing::Release(_)) => self.release(&split),
                    _ => {}
                }
            }
            self.review(&split);
        }
    }

    fn now_durable(&mut self, split: &SplitId, number: u64, frontier: u64, next: Checkpoint) {
        let Some(lane) = self.lane_numbered(split, number) else { return };
        lane.notes = lane.notes.split_off(&(frontier + 1));
        lane.urgent_at.take_if(|ticket| frontier >= *ticket);
        (lane.committed, lane.durable, lane.in_doubt) = (frontier, next.clone(), None);
        lane.report_lag();
        let recorded = lane.possible_gaps.partition_point(|after| *after <= frontier);
        lane.possible_gaps.drain(..recorded);
        if !matches!(lane.stage, Stage::Lost | Stage::Idle) {
            self.tell_durable(split, next);
        }
        if recorded > 0 {
            self.wake(Waiter::Application);
        }
    }

    pub fn in_doubt(&mut self, commits: Vec<LaneCommit>) {
        for LaneCommit { split, lane, frontier, next, .. } in commits {
            if let Some(lane) = self.lane_numbered(&split, lane) {
                lane.in_doubt = Some((frontier, next));
            }
        }
    }

    /// Reads the splits of a refused commit again, from their checkpoints.
    pub fn refused(&mut self, receipts: &[Receipt]) {
        for Receipt { split, lane, .. } in receipts {
            // A fenced lane is left for the supervisor, which says why it ended.
            if self.lane_numbered(split, *lane).is_some_and(|lane| !lane.is_fenced()) {
                self.remove_lane(split);
            }
        }
    }

    /// The leases that a failed write has ended, if there are any.
    pub fn interrupted_leases(&mut self) -> Vec<Lease> {
        if !std::mem::take(&mut self.interrupted) {
            return Vec::new();
        }
        let leases = self.lanes.values().map(|lane| &lane.lease);
        leases.filter(|lease| lease.ended() == Some(LeaseEnd::Interrupted)).cloned().collect()
    }

    pub fn lease_ended(&mut self, split: &SplitId, why: LeaseEnd) {
        self.interrupted |= why == LeaseEnd::Interrupted;
        self.touch(split);
    }

    /// Gives a lane its renewed lease, under which the store holds `stored`.
    pub fn renewed(&mut self, lease: Lease, stored: Option<Checkpoint>) {
        let split = lease.split().clone();
        let Some(lane) = self.lanes.get_mut(&split) else { return };
        lane.lease = lease;
        let number = lane.number;
        // A commit that left the checkpoint as it was can't be told from none. It is made again,
        // since a possible gap is better recorded twice than never.
        let is_whole = |next: &Checkpoint| stored.as_ref() == Some(next) && *next != lane.durable;
        if let Some((frontier, next)) = lane.in_doubt.take().filter(|(_, next)| is_whole(next)) {
            self.now_durable(&split, number, frontier, next);
        }
        self.review(&split);
    }
}

fn refusal(kind: ErrorKind, split: &SplitId, message: String) -> Error {
    Error::new(kind, message)
        .with_split(split)
        .with_hint("nothing was committed; undo the work, and these splits are delivered again")
}
