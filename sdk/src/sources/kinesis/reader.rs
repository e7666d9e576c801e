//! Reading one shard.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use super::client::{Page, Refusal, Seek, Summary, back_off};
use super::cursor::{PageVerdict, ShardCursor};
use super::mark::position_at;
use super::stream::Stream;
use crate::source::{Backlog, Chunk, Feed, Link};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId};

/// The least time between two reads of a shard. The service allows five a second.
pub(super) const PACE: Duration = Duration::from_millis(200);
/// How soon a reader notices a change of retention, or an idle stream that was created again.
const SUMMARY_AGE: Duration = Duration::from_secs(10);
/// How old the summary may be when a new iterator is made, which could belong to a re-created
/// stream. It is not zero, so that shards that start together share one request.
const SUMMARY_AGE_TO_SEEK: Duration = Duration::from_secs(1);
/// In a pause this long the stream could be deleted and created again unnoticed, so the reader then
/// checks a fresh summary.
const LONG_PAUSE: Duration = Duration::from_secs(2);

enum End {
    Finished,
    Expired(Option<Checkpoint>),
    Replaced(String),
}

struct Reader<'a> {
    stream: &'a Stream,
    link: &'a Link,
    feed: &'a Feed,
    cursor: ShardCursor,
    /// The checkpoint that reading began at. Its identity shows whether the stream was created
    /// again.
    origin: Checkpoint,
    iterator: Option<String>,
    /// A record that arrives after this is past the end of a bounded run.
    end_ms: i64,
}

pub(super) async fn read(
    stream: Arc<Stream>,
    turns: Arc<Semaphore>,
    link: Link,
    feed: Feed,
) -> Result<()> {
    match read_to_end(&stream, &turns, &link, &feed).await? {
        End::Finished => feed.finish(Vec::new()),
        End::Expired(earliest) => feed.expired(earliest, None),
        End::Replaced(how) => feed.replaced(how),
    }
    Ok(())
}

async fn read_to_end(stream: &Stream, turns: &Semaphore, link: &Link, feed: &Feed) -> Result<End> {
    let summary = stream.summary(SUMMARY_AGE).await?;
    if let Some(how) = summary.differs_from(feed.start()) {
        return Ok(End::Replaced(how));
    }
    let birth = stream.shards.lock().birth(feed.split(), &summary);
    let Some(cursor) = ShardCursor::new(feed.start(), birth, &summary) else {
        return Ok(End::Replaced("a Kinesis position is after:SEQUENCE.SUBINDEX or a time".into()));
    };
    wait_for_start_time(stream, feed).await;
    let (origin, end_ms) = (cursor.checkpoint(&summary), stream.client.now() + 1000);
    let mut reader = Reader { stream, link, feed, cursor, origin, iterator: None, end_ms };
    let end = reader.run(turns).await?;
    if matches!(end, End::Finished | End::Expired(None)) {
        if !stream.shards.lock().has_children(feed.split()) {
            let summary = stream.relist(link, &reader.origin).await?;
            if let Some(how) = summary.differs_from(&reader.origin) {
                return Ok(End::Replaced(how));
            }
        }
        reader.cursor.mark.inspect(|mark| stream.shards.lock().note_mark(feed.split(), *mark));
    }
    Ok(end)
}

/// A time at or before the first record after `stored`, or `None` if a reader would report an
/// expiry. Where neither can be told, it is `stored` itself.
pub(super) async fn probe(
    stream: &Stream,
    shard: &SplitId,
    stored: &Checkpoint,
) -> Result<Option<Checkpoint>> {
    let (client, summary) = (&stream.client, stream.summary(SUMMARY_AGE).await?);
    let birth = stream.shards.lock().birth(shard, &summary);
    let is_closed = stream.shards.lock().get(shard).is_some_and(|shard| shard.is_closed);
    let cursor = ShardCursor::new(stored, birth, &summary);
    let Some(mut cursor) = cursor.filter(|_| summary.differs_from(stored).is_none()) else {
        return Ok(Some(stored.clone()));
    };
    let (mut iterator, mut throttled) = (None::<String>, 0);
    while !cursor.mark.is_some_and(|mark| mark.holds(client.now(), &summary)) {
        let page = async {
            let from = match &iterator {
                Some(iterator) => iterator.clone(),
                None => client.iterator(shard, cursor.seek(client.now(), &summary)).await?,
            };
            client.page(&from, 2).await
        };
        match page.await {
            Ok(page) => match cursor.judge(&page, is_closed, &summary) {
                PageVerdict::Expired(_) => return Ok(None),
                PageVerdict::Undecided => iterator = page.iterator,
                PageVerdict::Intact | PageVerdict::SeekAgain => break,
            },
            Err(Refusal::Throttled(error)) => back_off(&mut throttled, error).await?,
            Err(Refusal::Unknown(_)) => return Ok(Some(stored.clone())),
            Err(refusal) => return Err(refusal.into()),
        }
        sleep(PACE).await;
    }
    let since = cursor.mark.map(|mark| summary.checkpoint(position_at(mark.since_ms), None));
    Ok(since.or_else(|| Some(stored.clone())))
}

/// The arrival time of the first unread record. If a few pages don't reach that record, the
/// service's own figure for the lag is used.
pub(super) async fn backlog(
    stream: &Stream,
    shard: &SplitId,
    stored: &Checkpoint,
) -> Result<Backlog> {
    let (client, summary) = (&stream.client, stream.summary(SUMMARY_AGE).await?);
    let (birth, hashes) = {
        let shards = stream.shards.lock();
        (shards.birth(shard, &summary), shards.hashes(shard))
    };
    let Some(mut cursor) = ShardCursor::new(stored, birth, &summary) else {
        return Ok(Backlog::default());
    };
    let (mut iterator, mut behind_ms) =
        (client.iterator(shard, cursor.seek(client.now(), &summary)).await?, 0);
    for _ in 0..3 {
        let page = client.page(&iterator, 2).await?;
        if let Some(first) = cursor.unread(&page, hashes.clone()).next() {
            return Ok(Backlog::since_ms(first.record.arrival_ms));
        }
        match page.iterator {
            Some(next) if !page.is_at_tip => (iterator, behind_ms) = (next, page.behind_ms),
            _ => return Ok(Backlog::none()),
        }
        sleep(PACE).await;
    }
    Ok(Backlog::since_ms(client.now().saturating_sub(behind_ms)))
}

/// Waits until a start time has passed, as the service refuses a time in the future.
async fn wait_for_start_time(stream: &Stream, feed: &Feed) {
    let Position::Time(time) = feed.start().position() else { return };
    while let ahead_ms @ 1.. = time.as_millisecond() - stream.client.now() {
        // A bounded run may end only if the start is clearly ahead: within the clock's error, there
        // may be records already.
        if ahead_ms > 2000 {
            feed.caught_up();
        }
        sleep(stream.settings.poll_interval.min(Duration::from_millis(ahead_ms as u64))).await;
    }
}

impl Reader<'_> {
    async fn run(&mut self, turns: &Semaphore) -> Result<End> {
        let (mut throttled, mut read_at) = (0, Instant::now());
        loop {
            // A page is held only with a permit, which bounds memory, and is fetched only once the
            // consumer has room.
            let turn = turns.acquire().await;
            self.link.room().await;
            let had_iterator = self.iterator.is_some();
            let is_unbroken =
                std::mem::replace(&mut read_at, Instant::now()).elapsed() < LONG_PAUSE;
            let age = if had_iterator && is_unbroken { SUMMARY_AGE } else { SUMMARY_AGE_TO_SEEK };
            let summary = self.stream.summary(age).await?;
            if let Some(how) = summary.differs_from(&self.origin) {
                return Ok(End::Replaced(how));
            }
            let pause = match self.fetch(&summary).await {
                Ok(page) => {
                    throttled = 0;
                    let pause = if page.is_at_tip && !self.is_closed() {
                        self.stream.settings.poll_interval
                    } else {
                        PACE
                    };
                    match self.deliver(page, &summary).await? {
                        Some(end) => return Ok(end),
                        None => pause,
                    }
                }
                Err(Refusal::Throttled(error)) => {
                    drop(turn);
                    back_off(&mut throttled, error).await?;
                    continue;
                }
                Err(Refusal::Stale(_)) if had_iterator => {
                    self.iterator = None;
                    PACE
                }
                Err(Refusal::Unknown(_)) if had_iterator => {
                    // The stream may have been created again, so refresh the summary before the
                    // next iterator.
                    self.stream.summary(Duration::ZERO).await?;
                    self.iterator = None;
                    PACE
                }
                Err(Refusal::Unknown(error)) => return self.explain(error).await,
                Err(refusal) => return Err(refusal.into()),
            };
            drop(turn);
            sleep(pause).await;
        }
    }

    fn is_closed(&self) -> bool {
        self.stream.shards.lock().get(self.feed.split()).is_some_and(|shard| shard.is_closed)
    }

    async fn fetch(&mut self, summary: &Summary) -> Result<Page, Refusal> {
        let client = &self.stream.client;
        let iterator = match &self.iterator {
            Some(iterator) => iterator,
            None => {
                let seek = self.cursor.seek(client.now(), summary);
                self.iterator.insert(client.iterator(self.feed.split(), seek).await?)
            }
        };
        client.page(iterator, self.stream.settings.records_per_read).await
    }

    async fn deliver(&mut self, mut page: Page, summary: &Summary) -> Result<Option<End>> {
        self.iterator.clone_from(&page.iterator);
        if page.iterator.is_none() && !page.names_children && !self.is_closed() {
            if let Some(how) =
                self.stream.relist(self.link, &self.origin).await?.differs_from(&self.origin)
            {
                return Ok(Some(End::Replaced(how)));
            }
            // The page had no next iterator. If the shard is still open, a placeholder keeps it
            // from being finished, and the next read gets a new iterator.
            page.iterator = (!self.is_closed()).then(String::new);
            page.is_at_tip = false;
        }
        let is_closed = self.is_closed();
        match self.cursor.judge(&page, is_closed, summary) {
            PageVerdict::Intact => {}
            PageVerdict::Undecided => return Ok(None),
            PageVerdict::SeekAgain => {
                self.iterator = None;
                return Ok(None);
            }
            PageVerdict::Expired(earliest) => return Ok(Some(End::Expired(earliest))),
        }
        let hashes = self.stream.shards.lock().hashes(self.feed.split());
        let mut unread = self.cursor.unread(&page, hashes).peekable();
        if let Some(first) = unread.peek().and_then(|first| self.cursor.pin(first, summary)) {
            self.feed.send(Chunk::new(), first).await?;
        }
        loop {
            // Even with no records, the mark may have moved.
            let chunk = self.cursor.take(&mut unread, summary);
            self.feed.send(chunk, self.cursor.checkpoint(summary)).await?;
            if unread.peek().is_none() {
                break;
            }
        }
        if page.iterator.is_none() {
            return Ok(Some(End::Finished));
        }
        let is_past_end = page.records.last().is_some_and(|last| last.arrival_ms > self.end_ms);
        if !is_closed && (page.is_at_tip || is_past_end) {
            self.feed.caught_up();
        }
        Ok(None)
    }

    /// Finds out why the service has no iterator for our position.
    async fn explain(&mut self, error: Error) -> Result<End> {
        let summary = self.stream.relist(self.link, &self.origin).await?;
        if let Some(how) = summary.differs_from(&self.origin) {
            return Ok(End::Replaced(how));
        }
        if !self.stream.has(self.feed.split()) {
            return Ok(End::Expired(None));
        }
        match self.cursor.seek(self.stream.client.now(), &summary) {
            Seek::Record(_) => {
                Ok(End::Replaced(format!("the shard never had it ({})", error.summary())))
            }
            Seek::Oldest | Seek::Time(_) => {
                Err(Error::new(ErrorKind::Unreachable, error.summary()))
            }
        }
    }
}
