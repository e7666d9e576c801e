//! What a checkpoint keeps about joined lines. It follows the file's own detail.
//!
//! First comes a byte: 1 for plain lines, and 2 for a container's. Then each of the three streams has
//! its `done`, and a byte that says whether a claim follows. A claim is its fields in order, with all
//! ones for no `open_from`. Numbers take eight bytes, little-endian.

use super::super::mark::{DETAIL_BYTES, put, take};
use super::{Joining, STREAMS, Spot};
use crate::Checkpoint;

const NOWHERE: Spot = Spot { generation: u64::MAX, offset: u64::MAX };

/// The lines of one stream in older files that are this split's to deliver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in super::super) struct Claim {
    /// The generation of the previous file. `start..end` are its bytes that hold the claimed lines.
    pub generation: u64,
    pub start: u64,
    pub end: u64,
    /// The first claimed line, which may be in a still older file.
    pub from: Spot,
    /// The first claimed line that is not delivered.
    pub open_from: Option<Spot>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in super::super) struct Kept {
    /// For each stream, the offset before which its lines are delivered, if that is past the position.
    pub done: [u64; STREAMS],
    pub claims: [Option<Claim>; STREAMS],
}

fn kind(how: &Joining) -> u8 {
    1 + u8::from(how.is_container)
}

impl Kept {
    pub fn encode(&self, how: &Joining, bytes: &mut Vec<u8>) {
        bytes.push(kind(how));
        for (done, claim) in self.done.iter().zip(&self.claims) {
            put(bytes, &[*done]);
            bytes.push(claim.is_some().into());
            if let Some(Claim { generation, start, end, from, open_from }) = *claim {
                let open = open_from.unwrap_or(NOWHERE);
                put(
                    bytes,
                    &[
                        generation,
                        start,
                        end,
                        from.generation,
                        from.offset,
                        open.generation,
                        open.offset,
                    ],
                );
            }
        }
    }

    /// `None` if the checkpoint was made with no joining, or another kind. Only its position then
    /// counts.
    pub fn of(how: &Joining, checkpoint: &Checkpoint) -> Option<Self> {
        let bytes = &mut checkpoint.detail().get(DETAIL_BYTES..)?.strip_prefix(&[kind(how)])?;
        let mut kept = Self { done: [0; STREAMS], claims: Default::default() };
        for (done, claim) in kept.done.iter_mut().zip(&mut kept.claims) {
            [*done] = take(bytes)?;
            if *bytes.split_off_first()? != 0 {
                let [generation, start, end] = take(bytes)?;
                let mut spot =
                    || take(bytes).map(|[generation, offset]| Spot { generation, offset });
                let (from, open_from) = (spot()?, Some(spot()?).filter(|from| *from != NOWHERE));
                *claim = Some(Claim { generation, start, end, from, open_from });
            }
        }
        Some(kept)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let numbers =
            |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|n| n.to_le_bytes()));
        let claim = numbers(&[256, 10, 90, 256, 40, u64::MAX, u64::MAX]);
        let stored =
            [&[2][..], &numbers(&[70]), &[0], &numbers(&[0]), &[1], &claim, &numbers(&[50]), &[0]]
                .concat();
        let from = Spot { generation: 256, offset: 40 };
        let claim = Claim { generation: 256, start: 10, end: 90, from, open_from: None };
        let (kept, mut bytes) =
            (Kept { done: [70, 0, 50], claims: [None, Some(claim), None] }, Vec::new());
        let how = Joining { is_container: true, ..Joining::default() };
        kept.encode(&how, &mut bytes);
        assert_eq!(bytes, stored);

        let with = |bytes: &[u8]| {
            Checkpoint::new(Position::Offset(0)).with_detail([&[0; DETAIL_BYTES], bytes].concat())
        };
        assert_eq!(Kept::of(&how, &with(&stored)), Some(kept));
        assert_eq!(Kept::of(&Joining::default(), &with(&stored)), None);
        assert!((0..stored.len()).all(|cut| Kept::of(&how, &with(&stored[..cut])).is_none()));
    }
}
