//! What a consumer is doing, for a person or a probe.

use std::fmt;
use std::time::Duration;

use crate::{Error, Position, SplitId, Timestamp};

/// A consumer's health at one moment, from [`Handle::health`](crate::Handle::health).
#[derive(Clone, Debug)]
pub struct Health {
    pub(super) state: HealthState,
    pub(super) cause: Option<Error>,
    pub(super) last_commit: Option<Timestamp>,
    pub(super) splits: Vec<SplitProgress>,
}

impl Health {
    /// What it is doing.
    pub fn state(&self) -> HealthState {
        self.state
    }

    /// Why it is stalled, is cut off or has failed.
    pub fn cause(&self) -> Option<&Error> {
        self.cause.as_ref()
    }

    /// When it last committed acks or state, if it has since it started.
    pub fn last_commit(&self) -> Option<Timestamp> {
        self.last_commit
    }

    /// Each split that is being read, by name, with its lag.
    pub fn splits(&self) -> &[SplitProgress] {
        &self.splits
    }
}

/// What a consumer is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum HealthState {
    /// It has yet to learn its splits.
    Starting,
    /// Records are moving.
    Reading,
    /// The source has had nothing new for a second.
    Idle,
    /// The application has paused all of its splits.
    Paused,
    /// It can't move: the store fails, the source [holds](crate::Event::Held) a split, or it has
    /// [waited long](crate::Monitor::stall_after) for the application.
    Stalled,
    /// The source is out of reach, and is being tried again.
    #[serde(rename = "cut off")]
    CutOff,
    /// It has failed, or was stopped or closed.
    Stopped,
}

impl fmt::Display for HealthState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Starting => "starting",
            Self::Reading => "reading",
            Self::Idle => "idle",
            Self::Paused => "paused",
            Self::Stalled => "stalled",
            Self::CutOff => "cut off",
            Self::Stopped => "stopped",
        })
    }
}

/// How far a running consumer is in one split.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SplitProgress {
    pub(super) split: SplitId,
    pub(super) read: Position,
    pub(super) committed: Position,
    pub(super) lag: Option<u64>,
    pub(super) time_behind: Duration,
    pub(super) is_paused: bool,
}

impl SplitProgress {
    /// The split.
    pub fn split(&self) -> &SplitId {
        &self.split
    }

    /// What the source reads next.
    pub fn read(&self) -> &Position {
        &self.read
    }

    /// What a restart would read next.
    pub fn committed(&self) -> &Position {
        &self.committed
    }

    /// The offsets from the checkpoint to the split's end, if the source reports that.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// How long the oldest record that is not committed has waited: since its own time, or if it has
    /// none, since the consumer learnt of it.
    pub fn time_behind(&self) -> Duration {
        self.time_behind
    }

    /// Whether the application has paused it.
    pub fn is_paused(&self) -> bool {
        self.is_paused
    }
}
