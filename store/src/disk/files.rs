//! The store's directory: its lock, its creation, and opening the two files together.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::codec::Meta;
use super::expiring::ExpiringFile;
use super::journal::{self, Journal};
use super::{Access, Database, Disk, DiskFile, FORMAT, Locked, Rows, RowsMut, keys, random};
use crate::{Error, ErrorKind, Result};

pub(crate) const STATE: &str = "state.redb";
pub(crate) const JOURNAL: &str = "journal";
const STATE_TMP: &str = "state.redb.tmp";

/// A store's directory, locked for as long as this lives.
#[derive(Debug)]
pub(crate) struct Directory {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Replaced by each open for writing, and dropped before the lock. See [`ExpiringFile`].
    unwritten: Mutex<Arc<()>>,
    _lock: Box<dyn Any + Send + Sync>,
}

/// The two files, checked. Neither has been changed.
pub(crate) struct Opened {
    pub database: Database,
    pub journal: Journal,
}

impl Directory {
    /// Takes the lock without waiting. [`Access::Create`] makes the directory if need be.
    pub fn lock(disk: Arc<dyn Disk>, path: &Path, access: Access) -> Result<Self> {
        let shown = path.display();
        let failed = |cause: io::Error| match cause.kind() {
            io::ErrorKind::NotFound => no_store(path),
            io::ErrorKind::NotADirectory => {
                Error::invalid(format!("{shown} is not a directory, so it can't be a store"))
            }
            _ => Error::io(format!("can't open the store {shown}"), cause),
        };
        // Keep an absolute path: the working directory may change before the files are reopened.
        let absolute = std::path::absolute(path)
            .map_err(|_| Error::invalid("the store's path is empty or can't be resolved"))?;
        if access == Access::Create {
            make_dirs(&*disk, &absolute).map_err(failed)?;
        }
        match disk.try_lock(&absolute, access == Access::Read).map_err(failed)? {
            Locked::Yes(lock) => {
                Ok(Self { disk, path: absolute, unwritten: Mutex::default(), _lock: lock })
            }
            Locked::No { pid } => {
                let holder = pid.map_or("another process".into(), |pid| format!("process {pid}"));
                Err(Error::new(ErrorKind::Held, format!("the store {shown} is held by {holder}"))
                    .with_hint("stop that process, or use another store"))
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn has(&self, name: &str) -> Result<bool> {
        self.disk
            .exists(&self.path.join(name))
            .map_err(|cause| self.failed("look for", name, cause))
    }

    pub fn file(&self, name: &str, access: Access) -> Result<Box<dyn DiskFile>> {
        self.disk.open(&self.path.join(name), access).map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::damaged(format_args!("{name} is missing")),
            io::ErrorKind::InvalidInput => Error::damaged(format_args!("{name} is not a file")),
            _ => self.failed("open", name, cause),
        })
    }

    fn failed(&self, verb: &str, name: &str, cause: io::Error) -> Error {
        Error::io(format!("can't {verb} {}", self.path.join(name).display()), cause)
    }

    pub fn sync(&self) -> Result<()> {
        self.disk.sync_dir(&self.path).map_err(|cause| self.failed("sync", "", cause))
    }

    /// Whether a store's creation was ever completed here. A store that has lost a file still
    /// counts, so that it fails to open instead of being made anew.
    pub fn has_store(&self) -> Result<bool> {
        if self.has(STATE)? {
            return Ok(true);
        }
        if !self.has(JOURNAL)? {
            return Ok(false);
        }
        let cut_short = self.has(STATE_TMP)?
            && journal::is_unused(&Journal::load(&*self.file(JOURNAL, Access::Read)?)?);
        Ok(!cut_short)
    }

    /// Makes a store. `state.redb.tmp` is durable before the journal has a name, and is renamed
    /// last, so a journal with neither beside it is damage and never a first start.
    pub fn create(&self, journal_bytes: usize) -> Result<()> {
        // An earlier try may have made these directories, and stopped before it synced them.
        for (depth, above) in self.path.ancestors().skip(1).enumerate() {
            match self.disk.sync_dir(above) {
                Err(cause) if depth > 0 && cannot_be_ours(&cause) => break,
                result => result.map_err(|cause| self.failed("sync", "..", cause))?,
            }
        }
        let id = (u128::from(random()) << 64 | u128::from(random())).to_le_bytes();
        let database = Database::open(self.file(STATE_TMP, Access::Create)?, Access::Create)?;
        database.release()?;
        let meta = Meta { format: FORMAT, id, pass: 0, salt: random(), sequence: 0 };
        database.write(|rows| (rows as &mut dyn RowsMut).put(keys::META.to_vec(), &meta))?;
        database.close()?;
        self.sync()?;
        Journal::format(&*self.file(JOURNAL, Access::Create)?, id, journal_bytes)
            .map_err(|cause| self.failed("write", JOURNAL, cause))?;
        self.sync()?;
        self.disk
            .rename(&self.path.join(STATE_TMP), &self.path.join(STATE))
            .map_err(|cause| self.failed("rename", STATE_TMP, cause))
        // Every open syncs the directory before it writes, which makes the rename durable.
    }

    /// Opens and checks both files, and hands the frames since the last fold to `replay`.
    pub fn open<T>(
        &self,
        access: Access,
        replay: impl FnOnce(&dyn Rows, &[journal::Frame<'_>]) -> Result<T>,
    ) -> Result<(Opened, T)> {
        let file = self.file(JOURNAL, access)?;
        let image = Journal::load(&*file)?;
        // Check the journal's header first, so that a newer store is refused as newer, not as
        // damaged, whatever its `state.redb` looks like.
        journal::check_header(&image)?;
        let mut state = self.file(STATE, access)?;
        if access == Access::Read {
            let unwritten = Arc::downgrade(&self.unwritten.lock());
            state = Box::new(ExpiringFile { file: state, unwritten });
        } else {
            *self.unwritten.lock() = Arc::new(());
        }
        let database = Database::open(state, access)?;
        let rows = database.read()?;
        let meta = read_meta(&rows)?;
        let frames = journal::recover(&image, &meta)?;
        let replayed = replay(&rows, &frames)?;
        Ok((Opened { database, journal: Journal::new(file, &image, meta, &frames) }, replayed))
    }
}

pub(crate) fn read_meta(rows: &dyn Rows) -> Result<Meta> {
    match rows.read::<Meta>(keys::META)? {
        None => Err(Error::damaged("state.redb is not a leftoff store")),
        Some(meta) if meta.format > FORMAT => Err(Error::newer("the store", meta.format, FORMAT)),
        Some(meta) => Ok(meta),
    }
}

/// Directories that we can't read, or on a file system that can't sync, weren't made by us.
fn cannot_be_ours(cause: &io::Error) -> bool {
    use io::ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
    matches!(cause.kind(), PermissionDenied | InvalidInput | ReadOnlyFilesystem)
}

fn make_dirs(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let mut missing = Vec::new();
    for dir in path.ancestors() {
        if disk.exists(dir)? {
            break;
        }
        missing.push(dir);
    }
    missing.into_iter().rev().try_for_each(|dir| match disk.create_dir(dir) {
        Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    })
}

pub(crate) fn no_store(path: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no store at {}", path.display()))
        .with_hint("check the path; only an ingest or `Store::open_or_create` makes a store")
}

pub(crate) fn outcome_unknown(cause: Error) -> Error {
    if cause.kind() == ErrorKind::OutcomeUnknown {
        return cause;
    }
    Error::new(
        ErrorKind::OutcomeUnknown,
        "the store could not be written, so the outcome is unknown",
    )
    .with_cause(cause)
    .with_hint("free some space or mend the disk; the store then goes on from its last commit")
}
