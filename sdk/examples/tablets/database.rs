//! A toy database. It stands for the system that you want to read, and knows nothing of leftoff.

use std::collections::BTreeMap;
use std::ops::Range;

/// One write. Its index is its place in the log.
pub struct Change {
    pub term: u64,
    pub key: u32,
    pub value: String,
}

/// A range of keys. Its children can read all of its log, so cleaning it up loses nothing.
pub struct Tablet {
    pub keys: Range<u32>,
    pub parent: Option<String>,
    pub children: Vec<String>,
    /// The index at which its children took over.
    pub split_at: Option<usize>,
}

pub struct Database {
    /// Tells it from another database with tablets of the same names.
    pub id: String,
    /// Goes up at each election of a leader.
    pub term: u64,
    pub log: Vec<Change>,
    pub tablets: BTreeMap<String, Tablet>,
}

impl Database {
    /// An empty database with one tablet, `T`.
    pub fn new(id: &str) -> Self {
        let root = Tablet { keys: 0..u32::MAX, parent: None, children: vec![], split_at: None };
        Self { id: id.into(), term: 1, log: vec![], tablets: [("T".into(), root)].into() }
    }

    pub fn write(&mut self, key: u32, value: impl Into<String>) {
        self.log.push(Change { term: self.term, key, value: value.into() });
    }

    /// Hands a tablet's keys to new tablets.
    pub fn split(&mut self, parent: &str, children: &[(&str, Range<u32>)]) {
        let tablet = self.tablets.get_mut(parent).expect("the parent exists");
        tablet.children = children.iter().map(|(name, _)| name.to_string()).collect();
        tablet.split_at = Some(self.log.len());
        for (name, keys) in children {
            let (keys, parent) = (keys.clone(), Some(parent.into()));
            let child = Tablet { keys, parent, children: vec![], split_at: None };
            self.tablets.insert(name.to_string(), child);
        }
    }

    /// Forgets the tablets that have split, whether or not anyone has read them.
    pub fn clean_up(&mut self) {
        self.tablets.retain(|_, tablet| tablet.split_at.is_none());
    }

    /// The index after a tablet's last change.
    pub fn end(&self, tablet: &Tablet) -> usize {
        tablet.split_at.unwrap_or(self.log.len())
    }

    /// A tablet's rows as they were just before `index`.
    pub fn rows(&self, tablet: &Tablet, index: usize) -> BTreeMap<u32, &str> {
        let changes = self.log[..index].iter().filter(|change| tablet.keys.contains(&change.key));
        changes.map(|change| (change.key, change.value.as_str())).collect()
    }
}
