//! What a [`Feed`](super::Feed) and a [`Link`](super::Link) need of the consumer, and what they
//! tell it.

use std::time::{Duration, Instant};

use tokio::sync::Notify;

use super::{Chunk, SplitInfo};
use crate::record::Slice;
use crate::{Checkpoint, Error, ErrorKind, Next, Position, Result, SplitId, threads};

/// The consumer, as a source reaches it. A *run* is one call of the source's `read`.
pub(crate) trait Port: Send + Sync {
    fn is_bounded(&self) -> bool;
    fn store_id(&self) -> &str;
    fn source_name(&self) -> &str;

    fn has_room(&self) -> bool;
    fn is_feeding(&self, feed: &FeedId) -> bool;
    fn take_order(&self, run: u64) -> Option<Order>;
    /// Is notified when `has_room`, `is_feeding` or `take_order` may give another answer.
    fn changes(&self) -> &Notify;
    /// Blocks the thread until the run has an order, or there is room if it waits `for_room`.
    fn block(&self, run: u64, for_room: bool, deadline: Instant);

    /// Counts a chunk's memory against the consumer's bound.
    fn slice(&self, chunk: Chunk) -> Slice;
    fn take_from_feed(&self, feed: FeedId, input: FeedInput) -> Result<()>;
    fn take_from_link(&self, run: u64, input: LinkInput);
}

impl dyn Port {
    pub async fn wait_for<T>(&self, ready: impl FnMut() -> Option<T>) -> T {
        // A source that always finds room would otherwise starve its thread's other tasks.
        tokio::task::coop::consume_budget().await;
        threads::until(self.changes(), ready).await
    }
}

#[derive(Clone, Debug)]
pub(crate) struct FeedId {
    pub split: SplitId,
    pub number: u64,
}

/// A [`Command`](super::Command) that has yet to be taken.
pub(crate) enum Order {
    Start(FeedId, Checkpoint),
    Stop(SplitId),
    Durable(Vec<(SplitId, Checkpoint)>),
    Released(SplitId),
    Close,
}

/// The calls of a [`Feed`](super::Feed). `Finished` and every variant after it end the feed.
pub(crate) enum FeedInput {
    /// Records, what to read after them, and the age of the first record.
    Chunk(Slice, Next, Duration),
    PossibleGap(String, Next),
    EndOffset(u64),
    CaughtUp,
    /// Holds the split's children, as `Deleted` does.
    Finished(Vec<SplitInfo>),
    Deleted(Vec<SplitInfo>),
    Lost,
    Expired {
        earliest: Option<Checkpoint>,
        end: Option<Position>,
    },
    Wiped {
        how: String,
        then: Checkpoint,
    },
    /// The split can't be read until an operator resets it. `held` is the range that the source
    /// holds, if known.
    Undecidable {
        kind: ErrorKind,
        how: String,
        held: Option<(Position, Position)>,
    },
    /// `None` means that the feed was dropped without being ended.
    Failed(Option<Error>),
}

/// The calls of a [`Link`](super::Link).
pub(crate) enum LinkInput {
    Discovered(Vec<SplitInfo>),
    Relist,
    Assigned(Vec<(SplitId, Option<Checkpoint>)>),
    Revoked(Vec<SplitId>),
    Lost(Vec<SplitId>),
    /// Each split with the count of resets in the checkpoint that the server took.
    Confirmed(Vec<(SplitId, u64)>),
    CommitSoon,
    Unreachable(Error),
    Reachable,
    Holding(Vec<Error>),
    Notice(String),
}
