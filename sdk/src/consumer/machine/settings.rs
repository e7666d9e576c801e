//! What is fixed for the whole life of a consumer.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::Until;
use crate::record::Load;
use crate::source::Capabilities;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub capabilities: Capabilities,
    pub bounded: bool,
    pub until: Option<Until>,
    pub auto_reset: bool,
    /// The sink keeps checkpoints, so it must see progress that comes with no record too.
    pub delivers_progress: bool,
    /// A sink that keeps checkpoints is expected to have one for every split that was read.
    pub sink_keeps_all: bool,
    /// Whether records that are acked after an unacked one are stored as acked ranges.
    pub makes_ranges: bool,
    pub most_in_flight: Load,
    pub largest_batch: usize,
    pub commit_interval: Duration,
    pub revoke_deadline: Duration,
    pub give_up_after: Option<Duration>,
    pub schedule: Schedule,
    /// From 0 to 1. It shortens every back-off, so that machines that lost the same server don't
    /// come back in step.
    pub jitter: f64,
    pub handover: Option<crate::source::Handover>,
}

impl Settings {
    pub fn new(name: &str, capabilities: Capabilities) -> Self {
        Self {
            name: name.into(),
            capabilities,
            handover: None,
            bounded: false,
            until: None,
            auto_reset: false,
            delivers_progress: false,
            sink_keeps_all: true,
            makes_ranges: true,
            most_in_flight: Load { records: 100_000, bytes: 16 << 20 },
            largest_batch: usize::MAX,
            commit_interval: Duration::from_secs(1),
            revoke_deadline: Duration::from_secs(10),
            give_up_after: None,
            schedule: Schedule::default(),
            jitter: 0.0,
        }
    }

    /// Whether acked ranges apply. They don't where a sink or a server keeps checkpoints: those
    /// have no ranges, and win over the store's.
    pub fn uses_ranges(&self) -> bool {
        let Capabilities { fixed_positions, seekable, server_assigned, .. } = self.capabilities;
        fixed_positions && seekable && !server_assigned && !self.delivers_progress
    }
}

/// The monitor's timing and limits.
#[derive(Clone, Debug)]
pub(crate) struct Schedule {
    pub delay: Duration,
    pub interval: Duration,
    pub max_errors: NonZeroU32,
    pub max_unreachable: Option<NonZeroU32>,
    pub stall_after: Duration,
}

impl Default for Schedule {
    fn default() -> Self {
        Self {
            delay: Duration::from_secs(15),
            interval: Duration::from_secs(60),
            max_errors: const { NonZeroU32::new(5).unwrap() },
            max_unreachable: None,
            stall_after: Duration::from_secs(10),
        }
    }
}
