//! The application: it takes batches, holds them, and acks, nacks, skips or commits them.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use super::logs::{name, number};
use super::oracle::Ack;
use super::world::{Process, World};
use crate::consumer::machine::{Call, Delivery, Input, Receipt, Settlement};
use crate::consumer::workers::keys::{Keys, Turn};
use crate::record::{Load, Slice};
use crate::{Commit, ErrorKind, Event, Result};

const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Plain acks in any order.
    Acks,
    /// Plain acks, and commits with state.
    Commits,
    /// In parallel, and in order per key.
    Workers,
}

pub struct Held {
    pub records: Slice,
    pub receipt: Receipt,
}

impl Held {
    pub fn offsets(&self) -> Vec<u64> {
        self.records.iter().map(|record| record.position().offset().unwrap()).collect()
    }
}

pub enum Waiting {
    /// A flush, with the acks that came before it.
    Flush(Vec<Ack>),
    Commit(Vec<Ack>),
    Close(Vec<Ack>),
}

#[derive(Default)]
pub struct Application {
    /// The application has found nothing to take, and has not been woken since.
    pub is_asleep: bool,
    pub is_at_end: bool,
    /// The application has stopped or closed the consumer, or the consumer has failed.
    pub is_leaving: bool,
    held: Vec<Held>,
    /// The load of the records that the application holds.
    pub load: Load,
    keys: Keys<Held>,
    running: Vec<Turn<Held>>,
    acks: Vec<Ack>,
    pub calls: VecDeque<Waiting>,
    pub paused: BTreeSet<usize>,
    pub has_paused: bool,
}

impl Application {
    pub fn has_nothing_out(&self) -> bool {
        self.held.is_empty() && self.keys.is_empty() && self.calls.is_empty()
    }

    pub fn next_retry(&self, now: Instant) -> Option<Instant> {
        self.keys.next_retry().filter(|at| *at > now)
    }
}

impl World {
    pub fn take_delivery(&mut self) -> bool {
        let application = &self.process.application;
        if application.is_asleep || application.is_at_end {
            return false;
        }
        let effects = self.step(Input::TakeDelivery);
        let Process { application, machine, .. } = &mut self.process;
        match effects.delivery {
            None => application.is_asleep = !effects.wake_application,
            Some(Delivery::Chunk(records, receipt)) => self.take_batch(Held { records, receipt }),
            Some(Delivery::Event(event)) => {
                if matches!(event, Event::Reset { .. } | Event::Revoked { .. } | Event::Lost { .. })
                {
                    application.keys.wake(|held| !machine.is_owed(&held.receipt));
                }
                self.say(format_args!("{event:?}"));
            }
            Some(Delivery::Failed(error)) => {
                assert_eq!(error.kind(), ErrorKind::MonitorLimit, "{error:?}");
                (application.is_at_end, application.is_leaving) = (true, true);
            }
            Some(Delivery::Ended(_)) => {
                application.is_at_end = true;
                self.say(format_args!("the run ends"));
                self.check_run_is_over();
            }
        }
        true
    }

    fn take_batch(&mut self, mut held: Held) {
        self.say(format_args!(
            "takes {:?} of {}, lane {}",
            held.offsets(),
            held.receipt.split,
            held.receipt.lane
        ));
        self.check_batch(&held);
        self.process.application.load += held.records.load();
        while self.style == Style::Workers && !held.records.is_empty() {
            let rest = self.split_off(&mut held, 1);
            let first = std::mem::replace(&mut held, rest);
            let key = first.records.first().key().unwrap()[0];
            self.process.application.keys.push(key.into(), first);
        }
        self.process.application.held.extend((!held.receipt.tickets.is_empty()).then_some(held));
    }

    fn split_off(&mut self, held: &mut Held, count: usize) -> Held {
        let mut freed = held.records.load();
        let receipt = held.receipt.split_off(&held.records, count);
        let records = held.records.split_off(count);
        freed -= held.records.load();
        freed -= records.load();
        self.unload(freed);
        Held { records, receipt }
    }

    fn unload(&mut self, load: Load) {
        if load != Load::default() {
            self.process.application.load -= load;
            self.step(Input::Unload(load));
        }
    }

    pub fn work(&mut self) -> bool {
        let has_worked = self.settle_one() || self.run_workers();
        // An ack may release children, so a run's end counts only once the application holds
        // nothing.
        self.process.application.is_at_end &= !has_worked;
        has_worked
    }

    fn settle_one(&mut self) -> bool {
        let count = self.process.application.held.len();
        // Often the oldest batch is held for long.
        let first = usize::from(self.style == Style::Acks && !self.is_calm && !self.sometimes(8));
        if first >= count {
            return false;
        }
        if self.style == Style::Commits && self.sometimes(2) {
            self.commit();
            return true;
        }
        let mut held = self.process.application.held.remove(self.rng.usize(first..count));
        if held.records.len() > 1 && self.sometimes(3) {
            let count = self.rng.usize(1..held.records.len());
            let rest = self.split_off(&mut held, count);
            self.process.application.held.extend([held, rest]);
        } else if self.style != Style::Workers && self.sometimes(20) {
            self.say(format_args!("nacks {:?} of {}", held.offsets(), held.receipt.split));
            self.note_nack(&held);
            self.step(Input::Settle(held.receipt, Settlement::Nack));
            self.unload(held.records.load());
        } else {
            self.ack(held);
        }
        true
    }

    fn ack(&mut self, held: Held) {
        let skips = held.records.len() == 1 && self.sometimes(10);
        self.say(format_args!(
            "acks {:?} of {}, skips: {skips}",
            held.offsets(),
            held.receipt.split
        ));
        let ack = self.ack_of(&held);
        self.note_ack(&ack, skips);
        self.process.application.acks.push(ack);
        let range =
            held.records.to_range().filter(|_| self.process.machine.wants_range(&held.receipt));
        let settlement =
            if skips { Settlement::Skip(range, "poison".into()) } else { Settlement::Ack(range) };
        self.step(Input::Settle(held.receipt, settlement));
        self.unload(held.records.load());
    }

    /// Commits some batches with state. They may leave out earlier ones.
    fn commit(&mut self) {
        let (all, takes_all) =
            (std::mem::take(&mut self.process.application.held), self.rng.u8(..4) > 0);
        let (taken, kept): (Vec<_>, _) =
            all.into_iter().partition(|_| takes_all || self.rng.bool());
        self.process.application.held = kept;
        let acks = Vec::from_iter(taken.iter().map(|held| self.ack_of(held)));
        self.say(format_args!("commits {acks:?}"));
        self.process.application.calls.push_back(Waiting::Commit(acks));
        let receipts = taken.iter().map(|held| held.receipt.clone()).collect();
        self.step(Input::Call(Call::Commit(receipts, Commit::new().put("state", ""))));
        taken.iter().for_each(|held| self.unload(held.records.load()));
    }

    fn run_workers(&mut self) -> bool {
        let application = &mut self.process.application;
        let may_start = application.running.len() < WORKERS
            && (application.running.is_empty() || self.rng.bool());
        if let Some(turn) = may_start.then(|| application.keys.take(self.now)).flatten() {
            if !self.process.machine.is_owed(&turn.item.receipt) {
                application.keys.done(turn.key);
                self.unload(turn.item.records.load());
                return true;
            }
            assert!(
                application.running.iter().all(|other| other.key != turn.key),
                "a key runs twice"
            );
            self.check_key_order(&turn.item);
            self.process.application.running.push(turn);
            return true;
        }
        if application.running.is_empty() {
            return false;
        }
        let turn = application.running.swap_remove(self.rng.usize(..application.running.len()));
        // One key fails most of the time.
        if self.sometimes(10) || (turn.key == 0 && !self.is_calm && !self.sometimes(4)) {
            self.process.application.keys.retry(turn, self.now + Duration::from_millis(300));
        } else {
            self.process.application.keys.done(turn.key);
            self.ack(turn.item);
        }
        true
    }

    pub fn end_call(&mut self, result: Result<()>) {
        self.say(format_args!("a call ends: {result:?}"));
        match (self.process.application.calls.pop_front().unwrap(), result) {
            (Waiting::Flush(acks) | Waiting::Close(acks) | Waiting::Commit(acks), Ok(())) => {
                self.check_durable(&acks)
            }
            (Waiting::Commit(acks), Err(_)) => {
                acks.iter().for_each(|ack| self.logs[ack.log].excuse())
            }
            (_, Err(error)) => assert!(
                error.kind().is_transient() || error.kind() == ErrorKind::Closed,
                "{error:?}"
            ),
        }
        self.process.application.is_at_end = false;
    }

    pub fn pause(&mut self, log: Option<usize>, paused: bool) {
        for log in log.map_or(0..self.logs.len(), |log| log..log + 1) {
            let all = &mut self.process.application.paused;
            let _ = if paused { all.insert(log) } else { all.remove(&log) };
        }
        self.process.application.has_paused |= paused;
        self.say(format_args!("pauses {log:?}: {paused}"));
        self.step(Input::Pause { splits: log.map(|log| vec![name(log)]), paused });
    }

    pub fn disturb_application(&mut self, log: usize) {
        let application = &mut self.process.application;
        match self.rng.u8(..12) {
            _ if application.is_leaving && self.rng.bool() => self.restart(),
            0..4 => {
                application.calls.push_back(Waiting::Flush(std::mem::take(&mut application.acks)));
                self.say(format_args!("flushes"));
                self.step(Input::Call(Call::Flush));
            }
            4 => {
                application.calls.push_back(Waiting::Close(std::mem::take(&mut application.acks)));
                application.is_leaving = true;
                self.say(format_args!("closes"));
                self.step(Input::Call(Call::Close));
            }
            5 if self.rng.bool() => {
                application.is_leaving = true;
                self.say(format_args!("stops"));
                self.step(Input::Stop);
            }
            _ => {
                let paused = application.paused.is_empty() || self.rng.u8(..3) == 0;
                let log = (self.rng.u8(..3) > 0).then_some(log);
                self.pause(log, paused);
            }
        }
    }

    fn ack_of(&self, held: &Held) -> Ack {
        let Receipt { split, lane, tickets, .. } = &held.receipt;
        Ack { log: number(split), lane: *lane, ticket: tickets.start, offsets: held.offsets() }
    }
}
