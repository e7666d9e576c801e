//! A slot that is being read, and what the server is told about it.
//!
//! The server may discard its log up to the LSN that it is told was flushed, so only a durable
//! checkpoint is ever reported as flushed.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{self, Instant};

use super::connection::{Connection, literal, quoted};
use super::failure::{garbled, unreachable};
use super::pgoutput::{EPOCH_MS, Message};
use super::place::{Start, lsn_text};
use super::roster::log_of;
use super::server::Server;
use crate::{Checkpoint, Result, Timestamp};

const LEAST_SILENCE: Duration = Duration::from_secs(20);
const CLOSE_WITHIN: Duration = Duration::from_secs(3);

pub(super) type Durable = watch::Receiver<Option<Checkpoint>>;

pub(super) struct Stream {
    connection: Connection,
    durable: Durable,
    identity: String,
    /// All that commits before this was read, here or in an earlier stream.
    received: u64,
    /// The server's `wal_sender_timeout`.
    timeout: Duration,
    report_at: Instant,
    /// Whether the log has been found to match the checkpoint's proof. Until then, confirming the
    /// checkpoint could discard the changes that would show a mismatch.
    pub may_confirm: bool,
}

impl Stream {
    pub async fn open(server: Server<'_>, from: u64, durable: Durable) -> Result<Self> {
        let Server { mut connection, settings, identity, timeout, .. } = server;
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {} (proto_version '1', publication_names {})",
            quoted(&settings.slot),
            lsn_text(from),
            literal(&quoted(&settings.publication))
        );
        connection.ask(&command).await?;
        let (b'W', _) = connection.message().await? else { return Err(garbled()) };
        let report_at = Instant::now();
        connection.is_streaming = true;
        Ok(Self {
            connection,
            durable,
            identity,
            received: from,
            timeout,
            report_at,
            may_confirm: false,
        })
    }

    /// The next message, if it has arrived.
    pub fn buffered(&mut self) -> Result<Option<Message>> {
        let message = match self.connection.buffered()? {
            None => return Ok(None),
            Some((b'd', fields)) => Message::parse(fields)?,
            Some((b'c' | b'C', _)) => return Err(unreachable("Postgres is shutting down")),
            Some(_) => return Err(garbled()),
        };
        if let Message::Keepalive { lsn, .. } | Message::Commit { end_lsn: lsn } = message {
            self.received = self.received.max(lsn);
        }
        if let Message::Keepalive { wants_reply: true, .. } = message {
            // Report no flushed LSN. A server that shuts down waits until all is flushed or, if it
            // is given no flushed LSN, only until all is received. So it need not wait for the next
            // commit.
            self.queue_status(0, false);
        }
        Ok(Some(message))
    }

    /// Waits until more has arrived.
    pub async fn fill(&mut self) -> Result<()> {
        let since = Instant::now();
        loop {
            self.report_if_due().await?;
            tokio::select! {
                biased;
                filled = self.connection.fill() => return filled,
                () = due(&mut self.durable, &mut self.report_at) => {}
            }
            // While it decodes, the server answers only at half of its timeout.
            if !self.timeout.is_zero() && since.elapsed() > self.timeout.max(LEAST_SILENCE) {
                return Err(unreachable("Postgres has stopped answering"));
            }
        }
    }

    /// Keeps the server from timing out until `work` is done. Nothing is read meanwhile.
    pub async fn during<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                done = &mut work => return done,
                () = due(&mut self.durable, &mut self.report_at) => self.report_if_due().await?,
            }
        }
    }

    pub async fn close(mut self) {
        let flushed = self.flushed();
        self.queue_status(flushed, false);
        let _ = time::timeout(CLOSE_WITHIN, self.connection.close()).await;
    }

    async fn report_if_due(&mut self) -> Result<()> {
        let now = Instant::now();
        if now >= self.report_at || self.durable.has_changed().unwrap_or(false) {
            let pause = Some(self.timeout / 4).filter(|pause| !pause.is_zero());
            self.report_at = now + pause.unwrap_or(Duration::MAX).min(LEAST_SILENCE / 4);
            let flushed = self.flushed();
            self.queue_status(flushed, true);
        }
        self.connection.flush().await
    }

    /// The LSN to report as flushed, or zero for none. A reset may have put the durable checkpoint
    /// in another log, or past what was received, so both are checked.
    fn flushed(&mut self) -> u64 {
        let durable = self.durable.borrow_and_update();
        let is_ours = |at: &&Checkpoint| self.may_confirm && is_of_log(at, &self.identity);
        let start = durable.as_ref().filter(is_ours).and_then(|at| Start::of(at).ok());
        start.map_or(0, |start| start.place().lsn.min(self.received))
    }

    fn queue_status(&mut self, flushed: u64, wants_reply: bool) {
        let now = (Timestamp::now().as_microsecond() - EPOCH_MS * 1000).to_be_bytes();
        let (received, flushed) = (self.received.to_be_bytes(), flushed.to_be_bytes());
        let status: [&[u8]; 6] = [b"r", &received, &flushed, &flushed, &now, &[wants_reply.into()]];
        self.connection.queue(Some(b'd'), &status);
    }
}

/// Whether a checkpoint is one of the log that has `identity`, or does not say.
pub(super) fn is_of_log(checkpoint: &Checkpoint, identity: &str) -> bool {
    checkpoint.identity().is_empty() || log_of(checkpoint.identity()) == identity.as_bytes()
}

/// Waits until the server should be told something.
async fn due(durable: &mut Durable, report_at: &mut Instant) {
    tokio::select! {
        Ok(()) = durable.changed() => *report_at = Instant::now(),
        () = time::sleep_until(*report_at) => {}
    }
}
