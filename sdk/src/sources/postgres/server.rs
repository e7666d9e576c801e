//! Questions about the server and its slot.

use std::time::Duration;

use serde::Deserialize;

use super::connection::{Connection, literal, quoted};
use super::failure::{garbled, unreachable};
use super::login;
use super::place::parse_lsn;
use super::settings::Settings;
use super::slot::Slot;
use crate::{Error, ErrorKind, Result};

/// The numbers of the key's columns in the table `c`, in the order of its index: the replica
/// identity if that is an index, and else the primary key, unless it is deferrable and so may be
/// held by two rows at once.
pub(super) const KEY_COLUMNS: &str = "coalesce((
    SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1] FROM pg_index i
    WHERE i.indrelid = c.oid AND CASE c.relreplident
        WHEN 'i' THEN i.indisreplident
        ELSE i.indisprimary AND i.indimmediate END), '{}')";

pub(super) struct Server<'a> {
    pub connection: Connection,
    pub settings: &'a Settings,
    /// The cluster's system id and the database's id.
    pub identity: String,
    /// The end of its log when we connected.
    pub end: u64,
    /// Its `wal_sender_timeout`, or zero if it has none.
    pub timeout: Duration,
}

impl<'a> Server<'a> {
    pub async fn connect(settings: &'a Settings) -> Result<Self> {
        let mut connection = login::connect(settings).await?;
        let [system, _timeline, end] = connection.first("IDENTIFY_SYSTEM").await?;
        let sql = "SELECT oid, (SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout')
                   FROM pg_database WHERE datname = current_database()";
        let [database, timeout_ms] = connection.first(sql).await?;
        let (end, timeout_ms) = parse_lsn(&end).zip(timeout_ms.parse().ok()).ok_or_else(garbled)?;
        let (identity, timeout) =
            (format!("{system}/{database}"), Duration::from_millis(timeout_ms));
        Ok(Self { connection, settings, identity, end, timeout })
    }

    pub async fn check_setup(&mut self) -> Result<()> {
        let Settings { publication, database, .. } = self.settings;
        let sql = format!(
            "SELECT current_setting('wal_level'), bool_or(pubname = {}),
                    string_agg(pubname, ', ' ORDER BY pubname) FROM pg_publication",
            literal(publication)
        );
        let [level, exists, others] = self.connection.first(&sql).await?;
        if level != "logical" {
            return Err(Error::invalid(format!("the server's wal_level is {level}, not logical"))
                .with_hint("run ALTER SYSTEM SET wal_level = logical, and restart the server"));
        }
        if exists != "t" {
            let message = format!("the database {database:?} has no publication {publication:?}");
            let create = format!("CREATE PUBLICATION {} FOR TABLE …", quoted(publication));
            return Err(Error::new(ErrorKind::NotFound, message).with_hint(match &*others {
                "" => format!("run {create}"),
                _ => format!("name one of {others}, or run {create}"),
            }));
        }
        Ok(())
    }

    pub async fn slot(&mut self) -> Result<Option<Slot>> {
        #[derive(Deserialize)]
        struct Found {
            fits: Option<bool>,
            confirmed: Option<String>,
            wal_status: Option<String>,
            active_pid: Option<u32>,
        }
        let name = &self.settings.slot;
        let sql = format!(
            "SELECT database = current_database() AND plugin = 'pgoutput' AS fits,
                    confirmed_flush_lsn AS confirmed, wal_status, active_pid
             FROM pg_replication_slots WHERE slot_name = {}",
            literal(name)
        );
        let Some(found) = self.connection.records::<Found>(&sql).await?.pop() else {
            return Ok(None);
        };
        if found.fits != Some(true) {
            let message = format!("the slot {name} is not a pgoutput slot of this database");
            return Err(Error::invalid(message).with_hint("name a new slot, and it will be made"));
        }
        let Some(confirmed) = found.confirmed.as_deref().and_then(parse_lsn) else {
            return Err(unreachable(format!("the slot {name} is still being created")));
        };
        let is_lost = found.wal_status.is_some_and(|status| status == "lost");
        Ok(Some(Slot { confirmed, is_lost, holder: found.active_pid }))
    }

    /// Makes the slot unless a usable one is there, and says where it starts.
    pub async fn ensure_slot(&mut self) -> Result<u64> {
        let name = quoted(&self.settings.slot);
        match self.slot().await? {
            Some(Slot { is_lost: false, confirmed, .. }) => return Ok(confirmed),
            Some(_) => drop(self.connection.query(&format!("DROP_REPLICATION_SLOT {name}")).await?),
            None => {}
        }
        self.create_slot(&format!("{name} LOGICAL pgoutput NOEXPORT_SNAPSHOT")).await
    }

    /// The server waits for the writing transactions that are open.
    pub async fn create_slot(&mut self, how: &str) -> Result<u64> {
        let [_, start] = self.connection.first(&format!("CREATE_REPLICATION_SLOT {how}")).await?;
        parse_lsn(&start).ok_or_else(garbled)
    }
}
