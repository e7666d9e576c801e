//! Reading the slot's one feed: the rest of the snapshot, and then the stream.

use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{self, Instant};

use super::decoder::Decoder;
use super::failure::unreachable;
use super::keys::Keys;
use super::pgoutput::Message;
use super::place::{Cursor, Place, Start};
use super::server::Server;
use super::settings::Settings;
use super::slot::{self, Verdict};
use super::snapshot::Snapshot;
use super::stream::{Durable, Stream, is_of_log};
use crate::source::{Chunk, Command, Feed, Link};
use crate::{Error, ErrorKind, Position, Result};

/// Progress with no record costs a commit, so it waits for this long, or for the next 16 MiB of
/// the log, which is the unit that the server frees.
const IDLE_PROGRESS: Duration = Duration::from_secs(10);
const SEGMENT_BITS: u32 = 24;
const SLOW_SLOT: Duration = Duration::from_secs(5);

/// Why a feed ends.
enum Trouble {
    Failed(Error),
    Replaced(String),
    Expired { why: String, earliest: Start },
    BeyondEnd { end: u64 },
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(super) async fn serve(settings: &Settings, link: &Link) {
    let (tell, durable) = watch::channel(None);
    let next_feed = async || loop {
        match link.command().await {
            Command::Start(feed) => return Some(feed),
            Command::Close => return None,
            Command::Durable(checkpoints) => {
                let mut ours =
                    checkpoints.into_iter().filter(|(id, _)| id.as_str() == settings.slot);
                ours.next().map(|(_, checkpoint)| tell.send_replace(Some(checkpoint)));
            }
            // The stream outlives its feed, to confirm the last commit.
            Command::Stop(_) | Command::Released(_) => {}
        }
    };
    let mut reader = Reader { settings, link, durable, stream: None, keys: Keys::default() };
    let mut next = next_feed().await;
    while let Some(feed) = next {
        next = tokio::select! {
            biased;
            next = next_feed() => next,
            never = reader.run(feed) => match never {},
        };
        reader.hang_up().await;
    }
}

struct Reader<'a> {
    settings: &'a Settings,
    link: &'a Link,
    durable: Durable,
    stream: Option<Stream>,
    keys: Keys<'a>,
}

impl<'a> Reader<'a> {
    async fn run(&mut self, feed: Feed) -> std::convert::Infallible {
        match self.read(&feed).await {
            Ok(()) => {}
            Err(Trouble::Failed(error)) if error.kind() == ErrorKind::Closed => {}
            Err(trouble) => {
                self.hang_up().await;
                self.end(feed, trouble);
            }
        }
        if let Some(stream) = &mut self.stream {
            let _: Result<()> = stream.during(pending()).await;
        }
        pending().await
    }

    async fn hang_up(&mut self) {
        self.keys.hang_up();
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
    }

    fn end(&self, feed: Feed, trouble: Trouble) {
        match trouble {
            Trouble::Failed(error) => feed.fail(error),
            Trouble::Replaced(how) => feed.replaced(how),
            Trouble::BeyondEnd { end } => {
                feed.beyond_end(Position::Beginning, Place::at(end).position())
            }
            Trouble::Expired { why, earliest } => {
                self.link.notice(format!(
                    "the slot {} lacks changes that were not read, as {why}. \
                     A reset to the earliest takes a new snapshot",
                    self.settings.slot
                ));
                feed.expired(Some(earliest.checkpoint()), None);
            }
        }
    }

    async fn read(&mut self, feed: &Feed) -> Result<(), Trouble> {
        let start = Start::of(feed.start())?;
        let mut server = Server::connect(self.settings).await?;
        let (identity, end) = (server.identity.clone(), server.end);
        if !is_of_log(feed.start(), &identity) {
            return Err(replaced(&String::from_utf8_lossy(feed.start().identity()), &identity));
        }
        if let Some(holder) = judge(&mut server, &start).await? {
            let slot = &self.settings.slot;
            let message = format!("the slot {slot} is in use by the server's process {holder}");
            return Err(unreachable(message)
                .with_hint("give each reader a slot of its own")
                .into());
        }
        if feed.start().identity().is_empty() {
            feed.send(Chunk::new(), start.checkpoint().with_identity(&identity)).await?;
        }
        let place = match start {
            Start::Stream(place) => place,
            Start::Slot(wanted) => {
                let place = Place::at(self.slowly(server.ensure_slot()).await?).max(wanted);
                if place > wanted {
                    let (slot, at) = (&self.settings.slot, place.position());
                    self.link.notice(format!("the slot {slot} holds no change before {at}"));
                }
                feed.send(Chunk::new(), Start::Stream(place).checkpoint()).await?;
                self.link.commit_soon();
                place
            }
            Start::Snapshot(place, cursor) => {
                let is_new = cursor == Cursor::START;
                if feed.start().detail().is_empty() && place != Place::default() {
                    self.link.notice("a position names no row of a snapshot, so it starts anew");
                }
                let is_first = place == Place::default() && feed.start().resets() == 0;
                if is_first && server.slot().await?.is_some() {
                    let slot = &self.settings.slot;
                    self.link.notice(format!(
                        "the slot {slot} exists already: any other reader of it now loses its place"
                    ));
                }
                if is_new {
                    self.slowly(server.ensure_slot()).await?;
                }
                let mut snapshot = self.slowly(Snapshot::open(server, cursor)).await?;
                if !is_new {
                    let start = Start::Snapshot(place, snapshot.cursor().clone());
                    self.open(self.connect(&identity).await?, &start).await?;
                    self.follow(feed, place, snapshot.lsn(), Some(&mut snapshot)).await?;
                    self.hang_up().await;
                }
                let place = snapshot.copy(feed, self.link).await?;
                server = self.connect(&identity).await?;
                place
            }
        };
        self.open(server, &Start::Stream(place)).await?;
        Ok(self.follow(feed, place, end, None).await?)
    }

    /// Another connection to the same database.
    async fn connect(&self, identity: &str) -> Result<Server<'a>, Trouble> {
        let server = Server::connect(self.settings).await?;
        if server.identity == identity {
            Ok(server)
        } else {
            Err(replaced(identity, &server.identity))
        }
    }

    /// Makes a slot, and says why if that takes long.
    async fn slowly<T>(&self, making: impl Future<Output = T>) -> T {
        let mut making = pin!(making);
        if let Ok(made) = time::timeout(SLOW_SLOT, &mut making).await {
            return made;
        }
        self.link.notice("waiting for the transactions that are open in Postgres to end");
        making.await
    }

    async fn open(&mut self, server: Server<'_>, start: &Start) -> Result<(), Trouble> {
        let mut witness = self.connect(&server.identity).await?;
        let stream = Stream::open(server, start.place().lsn, self.durable.clone()).await;
        // Now that we hold the slot, nobody can move it after this look.
        judge(&mut witness, start).await?;
        self.keys.load(&mut witness, None).await?;
        self.stream = Some(stream?);
        Ok(())
    }

    /// Sends the changes from `from` to `end`, and in a consumer that follows, those after it too.
    /// With a `snapshot`, it sends only those to its copied rows, and always stops at `end`.
    async fn follow(
        &mut self,
        feed: &Feed,
        from: Place,
        end: u64,
        mut snapshot: Option<&mut Snapshot>,
    ) -> Result<()> {
        let Self { settings, link, stream: Some(stream), keys, .. } = self else { return Ok(()) };
        let stops = snapshot.is_some() || link.is_bounded();
        let mut decoder = Decoder::new(from, if stops { end } else { u64::MAX });
        let (mut sent, mut sent_at, mut is_behind) = (from, Instant::now(), snapshot.is_none());
        loop {
            // One read from the socket bounds this, besides the rest of a large row.
            let mut changes = Vec::new();
            while !decoder.is_done() {
                let Some(mut message) = stream.buffered()? else { break };
                if let Message::Table { table, marks_key: false } = &mut message {
                    stream.during(keys.mark(table, settings)).await?;
                }
                decoder.take(message, &mut changes)?;
            }
            let next = decoder.next();
            let mut start = Start::Stream(next);
            if let Some(snapshot) = &mut snapshot {
                changes = stream.during(snapshot.keep_copied(changes)).await?;
                start = Start::Snapshot(next, snapshot.cursor().clone());
            }
            let is_worth_a_commit = decoder.is_done()
                || next.lsn >> SEGMENT_BITS > sent.lsn >> SEGMENT_BITS
                || sent_at.elapsed() >= IDLE_PROGRESS;
            if !changes.is_empty() || (next > sent && is_worth_a_commit) {
                let (mut chunk, checkpoint) = (Chunk::new(), start.checkpoint());
                chunk.detail(checkpoint.detail());
                for change in changes {
                    change.event.push(&mut chunk, &settings.database, change.at, change.next);
                }
                stream.during(feed.send(chunk, checkpoint)).await?;
                (sent, sent_at) = (next, Instant::now());
            }
            if is_behind && next.lsn >= end {
                is_behind = false;
                feed.caught_up();
            }
            if decoder.is_done() {
                return Ok(());
            }
            keys.hang_up_if_idle();
            stream.fill().await?;
        }
    }
}

fn replaced(was: &str, now: &str) -> Trouble {
    Trouble::Replaced(format!(
        "the ids of the system and the database were {was}, and are now {now}"
    ))
}

/// Checks that the slot can be read from `start`, and gives the process that holds it.
async fn judge(server: &mut Server<'_>, start: &Start) -> Result<Option<u32>, Trouble> {
    let slot = server.slot().await?;
    match slot::judge(start, slot.as_ref(), server.end) {
        Verdict::Readable => Ok(slot.and_then(|slot| slot.holder)),
        Verdict::BeyondEnd => Err(Trouble::BeyondEnd { end: server.end }),
        Verdict::Expired { why, earliest } => Err(Trouble::Expired { why, earliest }),
    }
}
