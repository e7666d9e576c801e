//! Running the `leftoff` command. This binary holds its code, so it needs no second build.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;
use crate::measure::ensure;

/// The first arguments that make this binary the command.
pub const INGEST: &str = "ingest";
pub const RUN: &str = "run";

/// `LEFTOFF_BENCH_TOOL` names another build of it.
pub fn command() -> Result<Command> {
    let own = std::env::current_exe()?.into();
    Ok(Command::new(std::env::var_os("LEFTOFF_BENCH_TOOL").unwrap_or(own)))
}

/// `leftoff ingest URL --format raw`, with a store in `dir`.
pub fn ingest(dir: &Path, url: &str) -> Result<Command> {
    let mut command = ingest_as_is(dir, url)?;
    command.args(["--format", "raw"]);
    Ok(command)
}

/// The same in the output's default format.
pub fn ingest_as_is(dir: &Path, url: &str) -> Result<Command> {
    let mut command = command()?;
    command.args([INGEST, url, "--name", "bench", "--store"]);
    command.arg(dir.join("store")).stdin(Stdio::null());
    Ok(command)
}

pub fn run(command: &mut Command) -> Result {
    let program = command.get_program().to_owned();
    let output = command.output().map_err(|error| format!("can't run {program:?}: {error}"))?;
    ensure(output.status.success(), &String::from_utf8_lossy(&output.stderr))
}

pub fn expect_size(file: &Path, bytes: u64) -> Result {
    let found = file.metadata()?.len();
    ensure(found == bytes, &format!("{} has {found} bytes, not {bytes}", file.display()))
}
