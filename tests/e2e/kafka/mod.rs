//! Tests against a real Kafka broker.

mod backfill;
mod bad_input;
mod broker;
mod groups;
mod kills;
mod memory;
mod offsets;
mod outages;
mod patterns;
mod reading;
mod resets;
mod rig;
mod services;
mod trouble;
