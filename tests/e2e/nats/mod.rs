//! The NATS source. Every test runs on an old server and on a current one.

mod conformance;
mod ingest;
mod logins;
mod reading;
mod server;
mod services;
