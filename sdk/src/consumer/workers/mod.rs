//! Handling records in parallel, in order per key.

pub(super) mod keys;
mod pool;

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use self::pool::Pool;
use crate::{Consumer, OwnedRecord, Result};

type KeyOf = Box<dyn Fn(&OwnedRecord, &RandomState) -> u64 + Send + Sync>;
type DeadLetter =
    Arc<dyn Fn(OwnedRecord, String) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;

/// Runs a handler on many records at once, and on each key's records in order.
///
/// A record is acked when its handler returns `Ok`. After an error it is tried again with back-off,
/// for ever unless it has a [skip](Self::skip_after) or a [dead letter](Self::dead_letter_after).
/// Meanwhile it holds up its own key alone, until that key's records fill the consumer's
/// [bounds](crate::ConsumerBuilder::max_records_in_flight).
///
/// Delivery is at least once. After a crash, each key's last records come again, in order: those
/// acked in the last commit interval or, if more than [`ACKED_RANGES`](crate::limits::ACKED_RANGES)
/// records of a split were waiting, all after those.
///
/// ```
/// use leftoff::sources::Generator;
/// use leftoff::{Consumer, OwnedRecord, Store, Workers};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> leftoff::Result<()> {
/// let (store, source) = (Store::in_memory()?, Generator::new().records(100));
/// let consumer = Consumer::builder(&store, "numbers", source).stop_at_end(true).start().await?;
/// let last_digit = |record: &OwnedRecord| record.value()?.last().copied();
/// let workers = Workers::new(64).key_by(last_digit).skip_after(5);
/// workers.run(consumer, async |record| {
///     println!("{record:?}");
///     Ok::<(), std::io::Error>(())
/// }).await
/// # }
/// ```
#[must_use = "workers do nothing until `run`"]
pub struct Workers {
    count: usize,
    key_of: KeyOf,
    first_pause: Duration,
    longest_pause: Duration,
    /// After how many failed attempts a record is given up, and where it goes then.
    give_up: Option<(u32, Option<DeadLetter>)>,
}

impl Workers {
    /// Handles `count` records at once, 1 or more. Records are ordered by [their
    /// keys](OwnedRecord::key), and those with no key by their split.
    pub fn new(count: usize) -> Self {
        let key_of: KeyOf = Box::new(|record, hasher| match record.key() {
            Some(key) => hasher.hash_one(Ok::<_, &str>(key)),
            None => hasher.hash_one(Err::<&[u8], _>(record.split().as_str())),
        });
        let (first_pause, longest_pause) = (Duration::from_millis(100), Duration::from_secs(30));
        Self { count: count.max(1), key_of, first_pause, longest_pause, give_up: None }
    }

    /// Orders records by what `key` gives, such as a field of a line. For no order at all, give
    /// [`OwnedRecord::position`].
    pub fn key_by<K: Hash>(self, key: impl Fn(&OwnedRecord) -> K + Send + Sync + 'static) -> Self {
        Self { key_of: Box::new(move |record, hasher| hasher.hash_one(key(record))), ..self }
    }

    /// The pause after a record's first failure, and the longest that it doubles to, a day at most.
    /// They are 100 ms and 30 seconds by default.
    pub fn backoff(self, first: Duration, longest: Duration) -> Self {
        Self { first_pause: first, longest_pause: longest.min(Duration::from_secs(86_400)), ..self }
    }

    /// [Skips](crate::Batch::skip) a record after so many failed attempts, 1 or more, with the last error
    /// as the reason in the history.
    pub fn skip_after(self, attempts: u32) -> Self {
        Self { give_up: Some((attempts.max(1), None)), ..self }
    }

    /// As [`skip_after`](Self::skip_after), but first gives the record and its last error to
    /// `dead_letter`, which must make them durable. That is tried again until it succeeds.
    pub fn dead_letter_after<F, E>(
        self,
        attempts: u32,
        dead_letter: impl Fn(OwnedRecord, String) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let dead_letter: DeadLetter = Arc::new(move |record, error| {
            let sending = dead_letter(record, error);
            Box::pin(async { sending.await.map_err(|error| format!("{error:#}")) })
        });
        Self { give_up: Some((attempts.max(1), Some(dead_letter))), ..self }
    }

    /// Handles records until the run ends or is [stopped](crate::Handle::stop), waits for the
    /// handlers that are running, and closes the consumer. Each attempt is a task on the caller's
    /// tokio runtime.
    ///
    /// No handler starts for a paused split. After a reset, the records that wait are dropped. A
    /// revoked split is handled up to the furthest record that was started, and then given back. A
    /// handler that is running always goes on, and its key's next record waits for it.
    ///
    /// # Errors
    /// Those of [`Consumer::next`] and [`Consumer::close`], and
    /// [`ErrorKind::Panicked`](crate::ErrorKind::Panicked) if a handler panics.
    pub async fn run<F, E>(
        self,
        mut consumer: Consumer,
        handler: impl Fn(OwnedRecord) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let handled = Pool::new(self, handler, consumer.hub.clone()).run(&mut consumer).await;
        handled.and(consumer.close().await)
    }

    fn pause_after(&self, failures: u32) -> Duration {
        crate::backoff::doubled(self.first_pause, failures, self.longest_pause)
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("count", &self.count).finish_non_exhaustive()
    }
}
