//! A restore and its outcome, as parts of messages to and from the store's holder.

use bincode::{BorrowDecode, Encode};

use super::{Item, Line, ROW_BYTES, Restore, SourcePlan, Wanted};
use crate::disk::codec::{Stored, WirePosition, WireSplit, optional};
use crate::model::{SplitRow, names};
use crate::{Error, Result, SourceInfo, SplitChange};

/// A part is sent once it reaches this size, which leaves room in a request for one more row.
const PART_BYTES: usize = 1 << 20;

#[derive(Encode, BorrowDecode)]
pub(crate) enum WireItem<'a> {
    Source { url: Option<&'a str>, started: bool, flags: u8 },
    Row { id: &'a str, row: WireSplit<'a> },
    Offset { id: &'a str, next: Option<WirePosition<'a>>, finished: bool, parents: Vec<&'a str> },
    State { key: &'a [u8], value: &'a [u8] },
    SourceWithDropped { url: Option<&'a str>, started: bool, flags: u8, dropped: u64 },
}

impl Restore {
    /// Calls `send` with a source's name and some of its items, each with its line.
    pub(crate) fn send(
        &self,
        mut send: impl FnMut(&str, Vec<(u64, WireItem<'_>)>) -> Result<()>,
    ) -> Result<()> {
        let (mut done, total) = (0, self.rows());
        for (source, staged) in &self.sources {
            let info = staged.info.iter().map(|info| {
                let (_, url, started, flags) = info.to_wire();
                let item = match staged.dropped {
                    0 => WireItem::Source { url, started, flags },
                    dropped => WireItem::SourceWithDropped { url, started, flags, dropped },
                };
                (staged.line, item, 0)
            });
            let splits = staged.splits.iter().map(|Line { number, key: id, value }| {
                let item = match value {
                    Wanted::Row(row) => WireItem::Row { id, row: row.to_wire() },
                    Wanted::Offset { next, finished, parents } => {
                        let next = next.as_ref().map(Stored::to_wire);
                        WireItem::Offset { id, next, finished: *finished, parents: names(parents) }
                    }
                };
                (*number, item, id.len() + value.weight_bytes())
            });
            let state = staged.state.iter().map(|Line { number, key, value }| {
                (*number, WireItem::State { key, value }, key.len() + value.len())
            });
            let (mut part, mut part_bytes) = (Vec::new(), 0);
            for (line, item, bytes) in info.chain(splits).chain(state) {
                part.push((line, item));
                part_bytes += ROW_BYTES + bytes;
                if part_bytes >= PART_BYTES {
                    send(source, std::mem::take(&mut part))?;
                    part_bytes = 0;
                }
                done += 1;
                self.progress.tell(done.min(total), total);
            }
            send(source, part)?;
        }
        Ok(())
    }

    pub(crate) fn receive(&mut self, source: &str, part: Vec<(u64, WireItem<'_>)>) -> Result<()> {
        part.into_iter().try_for_each(|(line, item)| {
            let garbled = || Error::invalid("a part of the restore can't be decoded");
            self.push(source, line, item.into_item(source).ok_or_else(garbled)?)
        })
    }
}

impl WireItem<'_> {
    fn into_item(self, source: &str) -> Option<Item> {
        Some(match self {
            Self::Source { url, started, flags } => {
                Item::Source(SourceInfo::from_wire((source, url, started, flags))?, 0)
            }
            Self::SourceWithDropped { url, started, flags, dropped } => {
                Item::Source(SourceInfo::from_wire((source, url, started, flags))?, dropped)
            }
            Self::Row { id, row } => Item::Split(id.into(), Wanted::Row(SplitRow::from_wire(row)?)),
            Self::Offset { id, next, finished, parents } => {
                let parents = parents.into_iter().map(Into::into).collect();
                Item::Split(id.into(), Wanted::Offset { next: optional(next)?, finished, parents })
            }
            Self::State { key, value } => Item::State(key.into(), value.into()),
        })
    }
}

#[derive(Encode, BorrowDecode)]
pub(crate) struct WireSourcePlan<'a> {
    source: &'a str,
    counts: [u64; 4],
    changes_info: bool,
    first_changes: Vec<(&'a str, [Option<WireSplit<'a>>; 2])>,
    already_read: Vec<&'a str>,
    history_id: Option<u64>,
}

impl Stored for SourcePlan {
    type Wire<'a> = WireSourcePlan<'a>;

    fn to_wire(&self) -> WireSourcePlan<'_> {
        let first_changes = self.first_changes.iter().map(|change| {
            let rows = [change.before(), change.after()].map(|s| s.map(|s| s.row.to_wire()));
            (change.split().as_str(), rows)
        });
        WireSourcePlan {
            source: &self.source,
            counts: [self.added, self.changed, self.removed, self.state_changes],
            changes_info: self.changes_info,
            first_changes: first_changes.collect(),
            already_read: names(&self.already_read),
            history_id: self.history_id,
        }
    }

    fn from_wire(wire: WireSourcePlan<'_>) -> Option<Self> {
        let [added, changed, removed, state_changes] = wire.counts;
        let first_changes = wire.first_changes.into_iter().map(|(id, [before, after])| {
            Some(SplitChange::new(wire.source, id.into(), optional(before)?, optional(after)?))
        });
        Some(Self {
            source: wire.source.into(),
            added,
            changed,
            removed,
            state_changes,
            changes_info: wire.changes_info,
            first_changes: first_changes.collect::<Option<_>>()?,
            already_read: wire.already_read.into_iter().map(Into::into).collect(),
            history_id: wire.history_id,
        })
    }
}
