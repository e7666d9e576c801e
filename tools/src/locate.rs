//! Finding the source behind a name in the store.

use std::time::Duration;

use leftoff::source::AnySource;
use leftoff::sources::{Kafka, UrlOptions};
use leftoff::{Error, ErrorKind, Result, Source, SourceInfo};

use crate::client::ClientSettings;
use crate::parse;

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching the source")]
pub(crate) struct Locator {
    /// Where the source is, instead of the URL that the store keeps
    #[arg(long, requires = "source")]
    url: Option<String>,

    #[command(flatten)]
    client: ClientSettings,

    /// How long to wait for the source's first answer
    #[arg(long, value_name = "D", value_parser = parse::duration, default_value = "8s")]
    pub timeout: Duration,
}

impl Locator {
    /// The source behind `info`. The outer error is bad usage. The inner one says why the source
    /// can't be found, which some commands can work without.
    pub fn find(&self, info: &SourceInfo) -> Result<Result<AnySource>> {
        let options = self.client.options()?;
        if let Some(url) = &self.url {
            let source = AnySource::from_url(url, &options)?;
            return source.capabilities().check_binding(info).map(|()| Ok(source));
        }
        let unknown = |why: &str| {
            Error::new(ErrorKind::Unsupported, format!("the store has {why} for {:?}", info.name()))
        };
        let Some(url) = info.url() else {
            return Ok(Err(unknown("no URL").with_hint("say where the source is with --url")));
        };
        match AnySource::from_url(url, &UrlOptions::new()) {
            // A local source ignores settings that it refuses: one `status` may cover both local
            // sources and the server that the settings are for.
            Ok(local) if url.starts_with("file:") || !url.contains("://") => {
                Ok(Ok(AnySource::from_url(url, &options).unwrap_or(local)))
            }
            Ok(_) => AnySource::from_url(url, &options).map(Ok),
            Err(_) => Ok(AnySource::from_url(url, &options).map_err(|cause| {
                match cause.hint() {
                    Some(_) => unknown("no usable URL").with_way_out_of(&cause),
                    None => {
                        unknown("no usable URL").with_hint("say where the source is with --url")
                    }
                }
                .with_cause(cause)
            })),
        }
    }

    /// See [`group_member`].
    pub fn group_member(&self, info: &SourceInfo) -> Result<Option<Kafka>> {
        group_member(info, self.url.as_deref(), &self.client)
    }
}

/// The Kafka group that a URL names.
pub(crate) fn group_of(url: &str) -> Option<String> {
    Some(Kafka::from_url(url, &UrlOptions::new()).ok()?.group_id()?.to_owned())
}

/// The source, if it is read as a member of a Kafka group. Another `url` keeps the stored group.
pub(crate) fn group_member(
    info: &SourceInfo,
    url: Option<&str>,
    client: &ClientSettings,
) -> Result<Option<Kafka>> {
    let group = url.and_then(group_of).or_else(|| info.url().and_then(group_of));
    let member = |(url, group)| Kafka::from_url(url, &client.options()?.group(group));
    url.or(info.url()).zip(group).map(member).transpose()
}

// Written by hand to leave out the URL, which may hold a password.
impl std::fmt::Debug for Locator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Locator").finish_non_exhaustive()
    }
}
