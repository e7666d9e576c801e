//! Waiting for a condition, never for a time.

use std::time::{Duration, Instant};

/// How long any one wait may take. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(120);

/// Waits until `condition` holds. `what` completes "waiting until …".
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Waits until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        std::thread::sleep(next_pause(what, start));
    }
}

/// Like [`wait_until`], but lets the runtime's other tasks run meanwhile.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !condition().await {
        tokio::time::sleep(next_pause(what, start)).await;
    }
}

/// Pauses grow with the wait, so that short waits end promptly and long ones cost little.
#[track_caller]
fn next_pause(what: &str, start: Instant) -> Duration {
    let waited = start.elapsed();
    assert!(waited < DEADLINE, "gave up after {DEADLINE:?} of waiting until {what}");
    (waited / 10).clamp(Duration::from_millis(2), Duration::from_millis(100))
}
