//! Records as bytes. Nothing here allocates for each record, given numeric offsets.

use std::io::Write;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use leftoff::{Position, Record, Records};

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub(super) enum Format {
    /// One JSON object a line, with the split and the offset
    Jsonl,
    /// The value and a newline
    Raw,
}

impl Format {
    pub fn append(self, split: &str, records: &Records, out: &mut Vec<u8>) {
        match self {
            Self::Raw => {
                for record in records {
                    out.extend_from_slice(record.value().unwrap_or_default());
                    out.push(b'\n');
                }
            }
            Self::Jsonl => {
                let mut opening = br#"{"split":"#.to_vec();
                string(split, &mut opening);
                opening.extend_from_slice(br#","offset":""#);
                for record in records {
                    out.extend_from_slice(&opening);
                    rest_of_object(record, out);
                }
            }
        }
    }
}

// Writes to a `Vec` can't fail, so their results are dropped. Neither a position nor a time holds
// anything that JSON escapes.
fn rest_of_object(record: Record<'_>, out: &mut Vec<u8>) {
    match record.position() {
        Position::Offset(at) => out.extend_from_slice(itoa::Buffer::new().format(at).as_bytes()),
        other => drop(write!(out, "{other}")),
    }
    out.push(b'"');
    field("value", record.value(), out);
    if let Some(key) = record.key() {
        field("key", Some(key), out);
    }
    if let Some(time) = record.timestamp() {
        let _ = write!(out, r#","timestamp":"{time:.3}""#);
    }
    // An array, because names may repeat.
    for (index, (name, value)) in record.headers().enumerate() {
        out.extend_from_slice(if index == 0 { br#","headers":[{"key":"# } else { br#",{"key":"# });
        string(name, out);
        field("value", value, out);
        out.push(b'}');
    }
    out.extend_from_slice(if record.headers().len() > 0 { b"]}\n" } else { b"}\n" });
}

fn field(name: &str, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
    out.extend_from_slice(b",\"");
    out.extend_from_slice(name.as_bytes());
    let Some(bytes) = bytes else { return out.extend_from_slice(b"\":null") };
    if let Ok(text) = std::str::from_utf8(bytes) {
        out.extend_from_slice(b"\":");
        return string(text, out);
    }
    out.extend_from_slice(b"_base64\":\"");
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    let _ = BASE64.encode_slice(bytes, &mut out[start..]);
    out.push(b'"');
}

fn string(text: &str, out: &mut Vec<u8>) {
    // With no early exit the compiler checks many bytes at once.
    let needs_escape = |byte: u8| (byte < b' ') | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |any, byte| any | needs_escape(byte)) {
        return drop(serde_json::to_writer(out, text));
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}
