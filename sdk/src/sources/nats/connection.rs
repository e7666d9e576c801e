//! One connection to one server.
//!
//! The client reconnects by itself, perhaps to a server that has lost messages meanwhile. Nothing
//! that comes after a reconnection is used: the reader starts again, and checks its place.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use async_nats::connection::State;
use async_nats::{Client, ConnectError, ConnectErrorKind, ConnectOptions, Event, ServerError};
use tokio::sync::watch;
use tokio::time::sleep;

use super::settings::{Login, Settings, TLS_FIRST};
use crate::source::kit::{Peer, Tls};
use crate::{Error, ErrorKind, Remedy, Result};

/// How long a server that owes an answer may send nothing but chatter, such as cluster news.
const LONGEST_SILENCE: Duration = Duration::from_secs(10);
const CHATTER_BYTES: u64 = 8 << 10;
/// The capacity of a subscription. The client drops messages that don't fit.
pub(super) const QUEUED_MESSAGES: usize = 2048;
const LOGINS: [&[&str]; 4] = [&["user", "password"], &["token"], &["nkey"], &["creds"]];

pub(super) struct Connection {
    pub client: Client,
    pub host: String,
    /// Why the connection can no longer be used, once it has failed.
    failure: watch::Sender<Option<Error>>,
}

pub(super) fn unreachable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unreachable, message)
}

fn lost(host: &str) -> Error {
    unreachable(format!("lost the connection to the NATS server {host}"))
}

impl Connection {
    pub async fn open(settings: &Settings, peer: &Peer, host: &str) -> Result<Self> {
        let failure = watch::Sender::new(None);
        let (sender, name) = (failure.clone(), host.to_owned());
        let peer = peer.named(format!("the NATS server {host}"));
        let options =
            options(settings).map_err(|error| peer.refusal(error))?.event_callback(move |event| {
                if let Some(error) = failure_of(event, &name) {
                    fail(&sender, error);
                }
                async {}
            });
        let client = options.connect(format!("nats://{host}")).await;
        Ok(Self {
            client: peer.login(client.map_err(|error| explain(&error, &peer)))?,
            host: host.into(),
            failure,
        })
    }

    pub fn check(&self) -> Result<()> {
        // The client's events arrive late, so check its state directly too.
        if self.client.connection_state() != State::Connected
            || self.client.statistics().connects.load(Relaxed) > 1
        {
            fail(&self.failure, lost(&self.host));
        }
        self.failure.borrow().clone().map_or(Ok(()), Err)
    }

    /// Waits for `answer` for as long as bytes arrive, so that a slow link is no outage.
    pub async fn wait<T>(&self, answer: impl Future<Output = T>) -> Result<T> {
        let (mut answer, mut failure) = (pin!(answer), self.failure.subscribe());
        let received = || self.client.statistics().in_bytes.load(Relaxed);
        loop {
            self.check()?;
            let before = received();
            tokio::select! {
                biased;
                answer = &mut answer => return self.check().map(|()| answer),
                _ = failure.changed() => {}
                () = sleep(LONGEST_SILENCE) => if received() - before < CHATTER_BYTES {
                    let silent = format!("the NATS server {} does not answer", self.host);
                    fail(&self.failure, unreachable(silent));
                },
            }
        }
    }
}

/// Records a failure, unless one is recorded already: the first is the cause of any others.
fn fail(failure: &watch::Sender<Option<Error>>, error: Error) {
    failure.send_modify(|failure| _ = failure.get_or_insert(error));
}

fn failure_of(event: Event, host: &str) -> Option<Error> {
    match event {
        Event::Disconnected | Event::Closed => Some(lost(host)),
        // A request that lacks permission gets no answer but this event. A refusal to delete the
        // temporary consumer is ignored, as the server removes it anyway.
        Event::ServerError(ServerError::Other(text))
            if text.to_lowercase().starts_with("permissions violation")
                && !text.to_lowercase().contains(".consumer.delete.") =>
        {
            Some(Error::invalid(format!("the NATS server {host} refuses: {text}")).with_hint(
                "let this user subscribe to _INBOX.>, and publish to $JS.API.STREAM.INFO.*, \
                 $JS.API.STREAM.MSG.GET.*, $JS.API.CONSUMER.> and $JS.ACK.>",
            ))
        }
        _ => None,
    }
}

fn options(settings: &Settings) -> Result<ConnectOptions> {
    Tls::pick_provider();
    let mut options = ConnectOptions::new()
        .name("leftoff")
        .ignore_discovered_servers()
        // One is the fewest reconnections allowed: 0 means for ever, even after the client is
        // dropped.
        .max_reconnects(1)
        .request_timeout(None)
        .subscription_capacity(QUEUED_MESSAGES);
    if let Some(tls) = settings.tls.clone().or(settings.tls_first.then(Tls::new)) {
        options = options.require_tls(true).tls_client_config(tls.config()?);
    }
    if settings.tls_first {
        options = options.tls_first();
    }
    Ok(match &settings.login {
        Login::None => options,
        Login::Password(user, password) => {
            options.user_and_password(user.clone(), password.expose().into())
        }
        Login::Token(token) => options.token(token.expose().into()),
        Login::Nkey(seed) => options.nkey(seed.expose().trim().into()),
        Login::File(path) => {
            let text = String::from_utf8_lossy(&Tls::read(path)?).into_owned() + "\n";
            // Drop the parser's error, which may quote the credentials.
            options.credentials(&text).map_err(|_| {
                Error::invalid(format!("{} holds no NATS user JWT and seed", path.display()))
                    .with_hint("make one with `nsc generate creds`")
            })?
        }
    })
}

fn explain(error: &ConnectError, peer: &Peer) -> Error {
    let cause = std::error::Error::source(error).unwrap_or(error);
    let broken = peer.broken(cause);
    // Cut the message at a semicolon: what follows is advice on the client library's own options.
    let said = cause.to_string().split(';').next().unwrap_or_default().to_owned();
    match error.kind() {
        ConnectErrorKind::AuthorizationViolation => {
            let refused = Error::invalid(format!("{peer} refused the login"));
            let logins = LOGINS.iter().map(|keys| Remedy::configure(keys.iter().copied()));
            logins.fold(refused, Error::with_remedy)
        }
        ConnectErrorKind::Authentication => Error::invalid("the NKey seed is not valid")
            .with_hint("a user's seed is 58 letters and digits, and starts with SU"),
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
            Error::invalid(format!("can't use {peer}: {said}"))
        }
        ConnectErrorKind::Tls
            if cause.downcast_ref::<std::io::Error>().is_none_or(|io| {
                io.get_ref().is_some_and(|inner| !inner.is::<rustls::Error>())
            }) =>
        {
            Error::invalid(format!("TLS with {peer} failed: {said}"))
        }
        ConnectErrorKind::TimedOut => {
            broken.with_hint(format!("if its TLS has handshake_first, set {TLS_FIRST}=true"))
        }
        _ => broken,
    }
}
