//! The bytes of every stored value: a version, the bincode of a `Wire` type, and a CRC-32 of the
//! key, the version and the bincode.
//!
//! The `Wire` types are the format. Their fields and variants may never be reordered.

use bincode::config::{Configuration, Limit, LittleEndian, Varint};
use bincode::{BorrowDecode, Encode};
use jiff::Timestamp;

pub(crate) use super::split::WireSplit;
use crate::model::{HistorySpan, Listed, RowChange};
use crate::{
    Checkpoint, Error, HistoryEntry, HistoryKind, Inherit, Next, Phase, Position, Result,
    SourceInfo, Status,
};

/// The store format that wrote a row. Formats 1 and 2 have the same fields, but this byte is the
/// only way for an older `leftoff` that reads through the control socket to detect a newer store.
const VERSION: u8 = super::FORMAT as u8;

/// Bounds what a length read from bad bytes can make the decoder allocate.
const DECODE_BYTES: usize = 64 << 20;
const CONFIG: Configuration<LittleEndian, Varint, Limit<DECODE_BYTES>> =
    bincode::config::standard().with_limit();

/// A value that has a stored form.
pub(crate) trait Stored: Sized {
    type Wire<'a>: Encode + BorrowDecode<'a, ()>;
    /// The version byte that it is written with.
    const VERSION: u8 = VERSION;

    fn to_wire(&self) -> Self::Wire<'_>;
    /// `None` if the bytes decoded, but to something that is never written.
    fn from_wire(wire: Self::Wire<'_>) -> Option<Self>;
}

pub(crate) fn encode<T: Stored>(key: &[u8], value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(48);
    bytes.push(T::VERSION);
    append(&mut bytes, value.to_wire());
    let crc = checksum(key, &bytes);
    bytes.extend_from_slice(&crc);
    bytes
}

/// Appends the key and then what [`encode`] gives, without allocating for either.
pub(crate) fn append_row<T: Stored>(out: &mut Vec<u8>, key: &[u8], value: &T) {
    let start = out.len();
    out.extend_from_slice(key);
    out.push(T::VERSION);
    append(out, value.to_wire());
    let crc = checksum(&[], &out[start..]);
    out.extend_from_slice(&crc);
}

pub(crate) fn decode<T: Stored>(key: &[u8], bytes: &[u8]) -> Result<T> {
    let damaged = |how| Error::damaged(format_args!("the row \"{}\" {how}", key.escape_ascii()));
    match bytes.split_last_chunk() {
        Some((body, crc)) if *crc == checksum(key, body) => match body {
            [1..=VERSION, wire @ ..] => whole(wire).ok_or_else(|| damaged("can't be decoded")),
            [newer, ..] if *newer > VERSION => {
                Err(Error::newer("a row of the store", (*newer).into(), VERSION.into()))
            }
            _ => Err(damaged("has no version")),
        },
        _ => Err(damaged("fails its checksum")),
    }
}

fn checksum(key: &[u8], body: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(key);
    crc.update(body);
    crc.finalize().to_le_bytes()
}

pub(crate) fn append(out: &mut Vec<u8>, wire: impl Encode) {
    bincode::encode_into_std_write(wire, out, CONFIG).expect("writing to a Vec can't fail");
}

/// Decodes one value from the front of `bytes`, and moves past it.
pub(crate) fn take<'a, T: BorrowDecode<'a, ()>>(bytes: &mut &'a [u8]) -> Option<T> {
    let (value, used) = bincode::borrow_decode_from_slice(bytes, CONFIG).ok()?;
    *bytes = bytes.get(used..)?;
    Some(value)
}

/// Decodes a value that fills `bytes`.
pub(crate) fn whole<T: Stored>(mut bytes: &[u8]) -> Option<T> {
    T::from_wire(take(&mut bytes)?).filter(|_| bytes.is_empty())
}

/// `None` for a bad value, `Some(None)` for an absent one.
pub(crate) fn optional<T: Stored>(wire: Option<T::Wire<'_>>) -> Option<Option<T>> {
    wire.map_or(Some(None), |wire| T::from_wire(wire).map(Some))
}

/// Stores each listed variant as its number.
macro_rules! numbered {
    ($type:ident: $($number:literal $variant:ident),+) => {
        impl Stored for $type {
            type Wire<'a> = u8;

            fn to_wire(&self) -> u8 {
                match self { $(Self::$variant => $number),+ }
            }

            fn from_wire(wire: u8) -> Option<Self> {
                match wire { $($number => Some(Self::$variant),)+ _ => None }
            }
        }
    };
}
pub(crate) use numbered;

numbered!(Phase: 0 Snapshot, 1 Streaming);
numbered!(Status: 0 Waiting, 1 Active, 2 Finished, 3 Deleted);
numbered!(Inherit: 0 Continue, 1 Fresh);
numbered!(Listed: 0 AsSplit, 1 AsParent, 2 No);
numbered!(HistoryKind: 0 Reset, 1 Restore, 2 Delete, 3 Skip, 4 Gap, 5 Undo, 6 Resume,
    7 PossibleGap, 8 Forget);

#[derive(Encode, BorrowDecode)]
pub(crate) enum WirePosition<'a> {
    Beginning,
    Offset(u64),
    At(&'a str),
    After(&'a str),
    Time { second: i64, nanosecond: i32 },
    Token(&'a [u8]),
}

impl Stored for Position {
    type Wire<'a> = WirePosition<'a>;

    fn to_wire(&self) -> WirePosition<'_> {
        match self {
            Self::Beginning => WirePosition::Beginning,
            Self::Offset(offset) => WirePosition::Offset(*offset),
            Self::At(sequence) => WirePosition::At(sequence.as_str()),
            Self::After(sequence) => WirePosition::After(sequence.as_str()),
            Self::Time(time) => WirePosition::Time {
                second: time.as_second(),
                nanosecond: time.subsec_nanosecond(),
            },
            Self::Token(token) => WirePosition::Token(token),
        }
    }

    fn from_wire(wire: WirePosition<'_>) -> Option<Self> {
        Some(match wire {
            WirePosition::Beginning => Self::Beginning,
            WirePosition::Offset(offset) => Self::Offset(offset),
            WirePosition::At(sequence) => Self::At(sequence.parse().ok()?),
            WirePosition::After(sequence) => Self::After(sequence.parse().ok()?),
            WirePosition::Time { second, nanosecond } => {
                Self::Time(Timestamp::new(second, nanosecond).ok()?)
            }
            WirePosition::Token(token) => Self::Token(token.to_vec()),
        })
    }
}

/// A checkpoint without its count of resets, which is stored once, in the split's row.
#[derive(Encode, BorrowDecode)]
pub(crate) struct WireCheckpoint<'a> {
    position: WirePosition<'a>,
    phase: u8,
    pub identity: &'a [u8],
    detail: &'a [u8],
}

impl Stored for Checkpoint {
    type Wire<'a> = WireCheckpoint<'a>;

    fn to_wire(&self) -> WireCheckpoint<'_> {
        WireCheckpoint {
            position: self.position.to_wire(),
            phase: self.phase.to_wire(),
            identity: self.identity(),
            detail: self.detail(),
        }
    }

    fn from_wire(wire: WireCheckpoint<'_>) -> Option<Self> {
        let checkpoint = Self::new(Position::from_wire(wire.position)?);
        let checkpoint = checkpoint.with_phase(Phase::from_wire(wire.phase)?);
        Some(checkpoint.with_identity(wire.identity).with_detail(wire.detail))
    }
}

impl Stored for Next {
    type Wire<'a> = (WireCheckpoint<'a>, bool);

    fn to_wire(&self) -> Self::Wire<'_> {
        (self.checkpoint.to_wire(), self.keeps_phase)
    }

    fn from_wire((checkpoint, keeps_phase): Self::Wire<'_>) -> Option<Self> {
        Some(Self { checkpoint: Checkpoint::from_wire(checkpoint)?, keeps_phase })
    }
}

impl Stored for SourceInfo {
    type Wire<'a> = (&'a str, Option<&'a str>, bool, u8);

    fn to_wire(&self) -> Self::Wire<'_> {
        let flags = u8::from(self.lists) | u8::from(self.cannot_seek) << 1;
        (&self.name, self.url.as_deref(), self.started, flags)
    }

    fn from_wire((name, url, started, flags): Self::Wire<'_>) -> Option<Self> {
        let (lists, cannot_seek) = (flags & 1 != 0, flags & 2 != 0);
        (flags < 4).then(|| Self {
            name: name.into(),
            url: url.map(Into::into),
            started,
            lists,
            cannot_seek,
        })
    }
}

impl Stored for HistoryEntry {
    type Wire<'a> = (u64, i64, &'a str, u8, &'a str, &'a str, u64);

    fn to_wire(&self) -> Self::Wire<'_> {
        let kind = self.kind.to_wire();
        (self.id, self.time_ms, &self.source, kind, &self.who, &self.reason, self.changes)
    }

    fn from_wire(
        (id, time_ms, source, kind, who, reason, changes): Self::Wire<'_>,
    ) -> Option<Self> {
        let (source, who, reason) = (source.into(), who.into(), reason.into());
        Some(Self {
            id,
            time_ms,
            source,
            kind: HistoryKind::from_wire(kind)?,
            who,
            reason,
            changes,
        })
    }
}

#[derive(Encode, BorrowDecode)]
#[expect(clippy::large_enum_variant, reason = "nearly every change is a split")]
pub(crate) enum WireChange<'a> {
    Split { id: &'a str, before: Option<WireSplit<'a>>, after: Option<WireSplit<'a>> },
    State { key: &'a [u8], before: Option<&'a [u8]> },
    Source { before: (&'a str, Option<&'a str>, bool, u8) },
}

impl Stored for RowChange {
    type Wire<'a> = WireChange<'a>;

    fn to_wire(&self) -> WireChange<'_> {
        match self {
            Self::Split { id, before, after } => WireChange::Split {
                id,
                before: before.as_ref().map(Stored::to_wire),
                after: after.as_ref().map(Stored::to_wire),
            },
            Self::State { key, before } => WireChange::State { key, before: before.as_deref() },
            Self::Source { before } => WireChange::Source { before: before.to_wire() },
        }
    }

    fn from_wire(wire: WireChange<'_>) -> Option<Self> {
        Some(match wire {
            WireChange::Split { id, before, after } => {
                Self::Split { id: id.into(), before: optional(before)?, after: optional(after)? }
            }
            WireChange::State { key, before } => {
                Self::State { key: key.into(), before: before.map(Into::into) }
            }
            WireChange::Source { before } => {
                Self::Source { before: SourceInfo::from_wire(before)? }
            }
        })
    }
}

impl Stored for HistorySpan {
    type Wire<'a> = (u64, u64, u64);

    fn to_wire(&self) -> Self::Wire<'_> {
        (self.first, self.next, self.changes)
    }

    fn from_wire((first, next, changes): Self::Wire<'_>) -> Option<Self> {
        Some(Self { first, next, changes })
    }
}

/// The row that ties `state.redb` to the journal: the store's id, and which frames to replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Meta {
    pub format: u32,
    pub id: [u8; 16],
    /// The journal pass that follows this fold. Each fold starts a new pass at the journal's start.
    pub pass: u64,
    pub salt: u64,
    /// The number of the last frame in this fold.
    pub sequence: u64,
}

impl Stored for Meta {
    type Wire<'a> = (u32, [u8; 16], u64, u64, u64);
    /// Every release must be able to read the store's format from this row, or its salvage would
    /// take a newer store for a damaged one.
    const VERSION: u8 = 1;

    fn to_wire(&self) -> Self::Wire<'_> {
        (self.format, self.id, self.pass, self.salt, self.sequence)
    }

    fn from_wire((format, id, pass, salt, sequence): Self::Wire<'_>) -> Option<Self> {
        Some(Self { format, id, pass, salt, sequence })
    }
}

/// Application state.
impl Stored for Vec<u8> {
    type Wire<'a> = &'a [u8];

    fn to_wire(&self) -> &[u8] {
        self
    }

    fn from_wire(wire: &[u8]) -> Option<Self> {
        Some(wire.to_vec())
    }
}

/// A heartbeat, in milliseconds since 1970.
impl Stored for i64 {
    type Wire<'a> = i64;

    fn to_wire(&self) -> i64 {
        *self
    }

    fn from_wire(wire: i64) -> Option<Self> {
        Some(wire)
    }
}

/// A count, or the id of a history entry.
impl Stored for u64 {
    type Wire<'a> = u64;

    fn to_wire(&self) -> u64 {
        *self
    }

    fn from_wire(wire: u64) -> Option<Self> {
        Some(wire)
    }
}

/// A row of an index, which has a key and no value.
impl Stored for () {
    type Wire<'a> = ();

    fn to_wire(&self) {}

    fn from_wire((): ()) -> Option<Self> {
        Some(())
    }
}
