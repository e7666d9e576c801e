//! A source that the test itself drives, so that it decides every interleaving.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leftoff::source::{Capabilities, Chunk, Command, Feed, Known, Link, SplitInfo, Target};
use leftoff::{
    Batch, Checkpoint, Consumer, ConsumerBuilder, Error, Event, HistoryEntry, Position, Result,
    Source, SplitId, Store,
};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

type Run = (Link, oneshot::Sender<Result<()>>);

#[derive(Clone)]
pub struct Puppet {
    pub capabilities: Capabilities,
    /// What `list` answers.
    pub splits: Arc<Mutex<Result<Vec<SplitInfo>>>>,
    /// What the last `list` was given.
    pub known: Arc<Mutex<Known>>,
    runs: mpsc::UnboundedSender<Run>,
}

impl Source for Puppet {
    fn capabilities(&self) -> Capabilities {
        self.capabilities.clone()
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        *self.known.lock() = known.clone();
        self.splits.lock().clone()
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let offset = if at == Target::Latest { 1000 } else { 0 };
        Ok(vec![Some(Position::Offset(offset).into()); splits.len()])
    }

    async fn read(&self, link: Link) -> Result<()> {
        let (end, ended) = oneshot::channel();
        self.runs.send((link, end)).unwrap();
        ended.await.unwrap_or(Ok(()))
    }
}

pub struct Stage {
    pub store: Store,
    pub puppet: Puppet,
    runs: mpsc::UnboundedReceiver<Run>,
    run: Option<Run>,
    _dir: Option<tempfile::TempDir>,
}

/// Fails the test instead of hanging it.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("it never happened")
}

pub async fn until(mut holds: impl FnMut() -> bool) {
    let poll = async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    soon(poll).await;
}

impl Stage {
    pub fn new(splits: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let stage = Self::on(Store::open_or_create(&dir).unwrap(), splits);
        Self { _dir: Some(dir), ..stage }
    }

    pub fn on(store: Store, splits: &[&str]) -> Self {
        let (sender, runs) = mpsc::unbounded_channel();
        let splits = Arc::new(Mutex::new(Ok(splits.iter().copied().map(SplitInfo::new).collect())));
        let puppet = Puppet {
            capabilities: Capabilities::new(),
            splits,
            known: Arc::default(),
            runs: sender,
        };
        Self { store, puppet, runs, run: None, _dir: None }
    }

    /// Nothing is committed on a timer unless a test asks for that.
    pub fn builder(&self) -> ConsumerBuilder {
        Consumer::builder(&self.store, "s", self.puppet.clone()).commit_interval(Duration::MAX)
    }

    /// Starts a consumer, and returns the feeds of its first `N` splits by name.
    pub async fn start<const N: usize>(
        &mut self,
        builder: ConsumerBuilder,
    ) -> (Consumer, [Feed; N]) {
        let consumer = builder.start().await.unwrap();
        self.await_run().await;
        (consumer, self.feeds().await)
    }

    pub async fn await_run(&mut self) {
        self.run = soon(self.runs.recv()).await;
    }

    pub fn fail_run(&mut self, error: Error) {
        self.run.take().unwrap().1.send(Err(error)).unwrap();
    }

    pub fn link(&self) -> &Link {
        &self.run.as_ref().unwrap().0
    }

    pub async fn feeds<const N: usize>(&self) -> [Feed; N] {
        let mut feeds = Vec::new();
        while feeds.len() < N {
            if let Command::Start(feed) = soon(self.link().command()).await {
                feeds.push(feed);
            }
        }
        feeds.sort_by_key(|feed| feed.split().clone());
        feeds.try_into().unwrap()
    }

    pub async fn close(&mut self, consumer: Consumer) -> Result<()> {
        let (link, end) = self.run.take().unwrap();
        let obey = async {
            while !matches!(link.command().await, Command::Close) {}
            drop(end);
        };
        soon(async { tokio::join!(consumer.close(), obey).0 }).await
    }

    /// Has the source list these, and waits until the store has taken that listing.
    pub async fn list(&self, splits: impl IntoIterator<Item = SplitInfo>) {
        *self.puppet.splits.lock() = Ok(splits.into_iter().collect());
        // A listing begins only once the one before it is recorded.
        for _ in 0..2 {
            *self.puppet.known.lock() = Known::default().with_dropped(u64::MAX);
            self.link().relist();
            until(|| self.puppet.known.lock().dropped() != u64::MAX).await;
        }
    }

    pub fn stored(&self, split: &str) -> Option<u64> {
        self.store.source("s").unwrap().find(split).unwrap()?.position()?.offset()
    }

    pub fn history(&self) -> Vec<(HistoryEntry, u64, u64)> {
        let snapshot = self.store.snapshot().unwrap();
        let with_offsets = |entry: Result<HistoryEntry>| {
            let entry = entry.unwrap();
            let change = snapshot.changes(&entry).next().unwrap().unwrap();
            let offset = |split: Option<&leftoff::Split>| split?.position()?.offset();
            (entry, offset(change.before()).unwrap(), offset(change.after()).unwrap())
        };
        snapshot.history().map(with_offsets).collect()
    }
}

pub fn send(feed: &Feed, offsets: Range<u64>) {
    let mut chunk = Chunk::new();
    for offset in offsets.clone() {
        chunk.push(Position::Offset(offset), Position::Offset(offset + 1), Some(b"value"));
    }
    feed.send_now(chunk, Position::Offset(offsets.end)).unwrap();
}

pub fn starts_at(feed: &Feed) -> u64 {
    feed.start().position().offset().unwrap()
}

pub async fn batch(consumer: &mut Consumer) -> Batch {
    soon(consumer.next()).await.unwrap().unwrap()
}

/// Sends one chunk, and takes it as a batch.
pub async fn relay(consumer: &mut Consumer, feed: &Feed, offsets: Range<u64>) -> Batch {
    send(feed, offsets);
    batch(consumer).await
}

/// The next event that is not an assignment.
pub async fn event(consumer: &mut Consumer) -> Event {
    loop {
        match soon(consumer.next_event()).await.unwrap().unwrap() {
            Event::Assigned { .. } => {}
            event => return event,
        }
    }
}

pub fn offsets(batch: &Batch) -> Vec<u64> {
    batch.iter().map(|record| record.position().offset().unwrap()).collect()
}
