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

#[cfg(test)]
mod tests {
    use leftoff::source::{Chunk, Command, Known, Link, SplitInfo, Target};
    use leftoff::{Checkpoint, Consumer, Result, Source, SplitId, Store};
    use serde_json::{Value, json};

    use super::*;

    const SPLIT: &str = "a \"split\"";
    const TEXT: &str = "é\\\"\n\u{1b}";

    /// One batch with every shape of record.
    struct Shapes;

    impl Source for Shapes {
        async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
            Ok(vec![SplitInfo::new(SPLIT)])
        }

        async fn locate(&self, _: &[SplitId], _: Target) -> Result<Vec<Option<Checkpoint>>> {
            Ok(vec![None])
        }

        async fn read(&self, link: Link) -> Result<()> {
            let Command::Start(feed) = link.command().await else { return Ok(()) };
            let (mut chunk, last) = (Chunk::new(), Position::Offset(u64::MAX));
            chunk.push(last.clone(), last.clone(), Some(TEXT.as_bytes())).key(b"k").timestamp_ms(5);
            chunk.push("at:3.1200".parse()?, last.clone(), Some(b"\xff")).key(b"\xfe\0");
            let tombstone = chunk.push(Position::Offset(0), last.clone(), None);
            tombstone.header("h", Some(b"1")).header("h", None).header("\"", Some(b"\x80ab"));
            chunk.push(Position::Offset(1), last.clone(), Some(b""));
            feed.send_now(chunk, last)?;
            while !matches!(link.command().await, Command::Close) {}
            Ok(())
        }
    }

    async fn formatted(format: Format) -> Vec<u8> {
        let (dir, mut out) = (tempfile::tempdir().unwrap(), Vec::new());
        let store = Store::open_or_create(&dir).unwrap();
        let mut consumer = Consumer::builder(&store, "shapes", Shapes).start().await.unwrap();
        let (records, ack) = consumer.next().await.unwrap().unwrap().into_parts();
        format.append(ack.split(), &records, &mut out);
        ack.ack();
        out
    }

    #[tokio::test]
    async fn jsonl_holds_keys_times_headers_tombstones_and_bytes_that_are_not_text() {
        let text = String::from_utf8(formatted(Format::Jsonl).await).unwrap();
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

    #[tokio::test]
    async fn raw_passes_bytes_through_and_a_tombstone_is_an_empty_line() {
        assert_eq!(formatted(Format::Raw).await, [TEXT.as_bytes(), b"\n\xff\n\n\n"].concat());
    }
}
