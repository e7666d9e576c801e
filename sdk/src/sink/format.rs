//! Records as bytes. Nothing here allocates for each record, given numeric offsets.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::de::IgnoredAny;

use crate::{Iter, Position, Record};

/// How a record is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One JSON object a line, with the split and the offset.
    #[default]
    Jsonl,
    /// The value and a newline.
    Raw,
    /// The value and a NUL, for values that hold newlines.
    Raw0,
}

impl Format {
    /// The byte that ends each record.
    pub fn terminator(self) -> u8 {
        if self == Self::Raw0 { 0 } else { b'\n' }
    }
}

/// How [`Format::Jsonl`] holds a record's value. Bytes that aren't UTF-8 go in `value_base64`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueAs {
    /// As a string.
    #[default]
    Text,
    /// As it is, with a space for each line break. One that is not JSON goes in `value_text`.
    Json,
    /// In `value_base64`, always.
    Base64,
}

/// Writes records in a [`Format`], which converts into one.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Formatter {
    format: Format,
    value_as: ValueAs,
    has_warned: bool,
}

impl From<Format> for Formatter {
    fn from(format: Format) -> Self {
        Self { format, ..Self::default() }
    }
}

impl Formatter {
    /// [`Format::Jsonl`], with its values held this way.
    pub fn jsonl(value_as: ValueAs) -> Self {
        Self { value_as, ..Self::default() }
    }

    /// Its format.
    pub fn format(&self) -> Format {
        self.format
    }

    /// Appends whole records for as long as `out` is shorter than `full`, and says how many. It
    /// logs a warning the first time that a raw value holds its format's terminator.
    pub fn append(
        &mut self,
        split: &str,
        records: Iter<'_>,
        out: &mut Vec<u8>,
        full: usize,
    ) -> usize {
        let (mut opening, count) = (Vec::new(), records.len());
        if self.format == Format::Jsonl {
            opening.extend_from_slice(br#"{"split":"#);
            string(split, &mut opening);
            opening.extend_from_slice(br#","offset":""#);
        }
        for (taken, record) in records.enumerate() {
            if out.len() >= full {
                return taken;
            } else if self.format == Format::Jsonl {
                out.extend_from_slice(&opening);
                rest_of_object(record, self.value_as, out);
            } else {
                self.raw(split, record, out);
            }
        }
        count
    }

    fn raw(&mut self, split: &str, record: Record<'_>, out: &mut Vec<u8>) {
        let (value, terminator) = (record.value().unwrap_or_default(), self.format.terminator());
        if !self.has_warned && memchr::memchr(terminator, value).is_some() {
            self.has_warned = true;
            let (byte, other) = match self.format {
                Format::Raw0 => ("NUL", "jsonl"),
                _ => ("newline", "raw0, which ends each with a NUL, or jsonl"),
            };
            tracing::warn!(
                "the record of {} at {} holds a {byte}, so it reads as several; to keep such \
                 records whole, use the option `format` {other}",
                split.escape_debug(),
                record.position()
            );
        }
        out.extend_from_slice(value);
        out.push(terminator);
    }
}

// Writes to a `Vec` can't fail, so their results are dropped. Neither a position nor a time holds
// anything that JSON escapes.
fn rest_of_object(record: Record<'_>, value_as: ValueAs, out: &mut Vec<u8>) {
    match record.position() {
        Position::Offset(at) => out.extend_from_slice(itoa::Buffer::new().format(at).as_bytes()),
        other => drop(write!(out, "{other}")),
    }
    out.push(b'"');
    field("value", record.value(), value_as, out);
    if let Some(key) = record.key() {
        field("key", Some(key), ValueAs::Text, out);
    }
    if let Some(time) = record.timestamp() {
        let _ = write!(out, r#","timestamp":"{time:.3}""#);
    }
    if record.headers().len() > 0 {
        out.extend_from_slice(br#","headers":"#);
        append_headers(record, out);
    }
    out.extend_from_slice(b"}\n");
}

/// Appends a record's headers as [`Format::Jsonl`] has them: an array, because names may repeat.
pub fn append_headers(record: Record<'_>, out: &mut Vec<u8>) {
    out.push(b'[');
    for (index, (name, value)) in record.headers().enumerate() {
        out.extend_from_slice(if index == 0 { br#"{"key":"# } else { br#",{"key":"# });
        string(name, out);
        field("value", value, ValueAs::Text, out);
        out.push(b'}');
    }
    out.push(b']');
}

fn field(name: &str, bytes: Option<&[u8]>, value_as: ValueAs, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    let Some(bytes) = bytes else { return out.extend_from_slice(b"\":null") };
    match (simdutf8::basic::from_utf8(bytes), value_as) {
        (Ok(text), ValueAs::Text) => {
            out.extend_from_slice(b"\":");
            string(text, out);
        }
        (Ok(text), ValueAs::Json) if serde_json::from_str::<IgnoredAny>(text).is_ok() => {
            out.extend_from_slice(b"\":");
            // Valid JSON has line breaks only between its tokens, so spaces can replace them.
            out.extend(
                bytes.iter().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { *byte }),
            );
        }
        (Ok(text), ValueAs::Json) => {
            out.extend_from_slice(b"_text\":");
            string(text, out);
        }
        (Err(_), _) | (_, ValueAs::Base64) => {
            out.extend_from_slice(b"_base64\":\"");
            let start = out.len();
            out.resize(start + bytes.len().div_ceil(3) * 4, 0);
            let _ = BASE64.encode_slice(bytes, &mut out[start..]);
            out.push(b'"');
        }
    }
}

/// Longer texts avoid the SIMD escaper, which reserves six times the text's size: a small machine
/// may not have that.
const LONGEST_AT_ONCE: usize = 64 << 10;

fn string(text: &str, out: &mut Vec<u8>) {
    match text.len() {
        ..LONGEST_AT_ONCE => json_escape_simd::escape_into(text, out),
        _ => drop(serde_json::to_writer(out, text)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::source::Chunk;

    const SPLIT: &str = "a \"split\"";
    const TEXT: &str = "é\\\"\n\u{1b}";

    fn every_shape() -> Chunk {
        let (mut chunk, last) = (Chunk::new(), Position::Offset(u64::MAX));
        chunk.push(last.clone(), last.clone(), Some(TEXT.as_bytes())).key(b"k").timestamp_ms(5);
        chunk.push("at:3.1200".parse().unwrap(), last.clone(), Some(b"\xff")).key(b"\xfe\0");
        let tombstone = chunk.push(Position::Offset(0), last.clone(), None);
        tombstone.header("h", Some(b"1")).header("h", None).header("\"", Some(b"\x80ab"));
        chunk.push(Position::Offset(1), last, Some(b""));
        chunk
    }

    fn formatted(formatter: impl Into<Formatter>, chunk: &Chunk) -> Vec<u8> {
        let mut out = Vec::new();
        assert_eq!(formatter.into().append(SPLIT, chunk.iter(), &mut out, usize::MAX), chunk.len());
        out
    }

    #[test]
    fn jsonl_holds_keys_times_headers_tombstones_and_bytes_that_are_not_text() {
        let text = String::from_utf8(formatted(Format::Jsonl, &every_shape())).unwrap();
        let found = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let headers = json!([
            {"key": "h", "value": "1"}, {"key": "h", "value": null}, {"key": "\"", "value_base64": "gGFi"}
        ]);
        let expected = [
            json!({"split": SPLIT, "offset": "18446744073709551615", "value": TEXT, "key": "k",
                   "timestamp": "1970-01-01T00:00:00.005Z"}),
            json!({"split": SPLIT, "offset": "at:3.1200", "value_base64": "/w==", "key_base64": "/gA="}),
            json!({"split": SPLIT, "offset": "0", "value": null, "headers": headers}),
            json!({"split": SPLIT, "offset": "1", "value": ""}),
        ];
        assert_eq!(Vec::from_iter(found), expected);
    }

    #[test]
    fn text_is_escaped_as_serde_json_does_at_any_length_and_place() {
        let mut rng = fastrand::Rng::with_seed(1);
        let signs = Vec::from_iter(('\0'..='\u{a0}').chain(['é', '\u{2028}', '🦀']));
        for length in (0..300).chain([LONGEST_AT_ONCE]) {
            for odds in [1, 40] {
                let mut sign =
                    || if rng.u8(..odds) == 0 { signs[rng.usize(..signs.len())] } else { 'a' };
                let (text, mut out) = (String::from_iter((0..length).map(|_| sign())), Vec::new());
                string(&text, &mut out);
                assert_eq!(out, serde_json::to_vec(&text).unwrap());
            }
        }
    }

    #[test]
    fn raw_passes_bytes_through_and_a_tombstone_is_an_empty_record() {
        let text = TEXT.as_bytes();
        assert_eq!(formatted(Format::Raw, &every_shape()), [text, b"\n\xff\n\n\n"].concat());
        assert_eq!(formatted(Format::Raw0, &every_shape()), [text, b"\0\xff\0\0\0"].concat());
    }

    #[test]
    fn a_value_is_embedded_only_if_it_is_one_whole_json_value() {
        let deep = "[".repeat(100_000);
        for (value_as, value, field) in [
            (ValueAs::Json, &b"{\"a\":\r\n 1.50e400}"[..], r#""value":{"a":   1.50e400}"#),
            (ValueAs::Json, br#"1,"split":"forged""#, r#""value_text":"1,\"split\":\"forged\"""#),
            (ValueAs::Json, b"\"a\nb\"", r#""value_text":"\"a\nb\"""#),
            (ValueAs::Json, b"", r#""value_text":"""#),
            (ValueAs::Json, deep.as_bytes(), &format!(r#""value_text":"{deep}""#)),
            (ValueAs::Json, b"\"\xff\"", r#""value_base64":"Iv8i""#),
            (ValueAs::Base64, b"hi", r#""value_base64":"aGk=""#),
        ] {
            let mut chunk = Chunk::new();
            chunk.push(Position::Offset(0), Position::Offset(1), Some(value));
            let line = String::from_utf8(formatted(Formatter::jsonl(value_as), &chunk)).unwrap();
            assert_eq!(line.split_once(r#""offset":"0","#).unwrap().1, format!("{field}}}\n"));
        }
    }

    #[test]
    fn it_stops_at_the_record_that_fills_the_buffer() {
        let (mut raw, mut out) = (Formatter::from(Format::Raw), Vec::new());
        assert_eq!(raw.append(SPLIT, every_shape().iter(), &mut out, 8), 2);
        assert_eq!(raw.append(SPLIT, every_shape().iter(), &mut out, 8), 0);
    }
}
