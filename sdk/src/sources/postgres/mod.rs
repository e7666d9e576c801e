//! Postgres change data capture: a snapshot, then a replication slot's `pgoutput` stream.
//!
//! `postgres-protocol`, from the tokio-postgres project, does the logins. tokio-postgres itself has
//! no replication mode. pg_walstream has no client certificates, and its queries block the thread.
//!
//! `connection` and `login` speak the protocol, and `server`, `catalog`, `stream` and `snapshot` ask
//! through them. `place`, `slot`, `roster`, `pgoutput`, `decoder` and `event` do no I/O. `reader` and
//! `follower` drive them all.

mod catalog;
mod connection;
mod decoder;
mod event;
mod failure;
mod follower;
mod login;
mod password;
mod pgoutput;
mod place;
mod reader;
mod roster;
mod server;
mod settings;
mod slot;
mod snapshot;
mod stream;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use self::place::{ChangePlace, Proof, Start};
use self::server::Server;
use self::settings::{Encryption, Settings};
use self::slot::SlotVerdict;
use super::{Tls, UrlOptions};
use crate::source::kit::Secret;
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Result, Split, SplitId};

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
    /// The stored identity, if the store had the split at the last listing. A `locate` is then for
    /// a reset, and must not create a slot.
    stored: Mutex<Option<Vec<u8>>>,
    has_made_slot: AtomicBool,
}

// The value under the lock is only ever replaced whole, so a panic can't leave it half changed.
impl std::panic::RefUnwindSafe for Postgres {}

impl Postgres {
    /// A database at `host[:port]`, or at the first of several that answers, with commas between. It
    /// needs a user, a publication and a slot. Nothing is contacted yet.
    pub fn new(host: impl Into<String>, database: impl Into<String>) -> Self {
        Self::with(Settings::new(host.into(), database.into()))
    }

    fn with(settings: Settings) -> Self {
        Self { settings, stored: Mutex::default(), has_made_slot: false.into() }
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

    /// Lets a first start take over a slot that exists. Whoever else reads it loses changes.
    pub fn adopt_slot(mut self, adopts: bool) -> Self {
        self.settings.adopts_slot = adopts;
        self
    }

    /// Requires TLS. Without this it is used if the server has it, and the server is not checked.
    pub fn tls(mut self, tls: Tls) -> Self {
        (self.settings.encryption, self.settings.tls) = (Encryption::Require, tls);
        self
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        Settings::from_url(url, options, |name| std::env::var(name).ok()).map(Self::with)
    }

    async fn find(&self, at: Target) -> Result<Option<Checkpoint>> {
        let unsupported = |why: &str| Err(Error::new(ErrorKind::Unsupported, why));
        let (mut server, stored) =
            (Server::connect(&self.settings).await?, self.stored.lock().clone());
        // A reset keeps the list of the tables that were copied.
        let is_of_log = |identity: &Vec<u8>| roster::log_of(identity) == server.identity.as_bytes();
        let identity = stored.clone().filter(is_of_log).unwrap_or(server.identity.clone().into());
        let slot = server.slot().await?;
        let confirmed = slot.as_ref().map(|slot| slot.confirmed);
        let start = match (at, slot.filter(|slot| !slot.is_lost)) {
            (Target::Earliest, _) => return Ok(Some(place::beginning(&identity))),
            (Target::FirstChange, None) => return Ok(None),
            (Target::FirstChange, Some(slot)) => Start::Stream(ChangePlace::at(slot.confirmed)),
            (Target::Latest, Some(_)) => Start::Stream(ChangePlace::at(server.end)),
            (Target::Latest, None) if stored.is_some() => Start::Slot(ChangePlace::at(server.end)),
            // A first start at the end creates the slot now, as only a slot keeps what is written
            // from here on.
            (Target::Latest, None) => {
                self.has_made_slot.store(true, Ordering::Relaxed);
                Start::Stream(ChangePlace::at(server.ensure_slot().await?))
            }
            (Target::Stored(stored), _) => {
                let verdict = slot::judge(&Start::of(&stored)?, slot.as_ref(), server.end);
                return Ok((!matches!(verdict, SlotVerdict::Expired { .. })).then_some(stored));
            }
            (Target::Time(_), _) => return unsupported("Postgres can't find a time in its log"),
            _ => return unsupported("Postgres has no consumer groups"),
        };
        let proof = server.proof_past(confirmed, start.place());
        Ok(Some(start.proven(proof).with_identity(identity)))
    }
}

impl Source for Postgres {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new()
            .wants_durable()
            .locates_stored()
            .locates_first_change()
            .fixed_positions();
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
        let (slot, stored) = (&self.settings.slot, known.iter().next());
        // The split is stored before its feed creates the slot, so a slot with no stored split is
        // another reader's.
        let may_exist = stored.is_some()
            || self.settings.adopts_slot
            || self.has_made_slot.load(Ordering::Relaxed);
        if server.slot().await?.is_some() && !may_exist {
            let message =
                format!("the slot {slot} exists already, and its reader would lose changes");
            return Err(Error::invalid(message)
                .with_hint("name a new slot, or add &adopt_slot=true to the URL to take it over"));
        }
        server.check_is_no_standby().await?;
        let identity =
            |split: &Split| split.checkpoint().map(|at| at.identity().into()).unwrap_or_default();
        *self.stored.lock() = stored.map(identity);
        Ok(vec![
            SplitInfo::new(slot.as_str()).starts_at(place::beginning(server.identity.as_bytes())),
        ])
    }

    /// Counts bytes of the server's log, including those of tables that are not published.
    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        let end = Server::connect(&self.settings).await?.end;
        let backlog = |(_, at): &(_, Checkpoint)| {
            let last = Proof::of(at).filter(|proof| !proof.is_idle).and_then(|proof| proof.last);
            Ok(match (Start::of(at)?.place().lsn, last) {
                (0, _) => Backlog::default(),
                (lsn, _) if lsn >= end => Backlog::none(),
                (lsn, last) => last
                    .map_or_else(Backlog::default, |(_, ms)| Backlog::since_ms(ms))
                    .amount(end - lsn),
            })
        };
        stored.iter().map(backlog).collect()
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
