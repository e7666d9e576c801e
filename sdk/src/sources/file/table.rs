//! The files that looks have found: their samples, and the descriptors that hold them.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::disk::{Disk, FileId, Stamp, is_absence};

use super::print::Print;
use super::sample::{Sample, Tail};
use super::scan::ScanEntry;
use super::text::{Text, Window};
use super::{Map, Now};
use crate::sources::lines::{HOLE_BYTES, LineSettings};

/// The coarsest resolution of file times. A write this soon after another may not change them.
const TIME_STEP: Duration = Duration::from_secs(2);

/// From this many files on, it is quicker to sync their whole device than each of them.
const MANY_TO_SYNC: usize = 256;

pub(super) struct File<D: Disk> {
    pub entry: Arc<ScanEntry>,
    pub stamp: Stamp,
    /// The last scan found the file by a name. If not, only its descriptor holds it, and `entry` is
    /// out of date.
    pub is_named: bool,
    /// Its place among its log's files at the last look, oldest first.
    pub rank: Option<usize>,
    /// `None` until it has been opened.
    pub sample: Option<Result<Sample, Refusal>>,
    /// The sample is of an earlier stamp.
    pub is_stale: bool,
    /// Changes whenever the file does anything but grow.
    pub version: u64,
    /// Its descriptor has been open since before this look.
    pub is_watched: bool,
    /// A look has decided what the file is, since the file last changed.
    pub is_judged: bool,
    /// All that was sampled is durable.
    pub is_synced: bool,
    /// Where unpacking has got to, so that a packed file that grows is not unpacked from its start.
    window: Option<Box<Window>>,
    /// An error from reading. The next sample fails with it, as sampling alone might miss the
    /// fault.
    fault: Option<io::Error>,
    open: Option<D::File>,
    /// When a change was last seen, and how old the change was by then.
    changed: (Duration, Duration),
    may_hide_a_write: bool,
    /// `digest` and `answers` cache what the matcher has asked since the file last changed.
    pub digest: Option<Print>,
    pub answers: Vec<(Print, bool)>,
}

/// Why a file can't be read.
#[derive(Debug)]
pub(super) enum Refusal {
    Packing(&'static str),
    Io(io::Error),
}

pub(super) struct Table<D: Disk> {
    disk: Arc<D>,
    pub files: Map<FileId, Box<File<D>>>,
    settings: LineSettings,
    window: Window,
    versions: u64,
}

impl<D: Disk> File<D> {
    pub fn sample(&self) -> Option<&Sample> {
        self.sample.as_ref()?.as_ref().ok()
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn close(&mut self) {
        (self.open, self.is_watched) = (None, false);
    }

    /// For how long nothing had happened to it at `now`.
    pub fn quiet_for(&self, now: Duration) -> Duration {
        now.saturating_sub(self.changed.0) + self.changed.1
    }

    /// When the file will have been quiet for `wait`.
    pub fn quiet_at(&self, wait: Duration) -> Duration {
        self.changed.0.saturating_add(wait.saturating_sub(self.changed.1))
    }

    /// Stands in for the digest of a file that can't be read.
    pub fn digest_of_stamp(&self) -> u64 {
        xxh3_64_with_seed(&self.stamp.bytes.to_le_bytes(), self.stamp.written_ns)
    }

    fn restamp(&mut self, stamp: Stamp, now: Now) {
        if std::mem::replace(&mut self.stamp, stamp) != stamp {
            (self.is_stale, self.changed) = (true, (now.steady, Duration::ZERO));
        }
    }
}

impl<D: Disk> Table<D> {
    pub fn new(disk: Arc<D>, settings: LineSettings) -> Self {
        Self { disk, files: Map::default(), settings, window: Window::default(), versions: 0 }
    }

    /// Adds or updates a file that a scan found.
    pub fn note(&mut self, entry: ScanEntry, stamp: Stamp, now: Now) {
        if let Some(file) = self.files.get_mut(&stamp.id()) {
            if *file.entry != entry {
                file.rank.take_if(|_| file.entry.log != entry.log);
                file.entry = Arc::new(entry);
            }
            file.is_named = true;
            return file.restamp(stamp, now);
        }
        let age = Duration::from_nanos(now.wall_ns.saturating_sub(stamp.changed_ns));
        let file = File {
            entry: Arc::new(entry),
            stamp,
            is_named: true,
            rank: None,
            sample: None,
            is_stale: true,
            version: 0,
            is_watched: false,
            is_judged: false,
            is_synced: false,
            window: None,
            fault: None,
            open: None,
            changed: (now.steady, age),
            may_hide_a_write: false,
            digest: None,
            answers: Vec::new(),
        };
        self.files.insert(stamp.id(), Box::new(file));
    }

    /// Takes over the files of another table, with their descriptors.
    pub fn inherit(&mut self, earlier: &mut Self) {
        (self.files, self.versions) = (std::mem::take(&mut earlier.files), earlier.versions);
        for file in self.files.values_mut().filter(|_| self.settings != earlier.settings) {
            (file.sample, file.is_stale) = (None, true);
        }
    }

    /// Asks for a file's stamp again, through its descriptor if it has one. False if it is gone.
    pub fn restat(&mut self, id: &FileId, now: Now) -> bool {
        let stamp = self.live_stamp(id);
        stamp.zip(self.files.get_mut(id)).map(|(stamp, file)| file.restamp(stamp, now)).is_some()
    }

    pub fn live_stamp(&self, id: &FileId) -> Option<Stamp> {
        let file = self.files.get(id)?;
        let stamp = match &file.open {
            Some(open) => self.disk.stat_open(open),
            None => self.disk.stat(&file.entry.path),
        };
        stamp.ok().filter(|stamp| stamp.id() == *id)
    }

    /// Whether a file needs a new sample. This reads one whose stamp may not show a write.
    pub fn has_changed(&mut self, id: &FileId, now: Now) -> bool {
        let Some(file) = self.files.get_mut(id) else { return true };
        let sample = match &file.sample {
            _ if file.is_stale => return true,
            // A change of permissions shows in the stamp. Recovery from any other I/O error does
            // not, so such a file is sampled again.
            Some(Err(Refusal::Io(error))) => {
                return error.kind() != io::ErrorKind::PermissionDenied;
            }
            Some(Ok(sample)) if file.may_hide_a_write || sample.has_unwritten_space() => sample,
            _ => return false,
        };
        let (guard, end) = (sample.guard, sample.tail.text.end());
        let is_padded = sample.has_unwritten_space();
        file.may_hide_a_write = file.quiet_for(now.steady) < TIME_STEP;
        let is_same = self.with_bytes(id, |bytes| {
            let is_blank = |space: &[u8]| space.iter().all(|byte| *byte == 0);
            Ok(bytes.has(guard)? && (!is_padded || is_blank(bytes.bytes(end, HOLE_BYTES)?)))
        });
        let file = self.files.get_mut(id).filter(|_| !is_same.unwrap_or(false));
        file.map(|file| (file.is_stale, file.changed) = (true, (now.steady, Duration::ZERO)))
            .is_some()
    }

    /// Takes a new sample. False if the file is no longer where it was found.
    pub fn resample(&mut self, id: &FileId, now: Now) -> bool {
        let Some(file) = self.files.get_mut(id) else { return false };
        let (before, settings) = (file.sample.take().and_then(Result::ok), self.settings);
        let fault = file.fault.take();
        let taken = self.with_file(id, |disk, open, window| {
            fault.map_or(Ok(()), Err)?;
            let stamp = disk.stat_open(open)?;
            let sample = Sample::take(disk, open, stamp.bytes, settings, window)?;
            let mut bytes = Text { disk, file: open, size: stamp.bytes, is_packed: false, window };
            let has_grown = match (&before, &sample) {
                (Some(before), Ok(now)) if before.is_packed == now.is_packed => {
                    let has_head = before.head == now.head || before.is_packed;
                    bytes.has(before.guard)? && (has_head || bytes.has(before.head)?)
                }
                _ => false,
            };
            Ok((stamp, sample, has_grown))
        });
        let Some(file) = self.files.get_mut(id) else { return false };
        let (sample, has_grown) = match taken {
            Err(error) if is_absence(&error) => return false,
            Err(error) => (Err(Refusal::Io(error)), false),
            Ok((stamp, sample, has_grown)) => {
                file.restamp(stamp, now);
                (sample.map_err(Refusal::Packing), has_grown)
            }
        };
        let is_same = |before: &Sample| {
            sample.as_ref().is_ok_and(|now| (before.size, before.guard) == (now.size, now.guard))
        };
        // A rename changes the stamp and no byte, so a packed file keeps its measured tail.
        let same = before.filter(|before| has_grown && is_same(before));
        if same.is_none() {
            (file.digest, file.is_synced, file.is_judged) = (None, false, false);
            file.answers.clear();
        }
        if !has_grown {
            self.versions += 1;
            (file.version, file.window) = (self.versions, None);
        }
        file.sample = Some(same.map_or(sample, Ok));
        file.may_hide_a_write = file.quiet_for(now.steady) < TIME_STEP;
        file.is_stale = false;
        true
    }

    /// Whether a file still holds what was sampled, and so held it at every read since.
    pub fn is_intact(&mut self, id: &FileId) -> bool {
        let Some(sample) = self.files.get(id).and_then(|file| file.sample()) else { return true };
        let guard = sample.guard;
        let head = Some(sample.head).filter(|head| !sample.is_packed && *head != guard);
        let holds = self
            .with_bytes(id, |bytes| Ok(bytes.has(head.unwrap_or_default())? && bytes.has(guard)?));
        let file = self.files.get_mut(id).filter(|_| !holds.unwrap_or(false));
        file.map(|file| file.is_stale = true).is_none()
    }

    /// Makes all that was sampled durable. Otherwise a power cut could keep a checkpoint and lose
    /// the bytes that it knows the file by, and the file would be read again from 0.
    pub fn sync(&mut self, id: &FileId) {
        let Some(file) = self.files.get_mut(id).filter(|file| !file.is_synced) else { return };
        let path = file.entry.path.clone();
        let synced = self.with_file(id, |disk, open, _| Ok(disk.sync(open)));
        // After a failed sync the lines are still read. It is not retried, as a later success would
        // not prove them durable.
        if let Ok(Err(error)) = &synced {
            let path = path.display();
            tracing::warn!("{path} can't be synced, so a power cut may repeat it: {error}");
        }
        self.files.get_mut(id).into_iter().for_each(|file| file.is_synced = synced.is_ok());
    }

    /// Syncs these files in one call for each device that has many of them, and leaves the rest.
    pub fn sync_many(&mut self, ids: impl Iterator<Item = FileId>) {
        let mut ids = Vec::from_iter(ids);
        ids.retain(|id| self.files.get(id).is_some_and(|file| !file.is_synced));
        ids.sort_unstable();
        for ids in ids.chunk_by(|a, b| a.0 == b.0).filter(|ids| ids.len() >= MANY_TO_SYNC) {
            let synced = self.with_file(&ids[0], |disk, open, _| Ok(disk.sync_device(open)));
            for id in ids.iter().filter(|_| matches!(synced, Ok(true))) {
                self.files.entry(*id).and_modify(|file| file.is_synced = true);
            }
        }
    }

    /// Makes the next look sample a file again, as a read gave unexpected bytes or failed with
    /// `fault`.
    pub fn distrust(&mut self, id: &FileId, fault: Option<io::Error>) {
        let Some(file) = self.files.get_mut(id) else { return };
        (file.is_stale, file.window) = (true, None);
        file.fault = fault.filter(|fault| !is_absence(fault));
    }

    pub fn drop_window(&mut self, id: &FileId) {
        self.files.get_mut(id).into_iter().for_each(|file| file.window = None);
    }

    /// Opens a file, and leaves it open if there is a descriptor to spare.
    pub fn hold(&mut self, id: &FileId) {
        let _ = self.with_file(id, |_, _, _| Ok(()));
    }

    /// Reads a file's text as it was sampled, going on from its own window if it has one.
    pub fn read<T>(
        &mut self,
        id: &FileId,
        read: impl FnOnce(&mut Text<'_, D>, &Sample) -> io::Result<T>,
    ) -> io::Result<T> {
        let file = self.files.get_mut(id).ok_or(Errno::NOENT)?;
        let is_packed = file.sample().is_some_and(|sample| sample.is_packed);
        let mut own = is_packed.then(|| file.window.take().unwrap_or_default());
        let result = self.with_text(id, own.as_deref_mut(), read);
        self.files.get_mut(id).into_iter().for_each(|file| file.window = own.take());
        result
    }

    pub fn with_text<T>(
        &mut self,
        id: &FileId,
        own: Option<&mut Window>,
        read: impl FnOnce(&mut Text<'_, D>, &Sample) -> io::Result<T>,
    ) -> io::Result<T> {
        let sample = self.files.get(id).and_then(|file| file.sample()).ok_or(Errno::NOENT)?.clone();
        self.with_file(id, |disk, file, shared| {
            let (size, is_packed, window) = (sample.size, sample.is_packed, own.unwrap_or(shared));
            read(&mut Text { disk, file, size, is_packed, window }, &sample)
        })
    }

    /// Reads the bytes on disk, as they are now.
    fn with_bytes<T>(
        &mut self,
        id: &FileId,
        read: impl FnOnce(&mut Text<'_, D>) -> io::Result<T>,
    ) -> io::Result<T> {
        self.with_file(id, |disk, file, window| {
            read(&mut Text { disk, file, size: u64::MAX, is_packed: false, window })
        })
    }

    fn with_file<T>(
        &mut self,
        id: &FileId,
        work: impl FnOnce(&D, &D::File, &mut Window) -> io::Result<T>,
    ) -> io::Result<T> {
        let file = self.files.get_mut(id).ok_or(Errno::NOENT)?;
        let was_open = file.open.is_some();
        let open = match &mut file.open {
            Some(open) => open,
            closed => {
                let open = self.disk.open(&file.entry.path)?;
                if self.disk.stat_open(&open)?.id() != *id {
                    return Err(Errno::NOENT.into());
                }
                closed.insert(open)
            }
        };
        let result = work(&*self.disk, open, &mut self.window);
        self.window.clear();
        if !was_open && self.disk.spare_descriptors() < 0 {
            file.close();
        }
        result
    }

    /// How a file's whole text ends, which for a packed one means unpacking it.
    pub fn tail(&mut self, id: &FileId) -> io::Result<Tail> {
        let sampled = self.files.get(id).and_then(|file| file.sample()).ok_or(Errno::NOENT)?;
        if sampled.tail.ending.is_some() {
            return Ok(sampled.tail.clone());
        }
        let tail = self.with_text(id, None, |text, s| Tail::scan(text, &s.lines, 0, u64::MAX))?;
        if let Some(Some(Ok(sample))) = self.files.get_mut(id).map(|file| &mut file.sample) {
            sample.tail = tail.clone();
        }
        Ok(tail)
    }
}
