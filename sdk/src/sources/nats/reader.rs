//! Reading the stream.
//!
//! The server skips missing messages without saying so, and a stream that was created again has the
//! old name. So the stream's state is fetched after every read, and the messages are sent on only
//! if they agree with it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::connection::unreachable;
use super::cursor::{Halt, State, StreamCursor};
use super::message::Message;
use super::pull::{Pulled, Puller};
use super::settings::Settings;
use super::stream::{Shared, Stream};
use crate::source::{Chunk, Feed, Link};
use crate::{Position, Result};

struct Reader<'a> {
    stream: Stream<'a>,
    link: &'a Link,
    feed: &'a Feed,
    cursor: StreamCursor,
    /// The stream's state as last fetched, which is before the next read.
    state: State,
    puller: Option<Puller>,
    /// Messages missing before this sequence are no gap: reading began at the earliest, when the
    /// stream already ended here.
    owed_from: u64,
}

pub(super) async fn read(
    settings: Settings,
    shared: Arc<Shared>,
    link: Link,
    feed: Feed,
) -> Result<()> {
    let stream = Stream::open(&settings, &shared).await?;
    let state = stream.state().await?;
    let cursor = match feed.start().position() {
        Position::Time(time) => Some(stream.search(*time, &state).await?),
        _ => StreamCursor::resume(feed.start()),
    };
    let Some(cursor) = cursor else {
        feed.replaced("a NATS position is a stream sequence");
        return Ok(());
    };
    let owed_from = if cursor.floats { state.end } else { 0 };
    let mut reader =
        Reader { stream, link: &link, feed: &feed, cursor, state, puller: None, owed_from };
    let (end, state) = (reader.run().await?, reader.state);
    let (first, last) = (Position::Offset(state.first), Position::Offset(state.end));
    match end {
        Halt::Expired => {
            feed.expired(Some(StreamCursor::earliest(&state).checkpoint()), Some(last))
        }
        Halt::BeyondEnd => feed.beyond_end(first, last),
        Halt::Replaced(how) => feed.replaced(how),
        Halt::Diverged(how) => feed.diverged(how),
    }
    Ok(())
}

impl Reader<'_> {
    async fn run(&mut self) -> Result<Halt> {
        if let Some(end) = self.stream.judge(&self.cursor, &self.state).await? {
            return Ok(end);
        }
        let goal = self.state.end;
        // The first round pulls nothing, so that a run with nothing to read does not wait for a
        // message.
        let (mut messages, mut pulled, mut is_new) = (Vec::new(), Pulled::Drained, false);
        loop {
            let next = messages.last().map_or(self.cursor.next, |m: &Message| m.stamp.sequence + 1);
            let mut clear_to = next;
            if pulled == Pulled::Drained && next < self.state.end {
                let wanted = self.stream.first_wanted(next).await?;
                clear_to = wanted.map_or(u64::MAX, |m| m.stamp.sequence).min(self.state.end);
                if clear_to < self.state.end {
                    pulled = Pulled::Broken;
                }
            }
            if pulled == Pulled::Broken {
                self.puller = None;
            }
            if let Some(end) = self.deliver(&messages, clear_to, is_new).await? {
                return Ok(end);
            }
            if is_new && pulled == Pulled::Broken && messages.is_empty() {
                let name = &self.stream.settings.stream;
                return Err(unreachable(format!("a new consumer of {name} delivers nothing")));
            }
            if self.cursor.next >= goal {
                self.feed.caught_up();
                if self.feed.is_stopped() {
                    // The consumer cancels this task.
                    std::future::pending::<()>().await;
                }
            }
            messages.clear();
            self.link.room().await;
            self.puller.take_if(|puller| puller.is_stale());
            is_new = self.puller.is_none();
            pulled = self.fetch(&mut messages).await?;
        }
    }

    /// Reads the next messages, making sure that no wanted message between them was skipped.
    async fn fetch(&mut self, messages: &mut Vec<Message>) -> Result<Pulled> {
        let (stream, from) = (&self.stream, self.cursor.next);
        let single_reads = &stream.shared.single_reads;
        if let left @ 1.. = single_reads.load(Relaxed) {
            messages.extend(stream.first_wanted(from).await?);
            single_reads.store(if messages.is_empty() { 0 } else { left - 1 }, Relaxed);
            return Ok(Pulled::Full);
        }
        let puller = match &mut self.puller {
            Some(puller) => puller,
            none => none.insert(Puller::create(stream, from).await?),
        };
        // The client disconnects on a header that it can't parse, and would do so at every retry.
        // So after a failure, fetch messages one by one through the API, which gives headers as
        // bytes, until past the message that failed.
        let pulled = puller.pull(stream, from, messages).await;
        let pulled = pulled.inspect_err(|_| single_reads.store(messages.len() + 1, Relaxed))?;

        let starts = [from].into_iter().chain(messages.iter().map(|m| m.stamp.sequence + 1));
        let holes = starts.zip(messages.iter()).map(|(start, next)| start..next.stamp.sequence);
        let holes = Vec::from_iter(holes.enumerate().filter(|(_, hole)| !hole.is_empty()));
        if !holes.is_empty() && puller.may_have_jumped(stream, from).await? {
            for (index, hole) in holes {
                let wanted = stream.first_wanted(hole.start).await?;
                if let Some(missed) = wanted.filter(|m| hole.contains(&m.stamp.sequence)) {
                    messages.truncate(index);
                    messages.push(missed);
                    return Ok(Pulled::Broken);
                }
            }
        }
        Ok(pulled)
    }

    /// Checks `messages` against the stream's new state, and sends them. `is_new` says that they
    /// came by a new consumer, perhaps from a new leader.
    async fn deliver(
        &mut self,
        messages: &[Message],
        clear_to: u64,
        is_new: bool,
    ) -> Result<Option<Halt>> {
        let before = std::mem::replace(&mut self.state, self.stream.state().await?);
        let end = match is_new || !self.cursor.was_born_with(&self.state) {
            true => self.stream.judge(&self.cursor, &self.state).await?,
            false => self.cursor.judge(&self.state, None),
        };
        if end.is_some() {
            return Ok(end);
        }
        let Settings { stream: name, filters, .. } = self.stream.settings;
        let (from, at) = (self.cursor.next.max(self.owed_from), self.cursor.checkpoint());
        let step = self.cursor.advance(messages, clear_to, filters, &before, &self.state);
        self.feed.set_end(self.state.end);
        if step.has_floated && *self.feed.start().position() != Position::Beginning {
            let (from, first) = (self.feed.start().position(), self.state.first);
            self.link.notice(format!(
                "the earliest message of {name} moved from {from} to {first} before it was read"
            ));
        }
        if let Some(pin) = &step.pin {
            self.feed.send(Chunk::new(), pin.clone()).await?;
        }
        let passed = from..self.cursor.next;
        let found =
            messages.iter().filter(|message| passed.contains(&message.stamp.sequence)).count();
        let missing = self.stream.count_missing(passed, found, &self.state).await?;
        if missing > 0 && !self.cursor.floats {
            let how = format!(
                "{missing} messages are gone before {}, and {name} keeps only so many of each subject",
                self.cursor.next
            );
            self.feed.possible_gap(how, step.pin.unwrap_or(at))?;
        }
        if !self.cursor.floats {
            self.feed.send(step.chunk, self.cursor.checkpoint()).await?;
        }
        Ok(step.has_expired.then_some(Halt::Expired))
    }
}
