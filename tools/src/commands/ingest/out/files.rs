//! The file system as the `--out` file needs it, so that a test can put a failing disk behind it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use rustix::fs::XattrFlags;
use serde::{Deserialize, Serialize};

/// The extended attribute that names the last run to write to a file.
const RUN_ATTRIBUTE: &str = "user.leftoff.run";

/// What tells a file from others in its folder, whatever its name. The device's number is left
/// out, since a reboot can change it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub inode: u64,
    /// When it was made, in nanoseconds, where that is kept: inode numbers are reused.
    pub born: Option<u64>,
    /// The last run to [claim](OpenFile::claim) it, where that can be kept.
    pub run: Option<u64>,
}

pub(crate) trait Files: Send + Sync {
    /// Opens a regular file and locks it. Another's lock is [`io::ErrorKind::WouldBlock`].
    /// With a `mode`, a missing file is made.
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>>;
    /// The name that this inode has in `folder`, if both exist.
    fn find(&self, folder: &Path, inode: u64) -> io::Result<Option<PathBuf>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
}

pub(crate) trait OpenFile: Send + Sync {
    fn identity(&self) -> io::Result<Identity>;
    /// Gives the file a new [`Identity::run`] if it can, and makes that and its content durable.
    fn claim(&self) -> io::Result<()>;
    /// Its length, or `None` if it has been deleted.
    fn length(&self) -> io::Result<Option<u64>>;
    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()>;
    /// Writes all of `bytes`, or fails having written any part of them.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;
    fn cut(&self, length: u64) -> io::Result<()>;
    /// Makes its content and length durable.
    fn sync(&self) -> io::Result<()>;
}

/// The machine's own file system.
pub(crate) struct OsFiles;

impl Files for OsFiles {
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>> {
        let mut options = File::options();
        options.read(true).write(true).create(mode.is_some()).truncate(false);
        let file = options.mode(mode.unwrap_or(0)).open(path)?;
        file.try_lock()?;
        Ok(Arc::new(file))
    }

    fn find(&self, folder: &Path, inode: u64) -> io::Result<Option<PathBuf>> {
        use io::ErrorKind::{NotADirectory, NotFound};
        let entries = match fs::read_dir(folder) {
            Err(cause) if matches!(cause.kind(), NotFound | NotADirectory) => return Ok(None),
            entries => entries?,
        };
        for entry in entries {
            let entry = entry?;
            match entry.metadata() {
                Ok(found) if found.is_file() && found.ino() == inode => {
                    return Ok(Some(entry.path()));
                }
                Err(cause) if cause.kind() != NotFound => return Err(cause),
                _ => {}
            }
        }
        Ok(None)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }
}

impl OpenFile for File {
    fn identity(&self) -> io::Result<Identity> {
        let (found, mut run) = (self.metadata()?, [0; 8]);
        let born = found.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        let is_claimed = rustix::fs::fgetxattr(self, RUN_ATTRIBUTE, &mut run) == Ok(run.len());
        Ok(Identity {
            inode: found.ino(),
            born: born.map(|born| born.as_nanos() as u64),
            run: is_claimed.then_some(u64::from_le_bytes(run)),
        })
    }

    fn claim(&self) -> io::Result<()> {
        let run = fastrand::u64(..).to_le_bytes();
        // Not every file system has attributes.
        let _ = rustix::fs::fsetxattr(self, RUN_ATTRIBUTE, &run, XattrFlags::empty());
        self.sync_all()
    }

    fn length(&self) -> io::Result<Option<u64>> {
        self.metadata().map(|found| (found.nlink() > 0).then_some(found.len()))
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(out, offset)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }
}
