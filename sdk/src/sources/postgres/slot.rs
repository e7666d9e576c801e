//! Whether a slot still holds what a checkpoint needs. No I/O.
//!
//! The server starts a stream at the slot's confirmed LSN if asked for less, and says nothing.

use super::place::{ChangePlace, SnapshotCursor, Start, lsn_text};

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    /// It holds the transactions that commit here or later.
    pub confirmed: u64,
    /// The server has removed WAL that it needs.
    pub is_lost: bool,
    /// The id of the server process that is using the slot.
    pub holder: Option<u32>,
}

#[derive(Debug, PartialEq)]
pub(super) enum SlotVerdict {
    Readable,
    BeyondEnd,
    /// `earliest` is the first start that can be read.
    Expired {
        why: String,
        earliest: Start,
    },
}

/// `end` is the end of the server's log.
pub(super) fn judge(start: &Start, slot: Option<&Slot>, end: u64) -> SlotVerdict {
    let place = start.place();
    let next = ChangePlace::at(end).max(place.next_row());
    let (why, earliest) = match slot {
        _ if place.lsn > end => return SlotVerdict::BeyondEnd,
        _ if start.takes_any_slot() => return SlotVerdict::Readable,
        None => ("it was dropped".into(), Start::Slot(next)),
        Some(Slot { is_lost: true, .. }) => {
            ("the server invalidated it (see max_slot_wal_keep_size)".into(), Start::Slot(next))
        }
        Some(&Slot { confirmed, .. }) if confirmed > place.lsn => {
            let (at, wanted) = (lsn_text(confirmed), lsn_text(place.lsn));
            let why = format!(
                "it is at {at}, ahead of {wanted}: it was re-created, another reader moved it, \
                 or the checkpoint was moved back"
            );
            (why, Start::Stream(ChangePlace::at(confirmed)))
        }
        Some(_) => return SlotVerdict::Readable,
    };
    // Without the changes to the rows that it has copied, a snapshot can't go on.
    let earliest = match start {
        Start::Snapshot(..) => Start::Snapshot(earliest.place(), SnapshotCursor::START),
        _ => earliest,
    };
    SlotVerdict::Expired { why, earliest }
}

#[cfg(test)]
mod tests {
    use super::super::place::Copied;
    use super::*;

    const PLACE: ChangePlace = ChangePlace { lsn: 50, row: 3, part: 0 };

    fn slot(confirmed: u64) -> Option<Slot> {
        Some(Slot { confirmed, is_lost: false, holder: None })
    }

    fn earliest(start: &Start, slot: Option<Slot>, end: u64) -> Start {
        match judge(start, slot.as_ref(), end) {
            SlotVerdict::Expired { earliest, .. } => earliest,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_slot_at_the_checkpoint_is_no_gap_and_one_past_it_is() {
        let start = Start::Stream(PLACE);
        assert_eq!(judge(&start, slot(50).as_ref(), 50), SlotVerdict::Readable);
        assert_eq!(earliest(&start, slot(51), 90), Start::Stream(ChangePlace::at(51)));
        assert_eq!(judge(&start, slot(10).as_ref(), 49), SlotVerdict::BeyondEnd);
    }

    #[test]
    fn the_gap_of_a_dropped_slot_moves_on_even_where_the_log_has_not() {
        let earliest = earliest(&Start::Stream(PLACE), None, 50);
        assert!(earliest.place() > PLACE);
        assert_eq!(judge(&earliest, None, 50), SlotVerdict::Readable);
    }

    #[test]
    fn only_an_unfinished_snapshot_starts_again_after_a_gap() {
        let start = Start::Snapshot(PLACE, SnapshotCursor { table: 7, copied: Copied::Nothing });
        assert_eq!(
            earliest(&start, slot(60), 90),
            Start::Snapshot(ChangePlace::at(60), SnapshotCursor::START)
        );
    }
}
