//! Reading one partition.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::cursor::{Cursor, Verdict};
use super::entry::{Entry, EntryId, Place};
use super::tap::{Begin, Tap};
use super::{batch, locate, wire};
use crate::source::{Chunk, Feed, Link};
use crate::{Checkpoint, Error, ErrorKind, Position, Remedy, ResetTo, Result};

const CHUNK_BYTES: usize = 1 << 20;
/// How long a quiet connection goes without a word from us.
const REST: Duration = Duration::from_secs(5);

/// Why a subscription was given up.
enum Stop {
    /// It may have passed over entries. A new one will tell.
    InDoubt,
    Expired(Checkpoint),
    BeyondEnd(Position, Position),
    Replaced(&'static str),
}

struct Reader<'a> {
    cluster: &'a Cluster,
    feed: &'a Feed,
    cursor: Cursor,
    unsent: Chunk,
    /// What to read after the unsent records, if there are any.
    next: Option<Checkpoint>,
    /// What to read after the records that were sent, if there were any.
    sent: Option<Checkpoint>,
    /// The last entry when the feed started, until it is reached.
    goal: Option<EntryId>,
}

pub(super) async fn read(cluster: Arc<Cluster>, link: Link, feed: Feed) -> Result<()> {
    let start = Place::of(&locate::resolve(&cluster, feed.split(), feed.start()).await?)?;
    let (cursor, unsent) = (Cursor::new(start), Chunk::new());
    let mut reader = Reader {
        cluster: &cluster,
        feed: &feed,
        cursor,
        unsent,
        next: None,
        sent: None,
        goal: None,
    };
    loop {
        let begin = reader.cursor.place().map_or(Begin::Earliest, |place| Begin::With(place.id));
        let mut tap = Tap::open(&cluster, feed.split(), begin).await?;
        link.reachable();
        let stop = reader.follow(&mut tap).await;
        // What was read is handed over first, whatever stopped the reading.
        reader.send(&mut tap).await?;
        match stop? {
            Stop::InDoubt => continue,
            Stop::Expired(earliest) if *earliest.position() == Position::Beginning => {
                let last = reader.sent.take().unwrap_or_else(|| feed.start().clone());
                feed.wiped("all of its messages have expired", Place::emptied(&last));
            }
            Stop::Expired(earliest) => feed.expired(Some(earliest), None),
            Stop::BeyondEnd(earliest, end) => feed.beyond_end(earliest, end),
            Stop::Replaced(how) => feed.replaced(how),
        }
        return Ok(());
    }
}

impl Reader<'_> {
    async fn follow(&mut self, tap: &mut Tap) -> Result<Stop> {
        if let Some(stop) = self.begin(tap).await? {
            return Ok(stop);
        }
        // Up to this entry the broker is known not to have moved the subscription.
        let mut vouched = None;
        loop {
            let Some(entry) = self.next_entry(tap).await? else { return Ok(Stop::InDoubt) };
            let passed = match self.cursor.judge(&entry) {
                Verdict::Next { passed } => passed,
                Verdict::AfterHole if Some(entry.id) <= vouched => 0,
                Verdict::AfterHole => {
                    let now = tap.standing().await?;
                    if tap.was_moved(&now) {
                        return Ok(Stop::InDoubt);
                    }
                    vouched = tap.last_early();
                    0
                }
                Verdict::Missing => match self.explain_missing().await? {
                    Some(stop) => return Ok(stop),
                    None => 0,
                },
                Verdict::Changed => {
                    return Ok(Stop::Replaced("another message has the id of the last one read"));
                }
                Verdict::Behind => {
                    return Err(wire::unreachable("the broker sent an entry out of turn"));
                }
            };
            self.take(&entry, passed)?;
            if self.goal.take_if(|goal| entry.id >= *goal).is_some() {
                self.reach_goal(tap).await?;
            } else if self.unsent.len_bytes() >= CHUNK_BYTES {
                self.send(tap).await?;
            }
        }
    }

    /// Compares the place with the partition's end, and lets the entries come.
    async fn begin(&mut self, tap: &mut Tap) -> Result<Option<Stop>> {
        let (split, place, last) = (self.feed.split(), self.cursor.place(), tap.at_first.last);
        self.cursor = Cursor::new(place);
        self.goal = self.goal.or(last);
        match (place, last) {
            (Some(place), Some(last)) if last < place.id => {
                let oldest = locate::oldest(self.cluster, split).await?;
                let earliest = locate::before(oldest.as_ref()).position().clone();
                return Ok(Some(Stop::BeyondEnd(earliest, last.at(0))));
            }
            (Some(place), None) => {
                if !locate::is_last_written(self.cluster, split, place).await? {
                    let oldest = locate::oldest(self.cluster, split).await?;
                    return Ok(Some(Stop::Expired(locate::before(oldest.as_ref()))));
                }
                self.cursor.saw_end(place.id);
            }
            _ => {}
        }
        if last.is_none() {
            self.feed.caught_up();
        }
        tap.flow();
        Ok(None)
    }

    /// Waits for an entry, having sent what was read. `None` if the subscription is in doubt.
    async fn next_entry(&mut self, tap: &mut Tap) -> Result<Option<Entry>> {
        if let Some(entry) = tap.ready()? {
            return Ok(Some(entry));
        }
        self.send(tap).await?;
        while !tap.is_spent() {
            let received = tap.bytes_received();
            if let Ok(entry) = timeout(REST, tap.next()).await {
                return entry.map(Some);
            }
            if tap.bytes_received() > received {
                continue;
            }
            let now = tap.standing().await?;
            now.last.inspect(|last| self.cursor.saw_end(*last));
            if !self.cursor.is_waiting() && (now.last.is_none() || tap.was_moved(&now)) {
                break;
            }
            // All that there was at the start has been trimmed before any of it came.
            if now.last.is_none() && self.goal.take().is_some() {
                self.feed.caught_up();
            }
        }
        Ok(None)
    }

    /// Why the entry of the place did not come. `None` if a person chose a place between entries.
    async fn explain_missing(&mut self) -> Result<Option<Stop>> {
        let oldest = locate::oldest(self.cluster, self.feed.split()).await?;
        let is_within = |place: &Place| oldest.as_ref().is_some_and(|old| old.id <= place.id);
        Ok(match self.cursor.place().filter(is_within) {
            None => Some(Stop::Expired(locate::before(oldest.as_ref()))),
            Some(Place { stamp: None, .. }) => None,
            Some(_) => {
                Some(Stop::Replaced("it has older messages than the last one read, but not that"))
            }
        })
    }

    fn take(&mut self, entry: &Entry, passed: u32) -> Result<()> {
        if passed < entry.count() {
            batch::unpack(entry, passed, &mut self.unsent)
                .map_err(|why| self.unreadable(entry, why))?;
            self.next = Some(entry.after());
        }
        self.cursor.pass(entry);
        Ok(())
    }

    fn unreadable(&self, entry: &Entry, why: &str) -> Error {
        let (split, at, after) = (self.feed.split(), entry.id.at(0), entry.after());

        Error::new(ErrorKind::Unsupported, format!("the entry {at} of {split} {why}"))
            .with_split(split)
            .with_position(at)
            .with_remedy(Remedy::reset(split, ResetTo::Position(after.position().clone())))
    }

    async fn reach_goal(&mut self, tap: &mut Tap) -> Result<()> {
        tap.standing().await?.last.inspect(|last| self.cursor.saw_end(*last));
        self.send(tap).await?;
        self.feed.caught_up();
        Ok(())
    }

    async fn send(&mut self, tap: &mut Tap) -> Result<()> {
        let Some(next) = self.next.take() else { return Ok(()) };
        let chunk = std::mem::take(&mut self.unsent);
        self.sent = Some(next.clone());
        // A connection that breaks meanwhile is found out at the next read.
        let keep_alive = async {
            loop {
                sleep(REST).await;
                drop(tap.keep_alive().await);
            }
        };
        tokio::select! {
            sent = self.feed.send(chunk, next) => sent,
            never = keep_alive => never,
        }
    }
}
