//! The `leftoff` command. It is a library only so that the end-to-end tests can build it.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod allocator;
mod bar;
mod client;
mod commands;
mod health;
mod help;
mod job;
mod locate;
mod logging;
mod natural;
mod output;
mod parse;
mod plain;
mod preview;
mod remedy;
mod service;
mod table;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};

/// Ingest logs exactly once, and inspect or move their checkpoints.
#[derive(Debug, Parser)]
#[command(name = "leftoff", version, after_help = help::LEFTOFF)]
struct Arguments {
    /// The store's directory
    #[arg(long, global = true, env = "LEFTOFF_STORE", value_name = "DIR")]
    #[arg(default_value = "./leftoff-state")]
    store: PathBuf,

    #[command(flatten)]
    verbosity: logging::Verbosity,

    #[command(subcommand)]
    command: commands::Command,
}

/// Runs the command on the process's arguments.
pub fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    allocator::fit_address_space();
    let matches = Arguments::command().get_matches();
    let Arguments { store, verbosity, command } =
        Arguments::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let store_source = matches.value_source("store");
    if store_source == Some(ValueSource::CommandLine)
        && !matches!(command, commands::Command::Run(_))
    {
        remedy::suggest_store(&store);
    }
    let given = |id| matches.subcommand()?.1.try_get_one::<String>(id).ok()?;
    given("name").or(given("source")).inspect(|source| remedy::suggest_source(source));
    verbosity.install();
    match command.run(&store, store_source) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => output::report(&error),
    }
}
