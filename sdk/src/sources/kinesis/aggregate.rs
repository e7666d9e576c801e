//! The records inside an aggregate of the Kinesis Producer Library.
//!
//! An aggregate is four magic bytes, a protobuf message, and the message's MD5. The message has
//! partition keys in field 1, hash keys in field 2 and records in field 3. A record has its key's
//! index in field 1, that of its hash key, if any, in field 2, and its data in field 3.

use std::ops::RangeInclusive;

use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xf3, 0x89, 0x9a, 0xc2];
/// The partition key that the KPL gives every aggregate. Other producers use their first record's
/// key.
const KPL_KEY: &[u8] = b"a";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Part<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// An explicit hash key, in decimal. It takes the place of the partition key's hash.
    hash_key: Option<&'a [u8]>,
}

impl Part<'_> {
    fn hash(&self) -> Option<u128> {
        match self.hash_key {
            Some(digits) => str::from_utf8(digits).ok()?.parse().ok(),
            None => Some(u128::from_be_bytes(Md5::digest(self.key).into())),
        }
    }
}

/// The parts to deliver from a shard with this hash range, each with its index among all of them.
///
/// Just after a reshard the KPL may put a record in the wrong shard, and then sends it again to the
/// right one, so the first copy is dropped. Other producers mix keys in an aggregate and never send
/// again, so all of their parts are kept.
pub(super) fn owned_parts<'a>(
    key: &'a [u8],
    value: &'a [u8],
    hashes: RangeInclusive<u128>,
) -> impl Iterator<Item = (u64, Part<'a>)> {
    let parts = parts(key, value);
    let is_kpl = key == KPL_KEY && parts.first().is_some_and(|first| first.key != key);
    let is_owned = move |part: &Part<'_>| part.hash().is_none_or(|hash| hashes.contains(&hash));
    (0..).zip(parts).filter(move |(_, part)| !is_kpl || is_owned(part))
}

/// What a record holds. Anything but a sound aggregate is itself the one part, so nothing is lost.
fn parts<'a>(key: &'a [u8], value: &'a [u8]) -> Vec<Part<'a>> {
    unpack(value)
        .filter(|parts| !parts.is_empty())
        .unwrap_or_else(|| vec![Part { key, value, hash_key: None }])
}

fn unpack(data: &[u8]) -> Option<Vec<Part<'_>>> {
    let (mut message, digest) = data.strip_prefix(&MAGIC)?.split_last_chunk::<16>()?;
    if Md5::digest(message)[..] != digest[..] {
        return None;
    }
    let (mut keys, mut hash_keys, mut records) = (Vec::new(), Vec::new(), Vec::new());
    while !message.is_empty() {
        match field(&mut message)? {
            (1, Value::Bytes(key)) => keys.push(key),
            (2, Value::Bytes(hash_key)) => hash_keys.push(hash_key),
            (3, Value::Bytes(record)) => records.push(record),
            _ => {}
        }
    }
    records.into_iter().map(|record| part(record, &keys, &hash_keys)).collect()
}

fn part<'a>(mut record: &'a [u8], keys: &[&'a [u8]], hash_keys: &[&'a [u8]]) -> Option<Part<'a>> {
    let (mut key, mut hash_key, mut value) = (None, None, None);
    while !record.is_empty() {
        match field(&mut record)? {
            (1, Value::Number(index)) => key = keys.get(usize::try_from(index).ok()?),
            (2, Value::Number(index)) => {
                hash_key = Some(*hash_keys.get(usize::try_from(index).ok()?)?)
            }
            (3, Value::Bytes(data)) => value = Some(data),
            _ => {}
        }
    }
    Some(Part { key: key?, value: value?, hash_key })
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
        let expected = [
            Part { key: b"b", value: b"one", hash_key: Some(b"7") },
            Part { key: b"a", value: b"", hash_key: None },
        ];
        assert_eq!(parts(b"outer", &sealed(MESSAGE)), expected);
    }

    #[test]
    fn a_hash_key_or_else_the_keys_hash_says_which_shard_owns_a_kpl_record() {
        let (value, hash_of_a) = (sealed(MESSAGE), 0x0cc1_75b9_c0f1_b6a8_31c3_99e2_6977_2661);
        let owned = |hashes| Vec::from_iter(owned_parts(b"a", &value, hashes).map(|(at, _)| at));
        assert_eq!(owned(7..=7), [0]);
        assert_eq!(owned(8..=hash_of_a), [1]);
        assert_eq!(owned_parts(b"a", b"plain", 0..=0).count(), 1);
    }

    #[test]
    fn what_only_looks_like_an_aggregate_is_delivered_whole() {
        let mut wrong_digest = sealed(MESSAGE);
        wrong_digest[6] ^= 1;
        let (cut, no_such_key) = (&MESSAGE[..MESSAGE.len() - 1], &MESSAGE[3..]);
        let endless = [0xff; 20];
        let messages = [cut, no_such_key, b"", &endless].map(sealed);
        for value in messages.iter().chain([&wrong_digest, &MAGIC.to_vec()]) {
            assert_eq!(parts(b"outer", value), [Part { key: b"outer", value, hash_key: None }]);
        }
    }
}
