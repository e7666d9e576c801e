//! The source: it lists, follows orders, sends, fails, and in a group gives and takes splits.

use std::collections::{BTreeMap, BTreeSet};

use super::logs::{name, number};
use super::world::World;
use crate::consumer::machine::{Effects, FeedId, FeedInput, Input, LinkInput, Listing, Order};
use crate::record::{Pinned, Slice};
use crate::source::{Chunk, Known, SplitInfo};
use crate::{Error, ErrorKind, Position::Offset};

/// The most records in a chunk.
pub const CHUNK_RECORDS: usize = 5;

struct FeedCursor {
    id: FeedId,
    next: u64,
    is_caught_up: bool,
}

#[derive(Default)]
pub struct Reader {
    pub run: Option<u64>,
    /// The reader has found no order, and has not been woken since.
    pub waits_for_order: bool,
    pub waits_for_room: bool,
    is_asked_to_list: bool,
    /// What the store held when the listing began.
    known: Option<(Known, bool)>,
    feeds: BTreeMap<usize, FeedCursor>,
    assigned: BTreeSet<usize>,
    /// Revoked, and not yet released.
    leaving: BTreeSet<usize>,
    is_rebalancing: bool,
}

impl Reader {
    pub fn follow(&mut self, effects: &Effects) {
        self.is_asked_to_list |= effects.list;
        if effects.read.is_some() {
            (self.run, self.is_rebalancing) = (effects.read, true);
        }
        if effects.wake_source || effects.read.is_some() {
            (self.waits_for_order, self.waits_for_room) = (false, false);
        }
    }
}

fn outage() -> Error {
    Error::new(ErrorKind::Unreachable, "the uplink is down")
}

impl World {
    pub fn read(&mut self) -> bool {
        let first = self.rng.usize(..4);
        let acts = [Self::list, Self::take_order, Self::send, Self::rebalance];
        (0..4).any(|act| acts[(first + act) % 4](self))
    }

    fn list(&mut self) -> bool {
        if std::mem::take(&mut self.process.reader.is_asked_to_list) {
            self.process.reader.known = Some(self.process.storage.known().unwrap());
            return true;
        }
        let Some((known, is_started)) = self.process.reader.known.take() else { return false };
        if self.sometimes(10) {
            self.step(Input::ListingFailed { error: outage(), by_source: true });
            return true;
        }
        // A child is listed once its parent's feed has named it, or if it has several parents.
        let mut splits = Vec::<SplitInfo>::new();
        for (number, log) in self.logs.iter().enumerate() {
            let is_listed = |parent: &usize| splits.iter().any(|info| *info.id() == name(*parent));
            let is_known = known.get(&name(number)).is_some() || log.parents.len() != 1;
            if is_known && log.parents.iter().all(is_listed) {
                splits.push(log.info(number));
            }
        }
        let starts = (!is_started).then(BTreeMap::new);
        self.say(format_args!("listed {}", splits.len()));
        self.step(Input::Listed(Box::new(Listing { known, splits, starts })));
        true
    }

    fn take_order(&mut self) -> bool {
        let reader = &self.process.reader;
        let Some(run) = reader.run.filter(|_| !reader.waits_for_order) else { return false };
        let effects = self.step(Input::TakeOrder { run });
        let reader = &mut self.process.reader;
        match effects.order {
            None => reader.waits_for_order = !effects.wake_source,
            Some(Order::Start(id, start)) => {
                let log = number(&id.split);
                let next = self.logs[log].offset_of(start.position());
                reader.feeds.insert(log, FeedCursor { id, next, is_caught_up: false });
                self.say(format_args!("feed of {log} starts at {next}"));
            }
            Some(Order::Stop(split)) => drop(reader.feeds.remove(&number(&split))),
            Some(Order::Released(split)) => drop(reader.leaving.remove(&number(&split))),
            Some(Order::Durable(checkpoints)) => {
                for (split, checkpoint) in checkpoints {
                    let log = &mut self.logs[number(&split)];
                    let offset = log.offset_of(checkpoint.position());
                    assert!(
                        offset <= log.stored || log.resets > 0,
                        "the server heard before the store"
                    );
                    if log.resets == 0
                        && reader.assigned.contains(&number(&split))
                        && self.rng.bool()
                    {
                        log.group_offset = Some(offset);
                    }
                }
            }
            Some(Order::Close) => self.end_run(Ok(())),
        }
        true
    }

    fn end_run(&mut self, result: crate::Result<()>) {
        let reader = &mut self.process.reader;
        reader.run = None;
        reader.feeds.clear();
        reader.leaving.clear();
        std::mem::take(&mut reader.assigned).into_iter().for_each(|log| self.logs[log].excuse());
        self.say(format_args!("read ends"));
        self.step(Input::ReadEnded(result));
    }

    fn tell(&mut self, input: LinkInput) {
        if let Some(run) = self.process.reader.run {
            self.step(Input::Link { run, input });
        }
    }

    /// Assigns again all the splits that the group had taken away.
    fn rebalance(&mut self) -> bool {
        let reader = &mut self.process.reader;
        let is_due = reader.is_rebalancing && reader.leaving.is_empty() && reader.run.is_some();
        if !is_due || !self.settings.capabilities.server_assigned {
            return false;
        }
        reader.is_rebalancing = false;
        let mut splits = Vec::new();
        for (number, log) in
            self.logs.iter_mut().enumerate().filter(|(n, _)| reader.assigned.insert(*n))
        {
            if log.resets == 0 && !self.is_calm && self.rng.bool() {
                // Another member has read some of it meanwhile.
                let offset = self.rng.u64(log.group_offset.unwrap_or(0)..=log.end);
                log.pass_over(offset);
                log.group_offset = Some(offset);
            }
            splits.push((name(number), log.group_offset.map(|offset| Offset(offset).into())));
        }
        self.say(format_args!("assigned {splits:?}"));
        self.tell(LinkInput::Assigned(splits));
        true
    }

    fn send(&mut self) -> bool {
        let reader = &mut self.process.reader;
        let has_news = |(log, cursor): &(&usize, &FeedCursor)| {
            !cursor.is_caught_up || cursor.next < self.logs[**log].end
        };
        let busy = Vec::from_iter(reader.feeds.iter().filter(has_news).map(|(log, _)| *log));
        let Some(number) = self.rng.choice(busy).filter(|_| !reader.waits_for_room) else {
            return false;
        };
        if !self.process.machine.has_room() {
            reader.waits_for_room = true;
            return true;
        }
        let mut cursor = reader.feeds.remove(&number).unwrap();
        let (id, from) = (cursor.id.clone(), cursor.next);
        let (input, goes_on) = self.next_input(number, &mut cursor);
        self.say(format_args!("{number} sends {from}..{}, goes on: {goes_on}", cursor.next));
        self.process.reader.feeds.extend(goes_on.then_some((number, cursor)));
        self.step(Input::Feed(id, input));
        true
    }

    /// What a feed says next, and whether it goes on afterwards.
    fn next_input(&mut self, number: usize, cursor: &mut FeedCursor) -> (FeedInput, bool) {
        let log = &mut self.logs[number];
        if cursor.next < log.earliest {
            log.pass_over(log.earliest);
            log.excuse();
            return (
                FeedInput::Expired { earliest: Some(Offset(log.earliest).into()), end: None },
                false,
            );
        }
        let entries = &log.entries[log.index(cursor.next)..];
        if let Some(gap) = entries.first().filter(|entry| entry.is_gap) {
            cursor.next = gap.offset + 1;
            return (FeedInput::PossibleGap("a hole".into(), Offset(cursor.next).into()), true);
        }
        if cursor.next < log.end {
            let mut chunk = Chunk::new();
            let count = self.rng.usize(..=CHUNK_RECORDS);
            for entry in entries.iter().take_while(|entry| !entry.is_gap).take(count) {
                cursor.next = entry.offset + 1;
                chunk
                    .push(
                        Offset(entry.offset),
                        Offset(cursor.next),
                        Some(&entry.value.to_le_bytes()),
                    )
                    .key(&[entry.key]);
            }
            if self.rng.bool() {
                // It passes offsets that have no record.
                cursor.next = entries.get(chunk.len()).map_or(log.end, |entry| entry.offset);
            }
            let records = Slice::new(chunk, &Pinned::default());
            return (FeedInput::Chunk(records, Offset(cursor.next).into(), <_>::default()), true);
        }
        if !log.is_sealed {
            cursor.is_caught_up = true;
            return (FeedInput::CaughtUp, true);
        }
        let is_known =
            |log: &usize| *log == number || self.store.find(name(*log)).unwrap().is_some();
        let logs = self.logs.iter().enumerate();
        let children = logs
            .filter(|(_, log)| log.parents.contains(&number) && log.parents.iter().all(is_known));
        (FeedInput::Finished(children.map(|(n, log)| log.info(n)).collect()), false)
    }

    pub fn disturb_reader(&mut self, log: usize) {
        let reader = &mut self.process.reader;
        match self.rng.u8(..6) {
            0 if reader.run.is_some() => self.end_run(Err(outage())),
            1 => {
                let Some(FeedCursor { id, .. }) = reader.feeds.remove(&log) else { return };
                let error = self.rng.bool().then(outage);
                self.say(format_args!("feed of {log} fails"));
                self.step(Input::Feed(id, FeedInput::Failed(error)));
            }
            2 => self.tell(LinkInput::CommitSoon),
            3 | 4 if reader.assigned.remove(&log) => {
                reader.leaving.insert(log);
                reader.is_rebalancing = true;
                self.logs[log].excuse();
                self.say(format_args!("{log} is revoked"));
                self.tell(LinkInput::Revoked(vec![name(log)]));
            }
            5 if reader.run.is_some() => {
                reader.is_rebalancing |=
                    reader.assigned.remove(&log) || self.settings.capabilities.server_assigned;
                self.logs[log].excuse();
                self.say(format_args!("{log} is lost"));
                self.tell(LinkInput::Lost(vec![name(log)]));
            }
            _ => self.tell(LinkInput::Relist),
        }
    }
}
