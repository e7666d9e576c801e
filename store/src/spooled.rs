//! What a store keeps about a pipeline's spool. The `leftoff` crate has the spool itself.
//!
//! A spooled source's checkpoints say what has been read into the spool. How far the spool has been
//! delivered is the checkpoint of a second source, [named after](name_for) the first. Its one split
//! counts records, and its state has the [`Waypoint`]s.
//!
//! A dump does not hold the spool's records. So it leaves that second source out, and puts each split
//! at its first record that is [not delivered](Snapshot::undelivered).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::disk::{Page, Rows, codec, keys};
use crate::model::Edit;
use crate::tables::SourceRows;
use crate::{Checkpoint, Error, Remedy, ResetTo, Result, Snapshot, SourceInfo, SplitId};
use crate::{Position, Status};

/// The URL that marks a source as a spool's.
pub const URL: &str = "spool:";
/// The name of the only split of a spool's source.
pub const SPLIT: &str = "leftoff.spool";
/// The prefix of the state keys that hold a spool's waypoints.
pub const WAYPOINTS: &str = "at/";

/// The name of the source that says how far the spool of `source` has been delivered.
pub fn name_for(source: &str) -> String {
    format!("{source}.spool")
}

/// A split's checkpoint once the spool's records before `record` are delivered. It is stored as
/// JSON. The spool's writer and its reader each keep one per split, and the later one counts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waypoint {
    /// The split.
    pub split: SplitId,
    /// A record's number in the spool. `checkpoint` holds once all records before it are delivered.
    pub record: u64,
    /// Where reading of the split resumes once those records are delivered.
    pub checkpoint: Checkpoint,
    /// The number after the split's last record in the spool. Only the writer knows it.
    pub until: u64,
}

impl Waypoint {
    /// Combines two waypoints of a split: the later `record` and its checkpoint, and the higher
    /// `until`.
    #[must_use]
    pub fn merge(self, other: Self) -> Self {
        let until = self.until.max(other.until);
        Self { until, ..if other.record > self.record { other } else { self } }
    }
}

impl SourceInfo {
    /// Whether it is [a spool's own](crate::spooled) source.
    pub fn is_spool(&self) -> bool {
        self.url() == Some(URL)
    }
}

impl Snapshot {
    /// Each split of `source` that has undelivered records in a spool, with the checkpoint before
    /// the first of them.
    pub fn undelivered(&self, source: &str) -> Result<BTreeMap<SplitId, Checkpoint>> {
        let waypoints = undelivered(self.rows(), source)?.into_iter();
        Ok(waypoints.map(|waypoint| (waypoint.split, waypoint.checkpoint)).collect())
    }
}

fn undelivered(rows: &dyn Rows, source: &str) -> Result<Vec<Waypoint>> {
    let spool = name_for(source);
    if !rows.source(&spool)?.is_some_and(|info| info.is_spool()) {
        return Ok(Vec::new());
    }
    let delivered = rows.split(&spool, SPLIT)?.and_then(|split| split.position()?.offset());
    let mut merged = BTreeMap::<SplitId, Waypoint>::new();
    for row in rows.state(&spool, WAYPOINTS.as_bytes()) {
        let waypoint: Waypoint = serde_json::from_slice(&row?.1)
            .map_err(|_| Error::damaged(format!("a waypoint of {spool:?} can't be read")))?;
        let earlier = merged.remove(&waypoint.split);
        merged.insert(waypoint.split.clone(), earlier.into_iter().fold(waypoint, Waypoint::merge));
    }
    Ok(merged.into_values().filter(|waypoint| waypoint.until > delivered.unwrap_or(0)).collect())
}

/// Refuses to forget a source, or its spool's source, while the spool has undelivered records: the
/// next source of that name would deliver them as its own, or nobody would.
pub(crate) fn check_is_drained(rows: &dyn Rows, info: &SourceInfo) -> Result<()> {
    let spooled = info.name.strip_suffix(&name_for("")).filter(|_| info.is_spool());
    let source = spooled.unwrap_or(&info.name);
    let Some(until) = undelivered(rows, source)?.iter().map(|waypoint| waypoint.until).max() else {
        return Ok(());
    };
    Err(Error::invalid(format!("the spool of {source:?} has records that are not delivered"))
        .with_hint("run its pipeline until they are")
        .with_source_name(name_for(source))
        .with_remedy(Remedy::reset(SPLIT, ResetTo::Position(Position::Offset(until)))))
}

/// A view of a store's rows with each spooled split moved back to its first undelivered record.
pub(crate) struct Delivered<'a> {
    rows: &'a dyn Rows,
    moved: BTreeMap<Vec<u8>, Vec<u8>>,
}

impl<'a> Delivered<'a> {
    pub fn of(rows: &'a dyn Rows, sources: &[SourceInfo]) -> Result<Self> {
        let mut moved = BTreeMap::new();
        for info in sources.iter().filter(|info| info.is_seekable()) {
            let stored = SourceRows { rows, source: &info.name };
            let (mut edit, mut touched) = (Edit::new(&stored, 0), Vec::new());
            for Waypoint { split, checkpoint, .. } in undelivered(rows, &info.name)? {
                let row = edit.get(&split)?;
                // A split that was reset to before its waypoint stays put: moving it would skip
                // records.
                let is_before = row.as_ref().is_some_and(|row| {
                    let is_before = |at: &Checkpoint| !at.may_follow(&checkpoint);
                    row.status == Status::Active && row.checkpoint.as_ref().is_some_and(is_before)
                });
                if !is_before {
                    let resets = row.map_or(checkpoint.resets(), |row| row.marks.resets);
                    edit.reposition(&split, checkpoint.into(), resets)?;
                    touched.push(split);
                }
            }
            edit.mend(touched)?;
            for (id, (before, after)) in edit.into_changes() {
                let (Some(mut after), key) = (after, keys::split(&info.name, &id)) else {
                    continue;
                };
                // Keep the stored time of change, so that the same store always gives the same
                // dump.
                after.stamp(before.map_or(0, |before| before.marks.updated_ms));
                moved.insert(key.clone(), codec::encode(&key, &after));
            }
        }
        Ok(Self { rows, moved })
    }
}

impl Rows for Delivered<'_> {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        self.moved.get(key).map_or_else(|| self.rows.get(key), |row| Ok(Some(row.clone())))
    }

    fn page(&self, prefix: &[u8], from: &[u8]) -> Result<Page> {
        let Page { rows, next, .. } = self.rows.page(prefix, from)?;
        let is_in_page = |key: &Vec<u8>| key.starts_with(prefix) && next.iter().all(|n| key < n);
        let moved = self.moved.range(from.to_vec()..).take_while(|(key, _)| is_in_page(key));
        let mut moved = moved.map(|(key, row)| (key.clone(), row.clone())).peekable();
        if moved.peek().is_none() {
            return Ok(Page::new(rows, next.clone()));
        }
        let rows = BTreeMap::from_iter(rows.into_iter().chain(moved));
        Ok(Page::new(rows.into_iter().collect(), next))
    }
}
