//! The store through its public API.

mod acked;
mod commits;
mod dump;
mod forget;
mod formats;
mod history;
mod lineage;
mod lineage_model;
mod offsets;
mod positions;
mod remedies;
mod resets;
mod restore;
mod salvage;
mod state;
mod support;
mod tombstones;
