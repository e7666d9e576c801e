//! Choosing a source by its URL.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use super::Generator;
use crate::source::AnySource;
use crate::{Error, ErrorKind, Result};

/// What a URL leaves unsaid, for [`AnySource::from_url`]. An option that the URL's source does not
/// have is an error.
#[derive(Clone, Default)]
#[must_use]
pub struct UrlOptions {
    pub(super) settings: Vec<(String, String)>,
    pub(super) group: Option<String>,
    pub(super) mirror_to: Option<String>,
    pub(super) complete: bool,
    pub(super) follow: bool,
    pub(super) multiline: Option<String>,
    pub(super) multiline_wait: Option<Duration>,
    pub(super) container: bool,
    pub(super) more_paths: Vec<PathBuf>,
    pub(super) exclusions: Vec<PathBuf>,
    pub(super) outputs: Vec<PathBuf>,
}

impl UrlOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a setting for the source's client. Settings may hold secrets, and are never stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// Joins a Kafka consumer group.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Copies durable checkpoints to a Kafka consumer group.
    pub fn mirror_to(self, group: impl Into<String>) -> Self {
        Self { mirror_to: Some(group.into()), ..self }
    }

    /// Says that files are finished, so that a last line needs no newline.
    pub fn complete(self, complete: bool) -> Self {
        Self { complete, ..self }
    }

    /// Joins the lines of files into records. A line that matches this regular expression starts one.
    pub fn multiline(self, first_line: impl Into<String>) -> Self {
        Self { multiline: Some(first_line.into()), ..self }
    }

    /// How long the last of those records waits for another line.
    pub fn multiline_wait(self, wait: Duration) -> Self {
        Self { multiline_wait: Some(wait), ..self }
    }

    /// Says that files are the logs of containers.
    pub fn container(self, container: bool) -> Self {
        Self { container, ..self }
    }

    /// Adds a path or a glob to those that files are read from.
    pub fn also(mut self, glob: impl Into<PathBuf>) -> Self {
        self.more_paths.push(glob.into());
        self
    }

    /// Leaves out the files that a glob matches.
    pub fn exclude(mut self, glob: impl Into<PathBuf>) -> Self {
        self.exclusions.push(glob.into());
        self
    }

    /// Says that the source will be followed, so that files which don't exist yet are waited for.
    /// Any source takes this.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Names a file that the records are written to, so that it is never read. Any source takes this.
    pub fn written_to(mut self, output: impl Into<PathBuf>) -> Self {
        self.outputs.push(output.into());
        self
    }

    /// Refuses the options that are set and not among `allowed`, by their methods' names.
    pub fn allow_only(&self, source: &str, allowed: &[&str]) -> Result<()> {
        let given = [
            ("set", !self.settings.is_empty()),
            ("group", self.group.is_some()),
            ("mirror_to", self.mirror_to.is_some()),
            ("complete", self.complete),
            ("multiline", self.multiline.is_some() || self.multiline_wait.is_some()),
            ("container", self.container),
            ("exclude", !self.exclusions.is_empty()),
            ("also", !self.more_paths.is_empty()),
        ];
        match given.iter().find(|(name, is_set)| *is_set && !allowed.contains(name)) {
            Some((name, _)) => {
                Err(Error::invalid(format!("the option `{name}` does not apply to {source}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses every option but settings, and every setting that is not in one of `keys`.
    pub fn allow_settings(&self, source: &str, keys: &[&[&str]]) -> Result<()> {
        self.allow_only(source, &["set"])?;
        let keys = keys.concat();
        match self.settings.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
            Some((key, _)) => Err(Error::invalid(format!("{source} has no setting {key}"))
                .with_hint(format!("its settings are {}", keys.join(", ")))),
            None => Ok(()),
        }
    }

    /// The last value given for a setting.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl fmt::Debug for UrlOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UrlOptions")
            .field("settings", &Vec::from_iter(self.settings.iter().map(|(key, _)| key)))
            .field("group", &self.group)
            .field("mirror_to", &self.mirror_to)
            .field("complete", &self.complete)
            .field("multiline", &(&self.multiline, self.multiline_wait))
            .field("container", &self.container)
            .field("follow", &self.follow)
            .field("more_paths", &self.more_paths)
            .field("exclusions", &self.exclusions)
            .field("outputs", &self.outputs)
            .finish()
    }
}

/// Each scheme, and the cargo feature that it needs.
const FEATURES: [(&str, &str); 14] = [
    ("file", "file"),
    ("kafka", "kafka"),
    ("kinesis", "kinesis"),
    ("mqtt", "mqtt"),
    ("mqtts", "mqtt"),
    ("nats", "nats"),
    ("nats+tls", "nats"),
    ("nexmark", "nexmark"),
    ("postgres", "postgres"),
    ("postgresql", "postgres"),
    ("pubsub", "pubsub"),
    ("pulsar", "pulsar"),
    ("pulsar+ssl", "pulsar"),
    ("s3", "s3"),
];

/// The scheme, or `file` for a path. A colon may be part of a file's name, so it takes `://`, or
/// one of the schemes that have no host.
fn scheme(url: &str) -> &str {
    let is_name = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-".contains(c));
    match url.split_once(':') {
        Some(("gen", _)) => "gen",
        Some((scheme, _)) if FEATURES.iter().any(|(known, _)| *known == scheme) => scheme,
        Some((scheme, rest)) if rest.starts_with("//") && is_name(scheme) => scheme,
        _ => "file",
    }
}

/// [`AnySource::from_url`] with no options.
impl FromStr for AnySource {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        Self::from_url(url, &UrlOptions::new())
    }
}

impl AnySource {
    /// The source that `leftoff ingest` would read for this URL. Nothing is contacted yet.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] for a bad URL or option, and [`ErrorKind::Unsupported`] for a
    /// source that this build lacks. An error never repeats a password.
    pub fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        match scheme(url) {
            #[cfg(feature = "file")]
            "file" => {
                let first = Some(url.as_ref()).filter(|_| !url.starts_with("file:"));
                let mut paths =
                    first.into_iter().chain(options.more_paths.iter().map(PathBuf::as_path));
                paths.try_for_each(crate::source::kit::check_is_path)?;
                super::Files::from_url(url, options).map(Self::new)
            }
            "gen" => Generator::from_url(url, options).map(Self::new),
            #[cfg(feature = "kafka")]
            "kafka" => super::Kafka::from_url(url, options).map(Self::new),
            #[cfg(feature = "kinesis")]
            "kinesis" => super::Kinesis::from_url(url, options).map(Self::new),
            #[cfg(feature = "mqtt")]
            "mqtt" | "mqtts" => super::Mqtt::from_url(url, options).map(Self::new),
            #[cfg(feature = "nats")]
            "nats" | "nats+tls" => super::Nats::from_url(url, options).map(Self::new),
            #[cfg(feature = "nexmark")]
            "nexmark" => super::Nexmark::from_url(url, options).map(Self::new),
            #[cfg(feature = "postgres")]
            "postgres" | "postgresql" => super::Postgres::from_url(url, options).map(Self::new),
            #[cfg(feature = "pubsub")]
            "pubsub" => super::PubSub::from_url(url, options).map(Self::new),
            #[cfg(feature = "pulsar")]
            "pulsar" | "pulsar+ssl" => super::Pulsar::from_url(url, options).map(Self::new),
            #[cfg(feature = "s3")]
            "s3" => super::S3::from_url(url, options).map(Self::new),
            scheme => Err(match FEATURES.iter().find(|(known, _)| *known == scheme) {
                Some((_, feature)) => {
                    Error::new(ErrorKind::Unsupported, format!("this build has no {scheme} source"))
                        .with_hint(format!("build leftoff with cargo's `--features {feature}`"))
                }
                None => {
                    let schemes = FEATURES.map(|(scheme, _)| scheme).join(", ");
                    Error::invalid(format!("leftoff has no source for {scheme}:// URLs"))
                        .with_hint(format!("give a path or a glob, or a URL for gen, {schemes}"))
                }
            }),
        }
    }
}
