//! Whose turn it is at the store, and what follows when the store fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::{Answer, EndedLease, LaneCommit, Machine, Request, Task};
use crate::source::SplitInfo;
use crate::{Error, ErrorKind, Result, SplitId};

/// What to remember of the request that is under way.
pub(super) enum Pending {
    Commit {
        lanes: Arc<[LaneCommit]>,
        for_call: bool,
        since: Instant,
    },
    Renewal {
        for_call: bool,
    },
    Heartbeat,
    Listing,
    /// The discovered splits being recorded, and the splits to lease afterwards.
    Discovery(BTreeMap<SplitId, SplitInfo>, BTreeSet<SplitId>),
    Leasing(BTreeSet<SplitId>),
}

#[derive(Default)]
pub(super) struct Turns {
    pub pending: Option<Pending>,
    /// The kind of work that is offered the next turn first, so that no kind starves another.
    next: usize,
    /// The store's failures in a row, and below, when their back-off ends. The application's calls
    /// and the monitor's checks ignore the back-off.
    failures: u32,
    waits_until: Option<Instant>,
    /// Leases to drop with the next request.
    pub retired: Vec<u64>,
    /// Ends of leases that arrived before the pending answer, which may grant those leases.
    pub early_ends: Vec<EndedLease>,
    /// A failed write has ended the leases.
    pub interrupted: bool,
    /// The store's current transient failure. Nothing is read while there is one.
    pub failure: Option<Error>,
}

impl Machine {
    /// Starts the next request, unless one is under way.
    pub(super) fn ask_store(&mut self) {
        const KINDS: [fn(&mut Machine); 5] = [
            Machine::serve_calls,
            Machine::commit_if_due,
            Machine::lease_if_touched,
            Machine::record_listing,
            Machine::send_heartbeat,
        ];
        self.turns.waits_until.take_if(|until| *until <= self.now);
        for _ in KINDS {
            if self.turns.pending.is_some() {
                return;
            }
            let kind = KINDS[self.turns.next];
            self.turns.next = (self.turns.next + 1) % KINDS.len();
            kind(self);
        }
    }

    /// Whether background work may use the store now: not during a back-off, or after the close.
    pub(super) fn may_use_store(&self) -> bool {
        self.turns.waits_until.is_none() && !self.closed
    }

    pub(super) fn store_alarm(&self) -> Option<Instant> {
        let is_free = self.turns.pending.is_none() && !self.closed;
        let due = self.is_leasing().then_some(self.now).or(self.commit_due);
        self.turns.waits_until.or(due).filter(|_| is_free)
    }

    pub(super) fn request(&mut self, task: Task, pending: Pending) {
        let retired = std::mem::take(&mut self.turns.retired);
        (self.effects.request, self.turns.pending) =
            (Some(Request { retired, task }), Some(pending));
    }

    pub(super) fn take_answer(&mut self, answer: Result<Answer>) {
        let Some(pending) = self.turns.pending.take() else { return };
        let early_ends = std::mem::take(&mut self.turns.early_ends);
        self.note_store(answer.as_ref().err());
        match (pending, answer) {
            (Pending::Commit { lanes, for_call, since }, answer) => {
                self.end_commit(&lanes, for_call, since, answer.map(drop));
            }
            (Pending::Heartbeat, answer) => self.end_heartbeat(answer.err()),
            (Pending::Renewal { for_call }, Err(error)) => {
                self.turns.interrupted = true;
                match for_call {
                    true => self.end_call(Err(error)),
                    false => self.retry_later(error),
                }
            }
            (Pending::Listing, Err(error)) => self.listing_failed(error, false),
            (Pending::Discovery(mut discovered, touched), Err(error)) => {
                discovered.append(&mut self.discovered);
                self.discovered = discovered;
                self.leasing_failed(touched, error);
            }
            (Pending::Leasing(touched), Err(error)) => self.leasing_failed(touched, error),
            (Pending::Discovery(_, touched), Ok(Answer::Recorded(recorded))) => {
                self.note_recorded(recorded);
                self.lease(touched);
            }
            (_, Ok(Answer::Recorded(recorded))) => {
                self.note_recorded(recorded);
                self.end_listing();
            }
            (_, Ok(Answer::Renewed(leases))) => self.note_renewed(leases),
            (_, Ok(Answer::Leased(leasing))) => self.note_leased(leasing),
            (_, Ok(Answer::Written)) => {}
        }
        early_ends.into_iter().for_each(|ended| self.lease_ended(ended));
        self.effects.wake_application = true;
    }

    fn note_store(&mut self, error: Option<&Error>) {
        let failure = error.filter(|error| error.kind().is_transient());
        if let (Some(error), None) = (failure, &self.turns.failure) {
            tracing::warn!("{}; trying again", error.summary());
        }
        self.turns.failure = failure.cloned();
        if error.is_none() {
            (self.turns.failures, self.turns.waits_until) = (0, None);
        }
    }

    fn leasing_failed(&mut self, touched: BTreeSet<SplitId>, error: Error) {
        self.touched.extend(touched);
        // A split was finished or deleted just before we asked for it.
        if error.kind() != ErrorKind::NotActive {
            self.retry_later(error);
        }
    }

    /// Backs off before the next use of the store. An error that is not transient also fails the
    /// consumer.
    pub(super) fn retry_later(&mut self, error: Error) {
        if !error.kind().is_transient() {
            self.fail(error);
        }
        self.turns.failures = self.turns.failures.saturating_add(1);
        self.turns.waits_until = Some(self.retry_at(self.turns.failures));
    }
}
