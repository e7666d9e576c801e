//! Making a restore: one pass over each source's stored rows, beside the file's.
//!
//! A plan is the same pass with its writes dropped, so nothing here reads what it has written.
//! Splits with no lineage are written as they are met; only the others are drafted in memory.

use std::collections::HashSet;

use super::rules::{self, Rules, SplitLine};
use super::{Line, ROW_BYTES, Restore, Staged, Wanted, row_weight_bytes};
use crate::disk::{Page, Rows, RowsMut, codec, keys};
use crate::history::Note;
use crate::model::{Author, Edit, RowChange, SplitRow};
use crate::tables::{SourceRows, SplitChanges};
use crate::{
    Error, HistoryEntry, HistoryKind, Result, Snapshot, SourceInfo, SplitChange, SplitId, Store,
};

/// The most splits, and below the most bytes, that a restore's plan lists over all its sources.
const SHOWN_SPLITS: usize = 1000;
const SHOWN_BYTES: usize = 8 << 20;

/// What a restore would do to one source, or did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SourcePlan {
    pub(super) source: String,
    pub(super) added: u64,
    pub(super) changed: u64,
    pub(super) removed: u64,
    pub(super) state_changes: u64,
    pub(super) changes_info: bool,
    pub(super) first_changes: Vec<SplitChange>,
    pub(super) already_read: Vec<SplitId>,
    pub(super) history_id: Option<u64>,
}

impl SourcePlan {
    /// The source's name.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// How many splits are new to the store.
    pub fn added(&self) -> u64 {
        self.added
    }

    /// How many stored splits change. Their leases end.
    pub fn changed(&self) -> u64 {
        self.changed
    }

    /// How many splits are removed, which only replacing does.
    pub fn removed(&self) -> u64 {
        self.removed
    }

    /// How many keys of application state are added, changed or removed.
    pub fn state_changes(&self) -> u64 {
        self.state_changes
    }

    /// Whether the source's own record changes: its URL, whether it has started, or its count of
    /// [dropped](Snapshot::dropped) splits.
    pub fn changes_info(&self) -> bool {
        self.changes_info
    }

    /// The splits that change, up to 1,000 over all sources. The history has them all.
    pub fn first_changes(&self) -> &[SplitChange] {
        &self.first_changes
    }

    /// As [`Plan::already_read`](crate::Plan::already_read), up to 1,000 over all sources.
    pub fn already_read(&self) -> &[SplitId] {
        &self.already_read
    }

    /// The history entry that undoes it, once it is made and if anything changed.
    pub fn history_id(&self) -> Option<u64> {
        self.history_id
    }
}

impl Snapshot {
    /// Works out what a restore would do to each of its sources.
    ///
    /// # Errors
    /// As [`Store::restore`].
    pub fn plan_restore(&self, restore: &Restore) -> Result<Vec<SourcePlan>> {
        restore.plan(self.rows())
    }
}

impl Store {
    /// Makes a restore, whole or not at all, with a history entry for each source. Other commits
    /// wait meanwhile, and the leases on the splits that change end.
    ///
    /// # Errors
    /// [`Cycle`](crate::ErrorKind::Cycle), [`OtherParents`](crate::ErrorKind::OtherParents),
    /// [`UnknownParent`](crate::ErrorKind::UnknownParent) or
    /// [`MixedParents`](crate::ErrorKind::MixedParents) if it would break the lineage's rules, and
    /// [`Unsupported`](crate::ErrorKind::Unsupported) if it would move a source that can't seek.
    pub fn restore(&self, restore: &Restore) -> Result<Vec<SourcePlan>> {
        self.shared.commit_bulk(|tables, now_ms| restore.apply(tables, now_ms))
    }
}

struct Unwritten<'a>(&'a dyn Rows);

impl Rows for Unwritten<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        self.0.page(prefix, from)
    }
}

impl RowsMut for Unwritten<'_> {
    fn set(&mut self, _: Vec<u8>, _: Option<Vec<u8>>) -> Result<()> {
        Ok(())
    }
}

impl Restore {
    pub(crate) fn plan(&self, rows: &dyn Rows) -> Result<Vec<SourcePlan>> {
        let plans = self.apply(&mut Unwritten(rows), crate::engine::now_ms())?;
        Ok(plans.into_iter().map(|plan| SourcePlan { history_id: None, ..plan }).collect())
    }

    fn apply(&self, tables: &mut dyn RowsMut, now_ms: i64) -> Result<Vec<SourcePlan>> {
        let mut tally = Tally { total: self.rows(), ..Tally::default() };
        let sources = self.sources.iter().map(|(source, staged)| {
            let (who, reason) = (&self.who, &self.reason);
            let note = Note { source, kind: HistoryKind::Restore, who, reason, now_ms };
            let (entry, tally) = (tables.begin_entry(&note)?, &mut tally);
            let plan = SourcePlan { source: source.clone(), ..SourcePlan::default() };
            let stored = tables.rows().source(source)?.unwrap_or_default();
            Pass { restore: self, source, stored, staged, entry, plan, tally }.run(tables, now_ms)
        });
        sources.collect()
    }
}

#[derive(Default)]
struct Tally {
    done: u64,
    total: u64,
    shown: usize,
    shown_bytes: usize,
    shown_as_read: usize,
}

struct Pass<'a> {
    restore: &'a Restore,
    source: &'a str,
    /// The source's own record before the restore.
    stored: SourceInfo,
    staged: &'a Staged,
    entry: HistoryEntry,
    plan: SourcePlan,
    tally: &'a mut Tally,
}

impl Pass<'_> {
    fn run(mut self, tables: &mut dyn RowsMut, now_ms: i64) -> Result<SourcePlan> {
        let (replace, dumped) = (self.restore.replace, self.staged.info.as_ref());
        self.plan.changes_info = tables.change_source(&mut self.entry, |info| match dumped {
            Some(dumped) if replace => *info = dumped.clone(),
            Some(SourceInfo { url, started, lists, cannot_seek, .. }) => {
                info.cannot_seek |= cannot_seek;
                info.url = info.url.take().or(url.clone());
                (info.started, info.lists) = (info.started | started, info.lists | lists);
            }
            None => {}
        })?;
        if replace || dumped.is_some() {
            self.state(tables)?;
        }
        self.splits(tables, Rules { replace, state_changes: self.plan.state_changes > 0, now_ms })?;
        // The count of dropped splits never goes back, so the history omits it and an undo leaves
        // it.
        if self.staged.dropped > tables.rows().dropped(self.source)? {
            tables.put(keys::dropped(self.source), &self.staged.dropped)?;
            self.plan.changes_info = true;
        }
        self.plan.first_changes.sort_by(|a, b| a.id.cmp(&b.id));
        if self.entry.changes > 0 {
            self.plan.history_id = Some(tables.end_entry(&self.entry, Author::Operator)?);
        }
        Ok(self.plan)
    }

    fn count_row(&mut self) {
        self.tally.done += 1;
        self.restore.progress.tell(self.tally.done, self.tally.total);
    }

    fn state(&mut self, tables: &mut dyn RowsMut) -> Result<()> {
        let (source, lines) = (self.source, &self.staged.state);
        let prefix = keys::state(source, b"");
        merge(tables, &prefix, lines, Vec::as_slice, |tables, key, stored, line| {
            line.inspect(|_| self.count_row());
            let before = stored.map(|bytes| codec::decode(&keys::state(source, key), bytes));
            let (before, after) = (before.transpose()?, line.map(|line| &line.value));
            if before.as_ref() == after {
                return Ok(());
            }
            self.plan.state_changes += 1;
            tables.add_change(&mut self.entry, &RowChange::State { key: key.into(), before })?;
            tables.write_state(source, key, after)
        })
    }

    /// Every split that has a parent or a child, in the store or in the file.
    fn in_lineage(&self, rows: &dyn Rows) -> Result<HashSet<SplitId>> {
        let mut names = rows.in_lineage(self.source)?;
        for Line { key, value, .. } in &self.staged.splits {
            let waits = matches!(value, Wanted::Row(row) if !row.marks.settled);
            if waits || !value.parents().is_empty() {
                names.extend(value.parents().iter().chain([key]).cloned());
            }
        }
        Ok(names)
    }

    fn splits(&mut self, tables: &mut dyn RowsMut, rules: Rules) -> Result<()> {
        let (source, lines) = (self.source, &self.staged.splits);
        let in_lineage = self.in_lineage(tables.rows())?;
        let (mut named, mut unnamed) = (Vec::new(), Vec::new());
        let prefix = keys::split(source, "");
        merge(
            tables,
            &prefix,
            lines,
            |id| id.as_bytes(),
            |tables, name, stored, line| {
                let id = match line {
                    Some(line) => line.key.clone(),
                    None if !rules.replace => return Ok(()),
                    None => str::from_utf8(name)
                        .map_err(|_| Error::damaged("a name is not UTF-8"))?
                        .into(),
                };
                line.inspect(|_| self.count_row());
                if in_lineage.contains(&id) {
                    line.map_or_else(|| unnamed.push(id), |line| named.push(line));
                    return Ok(());
                }
                let before = stored.map(|bytes| codec::decode(&keys::split(source, &id), bytes));
                let before: Option<SplitRow> = before.transpose()?;
                let after = line.map(|line| rules.after(line, before.as_ref())).transpose()?;
                match before == after {
                    true => Ok(()),
                    false => self.write(tables, [(id, (before, after))].into()),
                }
            },
        )?;
        drop(in_lineage);
        let changes = self.draft_lineage(tables.rows(), rules, &named, &unnamed)?;
        self.write(tables, changes)
    }

    fn draft_lineage(
        &mut self,
        rows: &dyn Rows,
        rules: Rules,
        named: &[&SplitLine],
        removed: &[SplitId],
    ) -> Result<SplitChanges> {
        let stored = SourceRows { rows, source: self.source };
        let mut edit = Edit::new(&stored, rules.now_ms);
        removed.iter().try_for_each(|id| edit.set(id, None))?;
        for line in named {
            let after = rules.after(line, edit.get(&line.key)?.as_ref())?;
            edit.set(&line.key, Some(after))?;
        }
        rules::mend(&mut edit, named, rules.now_ms)?;
        let already_read = std::mem::take(&mut edit.already_read);
        let mut changes = edit.into_changes();
        changes.retain(|_, versions| match versions {
            (Some(before), Some(after)) => rules.is_change(before, after),
            _ => true,
        });
        if !changes.is_empty() {
            let room = SHOWN_SPLITS - self.tally.shown_as_read;
            self.plan.already_read.extend(already_read.into_iter().take(room));
            self.tally.shown_as_read += self.plan.already_read.len();
        }
        Ok(changes)
    }

    fn write(&mut self, tables: &mut dyn RowsMut, changes: SplitChanges) -> Result<()> {
        self.stored.check_moves(changes.values()).map_err(|refusal| {
            refusal.with_hint(
                "its position only counts records, so no restore brings any back\n\
                 restore the other sources with the option `source`, or all of them into a new store",
            )
        })?;
        tables.write_splits(self.source, &changes)?;
        tables.add_splits(&mut self.entry, &changes)?;
        for (id, (before, after)) in changes {
            *match (&before, &after) {
                (None, _) => &mut self.plan.added,
                (_, None) => &mut self.plan.removed,
                _ => &mut self.plan.changed,
            } += 1;
            if self.tally.shown < SHOWN_SPLITS && self.tally.shown_bytes < SHOWN_BYTES {
                let rows = before.iter().chain(&after).map(row_weight_bytes);
                self.tally.shown_bytes += ROW_BYTES + id.len() + rows.sum::<usize>();
                self.tally.shown += 1;
                self.plan.first_changes.push(SplitChange::new(self.source, id, before, after));
            }
        }
        Ok(())
    }
}

/// Calls `each` with every name that is stored under `prefix` or is in `lines`, in order, and with
/// its stored bytes and its line. It may write that name's row.
fn merge<'l, K, V>(
    tables: &mut dyn RowsMut,
    prefix: &[u8],
    lines: &'l [Line<K, V>],
    name_of: impl Fn(&K) -> &[u8],
    mut each: impl FnMut(&mut dyn RowsMut, &[u8], Option<&[u8]>, Option<&'l Line<K, V>>) -> Result<()>,
) -> Result<()> {
    let (mut lines, mut from) = (lines.iter().peekable(), Some(prefix.to_vec()));
    while let Some(start) = from {
        let page = tables.page(prefix, &start)?;
        for (key, stored) in &page.rows {
            let name = key.get(prefix.len()..).unwrap_or_default();
            while let Some(line) = lines.next_if(|line| name_of(&line.key) < name) {
                each(tables, name_of(&line.key), None, Some(line))?;
            }
            each(tables, name, Some(stored), lines.next_if(|line| name_of(&line.key) == name))?;
        }
        from = page.next;
    }
    lines.try_for_each(|line| each(tables, name_of(&line.key), None, Some(line)))
}
