//! What a pipeline lends its sink.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Checkpoint, HistoryKind, Result, SourceStore, Split, Watch};

/// The store, and what a sink that waits needs to know. Cheap to clone.
#[derive(Clone)]
pub struct Context {
    store: SourceStore,
    /// When the stop was asked for.
    pub(crate) stop: watch::Receiver<Option<Instant>>,
    pub(crate) follows: bool,
    pub(crate) give_up_after: Option<Duration>,
    /// The spool that the records come from.
    pub(crate) spool: Option<Arc<dyn Deliveries>>,
    /// The batch that `write` is given some of.
    pub(crate) batch: Option<Offered>,
    stamp: Arc<CachedStamp>,
}

/// What a spool knows of the records that have left it for the sink.
pub(crate) trait Deliveries: Send + Sync {
    /// A split as the sink knows it: before its first record that is not delivered.
    fn split(&self, id: &str) -> Result<Option<Split>>;

    /// Takes the last commit of another sink as delivered, before delivery starts.
    #[cfg(feature = "sqlite")]
    fn take_over(&self, kept: super::Checkpoints) -> Result<()>;
}

#[derive(Clone)]
pub(crate) struct Offered {
    pub from: Checkpoint,
    pub next: Checkpoint,
    pub records: usize,
}

impl std::fmt::Debug for Context {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Context").field("store", &self.store).finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct CachedStamp {
    stamp: Mutex<Option<Stamp>>,
    /// Set when the source's splits change other than by an advance. That may have been a restore,
    /// so the stamp is made again.
    is_disturbed: Arc<AtomicBool>,
    _watch: Watch,
}

impl Context {
    pub(crate) fn new(store: SourceStore, stop: watch::Receiver<Option<Instant>>) -> Self {
        let is_disturbed = Arc::new(AtomicBool::new(false));
        let flag = is_disturbed.clone();
        let _watch = store.watch(move |_| flag.store(true, Ordering::SeqCst));
        let stamp = Arc::new(CachedStamp { stamp: Mutex::default(), is_disturbed, _watch });
        Self { store, stop, follows: true, give_up_after: None, spool: None, batch: None, stamp }
    }

    /// The source's part of the store, whose state is the sink's to read and write.
    pub fn store(&self) -> &SourceStore {
        &self.store
    }

    /// A split with the checkpoint that was last delivered. Behind a spool, the checkpoint in the
    /// [store](Self::store) is further on, as it counts spooled records too.
    pub fn split(&self, id: &str) -> Result<Option<Split>> {
        self.spool.as_ref().map_or_else(|| self.store.find(id), |spool| spool.split(id))
    }

    /// Gives the store the last commit of another sink, together with `state`.
    #[cfg(feature = "sqlite")]
    pub(crate) fn take_over(
        &self,
        kept: super::Checkpoints,
        mut state: crate::Commit,
    ) -> Result<()> {
        if let Some(spool) = &self.spool {
            return spool.take_over(kept).and_then(|()| self.store.commit(state));
        }
        for (split, checkpoint) in kept {
            if self.store.find(&split)?.is_some_and(|stored| stored.resets() <= checkpoint.resets())
            {
                state = state.resume(split, checkpoint, "the sink's checkpoint won");
            }
        }
        self.store.commit(state)
    }

    /// Whether the run goes on past the source's end.
    pub fn follows(&self) -> bool {
        self.follows
    }

    /// How long the run waits out an outage. `None` is for ever.
    pub fn give_up_after(&self) -> Option<Duration> {
        self.give_up_after
    }

    /// Whether the run was told to stop at least `patience` ago. A call that waits should ask now
    /// and then, and if so fail with [`ErrorKind::Unreachable`](crate::ErrorKind::Unreachable),
    /// which ends the run with no error.
    pub fn is_stopped_for(&self, patience: Duration) -> bool {
        self.stop.borrow().is_some_and(|asked| asked.elapsed() >= patience)
    }

    /// A stamp for the sink to store with any state that tells its recovery what to take back.
    pub fn stamp(&self) -> Result<Stamp> {
        let mut cached = self.stamp.stamp.lock();
        if self.stamp.is_disturbed.swap(false, Ordering::SeqCst) {
            *cached = None;
        }
        let stamp = cached.take().map_or_else(|| Stamp::of(&self.store), Ok)?;
        Ok(cached.insert(stamp).clone())
    }
}

/// Tells state that this store last wrote from state that a dump has brought in. The destination
/// has moved on since a dump was made, so taking it back to that state would lose records.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    store: String,
    /// The id in the history of the newest change that can bring old state back: a restore, or
    /// forgetting the source, which can be undone.
    restore: Option<u64>,
}

impl Stamp {
    fn of(source: &SourceStore) -> Result<Self> {
        let store = source.store();
        let restore = store.snapshot()?.history().try_fold(None, |newest, entry| {
            let entry = entry?;
            let is_restore = matches!(entry.kind(), HistoryKind::Restore | HistoryKind::Forget)
                && entry.source() == source.name();
            Result::<_>::Ok(if is_restore { Some(entry.id()) } else { newest })
        })?;
        Ok(Self { store: store.id(), restore })
    }

    pub(crate) fn is_restored(&self) -> bool {
        self.restore.is_some()
    }

    /// Whether the stamp was made in this store, and the source has not been restored since.
    pub fn holds_in(&self, source: &SourceStore) -> Result<bool> {
        Self::of(source).map(|now| self.store == now.store && self.restore >= now.restore)
    }
}
