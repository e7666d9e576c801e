//! Keeping a lane open for each split that may be read, and no other.

use std::sync::Arc;

use tokio::time::{self, Instant};

use super::Job;
use crate::hub::{Waiter, Wanted, Work};
use crate::{Checkpoint, Commit, ErrorKind, Result, SplitId, Status};

pub(crate) async fn run(job: Arc<Job>) {
    let mut failures = 0;
    loop {
        let work = job.hub.wait(Waiter::Supervisor, |state| state.take_work()).await;
        let done = job.blocking(move |job| {
            let done = job.reconcile(&work);
            let left = if done.is_ok() { Work::default() } else { work };
            job.hub.update(|state| state.work_done(left));
            done
        });
        match done.await {
            Ok(()) => failures = 0,
            // The split was finished or deleted just before we asked for it.
            Err(error) if error.kind() == ErrorKind::NotActive => {}
            Err(error) => job.retry_after(error, &mut failures).await,
        }
    }
}

/// Acts on deadlines. It never waits for the store, so a rebalance can't either.
pub(crate) async fn keep_time(job: Arc<Job>) {
    let mut next = None;
    loop {
        let changed = job.hub.wait(Waiter::Supervisor, |state| {
            Some(state.ring_alarms(Instant::now())).filter(|alarm| *alarm != next)
        });
        next = match next {
            Some(at) => time::timeout_at(at, changed).await.unwrap_or(None),
            None => changed.await,
        };
    }
}

impl Job {
    /// Stops reading, commits all that was acked, and tells the source to close.
    pub fn close(&self) -> Result<()> {
        // Splits that have just ended are recorded with their children, so that they finish now.
        let work = self.hub.update(|state| {
            state.stop_reading();
            state.take_work()
        });
        let reconciled = work.map_or(Ok(()), |work| self.reconcile(&work));
        reconciled.unwrap_or_else(|error| tracing::debug!("left for the next start: {error:#}"));
        let flushed = self.flush();
        self.hub.update(|state| state.close());
        flushed
    }

    fn reconcile(&self, work: &Work) -> Result<()> {
        let _turn = self.turn.lock();
        self.renew_leases()?;
        if !work.discovered.is_empty() {
            self.record_discovered(work.discovered.values().cloned().collect())?;
        }
        let mut opening = Vec::new();
        for split in &work.touched {
            match self.hub.update(|state| state.examine(split)) {
                Wanted::Nothing => {}
                Wanted::Children => {
                    let has_children = !self.store.children(split)?.is_empty();
                    self.hub.update(|state| state.let_close(split, has_children));
                }
                Wanted::Lane { from_server } => match self.store.find(split)?.map(|s| s.status()) {
                    Some(Status::Active) => opening.push((split, from_server)),
                    None => self.hub.update(|state| state.unlist(split)),
                    Some(Status::Finished | Status::Deleted) => {
                        // The store's word on the children comes after the lease's end, and after
                        // an unknown outcome not at all. A bounded run must not end meanwhile.
                        for child in self.store.children(split)? {
                            let status = self.store.find(&child)?.map(|child| child.status());
                            if status == Some(Status::Active) {
                                self.hub.update(|state| state.touch(&child));
                            }
                        }
                    }
                    Some(_) => {}
                },
            }
        }
        if opening.is_empty() { Ok(()) } else { self.open_lanes(&opening) }
    }

    fn open_lanes(&self, splits: &[(&SplitId, Option<Checkpoint>)]) -> Result<()> {
        // A split that was lost and has come back may have had acks since.
        self.flush_in_turn()?;
        let mut resume = Commit::new();
        for (split, from_server) in splits {
            self.hub.update(|state| state.forget_lane(split));
            if let Some(checkpoint) = from_server {
                resume = resume.resume(*split, checkpoint.clone(), "the server's position won");
            }
        }
        self.write(resume)?;
        let leases = self.store.acquire_all(splits.iter().map(|(split, _)| *split));
        for (lease, (_, from_server)) in self.noting_health(leases)?.into_iter().zip(splits) {
            let start = lease.checkpoint();
            self.hub.update(|state| state.open_lane(lease.clone(), start, from_server.as_ref()));
            self.watch(&lease);
        }
        Ok(())
    }
}
