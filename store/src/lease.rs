//! The right to move one split's checkpoint.

use std::fmt;
use std::sync::Arc;

use crate::disk::Rows;
use crate::engine::{Cell, Shared};
use crate::model::SplitRow;
use crate::{AckedRange, Checkpoint, Error, ErrorKind, LeaseEnd, Next, Result, SplitId, Status};

/// The right to move one split's checkpoint, from [`SourceStore::acquire`](crate::SourceStore::acquire).
///
/// Once it has [ended](LeaseEnd), its commits are refused with [`ErrorKind::Fenced`], so a slow
/// writer can never overwrite a reset or its successor's progress. Clones are the same lease.
///
/// ```
/// use leftoff_store::{ErrorKind, Position, Reset, Store};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let orders = Store::open_or_create(&dir)?.source("orders")?;
/// let lease = orders.acquire("orders:0")?;
/// lease.commit(Position::Offset(50))?;
///
/// orders.reset(Reset::new("bad deploy").set("orders:0", Position::Offset(7)))?;
/// assert_eq!(lease.commit(Position::Offset(51)).unwrap_err().kind(), ErrorKind::Fenced);
/// orders.acquire("orders:0")?.commit(Position::Offset(8))?;
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone)]
pub struct Lease {
    pub(crate) shared: Arc<Shared>,
    pub(crate) cell: Arc<Cell>,
}

impl Lease {
    /// The split.
    pub fn split(&self) -> &SplitId {
        &self.cell.split
    }

    /// The last durable checkpoint under this lease, or `None` if the split never had one.
    /// It waits for a commit that is under way.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.shared.at_rest(|| self.cell.state.lock().row.checkpoint.clone())
    }

    /// The last durable [acked ranges](crate::Commit::acked) under this lease. It waits for a
    /// commit that is under way.
    pub fn acked(&self) -> Vec<AckedRange> {
        self.shared.at_rest(|| self.cell.state.lock().row.acked.clone()).as_slice().to_vec()
    }

    /// Moves the checkpoint, durably by the time it returns.
    ///
    /// # Errors
    /// As [`SourceStore::commit`](crate::SourceStore::commit).
    pub fn commit(&self, next: impl Into<Next>) -> Result<()> {
        let (cell, next) = (self.cell.clone(), next.into());
        self.shared.commit(move |transaction| transaction.advance(cell, next))
    }

    /// Why the lease has ended, or `None` while it holds. It never waits.
    pub fn ended(&self) -> Option<LeaseEnd> {
        self.cell.ended()
    }

    /// Calls `callback` once when the lease ends, or now if it has. The call comes on the thread
    /// that ended it, with no lock held, and holds up that commit: keep it short.
    pub fn on_end(&self, callback: impl FnOnce(LeaseEnd) + Send + 'static) {
        self.cell.on_end(Box::new(callback));
    }

    /// After [`LeaseEnd::Interrupted`], gives a new lease on the split. Its checkpoint shows
    /// whether the commit that failed took effect. A lease that still holds is returned as it is.
    ///
    /// # Errors
    /// [`ErrorKind::Fenced`] if it ended for another reason, or the split has since been acquired,
    /// reset, finished or deleted. [`ErrorKind::Io`] while the disk still fails.
    pub fn renew(&self) -> Result<Self> {
        let old = self.cell.clone();
        let cell = self.shared.commit(move |transaction| {
            let refusal = match transaction.leased_row(&old) {
                Ok(_) => return Ok(old),
                Err(refusal) => refusal,
            };
            if old.ended() != Some(LeaseEnd::Interrupted) {
                return Err(refusal);
            }
            let resets = old.state.lock().row.marks.resets;
            let stored = (transaction as &dyn Rows).read::<SplitRow>(&old.key)?;
            match stored.filter(|row| row.status == Status::Active && row.marks.resets == resets) {
                Some(row) if !transaction.is_leased(&old.key) => {
                    let cell =
                        Arc::new(Cell::new(old.key.clone(), old.split.clone(), old.owner, row));
                    transaction.lease(cell.clone());
                    Ok(cell)
                }
                _ => {
                    let message = format!("{:?} has changed since the store failed", old.split);
                    Err(Error::new(ErrorKind::Fenced, message).with_split(&old.split))
                }
            }
        })?;
        Ok(Self { shared: self.shared.clone(), cell })
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cell.fmt(f)
    }
}
