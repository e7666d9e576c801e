//! Telling a store from a copy of it, which has the same id and the same state.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::disk::Disk;

/// The store's folder, when some state was written.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StoreFolder {
    path: OsString,
    inode: Option<u64>,
}

/// How a store relates to the original one that wrote some state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Relation {
    Same,
    /// The store is in another folder, and the original folder is gone.
    Moved,
    /// The original store is still there, and still owns its output.
    Copy,
}

impl StoreFolder {
    pub fn of(disk: &dyn Disk, store: &Path) -> io::Result<Self> {
        Ok(Self { path: store.into(), inode: disk.node(store)?.map(|node| node.inode) })
    }

    pub fn relation_of(&self, disk: &dyn Disk, store: &Path) -> io::Result<Relation> {
        // An error counts as absence, as this user may not be allowed to see the original folder.
        let (first, ours) = (disk.node(self.path.as_ref()).ok().flatten(), disk.node(store)?);
        Ok(if first != ours && first.is_some_and(|first| Some(first.inode) == self.inode) {
            Relation::Copy
        } else if ours.map(|ours| ours.inode) == self.inode {
            Relation::Same
        } else {
            Relation::Moved
        })
    }

    /// The error for a copy of a store that was given the output in which the original has a run
    /// open.
    pub fn owns(&self, output: &Path) -> Error {
        let (output, first) = (output.display(), self.path.display());
        Error::invalid(format!(
            "{output} has an open run of the store {first}, of which this is a copy"
        ))
        .with_hint("go on with that store, or remove it, or give this one a copy of the output")
    }
}
