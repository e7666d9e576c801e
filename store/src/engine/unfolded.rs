//! Rows that were written since the last fold, laid over redb's.

use std::collections::BTreeMap;
use std::mem::take;
use std::ops::Bound;

use crate::disk::files::{Directory, Opened};
use crate::disk::frame::{self, RowUpdate};
use crate::disk::journal::Frame;
use crate::disk::{Access, Packed, Page, Reader, Rows, codec};
use crate::model::SplitRow;
use crate::{Error, Next, Result};

/// The rows by key; `None` marks a removed row. The journal's size bounds the map, apart from the
/// commit being made.
#[derive(Clone, Default)]
pub(crate) struct Unfolded(pub BTreeMap<Vec<u8>, Option<Vec<u8>>>);

impl Unfolded {
    pub fn get(&self, folded: &dyn Rows, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key).map_or_else(|| folded.get(key), |value| Ok(value.clone()))
    }

    pub fn page(&self, folded: &dyn Rows, prefix: &[u8], from: &[u8]) -> Result<Page> {
        let below = folded.page(prefix, from)?;
        let end = below.next.as_deref().map_or(Bound::Unbounded, Bound::Excluded);
        let above = self.0.range::<[u8], _>((Bound::Included(from), end));
        let mut above = above.take_while(|(key, _)| key.starts_with(prefix)).peekable();
        if above.peek().is_none() {
            return Ok(below);
        }
        let mut page = Page::new(Vec::new(), below.next.clone());
        let mut below = below.rows.iter().peekable();
        loop {
            let over =
                above.next_if(|(key, _)| below.peek().is_none_or(|(under, _)| *key <= under));
            let (key, value) = match over {
                Some((key, value)) => {
                    below.next_if(|(under, _)| under == key);
                    (key, value.as_ref())
                }
                None => match below.next() {
                    Some((key, value)) => (key, Some(value)),
                    None => return Ok(page),
                },
            };
            if value.is_some_and(|value| !page.push(key, value)) {
                return Ok(page);
            }
        }
    }

    /// What the journal's frames did to redb's rows.
    ///
    /// The changes are made in the order of their keys, so that redb's pages are read once each.
    /// Keys take more room here than in a frame, which shares prefixes, so they are sorted in
    /// batches.
    pub fn replay(folded: &dyn Rows, frames: &[Frame<'_>]) -> Result<Self> {
        const SORTED_BYTES: usize = 4 << 20;
        let (mut unfolded, mut keys, mut steps) = (Self::default(), Packed::default(), Vec::new());
        for frame in frames {
            frame::changes(frame.payload, |time_ms, key, step| {
                keys.push(key, &[]);
                steps.push((time_ms, step));
                if keys.bytes() >= SORTED_BYTES {
                    unfolded.apply(folded, &take(&mut keys), &take(&mut steps))?;
                }
                Ok(())
            })?;
        }
        unfolded.apply(folded, &keys, &steps)?;
        Ok(unfolded)
    }

    fn apply(&mut self, folded: &dyn Rows, keys: &Packed, steps: &[(i64, &[u8])]) -> Result<()> {
        for index in keys.order() {
            let ((key, _), (time_ms, step)) = (keys.row(index), steps[index]);
            let value = match RowUpdate::decode(step)? {
                RowUpdate::Set(value) => value.map(<[u8]>::to_vec),
                RowUpdate::Advance(next) => {
                    let unknown = || Error::damaged("the journal advances an unknown split");
                    let stored = self.get(folded, key)?.ok_or_else(unknown)?;
                    let mut row: SplitRow = codec::decode(key, &stored)?;
                    row.advance(Next::from(next).over(row.checkpoint.as_ref()), time_ms);
                    Some(codec::encode(key, &row))
                }
            };
            // Keep no removal marker for a row that redb never had: scans would have to step over
            // it.
            match value.is_some() || folded.get(key)?.is_some() {
                true => self.0.insert(key.to_vec(), value),
                false => self.0.remove(key),
            };
        }
        Ok(())
    }
}

/// The whole store at one moment.
pub(crate) struct Frozen {
    unfolded: Unfolded,
    folded: Reader,
    /// The snapshot's own file handles, if it does not share those of an open store.
    _files: Option<Opened>,
}

impl Frozen {
    pub fn new(unfolded: Unfolded, folded: Reader) -> Self {
        Self { unfolded, folded, _files: None }
    }

    #[cfg(test)]
    pub fn layers(&self) -> (&Unfolded, &dyn Rows) {
        (&self.unfolded, &self.folded)
    }

    /// Recovers a store in memory, changing nothing on the disk.
    pub fn open(directory: &Directory) -> Result<Self> {
        let (files, unfolded) = directory.open(Access::Read, Unfolded::replay)?;
        Ok(Self { unfolded, folded: files.database.read()?, _files: Some(files) })
    }
}

impl Rows for Frozen {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.unfolded.get(&self.folded, key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.unfolded.page(&self.folded, prefix, from)
    }
}
