//! The splits of a plan. There may be millions, so they are kept encoded, at about 60 bytes each.

use std::fmt;
use std::sync::OnceLock;

use crate::disk::codec::{self, Stored, WireSplit, optional};
use crate::model::SplitRow;
use crate::tables::SplitChanges;
use crate::{SplitChange, SplitId};

/// A split's name, its source's index, and its row before and after.
type Encoded<'a> = (&'a str, usize, [Option<WireSplit<'a>>; 2]);

#[derive(Default)]
pub(crate) struct Changes {
    sources: Vec<String>,
    bytes: Vec<u8>,
    starts: Vec<usize>,
    decoded: OnceLock<Vec<SplitChange>>,
}

impl Changes {
    pub fn len(&self) -> usize {
        self.starts.len()
    }

    pub fn push(&mut self, source: &str, id: &str, rows: [Option<&SplitRow>; 2]) {
        if self.sources.last().is_none_or(|last| last != source) {
            self.sources.push(source.into());
        }
        self.starts.push(self.bytes.len());
        let rows = rows.map(|row| row.map(Stored::to_wire));
        let encoded: Encoded<'_> = (id, self.sources.len() - 1, rows);
        codec::append(&mut self.bytes, encoded);
    }

    pub fn add(&mut self, source: &str, changes: &SplitChanges) {
        for (id, (before, after)) in changes {
            self.push(source, id, [before.as_ref(), after.as_ref()]);
        }
    }

    pub fn append(&mut self, other: Self) {
        if self.starts.is_empty() {
            *self = other;
            return;
        }
        for (source, id, [before, after]) in other.starts.iter().map(|at| other.decode(*at)) {
            self.push(source, &id, [before.as_ref(), after.as_ref()]);
        }
    }

    pub fn sort_by_name(&mut self) {
        self.starts.sort_by_key(|start| codec::take::<&str>(&mut &self.bytes[*start..]));
    }

    fn decode(&self, start: usize) -> (&str, SplitId, [Option<SplitRow>; 2]) {
        let decode = |(id, source, [before, after]): Encoded<'_>| {
            Some((&*self.sources[source], id.into(), [optional(before)?, optional(after)?]))
        };
        codec::take(&mut &self.bytes[start..]).and_then(decode).expect("`push` wrote these bytes")
    }

    pub fn get(&self, index: usize) -> Option<SplitChange> {
        let (source, id, [before, after]) = self.decode(*self.starts.get(index)?);
        Some(SplitChange::new(source, id, before, after))
    }

    pub fn iter(&self) -> impl Iterator<Item = SplitChange> {
        (0..).map_while(|index| self.get(index))
    }

    /// Decodes them all, once.
    pub fn all(&self) -> &[SplitChange] {
        self.decoded.get_or_init(|| self.iter().collect())
    }

    /// The changes in chunks, to bound memory. They must all be of one source.
    pub fn chunks(&self) -> impl Iterator<Item = SplitChanges> {
        self.starts.chunks(1024).map(|starts| {
            let decoded = starts.iter().map(|start| self.decode(*start));
            decoded.map(|(_, id, rows)| (id, rows.into())).collect()
        })
    }
}

impl fmt::Debug for Changes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// Each split of a plan, with the count of resets that the plan saw.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SeenResets(Vec<u8>);

impl SeenResets {
    pub fn push(&mut self, id: &str, resets: u64) {
        codec::append(&mut self.0, (id, resets));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || codec::take(&mut rest))
    }
}
