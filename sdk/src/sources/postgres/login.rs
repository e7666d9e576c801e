//! From an address to a connection that takes queries: TCP, TLS and the password.

use std::sync::Arc;
use std::time::Duration;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::connection::{Connection, Socket, broken};
use super::failure::{garbled, unreachable};
use super::password;
use super::pgoutput::Fields;
use super::settings::Settings;
use crate::{Error, ErrorKind, Result};

const PATIENCE: Duration = Duration::from_secs(15);
const PROTOCOL_3: [u8; 4] = [0, 3, 0, 0];
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// These win over the server's and the user's own.
const SESSION: [(&str, &str); 12] = [
    ("replication", "database"),
    ("application_name", "leftoff"),
    // A value has one text, whichever connection gives it.
    ("client_encoding", "UTF8"),
    ("DateStyle", "ISO"),
    ("IntervalStyle", "iso_8601"),
    ("TimeZone", "UTC"),
    ("bytea_output", "hex"),
    ("extra_float_digits", "3"),
    ("standard_conforming_strings", "on"),
    // A snapshot lasts as long as the consumer takes, and fails rather than miss hidden rows.
    ("statement_timeout", "0"),
    ("idle_in_transaction_session_timeout", "0"),
    ("row_security", "off"),
];

pub(super) async fn connect(settings: &Settings) -> Result<Connection> {
    settings.check()?;
    let connect = async {
        let mut connection = Connection::new(open(settings).await?);
        log_in(&mut connection, settings).await.map(|()| connection)
    };
    let silent = |_| Err(unreachable(format!("Postgres at {} does not answer", settings.host)));
    tokio::time::timeout(PATIENCE, connect).await.unwrap_or_else(silent)
}

async fn open(settings: &Settings) -> Result<Box<dyn Socket>> {
    let (host, port) = settings.host_and_port()?;
    let config = settings.tls.as_ref().map(|tls| tls.config()).transpose()?;
    let mut socket = TcpStream::connect((host, port)).await.map_err(|cause| {
        unreachable(format!("can't reach Postgres at {}", settings.host)).with_cause(cause)
    })?;
    socket.set_nodelay(true).map_err(broken)?;
    // A query may rightly be silent for hours, so only TCP can tell that its server is gone.
    let probes = TcpKeepalive::new().with_time(PATIENCE).with_interval(Duration::from_secs(2));
    SockRef::from(&socket).set_tcp_keepalive(&probes).map_err(broken)?;
    let Some(config) = config else { return Ok(Box::new(socket)) };

    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| Error::invalid(format!("no certificate can have the name {host}")))?;
    socket.write_all(&TLS_REQUEST).await.map_err(broken)?;
    match socket.read_u8().await.map_err(broken)? {
        b'S' => {}
        b'N' => {
            return Err(Error::invalid(format!("Postgres at {} has no TLS", settings.host))
                .with_hint("set ssl = on in the server, or write sslmode=disable"));
        }
        b'E' => return Err(unreachable("Postgres takes no connection now")),
        _ => return Err(garbled()),
    }
    Ok(Box::new(TlsConnector::from(Arc::new(config)).connect(name, socket).await.map_err(broken)?))
}

async fn log_in(connection: &mut Connection, settings: &Settings) -> Result<()> {
    let who = [("user", settings.user.as_str()), ("database", settings.database.as_str())];
    let pairs = who.into_iter().chain(SESSION).map(|(name, value)| format!("{name}\0{value}\0"));
    connection.queue(None, &[&PROTOCOL_3, String::from_iter(pairs).as_bytes(), b"\0"]);
    loop {
        match request(connection).await? {
            (0, _) => break,
            (3, _) => {
                let password = password::find(settings)?;
                connection.queue(Some(b'p'), &[password.expose().as_bytes(), b"\0"]);
            }
            (5, mut fields) => {
                let (password, salt) = (password::find(settings)?, fields.u32()?.to_be_bytes());
                let hash = md5_hash(settings.user.as_bytes(), password.expose().as_bytes(), salt);
                connection.queue(Some(b'p'), &[hash.as_bytes(), b"\0"]);
            }
            (10, _) => scram(connection, password::find(settings)?.expose()).await?,
            _ => {
                let message = "Postgres asks for a kind of login that leftoff lacks";
                return Err(Error::new(ErrorKind::Unsupported, message)
                    .with_hint("use scram-sha-256 or cert for this user in pg_hba.conf"));
            }
        }
    }
    while connection.message().await?.0 != b'Z' {}
    Ok(())
}

/// Sends what is queued, and gives the server's next step in the login.
async fn request(connection: &mut Connection) -> Result<(u32, Fields)> {
    connection.flush().await?;
    match connection.message().await? {
        (b'R', mut fields) => Ok((fields.u32()?, fields)),
        _ => Err(garbled()),
    }
}

async fn scram(connection: &mut Connection, password: &str) -> Result<()> {
    let failed = |cause| Error::invalid("the server failed its part of SCRAM").with_cause(cause);
    let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
    let length = (scram.message().len() as u32).to_be_bytes();
    connection.queue(Some(b'p'), &[SCRAM_SHA_256.as_bytes(), b"\0", &length, scram.message()]);
    let (11, challenge) = request(connection).await? else { return Err(garbled()) };
    scram.update(challenge.rest()).map_err(failed)?;
    connection.queue(Some(b'p'), &[scram.message()]);
    let (12, proof) = request(connection).await? else { return Err(garbled()) };
    scram.finish(proof.rest()).map_err(failed)
}
