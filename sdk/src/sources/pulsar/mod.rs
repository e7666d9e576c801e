//! Apache Pulsar.
//!
//! The `pulsar` crate gives the protocol's commands, but not the client: that one
//! creates the topics it asks about, reconnects from where it first began, and can't show whether
//! the broker has moved a cursor. `wire` is a connection, `cluster` finds a partition's broker and
//! `tap` subscribes to it. `metadata`, `entry`, `batch`, `chunks` and `cursor` do no I/O; `reader`,
//! `locate` and `hold` drive them.

mod batch;
mod chunks;
mod cluster;
mod cursor;
mod entry;
mod hold;
mod locate;
mod metadata;
mod reader;
mod settings;
mod tap;
mod wire;

use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;
use tokio::sync::OnceCell;

use self::cluster::Cluster;
use self::hold::Hold;
use self::settings::{Login, Settings};
use super::{Tls, UrlOptions};
use crate::source::kit::{Secret, after_hosts};
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Remedy, Result, SplitId, Status};

/// How many partitions are asked about at a time.
const AT_ONCE: usize = 16;

/// One persistent Pulsar topic. Its splits are its partitions, or the topic itself if it has none.
///
/// A record is at `at:LEDGER.ENTRY.INDEX`, where the index counts within a batch. Its key is the
/// message's key, its timestamp the publish time, and its headers the message's properties.
///
/// The namespace needs a retention policy, unless there is a [`subscription`](Self::subscription).
///
/// ```
/// use leftoff::sources::{Pulsar, Tls};
///
/// let source = Pulsar::new("broker:6651", "public/default/orders").tls(Tls::new()).token("…");
/// ```
#[must_use]
pub struct Pulsar {
    settings: Settings,
    cluster: OnceCell<Arc<Cluster>>,
}

impl Pulsar {
    /// The topic `TENANT/NAMESPACE/TOPIC`, through the first of `hosts` (`HOST[:PORT][,HOST…]`)
    /// that answers. Nothing is contacted yet.
    pub fn new(hosts: impl Into<String>, topic: impl Into<String>) -> Self {
        Self::with(Settings::new(hosts.into(), topic.into()))
    }

    /// Logs in with a token, in place of a password.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self::with(Settings { login: Some(Login::Token(Secret::new(token))), ..self.settings })
    }

    /// Logs in with a token from a file, which is read again for each connection.
    pub fn token_file(self, path: impl Into<std::path::PathBuf>) -> Self {
        Self::with(Settings { login: Some(Login::TokenFile(path.into())), ..self.settings })
    }

    /// How the names of its readers' subscriptions start, in place of `leftoff`. A namespace whose
    /// subscription auth mode is `Prefix` wants the role here.
    pub fn reader_prefix(self, prefix: impl Into<String>) -> Self {
        Self::with(Settings { reader_prefix: prefix.into(), ..self.settings })
    }

    /// Logs in with Pulsar's basic authentication, in place of a token.
    pub fn login(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let login = Some(Login::Password(user.into(), Secret::new(password)));
        Self::with(Settings { login, ..self.settings })
    }

    /// Connects with TLS. Its [identity](Tls::identity) is the login if there is no other.
    pub fn tls(self, tls: Tls) -> Self {
        Self::with(Settings { tls: Some(tls), ..self.settings })
    }

    /// Keeps a durable subscription of this name at the checkpoints, so that the broker
    /// holds all that is unread. It is created if need be, and stays until you delete it.
    ///
    /// Messages are acknowledged in it, so it must be nobody else's.
    pub fn subscription(self, name: impl Into<String>) -> Self {
        Self::with(Settings { subscription: Some(name.into()), ..self.settings })
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        Settings::from_url(url, options).map(Self::with)
    }

    async fn cluster(&self) -> Result<&Arc<Cluster>> {
        self.cluster.get_or_try_init(async || Cluster::new(&self.settings).map(Arc::new)).await
    }

    fn with(settings: Settings) -> Self {
        Self { settings, cluster: OnceCell::new() }
    }
}

impl Source for Pulsar {
    fn capabilities(&self) -> Capabilities {
        let mut capabilities = Capabilities::new()
            .locates_stored()
            .fixed_positions()
            .bound_to(|url| after_hosts(url).split('?').next().unwrap_or_default());
        if self.settings.subscription.is_some() {
            capabilities = capabilities.wants_durable();
        }
        match self.settings.check() {
            Ok(()) => capabilities.with_url(self.settings.url()),
            Err(_) => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let splits = self.cluster().await?.splits().await?;
        // A topic never loses a partition, so a missing one means that the topic was replaced.
        let mut stored = known.iter().filter(|split| split.status() != Status::Deleted);
        if let Some(lost) = stored.find(|split| !splits.contains(split.id())) {
            let (topic, id) = (&self.settings.topic, lost.id());
            let message = format!("the topic {topic} was replaced: it no longer has {id}");
            return Err(Error::new(ErrorKind::Replaced, message)
                .with_split(id)
                .with_remedy(Remedy::UseAnotherName));
        }
        if let Some(name) = self.settings.subscription.as_ref().filter(|_| known.iter().len() == 0)
        {
            for some in Vec::from_iter(&splits).chunks(AT_ONCE) {
                let hold = Hold::new(self.cluster().await?, name);
                try_join_all(Vec::from_iter(some.iter().map(|split| hold.check_is_new(split))))
                    .await?;
            }
        }
        Ok(splits.into_iter().map(SplitInfo::new).collect())
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let (cluster, mut found) = (self.cluster().await?, Vec::new());
        for some in splits.chunks(AT_ONCE) {
            let questions = some.iter().map(|split| locate::target(cluster, split, &at));
            found.extend(try_join_all(Vec::from_iter(questions)).await?);
        }
        Ok(found)
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        let (cluster, mut found) = (self.cluster().await?, Vec::new());
        for some in stored.chunks(AT_ONCE) {
            let questions = some.iter().map(|(split, at)| locate::backlog(cluster, split, at));
            found.extend(try_join_all(Vec::from_iter(questions)).await?);
        }
        Ok(found)
    }

    async fn read(&self, link: Link) -> Result<()> {
        let cluster = self.cluster().await?;
        let hold =
            self.settings.subscription.as_ref().map(|name| Arc::new(Hold::new(cluster, name)));
        let read_feed = |feed| reader::read(cluster.clone(), hold.clone(), link.clone(), feed);
        let Some(hold) = &hold else { return link.serve(read_feed).await };
        tokio::select! {
            served = link.serve_with(read_feed, |durable| hold.note(durable)) => served?,
            error = hold.keep_up() => return Err(error),
        }
        hold.close().await
    }
}

impl Clone for Pulsar {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl fmt::Debug for Pulsar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pulsar").field("url", &self.capabilities().url()).finish_non_exhaustive()
    }
}
