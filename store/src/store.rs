//! An open store.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::engine::Shared;
use crate::{Change, Plan, Reset, Result, Snapshot, SourceStore, limits};

/// An open store: a directory that one process holds at a time. Cheap to clone.
///
/// It closes when its last handle is dropped, counting sources, leases and snapshots.
///
/// ```
/// use leftoff_store::{ErrorKind, Position, Store};
///
/// # let scratch = tempfile::tempdir().unwrap();
/// # let dir = scratch.path().join("state");
/// assert_eq!(Store::open(&dir).unwrap_err().kind(), ErrorKind::NotFound);
///
/// let store = Store::open_or_create(&dir)?;
/// store.source("orders")?.acquire("orders:0")?.commit(Position::Offset(42))?;
/// store.close()?;
///
/// let split = Store::open(&dir)?.snapshot()?.split("orders", "orders:0")?;
/// assert_eq!(split.position(), Some(&Position::Offset(42)));
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
}

impl Store {
    /// The store's random id, as 32 hex digits. A store restored from a dump has a new one.
    pub fn id(&self) -> String {
        format!("{:032x}", u128::from_be_bytes(self.shared.id))
    }

    /// The store's directory, as an absolute path.
    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    /// One source's part of the store. The source is added by its first write.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput) for a name that is empty, too long or holds a NUL.
    pub fn source(&self, name: &str) -> Result<SourceStore> {
        limits::check_name("a source's name", name, limits::SOURCE_NAME_BYTES)?;
        Ok(SourceStore { shared: self.shared.clone(), name: name.into() })
    }

    /// Sets what the control socket answers to [`Admin::report`](crate::Admin::report). `report` must
    /// not block, nor hold a handle of this store, which would then never close.
    pub fn report_with(&self, report: impl Fn() -> Option<String> + Send + Sync + 'static) {
        *self.shared.report.lock() = Some(Arc::new(report));
    }

    /// The whole store as it is now. Commits go on meanwhile, and it does not see them.
    pub fn snapshot(&self) -> Result<Snapshot> {
        Ok(Snapshot::new(self.shared.freeze()?, self.shared.clone()))
    }

    /// Works out what a change would do, without making it.
    pub fn plan(&self, change: Change) -> Result<Plan> {
        self.snapshot()?.plan(change)
    }

    /// Makes a planned change, whole, and returns what it did.
    ///
    /// # Errors
    /// [`ErrorKind::StalePlan`](crate::ErrorKind::StalePlan) if a reset or a restore has touched its splits since the plan.
    pub fn apply(&self, plan: &Plan) -> Result<Plan> {
        self.change(plan.guarded())
    }

    /// Makes a change without a plan, and returns what it did.
    pub fn change(&self, change: Change) -> Result<Plan> {
        if change.may_be_large() {
            let unused = change.forgets().map(str::to_owned);
            return self.shared.commit_bulk_unless_used(unused.as_deref(), |tables, now_ms| {
                change.apply(tables, now_ms)
            });
        }
        self.shared.commit(move |transaction| {
            let now_ms = transaction.now_ms;
            change.apply(transaction, now_ms)
        })
    }

    /// Closes the store for every handle, and lets other processes open it. Every commit is
    /// durable already; this only saves the next open some work, and reports a failing disk.
    pub fn close(self) -> Result<()> {
        self.shared.close()
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("path", &self.path()).finish_non_exhaustive()
    }
}

impl SourceStore {
    /// The store that it is part of.
    pub fn store(&self) -> Store {
        Store { shared: self.shared.clone() }
    }

    /// Applies a reset at once, and returns what it did. To see that first, give
    /// [`Change::reset`] to [`Store::plan`].
    pub fn reset(&self, reset: Reset) -> Result<Plan> {
        self.store().change(Change::reset(self.name(), reset))
    }
}
