//! One group of commits: each change is made in memory, logged for undo, and added to the frame.

use std::sync::Arc;

use super::memory::{Memory, Overlay};
use super::{Cell, Effects};
use crate::disk::frame::Payload;
use crate::disk::{Page, Rows, RowsMut, Writer, codec, keys};
use crate::model::{AckedRanges, Marks, SplitRow};
use crate::{Checkpoint, Error, ErrorKind, LeaseEnd, Next, Result};

/// Buffers that are reused from group to group.
#[derive(Default)]
pub(super) struct Scratch {
    pub payload: Payload,
    undo: Vec<Undo>,
}

/// The undo log shrinks to this capacity, so that a rare large commit does not hold memory for
/// good.
const KEPT_UNDO_STEPS: usize = 4096;

enum Undo {
    Advance { cell: Arc<Cell>, checkpoint: Option<Checkpoint>, marks: Marks },
    Acked { cell: Arc<Cell>, acked: AckedRanges },
    Set { key: Vec<u8>, unfolded: Overlay },
    Fence { cell: Arc<Cell>, why: LeaseEnd },
    Lease { cell: Arc<Cell> },
}

impl Scratch {
    /// The group is durable: says which leases it ended and which splits it wrote.
    pub fn publish(&mut self, effects: &mut Effects) {
        for step in self.undo.drain(..) {
            match step {
                Undo::Fence { cell, why } => effects.end(cell, why),
                Undo::Set { key, .. } => effects.note_write(&key),
                Undo::Advance { .. } | Undo::Acked { .. } | Undo::Lease { .. } => {}
            }
        }
        self.undo.shrink_to(KEPT_UNDO_STEPS);
    }

    /// Undoes all but the first `steps`.
    pub fn roll_back(&mut self, memory: &mut Memory, steps: usize) {
        for step in self.undo.drain(steps..).rev() {
            match step {
                Undo::Advance { cell, checkpoint, marks } => {
                    let row = &mut cell.state.lock().row;
                    (row.checkpoint, row.marks) = (checkpoint, marks);
                }
                Undo::Acked { cell, acked } => cell.state.lock().row.acked = acked,
                Undo::Set { key, unfolded } => drop(memory.overlay(key, unfolded)),
                Undo::Fence { cell, .. } => {
                    cell.state.lock().fenced = None;
                    memory.cells.insert(cell.key.clone(), cell);
                }
                Undo::Lease { cell } => {
                    cell.state.lock().fenced = Some(LeaseEnd::Interrupted);
                    memory.cells.remove(&cell.key);
                }
            }
        }
    }
}

pub(crate) struct Transaction<'a> {
    memory: &'a mut Memory,
    scratch: &'a mut Scratch,
    pub now_ms: i64,
}

impl<'a> Transaction<'a> {
    pub(super) fn new(
        memory: &'a mut Memory,
        scratch: &'a mut Scratch,
        now_ms: i64,
        room_bytes: usize,
    ) -> Self {
        scratch.payload.begin(now_ms, room_bytes);
        Self { memory, scratch, now_ms }
    }

    pub fn tables(&mut self) -> &mut (dyn RowsMut + 'a) {
        self
    }

    /// Runs one caller's change. If it fails, the group goes on without any of it.
    pub fn atomically<T>(&mut self, change: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (steps, mark) = (self.scratch.undo.len(), self.scratch.payload.mark());
        change(self).inspect_err(|_| {
            self.scratch.roll_back(self.memory, steps);
            self.scratch.payload.cut_to(mark);
        })
    }

    pub fn is_leased(&self, key: &[u8]) -> bool {
        self.memory.cells.contains_key(key)
    }

    /// Makes `cell` the split's lease, ending the one before.
    pub fn lease(&mut self, cell: Arc<Cell>) {
        let earlier = self.fence(&cell.key, |_| LeaseEnd::Acquired);
        if earlier.is_some_and(|earlier| earlier.state.lock().unfolded) {
            self.memory.mark_moved(&cell, &mut cell.state.lock());
        }
        self.memory.cells.insert(cell.key.clone(), cell.clone());
        self.scratch.undo.push(Undo::Lease { cell });
    }

    fn fence(&mut self, key: &[u8], why: impl FnOnce(&[u8]) -> LeaseEnd) -> Option<Arc<Cell>> {
        let cell = self.memory.cells.remove(key)?;
        let why = why(key);
        cell.state.lock().fenced = Some(why);
        self.scratch.undo.push(Undo::Fence { cell: cell.clone(), why });
        Some(cell)
    }

    /// The row of a lease that still holds.
    pub fn leased_row(&self, cell: &Cell) -> Result<SplitRow> {
        let state = cell.state.lock();
        state.fenced.map_or_else(|| Ok(state.row.clone()), |why| Err(fenced(cell, why)))
    }

    pub fn advance(&mut self, cell: Arc<Cell>, next: Next) -> Result<()> {
        next.checkpoint.check()?;
        let mut state = cell.state.lock();
        if let Some(why) = state.fenced {
            return Err(fenced(&cell, why));
        }
        let stored = state.row.checkpoint.as_ref();
        let next = next.over(stored).with_resets(state.row.marks.resets);
        match stored {
            Some(stored) if *stored == next => return Ok(()),
            Some(stored) if !next.may_follow(stored) => {
                return Err(goes_back(&cell, stored, &next));
            }
            _ => {}
        }
        let same_identity = stored.is_some_and(|stored| stored.identity == next.identity);
        self.scratch.payload.advance(&cell.key, &next, same_identity);
        if !state.row.acked.is_empty() {
            let acked = state.row.acked.clone();
            self.scratch.undo.push(Undo::Acked { cell: cell.clone(), acked });
        }
        let marks = state.row.marks;
        let checkpoint = state.row.advance(next, self.now_ms);
        self.memory.mark_moved(&cell, &mut state);
        drop(state);
        self.scratch.undo.push(Undo::Advance { cell, checkpoint, marks });
        Ok(())
    }

    /// Replaces a leased split's acked ranges. The lease goes on.
    pub fn set_acked(&mut self, cell: Arc<Cell>, acked: AckedRanges) -> Result<()> {
        let mut state = cell.state.lock();
        if let Some(why) = state.fenced {
            return Err(fenced(&cell, why));
        }
        if state.row.acked == acked {
            return Ok(());
        }
        let (checkpoint, marks) = (state.row.checkpoint.clone(), state.row.marks);
        let acked = std::mem::replace(&mut state.row.acked, acked);
        state.row.stamp(self.now_ms);
        self.scratch.payload.set(&cell.key, Some(&codec::encode(&cell.key, &state.row)));
        self.memory.mark_moved(&cell, &mut state);
        drop(state);
        self.scratch.undo.push(Undo::Acked { cell: cell.clone(), acked });
        self.scratch.undo.push(Undo::Advance { cell, checkpoint, marks });
        Ok(())
    }

    /// Drops a split's acked ranges, whether or not it is leased. A lease goes on.
    pub fn drop_acked(&mut self, key: Vec<u8>) -> Result<()> {
        if let Some(cell) = self.memory.cells.get(&key) {
            return self.set_acked(cell.clone(), AckedRanges::NONE);
        }
        match self.tables().rows().read::<SplitRow>(&key)? {
            Some(row) if !row.acked.is_empty() => self.tables().put(key, &row.without_acked()),
            _ => Ok(()),
        }
    }

    /// Counts a reset on a split whose own holder is making it, so the lease goes on.
    pub fn count_reset(&mut self, cell: Arc<Cell>) {
        let mut state = cell.state.lock();
        let (checkpoint, marks) = (state.row.checkpoint.clone(), state.row.marks);
        state.row.marks.resets = marks.resets.saturating_add(1);
        state.row.stamp(self.now_ms);
        self.scratch.payload.set(&cell.key, Some(&codec::encode(&cell.key, &state.row)));
        self.memory.mark_moved(&cell, &mut state);
        drop(state);
        self.scratch.undo.push(Undo::Advance { cell, checkpoint, marks });
    }
}

impl Rows for Transaction<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.memory.get(key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.memory.page(prefix, from)
    }
}

impl RowsMut for Transaction<'_> {
    /// Writing a split other than by an advance ends its lease.
    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        // Removing a row that redb never had needs no removal marker in memory.
        let is_unfolded = value.is_some() || self.memory.is_folded(&key)?;
        self.fence(&key, |key| {
            LeaseEnd::because_of(value.as_ref().and_then(|v| codec::decode(key, v).ok()).as_ref())
        });
        self.scratch.payload.set(&key, value.as_deref());
        let unfolded = self.memory.overlay(key.clone(), is_unfolded.then_some(value));
        self.scratch.undo.push(Undo::Set { key, unfolded });
        Ok(())
    }
}

/// Writes straight into a fold, noting the splits for the watchers.
pub(super) struct Bulk<'a, 'w> {
    pub writer: &'a mut Writer<'w>,
    pub watched: &'a [String],
    pub touched: &'a mut Effects,
}

impl Rows for Bulk<'_, '_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.writer.get(key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.writer.page(prefix, from)
    }
}

impl RowsMut for Bulk<'_, '_> {
    fn set(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        if keys::parse_split(&key)
            .is_some_and(|(source, _)| self.watched.iter().any(|s| s == source))
        {
            self.touched.note_write(&key);
        }
        self.writer.set(key, value)
    }
}

pub(crate) fn fenced(cell: &Cell, why: LeaseEnd) -> Error {
    Error::new(ErrorKind::Fenced, format!("the lease on {:?} has ended: {why}", cell.split))
        .with_split(&cell.split)
        .with_hint("acquire the split again, and read from its checkpoint")
}

fn goes_back(cell: &Cell, stored: &Checkpoint, next: &Checkpoint) -> Error {
    let split = &cell.split;
    Error::new(
        ErrorKind::GoesBack,
        format!("{split:?} is at {stored}, and {next} can't follow that"),
    )
    .with_split(split)
    .with_position(stored.position.clone())
    .with_hint("only a reset moves a split back, or to another kind of position")
}
