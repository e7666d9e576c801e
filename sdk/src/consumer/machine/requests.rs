//! The machine's requests to the store, and their answers. The machine refers to leases by number.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{LaneCommit, SplitSet};
use crate::source::{Known, SplitInfo};
use crate::{AckedRange, Checkpoint, Commit, Event, LeaseEnd, SplitId};

pub(crate) struct Request {
    /// Leases to drop first.
    pub retired: Vec<u64>,
    pub task: Task,
}

pub(crate) enum Task {
    /// Commits these lanes and this state as one.
    Commit(Arc<[LaneCommit]>, Commit),
    Heartbeat,
    /// Takes back the leases that a failed write has ended: each old one, and the new one's number.
    Renew(Vec<(u64, u64)>),
    /// Records what the source has named.
    Record(Box<Recording>),
    /// Says which of `closing` have children, and leases those of `opening` that are active.
    Lease {
        closing: Vec<SplitId>,
        opening: Vec<Opening>,
    },
}

pub(crate) enum Answer {
    Written,
    /// Each split with its new lease, or `None` if it has changed meanwhile.
    Renewed(Vec<(SplitId, Option<Leased>)>),
    Recorded(Recorded),
    Leased(Leasing),
}

pub(crate) struct EndedLease {
    pub split: SplitId,
    pub lease: u64,
    pub why: LeaseEnd,
}

/// One whole listing of the source.
pub(crate) struct Listing {
    /// What the store held before the source was asked.
    pub known: Known,
    pub splits: Vec<SplitInfo>,
    /// At the source's first start, where the start policy puts each split.
    pub starts: Option<BTreeMap<SplitId, Checkpoint>>,
}

pub(crate) struct Recording {
    pub named: Named,
    /// The splits that have a lane and are still ours. Their feeds and acks decide how they end,
    /// not the listing.
    pub with_lane: SplitSet,
}

pub(crate) enum Named {
    /// A whole listing. `remembered` are the splits that the machine tracks without a lane.
    All {
        listing: Listing,
        remembered: Vec<SplitId>,
        is_first: bool,
    },
    Some(Vec<SplitInfo>),
}

pub(crate) struct Recorded {
    pub events: Vec<Event>,
    /// Remembered splits that have left the source, and that the store has deleted or dropped.
    pub departed: Vec<SplitId>,
    /// The splits to read that the source has, each with whether it may be active.
    pub present: Vec<(SplitId, bool)>,
}

pub(crate) struct Opening {
    pub split: SplitId,
    pub lease: u64,
    /// The server's checkpoint, which the store takes first.
    pub from_server: Option<Checkpoint>,
}

/// A lease, and what the store holds under it.
pub(crate) struct Leased {
    pub lease: u64,
    pub checkpoint: Option<Checkpoint>,
    pub acked: Vec<AckedRange>,
}

#[derive(Default)]
pub(crate) struct Leasing {
    /// Each closing split, and whether it has children.
    pub closing: Vec<(SplitId, bool)>,
    pub opened: Vec<(Opening, Leased)>,
    /// Splits to open that the store lacks.
    pub unknown: Vec<SplitId>,
    /// The active children of the splits to open that turned out to be finished or deleted.
    pub heirs: Vec<SplitId>,
}
