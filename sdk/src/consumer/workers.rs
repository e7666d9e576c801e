//! Handling records in parallel, in order per key.

use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::keys::{Keys, Turn};
use super::machine::Machine;
use crate::{Ack, Batch, Consumer, Event, OwnedRecord, Result, errors};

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
/// This is at least once. What comes again after a crash is the last few records of a key, in order.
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

/// A record that has been taken from the consumer.
struct Job {
    record: OwnedRecord,
    /// `None` once it is settled.
    ack: Option<Ack>,
    last_error: String,
}

/// A record that was never handled comes again at the next start, so that is no fault here.
impl Drop for Job {
    fn drop(&mut self) {
        self.ack.take().map(Ack::into_receipt);
    }
}

impl Job {
    fn is_void(&self) -> bool {
        !self.ack.as_ref().is_some_and(Ack::is_owed)
    }
}

impl Workers {
    /// So many records at once, 1 or more. They are ordered by [their keys](OwnedRecord::key), and
    /// those with no key by their split.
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

    /// [Skips](Batch::skip) a record after so many failed attempts, 1 or more, with the last error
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
    /// After a reset or a revoke, the records that wait for a worker are dropped. A handler that
    /// is running goes on, and its key's next record waits for it.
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
        let mut pool = Pool {
            workers: self,
            keys: Keys::default(),
            running: JoinSet::new(),
            hasher: RandomState::new(),
        };
        let handled = pool.run(&mut consumer, handler).await;
        drop(pool);
        handled.and(consumer.close().await)
    }

    fn pause_after(&self, failures: u32) -> Duration {
        self.first_pause.saturating_mul(1 << failures.min(31)).min(self.longest_pause)
    }
}

struct Pool {
    workers: Workers,
    keys: Keys<Job>,
    /// Each gives its turn back, settled or not.
    running: JoinSet<Turn<Job>>,
    hasher: RandomState,
}

impl Pool {
    async fn run<F, E>(
        &mut self,
        consumer: &mut Consumer,
        handler: impl Fn(OwnedRecord) -> F,
    ) -> Result<()>
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        let hub = consumer.hub.clone();
        let (mut result, mut is_at_end) = (Ok(()), false);
        loop {
            let is_stopped = hub.look(Machine::was_told_to_stop);
            while !is_stopped
                && self.running.len() < self.workers.count
                && let Some(turn) = self.keys.take(Instant::now())
            {
                self.start(turn, &handler);
            }
            // A failed consumer's records may never come again, so each gets its attempt. But none
            // is waited for.
            let is_ending = is_stopped || result.is_err();
            if is_ending && self.running.is_empty() {
                return result;
            }
            let is_free = !is_ending && self.running.len() < self.workers.count;
            let retry = self.keys.next_retry().filter(|_| is_free);
            // The last acks may release children, so the end counts only once nothing is out.
            is_at_end &= !self.keys.is_empty();
            tokio::select! {
                           biased;
                           Some(joined) = self.running.join_next() => match joined {
                               Ok(turn) => {
                                   is_at_end = false;
            self.end(turn, !is_ending);
                               }
                               Err(cause) => {
                                   result = result.and(Err(errors::died("a handler", cause)));
                                   consumer.handle().stop();
                               }
                           },
                           event = consumer.next_event(), if is_free && !is_at_end => match event {
                               Ok(Some(Event::Batch(batch))) => self.add(batch),
                               Ok(Some(Event::Reset { .. } | Event::Revoked { .. } | Event::Lost { .. })) => {
                                   self.keys.wake(Job::is_void);
                               }
                               Ok(Some(_)) => {}
                               Ok(None) if self.keys.is_empty() => return result,
                               Ok(None) => is_at_end = true,
                               Err(error) => result = Err(error),
                           },
                           () = hub.wait(Machine::is_stopped), if is_free && is_at_end => is_at_end = false,
                           () = tokio::time::sleep_until(retry.unwrap_or_else(Instant::now).into()), if retry.is_some() => {}
                       }
        }
    }

    fn add(&mut self, mut batch: Batch) {
        while !batch.is_empty() {
            let rest = batch.split_off(1);
            let (records, ack) = std::mem::replace(&mut batch, rest).into_parts();
            let record = OwnedRecord::new(records);
            let key = (self.workers.key_of)(&record, &self.hasher);
            self.keys.push(key, Job { record, ack: Some(ack), last_error: String::new() });
        }
        // It may bring progress alone.
        batch.ack();
    }

    fn start<F, E>(&mut self, mut turn: Turn<Job>, handler: impl Fn(OwnedRecord) -> F)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: fmt::Display,
    {
        if turn.item.is_void() {
            return self.keys.done(turn.key);
        }
        let record = turn.item.record.clone();
        // The task acks, so that a handler that blocks this thread holds up no other's ack.
        match self.workers.give_up.clone().filter(|(attempts, _)| turn.failures >= *attempts) {
            None => {
                let handling = handler(record);
                self.running.spawn(async move {
                    match handling.await {
                        Ok(()) => turn.item.ack.take().into_iter().for_each(Ack::ack),
                        Err(error) => turn.item.last_error = format!("{error:#}"),
                    }
                    turn
                })
            }
            Some((_, dead_letter)) => self.running.spawn(async move {
                let Job { ack, last_error, .. } = &mut turn.item;
                let sent = match dead_letter {
                    Some(dead_letter) => dead_letter(record, last_error.clone()).await,
                    None => Ok(()),
                };
                match sent {
                    Ok(()) => ack.take().into_iter().for_each(|ack| ack.skip(last_error.clone())),
                    Err(error) => tracing::warn!("a dead letter failed: {error}; trying again"),
                }
                turn
            }),
        };
    }

    fn end(&mut self, turn: Turn<Job>, may_retry: bool) {
        let Job { record, last_error, .. } = &turn.item;
        if turn.item.is_void() {
            return self.keys.done(turn.key);
        }
        if !may_retry {
            // Its key keeps waiting for it, so that no later record overtakes it.
            return;
        }
        let attempts = turn.failures.saturating_add(1);
        let most_attempts = self.workers.give_up.as_ref().map_or(u32::MAX, |(most, _)| *most);
        if attempts.is_power_of_two() && attempts <= most_attempts {
            let (split, at) = (record.split(), record.position());
            tracing::warn!(?split, attempts, "the record at {at} failed: {last_error}");
        }
        let is_given_up = attempts == most_attempts;
        let pause =
            if is_given_up { Duration::ZERO } else { self.workers.pause_after(turn.failures) };
        self.keys.retry(turn, Instant::now() + pause);
    }
}

impl fmt::Debug for Workers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Workers").field("count", &self.count).finish_non_exhaustive()
    }
}
