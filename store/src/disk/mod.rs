//! The store's files and their bytes. `docs/guarantees.md` describes them.

mod ahead;
pub(crate) mod codec;
mod database;
mod deferred;
mod expiring;
pub(crate) mod files;
pub(crate) mod frame;
mod io;
pub(crate) mod journal;
pub(crate) mod keys;
mod os;
mod packed;
mod rows;
mod split;
#[cfg(test)]
mod tests;
mod volatile;

pub(crate) use database::{Database, Reader, Writer};
pub use io::{Access, Disk, DiskFile, Locked};
pub(crate) use os::OsDisk;
pub(crate) use packed::Packed;
pub(crate) use rows::{NoRows, Page, Rows, RowsMut};
pub(crate) use volatile::VolatileDisk;

/// The version of the whole store: its files, keys and frames.
pub(crate) const FORMAT: u32 = 2;

/// A number that nobody can predict, from the keys that the OS gives std's hash maps.
fn random() -> u64 {
    use std::hash::BuildHasher;
    std::hash::RandomState::new().hash_one(0u8)
}
