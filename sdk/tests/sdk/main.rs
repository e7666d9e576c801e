//! The SDK through its public API, with sources that need no server.

mod acked_ranges;
mod acks;
mod api;
mod churn;
mod control;
mod exactly_once;
mod failing_store;
mod generator;
mod health;
mod holding;
mod holds;
mod meters;
mod polling;
mod possible_gaps;
mod puppet;
mod remedies;
mod reset_targets;
mod scripted;
mod stalled_checks;
mod starting;
mod stress;
mod supervisor;
mod tablets;
mod threads;
mod workers;
