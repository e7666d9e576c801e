//! Logs through `tracing`, and figures through `metrics`.

use std::time::Duration;

use metrics::{Counter, Gauge, Histogram, Unit};

use crate::errors::log_error;
use crate::record::Slice;
use crate::{Checkpoint, Event, Position, SplitId};

pub(crate) struct Meters {
    source: String,
    records: Counter,
    bytes: Counter,
    resets: Counter,
    skipped: Counter,
    expired: Counter,
    possible_gaps: Counter,
    held: Gauge,
    commit_time: Histogram,
    /// Offsets that the source has sent or passed over in this run.
    pub offsets_passed: u64,
}

impl Meters {
    pub fn new(source: &str) -> Self {
        metrics::describe_counter!("leftoff_records_total", "Records handed to the application");
        metrics::describe_counter!(
            "leftoff_bytes_total",
            Unit::Bytes,
            "Their keys, values and headers"
        );
        metrics::describe_counter!(
            "leftoff_resets_total",
            "Resets of a split being read, automatic or not"
        );
        metrics::describe_counter!(
            "leftoff_skipped_records_total",
            "Records passed over, by cause"
        );
        metrics::describe_counter!(
            "leftoff_possible_gaps_total",
            "Places where records may have been lost"
        );
        metrics::describe_gauge!("leftoff_held", "Splits and files that can't be read on in");
        metrics::describe_histogram!(
            "leftoff_commit_seconds",
            Unit::Seconds,
            "Time to make a commit durable"
        );
        metrics::describe_gauge!("leftoff_lag", "Offsets between a split's checkpoint and its end");
        metrics::describe_gauge!(
            "leftoff_lag_seconds",
            Unit::Seconds,
            "How long a split's oldest uncommitted record has waited"
        );
        metrics::describe_gauge!(
            "leftoff_consecutive_errors",
            "Monitor checks that failed in a row"
        );
        let label = || source.to_owned();
        let skipped = |cause: &'static str| metrics::counter!("leftoff_skipped_records_total", "source" => label(), "cause" => cause);
        let meters = Self {
            source: label(),
            records: metrics::counter!("leftoff_records_total", "source" => label()),
            bytes: metrics::counter!("leftoff_bytes_total", "source" => label()),
            resets: metrics::counter!("leftoff_resets_total", "source" => label()),
            skipped: skipped("poison"),
            expired: skipped("expired"),
            possible_gaps: metrics::counter!("leftoff_possible_gaps_total", "source" => label()),
            held: metrics::gauge!("leftoff_held", "source" => label()),
            commit_time: metrics::histogram!("leftoff_commit_seconds", "source" => label()),
            offsets_passed: 0,
        };
        // Create each series at zero: an alert on an increase needs a sample from before it.
        [&meters.possible_gaps, &meters.skipped, &meters.expired]
            .iter()
            .for_each(|c| c.increment(0));
        meters.held(0);
        meters.consecutive_errors("store", 0);
        meters.consecutive_errors("source", 0);
        meters
    }

    pub fn held(&self, count: usize) {
        self.held.set(count as f64);
    }

    /// The gauge of a split's lag. The `metrics` crate can't remove a series, so the handle is
    /// dropped when reading of the split ends, which a recorder can take as the end of the series.
    pub fn lag(&self, split: &SplitId) -> Gauge {
        metrics::gauge!("leftoff_lag", "source" => self.source.clone(), "split" => split.to_string())
    }

    pub fn lag_seconds(&self, split: &SplitId) -> Gauge {
        metrics::gauge!("leftoff_lag_seconds", "source" => self.source.clone(), "split" => split.to_string())
    }

    pub fn consecutive_errors(&self, of: &'static str, count: u32) {
        metrics::gauge!("leftoff_consecutive_errors", "source" => self.source.clone(), "of" => of)
            .set(count);
    }

    pub fn passed(&mut self, from: &Checkpoint, to: &Checkpoint) {
        let offsets = distance(from.position(), to.position());
        self.offsets_passed = self.offsets_passed.saturating_add(offsets);
    }

    pub fn delivered(&self, records: &Slice) {
        self.records.increment(records.len() as u64);
        self.bytes.increment(records.len_bytes() as u64);
    }

    pub fn skipped(&self, records: u64) {
        self.skipped.increment(records);
    }

    pub fn committed(&self, took: Duration) {
        self.commit_time.record(took);
    }
}

fn distance(from: &Position, to: &Position) -> u64 {
    to.offset().zip(from.offset()).map_or(0, |(to, from)| to.saturating_sub(from))
}

pub(crate) fn report(source: &str, meters: &Meters, event: &Event) {
    match event {
        Event::Batch(_) => {}
        Event::Assigned { split, next } => tracing::debug!(source, ?split, %next, "assigned"),
        Event::AcksWanted { split } => tracing::debug!(source, ?split, "waiting for acks"),
        Event::Revoked { split } => tracing::info!(source, ?split, "revoked"),
        Event::Lost { split } => tracing::warn!(source, ?split, "lost"),
        Event::Finished { split } => tracing::debug!(source, ?split, "finished"),
        Event::Reset { split, next } => {
            meters.resets.increment(1);
            tracing::info!(source, ?split, %next, "reset");
        }
        Event::Gap { split, from, to } => {
            meters.resets.increment(1);
            meters.expired.increment(to.as_ref().map_or(0, |to| distance(from, to)));
            if to.as_ref() == Some(from) {
                return tracing::warn!(
                    source,
                    ?split,
                    "gap: at {from}, the server lost what it kept"
                );
            }
            let to = to.as_ref().map_or("its end".into(), Position::to_string);
            tracing::warn!(source, ?split, "gap: the records from {from} to {to} expired unread");
        }
        Event::PossibleGap { split, at, reason } => {
            meters.possible_gaps.increment(1);
            tracing::warn!(source, ?split, "possible gap at {at}: {reason}");
        }
        Event::Held { error } => log_error(source, error, ""),
        Event::MonitorFailed { consecutive, error } => {
            tracing::warn!(source, consecutive, "a check failed: {}", error.summary());
        }
        Event::MonitorRecovered {} => {
            tracing::info!(source, consecutive = 0, "a check passed again")
        }
        Event::Notice { message } => tracing::info!(source, "{message}"),
    }
}
