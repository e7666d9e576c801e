//! Entries, and places among them. No I/O.
//!
//! A partition is a chain of ledgers, and a ledger's entries count from 0. An entry is one message
//! or a batch. Ledger ids grow, with holes, across a whole cluster.

use pulsar::proto::MessageIdData;

use super::metadata::Metadata;
use crate::{Checkpoint, Error, Position, Result, Sequence};

const EMPTIED: &[u8] = b"emptied";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId {
    pub ledger: u64,
    pub entry: u64,
}

impl EntryId {
    /// `None` for the broker's -1, which stands for no entry.
    pub fn new(ledger: u64, entry: u64) -> Option<Self> {
        (ledger.max(entry) <= i64::MAX as u64).then_some(Self { ledger, entry })
    }

    pub fn of(id: &MessageIdData) -> Option<Self> {
        Self::new(id.ledger_id, id.entry_id)
    }

    pub fn at(self, index: u32) -> Position {
        Position::At(Sequence::new(self.ledger, [self.entry, index.into()]))
    }

    pub fn after(self, index: u32) -> Position {
        Position::After(Sequence::new(self.ledger, [self.entry, index.into()]))
    }
}

impl From<EntryId> for MessageIdData {
    fn from(id: EntryId) -> Self {
        Self { ledger_id: id.ledger, entry_id: id.entry, ..Self::default() }
    }
}

pub(super) struct Entry {
    pub id: EntryId,
    pub metadata: Metadata,
    pub data: Vec<u8>,
}

impl Entry {
    /// The number of its messages.
    pub fn count(&self) -> u32 {
        self.metadata.num_messages_in_batch.unwrap_or(1).max(1).unsigned_abs()
    }

    pub fn stamp(&self) -> Stamp {
        let (published_ms, sequence) = (self.metadata.publish_time, self.metadata.sequence_id);
        Stamp { published_ms, sequence, count: self.count() }
    }

    pub fn before(&self) -> Checkpoint {
        Checkpoint::new(self.id.at(0)).with_detail(self.stamp().to_bytes())
    }

    pub fn after(&self) -> Checkpoint {
        Checkpoint::new(self.id.after(self.count() - 1)).with_detail(self.stamp().to_bytes())
    }

    /// The checkpoint's detail: the entry's stamp, and then the ledger and entry ids of the oldest
    /// chunk that is yet to be joined.
    pub fn detail(&self, unjoined: Option<EntryId>) -> Vec<u8> {
        let numbers = unjoined.into_iter().flat_map(|id| [id.ledger, id.entry]);
        self.stamp().to_bytes().into_iter().chain(numbers.flat_map(u64::to_be_bytes)).collect()
    }
}

/// What tells an entry from another with its id. It is a checkpoint's detail: these three numbers,
/// big-endian.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    published_ms: u64,
    sequence: u64,
    count: u32,
}

impl Stamp {
    pub fn to_bytes(self) -> Vec<u8> {
        let (published, sequence) = (self.published_ms.to_be_bytes(), self.sequence.to_be_bytes());
        [&published[..], &sequence, &self.count.to_be_bytes()].concat()
    }

    fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (published, rest) = bytes.split_first_chunk()?;
        let (sequence, count) = rest.split_first_chunk()?;
        Some(Self {
            published_ms: u64::from_be_bytes(*published),
            sequence: u64::from_be_bytes(*sequence),
            count: u32::from_be_bytes(*count.first_chunk()?),
        })
    }
}

/// A position, as an entry and the number of its messages that are behind us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct MessagePlace {
    pub id: EntryId,
    pub passed: u32,
    /// Absent from a position that a person gave.
    pub stamp: Option<Stamp>,
    /// The first chunk of the oldest message that is not yet joined at this position.
    pub unjoined: Option<EntryId>,
}

impl MessagePlace {
    /// `None` for the beginning.
    pub fn of(checkpoint: &Checkpoint) -> Result<Option<Self>> {
        let place = |sequence: &Sequence, past: u32| {
            let parts = sequence.parts().map(|part| part.parse::<u64>().ok());
            let [ledger, entry, index] = Option::<Vec<_>>::from_iter(parts)?.try_into().ok()?;
            let passed = u32::try_from(index).ok()?.checked_add(past)?;
            let stamp = Stamp::from_bytes(checkpoint.detail());
            let number = |at: usize| {
                Some(u64::from_be_bytes(*checkpoint.detail().get(at..)?.first_chunk()?))
            };
            let unjoined =
                number(20).zip(number(28)).and_then(|(ledger, entry)| EntryId::new(ledger, entry));
            Some(Self { id: EntryId::new(ledger, entry)?, passed, stamp, unjoined })
        };
        let place = match checkpoint.position() {
            Position::Beginning => return Ok(None),
            _ if checkpoint.detail() == EMPTIED => return Ok(None),
            Position::At(sequence) => place(sequence, 0),
            Position::After(sequence) => place(sequence, 1),
            _ => None,
        };
        place.map(Some).ok_or_else(|| {
            Error::invalid(format!("{} is not a position in Pulsar", checkpoint.position()))
                .with_hint("reset to at:LEDGER.ENTRY.INDEX or after:LEDGER.ENTRY.INDEX")
        })
    }

    /// The beginning of a partition that lost every entry after `last`. A commit can't go back to
    /// [`Position::Beginning`], and the next entry's id is not yet known.
    pub fn emptied(last: &Checkpoint) -> Checkpoint {
        last.clone().with_detail(EMPTIED)
    }

    pub fn after(entry: &Entry) -> Self {
        Self { id: entry.id, passed: entry.count(), stamp: Some(entry.stamp()), unjoined: None }
    }

    /// The last entry that reading from here does not need. Before entry 0 that wraps to -1, which
    /// the broker takes for the start of the ledger.
    pub fn last_needless_entry(&self) -> EntryId {
        let needed = self.unjoined.or((!self.ends_its_entry()).then_some(self.id));
        needed.map_or(self.id, |id| EntryId { entry: id.entry.wrapping_sub(1), ..id })
    }

    /// Whether all of its entry is known to be behind us.
    pub fn ends_its_entry(&self) -> bool {
        self.stamp.is_some_and(|stamp| self.passed >= stamp.count)
    }
}

#[cfg(test)]
impl Entry {
    pub fn sample(ledger: u64, entry: u64, count: i32) -> Self {
        let metadata = Metadata {
            publish_time: 0x0102,
            sequence_id: 3,
            num_messages_in_batch: Some(count),
            ..Default::default()
        };
        Self { id: EntryId { ledger, entry }, metadata, data: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_keeps_its_form() {
        let entry = Entry::sample(7, 12, 4);
        let after = entry.after();
        assert_eq!(after.position().to_string(), "after:7.12.3");
        assert_eq!(after.detail(), b"\0\0\0\0\0\0\x01\x02\0\0\0\0\0\0\0\x03\0\0\0\x04");
        assert_eq!(MessagePlace::of(&after).unwrap(), Some(MessagePlace::after(&entry)));
        let unjoined = EntryId::new(5, 6);
        assert_eq!(entry.detail(unjoined)[20..], *b"\0\0\0\0\0\0\0\x05\0\0\0\0\0\0\0\x06");
        assert_eq!(
            MessagePlace::of(&after.with_detail(entry.detail(unjoined))).unwrap().unwrap().unjoined,
            unjoined
        );
        assert!(!MessagePlace::of(&entry.before()).unwrap().unwrap().ends_its_entry());
    }

    #[test]
    fn a_position_of_another_shape_is_refused() {
        let too_big = ["at:9223372036854775808.0.0", "after:1.2.4294967295"];
        for text in ["7", "at:1.2", "at:1.2.3.4"].into_iter().chain(too_big) {
            assert!(MessagePlace::of(&Checkpoint::new(text.parse().unwrap())).is_err(), "{text}");
        }
    }
}
