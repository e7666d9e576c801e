//! How long to wait before trying again.

use std::time::Duration;

/// `first`, doubled so many times, and at most `longest`.
pub(crate) fn doubled(first: Duration, times: u32, longest: Duration) -> Duration {
    first.saturating_mul(2u32.saturating_pow(times)).min(longest)
}

/// The pause after so many failures in a row: from 50 ms to 5 s, and up to a quarter shorter as
/// `jitter` goes from 0 to 1.
pub(crate) fn backoff(failures: u32, jitter: f64) -> Duration {
    doubled(Duration::from_millis(50), failures.saturating_sub(1), Duration::from_secs(5))
        .mul_f64(1.0 - jitter / 4.0)
}
