//! Whether the store and the source are working, and how long to wait when they are not.

use std::time::Duration;

use tokio::time::Instant;

use crate::Error;

const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A retry that has not failed again within this long is taken to have worked.
const QUIET_FOR: Duration = Duration::from_secs(30);

/// The pause after so many failures in a row: from 50 ms, doubling, and up to a quarter shorter at
/// random so that machines that lost the same server don't come back in step.
pub(crate) fn backoff(failures: u32) -> Duration {
    let pause = Duration::from_millis(25 << failures.clamp(1, 8)).min(LONGEST_BACKOFF);
    pause.mul_f64(1.0 - fastrand::f64() / 4.0)
}

struct Outage {
    since: Instant,
    /// `None` if the source will say when it is over.
    until: Option<Instant>,
    cause: Error,
}

impl Outage {
    fn is_on(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    fn extend(slot: &mut Option<Self>, since: Instant, until: Option<Instant>, cause: Error) {
        let earlier = slot.take().filter(|outage| outage.is_on(since));
        if earlier.is_none() {
            tracing::warn!("{}; trying again", cause.summary());
        }
        *slot = Some(Self { since: earlier.map_or(since, |outage| outage.since), until, cause });
    }
}

#[derive(Default)]
pub(crate) struct Health {
    store_is_failing: bool,
    listing: Option<Outage>,
    reading: Option<Outage>,
    changed: bool,
}

impl Health {
    pub(super) fn take_changed(&mut self) -> bool {
        std::mem::take(&mut self.changed)
    }

    pub fn store_is_failing(&self) -> bool {
        self.store_is_failing
    }

    /// Notes how a write to the store went.
    pub fn store_wrote<T>(&mut self, result: &crate::Result<T>) {
        let failure = result.as_ref().err().filter(|error| error.kind().is_transient());
        if std::mem::replace(&mut self.store_is_failing, failure.is_some()) != failure.is_some() {
            self.changed = true;
            failure.inspect(|error| tracing::warn!("{}; trying again", error.summary()));
        }
    }

    pub fn listing_is_down(&mut self, since: Instant, cause: Error) {
        Outage::extend(&mut self.listing, since, None, cause);
        self.changed = true;
    }

    pub(super) fn listing_is_up(&mut self) {
        self.listing = None;
    }

    pub fn listing_has_failed(&self) -> bool {
        self.listing.is_some()
    }

    pub fn reading_is_down(&mut self, cause: Error) {
        self.changed |= self.reading.is_none();
        Outage::extend(&mut self.reading, Instant::now(), None, cause);
    }

    /// A read failed, and we are the ones to try it again.
    pub fn reading_failed(&mut self, cause: Error) {
        let now = Instant::now();
        Outage::extend(&mut self.reading, now, Some(now + QUIET_FOR), cause);
        self.changed = true;
    }

    pub fn reading_is_up(&mut self) {
        if self.reading.take().is_some() {
            tracing::info!("the source is in reach again");
        }
    }

    /// Since when the source has been out of reach, and why.
    pub fn outage(&self, now: Instant) -> Option<(Instant, &Error)> {
        let outages = [&self.listing, &self.reading].into_iter().flatten();
        let oldest = outages.filter(|outage| outage.is_on(now)).min_by_key(|outage| outage.since);
        oldest.map(|outage| (outage.since, &outage.cause))
    }
}
