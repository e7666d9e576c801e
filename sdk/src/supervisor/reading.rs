//! Keeping the source's `read` running.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::Job;
use crate::hub::Waiter;
use crate::source::{Link, Source};
use crate::{Error, Result};

/// A `read` that lasted this long had connected, so its failure is the first of a new series.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// Returns the source's result once the consumer has closed it.
pub(crate) async fn run(job: Arc<Job>) -> Result<()> {
    let mut failures = 0;
    loop {
        let run = job.hub.wait(Waiter::Lister, |state| match state.is_stopped() {
            true => Some(None),
            false => state.has_listed().then(|| Some(state.begin_run())),
        });
        let Some(run) = run.await else { return Ok(()) };
        let started = Instant::now();
        let result = job.source.read(Link { hub: job.hub.clone(), run }).await;
        let closed = job.hub.update(|state| {
            state.end_run();
            state.is_closed()
        });
        if closed {
            return result;
        }
        let early = || Error::invalid("the source stopped reading before it was told to close");
        let error = result.err().unwrap_or_else(early);
        if error.kind().is_transient() {
            job.hub.update(|state| state.health.reading_failed(error.clone()));
        }
        if started.elapsed() > HEALTHY_AFTER {
            failures = 0;
        }
        let stopped = job.hub.wait(Waiter::Lister, |state| state.is_stopped().then_some(()));
        tokio::select! {
            biased;
            () = job.retry_after(error, &mut failures) => {}
            () = stopped => {}
        }
    }
}
