//! When a pipeline that has failed is started again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use super::leg::Window;
use super::running::{Stop, stopped};
use super::{Job, Pipeline, PipelineHandle};
use crate::source::Handover;
use crate::spooled::name_for;
use crate::threads::{sleep_until, unblock};
use crate::{Error, ErrorKind, Result, Store, errors};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Restarts {
    pub job: Job,
    pub store: Store,
    pub handle: PipelineHandle,
    /// Changes whenever the set is given its jobs.
    pub reloads: watch::Receiver<()>,
    pub pause: Arc<Mutex<Duration>>,
    pub handover: Handover,
}

/// Whether time alone may mend an error: a disk or an uplink comes back, a topic is made, or a lock
/// is released.
fn may_pass(error: &Error) -> bool {
    error.kind().exit_code() == 1
        || matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Held)
        || (error.kind() == ErrorKind::InvalidInput
            && std::error::Error::source(error).is_some_and(|cause| cause.is::<std::io::Error>()))
}

/// The pause after a run that `lasted` so long, and that came after a pause of `last`.
fn next_pause(last: Duration, lasted: Duration) -> Duration {
    if lasted > 2 * LONGEST_PAUSE {
        FIRST_PAUSE
    } else {
        (2 * last).clamp(FIRST_PAUSE, LONGEST_PAUSE)
    }
}

impl Restarts {
    pub async fn make(&self) -> Result<Pipeline> {
        let (job, store) = (self.job.clone(), self.store.clone());
        let pipeline = unblock("making the pipeline", async move { job.make(&store) }).await?;
        let pipeline = pipeline.consumer(|consumer| consumer.with_handover(self.handover.clone()));
        Ok(Pipeline { handle: self.handle.clone(), ..pipeline })
    }

    /// Shows the failure of a run that started at `began`, waits until another run is worth trying,
    /// and makes its pipeline. Gives `None` if the stop comes first.
    pub async fn after(
        &self,
        mut error: Error,
        mut began: Instant,
        window: &Window,
        stop: &Stop,
    ) -> Option<Pipeline> {
        loop {
            let (mut reloads, changed) = (self.reloads.clone(), Arc::new(Notify::new()));
            reloads.mark_unchanged();
            let names = [self.job.name().to_owned(), name_for(self.job.name())];
            let _watches = names.map(|name| {
                let changed = changed.clone();
                Some(self.store.source(&name).ok()?.watch(move |_| changed.notify_one()))
            });
            let pause = may_pass(&error).then(|| {
                let mut pause = self.pause.lock();
                *pause = next_pause(*pause, began.elapsed());
                *pause
            });
            *window.ended.lock() = Some(Err(error.clone()));
            let then = match pause {
                _ if stop.borrow().is_some() => String::new(),
                Some(pause) => format!("; it starts again in {} s", pause.as_secs()),
                None => "; it waits for a reset or a reload".into(),
            };
            errors::log_error(self.job.name(), &error, &then);
            let is_due = async { Some(sleep_until(Instant::now() + pause?).await) };
            tokio::select! {
                biased;
                () = stopped(stop) => return None,
                () = changed.notified() => {}
                Ok(()) = reloads.changed() => {}
                Some(_) = is_due => {}
            }
            began = Instant::now();
            match self.make().await {
                Ok(pipeline) => {
                    (*window.ended.lock(), *window.consumer.lock()) = (None, None);
                    return Some(pipeline);
                }
                Err(next) => error = next,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_to_a_limit_and_start_again_after_a_long_run() {
        let pauses = std::iter::successors(Some(Duration::ZERO), |last| {
            Some(next_pause(*last, Duration::ZERO))
        });
        assert_eq!(
            Vec::from_iter(pauses.skip(1).take(7).map(|p| p.as_secs())),
            [1, 2, 4, 8, 16, 30, 30]
        );
        assert_eq!(next_pause(LONGEST_PAUSE, Duration::from_secs(61)), FIRST_PAUSE);
    }
}
