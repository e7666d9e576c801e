//! What must hold after every step. It goes by the logs and the store, and not by the machine.

use super::application::{Held, Style, Waiting};
use super::logs::{Log, name, number};
use super::reader::CHUNK_RECORDS;
use super::world::World;
use crate::consumer::machine::{Cause, Input, LaneCommit, Leased, Opening};
use crate::record::Load;
use crate::{AckedRange, Position, Status, Until};

/// One split under one lease, as the application sees it.
pub struct Lane {
    /// The log's `resets`, and below its `excuses`, when the lease was taken.
    resets: u32,
    excuses: u32,
    checkpoint: u64,
    /// The stored ranges, if they must be honoured.
    ranges: Vec<AckedRange>,
    delivered: Vec<u64>,
    /// The nacked ticket. The application expects all later records again, so it acks them
    /// unhandled.
    nacked: Option<u64>,
}

#[derive(Debug)]
pub struct Ack {
    pub log: usize,
    pub lane: u64,
    pub ticket: u64,
    pub offsets: Vec<u64>,
}

fn covers(ranges: &[AckedRange], offset: u64) -> bool {
    let at = Position::Offset(offset);
    ranges.iter().any(|range| *range.first() <= at && at < *range.next())
}

impl World {
    /// Checks that the bounds hold, and that nothing waits while it has work to do.
    pub fn check_step(&mut self) {
        let (machine, reader) = (&self.process.machine, &self.process.reader);
        let (in_flight, most) = (machine.in_flight().records, self.settings.most_in_flight.records);
        // Progress alone counts as a record, and does not wait for room at a possible gap.
        let bound = most + CHUNK_RECORDS + usize::from(self.settings.delivers_progress);
        // Each split may have parked what it had queued.
        let times = if self.process.application.has_paused { 1 + self.logs.len() } else { 1 };
        assert!(in_flight < times * bound, "{in_flight} are in flight");
        assert!(
            in_flight >= self.process.application.load.records,
            "held records count for nothing"
        );
        assert!(!(reader.waits_for_room && machine.has_room()), "the source sleeps beside room");
        let has_order = reader.run.is_some_and(|run| machine.has_order(run));
        assert!(!(reader.waits_for_order && has_order), "the source sleeps beside an order");
        if self.process.application.is_asleep {
            let delivery = self.apply(Input::TakeDelivery).delivery;
            assert!(delivery.is_none(), "the application sleeps beside a delivery");
        }
    }

    pub fn note_lease(&mut self, opening: &Opening, leased: &Leased) {
        let number = number(&opening.split);
        let log = &mut self.logs[number];
        let checkpoint =
            leased.checkpoint.as_ref().map_or(log.start, |at| log.offset_of(at.position()));
        if opening.from_server.is_some() {
            // The group's offset may be from before a reset, or behind the store's.
            log.pass_over(checkpoint);
            log.excuse();
            self.check_store(number);
        }
        let log = &mut self.logs[number];
        log.ranges_may_go &= !leased.acked.is_empty() || log.earliest > checkpoint;
        let ranges = if log.ranges_may_go { Vec::new() } else { leased.acked.clone() };
        let Log { resets, excuses, .. } = *log;
        let lane =
            Lane { resets, excuses, checkpoint, ranges, delivered: Vec::new(), nacked: None };
        self.process.lanes.insert(leased.lease, lane);
        self.say(format_args!(
            "lease {} of {number} at {checkpoint} {:?}",
            leased.lease, leased.acked
        ));
    }

    /// Records come in order, none is left out, and none that is durably acked comes again.
    pub fn check_batch(&mut self, held: &Held) {
        let (number, is_told) = (number(&held.receipt.split), self.process.is_told());
        let (log, lane) =
            (&self.logs[number], self.process.lanes.get_mut(&held.receipt.lane).unwrap());
        assert!(!self.process.application.paused.contains(&number), "a paused split was delivered");
        assert!(held.records.len() <= self.settings.largest_batch, "the batch is too large");
        if lane.resets != log.resets {
            return assert!(!is_told, "a batch from before a reset came after it");
        }
        for (offset, record) in held.offsets().into_iter().zip(held.records.iter()) {
            let index = log.index(offset);
            assert_eq!(record.value(), Some(&log.entries[index].value.to_le_bytes()[..]));
            assert!(
                lane.delivered.last().is_none_or(|last| *last < offset),
                "{offset} is out of order"
            );
            let is_durable = offset < lane.checkpoint
                || (covers(&lane.ranges, offset) && lane.excuses == log.excuses);
            assert!(!is_durable, "{offset} was durably acked, and came again");
            assert!(self.settings.until.iter().all(
                |until| matches!(until, Until::Position(limit) if record.position() < *limit)
            ));
            let missed = log.entries[..index]
                .iter()
                .find(|e| !e.is_handled && !lane.delivered.contains(&e.offset));
            assert_eq!(missed.map(|entry| entry.offset), None, "it was left out before {offset}");
            lane.delivered.push(offset);
        }
        for parent in log.parents.iter().map(|parent| &self.logs[*parent]).filter(|p| p.resets == 0)
        {
            assert!(
                parent.entries.iter().all(|entry| entry.is_handled),
                "a child overtook its parent"
            );
        }
    }

    pub fn check_key_order(&self, held: &Held) {
        let log = &self.logs[number(&held.receipt.split)];
        let index = log.index(held.offsets()[0]);
        let mut earlier =
            log.entries[..index].iter().filter(|entry| entry.key == log.entries[index].key);
        let is_stale = self.process.lanes[&held.receipt.lane].resets != log.resets;
        assert!(
            is_stale || earlier.all(|entry| entry.is_handled),
            "a record overtook one of its key"
        );
    }

    pub fn note_nack(&mut self, held: &Held) {
        let (lane, ticket) =
            (self.process.lanes.get_mut(&held.receipt.lane).unwrap(), held.receipt.tickets.start);
        lane.nacked = Some(lane.nacked.map_or(ticket, |earlier| earlier.min(ticket)));
        self.logs[number(&held.receipt.split)].excuse();
    }

    fn counts(&self, ack: &Ack) -> bool {
        let lane = &self.process.lanes[&ack.lane];
        lane.resets == self.logs[ack.log].resets
            && lane.nacked.is_none_or(|nacked| ack.ticket < nacked)
    }

    pub fn note_ack(&mut self, ack: &Ack, skips: bool) {
        if !self.counts(ack) {
            return;
        }
        let log = &mut self.logs[ack.log];
        // With no excuse since its lease, no other lane can have had this record.
        let is_only = self.process.lanes[&ack.lane].excuses == log.excuses;
        for offset in &ack.offsets {
            let index = log.index(*offset);
            let [entry, later @ ..] = &mut log.entries[index..] else { unreachable!() };
            entry.owes_entry = skips && is_only && !entry.is_handled;
            (entry.is_handled, entry.is_applied) = (true, true);
            later
                .iter_mut()
                .filter(|e| e.key == entry.key && !e.is_gap)
                .for_each(|e| e.is_applied = false);
        }
    }

    /// The store has taken a commit. With state, it is the one that the application called for.
    pub fn note_commit(&mut self, lanes: &[LaneCommit], has_state: bool) {
        if has_state && let Some(Waiting::Commit(acks)) = self.process.application.calls.pop_front()
        {
            acks.iter().for_each(|ack| self.note_ack(ack, false));
            self.process.application.calls.push_front(Waiting::Commit(acks));
        }
        for lane in lanes {
            self.say(format_args!(
                "stores {} at {} {:?} {:?}",
                lane.split, lane.next, lane.ranges, lane.closing
            ));
            let log = &mut self.logs[number(&lane.split)];
            for note in lane.notes.iter().chain(lane.skips_ahead.iter().map(|(_, note)| note)) {
                let [from, to] =
                    [&note.from, &note.to].map(|at| log.index(log.offset_of(at.position())));
                let is_its = |is_gap| is_gap == (note.cause == Cause::PossibleGap);
                log.entries[from..to]
                    .iter_mut()
                    .for_each(|entry| entry.owes_entry &= !is_its(entry.is_gap));
            }
            self.check_store(number(&lane.split));
        }
    }

    /// The store passes no record that is not handled, and keeps what it has.
    pub fn check_store(&mut self, number: usize) {
        let Some(split) = self.store.find(name(number)).unwrap() else { return };
        let log = &mut self.logs[number];
        log.stored = split.position().map_or(log.start, |at| log.offset_of(at));
        for entry in &mut log.entries {
            let (offset, is_passed) = (entry.offset, entry.offset < log.stored);
            // A stored range of a log that has diverged is harmless, as long as the consumer never
            // trusts it.
            let is_stored = is_passed
                || (covers(split.acked(), offset) && (entry.is_handled || !log.ranges_may_go));
            assert!(
                entry.is_handled || !is_stored,
                "the store passes {offset} of {number}, which has no ack"
            );
            assert!(
                is_stored || !entry.is_stored || log.ranges_may_go,
                "the store forgot {offset}"
            );
            let is_silent = is_passed && entry.owes_entry && log.excuses == 0;
            assert!(!is_silent, "{offset} of {number} was passed over in silence");
            entry.is_stored = is_stored;
        }
    }

    /// Checks that acks which came before a successful call are durable.
    pub fn check_durable(&self, acks: &[Ack]) {
        for ack in acks.iter().filter(|ack| self.counts(ack)) {
            let (log, lane) = (&self.logs[ack.log], &self.process.lanes[&ack.lane]);
            if lane.excuses != log.excuses {
                continue;
            }
            for index in ack.offsets.iter().map(|offset| log.index(*offset)) {
                let is_next =
                    log.entries[..index].iter().all(|entry| entry.is_stored || entry.is_gap);
                // An empty batch that is held keeps the checkpoint back too.
                let is_due =
                    (is_next && !self.settings.delivers_progress) || self.settings.uses_ranges();
                assert!(log.entries[index].is_stored || !is_due, "{ack:?} is not durable");
            }
        }
    }

    /// The offset that a log is to be read to, unless its parents are stopped before their ends.
    fn goal(&self, log: &Log) -> Option<u64> {
        let limit = match &self.settings.until {
            Some(Until::Position(limit)) => limit.offset()?,
            _ => u64::MAX,
        };
        let has_ended = |parent: &Log| parent.end < limit && self.goal(parent).is_some();
        log.parents.iter().all(|parent| has_ended(&self.logs[*parent])).then(|| log.end.min(limit))
    }

    /// A run does not end with records unread.
    pub fn check_run_is_over(&self) {
        let has_end = self.settings.bounded || self.settings.until.is_some();
        assert!(has_end || self.process.application.is_leaving, "a follower ended");
        if self.is_last_run && self.process.application.has_nothing_out() {
            for log in &self.logs {
                let due = &log.entries[..self.goal(log).map_or(0, |goal| log.index(goal))];
                assert!(due.iter().all(|entry| entry.is_handled), "the run ended early");
            }
        }
    }

    /// With no fault left, every record is handled and committed, and all room is given back.
    pub fn check_end(&self) {
        for (number, log) in self.logs.iter().enumerate() {
            let Some(goal) = self.goal(log) else { continue };
            for entry in log.entries[..log.index(goal)].iter().filter(|entry| !entry.is_gap) {
                let offset = entry.offset;
                assert!(entry.is_handled, "{offset} of {number} never came");
                assert!(entry.is_stored, "{offset} of {number} was never committed");
                let is_only_reader = !self.settings.capabilities.server_assigned;
                let is_ordered =
                    self.style == Style::Workers && is_only_reader && log.earliest == log.start;
                assert!(
                    entry.is_applied || !is_ordered,
                    "an older record of its key came after {offset} of {number}"
                );
            }
            if log.is_sealed && self.settings.until.is_none() {
                let status = self.store.find(name(number)).unwrap().map(|split| split.status());
                assert_eq!(status, Some(Status::Finished), "{number} did not finish");
            }
        }
        assert_eq!(self.process.machine.in_flight(), Load::default());
        assert!(self.process.application.calls.is_empty(), "a call was never answered");
        assert!(
            self.process.application.is_at_end || !self.settings.bounded,
            "a bounded run did not end"
        );
    }
}
