//! The file system as the sinks and the spool need it, so that a test can put a failing disk behind
//! them.
#![cfg_attr(not(feature = "file"), expect(dead_code, reason = "the spool needs only a part"))]

use std::any::Any;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// The extended attribute that names the last run to write to a file.
const RUN_ATTRIBUTE: &str = "user.leftoff.run";
/// How many of a file's last bytes make up its [`ending`].
const ENDING_BYTES: u64 = 4096;
const PIECE_BYTES: u64 = 256 << 10;

/// What tells a file from others in its folder, whatever its name. The device's number is left
/// out, since a reboot can change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub inode: u64,
    /// The file's creation time in nanoseconds, if the file system keeps one. It tells apart two
    /// files that had the same inode number.
    pub born: Option<u64>,
    /// The last run to [claim](OpenFile::claim) the file, if the file system has extended
    /// attributes to record that in.
    pub run: Option<u64>,
}

/// What tells a file or a folder from all others until the next reboot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Node {
    pub device: u64,
    pub inode: u64,
}

pub(crate) struct ListedFile {
    pub name: OsString,
    pub inode: u64,
    pub bytes: u64,
}

/// The size of a file system, in bytes.
pub(crate) struct Space {
    pub total: u64,
    /// The bytes that an unprivileged user may still take.
    pub free: u64,
}

pub(crate) trait Disk: Send + Sync {
    /// Opens a regular file and locks it, or fails with [`io::ErrorKind::WouldBlock`] if it is
    /// locked already. With a `mode`, a missing file is made.
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>>;
    /// Opens a file in a folder that only this process writes to.
    fn open_unlocked(&self, path: &Path, create: bool) -> io::Result<Arc<dyn OpenFile>>;
    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>>;
    /// The total and free space of the file system that `path` is on.
    fn space(&self, path: &Path) -> io::Result<Space>;
    /// What is at `path`, following links.
    fn node(&self, path: &Path) -> io::Result<Option<Node>>;
    /// A folder's regular files, or none if there is no such folder.
    fn list(&self, folder: &Path) -> io::Result<Vec<ListedFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn make_folder(&self, folder: &Path) -> io::Result<()>;
    /// Locks a folder until the result is dropped.
    fn lock_folder(&self, folder: &Path) -> io::Result<Box<dyn Any + Send + Sync>>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub(crate) trait OpenFile: Send + Sync {
    fn identity(&self) -> io::Result<Identity>;
    fn node(&self) -> io::Result<Node>;
    /// Gives the file a new [`Identity::run`] if the file system allows, and syncs the file with
    /// its attributes.
    fn claim(&self) -> io::Result<()>;
    /// Whether the file has been deleted, and `path` was its last name.
    fn was_deleted_at(&self, path: &Path) -> io::Result<bool>;
    fn is_deleted(&self) -> io::Result<bool>;
    fn length(&self) -> io::Result<u64>;
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes` at its end, or fails having written any part of them.
    fn append(&self, bytes: &[u8]) -> io::Result<()>;
    fn cut(&self, length: u64) -> io::Result<()>;
    /// Makes its content and length durable.
    fn sync(&self) -> io::Result<()>;
}

/// The bytes of a file just before `length`. Their checksum shows a file that was rewritten.
pub(crate) fn ending(file: &dyn OpenFile, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length.min(ENDING_BYTES) as usize];
    file.read_at(length - bytes.len() as u64, &mut bytes).map(|()| bytes)
}

pub(crate) fn ending_checksum(file: &dyn OpenFile, length: u64) -> io::Result<u32> {
    ending(file, length).map(|bytes| crc32fast::hash(&bytes))
}

/// Whether a file still has the `length` bytes whose ending had this checksum.
pub(crate) fn still_has(file: &dyn OpenFile, length: u64, checksum: u32) -> io::Result<bool> {
    Ok(file.length()? >= length && ending_checksum(file, length)? == checksum)
}

/// Copies a file from `start` to its end.
pub(crate) fn copy(file: &dyn OpenFile, start: u64, to: &mut dyn Write) -> io::Result<()> {
    let (end, mut bytes) = (file.length()?, Vec::new());
    (start..end).step_by(PIECE_BYTES as usize).try_for_each(|at| {
        bytes.resize((end - at).min(PIECE_BYTES) as usize, 0);
        file.read_at(at, &mut bytes).and_then(|()| to.write_all(&bytes))
    })
}

pub(crate) struct Appending<'a>(pub &'a dyn OpenFile);

impl Write for Appending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

pub(crate) fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| match cause.kind() {
        io::ErrorKind::WouldBlock => {
            Error::new(ErrorKind::Held, format!("{} is locked by another process", path.display()))
                .with_hint("stop that process, or give this one an output of its own")
        }
        _ => Error::io(format!("can't {verb} {}", path.display()), cause),
    }
}

/// The machine's own file system.
pub(crate) struct OsDisk;

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    use io::ErrorKind::{NotADirectory, NotFound};
    match result {
        Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => Ok(None),
        result => result.map(Some),
    }
}

fn node_of(found: &fs::Metadata) -> Node {
    Node { device: found.dev(), inode: found.ino() }
}

impl Disk for OsDisk {
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>> {
        let mut options = File::options();
        // A write at an offset would leave a hole in a file that another program has just emptied.
        options.read(true).append(true).create(mode.is_some());
        Ok(Arc::new(OsFile::locked(options.mode(mode.unwrap_or(0)).open(path)?)?))
    }

    fn open_unlocked(&self, path: &Path, create: bool) -> io::Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(OsFile(File::options().append(true).create(create).mode(0o600).open(path)?)))
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(OsFile(File::open(path)?)))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let found = rustix::fs::statvfs(path)?;
        // Some file systems report a size of zero: treat their space as unlimited.
        let bytes = |blocks: u64| {
            if found.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(found.f_frsize) }
        };
        Ok(Space { total: bytes(found.f_blocks), free: bytes(found.f_bavail) })
    }

    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        Ok(unless_missing(fs::metadata(path))?.as_ref().map(node_of))
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<ListedFile>> {
        let mut files = Vec::new();
        for entry in unless_missing(fs::read_dir(folder))?.into_iter().flatten() {
            let entry = entry?;
            if let Some(found) = unless_missing(entry.metadata())?.filter(fs::Metadata::is_file) {
                files.push(ListedFile {
                    name: entry.file_name(),
                    inode: found.ino(),
                    bytes: found.len(),
                });
            }
        }
        Ok(files)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        unless_missing(fs::remove_file(path)).map(drop)
    }

    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir(folder)
    }

    fn lock_folder(&self, folder: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(OsFile::locked(File::open(folder)?)?))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }
}

/// A file or folder of the machine's own file system.
struct OsFile(File);

impl OsFile {
    fn locked(file: File) -> io::Result<Self> {
        file.try_lock()?;
        Ok(Self(file))
    }
}

impl Drop for OsFile {
    // Closing alone keeps the lock while a child process that is starting has the descriptor too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

impl OpenFile for OsFile {
    fn identity(&self) -> io::Result<Identity> {
        let (found, mut run) = (self.0.metadata()?, [0; 8]);
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let is_claimed = rustix::fs::fgetxattr(&self.0, RUN_ATTRIBUTE, &mut run) == Ok(run.len());
        Ok(Identity {
            inode: found.ino(),
            born: born.map(|born| born.as_nanos() as u64),
            run: is_claimed.then_some(u64::from_le_bytes(run)),
        })
    }

    fn node(&self) -> io::Result<Node> {
        self.0.metadata().map(|found| node_of(&found))
    }

    fn claim(&self) -> io::Result<()> {
        let run = fastrand::u64(..).to_le_bytes();
        // Not every file system has attributes.
        let _ = rustix::fs::fsetxattr(&self.0, RUN_ATTRIBUTE, &run, XattrFlags::empty());
        self.0.sync_all()
    }

    fn was_deleted_at(&self, path: &Path) -> io::Result<bool> {
        let mut deleted = path.as_os_str().to_owned();
        deleted.push(" (deleted)");
        let last_name = fs::read_link(format!("/proc/self/fd/{}", self.0.as_raw_fd())).ok();
        Ok(self.is_deleted()? && last_name.is_none_or(|name| name == deleted))
    }

    fn is_deleted(&self) -> io::Result<bool> {
        self.0.metadata().map(|found| found.nlink() == 0)
    }

    fn length(&self) -> io::Result<u64> {
        self.0.metadata().map(|found| found.len())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(out, offset)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        (&self.0).write_all(bytes)
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lock_ends_with_its_holder_though_a_starting_child_has_a_copy_of_the_descriptor() {
        let folder = tempfile::tempdir().unwrap();
        let held = OsFile::locked(File::open(folder.path()).unwrap()).unwrap();
        let _childs_copy = held.0.try_clone().unwrap();
        let refused = OsDisk.lock_folder(folder.path()).unwrap_err();
        assert_eq!(refused.kind(), io::ErrorKind::WouldBlock);
        drop(held);
        assert!(OsDisk.lock_folder(folder.path()).is_ok());
    }
}
