//! Text as people save it: UTF-8, or UTF-16 with a byte order mark.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::{Error, limits};

const BUFFER_BYTES: usize = 64 << 10;

/// UTF-8, less any byte order mark. Its first buffer is as full as the input allows.
pub(super) fn decoded(input: impl Read) -> Result<impl BufRead, Error> {
    let mut text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let start = front(&mut text, BUFFER_BYTES)?;
    match start[..] {
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
            Err(Error::invalid("the file is compressed, or is a workbook")
                .with_hint("unpack it, or save the sheet as CSV; `-` reads from a pipe"))
        }
        [0, ..] | [_, 0, ..] => {
            Err(Error::invalid("the file is not text, or is UTF-16 with no byte order mark")
                .with_hint("save it as UTF-8"))
        }
        _ => Ok(Cursor::new(start).chain(BufReader::with_capacity(BUFFER_BYTES, text))),
    }
}

fn front(input: &mut dyn Read, bytes: usize) -> Result<Vec<u8>, Error> {
    let mut front = Vec::new();
    input.take(bytes as u64).read_to_end(&mut front).map_err(unreadable)?;
    Ok(front)
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::IsADirectory => Error::invalid("the file is a directory"),
        _ => Error::io("can't read the file", cause),
    }
}

pub(super) fn at_line(line: u64, cause: impl Display) -> Error {
    Error::invalid(format!("line {line}: {cause}"))
}

/// Puts the line in front of an error, keeping its kind and its way out.
pub(super) fn locate(line: u64, error: &Error) -> Error {
    Error::new(error.kind(), format!("line {line}: {}", error.summary())).with_way_out_of(error)
}

/// A JSON error in a text that starts on `first_line` of its file.
pub(super) fn bad_json(first_line: u64, error: &serde_json::Error) -> Error {
    let message = error.to_string();
    let cause = message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause);
    let line = first_line + (error.line() as u64).saturating_sub(1);
    if error.is_eof() {
        return at_line(line, "the file is cut: its JSON does not end");
    }
    if error.is_syntax() {
        return at_line(line, format!("this is not valid JSON: {cause}"));
    }
    // The message may quote a value of any length.
    at_line(line, String::from_iter(cause.chars().take(400)))
}

/// Quotes the start of a user's text, with control characters escaped.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Follows JSON a byte at a time, to bound its nesting and find where a value ends.
#[derive(Default)]
pub(super) struct Nesting {
    pub depth: usize,
    pub in_string: bool,
    escaped: bool,
}

impl Nesting {
    #[inline]
    pub fn step(&mut self, byte: u8) {
        match (self.in_string, byte) {
            (true, _) if self.escaped => self.escaped = false,
            (true, b'\\') => self.escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    #[inline]
    pub fn check(&self, line: u64) -> Result<(), Error> {
        if self.depth <= limits::JSON_DEPTH {
            return Ok(());
        }
        Err(at_line(line, format_args!("the nesting passes the limit of {}", limits::JSON_DEPTH)))
    }
}
