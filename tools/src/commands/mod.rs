//! One module for each command.

mod change;
mod dump;
mod history;
mod ingest;
mod lineage;
mod reset;
mod restore;
mod status;
mod verify;

use std::path::Path;

use leftoff::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Read a source from its checkpoints, and write each record out
    Ingest(Box<ingest::Ingest>),
    /// Show what each split reads next
    Status(status::Status),
    /// Show how a source's splits descend from one another
    Lineage(lineage::Lineage),
    /// List the resets, restores, deletions and gaps
    History(history::History),
    /// Move splits to other positions, even while they are being read
    Reset(Box<reset::Reset>),
    /// Put back what a history entry changed
    Undo(change::Undo),
    /// Record a split or a merge
    Split(change::Split),
    /// Turn splits into tombstones, which keep their checkpoints
    Delete(change::Delete),
    /// Drop the old tombstones that nothing needs any more
    Gc(change::Gc),
    /// Back the store up, or write its offsets for another system
    Dump(dump::Dump),
    /// Bring back a dump, or bring in another system's offsets
    Restore(restore::Restore),
    /// Check every checksum and the lineage's rules
    Verify,
}

impl Command {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Ingest(command) => command.run(store),
            Self::Status(command) => command.run(store),
            Self::Lineage(command) => command.run(store),
            Self::History(command) => command.run(store),
            Self::Reset(command) => command.run(store),
            Self::Undo(command) => command.run(store),
            Self::Split(command) => command.run(store),
            Self::Delete(command) => command.run(store),
            Self::Gc(command) => command.run(store),
            Self::Dump(command) => command.run(store),
            Self::Restore(command) => command.run(store),
            Self::Verify => verify::run(store),
        }
    }
}
