//! The consumer, which delivers a source's records to the application and commits its acks.
//!
//! The `machine` decides, the `driver` gives it threads and time, and the files beside this one are
//! the public handles.

mod batch;
pub(crate) mod blocking;
mod builder;
pub(crate) mod driver;
mod event;
mod handle;
mod health;

pub(crate) mod machine;
mod monitor;
mod records;
#[cfg(test)]
mod sim;
mod telemetry;
mod workers;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

pub use self::batch::{Ack, Batch};
pub use self::blocking::BlockingConsumer;
pub use self::builder::{ConsumerBuilder, OnExpired, Start};
use self::driver::{CallResult, Hub};
pub use self::event::Event;
pub use self::handle::Handle;
#[cfg(feature = "kafka")]
pub(crate) use self::handle::{SERVER_TAKES_RESET, reset_not_taken};
pub use self::health::{Health, HealthState, SplitProgress};
use self::machine::{Call, Delivery, Machine};
pub use self::monitor::Monitor;
pub use self::records::{IntoIter, OwnedRecord, Records};
pub use self::workers::Workers;
use crate::source::{AnySource, Source};
use crate::{Commit, Error, ErrorKind, Result, Store};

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
/// It is also a [`Stream`] of batches, which ends after its first error:
///
/// ```
/// use futures_util::TryStreamExt;
/// # use leftoff::{Consumer, Store, sources::Generator};
///
/// # pollster::block_on(async {
/// # let (store, source) = (Store::in_memory()?, Generator::new());
/// # let mut consumer = Consumer::builder(&store, "numbers", source).stop_at_end(true).start().await?;
/// (&mut consumer).try_for_each(async |batch| Ok(batch.ack())).await?;
/// consumer.close().await
/// # }).unwrap();
/// ```
///
/// Dropping it commits what was acked too, but blocks to do so and can't report a failure.
pub struct Consumer {
    hub: Arc<Hub>,
    /// A flush under way, and the error to return once it is over.
    failing: Option<(CallResult, Error)>,
    /// The application has been told of a dropped ack.
    reported: bool,
    /// The stream has given an error.
    stream_is_over: bool,
}

impl Consumer {
    /// Sets up a consumer whose checkpoints are kept in `store` under `name`.
    pub fn builder(store: &Store, name: &str, source: impl Source) -> ConsumerBuilder {
        ConsumerBuilder::new(store, name, AnySource::new(source))
    }

    fn new(hub: Arc<Hub>) -> Self {
        Self { hub, failing: None, reported: false, stream_is_over: false }
    }

    /// The next batch, or `None` at the end of a [bounded](ConsumerBuilder::stop_at_end) run
    /// or after a [stop](Handle::stop). Cancel-safe. After a later nack, call it again to get those
    /// records.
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
        std::future::poll_fn(|context| self.poll_batch(context)).await
    }

    /// As [`next`](Self::next), with the news between the batches.
    pub async fn next_event(&mut self) -> Result<Option<Event>> {
        std::future::poll_fn(|context| self.poll_event(context)).await
    }

    fn poll_batch(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Batch>>> {
        loop {
            match ready!(self.poll_event(context))? {
                Some(Event::Batch(batch)) => return Poll::Ready(Ok(Some(batch))),
                Some(_) => {}
                None => return Poll::Ready(Ok(None)),
            }
        }
    }

    fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Event>>> {
        // A consumer that always has a batch would otherwise starve its thread's other tasks.
        let budget = ready!(tokio::task::coop::poll_proceed(context));
        let result = loop {
            if let Some((flush, error)) = &mut self.failing {
                // Ignore a failed flush: `close` tries again and reports it. Don't wait for the
                // flush at the monitor's limit, whose cause may be a disk that hangs.
                if error.kind() != ErrorKind::MonitorLimit {
                    let _ = ready!(Pin::new(flush).poll(context));
                }
                self.reported |= error.kind() == ErrorKind::AckDropped;
                break self.failing.take().map_or(Ok(None), |(_, error)| Err(error));
            }
            match ready!(self.hub.poll_delivery(context)) {
                Delivery::Chunk(slice, receipt) => {
                    let records = Records::new(slice, receipt.split.clone(), self.hub.clone());
                    break Ok(Some(Event::Batch(Batch::new(records, receipt))));
                }
                Delivery::Event(event) => break Ok(Some(event)),
                Delivery::Ended(None) => break Ok(None),
                Delivery::Ended(Some(error)) | Delivery::Failed(error) => {
                    self.failing = Some((self.hub.call(Call::Flush), error));
                }
            }
        };
        budget.made_progress();
        Poll::Ready(result)
    }

    /// A handle for other tasks to commit, steer and inspect through.
    pub fn handle(&self) -> Handle {
        Handle { hub: self.hub.clone() }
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
    pub async fn close(self) -> Result<()> {
        let closed = self.hub.call(Call::Close).await;
        self.hub.await_source().await;
        closed?;
        self.handle().check_dropped_acks().or_else(|e| if self.reported { Ok(()) } else { Err(e) })
    }
}

impl Stream for Consumer {
    type Item = Result<Batch>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.stream_is_over {
            return Poll::Ready(None);
        }
        let next = ready!(self.poll_batch(context));
        self.stream_is_over = next.is_err();
        Poll::Ready(next.transpose())
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        if !self.hub.look(Machine::is_closed)
            && let Err(error) = blocking::wait(self.hub.call(Call::Close))
        {
            tracing::warn!("the last acks were not committed: {}", error.summary());
        }
        self.hub.let_go();
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer").field("source", &self.hub.settings.name).finish_non_exhaustive()
    }
}
