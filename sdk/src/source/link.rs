//! A reading source's line to the consumer.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use super::port::{LinkInput, Order, Port};
use super::{Feed, SplitInfo};
use crate::{Checkpoint, Error, Result, SplitId, errors};

/// What the consumer asks of a source. Commands never wait behind records.
#[derive(Debug)]
#[non_exhaustive]
pub enum Command {
    /// Read this feed. It replaces any earlier one for its split.
    Start(Feed),
    /// This split's feed has stopped: drop it.
    Stop(SplitId),
    /// These checkpoints are durable, so the server may be told. A split's first comes before its
    /// feed starts. Only for sources that [want it](super::Capabilities::wants_durable).
    Durable(Vec<(SplitId, Checkpoint)>),
    /// A [revoked](Link::revoked) split has been committed, or its deadline has passed.
    Released(SplitId),
    /// Return from `read`. The last [`Durable`](Self::Durable) has come before this.
    Close,
}

/// A source's line to the consumer for one call of [`read`](super::Source::read). Cheap to clone,
/// and usable from a plain thread: only the `async` methods need a runtime.
#[derive(Clone)]
pub struct Link {
    port: Arc<dyn Port>,
    run: u64,
}

impl Link {
    pub(crate) fn new(port: Arc<dyn Port>, run: u64) -> Self {
        Self { port, run }
    }

    /// Waits for the next command. Cancel-safe.
    pub async fn command(&self) -> Command {
        self.port.wait_for(|| self.try_command()).await
    }

    /// The next command, if there is one.
    pub fn try_command(&self) -> Option<Command> {
        self.port.take_order(self.run).map(|order| self.command_from(order))
    }

    fn command_from(&self, order: Order) -> Command {
        match order {
            Order::Start(id, start) => Command::Start(Feed::new(self.port.clone(), id, start)),
            Order::Stop(split) => Command::Stop(split),
            Order::Durable(checkpoints) => Command::Durable(checkpoints),
            Order::Released(split) => Command::Released(split),
            Order::Close => Command::Close,
        }
    }

    /// Whether the consumer has room for more records.
    pub fn has_room(&self) -> bool {
        self.port.has_room()
    }

    /// Waits until the consumer has room. Select on it together with [`command`](Self::command).
    pub async fn room(&self) {
        self.port.wait_for(|| self.has_room().then_some(())).await;
    }

    /// Blocks the thread until there is a command, or `timeout` is over.
    pub fn block_for_command(&self, timeout: Duration) {
        self.block(false, timeout);
    }

    /// Blocks the thread until there is room or a command, or `timeout` is over.
    pub fn block_for_room(&self, timeout: Duration) {
        self.block(true, timeout);
    }

    fn block(&self, for_room: bool, timeout: Duration) {
        let deadline = Instant::now() + timeout.min(Duration::from_secs(3600));
        self.port.block(self.run, for_room, deadline);
    }

    /// Runs `read_feed` in a task of its own for each feed, until the consumer closes. A feed's
    /// task is cancelled when the feed stops, and started again after a transient error.
    ///
    /// `read_feed` must end its feed before it returns `Ok`.
    pub async fn serve<F>(&self, read_feed: impl FnMut(Feed) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.serve_with(read_feed, drop).await
    }

    /// As [`serve`](Self::serve), and gives each [`Command::Durable`] to `on_durable`.
    pub async fn serve_with<F>(
        &self,
        mut read_feed: impl FnMut(Feed) -> F,
        mut on_durable: impl FnMut(Vec<(SplitId, Checkpoint)>),
    ) -> Result<()>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (mut tasks, mut running) = (JoinSet::new(), HashMap::new());
        loop {
            tokio::select! {
                command = self.command() => match command {
                    Command::Start(mut feed) => {
                        // The task's result, rather than the drop, says how the feed ended.
                        let twin = feed.twin();
                        let (split, reading) = (feed.split().clone(), read_feed(feed));
                        let task = tasks.spawn(async move {
                            let unended = || Error::invalid("the source left a feed without ending it");
                            twin.fail(reading.await.err().unwrap_or_else(unended));
                        });
                        running.insert(split, task).inspect(|earlier| earlier.abort());
                    }
                    Command::Stop(split) => drop(running.remove(&split).inspect(|task| task.abort())),
                    Command::Durable(checkpoints) => on_durable(checkpoints),
                    Command::Released(_) => {}
                    Command::Close => return Ok(()),
                },
                Some(ended) = tasks.join_next() => {
                    if let Some(panic) = ended.err().filter(|error| error.is_panic()) {
                        return Err(errors::died("the source", panic));
                    }
                    if running.len() > 2 * tasks.len() {
                        running.retain(|_, task| !task.is_finished());
                    }
                }
            }
        }
    }

    fn tell(&self, input: LinkInput) {
        self.port.take_from_link(self.run, input);
    }

    /// Whether the consumer stops at the ends that it first sees. See [`Feed::caught_up`].
    pub fn is_bounded(&self) -> bool {
        self.port.is_bounded()
    }

    /// The [id of the store](crate::Store::id), to mark what the server is told.
    pub fn store_id(&self) -> &str {
        self.port.store_id()
    }

    /// The name that the store keeps this source under.
    pub fn source_name(&self) -> String {
        self.port.source_name().to_owned()
    }

    /// Names new splits without waiting for the next listing. Parents must be known or among them.
    pub fn discovered(&self, splits: Vec<SplitInfo>) {
        self.tell(LinkInput::Discovered(splits));
    }

    /// Asks for a listing now.
    pub fn relist(&self) {
        self.tell(LinkInput::Relist);
    }

    /// Says that the server has given us these splits, each with the server's checkpoint if that
    /// must win over the store's. Call it at the end of every rebalance, even with no splits: a
    /// bounded run waits for it.
    pub fn assigned(&self, splits: impl IntoIterator<Item = (SplitId, Option<Checkpoint>)>) {
        self.tell(LinkInput::Assigned(splits.into_iter().collect()));
    }

    /// Says that the server wants these splits back. Their feeds stop, and each is answered with
    /// [`Command::Released`], whether or not the application is asking for batches.
    pub fn revoked(&self, splits: &[SplitId]) {
        self.tell(LinkInput::Revoked(splits.to_vec()));
    }

    /// Says that the server has taken these splits away. What was sent is still handed over.
    pub fn lost(&self, splits: &[SplitId]) {
        self.tell(LinkInput::Lost(splits.to_vec()));
    }

    /// Says that the server has taken these [durable](Command::Durable) checkpoints. Where it
    /// assigns splits, a [reset](crate::Handle::reset) waits for this.
    pub fn confirmed<'a>(&self, checkpoints: impl IntoIterator<Item = (SplitId, &'a Checkpoint)>) {
        let resets = Vec::from_iter(checkpoints.into_iter().map(|(id, at)| (id, at.resets())));
        self.tell(LinkInput::Confirmed(resets));
    }

    /// Asks for a commit as soon as all that was sent is acked, as the server will send no more
    /// until it hears. An application that holds acks gets [`Event::AcksWanted`](crate::Event::AcksWanted).
    pub fn commit_soon(&self) {
        self.tell(LinkInput::CommitSoon);
    }

    /// Says that the source is out of reach and is trying again by itself.
    pub fn unreachable(&self, cause: Error) {
        self.tell(LinkInput::Unreachable(cause));
    }

    /// Says that the source is in reach again. Sending a chunk says so too.
    pub fn reachable(&self) {
        self.tell(LinkInput::Reachable);
    }

    /// Reports everything that the source can't read further at present, such as a damaged file,
    /// while its other splits go on. Each call replaces the last list. An error may name a split,
    /// and should give the way out.
    ///
    /// Each error whose message was not in the last list raises [`Event::Held`](crate::Event::Held). A bounded run
    /// reads all else, and then ends with the first error of the list. So call this before the
    /// [`caught_up`](Feed::caught_up) of a held split, and if there may be no feed to hold the run
    /// open, declare [`reports_holds`](super::Capabilities::reports_holds).
    pub fn holding(&self, errors: Vec<Error>) {
        self.tell(LinkInput::Holding(errors));
    }

    /// Tells the application something that a person may want to know.
    pub fn notice(&self, message: impl Into<String>) {
        self.tell(LinkInput::Notice(message.into()));
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
