//! Writing the history, and keeping it within its bounds.
//!
//! Ids count up over all entries. Each [`Author`] has a queue of its entries' ids, so its oldest
//! entry is found with one read, however many entries the other author has made.

use std::sync::LazyLock;

use crate::disk::{RowsMut, keys};
use crate::model::{Author, HistorySpan, RowChange, SplitRow};
use crate::tables::SplitChanges;
use crate::{HistoryEntry, HistoryKind, Result, SourceInfo, limits};

/// The start of a history entry.
pub(crate) struct Note<'a> {
    pub source: &'a str,
    pub kind: HistoryKind,
    pub who: &'a str,
    pub reason: &'a str,
    pub now_ms: i64,
}

impl dyn RowsMut + '_ {
    /// Starts a history entry. It must be ended before another is begun.
    pub fn begin_entry(&mut self, note: &Note<'_>) -> Result<HistoryEntry> {
        limits::check("a reason", note.reason.len(), limits::TEXT_BYTES)?;
        limits::check("the name of who made a change", note.who.len(), limits::TEXT_BYTES)?;
        Ok(HistoryEntry {
            id: self.rows().read(keys::NEXT_HISTORY_ID)?.unwrap_or(1),
            time_ms: note.now_ms,
            source: note.source.into(),
            kind: note.kind,
            who: note.who.into(),
            reason: note.reason.into(),
            changes: 0,
        })
    }

    /// Records changed splits in `entry`, without their acked ranges: an undo never restores the
    /// ranges, and they can be far larger than the rest of a row.
    pub fn add_splits(&mut self, entry: &mut HistoryEntry, changes: &SplitChanges) -> Result<()> {
        changes.iter().try_for_each(|(id, (before, after))| {
            let [before, after] =
                [before, after].map(|row| row.clone().map(SplitRow::without_acked));
            self.add_change(entry, &RowChange::Split { id: id.clone(), before, after })
        })
    }

    pub fn add_change(&mut self, entry: &mut HistoryEntry, change: &RowChange) -> Result<()> {
        entry.changes += 1;
        self.put(keys::history_change(entry.id, entry.changes - 1), change)
    }

    /// As [`Self::update_source`], and records any change in `entry`. Returns whether there was
    /// one.
    pub fn change_source(
        &mut self,
        entry: &mut HistoryEntry,
        change: impl FnOnce(&mut SourceInfo),
    ) -> Result<bool> {
        let mut replaced = None;
        self.update_source(&entry.source, |info| {
            let before = info.clone();
            change(info);
            replaced = (before != *info).then_some(before);
        })?;
        let Some(before) = replaced else { return Ok(false) };
        self.add_change(entry, &RowChange::Source { before }).map(|()| true)
    }

    /// Stores the entry, drops its author's oldest ones past the bounds, and returns its id.
    pub fn end_entry(&mut self, entry: &HistoryEntry, author: Author) -> Result<u64> {
        self.put(keys::history_entry(entry.id), entry)?;
        self.put(keys::NEXT_HISTORY_ID.to_vec(), &entry.id.saturating_add(1))?;
        let mut span = self.enqueue(entry, author)?;
        while span.is_overfull() {
            let changes = self.remove_entry(keys::history_place(author, span.first))?;
            (span.first, span.changes) = (span.first + 1, span.changes.saturating_sub(changes));
        }
        self.put(keys::history_span(author), &span)?;
        Ok(entry.id)
    }

    /// Puts an entry last in its author's queue, and returns the span for the caller to store.
    pub fn enqueue(&mut self, entry: &HistoryEntry, author: Author) -> Result<HistorySpan> {
        let span = self.rows().read(&keys::history_span(author))?.unwrap_or(HistorySpan::EMPTY);
        self.put(keys::history_place(author, span.next), &entry.id)?;
        let changes = span.changes.saturating_add(entry.changes);
        Ok(HistorySpan { next: span.next.saturating_add(1), changes, ..span })
    }

    /// Removes the queue row with the key `place`, and the history entry that it names. Returns how
    /// many changes the entry had.
    fn remove_entry(&mut self, place: Vec<u8>) -> Result<u64> {
        let Some(id) = self.rows().read(&place)? else { return Ok(0) };
        let key = keys::history_entry(id);
        let changes = self.rows().read::<HistoryEntry>(&key)?.map_or(0, |entry| entry.changes);
        self.set(place, None)?;
        self.set(key, None)?;
        (0..changes).try_for_each(|n| self.set(keys::history_change(id, n), None))?;
        Ok(changes)
    }
}

/// The user and the program, for the history.
pub(crate) fn who() -> &'static str {
    static WHO: LazyLock<String> = LazyLock::new(|| {
        let user = ["SUDO_USER", "USER", "LOGNAME"].iter().find_map(|v| std::env::var(v).ok());
        let program = std::env::current_exe().ok();
        let program = program.as_ref().and_then(|path| path.file_name()?.to_str());
        let program = program.unwrap_or("unknown program");
        user.map_or(program.into(), |user| format!("{user} ({program})"))
    });
    &WHO
}
