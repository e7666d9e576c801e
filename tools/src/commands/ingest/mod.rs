//! `leftoff ingest`.

mod descriptors;
mod metrics;
mod out;
mod preflight;
mod progress;
mod recorder;
mod signals;

use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;

use leftoff::source::AnySource;
use leftoff::sources::UrlOptions;
use leftoff::{
    ConsumerBuilder, Error, ErrorKind, Monitor, OnExpired, Pipeline, Result, Sink, Source, Start,
    Store, Until,
};
use tokio::signal::unix::Signal;

use self::out::Out;
use self::signals::Stop;
use crate::client::{self, ClientSettings};
use crate::{logging, output, parse};

/// How long a run without `--follow` bears an unreachable source or output. With the consumer's close, it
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

    #[command(flatten)]
    out: Out,

    /// Go on reading as records arrive, and wait for a first file, and for a source or an output that is out of reach
    #[arg(long)]
    follow: bool,

    /// Where the first run starts: earliest (the default), latest, a time, or group:ID
    #[arg(long, value_name = "WHERE", value_parser = start)]
    start: Option<Start>,

    /// Stop each split before its first record at or after this time or position
    #[arg(long, value_name = "TIME|POSITION", value_parser = until)]
    until: Option<Until>,

    /// What to do when the records at a checkpoint have expired
    #[arg(long, value_enum, value_name = "ACTION", default_value_t = Expired::Fail)]
    on_expired: Expired,

    /// What to do with a record that the output will never take
    #[arg(long, value_enum, value_name = "ACTION", default_value_t = Rejected::Fail)]
    on_rejected: Rejected,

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

    /// Stop when the store or a local output has failed this many checks in a row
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

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Rejected {
    /// Stop with exit code 2
    Fail,
    /// Record the skip in the history, and go on
    Skip,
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

impl Ingest {
    pub fn run(self, store: &Path) -> Result<()> {
        descriptors::raise_limit();
        descriptors::reserve_table();
        client::block_on(async {
            let (stop, hangups) = (Stop::on_signal()?, signals::hangups()?);
            // Start-up may be left at any point, as a crash would leave it.
            let prepared = tokio::select! {
                prepared = self.prepare(store) => Some(prepared?),
                () = stop.wait() => None,
            };
            let (records, result) = match prepared {
                Some((store, pipeline)) => self.read(store, pipeline, &stop, hangups).await,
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

    /// Checks all that it can before it makes a store.
    async fn prepare(&self, dir: &Path) -> Result<(Store, Pipeline)> {
        let mut sink = self.out.sink()?;
        let source = self.source(&sink.describe().files)?;
        preflight::check_name(&self.name)?;
        self.until.iter().try_for_each(|until| source.capabilities().check_until(until))?;
        let found = match open_store(dir, false).await {
            Err(error) if error.kind() == ErrorKind::NotFound && !self.no_create => None,
            opened => Some(opened?),
        };
        self.metrics.map(metrics::serve).transpose()?;
        let store = match found {
            Some(store) => store,
            None => {
                sink = preflight::ask_sink(dir, &source, sink, self.start.is_some(), self.follow)
                    .await?;
                preflight::ask_source(
                    &source,
                    &self.start.clone().unwrap_or_default(),
                    self.follow,
                )
                .await?;
                open_store(dir, true).await?
            }
        };
        if let Some(info) = store.source(&self.name)?.info()? {
            source.capabilities().check_binding(&info)?;
            if info.is_started() && self.start.is_some() {
                tracing::info!(
                    "--start is ignored: {:?} goes on from its checkpoints, which `leftoff reset` moves",
                    self.name
                );
            }
        }
        let pipeline = Pipeline::new(&store, &self.name, source, sink)
            .skip_rejected(matches!(self.on_rejected, Rejected::Skip))
            .consumer(|consumer| self.configure(consumer));
        Ok((store, pipeline))
    }

    fn configure(&self, consumer: ConsumerBuilder) -> ConsumerBuilder {
        let monitor = Monitor::new().delay(self.monitor_delay).interval(self.monitor_interval);
        let consumer = consumer
            .stop_at_end(!self.follow)
            .monitor(monitor.max_errors(self.monitor_max_errors.get()))
            .on_expired(match self.on_expired {
                Expired::Fail => OnExpired::Fail,
                Expired::Earliest => OnExpired::Earliest,
            });
        let consumer = if self.follow { consumer } else { consumer.give_up_after(GIVE_UP_AFTER) };
        let consumer = self.start.clone().into_iter().fold(consumer, ConsumerBuilder::start_at);
        self.until.clone().into_iter().fold(consumer, ConsumerBuilder::until)
    }

    /// Runs to the end, and counts the new records even if that is a failure.
    async fn read(
        &self,
        store: Store,
        pipeline: Pipeline,
        stop: &Stop,
        mut hangups: Signal,
    ) -> (u64, Result<()>) {
        let (handle, rotated) = (pipeline.handle(), pipeline.handle());
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                rotated.check_sink();
            }
        });
        let progress = progress::Progress::show(handle.clone(), self.out.may_be_terminal());
        let result = pipeline.run(stop.wait()).await.map(drop);
        drop(progress);
        if let Err(error) = store.close() {
            tracing::warn!(
                "every commit is kept, but the store did not close: {}",
                error.summary()
            );
        }
        let was_logged = |error: &Error| handle.consumer().is_some_and(|c| c.is_held(error));
        (handle.records(), result.map_err(|e| if was_logged(&e) { output::shown(e) } else { e }))
    }

    fn source(&self, outputs: &[PathBuf]) -> Result<AnySource> {
        if self.more_paths.iter().any(|path| path.to_string_lossy().contains("://")) {
            return Err(Error::invalid("ingest takes one URL, or any number of paths and globs")
                .with_hint("give each URL a run and a --name of its own"));
        }
        let options = self.client.options()?.complete(self.complete).follow(self.follow);
        let options = outputs.iter().fold(options, UrlOptions::written_to);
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
}

async fn open_store(dir: &Path, create: bool) -> Result<Store> {
    let dir = dir.to_owned();
    blocking(move || Store::options().create(create).open(dir)).await
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let died = |cause| Err(Error::new(ErrorKind::Panicked, "a task panicked").with_cause(cause));
    tokio::task::spawn_blocking(work).await.unwrap_or_else(died)
}
