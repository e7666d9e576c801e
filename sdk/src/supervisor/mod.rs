//! The consumer's background tasks. They alone touch the store, and always off the async threads.
//!
//! - `listing` asks the source for its splits, and records them with their lineage.
//! - `leasing` keeps a lane open for each split that may be read, and no other.
//! - `reading` keeps the source's `read` running.
//! - `committing` turns acks into checkpoints.

pub(crate) mod committing;
mod discovery;
pub(crate) mod leasing;
pub(crate) mod listing;
pub(crate) mod reading;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::errors::died;
use crate::hub::Hub;
use crate::source::AnySource;
use crate::{Checkpoint, Commit, Error, Result, SourceStore, SplitId, Start};

/// What the tasks share.
pub(crate) struct Job {
    pub hub: Arc<Hub>,
    pub store: SourceStore,
    pub source: AnySource,
    pub start: Start,
    /// The sink's checkpoints for splits that the store does not know yet.
    pub kept: Mutex<BTreeMap<SplitId, Checkpoint>>,
    /// Held from choosing what to commit until its result is noted, and while leases change.
    pub turn: Mutex<()>,
    /// The application's commits that have yet to have their turn, in the order of its calls.
    pub calls: Mutex<VecDeque<committing::Call>>,
    /// The application may call from a thread that is not the runtime's.
    pub runtime: tokio::runtime::Handle,
}

impl Job {
    /// Runs `work` on a blocking thread, to its end even if the future is dropped.
    pub fn blocking<T: Send + 'static, F: FnOnce(&Self) -> Result<T> + Send + 'static>(
        self: &Arc<Self>,
        work: F,
    ) -> impl Future<Output = Result<T>> + use<T, F> {
        let job = self.clone();
        let task = self.runtime.spawn_blocking(move || work(&job));
        async { task.await.unwrap_or_else(|cause| Err(died("a store task", cause))) }
    }

    /// Commits, and notes whether the store is working: while it is not, nothing more is read.
    pub fn write(&self, commit: Commit) -> Result<()> {
        self.noting_health(self.store.commit(commit))
    }

    pub fn noting_health<T>(&self, result: Result<T>) -> Result<T> {
        self.hub.update(|state| state.health.store_wrote(&result));
        result
    }

    /// Waits before the next try if the error may pass, and else stops the consumer.
    pub async fn retry_after(&self, error: Error, failures: &mut u32) {
        if !error.kind().is_transient() {
            self.hub.update(|state| state.fail(error));
        }
        *failures = failures.saturating_add(1);
        tokio::time::sleep(crate::hub::backoff(*failures)).await;
    }
}
