//! The SDK through its public API, with sources that need no server.

mod acks;
mod api;
mod churn;
mod exactly_once;
mod failing_store;
mod generator;
mod holds;
mod meters;
mod possible_gaps;
mod puppet;
mod reset_targets;
mod starting;
mod stress;
mod supervisor;
mod tablets;
