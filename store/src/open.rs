//! Opening a store: locking its folder, making it if need be, and serving its control socket.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::control::Server;
use crate::disk::files::{self, Directory};
use crate::disk::{Access, Disk, OsDisk, VolatileDisk, journal};
use crate::engine::Shared;
use crate::{ErrorKind, Result, Store};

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

/// How long an open waits by default for another process: enough for one that is shutting down.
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

    /// Sets the disk and a new store's journal size, and turns the control socket off.
    pub(crate) fn disk(self, disk: Arc<dyn Disk>, journal_blocks: usize) -> Self {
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
            // Only warn: some file systems have no sockets, and commits work without one.
            match Server::start(&shared) {
                Ok(server) => *shared.server.lock() = Some(Box::new(server)),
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
}
