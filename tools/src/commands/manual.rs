//! `leftoff completions` and `leftoff man`.

use std::path::PathBuf;

use clap::CommandFactory;
use leftoff::{Error, Result};

use crate::{Arguments, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Completions {
    /// The shell to write them for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // The generator panics if a write fails, as one to a closed pipe does.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Arguments::command(), "leftoff", &mut script);
        output::print(|out| out.write_all(&script))
    }
}

#[derive(Debug, clap::Args)]
pub(crate) struct Man {
    /// Write leftoff.1 and a page for each command into this folder [default: leftoff.1 to stdout]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

impl Man {
    pub fn run(self) -> Result<()> {
        let command = Arguments::command().disable_help_subcommand(true);
        let Some(dir) = self.out else {
            return output::print(|out| clap_mangen::Man::new(command).render(out));
        };
        std::fs::create_dir_all(&dir)
            .and_then(|()| clap_mangen::generate_to(command, &dir))
            .map_err(|cause| Error::io(format!("can't write to {}", dir.display()), cause))
    }
}
