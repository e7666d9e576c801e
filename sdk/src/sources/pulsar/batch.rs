//! An entry's messages. No I/O.

use std::borrow::Cow;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use prost::Message as _;
use pulsar::proto::CompressionType;

use super::entry::Entry;
use super::metadata::{Single, sized};
use super::wire::MOST_ENTRY_BYTES;
use crate::source::Chunk;

const MOST_MESSAGES: u32 = 1_000_000;

/// Adds an entry's messages, except the first `passed`, to `chunk`. On failure nothing is added,
/// and the error's text completes the sentence "the entry …".
pub(super) fn unpack(entry: &Entry, passed: u32, chunk: &mut Chunk) -> Result<(), &'static str> {
    let metadata = &entry.metadata;
    if !metadata.encryption_keys.is_empty() {
        return Err("is encrypted, and leftoff can't decrypt");
    }
    if metadata.uncompressed_size as usize > MOST_ENTRY_BYTES || entry.count() > MOST_MESSAGES {
        return Err("holds more than 64 MiB or a million messages");
    }
    let data = decompress(entry).ok_or("can't be decompressed")?;
    let messages = match metadata.num_messages_in_batch {
        Some(_) => split(&data, entry.count()).ok_or("is a damaged batch")?,
        None => vec![(metadata.single(), &data[..])],
    };
    for (index, (message, value)) in (0..).zip(messages).skip(passed as usize) {
        let value = (!message.null_value).then_some(value);
        let mut record = chunk.push(entry.id.at(index), entry.id.after(index), value);
        if let Some(key) = message.key.as_ref().filter(|_| !message.null_key) {
            let bytes = message.key_is_base64.then(|| BASE64.decode(key).ok());
            record = record.key(bytes.flatten().as_deref().unwrap_or(key));
        }
        if let Ok(published_ms) = metadata.publish_time.try_into() {
            record = record.timestamp_ms(published_ms);
        }
        for property in &message.properties {
            record = record.header(&String::from_utf8_lossy(&property.key), Some(&property.value));
        }
    }
    Ok(())
}

fn split(mut data: &[u8], count: u32) -> Option<Vec<(Single, &[u8])>> {
    let next = |_| {
        let (metadata, rest) = sized(data)?;
        let metadata = Single::decode(metadata).ok()?;
        let (value, rest) = rest.split_at_checked(metadata.payload_size.try_into().ok()?)?;
        data = rest;
        Some((metadata, value))
    };
    let messages = Option::<Vec<_>>::from_iter((0..count).map(next));
    messages.filter(|_| data.is_empty())
}

fn decompress(entry: &Entry) -> Option<Cow<'_, [u8]>> {
    /// The Rust client writes Snappy's stream format, and the others its bare blocks.
    const SNAPPY_STREAM: &[u8] = b"\xff\x06\0\0sNaPpY";
    let (data, size) = (&entry.data[..], entry.metadata.uncompressed_size);
    let unpacked = match CompressionType::try_from(entry.metadata.compression).ok()? {
        CompressionType::None => return Some(data.into()),
        CompressionType::Lz4 => lz4::block::decompress(data, Some(size.try_into().ok()?)).ok(),
        // The Java client flushes its stream, and never ends it.
        CompressionType::Zlib => {
            read_all(flate2::bufread::ZlibDecoder::new(data).take(size.into()))
                .filter(|all| all.len() == size as usize)
        }
        CompressionType::Zstd => read_all(zstd::Decoder::with_buffer(data).ok()?),
        CompressionType::Snappy if data.starts_with(SNAPPY_STREAM) => {
            read_all(snap::read::FrameDecoder::new(data))
        }
        CompressionType::Snappy => {
            snap::raw::decompress_len(data).ok().filter(|size| *size <= MOST_ENTRY_BYTES)?;
            snap::raw::Decoder::new().decompress_vec(data).ok()
        }
    };
    unpacked.map(Cow::Owned)
}

fn read_all(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MOST_ENTRY_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= MOST_ENTRY_BYTES).then_some(bytes)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// The batch of "a" and "bc".
    const TWO: &[u8] = b"\0\0\0\x02\x18\x01a\0\0\0\x02\x18\x02bc";

    fn records(count: i32, compression: i32, data: &[u8], passed: u32) -> Option<usize> {
        let (mut entry, mut chunk) = (Entry::sample(1, 0, count), Chunk::new());
        entry.metadata.compression = compression;
        entry.metadata.uncompressed_size = TWO.len() as u32;
        entry.data = data.into();
        let result = unpack(&entry, passed, &mut chunk);
        assert!(result.is_ok() || chunk.is_empty());
        result.ok().map(|()| chunk.len())
    }

    #[test]
    fn a_batch_must_hold_just_as_many_messages_as_it_says() {
        let counts = [-1, 1, 2, 3, i32::MAX].map(|count| records(count, 0, TWO, 0));
        assert_eq!(counts, [None, None, Some(2), None, None]);
    }

    #[test]
    fn messages_that_are_passed_are_left_out() {
        assert_eq!(records(2, 0, TWO, 1), Some(1));
    }

    #[test]
    fn a_bare_snappy_block_is_read_unless_it_claims_to_be_huge() {
        let block = snap::raw::Encoder::new().compress_vec(TWO).unwrap();
        assert_eq!(records(2, CompressionType::Snappy.into(), &block, 0), Some(2));
        assert_eq!(records(2, CompressionType::Snappy.into(), b"\xff\xff\xff\xff\x0f", 0), None);
    }

    proptest! {
        #[test]
        fn no_bytes_cause_a_panic(count in -1..4, compression in 0..6, data: Vec<u8>) {
            prop_assert!(records(count, compression, &data, 0).is_none_or(|records| records < 4));
        }
    }
}
