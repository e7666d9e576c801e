//! SIGINT, SIGTERM and SIGHUP.

use std::time::Duration;

use leftoff::{Error, Result};
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::watch;

/// A stop that takes longer is stuck on a disk or on stderr. Leaving is as safe as a crash.
const SLOWEST_STOP: Duration = Duration::from_secs(30);

/// The request to stop. A second signal means no more than the first: `timeout` sends two.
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
        // The handler stays, so a write past a file-size limit fails as on a full disk.
        drop(catch(Signal::XFSZ)?);
        let (asked, stop) = watch::channel(false);
        tokio::spawn(async move {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            asked.send_replace(true);
            // Not a task, since the runtime is gone before the last error is printed.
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
