//! What a restore makes of each split. No I/O.

use super::{Line, Wanted};
use crate::dump::text::locate;
use crate::model::{Edit, Marks, SplitRow, find_cycle};
use crate::{Error, ErrorKind, Inherit, Next, Position, Result, SplitId, Status};

pub(super) type SplitLine = Line<SplitId, Wanted>;

#[derive(Clone, Copy)]
pub(super) struct Rules {
    pub replace: bool,
    /// Whether the restore changes the source's application state. A running writer would overwrite
    /// that state from its memory, so even an active split that does not move counts as reset.
    pub state_changes: bool,
    pub now_ms: i64,
}

impl Rules {
    /// The split after the restore, lineage aside. A change to a stored split counts as a reset.
    pub fn after(self, line: &SplitLine, stored: Option<&SplitRow>) -> Result<SplitRow> {
        let mut row = match &line.value {
            Wanted::Row(row) => self.whole(line, row.clone(), stored)?,
            Wanted::Offset { next, finished, parents } => {
                let row = self.with_parents(line, parents, stored)?;
                moved(row.without_acked(), next.clone(), *finished, stored.is_none())
            }
        };
        match (stored, &line.value) {
            (Some(stored), _) if !self.is_change(stored, &row) => return Ok(stored.clone()),
            (None, Wanted::Row(_)) => return Ok(row),
            _ => {}
        }
        let resets = stored.map_or(0, |stored| stored.marks.resets).max(row.marks.resets);
        row.marks.resets = resets.saturating_add(1);
        row.stamp(self.now_ms);
        Ok(row)
    }

    pub fn is_change(self, before: &SplitRow, after: &SplitRow) -> bool {
        let mut after = after.clone();
        after.marks.resets = before.marks.resets;
        after.stamp(before.marks.updated_ms);
        *before != after || (self.state_changes && before.status == Status::Active)
    }

    fn whole(
        self,
        line: &SplitLine,
        mut row: SplitRow,
        stored: Option<&SplitRow>,
    ) -> Result<SplitRow> {
        let Some(stored) = stored else { return Ok(row) };
        if !self.replace && (&row.parents, row.inherit) != (&stored.parents, stored.inherit) {
            return Err(other_parents(line, stored));
        }
        // Keep the stored identity if the dump has none: without one, the source would accept any
        // log of the same name.
        row.checkpoint = row.checkpoint.map(|c| Next::from(c).over(stored.checkpoint.as_ref()));
        Ok(row)
    }

    fn with_parents(
        self,
        line: &SplitLine,
        parents: &[SplitId],
        stored: Option<&SplitRow>,
    ) -> Result<SplitRow> {
        // The file or the store may lack parents that had expired before it first saw the shard, so
        // one list of parents may be a subset of the other.
        let within = |some: &[SplitId], all: &[SplitId]| some.iter().all(|id| all.contains(id));
        match stored {
            Some(row) if row.parents == parents => Ok(row.clone()),
            Some(row) if !self.replace => {
                let agree = within(parents, &row.parents) || within(&row.parents, parents);
                if agree { Ok(row.clone()) } else { Err(other_parents(line, row)) }
            }
            _ => {
                let root = SplitRow::root(stored.and_then(|row| row.checkpoint.clone()));
                let inherit = if parents.is_empty() { Inherit::Continue } else { Inherit::Fresh };
                Ok(SplitRow { parents: parents.to_vec(), inherit, ..root })
            }
        }
    }
}

fn moved(mut row: SplitRow, next: Option<Position>, finished: bool, is_new: bool) -> SplitRow {
    let is_open = matches!(row.status, Status::Active | Status::Waiting);
    match next {
        None if finished && row.is_over() => return row,
        None if finished => {
            let marks = Marks { settled: true, read: true, ..row.marks };
            return SplitRow { status: Status::Finished, marks, ..row };
        }
        None if is_new => {}
        None => return row,
        Some(next) if is_open && row.checkpoint.iter().any(|c| c.position == next) => return row,
        Some(next) => {
            row.checkpoint = Some(Next::from(next).over(row.checkpoint.as_ref()));
            (row.marks.pinned, row.marks.read) = (true, false);
        }
    }
    // A child starts as waiting. `mend` activates it if its parents are finished or deleted.
    row.marks.settled = row.parents.is_empty();
    row.status = if row.marks.settled { Status::Active } else { Status::Waiting };
    row
}

fn other_parents(line: &SplitLine, stored: &SplitRow) -> Error {
    let (id, was, now) = (&line.key, &stored.parents, line.value.parents());
    let message = match was == now {
        true => format!("{id:?} inherits otherwise in the store than in the file"),
        false => format!("{id:?} has the parents {was:?} in the store, and {now:?} in the file"),
    };
    let error = Error::new(ErrorKind::OtherParents, message).with_hint(
        "a split's lineage never changes; the option `replace` takes the file's whole source",
    );
    locate(line.number, &error).with_split(id)
}

/// Checks the lineage around splits that were just set, and brings it back to its rules.
pub(super) fn mend(edit: &mut Edit<'_>, lines: &[&SplitLine], now_ms: i64) -> Result<()> {
    let refuse = |line: &SplitLine, error: Error| locate(line.number, &error).with_split(&line.key);
    let parents_of = |id: &SplitId| Ok(edit.get(id)?.map(|row| row.parents).unwrap_or_default());
    if let Some(cycle) = find_cycle(lines.iter().map(|line| &line.key), parents_of)? {
        let error = Error::new(ErrorKind::Cycle, format!("{:?} is its own ancestor", cycle[0]))
            .with_hint(format!("the cycle goes through {:?}", &cycle[..cycle.len().min(10)]));
        let line = cycle.iter().find_map(|id| lines.binary_search_by(|l| l.key.cmp(id)).ok());
        return Err(line.map_or(error.clone(), |index| refuse(lines[index], error)));
    }
    let mut touched = Vec::new();
    for line in lines {
        let Some(row) = edit.get(&line.key)? else { continue };
        for parent in &row.parents {
            match (edit.get(parent)?, &line.value) {
                (Some(found), _) if found.is_over() => {}
                (Some(_), _) => touched.push(parent.clone()),
                // KCL drops a shard's lease once the shard is read. Record the missing parent as
                // finished, or the source would list it as new and read it again.
                (None, Wanted::Offset { parents, .. }) if parents.contains(parent) => {
                    let mut finished = moved(SplitRow::root(None), None, true, true);
                    finished.stamp(now_ms);
                    edit.set(parent, Some(finished))?;
                }
                // A missing parent is fine here: `gc` drops a parent once its children have
                // inherited.
                (None, _) if row.marks.settled || row.checkpoint.is_some() => {}
                (None, _) => {
                    let message = format!("{:?} waits for {parent:?}, which is unknown", line.key);
                    let error = Error::new(ErrorKind::UnknownParent, message)
                        .with_hint("add the parent, or give the child a position");
                    return Err(refuse(line, error));
                }
            }
        }
        touched.push(line.key.clone());
    }
    touched.sort_unstable();
    touched.dedup();
    edit.mend(touched)
}
