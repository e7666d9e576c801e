//! Reading the slot's one feed: the rest of any copy, and then the stream.

use std::future::pending;

use tokio::sync::watch;

use super::catalog::{self, Keys};
use super::follower::{Follower, Halt};
use super::place::{ChangePlace, Proof, SnapshotCursor, Start};
use super::roster::{Roster, Seen, log_of};
use super::server::Server;
use super::settings::Settings;
use super::slot::{self, SlotVerdict};
use super::snapshot::Snapshot;
use super::stream::{Durable, Stream, is_of_log};
use crate::source::{Chunk, Command, Feed, Link};
use crate::{Error, ErrorKind, Phase, Position, Result};

/// Why a feed ends.
pub(super) enum Trouble {
    Failed(Error),
    Replaced(String),
    Diverged(String),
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
    let mut reader = Reader {
        settings,
        link,
        durable,
        stream: None,
        keys: Keys::default(),
        seen: Seen::default(),
    };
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
    keys: Keys,
    seen: Seen,
}

impl Reader<'_> {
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
        if let Some(stream) = self.stream.take() {
            stream.close().await;
        }
    }

    fn end(&self, feed: Feed, trouble: Trouble) {
        match trouble {
            Trouble::Failed(error) => feed.fail(error),
            Trouble::Replaced(how) => feed.replaced(how),
            Trouble::Diverged(how) => feed.diverged(how),
            Trouble::BeyondEnd { end } => {
                feed.beyond_end(Position::Beginning, ChangePlace::at(end).position())
            }
            Trouble::Expired { why, earliest } => {
                self.link.notice(format!(
                    "the slot {} lacks changes that were not read, as {why}. \
                     A reset to the earliest takes a new snapshot",
                    self.settings.slot
                ));
                let (mut earliest, stored) = (earliest.checkpoint(), feed.start().identity());
                if let Some(roster) =
                    Roster::of(stored).filter(|_| earliest.phase() == Phase::Streaming)
                {
                    let log = String::from_utf8_lossy(log_of(stored));
                    earliest = earliest.with_identity(roster.abandoned().identity(&log));
                }
                feed.expired(Some(earliest), None);
            }
        }
    }

    async fn read(&mut self, feed: &Feed) -> Result<(), Trouble> {
        let (stored, mut server) = (feed.start(), Server::connect(self.settings).await?);
        let (mut start, end) = (Start::of(stored)?, server.end);
        if !is_of_log(stored, &server.identity) {
            return Err(replaced(
                &String::from_utf8_lossy(log_of(stored.identity())),
                &server.identity,
            ));
        }
        let slot = judge(&mut server, &start).await?;
        let confirmed = slot.as_ref().map(|slot| slot.confirmed);
        if let Some(holder) = slot.and_then(|slot| slot.holder) {
            let slot = &self.settings.slot;
            let message = format!("the slot {slot} is in use by the server's process {holder}");
            let error = Error::new(ErrorKind::Unreachable, message);
            return Err(error.with_hint("give each reader a slot of its own").into());
        }
        let proof = Proof::of(stored).filter(|_| !start.takes_any_slot());
        if let Some(how) = server.fork(proof.map(|proof| proof.timeline), start.place().lsn).await?
        {
            return Err(Trouble::Diverged(how));
        }
        if stored.detail().is_empty()
            && matches!(start, Start::Snapshot(place, _) if place != ChangePlace::default())
        {
            self.link.notice("a position names no row of a snapshot, so it starts anew");
        }
        let timeline = server.timeline;
        let mut proof =
            Proof { timeline, ..proof.unwrap_or(server.proof_past(confirmed, start.place())) };
        if proof.is_in_doubt(confirmed, server.started) {
            proof.trusts_run = Some(server.started);
            let how = "the server has restarted since a reset, and its slot is behind. \
                       Nothing shows whether it was put back to an earlier state";
            feed.possible_gap(how, start.proven(proof))?;
        }
        let mut roster = Roster::of(stored.identity());
        loop {
            start = match start {
                Start::Slot(wanted) => {
                    let place = ChangePlace::at(server.ensure_slot().await?).max(wanted);
                    if place > wanted {
                        let (slot, at) = (&self.settings.slot, place.position());
                        self.link.notice(format!("the slot {slot} holds no change before {at}"));
                    }
                    proof = Proof::from(place, timeline);
                    feed.send(Chunk::new(), Start::Stream(place).proven(proof)).await?;
                    self.link.commit_soon();
                    Start::Stream(place)
                }
                Start::Stream(place) => {
                    let look = catalog::look(&mut server, roster.as_ref()).await?;
                    let roster = roster.get_or_insert_with(|| Roster::pending(&look));
                    *roster = std::mem::take(roster).copied();
                    if roster.joining(&look).is_empty() {
                        let follower =
                            self.open(&mut server, feed, &start, &mut proof, roster).await?;
                        let Halt::TablesJoin(place) = follower.follow(end, look).await? else {
                            return Ok(());
                        };
                        self.hang_up().await;
                        Start::Copy(place, SnapshotCursor::START)
                    } else {
                        Start::Copy(place, SnapshotCursor::START)
                    }
                }
                _ => Start::Stream(
                    self.copy(&mut server, feed, start, &mut proof, &mut roster).await?,
                ),
            };
            server.refresh().await?;
        }
    }

    /// Sends the changes to what is copied, up to a new view of the database, and then the rest of
    /// that view. Returns where the stream goes on.
    async fn copy(
        &mut self,
        server: &mut Server<'_>,
        feed: &Feed,
        start: Start,
        proof: &mut Proof,
        roster: &mut Option<Roster>,
    ) -> Result<ChangePlace, Trouble> {
        let is_first = start.takes_any_slot();
        let mut confirmed = None;
        if is_first {
            confirmed =
                server.slot().await?.filter(|slot| !slot.is_lost).map(|slot| slot.confirmed);
            server.ensure_slot().await?;
            *roster = None;
        }
        let mut snapshot = Snapshot::open(again(server).await?, &start, roster.take()).await?;
        if is_first {
            *proof = server.proof_past(confirmed, snapshot.first_place());
        } else {
            let mut known = snapshot.roster().clone();
            self.open(server, feed, &start, proof, &mut known)
                .await?
                .catch_up(&mut snapshot)
                .await?;
            self.hang_up().await;
        }
        if start.phase() == Phase::Streaming {
            self.link.notice(format!(
                "copying the rows of {}, new to the publication",
                snapshot.names()
            ));
        }
        let (place, copied) = snapshot.copy(feed, self.link, *proof).await?;
        *roster = Some(copied);
        Ok(place)
    }

    async fn open<'f, 's>(
        &'f mut self,
        server: &'f mut Server<'s>,
        feed: &'f Feed,
        start: &Start,
        proof: &'f mut Proof,
        roster: &'f mut Roster,
    ) -> Result<Follower<'f, 's>, Trouble> {
        server.check_is_no_standby().await?;
        let from = proof.after.min(start.place().lsn);
        let stream = Stream::open(again(server).await?, from, self.durable.clone()).await;
        // Check the slot again now that the stream holds it, as nobody else can move it any more.
        server.refresh().await?;
        let confirmed = judge(server, start).await?.map_or(0, |slot| slot.confirmed);
        self.keys.load(server, None).await?;
        let (stream, keys, link) = (self.stream.insert(stream?), &mut self.keys, self.link);
        Ok(Follower {
            link,
            feed,
            stream,
            server,
            keys,
            seen: &mut self.seen,
            described: None,
            proof,
            roster,
            from: start.place(),
            confirmed,
        })
    }
}

/// Another connection to the same database.
async fn again<'a>(server: &Server<'a>) -> Result<Server<'a>, Trouble> {
    let other = server.again().await?;
    match other.identity == server.identity {
        true if other.timeline == server.timeline => Ok(other),
        true => Err(server.settings.peer.unreachable("has changed its timeline").into()),
        false => Err(replaced(&server.identity, &other.identity)),
    }
}

fn replaced(was: &str, now: &str) -> Trouble {
    Trouble::Replaced(format!(
        "the ids of the system and the database were {was}, and are now {now}"
    ))
}

/// Checks that the slot can be read from `start`.
async fn judge(server: &mut Server<'_>, start: &Start) -> Result<Option<slot::Slot>, Trouble> {
    let slot = server.slot().await?;
    match slot::judge(start, slot.as_ref(), server.end) {
        SlotVerdict::Readable => Ok(slot),
        SlotVerdict::BeyondEnd => Err(Trouble::BeyondEnd { end: server.end }),
        SlotVerdict::Expired { why, earliest } => Err(Trouble::Expired { why, earliest }),
    }
}
