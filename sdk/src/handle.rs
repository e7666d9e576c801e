//! Committing, resetting and inspecting a running consumer from any task.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::hub::{Hub, Waiter};
use crate::supervisor::Job;
use crate::{Ack, Commit, Error, ErrorKind, Plan, Position, Reset, Result, SplitId};

pub(crate) const SERVER_TAKES_RESET: Duration = Duration::from_secs(30);

pub(crate) fn reset_not_taken() -> Error {
    Error::new(
        ErrorKind::OutcomeUnknown,
        "the store has the reset, but the group has yet to take it",
    )
    .with_hint("it holds only while this member keeps the splits; look at the group, and repeat it")
}

/// A running consumer, for other tasks. Cheap to clone, and it keeps nothing open.
#[derive(Clone)]
pub struct Handle {
    job: Weak<Job>,
    hub: Arc<Hub>,
}

/// How far a running consumer is in one split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitProgress {
    pub(crate) split: SplitId,
    pub(crate) read: Position,
    pub(crate) committed: Position,
    pub(crate) lag: Option<u64>,
}

impl SplitProgress {
    /// The split.
    pub fn split(&self) -> &SplitId {
        &self.split
    }

    /// What the source reads next.
    pub fn read(&self) -> &Position {
        &self.read
    }

    /// What a restart would read next.
    pub fn committed(&self) -> &Position {
        &self.committed
    }

    /// The offsets from the checkpoint to the split's end, if the source reports that.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }
}

impl Handle {
    pub(crate) fn new(job: &Arc<Job>) -> Self {
        Self { job: Arc::downgrade(job), hub: job.hub.clone() }
    }

    fn job(&self) -> Result<Arc<Job>> {
        let job = self.job.upgrade().filter(|_| !self.hub.update(|state| state.is_closed()));
        job.ok_or_else(|| Error::new(ErrorKind::Closed, "the consumer is closed"))
    }

    /// Makes these acks and `state` durable as one unit: the way to exactly once when the work's
    /// result can live in the store, or be cut back to a length that does.
    ///
    /// The commit starts at the call, from any thread, and goes on even if the future is dropped.
    /// Commits take effect in the order of their calls, and before a later `flush` or `close`.
    /// Each succeeds or fails by itself, so await one before a commit whose state builds on it.
    ///
    /// # Errors
    /// [`ErrorKind::Fenced`] if a split was reset or taken away, and [`ErrorKind::Hole`] if an
    /// earlier batch is neither acked nor among these: nothing was committed. After
    /// [`ErrorKind::OutcomeUnknown`], read the state back to see. After any error these splits are
    /// delivered again from their checkpoints, and their other outstanding acks are void.
    pub fn commit<I: IntoIterator<Item: Into<Ack>>>(
        &self,
        acks: I,
        state: Commit,
    ) -> impl Future<Output = Result<()>> + Send + 'static + use<I> {
        let acks = Vec::from_iter(acks.into_iter().map(Into::into));
        let started = self.start_commit(acks, state);
        async { started?.await }
    }

    fn start_commit(
        &self,
        acks: Vec<Ack>,
        state: Commit,
    ) -> Result<impl Future<Output = Result<()>> + use<>> {
        if !acks.iter().all(|ack| ack.is_from(&self.hub)) {
            acks.into_iter().for_each(Ack::nack);
            return Err(Error::invalid(
                "an ack is from another consumer, so nothing was committed",
            ));
        }
        let receipts = acks.into_iter().map(Ack::into_receipt);
        let receipts = Vec::from_iter(receipts.filter(|receipt| !receipt.tickets.is_empty()));
        Ok(self.job()?.commit(receipts, state))
    }

    /// Returns once every plain ack so far is durable, as far as no earlier batch is outstanding.
    ///
    /// # Errors
    /// The store can't be written, or an ack was dropped.
    pub async fn flush(&self) -> Result<()> {
        self.job()?.blocking(Job::flush).await?;
        self.check_dropped_acks()
    }

    pub(crate) fn check_dropped_acks(&self) -> Result<()> {
        let failure = self.hub.update(|state| state.failure().cloned());
        failure.filter(|error| error.kind() == ErrorKind::AckDropped).map_or(Ok(()), Err)
    }

    /// Resets splits at once: no batch from before the reset is delivered after this returns. The
    /// other splits are not disturbed. A reset through the [`Store`](crate::Store), where it can
    /// be planned first, or by the `leftoff` command has the same effect.
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`] if the source can't seek, or the server gave a split to another.
    /// A member of a group waits 30 seconds for the group to take the reset, and then fails with
    /// [`ErrorKind::OutcomeUnknown`].
    pub async fn reset(&self, reset: Reset) -> Result<Plan> {
        self.hub
            .update(|state| reset.splits().try_for_each(|split| state.check_may_reset(split)))?;
        let apply = |job: &Job| job.flush().and_then(|()| job.store.reset(reset));
        let plan = self.job()?.blocking(apply).await?;
        let confirmed = self.hub.wait(Waiter::Application, |state| {
            let mut after = plan.changes().iter().filter_map(|change| change.after());
            after.all(|split| state.server_has_reset(split)).then_some(())
        });
        tokio::time::timeout(SERVER_TAKES_RESET, confirmed).await.map_err(|_| reset_not_taken())?;
        Ok(plan)
    }

    /// Each split that is being read, by name.
    pub fn splits(&self) -> Vec<SplitProgress> {
        self.hub.update(|state| state.progress())
    }

    /// What the source can't read on in just now. See [`Event::Held`](crate::Event::Held).
    pub fn held(&self) -> Vec<Error> {
        self.hub.update(|state| state.held().to_vec())
    }

    /// The offsets read in this run. They count records in Kafka, and bytes in a file.
    pub fn offsets_read(&self) -> u64 {
        self.hub.update(|state| state.meters.offsets_passed)
    }

    /// [`offsets_read`](Self::offsets_read) plus those known to be left, for a progress bar.
    pub fn offsets_known(&self) -> u64 {
        self.hub.update(|state| state.meters.offsets_passed.saturating_add(state.offsets_unread()))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split_entries = self.hub.update(|state| state.split_entries());
        f.debug_struct("Handle").field("split_entries", &split_entries).finish_non_exhaustive()
    }
}
