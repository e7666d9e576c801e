//! The consumer for programs with no async runtime.

use crate::{Ack, Batch, Commit, Consumer, ConsumerBuilder, Event, Handle, Plan, Reset, Result};

/// Blocks the thread on `future`, outside tokio's cooperative budget: if the caller is a tokio
/// task, a spent budget would never be renewed.
pub(crate) fn wait<T>(future: impl Future<Output = T>) -> T {
    pollster::block_on(tokio::task::coop::unconstrained(future))
}

/// A [`Consumer`] whose calls block, from [`ConsumerBuilder::start_blocking`]. It is an iterator
/// over batches, which ends after its first error.
///
/// ```
/// use leftoff::sources::Generator;
/// use leftoff::{Consumer, Store};
///
/// let (store, source) = (Store::in_memory()?, Generator::new().splits(2).records(10));
/// let mut consumer = Consumer::builder(&store, "numbers", source).stop_at_end(true).start_blocking()?;
/// for batch in &mut consumer {
///     let batch = batch?;
///     batch.iter().for_each(|record| println!("{record:?}"));
///     batch.ack();
/// }
/// consumer.close()?;
/// # Ok::<(), leftoff::Error>(())
/// ```
#[derive(Debug)]
pub struct BlockingConsumer(Consumer);

impl BlockingConsumer {
    pub(super) fn start(builder: ConsumerBuilder) -> Result<Self> {
        wait(builder.start()).map(Self)
    }

    /// See [`Consumer::next_event`].
    pub fn next_event(&mut self) -> Result<Option<Event>> {
        wait(self.0.next_event())
    }

    /// See [`Consumer::handle`].
    pub fn handle(&self) -> Handle {
        self.0.handle()
    }

    /// See [`Handle::commit`].
    pub fn commit(&self, acks: impl IntoIterator<Item: Into<Ack>>, state: Commit) -> Result<()> {
        wait(self.0.commit(acks, state))
    }

    /// See [`Handle::flush`].
    pub fn flush(&self) -> Result<()> {
        wait(self.0.flush())
    }

    /// See [`Handle::reset`].
    pub fn reset(&self, reset: Reset) -> Result<Plan> {
        wait(self.handle().reset(reset))
    }

    /// See [`Consumer::close`].
    pub fn close(self) -> Result<()> {
        wait(self.0.close())
    }
}

impl Iterator for BlockingConsumer {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Result<Batch>> {
        wait(futures_util::StreamExt::next(&mut self.0))
    }
}
