//! One split's way from a source to the consumer.

use std::fmt;
use std::sync::Arc;

use super::port::{FeedId, FeedInput, Port};
use super::{Chunk, SplitInfo};
use crate::{Checkpoint, Error, ErrorKind, Next, Position, Result, SplitId, Timestamp};

/// The right to send one split's records, from [`start`](Self::start) on.
///
/// The consumer may stop it at any time, for a reset say: then sends fail with
/// [`ErrorKind::Closed`] and ending it does nothing. One that is dropped without being ended is
/// started again after a pause.
pub struct Feed {
    port: Arc<dyn Port>,
    id: FeedId,
    start: Checkpoint,
    /// Whether a second handle reports how the feed ends, so that dropping this one reports
    /// nothing.
    has_twin: bool,
}

impl Feed {
    pub(crate) fn new(port: Arc<dyn Port>, id: FeedId, start: Checkpoint) -> Self {
        Self { port, id, start, has_twin: false }
    }

    pub(crate) fn twin(&mut self) -> Self {
        self.has_twin = true;
        Self::new(self.port.clone(), self.id.clone(), self.start.clone())
    }

    /// The split.
    pub fn split(&self) -> &SplitId {
        &self.id.split
    }

    /// What to read first. Judge its identity and detail before reading, and never move it to fit
    /// the source's range: end the feed as [expired](Self::expired) or [replaced](Self::replaced).
    pub fn start(&self) -> &Checkpoint {
        &self.start
    }

    /// Whether the consumer has stopped it.
    pub fn is_stopped(&self) -> bool {
        !self.port.is_feeding(&self.id)
    }

    /// Waits for room, then sends records, and `next`, which is what to read after them.
    /// Cancel-safe: all or nothing was sent.
    ///
    /// An empty chunk reports progress alone: past a transaction marker, or to a snapshot's end.
    /// The records of a chunk are in the phase of its `next`, so change phase with an empty one.
    ///
    /// # Errors
    /// [`ErrorKind::Closed`] if the feed has stopped.
    pub async fn send(&self, chunk: Chunk, next: impl Into<Next>) -> Result<()> {
        let next = next.into();
        self.port.wait_for(|| (self.port.has_room() || self.is_stopped()).then_some(())).await;
        self.send_now(chunk, next)
    }

    /// As [`send`](Self::send) without the wait, for a source that has seen
    /// [room](super::Link::has_room) since its last read from the server.
    pub fn send_now(&self, chunk: Chunk, next: impl Into<Next>) -> Result<()> {
        let written = chunk.iter().next().and_then(|first| first.timestamp());
        let age = written.and_then(|at| Timestamp::now().duration_since(at).try_into().ok());
        self.ask(FeedInput::Chunk(self.port.slice(chunk), next.into(), age.unwrap_or_default()))
    }

    fn ask(&self, input: FeedInput) -> Result<()> {
        self.port.take_from_feed(self.id.clone(), input)
    }

    fn tell(&self, input: FeedInput) {
        let _ = self.ask(input);
    }

    /// Says that records may have been lost after those sent so far, and that nothing can show
    /// whether. `how` says why. The feed goes on from `next`, which is often the same position
    /// with another detail, so that a restart does not find the same gap again.
    ///
    /// It raises [`Event::PossibleGap`](crate::Event::PossibleGap). As soon as all that was sent
    /// before is acked, `next` and an entry in the history are committed as one. It is no reset,
    /// and [`OnExpired`](crate::OnExpired) has no say in it: for records that are known to be
    /// lost, end the feed as [expired](Self::expired). It does not wait for room.
    ///
    /// # Errors
    /// [`ErrorKind::Closed`] if the feed has stopped, and [`ErrorKind::GoesBack`] if `next` does.
    pub fn possible_gap(&self, how: impl fmt::Display, next: impl Into<Next>) -> Result<()> {
        self.ask(FeedInput::PossibleGap(how.to_string(), next.into()))
    }

    /// Reports the split's end as an offset, from which lag and progress are worked out. A position
    /// such as `at:7.2` counts as its first number.
    pub fn set_end(&self, end: u64) {
        self.tell(FeedInput::EndOffset(end));
    }

    /// Says that all that the split held when this feed started has been sent. In a bounded run
    /// that stops the feed. Don't say it of a split that you are about to [finish](Self::finish).
    pub fn caught_up(&self) {
        self.tell(FeedInput::CaughtUp);
    }

    /// Ends it: the split will never have more records. Its `children` start once all of its
    /// records are acked. Children that were listed already need not be named again.
    pub fn finish(self, children: Vec<SplitInfo>) {
        self.tell(FeedInput::Finished(children));
    }

    /// Ends it: the split no longer exists, and nothing was lost with it. It becomes a tombstone,
    /// with no entry in the history.
    pub fn gone(self, children: Vec<SplitInfo>) {
        self.tell(FeedInput::Deleted(children));
    }

    /// Ends it: the server took the split away. See [`Link::lost`](super::Link::lost).
    pub fn lost(self) {
        self.tell(FeedInput::Lost);
    }

    /// Ends it: the next record is no longer there. `earliest` is the first that is, or `None` if
    /// the whole split has expired; `end` is the split's end, if known.
    pub fn expired(self, earliest: Option<Checkpoint>, end: Option<Position>) {
        self.tell(FeedInput::Expired { earliest, end });
    }

    /// Ends it: the server has lost what it kept for us, in the way that `how` says, and has no
    /// later position to give. That is an expiry of an unknown number of records, after which
    /// auto-reset goes on from `then`, which may be the same position.
    pub fn wiped(self, how: impl fmt::Display, then: Checkpoint) {
        self.tell(FeedInput::Wiped { how: how.to_string(), then });
    }

    /// Ends it: the position is past the end of the split, which holds `earliest` to `end`.
    pub fn beyond_end(self, earliest: Position, end: Position) {
        let how = format!("the source holds only {earliest} to {end}");
        self.tell(FeedInput::Undecidable {
            kind: ErrorKind::BeyondEnd,
            how,
            held: Some((earliest, end)),
        });
    }

    /// Ends it: the split's identity differs from the checkpoint's. `how` says in what way.
    pub fn replaced(self, how: impl fmt::Display) {
        self.needs_decision(ErrorKind::Replaced, &format!("it was replaced: {how}"));
    }

    /// Ends it: records before the position were cut, and others took their place.
    pub fn diverged(self, how: impl fmt::Display) {
        self.needs_decision(ErrorKind::Diverged, &format!("its log has diverged: {how}"));
    }

    fn needs_decision(self, kind: ErrorKind, how: &str) {
        self.tell(FeedInput::Undecidable { kind, how: how.into(), held: None });
    }

    /// Ends it with an error. After a transient one it is started again, with back-off; any other
    /// stops the consumer.
    pub fn fail(self, error: Error) {
        self.tell(FeedInput::Failed(Some(error)));
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        if !self.has_twin {
            self.tell(FeedInput::Failed(None));
        }
    }
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").field("split", self.split()).field("start", &self.start).finish()
    }
}
