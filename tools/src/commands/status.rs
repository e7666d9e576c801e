//! `leftoff status`.

use std::collections::HashMap;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leftoff::reset::{Condition, Survey};
use leftoff::source::{AnySource, Known};
use leftoff::{
    AckedRange, Admin, Error, ErrorKind, Phase, Position, Result, SourceInfo, Split, SplitId,
    Timestamp,
};
use serde::Serialize;

use crate::locate::Locator;
use crate::output::{self, or_dash, plain, say};
use crate::preview::count;
use crate::table::Table;
use crate::{client, natural, parse};

/// Looking at a stopped store locks it, so a consumer that is starting needs gaps to get in.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// Only this source
    source: Option<String>,

    /// Ask the source how far behind each split is
    #[arg(long)]
    lag: bool,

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
    fn rows(&self) -> Vec<Row<'_>> {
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
        }));
        rows.sort_by(|a, b| natural::order(a.split, b.split));
        rows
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
        client::block_on(async {
            let mut looks = self.look(&admin, &mut clients).await;
            if !self.watch {
                return self.show(&looks?)?.map_or(Ok(()), Err);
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

    async fn look(&self, admin: &Admin, clients: &mut Clients) -> Result<Vec<Look>> {
        let mut looks = self.read(admin)?;
        if !self.lag {
            return Ok(looks);
        }
        // All at once, so that sources out of reach share one wait.
        let mut surveys = Vec::new();
        for Look { info, splits, .. } in &looks {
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
        for (look, survey) in looks.iter_mut().zip(surveys) {
            let failed = |cause| Error::new(ErrorKind::Io, "the client failed").with_cause(cause);
            look.survey = Some(survey.await.map_err(failed)?);
        }
        Ok(looks)
    }

    fn read(&self, admin: &Admin) -> Result<Vec<Look>> {
        let snapshot = admin.snapshot()?;
        let mut sources = match &self.source {
            Some(name) => vec![snapshot.source(name)?],
            None => snapshot.sources()?,
        };
        sources.sort_by(|a, b| natural::order(a.name(), b.name()));
        let look = |info: SourceInfo| {
            let splits = Arc::new(Known::in_snapshot(&snapshot, info.name())?);
            Ok(Look { info, splits, survey: None })
        };
        sources.into_iter().map(look).collect()
    }

    /// Prints the splits, and returns the first failure of a source that could be asked. The
    /// other failures are warnings.
    fn show(&self, looks: &[Look]) -> Result<Option<Error>> {
        let rows = Vec::from_iter(looks.iter().flat_map(Look::rows));
        output::print(|out| match (self.json, self.watch) {
            (true, false) => output::write_json(out, &rows),
            (true, true) => {
                serde_json::to_writer(&mut *out, &rows)?;
                writeln!(out)
            }
            (false, false) => self.write_table(out, &rows),
            (false, true) => {
                let clear = if io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
                writeln!(out, "{clear}{:.0}", Timestamp::now())?;
                self.write_table(out, &rows)?;
                writeln!(out)
            }
        })?;
        let mut first = None;
        for failure in looks.iter().filter_map(Look::failure) {
            match first {
                None if failure.kind() != ErrorKind::Unsupported => first = Some(failure),
                _ => warn(&failure),
            }
        }
        Ok(first)
    }

    fn write_table(&self, out: &mut dyn Write, rows: &[Row<'_>]) -> io::Result<()> {
        let (before, after) = (["SOURCE", "SPLIT", "STATUS", "NEXT"], ["PHASE", "UPDATED"]);
        let lag = ["END", "LAG", "SECONDS"].into_iter().filter(|_| self.lag);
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
            cells.extend(
                row.lag
                    .iter()
                    .flat_map(|lag| [or_dash(lag.end), or_dash(lag.lag), or_dash(lag.lag_seconds)]),
            );
            cells.extend([row.phase.to_string(), format!("{:.0}", row.updated)]);
            cells.extend(row.lag.iter().flat_map(|lag| lag.condition).map(Into::into));
            table.push(cells);
        }
        table.write(out)
    }
}

/// Whether a watch goes on after this: the store's holder may be stopping or starting.
fn passes(error: &Error) -> bool {
    error.kind().is_transient() || matches!(error.kind(), ErrorKind::Held | ErrorKind::Closed)
}

fn warn(error: &Error) {
    say(format_args!("warning: {}", plain(&error.summary())));
}
