//! The SDK through its public API, with sources that need no server.

mod acks;
mod api;
mod exactly_once;
mod failing_store;
mod generator;
mod puppet;
mod reset_targets;
mod starting;
mod stress;
mod supervisor;
mod tablets;
