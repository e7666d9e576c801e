//! A source in memory that a test writes to.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;

use tokio::sync::watch;

use super::NewRecord;
use crate::record::is_full;
use crate::source::{Capabilities, Chunk, Feed, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Inherit, Position, Result, SplitId};

/// A source in memory, to test a handler with. A test changes it before a run or during one, and
/// clones are the same source. Each split is a log of offsets from 0.
///
/// ```
/// use leftoff::sources::Scripted;
/// use leftoff::{Consumer, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> leftoff::Result<()> {
/// let source = Scripted::new();
/// source.append("parent", ["a", "b"])?;
/// source.split("parent", ["left", "right"])?;
/// source.append("left", ["c"])?;
///
/// let store = Store::in_memory()?;
/// let builder = Consumer::builder(&store, "test", source.clone());
/// let (mut consumer, mut seen) = (builder.stop_at_end(true).start().await?, Vec::new());
/// while let Some(batch) = consumer.next().await? {
///     batch.iter().for_each(|record| seen.extend_from_slice(record.value().unwrap()));
///     batch.ack();
/// }
/// assert_eq!(seen, b"abc");
/// consumer.close().await
/// # }
/// ```
#[derive(Clone, Default)]
pub struct Scripted(watch::Sender<Script>);

#[derive(Default)]
struct Script {
    logs: BTreeMap<SplitId, Log>,
    failure: Option<Error>,
}

#[derive(Default)]
struct Log {
    parents: Vec<SplitId>,
    /// The offset of the first of `records`.
    first: u64,
    records: VecDeque<NewRecord>,
    is_finished: bool,
}

impl Scripted {
    /// A source with no splits.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds records to a split, and the split itself if it is new.
    ///
    /// # Errors
    /// [`ErrorKind::NotActive`] if the split is finished.
    pub fn append(
        &self,
        split: impl Into<SplitId>,
        records: impl IntoIterator<Item = impl Into<NewRecord>>,
    ) -> Result<()> {
        let (split, records) = (split.into(), Vec::from_iter(records.into_iter().map(Into::into)));
        self.change(|script| {
            script.logs.entry(split.clone()).or_default();
            script.open_log(&split).map(|log| log.records.extend(records))
        })
    }

    /// Ends a split: it gets no more records.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such split, and [`ErrorKind::NotActive`] if it is
    /// finished already.
    pub fn finish(&self, split: impl Into<SplitId>) -> Result<()> {
        self.succeed(vec![split.into()], Vec::new())
    }

    /// Finishes a split, and adds empty children, which are read once all of it is acked.
    ///
    /// # Errors
    /// As [`finish`](Self::finish), and [`ErrorKind::InvalidInput`] if a child exists already.
    pub fn split(
        &self,
        parent: impl Into<SplitId>,
        children: impl IntoIterator<Item = impl Into<SplitId>>,
    ) -> Result<()> {
        self.succeed(vec![parent.into()], children.into_iter().map(Into::into).collect())
    }

    /// Finishes splits, and adds an empty child, which is read once all of them are acked.
    ///
    /// # Errors
    /// As [`split`](Self::split).
    pub fn merge(
        &self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        child: impl Into<SplitId>,
    ) -> Result<()> {
        self.succeed(parents.into_iter().map(Into::into).collect(), vec![child.into()])
    }

    /// Drops a split's records below an offset, as retention does. `u64::MAX` drops all so far. A
    /// running consumer still delivers those that it has fetched.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such split.
    pub fn expire(&self, split: impl Into<SplitId>, below: u64) -> Result<()> {
        let split = split.into();
        self.change(|script| {
            let log = script.logs.get_mut(&split).ok_or_else(|| no_split(&split))?;
            let count = below.clamp(log.first, log.end()) - log.first;
            log.records.drain(..count as usize);
            log.first += count;
            Ok(())
        })
    }

    /// Fails all listing and reading with `error`, until [`recover`](Self::recover). One that
    /// [is transient](ErrorKind::is_transient) is an outage, and any other stops the consumer.
    pub fn fail(&self, error: Error) {
        self.0.send_modify(|script| script.failure = Some(error));
    }

    /// Ends a [failure](Self::fail).
    pub fn recover(&self) {
        self.0.send_modify(|script| script.failure = None);
    }

    fn change(&self, change: impl FnOnce(&mut Script) -> Result<()>) -> Result<()> {
        let mut result = Ok(());
        self.0.send_modify(|script| result = change(script));
        result
    }

    fn succeed(&self, parents: Vec<SplitId>, children: Vec<SplitId>) -> Result<()> {
        self.change(|script| {
            parents.iter().try_for_each(|parent| script.open_log(parent).map(drop))?;
            if let Some(child) = children.iter().find(|child| script.logs.contains_key(*child)) {
                return Err(Error::invalid(format!("the child {child:?} exists already")));
            }
            let ended = script.logs.iter_mut().filter(|(id, _)| parents.contains(id));
            ended.for_each(|(_, log)| log.is_finished = true);
            let new = |id| (id, Log { parents: parents.clone(), ..Log::default() });
            script.logs.extend(children.into_iter().map(new));
            Ok(())
        })
    }

    async fn read_feed(self, feed: Feed, link: Link) -> Result<()> {
        let mut changes = self.0.subscribe();
        let (mut next, goal) = {
            let script = changes.borrow();
            let log = script.log(feed.split())?;
            let next = match feed.start().position() {
                Position::Beginning => log.first,
                Position::Offset(offset) => *offset,
                other => return Err(Error::invalid(format!("{other} is no offset"))),
            };
            (next, log.end())
        };
        loop {
            link.room().await;
            let (first, end, chunk, family) = {
                let script = changes.borrow_and_update();
                let log = script.log(feed.split())?;
                let is_last = log.is_finished && next == log.end();
                let stop = if log.is_finished || next >= goal { u64::MAX } else { goal };
                (log.first, log.end(), log.chunk(next, stop), is_last.then(|| script.splits()))
            };
            let (earliest, latest) = (Position::Offset(first), Position::Offset(end));
            feed.set_end(end);
            if next < first {
                feed.expired(Some(earliest.into()), Some(latest));
                return Ok(());
            } else if next > end {
                feed.beyond_end(earliest, latest);
                return Ok(());
            } else if let Some(family) = family {
                // Name every split, as a child's other parents must be named with it, and their
                // parents in turn.
                feed.finish(family);
                return Ok(());
            }
            if next >= goal && !changes.borrow().log(feed.split())?.is_finished {
                feed.caught_up();
            }
            if chunk.is_empty() {
                // This task holds a sender too, so the channel is never closed.
                let _ = changes.changed().await;
            } else {
                next += chunk.len() as u64;
                feed.send(chunk, Position::Offset(next)).await?;
            }
        }
    }

    /// Has each new split listed at once, until there is a failure.
    async fn watch(&self, link: &Link) -> Error {
        let (mut changes, mut listed) = (self.0.subscribe(), 0);
        loop {
            let (count, failure) = {
                let script = changes.borrow_and_update();
                (script.logs.len(), script.failure.clone())
            };
            if let Some(failure) = failure {
                return failure;
            }
            if std::mem::replace(&mut listed, count) != count && !link.is_bounded() {
                link.relist();
            }
            let _ = changes.changed().await;
        }
    }
}

impl Script {
    fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    fn log(&self, split: &SplitId) -> Result<&Log> {
        self.check()?;
        self.logs.get(split).ok_or_else(|| no_split(split))
    }

    fn open_log(&mut self, split: &SplitId) -> Result<&mut Log> {
        match self.logs.get_mut(split).ok_or_else(|| no_split(split))? {
            Log { is_finished: true, .. } => {
                Err(Error::new(ErrorKind::NotActive, format!("{split:?} is finished"))
                    .with_split(split))
            }
            log => Ok(log),
        }
    }

    fn splits(&self) -> Vec<SplitInfo> {
        let info = |(id, log): (&SplitId, &Log)| {
            SplitInfo::new(id).child_of(&log.parents, Inherit::Fresh).starts_at(Position::Offset(0))
        };
        self.logs.iter().map(info).collect()
    }
}

impl Log {
    fn end(&self) -> u64 {
        self.first + self.records.len() as u64
    }

    /// The first of the records from `next` to `stop`, or none if `next` is not in the log.
    fn chunk(&self, next: u64, stop: u64) -> Chunk {
        let mut chunk = Chunk::new();
        if (self.first..self.end()).contains(&next) {
            let records = (next..stop).zip(self.records.range((next - self.first) as usize..));
            for (offset, record) in records {
                record.push_to(&mut chunk, Position::Offset(offset), Position::Offset(offset + 1));
                if is_full(&chunk) {
                    break;
                }
            }
        }
        chunk
    }

    fn locate(&self, target: &Target) -> Result<u64> {
        match target {
            Target::Earliest => Ok(self.first),
            Target::Latest => Ok(self.end()),
            Target::Time(time) => {
                let before =
                    self.records.iter().take_while(|record| record.timestamp < Some(*time));
                Ok(self.first + before.count() as u64)
            }
            _ => Err(Error::new(ErrorKind::Unsupported, "a scripted source has no groups")),
        }
    }
}

fn no_split(split: &SplitId) -> Error {
    Error::new(ErrorKind::NotFound, format!("the scripted source has no split {split:?}"))
        .with_split(split)
}

impl Source for Scripted {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new().fixed_positions()
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        let script = self.0.borrow();
        script.check().map(|()| script.splits())
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let script = self.0.borrow();
        script.check()?;
        let locate = |log: &Log| log.locate(&at).map(|offset| Position::Offset(offset).into());
        splits.iter().map(|split| script.logs.get(split).map(locate).transpose()).collect()
    }

    async fn read(&self, link: Link) -> Result<()> {
        tokio::select! {
            biased;
            served = link.serve(|feed| self.clone().read_feed(feed, link.clone())) => served,
            failure = self.watch(&link) => Err(failure),
        }
    }
}

impl fmt::Debug for Scripted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scripted").field("splits", &self.0.borrow().logs.keys()).finish()
    }
}
