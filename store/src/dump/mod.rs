//! Backups of a store, and files of offsets from other systems.

mod format;
mod offsets;
mod text;

pub use format::{Format, ReadOptions};
pub use offsets::{Offsets, Place};
