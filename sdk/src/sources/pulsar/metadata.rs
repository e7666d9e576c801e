//! What comes with an entry's bytes. No I/O.
//!
//! The protocol calls keys and properties strings, but a broker passes on any bytes. So these are
//! the fields that we read, with bytes where the `pulsar` crate's own types would refuse them.

use prost::Message;
use pulsar::proto::BaseCommand;

#[derive(Clone, Message)]
pub(super) struct Property {
    #[prost(bytes, tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub value: Vec<u8>,
}

/// The metadata of an entry.
#[derive(Clone, Message)]
pub(super) struct Metadata {
    #[prost(uint64, tag = "2")]
    pub sequence_id: u64,
    #[prost(uint64, tag = "3")]
    pub publish_time: u64,
    #[prost(message, repeated, tag = "4")]
    pub properties: Vec<Property>,
    #[prost(bytes, optional, tag = "6")]
    pub key: Option<Vec<u8>>,
    #[prost(int32, tag = "8")]
    pub compression: i32,
    #[prost(uint32, tag = "9")]
    pub uncompressed_size: u32,
    #[prost(int32, optional, tag = "11")]
    pub num_messages_in_batch: Option<i32>,
    #[prost(bytes, repeated, tag = "13")]
    pub encryption_keys: Vec<Vec<u8>>,
    #[prost(bool, tag = "17")]
    pub key_is_base64: bool,
    #[prost(bool, tag = "25")]
    pub null_value: bool,
    /// The same for all chunks of a message.
    #[prost(bytes, tag = "26")]
    pub uuid: Vec<u8>,
    #[prost(int32, tag = "27")]
    pub chunk_count: i32,
    #[prost(int32, tag = "28")]
    pub size_of_all_chunks: i32,
    #[prost(int32, tag = "29")]
    pub chunk_id: i32,
    #[prost(bool, tag = "30")]
    pub null_key: bool,
}

/// The metadata of one message in a batch.
#[derive(Clone, Message)]
pub(super) struct Single {
    #[prost(message, repeated, tag = "1")]
    pub properties: Vec<Property>,
    #[prost(bytes, optional, tag = "2")]
    pub key: Option<Vec<u8>>,
    #[prost(int32, tag = "3")]
    pub payload_size: i32,
    #[prost(bool, tag = "6")]
    pub key_is_base64: bool,
    #[prost(bool, tag = "9")]
    pub null_value: bool,
    #[prost(bool, tag = "10")]
    pub null_key: bool,
}

impl Metadata {
    /// The message metadata of an entry that is not a batch.
    pub fn single(&self) -> Single {
        let Self { properties, key, key_is_base64, null_value, null_key, .. } = self.clone();
        Single { properties, key, payload_size: 0, key_is_base64, null_value, null_key }
    }
}

pub(super) struct Frame {
    pub command: BaseCommand,
    pub payload: Option<(Metadata, Vec<u8>)>,
}

/// A part that starts with its length, and what follows it.
pub(super) fn sized(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (size, rest) = bytes.split_first_chunk()?;
    rest.split_at_checked(u32::from_be_bytes(*size) as usize)
}

impl Frame {
    /// Reads what follows a frame's own length.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        const BROKER_METADATA: &[u8] = b"\x0e\x02";
        const CHECKSUM: &[u8] = b"\x0e\x01";
        let (command, mut rest) = sized(bytes)?;
        let command = BaseCommand::decode(command).ok()?;
        if rest.is_empty() {
            return Some(Self { command, payload: None });
        }
        if let Some(after) = rest.strip_prefix(BROKER_METADATA) {
            rest = sized(after)?.1;
        }
        if let Some(after) = rest.strip_prefix(CHECKSUM) {
            rest = after.get(4..)?;
        }
        let (metadata, data) = sized(rest)?;
        Some(Self { command, payload: Some((Metadata::decode(metadata).ok()?, data.into())) })
    }
}
