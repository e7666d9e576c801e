//! File events, from one inotify instance that all sources of the process share.
//!
//! A file is watched for writes, and a folder only for its names. So a busy file that is not read, such
//! as the output, wakes nobody, and a write through another name or mount is seen. Each folder on the way
//! to them is watched for the names that lead on, since a link or a parent may be replaced too.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use inotify::{EventMask, Inotify, WatchDescriptor, WatchMask, Watches};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::Notify;

use super::disk::{Disk, FileId, is_absence};
use super::os::{Os, now};
use super::schedule::Hints;
use super::way::{Names, Ways};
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
/// F2FS, ZFS, bcachefs, overlayfs, UBIFS, JFFS2, FAT, exFAT, SquashFS and EROFS.
const LOCAL: [u32; 15] = [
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
    0xE0F5_E1E2,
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

/// What a source wants to hear from a watch.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Interest {
    File(FileId),
    Folder,
    /// Only these names of a folder, which may be as busy as `/tmp`.
    Names(Arc<Names>),
}

type Listener = (Arc<Inbox>, Interest);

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
    // A mount changes what a path leads to, and inotify does not report it.
    let mounts = std::fs::File::open("/proc/self/mountinfo")?;
    let listen = move || loop {
        let mut waits =
            [PollFd::new(&inotify, PollFlags::IN), PollFd::new(&mounts, PollFlags::PRI)];
        let _ = poll(&mut waits, None);
        let mut has_news = !waits[1].revents().is_empty() && theirs.lock().tell_all();
        for event in inotify.read_events(&mut buffer).into_iter().flatten() {
            has_news |= theirs.lock().hear(&event.wd, event.mask, event.name);
        }
        if !has_news {
            std::thread::sleep(REST);
        }
    };
    std::thread::Builder::new().name("leftoff-events".into()).spawn(listen)?;
    Ok(shared)
}

impl Shared {
    fn tell_all(&self) -> bool {
        self.listeners
            .values()
            .flatten()
            .fold(false, |has_news, (inbox, _)| inbox.add(None) | has_news)
    }

    fn hear(&mut self, watch: &WatchDescriptor, what: EventMask, name: Option<&OsStr>) -> bool {
        if what.contains(EventMask::Q_OVERFLOW) {
            return self.tell_all();
        }
        let tell = |(inbox, interest): &Listener| match interest {
            Interest::File(id) if what == EventMask::MODIFY => inbox.add(Some(*id)),
            Interest::Names(names) if name.is_some_and(|name| !names.contains(name)) => false,
            _ => inbox.add(None),
        };
        let listeners = self.listeners.get(watch).into_iter().flatten();
        let has_news = listeners.fold(false, |has_news, listener| tell(listener) | has_news);
        if what.contains(EventMask::IGNORED) {
            self.listeners.remove(watch);
        }
        has_news
    }

    /// A new watch is a hint itself, since something may have happened just before it.
    fn add(&mut self, path: &Path, (inbox, interest): Listener) -> io::Result<WatchDescriptor> {
        let mask = if matches!(interest, Interest::File(_)) { OF_FILES } else { OF_FOLDERS };
        let watch = self.watches.add(path, mask)?;
        if self.listeners.len() >= self.most && !self.listeners.contains_key(&watch) {
            self.watches.remove(watch)?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        let listeners = self.listeners.entry(watch.clone()).or_default();
        if !listeners.iter().any(|(known, of)| Arc::ptr_eq(known, &inbox) && *of == interest) {
            inbox.add(None);
            listeners.push((inbox, interest));
        }
        Ok(watch)
    }

    fn remove(&mut self, watch: &WatchDescriptor, inbox: &Arc<Inbox>, interest: &Interest) {
        let Some(listeners) = self.listeners.get_mut(watch) else { return };
        listeners.retain(|(known, of)| !(Arc::ptr_eq(known, inbox) && of == interest));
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
    folders: Set<(WatchDescriptor, Interest)>,
    is_local: Map<u64, bool>,
}

impl Watcher {
    /// Watches just these and the ways to the `folders` and `links`, and says whether all of them will give events.
    pub fn watch<'a>(
        &mut self,
        folders: impl Iterator<Item = &'a Path>,
        links: impl Iterator<Item = &'a Path>,
        files: impl Iterator<Item = (FileId, &'a Path)>,
    ) -> bool {
        let Some(shared) = &*SHARED else { return false };
        let (mut before, mut is_whole) = (std::mem::take(&mut self.folders), true);
        let (folders, mut ways) = (Vec::from_iter(folders), Ways::default());
        folders.iter().copied().chain(links).for_each(|path| ways.add(path));
        let on_ways =
            ways.folders.into_iter().map(|(path, names)| (path, Interest::Names(names.into())));
        for (path, interest) in
            on_ways.chain(folders.iter().map(|path| (path.into(), Interest::Folder)))
        {
            match self.add(shared, &path, &interest) {
                Ok(watch) => {
                    let watched = (watch, interest);
                    before.remove(&watched);
                    self.folders.insert(watched);
                }
                // The folder before it on the way reports when it comes.
                Err(error) if is_absence(&error) => {}
                // A folder that can't be listed may still be passed through.
                Err(error) => is_whole &= interest == Interest::Folder && is_forbidden(error),
            }
        }
        before
            .iter()
            .for_each(|(watch, interest)| shared.lock().remove(watch, &self.inbox, interest));

        let mut before = std::mem::take(&mut self.files);
        for (id, path) in files {
            let known =
                before.remove(&id).filter(|watch| shared.lock().listeners.contains_key(watch));
            // Once the source must poll anyway, new watches would only use up the shared limit.
            match known
                .map(Ok)
                .or_else(|| is_whole.then(|| self.add(shared, path, &Interest::File(id))))
            {
                Some(Ok(watch)) => drop(self.files.insert(id, watch)),
                failed => is_whole &= failed.is_some_and(|failed| failed.is_err_and(is_forbidden)),
            }
        }
        before
            .iter()
            .for_each(|(id, watch)| shared.lock().remove(watch, &self.inbox, &Interest::File(*id)));
        is_whole
    }

    fn add(
        &mut self,
        shared: &Mutex<Shared>,
        path: &Path,
        interest: &Interest,
    ) -> io::Result<WatchDescriptor> {
        let watch = shared.lock().add(path, (self.inbox.clone(), interest.clone()))?;
        let is_local =
            || rustix::fs::statfs(path).is_ok_and(|of| LOCAL.contains(&(of.f_type as u32)));
        // The name may have gone to another file since the look.
        let is_right = Os::new().stat(path).is_ok_and(|stamp| {
            !matches!(interest, Interest::File(id) if *id != stamp.id())
                && *self.is_local.entry(stamp.device).or_insert_with(is_local)
        });
        if !is_right {
            shared.lock().remove(&watch, &self.inbox, interest);
            return Err(io::ErrorKind::Unsupported.into());
        }
        Ok(watch)
    }

    pub fn stop(&mut self) {
        if !(self.files.is_empty() && self.folders.is_empty()) {
            self.watch(std::iter::empty(), std::iter::empty(), std::iter::empty());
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_change_anywhere_on_the_way_to_a_folder_or_a_link_is_a_hint() {
        let cases = [
            ("ln -s a/logs logs", "logs", "ln -sfn b/logs logs"),
            ("ln -s a current", "current/logs", "ln -sfn b current"),
            ("true", "a/logs", "mv a a.old"),
            ("true", "a/new/logs", "mkdir a/new"),
            ("ln -s b/middle logs; ln -s ../a/logs b/middle", "logs", "ln -sfn logs b/middle"),
            ("ln -s ../../b/logs/1 a/logs/x.log", "a/logs/x.log", "touch b/logs/1"),
            ("ln -s b/loop logs; ln -s ../logs b/loop", "logs", "rm b/loop"),
        ];
        for (setup, path, change) in cases {
            let folder = tempfile::tempdir().unwrap();
            let run = |script| {
                let status = Command::new("sh").args(["-ec", script]).current_dir(&folder).status();
                assert!(status.unwrap().success());
            };
            ["mkdir -p a/logs b/logs", setup].into_iter().for_each(run);
            let (mut watcher, path) = (Watcher::default(), folder.path().join(path));
            let is_link = path.extension().is_some();
            let only = |is_wanted: bool| is_wanted.then_some(&*path).into_iter();
            watcher.watch(only(!is_link), only(is_link), std::iter::empty());
            // The new watches were a hint themselves.
            watcher.inbox.has_news.notified().await;
            *watcher.inbox.hints.lock() = Hints::default();
            run(change);
            let news =
                tokio::time::timeout(Duration::from_secs(60), watcher.inbox.has_news.notified());
            assert!(news.await.is_ok(), "`{change}` was not heard");
        }
    }
}
