//! Sources, splits, state and history, read and written as rows.

use std::collections::{BTreeMap, HashSet};
use std::ops::{Bound, RangeBounds};

use crate::disk::codec::{self, Stored};
use crate::disk::{Rows, RowsMut, keys};
use crate::model::{Graph, RowChange, SplitRow};
use crate::{Error, HistoryEntry, Result, SourceInfo, Split, SplitId, Status, limits};

impl<'r> dyn Rows + 'r {
    /// Every row under a prefix, undecoded, a page in memory at a time. It ends at an error.
    pub fn walk(&self, prefix: Vec<u8>) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        self.walk_from(prefix.clone(), prefix)
    }

    /// As [`Self::walk`], from a key that starts with the prefix.
    fn walk_from(
        &self,
        prefix: Vec<u8>,
        from: Vec<u8>,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> {
        let (mut next, mut rows) = (Some(from), Vec::new().into_iter());
        std::iter::from_fn(move || {
            loop {
                if let Some(row) = rows.next() {
                    return Some(Ok(row));
                }
                match self.page(&prefix, &next.take()?) {
                    Ok(page) => (next, rows) = (page.next, page.rows.into_iter()),
                    Err(error) => return Some(Err(error)),
                }
            }
        })
    }

    /// Every value under a prefix, with its key less the first `skip` bytes.
    fn scan<T: Stored>(
        &self,
        prefix: Vec<u8>,
        skip: usize,
    ) -> impl Iterator<Item = Result<(Vec<u8>, T)>> {
        self.walk(prefix).map(move |row| {
            let (mut key, bytes) = row?;
            let value = codec::decode(&key, &bytes)?;
            key.drain(..skip.min(key.len()));
            Ok((key, value))
        })
    }

    fn values<T: Stored>(&self, prefix: Vec<u8>) -> impl Iterator<Item = Result<T>> {
        self.scan(prefix, 0).map(|row| Ok(row?.1))
    }

    /// Every value under a prefix, with the split's name that follows the prefix.
    fn named<T: Stored>(&self, prefix: Vec<u8>) -> impl Iterator<Item = Result<(SplitId, T)>> {
        let skip = prefix.len();
        self.scan(prefix, skip).map(|row| {
            let (name, value) = row?;
            let name =
                String::from_utf8(name).map_err(|_| Error::damaged("a name is not UTF-8"))?;
            Ok((name.into(), value))
        })
    }

    pub fn sources(&self) -> impl Iterator<Item = Result<SourceInfo>> {
        self.values(vec![keys::SOURCE])
    }

    pub fn source(&self, source: &str) -> Result<Option<SourceInfo>> {
        self.read(&keys::source(source))
    }

    pub fn split(&self, source: &str, id: &str) -> Result<Option<Split>> {
        Ok(self.read(&keys::split(source, id))?.map(|row| Split { id: id.into(), row }))
    }

    pub fn splits<'a>(&'a self, source: &str) -> impl Iterator<Item = Result<Split>> + use<'a, 'r> {
        self.named(keys::split(source, "")).map(|row| row.map(|(id, row)| Split { id, row }))
    }

    /// Every split of a source that has a parent or a child.
    pub fn in_lineage(&self, source: &str) -> Result<HashSet<SplitId>> {
        let mut names = HashSet::new();
        for row in self.walk(keys::children(source)) {
            if let Some((_, parent, child)) = keys::parse_child(&row?.0) {
                names.extend([parent.into(), child.into()]);
            }
        }
        Ok(names)
    }

    /// How many splits have ever been removed from a source.
    pub fn dropped(&self, source: &str) -> Result<u64> {
        Ok(self.read(&keys::dropped(source))?.unwrap_or(0))
    }

    pub fn state<'a>(
        &'a self,
        source: &str,
        prefix: &[u8],
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<'a, 'r> {
        self.scan(keys::state(source, prefix), keys::state(source, b"").len())
    }

    pub fn state_range<'a>(
        &'a self,
        source: &str,
        KeyRange { from, until }: KeyRange,
    ) -> impl Iterator<Item = Result<(Vec<u8>, Vec<u8>)>> + use<'a, 'r> {
        // Every key in the range starts with the common prefix of its two bounds, so scan only that
        // prefix.
        let shared = from.iter().zip(until.iter().flatten()).take_while(|(a, b)| a == b).count();
        let skip = keys::state(source, b"").len();
        let rows = self.walk_from(keys::state(source, &from[..shared]), keys::state(source, &from));
        let until = until.map(|until| keys::state(source, &until));
        let is_within = move |key: &Vec<u8>| until.as_ref().is_none_or(|until| key < until);
        rows.take_while(move |row| row.as_ref().map_or(true, |(key, _)| is_within(key))).map(
            move |row| {
                let (key, bytes) = row?;
                Ok((key.get(skip..).unwrap_or_default().to_vec(), codec::decode(&key, &bytes)?))
            },
        )
    }

    pub fn history(&self) -> impl Iterator<Item = Result<HistoryEntry>> {
        self.values(vec![keys::HISTORY_ENTRY])
    }

    pub fn history_changes(&self, id: u64) -> impl Iterator<Item = Result<RowChange>> {
        self.values(keys::history_changes(id))
    }
}

/// Keys of application state, from the first that is in the range until the first that is past it.
pub(crate) struct KeyRange {
    from: Vec<u8>,
    until: Option<Vec<u8>>,
}

impl KeyRange {
    pub fn new<K: AsRef<[u8]>>(range: impl RangeBounds<K>) -> Self {
        let just_after = |key: &K| [key.as_ref(), &[0]].concat();
        let from = match range.start_bound() {
            Bound::Included(key) => key.as_ref().to_vec(),
            Bound::Excluded(key) => just_after(key),
            Bound::Unbounded => Vec::new(),
        };
        let until = match range.end_bound() {
            Bound::Included(key) => Some(just_after(key)),
            Bound::Excluded(key) => Some(key.as_ref().to_vec()),
            Bound::Unbounded => None,
        };
        Self { from, until }
    }
}

/// One source's stored splits, for a draft of changes to read.
pub(crate) struct SourceRows<'a> {
    pub rows: &'a dyn Rows,
    pub source: &'a str,
}

impl SourceRows<'_> {
    fn index(&self, prefix: Vec<u8>) -> Result<Vec<SplitId>> {
        self.rows.named::<()>(prefix).map(|row| Ok(row?.0)).collect()
    }
}

impl Graph for SourceRows<'_> {
    fn split(&self, id: &str) -> Result<Option<SplitRow>> {
        self.rows.read(&keys::split(self.source, id))
    }

    fn children(&self, id: &str) -> Result<Vec<SplitId>> {
        self.index(keys::child(self.source, id, ""))
    }

    fn tombstones(&self) -> Result<Vec<SplitId>> {
        self.index(keys::tombstone(self.source, ""))
    }
}

/// Splits before and after a change, by name.
pub(crate) type SplitChanges = BTreeMap<SplitId, (Option<SplitRow>, Option<SplitRow>)>;

impl dyn RowsMut + '_ {
    pub fn rows(&self) -> &dyn Rows {
        self
    }

    fn put_or_remove<T: Stored>(&mut self, key: Vec<u8>, value: Option<&T>) -> Result<()> {
        match value {
            Some(value) => self.put(key, value),
            None => self.set(key, None),
        }
    }

    /// Changes a source's own row, adding it if it is new. Writes nothing if nothing differs.
    pub fn update_source(
        &mut self,
        name: &str,
        change: impl FnOnce(&mut SourceInfo),
    ) -> Result<()> {
        let before = self.rows().source(name)?;
        let new = || SourceInfo { name: name.into(), ..SourceInfo::default() };
        let mut after = before.clone().unwrap_or_else(new);
        change(&mut after);
        if before.as_ref() == Some(&after) { Ok(()) } else { self.put(keys::source(name), &after) }
    }

    pub fn write_state(&mut self, source: &str, key: &[u8], value: Option<&Vec<u8>>) -> Result<()> {
        limits::check_state(key, value)?;
        self.put_or_remove(keys::state(source, key), value)
    }

    pub fn remove_state(&mut self, source: &str, prefix: &[u8]) -> Result<()> {
        limits::check_state(prefix, None)?;
        let prefix = keys::state(source, prefix);
        let mut from = Some(prefix.clone());
        while let Some(start) = from {
            let page = self.page(&prefix, &start)?;
            page.rows.into_iter().try_for_each(|(key, _)| self.set(key, None))?;
            from = page.next;
        }
        Ok(())
    }

    /// Writes splits, and keeps the indexes and the count of dropped splits in step.
    pub fn write_splits(&mut self, source: &str, changes: &SplitChanges) -> Result<()> {
        let is_tombstone = |row: &Option<SplitRow>| row.iter().any(|r| r.status == Status::Deleted);
        for (id, (before, after)) in changes {
            self.put_or_remove(keys::split(source, id), after.as_ref())?;
            if is_tombstone(before) != is_tombstone(after) {
                self.put_or_remove(
                    keys::tombstone(source, id),
                    is_tombstone(after).then_some(&()),
                )?;
            }
            let [old, new] =
                [before, after].map(|row| row.as_ref().map_or(&[][..], |r| &r.parents));
            if old != new {
                old.iter()
                    .try_for_each(|parent| self.set(keys::child(source, parent, id), None))?;
                new.iter().try_for_each(|parent| self.put(keys::child(source, parent, id), &()))?;
            }
        }
        match changes.values().filter(|versions| matches!(versions, (Some(_), None))).count() {
            0 => Ok(()),
            removed => {
                let dropped = self.rows().dropped(source)?.saturating_add(removed as u64);
                self.put(keys::dropped(source), &dropped)
            }
        }
    }
}
