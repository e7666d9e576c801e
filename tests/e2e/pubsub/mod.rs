//! The Pub/Sub source, against Google's emulator.

mod ingest;
mod reading;
mod rig;
mod services;
