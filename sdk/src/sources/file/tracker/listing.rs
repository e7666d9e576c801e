//! The store's side: which splits there are, what they are called, and where their ends lie.

use std::collections::BTreeMap;
use std::path::Path;

use super::Tracker;
use super::track::{FilePlace, Key, State, Track};
use super::trouble::unreadable;
use crate::source::{SplitInfo, Target};
use crate::sources::file::disk::Disk;
use crate::sources::file::mark::{FileMark, without_number};
use crate::sources::file::name::is_name_of;
use crate::sources::file::print::Print;
use crate::sources::file::text::Ending;
use crate::sources::file::{Map, Now};
use crate::{Checkpoint, Position, Result, SplitId, Status};

/// What the store holds.
#[derive(Default)]
pub(in super::super) struct Stored {
    pub splits: BTreeMap<SplitId, (Status, Option<Checkpoint>)>,
    pub dropped: u64,
}

impl<D: Disk> Tracker<D> {
    /// Takes in what the store holds. A look should come between this and [`list`](Self::list).
    pub fn take_stored(&mut self, stored: &Stored, now: Now) -> Result<()> {
        if self.run.is_none() {
            (self.tracks, self.keys, self.by_log, self.awaited) = Default::default();
            self.is_undecided = true;
        }

        for (id, (status, checkpoint)) in &stored.splits {
            let state = match status {
                Status::Active => State::Active,
                Status::Waiting => State::Waiting,
                _ => State::Over,
            };
            let mark = || FileMark::of(id, checkpoint.as_ref(), &self.working_folder);
            let mut track =
                self.keys.get(id).and_then(|key| self.tracks.get_mut(key)).map(Box::as_mut);
            if let Some((track, Position::Offset(offset))) =
                track.as_mut().zip(checkpoint.as_ref().map(Checkpoint::position))
            {
                track.committed = Some(*offset);
            }
            match track {
                None => {
                    let key = self.load(id, mark()?, state, now);
                    self.note_for_joining(key, checkpoint.as_ref());
                }
                // For a track that has a feed or has just ended one, the stored state may be out of
                // date.
                Some(track) if track.has_feed || track.state == state => {}
                Some(Track { state: State::Ended | State::CaughtUp, .. })
                    if state == State::Active => {}
                Some(track) => {
                    if state == State::Over && track.state != State::Ended {
                        track.mark.is_lost = mark()?.is_lost;
                    }
                    track.file.take_if(|_| track.mark.is_lost);
                    (track.state, track.flaw) = (state, None);
                    self.is_undecided |= track.place != FilePlace::Gone || state != State::Over;
                    self.troubles.are_stale = true;
                    if track.joined.is_some() {
                        self.work_out_loans(self.keys[id]);
                    }
                }
            }
        }
        if self.tracks.len() > stored.splits.len() {
            let is_stored =
                |track: &Track| track.id.as_ref().is_some_and(|id| stored.splits.contains_key(id));
            self.tracks
                .retain(|_, track| track.has_feed || track.state == State::New || is_stored(track));
            self.keys.retain(|_, key| self.tracks.contains_key(key));
            self.by_log.retain(|_, keys| {
                keys.retain(|key| self.tracks.contains_key(key));
                !keys.is_empty()
            });
        }
        self.round.renew(false);
        Ok(())
    }

    /// Makes the track of a stored split. If no glob covers its file, and one would cover it below
    /// another base, the folder may have been copied, so it is looked for there first.
    pub(super) fn load(&mut self, id: &SplitId, mark: FileMark, state: State, now: Now) -> Key {
        let mut track = Track::new(Some(id.clone()), mark, state, now.steady);
        track.committed = Some(track.mark.offset);
        self.select(&mut track);
        if !track.is_selected && !self.selection.excludes(&track.mark.identity.matched) {
            let identity = &track.mark.identity;
            let mut moved = self.selection.bases.iter().map(|base| identity.moved_to(base));
            let moved = moved.find(|moved| {
                [&moved.matched, &moved.log].iter().any(|path| self.selection.matches(path))
            });
            track.unmoved =
                moved.map(|moved| std::mem::replace(&mut track.mark.identity, moved).into());
            self.select(&mut track);
        }
        self.is_undecided = true;
        self.insert(track)
    }

    /// Works out how the globs cover a track.
    pub(super) fn select(&self, track: &mut Track) {
        (track.is_selected, track.follows_log) = coverage(&self.selection, &track.mark);
    }

    /// Names the new splits, and gives all that the store should hold.
    pub fn list(&mut self, stored: &Stored) -> Result<Vec<SplitInfo>> {
        if !self.has_listed {
            self.check_matches()?;
            self.has_listed = true;
        }
        let new = self.tracks.values().filter(|track| track.state == State::New);
        self.table.sync_many(new.filter_map(|track| track.file.filter(|_| track.needs_sync)));
        let (mut names, mut splits) = (None, Vec::new());
        let mut is_bare = Map::default();
        for (key, track) in &mut self.tracks {
            let id = track.id.get_or_insert_with(|| {
                let names = names.get_or_insert_with(|| Names::of(stored, self.keys.keys()));
                let identity = &track.mark.identity;
                let is_generation = identity.log != identity.path
                    && !self.selection.matches(&identity.path)
                    && is_name_of(&identity.matched, &identity.log);
                let path = if is_generation { &identity.path } else { &identity.matched };
                let id = names.next(&self.selection.shown(path).to_string_lossy());
                self.keys.insert(id.clone(), *key);
                id
            });
            let info = SplitInfo::new(&*id);
            splits.extend(match track.state {
                State::New => {
                    Some(info.starts_at(Self::durable_checkpoint(&mut self.table, track)))
                }
                State::Over if track.mark.is_lost => {
                    // If the log's folder is missing or empty, as when a disk is not mounted, the
                    // file may come back, so keep the tombstone.
                    let identity = &track.mark.identity;
                    let folder = identity.log.parent().unwrap_or(Path::new("/"));
                    let may_return = identity.inode != Default::default()
                        && *is_bare.entry(folder.to_owned()).or_insert_with(|| {
                            self.disk.list(folder).unwrap_or_default().is_empty()
                        });
                    may_return.then(|| info.kept())
                }
                State::Over if track.place == FilePlace::Gone => None,
                State::Over if !track.is_selected => Some(info.kept()),
                _ => (track.is_selected || track.place == FilePlace::Gone).then_some(info),
            });
        }
        self.report_troubles();
        Ok(splits)
    }

    /// The checkpoint at a split's start or end, or `None` if its file is gone.
    pub fn locate(&mut self, id: &SplitId, at: &Target) -> Result<Option<Checkpoint>> {
        let Some(track) = self.keys.get(id).and_then(|key| self.tracks.get(key)) else {
            return Ok(None);
        };
        let mut mark = track.mark.clone();
        let FilePlace::In { file, is_short, is_retired } = track.place else {
            return Ok((track.place == FilePlace::Parked).then(|| mark.checkpoint()));
        };
        let sample = self.table.files.get(&file).and_then(|file| file.sample());
        let Some((is_packed, seal)) = sample.map(|sample| (sample.is_packed, sample.seal())) else {
            return Ok(None);
        };
        let needs_sync = track.needs_sync;
        if *at == Target::Earliest {
            (mark.offset, mark.check) = (0, Some(Print::at(0)));
            (mark.has_more, mark.seal) = (is_packed, 0);
        } else if mark.has_unread() || !(is_short || is_packed) {
            let shown = self.selection.shown(&mark.identity.path);
            let tail = self.table.tail(&file).map_err(|cause| unreadable(&shown, &cause))?;
            let is_whole = tail.ending == Some(Ending::Whole);
            let has_ended = is_whole || (!is_packed && (is_retired || self.settings.complete));
            // A last line with no newline may have been read already.
            let read = mark.check.filter(|check| check.end() == tail.text.end());
            let end = if has_ended { tail.text } else { read.unwrap_or(tail.lines) };
            (mark.offset, mark.seen) = (end.end(), end);
            mark.check = Some(end).filter(|_| has_ended || !tail.is_endless);
            mark.has_more = is_packed && !is_whole;
            mark.seal = if is_whole { seal } else { 0 };
        }
        if needs_sync {
            self.table.sync(&file);
        }
        Ok(Some(mark.checkpoint()))
    }
}

/// Whether the globs cover a split, and whether they match its log's own name.
pub(super) fn coverage(selection: &super::Selection, mark: &FileMark) -> (bool, bool) {
    let (matched, log) = (&mark.identity.matched, &mark.identity.log);
    let is_matched = selection.matches(matched);
    // A link stands for the log that it leads to.
    let follows_log = match matched == log {
        true => is_matched,
        false => selection.matches(log) || (is_matched && !is_name_of(matched, log)),
    };
    (is_matched || (follows_log && !selection.excludes(matched)), follows_log)
}

/// Gives each split its file's path, with a number if that path may have been used.
struct Names {
    /// For each path, the highest number that a split has with it.
    highest: Map<String, u64>,
    /// How many splits there have ever been, set once the store has dropped a tombstone. No name
    /// has had a higher number, so any higher number is unused.
    floor: Option<u64>,
}

impl Names {
    fn of<'a>(stored: &'a Stored, named: impl Iterator<Item = &'a SplitId>) -> Self {
        let floor = (stored.dropped > 0).then_some(stored.dropped);
        let mut names = Self { highest: Map::default(), floor };
        let unstored = named.filter(|id| !stored.splits.contains_key(*id));
        stored.splits.keys().chain(unstored).for_each(|id| names.note(id));
        names
    }

    /// Notes a name as used. A file may itself be called `a#2`, so that name counts both as the
    /// second of `a` and as the first of `a#2`.
    fn note(&mut self, id: &str) {
        for (path, number) in without_number(id).into_iter().chain([(id, 1)]) {
            let highest = self.highest.entry(path.into()).or_default();
            *highest = number.max(*highest);
        }
        self.floor = self.floor.map(|floor| floor + 1);
    }

    fn next(&mut self, path: &str) -> SplitId {
        let highest = self.highest.get(path).copied().max(self.floor);
        let id =
            highest.map_or_else(|| path.to_owned(), |highest| format!("{path}#{}", highest + 1));
        self.note(&id);
        id.into()
    }
}
