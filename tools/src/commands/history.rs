//! `leftoff history`.

use std::io::{self, Write};
use std::path::Path;

use leftoff::spooled::name_for;
use leftoff::{Admin, HistoryEntry, HistoryKind, Result, SplitChange};
use serde::Serialize;

use crate::natural;
use crate::output::{self, say};
use crate::plain::plain;
use crate::preview::{Moved, effect};
use crate::table::Table;

/// The most splits shown for one entry. `--json` shows them all.
const MOST_SHOWN: usize = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct History {
    /// Only this source
    source: Option<String>,

    /// Print an array with one object an entry, and all of its splits
    #[arg(long)]
    json: bool,
}

struct ShownEntry {
    entry: HistoryEntry,
    changes: Vec<SplitChange>,
    not_shown: usize,
}

#[derive(Serialize)]
struct Json<'a> {
    id: u64,
    time: String,
    source: &'a str,
    kind: HistoryKind,
    who: &'a str,
    reason: &'a str,
    changes: Vec<Moved<'a>>,
}

impl History {
    pub fn run(self, store: &Path) -> Result<()> {
        let entries = self.read(store)?;
        if self.json {
            let entries = Vec::from_iter(entries.iter().map(ShownEntry::json));
            return output::print(|out| output::write_json(out, &entries));
        }
        if entries.is_empty() {
            say("The history is empty.");
        }
        output::print(|out| entries.iter().try_for_each(|entry| entry.write(out)))
    }

    /// Reads the whole history before any is printed, so that a pager does not keep a stopped store
    /// locked.
    fn read(&self, store: &Path) -> Result<Vec<ShownEntry>> {
        let snapshot = Admin::new(store).snapshot()?;
        let mut entries = Vec::new();
        for entry in snapshot.history() {
            let entry = entry?;
            let is_of = |source: &String| {
                [source, &name_for(source)].iter().any(|name| *name == entry.source())
            };
            if !self.source.as_ref().is_none_or(is_of) {
                continue;
            }
            let mut changes = snapshot.changes(&entry).collect::<Result<Vec<_>>>()?;
            changes.sort_by(|a, b| natural::order(a.split(), b.split()));
            let not_shown = if self.json { 0 } else { changes.len().saturating_sub(MOST_SHOWN) };
            changes.truncate(changes.len() - not_shown);
            changes.shrink_to_fit();
            entries.push(ShownEntry { entry, changes, not_shown });
        }
        // Check the name only if it has no entries: a forgotten source exists only in the history.
        if let Some(source) = self.source.as_ref().filter(|_| entries.is_empty()) {
            snapshot.source(source)?;
        }
        Ok(entries)
    }
}

impl ShownEntry {
    fn json(&self) -> Json<'_> {
        let entry = &self.entry;
        Json {
            id: entry.id(),
            time: entry.time().to_string(),
            source: entry.source(),
            kind: entry.kind(),
            who: entry.who(),
            reason: entry.reason(),
            changes: self.changes.iter().map(Moved::of).collect(),
        }
    }

    fn effect(&self, change: &SplitChange) -> String {
        match (self.entry.kind(), change.distance()) {
            (HistoryKind::PossibleGap, Some(1..)) => {
                format!("{}, where records may be lost", effect(change))
            }
            (HistoryKind::PossibleGap, _) => "records may be lost here".into(),
            _ => effect(change),
        }
    }

    fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let entry = &self.entry;
        let (id, time, kind) = (entry.id(), entry.time(), entry.kind());
        write!(
            out,
            "{id}  {time:.0}  {kind} of {} by {}",
            plain(entry.source()),
            plain(entry.who())
        )?;
        match entry.reason() {
            "" => writeln!(out)?,
            reason => writeln!(out, ": {}", plain(reason))?,
        }
        let mut table = Table::new([" ", "SPLIT", "BEFORE", "AFTER", "EFFECT"]);
        for change in &self.changes {
            let [before, after] = Moved::of(change).cells();
            table.push(["", change.split(), &before, &after, &self.effect(change)]);
        }
        table.write(out)?;
        if self.not_shown > 0 {
            writeln!(out, "   and {} more, which --json lists", self.not_shown)?;
        }
        writeln!(out)
    }
}
