//! Bringing the rows of an older store to the current format.

use crate::disk::{RowsMut, keys};
use crate::model::{Author, HistorySpan};
use crate::{HistoryEntry, HistoryKind, Result};

/// Upgrades the rows. The caller must record the new format in the same commit.
pub(crate) fn upgrade(tables: &mut dyn RowsMut, from_format: u32) -> Result<()> {
    if from_format > 1 {
        return Ok(());
    }
    // Rewrite each source's row with the current version byte, so that an older `leftoff` that
    // reads through the control socket refuses the store.
    for info in tables.rows().sources().collect::<Result<Vec<_>>>()? {
        tables.put(keys::source(&info.name), &info)?;
    }
    queue_history(tables)
}

fn queue_history(tables: &mut dyn RowsMut) -> Result<()> {
    let Some(ids) = tables.rows().read::<HistorySpan>(keys::FORMAT_1_SPAN)? else { return Ok(()) };
    for entry in tables.rows().history().collect::<Result<Vec<_>>>()? {
        let author = author_in_format_1(&entry);
        let span = tables.enqueue(&entry, author)?;
        tables.put(keys::history_span(author), &span)?;
    }
    tables.put(keys::NEXT_HISTORY_ID.to_vec(), &ids.next)?;
    tables.set(keys::FORMAT_1_SPAN.to_vec(), None)
}

/// Format 1 did not say who deleted a split, but its consumers always gave the same reason.
fn author_in_format_1(entry: &HistoryEntry) -> Author {
    use HistoryKind::*;
    match entry.kind {
        Delete if entry.reason == "gone from the source" => Author::Consumer,
        Reset | Restore | Delete | Undo | Forget => Author::Operator,
        Skip | Gap | PossibleGap | Resume => Author::Consumer,
    }
}
