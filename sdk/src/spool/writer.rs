//! The sink that fills a spool.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::format::Frame;
use super::segments::{End, Segment};
use super::{Keeper, Spool, put_waypoint, waypoint_key};
use crate::disk::{OpenFile, folder_of};
use crate::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use crate::spooled::Waypoint;
use crate::{Commit, Error, Iter, Result, Sink, SplitId, Timestamp};

/// Space comes back a segment at a time, so a spool has at least this many.
const SEGMENTS: u64 = 8;
const LARGEST_SEGMENT_BYTES: u64 = 8 << 20;
/// The size at which a frame ends. Damage loses a whole frame, and a reader holds one in memory.
const FRAME_BYTES: u64 = 256 << 10;
/// The open segment is removed once it is delivered, unless it is smaller than this. Otherwise a
/// trickle would make a file for each record.
const SMALL_SEGMENT_BYTES: u64 = 16 << 10;
/// Disk space that is left free for the store, on top of the size of its own files, which a fold
/// may write anew. On a tiny disk the reserve is a quarter of the disk.
const RESERVE_BYTES: u64 = 16 << 20;

pub(crate) struct Writer {
    spool: Arc<Spool>,
    limit: u64,
    open: Option<Open>,
    /// The number of the next record.
    next: u64,
    unwritten: Vec<u8>,
    /// Where each split was before its first record that may still be in the spool.
    starts: HashMap<SplitId, Waypoint>,
    /// The splits that have had records since the last `prepare`.
    written: Vec<SplitId>,
    prepared: Option<End>,
    /// How many more bytes the spool may take, as last worked out.
    room: u64,
    store_bytes: u64,
    /// The folder's name is known to be durable.
    has_folder: bool,
}

struct Open {
    file: Arc<dyn OpenFile>,
    first: u64,
    bytes: u64,
    is_name_durable: bool,
}

impl Writer {
    pub fn new(spool: Arc<Spool>, limit: u64) -> Self {
        spool.level.lock().limit = Some(limit);
        let (open, next, unwritten, starts, written, prepared, room, store_bytes) =
            Default::default();
        Self {
            spool,
            limit,
            open,
            next,
            unwritten,
            starts,
            written,
            prepared,
            room,
            store_bytes,
            has_folder: false,
        }
    }

    fn segment_bytes(&self) -> u64 {
        (self.limit / SEGMENTS).clamp(1, LARGEST_SEGMENT_BYTES)
    }

    fn measure_room(&mut self) -> Result<()> {
        let store = self.spool.source.store();
        let space =
            self.spool.folder.disk.space(store.path()).map_err(self.spool.failed("look at"))?;
        let reserve =
            RESERVE_BYTES.min(space.total / 4) + self.store_bytes + self.unwritten.len() as u64;
        let used = self.spool.state.lock().bytes;
        self.room = self.limit.saturating_sub(used).min(space.free.saturating_sub(reserve));
        // An empty spool always takes a little, so that a nearly full disk slows the pipeline but
        // does not stop it.
        if used == 0 {
            self.room = self.room.max(SMALL_SEGMENT_BYTES.min(self.limit));
        }
        let was_full = std::mem::replace(&mut self.spool.level.lock().is_full, self.room == 0);
        if self.room == 0 && !was_full {
            self.spool.has_news.notify_one();
        }
        Ok(())
    }

    fn begin_segment(&mut self) -> io::Result<Open> {
        let folder = &self.spool.folder;
        if !self.has_folder {
            for path in [folder_of(&folder.path), &folder.path] {
                if folder.disk.node(path)?.is_none() {
                    folder.disk.make_folder(path)?;
                }
                folder.disk.sync_folder(folder_of(path))?;
            }
            self.has_folder = true;
        }
        let file = folder.disk.open_unlocked(&folder.path_of(self.next), true)?;
        let mut state = self.spool.state.lock();
        state.segments.insert(self.next, Segment { until: self.next, bytes: 0 });
        state.open = Some(self.next);
        Ok(Open { file, first: self.next, bytes: 0, is_name_durable: false })
    }

    fn write_out(&mut self) -> Result<()> {
        if let Some(open) = self.open.as_ref().filter(|_| !self.unwritten.is_empty()) {
            open.file.append(&self.unwritten).map_err(self.spool.failed("write to"))?;
            self.unwritten.clear();
        }
        Ok(())
    }

    /// Lets the last segment go if all of it is delivered.
    fn leave_delivered(&mut self, at_any_size: bool) -> Result<()> {
        let mut state = self.spool.state.lock();
        let is_large = |open: &Open| at_any_size || open.bytes >= SMALL_SEGMENT_BYTES;
        if state.delivered >= self.next && self.open.take_if(|open| is_large(open)).is_some() {
            (state.open, self.unwritten) = Default::default();
            self.spool.remove_delivered(&mut state)?;
            drop(state);
            self.spool.show_level();
        }
        Ok(())
    }

    /// Removes the waypoints of the splits that have nothing left in the spool.
    fn forget_delivered(&mut self) -> Commit {
        let mut state = self.spool.state.lock();
        let delivered = state.delivered;
        self.starts.retain(|_, start| start.until > delivered);
        let is_done = |split: &SplitId, until: &mut u64| {
            *until <= delivered && !self.starts.contains_key(split)
        };
        let done = state.splits.extract_if(is_done);
        done.fold(Commit::new(), |commit, (split, _)| {
            commit
                .remove(waypoint_key(Keeper::Writer, &split))
                .remove(waypoint_key(Keeper::Delivery, &split))
        })
    }

    /// The waypoint of a split whose next records are about to be written.
    fn start_of(&mut self, split: &SplitId, before: Waypoint) -> Result<&mut Waypoint> {
        let delivered = self.spool.state.lock().delivered;
        let known = match self.starts.remove(split) {
            Some(known) => Some(known),
            None => {
                let stored = self.spool.own.get(waypoint_key(Keeper::Writer, split))?;
                stored.and_then(|json| serde_json::from_slice::<Waypoint>(&json).ok())
            }
        };
        let start = known.filter(|known| known.until > delivered).unwrap_or(before);
        Ok(self.starts.entry(split.clone()).or_insert(start))
    }
}

impl Sink for Writer {
    fn describe(&self) -> Description {
        // The second half adds its own wait before a commit, so this half keeps its wait short.
        Description::new(Guarantee::ExactlyOnce).paced(|pace| {
            (pace.bytes, pace.idle) = (usize::MAX, Duration::from_millis(10));
        })
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        (self.open, self.prepared, self.unwritten, self.starts, self.written) = Default::default();
        self.has_folder = false;
        self.spool.recover()?;
        let mut state = self.spool.state.lock();
        self.next = state.end.next;
        self.spool.remove_delivered(&mut state)?;
        Ok(Recovered::InStore)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let batch =
            context.batch.as_ref().ok_or_else(|| Error::invalid("the spool needs a pipeline"))?;
        let largest = self.segment_bytes();
        // A commit covers one segment, so a full one must be committed before the next is begun.
        if self.open.as_ref().is_some_and(|open| open.bytes >= largest) && !self.written.is_empty()
        {
            return Ok(0);
        }
        let mut open = match self.open.take().filter(|open| open.bytes < largest) {
            Some(open) => open,
            None => self.begin_segment().map_err(self.spool.failed("write to"))?,
        };
        let (first, mut rest, before) =
            (self.next, records.clone().peekable(), self.unwritten.len());
        let room = self.room.min(largest - open.bytes).max(1);
        while let Some(oldest) = rest.peek().copied()
            && let left @ 1.. = room.saturating_sub((self.unwritten.len() - before) as u64)
        {
            let (mut frame, mut last, number) =
                (Frame::begin(&mut self.unwritten, split), oldest, self.next);
            for record in rest.by_ref() {
                frame.push(record);
                (last, self.next) = (record, self.next + 1);
                if frame.len_bytes() as u64 >= left.min(FRAME_BYTES) {
                    break;
                }
            }
            let end = match self.next - first == batch.records as u64 {
                true => batch.next.clone(),
                false => last.checkpoint_after(&batch.next),
            };
            // Cap the time at now, as a record's time in the future would hide the lag.
            let since = oldest.timestamp().into_iter().fold(Timestamp::now(), Timestamp::min);
            frame.finish(self.spool.folder.id, number, since.as_millisecond(), &end);
        }
        let added = (self.unwritten.len() - before) as u64;
        open.bytes += added;
        let mut state = self.spool.state.lock();
        state.bytes += added;
        state.segments.insert(open.first, Segment { until: self.next, bytes: open.bytes });
        drop(state);
        self.open = Some(open);

        let (next, checkpoint) = (self.next, batch.from.clone());
        self.start_of(
            split,
            Waypoint { split: split.clone(), record: first, checkpoint, until: next },
        )?
        .until = next;
        if self.written.last() != Some(split) {
            self.written.push(split.clone());
        }
        self.room = self.room.saturating_sub(added);
        if self.unwritten.len() as u64 >= FRAME_BYTES || self.room == 0 {
            self.write_out()?;
            self.measure_room()?;
        }
        Ok((self.next - first) as usize)
    }

    fn is_full(&self) -> bool {
        self.room == 0
    }

    fn prepare(&mut self, _: &Context, _: &Checkpoints) -> Result<Prepared> {
        self.write_out()?;
        let mut commit = self.forget_delivered();
        let Some(open) = &mut self.open else { return Ok(Prepared::done()) };
        self.written.sort_unstable();
        self.written.dedup();
        let mut state = self.spool.state.lock();
        for start in self.written.drain(..).filter_map(|split| self.starts.get(&split)) {
            state.splits.insert(start.split.clone(), start.until);
            commit = put_waypoint(commit, Keeper::Writer, start);
        }
        let end =
            End { next: self.next, segment: open.first, bytes: open.bytes, ..state.end.clone() };
        drop(state);
        let (spool, file) = (self.spool.clone(), open.file.clone());
        let is_new = !std::mem::replace(&mut open.is_name_durable, true);
        let state = Commit::new().and_in(&spool.own, commit).and_in(&spool.own, end.to_commit());
        self.prepared = Some(end);
        Ok(Prepared::later(move || {
            file.sync().map_err(spool.failed("sync"))?;
            if file.is_deleted().map_err(spool.failed("look at"))? {
                return Err(spool.failed("write to")(io::Error::other(
                    "its last file was deleted",
                )));
            }
            if is_new {
                spool.folder.disk.sync_folder(&spool.folder.path).map_err(spool.failed("sync"))?;
            }
            Ok(state)
        }))
    }

    fn publish(&mut self, _: &Context) -> Result<()> {
        if let Some(end) = self.prepared.take() {
            self.spool.state.lock().end = end;
            self.spool.has_news.notify_one();
            self.spool.show_level();
        }
        self.measure_room()
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        self.leave_delivered(self.room == 0)?;
        let (disk, store) = (&self.spool.folder.disk, self.spool.source.store());
        let files = disk.list(store.path()).map_err(self.spool.failed("look at"))?;
        let table = files.iter().filter(|file| file.name == "state.redb");
        self.store_bytes = table.map(|file| file.bytes).sum();
        self.measure_room()
    }

    fn close(&mut self, _: &Context) -> Result<()> {
        self.open = None;
        let mut state = self.spool.state.lock();
        state.open = None;
        self.spool.remove_delivered(&mut state)
    }
}
