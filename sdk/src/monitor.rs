//! The monitor: a check on a timer, and a limit on how many may fail in a row.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{self, Instant};

use crate::supervisor::Job;
use crate::{Commit, Error, ErrorKind, Event, Result};

/// When a consumer checks itself, and when it gives up.
///
/// Each check writes a heartbeat to the store, and looks at whether the source is in reach. Below
/// a limit, failure means retrying with back-off, and reading no further.
#[derive(Clone, Debug)]
#[must_use]
pub struct Monitor {
    delay: Duration,
    interval: Duration,
    max_errors: NonZeroU32,
    max_unreachable: Option<NonZeroU32>,
    sink: Option<SinkCheck>,
}

#[derive(Clone)]
struct SinkCheck(Arc<dyn Fn() -> Result<()> + Send + Sync>);

impl fmt::Debug for SinkCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SinkCheck").finish_non_exhaustive()
    }
}

impl Default for Monitor {
    fn default() -> Self {
        Self::new()
    }
}

fn at_least_one(count: u32) -> NonZeroU32 {
    NonZeroU32::new(count).unwrap_or(NonZeroU32::MIN)
}

impl Monitor {
    /// The first check after 15 seconds, then one a minute, stopping at 5 failures of the store in
    /// a row. An unreachable source has no limit: an uplink may be down for hours.
    pub fn new() -> Self {
        let (delay, interval) = (Duration::from_secs(15), Duration::from_secs(60));
        Self { delay, interval, max_errors: at_least_one(5), max_unreachable: None, sink: None }
    }

    /// The time before the first check.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    /// The time between checks, 1 ms or more.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval: interval.max(Duration::from_millis(1)), ..self }
    }

    /// How many failures of the store in a row, 1 or more, stop the consumer.
    pub fn max_errors(self, count: u32) -> Self {
        Self { max_errors: at_least_one(count), ..self }
    }

    /// How many checks in a row, 1 or more, with the source out of reach stop the consumer.
    pub fn max_unreachable(self, count: u32) -> Self {
        Self { max_unreachable: Some(at_least_one(count)), ..self }
    }

    /// Has each check ask after the application's sink too. `check` must not block. Its failures
    /// are counted apart from the store's, up to the same [limit](Self::max_errors).
    pub fn check_sink(self, check: impl Fn() -> Result<()> + Send + Sync + 'static) -> Self {
        Self { sink: Some(SinkCheck(Arc::new(check))), ..self }
    }
}

/// Failures in a row.
struct Count {
    of: &'static str,
    limit: Option<NonZeroU32>,
    consecutive: u32,
}

impl Count {
    /// Counts a check, and returns the error to stop with if it reached the limit.
    fn check(&mut self, failure: Option<&Error>) -> Option<Error> {
        self.consecutive = failure.map_or(0, |_| self.consecutive.saturating_add(1));
        let limit = self.limit.filter(|limit| self.consecutive >= limit.get())?;
        let message = format!("stopped after {limit} failed checks of the {} in a row", self.of);
        let error = Error::new(ErrorKind::MonitorLimit, message).with_cause(failure?.clone());
        Some(error.with_hint("mend the cause and start again; every commit so far is kept"))
    }
}

/// A heartbeat that takes longer than this, and than the interval, has failed: the disk hangs.
const SLOWEST_HEARTBEAT: Duration = Duration::from_secs(30);

pub(crate) async fn run(job: Arc<Job>, monitor: Monitor) {
    let mut store = Count { of: "store", limit: Some(monitor.max_errors), consecutive: 0 };
    let mut source = Count { of: "source", limit: monitor.max_unreachable, consecutive: 0 };
    let mut sink = Count { of: "sink", limit: Some(monitor.max_errors), consecutive: 0 };
    time::sleep(monitor.delay).await;
    while !job.hub.update(|state| state.is_stopped()) {
        let heartbeat = job.blocking(|job| job.write(Commit::new().heartbeat()));
        let written = time::timeout(monitor.interval.max(SLOWEST_HEARTBEAT), heartbeat).await;
        let hung = || Err(Error::new(ErrorKind::Io, "the store's disk does not answer"));
        let store_failure = written.unwrap_or_else(|_| hung()).err();
        let sink_check = monitor.sink.as_ref().map(|check| (&mut sink, check.0().err()));
        job.hub.update(|state| {
            if store_failure.is_none() && store.consecutive > 0 {
                state.announce(Event::MonitorRecovered {});
            }
            let outage = state.health.outage(Instant::now()).map(|(_, cause)| cause.clone());
            let checks = [(&mut store, store_failure), (&mut source, outage)];
            for (count, failure) in checks.into_iter().chain(sink_check) {
                let stop = count.check(failure.as_ref());
                state.meters.consecutive_errors(count.of, count.consecutive);
                if let Some(error) = failure {
                    state.announce(Event::MonitorFailed { consecutive: count.consecutive, error });
                }
                stop.into_iter().for_each(|error| state.fail_at_once(error));
            }
            if let Some(split) = state.awaits_acks() {
                let source = &state.settings.name;
                tracing::warn!(source, ?split, "reading waits for acks that the application holds");
            }
            if state.is_starved() {
                tracing::warn!(
                    source = state.settings.name,
                    "nothing can be read: the application holds batches up to the in-flight bound"
                );
            }
        });
        time::sleep(monitor.interval).await;
    }
}
