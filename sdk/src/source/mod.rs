//! What it takes to write a source of your own.
//!
//! A [`Source`] lists its splits, finds positions in them, and reads. It never sees the store,
//! never resets, and is the only one to turn a record into the position after it. The consumer
//! does the rest: leases, acks, commits, lineage, retries and back-pressure. The [`kit`] has URLs,
//! connections and TLS. Check your source with [`conformance`].

mod any;
mod backlog;
pub mod conformance;
mod feed;
mod handover;
mod info;
pub mod kit;
mod link;
pub(crate) mod port;
mod until;
mod url_options;

use std::time::Duration;

pub use any::AnySource;
pub use backlog::Backlog;
pub use feed::Feed;
pub use handover::Handover;
pub(crate) use info::Presence;
pub use info::{Capabilities, Known, SplitInfo, Target};
pub use link::{Command, Link};
pub use until::Until;
pub use url_options::UrlOptions;

pub use crate::record::{Chunk, Pushed};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

/// A set of logs to read.
///
/// An error that [is transient](crate::ErrorKind::is_transient) is retried with back-off, and any
/// other stops the consumer. [`list`](Self::list) has succeeded before the others are called,
/// and all may run at once.
pub trait Source: Send + Sync + 'static {
    /// What it can do, and where it reads from.
    fn capabilities(&self) -> Capabilities {
        Capabilities::new()
    }

    /// Every split that it has now, finished ones included, in any order. A split that is left
    /// out is not read; if it is finished, or its children continue its log, it is deleted.
    fn list(&self, known: &Known) -> impl Future<Output = Result<Vec<SplitInfo>>> + Send;

    /// One answer for each of `splits`: where `at` is in it, or `None` if it has no such place.
    /// A time after the newest record is the split's end.
    fn locate(
        &self,
        splits: &[SplitId],
        at: Target,
    ) -> impl Future<Output = Result<Vec<Option<Checkpoint>>>> + Send;

    /// One answer for each of `stored`: what the split holds after that checkpoint. It is for showing
    /// the lag, so it must move nothing. Where it gives no time, the checkpoint's own age is shown.
    fn backlog(
        &self,
        stored: &[(SplitId, Checkpoint)],
    ) -> impl Future<Output = Result<Vec<Backlog>>> + Send {
        std::future::ready(Ok(vec![Backlog::default(); stored.len()]))
    }

    /// Reads every feed that `link` starts, until [`Command::Close`]. After a transient error it
    /// is called again, and each feed starts after the last record that was sent.
    fn read(&self, link: Link) -> impl Future<Output = Result<()>> + Send;
}

/// A source's answer, unless it takes so long that the source must be out of reach.
pub(crate) async fn within<T>(
    limit: Duration,
    question: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(limit, question).await.unwrap_or_else(|_| {
        let message = format!("the source did not answer within {} s", limit.as_secs_f32());
        Err(Error::new(ErrorKind::Unreachable, message))
    })
}
