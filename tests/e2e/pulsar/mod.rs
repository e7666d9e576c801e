//! The Pulsar source, on a real broker.

mod bad_input;
mod conformance;
mod ingest;
mod producer;
mod reading;
mod relay;
mod rig;
mod services;
mod trimming;
