//! All that can happen to the machine, and all that it can ask for.

use super::{Answer, Call, Delivery, EndedLease, Listing, Receipt, Request, Settlement};
use crate::record::Load;
use crate::source::port::{FeedId, FeedInput, LinkInput, Order};
use crate::{Error, Result, SplitId};

pub(crate) enum Input {
    /// The time of [`Machine::alarm`](super::Machine::alarm) has come.
    Tick,
    /// The application's code has panicked.
    Fail(Error),
    Notice(String),

    // From the application.
    /// Answered in [`Effects::delivery`].
    TakeDelivery,
    Settle(Receipt, Settlement),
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
    /// If `by_source` is false, it was reading the store for the listing that failed.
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

    // Which waiters to wake, since what they wait for may have happened.
    pub wake_application: bool,
    pub wake_source: bool,
    pub wake_timer: bool,
}
