//! SIGINT, SIGTERM and SIGHUP.

use std::time::Duration;

use leftoff::{Error, Result};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;

/// The process exits if a stop takes longer than this, since it is then stuck on a disk or on
/// stderr. Exiting is as safe as a crash.
const SLOWEST_STOP: Duration = Duration::from_secs(30);

/// The request to stop. A second signal does not force an exit, because `timeout` sends two.
pub(crate) struct Stop(watch::Receiver<bool>);

/// SIGHUP, which from now on no longer ends the process.
pub(crate) fn hangups() -> Result<unix::Signal> {
    catch(Signal::HUP)
}

fn catch(which: Signal) -> Result<unix::Signal> {
    unix::signal(SignalKind::from_raw(which.as_raw()))
        .map_err(|cause| Error::io("can't catch signals", cause))
}

impl Stop {
    pub fn on_signal() -> Result<Self> {
        let (mut interrupt, mut terminate) = (catch(Signal::INT)?, catch(Signal::TERM)?);
        // The handler outlives this drop, so a write past a file-size limit fails as on a full disk
        // instead of killing the process.
        drop(catch(Signal::XFSZ)?);
        let (asked, stop) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            asked.send_replace(true);
            // Use a thread: the runtime and its tasks are gone before the last error is printed.
            std::thread::spawn(|| {
                std::thread::sleep(SLOWEST_STOP);
                std::process::exit(1);
            });
        });
        Ok(Self(stop))
    }

    pub async fn wait(&self) {
        let _ = self.0.clone().wait_for(|asked| *asked).await;
    }
}
