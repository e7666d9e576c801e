//! From "rewind by an hour" to a [`Reset`]: the targets of `leftoff reset`, for programs.
//!
//! A [`Request`] first [surveys](Request::survey) the source, which is its only I/O, and then
//! [decides](Request::decide) on a position for each split. The store plans and applies the result.
//!
//! ```
//! use std::time::Duration;
//!
//! use leftoff::reset::{Remark, Request, Select, To};
//! use leftoff::source::Known;
//! use leftoff::sources::Generator;
//! use leftoff::{Change, Position, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> leftoff::Result<()> {
//! # let dir = tempfile::tempdir().unwrap();
//! let store = Store::open_or_create(&dir)?;
//! store.source("numbers")?.acquire("0")?.commit(Position::Offset(50))?;
//!
//! let stored = Known::of(&store.source("numbers")?)?;
//! let request = Request::new(Select::All, To::ShiftBy(-80)).reason("bad deploy");
//! let survey = request.survey(&Generator::new().splits(1), &stored, Duration::from_secs(8)).await;
//! let decision = request.decide(&stored, &survey)?;
//! assert!(matches!(decision.remarks("0"), [Remark::ClampedToEarliest]));
//!
//! let plan = store.plan(Change::reset("numbers", decision.reset().clone()))?;
//! assert_eq!(plan.changes()[0].distance(), Some(-50));
//! store.apply(&plan)?;
//! # Ok(())
//! # }
//! ```

mod aim;
mod decide;
mod survey;

use std::collections::BTreeMap;
use std::fmt;

pub use survey::{Condition, Survey};

use crate::dump::Place;
use crate::{Position, Remedy, Reset, ResetTo, SplitId, Timestamp};

/// Which splits to reset.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Select {
    /// These, even if they are finished or deleted. One that only the source has is added.
    Splits(Vec<SplitId>),
    /// The source as a whole. Tombstones stay as they are, a finished split is read again only if
    /// the target lies inside it, and a child that continues a rewound parent inherits again.
    All,
    /// The unfinished splits whose next record the source no longer has.
    Expired,
}

/// Where to move the selected splits. Every target but [`ShiftBy`](Self::ShiftBy) accepts a
/// replaced source's new identity, and every one is clamped to what the source holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum To {
    /// The first record that the source still holds.
    Earliest,
    /// After the last record.
    Latest,
    /// This position.
    Position(Position),
    /// This many offsets forward, or back if it is negative.
    ShiftBy(i64),
    /// The first record at or after a time, or the end if there is none.
    Time(Timestamp),
    /// Where a consumer group of the server's has committed.
    Group(String),
    /// A place for each split, as a [file of offsets](crate::dump::Offsets) gives them. No other
    /// split moves. [`Place::Finished`] is the split's end.
    Each(BTreeMap<SplitId, Place>),
}

/// A reset, before its positions are known.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    select: Select,
    to: To,
    reason: String,
    allow_skip: bool,
}

impl Request {
    /// Moves the selected splits to a target.
    pub fn new(select: Select, to: To) -> Self {
        Self { select, to, reason: String::new(), allow_skip: false }
    }

    /// The request that carries out a remedy, or `None` if the remedy is no reset.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// use leftoff::reset::Request;
    /// use leftoff::source::Known;
    /// use leftoff::sources::Scripted;
    /// use leftoff::{Consumer, ErrorKind, Position, Store};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> leftoff::Result<()> {
    /// let (store, source) = (Store::in_memory()?, Scripted::new());
    /// let orders = store.source("orders")?;
    /// source.append("a", ["read", "expired", "left"])?;
    /// orders.acquire("a")?.commit(Position::Offset(1))?;
    /// source.expire("a", 2)?;
    /// let first_position = async || {
    ///     let mut consumer = Consumer::builder(&store, "orders", source.clone()).start().await?;
    ///     let first = consumer.next().await.map(|batch| {
    ///         let batch = batch?;
    ///         let position = batch.iter().next()?.position();
    ///         batch.ack();
    ///         Some(position)
    ///     });
    ///     consumer.close().await.and(first)
    /// };
    ///
    /// let error = first_position().await.unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::Expired);
    /// let request = error.remedies().iter().find_map(Request::for_remedy).unwrap();
    /// let stored = Known::of(&orders)?;
    /// let survey = request.survey(&source, &stored, Duration::from_secs(8)).await;
    /// orders.reset(request.decide(&stored, &survey)?.reset().clone())?;
    /// assert_eq!(first_position().await?, Some(Position::Offset(2)));
    /// # Ok(())
    /// # }
    /// ```
    pub fn for_remedy(remedy: &Remedy) -> Option<Self> {
        let (select, to) = match remedy {
            Remedy::Reset { splits, to } => (Select::Splits(splits.clone()), to),
            Remedy::StartOver { .. } => (Select::All, &ResetTo::Earliest),
            _ => return None,
        };
        let to = match to {
            ResetTo::Earliest => To::Earliest,
            ResetTo::Latest => To::Latest,
            ResetTo::Position(position) => To::Position(position.clone()),
            _ => return None,
        };
        Some(Self::new(select, to))
    }

    /// Says why, for the history.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// Lets a reset to a time move a split forward over unread records. It is off by default: "an
    /// hour ago" is meant as a rewind, but skips records if the consumer is two hours behind.
    pub fn allow_skip(self, allow_skip: bool) -> Self {
        Self { allow_skip, ..self }
    }
}

/// The outcome of a [`Request`]: the reset to apply, and remarks on its splits.
#[derive(Clone, Debug)]
pub struct Decision {
    reset: Reset,
    remarks: BTreeMap<SplitId, Vec<Remark>>,
}

impl Decision {
    /// The reset, for [`Change::reset`](crate::Change::reset). It may name no split.
    pub fn reset(&self) -> &Reset {
        &self.reset
    }

    /// What an operator should know about one split.
    pub fn remarks(&self, split: &str) -> &[Remark] {
        self.remarks.get(split).map_or(&[], Vec::as_slice)
    }

    /// Every split that has remarks, including splits that the reset does not move.
    pub fn remarked(&self) -> impl Iterator<Item = (&SplitId, &[Remark])> {
        self.remarks.iter().map(|(split, remarks)| (split, remarks.as_slice()))
    }
}

/// Why a split does not go exactly where it was asked to, or what is at stake if it does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remark {
    /// The target is before the first record that the source holds.
    ClampedToEarliest,
    /// The target is past the end.
    ClampedToEnd,
    /// No record is as new as the time, so the split goes to its end.
    AfterNewest,
    /// The source could not say whether it holds the position.
    NotChecked,
    /// A time moves the split forward over unread records.
    SkipsUnread,
    /// A time gives a position that can't be compared with the stored one.
    MaySkipUnread,
    /// The source is another log now, and the reset accepts that.
    AcceptsReplaced,
    /// The child starts where its parents end.
    Inherits,
    /// Left as it is: the source no longer lists it.
    NotInSource,
    /// Left as it is: the group has no offset for it, or the source no such place.
    NoSuchPlace,
    /// Left as it is: it has no offset to shift.
    NoOffset,
    /// Left as it is: it is a child that no consumer has recorded yet.
    UnrecordedChild,
    /// Left as it is: a file names it, but it is deleted, or finished at or before that position.
    Ended,
    /// Left as it is: it was replaced, which is not an expiry.
    Replaced,
}

impl Remark {
    /// Whether a reset with this remark is refused without [`Request::allow_skip`].
    pub fn needs_allow_skip(self) -> bool {
        matches!(self, Self::SkipsUnread | Self::MaySkipUnread)
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ClampedToEarliest => "clamped to the earliest position",
            Self::ClampedToEnd => "clamped to the end",
            Self::AfterNewest => "the time is after the newest record, so this is the end",
            Self::NotChecked => "not checked against the source",
            Self::SkipsUnread => "moves forward over unread records",
            Self::MaySkipUnread => "may move forward over unread records",
            Self::AcceptsReplaced => "the source was replaced, and this accepts the new one",
            Self::Inherits => "all of it is read, from where its parents end",
            Self::NotInSource => "the source no longer has it",
            Self::NoSuchPlace => "the target gives no position for it",
            Self::NoOffset => "it has no offset to shift",
            Self::UnrecordedChild => "the store has yet to record it as a child of its parents",
            Self::Ended => "it is finished or deleted",
            Self::Replaced => "it was replaced, which is not an expiry",
        })
    }
}
