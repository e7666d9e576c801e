//! What follows a sink's failure: it recovers as after a crash, and all that it has not committed
//! is read again. The consumer stays up meanwhile, so it keeps its files and its group.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Pump, Watched, Way, stopped};
use crate::sink::parcel::Parcel;
use crate::sink::{Checkpoints, Context, Recovered};
use crate::threads::sleep_until;
use crate::{Batch, Error, ErrorKind, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A failure that has not come again within this long is taken to be over.
const FAILURE_LASTS: Duration = Duration::from_secs(30);

/// A sink's failures since its last commit.
pub(crate) struct Outage {
    source: String,
    since: Option<Instant>,
    pause: Duration,
    /// The advice of each failure that was logged as a warning.
    warned: HashSet<Option<String>>,
    watched: Arc<Watched>,
}

impl Outage {
    pub fn new(source: &str, watched: Arc<Watched>) -> Self {
        *watched.failure.lock() = None;
        Self {
            source: source.into(),
            since: None,
            pause: Duration::ZERO,
            warned: HashSet::new(),
            watched,
        }
    }

    /// For [`Monitor::check_sink`](crate::Monitor::check_sink).
    pub fn check(&self) -> impl Fn() -> Result<()> + Send + Sync + 'static {
        let watched = self.watched.clone();
        move || match &*watched.failure.lock() {
            Some((at, error)) if error.kind() == ErrorKind::Io && at.elapsed() < FAILURE_LASTS => {
                Err(error.clone())
            }
            _ => Ok(()),
        }
    }

    /// Pauses after a transient failure of a call that started at `began`, or returns the error if
    /// the outage has lasted too long.
    pub async fn bear(&mut self, error: Error, began: Instant, context: &Context) -> Result<()> {
        let lasted = self.since.get_or_insert(began).elapsed();
        if error.kind() == ErrorKind::Unreachable
            && context.give_up_after.is_some_and(|most| lasted >= most)
        {
            return Err(error);
        }
        // If the store fails too, as on a full disk, keep the sink's failure, so that the monitor's
        // count does not start again.
        if error.kind() != ErrorKind::OutcomeUnknown {
            *self.watched.failure.lock() = Some((Instant::now(), error.clone()));
        }
        if self.is_news(&error) {
            let hint = error.advice();
            tracing::warn!(source = self.source, hint, "{}; trying again", error.summary());
        } else {
            tracing::debug!(source = self.source, "{}; trying again", error.summary());
        }
        self.pause = (self.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        tokio::select! {
            () = stopped(context) => Ok(()),
            slept = sleep_until(Instant::now() + self.pause) => slept,
        }
    }

    /// Whether a failure has another cause than those before it. Its advice tells, since the text of
    /// one cause varies. The consumer logs and counts the store's own failures.
    fn is_news(&mut self, error: &Error) -> bool {
        error.kind() != ErrorKind::OutcomeUnknown
            && self.warned.insert(error.advice().map(String::from))
    }

    pub fn end(&mut self) {
        if !std::mem::take(&mut self.warned).is_empty() {
            tracing::info!(source = self.source, "the output can be written again");
        }
        (self.since, self.pause, *self.watched.failure.lock()) = (None, Duration::ZERO, None);
    }

    /// Ends an outage that has had no failure for a while. With nothing to write, no commit would
    /// show that it is over.
    pub(super) fn end_if_quiet(&mut self) {
        let failed_at = self.watched.failure.lock().as_ref().map(|(at, _)| *at);
        if failed_at.is_some_and(|at| at.elapsed() > self.pause + FAILURE_LASTS / 3) {
            self.end();
        }
    }
}

impl Pump {
    /// Recovers from a failure, and gives back all uncommitted batches. An error ends the run.
    pub(super) async fn mend(&mut self, mut error: Error, began: Instant) -> Result<()> {
        self.is_broken = true;
        if let Some(flight) = self.flight.take() {
            let (parcel, result) = flight.await;
            error = self.end_commit(parcel, result).err().unwrap_or(error);
        }
        self.pacer.let_go();
        self.lingering.clear();
        self.rest.take().into_iter().for_each(Batch::nack);
        let is_in_doubt = self.failed.is_some() && error.kind().is_transient();
        let held = std::mem::take(&mut self.held);
        let mut failed = self.failed.take().unwrap_or(held);

        let mut trouble = self.judge(error, &mut failed);
        let mut doubted = Some(failed).filter(|_| is_in_doubt);
        loop {
            let recovered = self.recover(&mut doubted);
            let Some(error) = trouble?.or(recovered.err()) else { return Ok(()) };
            let is_stopping = self.parts.context.is_stopped_for(Duration::ZERO);
            if is_stopping && error.kind() == ErrorKind::Unreachable {
                // What was not delivered comes at the next start.
                self.end.get_or_insert(Ok(()));
                return Ok(());
            }
            if is_stopping || self.end.is_some() || !error.kind().is_transient() {
                return Err(error);
            }
            self.parts.outage.bear(error, began, &self.parts.context).await?;
            if !self.is_broken {
                return Ok(());
            }
            trouble = self.consumer.failure().map_or(Ok(None), Err);
        }
    }

    /// Decides what follows a failure: `Ok(None)` goes on at once, `Ok(Some(_))` pauses first, and
    /// `Err` ends the run.
    fn judge(&mut self, error: Error, failed: &mut Parcel) -> Result<Option<Error>> {
        let kind = error.kind();
        match failed.records {
            _ if matches!(kind, ErrorKind::Fenced | ErrorKind::Hole) => {}
            2.. if kind == ErrorKind::Rejected || is_out_of_space(&error) => {
                self.pacer.suspect(failed.records);
            }
            1 if kind == ErrorKind::Rejected => {
                let blamed = failed.blame(&error, self.parts.is_seekable);
                if !self.parts.skips_rejected {
                    return Err(blamed);
                }
                tracing::warn!(source = self.parts.outage.source, "{blamed}; skipping it");
                failed.skip(&failed.reason(&error));
                self.pacer.committed(u64::MAX);
            }
            _ if !kind.is_transient() => return Err(error),
            records => {
                // Only an exact sink gets smaller commits. Without transactions, what was sent
                // stays sent, so a smaller try gains nothing.
                if self.way != Way::AtLeastOnce {
                    self.pacer.suspect(records);
                }
                return Ok(Some(error));
            }
        }
        tracing::debug!("reading again from the last commit: {error}");
        Ok(None)
    }

    /// Recovers the sink. `doubted` is a failed commit that may have taken effect, and counts as
    /// delivered if it did.
    fn recover(&mut self, doubted: &mut Option<Parcel>) -> Result<()> {
        let recovered = self.parts.call(|sink, context| sink.recover(context))?;
        if let Some(parcel) = doubted.as_ref()
            && self.has_landed(&parcel.checkpoints, &recovered)?
        {
            doubted.take().into_iter().for_each(|parcel| self.deliver(parcel));
        }
        (*doubted, self.is_broken, self.check_at) = (None, false, Instant::now());
        Ok(())
    }

    fn has_landed(&self, checkpoints: &Checkpoints, recovered: &Recovered) -> Result<bool> {
        for (split, checkpoint) in checkpoints {
            let found = match recovered {
                Recovered::InSink(kept) => kept.get(split).cloned(),
                Recovered::InStore => {
                    let stored = self.parts.context.split(split)?;
                    stored.and_then(|split| split.checkpoint().cloned())
                }
            };
            if found.as_ref() != Some(checkpoint) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

fn is_out_of_space(error: &Error) -> bool {
    use io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
    let cause =
        std::error::Error::source(error).and_then(|cause| cause.downcast_ref::<io::Error>());
    error.kind() == ErrorKind::Io
        && cause
            .is_some_and(|cause| matches!(cause.kind(), StorageFull | QuotaExceeded | FileTooLarge))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failed_ago(seconds: u64) -> Outage {
        let outage = Outage::new("s", Arc::default());
        let error = Error::io("can't write", io::ErrorKind::StorageFull.into());
        *outage.watched.failure.lock() =
            Some((Instant::now() - Duration::from_secs(seconds), error));
        outage
    }

    #[test]
    fn a_failure_fails_the_monitors_check_until_it_is_old() {
        assert!(failed_ago(0).check()().is_err());
        assert!(failed_ago(31).check()().is_ok());
    }

    #[test]
    fn each_cause_of_an_outage_is_warned_of_once() {
        let mut outage = failed_ago(0);
        let error = |text, advice| Error::new(ErrorKind::Unreachable, text).with_hint(advice);
        let failures = [("refused", "start it"), ("timed out", "start it"), ("hangs", "abort it")];
        for expected in [[true, false, true], [false; 3]] {
            let news = failures.map(|(text, advice)| outage.is_news(&error(text, advice)));
            assert_eq!(news, expected);
        }
        outage.end();
        assert!(outage.is_news(&error("refused", "start it")));
    }

    #[test]
    fn an_outage_with_nothing_to_write_ends_after_ten_quiet_seconds() {
        for (seconds, is_over) in [(0, false), (11, true)] {
            let mut outage = failed_ago(seconds);
            outage.end_if_quiet();
            assert_eq!(outage.watched.failure.lock().is_none(), is_over);
        }
    }
}
