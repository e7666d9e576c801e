//! Store and forward: a queue on the store's disk, between a source and a sink.
//!
//! [`Pipeline::spool`](crate::Pipeline::spool) turns it on. This module looks at a spool from
//! outside, whether or not its store is running.
//
// `writer` is the sink of a pipeline's first half, and `source` the source of its second. `delivery`
// shows the user's sink each record as the first source gave it.
//
// 1. A segment and its name are durable before the `End` that covers it is committed, and that is
//    committed together with the source's checkpoints.
// 2. Nothing past the committed `End` is read. After any failure it is cut off, and writing goes on
//    in a new segment, so a failed sync is never tried again.
// 3. A segment is removed only once the delivery of all its records is committed.

mod delivery;
mod format;
mod inspect;
mod segments;
mod source;
#[cfg(all(test, feature = "file"))]
mod tests;
mod writer;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use xxhash_rust::xxh3::xxh3_128;

pub(crate) use self::delivery::Delivery;
#[cfg(feature = "fuzzing")]
pub use self::format::fuzz;
pub use self::inspect::{Damage, level, verify};
#[cfg(feature = "file")]
pub(crate) use self::segments::FOLDER;
use self::segments::{
    END_KEY, End, Folder, FrameLookup, Reader, Segments, Whereabouts, whereabouts,
};
pub(crate) use self::source::Spooled;
pub(crate) use self::writer::Writer;
use crate::disk::{Disk, failed};
use crate::sink::Deliveries;
use crate::spooled::{self, SPLIT, WAYPOINTS, Waypoint};
use crate::{Checkpoint, Commit, Error, Position, Result, SourceStore, Split, SplitId, Timestamp};

/// The smallest size that a spool may be given.
pub const SMALLEST_BYTES: u64 = 4 << 10;

/// How much a spool holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Level {
    /// The records that are not delivered.
    pub records: u64,
    /// The size of its files.
    pub bytes: u64,
    /// The size that it was given, if its pipeline is running and has one.
    pub limit: Option<u64>,
    /// Whether the source waits for room, in the spool or on its disk.
    pub is_full: bool,
    /// The time of its oldest record, or if that has none, when it was spooled.
    #[serde(skip)]
    pub since: Option<Timestamp>,
}

/// What the two halves of a pipeline share.
pub(crate) struct Spool {
    folder: Folder,
    /// The pipeline's source. `own` is the spool's source, whose position counts the delivered
    /// records.
    source: SourceStore,
    own: SourceStore,
    /// The number of the next record when the spool was opened.
    next_at_open: u64,
    state: Mutex<State>,
    /// The reader that finds the time of the oldest undelivered record.
    oldest: Mutex<Reader>,
    /// A summary of `state`, for handles that must not keep the store open.
    level: Arc<Mutex<Level>>,
    /// The sink has been given records since the spool was opened.
    has_sent: AtomicBool,
    /// Wakes the pipeline's second half, which reads the spool.
    has_news: Notify,
    /// Wakes the pipeline's first half, which fills the spool.
    has_room: Arc<Notify>,
}

struct State {
    segments: Segments,
    bytes: u64,
    end: End,
    delivered: u64,
    /// The segment that the writer has open.
    open: Option<u64>,
    /// The splits that have waypoints, each with the number after its last committed record.
    splits: HashMap<SplitId, u64>,
    /// No more records will come in this run.
    is_sealed: bool,
}

/// Which half keeps a waypoint.
#[derive(Clone, Copy)]
enum Keeper {
    Writer,
    Delivery,
}

fn key_of(prefix: &str, split: &SplitId) -> String {
    // A split's name may be longer than a key.
    format!("{prefix}{:032x}", xxh3_128(split.as_bytes()))
}

fn waypoint_key(keeper: Keeper, split: &SplitId) -> String {
    key_of(WAYPOINTS, split) + if matches!(keeper, Keeper::Writer) { "/in" } else { "/out" }
}

fn put_waypoint(commit: Commit, keeper: Keeper, waypoint: &Waypoint) -> Commit {
    commit.put(
        waypoint_key(keeper, &waypoint.split),
        serde_json::to_vec(waypoint).unwrap_or_default(),
    )
}

impl Spool {
    /// Opens the spool of `source` if it has one in use, or else makes one if that `is_wanted`.
    pub(crate) fn open(
        disk: Arc<dyn Disk>,
        source: &SourceStore,
        is_wanted: bool,
        level: Arc<Mutex<Level>>,
        has_room: Arc<Notify>,
    ) -> Result<Option<Arc<Self>>> {
        let (store, name) = (source.store(), spooled::name_for(source.name()));
        let own = match store.source(&name) {
            Err(_) if !is_wanted => return Ok(None),
            own => own.map_err(|_| {
                Error::invalid("the name is too long for a spool, which adds 6 bytes")
            })?,
        };
        let stored = match own.info()? {
            Some(info) if info.is_spool() => {
                own.get(END_KEY)?.as_deref().map(End::decode).transpose()?
            }
            Some(_) if is_wanted => {
                return Err(Error::invalid(format!(
                    "the spool needs the name {name:?}, which a source has"
                ))
                .with_remedy(crate::Remedy::UseAnotherName));
            }
            _ => None,
        };
        let end = match stored {
            Some(end) if !end.is_retired => end,
            _ if !is_wanted => return Ok(None),
            stored => {
                let end =
                    stored.map_or_else(|| End::new(0), |end| End { is_retired: false, ..end });
                let start = checkpoint_at(end.id, end.next);
                own.commit(end.to_commit().url(spooled::URL).add(SPLIT, Some(start)).started())?;
                end
            }
        };
        let waypoints = own.scan(WAYPOINTS)?.into_iter();
        let mut splits = HashMap::new();
        for Waypoint { split, until, .. } in
            waypoints.flat_map(|(_, json)| serde_json::from_slice(&json))
        {
            let known = splits.entry(split).or_default();
            *known = until.max(*known);
        }
        let (segments, bytes, delivered, open, is_sealed) = Default::default();
        let spool = Self {
            folder: Folder::new(disk, store.path(), source.name(), end.id),
            source: source.clone(),
            own,
            next_at_open: end.next,
            state: Mutex::new(State { segments, bytes, end, delivered, open, splits, is_sealed }),
            oldest: Mutex::default(),
            level,
            has_sent: AtomicBool::new(false),
            has_news: Notify::new(),
            has_room,
        };
        spool.recover()?;
        spool.release(spool.stored_position()?)?;
        Ok(Some(Arc::new(spool)))
    }

    fn stored_position(&self) -> Result<u64> {
        Ok(self.own.find(SPLIT)?.and_then(|split| split.position()?.offset()).unwrap_or(0))
    }

    fn failed(&self, verb: &str) -> impl FnOnce(io::Error) -> Error {
        failed(verb, &self.folder.path)
    }

    /// Takes back all that is not committed.
    fn recover(&self) -> Result<()> {
        let lost = || Error::invalid("the spool was forgotten while it was in use");
        let end = End::decode(&self.own.get(END_KEY)?.ok_or_else(lost)?)?;
        let Folder { disk, .. } = &self.folder;
        let mut state = self.state.lock();
        let cut_back = || {
            let mut segments = self.folder.list(&end)?;
            for first in segments.split_off(&end.next).into_keys() {
                disk.remove(&self.folder.path_of(first))?;
            }
            if segments.contains_key(&end.segment) {
                let last = disk.open_unlocked(&self.folder.path_of(end.segment), false)?;
                if last.length()? > end.bytes {
                    last.cut(end.bytes)?;
                }
                // Sync even if nothing was cut: an earlier try may have cut the segment and then
                // failed.
                last.sync()?;
            }
            Ok(segments)
        };
        state.segments = cut_back().map_err(self.failed("recover"))?;
        state.bytes = state.segments.values().map(|segment| segment.bytes).sum();
        (state.end, state.open) = (end, None);
        drop(state);
        self.has_news.notify_one();
        self.show_level();
        Ok(())
    }

    /// Takes note of how far the delivery is committed, and gives the space back.
    fn release(&self, delivered: u64) -> Result<()> {
        let mut state = self.state.lock();
        // A position past the end comes from a mistaken reset. The spool's source reports it.
        if delivered <= state.end.next {
            state.delivered = delivered;
        }
        let removed = self.remove_delivered(&mut state);
        drop(state);
        self.show_level();
        self.has_room.notify_one();
        removed
    }

    fn remove_delivered(&self, state: &mut State) -> Result<()> {
        while let Some((&first, &segment)) = state.segments.first_key_value()
            && segment.until <= state.delivered
            && state.open != Some(first)
        {
            self.folder
                .disk
                .remove(&self.folder.path_of(first))
                .map_err(self.failed("free space in"))?;
            state.segments.remove(&first);
            state.bytes -= segment.bytes;
        }
        Ok(())
    }

    fn whereabouts(&self, number: u64) -> Whereabouts {
        let state = self.state.lock();
        whereabouts(&state.segments, state.end.next, number)
    }

    fn show_level(&self) {
        let mut oldest = self.oldest.lock();
        let state = self.state.lock();
        let (bytes, delivered, next) = (state.bytes, state.delivered, state.end.next);
        drop(state);
        let found = oldest.header(&self.folder, self.whereabouts(delivered), delivered);
        oldest.rest();
        let mut level = self.level.lock();
        (level.bytes, level.records) = (bytes, next.saturating_sub(delivered));
        level.since = match found {
            Ok(FrameLookup::Frame(header)) => Timestamp::from_millisecond(header.since_ms).ok(),
            Ok(FrameLookup::End) => None,
            _ => level.since.or_else(|| Some(Timestamp::now())),
        };
    }

    /// Lets the second half end once it has delivered all that there is.
    pub(crate) fn seal(&self) {
        self.state.lock().is_sealed = true;
        self.has_news.notify_one();
    }

    /// Whether the spool has gone out of use.
    pub(crate) fn is_retired(&self) -> bool {
        self.state.lock().end.is_retired
    }

    /// The source under which the second half keeps its checkpoint.
    pub(crate) fn own_name(&self) -> &str {
        self.own.name()
    }
}

impl Deliveries for Spool {
    fn split(&self, id: &str) -> Result<Option<Split>> {
        if id == SPLIT {
            return self.own.find(id);
        }
        // Read the split before its waypoints, so that a record that is spooled meanwhile has a
        // waypoint.
        let Some(split) = self.source.find(id)? else { return Ok(None) };
        let mut waypoints = Vec::new();
        for (_, json) in self.own.scan(key_of(WAYPOINTS, split.id()))? {
            waypoints.extend(serde_json::from_slice::<Waypoint>(&json));
        }
        let delivered = self.stored_position()?;
        let waypoint = waypoints.into_iter().reduce(Waypoint::merge);
        Ok(Some(match waypoint.filter(|waypoint| waypoint.until > delivered) {
            Some(waypoint) => split.moved_to(waypoint.checkpoint),
            None => split,
        }))
    }

    #[cfg(feature = "sqlite")]
    fn take_over(&self, kept: crate::sink::Checkpoints) -> Result<()> {
        let position = self.adopt(kept)?;
        let resume = |at| Commit::new().resume(SPLIT, at, "the sink's checkpoint won");
        self.own.commit(position.map(resume).unwrap_or_default())
    }
}

/// A checkpoint in the spool `id`.
fn checkpoint_at(id: u64, number: u64) -> Checkpoint {
    Checkpoint::new(Position::Offset(number)).with_identity(id.to_le_bytes())
}
