//! What the store keeps about the `--out` file while a run is open.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use leftoff::{HistoryKind, Result, Store};
use serde::{Deserialize, Serialize};

use super::files::{Identity, OpenFile};

/// The mark's key in the source's application state. A run is open for as long as it is there.
pub(super) const KEY: &str = "leftoff.ingest.out";
/// How much of the file a mark vouches for.
const ENDING_BYTES: u64 = 4096;

/// Stored as a line of JSON, and then the path, which need not be text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mark {
    #[serde(skip)]
    pub path: PathBuf,
    pub file: Identity,
    /// The bytes that the checkpoints account for.
    pub length: u64,
    /// The checksum of the last of them, which shows a file that was rewritten in place.
    pub ending: u32,
    /// The store that wrote this. A dump carries a mark into other stores.
    pub store: String,
    /// The source's newest restore then. A dump carries an old mark back into its own store, too.
    pub restore: Option<u64>,
}

impl Mark {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = serde_json::to_vec(self).unwrap_or_default();
        bytes.push(b'\n');
        bytes.extend_from_slice(self.path.as_os_str().as_bytes());
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut parts = bytes.splitn(2, |byte| *byte == b'\n');
        let mark = serde_json::from_slice(parts.next()?).ok()?;
        Some(Self { path: OsStr::from_bytes(parts.next()?).into(), ..mark })
    }
}

/// The bytes of a file just before `length`.
pub(super) fn ending(file: &dyn OpenFile, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length.min(ENDING_BYTES) as usize];
    file.read_at(length - bytes.len() as u64, &mut bytes).map(|()| bytes)
}

/// The id in the history of the newest change that can bring an old mark of a source back: a
/// restore, or forgetting the source, which can be undone.
pub(super) fn newest_restore(store: &Store, source: &str) -> Result<Option<u64>> {
    store.snapshot()?.history().try_fold(None, |newest, entry| {
        let entry = entry?;
        let is_restore = matches!(entry.kind(), HistoryKind::Restore | HistoryKind::Forget)
            && entry.source() == source;
        Ok(if is_restore { Some(entry.id()) } else { newest })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stored = br#"{"file":{"inode":1,"born":2,"run":3},"length":4,"ending":5,"store":"id","restore":6}
/srv/out"#;
        let mark = Mark::decode(stored).unwrap();
        assert_eq!((mark.length, mark.path.to_str()), (4, Some("/srv/out")));
        assert_eq!(mark.encode(), stored);
    }
}
