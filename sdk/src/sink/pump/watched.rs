//! What other threads see of a pump.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{Error, ErrorKind, Timestamp};

/// A sink that has been in one call for this long counts as stalled.
const SLOWEST_CALL: Duration = Duration::from_secs(10);

#[derive(Debug, Default)]
pub(crate) struct Watched {
    /// The records that are delivered.
    pub records: AtomicU64,
    pub delivered_at: Mutex<Option<Timestamp>>,
    pub check_now: Arc<Notify>,
    /// The sink's last failure, while it is being tried again.
    pub failure: Mutex<Option<(Instant, Error)>>,
    /// When each of the sink's calls that are under way began.
    calls: Mutex<Vec<Instant>>,
}

impl Watched {
    pub fn call<T>(&self, call: impl FnOnce() -> T) -> T {
        let _call = Call::begin(self);
        call()
    }

    /// Why records are not getting through, if they are not.
    pub fn trouble(&self) -> Option<Error> {
        let failure = self.failure.lock().as_ref().map(|(_, error)| error.clone());
        failure.or_else(|| {
            let waited = self.calls.lock().first()?.elapsed();
            let message = format!("the output has not answered for {} s", waited.as_secs());
            (waited >= SLOWEST_CALL).then(|| Error::new(ErrorKind::Stalled, message))
        })
    }
}

/// A call of the sink that is under way. Dropping it ends the call, even in a panic.
struct Call<'a>(&'a Watched, Instant);

impl<'a> Call<'a> {
    fn begin(watched: &'a Watched) -> Self {
        let began = Instant::now();
        watched.calls.lock().push(began);
        Self(watched, began)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut calls = self.0.calls.lock();
        if let Some(at) = calls.iter().position(|began| *began == self.1) {
            calls.remove(at);
        }
    }
}
