//! Rows and changes as JSON in Debezium's shape. No I/O.
//!
//! The snapshot and the stream both give a value as the server's text and its column's type, so
//! the one function here gives it the same JSON in both.

use std::sync::Arc;

use serde::Deserialize;

use super::place::ChangePlace;
use crate::source::Chunk;

/// What stands for a large value that an update left as it was, and so the server did not send.
const UNAVAILABLE: &str = "__debezium_unavailable_value";

const BOOL: u32 = 16;
/// The built-in types whose values are not strings in JSON.
pub(super) const PLAIN_TYPES: [(&str, u32); 7] = [
    ("bool", BOOL),
    ("int8", 20),
    ("int2", 21),
    ("int4", 23),
    ("oid", 26),
    ("float4", 700),
    ("float8", 701),
];

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Value {
    Null,
    Unsent,
    Text(String),
}

impl Value {
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Null | Self::Unsent => None,
        }
    }
}

pub(super) type Row = Vec<Value>;

#[derive(Debug, Deserialize)]
pub(super) struct Column {
    pub name: String,
    /// The id of the column's type, or for a domain, of its base type.
    pub type_id: u32,
}

#[derive(Debug, Deserialize)]
pub(super) struct Table {
    pub id: u32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<Column>,
    /// The indexes of its key's columns, in the key's own order.
    #[serde(skip)]
    pub key: Vec<usize>,
}

impl Table {
    pub fn index_of(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|candidate| candidate.name == column)
    }

    /// The indexes of `columns`, or `None` if the table lacks any of them.
    pub fn indexes_of<'a>(
        &self,
        columns: impl IntoIterator<Item = &'a String>,
    ) -> Option<Vec<usize>> {
        columns.into_iter().map(|name| self.index_of(name)).collect()
    }

    /// The row's key as a JSON object, if the table has one and the row holds it.
    pub fn key(&self, row: &Row) -> Option<String> {
        let parts = || self.key.iter().filter_map(|at| self.columns.get(*at).zip(row.get(*at)));
        let is_whole = parts().next().is_some() && parts().all(|(_, value)| value.text().is_some());
        is_whole.then(|| object(parts()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Op {
    Read,
    Create,
    Update,
    Delete,
    Truncate,
}

/// The transaction that an event is from, or with no `xid` the snapshot.
#[derive(Clone, Copy, Debug)]
pub(super) struct Origin {
    /// The LSN of the change itself, or of the snapshot's view.
    pub lsn: u64,
    pub time_ms: i64,
    pub xid: Option<u32>,
}

#[derive(Debug)]
pub(super) struct Event {
    pub op: Op,
    pub table: Arc<Table>,
    pub origin: Origin,
    pub before: Option<Row>,
    pub after: Option<Row>,
    /// For either half of an update of the key, the other half's key.
    pub other_key: Option<String>,
}

impl Event {
    pub fn new(op: Op, table: &Arc<Table>, origin: Origin) -> Self {
        Self { op, table: table.clone(), origin, before: None, after: None, other_key: None }
    }

    /// The row that the event's key is taken from.
    pub fn row(&self) -> Option<&Row> {
        self.after.as_ref().or(self.before.as_ref())
    }

    pub fn push(&self, chunk: &mut Chunk, database: &str, at: ChangePlace, next: ChangePlace) {
        let value = self.json(database);
        let mut record = chunk.push(at.position(), next.position(), Some(value.as_bytes()));
        if let Some(key) = self.row().and_then(|row| self.table.key(row)) {
            record = record.key(key.as_bytes());
        }
        if let Some(key) = &self.other_key {
            let name =
                if self.op == Op::Delete { "__debezium.newkey" } else { "__debezium.oldkey" };
            record = record.header(name, Some(key.as_bytes()));
        }
        record.timestamp_ms(self.origin.time_ms);
    }

    fn json(&self, database: &str) -> String {
        let op = match self.op {
            Op::Read => 'r',
            Op::Create => 'c',
            Op::Update => 'u',
            Op::Delete => 'd',
            Op::Truncate => 't',
        };
        let columns = || self.table.columns.iter();
        let sent =
            |row: &Row| object(columns().zip(row).filter(|(_, value)| **value != Value::Unsent));
        let before = self.before.as_ref().map_or("null".into(), sent);
        let after = self.after.as_ref().map_or("null".into(), |row| object(columns().zip(row)));
        let [db, schema, table] = [database, &self.table.schema, &self.table.name].map(string);
        let Origin { lsn, time_ms, xid } = self.origin;
        let (snapshot, xid) = (xid.is_none(), serde_json::Value::from(xid));
        format!(
            "{{\"op\":\"{op}\",\"before\":{before},\"after\":{after},\"source\":{{\
             \"connector\":\"postgresql\",\"db\":{db},\"schema\":{schema},\"table\":{table},\
             \"snapshot\":\"{snapshot}\",\"txId\":{xid},\"lsn\":{lsn},\"ts_ms\":{time_ms}}},\
             \"ts_ms\":{time_ms}}}"
        )
    }
}

fn string(text: &str) -> String {
    serde_json::to_string(text).unwrap_or_default()
}

fn object<'a>(fields: impl Iterator<Item = (&'a Column, &'a Value)>) -> String {
    // NaN and the infinities are not numbers to JSON.
    let is_number = |text: &str| text.parse::<serde_json::Number>().is_ok();
    let mut json = String::from("{");
    for (column, value) in fields {
        json += if json.len() > 1 { "," } else { "" };
        json += &string(&column.name);
        json += ":";
        match value {
            Value::Null => json += "null",
            Value::Unsent => json += &string(UNAVAILABLE),
            Value::Text(text) if column.type_id == BOOL => {
                json += if text == "t" { "true" } else { "false" };
            }
            Value::Text(text)
                if PLAIN_TYPES.iter().any(|(_, id)| *id == column.type_id) && is_number(text) =>
            {
                json += text
            }
            Value::Text(text) => json += &string(text),
        }
    }
    json + "}"
}
