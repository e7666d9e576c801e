//! Text as people save it: UTF-8 or UTF-16, with or without a byte order mark.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use crate::{Error, limits};

const BUFFER_BYTES: usize = 64 << 10;

/// UTF-8, less any byte order mark. Its first buffer is as full as the input allows.
pub(super) fn decoded<'a>(input: impl Read + 'a) -> Result<impl BufRead + 'a, Error> {
    let mut input = BufReader::with_capacity(BUFFER_BYTES, input);
    let mut start = front(&mut input, 4)?;
    // Without a mark, the NUL in half of an ASCII character tells.
    let (mark_bytes, big_endian) = match start[..] {
        [0xef, 0xbb, 0xbf, ..] => (3, None),
        [0xff, 0xfe, ..] => (2, Some(false)),
        [0xfe, 0xff, ..] => (2, Some(true)),
        [1..=255, 0, 1..=255, 0] => (0, Some(false)),
        [0, 1..=255, 0, 1..=255] => (0, Some(true)),
        [0x1f, 0x8b, ..] | [b'P', b'K', 3, 4] | [0x28, 0xb5, 0x2f, 0xfd] => {
            return Err(Error::invalid("the file is compressed, or is a workbook")
                .with_hint("unpack it, or save the sheet as CSV; `-` reads from a pipe"));
        }
        _ => (0, None),
    };
    start.drain(..mark_bytes);
    let input = Cursor::new(start).chain(input);
    let mut text: Box<dyn Read> = match big_endian {
        Some(big_endian) => Box::new(Utf16 { input, big_endian, ready: Cursor::default() }),
        None => Box::new(input),
    };
    let start = front(&mut text, BUFFER_BYTES)?;
    Ok(Cursor::new(start).chain(BufReader::with_capacity(BUFFER_BYTES, text)))
}

fn front(input: &mut dyn Read, bytes: usize) -> Result<Vec<u8>, Error> {
    let mut front = Vec::new();
    input.take(bytes as u64).read_to_end(&mut front).map_err(unreadable)?;
    Ok(front)
}

struct Utf16<R> {
    input: R,
    big_endian: bool,
    ready: Cursor<Vec<u8>>,
}

impl<R: BufRead> Utf16<R> {
    fn unit(&mut self) -> io::Result<Option<u16>> {
        if self.input.fill_buf()?.is_empty() {
            return Ok(None);
        }
        let mut pair = [0; 2];
        self.input.read_exact(&mut pair)?;
        Ok(Some(if self.big_endian { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) }))
    }

    fn refill(&mut self) -> io::Result<()> {
        let mut units = Vec::<u16>::new();
        // A surrogate pair is never parted.
        while units.len() < 4096 || (units.len() == 4096 && units[4095] >> 10 == 0b11_0110) {
            let Some(unit) = self.unit()? else { break };
            units.push(unit);
        }
        let text = String::from_utf16(&units).map_err(|_| io::ErrorKind::InvalidData)?;
        self.ready = Cursor::new(text.into_bytes());
        Ok(())
    }
}

impl<R: BufRead> Read for Utf16<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.ready.fill_buf()?.is_empty() {
            self.refill()?;
        }
        self.ready.read(out)
    }
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::UnexpectedEof => {
            Error::invalid("the file starts as UTF-16, but is cut or is not valid UTF-16")
        }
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
