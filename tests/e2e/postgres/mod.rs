//! The Postgres source, against a real server.

mod bad_input;
mod conformance;
mod events;
mod ingest;
mod logins;
mod outputs;
mod rig;
mod slots;
mod snapshot;
