//! The store's only interface to the file system, so that tests can substitute a failing disk.

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::path::Path;

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read an existing file.
    Read,
    /// Read and write an existing file.
    Write,
    /// Make the file, or empty it if it exists.
    Create,
}

/// The answer to [`Disk::try_lock`].
#[derive(Debug)]
pub enum Locked {
    /// The lock is held until this is dropped.
    Yes(Box<dyn Any + Send + Sync>),
    /// Someone else has it.
    No {
        /// Their process id, where the system tells.
        pid: Option<u32>,
    },
}

/// A file system. Nothing is durable until its file, or for a name its directory, is synced.
pub trait Disk: Debug + Send + Sync + 'static {
    /// Makes a directory that only its owner can enter. Its parent must exist.
    fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Whether anything has this name.
    fn exists(&self, path: &Path) -> io::Result<bool>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;
    /// Renames a file, atomically.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a directory without waiting. Shared locks exclude only an exclusive one.
    fn try_lock(&self, dir: &Path, shared: bool) -> io::Result<Locked>;
}

/// An open file.
pub trait DiskFile: Debug + Send + Sync + 'static {
    /// Its length in bytes.
    fn size(&self) -> io::Result<u64>;
    /// Fills `out`, or fails.
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    /// Writes all of `data`, or fails having written any part of it.
    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()>;
    /// Cuts the file, or extends it with zeros.
    fn set_size(&self, bytes: u64) -> io::Result<()>;
    /// Makes its content and length durable.
    fn sync(&self) -> io::Result<()>;
    /// The system's own handle, if there is one, for redb to lock.
    fn os_file(&self) -> Option<&std::fs::File> {
        None
    }
}
