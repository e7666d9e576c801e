//! Notifications to systemd. Without `NOTIFY_SOCKET`, none are sent.

use std::sync::atomic::{AtomicBool, Ordering};

use leftoff::Pipelines;
use sd_notify::NotifyState;

static IS_STOPPING: AtomicBool = AtomicBool::new(false);

fn tell(states: &[NotifyState<'_>]) {
    if let Err(cause) = sd_notify::notify(states) {
        tracing::debug!("systemd can't be told: {cause}");
    }
}

pub(super) fn ready() {
    if !IS_STOPPING.load(Ordering::Relaxed) {
        tell(&[NotifyState::Ready]);
    }
}

pub(super) fn reloading() {
    let now = NotifyState::monotonic_usec_now().ok();
    tell(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
}

pub(super) fn stopping() {
    IS_STOPPING.store(true, Ordering::Relaxed);
    tell(&[NotifyState::Stopping]);
}

/// Tells systemd that the process is alive, whatever its pipelines' health, since a restart would
/// not end an outage. Reading the health takes each consumer's lock, so a process that hangs on one
/// of those locks is restarted.
pub(super) async fn feed_watchdog(pipelines: Pipelines) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        let health = pipelines.health();
        let healthy = health.iter().filter(|health| health.is_healthy()).count();
        let status = format!("{healthy} of {} pipelines are reading or idle", health.len());
        tell(&[NotifyState::Watchdog, NotifyState::Status(&status)]);
        tokio::time::sleep(limit / 3).await;
    }
}
