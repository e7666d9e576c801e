//! `leftoff status`.

use std::io;
use std::path::Path;

use leftoff::{Admin, Phase, Position, Result, Split, SplitId};
use serde::Serialize;

use crate::output;
use crate::table::Table;

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// Only this source
    source: Option<String>,

    /// Print an array with one object a split
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Row<'a> {
    source: &'a str,
    split: &'a SplitId,
    status: leftoff::Status,
    next: Option<&'a Position>,
    phase: Phase,
    parents: &'a [SplitId],
    updated: String,
}

impl<'a> Row<'a> {
    fn new(source: &'a str, split: &'a Split) -> Self {
        Self {
            source,
            split: split.id(),
            status: split.status(),
            next: split.position(),
            phase: split.checkpoint().map(|checkpoint| checkpoint.phase()).unwrap_or_default(),
            parents: split.parents(),
            updated: split.updated().to_string(),
        }
    }
}

impl Status {
    pub fn run(self, store: &Path) -> Result<()> {
        let snapshot = Admin::new(store).snapshot()?;
        let sources = match &self.source {
            Some(name) => vec![snapshot.source(name)?],
            None => snapshot.sources()?,
        };
        let read = |name| snapshot.splits(name).collect::<Result<Vec<_>>>().map(|s| (name, s));
        let sources =
            sources.iter().map(|source| read(source.name())).collect::<Result<Vec<_>>>()?;
        drop(snapshot);
        let rows =
            sources.iter().flat_map(|(name, splits)| splits.iter().map(|s| Row::new(name, s)));
        output::print(|out| {
            if self.json {
                serde_json::to_writer_pretty(&mut *out, &Vec::from_iter(rows))
                    .map_err(io::Error::from)?;
                return writeln!(out);
            }
            let mut table = Table::new(["SOURCE", "SPLIT", "STATUS", "NEXT", "PHASE", "UPDATED"]);
            for row in rows {
                let next = row.next.map_or("-".into(), Position::to_string);
                let (status, phase) = (row.status.to_string(), row.phase.to_string());
                table.push([row.source, row.split, &status, &next, &phase, &row.updated]);
            }
            table.write(out)
        })
    }
}
