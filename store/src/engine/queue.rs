//! Group commit with no timer and no thread: the first caller to wait writes for all who queued.
//!
//! Each caller blocks until it is answered, so the queue holds at most one job per thread.

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;

use super::{Effects, Engine, Frozen, Transaction};
use crate::disk::files::{Directory, outcome_unknown};
use crate::disk::{Rows, RowsMut};
use crate::{Error, ErrorKind, Result, SplitId};

pub(crate) type Watcher = dyn Fn(&[SplitId]) + Send + Sync;

type Report = dyn Fn() -> Option<String> + Send + Sync;

/// What every handle of an open store shares.
pub(crate) struct Shared {
    pub id: [u8; 16],
    pub path: PathBuf,
    /// Tells this open store from any other in the process.
    pub number: usize,
    pub server: Mutex<Option<Box<dyn Send>>>,
    /// What the holder says of itself through the control socket.
    pub report: Mutex<Option<Arc<Report>>>,
    /// The source that last wrote a heartbeat, and when.
    pub heartbeat: Mutex<Option<(Arc<str>, Instant)>>,
    engine: Mutex<Engine>,
    queue: Mutex<Queue>,
    watchers: Mutex<Vec<(String, Weak<Watcher>)>>,
}

#[derive(Default)]
struct Queue {
    jobs: Vec<Box<dyn Job>>,
    has_leader: bool,
}

trait Job: Send {
    fn run(&mut self, transaction: &mut Transaction<'_>);
    fn make_leader(&self);
    fn answer(self: Box<Self>, written: &Result<()>);
}

enum Message<T> {
    Lead,
    Answer(Result<T>),
}

struct Call<F, T> {
    change: Option<F>,
    result: Option<Result<T>>,
    caller: SyncSender<Message<T>>,
}

impl<F, T> Job for Call<F, T>
where
    F: FnOnce(&mut Transaction<'_>) -> Result<T> + Send,
    T: Send,
{
    fn run(&mut self, transaction: &mut Transaction<'_>) {
        self.result = self.change.take().map(|change| transaction.atomically(change));
    }

    fn make_leader(&self) {
        let _ = self.caller.send(Message::Lead);
    }

    fn answer(self: Box<Self>, written: &Result<()>) {
        if let Some(answer) = written.clone().err().map(Err).or(self.result) {
            let _ = self.caller.send(Message::Answer(answer));
        }
    }
}

/// On drop, makes the next queued caller the writer of the next group, even after a panic.
struct Lead<'a>(&'a Mutex<Queue>);

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        let mut queue = self.0.lock();
        match queue.jobs.first() {
            Some(next) => next.make_leader(),
            None => queue.has_leader = false,
        }
    }
}

impl Shared {
    pub fn open(directory: Directory) -> Result<Arc<Self>> {
        static OPENED: AtomicUsize = AtomicUsize::new(0);
        let path = directory.path().to_owned();
        let (engine, id) = Engine::open(directory)?;
        let (server, report, heartbeat, queue, watchers) = Default::default();
        let number = OPENED.fetch_add(1, Ordering::Relaxed);
        let engine = Mutex::new(engine);
        Ok(Arc::new(Self { id, path, number, server, report, heartbeat, engine, queue, watchers }))
    }

    /// Runs `change` after all that were queued before it, and returns once it is durable.
    pub fn commit<T: Send + 'static>(
        &self,
        change: impl FnOnce(&mut Transaction<'_>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (caller, messages) = mpsc::sync_channel(1);
        let job = Box::new(Call { change: Some(change), result: None, caller });
        let mut queue = self.queue.lock();
        queue.jobs.push(job);
        let leads = !std::mem::replace(&mut queue.has_leader, true);
        drop(queue);
        if leads {
            self.lead();
        }
        loop {
            match messages.recv() {
                Ok(Message::Lead) => self.lead(),
                Ok(Message::Answer(answer)) => return answer,
                Err(_) => {
                    return Err(outcome_unknown(Error::new(ErrorKind::Io, "its writer panicked")));
                }
            }
        }
    }

    fn lead(&self) {
        let lead = Lead(&self.queue);
        let mut effects = Effects::default();
        let mut engine = self.engine.lock();
        let mut jobs = std::mem::take(&mut self.queue.lock().jobs);
        let written = engine.commit(&mut effects, |t| jobs.iter_mut().for_each(|job| job.run(t)));
        drop(engine);
        drop(lead);
        self.tell(effects);
        jobs.into_iter().for_each(|job| job.answer(&written));
    }

    fn with_engine<T>(&self, call: impl FnOnce(&mut Engine, &mut Effects) -> T) -> T {
        let mut effects = Effects::default();
        let result = call(&mut self.engine.lock(), &mut effects);
        self.tell(effects);
        result
    }

    /// Runs `look` while no commit is under way, so that it sees only what is durable.
    pub fn at_rest<T>(&self, look: impl FnOnce() -> T) -> T {
        let _engine = self.engine.lock();
        look()
    }

    /// How many commits wait for the next group.
    #[cfg(test)]
    pub fn queued(&self) -> usize {
        self.queue.lock().jobs.len()
    }

    pub fn read<T>(&self, read: impl FnOnce(&dyn Rows) -> Result<T>) -> Result<T> {
        self.with_engine(|engine, effects| engine.read(effects, read))
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.with_engine(Engine::freeze)
    }

    /// Reads and checks the files. Commits wait meanwhile.
    pub fn check_files(&self) -> Result<()> {
        self.engine.lock().check_files()
    }

    /// Makes a change of any size, as one fold. Other commits wait meanwhile.
    pub fn commit_bulk<T>(
        &self,
        change: impl FnOnce(&mut dyn RowsMut, i64) -> Result<T>,
    ) -> Result<T> {
        self.commit_bulk_unless_used(None, change)
    }

    /// As [`Self::commit_bulk`], but refused while anything leases a split of `source` or watches
    /// it. A consumer may hold no lease, as when it waits for its first file, but always watches.
    pub fn commit_bulk_unless_used<T>(
        &self,
        source: Option<&str>,
        change: impl FnOnce(&mut dyn RowsMut, i64) -> Result<T>,
    ) -> Result<T> {
        self.with_engine(|engine, effects| match (source, self.watched()) {
            (Some(source), watched)
                if engine.has_lease_in(source) || watched.iter().any(|s| s == source) =>
            {
                Err(Error::invalid(format!("the source {source:?} is in use"))
                    .with_hint("stop its consumer first; the other sources can go on"))
            }
            (_, watched) => engine.commit_bulk(effects, &watched, change),
        })
    }

    fn watched(&self) -> Vec<String> {
        let watchers = self.watchers.lock();
        watchers
            .iter()
            .filter(|(_, watch)| watch.strong_count() > 0)
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub fn close(&self) -> Result<()> {
        // Remove the socket before releasing the lock, or we could remove the next holder's socket.
        drop(self.server.lock().take());
        self.with_engine(Engine::close)
    }

    pub fn watch(&self, source: &str, watcher: &Arc<Watcher>) {
        let mut watchers = self.watchers.lock();
        watchers.retain(|(_, watcher)| watcher.strong_count() > 0);
        watchers.push((source.into(), Arc::downgrade(watcher)));
    }

    fn tell(&self, mut effects: Effects) {
        effects.tell_leases();
        if effects.changed.is_empty() {
            return;
        }
        let watchers = self.watchers.lock().clone();
        for (source, watcher) in watchers {
            if let (Some(splits), Some(watcher)) = (effects.changed.get(&source), watcher.upgrade())
            {
                watcher(splits);
            }
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            tracing::warn!(
                "the store was not closed cleanly, which loses nothing: {}",
                error.summary()
            );
        }
    }
}
