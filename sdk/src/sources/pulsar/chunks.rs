//! Joining the chunks of large messages. No I/O.
//!
//! Chunks of several messages, and whole messages, may come in any mix. A joined message has the
//! place of its last chunk. What is kept depends on the entries alone, so reading again from the
//! [oldest unfinished](Joiner::oldest) chunk rebuilds it.

use std::collections::BTreeMap;

use super::entry::{Entry, EntryId};
use super::wire::MOST_ENTRY_BYTES;

/// A producer that has left a message unfinished for this long is taken to have died.
const ABANDONED_AFTER_MS: u64 = 3_600_000;
const MOST_UNFINISHED: usize = 1000;
const MOST_UNFINISHED_BYTES: usize = 2 * MOST_ENTRY_BYTES;

#[derive(Default)]
pub(super) struct Joiner {
    /// The unfinished messages, by the id of their first chunk.
    unfinished: BTreeMap<EntryId, Unfinished>,
    /// The uuid of the last message that was joined, whose chunks a producer may send again.
    finished: Vec<u8>,
}

struct Unfinished {
    uuid: Vec<u8>,
    published_ms: u64,
    chunks: i32,
    data: Vec<u8>,
}

pub(super) enum Joined {
    /// The entry was not a chunk, or was the last chunk, and now holds the whole message.
    Whole,
    NotYet,
    /// The entry is a message's last chunk, and earlier chunks are missing.
    Incomplete,
    TooLarge,
}

impl Joiner {
    pub fn oldest(&self) -> Option<EntryId> {
        self.unfinished.keys().next().copied()
    }

    pub fn take(&mut self, Entry { id, metadata, data }: &mut Entry) -> Joined {
        let is_abandoned = |it: &Unfinished| {
            it.published_ms.saturating_add(ABANDONED_AFTER_MS) < metadata.publish_time
        };
        let bytes =
            |all: &BTreeMap<_, Unfinished>| all.values().map(|it| it.data.len()).sum::<usize>();
        while self.unfinished.values().next().is_some_and(is_abandoned)
            || self.unfinished.len() > MOST_UNFINISHED
            || bytes(&self.unfinished) > MOST_UNFINISHED_BYTES
        {
            self.unfinished.pop_first();
        }
        if metadata.chunk_count <= 1 {
            return Joined::Whole;
        }
        let found = self.unfinished.iter().find(|(_, it)| it.uuid == metadata.uuid);
        let first = match found.map(|(first, _)| *first) {
            None if metadata.chunk_id == 0 => {
                if metadata.size_of_all_chunks as usize > MOST_ENTRY_BYTES {
                    return Joined::TooLarge;
                }
                let (uuid, published_ms) = (metadata.uuid.clone(), metadata.publish_time);
                self.unfinished
                    .insert(*id, Unfinished { uuid, published_ms, chunks: 0, data: Vec::new() });
                *id
            }
            first => first.unwrap_or(*id),
        };
        let next = self.unfinished.get_mut(&first).filter(|it| it.chunks == metadata.chunk_id);
        let is_joined = next.is_some_and(|it| {
            it.chunks += 1;
            it.data.append(data);
            true
        });
        if metadata.chunk_id < metadata.chunk_count - 1 {
            return Joined::NotYet;
        }
        let was_finished =
            std::mem::replace(&mut self.finished, metadata.uuid.clone()) == metadata.uuid;
        match self.unfinished.remove(&first) {
            Some(message) if is_joined => {
                *data = message.data;
                Joined::Whole
            }
            None if was_finished => Joined::NotYet,
            _ => Joined::Incomplete,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chunks_that_are_mixed_repeated_or_missing_give_each_whole_message_once() {
        let mut joiner = Joiner::default();
        let chunks = [
            ("a", 0),
            ("b", 0),
            ("a", 1),
            ("a", 0),
            ("a", 1),
            ("a", 2),
            ("a", 2),
            ("c", 1),
            ("c", 2),
            ("b", 1),
            ("b", 2),
        ];
        let outcome = |(number, (uuid, chunk_id)): (u64, (&str, i32))| {
            let mut entry = Entry::sample(1, number, 1);
            (entry.metadata.uuid, entry.metadata.chunk_id, entry.metadata.chunk_count) =
                (uuid.into(), chunk_id, 3);
            entry.data = format!("{uuid}{chunk_id}").into();
            let said = match joiner.take(&mut entry) {
                Joined::Whole => String::from_utf8(entry.data).unwrap(),
                Joined::NotYet => return None,
                _ => "incomplete".into(),
            };
            Some((said, joiner.oldest().map(|id| id.entry)))
        };
        let outcomes = Vec::from_iter((0..).zip(chunks).filter_map(outcome));
        assert_eq!(
            outcomes,
            [("a0a1a2".into(), Some(1)), ("incomplete".into(), Some(1)), ("b0b1b2".into(), None)]
        );
    }
}
