//! The whole source but its thread: it is given the time and a [`Disk`], and gives back effects.
//!
//! - `listing` keeps the tracks in step with the store, and names new splits.
//! - `looking` finds the files, `consulting` asks the matcher about them, and `applying` acts on its
//!   verdicts. `holding` keeps the descriptors, and `waits` says when time alone calls for a look.
//! - `reading` takes the tracks in rounds, and `trouble` words the errors and notices. `joining`
//!   comes between the lines and the consumer, where a record may have several lines.
//!
//! Invariants:
//!
//! - Looking never waits for the output, and a file with unread lines is held open.
//! - A verdict is acted on only if its log's names, and the bytes that it rests on, were the same
//!   before and after it was reached.
//! - Nothing is read past what such a look has seen. So a copy that stops before the position was
//!   there to be seen, and the mark has its digest.
//! - No checkpoint rests on bytes that are not durable.
//! - A split is never finished while its file exists, as a writer may append to it under any name.

mod applying;
mod consulting;
mod holding;
mod joining;
mod listing;
mod looking;
mod reading;
mod track;
mod trouble;
mod waits;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub(super) use self::listing::Stored;
pub(super) use self::reading::Progress;
use self::reading::Round;
use self::track::{FilePlace, Key, State, Track};
use self::trouble::Troubles;
use super::disk::Disk;
use super::join::Joining;
use super::mark::FileMark;
use super::pattern::Selection;
use super::scan::Visited;
use super::table::Table;
use super::{Map, Now, Set, Settings};
use crate::source::Chunk;
use crate::{Checkpoint, Error, Result, SplitId};

/// What the consumer is to be told.
pub(super) enum Effect {
    Feed(SplitId, FeedEffect),
    Notice(String),
    Holding(Vec<Error>),
    Relist,
}

pub(super) enum FeedEffect {
    Send(Chunk, Checkpoint),
    PossibleGap(String, Checkpoint),
    SetEnd(u64),
    /// A followed file has been read as far as the last look saw it go.
    AtEnd,
    /// This and each effect below it end the feed.
    CaughtUp,
    Gone,
    Expired,
    BeyondEnd(u64),
}

/// The consumer that is being fed.
pub(super) struct Run {
    pub source_name: String,
    pub is_bounded: bool,
}

pub(super) struct Tracker<D: Disk> {
    disk: Arc<D>,
    selection: Arc<Selection>,
    settings: Settings,
    joining: Arc<Joining>,
    working_folder: PathBuf,
    table: Table<D>,
    /// Oldest first. Boxed, as about half of a `BTreeMap`'s slots are empty.
    tracks: BTreeMap<Key, Box<Track>>,
    keys: Map<SplitId, Key>,
    /// Each log's tracks, kept only if lines are joined. It may name tracks that have gone, or have
    /// left that log.
    by_log: Map<Arc<Path>, BTreeSet<Key>>,
    /// The logs that the last look could not settle.
    moving: Set<Arc<Path>>,
    /// What the last close look visited, and what the last quick one did.
    visited: [Visited; 2],
    serial: u64,
    run: Option<Run>,
    has_listed: bool,
    /// The logs that no look has settled since the first listing. `None` is all of them.
    awaited: Option<Set<Arc<Path>>>,
    /// The last look left something undecided.
    is_undecided: bool,
    looked_at: Duration,
    relisted_at: Option<Duration>,
    round: Round,
    troubles: Troubles,
    effects: VecDeque<Effect>,
}

impl<D: Disk> Tracker<D> {
    pub fn new(
        disk: Arc<D>,
        selection: Arc<Selection>,
        settings: Settings,
        joining: Joining,
        working_folder: PathBuf,
    ) -> Self {
        Self {
            table: Table::new(disk.clone(), settings.lines),
            disk,
            selection,
            settings,
            joining: Arc::new(Joining { most_bytes: settings.lines.max_line_bytes, ..joining }),
            by_log: Map::default(),
            moving: Set::default(),
            working_folder,
            tracks: BTreeMap::new(),
            keys: Map::default(),
            visited: Default::default(),
            serial: 0,
            run: None,
            has_listed: false,
            awaited: None,
            is_undecided: true,
            looked_at: Duration::ZERO,
            relisted_at: None,
            round: Round::default(),
            troubles: Troubles::default(),
            effects: VecDeque::new(),
        }
    }

    pub fn begin_run(&mut self, run: Run) {
        self.run = Some(run);
        self.tracks.values_mut().for_each(|track| track.has_feed = false);
        self.effects.clear();
        self.troubles.forget_what_was_told();
        self.report_troubles();
    }

    /// Lets go of every file, unless another tracker [may take them](Self::inherit).
    pub fn end_run(&mut self, has_heir: bool) {
        if self.is_bounded() || !has_heir {
            self.run = None;
            self.table.files.clear();
        }
        (self.is_undecided, self.round) = (true, Round::default());
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// Whether another look should come soon.
    pub fn wants_look(&self) -> bool {
        self.is_undecided
    }

    /// Whether some log has been settled by no look since the first listing.
    pub fn awaits_a_log(&self) -> bool {
        self.awaited.as_ref().is_none_or(|logs| !logs.is_empty())
    }

    fn is_bounded(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.is_bounded)
    }

    /// Takes a feed that starts at `checkpoint`.
    pub fn start_feed(&mut self, id: &SplitId, checkpoint: &Checkpoint, now: Now) -> Result<()> {
        let mut mark = FileMark::of(id, Some(checkpoint), &self.working_folder)?;
        let key = match self.keys.get(id) {
            Some(key) => *key,
            None => self.load(id, mark.clone(), State::Active, now),
        };
        let stored_offset = mark.offset;
        mark.offset = self.restart_joining(key, checkpoint).unwrap_or(stored_offset);
        let Some(track) = self.tracks.get_mut(&key) else { return Ok(()) };
        // If the feed went back, newer files must wait for it again, so start a new round.
        let has_moved = track.restart(mark);
        track.is_behind = true;
        track.is_told &= track.mark.offset == stored_offset;
        self.round.renew(has_moved);
        self.is_undecided |= track.proven_version.is_none();
        let end = FeedEffect::SetEnd(track.mark.seen.end().max(track.mark.offset));
        self.effects.push_back(Effect::Feed(id.clone(), end));
        self.troubles.are_stale |= has_moved;
        Ok(())
    }

    pub fn stop_feed(&mut self, id: &SplitId, now: Now) {
        if let Some(track) = self.keys.get(id).and_then(|key| self.tracks.get_mut(key))
            && std::mem::take(&mut track.has_feed)
        {
            track.unfed_since = now.steady;
            self.round.renew(true);
        }
    }

    fn insert(&mut self, track: Track) -> Key {
        self.serial += 1;
        let key = (track.mark.identity.generation, self.serial);
        self.keys.extend(track.id.clone().map(|id| (id, key)));
        self.tracks.insert(key, Box::new(track));
        self.note_for_joining(key, None);
        key
    }

    /// Asks for a listing. If the request only `reminds`, it is made every two seconds at most.
    fn relist(&mut self, reminds: bool, now: Duration) {
        let is_recent = |at| now < at + Duration::from_secs(2);
        if !(reminds && self.relisted_at.is_some_and(is_recent)) {
            self.relisted_at = Some(now);
            self.effects.push_back(Effect::Relist);
        }
    }

    /// The checkpoint of a track's mark, once all that it rests on is durable.
    fn durable_checkpoint(table: &mut Table<D>, track: &mut Track) -> Checkpoint {
        if let (true, FilePlace::In { file, .. }) = (track.needs_sync, &track.place) {
            table.sync(file);
        }
        track.is_told = true;
        track.mark.checkpoint()
    }
}
