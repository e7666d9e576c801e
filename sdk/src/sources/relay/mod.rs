//! What the sources that can't seek share: one split whose position counts records.
//!
//! 1. A message is held until a durable checkpoint covers it, and only then acked to the server.
//! 2. A nack is served from what is held. After a lost connection the server delivers again.
//! 3. A checkpoint's identity names what the server keeps for us. Its detail, if it has one, says
//!    how that was wiped: the server says so only once, and the gap must outlast this run.

mod ledger;

use std::pin::pin;
use std::time::Duration;

use tokio::time::{self, Instant};

use self::ledger::Ledger;
pub(super) use self::ledger::Message;
use crate::source::{Capabilities, Chunk, Command, Feed, Link, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId};

/// A server that has sent nothing for this long may be waiting for acks.
const LULL: Duration = Duration::from_millis(2);

pub(super) fn capabilities(url: String) -> Capabilities {
    Capabilities::new().with_url(url).cannot_seek().wants_durable()
}

pub(super) fn list(split: &str) -> Vec<SplitInfo> {
    vec![SplitInfo::new(split).starts_at(Position::Offset(0))]
}

pub(super) fn locate(splits: &[SplitId], at: &Target) -> Result<Vec<Option<Checkpoint>>> {
    match at {
        Target::Earliest => Ok(vec![None; splits.len()]),
        _ => Err(Error::new(ErrorKind::Unsupported, "this source can't seek")),
    }
}

/// What a source must tell its server.
pub(super) enum Turn<M> {
    /// Ack these committed messages, which are in the order that they came.
    Ack(Vec<M>),
    Close,
}

struct Wipe {
    how: String,
    /// The split's count of resets when the loss was found. Recording the gap raises the count.
    resets: u64,
}

/// One connection's messages, on their way to the consumer and back.
pub(super) struct Relay<M> {
    link: Link,
    ledger: Ledger<M>,
    feed: Option<Feed>,
    /// The last feed's start, with the identity that was sent since.
    start: Checkpoint,
    durable: Option<Checkpoint>,
    /// The identity of the server's session or subscription. No record is sent before it is known.
    identity: Option<String>,
    wipe: Option<Wipe>,
    /// With this many unacked, the server may send no more.
    window: usize,
    ask_for_acks_at: Option<Instant>,
    is_drained: bool,
}

impl<M: Message> Relay<M> {
    /// Waits for the split's feed, unless the consumer closes first.
    pub async fn open(link: Link, window: usize) -> Option<Self> {
        let mut relay = Self {
            link,
            ledger: Ledger::new(),
            feed: None,
            start: Position::Beginning.into(),
            durable: None,
            identity: None,
            wipe: None,
            window,
            ask_for_acks_at: None,
            is_drained: false,
        };
        while relay.feed.is_none() {
            if let Some(Turn::Close) = relay.obey(relay.link.command().await) {
                return None;
            }
        }
        Some(relay)
    }

    /// Runs `work`, unless the consumer closes first. No message may be held yet.
    pub async fn unless_closed<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return Some(done),
                turn = self.turn() => if let Turn::Close = turn { return None },
            }
        }
    }

    /// The stored identity of the server's session or subscription, if there is one.
    pub fn stored_identity(&self) -> Option<String> {
        let identity = self.start.identity();
        (!identity.is_empty()).then(|| String::from_utf8_lossy(identity).into_owned())
    }

    /// Says that the server has lost the session or subscription, and stores that at once.
    pub fn wiped(&mut self, how: String) {
        self.wipe = Some(Wipe { how, resets: self.start.resets() });
        self.mark_wipe();
    }

    /// Whether the server has lost the session, and no durable checkpoint says so yet.
    #[cfg(feature = "mqtt")]
    pub fn would_forget_wipe(&self) -> bool {
        let knows = |wipe: &Wipe| {
            self.durable.iter().any(|at| at.resets() > wipe.resets || !at.detail().is_empty())
        };
        self.wipe.as_ref().is_some_and(|wipe| !knows(wipe))
    }

    /// Gives the identity of the server's current session or subscription. An empty identity keeps
    /// the stored one.
    pub fn attach(&mut self, identity: String) {
        self.identity = Some(identity);
    }

    /// From now on, asks for a commit whenever a message is held, as the server may be waiting for
    /// its ack.
    #[cfg(feature = "pubsub")]
    pub fn narrow_window(&mut self) {
        self.window = 1;
    }

    pub fn push(&mut self, message: M) {
        self.ledger.push(message);
    }

    pub fn held(&self) -> impl ExactSizeIterator<Item = &M> {
        self.ledger.held()
    }

    /// Whether to take no more from the server until the next [`Turn::Ack`].
    pub fn is_full(&self) -> bool {
        self.ledger.is_full()
    }

    /// Says that a bounded run has had all of its messages.
    pub fn drained(&mut self) {
        self.is_drained = true;
    }

    #[cfg(feature = "pubsub")]
    pub fn is_drained(&self) -> bool {
        self.is_drained
    }

    /// Serves the consumer until the server must be told something. Cancel-safe.
    pub async fn turn(&mut self) -> Turn<M> {
        loop {
            self.hand_over();
            let is_blocked = self.is_feeding() && self.ledger.has_unsent();
            let ask_at = self.ask_for_acks_at;
            tokio::select! {
                biased;
                command = self.link.command() => if let Some(turn) = self.obey(command) {
                    return turn;
                },
                () = self.link.room(), if is_blocked => {}
                () = time::sleep_until(ask_at.unwrap_or_else(Instant::now)), if ask_at.is_some() => {
                    self.ask_for_acks_at = None;
                    self.link.commit_soon();
                }
            }
        }
    }

    fn obey(&mut self, command: Command) -> Option<Turn<M>> {
        match command {
            Command::Start(feed) => {
                self.start = feed.start().clone();
                self.ledger.rewind(&self.start);
                if !self.start.detail().is_empty() {
                    let how = String::from_utf8_lossy(self.start.detail()).into_owned();
                    self.wipe = Some(Wipe { how, resets: self.start.resets() });
                }
                self.feed = Some(feed);
            }
            Command::Stop(_) => self.feed = None,
            Command::Durable(mut checkpoints) => {
                let durable = self.durable.insert(checkpoints.pop()?.1);
                return Some(Turn::Ack(self.ledger.settle(durable)));
            }
            Command::Released(_) => {}
            Command::Close => return Some(Turn::Close),
        }
        None
    }

    fn is_feeding(&self) -> bool {
        self.feed.is_some() && self.identity.is_some()
    }

    /// The checkpoint after what was sent.
    fn next(&self) -> Checkpoint {
        self.start.moved_to(self.ledger.next())
    }

    fn send(&mut self, chunk: Chunk, next: Checkpoint) {
        self.feed.take_if(|feed| feed.send_now(chunk, next).is_err());
    }

    /// If a lost session is yet to be recorded as a gap, stores that in the checkpoint's detail,
    /// and returns how it was lost.
    fn mark_wipe(&mut self) -> Option<String> {
        let wipe = self.wipe.as_ref().filter(|wipe| wipe.resets == self.start.resets());
        let how = wipe?.how.clone();
        self.send(Chunk::new(), self.next().with_detail(&how));
        self.link.commit_soon();
        Some(how)
    }

    fn hand_over(&mut self) {
        let Some(identity) = self.identity.as_ref().filter(|_| self.feed.is_some()) else { return };
        let is_new = !identity.is_empty() && identity.as_bytes() != self.start.identity();
        if is_new {
            self.start = self.start.clone().with_identity(identity);
        }
        if let Some(how) = self.mark_wipe() {
            if let Some(feed) = self.feed.take() {
                feed.wiped(how, self.next());
            }
            return;
        }
        if is_new {
            self.send(Chunk::new(), self.next());
            self.link.commit_soon();
        }
        while self.feed.is_some() && self.ledger.has_unsent() && self.link.has_room() {
            let chunk = self.ledger.chunk();
            self.send(chunk, self.next());
            if self.is_full() || self.held().len() >= self.window {
                self.ask_for_acks_at = Some(Instant::now() + LULL);
            }
        }
        if let Some(feed) = self.feed.take_if(|_| self.is_drained && !self.ledger.has_unsent()) {
            feed.caught_up();
        }
    }
}
