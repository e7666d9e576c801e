//! One ordered table of bytes, whether it is in memory, in redb or behind the control socket.

use super::codec::{self, Stored};
use crate::Result;

const PAGE_ROWS: usize = 1024;
const PAGE_BYTES: usize = 256 << 10;

/// Some rows in key order. A page takes no more once it reaches `PAGE_ROWS` or `PAGE_BYTES`.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Page {
    pub rows: Vec<(Vec<u8>, Vec<u8>)>,
    /// The key to ask for next, if there may be more rows.
    pub next: Option<Vec<u8>>,
    bytes: usize,
}

impl Page {
    pub fn new(rows: Vec<(Vec<u8>, Vec<u8>)>, next: Option<Vec<u8>>) -> Self {
        Self { rows, next, bytes: 0 }
    }

    /// Adds a row, or if the page is full makes it the start of the next and returns false.
    pub fn push(&mut self, key: &[u8], value: &[u8]) -> bool {
        if self.rows.len() >= PAGE_ROWS || self.bytes >= PAGE_BYTES {
            self.next = Some(key.to_vec());
            return false;
        }
        self.bytes += key.len() + value.len();
        self.rows.push((key.to_vec(), value.to_vec()));
        true
    }
}

pub(crate) trait Rows {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Rows whose keys start with `prefix`, from `from` on. It may be empty and have a `next`.
    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page>;
}

pub(crate) trait RowsMut: Rows {
    /// Writes a row, or with `None` removes it.
    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()>;
}

/// A store that is not there yet.
pub(crate) struct NoRows;

impl Rows for NoRows {
    fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn page(&self, _: &[u8], _: &[u8]) -> Result<Page> {
        Ok(Page::default())
    }
}

impl dyn Rows + '_ {
    pub fn read<T: Stored>(&self, key: &[u8]) -> Result<Option<T>> {
        self.get(key)?.map(|bytes| codec::decode(key, &bytes)).transpose()
    }
}

impl dyn RowsMut + '_ {
    pub fn put<T: Stored>(&mut self, key: Vec<u8>, value: &T) -> Result<()> {
        let bytes = codec::encode(&key, value);
        self.set(key, Some(bytes))
    }
}
