//! What a polling function returns.

use crate::sources::NewRecord;

/// The records of one poll, in order, and where the next poll starts. The cursor is a `u64` for
/// [`Polling::offsets`](super::Polling::offsets) and a `String` for
/// [`Polling::tokens`](super::Polling::tokens), which have examples.
#[derive(Clone, Debug, Default)]
pub struct Page<Cursor> {
    pub(super) records: Vec<NewRecord>,
    /// One for each record, where they have offsets.
    pub(super) offsets: Vec<u64>,
    pub(super) next: Option<Cursor>,
    pub(super) is_last: bool,
}

impl<Cursor> Page<Cursor> {
    /// No records, and a cursor that stays where it is.
    pub fn new() -> Self {
        Self { records: Vec::new(), offsets: Vec::new(), next: None, is_last: false }
    }

    /// Says that there may be more at this cursor, so the next poll follows at once. The cursor
    /// moves even if the page has no records, as when a filter let none through.
    pub fn more_at(&mut self, cursor: Cursor) {
        (self.next, self.is_last) = (Some(cursor), false);
    }

    /// Says that there is no more for now, and that new records will be at this cursor. Use it for
    /// an API that always gives a new token, and to end a bounded run on a table that never rests.
    pub fn caught_up_at(&mut self, cursor: Cursor) {
        (self.next, self.is_last) = (Some(cursor), true);
    }
}

impl Page<u64> {
    /// Adds a record with its offset. Offsets rise, and may leave numbers out.
    pub fn push_at(&mut self, offset: u64, record: impl Into<NewRecord>) {
        self.offsets.push(offset);
        self.records.push(record.into());
    }
}

impl Page<String> {
    /// Adds a record.
    pub fn push(&mut self, record: impl Into<NewRecord>) {
        self.records.push(record.into());
    }
}
