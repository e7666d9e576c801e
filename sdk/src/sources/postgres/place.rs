//! What a checkpoint means. No I/O.
//!
//! In the snapshot phase a checkpoint is a place and a cursor, and says: the consumer has exactly
//! the rows up to the cursor, as they were at that place. Copying moves the cursor, and changes
//! move the place. So a snapshot that was cut short goes on with a newer view of the database, once
//! the changes to the rows that it had copied have brought the place up to that view.

use serde::{Deserialize, Serialize};

use super::event::Origin;
use crate::{Checkpoint, Error, Phase, Position, Result, Sequence, limits};

const ANY_SLOT: &[u8] = b"any slot";

/// A change, by its commit's LSN and its number in that transaction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ChangePlace {
    pub lsn: u64,
    pub row: u64,
    /// Counts the events of a change that has several.
    pub part: u64,
}

impl ChangePlace {
    /// Before every transaction that commits at `lsn` or later.
    pub fn at(lsn: u64) -> Self {
        Self { lsn, row: 0, part: 0 }
    }

    pub fn next_row(self) -> Self {
        Self { row: self.row.saturating_add(1), part: 0, ..self }
    }

    pub fn position(self) -> Position {
        let part = Some(self.part).filter(|part| *part > 0);
        Position::At(Sequence::new(self.lsn, [self.row].into_iter().chain(part)))
    }

    fn of(position: &Position) -> Option<Self> {
        let Position::At(sequence) = position else { return None };
        match sequence.parts().map(|part| part.parse().ok()).collect::<Option<Vec<_>>>()?[..] {
            [lsn] => Some(Self::at(lsn)),
            [lsn, row] => Some(Self { lsn, row, part: 0 }),
            [lsn, row, part] => Some(Self { lsn, row, part }),
            _ => None,
        }
    }
}

/// An LSN as the server writes it.
pub(super) fn lsn_text(lsn: u64) -> String {
    format!("{:X}/{:X}", lsn >> 32, lsn as u32)
}

pub(super) fn parse_lsn(text: &str) -> Option<u64> {
    let half = |text| u32::from_str_radix(text, 16).ok().map(u64::from);
    text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?))
}

/// How far a snapshot has got. Tables are copied in the order of their ids.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SnapshotCursor {
    /// The table being copied. Those with lower ids are copied in full.
    pub table: u32,
    pub copied: Copied,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Copied {
    Nothing,
    /// The rows up to and including `key`, in the sort order that `order` describes.
    UpTo {
        order: String,
        key: Vec<String>,
    },
    /// Some rows were copied, but no key says which, so the table has to start again.
    Unknown,
}

impl SnapshotCursor {
    pub const START: Self = Self { table: 0, copied: Copied::Nothing };
}

/// Facts that the server's log must match for a checkpoint to belong to it. A server that is put
/// back to an earlier state writes other transactions at the same LSNs, and its slot then only
/// looks behind.
///
/// From `after` up to the checkpoint, `last` is the only transaction that commits a published
/// change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Proof {
    pub timeline: u32,
    pub after: u64,
    /// The id and the time of the transaction that commits at `after`.
    pub last: Option<(u32, i64)>,
    /// Whether the checkpoint has moved on since the transaction `last`, whose time then says
    /// nothing of the lag.
    pub is_idle: bool,
    /// The server's start time, if a reset skipped the log from the slot to `after`, so that no
    /// transaction can be checked. The log is trusted to be the same until the server restarts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trusts_run: Option<i64>,
}

impl Proof {
    /// For a place before which nothing is known.
    pub fn from(place: ChangePlace, timeline: u32) -> Self {
        Self { timeline, after: place.lsn, last: None, is_idle: true, trusts_run: None }
    }

    /// Whether the server has restarted since a reset while its slot is still behind, so that it
    /// may have been put back unnoticed. `confirmed` is the slot's LSN, and `started` the server's
    /// start time.
    pub fn is_in_doubt(&self, confirmed: Option<u64>, started: i64) -> bool {
        self.trusts_run.is_some_and(|run| run != started) && confirmed < Some(self.after)
    }

    pub fn in_transaction(commit_lsn: u64, origin: &Origin, timeline: u32) -> Self {
        let last = origin.xid.map(|xid| (xid, origin.time_ms));
        Self { timeline, after: commit_lsn, last, is_idle: false, trusts_run: None }
    }

    pub fn of(checkpoint: &Checkpoint) -> Option<Self> {
        serde_json::from_slice::<Detail>(checkpoint.detail()).ok()?.proof
    }
}

#[derive(Serialize, Deserialize)]
struct Detail {
    #[serde(flatten)]
    cursor: Option<SnapshotCursor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proof: Option<Proof>,
}

impl Detail {
    fn encode(self) -> Vec<u8> {
        let bytes = serde_json::to_vec(&self).unwrap_or_default();
        match self.cursor {
            None if self.proof.is_none() => Vec::new(),
            Some(SnapshotCursor { table, .. }) if bytes.len() > limits::OPAQUE_BYTES => {
                Self { cursor: Some(SnapshotCursor { table, copied: Copied::Unknown }), ..self }
                    .encode()
            }
            _ => bytes,
        }
    }
}

/// Where reading goes on.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Start {
    Snapshot(ChangePlace, SnapshotCursor),
    /// A copy of tables that joined the publication later. It is in the streaming phase, as a
    /// checkpoint's phase can't go back to the snapshot.
    Copy(ChangePlace, SnapshotCursor),
    Stream(ChangePlace),
    /// Here or where the slot starts, whichever is later. The slot is made if there is none.
    Slot(ChangePlace),
}

impl Start {
    pub fn of(checkpoint: &Checkpoint) -> Result<Self> {
        let bad = || {
            Error::invalid(format!("{checkpoint} is not a checkpoint of a Postgres slot"))
                .with_hint("reset it to at:COMMIT_LSN.ROW, to the earliest or to the latest")
        };
        let is_beginning = *checkpoint.position() == Position::Beginning;
        let place =
            is_beginning.then(ChangePlace::default).or(ChangePlace::of(checkpoint.position()));
        let place = place.ok_or_else(bad)?;
        let cursor =
            serde_json::from_slice::<Detail>(checkpoint.detail()).ok().and_then(|it| it.cursor);
        Ok(match (checkpoint.phase(), checkpoint.detail(), cursor) {
            (Phase::Snapshot, b"", _) => Self::Snapshot(place, SnapshotCursor::START),
            (Phase::Snapshot, _, cursor) => Self::Snapshot(place, cursor.ok_or_else(bad)?),
            (_, detail, _) if is_beginning || detail == ANY_SLOT => Self::Slot(place),
            (.., Some(cursor)) => Self::Copy(place, cursor),
            _ => Self::Stream(place),
        })
    }

    pub fn place(&self) -> ChangePlace {
        let (Self::Snapshot(place, _)
        | Self::Copy(place, _)
        | Self::Stream(place)
        | Self::Slot(place)) = self;
        *place
    }

    pub fn phase(&self) -> Phase {
        if let Self::Snapshot(..) = self { Phase::Snapshot } else { Phase::Streaming }
    }

    pub fn cursor(&self) -> Option<&SnapshotCursor> {
        if let Self::Snapshot(_, at) | Self::Copy(_, at) = self { Some(at) } else { None }
    }

    /// Whether reading can start with a new slot, as it needs no change that an old slot has kept.
    pub fn takes_any_slot(&self) -> bool {
        matches!(self, Self::Slot(_))
            || matches!(self, Self::Snapshot(_, at) if *at == SnapshotCursor::START)
    }

    /// The checkpoint for this start, with no proof. It has no identity, so a commit keeps the
    /// stored one.
    pub fn checkpoint(&self) -> Checkpoint {
        self.proven(None)
    }

    pub fn proven(&self, proof: impl Into<Option<Proof>>) -> Checkpoint {
        let checkpoint = Checkpoint::new(self.place().position()).with_phase(self.phase());
        match self {
            Self::Slot(_) => checkpoint.with_detail(ANY_SLOT),
            _ => checkpoint.with_detail(
                Detail { cursor: self.cursor().cloned(), proof: proof.into() }.encode(),
            ),
        }
    }
}

/// Before the snapshot.
pub(super) fn beginning(identity: &[u8]) -> Checkpoint {
    Checkpoint::new(Position::Beginning).with_phase(Phase::Snapshot).with_identity(identity)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up_to(key: String) -> SnapshotCursor {
        SnapshotCursor { table: 9, copied: Copied::UpTo { order: "id".into(), key: vec![key] } }
    }

    #[test]
    fn a_start_survives_its_checkpoint() {
        let place = ChangePlace { lsn: u64::MAX, row: 2, part: 1 };
        let snapshot = Start::Snapshot(place, up_to("\"é".into()));
        for start in [
            snapshot,
            Start::Copy(place, SnapshotCursor::START),
            Start::Stream(place),
            Start::Slot(ChangePlace::at(3)),
        ] {
            assert_eq!(Start::of(&start.checkpoint()).unwrap(), start);
        }
        assert!(Start::of(&beginning(b"x")).unwrap().takes_any_slot());
        assert!(Start::of(&Position::Offset(1).into()).is_err());
    }

    #[test]
    fn positions_have_the_order_of_places() {
        let places = [(9, 0, 0), (9, 0, 1), (9, 1, 0), (9, 10, 0), (10, 0, 0)];
        assert!(
            places.map(|(lsn, row, part)| ChangePlace { lsn, row, part }.position()).is_sorted()
        );
        assert_eq!(parse_lsn(&lsn_text(0x1_0000_00AB)), Some(0x1_0000_00AB));
    }

    #[test]
    fn a_key_too_long_to_store_makes_its_table_start_again() {
        let stored = Start::Snapshot(ChangePlace::at(1), up_to("k".repeat(limits::OPAQUE_BYTES)))
            .checkpoint();
        assert_eq!(Start::of(&stored).unwrap().cursor().unwrap().copied, Copied::Unknown);
    }

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stored = br#"{"table":9,"copied":{"up_to":{"order":"id","key":["7"]}}}"#;
        let detail =
            |cursor| Start::Snapshot(ChangePlace::at(1), cursor).checkpoint().detail().to_vec();
        assert_eq!(detail(up_to("7".into())), stored);
        assert_eq!(detail(SnapshotCursor::START), br#"{"table":0,"copied":"nothing"}"#);
        let proof =
            Proof { timeline: 1, after: 2, last: Some((3, 4)), is_idle: false, trusts_run: None };
        let stored = Start::Stream(ChangePlace::at(3)).proven(proof);
        assert_eq!(
            stored.detail(),
            br#"{"proof":{"timeline":1,"after":2,"last":[3,4],"is_idle":false}}"#
        );
        assert_eq!(
            (Start::of(&stored).unwrap(), Proof::of(&stored)),
            (Start::Stream(ChangePlace::at(3)), Some(proof))
        );
        let stored = Start::Slot(ChangePlace::at(3)).checkpoint();
        assert_eq!(
            (&*stored.position().to_string(), stored.detail()),
            ("at:3.0", &b"any slot"[..])
        );
    }
}
