//! Writing a dump, a page of rows at a time.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use super::field::{Bytes, Count};
use super::record::{Record, Tally, VERSION};
use super::{Format, Progress, offsets};
use crate::disk::{Rows, keys};
use crate::spooled::Delivered;
use crate::{Error, HistoryEntry, Result, Snapshot, SourceInfo};

/// What [`Snapshot::dump`] writes. The default is the whole store, in the native format.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DumpOptions {
    sources: Vec<String>,
    format: Format,
    progress: Progress,
}

impl DumpOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Dumps only these sources. An empty list means all of them.
    pub fn sources(self, sources: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { sources: sources.into_iter().map(Into::into).collect(), ..self }
    }

    /// Writes another system's format, which holds the offsets of Kafka partitions alone.
    pub fn format(self, format: Format) -> Self {
        Self { format, ..self }
    }

    /// Calls `tell` now and then with the rows done and the rows in all, which costs a pass to
    /// count them.
    pub fn progress(self, tell: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Progress(Some(Arc::new(tell))), ..self }
    }
}

impl Snapshot {
    /// Writes the store as it was at this moment, and returns the number of splits written. The
    /// same content always gives the same bytes. Records that wait in a [spool](crate::spooled)
    /// count as unread.
    ///
    /// # Errors
    /// [`NotFound`](crate::ErrorKind::NotFound) for an unknown source, and
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) for a split that the format can't hold.
    /// Both come before anything is written.
    pub fn dump(&self, out: impl Write, options: &DumpOptions) -> Result<u64> {
        options.sources.iter().try_for_each(|name| self.source(name).map(drop))?;
        let mut sources = self.sources()?;
        sources.retain(|info| options.sources.is_empty() || options.sources.contains(&info.name));
        sources.retain(|info| !info.is_spool());
        let rows = &Delivered::of(self.rows(), &sources)?;
        let mut out = BufWriter::with_capacity(64 << 10, out);
        let splits = match options.format {
            Format::Native => native(rows, &sources, &mut out, options)?,
            format => {
                offsets::write(rows, &sources, format, &mut io::sink(), &Progress(None))?;
                offsets::write(rows, &sources, format, &mut out, &options.progress)?
            }
        };
        out.flush().map_err(unwritable)?;
        Ok(splits)
    }
}

pub(super) fn unwritable(cause: io::Error) -> Error {
    Error::io("can't write the dump", cause)
}

/// Counts the rows under these prefixes, or returns 0 if there is no progress callback.
pub(super) fn count(
    rows: &dyn Rows,
    prefixes: impl Iterator<Item = Vec<u8>>,
    progress: &Progress,
) -> Result<u64> {
    let prefixes = prefixes.filter(|_| progress.0.is_some());
    prefixes.flat_map(|prefix| rows.walk(prefix)).map(|row| row.map(|_| 1)).sum()
}

fn native(
    rows: &dyn Rows,
    sources: &[SourceInfo],
    out: &mut dyn Write,
    DumpOptions { sources: named, progress, .. }: &DumpOptions,
) -> Result<u64> {
    // The whole store's history includes that of the sources that were forgotten.
    let is_dumped = |entry: &HistoryEntry| named.is_empty() || named.contains(&entry.source);
    let history = || rows.history().filter(|entry| entry.as_ref().map_or(true, is_dumped));
    let own = sources.iter().flat_map(|s| [keys::split(&s.name, ""), keys::state(&s.name, b"")]);
    let total = count(rows, own, progress)?
        + history().map(|entry| Ok(1 + entry?.changes)).sum::<Result<u64>>()?;
    let (mut tally, mut splits) = (Tally::default(), 0);
    let mut write = |record: Record| {
        progress.tell(tally.records.min(total), total);
        out.write_all(tally.add(&record)).map_err(unwritable)
    };
    write(Record::header(VERSION))?;
    for info in sources {
        write(Record::source(info.clone(), rows.dropped(&info.name)?))?;
        for split in rows.splits(&info.name) {
            let split = split?;
            write(Record::split(&info.name, split.id, split.row))?;
            splits += 1;
        }
        for state in rows.state(&info.name, b"") {
            let (key, value) = state?;
            let source = info.name.clone();
            write(Record::State { source, key: Bytes(key), value: Bytes(value) })?;
        }
    }
    for entry in history() {
        let entry = entry?;
        let id = entry.id;
        write(Record::history(entry))?;
        rows.history_changes(id).try_for_each(|change| write(Record::change(id, change?)))?;
    }
    let trailer = Record::Trailer { records: Count(tally.records), checksum: tally.checksum() };
    out.write_all(tally.add(&trailer)).map_err(unwritable)?;
    Ok(splits)
}
