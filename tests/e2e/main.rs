//! The end-to-end tests. `tests/run NAME` runs those in the module `NAME`.

mod dump;
mod examples;
mod faults;
mod file;
mod generator;
mod harness;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nexmark")]
mod nexmark;
mod operate;
mod outputs;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "pulsar")]
mod pulsar;
mod readme;
mod run;
#[cfg(feature = "s3")]
mod s3;
mod wording;

use leftoff_tests::{Output, Tool};

/// The `leftoff` command in a new scratch folder.
fn tool() -> Tool {
    Tool::new(env!("CARGO_BIN_EXE_leftoff-under-test"))
}

/// Runs a command line, whose words have single spaces between them.
#[track_caller]
fn run(tool: &Tool, line: &str) -> Output {
    tool.run(line.split(' '))
}

#[track_caller]
fn ok(tool: &Tool, line: &str) -> Output {
    run(tool, line).expect_code(0)
}
