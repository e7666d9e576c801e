//! From a stream's messages to events and their places. No I/O.
//!
//! It holds no rows, so a transaction may be of any size.

use std::collections::HashMap;
use std::sync::Arc;

use super::event::{Event, Op, Origin, PLAIN_TYPES, Row, Table, Value};
use super::failure::garbled;
use super::pgoutput::Message;
use super::place::{ChangePlace, Proof, lsn_text};
use crate::Result;

#[derive(Debug)]
pub(super) struct Change {
    pub at: ChangePlace,
    pub next: ChangePlace,
    pub event: Event,
}

pub(super) struct Decoder {
    next: ChangePlace,
    /// Transactions that commit here or later are left alone.
    until: u64,
    proof: Proof,
    check: Check,
    /// The transaction that is being sent, and its next row.
    open: Option<(Origin, ChangePlace)>,
    tables: HashMap<u32, Arc<Table>>,
    /// The base type of each domain whose values are not strings.
    domains: HashMap<u32, u32>,
}

/// How far the log before the checkpoint has been checked against the checkpoint's `Proof`.
#[derive(Clone, Copy, PartialEq)]
enum Check {
    AwaitsLast,
    AwaitsPlace,
    Passed,
    /// The log differs from the proof at this LSN.
    Failed(u64),
}

impl Decoder {
    /// The stream starts at the later of the proof's LSN and the slot's, which is `confirmed`.
    pub fn new(next: ChangePlace, until: u64, proof: Proof, confirmed: u64) -> Self {
        let check = match proof.last {
            Some(_) if proof.after >= confirmed => Check::AwaitsLast,
            _ if proof.after.max(confirmed) < next.lsn => Check::AwaitsPlace,
            _ => Check::Passed,
        };
        let (open, tables, domains) = Default::default();
        Self { next, until, proof, check, open, tables, domains }
    }

    /// What to read after all the messages taken so far.
    pub fn next(&self) -> ChangePlace {
        self.next
    }

    /// The proof for [`next`](Self::next).
    pub fn proof(&self) -> Proof {
        self.proof
    }

    pub fn is_proven(&self) -> bool {
        self.check == Check::Passed
    }

    pub fn divergence(&self) -> Option<String> {
        let Check::Failed(lsn) = self.check else { return None };
        Some(format!(
            "at {} it has other transactions than were read, as when a server is put back to an earlier state",
            lsn_text(lsn)
        ))
    }

    pub fn is_done(&self) -> bool {
        self.is_proven() && self.next.lsn >= self.until
    }

    /// Adds the message's changes to `changes`, less those that were read before.
    pub fn take(&mut self, message: Message, changes: &mut Vec<Change>) -> Result<()> {
        if let (Message::Row { lsn, .. } | Message::Truncate { lsn, .. }, Some((origin, _))) =
            (&message, &mut self.open)
        {
            origin.lsn = *lsn;
        }
        let events = match message {
            Message::Row { table, is_update, old, new, .. } => {
                self.row(table, is_update, old, new)?
            }
            Message::Truncate { tables, .. } => {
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
            let at = ChangePlace { part, ..row };
            let next =
                if part + 1 < count { ChangePlace { part: part + 1, ..row } } else { *place };
            if at >= self.next {
                self.next = next;
                changes.push(Change { at, next, event });
            }
        }
        Ok(())
    }

    fn note(&mut self, message: Message) {
        match message {
            Message::Keepalive { lsn, .. } if self.open.is_none() => {
                self.proof.is_idle |= lsn.min(self.until) > self.next.lsn;
                self.pass(lsn);
            }
            Message::Begin { commit_lsn: lsn, time_ms, xid } => {
                let origin = Origin { lsn, time_ms, xid: Some(xid) };
                let proof = Proof::in_transaction(lsn, &origin, self.proof.timeline);
                self.check = match self.check {
                    Check::AwaitsLast
                        if (proof.after, proof.last) == (self.proof.after, self.proof.last) =>
                    {
                        Check::AwaitsPlace
                    }
                    Check::AwaitsLast => Check::Failed(lsn.min(self.proof.after)),
                    Check::AwaitsPlace if lsn < self.next.lsn => Check::Failed(lsn),
                    check => check,
                };
                self.pass(lsn);
                if self.is_proven() && lsn < self.until {
                    self.proof = proof;
                }
                self.open = Some((origin, ChangePlace::at(lsn)));
            }
            Message::Commit { end_lsn } => {
                self.pass(end_lsn);
                self.open = None;
            }
            Message::Type { id, built_in: Some(name) } => {
                let base = PLAIN_TYPES.iter().find(|(plain, _)| *plain == name);
                self.domains.extend(base.map(|(_, base)| (id, *base)));
            }
            Message::Table { mut table, .. } => {
                for column in &mut table.columns {
                    column.type_id = *self.domains.get(&column.type_id).unwrap_or(&column.type_id);
                }
                self.tables.insert(table.id, Arc::new(table));
            }
            _ => {}
        }
    }

    /// Notes that every transaction that commits before `lsn` has been sent.
    fn pass(&mut self, lsn: u64) {
        self.check = match self.check {
            Check::AwaitsLast if lsn > self.proof.after => Check::Failed(self.proof.after),
            Check::AwaitsPlace if lsn >= self.next.lsn => Check::Passed,
            check => check,
        };
        if self.is_proven() {
            self.next = self.next.max(ChangePlace::at(lsn.min(self.until)));
        }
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
            // Take an unsent large value from the old row, unless it is NULL there. A large value
            // is never NULL: that comes from a partition that logs less than its root.
            if *new == Value::Unsent && old.text().is_some() {
                *new = old.clone();
            }
        }
        let key = |row| event.table.key(row);
        let keys =
            before.as_ref().zip(after.as_ref()).and_then(|(old, new)| key(old).zip(key(new)));
        Ok(match keys.filter(|(old, new)| old != new) {
            None => vec![Event { before, after, ..event }],
            // An update of the key becomes a delete and a create, so that every record is about one
            // key.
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
        let columns = vec![Column { name: "id".into(), type_id: 23 }];
        let table = Table { id: 1, schema: "s".into(), name: "t".into(), columns, key: vec![0] };
        vec![
            Message::Keepalive { lsn: 5, wants_reply: false },
            begin(10),
            Message::Table { table, marks_key: true },
            Message::Row { lsn: 0, table: 1, is_update: false, old: None, new: row("1") },
            Message::Keepalive { lsn: 99, wants_reply: false },
            Message::Row { lsn: 0, table: 1, is_update: true, old: row("1"), new: row("2") },
            Message::Commit { end_lsn: 20 },
            // One transaction's end may be the next one's commit.
            begin(20),
            Message::Truncate { lsn: 0, tables: vec![1, 1] },
            Message::Commit { end_lsn: 30 },
            Message::Keepalive { lsn: 40, wants_reply: false },
        ]
    }

    fn read(from: ChangePlace, until: u64) -> (Vec<(Op, ChangePlace, ChangePlace)>, ChangePlace) {
        let (mut decoder, mut changes) =
            (Decoder::new(from, until, Proof::from(from, 1), 0), Vec::new());
        for message in messages() {
            if !decoder.is_done() {
                decoder.take(message, &mut changes).unwrap();
            }
        }
        (changes.iter().map(|c| (c.event.op, c.at, c.next)).collect(), decoder.next())
    }

    #[test]
    fn a_start_at_any_change_gives_it_and_the_rest() {
        let (all, end) = read(ChangePlace::default(), u64::MAX);
        let ops = Vec::from_iter(all.iter().map(|change| change.0));
        assert_eq!(ops, [Op::Create, Op::Delete, Op::Create, Op::Truncate, Op::Truncate]);
        assert_eq!(end, ChangePlace::at(40));
        for (index, (_, at, next)) in all.iter().enumerate() {
            assert_eq!(read(*at, u64::MAX).0, all[index..]);
            assert_eq!(read(*next, u64::MAX).0, all[index + 1..]);
        }
    }

    #[test]
    fn it_stops_exactly_at_its_end_and_between_transactions() {
        for (until, count) in [(10, 0), (11, 3), (20, 3), (21, 5), (35, 5)] {
            let (changes, next) = read(ChangePlace::default(), until);
            assert_eq!((changes.len(), next), (count, ChangePlace::at(until)));
        }
    }

    #[test]
    fn a_log_must_have_the_last_transaction_and_no_other_before_the_checkpoint() {
        for (after, last, place, is_same) in [
            (20, Some((1, 0)), 35, true),
            (20, Some((1, 0)), 20, true),
            (20, Some((2, 0)), 35, false),
            (20, Some((1, 7)), 35, false),
            (10, Some((1, 0)), 35, false),
            (32, Some((1, 0)), 35, false),
            (15, None, 20, true),
            (15, None, 21, false),
        ] {
            let proof = Proof { timeline: 1, after, last, is_idle: false, trusts_run: None };
            let mut decoder = Decoder::new(ChangePlace::at(place), u64::MAX, proof, 0);
            let sent = messages().into_iter().filter(|message| match message {
                Message::Begin { commit_lsn: lsn, .. } => *lsn >= after,
                Message::Commit { end_lsn } => *end_lsn - 10 >= after,
                other => matches!(other, Message::Keepalive { lsn: 5 | 40, .. }),
            });
            sent.for_each(|message| decoder.take(message, &mut Vec::new()).unwrap());
            assert_eq!(
                (decoder.is_proven(), decoder.divergence().is_none()),
                (is_same, is_same),
                "{proof:?}"
            );
        }
    }

    #[test]
    fn a_row_of_an_unknown_table_is_an_error() {
        let row =
            Message::Row { lsn: 0, table: 1, is_update: false, old: None, new: Some(Vec::new()) };
        assert!(
            Decoder::new(ChangePlace::default(), 9, Proof::from(ChangePlace::default(), 1), 0)
                .take(row, &mut Vec::new())
                .is_err()
        );
    }
}
