//! The state behind a lease, and the notifications that a commit queues for leases and watchers.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::disk::keys;
use crate::model::SplitRow;
use crate::{LeaseEnd, SplitId};

type OnEnd = Box<dyn FnOnce(LeaseEnd) + Send>;

/// A leased split. While the lease holds, the cell's row overrides the one in the tables.
// `repr(C)` keeps this field order, so that `preload` touches memory on both sides of `state`.
#[repr(C)]
pub(crate) struct Cell {
    pub key: Vec<u8>,
    /// Which open store it belongs to.
    pub owner: usize,
    /// Locked only under the engine's lock.
    pub state: Mutex<CellState>,
    /// Set once the change that ended the lease is durable.
    ended: OnceLock<LeaseEnd>,
    pub split: SplitId,
    on_end: Mutex<Vec<OnEnd>>,
}

pub(crate) struct CellState {
    pub row: SplitRow,
    /// The row differs from redb's.
    pub unfolded: bool,
    /// Why the lease ended. Set before the change is durable, so that later commits in the same
    /// group are refused too.
    pub fenced: Option<LeaseEnd>,
}

impl Cell {
    pub fn new(key: Vec<u8>, split: SplitId, owner: usize, row: SplitRow) -> Self {
        let state = Mutex::new(CellState { row, unfolded: false, fenced: None });
        Self { key, split, owner, state, ended: OnceLock::new(), on_end: Mutex::default() }
    }

    pub fn ended(&self) -> Option<LeaseEnd> {
        self.ended.get().copied()
    }

    /// See [`preloaded`].
    pub fn preload(self: &Arc<Self>) {
        let (first, last) = (Arc::strong_count(self), self.ended());
        std::hint::black_box((first, self.key.last().copied(), self.state.is_locked(), last));
    }

    pub fn on_end(&self, callback: OnEnd) {
        let mut waiting = self.on_end.lock();
        let Some(why) = self.ended() else { return waiting.push(callback) };
        drop(waiting);
        callback(why);
    }
}

/// The cells, each brought into the processor's cache shortly before it is given.
///
/// Taking a lock waits for every earlier load, so a loop that locks uncached cells would pay for
/// one cache miss after another. The plain loads of `preload` overlap.
pub(super) fn preloaded(cells: &[Arc<Cell>]) -> impl Iterator<Item = &Arc<Cell>> {
    cells.chunks(64).flat_map(|cells| {
        cells.iter().for_each(|cell| cell.preload());
        cells
    })
}

impl std::fmt::Debug for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Lease").field("split", &self.split).field("ended", &self.ended()).finish()
    }
}

/// Notifications to deliver once the engine's lock is released, since callbacks may call the store.
#[derive(Default)]
pub(crate) struct Effects {
    ended: Vec<Arc<Cell>>,
    /// By source, the splits that changed other than by an advance.
    pub changed: BTreeMap<String, Vec<SplitId>>,
}

impl Effects {
    pub fn end(&mut self, cell: Arc<Cell>, why: LeaseEnd) {
        cell.state.lock().fenced = Some(why);
        let _ = cell.ended.set(why);
        self.ended.push(cell);
    }

    pub fn note_write(&mut self, key: &[u8]) {
        let Some((source, split)) = keys::parse_split(key) else { return };
        match self.changed.get_mut(source) {
            Some(splits) => splits.push(split.into()),
            None => drop(self.changed.insert(source.into(), vec![split.into()])),
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.ended.extend(other.ended);
        for (source, splits) in other.changed {
            self.changed.entry(source).or_default().extend(splits);
        }
    }

    pub fn tell_leases(&mut self) {
        for cell in self.ended.drain(..) {
            let callbacks = std::mem::take(&mut *cell.on_end.lock());
            let why = cell.ended();
            callbacks.into_iter().zip(why.iter().cycle()).for_each(|(call, why)| call(*why));
        }
    }
}
