//! The real file system, and the real clocks.

use std::fs::{self, File, FileType, Metadata};
use std::io;
use std::os::unix::fs::{DirEntryExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::fs::{Mode, OFlags, SeekFrom};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use super::Now;
use super::disk::{Disk, Inode, Kind, Listed, Stamp};

/// The files that all sources of this process have open, as they share its limit.
static OPEN_FILES: AtomicIsize = AtomicIsize::new(0);

pub(super) struct Os {
    most_open: isize,
}

pub(super) struct OsFile(File);

impl Os {
    /// Leaves half of the process's descriptors to the store, the output and the application.
    pub fn new() -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self { most_open: (limit / 2).try_into().unwrap_or(isize::MAX) }
    }
}

impl Drop for OsFile {
    fn drop(&mut self) {
        OPEN_FILES.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Disk for Os {
    type File = OsFile;

    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let listed = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            // Getting the type may take another system call, which fails if the file is gone. Treat
            // it as a link then, and let the later `stat` decide.
            let kind = entry.file_type().map_or(Kind::Link, kind_of);
            Ok(Listed { name: entry.file_name(), kind, inode_number: entry.ino() })
        };
        fs::read_dir(folder)?.map(listed).collect()
    }

    fn stat(&self, path: &Path) -> io::Result<Stamp> {
        fs::metadata(path).map(stamp_of)
    }

    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        path.canonicalize()
    }

    fn open(&self, path: &Path) -> io::Result<OsFile> {
        let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = rustix::fs::open(path, flags, Mode::empty())?;
        OPEN_FILES.fetch_add(1, Ordering::Relaxed);
        Ok(OsFile(file.into()))
    }

    fn spare_descriptors(&self) -> isize {
        self.most_open - OPEN_FILES.load(Ordering::Relaxed)
    }

    fn stat_open(&self, file: &OsFile) -> io::Result<Stamp> {
        file.0.metadata().map(stamp_of)
    }

    fn read(&self, file: &OsFile, buffer: &mut [u8], from: u64) -> io::Result<usize> {
        let mut count = 0;
        while count < buffer.len() {
            match file.0.read_at(&mut buffer[count..], from + count as u64) {
                Ok(0) => break,
                Ok(more) => count += more,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(count)
    }

    fn skip_sparse(&self, file: &OsFile, from: u64) -> u64 {
        match rustix::fs::seek(&file.0, SeekFrom::Data(from)) {
            Ok(data) => data,
            Err(Errno::NXIO) => u64::MAX,
            Err(_) => from,
        }
    }

    fn sync(&self, file: &OsFile) -> io::Result<()> {
        use io::ErrorKind::{InvalidInput, ReadOnlyFilesystem, Unsupported};
        file.0.sync_data().or_else(|error| match error.kind() {
            InvalidInput | ReadOnlyFilesystem | Unsupported => Ok(()),
            _ => Err(error),
        })
    }

    #[cfg(target_os = "linux")]
    fn sync_device(&self, file: &OsFile) -> bool {
        /// FUSE passes the sync of a file on to its server, but not that of a device.
        const FUSE: rustix::fs::FsWord = 0x6573_5546;
        rustix::fs::fstatfs(&file.0).is_ok_and(|system| system.f_type != FUSE)
            && rustix::fs::syncfs(&file.0).is_ok()
    }
}

fn kind_of(kind: FileType) -> Kind {
    match kind {
        _ if kind.is_file() => Kind::File,
        _ if kind.is_dir() => Kind::Folder,
        _ if kind.is_symlink() => Kind::Link,
        _ => Kind::Special,
    }
}

fn stamp_of(metadata: Metadata) -> Stamp {
    let ns = |time: io::Result<SystemTime>| time.map_or(0, nanoseconds);
    let changed_ns = metadata.ctime().saturating_mul(1_000_000_000);
    Stamp {
        kind: kind_of(metadata.file_type()),
        device: metadata.dev(),
        inode: Inode { number: metadata.ino(), born_ns: ns(metadata.created()) },
        bytes: metadata.len(),
        written_ns: ns(metadata.modified()),
        changed_ns: changed_ns.saturating_add(metadata.ctime_nsec()).max(0) as u64,
        is_deleted: metadata.nlink() == 0,
    }
}

fn nanoseconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |time| time.as_nanos() as u64)
}

pub(super) fn now() -> Now {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Now { steady: START.elapsed(), wall_ns: nanoseconds(SystemTime::now()) }
}
