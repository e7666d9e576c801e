//! Choosing a source by its URL.

use std::str::FromStr;

use super::Generator;
use crate::source::{AnySource, UrlOptions};
use crate::{Error, ErrorKind, Result};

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

/// The scheme, or `file` for a path. A colon may be part of a file's name, so an unknown scheme
/// counts only if `://` follows it.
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
                    first.into_iter().chain(options.more_paths.iter().map(|path| path.as_path()));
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
