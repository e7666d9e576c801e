//! One module for each command.

mod change;
mod dump;
mod history;
mod ingest;
mod lineage;
mod manual;
mod reset;
mod restore;
mod run;
mod status;
mod verify;

use std::path::Path;

use clap::parser::ValueSource;
use leftoff::Result;

use crate::help;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Read a source from its checkpoints, and write each record out
    #[command(after_help = help::INGEST)]
    Ingest(Box<ingest::Ingest>),
    /// Run the pipelines of a config file, in one process and on one store
    #[command(after_help = help::RUN)]
    Run(run::Run),
    /// Show what each split reads next
    #[command(after_help = help::STATUS)]
    Status(status::Status),
    /// Show how a source's splits descend from one another
    #[command(after_help = help::LINEAGE)]
    Lineage(lineage::Lineage),
    /// List the resets, restores, deletions and gaps
    #[command(after_help = help::HISTORY)]
    History(history::History),
    /// Move splits to other positions, even while they are being read
    #[command(after_help = help::RESET)]
    Reset(Box<reset::Reset>),
    /// Put back what a history entry changed
    #[command(after_help = help::UNDO)]
    Undo(change::Undo),
    /// Record a split or a merge
    #[command(after_help = help::SPLIT)]
    Split(change::Split),
    /// Turn splits into tombstones, which keep their checkpoints
    #[command(after_help = help::DELETE)]
    Delete(change::Delete),
    /// Remove a whole source, so that its name can be used afresh
    #[command(after_help = help::FORGET)]
    Forget(change::Forget),
    /// Drop the old tombstones that nothing needs any more
    #[command(after_help = help::GC)]
    Gc(change::Gc),
    /// Back the store up, or write its offsets for another system
    #[command(after_help = help::DUMP)]
    Dump(dump::Dump),
    /// Bring back a dump, or bring in another system's offsets
    #[command(after_help = help::RESTORE)]
    Restore(restore::Restore),
    /// Check every checksum, the lineage's rules and the spools
    #[command(after_help = help::VERIFY)]
    Verify,
    /// Write a shell's completions
    #[command(after_help = help::COMPLETIONS)]
    Completions(manual::Completions),
    /// Write the man pages
    #[command(after_help = help::MAN)]
    Man(manual::Man),
}

impl Command {
    /// `given` says where the store's path came from.
    pub fn run(self, store: &Path, given: Option<ValueSource>) -> Result<()> {
        match self {
            Self::Ingest(command) => command.run(store),
            Self::Run(command) => command.run(store, given),
            Self::Status(command) => command.run(store),
            Self::Lineage(command) => command.run(store),
            Self::History(command) => command.run(store),
            Self::Reset(command) => command.run(store),
            Self::Undo(command) => command.run(store),
            Self::Split(command) => command.run(store),
            Self::Delete(command) => command.run(store),
            Self::Forget(command) => command.run(store),
            Self::Gc(command) => command.run(store),
            Self::Dump(command) => command.run(store),
            Self::Restore(command) => command.run(store),
            Self::Verify => verify::run(store),
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
