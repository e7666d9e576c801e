//! Committing, steering and inspecting a running consumer from any task.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::driver::Hub;
use super::machine::{Call, Input, Machine};
use crate::{
    Ack, Commit, Error, ErrorKind, Health, Plan, Reset, Result, SplitId, SplitProgress, Timestamp,
};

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
    pub(super) hub: Arc<Hub>,
}

impl Handle {
    /// Makes these acks and `state` durable as one unit. This gives exactly once when the work's
    /// result lives in the store, or in an output that can be truncated to a length kept in the
    /// store.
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
        Ok(self.hub.call(Call::Commit(receipts, state)))
    }

    /// Returns once every plain ack so far is durable. One that has an earlier batch outstanding
    /// is durable only as an [acked range](crate::ConsumerBuilder::acked_ranges).
    ///
    /// # Errors
    /// The store can't be written, or an ack was dropped.
    pub async fn flush(&self) -> Result<()> {
        self.hub.call(Call::Flush).await?;
        self.check_dropped_acks()
    }

    pub(super) fn check_dropped_acks(&self) -> Result<()> {
        self.failure().filter(|error| error.kind() == ErrorKind::AckDropped).map_or(Ok(()), Err)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        self.hub.look(|machine| machine.failure().cloned())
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
        self.hub.look(|machine| reset.splits().try_for_each(|id| machine.check_may_reset(id)))?;
        self.hub.call(Call::Flush).await?;
        let plan = self.hub.with_storage(|storage| storage.store.reset(reset)).await?;
        let after =
            Vec::from_iter(plan.changes().iter().filter_map(|change| change.after().cloned()));
        let is_taken =
            move |machine: &Machine| after.iter().all(|split| machine.server_has_reset(split));
        match self.hub.wait_at_most(SERVER_TAKES_RESET, is_taken).await {
            true => Ok(plan),
            false => Err(reset_not_taken()),
        }
    }

    /// Pauses all splits, those yet to come too: no batch is delivered after this returns. Acks
    /// and commits go on, and a member of a group keeps its splits.
    ///
    /// ```
    /// # use leftoff::{Consumer, HealthState, Store, sources::Generator};
    /// # let (store, source) = (Store::in_memory()?, Generator::new());
    /// # let mut consumer = Consumer::builder(&store, "numbers", source).start_blocking()?;
    /// let handle = consumer.handle();
    /// handle.pause();
    /// assert_eq!(handle.health().state(), HealthState::Paused);
    /// handle.resume_splits(["3"]);
    /// assert_eq!(consumer.next().unwrap()?.split(), "3");
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn pause(&self) {
        self.hub.step(Input::Pause { splits: None, paused: true });
    }

    /// Resumes all splits, however they were paused.
    pub fn resume(&self) {
        self.hub.step(Input::Pause { splits: None, paused: false });
    }

    /// As [`pause`](Self::pause), for these splits alone. They need not exist yet. The source stops
    /// reading them, so their lag is unknown until they are resumed.
    pub fn pause_splits(&self, splits: impl IntoIterator<Item = impl Into<SplitId>>) {
        let splits = Some(splits.into_iter().map(Into::into).collect());
        self.hub.step(Input::Pause { splits, paused: true });
    }

    /// As [`resume`](Self::resume), for these splits alone.
    pub fn resume_splits(&self, splits: impl IntoIterator<Item = impl Into<SplitId>>) {
        let splits = Some(splits.into_iter().map(Into::into).collect());
        self.hub.step(Input::Pause { splits, paused: false });
    }

    /// Ends the run gracefully: no batch is delivered after this returns, and
    /// [`Consumer::next`](crate::Consumer::next) gives `None`. Batches that are out can be acked
    /// until the close, and all other records come at the next start.
    ///
    /// ```
    /// # use leftoff::{Consumer, Store, sources::Generator};
    /// # let (store, source) = (Store::in_memory()?, Generator::new());
    /// # let mut consumer = Consumer::builder(&store, "numbers", source).start_blocking()?;
    /// let handle = consumer.handle();
    /// std::thread::spawn(move || handle.stop());
    /// for batch in &mut consumer {
    ///     batch?.ack();
    /// }
    /// consumer.close()?;
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn stop(&self) {
        self.hub.step(Input::Stop);
    }

    /// What it is doing and why, its last commit, and each split's lag. It answers after a failure
    /// or a close too, and never waits for the store or the source.
    ///
    /// ```
    /// # use leftoff::{Consumer, Store, sources::Generator};
    /// # let (store, source) = (Store::in_memory()?, Generator::new());
    /// # let consumer = Consumer::builder(&store, "numbers", source).start_blocking()?;
    /// let health = consumer.handle().health();
    /// let lag: u64 = health.splits().iter().filter_map(|split| split.lag()).sum();
    /// match health.cause() {
    ///     Some(cause) => println!("{}: {cause:#}", health.state()),
    ///     None => println!("{}, {lag} behind", health.state()),
    /// }
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn health(&self) -> Health {
        self.hub.look(|machine| {
            let (state, cause) = machine.health_state(Instant::now());
            let last_commit = machine
                .last_commit()
                .and_then(|at| Timestamp::now().checked_sub(at.elapsed()).ok());
            Health {
                state,
                cause,
                last_commit,
                splits: machine.progress(std::time::Instant::now()),
            }
        })
    }

    /// Each split that is being read, by name.
    pub fn splits(&self) -> Vec<SplitProgress> {
        self.hub.look(|machine| machine.progress(std::time::Instant::now()))
    }

    /// An error for each split or file that the source can't read further in just now. See
    /// [`Event::Held`](crate::Event::Held).
    pub fn held(&self) -> Vec<Error> {
        self.hub.look(|machine| machine.held().to_vec())
    }

    /// Whether this is one of the [held](Self::held) errors, which end a bounded run once all else
    /// has been read. Each was logged when it was found.
    pub fn is_held(&self, error: &Error) -> bool {
        self.held().iter().any(|held| held.to_string() == error.to_string())
    }

    /// The offsets read in this run. They count records in Kafka, and bytes in a file.
    pub fn offsets_read(&self) -> u64 {
        self.hub.look(Machine::offsets_read)
    }

    /// [`offsets_read`](Self::offsets_read) plus those known to be left, for a progress bar.
    pub fn offsets_known(&self) -> u64 {
        self.hub.look(|machine| machine.offsets_read().saturating_add(machine.offsets_unread()))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let split_entries = self.hub.look(Machine::split_entries);
        f.debug_struct("Handle").field("split_entries", &split_entries).finish_non_exhaustive()
    }
}
