//! When a look is due though no event asks for one, and which paths to watch for events.

use std::io::ErrorKind;
use std::path::Path;
use std::time::Duration;

use super::Tracker;
use super::track::{FilePlace, State, Track};
use crate::sources::file::disk::{Disk, FileId};
use crate::sources::file::table::{File, Refusal};

impl<D: Disk> Tracker<D> {
    /// The folders that the last looks listed.
    pub fn folders(&self) -> impl Iterator<Item = &Path> {
        self.visited.iter().flat_map(|visited| &visited.folders).map(|folder| &**folder)
    }

    /// The links that the last looks followed.
    pub fn links(&self) -> impl Iterator<Item = &Path> {
        self.visited.iter().flat_map(|visited| &visited.links).map(|link| &**link)
    }

    pub fn named_files(&self) -> impl Iterator<Item = (FileId, &Path)> {
        let named = self.table.files.iter().filter(|(_, file)| file.is_named);
        named.map(|(id, file)| (*id, &*file.entry.path))
    }

    /// The earliest end of a wait that needs a look at everything. A time in the past asks for
    /// polling.
    pub fn next_wait(&self) -> Option<Duration> {
        let of_files = self.table.files.values().filter_map(|file| self.wait_of_file(file));
        of_files.chain(self.tracks.values().filter_map(|track| self.wait_of_track(track))).min()
    }

    fn wait_of_file(&self, file: &File<D>) -> Option<Duration> {
        let sample = match &file.sample {
            Some(Err(Refusal::Io(error))) if error.kind() == ErrorKind::PermissionDenied => {
                return None;
            }
            Some(Err(Refusal::Packing(_))) => return None,
            // Preallocated space may be filled through a memory map, which gives no event.
            Some(Ok(sample)) if file.is_named && !sample.has_unwritten_space() => sample,
            _ => return Some(Duration::ZERO),
        };
        let has_half_line = sample.is_packed || sample.tail.text.end() > sample.tail.lines.end();
        has_half_line.then(|| self.quiet_at(file)).flatten()
    }

    fn wait_of_track(&self, track: &Track) -> Option<Duration> {
        let is_placed =
            matches!(track.place, FilePlace::In { .. } | FilePlace::Parked | FilePlace::Unreadable);
        if self.needs_commit(track)
            || track.state == State::New
            || (track.is_wanted() && !(track.has_feed && is_placed))
        {
            return Some(Duration::ZERO);
        }
        let joined = track.joined.as_ref().filter(|joined| joined.has_open())?;
        let open = joined.streams.iter().filter(|stream| !stream.open.is_empty());
        let ends = open.map(|stream| stream.open.touched_at().saturating_add(self.joining.wait));
        let retires = track.file.and_then(|id| self.quiet_at(self.table.files.get(&id)?));
        ends.filter(|end| *end > self.looked_at).chain(retires).min()
    }

    /// When a file will have been quiet for `rotation_wait`, or `None` if the last look was after
    /// that.
    fn quiet_at(&self, file: &File<D>) -> Option<Duration> {
        Some(file.quiet_at(self.settings.rotation_wait)).filter(|at| *at > self.looked_at)
    }
}
