//! The pipelines' health: as JSON, as a table and as figures.

use std::fmt::Write as _;
use std::io::{self, Write};

use indicatif::HumanBytes;
use leftoff::PipelineHealth;
use leftoff::spool::Level;
use metrics_exporter_prometheus::formatting::{write_help_line, write_type_line};
use serde::Serialize;

use crate::output::or_dash;
use crate::preview::count;
use crate::remedy::with_flags;
use crate::table::Table;

/// The body of `/healthz`.
#[derive(Serialize)]
pub(crate) struct Report {
    pub healthy: bool,
    pub pipelines: Vec<PipelineHealth>,
}

type Figure = fn(&PipelineHealth) -> Option<u64>;

const FIGURES: [(&str, &str, Figure); 5] = [
    ("leftoff_pipeline_healthy", "1 while a pipeline is reading or idle", |health| {
        Some(health.is_healthy().into())
    }),
    (
        "leftoff_pipeline_lag_seconds",
        "How long its oldest undelivered record has waited",
        |health| health.lag_seconds,
    ),
    ("leftoff_spool_records", "Records that wait in its spool", |health| {
        Some(health.spool.as_ref()?.records)
    }),
    ("leftoff_spool_bytes", "The size of its spool's files", |health| {
        Some(health.spool.as_ref()?.bytes)
    }),
    ("leftoff_spool_limit_bytes", "The size at which its source waits", |health| {
        health.spool.as_ref()?.limit
    }),
];

/// A label's value, as Prometheus reads it.
pub(crate) fn escaped(text: &str) -> String {
    text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
}

/// Such as `12 records, 1.20 MiB of 2.00 GiB`.
pub(crate) fn describe_spool(Level { records, bytes, limit, is_full, .. }: &Level) -> String {
    let limit = limit.map_or(String::new(), |limit| format!(" of {}", HumanBytes(limit)));
    let full = if *is_full { ", full" } else { "" };
    format!("{}, {}{limit}{full}", count(*records, "record"), HumanBytes(*bytes))
}

impl Report {
    /// `pipelines` is `None` if the process runs no pipelines or has yet to start them, which is
    /// unhealthy.
    pub fn of(pipelines: Option<Vec<PipelineHealth>>) -> Self {
        let healthy =
            pipelines.as_ref().is_some_and(|all| all.iter().all(PipelineHealth::is_healthy));
        let mut pipelines = pipelines.unwrap_or_default();
        for cause in pipelines.iter_mut().flat_map(|health| &mut health.cause) {
            *cause = with_flags(cause);
        }
        Self { healthy, pipelines }
    }

    pub fn get(&self, name: &str) -> Option<&PipelineHealth> {
        self.pipelines.iter().find(|health| health.name == name)
    }

    pub fn metrics(&self) -> String {
        let mut text = String::new();
        for (name, help, figure) in FIGURES {
            let series =
                self.pipelines.iter().filter_map(|health| Some((&health.name, figure(health)?)));
            for (index, (source, value)) in series.enumerate() {
                if index == 0 {
                    write_help_line(&mut text, name, None, None, help);
                    write_type_line(&mut text, name, None, None, "gauge");
                }
                let _ = writeln!(text, "{name}{{source=\"{}\"}} {value}", escaped(source));
            }
        }
        text
    }

    pub fn write_table(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut table =
            Table::new(["PIPELINE", "STATE", "LAST COMMIT", "LAG", "SECONDS", "SPOOL", "CAUSE"]);
        for health in &self.pipelines {
            table.push([
                health.name.clone(),
                health.state.to_string(),
                or_dash(health.last_commit.map(|time| format!("{time:.0}"))),
                or_dash(health.lag),
                or_dash(health.lag_seconds),
                or_dash(health.spool.as_ref().map(describe_spool)),
                or_dash(health.cause.as_ref()),
            ]);
        }
        table.write(out)
    }
}
