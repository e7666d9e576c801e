//! Opening and closing a store.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::control::Server;
use crate::disk::files::{self, Directory};
use crate::disk::{Access, Disk, OsDisk, VolatileDisk, journal};
use crate::engine::Shared;
use crate::{Change, ErrorKind, Plan, Result, Snapshot, SourceStore, limits};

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

/// How to open a store, from [`Store::options`].
#[derive(Clone, Debug)]
#[must_use]
pub struct StoreOptions {
    create: bool,
    control_socket: bool,
    wait: Duration,
    disk: Arc<dyn Disk>,
    journal_bytes: usize,
}

/// How long an open waits for another process by default: enough for one that is on its way out.
pub(crate) const WAIT_FOR_HOLDER: Duration = Duration::from_secs(3);

impl StoreOptions {
    /// Whether to make the store if there is none. A damaged store is never made anew.
    pub fn create(self, create: bool) -> Self {
        Self { create, ..self }
    }

    /// Whether to serve `control.sock`, through which the `leftoff` command inspects and resets
    /// the store while it is held. On by default.
    pub fn control_socket(self, control_socket: bool) -> Self {
        Self { control_socket, ..self }
    }

    /// How long to wait for another process to let go of the store. 3 seconds by default.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// For this project's own tests: another disk, and a journal of `journal_blocks` for a new
    /// store.
    #[doc(hidden)]
    pub fn disk(self, disk: Arc<dyn Disk>, journal_blocks: usize) -> Self {
        let journal_bytes = journal_blocks.clamp(2, 4096) * journal::BLOCK_BYTES;
        Self { disk, journal_bytes, control_socket: false, ..self }
    }

    /// Opens the store, checks all of it, and recovers it if its last holder crashed.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is none, [`ErrorKind::Held`] if another process has it,
    /// [`ErrorKind::Damaged`] or [`ErrorKind::NewerFormat`]. Those change nothing on the disk.
    pub fn open(&self, dir: impl AsRef<Path>) -> Result<Store> {
        let dir = dir.as_ref();
        let shared = while_held(self.wait, || {
            let access = if self.create { Access::Create } else { Access::Write };
            let directory = Directory::lock(self.disk.clone(), dir, access)?;
            match (directory.has_store()?, self.create) {
                (true, _) => {}
                (false, true) => directory.create(self.journal_bytes)?,
                (false, false) => return Err(files::no_store(dir)),
            }
            Shared::open(directory)
        })?;
        if self.control_socket {
            // Checkpoints matter more than the tool, and some file systems have no sockets.
            match Server::start(&shared) {
                Ok(server) => *shared.server.lock() = Some(server),
                Err(error) => tracing::warn!("the store has no control socket: {error}"),
            }
        }
        Ok(Store { shared })
    }
}

/// Tries again for as long as the store is held, up to `wait`.
pub(crate) fn while_held<T>(wait: Duration, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(error) if error.kind() == ErrorKind::Held && started.elapsed() < wait => {
                std::thread::sleep(Duration::from_millis(20));
            }
            result => return result,
        }
    }
}

impl Store {
    /// Opens a store that exists. See [`StoreOptions::open`].
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::options().open(dir)
    }

    /// Opens a store, making it if there is none. See [`StoreOptions::open`].
    pub fn open_or_create(dir: impl AsRef<Path>) -> Result<Self> {
        Self::options().create(true).open(dir)
    }

    /// Makes a store for tests, which has no files and no control socket, and is gone with its last
    /// handle. It runs the same code as any other. Its [`path`](Self::path) names no directory.
    ///
    /// ```
    /// use leftoff_store::{Position, Store};
    ///
    /// let store = Store::in_memory()?;
    /// store.source("orders")?.acquire("orders:0")?.commit(Position::Offset(42))?;
    /// let split = store.snapshot()?.split("orders", "orders:0")?;
    /// assert_eq!(split.position(), Some(&Position::Offset(42)));
    /// # Ok::<(), leftoff_store::Error>(())
    /// ```
    ///
    /// # Errors
    /// None is expected, since no disk is involved.
    pub fn in_memory() -> Result<Self> {
        // A longer journal is slower to make, and a shorter one folds more often.
        const JOURNAL_BLOCKS: usize = 64;
        let options = Self::options().create(true);
        // Nothing can be made below /dev/null, so a file put beside this store fails at once.
        options.disk(Arc::new(VolatileDisk::default()), JOURNAL_BLOCKS).open("/dev/null/in-memory")
    }

    /// The default options.
    pub fn options() -> StoreOptions {
        StoreOptions {
            create: false,
            control_socket: true,
            wait: WAIT_FOR_HOLDER,
            disk: Arc::new(OsDisk),
            journal_bytes: journal::DEFAULT_BYTES,
        }
    }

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
    /// [`ErrorKind::InvalidInput`] for a name that is empty, too long or holds a NUL.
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
    /// [`ErrorKind::StalePlan`] if a reset or a restore has touched its splits since the plan.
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
