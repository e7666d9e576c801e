//! The events that a kernel would give, worked out from what has changed.

use std::collections::BTreeMap;

use super::fs::{Fs, NodeId};
use crate::sources::file::disk::FileId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Told,
    /// The events are delivered, and come again with the next ones.
    Repeated,
    /// The reader learns only that some events were lost.
    Overflowed,
    Dropped,
}

/// The file system as of the last events.
#[derive(Default)]
pub(super) struct Events {
    moves: u64,
    links: BTreeMap<String, String>,
    writes: BTreeMap<NodeId, u64>,
    again: Vec<Option<FileId>>,
}

impl Events {
    /// The events since the last call. Each is a write to a file, or with `None` some other change.
    pub fn take(&mut self, fs: &Fs, fate: Fate) -> Vec<Option<FileId>> {
        let mut new = Vec::new();
        for (id, node) in fs.nodes.iter().enumerate() {
            // A file that no look can have found has no watch.
            if self.writes.insert(id, node.writes).is_some_and(|before| before != node.writes) {
                new.push(Some(fs.stamp(id).id()));
            }
        }
        if (self.moves, &self.links) != (fs.moves, &fs.links) {
            (self.moves, self.links) = (fs.moves, fs.links.clone());
            new.push(None);
        }
        let mut all = std::mem::take(&mut self.again);
        match fate {
            Fate::Told => all.extend(new),
            Fate::Repeated => {
                all.extend(&new);
                self.again = new;
            }
            Fate::Overflowed => all = vec![None],
            Fate::Dropped => all.clear(),
        }
        all
    }
}
