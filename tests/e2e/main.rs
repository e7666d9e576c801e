//! The end-to-end tests. `tests/run NAME` runs those in the module `NAME`.

mod dump;
mod file;
mod generator;
mod harness;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
mod operate;
mod readme;

use leftoff_tests::Tool;

/// The `leftoff` command in a new scratch folder.
fn tool() -> Tool {
    Tool::new(env!("CARGO_BIN_EXE_leftoff-under-test"))
}
