//! `leftoff status`.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leftoff::reset::{Condition, Survey};
use leftoff::source::{AnySource, Known};
use leftoff::spool::{self, Level};
use leftoff::{
    AckedRange, Admin, Error, ErrorKind, Phase, PipelineHealth, Pipelines, Position, Result,
    SourceInfo, Split, SplitId, Timestamp,
};
use serde::Serialize;

use crate::health::{Report, describe_spool};
use crate::locate::Locator;
use crate::output::{self, or_dash, say};
use crate::plain::plain;
use crate::preview::count;
use crate::table::Table;
use crate::{client, natural, parse};

/// Reading a stopped store locks it, so `--watch` must pause long enough for a starting consumer to
/// take the lock.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// Only this source
    source: Option<String>,

    /// Ask the source how far behind each split is
    #[arg(long)]
    lag: bool,

    /// Exit with 1 if a source's oldest undelivered record is older than this. It asks as --lag does
    #[arg(long, value_name = "D", value_parser = parse::duration, conflicts_with = "watch")]
    max_lag: Option<Duration>,

    /// Show only the running pipelines, as /healthz does, and exit with 1 unless all are healthy
    #[arg(long, conflicts_with_all = ["watch", "lag", "max_lag"])]
    health: bool,

    /// Print it again and again, until interrupted. With --json, one array a line
    #[arg(long)]
    watch: bool,

    /// The pause between two looks of --watch
    #[arg(long, value_name = "D", value_parser = parse::duration, default_value = "1s")]
    interval: Duration,

    /// Print an array with one object a split
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    locator: Locator,
}

/// One source at one moment.
struct Look {
    info: SourceInfo,
    splits: Arc<Known>,
    survey: Option<Survey>,
    spool: Option<Level>,
}

/// A store at one moment.
struct Looks {
    sources: Vec<Look>,
    running: Report,
}

/// The clients of `--watch` stay connected, by source and stored URL.
type Clients = HashMap<(String, Option<String>), Result<AnySource>>;

#[derive(Serialize)]
struct Row<'a> {
    source: &'a str,
    split: &'a SplitId,
    status: leftoff::Status,
    next: Option<&'a Position>,
    phase: Phase,
    parents: &'a [SplitId],
    #[serde(serialize_with = "as_text")]
    updated: Timestamp,
    acked: Vec<Acked<'a>>,
    #[serde(flatten)]
    lag: Option<Lag<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    spool: Option<&'a Level>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pipeline: Option<&'a PipelineHealth>,
}

#[derive(Serialize)]
struct Acked<'a> {
    first: &'a Position,
    next: &'a Position,
    records: u64,
}

impl<'a> Acked<'a> {
    fn of(range: &'a AckedRange) -> Self {
        Self { first: range.first(), next: range.next(), records: range.records() }
    }

    /// Such as `52 in 2 ranges`.
    fn summary(ranges: &[Self]) -> Option<String> {
        let records: u128 = ranges.iter().map(|range| u128::from(range.records)).sum();
        (!ranges.is_empty())
            .then(|| format!("{records} in {}", count(ranges.len() as u64, "range")))
    }
}

#[derive(Serialize)]
struct Lag<'a> {
    end: Option<&'a Position>,
    lag: Option<u64>,
    lag_seconds: Option<u64>,
    condition: Option<&'static str>,
}

fn as_text<S: serde::Serializer>(time: &Timestamp, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(time)
}

impl Look {
    fn rows<'a>(&'a self, running: &'a Report) -> Vec<Row<'a>> {
        let pipeline = running.get(self.info.name());
        let mut rows = Vec::from_iter(self.splits.iter().map(|split| Row {
            source: self.info.name(),
            split: split.id(),
            status: split.status(),
            next: split.position(),
            phase: split.checkpoint().map(|checkpoint| checkpoint.phase()).unwrap_or_default(),
            parents: split.parents(),
            updated: split.updated(),
            acked: split.acked().iter().map(Acked::of).collect(),
            lag: self.survey.as_ref().map(|survey| Lag::new(survey, split)),
            spool: pipeline.map_or(self.spool.as_ref(), |health| health.spool.as_ref()),
            pipeline,
        }));
        rows.sort_by(|a, b| natural::order(a.split, b.split));
        rows
    }

    /// How long the source's oldest undelivered record has waited. A healthy running pipeline's own
    /// figure is preferred.
    fn time_behind(&self, running: &Report) -> Duration {
        if let Some(seconds) = self.live_lag(running) {
            return Duration::from_secs(seconds);
        }
        let spooled = self.spool.as_ref().and_then(|level| level.since);
        let spooled =
            spooled.and_then(|since| Timestamp::now().duration_since(since).try_into().ok());
        let unread =
            self.splits.iter().filter_map(|split| self.survey.as_ref()?.time_behind(split));
        unread.chain(spooled).max().unwrap_or_default()
    }

    fn live_lag(&self, running: &Report) -> Option<u64> {
        running.get(self.info.name()).filter(|health| health.is_healthy())?.lag_seconds
    }

    fn failure(&self) -> Option<Error> {
        let cause = self.survey.as_ref()?.failure()?;
        let error = Error::new(cause.kind(), format!("no lag for {:?}", self.info.name()));
        Some(
            error
                .with_source_name(self.info.name())
                .with_way_out_of(cause)
                .with_cause(cause.clone()),
        )
    }
}

impl<'a> Lag<'a> {
    fn new(survey: &'a Survey, split: &Split) -> Self {
        let condition = match survey.condition(split) {
            Some(Condition::Expired) => Some("expired"),
            Some(Condition::BeyondEnd) => Some("beyond-end"),
            Some(Condition::Replaced) => Some("replaced"),
            Some(Condition::Unlisted) if split.status() == leftoff::Status::Active => {
                Some("unlisted")
            }
            _ => None,
        };
        let lag_seconds = survey.time_behind(split).map(|time| time.as_secs());
        Self { end: survey.end(split.id()), lag: survey.lag(split), lag_seconds, condition }
    }
}

impl Status {
    pub fn run(self, store: &Path) -> Result<()> {
        let (admin, mut clients) = (Admin::new(store), Clients::new());
        if self.health {
            return self.show_health(&admin);
        }
        client::block_on(async {
            let mut looks = self.look(&admin, &mut clients).await;
            if !self.watch {
                let looks = looks?;
                let failure = self.show(&looks)?;
                return self.too_far_behind(&looks).or(failure).map_or(Ok(()), Err);
            }
            looks.as_ref().map_err(Error::clone)?;
            loop {
                let trouble = match looks {
                    Ok(looks) => self.show(&looks)?,
                    Err(error) if passes(&error) => Some(error),
                    Err(error) => return Err(error),
                };
                trouble.iter().for_each(warn);
                tokio::time::sleep(self.interval.max(SHORTEST_INTERVAL)).await;
                looks = self.look(&admin, &mut clients).await;
            }
        })
    }

    fn running(&self, admin: &Admin) -> Result<Report> {
        let mut running = Pipelines::health_in(admin)?;
        if let Some(all) = &mut running {
            all.retain(|health| self.source.as_ref().is_none_or(|source| *source == health.name));
        }
        Ok(Report::of(running.filter(|all| !all.is_empty())))
    }

    fn show_health(&self, admin: &Admin) -> Result<()> {
        let running = self.running(admin)?;
        output::print(|out| {
            if self.json { output::write_json(out, &running) } else { running.write_table(out) }
        })?;
        let message = match running.pipelines.iter().find(|health| !health.is_healthy()) {
            _ if running.healthy => return Ok(()),
            Some(health) => format!("{:?} is {}", health.name, health.state),
            None => "no such pipeline is running on this store".into(),
        };
        Err(Error::new(ErrorKind::Stalled, message))
    }

    fn too_far_behind(&self, Looks { sources, running }: &Looks) -> Option<Error> {
        let is_stored = |name: &str| sources.iter().any(|look| look.info.name() == name);
        let mut unknown =
            running.pipelines.iter().filter(|one| !one.is_healthy() && !is_stored(&one.name));
        if let Some(one) = unknown.next().filter(|_| self.max_lag.is_some()) {
            let message = format!("{:?} is {}, and has read nothing yet", one.name, one.state);
            return Some(Error::new(ErrorKind::Stalled, message));
        }
        let lags = sources.iter().map(|look| (look.time_behind(running), look.info.name()));
        let (lag, name) =
            lags.max().filter(|(lag, _)| self.max_lag.is_some_and(|most| *lag > most))?;
        let message =
            format!("the oldest undelivered record of {name:?} is {} s old", lag.as_secs());
        Some(Error::new(ErrorKind::Stalled, message))
    }

    async fn look(&self, admin: &Admin, clients: &mut Clients) -> Result<Looks> {
        let running = self.running(admin)?;
        let mut sources = self.read(admin, &running)?;
        // Ask the source only if needed: it may require credentials that the running pipeline has
        // and this command lacks.
        let must_ask = |look: &&mut Look| {
            self.lag || (self.max_lag.is_some() && look.live_lag(&running).is_none())
        };
        let looks = Vec::from_iter(sources.iter_mut().filter(must_ask));
        // Survey all sources at once, so that unreachable ones share one timeout.
        let mut surveys = Vec::new();
        for Look { info, splits, .. } in looks.iter().map(|look| &**look) {
            let key = (info.name().to_owned(), info.url().map(str::to_owned));
            let source = match clients.get(&key) {
                Some(source) => source.clone(),
                None => clients.entry(key).or_insert(self.locator.find(info)?).clone(),
            };
            let (splits, patience) = (splits.clone(), self.locator.timeout);
            surveys.push(tokio::spawn(async move {
                match source {
                    Ok(source) => Survey::of(&source, &splits, patience).await,
                    Err(unknown) => Survey::unavailable(unknown),
                }
            }));
        }
        for (look, survey) in looks.into_iter().zip(surveys) {
            let failed = |cause| Error::new(ErrorKind::Io, "the client failed").with_cause(cause);
            look.survey = Some(survey.await.map_err(failed)?);
        }
        Ok(Looks { sources, running })
    }

    fn read(&self, admin: &Admin, running: &Report) -> Result<Vec<Look>> {
        let snapshot = admin.snapshot()?;
        let mut sources = match &self.source {
            // A running pipeline's source may not be in the store yet.
            Some(name) if running.get(name).is_some() => Vec::from_iter(snapshot.source(name)),
            Some(name) => vec![snapshot.source(name)?],
            None => snapshot.sources()?.into_iter().filter(|info| !info.is_spool()).collect(),
        };
        sources.sort_by(|a, b| natural::order(a.name(), b.name()));
        let look = |info: SourceInfo| {
            let splits = Arc::new(Known::in_snapshot(&snapshot, info.name())?);
            let spool = spool::level(admin, &snapshot, info.name())?;
            Ok(Look { info, splits, survey: None, spool })
        };
        sources.into_iter().map(look).collect()
    }

    /// Prints the splits, and returns the first failure of a source that could be asked. The
    /// other failures are warnings.
    fn show(&self, looks: &Looks) -> Result<Option<Error>> {
        let rows = Vec::from_iter(looks.sources.iter().flat_map(|look| look.rows(&looks.running)));
        output::print(|out| match (self.json, self.watch) {
            (true, false) => output::write_json(out, &rows),
            (true, true) => {
                serde_json::to_writer(&mut *out, &rows)?;
                writeln!(out)
            }
            (false, false) => self.write_tables(out, &rows, looks),
            (false, true) => {
                let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
                writeln!(out, "{clear}{:.0}", Timestamp::now())?;
                self.write_tables(out, &rows, looks)?;
                writeln!(out)
            }
        })?;
        let mut first = None;
        for failure in looks.sources.iter().filter_map(Look::failure) {
            match first {
                None if failure.kind() != ErrorKind::Unsupported => first = Some(failure),
                _ => warn(&failure),
            }
        }
        Ok(first)
    }

    fn write_tables(&self, out: &mut dyn Write, rows: &[Row<'_>], looks: &Looks) -> io::Result<()> {
        self.write_splits(out, rows)?;
        if !looks.running.pipelines.is_empty() {
            writeln!(out)?;
            looks.running.write_table(out)?;
        }
        let stopped =
            looks.sources.iter().filter(|look| looks.running.get(look.info.name()).is_none());
        for (name, level) in
            stopped.filter_map(|look| Some((look.info.name(), look.spool.as_ref()?)))
        {
            writeln!(out, "\nThe spool of {} has {}.", plain(name), describe_spool(level))?;
        }
        Ok(())
    }

    fn write_splits(&self, out: &mut dyn Write, rows: &[Row<'_>]) -> io::Result<()> {
        let has_lag = self.lag || rows.iter().any(|row| row.lag.is_some());
        let (before, after) = (["SOURCE", "SPLIT", "STATUS", "NEXT"], ["PHASE", "UPDATED"]);
        let lag = ["END", "LAG", "SECONDS"].into_iter().filter(|_| has_lag);
        let has_conditions =
            rows.iter().flat_map(|row| &row.lag).any(|lag| lag.condition.is_some());
        let has_acked = rows.iter().any(|row| !row.acked.is_empty());
        let header =
            before.into_iter().chain(has_acked.then_some("ACKED BEYOND")).chain(lag).chain(after);
        let mut table = Table::new(header.chain(has_conditions.then_some("CONDITION")));
        for row in rows {
            let mut cells = vec![row.source.into(), row.split.to_string()];
            cells.extend([row.status.to_string(), or_dash(row.next)]);
            cells.extend(has_acked.then(|| or_dash(Acked::summary(&row.acked))));
            let lag = row.lag.as_ref().map(|lag| (lag.end, lag.lag, lag.lag_seconds));
            let (end, lag, seconds) = lag.unwrap_or_default();
            cells.extend(
                [or_dash(end), or_dash(lag), or_dash(seconds)].into_iter().filter(|_| has_lag),
            );
            cells.extend([row.phase.to_string(), format!("{:.0}", row.updated)]);
            cells.extend(row.lag.iter().flat_map(|lag| lag.condition).map(Into::into));
            table.push(cells);
        }
        table.write(out)
    }
}

/// Whether `--watch` goes on after this error: the store's holder may be stopping or starting.
fn passes(error: &Error) -> bool {
    error.kind().is_transient() || matches!(error.kind(), ErrorKind::Held | ErrorKind::Closed)
}

fn warn(error: &Error) {
    say(format_args!("warning: {}", plain(&error.summary())));
}
