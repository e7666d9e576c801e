//! What one split's feed brings: records, gaps and its end.

use super::lane::{Cause, Note, Stage};
use super::progress::Acked;
use super::{Closing, FeedId, FeedInput, Machine, Order, Receipt};
use crate::record::Slice;
use crate::source::{Chunk, SplitInfo};
use crate::{Checkpoint, Error, ErrorKind, Event, Next, Position, Result, SplitId, errors};

impl Machine {
    /// Starts a new feed after the last chunk sent, unless the lane should not be read now.
    pub(super) fn start_feed(&mut self, split: &SplitId) {
        let Some(lane) = self.lanes.get(split) else { return };
        let start = lane.sent.clone();
        if self.stopped || self.is_at_limit(split) {
            self.set_stage(split, Stage::Resting);
        } else if self.paused.stops_feed(split) {
            self.set_stage(split, Stage::Paused);
        } else {
            let number = self.next_number();
            self.set_stage(split, Stage::Reading { feed: number });
            self.order(Order::Start(FeedId { split: split.clone(), number }, start));
        }
    }

    pub fn is_feeding(&self, id: &FeedId) -> bool {
        self.lanes.get(&id.split).is_some_and(|l| l.stage == Stage::Reading { feed: id.number })
    }

    pub(super) fn take_from_feed(&mut self, id: &FeedId, input: FeedInput) -> Result<()> {
        let split = &id.split;
        match input {
            FeedInput::Chunk(..) | FeedInput::PossibleGap(..) if !self.is_feeding(id) => {
                return Err(stopped(split));
            }
            _ if !self.is_feeding(id) => {}
            FeedInput::Chunk(records, next, age) => {
                let has_records = !records.is_empty();
                self.receive(split, records, next).inspect_err(|e| self.fail(e.clone()))?;
                has_records.then(|| self.note_sent(split, age));
                self.report_lag(split);
            }
            // No stored range spans a gap, so the log has changed since this range was stored.
            FeedInput::PossibleGap(..) if self.is_proving(split) => {
                self.doubt_ranges(split);
                return Err(stopped(split));
            }
            FeedInput::PossibleGap(reason, next) => {
                self.pass_possible_gap(split, &reason, next)
                    .inspect_err(|e| self.fail(e.clone()))?;
            }
            FeedInput::EndOffset(end) => self.set_end(split, end),
            FeedInput::CaughtUp => self.catch_up(split),
            FeedInput::Finished(children) => {
                self.end_feed(split).close_lane(split, Closing::Finish, children)
            }
            FeedInput::Deleted(children) => {
                self.end_feed(split).close_lane(split, Closing::Delete, children)
            }
            FeedInput::Lost => self.end_feed(split).lose(split),
            FeedInput::Expired { earliest, end } => {
                self.end_feed(split).expire(split, earliest, end)
            }
            FeedInput::Wiped { how, then } => self.end_feed(split).wipe(split, &how, then),
            FeedInput::Undecidable { kind, how, held } => {
                let at = self.end_feed(split).sent(split);
                let error =
                    errors::undecidable(&self.settings.name, split, at.position(), kind, &how);
                self.fail(
                    held.into_iter().fold(error, |e, (from, to)| e.with_available(from, Some(to))),
                );
            }
            FeedInput::Failed(error) => self.end_feed(split).feed_failed(split, error),
        }
        if self.is_at_limit(split) && self.is_feeding(id) {
            self.set_stage(split, Stage::Resting);
        }
        Ok(())
    }

    /// Ends a feed that the source itself has ended, so no `Stop` is sent. The caller then sets the
    /// lane's real stage.
    fn end_feed(&mut self, split: &SplitId) -> &mut Self {
        // `Paused` counts as busy just as `Reading` does, so the counts of lanes stay right.
        self.lanes.get_mut(split).into_iter().for_each(|lane| lane.stage = Stage::Paused);
        self
    }

    fn sent(&self, split: &SplitId) -> Checkpoint {
        self.lanes.get(split).map_or(Position::Beginning.into(), |lane| lane.sent.clone())
    }

    fn receive(&mut self, split: &SplitId, records: Slice, next: Next) -> Result<()> {
        let Some(lane) = self.lanes.get_mut(split) else { return Ok(()) };
        let next = following(split, &lane.sent, next)?;
        if records.len_bytes() > Chunk::MOST_BYTES {
            return Err(Error::invalid(format!("the source sent over 1 GiB of {split:?} at once")));
        }
        lane.failures = 0;
        if *lane.sent.position() == Position::Beginning {
            let first = records.iter().next().and_then(|record| record.position().offset());
            lane.beginning = first.or(next.position().offset());
        }
        self.outages.reading_is_up();
        self.activity.received_at = Some(self.now);
        self.sift(split, records, next)
    }

    /// Gives records their tickets, and queues them.
    pub(super) fn admit(&mut self, split: &SplitId, records: Slice, next: Checkpoint) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        if records.is_empty() && next == lane.sent {
            return;
        }
        let receipt = Receipt {
            split: split.clone(),
            lane: lane.number,
            tickets: lane.progress.issue(records.len().max(1) as u64),
            has_records: !records.is_empty(),
            from: std::mem::replace(&mut lane.sent, next.clone()),
            next,
        };
        self.meters.passed(&receipt.from, &receipt.next);
        match (receipt.has_records, self.settings.delivers_progress) {
            (true, _) => self.enqueue(records, receipt),
            (false, true) => self.enqueue(Slice::progress(), receipt),
            (false, false) => self.acknowledge(receipt, None),
        }
    }

    /// Moves past a gap, which takes a ticket that is acked at once. Reading goes on, but the gap
    /// is committed only once all earlier records are acked, since they may never be readable
    /// again.
    fn pass(&mut self, split: &SplitId, to: Checkpoint, cause: Cause, reason: &str) {
        let Some(lane) = self.lanes.get_mut(split) else { return };
        let tickets = lane.progress.issue(1);
        let (from, after) = (std::mem::replace(&mut lane.sent, to.clone()), tickets.end);
        lane.note(after, Note::new(from, to.clone(), cause, reason));
        lane.progress.ack(tickets, to, Acked::Gap);
        match cause {
            Cause::PossibleGap => lane.possible_gaps.push_back(after),
            _ => lane.urgent_at = Some(after),
        }
        self.review(split);
    }

    fn pass_possible_gap(&mut self, split: &SplitId, reason: &str, next: Next) -> Result<()> {
        let from = self.sent(split);
        let next = following(split, &from, next)?;
        self.pass(split, next.clone(), Cause::PossibleGap, reason);
        self.meters.passed(&from, &next);
        let (at, reason) = (from.position().clone(), Note::cut(reason));
        self.announce(Event::PossibleGap { split: split.clone(), at, reason });
        // A sink's checkpoint wins at the next start, so it must move past the gap too.
        let is_wanted = self.settings.delivers_progress && next != from;
        if let Some(lane) = self.lanes.get_mut(split).filter(|_| is_wanted) {
            let (split, tickets, from) = (split.clone(), lane.progress.issue(1), next.clone());
            let receipt =
                Receipt { split, lane: lane.number, tickets, has_records: false, from, next };
            self.enqueue(Slice::progress(), receipt);
        }
        Ok(())
    }

    fn catch_up(&mut self, split: &SplitId) {
        self.outages.reading_is_up();
        self.lanes.get_mut(split).into_iter().for_each(|lane| lane.lag.catch_up());
        self.report_lag(split);
        // Any acked range that is still expected lies past the log's end, so the log has changed.
        if !self.doubt_ranges(split) && self.settings.bounded {
            self.set_stage(split, Stage::Resting);
        }
    }

    /// Closes a lane once all that it was sent is acked.
    fn close_lane(&mut self, split: &SplitId, then: Closing, children: Vec<SplitInfo>) {
        self.discover(children);
        if !self.doubt_ranges(split)
            && let Some(until) = self.lanes.get(split).map(|lane| lane.progress.issued())
        {
            self.drain(split, until, then);
        }
    }

    /// Restarts the feed after a back-off, or fails the consumer if the error is not transient.
    fn feed_failed(&mut self, split: &SplitId, error: Option<Error>) {
        match error {
            Some(error) if !error.kind().is_transient() => return self.fail(error),
            Some(error) => self.outages.reading_failed(self.now, error),
            None => {}
        }
        let Some(lane) = self.lanes.get_mut(split) else { return };
        lane.failures = lane.failures.saturating_add(1);
        let failures = lane.failures;
        self.set_stage(split, Stage::Retrying(self.retry_at(failures)));
    }

    /// The checkpoint where expired records begin. Records held back for a partly verified acked
    /// range count as unread.
    fn expires_from(&mut self, split: &SplitId) -> Checkpoint {
        if self.is_proving(split) {
            self.lanes.get_mut(split).map(|lane| lane.give_up_ranges());
        }
        self.sent(split)
    }

    /// The reader has found its position expired.
    fn expire(&mut self, split: &SplitId, earliest: Option<Checkpoint>, end: Option<Position>) {
        let from = self.expires_from(split);
        let range = earliest.as_ref().map(|earliest| (earliest.position().clone(), end));
        let error = errors::expiry(&self.settings.name, split, from.position(), range);
        if !self.settings.auto_reset {
            return self.fail(error);
        }
        let reason = error.to_string();
        let Some(earliest) = earliest else {
            let from = from.position().clone();
            self.announce(Event::Gap { split: split.clone(), from, to: None });
            return self.close_lane(split, Closing::Expire(reason), Vec::new());
        };
        let to = Next::from(earliest).over(Some(&from));
        if to.position() == from.position() || !to.may_follow(&from) {
            // The earliest position is not past ours, so the source's range moved while it was
            // being queried. Try again.
            return self.feed_failed(split, Some(Error::new(ErrorKind::Unreachable, reason)));
        }
        self.pass_gap(split, &from, to, &reason);
    }

    /// The server has lost the records that it kept for us, if there were any.
    fn wipe(&mut self, split: &SplitId, how: &str, then: Checkpoint) {
        let from = self.expires_from(split);
        let error = errors::wiped(split, from.position(), how);
        match self.settings.auto_reset {
            true => {
                self.pass_gap(split, &from, Next::from(then).over(Some(&from)), &error.to_string())
            }
            false => self.fail(error),
        }
    }

    /// The one place that may pass over records that are known to be unread.
    fn pass_gap(&mut self, split: &SplitId, from: &Checkpoint, to: Checkpoint, reason: &str) {
        let (at, resumes) = (from.position().clone(), Some(to.position().clone()));
        self.pass(split, to.with_resets(from.resets().saturating_add(1)), Cause::Gap, reason);
        self.announce(Event::Gap { split: split.clone(), from: at, to: resumes });
        self.start_feed(split);
    }
}

fn stopped(split: &SplitId) -> Error {
    Error::new(ErrorKind::Closed, format!("the feed of {split:?} has stopped"))
}

/// The checkpoint that `next` gives a split that is at `sent`.
fn following(split: &SplitId, sent: &Checkpoint, next: Next) -> Result<Checkpoint> {
    let next = next.over(Some(sent)).with_resets(sent.resets());
    if !next.may_follow(sent) {
        let message = format!("the source moved {split:?} from {sent} back to {next}");
        return Err(Error::new(ErrorKind::GoesBack, message).with_split(split));
    }
    Ok(next)
}
