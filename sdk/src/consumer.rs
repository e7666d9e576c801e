//! The consumer: where the application meets the rest.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};

use crate::hub::{Delivery, Hub, Load, Permit, Waiter};
use crate::source::{AnySource, Source};
use crate::supervisor::{Job, committing, leasing, listing, reading};
use crate::{
    Ack, Batch, Commit, ConsumerBuilder, Error, ErrorKind, Event, Handle, Monitor, Records, Result,
    Store, Watch, monitor,
};

/// How long `close` waits for the source to tell its server and hang up.
const SOURCE_CLOSE: Duration = Duration::from_secs(10);

/// Reads a source from its checkpoints, and moves them as batches are acked.
///
/// ```
/// use leftoff::sources::Generator;
/// use leftoff::{Consumer, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> leftoff::Result<()> {
/// # let dir = tempfile::tempdir().unwrap();
/// let store = Store::open_or_create(&dir)?;
/// let source = Generator::new().splits(2).records(10);
/// let mut consumer = Consumer::builder(&store, "numbers", source).stop_at_end(true).start().await?;
/// let mut count = 0;
/// while let Some(batch) = consumer.next().await? {
///     count += batch.len();
///     batch.ack();
/// }
/// consumer.close().await?;
/// assert_eq!(count, 20);
/// # Ok(())
/// # }
/// ```
///
/// Dropping it commits what was acked too, but blocks to do so and can't report a failure.
pub struct Consumer {
    job: Arc<Job>,
    tasks: JoinSet<()>,
    reader: Option<JoinHandle<Result<()>>>,
    /// The application has been given the consumer's failure.
    reported: bool,
    _watch: Watch,
}

/// Fails the consumer if a task ends by a panic, which would otherwise be a silent stall.
struct PanicGuard(Arc<Hub>);

impl Drop for PanicGuard {
    fn drop(&mut self) {
        let error = Error::new(ErrorKind::Closed, "a task of the consumer or its source panicked");
        // After a close this does nothing. Before one, no task ends unless reading has stopped.
        self.0.update(|state| (!state.is_stopped()).then(|| state.fail(error)));
    }
}

fn guarded<F: Future>(hub: &Arc<Hub>, task: F) -> impl Future<Output = F::Output> + use<F> {
    let guard = PanicGuard(hub.clone());
    async move {
        let _guard = guard;
        task.await
    }
}

impl Consumer {
    /// Sets up a consumer whose checkpoints are kept in `store` under `name`.
    pub fn builder(store: &Store, name: &str, source: impl Source) -> ConsumerBuilder {
        ConsumerBuilder::new(store, name, AnySource::new(source))
    }

    pub(crate) fn spawn(job: Arc<Job>, settings: Monitor) -> Self {
        let (hub, weak) = (&job.hub, Arc::downgrade(&job.hub));
        let watch = job.store.watch(move |splits| {
            weak.upgrade().inspect(|hub| hub.update(|state| state.store_changed(splits)));
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(guarded(hub, listing::run(job.clone())));
        tasks.spawn(guarded(hub, leasing::run(job.clone())));
        tasks.spawn(guarded(hub, leasing::keep_time(job.clone())));
        tasks.spawn(guarded(hub, committing::run(job.clone())));
        tasks.spawn(guarded(hub, monitor::run(job.clone(), settings)));
        let reader = Some(tokio::spawn(guarded(hub, reading::run(job.clone()))));
        Self { job, tasks, reader, reported: false, _watch: watch }
    }

    /// The next batch, or `None` at the end of a [bounded](ConsumerBuilder::stop_at_end) run.
    /// Cancel-safe. After a later nack, call it again to get those records.
    ///
    /// A split's children wait for its acks. A sink that holds acks should use
    /// [`next_event`](Self::next_event), and give them up at [`Event::AcksWanted`].
    ///
    /// # Errors
    /// Only those that trying again can't mend. All that was read before has been handed over, and
    /// all that was acked is committed. Acks that are still held can be used until the close.
    ///
    /// If the source [holds](Event::Held) anything at the end of a bounded run, the first of those
    /// errors comes in place of `None`.
    pub async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            match self.next_event().await? {
                Some(Event::Batch(batch)) => return Ok(Some(batch)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// As [`next`](Self::next), with the news between the batches.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        tokio::task::coop::consume_budget().await;
        let hub = &self.job.hub;
        match hub.wait(Waiter::Application, |state| state.deliver()).await {
            Delivery::Chunk(chunk, receipt) => {
                let permit = Permit { hub: hub.clone(), load: Load::of(&chunk) };
                let (records, ack) = (Records::new(chunk, permit), Ack::new(hub.clone(), receipt));
                Ok(Some(Event::Batch(Batch { records, ack })))
            }
            Delivery::Event(event) => Ok(Some(event)),
            Delivery::Drained(None) => Ok(None),
            Delivery::Drained(Some(held)) => {
                // If this fails, `close` tries again and says so.
                let _ = self.job.blocking(Job::flush).await;
                Err(held)
            }
            Delivery::Failed(error) => {
                // If this fails too, `close` tries again and says so.
                let flush = self.job.blocking(Job::flush);
                if error.kind() != ErrorKind::MonitorLimit {
                    let _ = flush.await;
                }
                self.reported = true;
                Err(error)
            }
        }
    }

    /// A handle for other tasks to commit, reset and inspect through.
    pub fn handle(&self) -> Handle {
        Handle::new(&self.job)
    }

    /// See [`Handle::commit`].
    pub fn commit<I: IntoIterator<Item: Into<Ack>>>(
        &self,
        acks: I,
        state: Commit,
    ) -> impl Future<Output = Result<()>> + Send + 'static + use<I> {
        self.handle().commit(acks, state)
    }

    /// See [`Handle::flush`].
    pub async fn flush(&self) -> Result<()> {
        self.handle().flush().await
    }

    /// Stops reading, commits all that was acked, and lets the source tell its server. It waits 10
    /// seconds at most for the server: the checkpoints are durable either way.
    ///
    /// # Errors
    /// The store can't be written, or an ack was dropped and [`next`](Self::next) has not said so.
    pub async fn close(mut self) -> Result<()> {
        let closed = self.job.blocking(Job::close).await;
        self.tasks.shutdown().await;
        if let Some(reader) = &mut self.reader {
            match tokio::time::timeout(SOURCE_CLOSE, reader).await {
                Ok(Ok(Err(error))) => tracing::warn!("the source did not close cleanly: {error:#}"),
                Err(_) => tracing::warn!("the source did not close in time"),
                Ok(_) => {}
            }
        }
        closed?;
        self.handle().check_dropped_acks().or_else(|e| if self.reported { Ok(()) } else { Err(e) })
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.job.hub.update(|state| state.is_closed())
            && let Err(error) = self.job.close()
        {
            tracing::warn!("the last acks were not committed: {}", error.summary());
        }
        self.reader.take().inspect(JoinHandle::abort);
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("source", &self.job.store.name()).finish_non_exhaustive()
    }
}
