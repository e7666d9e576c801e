//! Working out what a change does, from rows that it only reads.

use std::collections::{BTreeMap, BTreeSet};

use super::{Action, Change, Changes};
use crate::disk::{Rows, keys};
use crate::model::{Edit, Graph, RowChange, find_cycle};
use crate::snapshot::{require_source, require_split};
use crate::tables::SourceRows;
use crate::{
    Error, ErrorKind, HistoryEntry, HistoryKind, Remedy, Reset, Result, SourceInfo, SplitId, limits,
};

/// What the keys of state that leftoff keeps for itself start with.
const OWN_STATE: &[u8] = b"leftoff.";

const RESET_INSTEAD: &str = "reset the splits to the positions that they should have instead";

/// New values by key. `None` removes one.
type StateChanges = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

/// What a change does to one source.
#[derive(Default)]
pub(super) struct Draft {
    pub source: String,
    pub splits: Changes,
    pub state: StateChanges,
    pub keeps_state: bool,
    pub info: InfoChange,
    pub already_read: BTreeSet<SplitId>,
}

/// What becomes of the source's own row.
#[derive(Default, PartialEq)]
pub(super) enum InfoChange {
    #[default]
    Stays,
    Becomes(SourceInfo),
    /// The source is removed. Holds its row, for the history.
    Removed(SourceInfo),
}

impl Draft {
    pub fn is_empty(&self) -> bool {
        self.splits.len() == 0 && self.state.is_empty() && self.info == InfoChange::Stays
    }
}

impl Change {
    pub(super) fn draft(&self, rows: &dyn Rows, now_ms: i64) -> Result<Vec<Draft>> {
        limits::check("a reason", self.reason.len(), limits::TEXT_BYTES)?;
        let draft = |source: &str, rule: &mut dyn FnMut(&mut Edit<'_>) -> Result<()>| {
            let stored = SourceRows { rows, source };
            self.check_expected(&stored)?;
            let mut edit = Edit::new(&stored, now_ms);
            rule(&mut edit)?;
            let already_read = std::mem::take(&mut edit.already_read);
            let mut splits = Changes::default();
            splits.add(source, &edit.into_changes());
            Ok(Draft { source: source.into(), splits, already_read, ..Draft::default() })
        };
        let one: Result<Draft> = match &self.action {
            Action::Reset { source, reset } => {
                limits::check_name("a source's name", source, limits::SOURCE_NAME_BYTES)?;
                if let Some(info) = rows.source(source)?.filter(|info| info.cannot_seek) {
                    return Err(info.refusal_to_seek());
                }
                let state = reset_state(rows, source, reset)?;
                let keeps_state = has_other_state(rows, source, &state)?;
                Ok(Draft { state, keeps_state, ..draft(source, &mut |edit| edit.reset(reset))? })
            }
            Action::Undo { id } => {
                let entry = require_entry(rows, *id)?;
                check_undo(rows, &entry)?;
                let mut undone = Draft { source: entry.source, ..Draft::default() };
                let lineage =
                    draft(&undone.source.clone(), &mut |edit| undo(rows, *id, edit, &mut undone))?;
                undone.splits.append(lineage.splits);
                undone.splits.sort_by_name();
                if let Some(info) = rows.source(&undone.source)?.filter(|info| info.cannot_seek) {
                    undone
                        .splits
                        .chunks()
                        .try_for_each(|splits| info.check_moves(splits.values()))?;
                }
                Ok(Draft { already_read: lineage.already_read, ..undone })
            }
            Action::Forget { source } => {
                let info = require_source(rows, source)?;
                crate::spooled::check_is_drained(rows, &info)?;
                let info = InfoChange::Removed(info);
                let mut draft = draft(source, &mut |_| Ok(()))?;
                for split in rows.splits(source) {
                    let split = split?;
                    draft.splits.push(source, &split.id, [Some(&split.row), None]);
                }
                let state = removals(rows, source, b"").collect::<Result<_>>()?;
                Ok(Draft { state, info, ..draft })
            }
            Action::Lineage { source, parents, children, inherit } => {
                require_source(rows, source)?;
                draft(source, &mut |edit| {
                    children.iter().try_for_each(|id| edit.add_child(id, parents, *inherit, None))
                })
            }
            Action::Delete { source, splits } => {
                let lists = require_source(rows, source)?.lists;
                let found: Result<Vec<_>> = match splits {
                    Some(ids) => {
                        ids.iter().map(|id| Ok(require_split(rows, source, id)?.id)).collect()
                    }
                    None => rows.splits(source).map(|split| Ok(split?.id)).collect(),
                };
                let found = found?;
                draft(source, &mut |edit| found.iter().try_for_each(|id| edit.delete(id, lists)))
            }
            Action::Gc { cutoff_ms } => {
                let gc = |name: &str| draft(name, &mut |edit| edit.gc(*cutoff_ms));
                return rows.sources().map(|source| gc(&source?.name)).collect();
            }
        };
        Ok(vec![one?])
    }

    fn check_expected(&self, stored: &dyn Graph) -> Result<()> {
        for (id, resets) in self.expected.iter() {
            if stored.split(id)?.map_or(0, |row| row.marks.resets) != resets {
                let message = format!("{id:?} was reset or restored after this plan was made");
                let error = Error::new(ErrorKind::StalePlan, message);
                return Err(error.with_split(id).with_hint("nothing changed; plan again"));
            }
        }
        Ok(())
    }
}

fn require_entry(rows: &dyn Rows, id: u64) -> Result<HistoryEntry> {
    rows.read(&keys::history_entry(id))?.ok_or_else(|| {
        let message = format!(
            "the history has no entry {id}; it keeps the last {} of operators, and as many of consumers",
            limits::HISTORY_ENTRIES
        );
        Error::new(ErrorKind::NotFound, message).with_remedy(Remedy::ReadHistory)
    })
}

fn removals<'a>(
    rows: &'a dyn Rows,
    source: &str,
    prefix: &[u8],
) -> impl Iterator<Item = Result<(Vec<u8>, Option<Vec<u8>>)>> + use<'a> {
    rows.state(source, prefix).map(|row| Ok((row?.0, None)))
}

/// The state that a reset writes. A key that the reset names is included even if its value stays
/// the same, so that an undo also reverts what replayed records have since done to that key.
fn reset_state(rows: &dyn Rows, source: &str, reset: &Reset) -> Result<StateChanges> {
    reset.check_state()?;
    let cleared = reset.cleared.iter().flat_map(|prefix| removals(rows, source, prefix));
    let mut state = cleared.collect::<Result<StateChanges>>()?;
    state.extend(reset.state.clone());
    Ok(state)
}

fn has_other_state(rows: &dyn Rows, source: &str, changed: &StateChanges) -> Result<bool> {
    for row in rows.state(source, b"") {
        let (key, _) = row?;
        if !key.starts_with(OWN_STATE) && !changed.contains_key(&key) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Refuses an undo that would bring back part of a forgotten source, or mix that source with a new
/// one of the same name.
fn check_undo(rows: &dyn Rows, HistoryEntry { id, source, kind, .. }: &HistoryEntry) -> Result<()> {
    let forgets = *kind == HistoryKind::Forget;
    match rows.source(source)? {
        None if !forgets => {
            Err(Error::new(ErrorKind::NotFound, format!("the source {source:?} was forgotten"))
                .with_hint("undo the entry that forgot it first"))
        }
        Some(info) if forgets && !is_blank(rows, &info)? => {
            Err(Error::invalid(format!("the name {source:?} is in use again"))
                .with_hint("forget the source that has the name now, and then undo this entry"))
        }
        Some(_) if !forgets && was_replaced_after(rows, source, *id)? => {
            let message =
                format!("entry {id} is of an earlier source {source:?}, which was forgotten");
            Err(Error::invalid(message).with_hint(RESET_INSTEAD))
        }
        _ => Ok(()),
    }
}

/// Whether the source was forgotten after entry `id`, and no undo came next to bring it back.
fn was_replaced_after(rows: &dyn Rows, source: &str, id: u64) -> Result<bool> {
    let (mut is_replaced, mut follows_forget) = (false, false);
    for entry in rows.history() {
        let entry = entry?;
        if entry.id > id && entry.source == source {
            is_replaced &= !(follows_forget && entry.kind == HistoryKind::Undo);
            follows_forget = entry.kind == HistoryKind::Forget;
            is_replaced |= follows_forget;
        }
    }
    Ok(is_replaced)
}

fn is_blank(rows: &dyn Rows, info: &SourceInfo) -> Result<bool> {
    Ok(info.url.is_none()
        && rows.splits(&info.name).next().transpose()?.is_none()
        && rows.state(&info.name, b"").next().transpose()?.is_none())
}

/// Reverts history entry `id`. Splits with a parent or a child are written to `edit`, and
/// everything else to `undone`.
fn undo(rows: &dyn Rows, id: u64, edit: &mut Edit<'_>, undone: &mut Draft) -> Result<()> {
    let mut in_lineage = rows.in_lineage(&undone.source)?;
    for change in rows.history_changes(id) {
        if let RowChange::Split { id, before: Some(row), .. } = change?
            && (!row.parents.is_empty() || !row.marks.settled)
        {
            in_lineage.extend(row.parents.into_iter().chain([id]));
        }
    }
    let mut touched = Vec::new();
    for change in rows.history_changes(id) {
        match change? {
            RowChange::Split { id, before, .. } if in_lineage.contains(&id) => {
                edit.put_back(&id, before)?;
                touched.push(id);
            }
            RowChange::Split { id, before, .. } => {
                let mut alone = edit.blank();
                alone.put_back(&id, before)?;
                undone.splits.add(&undone.source, &alone.into_changes());
            }
            RowChange::State { key, before } => drop(undone.state.insert(key, before)),
            RowChange::Source { before } => undone.info = InfoChange::Becomes(before),
        }
    }
    // Names that were dropped since may be in use again, with their lineage the other way round.
    let parents_of = |id: &SplitId| Ok(edit.get(id)?.map(|row| row.parents).unwrap_or_default());
    if let Some(cycle) = find_cycle(&touched, parents_of)? {
        let message = format!("{:?} would be its own ancestor", cycle[0]);
        return Err(Error::new(ErrorKind::Cycle, message)
            .with_split(&cycle[0])
            .with_hint(RESET_INSTEAD));
    }
    edit.mend(touched)
}
