//! The monitor's settings.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use super::machine::Schedule;
use crate::Result;

/// When a consumer checks itself, and when it gives up.
///
/// Each check writes a heartbeat to the store, and looks at whether the source is in reach. Below
/// a limit, failure means retrying with back-off, and reading no further.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Monitor {
    pub(super) schedule: Schedule,
    pub(super) sink: Option<SinkCheck>,
}

#[derive(Clone)]
pub(super) struct SinkCheck(pub Arc<dyn Fn() -> Result<()> + Send + Sync>);

impl fmt::Debug for SinkCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkCheck").finish_non_exhaustive()
    }
}

fn at_least_one(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN)
}

impl Monitor {
    /// The first check after 15 seconds, then one a minute, stopping at 5 failures of the store in
    /// a row. An unreachable source has no limit: an uplink may be down for hours.
    pub fn new() -> Self {
        Self::default()
    }

    /// The time before the first check.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.schedule.delay = delay;
        self
    }

    /// The time between checks, 1 ms or more.
    pub fn interval(mut self, interval: Duration) -> Self {
        self.schedule.interval = interval.max(Duration::from_millis(1));
        self
    }

    /// How many failures of the store in a row, 1 or more, stop the consumer.
    pub fn max_errors(mut self, count: u32) -> Self {
        self.schedule.max_errors = at_least_one(count);
        self
    }

    /// How many checks in a row, 1 or more, with the source out of reach stop the consumer.
    pub fn max_unreachable(mut self, count: u32) -> Self {
        self.schedule.max_unreachable = Some(at_least_one(count));
        self
    }

    /// How long reading waits for an application that takes, acks and drops nothing before the
    /// consumer counts as [stalled](crate::HealthState::Stalled), and logs why. 10 seconds by default.
    pub fn stall_after(mut self, wait: Duration) -> Self {
        self.schedule.stall_after = wait;
        self
    }

    /// Adds the application's sink to each check. `check` must not block. Its failures are counted
    /// apart from the store's, up to the same [limit](Self::max_errors).
    pub fn check_sink(self, check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { sink: Some(SinkCheck(Arc::new(check))), ..self }
    }
}
