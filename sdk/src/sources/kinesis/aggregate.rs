//! The records inside an aggregate of the Kinesis Producer Library.
//!
//! An aggregate is four magic bytes, a protobuf message, and the message's MD5. The message has
//! partition keys in field 1 and records in field 3. A record has its key's index in field 1 and
//! its data in field 3.

use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
}

/// What a record holds. Anything but a sound aggregate is itself the one part, so nothing is lost.
pub(super) fn parts<'a>(key: &'a [u8], value: &'a [u8]) -> Vec<Part<'a>> {
    unpack(value).filter(|parts| !parts.is_empty()).unwrap_or_else(|| vec![Part { key, value }])
}

fn unpack(data: &[u8]) -> Option<Vec<Part<'_>>> {
    let (mut message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let (mut keys, mut records) = (Vec::new(), Vec::new());
    while !message.is_empty() {
        match field(&mut message)? {
            (1, Value::Bytes(key)) => keys.push(key),
            (3, Value::Bytes(record)) => records.push(record),
            _ => {}
        }
    }
    records.into_iter().map(|record| part(record, &keys)).collect()
}

fn part<'a>(mut record: &'a [u8], keys: &[&'a [u8]]) -> Option<Part<'a>> {
    let (mut key, mut value) = (None, None);
    while !record.is_empty() {
        match field(&mut record)? {
            (1, Value::Number(index)) => key = keys.get(usize::try_from(index).ok()?),
            (3, Value::Bytes(data)) => value = Some(data),
            _ => {}
        }
    }
    Some(Part { key: key?, value: value? })
}

enum Value<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

/// Takes one field. The format uses no wire type but these two.
fn field<'a>(input: &mut &'a [u8]) -> Option<(u64, Value<'a>)> {
    let (tag, number) = (varint(input)?, varint(input)?);
    let value = match tag & 7 {
        0 => Value::Number(number),
        2 => Value::Bytes(input.split_off(..usize::try_from(number).ok()?)?),
        _ => return None,
    };
    Some((tag >> 3, value))
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(number);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Keys `a` and `b`, a hash key, then `b` = `one` with that hash key, and `a` = nothing.
    const MESSAGE: &[u8] =
        b"\x0a\x01a\x0a\x01b\x12\x017\x1a\x09\x08\x01\x10\x00\x1a\x03one\x1a\x04\x08\x00\x1a\x00";

    fn sealed(message: &[u8]) -> Vec<u8> {
        [&MAGIC, message, &Md5::digest(message)[..]].concat()
    }

    #[test]
    fn an_aggregate_gives_each_record_with_its_own_key() {
        let expected = [Part { key: b"b", value: b"one" }, Part { key: b"a", value: b"" }];
        assert_eq!(parts(b"outer", &sealed(MESSAGE)), expected);
    }

    #[test]
    fn what_only_looks_like_an_aggregate_is_delivered_whole() {
        let mut wrong_digest = sealed(MESSAGE);
        wrong_digest[6] ^= 1;
        let (cut, no_such_key) = (&MESSAGE[..MESSAGE.len() - 1], &MESSAGE[3..]);
        let endless = [0xff; 20];
        let messages = [cut, no_such_key, b"", &endless].map(sealed);
        for value in messages.iter().chain([&wrong_digest, &MAGIC.to_vec()]) {
            assert_eq!(parts(b"outer", value), [Part { key: b"outer", value }]);
        }
    }
}
