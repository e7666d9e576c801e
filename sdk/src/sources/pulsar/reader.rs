//! Reading one partition.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::chunks::{Joined, Joiner};
use super::cluster::Cluster;
use super::cursor::{EntryVerdict, TopicCursor};
use super::entry::{Entry, EntryId, MessagePlace};
use super::hold::{Hold, Holding};
use super::tap::{Begin, Tap};
use super::{batch, locate, wire};
use crate::source::{Chunk, Feed, Link};
use crate::{Checkpoint, Error, ErrorKind, Position, Remedy, ResetTo, Result};

const CHUNK_BYTES: usize = 1 << 20;
/// How long an idle connection waits before it sends the broker something.
const REST: Duration = Duration::from_secs(5);

/// Why a subscription was given up.
enum Stop {
    /// The subscription may have skipped entries. A new subscription will show whether it did.
    InDoubt,
    Expired(Checkpoint),
    BeyondEnd(Position, Position),
    Replaced(&'static str),
}

struct Reader<'a> {
    cluster: &'a Cluster,
    hold: Option<Arc<Hold>>,
    feed: &'a Feed,
    cursor: TopicCursor,
    joiner: Joiner,
    unsent: Chunk,
    /// What to read after the unsent records, if there are any.
    next: Option<Checkpoint>,
    /// What to read after the records that were sent, if there were any.
    sent: Option<Checkpoint>,
    /// The last entry when the feed started, until it is reached.
    goal: Option<EntryId>,
}

pub(super) async fn read(
    cluster: Arc<Cluster>,
    hold: Option<Arc<Hold>>,
    link: Link,
    feed: Feed,
) -> Result<()> {
    let start = MessagePlace::of(&locate::resolve(&cluster, feed.split(), feed.start()).await?)?;
    let (cursor, (unsent, next, sent, goal, joiner)) =
        (TopicCursor::new(start), Default::default());
    let mut reader =
        Reader { cluster: &cluster, hold, feed: &feed, cursor, unsent, next, sent, goal, joiner };
    let mut unjoined = start.and_then(|start| start.unjoined.zip(Some(start.id)));
    loop {
        let begin = reader.cursor.place().map_or(Begin::Earliest, |place| Begin::With(place.id));
        let mut tap = match Tap::open(&cluster, feed.split(), begin).await {
            Err(error)
                if cluster.is_absent(feed.split(), &error) && reader.cursor.place().is_none() =>
            {
                feed.caught_up();
                sleep(REST).await;
                continue;
            }
            Err(error) if cluster.is_absent(feed.split(), &error) => {
                let emptied = MessagePlace::emptied(reader.last());
                feed.wiped("the broker has deleted the partition", emptied);
                return Ok(());
            }
            tap => tap?,
        };
        if let Some((first, until)) =
            unjoined.take().filter(|(_, until)| tap.at_first.last >= Some(*until))
        {
            reader.rejoin(first, until).await?;
        }
        link.reachable();
        let stop = reader.follow(&mut tap).await;
        // What was read is handed over first, whatever stopped the reading.
        reader.send(&mut tap).await?;
        match stop? {
            Stop::InDoubt => continue,
            Stop::Expired(earliest) if *earliest.position() == Position::Beginning => {
                let emptied = MessagePlace::emptied(reader.last());
                feed.wiped("all of its messages have expired", emptied);
            }
            Stop::Expired(earliest) => feed.expired(Some(earliest), None),
            Stop::BeyondEnd(earliest, end) => feed.beyond_end(earliest, end),
            Stop::Replaced(how) => feed.replaced(how),
        }
        return Ok(());
    }
}

impl Reader<'_> {
    fn last(&self) -> &Checkpoint {
        self.sent.as_ref().unwrap_or(self.feed.start())
    }

    /// Reads the chunks of unfinished messages again, from `first` to before the entry `until`.
    async fn rejoin(&mut self, first: EntryId, until: EntryId) -> Result<()> {
        let mut tap = Tap::open(self.cluster, self.feed.split(), Begin::With(first)).await?;
        tap.flow();
        loop {
            match tap.next().await? {
                mut entry if entry.id < until => drop(self.joiner.take(&mut entry)),
                _ => return Ok(()),
            }
        }
    }

    /// Whether reading may go on with the broker's first entry although the entry of `place` is
    /// gone, because leftoff's own durable subscription allowed its deletion. Reports a possible
    /// gap if the subscription can't show that.
    async fn is_held(&mut self, place: MessagePlace) -> Result<bool> {
        let Some(hold) = &self.hold else { return Ok(false) };
        let holding = hold.holding(self.feed.split(), place).await?;
        if holding == Holding::CantTell {
            let how = "the broker has moved the subscription to a later ledger, as it does both when \
                       all is read and when messages outlive a time to live";
            let emptied = self.sent.insert(MessagePlace::emptied(self.last())).clone();
            self.feed.possible_gap(how, emptied)?;
            self.cursor = TopicCursor::new(None);
        }
        Ok(holding != Holding::Nothing)
    }

    async fn follow(&mut self, tap: &mut Tap) -> Result<Stop> {
        if let Some(stop) = self.begin(tap).await? {
            return Ok(stop);
        }
        // Up to this entry the broker is known not to have moved the subscription.
        let mut vouched = None;
        loop {
            let Some(mut entry) = self.next_entry(tap).await? else { return Ok(Stop::InDoubt) };
            let passed = match self.cursor.judge(&entry) {
                EntryVerdict::Next { passed } => passed,
                EntryVerdict::AfterHole if Some(entry.id) <= vouched => 0,
                EntryVerdict::AfterHole => {
                    let now = tap.standing().await?;
                    if tap.was_moved(&now) {
                        return Ok(Stop::InDoubt);
                    }
                    vouched = tap.last_early();
                    0
                }
                EntryVerdict::Missing => match self.explain_missing().await? {
                    Some(stop) => return Ok(stop),
                    None => 0,
                },
                EntryVerdict::Changed => {
                    return Ok(Stop::Replaced("another message has the id of the last one read"));
                }
                EntryVerdict::Behind => {
                    return Err(wire::unreachable("the broker sent an entry out of turn"));
                }
            };
            self.take(&mut entry, passed, tap).await?;
            if self.goal.take_if(|goal| entry.id >= *goal).is_some() {
                self.reach_goal(tap).await?;
            } else if self.unsent.len_bytes() >= CHUNK_BYTES {
                self.send(tap).await?;
            }
        }
    }

    /// Compares the position with the partition's end, and lets the broker start sending.
    async fn begin(&mut self, tap: &mut Tap) -> Result<Option<Stop>> {
        let (split, place, last) = (self.feed.split(), self.cursor.place(), tap.at_first.last);
        self.cursor = TopicCursor::new(place);
        self.goal = self.goal.or(last);
        match (place, last) {
            (Some(place), Some(last)) if last < place.id => {
                let oldest = locate::oldest(self.cluster, split).await?;
                let earliest = locate::before(oldest.as_ref()).position().clone();
                return Ok(Some(Stop::BeyondEnd(earliest, last.at(0))));
            }
            (Some(place), None) => {
                if !locate::is_last_written(self.cluster, split, place).await?
                    && !self.is_held(place).await?
                {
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

    /// Sends what was read, and waits for an entry. `None` if the subscription may have skipped
    /// entries.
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
            // Everything that the partition held at the start was trimmed before it could be read,
            // so a bounded run is done.
            if now.last.is_none() && self.goal.take().is_some() {
                self.feed.caught_up();
            }
        }
        Ok(None)
    }

    /// Finds out why the position's own entry did not come. `None` if reading may go on: the
    /// durable subscription explains it, or a person chose a position between entries.
    async fn explain_missing(&mut self) -> Result<Option<Stop>> {
        let oldest = locate::oldest(self.cluster, self.feed.split()).await?;
        let is_within =
            |place: &MessagePlace| oldest.as_ref().is_some_and(|old| old.id <= place.id);
        if let Some(place) = self.cursor.place().filter(|place| !is_within(place))
            && self.is_held(place).await?
        {
            return Ok(None);
        }
        Ok(match self.cursor.place().filter(is_within) {
            None => Some(Stop::Expired(locate::before(oldest.as_ref()))),
            Some(MessagePlace { stamp: None, .. }) => None,
            Some(_) => {
                Some(Stop::Replaced("it has older messages than the last one read, but not that"))
            }
        })
    }

    async fn take(&mut self, entry: &mut Entry, passed: u32, tap: &mut Tap) -> Result<()> {
        let joined = self.joiner.take(entry);
        if passed < entry.count() {
            let detail = entry.detail(self.joiner.oldest());
            let next = entry.after().with_detail(&detail);
            match joined {
                Joined::Whole => {
                    self.unsent.detail(&detail);
                    batch::unpack(entry, passed, &mut self.unsent)
                        .map_err(|why| self.unreadable(entry, why))?;
                }
                Joined::NotYet => {}
                Joined::TooLarge => {
                    return Err(self.unreadable(entry, "begins a message of over 64 MiB"));
                }
                Joined::Incomplete => {
                    self.send(tap).await?;
                    let how = format!(
                        "the message that ends at {} lacks some of its chunks",
                        entry.id.at(0)
                    );
                    self.feed.possible_gap(how, next.clone())?;
                }
            }
            self.next = Some(next);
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
