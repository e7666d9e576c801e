//! The changes that may move a split back: reset, resume and putting a whole split in place.

use std::collections::BTreeMap;

use super::{Edit, Marks, SplitRow};
use crate::{Checkpoint, Error, Inherit, Next, Result, SplitId, Status, limits};

/// New positions for some of a source's splits.
///
/// A reset merges: the named splits move, unknown ones are added, and every other split and all
/// lineage stay as they are. So does the application state, but for what [`put`](Self::put),
/// [`remove`](Self::remove) and [`remove_prefix`](Self::remove_prefix) change in the same commit.
/// State that was derived from records must be taken back with them, or they count twice:
///
/// ```
/// use leftoff_store::{Change, Commit, Position, Reset, Store};
///
/// let store = Store::in_memory()?;
/// let orders = store.source("orders")?;
/// let lease = orders.acquire("orders:0")?;
/// orders.commit(Commit::new().advance(&lease, Position::Offset(50)).put("count", "50"))?;
///
/// let rewind = Reset::new("bad deploy").set("orders:0", Position::Offset(0));
/// assert!(store.plan(Change::reset("orders", rewind.clone()))?.keeps_state());
/// let done = orders.reset(rewind.remove_prefix("seen/").remove("last").put("count", "0"))?;
/// assert!(!done.keeps_state());
///
/// store.change(Change::undo(done.history_id().unwrap()))?;
/// assert_eq!(orders.get("count")?, Some(b"50".to_vec()));
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reset {
    pub(crate) reason: String,
    /// `None` makes a child inherit again.
    pub(crate) targets: BTreeMap<SplitId, Option<Next>>,
    /// Children to record first, each with its parents.
    pub(crate) children: Vec<(SplitId, Vec<SplitId>, Inherit)>,
    /// Prefixes of state that are removed before `state` is written.
    pub(crate) cleared: Vec<Vec<u8>>,
    /// `None` removes a key.
    pub(crate) state: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Reset {
    /// Starts a reset. The reason goes into the history.
    pub fn new(reason: impl Into<String>) -> Self {
        let (targets, children, cleared, state) = Default::default();
        Self { reason: reason.into(), targets, children, cleared, state }
    }

    /// Moves a split. Only a whole [`Checkpoint`] can change its phase or identity.
    #[must_use]
    pub fn set(mut self, split: impl Into<SplitId>, next: impl Into<Next>) -> Self {
        self.targets.insert(split.into(), Some(next.into()));
        self
    }

    /// Makes a child forget its position: it waits for its parents and inherits from them again.
    #[must_use]
    pub fn inherit(mut self, child: impl Into<SplitId>) -> Self {
        self.targets.insert(child.into(), None);
        self
    }

    /// Records a child that the store may lack, so that the reset can move it. Name parents first.
    #[must_use]
    pub fn child(
        mut self,
        parents: impl IntoIterator<Item = impl Into<SplitId>>,
        child: impl Into<SplitId>,
        inherit: Inherit,
    ) -> Self {
        self.children.push((child.into(), parents.into_iter().map(Into::into).collect(), inherit));
        self
    }

    /// Sets a key of the source's application state. Changes of state take effect in the order
    /// given, and an undo puts back the keys that they wrote.
    ///
    /// A reset ends only the leases on the splits that it moves. A writer that holds a lease on
    /// another split, and has cached this key, can still overwrite the key.
    ///
    /// The reset fails with [`InvalidInput`](crate::ErrorKind::InvalidInput) past the
    /// [limits](crate::limits) of a commit's state.
    #[must_use]
    pub fn put(mut self, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        self.state.insert(key.as_ref().into(), Some(value.as_ref().into()));
        self
    }

    /// Removes a key of the source's application state. See [`put`](Self::put).
    #[must_use]
    pub fn remove(mut self, key: impl AsRef<[u8]>) -> Self {
        self.state.insert(key.as_ref().into(), None);
        self
    }

    /// Removes every key of the source's application state that starts with `prefix`. The history
    /// keeps their values. See [`put`](Self::put).
    #[must_use]
    pub fn remove_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.state.retain(|key, _| !key.starts_with(prefix.as_ref()));
        self.cleared.push(prefix.as_ref().into());
        self
    }

    pub(crate) fn check_state(&self) -> Result<()> {
        let prefixes = self.cleared.iter().map(|prefix| (prefix, &None));
        let mut bytes = 0;
        for (key, value) in prefixes.chain(&self.state) {
            limits::check_state(key, value.as_ref())?;
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        }
        limits::check("the state of a reset", bytes, limits::COMMIT_STATE_BYTES)
    }

    /// The splits that it names.
    pub fn splits(&self) -> impl ExactSizeIterator<Item = &SplitId> {
        self.targets.keys()
    }
}

impl Edit<'_> {
    pub fn reset(&mut self, Reset { targets, children, .. }: &Reset) -> Result<()> {
        for (id, parents, inherit) in children {
            self.add_child(id, parents, *inherit, None)?;
        }
        for (id, next) in targets {
            let resets = self.get(id)?.map_or(0, |row| row.marks.resets).saturating_add(1);
            match next {
                Some(next) => self.reposition(id, next.clone(), resets)?,
                None => self.inherit_again(id, resets)?,
            }
        }
        self.mend(targets.keys().cloned().collect())
    }

    /// Moves a split to a checkpoint that a sink or a consumer group kept. Returns whether the
    /// split went back.
    pub fn resume(&mut self, id: &SplitId, kept: Checkpoint) -> Result<bool> {
        kept.check()?;
        let mut row = self.require(id)?;
        let resets = row.marks.resets.max(kept.resets);
        let kept = Next::from(kept).over(row.checkpoint.as_ref()).with_resets(resets);
        let forward = row.checkpoint.iter().all(|stored| kept.may_follow(stored));
        match row.status {
            _ if row.checkpoint.as_ref() == Some(&kept) => Ok(false),
            Status::Deleted => Ok(false),
            Status::Active | Status::Finished if forward => {
                row.marks.resets = resets;
                row.advance(kept, self.now_ms);
                self.put(id, row).map(|()| false)
            }
            _ => {
                self.reposition(id, kept.into(), resets)?;
                self.mend(vec![id.clone()]).map(|()| !forward)
            }
        }
    }

    pub fn reposition(&mut self, id: &SplitId, next: Next, resets: u64) -> Result<()> {
        id.check()?;
        next.checkpoint.check()?;
        let mut row = self.get(id)?.unwrap_or_else(|| SplitRow::root(None));
        row.checkpoint = Some(next.over(row.checkpoint.as_ref()));
        // `mend` activates the split unless a parent has yet to be read, so that each key's records
        // stay in order after a reset.
        row.status = Status::Waiting;
        row.marks.settled = false;
        row.marks.pinned = true;
        row.marks.read = false;
        row.marks.resets = resets;
        self.put(id, row)
    }

    fn inherit_again(&mut self, id: &SplitId, resets: u64) -> Result<()> {
        let row = self.require(id)?;
        if row.parents.is_empty() || !self.has_all_parents(&row)? {
            let message = format!("{id:?} can't inherit: it has no parents, or gc dropped one");
            return Err(Error::invalid(message).with_split(id).with_hint("give it a position"));
        }
        let marks = Marks { settled: false, pinned: false, read: false, resets, ..row.marks };
        self.put(id, SplitRow { status: Status::Waiting, checkpoint: None, marks, ..row })
    }

    /// Puts back a split as it once was, or its absence, counting that as a reset.
    pub fn put_back(&mut self, id: &SplitId, earlier: Option<SplitRow>) -> Result<()> {
        let resets = self.get(id)?.map(|row| row.marks.resets.saturating_add(1));
        let Some(mut row) = earlier else { return self.set(id, None) };
        row.marks.resets = row.marks.resets.max(resets.unwrap_or(0));
        self.put(id, row)
    }

    /// Makes the `touched` splits and their descendants wait or inherit as lineage requires, after
    /// a reset, an undo or a restore has written them directly.
    pub fn mend(&mut self, touched: Vec<SplitId>) -> Result<()> {
        let mut reactivated = Vec::new();
        for id in &touched {
            let row = self.get(id)?;
            // An undo or a restore may have put back a child as settled, though its parent has
            // since been reactivated. If the child is unread, it must wait again.
            let unread = row.iter().filter(|row| row.marks.settled && !row.marks.read);
            for parent in unread.flat_map(|row| &row.parents) {
                if self.get(parent)?.is_some_and(|parent| !parent.is_over()) {
                    reactivated.push(parent.clone());
                }
            }
            match row {
                Some(row) if row.is_over() => {}
                Some(row) => {
                    self.check_can_inherit(id, &row)?;
                    reactivated.push(id.clone());
                }
                None => self.check_no_heir_waits(id)?,
            }
        }
        reactivated.sort_unstable();
        reactivated.dedup();
        self.hold_descendants(reactivated)?;
        self.release(touched)
    }

    /// Refuses a child that would wait for a parent that `gc` has dropped. An undo can cause this,
    /// by taking the child back to before it inherited.
    fn check_can_inherit(&self, id: &SplitId, row: &SplitRow) -> Result<()> {
        if row.marks.settled || row.checkpoint.is_some() || self.has_all_parents(row)? {
            return Ok(());
        }
        Err(Error::invalid(format!("{id:?} would wait for a parent that gc has dropped"))
            .with_split(id)
            .with_hint("reset the splits to the positions that they should have instead"))
    }

    fn check_no_heir_waits(&self, removed: &SplitId) -> Result<()> {
        for child in self.children(removed)? {
            if !self.require(&child)?.marks.settled {
                let message = format!("{removed:?} can't be removed: {child:?} waits for it");
                return Err(Error::invalid(message)
                    .with_split(removed)
                    .with_hint("delete it instead, which keeps its checkpoint for the child"));
            }
        }
        Ok(())
    }
}
