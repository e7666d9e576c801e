//! The simulated disk and its open files.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::content::Content;
use super::fault::{Call, Fault, Schedule};
use super::names::{Names, Node};
use crate::disk::{Access, Disk, DiskFile, Locked};

/// A file can't grow past this, so that a corrupt length can't take the machine's memory.
const MOST_FILE_BYTES: u64 = 1 << 32;

/// A disk and its page cache at one moment. Copies share their pages.
#[derive(Clone, Default)]
pub struct Image {
    names: Arc<Names>,
    /// The files, by inode. No inode is ever reused.
    files: Vec<Arc<Content>>,
}

impl Image {
    /// The disk that the next process finds if this one is killed: nothing is lost, and what was
    /// not synced still isn't.
    pub fn after_kill(&self, seed: u64) -> SimDisk {
        let (schedule, locks, recorded) = Default::default();
        let rng = Rng::with_seed(seed);
        SimDisk(Arc::new(Mutex::new(Machine {
            image: self.clone(),
            rng,
            schedule,
            locks,
            recorded,
        })))
    }

    /// The disk after a power cut: all that was synced, and a subset of the other sectors, lengths
    /// and names that `seed` picks.
    pub fn after_power_cut(&self, seed: u64) -> SimDisk {
        let mut rng = Rng::with_seed(seed);
        let names = Arc::new(self.names.after_power_cut(&mut rng));
        let files = self.files.iter().map(|f| Arc::new(f.after_power_cut(&mut rng))).collect();
        Self { names, files }.after_kill(rng.u64(..))
    }

    /// A file's bytes, as a read would see them.
    pub fn read(&self, path: impl AsRef<Path>) -> Option<Vec<u8>> {
        let pages = &self.files[self.inode(path.as_ref()).ok()?].cached;
        let mut bytes = vec![0; pages.bytes];
        pages.read(0, &mut bytes);
        Some(bytes)
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        match self.names.get(path) {
            Some(Node::File { inode }) => Ok(inode),
            Some(Node::Directory) => Err(ErrorKind::InvalidInput.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn check_dir(&self, dir: Option<&Path>) -> io::Result<()> {
        match dir.and_then(|dir| self.names.get(dir)) {
            Some(Node::Directory) => Ok(()),
            Some(Node::File { .. }) => Err(ErrorKind::NotADirectory.into()),
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    fn names_mut(&mut self) -> &mut Names {
        Arc::make_mut(&mut self.names)
    }

    fn file_mut(&mut self, inode: usize) -> &mut Content {
        Arc::make_mut(&mut self.files[inode])
    }
}

struct Machine {
    image: Image,
    rng: Rng,
    schedule: Schedule,
    /// The locks by directory. Each value says whether the lock is shared.
    locks: BTreeMap<PathBuf, Weak<bool>>,
    recorded: Option<Vec<Image>>,
}

impl Machine {
    fn admit(&mut self, call: Call) -> Result<(), Fault> {
        if let Some(recorded) = self.recorded.as_mut().filter(|_| call != Call::Look) {
            recorded.push(self.image.clone());
        }
        self.schedule.admit(call)
    }
}

/// A file system in memory. Clones are the same disk. Paths are absolute, and `/` exists.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<Machine>>);

impl SimDisk {
    /// An empty disk. `seed` decides how much of a short write or a failed sync gets through.
    pub fn new(seed: u64) -> Self {
        Image::default().after_kill(seed)
    }

    /// The disk as it is now. Take it before dropping a store, which writes as it closes.
    pub fn image(&self) -> Image {
        self.0.lock().image.clone()
    }

    /// Runs `work`, and returns the image from just before each of its calls that could change the
    /// disk: with [`Self::image`] after it, every moment at which it could crash.
    pub fn record<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Image>) {
        self.0.lock().recorded = Some(Vec::new());
        let result = work();
        (result, self.0.lock().recorded.take().unwrap_or_default())
    }

    /// Of the calls that `fault` strikes, lets `spared` succeed and fails the next.
    pub fn fail_once(&self, fault: Fault, spared: u64) {
        self.schedule(Some(fault), spared, false);
    }

    /// Of the calls that `fault` strikes, lets `spared` succeed and fails all others.
    pub fn fail_for_good(&self, fault: Fault, spared: u64) {
        self.schedule(Some(fault), spared, true);
    }

    /// Fails no more calls.
    pub fn mend(&self) {
        self.schedule(None, 0, false);
    }

    fn schedule(&self, fault: Option<Fault>, spared: u64, for_good: bool) {
        let schedule = &mut self.0.lock().schedule;
        *schedule = Schedule { fault, spared, for_good, ..*schedule };
    }

    /// How many calls were made.
    pub fn calls(&self) -> u64 {
        self.0.lock().schedule.calls
    }

    /// How many calls a fault has struck.
    pub fn failures(&self) -> u64 {
        self.0.lock().schedule.failures
    }

    /// As [`Disk::open`], for a file that can tell its identity.
    pub fn open_file(&self, path: &Path, access: Access) -> io::Result<SimFile> {
        let create = access == Access::Create;
        let image = &mut self.enter(if create { Call::Change } else { Call::Look })?.image;
        image.check_dir(path.parent())?;
        if create && image.names.get(path).is_none() {
            let inode = image.files.len();
            image.files.push(Arc::default());
            image.names_mut().change(None, Some(path), Node::File { inode });
        }
        let inode = image.inode(path)?;
        if create {
            image.file_mut(inode).set_size(0);
        }
        Ok(SimFile { disk: self.clone(), inode, writable: access != Access::Read })
    }

    /// The paths in a directory, in order.
    pub fn list(&self, dir: &Path) -> io::Result<Vec<PathBuf>> {
        let image = &self.enter(Call::Look)?.image;
        image.check_dir(Some(dir))?;
        Ok(image.names.cached.keys().filter(|path| path.parent() == Some(dir)).cloned().collect())
    }

    /// Removes a file's name. It stays usable for whoever has it open.
    pub fn remove(&self, path: &Path) -> io::Result<()> {
        self.move_file(path, None)
    }

    fn move_file(&self, from: &Path, to: Option<&Path>) -> io::Result<()> {
        let image = &mut self.enter(Call::Change)?.image;
        let inode = image.inode(from)?;
        to.into_iter().try_for_each(|to| image.check_dir(to.parent()))?;
        image.names_mut().change(Some(from), to, Node::File { inode });
        Ok(())
    }

    fn enter(&self, call: Call) -> io::Result<MutexGuard<'_, Machine>> {
        let mut machine = self.0.lock();
        machine.admit(call)?;
        Ok(machine)
    }
}

impl Disk for SimDisk {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let image = &mut self.enter(Call::Change)?.image;
        if image.names.get(dir).is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        image.check_dir(dir.parent())?;
        image.names_mut().change(None, Some(dir), Node::Directory);
        Ok(())
    }

    fn exists(&self, path: &Path) -> io::Result<bool> {
        Ok(self.enter(Call::Look)?.image.names.get(path).is_some())
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(self.open_file(path, access)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.move_file(from, Some(to))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let image = &mut self.enter(Call::Change)?.image;
        image.check_dir(Some(dir))?;
        image.names_mut().sync(dir);
        Ok(())
    }

    fn try_lock(&self, dir: &Path, shared: bool) -> io::Result<Locked> {
        let mut machine = self.enter(Call::Look)?;
        machine.image.check_dir(Some(dir))?;
        let lock = match machine.locks.get(dir).and_then(Weak::upgrade) {
            Some(held) if *held && shared => held,
            Some(_) => return Ok(Locked::No { pid: None }),
            None => Arc::new(shared),
        };
        machine.locks.insert(dir.into(), Arc::downgrade(&lock));
        Ok(Locked::Yes(Box::new(lock)))
    }
}

/// An open file of a [`SimDisk`].
#[derive(Debug)]
pub struct SimFile {
    disk: SimDisk,
    inode: usize,
    writable: bool,
}

impl SimFile {
    /// The file's identity, which renames and crashes keep and no other file ever has.
    pub fn inode(&self) -> u64 {
        self.inode as u64
    }

    fn may_write_up_to(&self, end: u64) -> io::Result<()> {
        match (self.writable, end <= MOST_FILE_BYTES) {
            (true, true) => Ok(()),
            (true, false) => Err(Fault::NoSpace.into()),
            (false, _) => Err(ErrorKind::PermissionDenied.into()),
        }
    }
}

impl DiskFile for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.enter(Call::Look)?.image.files[self.inode].cached.bytes as u64)
    }

    fn read_at(&self, offset: u64, out: &mut [u8]) -> io::Result<()> {
        let pages = &self.disk.enter(Call::Look)?.image.files[self.inode].cached;
        if offset.saturating_add(out.len() as u64) > pages.bytes as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        pages.read(offset as usize, out);
        Ok(())
    }

    fn write_at(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        self.may_write_up_to(offset.saturating_add(data.len() as u64))?;
        let mut machine = self.disk.0.lock();
        let admitted = machine.admit(Call::Write);
        let bytes = match admitted {
            Ok(()) => data.len(),
            Err(Fault::ShortWrite) => machine.rng.usize(..data.len().max(1)),
            Err(_) => 0,
        };
        machine.image.file_mut(self.inode).write(offset as usize, &data[..bytes]);
        Ok(admitted?)
    }

    fn set_size(&self, bytes: u64) -> io::Result<()> {
        self.may_write_up_to(bytes)?;
        self.disk.enter(Call::Change)?.image.file_mut(self.inode).set_size(bytes as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let machine = &mut *self.disk.0.lock();
        let admitted = machine.admit(Call::Sync);
        match admitted {
            Ok(()) => machine.image.file_mut(self.inode).sync(),
            Err(Fault::LostSync) => machine.image.file_mut(self.inode).fail_sync(&mut machine.rng),
            Err(_) => {}
        }
        Ok(admitted?)
    }
}

impl fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimDisk").finish_non_exhaustive()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names.cached.keys()).finish()
    }
}
