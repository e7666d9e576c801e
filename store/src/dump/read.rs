//! Reading a native dump: its framing, its version and its checksum.

use std::io::BufRead;

use serde::Deserialize;

use super::field::Count;
use super::record::{FORMAT, Record, Tally, VERSION};
use super::text::{Nesting, at_line, bad_json, unreadable};
use crate::{Error, Result, limits};

/// Calls `take` with each record between the header and the trailer, and its line. If the trailer
/// does not match them, returns the error that says so.
pub(super) fn read(
    input: impl BufRead,
    mut take: impl FnMut(u64, Record) -> Result<()>,
) -> Result<Option<Error>> {
    let (mut objects, mut tally) = (Objects { input, line: 1, text: Vec::new() }, Tally::default());
    let line = objects.next()?.ok_or_else(|| Error::invalid("the file is empty"))?;
    tally.add(&Record::header(check_header(line, &objects.text)?));
    loop {
        let last_line = objects.line;
        let line = objects.next()?.ok_or_else(|| cut(last_line, "its trailer is missing"))?;
        match serde_json::from_slice(&objects.text).map_err(|error| bad_json(line, &error))? {
            Record::Header { .. } => return Err(cut(line, "another dump starts here")),
            Record::Trailer { records: Count(records), checksum } => {
                if let Some(line) = objects.next()? {
                    return Err(at_line(line, "a record comes after the dump's trailer")
                        .with_hint("move it above the trailer; restore one dump at a time"));
                }
                return Ok(mismatch(&tally, records, &checksum).map(|how| {
                    at_line(line, format!("the dump was edited or damaged: {how}"))
                        .with_hint("if it was changed on purpose, add the option `edited`")
                }));
            }
            record => {
                tally.add(&record);
                take(line, record)?;
            }
        }
    }
}

fn mismatch(tally: &Tally, records: u64, checksum: &str) -> Option<String> {
    if records != tally.records {
        return Some(format!("it has {} records, and its trailer counts {records}", tally.records));
    }
    (checksum != tally.checksum()).then(|| "its content fails the trailer's checksum".into())
}

fn cut(line: u64, how: &str) -> Error {
    at_line(line, format!("the dump is cut: {how}")).with_hint("copy it or dump it again")
}

/// Returns the version. Version 2 only added to the records of version 1.
fn check_header(line: u64, text: &[u8]) -> Result<u64> {
    // A later version's header may have any other fields.
    #[derive(Deserialize)]
    struct Header {
        format: Option<String>,
        version: Option<Count>,
    }
    let Header { format, version } =
        serde_json::from_slice(text).map_err(|error| bad_json(line, &error))?;
    match version.filter(|_| format.as_deref() == Some(FORMAT)) {
        Some(Count(found @ 1..=VERSION)) => Ok(found),
        Some(Count(found)) if found > VERSION => {
            let found = u32::try_from(found).unwrap_or(u32::MAX);
            Err(Error::newer(&format!("line {line}: the dump"), found, VERSION as u32))
        }
        _ => Err(at_line(line, "this is not the header of a leftoff dump")
            .with_hint("the dump may be cut at its start")),
    }
}

/// Top-level JSON objects, however they are spread over lines, and bare or in one array.
struct Objects<R> {
    input: R,
    line: u64,
    text: Vec<u8>,
}

impl<R: BufRead> Objects<R> {
    /// Reads the next object into `text`, and returns the line that it starts on.
    fn next(&mut self) -> Result<Option<u64>> {
        self.text.clear();
        let (mut nesting, mut first_line) = (Nesting::default(), None);
        loop {
            let buffer = self.input.fill_buf().map_err(unreadable)?;
            if buffer.is_empty() {
                return first_line.map_or(Ok(None), |line| Err(cut(line, "a record does not end")));
            }
            let (mut start, mut end) = (0, None);
            for (index, &byte) in buffer.iter().enumerate() {
                match (first_line, byte) {
                    // Fail here: after a lost quote, every later string would be read as syntax and
                    // the reverse.
                    (_, b'\n') if nesting.in_string => {
                        return Err(at_line(self.line, "a string is cut, or lacks a quote"));
                    }
                    (_, b'\n') => self.line += 1,
                    (None, b'{') => first_line = Some(self.line),
                    (Some(_), _) | (None, b' ' | b'\t' | b'\r' | b'[' | b',' | b']') => {}
                    (None, _) => return Err(at_line(self.line, "this is not a JSON object")),
                }
                if first_line.is_none() {
                    start = index + 1;
                    continue;
                }
                nesting.step(byte);
                nesting.check(self.line)?;
                if nesting.depth == 0 {
                    end = Some(index + 1);
                    break;
                }
            }
            let used = end.unwrap_or(buffer.len());
            self.text.extend_from_slice(&buffer[start..used]);
            self.input.consume(used);
            if self.text.len() > limits::DUMP_RECORD_BYTES {
                let cause =
                    format!("a record passes the limit of {} bytes", limits::DUMP_RECORD_BYTES);
                return Err(at_line(first_line.unwrap_or(self.line), cause));
            }
            if end.is_some() {
                return Ok(first_line);
            }
        }
    }
}
