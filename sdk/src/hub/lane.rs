//! A lane is one split under one lease: all that was sent, acked and committed since it was taken.
//! It outlives its feeds, so a source that reconnects repeats nothing.

use std::collections::{BTreeMap, VecDeque};

use tokio::time::Instant;

use crate::progress::Progress;
use crate::{Checkpoint, Lease, LeaseEnd, Position};

/// What happens to a lane once its acks are committed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Closing {
    Finish,
    Delete,
    /// Delete it, and record a gap for this reason.
    Expire(String),
    /// Read it again from its checkpoint.
    Restart,
    /// Give it back to the server, by this time at the latest.
    Release(Instant),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Stage {
    Reading {
        feed: u64,
    },
    /// Its feed failed, and starts again then.
    Retrying(Instant),
    /// A bounded run has read it, or the consumer has stopped.
    Resting,
    /// Waiting for the tickets below `until` to be acked and committed. `awaited` says whether
    /// more reading depends on that, once the supervisor has looked.
    Draining {
        until: u64,
        then: Closing,
        awaited: Option<bool>,
    },
    /// Taken away, with chunks still to hand over.
    Lost,
    /// No longer ours. Late acks still count in the store, but the server is not told.
    Idle,
}

impl Stage {
    pub fn wants_feed(&self) -> bool {
        matches!(self, Self::Reading { .. } | Self::Retrying(_))
    }

    pub fn alarm(&self) -> Option<Instant> {
        match self {
            Self::Retrying(at) | Self::Draining { then: Closing::Release(at), .. } => Some(*at),
            _ => None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.wants_feed() || matches!(self, Self::Draining { awaited: None | Some(true), .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    Skip,
    Gap,
    PossibleGap,
}

/// Records that were passed over, or may have been, for the history.
#[derive(Clone, Debug)]
pub(crate) struct Note {
    pub from: Checkpoint,
    pub to: Checkpoint,
    pub cause: Cause,
    pub reason: String,
}

impl Note {
    pub fn new(from: Checkpoint, to: Checkpoint, cause: Cause, reason: &str) -> Self {
        /// A reason is cut to this, so that a long one can't make the commit fail.
        const REASON_CHARACTERS: usize = 4096;
        Self { from, to, cause, reason: reason.chars().take(REASON_CHARACTERS).collect() }
    }
}

pub(super) struct Lane {
    pub number: u64,
    pub lease: Lease,
    pub stage: Stage,
    pub progress: Progress<Checkpoint>,
    /// By the ticket after them.
    pub notes: BTreeMap<u64, Note>,
    /// The keys of the notes that are possible gaps, in order.
    pub possible_gaps: VecDeque<u64>,
    /// After the last chunk sent. A new feed starts here.
    pub sent: Checkpoint,
    /// The ticket after the last chunk handed over.
    pub delivered: u64,
    /// The tickets below this are committed, and `durable` is the checkpoint there.
    pub committed: u64,
    pub durable: Checkpoint,
    /// A commit of this much has an unknown outcome.
    pub in_doubt: Option<(u64, Checkpoint)>,
    /// Commit without waiting for the interval once this ticket is reached.
    pub urgent_at: Option<u64>,
    pub failures: u32,
    /// The offset that [`Position::Beginning`] stands for, once a record has shown it.
    pub beginning: Option<u64>,
    pub end: Option<u64>,
    pub lag: Option<metrics::Gauge>,
}

impl Lane {
    pub fn new(number: u64, lease: Lease, start: Option<Checkpoint>) -> Self {
        let start = start.unwrap_or_else(|| Position::Beginning.into());
        Self {
            number,
            lease,
            stage: Stage::Resting,
            progress: Progress::new(),
            notes: BTreeMap::new(),
            possible_gaps: VecDeque::new(),
            sent: start.clone(),
            delivered: 0,
            committed: 0,
            durable: start,
            in_doubt: None,
            urgent_at: None,
            failures: 0,
            beginning: None,
            end: None,
            lag: None,
        }
    }

    /// Whether its lease has ended beyond renewal.
    pub fn is_fenced(&self) -> bool {
        self.lease.ended().is_some_and(|why| why != LeaseEnd::Interrupted)
    }

    /// What to do with it, if `frontier` is as far as it had to get.
    pub fn closing_at(&self, frontier: u64) -> Option<&Closing> {
        match &self.stage {
            Stage::Draining { until, then, awaited: Some(_) } if frontier >= *until => Some(then),
            _ => None,
        }
    }

    /// Whether a possible gap among the tickets below this one has yet to be committed.
    pub fn has_possible_gap_by(&self, ticket: u64) -> bool {
        self.possible_gaps.front().is_some_and(|after| *after <= ticket)
    }

    /// Whether the chunk that starts at this ticket should still be handed over.
    pub fn delivers(&self, ticket: u64) -> bool {
        match self.stage {
            _ if self.is_fenced() => false,
            Stage::Draining { until, .. } => ticket < until,
            Stage::Idle => false,
            _ => true,
        }
    }

    /// The offsets between `from` and the split's end.
    pub fn behind(&self, from: &Checkpoint) -> Option<u64> {
        let from = match from.position() {
            Position::Beginning => self.beginning,
            position => position.offset(),
        };
        Some(self.end?.saturating_sub(from?))
    }

    pub fn report_lag(&self) {
        if let (Some(gauge), Some(lag)) = (&self.lag, self.behind(&self.durable)) {
            gauge.set(lag as f64);
        }
    }
}
