//! The `--out` file and its store together, on a simulated disk.

mod crashes;
mod live;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff::internals::sim::{SimDisk, SimFile};
use leftoff::internals::{Access, Disk, DiskFile};

use super::files::{Files, Identity, OpenFile};

const STORE: &str = "/store";
/// Apart from the store, whose own syncs would otherwise make the output's name durable.
const FOLDER: &str = "/out";
const OUT: &str = "/out/now";
const SOURCE: &str = "numbers";

fn new_disk(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.create_dir(Path::new(FOLDER)).unwrap();
    disk.sync_dir(Path::new("/")).unwrap();
    disk
}

impl Files for SimDisk {
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>> {
        let access =
            if mode.is_some() && !self.exists(path)? { Access::Create } else { Access::Write };
        Ok(Arc::new(self.open_file(path, access)?))
    }

    fn find(&self, folder: &Path, inode: u64) -> io::Result<Option<PathBuf>> {
        for path in self.list(folder)? {
            if self.open_file(&path, Access::Read)?.inode() == inode {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        Disk::rename(self, from, to)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        self.sync_dir(folder)
    }
}

/// As on a file system with no birth times and no attributes.
impl OpenFile for SimFile {
    fn identity(&self) -> io::Result<Identity> {
        Ok(Identity { inode: self.inode(), born: None, run: None })
    }

    fn claim(&self) -> io::Result<()> {
        DiskFile::sync(self)
    }

    fn length(&self) -> io::Result<Option<u64>> {
        self.size().map(Some)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        DiskFile::read_at(self, offset, out)
    }

    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        DiskFile::write_at(self, offset, bytes)
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.set_size(length)
    }

    fn sync(&self) -> io::Result<()> {
        DiskFile::sync(self)
    }
}
