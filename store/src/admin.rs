//! One way to work on a store, whether it is stopped or running.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use crate::control::Client;
use crate::disk::files::{self, Directory};
use crate::disk::{Access, NoRows, OsDisk};
use crate::dump::{Restore, Salvage, SourcePlan};
use crate::engine::Frozen;
use crate::open::{WAIT_FOR_HOLDER, while_held};
use crate::{ErrorKind, Plan, Result, Snapshot, Store, Verdict};

/// An operator's way into a store: through its holder if a process has it open, else directly.
/// It holds nothing between calls.
///
/// ```
/// use leftoff_store::{Admin, Position, Store};
///
/// # let dir = tempfile::tempdir().unwrap();
/// let running = Store::open_or_create(&dir)?;
/// running.source("orders")?.acquire("orders:0")?.commit(Position::Offset(42))?;
///
/// let split = Admin::new(&dir).snapshot()?.split("orders", "orders:0")?;
/// assert_eq!(split.position(), Some(&Position::Offset(42)));
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Admin {
    dir: PathBuf,
}

enum Reached<T> {
    Directly(T),
    Holder(Client),
}

impl Admin {
    /// Names the store. Nothing is opened yet.
    pub fn new(dir: impl AsRef<Path>) -> Self {
        Self { dir: dir.as_ref().to_owned() }
    }

    /// The store as it is now. A stopped store is read without changing a byte of it, so this
    /// works after a crash and on a full or read-only disk.
    ///
    /// # Errors
    /// As [`StoreOptions::open`](crate::StoreOptions::open); [`ErrorKind::Held`] only if the
    /// holder does not answer.
    pub fn snapshot(&self) -> Result<Snapshot> {
        match self.reach(|| self.lock_to_read())? {
            Reached::Directly(directory) => Ok(Snapshot::new(Frozen::open(&directory)?, directory)),
            Reached::Holder(client) => client.take_snapshot().map(|()| Snapshot::new(client, ())),
        }
    }

    /// Makes a change that [`Snapshot::plan`] planned. A running consumer follows it at once.
    /// Drop the snapshot first: a snapshot of a stopped store holds the lock that writers need.
    ///
    /// # Errors
    /// As [`Store::apply`].
    pub fn apply(&self, plan: &Plan) -> Result<Plan> {
        let options = Store::options().wait(Duration::ZERO).control_socket(false);
        match self.reach(|| options.open(&self.dir))? {
            Reached::Directly(store) => store.apply(plan),
            Reached::Holder(client) => client.apply(plan),
        }
    }

    /// Works out what a restore would do. Where there is no store it makes none.
    ///
    /// # Errors
    /// As [`Self::snapshot`] and [`Store::restore`].
    pub fn plan_restore(&self, restore: &Restore) -> Result<Vec<SourcePlan>> {
        match self.snapshot() {
            Err(error) if error.kind() == ErrorKind::NotFound => restore.plan(&NoRows),
            snapshot => snapshot?.plan_restore(restore),
        }
    }

    /// Makes a restore, and the store too if there is none. A running consumer follows at once.
    ///
    /// # Errors
    /// As [`Store::restore`]. A refused restore leaves no new store behind.
    pub fn restore(&self, restore: &Restore) -> Result<Vec<SourcePlan>> {
        let options = Store::options().wait(Duration::ZERO).control_socket(false);
        let reached = match self.reach(|| options.open(&self.dir)) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                restore.plan(&NoRows)?;
                self.reach(|| options.clone().create(true).open(&self.dir))?
            }
            reached => reached?,
        };
        match reached {
            Reached::Directly(store) => store.restore(restore),
            Reached::Holder(client) => client.restore(restore),
        }
    }

    /// Checks both files, then all that [`Snapshot::verify`] does, and changes nothing. A running
    /// store's commits wait while its files are read.
    ///
    /// # Errors
    /// As [`Self::snapshot`], but damage is in the [`Verdict`].
    pub fn verify(&self) -> Result<Verdict> {
        let mut verdict = Verdict::default();
        let opened = match self.reach(|| self.lock_to_read())? {
            Reached::Directly(directory) => {
                Frozen::open(&directory).map(|rows| Snapshot::new(rows, directory))
            }
            Reached::Holder(client) => client
                .check_files()
                .and_then(|()| client.take_snapshot())
                .map(|()| Snapshot::new(client, ())),
        };
        verdict.problems.catch(opened)?.map_or(Ok(verdict), |snapshot| snapshot.verify())
    }

    /// Gets what is still good out of a damaged store, and changes nothing.
    ///
    /// # Errors
    /// As [`Self::snapshot`], but damage is in [`Salvage::losses`].
    pub fn salvage(&self) -> Result<Salvage> {
        match self.reach(|| self.lock_to_read())? {
            Reached::Directly(directory) => Salvage::of_files(&directory),
            Reached::Holder(client) => {
                client.take_snapshot().and_then(|()| Salvage::of_rows(&client))
            }
        }
    }

    /// The store's [id](Store::id) if a process has it open, or `None` if it is stopped.
    ///
    /// # Errors
    /// As [`snapshot`](Self::snapshot).
    pub fn running_id(&self) -> Result<Option<String>> {
        match self.reach(|| self.lock_to_read())? {
            Reached::Directly(_) => Ok(None),
            Reached::Holder(client) => client.store_id().map(Some),
        }
    }

    /// What the store's holder [says of itself](Store::report_with), if it is running and says anything.
    ///
    /// # Errors
    /// As [`snapshot`](Self::snapshot).
    pub fn report(&self) -> Result<Option<String>> {
        match self.reach(|| self.lock_to_read())? {
            Reached::Directly(_) => Ok(None),
            Reached::Holder(client) => client.report(),
        }
    }

    /// The store's directory, as it was given.
    pub fn path(&self) -> &Path {
        &self.dir
    }

    fn lock_to_read(&self) -> Result<Directory> {
        let directory = Directory::lock(Arc::new(OsDisk), &self.dir, Access::Read)?;
        if directory.has_store()? { Ok(directory) } else { Err(files::no_store(&self.dir)) }
    }

    /// Opens the store directly, or else connects to its holder. A holder that is starting or
    /// stopping has the lock but no socket, so both ways are retried.
    fn reach<T>(&self, open: impl Fn() -> Result<T>) -> Result<Reached<T>> {
        while_held(WAIT_FOR_HOLDER, || match open() {
            Err(held) if held.kind() == ErrorKind::Held => {
                Client::connect(&self.dir, held).map(Reached::Holder)
            }
            opened => opened.map(Reached::Directly),
        })
    }
}
