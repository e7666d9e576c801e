//! Tests against MinIO.

mod access;
mod conformance;
mod ingest;
mod objects;
mod rig;
mod server;
mod text;
