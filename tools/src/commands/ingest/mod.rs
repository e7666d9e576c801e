//! `leftoff ingest`.

mod descriptors;
mod destination;
mod format;
mod metrics;
mod out;
mod preflight;
mod progress;
mod pump;
mod recorder;
mod signals;
mod stream;
#[cfg(test)]
mod tests;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use leftoff::source::AnySource;
use leftoff::sources::UrlOptions;
use leftoff::{
    Consumer, ConsumerBuilder, Error, ErrorKind, Monitor, OnExpired, Result, Source, Start, Store,
    Until,
};

use self::destination::Destination;
use self::format::Format;
use self::pump::{Pump, Sink, SinkHealth};
use self::signals::Stop;
use crate::client::{self, ClientSettings};
use crate::{logging, output, parse};

/// How long a run without `--follow` bears an unreachable source. With the consumer's close, it
/// ends within 30 seconds.
const GIVE_UP_AFTER: Duration = Duration::from_secs(18);

#[derive(Debug, clap::Args)]
pub(crate) struct Ingest {
    /// A path or glob, kafka://host:9092/topic, gen:?splits=4&records=1000, or another source's URL
    url: String,

    /// More paths or globs, which are read as one source with the first
    #[arg(value_name = "PATH")]
    more_paths: Vec<PathBuf>,

    /// Leave out the files that this matches; with no slash, by their names. May be repeated
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<PathBuf>,

    /// The name that the store keeps this source's checkpoints under
    #[arg(long, value_name = "SOURCE")]
    name: String,

    /// Append each record to this file exactly once [default: stdout, at least once]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Go on reading as records arrive, and wait for a source that is out of reach or has no files yet
    #[arg(long)]
    follow: bool,

    /// How to write a record
    #[arg(long, value_enum, default_value_t = Format::Jsonl)]
    format: Format,

    /// Where the first run starts: earliest (the default), latest, a time, or group:ID
    #[arg(long, value_name = "WHERE", value_parser = start)]
    start: Option<Start>,

    /// Stop each split before its first record at or after this time or position
    #[arg(long, value_name = "TIME|POSITION", value_parser = until)]
    until: Option<Until>,

    /// What to do when the records at a checkpoint have expired
    #[arg(long, value_enum, value_name = "ACTION", default_value_t = Expired::Fail)]
    on_expired: Expired,

    /// Share the partitions with the other members of this Kafka consumer group
    #[arg(long, value_name = "ID", conflicts_with = "mirror_to")]
    group: Option<String>,

    /// Copy the checkpoints to this Kafka consumer group, for lag tools
    #[arg(long, value_name = "ID")]
    mirror_to: Option<String>,

    #[command(flatten)]
    client: ClientSettings,

    /// Fail if there is no store, rather than start afresh in a new one
    #[arg(long)]
    no_create: bool,

    /// The files are finished, so a last line needs no newline
    #[arg(long)]
    complete: bool,

    /// The time before the monitor's first check
    #[arg(long, value_name = "D", default_value = "15s", value_parser = parse::duration)]
    monitor_delay: Duration,

    /// The time between its checks
    #[arg(long, value_name = "D", default_value = "60s", value_parser = interval)]
    monitor_interval: Duration,

    /// Stop when the store or the --out file has failed this many checks in a row
    #[arg(long, value_name = "N", default_value = "5")]
    monitor_max_errors: NonZeroU32,

    /// Serve figures for Prometheus at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = metrics::address)]
    metrics: Option<SocketAddr>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Expired {
    /// Stop with exit code 3
    Fail,
    /// Record the gap, and go on from the earliest record left
    Earliest,
}

fn start(text: &str) -> Result<Start, String> {
    match (text, text.strip_prefix("group:")) {
        ("earliest", _) => Ok(Start::Earliest),
        ("latest", _) => Ok(Start::Latest),
        (_, Some("")) => Err("write the group's id after group:".into()),
        (_, Some(group)) => Ok(Start::Group(group.into())),
        _ if text.contains(|c: char| c.is_ascii_digit()) => parse::time(text).map(Start::Time),
        _ => Err("write earliest, latest, a time such as 2026-03-01T08:00:00Z, or group:ID".into()),
    }
}

fn until(text: &str) -> Result<Until, String> {
    text.parse()
        .map(Until::Position)
        .or_else(|_| parse::time(text).map(Until::Time))
        .map_err(|why| format!("{why}; or write a position, such as 1200 or at:3.1200"))
}

fn interval(text: &str) -> Result<Duration, String> {
    Some(parse::duration(text)?).filter(|time| !time.is_zero()).ok_or("it can't be zero".into())
}

/// A run that has all that it needs.
struct Started {
    store: Store,
    consumer: Consumer,
    sink: Box<dyn Sink>,
}

impl Ingest {
    pub fn run(self, store: &Path) -> Result<()> {
        descriptors::raise_limit();
        descriptors::reserve_table();
        client::block_on(async {
            let (stop, health) = (Stop::on_signal()?, SinkHealth::default());
            // Start-up may be left at any point, as a crash would leave it.
            let started = tokio::select! {
                started = self.start(store, health.clone()) => Some(started?),
                () = stop.wait() => None,
            };
            let (records, result) = match started {
                Some(started) => read(started, health, &stop).await,
                None => (0, Ok(())),
            };
            let worth_saying = match &result {
                Ok(()) => true,
                Err(error) if output::was_shown(error) => true,
                Err(error) => records > 0 && !output::is_closed_pipe(error),
            };
            if worth_saying && !logging::is_quiet() {
                output::say(format_args!("{records} new records"));
            }
            result
        })
    }

    /// Checks all that it can before it makes a store or a file.
    async fn start(&self, dir: &Path, health: SinkHealth) -> Result<Started> {
        let source = self.source()?;
        let start = self.start.clone().unwrap_or_default();
        preflight::check_name(&self.name)?;
        self.until.iter().try_for_each(|until| source.capabilities().check_until(until))?;
        let destination = Arc::new(Destination::choose(self.out.as_deref(), dir, &source)?);
        let found = match open_store(dir, false).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.no_create => None,
            opened => Some(opened?),
        };
        destination.check_writable()?;
        self.metrics.map(metrics::serve).transpose()?;
        let store = match found {
            Some(store) => store,
            None => {
                preflight::ask_source(&source, &start, self.follow).await?;
                open_store(dir, true).await?
            }
        };
        let part = store.source(&self.name)?;
        if let Some(info) = part.info()? {
            source.capabilities().check_binding(&info)?;
            if info.is_started() && self.start.is_some() {
                tracing::info!(
                    "--start is ignored: {:?} goes on from its checkpoints, which `leftoff reset` moves",
                    self.name
                );
            }
        }
        let (held, named) = (store.clone(), destination.clone());
        blocking(move || out::recover(&out::OsFiles, &held, named.file())).await?;

        let builder = Consumer::builder(&store, &self.name, source)
            .start_at(start)
            .stop_at_end(!self.follow)
            // Every output acks in order.
            .acked_ranges(false)
            .monitor(self.monitor().check_sink(move || health.check()))
            .on_expired(match self.on_expired {
                Expired::Fail => OnExpired::Fail,
                Expired::Earliest => OnExpired::Earliest,
            });
        let builder = if self.follow { builder } else { builder.give_up_after(GIVE_UP_AFTER) };
        let builder = self.until.clone().into_iter().fold(builder, ConsumerBuilder::until);
        let consumer = builder.start().await?;
        let (handle, format) = (consumer.handle(), self.format);
        let sink = blocking(move || destination.open(part, handle, format)).await?;
        Ok(Started { store, consumer, sink })
    }

    fn source(&self) -> Result<AnySource> {
        if self.more_paths.iter().any(|path| path.to_string_lossy().contains("://")) {
            return Err(Error::invalid("ingest takes one URL, or any number of paths and globs")
                .with_hint("give each URL a run and a --name of its own"));
        }
        let options = self.client.options()?.complete(self.complete).follow(self.follow);
        let options = options.written_to(self.out.as_deref().unwrap_or("/dev/stdout".as_ref()));
        let options = self.more_paths.iter().fold(options, UrlOptions::also);
        let mut options = self.exclude.iter().fold(options, UrlOptions::exclude);
        if let Some(group) = &self.group {
            options = options.group(group);
        }
        if let Some(group) = &self.mirror_to {
            options = options.mirror_to(group);
        }
        AnySource::from_url(&self.url, &options)
    }

    fn monitor(&self) -> Monitor {
        let timed = Monitor::new().delay(self.monitor_delay).interval(self.monitor_interval);
        timed.max_errors(self.monitor_max_errors.get())
    }
}

/// Runs to the end, and counts the new records even if that is a failure.
async fn read(started: Started, health: SinkHealth, stop: &Stop) -> (u64, Result<()>) {
    let Started { store, mut consumer, mut sink } = started;
    let progress = progress::Progress::show(consumer.handle(), sink.is_terminal());
    let pump = Pump::new(&mut *sink, health, progress.counter());
    let pumped = pump.run(&mut consumer, stop.wait()).await;
    drop(progress);
    let closed = consumer.close().await;
    if let Err(error) = store.close() {
        tracing::warn!("every commit is kept, but the store did not close: {}", error.summary());
    }
    let result = match pumped {
        Err(error) if output::is_closed_pipe(&error) || output::was_shown(&error) => {
            closed.and(Err(error))
        }
        pumped => pumped.and(closed),
    };
    (sink.records(), result)
}

async fn open_store(dir: &Path, create: bool) -> Result<Store> {
    let dir = dir.to_owned();
    blocking(move || Store::options().create(create).open(dir)).await
}

/// Starts `work` on a thread of its own at once.
fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> impl Future<Output = Result<T>> {
    joined(tokio::task::spawn_blocking(work))
}

async fn joined<T>(task: tokio::task::JoinHandle<Result<T>>) -> Result<T> {
    let died = |cause| Err(Error::new(ErrorKind::Panicked, "a task panicked").with_cause(cause));
    task.await.unwrap_or_else(died)
}
