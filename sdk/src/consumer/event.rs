//! What a consumer tells its application.

use crate::{Batch, Error, Position, SplitId};

/// A batch, or news, from [`Consumer::next_event`](crate::Consumer::next_event). News of a split
/// comes in order with its batches, and is logged through `tracing` too.
#[derive(Debug)]
#[non_exhaustive]
#[expect(clippy::large_enum_variant, reason = "nearly every event is a batch")]
pub enum Event {
    /// Records to handle and ack.
    Batch(Batch),
    /// Reading of a split starts.
    #[non_exhaustive]
    Assigned {
        /// The split.
        split: SplitId,
        /// Where it starts.
        next: Position,
    },
    /// Something waits for this split's acks: its children, a rebalance, a nack, or a server that
    /// sends no more without them. A sink that holds acks should make its work durable and ack now.
    #[non_exhaustive]
    AcksWanted {
        /// The split.
        split: SplitId,
    },
    /// The server asked for the split back, and has it.
    #[non_exhaustive]
    Revoked {
        /// The split.
        split: SplitId,
    },
    /// The server took the split away without asking. All that was read from it was handed over.
    #[non_exhaustive]
    Lost {
        /// The split.
        split: SplitId,
    },
    /// The split was read to its end and committed, or was deleted. Its children come next.
    #[non_exhaustive]
    Finished {
        /// The split.
        split: SplitId,
    },
    /// The split was reset or restored, and is read from there. Its earlier acks no longer count.
    #[non_exhaustive]
    Reset {
        /// The split.
        split: SplitId,
        /// Where it goes on.
        next: Position,
    },
    /// Records expired before they were read, and auto-reset passed over them. This is the alert.
    #[non_exhaustive]
    Gap {
        /// The split.
        split: SplitId,
        /// The first position that could not be read.
        from: Position,
        /// Where reading goes on, or `None` if all the rest of the split expired. A source that
        /// can't seek does not know how many records were lost, and goes on at `from`.
        to: Option<Position>,
    },
    /// Records may have been lost, and nothing can show whether. Reading goes on, and the history
    /// gets an entry once the split's earlier batches are acked.
    #[non_exhaustive]
    PossibleGap {
        /// The split.
        split: SplitId,
        /// The last position: any records that were lost came next.
        at: Position,
        /// What the source found.
        reason: String,
    },
    /// The source can't read further in a split or a file, and goes on with the rest. If that
    /// lasts, a bounded run ends with an error. [`Handle::held`](crate::Handle::held) has the
    /// current list.
    #[non_exhaustive]
    Held {
        /// What and why, with the way out as its hint. It may name a split.
        error: Error,
    },
    /// One of the monitor's checks failed.
    #[non_exhaustive]
    MonitorFailed {
        /// How many checks have failed in a row. The store, the source and the sink are counted
        /// separately.
        consecutive: u32,
        /// Why.
        error: Error,
    },
    /// The store passed the monitor's check after failing it, so the count is 0 again.
    #[non_exhaustive]
    MonitorRecovered {},
    /// Something that a person may want to know, such as a line that is held for its newline.
    #[non_exhaustive]
    Notice {
        /// The text.
        message: String,
    },
}

/// One notice that says `what` of all these splits, or `None` if there are no splits.
pub(super) fn notice_about(splits: &[SplitId], what: &str) -> Option<String> {
    Some(match splits {
        [] => return None,
        [split] => format!("{split:?}: {what}"),
        [first, others @ ..] => format!("{first:?} and {} more: {what}", others.len()),
    })
}
