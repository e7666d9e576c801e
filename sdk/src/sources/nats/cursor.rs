//! A position in a stream, and whether the stream still matches it. No I/O.
//!
//! A checkpoint's identity is the stream's creation time in nanoseconds. Its detail is a byte that
//! is 1 if the position floats (it means "the earliest message"), then the sequence and time of the
//! witness (a message that identifies the stream), if any. All are big-endian.

use super::message::{Message, Stamp};
use super::subject;
use crate::source::Chunk;
use crate::{Checkpoint, Position, Timestamp};

/// A stream at one moment.
#[derive(Clone, Debug, Default)]
pub(super) struct State {
    pub created_ns: i64,
    /// The first sequence that it holds, or `end` if it is empty.
    pub first: u64,
    /// The sequence of the next message to be written.
    pub end: u64,
    /// The last message written, which may be gone.
    pub last: Option<Stamp>,
    /// The stream's subjects, or `None` if it also gets messages in other ways.
    pub subjects: Option<Vec<String>>,
    /// The number of missing sequences inside the stream, if it has a limit of messages for each
    /// subject, which may have removed them.
    pub evicted: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Halt {
    Expired,
    BeyondEnd,
    Replaced(String),
    Diverged(String),
}

#[derive(Debug)]
pub(super) struct StreamCursor {
    pub next: u64,
    /// A message that identifies the stream, as a rule the last one passed. The creation time alone
    /// proves too little: it can move when the server restarts, and it stays when a crash cuts the
    /// log.
    pub witness: Option<Stamp>,
    /// Whether the position means "the earliest message", and nothing was read yet. A full stream
    /// drops its first message at every write, so a fixed earliest would expire before it could be
    /// read.
    pub floats: bool,
    /// Whether messages expired ahead of the cursor while it meant "the earliest".
    has_floated: bool,
    identity: Vec<u8>,
}

/// What to tell the consumer after a read, in this order.
#[derive(Debug, Default)]
pub(super) struct ReadOutcome {
    /// The fixed checkpoint that a cursor at "the earliest" has now settled on.
    pub pin: Option<Checkpoint>,
    /// Whether messages expired before the cursor settled on `pin`.
    pub has_floated: bool,
    pub chunk: Chunk,
    pub has_expired: bool,
}

impl StreamCursor {
    pub fn at(next: u64, state: &State) -> Self {
        let identity = state.created_ns.to_be_bytes().into();
        Self { next, witness: state.last, floats: false, has_floated: false, identity }
    }

    pub fn earliest(state: &State) -> Self {
        Self { floats: state.first < state.end, ..Self::at(state.first, state) }
    }

    /// `None` for a position that is no sequence.
    pub fn resume(stored: &Checkpoint) -> Option<Self> {
        let witness = stored.detail().get(1..).and_then(|rest| {
            let (sequence, time) = rest.split_first_chunk()?;
            let time_ns = i64::from_be_bytes(time.try_into().ok()?);
            Some(Stamp { sequence: u64::from_be_bytes(*sequence), time_ns })
        });
        let (next, floats) = match stored.position() {
            Position::Beginning => (1, true),
            // Sequences start at 1.
            position => (position.offset()?.max(1), stored.detail().first() == Some(&1)),
        };
        Some(Self { next, witness, floats, has_floated: false, identity: stored.identity().into() })
    }

    pub fn checkpoint(&self) -> Checkpoint {
        let at = Checkpoint::new(Position::Offset(self.next));
        at.with_identity(&self.identity).with_detail(self.detail())
    }

    fn detail(&self) -> Vec<u8> {
        let mut detail = Vec::with_capacity(17);
        detail.push(self.floats.into());
        if let Some(witness) = self.witness {
            detail.extend(witness.sequence.to_be_bytes());
            detail.extend(witness.time_ns.to_be_bytes());
        }
        detail
    }

    pub fn was_born_with(&self, state: &State) -> bool {
        self.identity.is_empty() || self.identity == state.created_ns.to_be_bytes()
    }

    /// Why it can't go on in this stream, expiry aside. `found` is the message that now has the
    /// witness's sequence, if there is one and it was asked for.
    pub fn judge(&self, state: &State, found: Option<Stamp>) -> Option<Halt> {
        let is_confirmed = self.witness.is_some() && found.or(state.last) == self.witness;
        if !is_confirmed && !self.was_born_with(state) {
            let created = Timestamp::from_nanosecond(state.created_ns.into()).unwrap_or_default();
            return Some(Halt::Replaced(format!("the stream of that name dates from {created}")));
        }
        match found {
            Some(Stamp { sequence, .. }) if !is_confirmed && sequence < self.next => {
                Some(Halt::Diverged(format!("another message now has the sequence {sequence}")))
            }
            _ => (self.next > state.end).then_some(Halt::BeyondEnd),
        }
    }

    /// Moves over `messages`, and then up to `clear_to`. The caller has seen that the stream held
    /// nothing wanted in between, and has [judged](Self::judge) `after`, which it asked for last.
    ///
    /// A hole inside the stream is a deletion or another subject. One that reaches below the
    /// stream's first sequence may have held anything, so it is an expiry.
    pub fn advance(
        &mut self,
        messages: &[Message],
        clear_to: u64,
        filters: &[String],
        before: &State,
        after: &State,
    ) -> ReadOutcome {
        self.identity = after.created_ns.to_be_bytes().into();
        let (mut step, floated) = (ReadOutcome::default(), self.floats);
        if floated {
            let to = messages.first().map_or(clear_to.max(after.first), |m| m.stamp.sequence);
            self.pass(to, after, true);
            if messages.is_empty() && self.next < before.end {
                return step;
            }
            self.floats = false;
            step.pin = Some(self.checkpoint());
        }
        let mut is_whole = true;
        for message in messages {
            is_whole = self.pass(message.stamp.sequence, after, floated);
            if !is_whole {
                break;
            }
            (self.next, self.witness) = (message.stamp.sequence + 1, Some(message.stamp));
            if subject::passes(filters, &message.subject) {
                step.chunk.detail(&self.detail());
                push(&mut step.chunk, message);
            }
        }
        if is_whole && clear_to > self.next && self.pass(clear_to, after, floated) {
            self.witness = before.last.filter(|_| clear_to == before.end).or(self.witness);
        }
        step.has_floated = std::mem::take(&mut self.has_floated);
        step.has_expired = self.next < after.first;
        step
    }

    /// Passes the hole before `to`, unless it is an expiry.
    fn pass(&mut self, to: u64, after: &State, floats: bool) -> bool {
        if self.next < to.min(after.first) {
            if !floats {
                return false;
            }
            self.has_floated = true;
        }
        self.next = self.next.max(to);
        true
    }
}

fn push(chunk: &mut Chunk, message: &Message) {
    let Stamp { sequence, time_ns } = message.stamp;
    let mut record = chunk
        .push(Position::Offset(sequence), Position::Offset(sequence + 1), Some(&message.payload))
        .key(message.subject.as_bytes())
        .timestamp_ms(time_ns.div_euclid(1_000_000));
    for (name, value) in &message.headers {
        record = record.header(name, Some(value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { sequence, time_ns: sequence as i64 * 10 }
    }

    fn state(first: u64, end: u64) -> State {
        State { created_ns: 7, first, end, last: Some(stamp(end - 1)), ..State::default() }
    }

    fn advance(
        cursor: &mut StreamCursor,
        sequences: &[u64],
        clear_to: u64,
        first: u64,
    ) -> ReadOutcome {
        let message = |sequence: &u64| Message { stamp: stamp(*sequence), ..Message::default() };
        let messages = Vec::from_iter(sequences.iter().map(message));
        cursor.advance(&messages, clear_to, &[], &state(1, 20), &state(first, 20))
    }

    #[test]
    fn a_hole_is_an_expiry_only_if_it_reaches_below_the_first_sequence() {
        for (sequences, clear_to, first, expected) in [
            (&[5, 8][..], 20, 6, (2, 20, false)),
            (&[5, 8], 20, 7, (1, 6, true)),
            (&[5, 6, 7], 0, 8, (3, 8, false)),
            (&[5, 6, 7], 0, 9, (3, 8, true)),
            (&[], 20, 5, (0, 20, false)),
            (&[], 20, 6, (0, 5, true)),
        ] {
            let mut cursor = StreamCursor::at(5, &state(1, 20));
            let step = advance(&mut cursor, sequences, clear_to, first);
            assert_eq!((step.chunk.len(), cursor.next, step.has_expired), expected);
        }
    }

    #[test]
    fn the_earliest_floats_until_its_first_message_and_no_longer() {
        let mut cursor =
            StreamCursor::resume(&StreamCursor::earliest(&state(1, 20)).checkpoint()).unwrap();
        assert!(advance(&mut cursor, &[], 3, 4).pin.is_none());
        let step = advance(&mut cursor, &[6, 7], 0, 7);
        let pin = StreamCursor::resume(&step.pin.unwrap()).unwrap();
        assert_eq!((pin.next, pin.floats), (6, false));
        assert!(step.has_floated && !step.has_expired);
        assert!(advance(&mut cursor, &[10], 0, 10).has_expired);
        assert!(!StreamCursor::earliest(&state(20, 20)).floats);
    }

    #[test]
    fn the_witness_overrules_the_creation_time_either_way() {
        let cursor =
            StreamCursor::resume(&StreamCursor::at(10, &state(1, 10)).checkpoint()).unwrap();
        let (same, other) = (Some(stamp(9)), Some(Stamp { sequence: 9, time_ns: 1 }));
        let moved = |first, end| State { created_ns: 8, ..state(first, end) };
        assert_eq!(cursor.judge(&moved(1, 20), same), None);
        assert_eq!(cursor.judge(&moved(10, 10), None), None);
        assert!(matches!(cursor.judge(&moved(1, 20), other), Some(Halt::Replaced(_))));
        assert!(matches!(cursor.judge(&moved(1, 5), None), Some(Halt::Replaced(_))));
        assert!(matches!(cursor.judge(&state(1, 20), other), Some(Halt::Diverged(_))));
        assert_eq!(cursor.judge(&state(1, 5), None), Some(Halt::BeyondEnd));
        assert_eq!(cursor.judge(&state(10, 20), None), None);
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stored = StreamCursor::earliest(&state(1, 3)).checkpoint();
        assert_eq!(stored.identity(), 7u64.to_be_bytes());
        assert_eq!(stored.detail(), [&[1], &2u64.to_be_bytes()[..], &20u64.to_be_bytes()].concat());
    }
}
