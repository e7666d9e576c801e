//! All that can happen to the machine, and all that it can ask for.

use super::{Answer, Call, Closing, Delivery, EndedLease, FeedId, Listing, Order};
use super::{Receipt, Request, Verdict};
use crate::record::{Load, Slice};
use crate::source::SplitInfo;
use crate::{Checkpoint, Error, ErrorKind, Next, Position, Result, SplitId};

pub(crate) enum Input {
    /// The time of [`Machine::alarm`](super::Machine::alarm) has come.
    Tick,
    /// The application's code has panicked.
    Fail(Error),
    Notice(String),

    // From the application.
    /// Answered in [`Effects::delivery`].
    TakeDelivery,
    Settle(Receipt, Verdict),
    /// Records that were handed over have been dropped.
    Unload(Load),
    /// Answered, now or later, in [`Effects::results`].
    Call(Call),
    /// `None` is every split, those yet to come too.
    Pause {
        splits: Option<Vec<SplitId>>,
        paused: bool,
    },
    Stop,
    /// The last failure of a record that workers are trying again, while there is one.
    Retrying(Option<Error>),
    SinkChecked(Result<()>),

    // From the source.
    /// Answered in [`Effects::order`].
    TakeOrder {
        run: u64,
    },
    /// A send may be answered in [`Effects::refusal`].
    Feed(FeedId, FeedInput),
    Link {
        run: u64,
        input: LinkInput,
    },
    Listed(Box<Listing>),
    /// Unless the source failed, the store could not be read for it.
    ListingFailed {
        error: Error,
        by_source: bool,
    },
    ReadEnded(Result<()>),

    // From the store.
    Answer(Result<Answer>),
    LeaseEnded(EndedLease),
    /// Splits were changed other than by an advance, by us or by an operator.
    StoreChanged(Vec<SplitId>),
}

/// The calls of a [`Feed`](crate::source::Feed). Those from `Ended` on end it.
pub(crate) enum FeedInput {
    /// With the age of its first record.
    Chunk(Slice, Next, std::time::Duration),
    PossibleGap(String, Next),
    EndOffset(u64),
    CaughtUp,
    Ended(Closing, Vec<SplitInfo>),
    Lost,
    Expired {
        earliest: Option<Checkpoint>,
        end: Option<Position>,
    },
    Wiped {
        how: String,
        then: Checkpoint,
    },
    /// Only an operator can mend its position. It may come with the range that the source holds.
    Undecidable {
        kind: ErrorKind,
        how: String,
        held: Option<(Position, Position)>,
    },
    /// With no error, it was dropped.
    Failed(Option<Error>),
}

/// The calls of a [`Link`](crate::source::Link).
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

/// What the driver must do after a step.
#[derive(Default)]
pub(crate) struct Effects {
    // The reply to the input.
    pub delivery: Option<Delivery>,
    pub order: Option<Order>,
    pub refusal: Option<Error>,

    /// The results of the oldest calls, in their order.
    pub results: Vec<Result<()>>,
    /// To be performed on the store, and followed by [`Input::Answer`].
    pub request: Option<Request>,
    /// List the source, and follow with [`Input::Listed`] or [`Input::ListingFailed`].
    pub list: bool,
    /// Call the source's `read` as this run, and follow with [`Input::ReadEnded`].
    pub read: Option<u64>,
    /// Follow with [`Input::SinkChecked`], if there is a sink to check.
    pub check_sink: bool,

    // Who may find that their wait is over.
    pub wake_application: bool,
    pub wake_source: bool,
    pub wake_timer: bool,
}
