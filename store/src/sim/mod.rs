//! A simulated disk, on which tests run the real store through power cuts and failing calls.
//! It needs the cargo feature `sim`, and may change in any release.
//!
//! ```
//! use leftoff_store::sim::{Fault, SimDisk};
//! use leftoff_store::{ErrorKind, Position};
//!
//! let disk = SimDisk::new(1);
//! let store = disk.options(8).create(true).open("/store")?;
//! let lease = store.source("orders")?.acquire("orders:0")?;
//! lease.commit(Position::Offset(1))?;
//!
//! disk.fail_for_good(Fault::NoSpace, 0);
//! assert_eq!(lease.commit(Position::Offset(2)).unwrap_err().kind(), ErrorKind::OutcomeUnknown);
//!
//! let store = disk.image().after_power_cut(7).options(8).open("/store")?;
//! let checkpoint = store.source("orders")?.acquire("orders:0")?.checkpoint().unwrap();
//! assert_eq!(checkpoint.position(), &Position::Offset(1));
//! # Ok::<(), leftoff_store::Error>(())
//! ```

mod content;
mod disk;
mod fault;
pub mod fuzz;
mod names;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

pub use disk::{Image, SimDisk, SimFile};
pub use fault::Fault;

pub use crate::disk::{Access, Disk, DiskFile, Locked};
use crate::{Store, StoreOptions};

impl SimDisk {
    /// Options for a store on this disk. A new one gets a journal of `journal_blocks`.
    pub fn options(&self, journal_blocks: usize) -> StoreOptions {
        Store::options().disk(Arc::new(self.clone()), journal_blocks).wait(Duration::ZERO)
    }
}
