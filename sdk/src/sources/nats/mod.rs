//! NATS JetStream.
//!
//! `connection` logs in, `stream` asks the JetStream API, and `pull` holds a temporary consumer.
//! `cursor` judges what they return, without I/O, and `reader` drives them all.

mod connection;
mod cursor;
mod message;
mod pull;
mod reader;
mod settings;
mod stream;
mod subject;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use self::cursor::{Halt, StreamCursor};
use self::settings::{Login, Settings};
use self::stream::{Shared, Stream};
use super::{Tls, UrlOptions};
use crate::source::kit::{Secret, after_hosts};
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Result, Split, SplitId};

/// One JetStream stream with `limits` retention. It is one split, named as the stream.
///
/// A record's position is its stream sequence, its key is its subject, and its timestamp is when
/// the server stored it. Its headers are the message's, sorted by name.
///
/// ```
/// let source = leftoff::sources::Nats::new("localhost:4222", "ORDERS").subject("orders.eu.>");
/// ```
#[must_use]
pub struct Nats {
    settings: Settings,
    shared: Arc<Shared>,
    /// The stream's creation time as the server gives it now, and the stored identity, if the two
    /// differ though the stream is the same. `locate` then gives the stored identity, so that a
    /// reset does not take the stream for replaced.
    alias: Mutex<Option<(i64, Vec<u8>)>>,
    /// Whether the store had the stream at the last listing, so that a `locate` is for a reset.
    is_known: AtomicBool,
}

impl Nats {
    /// The stream of this name, on `servers`: `host[:port]`, or several with commas between.
    /// Nothing is contacted yet.
    pub fn new(servers: impl AsRef<str>, stream: impl Into<String>) -> Self {
        let hosts = servers.as_ref().split(',').map(|host| host.trim().into()).collect();
        Self::with(Settings::new(hosts, stream.into()))
    }

    fn with(settings: Settings) -> Self {
        Self {
            settings,
            shared: Arc::new(Shared::new()),
            alias: Mutex::default(),
            is_known: false.into(),
        }
    }

    /// Reads the subjects that match `filter`, which may hold `*` and `>`. Call it again to add
    /// more. By default all are read.
    pub fn subject(mut self, filter: impl Into<String>) -> Self {
        self.settings.filters.push(filter.into());
        self
    }

    /// Logs in with a password. Of the four ways to log in, the last one set is used.
    pub fn login(mut self, user: impl Into<String>, password: impl Into<String>) -> Self {
        self.settings.login = Login::Password(user.into(), Secret::new(password));
        self
    }

    /// Logs in with a token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.settings.login = Login::Token(Secret::new(token));
        self
    }

    /// Logs in with a user's NKey seed, which starts with `SU`.
    pub fn nkey(mut self, seed: impl Into<String>) -> Self {
        self.settings.login = Login::Nkey(Secret::new(seed));
        self
    }

    /// Logs in with a `.creds` file, which is read again for each connection.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.settings.login = Login::File(path.into());
        self
    }

    /// Requires TLS. Without this it is used only if the server demands it.
    pub fn tls(mut self, tls: Tls) -> Self {
        self.settings.tls = Some(tls);
        self
    }

    /// Starts with TLS's handshake, for a server that has `handshake_first`.
    pub fn tls_first(mut self, is_first: bool) -> Self {
        self.settings.tls_first = is_first;
        self
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        Settings::from_url(url, options).map(Self::with)
    }
}

impl Source for Nats {
    fn capabilities(&self) -> Capabilities {
        match self.settings.check() {
            Ok(()) => Capabilities::new()
                .with_url(self.settings.url())
                .bound_to(after_hosts)
                .fixed_positions(),
            Err(_) => Capabilities::new(),
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let stream = Stream::open(&self.settings, &self.shared).await?;
        let state = stream.state().await?;
        let mut alias = None;
        match known.get(&self.settings.stream).and_then(Split::checkpoint) {
            None => stream.check_filters(&state).await?,
            Some(stored) => {
                if let Some(cursor) =
                    StreamCursor::resume(stored).filter(|at| !at.was_born_with(&state))
                    && !matches!(stream.judge(&cursor, &state).await?, Some(Halt::Replaced(_)))
                {
                    alias = Some((state.created_ns, stored.identity().to_vec()));
                }
            }
        }
        *self.alias.lock() = alias;
        self.is_known.store(known.get(&self.settings.stream).is_some(), Ordering::Relaxed);
        let start = StreamCursor::earliest(&state).checkpoint();
        Ok(vec![SplitInfo::new(self.settings.stream.as_str()).starts_at(start)])
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let stream = Stream::open(&self.settings, &self.shared).await?;
        let state = stream.state().await?;
        let mut cursor = match at {
            Target::Earliest => StreamCursor::earliest(&state),
            Target::Latest => StreamCursor::at(state.end, &state),
            Target::Time(time) => stream.search(time, &state).await?,
            _ => {
                return Err(Error::new(ErrorKind::Unsupported, "NATS has no consumer groups")
                    .with_hint("give the sequence after a consumer's ack floor as an offset"));
            }
        };
        // A reset must go to the position in its plan, so only a first start's "earliest" may move
        // on.
        cursor.floats &= !self.is_known.load(Ordering::Relaxed);
        let found = match &*self.alias.lock() {
            Some((now, stored)) if *now == state.created_ns => {
                cursor.checkpoint().with_identity(stored)
            }
            _ => cursor.checkpoint(),
        };
        let is_ours = |split: &SplitId| split.as_str() == self.settings.stream;
        Ok(splits.iter().map(|split| is_ours(split).then(|| found.clone())).collect())
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        let (stream, mut found) = (Stream::open(&self.settings, &self.shared).await?, Vec::new());
        for (_, at) in stored {
            found.push(match StreamCursor::resume(at) {
                Some(cursor) => {
                    stream.first_wanted(cursor.next).await?.map_or(Backlog::none(), |first| {
                        Backlog::since_ms(first.stamp.time_ns / 1_000_000)
                    })
                }
                None => Backlog::default(),
            });
        }
        Ok(found)
    }

    async fn read(&self, link: Link) -> Result<()> {
        let read =
            |feed| reader::read(self.settings.clone(), self.shared.clone(), link.clone(), feed);
        link.serve(read).await
    }
}

impl Clone for Nats {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl fmt::Debug for Nats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nats").field("url", &self.capabilities().url()).finish_non_exhaustive()
    }
}
