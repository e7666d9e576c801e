//! Files of offsets from other systems, read as next positions.

mod json;
mod node;
mod table;
mod write;

use std::collections::BTreeSet;
use std::io::{BufRead, Read};

pub(super) use self::write::write;
use super::text::{self, at_line, locate, quoted};
use super::{Format, ReadOptions};
use crate::{Error, Position, Result, SplitId, limits};

/// Where a file of offsets puts a split.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// What to read next. "Earliest" is [`Position::Beginning`].
    Next(Position),
    /// The end of the log, which only the source knows: Spark's -1, or KCL's `LATEST`.
    Latest,
    /// The split was read to its end: KCL's `SHARD_END`.
    Finished,
}

#[derive(Clone, Debug)]
pub(super) struct OffsetsRow {
    pub line: u64,
    pub place: Option<Place>,
    /// Sorted, with no repeats. Only shards have any.
    pub parents: Vec<SplitId>,
}

/// The next position of each split in a file from another system.
///
/// Kafka's partitions are named `topic:partition`, and Kinesis's shards by their ids.
///
/// ```
/// use leftoff_store::Position;
/// use leftoff_store::dump::{Offsets, Place, ReadOptions};
///
/// let offsets = Offsets::read("orders,0,42\n".as_bytes(), &ReadOptions::new())?;
/// let (split, place) = offsets.iter().next().unwrap();
/// assert_eq!((split.as_str(), place), ("orders:0", &Place::Next(Position::Offset(42))));
/// # Ok::<(), leftoff_store::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Offsets {
    format: Format,
    /// In the order of their names.
    pub(super) splits: Vec<(SplitId, OffsetsRow)>,
    notes: Vec<String>,
}

impl Offsets {
    /// Reads a whole file of any [`Format`] but the native one.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`](crate::ErrorKind::InvalidInput), with the line and the cause,
    /// for a file that is malformed, ambiguous, without offsets or past a [limit](crate::limits).
    pub fn read(input: impl Read, options: &ReadOptions) -> Result<Self> {
        Self::read_text(text::decoded(input)?, options)
    }

    pub(super) fn read_text(mut input: impl BufRead, options: &ReadOptions) -> Result<Self> {
        let start = input.fill_buf().map_err(text::unreadable)?;
        if options.format == Some(Format::Native) || is_native(start) {
            return Err(Error::invalid("the file is a leftoff dump, not a file of offsets")
                .with_hint("a restore reads it, without the option `format`"));
        }
        if start.contains(&0) {
            return Err(Error::invalid("the file is not text"));
        }
        let mut bytes = Vec::new();
        let most_bytes = limits::OFFSETS_FILE_BYTES;
        input.take(most_bytes as u64 + 1).read_to_end(&mut bytes).map_err(text::unreadable)?;
        if bytes.len() > most_bytes {
            return Err(Error::invalid(format!("the file passes the limit of {most_bytes} bytes")));
        }
        // Decode lossily, since a title line may be in any encoding. A split's name that is not
        // UTF-8 is refused later.
        let text = String::from_utf8_lossy(&bytes);
        if text.trim().is_empty() {
            return Err(Error::invalid("the file is empty"));
        }
        let (splits, groups, notes) = Default::default();
        let mut found = Collector { options, splits, groups, notes };
        let format = match options.format {
            None | Some(Format::Spark) if json::is_spark_log(&text) => {
                json::read_spark_log(&text, &mut found)?
            }
            Some(Format::KafkaCsv | Format::KafkaDescribe) => table::read(&text, &mut found)?,
            None if !json::is_json(&text) => {
                json::refuse_if_wrapped(&text)?;
                table::read(&text, &mut found)?
            }
            format => json::read(&text, format, &mut found)?,
        };
        found.finish(format)
    }

    /// The file's format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Each split that has an offset, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&SplitId, &Place)> {
        self.splits.iter().filter_map(|(id, found)| Some((id, found.place.as_ref()?)))
    }

    /// What the reader passed over, for a person to check.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Whether a file with these first bytes is a native dump, even one that has lost its header.
pub(super) fn is_native(start: &[u8]) -> bool {
    let start = String::from_utf8_lossy(start);
    let Some(first) = start.trim_start().trim_start_matches('[').trim_start().strip_prefix('{')
    else {
        return false;
    };
    let first = first.split('}').next().unwrap_or_default();
    first.contains("\"leftoff-dump\"")
        || (first.contains("\"type\"") && first.contains("\"source\""))
}

/// Takes each format's rows, and refuses those that contradict each other.
struct Collector<'a> {
    options: &'a ReadOptions,
    splits: Vec<(SplitId, OffsetsRow)>,
    groups: BTreeSet<String>,
    notes: Vec<String>,
}

const MOST_NOTES: usize = 10;
const MOST_GROUPS_NAMED: usize = 20;

impl Collector<'_> {
    fn note(&mut self, line: u64, note: impl std::fmt::Display) {
        if self.notes.len() < MOST_NOTES {
            self.notes.push(format!("line {line}: {note}"));
        }
    }

    /// Whether this group's rows are the ones to take.
    fn wants(&mut self, line: u64, group: &str) -> Result<bool> {
        if self.groups.len() < MOST_GROUPS_NAMED && !self.groups.contains(group) {
            self.groups.insert(group.into());
        }
        match &self.options.group {
            Some(wanted) => Ok(wanted == group),
            None if self.groups.len() == 1 => Ok(true),
            None => Err(at_line(line, format!("the file has several groups: {}", self.named()))
                .with_hint("choose one with the option `group`")),
        }
    }

    fn named(&self) -> String {
        Vec::from_iter(self.groups.iter().map(|group| quoted(group))).join(", ")
    }

    fn offset(&self, line: u64, text: &str) -> Result<Place> {
        let next = whole_number(line, "offset", text)?.checked_add(self.options.last_read.into());
        let next = next.ok_or_else(|| at_line(line, format!("no offset comes after {text}")))?;
        Ok(Place::Next(Position::Offset(next)))
    }

    fn add_partition(
        &mut self,
        line: u64,
        topic: &str,
        partition: &str,
        place: Option<Place>,
    ) -> Result<()> {
        if topic.is_empty() {
            return Err(at_line(line, "the topic is empty"));
        }
        if !topic.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)) {
            self.note(line, format_args!("Kafka allows no topic named {}", quoted(topic)));
        }
        let partition = whole_number(line, "partition", partition)?;
        if i32::try_from(partition).is_err() {
            return Err(at_line(line, format!("the partition {partition} is too large")));
        }
        self.add(
            format!("{topic}:{partition}").into(),
            OffsetsRow { line, place, parents: Vec::new() },
        )
    }

    fn add(&mut self, id: SplitId, found: OffsetsRow) -> Result<()> {
        let line = found.line;
        id.check().map_err(|error| locate(line, &error))?;
        if id.contains(char::REPLACEMENT_CHARACTER) {
            return Err(at_line(line, format!("the name {} is not UTF-8", quoted(&id))));
        }
        self.splits.push((id, found));
        Ok(())
    }

    fn finish(mut self, format: Format) -> Result<Offsets> {
        self.splits.sort_unstable_by(|a, b| (&a.0, a.1.line).cmp(&(&b.0, b.1.line)));
        self.splits
            .dedup_by(|a, b| (&a.0, &a.1.place, &a.1.parents) == (&b.0, &b.1.place, &b.1.parents));
        if let Some([(id, first), (_, second)]) =
            self.splits.windows(2).find(|pair| pair[0].0 == pair[1].0)
        {
            let cause = format!("{} has another offset on line {}", quoted(id), first.line);
            return Err(at_line(second.line, cause).with_hint("keep the one that is right"));
        }
        if self.splits.iter().any(|(_, found)| found.place.is_some()) {
            return Ok(Offsets { format, splits: self.splits, notes: self.notes });
        }
        Err(match &self.options.group {
            Some(group) if self.splits.is_empty() && !self.groups.is_empty() => {
                Error::invalid(format!("the file has no group {group:?}"))
                    .with_hint(format!("it has {}", self.named()))
            }
            _ => Error::invalid("the file holds no offsets").with_hint(
                "give a leftoff dump, or a file in one of the formats kafka-csv \
                 (topic,partition,offset), kafka-describe, connect, druid, spark and kcl",
            ),
        })
    }
}

/// Parses plain digits only: a spreadsheet's `1.234` or `4.2E+11` is ambiguous or has lost digits.
fn whole_number(line: u64, what: &str, text: &str) -> Result<u64> {
    let digits = text.strip_prefix('+').unwrap_or(text);
    let only = |others: &str| {
        text.contains(|c: char| c.is_ascii_digit())
            && text.chars().all(|c| c.is_ascii_digit() || others.contains(c))
    };
    let cause = match digits.parse() {
        Ok(number) if only("+") => return Ok(number),
        _ if text.is_empty() => "is missing",
        _ if digits.bytes().all(|byte| byte.is_ascii_digit()) && only("+") => "is too large",
        _ if text.starts_with('-') && only("-.,") => "is negative",
        _ if only(".,' \u{a0}\u{202f}") => "has a fraction or a separator",
        _ if only(".,+-eE") && text.contains(['e', 'E']) => {
            "is in scientific notation, which may have lost digits"
        }
        _ => "is not a number",
    };
    Err(at_line(line, format!("the {what} {} {cause}", quoted(text)))
        .with_hint("write a whole number from 0 to 2^64 - 1, in plain digits"))
}
