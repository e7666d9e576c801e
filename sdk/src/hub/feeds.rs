//! What a source does to the state, and what it is told.

use tokio::time::Instant;

use super::lane::{Cause, Lane, Note, Stage};
use super::{Closing, Receipt, State, Waiter, backoff};
use crate::errors::{self, expiry};
use crate::source::{Chunk, SplitInfo};
use crate::{Checkpoint, Error, ErrorKind, Event, Next, Position, Result, SplitId};

#[derive(Clone, Debug)]
pub(crate) struct FeedId {
    pub split: SplitId,
    number: u64,
}

/// A [`Command`](crate::source::Command) that has yet to be taken.
pub(crate) enum Order {
    Start(FeedId, Checkpoint),
    Stop(SplitId),
    Durable(Vec<(SplitId, Checkpoint)>),
    Released(SplitId),
    Close,
}

impl State {
    /// Begins a call of the source's `read`, with a new feed for each lane that wants one.
    pub fn begin_run(&mut self) -> u64 {
        self.orders.clear();
        let lanes = self.lanes.iter().filter(|(_, lane)| lane.stage.wants_feed());
        for (split, durable) in Vec::from_iter(lanes.map(|(s, l)| (s.clone(), l.durable.clone()))) {
            self.tell_durable(&split, durable);
            self.start_feed(&split);
        }
        self.orders.retain(|order| matches!(order, Order::Start(..)));
        self.run = self.next_number();
        self.run
    }

    /// Ends it. A server's assignment does not outlive the connection that it came by.
    pub fn end_run(&mut self) {
        self.run = 0;
        Vec::from_iter(self.assigned.keys().cloned()).iter().for_each(|split| self.lose(split));
        self.wake(Waiter::Source);
    }

    pub fn is_run(&self, run: u64) -> bool {
        self.run == run
    }

    pub fn has_order(&self, run: u64) -> bool {
        !self.is_run(run) || self.closed || !self.durable.is_empty() || !self.orders.is_empty()
    }

    pub fn next_order(&mut self, run: u64) -> Option<Order> {
        if !self.is_run(run) {
            Some(Order::Close)
        } else if !self.durable.is_empty() {
            Some(Order::Durable(std::mem::take(&mut self.durable).into_iter().collect()))
        } else if self.closed {
            Some(Order::Close)
        } else {
            self.orders.pop_front()
        }
    }

    pub(super) fn order(&mut self, order: Order) {
        self.orders.push_back(order);
        self.wake(Waiter::Source);
    }

    pub(super) fn tell_durable(&mut self, split: &SplitId, checkpoint: Checkpoint) {
        if self.settings.capabilities.wants_durable {
            self.durable.insert(split.clone(), checkpoint);
            self.wake(Waiter::Source);
        }
    }

    pub(super) fn start_feed(&mut self, split: &SplitId) {
        if self.stopped {
            return self.set_stage(split, Stage::Resting);
        }
        let number = self.next_number();
        self.set_stage(split, Stage::Reading { feed: number });
        if let Some(start) = self.lanes.get(split).map(|lane| lane.sent.clone()) {
            self.order(Order::Start(FeedId { split: split.clone(), number }, start));
        }
    }

    /// The lane, unless this feed of it has stopped.
    pub(super) fn lane_of_mut(&mut self, id: &FeedId) -> Option<&mut Lane> {
        self.lanes
            .get_mut(&id.split)
            .filter(|lane| lane.stage == Stage::Reading { feed: id.number })
    }

    pub fn is_feeding(&mut self, id: &FeedId) -> bool {
        self.lane_of_mut(id).is_some()
    }

    /// Ends a feed at its source's word, so no `Stop` is sent. False if it had stopped already.
    pub fn take_feed(&mut self, id: &FeedId) -> bool {
        // As busy as reading was, until the caller sets the true stage.
        self.lane_of_mut(id).map(|lane| lane.stage = Stage::Retrying(Instant::now())).is_some()
    }

    pub fn receive(&mut self, id: &FeedId, chunk: Chunk, next: Next) -> Result<()> {
        let (split, delivers_progress) = (&id.split, self.settings.delivers_progress);
        let lane = self.lane_of_mut(id).ok_or_else(|| stopped(split))?;
        let next = next.over(Some(&lane.sent)).with_resets(lane.sent.resets());
        if let Err(error) = check_chunk(split, &chunk, &lane.sent, &next) {
            self.fail(error.clone());
            return Err(error);
        }
        lane.failures = 0;
        if *lane.sent.position() == Position::Beginning {
            lane.beginning = chunk.first_offset().or(next.position().offset());
            lane.report_lag();
        }
        if !chunk.is_empty() || next != lane.sent {
            let receipt = Receipt {
                split: split.clone(),
                lane: lane.number,
                tickets: lane.progress.issue(chunk.len().max(1) as u64),
                has_records: !chunk.is_empty(),
                from: std::mem::replace(&mut lane.sent, next.clone()),
                next,
            };
            self.meters.passed(&receipt.from, &receipt.next);
            if receipt.has_records || delivers_progress {
                self.enqueue(chunk, receipt);
            } else {
                self.acknowledge(receipt);
            }
        }
        self.health.reading_is_up();
        Ok(())
    }

    /// Takes a ticket that is acked at once, so the gap is committed right after what came before.
    pub fn pass_possible_gap(&mut self, id: &FeedId, reason: &str, next: Next) -> Result<()> {
        let (split, delivers_progress) = (&id.split, self.settings.delivers_progress);
        let lane = self.lane_of_mut(id).ok_or_else(|| stopped(split))?;
        let from = lane.sent.clone();
        let next = next.over(Some(&from)).with_resets(from.resets());
        if let Err(error) = check_chunk(split, &Chunk::new(), &from, &next) {
            self.fail(error.clone());
            return Err(error);
        }
        let tickets = lane.progress.issue(1);
        let note = Note::new(from.clone(), next.clone(), Cause::PossibleGap, reason);
        let (at, reason) = (from.position().clone(), note.reason.clone());
        lane.notes.insert(tickets.end, note);
        lane.possible_gaps.push_back(tickets.end);
        lane.progress.ack(tickets, next.clone());
        lane.sent = next.clone();
        // A sink's checkpoint wins at the next start, so it must move past the gap too.
        let progress = (delivers_progress && next != from).then(|| Receipt {
            split: split.clone(),
            lane: lane.number,
            tickets: lane.progress.issue(1),
            has_records: false,
            from: next.clone(),
            next: next.clone(),
        });
        self.meters.passed(&from, &next);
        self.announce(Event::PossibleGap { split: split.clone(), at, reason });
        progress.into_iter().for_each(|receipt| self.enqueue(Chunk::new(), receipt));
        self.review(split);
        Ok(())
    }

    pub fn set_end(&mut self, id: &FeedId, end: u64) {
        let is_new = self.lane_of_mut(id).is_some_and(|lane| lane.lag.is_none());
        let gauge = is_new.then(|| self.meters.lag(&id.split));
        if let Some(lane) = self.lane_of_mut(id) {
            (lane.end, lane.lag) = (Some(end), gauge.or(lane.lag.take()));
            lane.report_lag();
        }
    }

    pub fn catch_up(&mut self, id: &FeedId) {
        if self.is_feeding(id) {
            self.health.reading_is_up();
            if self.settings.bounded {
                self.set_stage(&id.split, Stage::Resting);
            }
        }
    }

    /// Closes a lane once all that it was sent is acked.
    pub fn close_lane(&mut self, split: &SplitId, then: Closing, children: Vec<SplitInfo>) {
        self.discover(children);
        if let Some(until) = self.lanes.get(split).map(|lane| lane.progress.issued()) {
            self.drain(split, until, then);
        }
    }

    /// Starts the feed again after a pause, unless the error says that there is no point.
    pub fn feed_failed(&mut self, split: &SplitId, error: Option<Error>) {
        match error {
            Some(error) if !error.kind().is_transient() => return self.fail(error),
            Some(error) => self.health.reading_failed(error),
            None => {}
        }
        let Some(lane) = self.lanes.get_mut(split) else { return };
        lane.failures = lane.failures.saturating_add(1);
        let at = Instant::now() + backoff(lane.failures);
        self.set_stage(split, Stage::Retrying(at));
    }

    /// The reader has found its position expired.
    pub fn expire(&mut self, split: &SplitId, earliest: Option<Checkpoint>, end: Option<Position>) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        let from = lane.sent.clone();
        let range = earliest.as_ref().map(|earliest| (earliest.position().clone(), end));
        let error = expiry(&self.settings.name, split, from.position(), range);
        if !self.settings.auto_reset {
            return self.fail(error);
        }
        let reason = error.to_string();
        let Some(earliest) = earliest else {
            self.announce(Event::Gap {
                split: split.clone(),
                from: from.position().clone(),
                to: None,
            });
            return self.close_lane(split, Closing::Expire(reason), Vec::new());
        };
        let to = Next::from(earliest).over(Some(&from));
        if to.position() == from.position() || !to.may_follow(&from) {
            // The source's range moved while it was being asked for.
            return self.feed_failed(split, Some(Error::new(ErrorKind::Unreachable, reason)));
        }
        self.pass_gap(split, to, reason);
    }

    /// The server has lost the records that it kept for us, if there were any.
    pub fn wipe(&mut self, split: &SplitId, how: &str, then: Checkpoint) {
        let Some(from) = self.lanes.get(split).map(|lane| &lane.sent) else { return };
        let (at, to) = (from.position().clone(), Next::from(then).over(Some(from)));
        let error = errors::wiped(split, &at, how);
        match self.settings.auto_reset {
            true => self.pass_gap(split, to, error.to_string()),
            false => self.fail(error),
        }
    }

    /// The one place that may pass over records that are known to be unread.
    ///
    /// The gap takes a ticket like a chunk. So reading resumes at once, and yet the records before
    /// the gap, which can never be read again, are committed before it is.
    fn pass_gap(&mut self, split: &SplitId, to: Checkpoint, reason: String) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        let from = lane.sent.clone();
        let to = to.with_resets(from.resets().saturating_add(1));
        let tickets = lane.progress.issue(1);
        let note = Note::new(from.clone(), to.clone(), Cause::Gap, &reason);
        lane.notes.insert(tickets.end, note);
        (lane.sent, lane.urgent_at) = (to.clone(), Some(tickets.end));
        lane.progress.ack(tickets, to.clone());
        let (from, to) = (from.position().clone(), Some(to.position().clone()));
        self.announce(Event::Gap { split: split.clone(), from, to });
        self.review(split);
        self.start_feed(split);
    }

    /// The error for a position that only an operator can mend.
    pub fn undecidable(&self, split: &SplitId, kind: ErrorKind, how: &str) -> Error {
        let at = self.lanes.get(split).map_or(Position::Beginning, |l| l.sent.position().clone());
        errors::undecidable(&self.settings.name, split, &at, kind, how)
    }

    pub fn assign(&mut self, splits: Vec<(SplitId, Option<Checkpoint>)>) {
        for (split, checkpoint) in splits {
            if !self.listed.contains(&split) {
                self.relist();
            }
            self.touch(&split);
            self.assigned.insert(split, checkpoint);
        }
        self.rebalancing = false;
        self.wake(Waiter::Application);
    }

    pub fn confirm(&mut self, resets: Vec<(SplitId, u64)>) {
        if self.settings.capabilities.server_assigned {
            self.confirmed.extend(resets);
            self.wake(Waiter::Application);
        }
    }

    /// Whether the server has all that it must of a reset that left `split` like this.
    pub fn server_has_reset(&self, split: &crate::Split) -> bool {
        let capabilities = &self.settings.capabilities;
        !(capabilities.server_assigned && capabilities.wants_durable)
            || self.confirmed.get(split.id()).is_some_and(|resets| *resets >= split.resets())
    }

    fn unassign(&mut self, split: &SplitId) {
        self.assigned.remove(split);
        self.rebalancing = self.settings.capabilities.server_assigned;
    }

    pub fn revoke(&mut self, split: &SplitId) {
        self.unassign(split);
        match self.lanes.get(split).filter(|lane| !matches!(lane.stage, Stage::Lost | Stage::Idle))
        {
            Some(lane) => {
                let until = match lane.stage {
                    Stage::Draining { until, .. } => until.min(lane.delivered),
                    _ => lane.delivered,
                };
                let deadline = Instant::now() + self.settings.revoke_deadline;
                self.drain(split, until, Closing::Release(deadline));
            }
            None => self.order(Order::Released(split.clone())),
        }
    }

    pub fn lose(&mut self, split: &SplitId) {
        self.unassign(split);
        self.durable.remove(split);
        if !self.settings.capabilities.server_assigned {
            // It is read again once a listing names it.
            self.listed.remove(split);
        }
        let stage = match self.lanes.get(split).map(|lane| &lane.stage) {
            None | Some(Stage::Lost | Stage::Idle) => return,
            // Some of its queued chunks were passed over, so the rest must be too.
            Some(Stage::Draining { then: Closing::Restart | Closing::Release(_), .. }) => {
                Stage::Idle
            }
            Some(_) => Stage::Lost,
        };
        self.set_stage(split, stage);
        self.announce(Event::Lost { split: split.clone() });
    }
}

fn stopped(split: &SplitId) -> Error {
    Error::new(ErrorKind::Closed, format!("the feed of {split:?} has stopped"))
}

fn check_chunk(split: &SplitId, chunk: &Chunk, sent: &Checkpoint, next: &Checkpoint) -> Result<()> {
    if chunk.len_bytes() > Chunk::MOST_BYTES {
        return Err(Error::invalid(format!("the source sent over 1 GiB of {split:?} at once")));
    }
    if !next.may_follow(sent) {
        let message = format!("the source moved {split:?} from {sent} back to {next}");
        return Err(Error::new(ErrorKind::GoesBack, message).with_split(split));
    }
    Ok(())
}
