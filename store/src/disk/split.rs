//! The bytes of a split's row. As in [`codec`](super::codec), nothing here may be reordered.

use bincode::de::BorrowDecoder;
use bincode::enc::Encoder;
use bincode::error::{DecodeError, EncodeError};
use bincode::{BorrowDecode, Encode};

use super::codec::{Stored, WireCheckpoint, WirePosition, optional};
use crate::model::{Listed, Marks, SplitRow};
use crate::{AckedRange, Checkpoint, Inherit, Position, Status};

/// The flag which says that acked ranges follow. A split with none spends no byte on them.
const HAS_ACKED: u8 = 16;

pub(crate) struct WireSplit<'a> {
    fields: WireFields<'a>,
    acked: Vec<WireRange<'a>>,
}

#[derive(Encode, BorrowDecode)]
struct WireFields<'a> {
    status: u8,
    checkpoint: Option<WireCheckpoint<'a>>,
    parents: Vec<&'a str>,
    inherit: u8,
    resets: u64,
    updated_ms: i64,
    /// From the lowest bit: settled, pinned, read, had children, has acked ranges.
    flags: u8,
    listed: u8,
}

type WireRange<'a> = (WirePosition<'a>, WirePosition<'a>, u64, u64);

impl Encode for WireSplit<'_> {
    fn encode<E: Encoder>(&self, encoder: &mut E) -> Result<(), EncodeError> {
        self.fields.encode(encoder)?;
        if self.fields.flags & HAS_ACKED == 0 { Ok(()) } else { self.acked.encode(encoder) }
    }
}

impl<'de: 'a, 'a, C> BorrowDecode<'de, C> for WireSplit<'a> {
    fn borrow_decode<D: BorrowDecoder<'de, Context = C>>(
        from: &mut D,
    ) -> Result<Self, DecodeError> {
        let fields = WireFields::borrow_decode(from)?;
        let has_acked = fields.flags & HAS_ACKED != 0;
        Ok(Self { fields, acked: if has_acked { Vec::borrow_decode(from)? } else { Vec::new() } })
    }
}

impl Stored for AckedRange {
    type Wire<'a> = WireRange<'a>;

    fn to_wire(&self) -> WireRange<'_> {
        (self.first().to_wire(), self.next().to_wire(), self.records(), self.hash())
    }

    fn from_wire((first, next, records, hash): WireRange<'_>) -> Option<Self> {
        Some(Self::new(Position::from_wire(first)?, Position::from_wire(next)?, records, hash))
    }
}

impl Stored for SplitRow {
    type Wire<'a> = WireSplit<'a>;

    fn to_wire(&self) -> WireSplit<'_> {
        let Marks { resets, updated_ms, settled, pinned, read, had_children, listed } = self.marks;
        let flags = [!self.acked.is_empty(), had_children, read, pinned, settled];
        let fields = WireFields {
            status: self.status.to_wire(),
            checkpoint: self.checkpoint.as_ref().map(Stored::to_wire),
            parents: self.parents.iter().map(|parent| parent.as_str()).collect(),
            inherit: self.inherit.to_wire(),
            resets,
            updated_ms,
            flags: flags.into_iter().fold(0, |bits, flag| bits << 1 | u8::from(flag)),
            listed: listed.to_wire(),
        };
        WireSplit { fields, acked: self.acked.as_slice().iter().map(Stored::to_wire).collect() }
    }

    fn from_wire(WireSplit { fields: wire, acked }: WireSplit<'_>) -> Option<Self> {
        let WireFields { resets, updated_ms, .. } = wire;
        let [settled, pinned, read, had_children] = [1, 2, 4, 8].map(|bit| wire.flags & bit != 0);
        let listed = Listed::from_wire(wire.listed)?;
        Some(Self {
            status: Status::from_wire(wire.status)?,
            checkpoint: optional::<Checkpoint>(wire.checkpoint)?.map(|c| c.with_resets(resets)),
            acked: acked.into_iter().map(AckedRange::from_wire).collect::<Option<Vec<_>>>()?.into(),
            parents: wire.parents.into_iter().map(Into::into).collect(),
            inherit: Inherit::from_wire(wire.inherit)?,
            marks: Marks { resets, updated_ms, settled, pinned, read, had_children, listed },
        })
    }
}
