//! redb, as one ordered table of bytes. No other module names it.

use std::io;
use std::ops::Bound;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use redb::backends::FileBackend;
use redb::{BackendError, ReadableDatabase, ReadableTable, StorageBackend, TableDefinition};

use super::deferred::DeferredFile;
use super::{Access, DiskFile, Packed, Page, Rows, RowsMut};
use crate::{Error, ErrorKind, Result};

type Bytes = &'static [u8];
const TABLE: TableDefinition<Bytes, Bytes> = TableDefinition::new("leftoff");

/// redb's own default is 1 GiB.
const CACHE_BYTES: usize = 16 << 20;

pub(crate) struct Database {
    inner: redb::Database,
    file: Arc<DeferredFile>,
    failed: Arc<AtomicBool>,
}

impl Database {
    /// Opens the file and checks every page. Nothing reaches the disk before [`Self::release`].
    pub fn open(file: Box<dyn DiskFile>, access: Access) -> Result<Self> {
        let unreadable = |cause| Error::io("can't read state.redb", cause);
        // redb would take an empty file for a new database.
        if access != Access::Create && file.size().map_err(unreadable)? == 0 {
            return Err(Error::damaged("state.redb is empty"));
        }
        // redb takes write locks, which a read-only descriptor can't take.
        let locks = file.os_file().filter(|_| access != Access::Read).map(|f| f.try_clone());
        let locks = locks.transpose().map_err(unreadable)?.map(FileBackend::new);
        let file = Arc::new(DeferredFile::new(file).map_err(unreadable)?);
        let failed = Arc::<AtomicBool>::default();
        let backend = Backend { file: file.clone(), locks, failed: failed.clone() };
        let mut builder = redb::Builder::new();
        builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
        Ok(Self { inner: builder.create_with_backend(backend).map_err(convert)?, file, failed })
    }

    /// Lets writes reach the disk.
    pub fn release(&self) -> Result<()> {
        self.file.release().map_err(|cause| Error::io("can't write state.redb", cause))
    }

    /// Whether an I/O call has failed. redb then refuses every call until it is opened again.
    pub fn has_failed(&self) -> bool {
        self.failed.load(Ordering::Relaxed)
    }

    pub fn read(&self) -> Result<Reader> {
        Ok(Reader(self.inner.begin_read().map_err(convert)?.open_table(TABLE).map_err(convert)?))
    }

    /// Commits what `change` writes, or nothing if it fails. A failure of the commit itself is
    /// [`ErrorKind::OutcomeUnknown`].
    pub fn write<T>(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        let mut transaction = self.inner.begin_write().map_err(convert)?;
        // With one-phase commits, redb silently falls back to the previous commit if the last is
        // damaged.
        transaction.set_two_phase_commit(true);
        let result = change(&mut Writer(transaction.open_table(TABLE).map_err(convert)?))?;
        transaction.commit().map_err(|cause| super::files::outcome_unknown(convert(cause)))?;
        Ok(result)
    }

    pub fn close(self) -> Result<()> {
        self.inner.close().map_err(convert)
    }
}

/// The table as of one commit.
pub(crate) struct Reader(redb::ReadOnlyTable<Bytes, Bytes>);

pub(crate) struct Writer<'a>(redb::Table<'a, Bytes, Bytes>);

fn get(table: &impl ReadableTable<Bytes, Bytes>, key: &[u8]) -> Result<Option<Vec<u8>>> {
    Ok(table.get(key).map_err(convert)?.map(|value| value.value().to_vec()))
}

fn page(table: &impl ReadableTable<Bytes, Bytes>, prefix: &[u8], from: &[u8]) -> Result<Page> {
    let mut page = Page::default();
    for row in table.range(from..).map_err(convert)? {
        let (key, value) = row.map_err(convert)?;
        if !key.value().starts_with(prefix) || !page.push(key.value(), value.value()) {
            break;
        }
    }
    Ok(page)
}

impl Rows for Reader {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        get(&self.0, key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        page(&self.0, prefix, from)
    }
}

impl Rows for Writer<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        get(&self.0, key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        page(&self.0, prefix, from)
    }
}

/// A key and its new value, or `None` to remove it.
type Change<'a> = (&'a [u8], Option<&'a [u8]>);

impl Writer<'_> {
    /// Makes changes that are in key order, with no key twice.
    ///
    /// Where the changes are dense, their whole key range is rewritten. That is faster than a
    /// search for each key, and it fills the pages, so later folds have fewer pages to write.
    pub fn write_sorted(&mut self, changes: &[Change<'_>]) -> Result<()> {
        const RUN_CHANGES: usize = 4096;
        for run in changes.chunks(RUN_CHANGES) {
            match self.rows_among(run)? {
                Some(stored) => self.rewrite(run, &stored)?,
                None => run.iter().try_for_each(|(key, value)| self.write(key, *value))?,
            }
        }
        Ok(())
    }

    /// The rows from the run's first key to its last, unless they are too many to write again.
    fn rows_among(&self, run: &[Change<'_>]) -> Result<Option<Packed>> {
        const ROWS_A_CHANGE: usize = 3;
        const SLACK_ROWS: usize = 512;
        const MOST_BYTES: usize = 1 << 20;
        let [(first, _), _, _, .., (last, _)] = *run else { return Ok(None) };
        let mut stored = Packed::default();
        for (count, row) in self.0.range(first..=last).map_err(convert)?.enumerate() {
            let (key, value) = row.map_err(convert)?;
            let bytes = stored.bytes() + value.value().len();
            let passed = || run.partition_point(|(changed, _)| *changed <= key.value());
            let is_sparse =
                count % SLACK_ROWS == 0 && count > ROWS_A_CHANGE * passed() + SLACK_ROWS;
            if is_sparse || count >= ROWS_A_CHANGE * run.len() || bytes > MOST_BYTES {
                return Ok(None);
            }
            stored.push(key.value(), value.value());
        }
        Ok(Some(stored))
    }

    fn rewrite(&mut self, run: &[Change<'_>], stored: &Packed) -> Result<()> {
        let (first, last) = (run[0].0, run[run.len() - 1].0);
        self.0.retain_in(first..=last, |_, _| false).map_err(convert)?;
        let mut cursor = self.0.lower_bound_mut(Bound::Included(first)).map_err(convert)?;
        let mut stored = stored.iter().peekable();
        for &(key, value) in run {
            while let Some((kept, value)) = stored.next_if(|(kept, _)| *kept <= key) {
                if kept != key {
                    cursor.insert_before(kept, value).map_err(convert)?;
                }
            }
            if let Some(value) = value {
                cursor.insert_before(key, value).map_err(convert)?;
            }
        }
        cursor.close().map_err(convert)
    }

    fn write(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<()> {
        match value {
            Some(value) => self.0.insert(key, value).map(drop),
            None => self.0.remove(key).map(drop),
        }
        .map_err(convert)
    }
}

impl RowsMut for Writer<'_> {
    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        self.write(&key, value.as_deref())
    }
}

fn convert(error: impl Into<redb::Error>) -> Error {
    use io::ErrorKind::{InvalidData, UnexpectedEof};
    match error.into() {
        redb::Error::Io(cause) if !matches!(cause.kind(), InvalidData | UnexpectedEof) => {
            Error::io("can't read or write state.redb", cause)
        }
        redb::Error::DatabaseAlreadyOpen | redb::Error::LockProtocolMismatch => {
            Error::new(ErrorKind::Held, "another program has state.redb open")
        }
        redb::Error::PreviousIo | redb::Error::DatabaseClosed => {
            Error::new(ErrorKind::Io, "state.redb was closed, or had a disk error, meanwhile")
        }
        other => Error::damaged(format_args!("state.redb fails its checks ({other})")),
    }
}

#[derive(Debug)]
struct Backend {
    file: Arc<DeferredFile>,
    locks: Option<FileBackend>,
    failed: Arc<AtomicBool>,
}

type Answer<T> = std::result::Result<T, BackendError>;

impl Backend {
    fn note<T>(&self, result: io::Result<T>) -> Answer<T> {
        Ok(result.inspect_err(|_| self.failed.store(true, Ordering::Relaxed))?)
    }

    fn locks(&self) -> Answer<&FileBackend> {
        self.locks.as_ref().ok_or(BackendError::Unsupported)
    }
}

impl StorageBackend for Backend {
    fn len(&self) -> Answer<u64> {
        self.note(self.file.size())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Answer<()> {
        self.note(self.file.read_at(offset, out))
    }

    fn set_len(&self, len: u64) -> Answer<()> {
        self.note(self.file.set_size(len))
    }

    fn sync_data(&self) -> Answer<()> {
        self.note(self.file.sync())
    }

    fn write(&self, offset: u64, data: &[u8]) -> Answer<()> {
        self.note(self.file.write_at(offset, data))
    }

    fn close(&self) -> Answer<()> {
        self.locks.iter().try_for_each(FileBackend::close)
    }

    fn try_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<bool> {
        self.locks()?.try_lock_range(start, end)
    }

    fn try_lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<bool> {
        self.locks()?.try_lock_shared_range(start, end)
    }

    fn lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<()> {
        self.locks()?.lock_range(start, end)
    }

    fn lock_shared_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<()> {
        self.locks()?.lock_shared_range(start, end)
    }

    fn unlock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<()> {
        self.locks()?.unlock_range(start, end)
    }

    fn query_lock_range(&self, start: Bound<u64>, end: Bound<u64>) -> Answer<bool> {
        self.locks()?.query_lock_range(start, end)
    }
}
