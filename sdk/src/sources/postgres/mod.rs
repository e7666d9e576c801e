//! Postgres change data capture: a snapshot, then a replication slot's `pgoutput` stream.
//!
//! `postgres-protocol`, from the tokio-postgres project, does the logins. tokio-postgres itself has
//! no replication mode. pg_walstream has no client certificates, and its queries block the thread.
//!
//! `connection` and `login` speak the protocol, and `server`, `keys`, `stream` and `snapshot` ask
//! through them. `place`, `slot`, `pgoutput`, `decoder` and `event` do no I/O. `reader` drives
//! them all.

mod connection;
mod decoder;
mod event;
mod failure;
mod keys;
mod login;
mod password;
mod pgoutput;
mod place;
mod reader;
mod server;
mod settings;
mod slot;
mod snapshot;
mod stream;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use self::place::{Place, Start};
use self::server::Server;
use self::settings::Settings;
use self::slot::Verdict;
use super::net::Secret;
use super::{Tls, UrlOptions};
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

/// The tables of one Postgres publication: their rows, and then every change to them.
///
/// Its one split is the replication slot, which it creates if there is none. A change is at
/// `at:COMMIT_LSN.ROW`. A record's value is a JSON event in Debezium's shape, its key is the row's
/// key as a JSON object, and its timestamp is the commit's or the snapshot's. An update of a key
/// is a delete and a create, whose headers `__debezium.newkey` and `__debezium.oldkey` name the
/// other key.
///
/// ```
/// let source = leftoff::sources::Postgres::new("localhost:5432", "shop")
///     .login("reader", "secret")
///     .publication("orders")
///     .slot("leftoff_orders");
/// ```
#[must_use]
pub struct Postgres {
    settings: Settings,
    /// Whether the source had started by the last listing. Then a `locate` must make no slot.
    is_known: AtomicBool,
}

impl Postgres {
    /// A database at `host[:port]`. It needs a user, a publication and a slot. Nothing is contacted
    /// yet.
    pub fn new(host: impl Into<String>, database: impl Into<String>) -> Self {
        Self::with(Settings { host: host.into(), database: database.into(), ..Settings::default() })
    }

    fn with(settings: Settings) -> Self {
        Self { settings, is_known: AtomicBool::new(false) }
    }

    /// The publication that names the tables. It must exist.
    pub fn publication(mut self, name: impl Into<String>) -> Self {
        self.settings.publication = name.into();
        self
    }

    /// The replication slot, which no other reader may use.
    pub fn slot(mut self, name: impl Into<String>) -> Self {
        self.settings.slot = name.into();
        self
    }

    /// The user. If the server asks for a password, it comes from `PGPASSWORD` or `~/.pgpass`.
    pub fn user(mut self, user: impl Into<String>) -> Self {
        self.settings.user = user.into();
        self
    }

    /// The user and the password. The password is never stored.
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.settings.password = Some(Secret::new(password));
        self.user(user)
    }

    /// Requires TLS.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        Settings::from_url(url, options, std::env::var("PGSSLMODE").ok()).map(Self::with)
    }

    async fn find(&self, at: Target) -> Result<Option<Checkpoint>> {
        let unsupported = |why: &str| Err(Error::new(ErrorKind::Unsupported, why));
        let mut server = Server::connect(&self.settings).await?;
        let start = match at {
            Target::Earliest => return Ok(Some(place::beginning(&server.identity))),
            Target::Latest => match server.slot().await?.filter(|slot| !slot.is_lost) {
                Some(_) => Start::Stream(Place::at(server.end)),
                None if self.is_known.load(Ordering::Relaxed) => Start::Slot(Place::at(server.end)),
                // Only a slot keeps what is written from now on.
                None => Start::Stream(Place::at(server.ensure_slot().await?)),
            },
            Target::Stored(stored) => {
                let (start, slot) = (Start::of(&stored)?, server.slot().await?);
                let verdict = slot::judge(&start, slot.as_ref(), server.end);
                return Ok((!matches!(verdict, Verdict::Expired { .. })).then_some(stored));
            }
            Target::Time(_) => return unsupported("Postgres can't find a time in its log"),
            Target::Group(_) => return unsupported("Postgres has no consumer groups"),
        };
        Ok(Some(start.checkpoint().with_identity(&server.identity)))
    }
}

impl Source for Postgres {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new().wants_durable().locates_stored().fixed_positions();
        let capabilities = capabilities.bound_to(settings::publication_and_slot);
        let capabilities = capabilities.list_every(Duration::from_secs(300));
        match self.settings.check() {
            Ok(()) => capabilities.with_url(self.settings.url()),
            Err(_) => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let mut server = Server::connect(&self.settings).await?;
        server.check_setup().await?;
        server.slot().await?;
        self.is_known.store(known.iter().len() > 0, Ordering::Relaxed);
        let split = SplitInfo::new(self.settings.slot.as_str());
        Ok(vec![split.starts_at(place::beginning(&server.identity))])
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let found = self.find(at).await?;
        let is_ours = |split: &SplitId| split.as_str() == self.settings.slot;
        Ok(splits.iter().map(|split| found.clone().filter(|_| is_ours(split))).collect())
    }

    async fn read(&self, link: Link) -> Result<()> {
        reader::serve(&self.settings, &link).await;
        Ok(())
    }
}

impl Clone for Postgres {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("url", &self.capabilities().url()).finish_non_exhaustive()
    }
}
