//! A file's content, checked and sorted, ready to be planned or restored.

mod apply;
mod rules;
mod wire;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{BufRead, Read};
use std::sync::Arc;

pub use apply::SourcePlan;
pub(crate) use wire::{WireItem, WireSourcePlan};

use super::offsets::is_native;
use super::record::Record;
use super::text::{self, at_line, locate};
use super::{Format, Offsets, Place, Progress, ReadOptions};
use crate::model::{SplitRow, check_url};
use crate::{Error, ErrorKind, Position, Result, SourceInfo, SplitId, Timestamp, limits};

/// How to restore a file. The default merges all of a native dump into the store.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RestoreOptions {
    file: ReadOptions,
    source: Option<String>,
    replace: bool,
    edited: bool,
    reason: String,
    progress: Progress,
}

impl RestoreOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// How to read the file.
    pub fn file(self, file: ReadOptions) -> Self {
        Self { file, ..self }
    }

    /// The one source to take from a native dump, or the source that any other file's offsets
    /// are for.
    pub fn source(self, source: impl Into<Option<String>>) -> Self {
        Self { source: source.into(), ..self }
    }

    /// Whether the file's sources lose the splits and state that it does not name.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace, ..self }
    }

    /// Whether to take a dump that fails its checksum. One that is cut is still refused.
    pub fn edited(self, edited: bool) -> Self {
        Self { edited, ..self }
    }

    /// Says why, for the history.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// Calls `tell` now and then, while the restore is planned or made, with the rows done and
    /// the rows in all. It must not call the store.
    pub fn progress(self, tell: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Progress(Some(Arc::new(tell))), ..self }
    }

    /// Reads and checks a whole file. No store is touched.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] with the line and the cause, [`ErrorKind::NewerFormat`], or
    /// [`ErrorKind::NotFound`] for a source that the dump lacks.
    pub fn read(&self, input: impl Read) -> Result<Restore> {
        let mut input = text::decoded(input)?;
        let start = input.fill_buf().map_err(text::unreadable)?;
        let mut restore = Restore {
            replace: self.replace,
            who: crate::history::who().into(),
            reason: self.reason.clone(),
            progress: self.progress.clone(),
            ..Restore::empty()
        };
        match self.file.format.map_or_else(|| is_native(start), |f| f == Format::Native) {
            true => self.read_dump(input, &mut restore)?,
            false => self.take_offsets(Offsets::read_text(input, &self.file)?, &mut restore)?,
        }
        restore.seal().map(|()| restore)
    }

    fn read_dump(&self, input: impl BufRead, restore: &mut Restore) -> Result<()> {
        if self.file.last_read || self.file.group.is_some() {
            return Err(Error::invalid("a leftoff dump holds next positions, and no groups")
                .with_hint("leave out the option `last_read` and the option `group`"));
        }
        let (now_ms, mut others) = (crate::engine::now_ms(), Vec::new());
        let mismatch = super::read::read(input, |line, record| {
            let (source, item) = match record {
                Record::Source { source, url, started, lists, cannot_seek, dropped } => {
                    let name = source.clone();
                    let info = SourceInfo { name, url, started, lists, cannot_seek };
                    (source, Item::Source(info, dropped.0))
                }
                Record::Split(mut split) => {
                    let id = split.split.take().unwrap_or_else(|| "".into());
                    let source = std::mem::take(&mut split.source);
                    (source, Item::Split(id, Wanted::Row(split.into_row(self.edited, now_ms))))
                }
                Record::State { source, key, value } => (source, Item::State(key.0, value.0)),
                // A dump's history is not restored: a store's history lists only its own changes.
                _ => return Ok(()),
            };
            if self.source.as_ref().is_none_or(|only| *only == source) {
                return restore.push(&source, line, item);
            }
            others
                .extend((others.len() < 20 && matches!(item, Item::Source(..))).then_some(source));
            Ok(())
        })?;
        if let Some(mismatch) = mismatch.filter(|_| !self.edited) {
            return Err(mismatch);
        }
        if let Some((name, staged)) = restore.sources.iter().find(|(_, s)| s.info.is_none()) {
            return Err(at_line(
                staged.line,
                format!("the dump has no source record for {name:?}"),
            )
            .with_hint("check the name, or add {\"type\":\"source\",\"source\":NAME}"));
        }
        match self.source.as_ref().filter(|_| restore.sources.is_empty()) {
            Some(name) => {
                Err(Error::new(ErrorKind::NotFound, format!("the dump has no source {name:?}"))
                    .with_hint(format!("it has {others:?}")))
            }
            None => Ok(()),
        }
    }

    fn take_offsets(&self, offsets: Offsets, restore: &mut Restore) -> Result<()> {
        let (format, now) = (offsets.format(), Timestamp::now());
        let source = self.source.as_ref().ok_or_else(|| {
            Error::invalid(format!("a {format} file does not say which source it is for"))
                .with_hint("add the option `source` with the name that it is to be read under")
        })?;
        (restore.format, restore.notes) = (format, offsets.notes().to_vec());
        if offsets.iter().any(|(_, place)| *place == Place::Latest) {
            restore.notes.push(format!("\"latest\" is the first record from {now} on"));
        }
        let mut splits = offsets.splits;
        splits.reverse();
        while let Some((id, found)) = splits.pop() {
            // Free the list's memory as it empties, since the restore's copy grows meanwhile.
            if splits.len().is_multiple_of(65_536) {
                splits.shrink_to_fit();
            }
            let (next, finished) = match found.place {
                Some(Place::Next(position)) => (Some(position), false),
                Some(Place::Latest) => (Some(Position::Time(now)), false),
                Some(Place::Finished) => (None, true),
                // A shard with no checkpoint must still hold back its children.
                None if format == Format::Kcl => (None, false),
                None => continue,
            };
            let wanted = Wanted::Offset { next, finished, parents: found.parents };
            restore.push(source, found.line, Item::Split(id, wanted))?;
        }
        Ok(())
    }
}

/// A file that was read and checked, from [`RestoreOptions::read`]. It is held in memory, at about
/// 200 bytes a split, so that a bad file is refused before any store is touched.
pub struct Restore {
    sources: BTreeMap<String, Staged>,
    weight_bytes: u64,
    format: Format,
    notes: Vec<String>,
    pub(crate) replace: bool,
    pub(crate) who: String,
    pub(crate) reason: String,
    pub(crate) progress: Progress,
}

/// One source's part of a file. Once sealed, its rows are in key order, with no key twice.
#[derive(Default)]
struct Staged {
    /// The first line that names it.
    line: u64,
    /// The source's own record. Only a native dump has one, and only a native dump holds state.
    info: Option<SourceInfo>,
    dropped: u64,
    splits: Vec<Line<SplitId, Wanted>>,
    state: Vec<Line<Vec<u8>, Vec<u8>>>,
}

struct Line<K, V> {
    number: u64,
    key: K,
    value: V,
}

enum Item {
    /// A source's own record, and its count of dropped splits.
    Source(SourceInfo, u64),
    Split(SplitId, Wanted),
    State(Vec<u8>, Vec<u8>),
}

#[derive(PartialEq)]
enum Wanted {
    /// A whole split, from a native dump.
    Row(SplitRow),
    /// What another system knows of a split.
    Offset { next: Option<Position>, finished: bool, parents: Vec<SplitId> },
}

impl Wanted {
    fn parents(&self) -> &[SplitId] {
        match self {
            Self::Row(SplitRow { parents, .. }) | Self::Offset { parents, .. } => parents,
        }
    }

    fn check(&self) -> Result<()> {
        let parents = self.parents();
        if parents.len() > limits::PARENTS || !parents.is_sorted_by(|a, b| a < b) {
            return Err(Error::invalid(format!("give up to {} parents", limits::PARENTS)));
        }
        parents.iter().try_for_each(SplitId::check)?;
        match self {
            Self::Row(row) => {
                row.acked.check()?;
                row.checkpoint.iter().try_for_each(|checkpoint| checkpoint.check())
            }
            Self::Offset { next, .. } => next.iter().try_for_each(Position::check),
        }
    }

    /// An upper bound on the split's size in a control message, and about its size in memory.
    fn weight_bytes(&self) -> usize {
        match self {
            Self::Row(row) => row_weight_bytes(row),
            Self::Offset { next, parents, .. } => weight_bytes(next.as_ref(), parents),
        }
    }
}

fn row_weight_bytes(row: &SplitRow) -> usize {
    let checkpoint = row.checkpoint.as_ref();
    weight_bytes(checkpoint.map(|checkpoint| checkpoint.position()), &row.parents)
        + checkpoint.map_or(0, |checkpoint| checkpoint.identity().len() + checkpoint.detail().len())
        + row.acked.size_bytes()
        + size_of_val(row.acked.as_slice())
}

fn weight_bytes(position: Option<&Position>, parents: &[SplitId]) -> usize {
    let position = match position {
        Some(Position::At(sequence) | Position::After(sequence)) => sequence.as_str().len(),
        Some(Position::Token(token)) => token.len(),
        _ => 0,
    };
    position + parents.iter().map(|parent| 32 + parent.len()).sum::<usize>()
}

/// The bytes counted for each row besides its names and values.
const ROW_BYTES: usize = 200;

impl Restore {
    pub(crate) fn empty() -> Self {
        let (sources, format, notes, who, reason, progress) = Default::default();
        Self { sources, weight_bytes: 0, format, notes, replace: false, who, reason, progress }
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// What the reader passed over or assumed, for a person to check.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(crate) fn rows(&self) -> u64 {
        self.sources.values().map(|s| (s.splits.len() + s.state.len()) as u64).sum()
    }

    fn push(&mut self, source: &str, line: u64, item: Item) -> Result<()> {
        self.try_push(source, line, item).map_err(|error| locate(line, &error))
    }

    fn try_push(&mut self, source: &str, number: u64, item: Item) -> Result<()> {
        let staged = match self.sources.get_mut(source) {
            Some(staged) => staged,
            None => {
                limits::check_name("a source's name", source, limits::SOURCE_NAME_BYTES)?;
                let new = Staged { line: number, ..Staged::default() };
                self.sources.entry(source.into()).or_insert(new)
            }
        };
        let bytes = match item {
            Item::Source(info, dropped) => {
                staged.dropped = dropped;
                let bytes = info.url.as_ref().map_or(0, String::len);
                info.url.as_deref().map_or(Ok(()), check_url)?;
                if staged.info.replace(info).is_some() {
                    return Err(Error::invalid(format!("the source {source:?} is given twice")));
                }
                bytes + source.len()
            }
            Item::Split(key, value) => {
                key.check().and_then(|()| value.check())?;
                let bytes = key.len() + value.weight_bytes();
                staged.splits.push(Line { number, key, value });
                bytes
            }
            Item::State(key, value) => {
                limits::check("a key of state", key.len(), limits::STATE_KEY_BYTES)?;
                limits::check("a value of state", value.len(), limits::STATE_VALUE_BYTES)?;
                let bytes = key.len() + value.len();
                staged.state.push(Line { number, key, value });
                bytes
            }
        };
        self.weight_bytes += (ROW_BYTES + bytes) as u64;
        if self.weight_bytes > limits::RESTORE_BYTES {
            let message =
                format!("the restore passes the limit of {} bytes", limits::RESTORE_BYTES);
            return Err(Error::invalid(message)
                .with_hint("restore one source at a time, with the option `source`"));
        }
        Ok(())
    }

    pub(crate) fn seal(&mut self) -> Result<()> {
        self.sources.values_mut().try_for_each(|staged| {
            sort(&mut staged.splits, "split")?;
            sort(&mut staged.state, "key of state")
        })
    }
}

fn sort<K: Ord, V: PartialEq>(lines: &mut Vec<Line<K, V>>, what: &str) -> Result<()> {
    lines.sort_unstable_by(|a, b| (&a.key, a.number).cmp(&(&b.key, b.number)));
    lines.dedup_by(|a, b| a.key == b.key && a.value == b.value);
    match lines.windows(2).find(|pair| pair[0].key == pair[1].key) {
        Some([first, second]) => {
            let cause = format!("this {what} is given another value on line {}", first.number);
            Err(at_line(second.number, cause).with_hint("keep the one that is right"))
        }
        _ => Ok(()),
    }
}

impl fmt::Debug for Restore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("Restore");
        shown.field("format", &self.format).field("rows", &self.rows()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_position_counts_towards_the_limit_with_or_without_parents() {
        let token = Position::Token(vec![0; 1000]);
        assert_eq!(weight_bytes(Some(&token), &[]), 1000);
        assert_eq!(weight_bytes(Some(&token), &["parent".into()]), 1000 + 32 + 6);
    }
}
