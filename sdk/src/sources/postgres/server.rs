//! Questions about the server and its slot.

use std::time::Duration;

use serde::Deserialize;

use super::catalog;
use super::connection::{Connection, literal, quoted};
use super::failure::{garbled, unreachable};
use super::login;
use super::place::{ChangePlace, Proof, lsn_text, parse_lsn};
use super::settings::Settings;
use super::slot::Slot;
use crate::{Error, ErrorKind, Result};

/// How long to wait for a new slot before a warning explains the delay.
const SLOW_SLOT: Duration = Duration::from_secs(5);

pub(super) struct Server<'a> {
    pub connection: Connection,
    pub settings: &'a Settings,
    host: &'a str,
    /// The cluster's system id and the database's id.
    pub identity: String,
    /// Its timeline and the end of its log, as of the last [`refresh`](Self::refresh).
    pub timeline: u32,
    pub end: u64,
    /// Its `wal_sender_timeout`, or zero if it has none.
    pub timeout: Duration,
    pub version: u32,
    /// When the server started, in microseconds since 1970.
    pub started: i64,
    is_standby: bool,
    is_read_only: bool,
}

impl<'a> Server<'a> {
    /// Tries the hosts in order, as libpq does, until one is of the kind that is wanted.
    pub async fn connect(settings: &'a Settings) -> Result<Self> {
        settings.check()?;
        let (target, mut second_best) = (settings.target(), None);
        let mut failure = settings.peer.unreachable(format!("has no host that is {target}"));
        for host in settings.hosts.split(',') {
            let server = match Self::connect_to(settings, host).await {
                Err(error) if error.kind().is_transient() => {
                    failure = error;
                    continue;
                }
                server => server?,
            };
            match (target, server.is_standby, server.is_read_only) {
                ("any", ..)
                | ("read-write", _, false)
                | ("read-only", _, true)
                | ("primary", false, _)
                | ("standby" | "prefer-standby", true, _) => return Ok(server),
                ("prefer-standby", ..) => second_best = second_best.or(Some(server)),
                _ => {}
            }
        }
        second_best.ok_or(failure)
    }

    /// Another connection to the same host.
    pub async fn again(&self) -> Result<Self> {
        Self::connect_to(self.settings, self.host).await
    }

    async fn connect_to(settings: &'a Settings, host: &'a str) -> Result<Self> {
        let mut connection = login::connect(settings, host).await?;
        let sql = "SELECT oid, (SELECT setting FROM pg_settings WHERE name = 'wal_sender_timeout'),
                          current_setting('server_version_num'), pg_is_in_recovery(),
                          current_setting('transaction_read_only'),
                          (extract(epoch FROM pg_postmaster_start_time()) * 1e6)::int8
                   FROM pg_database WHERE datname = current_database()";
        let [database, timeout_ms, version, is_standby, is_read_only, started] =
            connection.first(sql).await?;
        let (timeout_ms, version) =
            timeout_ms.parse().ok().zip(version.parse().ok()).ok_or_else(garbled)?;
        let (system, timeline, end) = identify(&mut connection).await?;
        Ok(Self {
            connection,
            settings,
            host,
            identity: format!("{system}/{database}"),
            timeline,
            end,
            timeout: Duration::from_millis(timeout_ms),
            version,
            started: started.parse().map_err(|_| garbled())?,
            is_standby: is_standby == "t",
            is_read_only: is_read_only == "on",
        })
    }

    pub async fn refresh(&mut self) -> Result<()> {
        (_, self.timeline, self.end) = identify(&mut self.connection).await?;
        Ok(())
    }

    /// The proof for a place that was reached without reading, past a slot that is at `confirmed`.
    pub fn proof_past(&self, confirmed: Option<u64>, place: ChangePlace) -> Proof {
        let trusts_run = confirmed.filter(|confirmed| *confirmed < place.lsn).map(|_| self.started);
        Proof { trusts_run, ..Proof::from(place, self.timeline) }
    }

    /// How the server's log has left `timeline` before `lsn`, if it has.
    pub async fn fork(&mut self, timeline: Option<u32>, lsn: u64) -> Result<Option<String>> {
        let (Some(was), now) = (timeline.filter(|was| *was != self.timeline), self.timeline) else {
            return Ok(None);
        };
        let [_, history] = match now > was {
            true => self.connection.first(&format!("TIMELINE_HISTORY {now}")).await?,
            false => Default::default(),
        };
        let end =
            |line: &str| parse_lsn(line.strip_prefix(&format!("{was}\t"))?.split('\t').next()?);
        Ok(match history.lines().find_map(end) {
            Some(fork) if fork >= lsn => None,
            Some(fork) => Some(format!(
                "timeline {now} left timeline {was} at {}, before {}",
                lsn_text(fork),
                lsn_text(lsn)
            )),
            None => Some(format!(
                "the server is on timeline {now}, which does not come from timeline {was}"
            )),
        })
    }

    /// Fails if the server would count leftoff as a synchronous standby. Its commits would then
    /// wait for leftoff's checkpoints, and count as replicated once leftoff had them.
    pub async fn check_is_no_standby(&mut self) -> Result<()> {
        let sql = "SELECT current_setting('synchronous_standby_names'), pg_is_in_recovery(),
                          current_setting('application_name')";
        let [listed, is_standby, ours] = self.connection.first(sql).await?;
        let mut names = listed.split([',', '(', ')']).map(|name| name.trim().trim_matches('"'));
        if is_standby == "t"
            || !names
                .any(|name| name == "*" || (!name.is_empty() && name.eq_ignore_ascii_case(&ours)))
        {
            return Ok(());
        }
        let message = format!(
            "the server would count leftoff as a synchronous standby, as synchronous_standby_names is {listed}"
        );
        Err(Error::invalid(message)
            .with_hint("name the real standbys there, and reload the server"))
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
        catalog::check(self).await
    }

    pub async fn slot(&mut self) -> Result<Option<Slot>> {
        #[derive(Deserialize)]
        struct SlotRow {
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
        let Some(found) = self.connection.records::<SlotRow>(&sql).await?.pop() else {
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

    /// Creates a slot, and returns the LSN at which it starts. The server first waits for the
    /// writing transactions that are open.
    pub async fn create_slot(&mut self, how: &str) -> Result<u64> {
        let command = format!("CREATE_REPLICATION_SLOT {how}");
        let mut making = std::pin::pin!(self.connection.first(&command));
        let [_, start] = match tokio::time::timeout(SLOW_SLOT, &mut making).await {
            Ok(made) => made?,
            Err(_) => {
                tracing::warn!(
                    "{}",
                    match self.is_standby {
                        true =>
                            "this server is a standby, and a new slot waits for its primary; if that is idle, run SELECT pg_log_standby_snapshot() there",
                        false => "waiting for the transactions that are open in Postgres to end",
                    }
                );
                making.await?
            }
        };
        parse_lsn(&start).ok_or_else(garbled)
    }
}

/// The system's id, its timeline, and the end of its log.
async fn identify(connection: &mut Connection) -> Result<(String, u32, u64)> {
    let [system, timeline, end] = connection.first("IDENTIFY_SYSTEM").await?;
    let (timeline, end) = timeline.parse().ok().zip(parse_lsn(&end)).ok_or_else(garbled)?;
    Ok((system, timeline, end))
}
