//! The messages of a replication stream, in version 1 of `pgoutput`. No I/O.
//!
//! In that version the server sends only committed transactions, whole and in commit order.

use bytes::{Buf, Bytes};

use super::event::{Column, Row, Table, Value};
use super::failure::garbled;
use crate::Result;

/// The server counts microseconds from the year 2000.
pub(super) const EPOCH_MS: i64 = 946_684_800_000;

/// What is left of a message's body.
pub(super) struct Fields(Bytes);

impl Fields {
    pub fn new(body: Bytes) -> Self {
        Self(body)
    }

    pub fn rest(&self) -> &[u8] {
        &self.0
    }

    pub fn u8(&mut self) -> Result<u8> {
        self.0.try_get_u8().map_err(|_| garbled())
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.0.try_get_u16().map_err(|_| garbled())
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.0.try_get_u32().map_err(|_| garbled())
    }

    fn u64(&mut self) -> Result<u64> {
        self.0.try_get_u64().map_err(|_| garbled())
    }

    fn take(&mut self, count: usize) -> Result<Bytes> {
        (count <= self.0.len()).then(|| self.0.split_to(count)).ok_or_else(garbled)
    }

    pub fn until_nul(&mut self) -> Result<Bytes> {
        let bytes = self.take(self.0.iter().position(|byte| *byte == 0).ok_or_else(garbled)?)?;
        self.u8().map(|_| bytes)
    }

    fn name(&mut self) -> Result<String> {
        text(&self.until_nul()?)
    }

    /// A length, or -1 for NULL, and that much text.
    pub fn value(&mut self) -> Result<Value> {
        match self.u32()? {
            u32::MAX => Ok(Value::Null),
            length => text(&self.take(length as usize)?).map(Value::Text),
        }
    }

    fn tuple(&mut self) -> Result<Row> {
        let count = self.u16()?;
        let value = |_| match self.u8()? {
            b'n' => Ok(Value::Null),
            b'u' => Ok(Value::Unsent),
            b't' => self.value(),
            _ => Err(garbled()),
        };
        (0..count).map(value).collect()
    }

    /// The old row and the new one, of which at least one is there.
    fn rows(&mut self) -> Result<(Option<Row>, Option<Row>)> {
        let (mut old, mut new) = (None, None);
        while !self.0.is_empty() {
            match (self.u8()?, self.tuple()?) {
                (b'N', row) => new = Some(row),
                (b'O', row) => old = Some(row),
                // The old row has only the replica identity's columns, which are never NULL. So a
                // NULL here is a column that was not sent.
                (b'K', row) => {
                    let known = |value| if value == Value::Null { Value::Unsent } else { value };
                    old = Some(row.into_iter().map(known).collect());
                }
                _ => return Err(garbled()),
            }
        }
        if old.is_none() && new.is_none() { Err(garbled()) } else { Ok((old, new)) }
    }

    fn relation(&mut self) -> Result<Message> {
        let (id, schema, name) = (self.u32()?, self.name()?, self.name()?);
        let marks_key = matches!(self.u8()?, b'd' | b'i');
        let count = self.u16()?;
        let mut key = Vec::new();
        let column = |index| {
            let (flags, name, type_id, _) = (self.u8()?, self.name()?, self.u32()?, self.u32()?);
            key.extend((flags & 1 != 0).then_some(usize::from(index)));
            Ok(Column { name, type_id })
        };
        let columns = (0..count).map(column).collect::<Result<_>>()?;
        Ok(Message::Table { table: Table { id, schema, name, columns, key }, marks_key })
    }
}

fn text(bytes: &[u8]) -> Result<String> {
    str::from_utf8(bytes).map(Into::into).map_err(|_| garbled())
}

#[derive(Debug)]
pub(super) enum Message {
    /// Every transaction that committed before `lsn` has been sent, unless one is being sent.
    Keepalive {
        lsn: u64,
        wants_reply: bool,
    },
    Begin {
        commit_lsn: u64,
        time_ms: i64,
        xid: u32,
    },
    Commit {
        end_lsn: u64,
    },
    /// A table's description. `marks_key` says that the marked columns are its key. Otherwise all
    /// columns or none are marked, whatever the primary key.
    Table {
        table: Table,
        marks_key: bool,
    },
    Row {
        lsn: u64,
        table: u32,
        is_update: bool,
        old: Option<Row>,
        new: Option<Row>,
    },
    Truncate {
        lsn: u64,
        tables: Vec<u32>,
    },
    /// A type that is not built in. For a domain over a built-in type, `built_in` names that type.
    Type {
        id: u32,
        built_in: Option<String>,
    },
    /// A message that leftoff ignores: the name of a replication origin.
    Other,
}

impl Message {
    /// Reads the body of a `CopyData`.
    pub fn parse(mut fields: Fields) -> Result<Self> {
        let lsn = match fields.u8()? {
            b'k' => {
                let (lsn, _time, reply) = (fields.u64()?, fields.u64()?, fields.u8()?);
                return Ok(Self::Keepalive { lsn, wants_reply: reply != 0 });
            }
            // The record's own LSN, which may repeat and go back. The 16 bytes skipped are a second
            // copy of it and the time of sending.
            b'w' => (fields.u64()?, fields.take(16)?).0,
            _ => return Err(garbled()),
        };
        Ok(match fields.u8()? {
            b'B' => {
                let (commit_lsn, time, xid) = (fields.u64()?, fields.u64()?, fields.u32()?);
                Self::Begin { commit_lsn, time_ms: time as i64 / 1000 + EPOCH_MS, xid }
            }
            b'C' => Self::Commit { end_lsn: fields.take(9).and_then(|_| fields.u64())? },
            b'R' => fields.relation()?,
            tag @ (b'I' | b'U' | b'D') => {
                let (table, (old, new)) = (fields.u32()?, fields.rows()?);
                Self::Row { lsn, table, is_update: tag == b'U', old, new }
            }
            b'T' => {
                let (count, _options) = (fields.u32()?, fields.u8()?);
                Self::Truncate {
                    lsn,
                    tables: (0..count).map(|_| fields.u32()).collect::<Result<_>>()?,
                }
            }
            b'Y' => {
                let (id, schema, name) = (fields.u32()?, fields.name()?, fields.name()?);
                Self::Type { id, built_in: schema.is_empty().then_some(name) }
            }
            b'O' => Self::Other,
            _ => return Err(garbled()),
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn parse(body: &[u8]) -> Result<Message> {
        Message::parse(Fields::new([b"w", &[0; 24][..], body].concat().into()))
    }

    #[test]
    fn an_insert_that_is_cut_anywhere_is_an_error() {
        let insert = b"I\0\0\0\x07N\0\x03t\0\0\0\x02hinu";
        let Ok(Message::Row { table: 7, new: Some(row), .. }) = parse(insert) else { panic!() };
        assert_eq!(row, [Value::Text("hi".into()), Value::Null, Value::Unsent]);
        assert!((0..insert.len()).all(|length| parse(&insert[..length]).is_err()));
    }

    proptest! {
        #[test]
        fn no_bytes_cause_a_panic(body in "[BCRIUDTY][\\x00-\\x02\\x7fNOKtnu]{0,40}") {
            let _ = parse(body.as_bytes());
        }
    }
}
