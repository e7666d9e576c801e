//! The harness of the end-to-end tests.
//!
//! Every helper blocks, panics on failure, and may be called inside `#[tokio::test]`. A blocked
//! helper stalls a single-threaded runtime's other tasks, so wait for those with [`eventually`].

mod consume;
pub mod kafka;
mod kills;
pub mod kinesis;
pub mod proxy;
mod random;
pub mod server;
mod tool;
mod wait;

pub use consume::take;
pub use kills::{ingest_under_kills, values};
pub use random::{rng, unique_name};
pub use rustix::process::Signal;
pub use tool::{Output, Running, Tool};
pub use wait::{DEADLINE, eventually, wait_for, wait_until};

/// The README's program compiles.
#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

/// The manual's programs compile, and its sink passes the suite.
#[cfg(doctest)]
#[doc = include_str!("../../docs/outputs.md")]
struct Outputs;
