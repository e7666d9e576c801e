//! The user's sink, as the second half of a pipeline drives it.
//!
//! The sink gets each record with its own split and position, and keeps its state under the
//! pipeline's name. So a spool can come and go between two runs. A sink that keeps checkpoints gets
//! the spool's among those of the splits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::segments::End;
use super::{Keeper, Spool, key_of, put_waypoint};
use crate::sink::{Checkpoints, Context, Deliveries, Description, Prepared, Recovered};
use crate::spooled::{SPLIT, WAYPOINTS, Waypoint};
use crate::{Checkpoint, Commit, Error, Iter, Phase, Record, Result, Sink, SplitId, Status};

/// The key prefix for the sink's checkpoint of each split in which the sink was ahead of the store
/// when the spool began to read. The spool's records before that checkpoint are already delivered.
const AHEAD: &str = "ahead/";

pub(crate) struct Delivery {
    spool: Arc<Spool>,
    /// Shared, so that the pipeline can take the sink back if the spool retires.
    sink: Arc<Mutex<Box<dyn Sink>>>,
    /// The spool goes out of use once it is drained.
    retires: bool,
    is_probed: bool,
    keeps_checkpoints: bool,
    ahead: Checkpoints,
    /// Each split's waypoint after the records that were written since the last `prepare`.
    written: BTreeMap<SplitId, Waypoint>,
}

impl Delivery {
    pub fn new(spool: Arc<Spool>, sink: Arc<Mutex<Box<dyn Sink>>>, retires: bool) -> Self {
        let (keeps_checkpoints, ahead, written) = Default::default();
        Self { spool, sink, retires, is_probed: false, keeps_checkpoints, ahead, written }
    }

    /// Takes the drained spool out of use, and leaves the sink as a run with no spool would have.
    fn retire(&mut self, context: &Context) -> Result<()> {
        let (spool, mut commit) = (&self.spool, Commit::new());
        for (split, checkpoint) in spool.ahead()? {
            let stored = spool.source.find(&split)?;
            if stored
                .as_ref()
                .and_then(|split| split.checkpoint())
                .is_some_and(|at| is_past(&checkpoint, at))
            {
                commit = commit.resume(split, checkpoint, "the sink's checkpoint won");
            }
        }
        spool.source.commit(commit)?;
        if self.keeps_checkpoints {
            // A split's checkpoint may have moved on since its last record. Give the sink the
            // current ones, or its older ones would win at the next start.
            let active =
                spool.source.splits()?.into_iter().filter(|s| s.status() == Status::Active);
            let all =
                active.filter_map(|split| Some((split.id().clone(), split.checkpoint()?.clone())));
            let state = self.sink.lock().prepare(context, &all.collect())?.finish()?;
            spool.source.commit(state)?;
            self.sink.lock().publish(context)?;
        }
        let end = End { is_retired: true, ..spool.state.lock().end.clone() };
        spool.release(end.next)?;
        spool.own.commit(end.to_commit().remove_prefix(WAYPOINTS).remove_prefix(AHEAD))?;
        spool.state.lock().end = end;
        Ok(())
    }
}

/// Whether `checkpoint` is further on in the same reading of a log.
fn is_past(checkpoint: &Checkpoint, other: &Checkpoint) -> bool {
    is_comparable(checkpoint, other) && checkpoint.position() > other.position()
}

/// Whether two checkpoints' positions can be compared. Those in a snapshot can't, as a snapshot
/// that is taken again may give other rows at the same positions.
fn is_comparable(checkpoint: &Checkpoint, other: &Checkpoint) -> bool {
    checkpoint.resets() == other.resets()
        && [checkpoint, other].iter().all(|at| at.phase() == Phase::Streaming)
}

impl Spool {
    fn ahead(&self) -> Result<Checkpoints> {
        let rows = self.own.scan(AHEAD)?.into_iter();
        Ok(rows.flat_map(|(_, json)| serde_json::from_slice(&json)).collect())
    }

    /// Takes in the checkpoints that a sink has kept. Returns the sink's checkpoint in the spool,
    /// if delivery can go on from it.
    pub(super) fn adopt(&self, mut kept: Checkpoints) -> Result<Option<Checkpoint>> {
        let (delivered, mut own, mut source) =
            (self.stored_position()?, Commit::new(), Commit::new());
        let is_ours = |at: &Checkpoint| at.identity() == self.folder.id.to_le_bytes();
        let position = kept.remove(SPLIT).filter(is_ours);
        let number = position.as_ref().and_then(|at| at.position().offset());
        // A sink can be past the spool's committed end only if a copy of this store has written to
        // it.
        let newest =
            if self.has_sent.load(Ordering::Relaxed) { u64::MAX } else { self.next_at_open };
        if let Some(record) = number.filter(|number| *number >= delivered && *number <= newest) {
            for (split, checkpoint) in kept.into_iter().filter(|_| record > delivered) {
                let waypoint = Waypoint { split, record, checkpoint, until: 0 };
                own = put_waypoint(own, Keeper::Delivery, &waypoint);
            }
            return self.own.commit(own).map(|()| position);
        }
        let is_seekable = self.source.info()?.is_none_or(|info| info.is_seekable());
        for (split, checkpoint) in kept.into_iter().filter(|_| is_seekable) {
            let stored = self.split(&split)?;
            match stored.as_ref().and_then(|split| split.checkpoint()) {
                // The destination has gone back to before what the spool still has, so rewind the
                // source.
                Some(stored)
                    if is_past(stored, &checkpoint) && number.is_some_and(|n| n < delivered) =>
                {
                    source = source.resume(split, checkpoint, "the sink's checkpoint won");
                }
                Some(stored) if !is_past(&checkpoint, stored) => {}
                _ => {
                    let json = serde_json::to_vec(&(&split, &checkpoint)).unwrap_or_default();
                    own = own.put(key_of(AHEAD, &split), json);
                }
            }
        }
        self.source.commit(source.and_in(&self.own, own)).map(|()| None)
    }
}

impl Sink for Delivery {
    fn describe(&self) -> Description {
        self.sink.lock().describe()
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.written.clear();
        if !self.is_probed {
            crate::sink::probe_if_local(&mut **self.sink.lock())?;
            self.is_probed = true;
        }
        let Recovered::InSink(kept) = self.sink.lock().recover(context)? else {
            return Ok(Recovered::InStore);
        };
        self.keeps_checkpoints = true;
        let position = self.spool.adopt(kept)?;
        Ok(Recovered::InSink(position.map(|at| (SPLIT.into(), at)).into_iter().collect()))
    }

    fn write(&mut self, context: &Context, _: &SplitId, records: Iter<'_>) -> Result<usize> {
        let relayed =
            records.relayed().ok_or_else(|| Error::invalid("a record is not from the spool"))?;
        let (split, mut fresh) = (&relayed.split, records.clone());
        self.spool.has_sent.store(true, Ordering::Relaxed);
        // After a restore, a split's name may stand for another log than in the original store.
        let is_same_log = |ahead: &&Checkpoint| {
            is_comparable(ahead, &relayed.end)
                && (ahead.identity() == relayed.end.identity()
                    || context.stamp().is_ok_and(|stamp| !stamp.is_restored()))
        };
        let ahead = self.ahead.get(split).filter(is_same_log);
        let is_there =
            |record: &Record<'_>| ahead.is_some_and(|at| record.position() < *at.position());
        let passed = records.clone().take_while(is_there).count();
        fresh.by_ref().take(passed).for_each(drop);
        let offered = fresh.len();
        let taken = match offered {
            0 => 0,
            _ => self.sink.lock().write(context, split, fresh.clone())?.min(offered),
        };
        if let Some(last) = taken.checked_sub(1).and_then(|last| fresh.nth(last)) {
            let (record, checkpoint) = last.after_relay(relayed);
            self.written.insert(
                split.clone(),
                Waypoint { split: split.clone(), record, checkpoint, until: 0 },
            );
        }
        Ok(passed + taken)
    }

    fn is_full(&self) -> bool {
        self.sink.lock().is_full()
    }

    fn prepare(&mut self, context: &Context, in_spool: &Checkpoints) -> Result<Prepared> {
        let (mut checkpoints, mut own) = (in_spool.clone(), Commit::new());
        // If the sink's commits linger, these records may yet turn out undelivered. No waypoint is
        // stored then, so that a dump does not skip them.
        let is_final = self.describe().pace.linger.is_zero();
        for (split, waypoint) in std::mem::take(&mut self.written) {
            if is_final {
                own = put_waypoint(own, Keeper::Delivery, &waypoint);
            }
            if self.ahead.contains_key(&split) {
                own = own.remove(key_of(AHEAD, &split));
            }
            checkpoints.insert(split, waypoint.checkpoint);
        }
        let (prepared, source) =
            (self.sink.lock().prepare(context, &checkpoints)?, self.spool.source.clone());
        Ok(Prepared::later(move || Ok(own.and_in(&source, prepared.finish()?))))
    }

    fn publish(&mut self, context: &Context) -> Result<()> {
        self.sink.lock().publish(context)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.ahead = self.spool.ahead()?;
        self.sink.lock().check(context)
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        let next = self.spool.state.lock().end.next;
        if self.retires && self.spool.stored_position()? == next {
            self.retire(context)?;
        }
        self.sink.lock().close(context)
    }
}
