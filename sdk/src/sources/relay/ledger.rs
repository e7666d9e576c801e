//! The messages that a server has delivered and the store has yet to commit. No I/O.
//!
//! Each has a number, which is its position. It keeps that number for as long as a commit could
//! name it, so a checkpoint never covers a message that the application did not ack.

use std::collections::VecDeque;

use crate::source::Chunk;
use crate::{Checkpoint, Position};

/// The server is asked for nothing more once this many messages, or `MOST_BYTES`, are held.
const MOST_MESSAGES: usize = 10_000;
const MOST_BYTES: usize = 64 << 20;
const CHUNK_BYTES: usize = 1 << 20;

/// A message, with what it takes to ack it.
pub(in crate::sources) trait Message {
    /// What it costs to hold.
    fn bytes(&self) -> usize;
    /// Adds it as one record.
    fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position);
}

pub(super) struct Ledger<M> {
    held: VecDeque<M>,
    bytes: usize,
    /// The number of the first held message.
    first: u64,
    /// How many of the held messages are before the current feed's position.
    sent: usize,
    /// The split's count of resets when the messages were numbered. A checkpoint with another count
    /// is of another numbering.
    resets: u64,
}

fn count(checkpoint: &Checkpoint) -> u64 {
    checkpoint.position().offset().unwrap_or(0)
}

impl<M: Message> Ledger<M> {
    pub fn new() -> Self {
        Self { held: VecDeque::new(), bytes: 0, first: 0, sent: 0, resets: 0 }
    }

    pub fn push(&mut self, message: M) {
        self.bytes += message.bytes();
        self.held.push_back(message);
    }

    pub fn held(&self) -> impl ExactSizeIterator<Item = &M> {
        self.held.iter()
    }

    pub fn is_full(&self) -> bool {
        self.held.len() >= MOST_MESSAGES || self.bytes >= MOST_BYTES
    }

    pub fn has_unsent(&self) -> bool {
        self.sent < self.held.len()
    }

    /// What is sent next.
    pub fn next(&self) -> Position {
        Position::Offset(self.first.saturating_add(self.sent as u64))
    }

    /// How many held messages are before a checkpoint, unless it is not one of this numbering.
    fn before(&self, checkpoint: &Checkpoint) -> Option<usize> {
        let before = usize::try_from(count(checkpoint).checked_sub(self.first)?).ok()?;
        (checkpoint.resets() == self.resets && before <= self.sent).then_some(before)
    }

    /// Goes back to a feed's start. If that is outside the current numbering, the held messages are
    /// numbered anew from it.
    pub fn rewind(&mut self, start: &Checkpoint) {
        match self.before(start) {
            Some(before) => self.sent = before,
            None => (self.first, self.sent, self.resets) = (count(start), 0, start.resets()),
        }
    }

    /// Gives up the messages that a durable checkpoint covers, oldest first.
    pub fn settle(&mut self, durable: &Checkpoint) -> Vec<M> {
        let settled = Vec::from_iter(self.held.drain(..self.before(durable).unwrap_or(0)));
        self.bytes -= settled.iter().map(M::bytes).sum::<usize>();
        self.first += settled.len() as u64;
        self.sent -= settled.len();
        settled
    }

    /// The next records to send.
    pub fn chunk(&mut self) -> Chunk {
        let mut chunk = Chunk::new();
        while self.has_unsent() && chunk.len_bytes() < CHUNK_BYTES {
            let position = self.next();
            self.sent += 1;
            self.held[self.sent - 1].push_to(&mut chunk, position, self.next());
        }
        chunk
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Message for usize {
        fn bytes(&self) -> usize {
            *self
        }

        fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position) {
            chunk.push(position, next, None);
        }
    }

    fn at(count: u64) -> Checkpoint {
        Position::Offset(count).into()
    }

    /// A ledger that holds the messages 1 to 4, sent at the positions 10 to 13.
    fn ledger() -> Ledger<usize> {
        let mut ledger = Ledger::new();
        ledger.rewind(&at(10));
        (1..=4).for_each(|message| ledger.push(message));
        assert_eq!(ledger.chunk().len(), 4);
        ledger
    }

    #[test]
    fn a_nack_sends_the_rest_again_under_the_same_numbers() {
        let mut ledger = ledger();
        assert_eq!(ledger.settle(&at(11)), [1]);
        ledger.rewind(&at(11));
        assert_eq!((ledger.chunk().len(), ledger.next()), (3, Position::Offset(14)));
        assert_eq!(ledger.settle(&at(14)), [2, 3, 4]);
    }

    #[test]
    fn a_checkpoint_of_another_numbering_settles_nothing() {
        for other in [at(7), at(15), at(12).with_resets(1)] {
            let mut ledger = ledger();
            ledger.push(5);
            assert!(ledger.settle(&other).is_empty(), "{other:?}");
            ledger.rewind(&other);
            assert!(ledger.settle(&other).is_empty(), "{other:?}");
            assert_eq!(ledger.chunk().len(), 5);
            assert_eq!(ledger.settle(&other.moved_to(Position::Offset(count(&other) + 1))), [1]);
        }
    }

    #[test]
    fn bytes_fill_it_until_they_are_settled() {
        let mut ledger = ledger();
        ledger.push(MOST_BYTES);
        ledger.chunk();
        assert!(ledger.is_full());
        ledger.settle(&at(15));
        assert!(!ledger.is_full());
    }
}
