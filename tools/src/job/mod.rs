//! One pipeline's settings: the flags of `ingest`, which are also the keys of a config file.

mod out;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use leftoff::source::AnySource;
use leftoff::sources::UrlOptions;
use leftoff::{
    ConsumerBuilder, Error, Monitor, OnExpired, Pipeline, Result, Sink, Source, Start, Store,
    Until, limits, units,
};

use self::out::Out;
use crate::client::ClientSettings;
use crate::parse;
use crate::remedy::spelled;

/// How long a run without `--follow` waits for an unreachable source or sink. With the consumer's
/// close, the run then ends within 30 seconds.
pub(crate) const GIVE_UP_AFTER: Duration = Duration::from_secs(18);

#[derive(clap::Args)]
pub(crate) struct JobFlags {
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
    pub name: String,

    #[command(flatten)]
    pub out: Out,

    /// Keep up to this much on the store's disk while the output is slow or out of reach, such as 2GiB
    #[arg(long, value_name = "SIZE", value_parser = units::bytes)]
    pub spool: Option<u64>,

    /// Go on reading as records arrive, and wait for a first file, and for a source or an output that is out of reach
    #[arg(long)]
    pub follow: bool,

    /// Where the first run starts: earliest (the default), latest, a time, or group:ID
    #[arg(long, value_name = "WHERE", value_parser = start)]
    pub start: Option<Start>,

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
    pub no_create: bool,

    /// The files are finished, so a last line needs no newline
    #[arg(long)]
    complete: bool,

    /// Join lines into records: one that matches this regular expression starts a record
    #[arg(long, value_name = "REGEX", allow_hyphen_values = true)]
    multiline: Option<String>,

    /// With --follow, how long the last record of a file waits for another line [default: 2s]
    #[arg(long, value_name = "D", requires = "multiline", value_parser = parse::duration)]
    multiline_wait: Option<Duration>,

    /// The files are CRI or Docker json-file logs: take each message, with its time and stream
    #[arg(long)]
    container: bool,

    /// The time before the monitor's first check
    #[arg(long, value_name = "D", default_value = "15s", value_parser = parse::duration)]
    monitor_delay: Duration,

    /// The time between its checks
    #[arg(long, value_name = "D", default_value = "60s", value_parser = interval)]
    monitor_interval: Duration,

    /// Stop when the store or a local output has failed this many checks in a row
    #[arg(long, value_name = "N", default_value = "5")]
    monitor_max_errors: NonZeroU32,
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

impl JobFlags {
    /// Makes the source that feeds `sink`, after every check that needs no server and no store.
    pub fn checked_source(&self, sink: &dyn Sink) -> Result<AnySource> {
        let source = self.source(&sink.describe().files)?;
        let (capabilities, longest) = (source.capabilities(), limits::SOURCE_NAME_BYTES);
        let longest = longest - self.spool.map_or(0, |_| leftoff::spooled::name_for("").len());
        if !(1..=longest).contains(&self.name.len()) || self.name.contains('\0') {
            return Err(Error::invalid(format!(
                "{} takes 1 to {longest} bytes",
                spelled("--name")
            )));
        }
        self.until.iter().try_for_each(|until| capabilities.check_until(until))?;
        self.spool.into_iter().try_for_each(|bytes| Pipeline::check_spool(&capabilities, bytes))?;
        if !capabilities.is_seekable() && self.start.iter().any(|start| *start != Start::Earliest) {
            let message = format!("this source can't seek, so it takes no {}", spelled("--start"));
            return Err(Error::new(leftoff::ErrorKind::Unsupported, message));
        }
        Ok(source)
    }

    pub fn pipeline(&self, store: &Store, source: AnySource, sink: Box<dyn Sink>) -> Pipeline {
        let pipeline = Pipeline::new(store, &self.name, source, sink)
            .skip_rejected(matches!(self.on_rejected, Rejected::Skip))
            .consumer(|consumer| self.configure(consumer));
        self.spool.into_iter().fold(pipeline, Pipeline::spool)
    }

    /// Hashes the source's and the sink's settings, so that a reload notices a changed settings
    /// file.
    pub fn hash_settings(&self, hasher: &mut impl Hasher) -> Result<()> {
        (self.client.pairs()?, self.out.settings()?).hash(hasher);
        Ok(())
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

    fn source(&self, outputs: &[PathBuf]) -> Result<AnySource> {
        if self.more_paths.iter().any(|path| path.to_string_lossy().contains("://")) {
            return Err(Error::invalid("a source is one URL, or any number of paths and globs")
                .with_hint("give each URL a pipeline and a name of its own"));
        }
        let options = self.client.options()?.complete(self.complete).follow(self.follow);
        let options = outputs.iter().fold(options, UrlOptions::written_to);
        let options = self.more_paths.iter().fold(options, UrlOptions::also);
        let mut options = self.exclude.iter().fold(options, UrlOptions::exclude);
        options =
            self.multiline.iter().fold(options.container(self.container), UrlOptions::multiline);
        options = self.multiline_wait.into_iter().fold(options, UrlOptions::multiline_wait);
        if let Some(group) = &self.group {
            options = options.group(group);
        }
        if let Some(group) = &self.mirror_to {
            options = options.mirror_to(group);
        }
        AnySource::from_url(&self.url, &options)
    }
}

/// Written by hand to leave out the URL, which may hold a password.
impl fmt::Debug for JobFlags {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JobFlags").field("name", &self.name).finish_non_exhaustive()
    }
}
