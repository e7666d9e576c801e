//! From an address to a connection that takes queries: TCP, TLS and the password.

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::connection::Connection;
use super::failure::{NO_ENTRY_HINT, garbled};
use super::password;
use super::pgoutput::Fields;
use super::settings::{Encryption, Settings, host_and_port};
use crate::source::kit::{Peer, Socket};
use crate::{Error, ErrorKind, Result};

const PROTOCOL_3: [u8; 4] = [0, 3, 0, 0];
const TLS_REQUEST: [u8; 8] = [0, 0, 0, 8, 4, 210, 22, 47];

/// The session's settings, which override the server's and the user's own. They are set after the
/// login, since a proxy may drop settings that are sent with it. A setting that the server lacks is
/// skipped.
const SESSION: &str = "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES
    -- A value has one text, whichever connection gives it.
    ('client_encoding', 'UTF8'), ('DateStyle', 'ISO'), ('IntervalStyle', 'iso_8601'),
    ('TimeZone', 'UTC'), ('bytea_output', 'hex'), ('extra_float_digits', '3'),
    ('standard_conforming_strings', 'on'),
    -- A snapshot lasts as long as the consumer takes, and fails rather than miss hidden rows.
    ('statement_timeout', '0'), ('lock_timeout', '0'), ('transaction_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'), ('idle_session_timeout', '0'),
    ('row_security', 'off'),
    -- Only a warning says that the stream is passing over changes.
    ('client_min_messages', 'warning'), ('jit', 'off')) wanted (name, value) USING (name)";

pub(super) async fn connect(settings: &Settings, host: &str) -> Result<Connection> {
    // Use a new `Peer`, which reports a refusal as a refusal even if an earlier login worked. The
    // refusal decides whether to try again with TLS switched the other way.
    let peer = Peer::new(format!("Postgres at {host}"));
    let attempt = async |with_tls| {
        let mut connection =
            Connection::new(open(settings, host, &peer, with_tls).await?, peer.clone());
        log_in(&mut connection, settings, host).await?;
        connection.query(SESSION).await.map(|_| connection)
    };
    let connect = async {
        let with_tls = settings.encryption >= Encryption::Prefer;
        let may_try_other = matches!(settings.encryption, Encryption::Allow | Encryption::Prefer);
        let is_for_this_way = |error: &Error| {
            error.hint() == Some(NO_ENTRY_HINT) || error.to_string().starts_with("TLS with")
        };
        match attempt(with_tls).await {
            Err(first) if may_try_other && is_for_this_way(&first) => {
                match attempt(!with_tls).await {
                    Err(second) if is_for_this_way(&second) => Err(first),
                    second => second,
                }
            }
            first => first,
        }
    };
    let mut connection = settings.peer.login(peer.within(settings.patience(), connect).await)?;
    connection.peer = settings.peer.named(peer.to_string());
    Ok(connection)
}

async fn open(
    settings: &Settings,
    host: &str,
    peer: &Peer,
    with_tls: bool,
) -> Result<Box<dyn Socket>> {
    let (name, port) = host_and_port(host)?;
    let config = with_tls.then(|| settings.tls.config()).transpose()?;
    let mut socket = peer.connect(name, port, None).await?;
    let Some(config) = config else { return Ok(socket) };
    socket.write_all(&TLS_REQUEST).await.map_err(|cause| peer.broken(&cause))?;
    match socket.read_u8().await.map_err(|cause| peer.broken(&cause))? {
        b'S' => peer.secure(socket, name, config).await,
        b'N' if settings.encryption != Encryption::Require => Ok(socket),
        b'N' => Err(Error::invalid(format!("{peer} has no TLS"))
            .with_hint("set ssl = on in the server, or write sslmode=disable")),
        b'E' => Err(peer.unreachable("takes no connection now")),
        _ => Err(garbled()),
    }
}

async fn log_in(connection: &mut Connection, settings: &Settings, host: &str) -> Result<()> {
    let pairs = [
        ("user", &*settings.user),
        ("database", &settings.database),
        ("replication", "database"),
        ("client_encoding", "UTF8"),
        ("application_name", settings.application_name()),
    ];
    let pairs =
        pairs.into_iter().chain(settings.extra("options").map(|options| ("options", options)));
    let pairs = String::from_iter(pairs.map(|(name, value)| format!("{name}\0{value}\0")));
    connection.queue(None, &[&PROTOCOL_3, pairs.as_bytes(), b"\0"]);
    loop {
        match request(connection).await? {
            (0, _) => break,
            (3, _) => {
                let password = password::find(settings, host)?;
                connection.queue(Some(b'p'), &[password.expose().as_bytes(), b"\0"]);
            }
            (5, mut fields) => {
                let (password, salt) =
                    (password::find(settings, host)?, fields.u32()?.to_be_bytes());
                let hash = md5_hash(settings.user.as_bytes(), password.expose().as_bytes(), salt);
                connection.queue(Some(b'p'), &[hash.as_bytes(), b"\0"]);
            }
            (10, _) => scram(connection, password::find(settings, host)?.expose()).await?,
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
