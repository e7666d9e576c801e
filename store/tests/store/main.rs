//! The store through its public API.

mod acked;
mod commits;
mod dump;
mod formats;
mod history;
mod lineage;
mod lineage_model;
mod offsets;
mod positions;
mod resets;
mod restore;
mod salvage;
mod support;
mod tombstones;
