//! The model of a store: a plain map of every row.

use std::collections::BTreeMap;
use std::fmt;

use crate::disk::codec::{self, Stored};
use crate::disk::{Rows, keys};
use crate::model::{RowChange, SplitRow};
use crate::{HistoryEntry, Result, Store};

/// Every row but the journal's own, indexes and history included, with all times set to zero.
#[derive(Clone, Default, PartialEq)]
pub struct Contents(pub BTreeMap<Vec<u8>, Vec<u8>>);

/// One source's application state.
pub type State = BTreeMap<Vec<u8>, Vec<u8>>;

fn rewrite<T: Stored>(key: &[u8], bytes: &[u8], change: impl Fn(&mut T)) -> Result<Vec<u8>> {
    let mut value = codec::decode(key, bytes)?;
    change(&mut value);
    Ok(codec::encode(key, &value))
}

impl Contents {
    pub fn of(store: &Store) -> Result<Self> {
        Self::read(store.snapshot()?.rows())
    }

    pub fn read(rows: &dyn Rows) -> Result<Self> {
        let timeless = |row: &mut SplitRow| row.marks.updated_ms = 0;
        let mut contents = Self::default();
        for row in rows.walk(Vec::new()) {
            let (key, bytes) = row?;
            let bytes = match key[0] {
                _ if key == keys::META => continue,
                keys::SPLIT => rewrite(&key, &bytes, timeless)?,
                keys::HEARTBEAT => rewrite(&key, &bytes, |time_ms: &mut i64| *time_ms = 0)?,
                keys::HISTORY_ENTRY => rewrite(&key, &bytes, |e: &mut HistoryEntry| e.time_ms = 0)?,
                keys::HISTORY_CHANGE => rewrite(&key, &bytes, |change| {
                    if let RowChange::Split { before, after, .. } = change {
                        before.iter_mut().chain(after).for_each(timeless);
                    }
                })?,
                _ => bytes,
            };
            contents.0.insert(key, bytes);
        }
        Ok(contents)
    }

    pub fn get<T: Stored>(&self, key: &[u8]) -> Option<T> {
        self.0.get(key).map(|bytes| codec::decode(key, bytes).unwrap())
    }

    pub fn split(&self, source: &str, split: &str) -> Option<SplitRow> {
        self.get(&keys::split(source, split))
    }

    pub fn split_keys(&self, source: &str) -> impl Iterator<Item = &Vec<u8>> {
        let prefix = keys::split(source, "");
        self.0.keys().filter(move |key| key.starts_with(&prefix))
    }

    pub fn state(&self, source: &str) -> State {
        let prefix = keys::state(source, b"");
        let entry = |key: &Vec<u8>| Some((key.strip_prefix(&prefix[..])?.to_vec(), self.get(key)?));
        self.0.keys().filter_map(entry).collect()
    }

    pub fn dropped(&self, source: &str) -> u64 {
        self.get(&keys::dropped(source)).unwrap_or(0)
    }

    /// The keys whose rows differ, or that only one side has.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Vec<u8>> {
        let only_theirs = other.0.keys().filter(|key| !self.0.contains_key(*key));
        self.0.keys().filter(|key| self.0.get(*key) != other.0.get(*key)).chain(only_theirs)
    }

    #[track_caller]
    pub fn assert_is_one_of(&self, allowed: &[Self], what: &str) {
        let differing = |other| {
            Vec::from_iter(self.differences(other).map(|key| key.escape_ascii().to_string()))
        };
        assert!(
            allowed.contains(self),
            "{what} holds other data; the rows that differ from each allowed state: {:?}",
            Vec::from_iter(allowed.iter().map(differing))
        );
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows", self.0.len())
    }
}
