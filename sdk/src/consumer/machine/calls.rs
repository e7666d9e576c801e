//! The application's calls that wait for the store. They take effect in the order of the calls, so
//! an older state never overwrites a newer one.

use super::{Machine, Receipt, closed};
use crate::{Commit, Error, Result};

pub(crate) enum Call {
    /// Commits these acks and this state as one, or else has their splits delivered again.
    Commit(Vec<Receipt>, Commit),
    /// Commits every plain ack.
    Flush,
    /// Stops reading, commits every plain ack, and tells the source to close.
    Close,
    /// A refused `Commit`. Plain acks are flushed before its splits are read again, so that their
    /// records are not repeated too.
    Refusal(Vec<Receipt>, Error),
    /// The second step of a `Close`: the flush that follows the recording of newly found children.
    LastFlush,
}

impl Machine {
    pub(super) fn queue_call(&mut self, call: Call) {
        if matches!(call, Call::Close) {
            self.stop_reading();
        }
        self.calls.push_back(call);
    }

    /// Answers calls from the front, up to one that needs the store.
    pub(super) fn serve_calls(&mut self) {
        while self.turns.pending.is_none() && !self.calls.is_empty() {
            if self.closed {
                self.calls.pop_front();
                self.effects.results.push(Err(closed()));
            } else if !self.renew_leases(true) {
                self.serve_call();
            }
        }
    }

    fn serve_call(&mut self) {
        match self.calls.pop_front() {
            Some(Call::Commit(receipts, state)) => {
                let lanes = self.exact_commit(&receipts);
                self.calls.push_front(Call::Commit(receipts, Commit::new()));
                match lanes {
                    Ok(lanes) => self.commit(lanes, state, true),
                    Err(error) => self.end_call(Err(error)),
                }
            }
            Some(Call::Close) => {
                self.calls.push_front(Call::LastFlush);
                self.record_and_lease();
            }
            Some(flush) => {
                self.calls.push_front(flush);
                match self.plain_commit() {
                    lanes if lanes.is_empty() => self.end_call(Ok(())),
                    lanes => self.commit(lanes, Commit::new(), true),
                }
            }
            None => {}
        }
    }

    /// Ends the call at the front.
    pub(super) fn end_call(&mut self, result: Result<()>) {
        let result = match (self.calls.pop_front(), result) {
            (Some(Call::Commit(receipts, _)), Err(error)) if !error.kind().is_transient() => {
                return self.calls.push_front(Call::Refusal(receipts, error));
            }
            (Some(Call::Commit(receipts, _)), Err(error))
            | (Some(Call::Refusal(receipts, error)), _) => {
                self.read_again(&receipts);
                Err(error)
            }
            (Some(Call::Close | Call::LastFlush), result) => {
                self.close();
                result
            }
            (_, result) => result,
        };
        self.effects.results.push(result);
    }

    /// Reads the splits of a refused commit again, from their checkpoints.
    fn read_again(&mut self, receipts: &[Receipt]) {
        for Receipt { split, lane, .. } in receipts {
            // A fenced lane is left for `remove_if_fenced`, which says why it ended.
            if self.lane_numbered(split, *lane).is_some_and(|lane| !lane.is_fenced()) {
                self.remove_lane(split);
            }
        }
    }
}
