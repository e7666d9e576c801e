//! The store through its public API.

mod commits;
mod lineage;
mod lineage_model;
mod offsets;
mod positions;
mod resets;
mod support;
