//! Tests against a real Kafka broker.

mod broker;
mod reading;
mod rig;
