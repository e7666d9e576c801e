//! One module for each command.

mod status;

use std::path::Path;

use leftoff::Result;

#[derive(Debug, clap::Subcommand)]
pub(crate) enum Command {
    /// Show what each split reads next
    Status(status::Status),
}

impl Command {
    pub fn run(self, store: &Path) -> Result<()> {
        match self {
            Self::Status(command) => command.run(store),
        }
    }
}
