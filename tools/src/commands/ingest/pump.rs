//! From the consumer to a sink: when to commit, and what to do when that fails.
//!
//! One commit at most is under way, on other threads, while the next batches are formatted here.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leftoff::{Batch, Consumer, Error, ErrorKind, Event, Result};
use parking_lot::Mutex;
use tokio::time::{self, Instant};

use crate::output;

/// The most acks in one commit.
const MOST_BATCHES: usize = 50_000;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A failure that has not come again within this long is taken to be over.
const FAILURE_LASTS: Duration = Duration::from_secs(30);

/// A commit that goes on whether or not this is polled.
pub(super) type Committing = Pin<Box<dyn Future<Output = Result<()>> + Send>>;

/// When a sink commits the batches that it holds.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    /// When it has this many bytes. It takes no more until then.
    pub bytes: usize,
    /// When no batch has come for this long.
    pub idle: Duration,
    /// When the oldest has waited this long.
    pub longest: Duration,
    /// How long a stop waits for a commit, if a reader can hold that up.
    pub patience_at_stop: Option<Duration>,
}

impl Pace {
    /// For a sink whose commit costs a sync.
    pub const fn synced(bytes: usize) -> Self {
        let (idle, longest) = (Duration::from_millis(50), Duration::from_millis(250));
        Self { bytes, idle, longest, patience_at_stop: None }
    }
}

/// Where records go. It holds each batch's ack until the records are safe.
pub(super) trait Sink: Send {
    fn pace(&self) -> Pace;
    /// Whether the records appear on a terminal, where a progress bar would garble them.
    fn is_terminal(&self) -> bool {
        false
    }
    /// Takes a batch, and says how many bytes it made.
    fn take(&mut self, batch: Batch) -> Result<usize>;
    /// Starts to make all that it holds safe, and to ack it.
    fn commit(&mut self) -> Committing;
    /// That commit has succeeded.
    fn confirm(&mut self) {}
    /// Gives back all that it holds, to be read again. No commit is under way, unless a stop has
    /// lost patience with it. Returns whether the sink can go on after a failure.
    fn give_back(&mut self) -> bool;
    /// Ends the run.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
    /// The records that are safe.
    fn records(&self) -> u64;
}

/// The sink's last failure, for the monitor to count.
#[derive(Clone, Default)]
pub(super) struct SinkHealth(Arc<Mutex<Option<(Instant, Error)>>>);

impl SinkHealth {
    pub fn check(&self) -> Result<()> {
        match &*self.0.lock() {
            Some((at, error)) if at.elapsed() < FAILURE_LASTS => Err(error.clone()),
            _ => Ok(()),
        }
    }
}

/// What the sink has taken since the last commit began.
struct Held {
    batches: usize,
    bytes: usize,
    since: Instant,
    due: Instant,
}

pub(super) struct Pump<'a> {
    sink: &'a mut dyn Sink,
    pace: Pace,
    health: SinkHealth,
    taken: Arc<AtomicU64>,
    held: Option<Held>,
    committing: Option<Committing>,
    /// The pause after the next failure.
    pause: Duration,
}

impl<'a> Pump<'a> {
    /// `taken` is kept at the number of records that are safe or on their way.
    pub fn new(sink: &'a mut dyn Sink, health: SinkHealth, taken: Arc<AtomicU64>) -> Self {
        let pace = sink.pace();
        Self { sink, pace, health, taken, held: None, committing: None, pause: FIRST_PAUSE }
    }

    /// Runs until the source's end, a failure that trying again can't mend, or `stop`. Whichever it
    /// is, it then commits what it holds.
    pub async fn run(mut self, consumer: &mut Consumer, stop: impl Future) -> Result<()> {
        let mut stop = pin!(stop);
        let (pumped, stopped) = tokio::select! {
            biased;
            _ = &mut stop => (Ok(()), true),
            pumped = self.pump(consumer) => (pumped, false),
        };
        let patience = self.pace.patience_at_stop;
        let out_of_patience = async {
            let Some(patience) = patience else { return std::future::pending().await };
            if !stopped {
                stop.await;
            }
            time::sleep(patience).await;
        };
        let drained = tokio::select! {
            drained = self.drain() => drained.or_else(|e| if is_refusal(&e) { Ok(()) } else { Err(e) }),
            () = out_of_patience => Ok(()),
        };
        self.sink.give_back();
        let finished = drained.and(self.sink.finish());
        match pumped {
            Err(error) if output::was_shown(&error) => finished.and(Err(error)),
            pumped => pumped.and(finished),
        }
    }

    /// Cancel-safe.
    async fn pump(&mut self, consumer: &mut Consumer) -> Result<()> {
        loop {
            let has_room = self.held.as_ref().is_none_or(|held| !self.is_full(held));
            let due = self.held.as_ref().filter(|_| self.committing.is_none()).map(|held| held.due);
            if due.is_some_and(|due| due <= Instant::now()) {
                self.start_commit();
                continue;
            }
            let step = tokio::select! {
                biased;
                Some(done) = async { Some(self.committing.as_mut()?.await) } => self.end_commit(done),
                event = consumer.next_event(), if has_room => match event {
                    Ok(Some(event)) => self.handle(event),
                    Err(error) if !is_held_by_source(consumer, &error) => return Err(error),
                    // The consumer has logged each error that the source holds.
                    end if self.held.is_none() && self.committing.is_none() => {
                        return end.map(drop).map_err(output::shown);
                    }
                    // The last commit may release children, or be refused, so this is not the end.
                    _ => self.drain().await,
                },
                () = time::sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => Ok(()),
            };
            if let Err(error) = step {
                self.recover(error).await?;
            }
        }
    }

    fn is_full(&self, held: &Held) -> bool {
        held.bytes >= self.pace.bytes || held.batches >= MOST_BATCHES
    }

    fn handle(&mut self, event: Event) -> Result<()> {
        let now = Instant::now();
        match event {
            Event::Batch(batch) => {
                self.taken.fetch_add(batch.len() as u64, Ordering::Relaxed);
                let before = self.held.take();
                let mut held =
                    before.unwrap_or(Held { batches: 0, bytes: 0, since: now, due: now });
                let wanted = held.batches > 0 && held.due <= held.since;
                held.bytes += self.sink.take(batch)?;
                held.batches += 1;
                held.due = match wanted || self.is_full(&held) {
                    true => held.since,
                    false => (now + self.pace.idle).min(held.since + self.pace.longest),
                };
                self.held = Some(held);
            }
            Event::AcksWanted { .. } => self.held.iter_mut().for_each(|held| held.due = held.since),
            // The consumer has logged the rest.
            _ => {}
        }
        Ok(())
    }

    fn start_commit(&mut self) {
        self.committing = self.held.take().map(|_| self.sink.commit());
    }

    fn end_commit(&mut self, done: Result<()>) -> Result<()> {
        self.committing = None;
        // What was written after a commit that failed must not be committed without it.
        done.inspect_err(|_| self.held = None)?;
        self.sink.confirm();
        self.pause = FIRST_PAUSE;
        if self.health.0.lock().take().is_some() {
            tracing::info!("the output can be written again");
        }
        Ok(())
    }

    async fn await_commit(&mut self) -> Result<()> {
        let Some(committing) = &mut self.committing else { return Ok(()) };
        let done = committing.await;
        self.end_commit(done)
    }

    /// Commits all that is held.
    async fn drain(&mut self) -> Result<()> {
        self.await_commit().await?;
        self.start_commit();
        self.await_commit().await
    }

    /// Has all that is not committed read again, after a pause if the disk is to blame.
    async fn recover(&mut self, error: Error) -> Result<()> {
        // Its failure has the same cure.
        let _ = self.await_commit().await;
        let goes_on = self.sink.give_back();
        self.taken.store(self.sink.records(), Ordering::Relaxed);
        if goes_on && is_refusal(&error) {
            tracing::debug!("reading again from the last commit: {error}");
            return Ok(());
        }
        if !(goes_on && error.kind().is_transient()) {
            return Err(error);
        }
        // The consumer logs and counts the store's own failures.
        if error.kind() != ErrorKind::OutcomeUnknown {
            let earlier = self.health.0.lock().replace((Instant::now(), error.clone()));
            if earlier.is_none() {
                tracing::warn!("{}; trying again", error.summary());
            }
        }
        time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}

/// Whether this is the error that ends a bounded run once all else has been read.
fn is_held_by_source(consumer: &Consumer, error: &Error) -> bool {
    consumer.handle().held().iter().any(|held| held.to_string() == error.to_string())
}

/// A split was reset or taken away while its records were on their way. Nothing is broken.
fn is_refusal(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Hole)
}
