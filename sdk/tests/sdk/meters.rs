//! A recorder of the figures that are registered on the test's own thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use parking_lot::Mutex;

/// Each series is named by its name and its labels' values, with spaces between.
#[derive(Default)]
pub struct Meters(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Meters {
    /// `None` unless the consumer holds its handle.
    pub fn counter(&self, series: &str) -> Option<u64> {
        let all = self.0.lock();
        let value = all.get(series).filter(|value| Arc::strong_count(value) > 1)?;
        Some(value.load(Ordering::Relaxed))
    }

    pub fn gauge(&self, series: &str) -> Option<f64> {
        self.counter(series).map(f64::from_bits)
    }

    fn register(&self, key: &Key) -> Arc<AtomicU64> {
        let labels = key.labels().map(|label| format!(" {}", label.value()));
        let series = format!("{}{}", key.name(), String::from_iter(labels));
        self.0.lock().entry(series).or_default().clone()
    }
}

impl Recorder for Meters {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.register(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.register(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}
