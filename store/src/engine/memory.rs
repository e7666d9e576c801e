//! The current rows, in three layers: leased splits, then rows written since the last fold, then
//! redb.

use std::collections::HashMap;
use std::sync::Arc;

use super::cell::{CellState, preloaded};
use super::{Cell, Effects, Unfolded};
use crate::disk::{Packed, Page, Reader, Rows, Writer, codec};
use crate::model::SplitRow;
use crate::{LeaseEnd, Result};

pub(super) struct Memory {
    /// The live cells. Each one's key is also in `unfolded` or in redb.
    pub cells: HashMap<Vec<u8>, Arc<Cell>>,
    /// Every cell that is marked unfolded, fenced ones included.
    moved: Vec<Arc<Cell>>,
    unfolded: Unfolded,
    /// How many of the unfolded rows came from the journal, in a recovery.
    recovered_rows: usize,
    /// How many of the unfolded rows are removals.
    removed_rows: usize,
    folded: Reader,
    sweep_at: usize,
}

/// What lies over one of redb's rows: nothing, its removal, or another value.
pub(super) type Overlay = Option<Option<Vec<u8>>>;

const FIRST_SWEEP_AT: usize = 1024;

impl Memory {
    pub fn new(unfolded: Unfolded, folded: Reader) -> Self {
        Self {
            cells: HashMap::new(),
            moved: Vec::new(),
            recovered_rows: unfolded.0.len(),
            removed_rows: unfolded.0.values().filter(|value| value.is_none()).count(),
            unfolded,
            folded,
            sweep_at: FIRST_SWEEP_AT,
        }
    }

    /// Notes that a leased split's row differs from redb's.
    pub fn mark_moved(&mut self, cell: &Arc<Cell>, state: &mut CellState) {
        if !std::mem::replace(&mut state.unfolded, true) {
            self.moved.push(cell.clone());
        }
    }

    /// An upper bound on the number of splits that have moved since the last fold.
    pub fn moved_splits(&self) -> usize {
        self.recovered_rows + self.moved.len()
    }

    pub fn removed_rows(&self) -> usize {
        self.removed_rows
    }

    /// Lays a row or its removal over redb's, or with `None` lets redb's show again. Returns what
    /// lay there before.
    pub fn overlay(&mut self, key: Vec<u8>, row: Overlay) -> Overlay {
        self.removed_rows += usize::from(row == Some(None));
        let before = match row {
            Some(value) => self.unfolded.0.insert(key, value),
            None => self.unfolded.0.remove(&key),
        };
        self.removed_rows -= usize::from(before == Some(None));
        before
    }

    fn moved_rows(&self) -> Packed {
        let mut rows = Packed::default();
        for cell in preloaded(&self.moved) {
            let state = cell.state.lock();
            // Skip the cell of an ended lease: the next lease took its row, or the row was
            // overwritten. A lease ended by closing the store still has the current row.
            if matches!(state.fenced, None | Some(LeaseEnd::Closed)) {
                rows.push_with(cell.key.len(), |out| codec::append_row(out, &cell.key, &state.row));
            }
        }
        rows
    }

    /// A copy of all that redb lacks.
    pub fn unfolded_rows(&self) -> Unfolded {
        let mut rows = self.unfolded.clone();
        let moved = self.moved_rows();
        rows.0.extend(moved.iter().map(|(key, value)| (key.to_vec(), Some(value.to_vec()))));
        rows
    }

    pub fn write_to(&self, writer: &mut Writer<'_>) -> Result<()> {
        let unfolded = self.unfolded.0.iter().map(|(key, value)| (&key[..], value.as_deref()));
        writer.write_sorted(&Vec::from_iter(unfolded))?;
        let moved = self.moved_rows();
        writer.write_sorted(&Vec::from_iter(moved.sorted().map(|(key, value)| (key, Some(value)))))
    }

    pub fn folded(&mut self, folded: Reader) {
        self.folded = folded;
        (self.unfolded, self.recovered_rows, self.removed_rows) = (Unfolded::default(), 0, 0);
        while !self.moved.is_empty() {
            let from = self.moved.len().saturating_sub(64);
            preloaded(&self.moved[from..]).for_each(|cell| cell.state.lock().unfolded = false);
            self.moved.truncate(from);
        }
    }

    /// Forgets leases that were dropped. Dropping one takes no lock, so they are found here.
    pub fn sweep_if_grown(&mut self) {
        if self.cells.len() + self.moved.len() >= self.sweep_at {
            self.moved.retain(|cell| cell.ended().is_none());
            self.cells.retain(|_, cell| Arc::strong_count(cell) > 1);
            self.sweep_at = FIRST_SWEEP_AT.max(2 * (self.cells.len() + self.moved.len()));
        }
    }

    /// Whether anyone holds a lease on a key under `prefix`. A cell outlives its lease: `cells`
    /// refers to it, and so does `moved` while it is unfolded. Any further reference is a lease
    /// holder's.
    pub fn has_lease_under(&self, prefix: &[u8]) -> bool {
        let mut cells = self.cells.values().filter(|cell| cell.key.starts_with(prefix));
        cells.any(|cell| Arc::strong_count(cell) > 1 + usize::from(cell.state.lock().unfolded))
    }

    pub fn end_leases(&mut self, why: LeaseEnd, effects: &mut Effects) {
        self.cells.drain().for_each(|(_, cell)| effects.end(cell, why));
    }

    /// Ends the leases on splits that a bulk commit has rewritten directly in redb.
    pub fn end_leases_that_differ(&mut self, effects: &mut Effects) -> Result<()> {
        let mut differing = Vec::new();
        for (key, cell) in &self.cells {
            let stored = (&self.folded as &dyn Rows).read::<SplitRow>(key);
            let stored = stored.map_err(crate::disk::files::outcome_unknown)?;
            if stored.as_ref() != Some(&cell.state.lock().row) {
                differing.push((cell.clone(), LeaseEnd::because_of(stored.as_ref())));
            }
        }
        for (cell, why) in differing {
            self.cells.remove(&cell.key);
            effects.end(cell, why);
        }
        Ok(())
    }

    pub fn is_folded(&self, key: &[u8]) -> Result<bool> {
        Ok(self.folded.get(key)?.is_some())
    }

    fn leased(&self, key: &[u8]) -> Option<Vec<u8>> {
        self.cells.get(key).map(|cell| codec::encode(key, &cell.state.lock().row))
    }
}

/// Ends the leases that are left after a panic; every other path has ended them already. A lease
/// that outlived `cells` could not be found and ended by a reset.
impl Drop for Memory {
    fn drop(&mut self) {
        self.end_leases(LeaseEnd::Interrupted, &mut Effects::default());
    }
}

impl Rows for Memory {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.leased(key).map_or_else(|| self.unfolded.get(&self.folded, key), |row| Ok(Some(row)))
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        let mut page = self.unfolded.page(&self.folded, prefix, from)?;
        for (key, value) in &mut page.rows {
            if let Some(row) = self.leased(key) {
                *value = row;
            }
        }
        Ok(page)
    }
}
