//! A lane is one split under one lease: all that was sent, acked and committed since it was taken.
//! It outlives its feeds, so a source that reconnects repeats nothing.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::time::Instant;

use super::LaneCommit;
use super::acked_ranges::Ranges;
use super::lag::Lag;
use super::progress::Progress;
use crate::{Checkpoint, LeaseEnd, Position, limits};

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
    /// Its feed failed, and restarts at this time.
    Retrying(Instant),
    /// Its feed is stopped until the application resumes it.
    Paused,
    /// It is not being read: it has reached the run's end or limit, or the consumer has stopped.
    Resting,
    /// Waiting for the tickets below `until` to be acked and committed. `awaited` says whether
    /// more reading depends on that, once the store has said whether it has children.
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

    /// Whether more is to be read from it.
    pub fn is_unread(&self) -> bool {
        self.wants_feed() || *self == Self::Paused
    }

    /// Whether this consumer still owns the split.
    pub fn is_ours(&self) -> bool {
        !matches!(self, Self::Lost | Self::Idle)
    }

    pub fn is_revoked(&self) -> bool {
        matches!(self, Self::Draining { then: Closing::Release(_), .. })
    }

    pub fn is_awaited(&self) -> bool {
        matches!(self, Self::Draining { awaited: Some(true), .. })
    }

    pub fn alarm(&self) -> Option<Instant> {
        match self {
            Self::Retrying(at) | Self::Draining { then: Closing::Release(at), .. } => Some(*at),
            _ => None,
        }
    }

    pub fn is_busy(&self) -> bool {
        self.is_unread() || matches!(self, Self::Draining { awaited: None | Some(true), .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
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
        Self { from, to, cause, reason: Self::cut(reason) }
    }

    /// Truncates a reason, so that the store's limit on its length can't fail the commit.
    pub fn cut(reason: &str) -> String {
        reason.chars().take(4096).collect()
    }
}

pub(super) struct Lane {
    pub number: u64,
    pub lease: u64,
    pub lease_end: Option<LeaseEnd>,
    pub stage: Stage,
    pub progress: Progress,
    pub ranges: Ranges,
    /// Uncommitted skips and gaps, each keyed by the ticket after it.
    pub notes: BTreeMap<u64, Note>,
    /// The keys of the notes that are possible gaps, in order.
    pub possible_gaps: VecDeque<u64>,
    /// After the last chunk sent. A new feed starts here.
    pub sent: Checkpoint,
    /// The next record is at or after the run's limit.
    pub is_at_limit: bool,
    /// The ticket after the last chunk handed over.
    pub delivered: u64,
    /// The tickets below this are committed, and `durable` is the checkpoint there.
    pub committed: u64,
    pub durable: Checkpoint,
    /// A commit whose outcome is unknown.
    pub in_doubt: Option<Box<LaneCommit>>,
    /// Commit without waiting for the interval once this ticket is reached.
    pub urgent_at: Option<u64>,
    pub failures: u32,
    /// The offset that [`Position::Beginning`] stands for, once a record has shown it.
    pub beginning: Option<u64>,
    pub lag: Lag,
}

impl Lane {
    /// A new lane, which is numbered after its first lease and keeps that number across renewals.
    pub fn new(lease: u64, start: Option<Checkpoint>, ranges: Ranges) -> Self {
        let start = start.unwrap_or_else(|| Position::Beginning.into());
        Self {
            number: lease,
            lease,
            lease_end: None,
            stage: Stage::Resting,
            progress: Progress::default(),
            ranges,
            notes: BTreeMap::new(),
            possible_gaps: VecDeque::new(),
            sent: start.clone(),
            is_at_limit: false,
            delivered: 0,
            committed: 0,
            durable: start,
            in_doubt: None,
            urgent_at: None,
            failures: 0,
            beginning: None,
            lag: Lag::default(),
        }
    }

    /// Whether its lease has ended beyond renewal.
    pub fn is_fenced(&self) -> bool {
        self.lease_end.is_some() && !self.is_interrupted()
    }

    pub fn is_interrupted(&self) -> bool {
        self.lease_end == Some(LeaseEnd::Interrupted)
    }

    /// Keeps a note until it is committed. Skips can pile up behind a record that is not acked, so
    /// the oldest skip is dropped once there are more notes than the history would keep.
    pub fn note(&mut self, after: u64, note: Note) {
        self.notes.insert(after, note);
        if self.notes.len() as u64 > limits::HISTORY_ENTRIES {
            let oldest = self.notes.iter().find(|(_, note)| note.cause == Cause::Skip);
            oldest.map(|(after, _)| *after).and_then(|after| self.notes.remove(&after));
        }
    }

    /// The skips among these tickets.
    pub fn skips_in(&self, tickets: Range<u64>) -> Vec<(u64, Note)> {
        let notes = self.notes.range(tickets.start + 1..tickets.end + 1);
        let skips = notes.filter(|(_, note)| note.cause == Cause::Skip);
        skips.map(|(after, note)| (*after, note.clone())).collect()
    }

    /// How to close the lane, if it is draining and `frontier` has reached the ticket it waits for.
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
}
