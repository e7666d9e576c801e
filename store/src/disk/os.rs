//! The real file system.

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use super::{Access, Disk, DiskFile, Locked};

/// The machine's own file system.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OsDisk;

impl Disk for OsDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(dir)
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        // Don't follow links: a link to an unmounted disk must count as a store with a missing
        // file, not as an empty place for a new store.
        match fs::symlink_metadata(path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        // Opening a FIFO would wait for its other end.
        if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
        }
        let create = access == Access::Create;
        let mut options = File::options();
        options.read(true).write(access != Access::Read).create(create).truncate(create);
        Ok(Box::new(options.mode(0o600).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }

    fn try_lock(&self, dir: &Path, shared: bool) -> io::Result<Locked> {
        if !fs::metadata(dir)?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        let file = File::open(dir)?;
        match if shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => Ok(Locked::Yes(Box::new(DirLock(file)))),
            Err(TryLockError::WouldBlock) => Ok(Locked::No { pid: lock_holder(&file) }),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

struct DirLock(File);

impl Drop for DirLock {
    // Unlock explicitly: closing keeps the lock while a forked child has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// Linux lists each lock as `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`. Asking the
/// kernel works for a frozen holder and on a full disk, where a file with the pid would not.
fn lock_holder(dir: &File) -> Option<u32> {
    use std::io::{BufRead, Read};
    const MOST_BYTES: u64 = 16 << 20;
    let inode = format!(":{}", dir.metadata().ok()?.ino());
    let locks = io::BufReader::new(File::open("/proc/locks").ok()?.take(MOST_BYTES));
    locks.lines().map_while(Result::ok).find_map(|line| {
        match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => pid.parse().ok(),
            _ => None,
        }
    })
}

impl DiskFile for File {
    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.write_all_at(data, offset)
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    fn os_file(&self) -> Option<&File> {
        Some(self)
    }
}
