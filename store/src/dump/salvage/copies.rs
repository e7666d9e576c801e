//! Choosing among old copies of a row whose current one is lost. Where unsure, prefer reading
//! records twice to skipping them.

use crate::disk::{codec, keys};
use crate::model::SplitRow;

/// A copy of a row, and the journal's pass when it was written, where its page tells.
pub(super) struct Copy {
    pub value: Vec<u8>,
    pub pass: Option<u64>,
}

/// Picks the copy to keep. `None` for application state whose copies differ and can't be ordered,
/// since a wrong value would do harm.
pub(super) fn choose(key: &[u8], mut copies: Vec<Copy>) -> Option<Copy> {
    if keys::parse_split(key).is_some() {
        return choose_split(key, copies);
    }
    if key.first() == Some(&keys::DROPPED) {
        // The count never goes back, so the highest is the latest.
        return copies.into_iter().max_by_key(|copy| codec::decode::<u64>(key, &copy.value).ok());
    }
    let is_ordered = copies.iter().all(|copy| copy.pass.is_some());
    let agree = copies.windows(2).all(|pair| pair[0].value == pair[1].value);
    copies.sort_by_key(|copy| copy.pass);
    copies.pop().filter(|_| is_ordered || agree || key.first() != Some(&keys::STATE))
}

/// Among copies with the same count of resets, takes the latest, since a split only goes forward.
/// Among different counts, takes the lowest position, which skips nothing: a copy may be from a
/// restore that was never committed, or from before a rewind.
fn choose_split(key: &[u8], copies: Vec<Copy>) -> Option<Copy> {
    let decode = |copy: Copy| Some((codec::decode::<SplitRow>(key, &copy.value).ok()?, copy));
    let mut copies = Vec::from_iter(copies.into_iter().filter_map(decode));
    copies.sort_by_key(|(row, copy)| (row.marks.resets, row.marks.updated_ms, copy.pass));
    copies.reverse();
    copies.dedup_by_key(|(row, _)| row.marks.resets);
    let is_behind =
        |older: &SplitRow, newer: &SplitRow| match (&older.checkpoint, &newer.checkpoint) {
            (Some(older), Some(newer)) => {
                older.identity == newer.identity
                    && (older.phase, &older.position) < (newer.phase, &newer.position)
            }
            _ => false,
        };
    let lowest =
        |kept: (SplitRow, Copy), older: (SplitRow, Copy)| match is_behind(&older.0, &kept.0) {
            true => older,
            false => kept,
        };
    copies.into_iter().reduce(lowest).map(|(_, copy)| copy)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position;

    #[test]
    fn of_copies_from_either_side_of_a_reset_the_lower_is_kept() {
        let key = keys::split("s", "a");
        let copy = |resets, offset| {
            let mut row = SplitRow::root(Some(Position::Offset(offset).into()));
            row.marks.resets = resets;
            Copy { value: codec::encode(&key, &row), pass: None }
        };
        for (before, after, kept) in [(10, 90, copy(0, 10)), (90, 10, copy(1, 10))] {
            let chosen = choose(&key, vec![copy(0, before), copy(1, after)]).unwrap();
            assert_eq!(chosen.value, kept.value);
        }
    }
}
