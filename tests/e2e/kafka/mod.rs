//! Tests against a real Kafka broker.

mod broker;
mod offsets;
mod reading;
mod rig;
