//! The recorder behind `--metrics`.
//!
//! The exporter keeps a series for good, or drops it when it is idle, which a quiet split is too.
//! So the series of `leftoff_lag` are kept here, each for as long as the consumer holds its handle.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusRecorder;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use parking_lot::Mutex;

const LAG: &str = "leftoff_lag";

pub(super) struct Figures {
    exporter: PrometheusRecorder,
    lag_help: Mutex<String>,
    /// The bits of each value, by its labels as they are written.
    lags: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
}

impl Figures {
    pub fn new(exporter: PrometheusRecorder) -> Self {
        Self { exporter, lag_help: Mutex::default(), lags: Mutex::default() }
    }

    /// Frees what would otherwise pile up while nobody scrapes.
    pub fn tidy(&self) {
        self.exporter.handle().run_upkeep();
        self.drop_ended();
    }

    fn drop_ended(&self) {
        self.lags.lock().retain(|_, value| Arc::strong_count(value) > 1);
    }

    pub fn render(&self) -> String {
        self.drop_ended();
        let mut text = self.exporter.handle().render();
        let lags = self.lags.lock();
        if !lags.is_empty() {
            write_help_line(&mut text, LAG, None, None, &self.lag_help.lock());
            write_type_line(&mut text, LAG, None, None, "gauge");
        }
        for (labels, value) in lags.iter() {
            let value = f64::from_bits(value.load(Ordering::Relaxed));
            let _ = writeln!(text, "{LAG}{{{labels}}} {value}");
        }
        text
    }
}

fn labels(key: &Key) -> String {
    let escaped = |text: &str| text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n");
    let labels =
        key.labels().map(|label| format!("{}=\"{}\"", label.key(), escaped(label.value())));
    Vec::from_iter(labels).join(",")
}

impl Recorder for Figures {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.exporter.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        match name.as_str() {
            LAG => *self.lag_help.lock() = help.into_owned(),
            _ => self.exporter.describe_gauge(name, unit, help),
        }
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.exporter.describe_histogram(name, unit, help);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.exporter.register_counter(key, metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        match key.name() {
            LAG => Gauge::from_arc(self.lags.lock().entry(labels(key)).or_default().clone()),
            _ => self.exporter.register_gauge(key, metadata),
        }
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.exporter.register_histogram(key, metadata)
    }
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;

    fn figures() -> Figures {
        Figures::new(PrometheusBuilder::new().build_recorder())
    }

    fn lag(figures: &Figures, split: &str) -> Gauge {
        metrics::with_local_recorder(figures, || metrics::gauge!(LAG, "split" => split.to_owned()))
    }

    fn series(figures: &Figures) -> Vec<String> {
        figures.render().lines().filter(|line| line.starts_with(LAG)).map(Into::into).collect()
    }

    #[test]
    fn a_lag_series_is_shown_for_as_long_as_its_handle_is_held() {
        let figures = figures();
        let (quiet, ending) = (lag(&figures, "quiet"), lag(&figures, "ending"));
        quiet.set(7);
        assert_eq!(series(&figures).len(), 2);
        drop(ending);
        assert_eq!(series(&figures), [r#"leftoff_lag{split="quiet"} 7"#]);
    }

    #[test]
    fn series_that_have_ended_are_freed_though_nobody_scrapes() {
        let figures = figures();
        let _quiet = lag(&figures, "quiet");
        (0..20_000).for_each(|split| lag(&figures, &split.to_string()).set(1));
        figures.tidy();
        assert_eq!(figures.lags.lock().len(), 1);
    }

    #[test]
    fn splits_whose_names_differ_have_labels_that_differ() {
        let figures = figures();
        let _held = [r"c\d", r"c\\d", "c\"\n"].map(|split| lag(&figures, split));
        let expected = [r#"c\"\n"#, r"c\\\\d", r"c\\d"];
        assert_eq!(series(&figures), expected.map(|name| format!("{LAG}{{split=\"{name}\"}} 0")));
    }
}
