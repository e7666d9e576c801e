//! One module for each command.

mod ingest;
mod status;

use std::path::Path;

use leftoff::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Read a source from its checkpoints, and write each record out
    Ingest(Box<ingest::Ingest>),
    /// Show what each split reads next
    Status(status::Status),
}

impl Command {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Ingest(command) => command.run(store),
            Self::Status(command) => command.run(store),
        }
    }
}
