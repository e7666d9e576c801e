//! Shared code for the sources whose records are computed from their offsets.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::time::Duration;

use tokio::time::{self, Instant};

use crate::source::{Chunk, Command, Feed, Link, SplitInfo};
use crate::{Checkpoint, Position, Result};

/// How often a source with a rate looks for records that are due.
const TICK: Duration = Duration::from_millis(10);

/// Logs of offsets from 0, which give the same record for the same offset every time.
pub(super) trait Computed {
    /// The most records in one chunk.
    const CHUNK_RECORDS: u64;

    fn identity(&self) -> &[u8];

    /// Says, for an error, how a checkpoint's `identity` differs from this source's.
    fn mismatch(&self, identity: &[u8]) -> String;

    /// The records a second from each split.
    fn pace(&self) -> Option<u64>;

    /// The records in a split's log.
    fn length(&self, split: &str) -> u64;

    /// The offset at which a split finishes, and its children. With `None`, the split stays idle at
    /// the end of its log.
    fn fork(&self, _split: &str) -> Option<(u64, Vec<SplitInfo>)> {
        None
    }

    fn compute(&self, split: &str, offsets: Range<u64>) -> Chunk;

    fn at(&self, offset: u64) -> Checkpoint {
        Checkpoint::new(Position::Offset(offset)).with_identity(self.identity())
    }
}

/// The keys and values in `SCHEME:?key=value&…`.
pub(super) fn settings(url: &str) -> impl Iterator<Item = (&str, &str)> {
    let query = url.split_once(':').map_or("", |(_, rest)| rest).trim_start_matches(['/', '?']);
    let pairs = query.split('&').filter(|pair| !pair.is_empty());
    pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")))
}

struct SplitCursor {
    feed: Feed,
    first: u64,
    next: u64,
    end: u64,
    children: Option<Vec<SplitInfo>>,
    started: Instant,
}

impl SplitCursor {
    /// Starts a feed, or ends it if its checkpoint is not one of ours.
    fn open(logs: &impl Computed, feed: Feed) -> Option<Self> {
        let (identity, position) = (feed.start().identity(), feed.start().position());
        let next = if *position == Position::Beginning { Some(0) } else { position.offset() };
        let length = logs.length(feed.split());
        match next.filter(|_| identity.is_empty() || identity == logs.identity()) {
            None => {
                let how = logs.mismatch(identity);
                feed.replaced(how);
            }
            Some(next) if next > length => {
                feed.beyond_end(Position::Offset(0), Position::Offset(length));
            }
            Some(next) => {
                let (forks_at, children) = logs.fork(feed.split()).unzip();
                let end = forks_at.unwrap_or(length).max(next);
                feed.set_end(end);
                let started = Instant::now();
                return Some(Self { feed, first: next, next, end, children, started });
            }
        }
        None
    }

    /// Sends what is due, and says whether there was any.
    fn send<C: Computed>(&mut self, logs: &C) -> bool {
        let allowed = |rate| (self.started.elapsed().as_secs_f64() * rate as f64) as u64;
        let due = logs.pace().map_or(u64::MAX, |rate| self.first.saturating_add(allowed(rate)));
        let offsets = self.next..due.min(self.end).min(self.next.saturating_add(C::CHUNK_RECORDS));
        if offsets.is_empty() {
            return false;
        }
        self.next = offsets.end;
        self.feed.send_now(logs.compute(self.feed.split(), offsets), logs.at(self.next)).is_ok()
    }
}

pub(super) async fn read(logs: &impl Computed, link: Link) -> Result<()> {
    // Splits take turns. A split at its end keeps its feed in `idle`, as a dropped feed is started
    // again.
    let mut turns = VecDeque::<SplitCursor>::new();
    let mut idle = HashMap::new();
    let mut fruitless_turns = 0;
    loop {
        let nothing_due = fruitless_turns >= turns.len();
        let turn = async {
            if nothing_due {
                time::sleep(TICK).await;
            }
            link.room().await;
        };
        tokio::select! {
            biased;
            command = link.command() => match command {
                Command::Start(feed) => turns.extend(SplitCursor::open(logs, feed)),
                Command::Stop(split) => drop(idle.remove(&split)),
                Command::Close => return Ok(()),
                _ => {}
            },
            () = turn, if !turns.is_empty() => {
                let Some(mut cursor) = turns.pop_front().filter(|c| !c.feed.is_stopped()) else {
                    continue;
                };
                let sent = cursor.send(logs);
                fruitless_turns = if sent || nothing_due { 0 } else { fruitless_turns + 1 };
                if cursor.next < cursor.end {
                    turns.push_back(cursor);
                } else if let Some(children) = cursor.children {
                    cursor.feed.finish(children);
                } else {
                    cursor.feed.caught_up();
                    idle.insert(cursor.feed.split().clone(), cursor.feed);
                }
            }
        }
    }
}
