//! The lines of containers' logs.
//!
//! | format | a line | it is a first piece if |
//! |---|---|---|
//! | CRI | `2026-03-01T08:00:00.000000001Z stdout F message` | its first tag is `P` |
//! | Docker's `json-file` | `{"log":"message\n","stream":"stdout","time":"2026-03-01T08:00:00Z"}` | `log` has no newline at its end |

use std::borrow::Cow;

use serde::Deserialize;

use crate::Timestamp;
use crate::source::Pushed;

/// The number of streams. Stream 0 is for lines in no container's format, which pass as they are.
pub(in super::super) const STREAMS: usize = NAMES.len();
const NAMES: [&str; 3] = ["", "stdout", "stderr"];

/// One line of a file, as a part of a record.
pub(in super::super) struct Piece<'a> {
    pub stream: usize,
    pub text: Cow<'a, [u8]>,
    /// Its line goes on in the stream's next piece.
    pub is_partial: bool,
    pub time_ms: Option<i64>,
    pub start: u64,
    pub end: u64,
}

#[derive(Deserialize)]
struct Docker<'a> {
    #[serde(borrow)]
    log: Cow<'a, str>,
    stream: &'a str,
    time: Option<&'a str>,
}

impl<'a> Piece<'a> {
    pub fn plain(text: &'a [u8], start: u64, end: u64) -> Self {
        Self { stream: 0, text: text.into(), is_partial: false, time_ms: None, start, end }
    }

    pub fn of_container(self) -> Self {
        let Cow::Borrowed(line) = self.text else { return self };
        let parsed = if line.starts_with(b"{") { self.of_docker(line) } else { self.of_cri(line) };
        parsed.unwrap_or(self)
    }

    fn of_docker(&self, line: &'a [u8]) -> Option<Self> {
        let Docker { log, stream, time } = serde_json::from_slice(line).ok()?;
        let mut text = log.into_owned().into_bytes();
        let is_partial = text.pop_if(|last| *last == b'\n').is_none();
        let (stream, time_ms) = (stream_named(stream.as_bytes())?, time.and_then(milliseconds));
        Some(Self { stream, text: text.into(), is_partial, time_ms, ..*self })
    }

    fn of_cri(&self, line: &'a [u8]) -> Option<Self> {
        let mut fields = line.splitn(4, |byte| *byte == b' ');
        let time_ms = Some(milliseconds(str::from_utf8(fields.next()?).ok()?)?);
        let stream = stream_named(fields.next()?)?;
        let is_partial = match fields.next()?.split(|byte| *byte == b':').next()? {
            b"P" => true,
            b"F" => false,
            _ => return None,
        };
        let mut text = Cow::from(fields.next().unwrap_or_default());
        // The line reader stripped a CR as part of the newline. In a partial line that CR is data,
        // so put it back.
        if is_partial && self.end - self.start == line.len() as u64 + 2 {
            text.to_mut().push(b'\r');
        }
        Some(Self { stream, text, is_partial, time_ms, ..*self })
    }
}

fn stream_named(name: &[u8]) -> Option<usize> {
    (1..STREAMS).find(|stream| NAMES[*stream].as_bytes() == name)
}

fn milliseconds(time: &str) -> Option<i64> {
    time.parse().ok().map(Timestamp::as_millisecond)
}

/// Gives a record its stream and its time.
pub(super) fn describe(record: Pushed<'_>, stream: usize, time_ms: Option<i64>) {
    let record = time_ms.into_iter().fold(record, Pushed::timestamp_ms);
    if stream > 0 {
        record.header("stream", Some(NAMES[stream].as_bytes()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_gives_its_stream_its_message_and_whether_more_follows() {
        const TIME: &str = "1970-01-01T01:00:00.005000001+01:00";
        let docker = |log| {
            format!(r#"{{"log":"{log}","stream":"stderr","attrs":{{"a":"b"}},"time":"{TIME}"}}"#)
        };
        for (line, stream, text, is_partial) in [
            (format!("{TIME} stdout F a  b "), 1, "a  b ", false),
            (format!("{TIME} stderr P:x a"), 2, "a", true),
            (format!("{TIME} stdout F"), 1, "", false),
            (docker(r"\u003ca\u003e\n"), 2, "<a>", false),
            (docker("a"), 2, "a", true),
        ] {
            let piece = Piece::plain(line.as_bytes(), 0, line.len() as u64 + 1).of_container();
            let found = (piece.stream, &*piece.text, piece.is_partial, piece.time_ms);
            assert_eq!(found, (stream, text.as_bytes(), is_partial, Some(5)), "{line}");
        }
    }

    #[test]
    fn any_other_line_passes_as_it_is() {
        let time = "2026-03-01T08:00:00Z";
        for line in [
            "",
            "{",
            r#"{"log":"a"}"#,
            "yesterday stdout F a",
            &format!("{time} stdin F a"),
            &format!("{time} stdout a"),
        ] {
            let piece = Piece::plain(line.as_bytes(), 0, 0).of_container();
            assert_eq!((piece.stream, &*piece.text, piece.is_partial), (0, line.as_bytes(), false));
        }
    }
}
