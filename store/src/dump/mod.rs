//! Backups of a store, and files of offsets from other systems.
//!
//! [`Snapshot::dump`](crate::Snapshot::dump) writes a dump, [`RestoreOptions::read`] reads any
//! [`Format`], and [`Store::restore`](crate::Store::restore) applies it. [`Admin`](crate::Admin)
//! does the same on a store that another process holds, and salvages a damaged one.
//!
//! ```
//! use leftoff_store::dump::{DumpOptions, RestoreOptions};
//! use leftoff_store::{Position, Store};
//!
//! # let (old_dir, new_dir) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
//! let old = Store::open_or_create(&old_dir)?;
//! old.source("orders")?.acquire("orders:0")?.commit(Position::Offset(42))?;
//! let mut backup = Vec::new();
//! old.snapshot()?.dump(&mut backup, &DumpOptions::new())?;
//!
//! let new = Store::open_or_create(&new_dir)?;
//! new.restore(&RestoreOptions::new().read(&backup[..])?)?;
//! let split = new.snapshot()?.split("orders", "orders:0")?;
//! assert_eq!(split.position(), Some(&Position::Offset(42)));
//! # Ok::<(), leftoff_store::Error>(())
//! ```

mod field;
mod format;
mod offsets;
mod read;
mod record;
pub(crate) mod restore;
pub(crate) mod salvage;
mod text;
mod write;

use std::fmt;
use std::sync::Arc;

pub use format::{Format, ReadOptions};
pub use offsets::{Offsets, Place};
pub use restore::{Restore, RestoreOptions, SourcePlan};
pub use salvage::Salvage;
pub use write::DumpOptions;

/// An optional callback, given the number of rows done and the total.
#[derive(Clone, Default)]
pub(crate) struct Progress(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Progress {
    pub fn tell(&self, done: u64, total: u64) {
        const EVERY_ROWS: u64 = 1024;
        if let Some(tell) = self.0.as_ref().filter(|_| done.is_multiple_of(EVERY_ROWS)) {
            tell(done, total);
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Progress").finish_non_exhaustive()
    }
}
