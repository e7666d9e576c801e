//! The loop that gives records to workers, and takes their outcomes.

use std::collections::HashMap;
use std::fmt;
use std::hash::RandomState;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;
use tokio::time::sleep_until;

use super::Workers;
use super::keys::{Keys, Turn};
use crate::consumer::driver::Hub;
use crate::consumer::machine::{Input, Machine, Standing};
use crate::threads::guarded;
use crate::{Ack, Batch, Consumer, Error, ErrorKind, OwnedRecord, Result, SplitId, errors};

/// A record that has been taken from the consumer.
struct Job {
    record: OwnedRecord,
    /// `None` once it is settled.
    ack: Option<Ack>,
    last_error: String,
}

/// Disarms the ack, so that dropping an unhandled record does not fail the consumer. The record
/// comes again at the next start.
impl Drop for Job {
    fn drop(&mut self) {
        self.ack.take().map(Ack::into_receipt);
    }
}

impl Job {
    fn standing(&self) -> Standing {
        self.ack.as_ref().map_or(Standing::Void, Ack::standing)
    }
}

pub(super) struct Pool<H> {
    workers: Workers,
    handler: H,
    hub: Arc<Hub>,
    hasher: RandomState,
    keys: Keys<Job>,
    /// The running attempts. Each returns its turn, whether or not the record was acked.
    running: JoinSet<Turn<Job>>,
    /// How many records have failed and are to be tried again.
    failing: usize,
    /// For each split that a server may revoke, the furthest record that has been started.
    furthest: HashMap<SplitId, (u64, u64)>,
}

impl<H, F, E> Pool<H>
where
    H: Fn(OwnedRecord) -> F,
    F: Future<Output = Result<(), E>> + Send + 'static,
    E: fmt::Display,
{
    pub fn new(workers: Workers, handler: H, hub: Arc<Hub>) -> Self {
        let (hasher, keys, running, furthest) = Default::default();
        Self { workers, handler, hub, hasher, keys, running, failing: 0, furthest }
    }

    pub async fn run(mut self, consumer: &mut Consumer) -> Result<()> {
        let hub = self.hub.clone();
        let (mut failure, mut is_at_end, mut seen) = (None, false, 0);
        loop {
            let changes = hub.look(Machine::standing_changes);
            if std::mem::replace(&mut seen, changes) != changes {
                self.keys.wake(|job| matches!(job.standing(), Standing::Void | Standing::Revoked));
                is_at_end = false;
            }
            let is_stopped = !self.start_turns();
            // After the consumer fails, its records may never come again, so each still gets an
            // attempt. But no retry is waited for.
            let is_ending = is_stopped || failure.is_some();
            if is_ending && self.running.is_empty() {
                return failure
                    .or(hub.look(|machine| machine.failure().cloned()))
                    .map_or(Ok(()), Err);
            }
            let is_free = !is_ending && self.running.len() < self.workers.count;
            let retry = self.keys.next_retry().filter(|_| is_free);
            // The last acks may release children, so the end is final only once no record is left.
            is_at_end &= !self.keys.is_empty();
            tokio::select! {
                biased;
                Some(joined) = self.running.join_next() => {
                    is_at_end = false;
                    match joined {
                        Ok(turn) => self.end(turn, !is_ending),
                        Err(cause) => self.fail(errors::died("a handler", cause)),
                    }
                }
                next = consumer.next(), if is_free && !is_at_end => match next {
                    Ok(Some(batch)) => self.add(batch),
                    Ok(None) if self.keys.is_empty() => return Ok(()),
                    Ok(None) => is_at_end = true,
                    Err(error) => failure = Some(error),
                },
                () = hub.wait(|machine| machine.standing_changes() != seen), if is_free => {}
                () = sleep_until(retry.unwrap_or_else(Instant::now).into()), if retry.is_some() => {}
            }
        }
    }

    fn fail(&self, error: Error) {
        self.hub.step(Input::Fail(error));
    }

    fn add(&mut self, mut batch: Batch) {
        while !batch.is_empty() {
            let rest = batch.split_off(1);
            let (records, ack) = std::mem::replace(&mut batch, rest).into_parts();
            let (record, ack) = (OwnedRecord::new(records), Some(ack));
            let job = Job { record, ack, last_error: String::new() };
            match guarded("`key_by`", || Ok((self.workers.key_of)(&job.record, &self.hasher))) {
                Ok(key) => self.keys.push(key, job),
                Err(error) => return self.fail(error),
            }
        }
        // The batch is empty now, but one that came empty still has a checkpoint to ack.
        batch.ack();
    }

    /// Gives each free worker a turn. Returns false once the consumer wants no more work done.
    fn start_turns(&mut self) -> bool {
        while self.hub.look(Machine::wants_work) {
            let is_free = self.running.len() < self.workers.count;
            let Some(mut turn) = is_free.then(|| self.keys.take(Instant::now())).flatten() else {
                return true;
            };
            match turn.item.standing() {
                Standing::Void => self.done(&turn),
                Standing::Paused => self.keys.set_aside(turn),
                Standing::Revoked if !self.lies_behind(&turn) => {
                    turn.item.ack.take().into_iter().for_each(Ack::nack);
                    self.done(&turn);
                }
                Standing::Owed | Standing::Revoked => {
                    self.start(turn).unwrap_or_else(|e| self.fail(e))
                }
            }
        }
        false
    }

    /// Whether a later record of the split has been started. A group's offset can't skip a record,
    /// so this one is handled before the split is given back, or the next owner would repeat the
    /// later one.
    fn lies_behind(&self, Turn { item, .. }: &Turn<Job>) -> bool {
        let furthest = self.furthest.get(item.record.split());
        item.ack.as_ref().zip(furthest).is_some_and(|(ack, furthest)| ack.place() < *furthest)
    }

    fn start(&mut self, mut turn: Turn<Job>) -> Result<()> {
        let record = turn.item.record.clone();
        if let Some(ack) =
            turn.item.ack.as_ref().filter(|_| self.hub.settings.capabilities.server_assigned)
        {
            let furthest = self.furthest.entry(record.split().clone()).or_default();
            *furthest = ack.place().max(*furthest);
        }
        // Ack in the spawned task, so that a handler that blocks this thread delays no other ack.
        match self.workers.give_up.clone().filter(|(attempts, _)| turn.failures >= *attempts) {
            None => {
                let handling = guarded("a handler", || Ok((self.handler)(record)))?;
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
        Ok(())
    }

    fn done(&mut self, turn: &Turn<Job>) {
        self.keys.done(turn.key);
        if turn.failures > 0 {
            self.failing -= 1;
            if self.failing == 0 {
                self.hub.step(Input::Retrying(None));
            }
        }
    }

    fn end(&mut self, turn: Turn<Job>, may_retry: bool) {
        if turn.item.standing() == Standing::Void {
            return self.done(&turn);
        }
        if !may_retry {
            // Leave the key blocked, so that no later record overtakes the failed one.
            return;
        }
        let (Job { record, last_error, .. }, attempts) =
            (&turn.item, turn.failures.saturating_add(1));
        let most_attempts = self.workers.give_up.as_ref().map_or(u32::MAX, |(most, _)| *most);
        let (split, at) = (record.split(), record.position());
        let message = format!("the record at {at} of {split:?} failed: {last_error}");
        if attempts.is_power_of_two() && attempts <= most_attempts {
            tracing::warn!(source = self.hub.settings.name, attempts, "{message}");
        }
        let cause = Error::new(ErrorKind::Stalled, message).with_split(split).with_position(at);
        self.hub.step(Input::Retrying(Some(cause)));
        self.failing += usize::from(turn.failures == 0);
        let pause = match attempts == most_attempts {
            true => Duration::ZERO,
            false => self.workers.pause_after(turn.failures),
        };
        self.keys.retry(turn, Instant::now() + pause);
    }
}
