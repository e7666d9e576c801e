//! Whether the source is in reach.

use std::time::{Duration, Instant};

use super::Machine;
use crate::Error;

/// A retry that has not failed again within this long is taken to have worked.
const QUIET_FOR: Duration = Duration::from_secs(30);

struct Outage {
    since: Instant,
    /// When the outage is taken to be over, or `None` if the source will say when it is.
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
pub(super) struct Outages {
    listing: Option<Outage>,
    reading: Option<Outage>,
}

impl Outages {
    pub fn listing_is_down(&mut self, since: Instant, cause: Error) {
        Outage::extend(&mut self.listing, since, None, cause);
    }

    pub fn listing_is_up(&mut self) {
        self.listing = None;
    }

    pub fn reading_is_down(&mut self, now: Instant, cause: Error) {
        Outage::extend(&mut self.reading, now, None, cause);
    }

    /// Notes a failed read that the consumer will retry. No source reports the end of such an
    /// outage, so it also ends after `QUIET_FOR` with no failure.
    pub fn reading_failed(&mut self, now: Instant, cause: Error) {
        Outage::extend(&mut self.reading, now, Some(now + QUIET_FOR), cause);
    }

    pub fn reading_is_up(&mut self) {
        if self.reading.take().is_some() {
            tracing::info!("the source is in reach again");
        }
    }

    /// Since when the source has been out of reach, and why.
    pub fn oldest(&self, now: Instant) -> Option<(Instant, &Error)> {
        let outages = [&self.listing, &self.reading].into_iter().flatten();
        let oldest = outages.filter(|outage| outage.is_on(now)).min_by_key(|outage| outage.since);
        oldest.map(|outage| (outage.since, &outage.cause))
    }
}

impl Machine {
    pub fn listing_has_failed(&self) -> bool {
        self.outages.listing.is_some()
    }

    pub(super) fn give_up_at(&self) -> Option<Instant> {
        let limit = self.settings.give_up_after.filter(|_| !self.stopped)?;
        self.outages.oldest(self.now)?.0.checked_add(limit)
    }

    pub(super) fn give_up_if_due(&mut self) {
        if self.is_due(self.give_up_at())
            && let Some((_, cause)) = self.outages.oldest(self.now)
        {
            self.fail(cause.clone());
        }
    }
}
