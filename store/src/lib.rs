//! An embedded, crash-safe store for the **next** position to read, per source and split.
//!
//! A commit is one write and one sync, and is durable when it returns. Children inherit their
//! parent's checkpoint even after it is deleted, and a reset merges and never clears. This crate
//! is synchronous and pure Rust; the `leftoff` crate adds consumers for Kafka, files and more.
//!
//! ```
//! use leftoff_store::{Inherit, Position, Store};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! let store = Store::open_or_create(&dir)?;
//! let tablets = store.source("tablets")?;
//!
//! let lease = tablets.acquire("T")?;
//! assert_eq!(lease.checkpoint(), None);
//! lease.commit(Position::Offset(42))?;
//!
//! tablets.delete("T")?;
//! tablets.split("T", ["t1", "t2"], Inherit::Continue)?;
//! let inherited = tablets.acquire("t1")?.checkpoint().unwrap();
//! assert_eq!(inherited.position(), &Position::Offset(42));
//! # Ok::<(), leftoff_store::Error>(())
//! ```

mod admin;
mod commit;
mod control;
mod disk;
pub mod dump;
mod engine;
mod history;
mod lease;
mod model;
mod open;
mod plan;
#[cfg(feature = "sim")]
pub mod sim;
mod snapshot;
mod source;
pub mod spooled;
mod store;
mod tables;
mod upgrade;
mod verify;

pub use admin::Admin;
pub use commit::Commit;
pub use jiff::Timestamp;
pub use lease::Lease;
pub use model::{
    AckedRange, Checkpoint, Error, ErrorKind, HistoryEntry, HistoryKind, Inherit, LeaseEnd, Next,
    Phase, Position, Remedy, Reset, ResetTo, Result, Sequence, SourceInfo, Split, SplitChange,
    SplitId, Status, limits,
};
pub use open::StoreOptions;
pub use plan::{Change, Plan};
pub use snapshot::Snapshot;
pub use source::{SourceStore, Watch};
pub use store::Store;
pub use verify::Verdict;
