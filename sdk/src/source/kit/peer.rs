//! Telling a refusal from an outage.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// A server, by the name that errors call it.
///
/// A refusal at the first login is bad input. Once a login has worked, a refusal is an outage: a
/// password is being changed, or the server's login service is down. Clones share whether a login
/// has worked.
#[derive(Clone, Debug)]
pub struct Peer {
    name: Arc<str>,
    has_logged_in: Arc<AtomicBool>,
}

impl Peer {
    /// `name` can start a sentence, as in "the broker at hub:1883".
    pub fn new(name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), has_logged_in: Arc::default() }
    }

    /// Another server of the same service, which takes the same login.
    #[must_use]
    pub fn named(&self, name: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), ..self.clone() }
    }

    /// Takes note of how a login went, and gives the error as [`refusal`](Self::refusal) does.
    pub fn login<T>(&self, outcome: Result<T>) -> Result<T> {
        self.has_logged_in.fetch_or(outcome.is_ok(), Ordering::Relaxed);
        outcome.map_err(|error| self.refusal(error))
    }

    /// The error itself, or once a login has worked, an outage that says the same.
    pub fn refusal(&self, error: Error) -> Error {
        match self.has_logged_in.load(Ordering::Relaxed) && !error.kind().is_transient() {
            true => Error::new(ErrorKind::Unreachable, error.summary()).with_way_out_of(&error),
            false => error,
        }
    }

    /// An outage. `what` ends a sentence, as in "closed the connection".
    pub fn unreachable(&self, what: impl fmt::Display) -> Error {
        Error::new(ErrorKind::Unreachable, format!("{self} {what}"))
    }

    /// The error for a connection that failed. It is an outage, unless TLS was refused.
    pub fn broken(&self, cause: &(dyn StdError + 'static)) -> Error {
        #[cfg(feature = "net")]
        if let Some(refusal) = super::tls::refusal(self, cause) {
            return self.refusal(refusal);
        }
        // Keep the causes as text, so that a client library's error, which may hold a request,
        // never leaves the source.
        let chain = std::iter::successors(Some(cause), |cause| (*cause).source());
        let mut lines = Vec::from_iter(
            chain.filter_map(|cause| cause.to_string().lines().next().map(String::from)),
        );
        lines.dedup_by(|inner, outer| outer.ends_with(&**inner));
        Error::new(ErrorKind::Unreachable, format!("can't reach {self}"))
            .with_cause(lines.join(": "))
    }

    /// The outcome of `work`, or an outage if that takes longer than `limit`.
    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::time::timeout(limit, work).await.map_err(|_| self.unreachable("does not answer"))?
    }
}

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
