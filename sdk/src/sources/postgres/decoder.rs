//! From a stream's messages to events and their places. No I/O.
//!
//! It holds no rows, so a transaction may be of any size.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::{Event, Op, Origin, Row, Table, Value};
use super::failure::garbled;
use super::pgoutput::Message;
use super::place::Place;
use crate::Result;

#[derive(Debug)]
pub(super) struct Change {
    pub at: Place,
    pub next: Place,
    pub event: Event,
}

pub(super) struct Decoder {
    next: Place,
    /// Transactions that commit here or later are left alone.
    until: u64,
    /// The transaction that is being sent, and its next row.
    open: Option<(Origin, Place)>,
    tables: HashMap<u32, Arc<Table>>,
}

impl Decoder {
    pub fn new(next: Place, until: u64) -> Self {
        Self { next, until, open: None, tables: HashMap::new() }
    }

    /// What to read after all that it has taken.
    pub fn next(&self) -> Place {
        self.next
    }

    pub fn is_done(&self) -> bool {
        self.next.lsn >= self.until
    }

    /// Adds the message's changes to `changes`, less those that were read before.
    pub fn take(&mut self, message: Message, changes: &mut Vec<Change>) -> Result<()> {
        let events = match message {
            Message::Row { table, is_update, old, new } => self.row(table, is_update, old, new)?,
            Message::Truncate { tables } => {
                let truncate = |table| self.event(Op::Truncate, table);
                tables.into_iter().map(truncate).collect::<Result<_>>()?
            }
            other => {
                self.note(other);
                return Ok(());
            }
        };
        let (_, place) = self.open.as_mut().ok_or_else(garbled)?;
        let (row, count) = (std::mem::replace(place, place.next_row()), events.len() as u64);
        for (part, event) in (0..).zip(events) {
            let at = Place { part, ..row };
            let next = if part + 1 < count { Place { part: part + 1, ..row } } else { *place };
            if at >= self.next {
                self.next = next;
                changes.push(Change { at, next, event });
            }
        }
        Ok(())
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Keepalive { lsn, .. } if self.open.is_none() => self.pass(lsn),
            Message::Begin { commit_lsn: lsn, time_ms, xid } => {
                self.pass(lsn);
                self.open = Some((Origin { lsn, time_ms, xid: Some(xid) }, Place::at(lsn)));
            }
            Message::Commit { end_lsn } => {
                self.pass(end_lsn);
                self.open = None;
            }
            Message::Table { table, .. } => drop(self.tables.insert(table.id, Arc::new(table))),
            _ => {}
        }
    }

    fn pass(&mut self, lsn: u64) {
        self.next = self.next.max(Place::at(lsn.min(self.until)));
    }

    fn event(&self, op: Op, table: u32) -> Result<Event> {
        let (table, (origin, _)) = self.tables.get(&table).zip(self.open).ok_or_else(garbled)?;
        Ok(Event::new(op, table, origin))
    }

    fn row(
        &self,
        table: u32,
        is_update: bool,
        before: Option<Row>,
        mut after: Option<Row>,
    ) -> Result<Vec<Event>> {
        let op = match (is_update, &after) {
            (true, _) => Op::Update,
            (false, Some(_)) => Op::Create,
            (false, None) => Op::Delete,
        };
        let event = self.event(op, table)?;
        if before.iter().chain(&after).any(|row| row.len() != event.table.columns.len()) {
            return Err(garbled());
        }
        for (new, old) in after.iter_mut().flatten().zip(before.iter().flatten()) {
            // A large value is never NULL. A partition that logs less than its root gives one.
            if *new == Value::Unsent && old.text().is_some() {
                *new = old.clone();
            }
        }
        let key = |row| event.table.key(row);
        let keys =
            before.as_ref().zip(after.as_ref()).and_then(|(old, new)| key(old).zip(key(new)));
        Ok(match keys.filter(|(old, new)| old != new) {
            None => vec![Event { before, after, ..event }],
            // So that every record is about one key.
            Some((old, new)) => vec![
                Event { before, other_key: Some(new), ..self.event(Op::Delete, table)? },
                Event { after, other_key: Some(old), ..self.event(Op::Create, table)? },
            ],
        })
    }
}

#[cfg(test)]
mod tests {
    use super::super::event::Column;
    use super::*;

    fn messages() -> Vec<Message> {
        let row = |id: &str| Some(vec![Value::Text(id.into())]);
        let begin = |commit_lsn| Message::Begin { commit_lsn, time_ms: 0, xid: 1 };
        let columns = vec![Column { name: "id".into(), type_id: 23, is_key: true }];
        let table = Table { id: 1, schema: "s".into(), name: "t".into(), columns };
        vec![
            Message::Keepalive { lsn: 5, wants_reply: false },
            begin(10),
            Message::Table { table, marks_key: true },
            Message::Row { table: 1, is_update: false, old: None, new: row("1") },
            Message::Keepalive { lsn: 99, wants_reply: false },
            Message::Row { table: 1, is_update: true, old: row("1"), new: row("2") },
            Message::Commit { end_lsn: 20 },
            // One transaction's end may be the next one's commit.
            begin(20),
            Message::Truncate { tables: vec![1, 1] },
            Message::Commit { end_lsn: 30 },
            Message::Keepalive { lsn: 40, wants_reply: false },
        ]
    }

    fn read(from: Place, until: u64) -> (Vec<(Op, Place, Place)>, Place) {
        let (mut decoder, mut changes) = (Decoder::new(from, until), Vec::new());
        for message in messages() {
            if !decoder.is_done() {
                decoder.take(message, &mut changes).unwrap();
            }
        }
        (changes.iter().map(|c| (c.event.op, c.at, c.next)).collect(), decoder.next())
    }

    #[test]
    fn a_start_at_any_change_gives_it_and_the_rest() {
        let (all, end) = read(Place::default(), u64::MAX);
        let ops = Vec::from_iter(all.iter().map(|change| change.0));
        assert_eq!(ops, [Op::Create, Op::Delete, Op::Create, Op::Truncate, Op::Truncate]);
        assert_eq!(end, Place::at(40));
        for (index, (_, at, next)) in all.iter().enumerate() {
            assert_eq!(read(*at, u64::MAX).0, all[index..]);
            assert_eq!(read(*next, u64::MAX).0, all[index + 1..]);
        }
    }

    #[test]
    fn it_stops_exactly_at_its_end_and_between_transactions() {
        for (until, count) in [(10, 0), (11, 3), (20, 3), (21, 5), (35, 5)] {
            let (changes, next) = read(Place::default(), until);
            assert_eq!((changes.len(), next), (count, Place::at(until)));
        }
    }

    #[test]
    fn a_row_of_an_unknown_table_is_an_error() {
        let row = Message::Row { table: 1, is_update: false, old: None, new: Some(Vec::new()) };
        assert!(Decoder::new(Place::default(), 9).take(row, &mut Vec::new()).is_err());
    }
}
