//! File events, from one inotify instance that all sources of the process share.
//!
//! A file is watched for writes, and a folder only for its names. So a busy file that is not read, such
//! as the output, wakes nobody, and a write through another name or mount is seen.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::disk::{Disk, FileId, is_absence};
use super::os::{Os, now};
use super::schedule::Hints;
use super::{Map, Set};

const OF_FILES: WatchMask = WatchMask::MODIFY.union(WatchMask::ATTRIB).union(WatchMask::MOVE_SELF);
const OF_FOLDERS: WatchMask = WatchMask::CREATE
    .union(WatchMask::DELETE)
    .union(WatchMask::MOVE)
    .union(WatchMask::ATTRIB)
    .union(WatchMask::MOVE_SELF)
    .union(WatchMask::ONLYDIR);
/// The pause after events that said nothing new. It lets the kernel merge a busy writer's events.
const REST: Duration = Duration::from_millis(10);
/// The file systems that only this machine's kernel writes to: ext2 to ext4, XFS, Btrfs, tmpfs, ramfs,
/// F2FS, ZFS, bcachefs, overlayfs, UBIFS, JFFS2, FAT, exFAT and SquashFS.
const LOCAL: [u32; 14] = [
    0xEF53,
    0x5846_5342,
    0x9123_683E,
    0x0102_1994,
    0x8584_58F6,
    0xF2F5_2010,
    0x2FC1_2FC1,
    0xCA45_1A4E,
    0x794C_7630,
    0x2405_1905,
    0x72B6,
    0x4D44,
    0x2011_BAB0,
    0x7371_7368,
];

/// `None` if the kernel gives no instance.
static SHARED: LazyLock<Option<Arc<Mutex<Shared>>>> = LazyLock::new(|| {
    start().inspect_err(|cause| tracing::debug!("there are no file events: {cause}")).ok()
});

/// Where a source's hints wait.
#[derive(Default)]
pub(super) struct Inbox {
    pub hints: Mutex<Hints>,
    pub has_news: Notify,
}

impl Inbox {
    fn add(&self, written: Option<FileId>) -> bool {
        let is_first = self.hints.lock().add(written, now().steady);
        is_first.then(|| self.has_news.notify_one()).is_some()
    }
}

/// The inbox that a watch reports to, and the watched file, or `None` for a folder.
type Listener = (Arc<Inbox>, Option<FileId>);

struct Shared {
    watches: Watches,
    listeners: HashMap<WatchDescriptor, Vec<Listener>>,
    /// The most watches to take. Half of the user's limit is left to other programs.
    most: usize,
}

fn start() -> io::Result<Arc<Mutex<Shared>>> {
    let mut inotify = Inotify::init()?;
    let limit = std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches");
    let most = limit.ok().and_then(|text| text.trim().parse().ok()).unwrap_or(8192_usize) / 2;
    let shared = Shared { watches: inotify.watches(), listeners: HashMap::new(), most };
    let shared = Arc::new(Mutex::new(shared));
    let (theirs, mut buffer) = (shared.clone(), vec![0; 16 << 10]);
    let listen = move || loop {
        let mut has_news = false;
        for event in inotify.read_events_blocking(&mut buffer).into_iter().flatten() {
            has_news |= theirs.lock().hear(&event.wd, event.mask);
        }
        if !has_news {
            std::thread::sleep(REST);
        }
    };
    std::thread::Builder::new().name("leftoff-events".into()).spawn(listen)?;
    Ok(shared)
}

impl Shared {
    fn hear(&mut self, watch: &WatchDescriptor, what: EventMask) -> bool {
        let tell = |has_news, (inbox, file): &Listener| {
            inbox.add(file.filter(|_| what == EventMask::MODIFY)) | has_news
        };
        if what.contains(EventMask::Q_OVERFLOW) {
            return self.listeners.values().flatten().fold(false, tell);
        }
        let has_news = self.listeners.get(watch).into_iter().flatten().fold(false, tell);
        if what.contains(EventMask::IGNORED) {
            self.listeners.remove(watch);
        }
        has_news
    }

    /// A new watch is a hint itself, since something may have happened just before it.
    fn add(&mut self, path: &Path, (inbox, file): Listener) -> io::Result<WatchDescriptor> {
        let watch = self.watches.add(path, if file.is_some() { OF_FILES } else { OF_FOLDERS })?;
        if self.listeners.len() >= self.most && !self.listeners.contains_key(&watch) {
            self.watches.remove(watch)?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        let listeners = self.listeners.entry(watch.clone()).or_default();
        if !listeners.iter().any(|(known, of)| Arc::ptr_eq(known, &inbox) && *of == file) {
            inbox.add(None);
            listeners.push((inbox, file));
        }
        Ok(watch)
    }

    fn remove(&mut self, watch: &WatchDescriptor, inbox: &Arc<Inbox>, file: Option<FileId>) {
        let Some(listeners) = self.listeners.get_mut(watch) else { return };
        listeners.retain(|(known, of)| !(Arc::ptr_eq(known, inbox) && *of == file));
        if listeners.is_empty() {
            self.listeners.remove(watch);
            // This fails harmlessly if the watched file has gone already.
            let _ = self.watches.remove(watch.clone());
        }
    }
}

/// One source's watches.
#[derive(Default)]
pub(super) struct Watcher {
    pub inbox: Arc<Inbox>,
    files: Map<FileId, WatchDescriptor>,
    folders: Set<WatchDescriptor>,
    is_local: Map<u64, bool>,
}

impl Watcher {
    /// Watches just these, and says whether all of them will give events.
    pub fn watch<'a>(
        &mut self,
        folders: impl Iterator<Item = &'a Path>,
        files: impl Iterator<Item = (FileId, &'a Path)>,
    ) -> bool {
        let Some(shared) = &*SHARED else { return false };
        let (mut before, mut is_whole) = (std::mem::take(&mut self.folders), true);
        for folder in folders {
            // For a missing folder, watch its nearest ancestor that exists.
            let mut tries = folder.ancestors().map(|folder| self.add(shared, folder, None));
            match tries.find(|watch| !watch.as_ref().is_err_and(is_absence)) {
                Some(Ok(watch)) => {
                    before.remove(&watch);
                    self.folders.insert(watch);
                }
                failed => is_whole &= failed.is_some_and(|failed| failed.is_err_and(is_forbidden)),
            }
        }
        before.iter().for_each(|watch| shared.lock().remove(watch, &self.inbox, None));

        let mut before = std::mem::take(&mut self.files);
        for (id, path) in files {
            let known =
                before.remove(&id).filter(|watch| shared.lock().listeners.contains_key(watch));
            // Once the source must poll anyway, new watches would only use up the shared limit.
            match known.map(Ok).or_else(|| is_whole.then(|| self.add(shared, path, Some(id)))) {
                Some(Ok(watch)) => drop(self.files.insert(id, watch)),
                failed => is_whole &= failed.is_some_and(|failed| failed.is_err_and(is_forbidden)),
            }
        }
        before.iter().for_each(|(id, watch)| shared.lock().remove(watch, &self.inbox, Some(*id)));
        is_whole
    }

    fn add(
        &mut self,
        shared: &Mutex<Shared>,
        path: &Path,
        file: Option<FileId>,
    ) -> io::Result<WatchDescriptor> {
        let watch = shared.lock().add(path, (self.inbox.clone(), file))?;
        let is_local =
            || rustix::fs::statfs(path).is_ok_and(|of| LOCAL.contains(&(of.f_type as u32)));
        // The name may have gone to another file since the look.
        let is_right = Os::new().stat(path).is_ok_and(|stamp| {
            file.is_none_or(|id| id == stamp.id())
                && *self.is_local.entry(stamp.device).or_insert_with(is_local)
        });
        if !is_right {
            shared.lock().remove(&watch, &self.inbox, file);
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(watch)
    }

    pub fn stop(&mut self) {
        if !(self.files.is_empty() && self.folders.is_empty()) {
            self.watch(std::iter::empty(), std::iter::empty());
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.stop();
    }
}

/// Such a failure to watch needs no polling: the path can't be read either, and its folder's watch
/// reports a change of permissions.
fn is_forbidden(error: io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied
}
