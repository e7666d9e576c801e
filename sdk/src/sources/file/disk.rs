//! All that the source asks of a file system, so that it runs on a simulated one too.

use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use rustix::io::Errno;

pub(super) trait Disk {
    type File;

    /// The names in a folder. One that is renamed meanwhile may be missed, or come twice.
    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>>;
    /// Follows symbolic links.
    fn stat(&self, path: &Path) -> io::Result<Stamp>;
    /// The path with no symbolic link in it.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf>;
    /// Never blocks, even on a FIFO.
    fn open(&self, path: &Path) -> io::Result<Self::File>;
    /// How many more files may be held open. Negative if too many are.
    fn spare_descriptors(&self) -> isize;

    fn stat_open(&self, file: &Self::File) -> io::Result<Stamp>;
    /// Fills `buffer`, or as much of it as the file has bytes for.
    fn read(&self, file: &Self::File, buffer: &mut [u8], from: u64) -> io::Result<usize>;
    /// An offset from `from` on, before which the file is known to hold only zeros.
    fn skip_sparse(&self, file: &Self::File, from: u64) -> u64;
    fn sync(&self, file: &Self::File) -> io::Result<()>;
    /// Syncs all files on this one's device, and says whether it could.
    fn sync_device(&self, _file: &Self::File) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    File,
    Folder,
    Link,
    /// A FIFO, a socket or a device.
    Special,
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Listed {
    pub name: OsString,
    pub kind: Kind,
    pub inode_number: u64,
}

/// A file on a disk. Inode numbers are reused, so the time of birth, if known, tells their files
/// apart. The device is left out, as its number may change at a reboot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Inode {
    pub number: u64,
    /// 0 where the file system does not say.
    pub born_ns: u64,
}

/// Tells apart the files that exist at one time.
pub(super) type FileId = (u64, Inode);

/// A file's state at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Stamp {
    pub kind: Kind,
    pub device: u64,
    pub inode: Inode,
    pub bytes: u64,
    pub written_ns: u64,
    /// The last write, rename or change of permissions.
    pub changed_ns: u64,
    /// It has no name left in any folder.
    pub is_deleted: bool,
}

impl Stamp {
    pub fn id(&self) -> FileId {
        (self.device, self.inode)
    }

    /// When the file was made. With no time of birth, its last change serves as an upper bound.
    pub fn made_ns(&self) -> u64 {
        if self.inode.born_ns == 0 { self.changed_ns } else { self.inode.born_ns }
    }
}

/// Whether the error says that the path leads to nothing.
pub(super) fn is_absence(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG))
}
