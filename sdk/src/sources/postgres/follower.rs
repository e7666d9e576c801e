//! Sends an open stream's changes to the feed, and watches the catalog for changes to the
//! publication.

use std::time::Duration;

use tokio::time::{self, Instant};

use super::catalog::{self, Keys};
use super::decoder::{Change, Decoder};
use super::event::Op;
use super::pgoutput::Message;
use super::place::{ChangePlace, Proof, Start};
use super::reader::Trouble;
use super::roster::{Look, Roster, Seen};
use super::server::Server;
use super::snapshot::Snapshot;
use super::stream::Stream;
use crate::source::{Chunk, Feed, Link};
use crate::{Checkpoint, Result};

/// Progress with no record costs a commit, so it is sent only after this long, or on reaching the
/// log's next 16 MiB segment, which is the unit that the server frees.
const IDLE_PROGRESS: Duration = Duration::from_secs(10);
const SEGMENT_BITS: u32 = 24;
/// The least time between two looks at the server. A quiet stream wakes at least every 5 s.
const LOOK_EVERY: Duration = Duration::from_secs(3);

pub(super) enum Halt {
    AtEnd,
    /// Tables need a copy before the stream goes on from here.
    TablesJoin(ChangePlace),
}

pub(super) struct Follower<'a, 's> {
    pub link: &'a Link,
    pub feed: &'a Feed,
    pub stream: &'a mut Stream,
    /// A second connection, for queries while the stream is open.
    pub server: &'a mut Server<'s>,
    pub keys: &'a mut Keys,
    pub seen: &'a mut Seen,
    /// The id and name of the table that the stream described since the last change. If the next
    /// change is to another table, the described one is a partition of that table.
    pub described: Option<(u32, String)>,
    pub proof: &'a mut Proof,
    pub roster: &'a mut Roster,
    pub from: ChangePlace,
    /// Where the slot starts.
    pub confirmed: u64,
}

/// What a follower has seen of the catalog, and has yet to act on.
struct Watch {
    /// The newest look at the catalog. It is applied to the roster once the stream has reached its
    /// LSN.
    look: Look,
    is_taken_up: bool,
    looked_at: Instant,
    tables_join: bool,
}

impl Follower<'_, '_> {
    /// Sends the changes to the rows that `snapshot` has copied, up to its view.
    pub async fn catch_up(mut self, snapshot: &mut Snapshot<'_>) -> Result<(), Trouble> {
        let mut decoder = self.decoder(snapshot.first_place().lsn);
        let mut sent = (self.from, Instant::now());
        loop {
            let (changes, trouble) = self.decode(&mut decoder, None).await;
            let changes = self.stream.during(snapshot.keep_copied(changes)).await?;
            self.send(&decoder, changes, |place| snapshot.start_at(place), &mut sent).await?;
            trouble?;
            if decoder.is_done() {
                return Ok(());
            }
            self.stream.fill().await?;
        }
    }

    /// Sends the changes up to `end`, and in a consumer that follows, those after it too.
    pub async fn follow(mut self, end: u64, look: Look) -> Result<Halt, Trouble> {
        let mut decoder = self.decoder(if self.link.is_bounded() { end } else { u64::MAX });
        let (mut sent, mut is_behind) = ((self.from, Instant::now()), true);
        let (is_taken_up, tables_join) = Default::default();
        let mut watch = Watch { look, is_taken_up, looked_at: Instant::now(), tables_join };
        let mut stored = self.feed.start().identity().to_vec();
        loop {
            let (changes, trouble) = self.decode(&mut decoder, Some(&mut watch)).await;
            let has_truncate = changes.iter().any(|change| change.event.op == Op::Truncate);

            self.send(&decoder, changes, Start::Stream, &mut sent).await?;
            trouble?;
            let next = decoder.next();
            if decoder.is_proven() {
                if watch.tables_join {
                    return Ok(Halt::TablesJoin(next));
                }
                if !watch.is_taken_up && (next.lsn >= watch.look.lsn || decoder.is_done()) {
                    self.take_up(&mut watch, next, &mut stored)?;
                }
                if is_behind && next.lsn >= end {
                    is_behind = false;
                    self.feed.caught_up();
                }
                if decoder.is_done() {
                    return Ok(Halt::AtEnd);
                }
                // Look at once after a truncate, which gives the table a new file. After a stop, a
                // new file that the roster lacks would be reported as a possible gap.
                if watch.looked_at.elapsed() >= LOOK_EVERY || has_truncate {
                    self.stream
                        .during(guard(self.server, self.link, self.feed, self.proof))
                        .await?;
                    watch.looked_at = Instant::now();
                    if watch.is_taken_up
                        && self.server.end > watch.look.lsn
                        && !self.stream.during(catalog::is_locked(self.server, self.roster)).await?
                    {
                        self.look(&mut watch).await?;
                        continue;
                    }
                }
            }
            self.stream.fill().await?;
        }
    }

    fn decoder(&mut self, until: u64) -> Decoder {
        let decoder = Decoder::new(self.from, until, *self.proof, self.confirmed);
        self.stream.may_confirm = decoder.is_proven();
        decoder
    }

    /// The changes that have arrived, and any trouble that follows them. They take at most one read
    /// from the socket, plus the rest of a large row.
    async fn decode(
        &mut self,
        decoder: &mut Decoder,
        mut watch: Option<&mut Watch>,
    ) -> (Vec<Change>, Result<(), Trouble>) {
        let mut changes = Vec::new();
        let decode = async {
            while !decoder.is_done()
                && watch.as_ref().is_none_or(|watch| !(watch.tables_join && decoder.is_proven()))
            {
                let Some(mut message) = self.stream.buffered()? else { break };
                if let Message::Table { table, marks_key } = &mut message {
                    let is_news = |watch: &&mut &mut Watch| {
                        !self.roster.expects(table.id) && watch.look.lsn <= decoder.next().lsn
                    };
                    if let Some(watch) = watch.as_mut().filter(is_news) {
                        self.stream.during(self.server.refresh()).await?;
                        self.look(watch).await?;
                    }
                    self.stream.during(self.keys.mark(self.server, table, *marks_key)).await?;
                    self.described = Some((table.id, table.name.clone()));
                }
                let (is_change, before) = (
                    matches!(message, Message::Row { .. } | Message::Truncate { .. }),
                    changes.len(),
                );
                decoder.take(message, &mut changes)?;
                if is_change {
                    self.note(&changes[before..]);
                }
                if let Some(how) = decoder.divergence() {
                    return Err(Trouble::Diverged(how));
                }
            }
            Ok(())
        };
        let trouble = decode.await;
        self.stream.may_confirm = decoder.is_proven();
        (changes, trouble)
    }

    /// Notes what the changes of one message say of the catalog.
    fn note(&mut self, changes: &[Change]) {
        let mut described = self.described.take().filter(|(id, _)| !self.roster.expects(*id));
        for Change { event, .. } in changes {
            let xid = event.origin.xid.unwrap_or(0);
            if event.op == Op::Truncate {
                self.seen.truncated.insert(event.table.id, xid);
            } else if let Some((id, name)) = described.take_if(|(id, _)| *id != event.table.id) {
                self.seen.written.entry(id).or_insert((name, xid));
            }
        }
    }

    async fn look(&mut self, watch: &mut Watch) -> Result<()> {
        let look = async {
            self.server.check_setup().await?;
            catalog::look(self.server, Some(self.roster)).await
        };
        let mut look = self.stream.during(look).await?;
        // The catalog no longer names a dropped partition, so keep its name from the last look.
        let gone = watch
            .look
            .relations
            .drain(..)
            .filter(|it| it.root.is_some() && look.get(it.id).is_none());
        look.unpublished.extend(Vec::from_iter(gone.map(|it| (it.id, it.name))));
        (watch.tables_join, watch.is_taken_up) = (!self.roster.joining(&look).is_empty(), false);
        watch.look = look;
        Ok(())
    }

    /// Applies the newest look to the roster, and reports rows that came or went with no event as a
    /// possible gap. `stored` is the identity that the feed was last given.
    fn take_up(
        &mut self,
        watch: &mut Watch,
        next: ChangePlace,
        stored: &mut Vec<u8>,
    ) -> Result<()> {
        let (roster, gaps) = self.roster.after(&watch.look, self.seen);
        self.seen.written.clear();
        self.seen.truncated.retain(|id, _| roster.expects(*id));
        let identity = roster.identity(&self.server.identity);
        let checkpoint = Start::Stream(next).proven(*self.proof).with_identity(&identity);
        if !gaps.is_empty() {
            self.feed.possible_gap(
                format!("{}, for which there is no event", gaps.join("; ")),
                checkpoint,
            )?;
        } else if identity != *stored {
            self.feed.send_now(Chunk::new(), checkpoint)?;
        }
        (*self.roster, *stored, watch.is_taken_up) = (roster, identity, true);
        Ok(())
    }

    /// `sent` is the place that the feed was last given, and when.
    async fn send(
        &mut self,
        decoder: &Decoder,
        changes: Vec<Change>,
        start_at: impl Fn(ChangePlace) -> Start,
        sent: &mut (ChangePlace, Instant),
    ) -> Result<()> {
        let (next, timeline) = (decoder.next(), self.proof.timeline);
        let checkpoint =
            |place, proof| -> Checkpoint { start_at(place).proven(Proof { timeline, ..proof }) };
        *self.proof = Proof { timeline, ..decoder.proof() };
        let is_worth_a_commit = decoder.is_done()
            || next.lsn >> SEGMENT_BITS > sent.0.lsn >> SEGMENT_BITS
            || sent.1.elapsed() >= IDLE_PROGRESS;
        if changes.is_empty() && !(next > sent.0 && is_worth_a_commit && decoder.is_proven()) {
            return Ok(());
        }
        let mut chunk = Chunk::new();
        for changes in changes.chunk_by(|a, b| a.at.lsn == b.at.lsn) {
            let proof =
                Proof::in_transaction(changes[0].at.lsn, &changes[0].event.origin, timeline);
            chunk.detail(checkpoint(next, proof).detail());
            for Change { at, next, event } in changes {
                event.push(&mut chunk, &self.server.settings.database, *at, *next);
            }
        }
        let mut sending = std::pin::pin!(self.feed.send(chunk, checkpoint(next, *self.proof)));
        let sending = async {
            loop {
                match time::timeout(LOOK_EVERY, &mut sending).await {
                    Ok(sent) => return sent,
                    Err(_) => guard(self.server, self.link, self.feed, self.proof).await?,
                }
            }
        };
        self.stream.during(sending).await?;
        *sent = (next, Instant::now());
        Ok(())
    }
}

/// The checks of the server that run every few seconds, even while the consumer has no room.
async fn guard(server: &mut Server<'_>, link: &Link, feed: &Feed, proof: &mut Proof) -> Result<()> {
    server.refresh().await?;
    server.check_is_no_standby().await?;
    // Only a standby changes its timeline under an open connection, and its stream follows.
    proof.timeline = server.timeline;
    if !link.is_bounded() {
        feed.set_end(server.end);
    }
    Ok(())
}
