//! Google Cloud Pub/Sub.
//!
//! `client` makes the calls, `mark` tells one subscription from another of its name, and `reader`
//! pulls, extends deadlines and acks.

mod client;
mod mark;
mod reader;

use std::path::PathBuf;

use self::client::Client;
use super::{UrlOptions, relay};
use crate::source::kit::{Address, Peer};
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, Result, SplitId};

const FORM: &str = "pubsub://project/subscription";

/// One pull subscription of Google Cloud Pub/Sub, read **at least once**.
///
/// It can't seek: a message is acked to the service once its commit is durable, and the position
/// only counts records. A record's key is its ordering key, its timestamp is the publish time, and
/// its headers are `message-id` and then the attributes.
///
/// It uses the emulator that `PUBSUB_EMULATOR_HOST` names, or else the service, with application
/// default credentials.
///
/// ```
/// let source = leftoff::sources::PubSub::new("my-project", "orders").credentials_file("reader.json");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct PubSub {
    project: String,
    subscription: String,
    credentials_file: Option<PathBuf>,
    emulator: Option<String>,
    peer: Peer,
}

impl PubSub {
    /// A subscription that exists already. Nothing is contacted yet.
    pub fn new(project: impl Into<String>, subscription: impl Into<String>) -> Self {
        let emulator = std::env::var_os("PUBSUB_EMULATOR_HOST").filter(|host| !host.is_empty());
        let emulator = emulator.map(|host| host.to_string_lossy().into_owned());
        Self {
            project: project.into(),
            subscription: subscription.into(),
            credentials_file: None,
            emulator,
            peer: Peer::new("Pub/Sub"),
        }
    }

    /// Logs in with this JSON file of credentials. No others are then looked for.
    pub fn credentials_file(self, path: impl Into<PathBuf>) -> Self {
        Self { credentials_file: Some(path.into()), ..self }
    }

    /// Reads from the emulator at `host:port`, with no TLS and no login. It is never stored.
    pub fn emulator(self, host: impl Into<String>) -> Self {
        Self { emulator: Some(host.into()), ..self }
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_settings("Pub/Sub", &[&["creds"]])?;
        // Not an `Address`: a project may be `example.com:name`, and a subscription may hold a `%`.
        let names = url.strip_prefix("pubsub://").and_then(|names| names.split_once('/'));
        let (project, subscription) =
            names.ok_or_else(|| Address::refuse("names no subscription", FORM))?;
        let credentials_file = options.get("creds").map(Into::into);
        let source = Self { credentials_file, ..Self::new(project, subscription) };
        source.check().map(|()| source)
    }

    fn check(&self) -> Result<()> {
        let is_name = |name: &str, marks: &str| {
            (1..=255).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
        };
        if !(is_name(&self.project, "-_.:") && is_name(&self.subscription, "-_.~+%")) {
            return Err(Error::invalid("the project's or the subscription's name is not valid")
                .with_hint(format!("give their short names, as in {FORM}")));
        }
        match self.emulator.iter().all(|host| Address::host_and_port(host).is_some()) {
            true => Ok(()),
            false => Err(Error::invalid("the emulator's address is not host:port")
                .with_hint("write it like PUBSUB_EMULATOR_HOST=127.0.0.1:8085")),
        }
    }
}

impl Source for PubSub {
    fn capabilities(&self) -> Capabilities {
        relay::capabilities(format!("pubsub://{}/{}", self.project, self.subscription))
            .bound_to(|url| url)
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.check()?;
        // Check that the subscription exists only at a first start. Later, its absence is a gap,
        // which the reader reports.
        if known.get(&self.subscription).is_none() {
            Client::connect(self).await?.describe().await?;
        }
        Ok(relay::list(&self.subscription))
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        relay::locate(splits, &at)
    }

    async fn read(&self, link: Link) -> Result<()> {
        reader::read(self, link).await
    }
}
