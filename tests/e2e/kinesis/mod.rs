//! Tests against the Kinesis emulators.

mod conformance;
mod emulators;
mod expiry;
mod ingest;
mod lineage;
mod reading;
mod rig;
mod services;
mod wire;
