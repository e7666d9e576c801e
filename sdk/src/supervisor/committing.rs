//! Turning acks into checkpoints.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::oneshot;

use super::Job;
use crate::hub::{LaneCommit, Receipt, Waiter};
use crate::{Commit, Error, ErrorKind, Lease, Result};

/// A commit that the application has asked for.
pub(crate) struct Call {
    receipts: Vec<Receipt>,
    state: Commit,
    answer: oneshot::Sender<Result<()>>,
}

/// Commits plain acks within the interval, and not at all when there are none.
pub(crate) async fn run(job: Arc<Job>) {
    let interval = job.hub.update(|state| state.settings.commit_interval);
    let mut failures = 0;
    loop {
        job.hub.wait(Waiter::Committer, |state| state.is_dirty().then_some(())).await;
        let urgent = job.hub.wait(Waiter::Committer, |s| s.must_commit_at_once().then_some(()));
        if failures == 0 {
            let _ = tokio::time::timeout(interval, urgent).await;
        }
        match job.blocking(Job::flush).await {
            Ok(()) => failures = 0,
            Err(error) => job.retry_after(error, &mut failures).await,
        }
    }
}

impl Job {
    /// Makes every commit that was called for so far, and commits every plain ack.
    pub fn flush(&self) -> Result<()> {
        let _turn = self.turn.lock();
        self.answer_calls();
        self.flush_in_turn()
    }

    pub(super) fn flush_in_turn(&self) -> Result<()> {
        loop {
            self.renew_leases()?;
            let lanes = self.hub.update(|state| state.plain_commit());
            if lanes.is_empty() {
                return Ok(());
            }
            match self.write_lanes(&lanes, Commit::new()) {
                Ok(()) => {
                    self.hub.update(|state| state.committed(lanes, Vec::new()));
                    return Ok(());
                }
                // A reset came first. The other splits' acks still count.
                Err(error) if error.kind() == ErrorKind::Fenced => std::thread::yield_now(),
                Err(error) => {
                    self.hub.update(|state| state.in_doubt(lanes));
                    return Err(error);
                }
            }
        }
    }

    /// Starts a commit. Blocking threads run in any order, so the queue is what keeps an older
    /// state from overwriting a newer one.
    pub fn commit(
        self: &Arc<Self>,
        receipts: Vec<Receipt>,
        state: Commit,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (answer, mut answered) = oneshot::channel();
        self.calls.lock().push_back(Call { receipts, state, answer });
        let task = self.blocking(|job| {
            let _turn = job.turn.lock();
            job.answer_calls();
            Ok(())
        });
        async move {
            let died = |_| Err(Error::new(ErrorKind::Closed, "a store task panicked"));
            tokio::select! {
                biased;
                answer = &mut answered => answer.unwrap_or_else(died),
                Err(error) = task => Err(error),
            }
        }
    }

    /// The caller has the turn. Calls that come meanwhile wait, so that they starve no other task.
    fn answer_calls(&self) {
        let calls = std::mem::take(&mut *self.calls.lock());
        for Call { receipts, state, answer } in calls {
            let _ = answer.send(self.commit_in_turn(receipts, state));
        }
    }

    /// Commits these acks and `state` as one, or else has their splits delivered again.
    fn commit_in_turn(&self, receipts: Vec<Receipt>, state: Commit) -> Result<()> {
        if self.hub.update(|hub| hub.is_closed()) {
            return Err(Error::new(ErrorKind::Closed, "the consumer is closed"));
        }
        let written = self.renew_leases().and_then(|()| {
            let lanes = self.hub.update(|hub| hub.exact_commit(&receipts))?;
            self.write_lanes(&lanes, state).map(|()| lanes)
        });
        match written {
            Ok(lanes) => {
                self.hub.update(|hub| hub.committed(lanes, receipts));
                Ok(())
            }
            Err(error) => {
                if !error.kind().is_transient() {
                    // So that what had a plain ack does not come again too.
                    let _ = self.flush_in_turn();
                }
                self.hub.update(|hub| hub.refused(&receipts));
                Err(error)
            }
        }
    }

    fn write_lanes(&self, lanes: &[LaneCommit], state: Commit) -> Result<()> {
        let started = Instant::now();
        self.write(lanes.iter().fold(state, |commit, lane| lane.add_to(commit)))?;
        self.hub.update(|state| state.meters.committed(started.elapsed()));
        Ok(())
    }

    /// Takes back the leases that a failed write ended, so that their acks still count.
    pub(super) fn renew_leases(&self) -> Result<()> {
        for old in self.hub.update(|state| state.interrupted_leases()) {
            match self.noting_health(old.renew()) {
                Ok(lease) => {
                    let stored = lease.checkpoint();
                    self.hub.update(|state| state.renewed(lease.clone(), stored));
                    self.watch(&lease);
                }
                Err(error) if error.kind() == ErrorKind::Fenced => {
                    self.hub.update(|state| state.remove_lane(old.split()));
                }
                Err(error) => {
                    self.hub.update(|state| state.interrupted = true);
                    return Err(error);
                }
            }
        }
        Ok(())
    }

    pub(super) fn watch(&self, lease: &Lease) {
        let (hub, split) = (Arc::downgrade(&self.hub), lease.split().clone());
        lease.on_end(move |why| {
            hub.upgrade().inspect(|hub| hub.update(|state| state.lease_ended(&split, why)));
        });
    }
}
