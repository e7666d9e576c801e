//! What the store keeps about the file while a run is open.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Commit;
use crate::disk::Identity;
use crate::sink::Stamp;
use crate::sinks::store_folder::StoreFolder;

/// The mark's key in the source's application state. A run is open for as long as it is there.
pub(super) const KEY: &str = "leftoff.ingest.out";

/// Stored as a line of JSON, and then the path, which need not be text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct OutputMark {
    #[serde(skip)]
    pub path: PathBuf,
    pub file: Identity,
    /// The bytes that the checkpoints account for.
    pub length: u64,
    /// The checksum of the last bytes before `length`.
    pub ending: u32,
    #[serde(flatten)]
    pub stamp: Stamp,
    /// `None` in a mark of format 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub store_folder: Option<StoreFolder>,
}

impl OutputMark {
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

    pub fn to_commit(&self) -> Commit {
        Commit::new().put(KEY, self.encode())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let first = r#"{"file":{"inode":1,"born":2,"run":3},"length":4,"ending":5,"store":"id","restore":6"#;
        for more in ["", r#","store_folder":{"path":{"Unix":[47,115]},"inode":7}"#] {
            let stored = format!("{first}{more}}}\n/srv/out").into_bytes();
            let mark = OutputMark::decode(&stored).unwrap();
            assert_eq!((mark.length, mark.path.to_str()), (4, Some("/srv/out")));
            assert_eq!(mark.encode(), stored);
        }
    }
}
