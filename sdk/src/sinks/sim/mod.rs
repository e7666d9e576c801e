//! The file and folder sinks and their store together, on a simulated disk.

mod crashes;
mod live;
mod outputs;

use std::any::Any;
use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::disk::{Disk, Identity, ListedFile, Node, OpenFile, Space};
use crate::sim::{self, Access, DiskFile, SimDisk, SimFile};

const STORE: &str = "/store";
/// The output is not in the store's folder, whose syncs would make the output's names durable too.
const FOLDER: &str = "/out";
const SOURCE: &str = "numbers";

fn new_disk(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.make_folder(Path::new(FOLDER)).unwrap();
    disk.sync_folder(Path::new("/")).unwrap();
    disk
}

impl Disk for SimDisk {
    fn open(&self, path: &Path, mode: Option<u32>) -> io::Result<Arc<dyn OpenFile>> {
        let is_new = mode.is_some() && !sim::Disk::exists(self, path)?;
        Ok(Arc::new(self.open_file(path, if is_new { Access::Create } else { Access::Write })?))
    }

    fn open_unlocked(&self, path: &Path, create: bool) -> io::Result<Arc<dyn OpenFile>> {
        Disk::open(self, path, create.then_some(0))
    }

    fn open_to_read(&self, path: &Path) -> io::Result<Arc<dyn OpenFile>> {
        Ok(Arc::new(self.open_file(path, Access::Read)?))
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { total: u64::MAX, free: u64::MAX })
    }

    fn node(&self, path: &Path) -> io::Result<Option<Node>> {
        match self.open_file(path, Access::Read) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            // A folder has no inode here.
            Err(cause) if cause.kind() == io::ErrorKind::InvalidInput => {
                Ok(Some(Node { device: 1, inode: 0 }))
            }
            file => file?.node().map(Some),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<ListedFile>> {
        let listed = |path: &std::path::PathBuf| {
            let file = self.open_file(path, Access::Read)?;
            Ok(ListedFile {
                name: path.file_name().unwrap().into(),
                inode: file.inode(),
                bytes: file.size()?,
            })
        };
        match SimDisk::list(self, folder) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            // Folders are left out: opening one fails with `InvalidInput`.
            paths => paths?
                .iter()
                .map(listed)
                .filter(|file: &io::Result<_>| {
                    !file.as_ref().is_err_and(|cause| cause.kind() == io::ErrorKind::InvalidInput)
                })
                .collect(),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        sim::Disk::rename(self, from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        SimDisk::remove(self, path)
    }

    fn make_folder(&self, folder: &Path) -> io::Result<()> {
        sim::Disk::create_dir(self, folder)
    }

    fn lock_folder(&self, _: &Path) -> io::Result<Box<dyn Any + Send + Sync>> {
        Ok(Box::new(()))
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        sim::Disk::sync_dir(self, folder)
    }
}

/// As on a file system with no birth times and no attributes.
impl OpenFile for SimFile {
    fn identity(&self) -> io::Result<Identity> {
        Ok(Identity { inode: self.inode(), born: None, run: None })
    }

    fn node(&self) -> io::Result<Node> {
        Ok(Node { device: 0, inode: self.inode() })
    }

    fn claim(&self) -> io::Result<()> {
        DiskFile::sync(self)
    }

    fn was_deleted_at(&self, _: &Path) -> io::Result<bool> {
        Ok(false)
    }

    fn is_deleted(&self) -> io::Result<bool> {
        Ok(false)
    }

    fn length(&self) -> io::Result<u64> {
        self.size()
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        DiskFile::read_at(self, offset, out)
    }

    fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.write_at(self.size()?, bytes)
    }

    fn cut(&self, length: u64) -> io::Result<()> {
        self.set_size(length)
    }

    fn sync(&self) -> io::Result<()> {
        DiskFile::sync(self)
    }
}
