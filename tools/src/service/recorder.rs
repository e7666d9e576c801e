//! The recorder behind `/metrics`.
//!
//! The Prometheus exporter either keeps a series for good or drops it when idle, which would also
//! drop a quiet split's. So the lag series are kept here instead, each for as long as the consumer
//! holds its handle.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use metrics::atomics::AtomicU64;
use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use metrics_exporter_prometheus::PrometheusRecorder;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use parking_lot::Mutex;

use crate::health::escaped;

const LAGS: [&str; 2] = ["leftoff_lag", "leftoff_lag_seconds"];

#[derive(Default)]
struct Lag {
    help: String,
    /// Each series' `f64` value as bits, keyed by its rendered labels.
    series: BTreeMap<String, Arc<AtomicU64>>,
}

fn which_lag(name: &str) -> Option<usize> {
    LAGS.iter().position(|lag| *lag == name)
}

#[derive(Clone)]
pub(super) struct Figures {
    exporter: Arc<PrometheusRecorder>,
    lags: Arc<Mutex<[Lag; LAGS.len()]>>,
}

impl Figures {
    pub fn new(exporter: PrometheusRecorder) -> Self {
        Self { exporter: Arc::new(exporter), lags: Arc::default() }
    }

    /// Frees what would otherwise pile up while nobody scrapes.
    pub fn tidy(&self) {
        self.exporter.handle().run_upkeep();
        self.drop_ended();
    }

    fn drop_ended(&self) {
        for lag in self.lags.lock().iter_mut() {
            lag.series.retain(|_, value| Arc::strong_count(value) > 1);
        }
    }

    pub fn render(&self) -> String {
        self.drop_ended();
        let mut text = self.exporter.handle().render();
        for (name, Lag { help, series }) in LAGS.iter().zip(self.lags.lock().iter()) {
            if !series.is_empty() {
                write_help_line(&mut text, name, None, None, help);
                write_type_line(&mut text, name, None, None, "gauge");
            }
            for (labels, value) in series {
                let value = f64::from_bits(value.load(Ordering::Relaxed));
                let _ = writeln!(text, "{name}{{{labels}}} {value}");
            }
        }
        text
    }
}

fn labels(key: &Key) -> String {
    let labels =
        key.labels().map(|label| format!("{}=\"{}\"", label.key(), escaped(label.value())));
    Vec::from_iter(labels).join(",")
}

impl Recorder for Figures {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.exporter.describe_counter(name, unit, help);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        match which_lag(name.as_str()) {
            Some(lag) => self.lags.lock()[lag].help = help.into_owned(),
            None => self.exporter.describe_gauge(name, unit, help),
        }
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, help: SharedString) {
        self.exporter.describe_histogram(name, unit, help);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        self.exporter.register_counter(key, metadata)
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        match which_lag(key.name()) {
            Some(lag) => Gauge::from_arc(
                self.lags.lock()[lag].series.entry(labels(key)).or_default().clone(),
            ),
            None => self.exporter.register_gauge(key, metadata),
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

    const LAG: &str = LAGS[0];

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
        drop(metrics::with_local_recorder(
            &figures,
            || metrics::gauge!(LAGS[1], "split" => "ended"),
        ));
        assert_eq!(series(&figures), [r#"leftoff_lag{split="quiet"} 7"#]);
    }

    #[test]
    fn series_that_have_ended_are_freed_though_nobody_scrapes() {
        let figures = figures();
        let _quiet = lag(&figures, "quiet");
        (0..20_000).for_each(|split| lag(&figures, &split.to_string()).set(1));
        figures.tidy();
        assert_eq!(figures.lags.lock()[0].series.len(), 1);
    }

    #[test]
    fn splits_whose_names_differ_have_labels_that_differ() {
        let figures = figures();
        let _held = [r"c\d", r"c\\d", "c\"\n"].map(|split| lag(&figures, split));
        let expected = [r#"c\"\n"#, r"c\\\\d", r"c\\d"];
        assert_eq!(series(&figures), expected.map(|name| format!("{LAG}{{split=\"{name}\"}} 0")));
    }
}
