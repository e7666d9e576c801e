//! Whether an entry is the next one. No I/O.
//!
//! A broker passes over trimmed entries in silence, and an id does not show what came just before
//! it: ledger ids have holes, and so do entry ids where there are transactions. So a subscription
//! begins with the entry of the checkpoint itself, which proves that nothing after it is trimmed.

use super::entry::{Entry, EntryId, MessagePlace};

pub(super) struct TopicCursor {
    /// `None` at the beginning, where any entry is the next.
    place: Option<MessagePlace>,
    footing: Footing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Footing {
    /// The subscription has yet to deliver the entry that the position is in.
    Unproven,
    Following,
    /// The broker had nothing more and was free to send, so the first entry that it sends is the
    /// next.
    Waiting,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum EntryVerdict {
    /// It is the next entry, and its first `passed` messages were read already.
    Next { passed: u32 },
    /// It comes after a hole, and is the next unless the broker has moved the subscription.
    AfterHole,
    /// The subscription did not begin with the entry that the position is in.
    Missing,
    /// It has the id of the position's entry, but is another entry.
    Changed,
    /// It is before the position.
    Behind,
}

impl TopicCursor {
    /// For a new subscription at `place`.
    pub fn new(place: Option<MessagePlace>) -> Self {
        Self { place, footing: Footing::Unproven }
    }

    pub fn place(&self) -> Option<MessagePlace> {
        self.place
    }

    pub fn judge(&self, entry: &Entry) -> EntryVerdict {
        let Some(place) = self.place else { return EntryVerdict::Next { passed: 0 } };
        if entry.id < place.id {
            return EntryVerdict::Behind;
        }
        if entry.id == place.id {
            return match place.stamp.is_none_or(|stamp| stamp == entry.stamp()) {
                true => EntryVerdict::Next { passed: place.passed },
                false => EntryVerdict::Changed,
            };
        }
        let adjoins = entry.id == EntryId { entry: place.id.entry + 1, ..place.id };
        match self.footing {
            Footing::Unproven => EntryVerdict::Missing,
            Footing::Following if !adjoins => EntryVerdict::AfterHole,
            Footing::Following | Footing::Waiting => EntryVerdict::Next { passed: 0 },
        }
    }

    pub fn pass(&mut self, entry: &Entry) {
        *self = Self { place: Some(MessagePlace::after(entry)), footing: Footing::Following };
    }

    /// Takes note that the partition ended at `last` while the broker was free to send.
    pub fn saw_end(&mut self, last: EntryId) {
        if self.place.is_some_and(|place| place.id == last && place.ends_its_entry()) {
            self.footing = Footing::Waiting;
        }
    }

    /// Whether the next entry to come is right, whatever it is.
    pub fn is_waiting(&self) -> bool {
        self.place.is_none() || self.footing == Footing::Waiting
    }
}

#[cfg(test)]
mod tests {
    use super::EntryVerdict::*;
    use super::*;

    const NEXT: EntryVerdict = Next { passed: 0 };

    fn verdicts(cursor: &TopicCursor) -> [EntryVerdict; 5] {
        [(5, 1), (5, 2), (5, 3), (5, 4), (9, 0)]
            .map(|(ledger, entry)| cursor.judge(&Entry::sample(ledger, entry, 4)))
    }

    fn inside_a_batch() -> TopicCursor {
        TopicCursor::new(Some(MessagePlace {
            passed: 1,
            ..MessagePlace::after(&Entry::sample(5, 2, 4))
        }))
    }

    #[test]
    fn a_subscription_must_begin_with_the_entry_of_the_checkpoint() {
        let cursor = inside_a_batch();
        assert_eq!(verdicts(&cursor), [Behind, Next { passed: 1 }, Missing, Missing, Missing]);
        assert_eq!(cursor.judge(&Entry::sample(5, 2, 3)), Changed);
        assert_eq!(verdicts(&TopicCursor::new(None)), [NEXT; 5]);
    }

    #[test]
    fn a_hole_is_trusted_only_right_after_the_end() {
        let (mut cursor, entry) = (inside_a_batch(), Entry::sample(5, 2, 4));
        cursor.saw_end(entry.id);
        assert!(!cursor.is_waiting());
        cursor.pass(&entry);
        cursor.saw_end(EntryId { ledger: 5, entry: 3 });
        assert_eq!(verdicts(&cursor), [Behind, Next { passed: 4 }, NEXT, AfterHole, AfterHole]);
        cursor.saw_end(entry.id);
        assert_eq!(verdicts(&cursor), [Behind, Next { passed: 4 }, NEXT, NEXT, NEXT]);
        cursor.pass(&Entry::sample(9, 0, 1));
        assert_eq!(cursor.judge(&Entry::sample(10, 0, 1)), AfterHole);
    }
}
