//! The bytes of a spool. No I/O.
//!
//! A segment is a run of frames, and a frame has some records of one split. Numbers of fixed width
//! are little-endian. Others take seven bits a byte, lowest first, and bytes follow their count.
//!
//! | bytes | header |
//! |---|---|
//! | 4 | `LOS1`, whose digit is the version |
//! | 4 | the count of records |
//! | 8 | the number of the first |
//! | 8 | since when that has waited, in milliseconds since 1970 |
//! | 4 | the length of the body |
//! | 8 | the body's checksum |
//! | 4 | the checksum of the above, cut to 32 bits |
//!
//! Checksums are XXH3, seeded with the spool's id. So no frame of another spool passes for one of
//! ours, not even inside a record.
//!
//! The body has the split's name, the records, a zero, and the checkpoint after them. A record is a
//! byte of flags, its two positions, and those fields that the flags name, in their order.

use xxhash_rust::xxh3::xxh3_64_with_seed as checksum;

use crate::record::{Chunk, Relayed};
use crate::{Checkpoint, Phase, Position, Record};

pub(super) const VERSION: u32 = 1;
pub(super) const MAGIC: [u8; 4] = *b"LOS1";
pub(super) const HEADER_BYTES: usize = 40;

const OFFSETS: u8 = 1;
const OTHER_POSITIONS: u8 = 2;
/// The record has a new checkpoint detail, which holds for it and the records after it.
const DETAIL: u8 = 4;
const VALUE: u8 = 8;
const KEY: u8 = 16;
const TIME: u8 = 32;
const HEADERS: u8 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Header {
    pub count: u32,
    pub first: u64,
    pub since_ms: i64,
    body_bytes: u32,
    body_checksum: u64,
}

impl Header {
    /// The header that `bytes` start with, if it is whole and of the spool `id`.
    pub fn decode(bytes: &[u8], id: u64) -> Option<Self> {
        let (covered, sum) = bytes.get(..HEADER_BYTES)?.split_last_chunk()?;
        let mut rest = Bytes(covered.strip_prefix(&MAGIC)?);
        let header = Self {
            count: u32::from_le_bytes(rest.fixed()?),
            first: u64::from_le_bytes(rest.fixed()?),
            since_ms: i64::from_le_bytes(rest.fixed()?),
            body_bytes: u32::from_le_bytes(rest.fixed()?),
            body_checksum: u64::from_le_bytes(rest.fixed()?),
        };
        (checksum(covered, id) as u32 == u32::from_le_bytes(*sum)).then_some(header)
    }

    fn encode(&self, id: u64) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(self.count.to_le_bytes());
        bytes.extend(self.first.to_le_bytes());
        bytes.extend(self.since_ms.to_le_bytes());
        bytes.extend(self.body_bytes.to_le_bytes());
        bytes.extend(self.body_checksum.to_le_bytes());
        bytes.extend((checksum(&bytes, id) as u32).to_le_bytes());
        bytes
    }

    /// The number after its last record.
    pub fn until(&self) -> u64 {
        self.first.saturating_add(self.count.into())
    }

    pub fn body_bytes(&self) -> u64 {
        self.body_bytes.into()
    }

    /// The frame's records from the number `from` on, or `None` if the body is damaged.
    pub fn records(&self, body: &[u8], id: u64, from: u64) -> Option<Chunk> {
        (checksum(body, id) == self.body_checksum).then(|| decode_body(self, body, from))?
    }
}

/// A frame that is being appended to a buffer.
pub(super) struct Frame<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
    count: u32,
    detail: &'a [u8],
}

impl<'a> Frame<'a> {
    pub fn begin(out: &'a mut Vec<u8>, split: &str) -> Self {
        let start = out.len();
        out.resize(start + HEADER_BYTES, 0);
        put_bytes(out, split.as_bytes());
        Self { out, start, count: 0, detail: &[] }
    }

    pub fn len_bytes(&self) -> usize {
        self.out.len() - self.start
    }

    #[inline]
    pub fn push(&mut self, record: Record<'a>) {
        let (flags_at, out) = (self.out.len(), &mut *self.out);
        out.push(0);
        let mut flags = match (record.position(), record.next_position()) {
            (Position::Offset(at), Position::Offset(next)) => {
                put_number(out, at);
                put_number(out, next.wrapping_sub(at));
                OFFSETS
            }
            (at, next) => {
                [at, next].iter().for_each(|at| put_bytes(out, at.to_string().as_bytes()));
                OTHER_POSITIONS
            }
        };
        let detail = record.detail();
        let is_new = !std::ptr::eq(detail, self.detail) && detail != self.detail;
        self.detail = detail;
        let fields =
            [(DETAIL, is_new.then_some(detail)), (VALUE, record.value()), (KEY, record.key())];
        for (flag, bytes) in fields {
            if let Some(bytes) = bytes {
                flags |= flag;
                put_bytes(out, bytes);
            }
        }
        if let Some(time) = record.timestamp() {
            flags |= TIME;
            out.extend(time.as_millisecond().to_le_bytes());
        }
        if record.headers().len() > 0 {
            flags |= HEADERS;
            put_number(out, record.headers().len() as u64);
            for (name, value) in record.headers() {
                put_bytes(out, name.as_bytes());
                out.push(value.is_some().into());
                value.into_iter().for_each(|value| put_bytes(out, value));
            }
        }
        out[flags_at] = flags;
        self.count += 1;
    }

    /// `end` is the split's checkpoint after the last record.
    pub fn finish(self, id: u64, first: u64, since_ms: i64, end: &Checkpoint) {
        let Self { out, start, count, .. } = self;
        out.push(0);
        put_bytes(out, end.position().to_string().as_bytes());
        out.push((end.phase() == Phase::Snapshot).into());
        put_number(out, end.resets());
        put_bytes(out, end.identity());
        put_bytes(out, end.detail());
        let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
        let (body_bytes, body_checksum) = (body.len() as u32, checksum(body, id));
        header.copy_from_slice(
            &Header { count, first, since_ms, body_bytes, body_checksum }.encode(id),
        );
    }
}

fn decode_body(header: &Header, body: &[u8], from: u64) -> Option<Chunk> {
    // No record takes under three bytes.
    let mut chunk = Chunk::with_capacity((header.count as usize).min(body.len() / 3), body.len());
    let (mut rest, mut passed) = (Bytes(body), Chunk::new());
    let split = rest.text()?.into();
    for number in header.first..header.until() {
        let [flags] = rest.fixed()?;
        let (at, next) = match flags & (OFFSETS | OTHER_POSITIONS) {
            OFFSETS => {
                let at = rest.number()?;
                (Position::Offset(at), Position::Offset(at.wrapping_add(rest.number()?)))
            }
            OTHER_POSITIONS => (rest.text()?.parse().ok()?, rest.text()?.parse().ok()?),
            _ => return None,
        };
        if flags & DETAIL != 0 {
            chunk.detail(rest.bytes()?);
        }
        let value = if flags & VALUE != 0 { Some(rest.bytes()?) } else { None };
        let mut pushed = if number < from { &mut passed } else { &mut chunk }.push(at, next, value);
        if flags & KEY != 0 {
            pushed = pushed.key(rest.bytes()?);
        }
        if flags & TIME != 0 {
            pushed = pushed.timestamp_ms(i64::from_le_bytes(rest.fixed()?));
        }
        for _ in 0..if flags & HEADERS != 0 { rest.number()? } else { 0 } {
            let (name, has_value) = (rest.text()?, rest.fixed()? != [0]);
            pushed = pushed.header(name, if has_value { Some(rest.bytes()?) } else { None });
        }
    }
    rest.fixed().filter(|end| *end == [0])?;
    let end = Checkpoint::new(rest.text()?.parse().ok()?)
        .with_phase(if rest.fixed()? == [0] { Phase::Streaming } else { Phase::Snapshot })
        .with_resets(rest.number()?)
        .with_identity(rest.bytes()?)
        .with_detail(rest.bytes()?);
    chunk.relay(Relayed { split, first: header.first.max(from), end });
    (rest.0.is_empty() && !chunk.is_empty()).then_some(chunk)
}

#[inline]
fn put_number(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

/// What is left to decode.
struct Bytes<'a>(&'a [u8]);

impl<'a> Bytes<'a> {
    #[inline]
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    #[inline]
    fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let count = self.number()?.try_into().ok()?;
        self.0.split_off(..count)
    }

    fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }
}

/// Takes `input` for a count, a number of records to pass over, and a body whose checksum is right.
/// What decodes must come back the same from a frame that is made of it.
#[cfg(any(test, feature = "fuzzing"))]
pub fn fuzz(input: &[u8]) -> bool {
    let _ = Header::decode(input, 0);
    let [count, from, body @ ..] = input else { return false };
    let (count, from) = (u32::from(*count), u64::from(*from));
    let header = Header { count, first: 0, since_ms: 0, body_bytes: 0, body_checksum: 0 };
    let Some(chunk) = decode_body(&header, body, from) else { return false };
    let encode = |chunk: &Chunk| {
        let (relayed, mut bytes) = (chunk.relayed().expect("it is from a frame"), Vec::new());
        let mut frame = Frame::begin(&mut bytes, &relayed.split);
        chunk.iter().for_each(|record| frame.push(record));
        frame.finish(7, from, 0, &relayed.end);
        bytes
    };
    let bytes = encode(&chunk);
    let header = Header::decode(&bytes, 7).expect("its header is whole");
    let again = header.records(&bytes[HEADER_BYTES..], 7, from).expect("its body is whole");
    assert_eq!(bytes, encode(&again));
    true
}
