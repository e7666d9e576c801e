//! Kafka's CSV and its `--describe` table, which differ only in their separator and header.
//!
//! A line that may hold an offset is never passed over: it is read, or the file is refused.

use super::{Collector, Format};
use crate::dump::text::{at_line, quoted};
use crate::{Result, limits};

/// Prefixes of the warnings and log lines that Kafka's tools print among the rows.
const NOISE: &[&str] = &[
    "#",
    "Consumer group ",
    "Warning:",
    "WARN:",
    "WARN ",
    "WARNING:",
    "Note:",
    "This will ",
    "SLF4J",
    "log4j:",
    "Picked up ",
    "Option [",
    "OpenJDK ",
    "Defaulted container ",
];

struct Row<'a> {
    line: u64,
    text: &'a str,
    cells: Vec<String>,
}

#[derive(Clone, Copy)]
struct Columns {
    group: Option<usize>,
    topic: usize,
    partition: usize,
    offset: usize,
    count: usize,
    from_header: bool,
    /// Where the topic starts in an aligned table, in characters.
    topic_at: Option<usize>,
}

pub(super) fn read(text: &str, found: &mut Collector<'_>) -> Result<Format> {
    let text = if text.contains('\n') { text.into() } else { text.replace('\r', "\n") };
    if let Some(long) = text.lines().position(|line| line.len() > limits::OFFSETS_LINE_BYTES) {
        let cause = format!("it passes the limit of {} bytes", limits::OFFSETS_LINE_BYTES);
        return Err(at_line(long as u64 + 1, cause));
    }
    let separator = separator(&text);
    let is_header = |row: &Row<'_>| matches!(header(row), Some(Ok(_)));
    let first_header = rows(&text, separator).take(SAMPLE_ROWS).find(is_header).map(|row| row.line);
    let (mut columns, mut format) = (None, Format::KafkaCsv);
    let (mut rows, mut block) = (rows(&text, separator).peekable(), None);
    while let Some(row) = rows.next() {
        if let Some(header) = header(&row) {
            if header.is_err() && first_header.is_some_and(|line| row.line < line) {
                continue;
            }
            columns = Some(header?);
            if row.cells.iter().any(|cell| letters(cell) == "currentoffset") {
                format = Format::KafkaDescribe;
            }
            continue;
        }
        // `rpk group describe` puts a few facts about each group above its table.
        if let ("GROUP", name) = row.text.trim_start().split_once([' ', '\t']).unwrap_or_default()
            && first_header.is_some()
            && !is_plain_row(&row)
        {
            (block, columns) = (Some(found.wants(row.line, name.trim())?), None);
            continue;
        }
        if block == Some(false) || (block.is_some() && columns.is_none() && !is_plain_row(&row)) {
            continue;
        }
        let above_header = first_header.is_some_and(|line| row.line < line);
        match columns {
            None if is_title(&row) || (above_header && !is_plain_row(&row)) => {
                found.note(row.line, format_args!("{} was taken as a title", quoted(row.text)));
            }
            None => add(&row, *columns.insert(by_position(&row)?), separator, found)?,
            Some(_) if rows.peek().is_none() && is_total(&row, found) => {
                return Err(at_line(row.line, "this row looks like the sum of the others")
                    .with_hint("remove it, or if it is a topic's own, move it up"));
            }
            Some(columns) => add(&row, columns, separator, found)?,
        }
    }
    Ok(format)
}

const SAMPLE_ROWS: usize = 100;

/// The separator that makes most rows of the file's start. `None` is runs of spaces.
fn separator(text: &str) -> Option<u8> {
    let score = |separator: &Option<u8>| {
        let is_row = |row: &Row<'_>| {
            matches!(header(row), Some(Ok(_)))
                || (row.cells.len() >= 3 && row.cells[1..].iter().any(|cell| is_digits(cell)))
        };
        rows(text, *separator).take(SAMPLE_ROWS).filter(is_row).count()
    };
    // `max_by_key` takes the last of a tie, so the preferred separator comes last.
    [None, Some(b'|'), Some(b'\t'), Some(b';'), Some(b',')].into_iter().max_by_key(score).flatten()
}

/// The rows that hold anything, less Kafka's own remarks.
fn rows(text: &str, separator: Option<u8>) -> impl Iterator<Item = Row<'_>> {
    let rows: Box<dyn Iterator<Item = Row<'_>>> = match separator {
        Some(separator) => Box::new(separated(text, separator)),
        None => Box::new(text.lines().zip(1..).map(|(text, line)| Row {
            line,
            text,
            cells: text.split_whitespace().map(clean).collect(),
        })),
    };
    rows.filter(|row| {
        let text = row.text.trim_start().trim_start_matches('"');
        let is_log = text.starts_with('[') && text.contains("] ");
        let is_noise = is_log || NOISE.iter().any(|start| text.starts_with(start));
        let is_rule = !text.contains(char::is_alphanumeric);
        let is_row = || is_plain_row(row) && !text.starts_with('#');
        !is_rule && (!is_noise || is_row() || header(row).is_some_and(|header| header.is_ok()))
    })
}

fn separated(text: &str, separator: u8) -> impl Iterator<Item = Row<'_>> {
    let mut builder = csv::ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), csv::StringRecord::new());
    let (mut start, mut next_line) = (0, 1);
    std::iter::from_fn(move || {
        // Valid UTF-8 in memory, with rows of any length, can't fail.
        reader.read_record(&mut record).ok().filter(|more| *more)?;
        let end = reader.position().byte() as usize;
        let whole = text.get(std::mem::replace(&mut start, end)..end)?;
        let row = whole.trim_start_matches(['\r', '\n']);
        let newlines = |text: &str| text.matches('\n').count() as u64;
        let line = next_line + newlines(&whole[..whole.len() - row.len()]);
        next_line += newlines(whole);
        let mut cells = Vec::from_iter(record.iter().map(clean));
        while cells.last().is_some_and(String::is_empty) {
            cells.pop();
        }
        Some(Row { line, text: row.trim_end(), cells })
    })
}

/// Drops padding, and the quotes that padding hid from the CSV reader.
pub(super) fn clean(cell: &str) -> String {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}');
    let cell = cell.trim_matches(is_padding);
    let within = |(open, close)| cell.strip_prefix(open)?.strip_suffix(close);
    let unquoted = [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(within);
    unquoted.unwrap_or(cell).trim_matches(is_padding).into()
}

fn letters(cell: &str) -> String {
    cell.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

fn is_digits(cell: &str) -> bool {
    !cell.is_empty() && cell.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_plain_row(row: &Row<'_>) -> bool {
    matches!(&row.cells[..], [_, .., partition, offset] if is_digits(partition) && is_digits(offset))
}

/// Whether the row looks like a spreadsheet's total. It is not one if an earlier row has a topic or
/// a group of the same name.
fn is_total(row: &Row<'_>, found: &Collector<'_>) -> bool {
    row.cells.first().is_some_and(|first| {
        ["total", "grandtotal", "sum"].contains(&&*letters(first))
            && !found.groups.contains(first)
            && !found.splits.iter().any(|(id, _)| id.starts_with(&format!("{first}:")))
    })
}

fn is_title(row: &Row<'_>) -> bool {
    let has_number =
        |cell: &String| cell.trim_start_matches(['-', '+']).starts_with(char::is_numeric);
    match &row.cells[..] {
        [first, ..] if first.contains(' ') && row.cells.len() < 3 => true,
        // A row that uses another separator than the file's parses as one cell, and is no title.
        [only] => !only.contains([',', ';', '\t']) || !only.ends_with(char::is_numeric),
        cells => !cells.iter().skip(1).any(has_number),
    }
}

/// `None` if the row is no header.
fn header(row: &Row<'_>) -> Option<Result<Columns>> {
    if row.cells.iter().any(|cell| is_digits(cell)) {
        return None;
    }
    let names = Vec::from_iter(row.cells.iter().map(|cell| letters(cell)));
    let all = |known: &[&str]| {
        let is_known = |name: &str| known.contains(&name.strip_prefix("kafka").unwrap_or(name));
        Vec::from_iter((0..names.len()).filter(|index| is_known(&names[*index])))
    };
    let group = all(&["group", "groupid", "consumergroup"]);
    let mut topic = all(&["topic", "topicname"]);
    let partition = all(&["partition", "partitionid"]);
    let offset =
        all(&["offset", "currentoffset", "newoffset", "nextoffset", "committedoffset", "next"]);
    if partition.is_empty() || (topic.is_empty() && offset.is_empty()) {
        return None;
    }
    if topic.is_empty() {
        let named = [&group[..], &partition, &offset].concat();
        topic.extend((0..names.len()).filter(|index| !named.contains(index)));
    }
    let (&[topic], &[partition], &[offset], ..=1) = (&*topic, &*partition, &*offset, group.len())
    else {
        let cause = "the header must name one topic, one partition and one offset column";
        return Some(Err(at_line(row.line, cause)));
    };
    let topic_at = row.text.find(&row.cells[topic]).map(|at| row.text[..at].chars().count());
    let (group, count) = (group.first().copied(), names.len());
    Some(Ok(Columns { group, topic, partition, offset, count, from_header: true, topic_at }))
}

fn by_position(row: &Row<'_>) -> Result<Columns> {
    let count = row.cells.len();
    if !matches!(count, 3 | 4) {
        let cause = format!("{} is not topic,partition,offset", quoted(row.text));
        return Err(at_line(row.line, cause)
            .with_hint("a group may come first; any other table needs its header"));
    }
    let (group, topic) = ((count == 4).then_some(0), count - 3);
    let (partition, offset) = (topic + 1, topic + 2);
    Ok(Columns { group, topic, partition, offset, count, from_header: false, topic_at: None })
}

/// Splits a row of an aligned table at the header's topic column, since a group's name may hold
/// spaces.
fn realigned(row: &Row<'_>, columns: Columns) -> Option<Vec<String>> {
    let at = columns.topic_at.filter(|_| columns.group == Some(0) && columns.topic == 1)?;
    let (group, rest) = row.text.split_at(row.text.char_indices().nth(at)?.0);
    (group.ends_with(' ') && !rest.starts_with(' '))
        .then(|| [group].into_iter().chain(rest.split_whitespace()).map(clean).collect())
}

fn add(
    row: &Row<'_>,
    columns: Columns,
    separator: Option<u8>,
    found: &mut Collector<'_>,
) -> Result<()> {
    let Columns { count, from_header, .. } = columns;
    let line = row.line;
    let realigned =
        (separator.is_none() && row.cells.len() > count).then(|| realigned(row, columns));
    let realigned = realigned.flatten();
    let cells = realigned.as_ref().unwrap_or(&row.cells);
    // Require a cell after the last one needed, if the header has one: otherwise the row may have
    // been cut in the middle of its offset.
    let least = count.min(columns.offset.max(columns.partition).max(columns.topic) + 2);
    if cells.len() < least || (cells.len() > count && realigned.is_none()) {
        let like = if from_header { "the header" } else { "the first row" };
        let (row, cells) = (quoted(row.text), cells.len());
        return Err(at_line(line, format!("{row} has {cells} columns, and {like} has {count}"))
            .with_hint("complete the row or remove it, and write numbers without separators"));
    }
    let cell = |index: usize| cells.get(index).map_or("", String::as_str);
    let (topic, partition, offset) =
        (cell(columns.topic), cell(columns.partition), cell(columns.offset));
    if !from_header
        && count == 4
        && is_digits(topic)
        && (found.options.group.is_none() || offset.len() == 3)
    {
        let cause = format!(
            "{} may have a group, a column more, or a comma in its offset",
            quoted(row.text)
        );
        return Err(at_line(line, cause).with_hint(
            "add a header, such as group,topic,partition,offset or topic,partition,offset,end",
        ));
    }
    if !columns.group.map_or(Ok(true), |group| found.wants(line, cell(group)))? {
        return Ok(());
    }
    match (partition, offset) {
        // A member of the group that has no partition.
        ("-", "-") => Ok(()),
        (_, "-" | "unknown") => found.add_partition(line, topic, partition, None),
        _ => found.add_partition(line, topic, partition, Some(found.offset(line, offset)?)),
    }
}
