//! How long to wait before trying again.

use std::time::Duration;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);

/// The pause after so many failures in a row: from 50 ms, doubling, and up to a quarter shorter as
/// `jitter` goes from 0 to 1.
pub(crate) fn backoff(failures: u32, jitter: f64) -> Duration {
    let pause = Duration::from_millis(25 << failures.clamp(1, 8)).min(LONGEST_BACKOFF);
    pause.mul_f64(1.0 - jitter / 4.0)
}
