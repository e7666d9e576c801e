//! `leftoff completions` and `leftoff man`.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

use clap::{Command, CommandFactory};
use leftoff::{Error, Result};

use crate::{Arguments, help, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Completions {
    /// The shell to write them for
    shell: clap_complete::Shell,
}

impl Completions {
    pub fn run(self) -> Result<()> {
        // Generate into memory: the generator panics if a write fails, as on a closed pipe.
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
        let mut tool = Arguments::command().disable_help_subcommand(true);
        tool.build();
        let Some(dir) = self.out else { return output::print(|out| write_page(out, &tool)) };
        let write = |command: &Command| {
            let name = clap_mangen::Man::new(command.clone()).get_filename();
            write_page(&mut File::create(dir.join(name))?, command)
        };
        std::fs::create_dir_all(&dir)
            .and_then(|()| tool.get_subcommands().chain([&tool]).try_for_each(write))
            .map_err(|cause| Error::io(format!("can't write to {}", dir.display()), cause))
    }
}

/// Writes a man page section by section, because clap_mangen's own synopsis omits the flags'
/// values, and it puts all the text after the flags under "EXTRA".
fn write_page(out: &mut dyn Write, command: &Command) -> io::Result<()> {
    let source = concat!("leftoff ", env!("CARGO_PKG_VERSION"));
    let page = clap_mangen::Man::new(command.clone()).source(source);
    page.render_title(out)?;
    page.render_name_section(out)?;
    let usage = command.clone().render_usage().to_string();
    write_section(out, "Synopsis", usage.trim_start_matches("Usage:"))?;
    page.render_description_section(out)?;
    page.render_options_section(out)?;
    if command.has_subcommands() {
        page.render_subcommands_section(out)?;
    }
    let rest = command.get_after_help().map(ToString::to_string).unwrap_or_default();
    for part in rest.split("\n\n").chain([help::ENVIRONMENT]) {
        let (heading, text) = part.split_once(":\n").unwrap_or(("Notes", part));
        write_section(out, heading, text)?;
    }
    Ok(())
}

/// Writes a roff section. An indented line keeps its line break, and the others flow as a
/// paragraph.
fn write_section(out: &mut dyn Write, heading: &str, text: &str) -> io::Result<()> {
    writeln!(out, ".SH \"{}\"\n.na\n.nh", heading.to_uppercase())?;
    for line in text.lines() {
        let words = line.trim().replace('\\', "\\e").replace('-', "\\-").replace('\'', "\\(aq");
        writeln!(out, "\\&{words}{}", if line.starts_with("  ") { "\n.br" } else { "" })?;
    }
    writeln!(out, ".ad\n.hy")
}
