//! A frame's payload: the time, then the changes of one group commit, in order.
//!
//! Each key gives how many bytes it shares with the one before, and then the rest. A source's
//! splits mostly share a long prefix, so an advance takes about a dozen bytes.

use bincode::{BorrowDecode, Encode};

use super::codec::{self, Stored, WireCheckpoint};
use crate::{Checkpoint, Error, Result};

#[derive(Encode, BorrowDecode)]
enum WireStep<'a> {
    /// An empty identity keeps the stored one.
    Advance(WireCheckpoint<'a>),
    Put(&'a [u8]),
    Remove,
}

/// One change in a frame.
#[derive(Debug, PartialEq)]
pub(crate) enum RowUpdate<'a> {
    Advance(Checkpoint),
    Set(Option<&'a [u8]>),
}

/// A payload being built.
#[derive(Debug, Default)]
pub(crate) struct Payload {
    bytes: Vec<u8>,
    last_key: Vec<u8>,
    header_bytes: usize,
    room_bytes: usize,
}

impl Payload {
    /// Starts anew. Past `room_bytes` the changes go into a fold, so they are no longer encoded.
    pub fn begin(&mut self, now_ms: i64, room_bytes: usize) {
        self.bytes.clear();
        self.last_key.clear();
        codec::append(&mut self.bytes, now_ms);
        (self.header_bytes, self.room_bytes) = (self.bytes.len(), room_bytes);
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.len() == self.header_bytes
    }

    /// The payload, or `None` if it is larger than the room left in the journal.
    pub fn fitting(&self) -> Option<&[u8]> {
        Some(self.bytes.as_slice()).filter(|bytes| bytes.len() <= self.room_bytes)
    }

    pub fn mark(&self) -> usize {
        self.bytes.len()
    }

    pub fn cut_to(&mut self, mark: usize) {
        self.bytes.truncate(mark);
        self.last_key.clear();
    }

    pub fn advance(&mut self, key: &[u8], next: &Checkpoint, same_identity: bool) {
        let mut wire = next.to_wire();
        if same_identity {
            wire.identity = &[];
        }
        self.push(key, WireStep::Advance(wire));
    }

    pub fn set(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.push(key, value.map_or(WireStep::Remove, WireStep::Put));
    }

    fn push(&mut self, key: &[u8], step: WireStep<'_>) {
        if self.fitting().is_none() && !self.is_empty() {
            return;
        }
        let shared = key.iter().zip(&self.last_key).take_while(|(a, b)| a == b).count();
        codec::append(&mut self.bytes, (shared, &key[shared..], step));
        self.last_key.truncate(shared);
        self.last_key.extend_from_slice(&key[shared..]);
    }
}

fn undecodable() -> Error {
    Error::damaged("a frame of the journal can't be decoded")
}

impl<'a> RowUpdate<'a> {
    /// Decodes the bytes of one step, as [`changes`] gives them.
    pub fn decode(mut bytes: &'a [u8]) -> Result<Self> {
        Ok(match codec::take(&mut bytes).ok_or_else(undecodable)? {
            WireStep::Advance(to) => {
                Self::Advance(Checkpoint::from_wire(to).ok_or_else(undecodable)?)
            }
            WireStep::Put(value) => Self::Set(Some(value)),
            WireStep::Remove => Self::Set(None),
        })
    }
}

/// Calls `apply` with the frame's time, and each key and the bytes of its [`RowUpdate`].
pub(crate) fn changes<'a>(
    mut payload: &'a [u8],
    mut apply: impl FnMut(i64, &[u8], &'a [u8]) -> Result<()>,
) -> Result<()> {
    let time_ms = codec::take(&mut payload).ok_or_else(undecodable)?;
    let mut key = Vec::new();
    while !payload.is_empty() {
        let (shared, rest): (usize, &[u8]) =
            codec::take(&mut payload).filter(|(n, _)| *n <= key.len()).ok_or_else(undecodable)?;
        key.truncate(shared);
        key.extend_from_slice(rest);
        let step = payload;
        let _: WireStep<'_> = codec::take(&mut payload).ok_or_else(undecodable)?;
        apply(time_ms, &key, &step[..step.len() - payload.len()])?;
    }
    Ok(())
}

/// Calls `apply` with the frame's time and each key and change.
pub(crate) fn replay(
    payload: &[u8],
    mut apply: impl FnMut(i64, &[u8], RowUpdate<'_>) -> Result<()>,
) -> Result<()> {
    changes(payload, |time_ms, key, step| apply(time_ms, key, RowUpdate::decode(step)?))
}
