//! A stored message, from either of the two forms in which the server gives one. No I/O.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use crate::Timestamp;

/// What tells a message from any other that had its sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Stamp {
    pub sequence: u64,
    pub time_ns: i64,
}

#[derive(Debug, Default)]
pub(super) struct Message {
    pub stamp: Stamp,
    pub subject: String,
    pub headers: Vec<(String, Vec<u8>)>,
    pub payload: Vec<u8>,
}

/// The API's form of a message.
#[derive(Deserialize)]
pub(super) struct Stored {
    seq: u64,
    time: String,
    subject: String,
    hdrs: Option<String>,
    data: Option<String>,
}

pub(super) fn parse_time_ns(text: &str) -> Option<i64> {
    text.parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok()
}

impl Stamp {
    fn new(sequence: u64, time_ns: i64) -> Option<Self> {
        (sequence < u64::MAX).then_some(Self { sequence, time_ns })
    }
}

impl Message {
    pub fn from_stored(stored: Stored) -> Option<Self> {
        let decode = |text: Option<String>| STANDARD.decode(text.unwrap_or_default()).ok();
        let stamp = Stamp::new(stored.seq, parse_time_ns(&stored.time)?)?;
        let headers = parse_headers(&decode(stored.hdrs)?);
        Some(Self { stamp, subject: stored.subject, headers, payload: decode(stored.data)? })
    }

    /// A message that a consumer delivered, with its number among that consumer's deliveries.
    pub fn from_delivery(delivery: &async_nats::Message) -> Option<(u64, Self)> {
        let (number, stamp) = parse_reply(delivery.reply.as_ref()?)?;
        let mut headers = Vec::new();
        for (name, values) in delivery.headers.iter().flat_map(|headers| headers.iter()) {
            headers.extend(values.iter().map(|value| (name.to_string(), value.as_str().into())));
        }
        // The client does not keep the headers' order, so sort them by name.
        headers.sort_by(|a, b| a.0.cmp(&b.0));
        let (subject, payload) = (delivery.subject.to_string(), delivery.payload.to_vec());
        Some((number, Self { stamp, subject, headers, payload }))
    }
}

/// `$JS.ACK.[DOMAIN.ACCOUNT.]STREAM.CONSUMER.TRIES.SEQUENCE.NUMBER.TIME.PENDING[.…]`.
fn parse_reply(reply: &str) -> Option<(u64, Stamp)> {
    let words = Vec::from_iter(reply.strip_prefix("$JS.ACK.")?.split('.'));
    let ([_, _, _, sequence, number, time, _] | [_, _, _, _, _, sequence, number, time, _, ..]) =
        words[..]
    else {
        return None;
    };
    Some((number.parse().ok()?, Stamp::new(sequence.parse().ok()?, time.parse().ok()?)?))
}

/// The server stores whatever a publisher sent, so any bytes are taken.
fn parse_headers(block: &[u8]) -> Vec<(String, Vec<u8>)> {
    let mut headers = Vec::<(String, Vec<u8>)>::new();
    for line in block.split(|byte| *byte == b'\n').skip(1).map(<[u8]>::trim_ascii_end) {
        match (line, headers.last_mut()) {
            ([], _) => {}
            ([b' ' | b'\t', ..], Some((_, value))) => value.extend(line),
            _ => {
                let mut parts = line.splitn(2, |byte| *byte == b':');
                let name = String::from_utf8_lossy(parts.next().unwrap_or_default());
                headers.push((name.into(), parts.next().unwrap_or_default().trim_ascii().into()));
            }
        }
    }
    headers.sort_by(|a, b| a.0.cmp(&b.0));
    headers
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_of_a_reply_subject_give_the_stamp() {
        let expected = Some((3, Stamp { sequence: 20, time_ns: 99 }));
        assert_eq!(parse_reply("$JS.ACK.S.C.1.20.3.99.0"), expected);
        assert_eq!(parse_reply("$JS.ACK._.hash.S.C.1.20.3.99.0.x"), expected);
        assert_eq!(parse_reply("$JS.ACK.S.C.1.20.3.99"), None);
        assert_eq!(parse_reply("$JS.ACK.S.C.1.18446744073709551615.3.99.0"), None);
    }

    #[test]
    fn any_bytes_are_headers() {
        let headers = parse_headers(b"NATS/1.0\r\nb: \xff\r\n more\r\na\r\nb:2:3\r\n\r\n");
        let expected = [("a", &b""[..]), ("b", b"\xff more"), ("b", b"2:3")];
        assert_eq!(headers, expected.map(|(name, value)| (name.to_owned(), value.to_vec())));
    }
}
