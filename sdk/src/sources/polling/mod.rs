//! A source that is made from one polling function.

mod offsets;
mod page;
mod tokens;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

pub use self::page::Page;
use super::NewRecord;
use crate::record::is_full;
use crate::source::{Capabilities, Chunk, Feed, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId};

/// What one call of the function came to.
struct Polled {
    /// The records that are new, each with its position and the one after it.
    records: Vec<(Position, Position, NewRecord)>,
    next: Position,
    is_caught_up: bool,
    notice: Option<&'static str>,
}

type Stepping = Pin<Box<dyn Future<Output = Result<Polled>> + Send>>;

/// A REST API, a table or the like, read by calling one function for each [`Page`]. It has one
/// split, named [`Polling::SPLIT`].
///
/// The function is called again at once while there may be more, and after the
/// [interval](Self::interval) once it has caught up. A bounded run ends there. After an error that
/// [is transient](ErrorKind::is_transient), such as [`ErrorKind::Unreachable`], it is called again
/// with back-off, and any other stops the consumer. It runs on the consumer's runtime and may be
/// cancelled, so give its requests a time-out, and move blocking work to `spawn_blocking`.
///
/// It can start at the earliest or be reset to a position, but can't find its end or a time.
///
/// ```
/// use leftoff::sources::{Page, Polling};
/// use leftoff::{Consumer, Store};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> leftoff::Result<()> {
/// let source = Polling::offsets(|from| async move {
///     // SELECT id, name FROM fruit WHERE id >= :from ORDER BY id LIMIT 2
///     let rows = [(1, "apple"), (2, "pear"), (5, "plum")];
///     let mut page = Page::new();
///     for (id, name) in rows.into_iter().filter(|(id, _)| *id >= from).take(2) {
///         page.push_at(id, name);
///     }
///     Ok(page)
/// });
///
/// let store = Store::in_memory()?;
/// let mut consumer = Consumer::builder(&store, "fruit", source).stop_at_end(true).start().await?;
/// let mut count = 0;
/// while let Some(batch) = consumer.next().await? {
///     count += batch.len();
///     batch.ack();
/// }
/// assert_eq!(count, 3);
/// consumer.close().await
/// # }
/// ```
#[derive(Clone)]
#[must_use]
pub struct Polling {
    step: Arc<dyn Fn(Position) -> Stepping + Send + Sync>,
    has_offsets: bool,
    interval: Duration,
}

impl Polling {
    /// The name of its split.
    pub const SPLIT: &str = "0";

    /// For records that have rising numbers, such as a table's ids. `poll` is given the first
    /// offset that it may return, which is 0 at first. An empty page means that it has caught up.
    ///
    /// A record that turns up later below an offset that was read is never seen. So numbers must
    /// become visible in their order, which those of concurrent transactions may not.
    ///
    /// A page whose offsets don't rise from the one given stops the consumer with
    /// [`ErrorKind::InvalidInput`].
    pub fn offsets<F>(poll: impl Fn(u64) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Page<u64>>> + Send + 'static,
    {
        Self::with(true, move |at| {
            let asked = offsets::parse(&at).map(|from| (from, poll(from)));
            Box::pin(async move {
                let (from, page) = asked?;
                offsets::step(from, page.await?)
            })
        })
    }

    /// For pages that each give the token of the next. `poll` is given a token, or `None` for the
    /// first page. A page that names no [next one](Page::more_at) is the last so far, and is asked
    /// for again until it does.
    ///
    /// Within a page, a checkpoint holds its token, and the count and hash of the records before
    /// it. Those are passed over when the page is read again. If their keys or values have changed,
    /// the whole page is delivered again, with a notice, so nothing is lost.
    ///
    /// A token of over 60 KiB stops the consumer with [`ErrorKind::InvalidInput`].
    ///
    /// ```
    /// use leftoff::sources::{Page, Polling};
    ///
    /// # struct Answer { events: Vec<String>, next_page: Option<String> }
    /// # async fn get_events(_: Option<String>) -> leftoff::Result<Answer> {
    /// #     Ok(Answer { events: Vec::new(), next_page: None })
    /// # }
    /// let source = Polling::tokens(|token| async move {
    ///     let answer = get_events(token).await?;
    ///     let mut page = Page::new();
    ///     answer.events.into_iter().for_each(|event| page.push(event));
    ///     if let Some(token) = answer.next_page {
    ///         page.more_at(token);
    ///     }
    ///     Ok(page)
    /// });
    /// ```
    pub fn tokens<F>(poll: impl Fn(Option<String>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Page<String>>> + Send + 'static,
    {
        Self::with(false, move |at| {
            let asked = tokens::PagePlace::parse(&at).map(|from| (poll(from.token.clone()), from));
            Box::pin(async move {
                let (page, from) = asked?;
                tokens::step(&from, page.await?)
            })
        })
    }

    fn with(
        has_offsets: bool,
        step: impl Fn(Position) -> Stepping + Send + Sync + 'static,
    ) -> Self {
        Self { step: Arc::new(step), has_offsets, interval: Duration::from_secs(1) }
    }

    /// Sets the pause after it has caught up. The default is one second.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    async fn read_feed(self, feed: Feed, link: Link) -> Result<()> {
        let mut at = feed.start().position().clone();
        loop {
            link.room().await;
            let Polled { records, next, is_caught_up, notice } = (self.step)(at.clone()).await?;
            notice.into_iter().for_each(|notice| link.notice(notice));
            let mut chunk = Chunk::new();
            for (position, after, record) in records {
                if is_full(&chunk) {
                    feed.send(std::mem::take(&mut chunk), position.clone()).await?;
                }
                record.push_to(&mut chunk, position, after);
            }
            if !chunk.is_empty() || next != at {
                feed.send(chunk, next.clone()).await?;
            }
            at = next;
            if is_caught_up {
                feed.caught_up();
                tokio::time::sleep(self.interval).await;
            }
            // A function that never waits would otherwise keep this task from being cancelled.
            tokio::task::yield_now().await;
        }
    }
}

impl Source for Polling {
    fn capabilities(&self) -> Capabilities {
        // With tokens, a record's position depends on where the server cuts its pages.
        if self.has_offsets { Capabilities::new().fixed_positions() } else { Capabilities::new() }
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        Ok(vec![SplitInfo::new(Self::SPLIT)])
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        if at != Target::Earliest {
            let message = "a polling source can find only its earliest position";
            return Err(Error::new(ErrorKind::Unsupported, message).with_hint("give a position"));
        }
        let first = if self.has_offsets { Position::Offset(0) } else { Position::Beginning };
        Ok(splits
            .iter()
            .map(|split| (*split == Self::SPLIT).then(|| first.clone().into()))
            .collect())
    }

    async fn read(&self, link: Link) -> Result<()> {
        link.serve(|feed| self.clone().read_feed(feed, link.clone())).await
    }
}

impl fmt::Debug for Polling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Polling").field("interval", &self.interval).finish_non_exhaustive()
    }
}

/// The error for a checkpoint that another kind of source, or an operator, has left.
fn foreign(at: &Position, kind: &str) -> Error {
    Error::invalid(format!("the polling source is at {at}, which is no {kind}"))
        .with_split(Polling::SPLIT)
        .with_position(at.clone())
        .with_remedy(crate::Remedy::UseAnotherName)
        .with_remedy(crate::Remedy::reset(Polling::SPLIT, crate::ResetTo::Earliest))
}
