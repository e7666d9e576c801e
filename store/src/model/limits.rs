//! The bounds on what a store holds. Going past one is an error that changes nothing.
//! A later release may raise them.

use crate::{Error, Result};

/// The longest name of a source.
pub const SOURCE_NAME_BYTES: usize = 255;
/// The longest name of a split.
pub const SPLIT_NAME_BYTES: usize = 4200;
/// The longest token or sequence, and the longest identity or detail of a checkpoint.
pub const OPAQUE_BYTES: usize = 64 << 10;
/// The most parents of one split.
pub const PARENTS: usize = 1024;
/// The most acked ranges of one split.
pub const ACKED_RANGES: usize = 4096;
/// The most that one split's acked ranges may take, by
/// [`AckedRange::size_bytes`](crate::AckedRange::size_bytes).
pub const ACKED_BYTES: usize = 256 << 10;
/// The longest key of application state.
pub const STATE_KEY_BYTES: usize = 4 << 10;
/// The longest value of application state.
pub const STATE_VALUE_BYTES: usize = 4 << 20;
/// The most application state, keys and values together, in one commit.
pub const COMMIT_STATE_BYTES: usize = 64 << 20;
/// The longest URL, reason or name of who made a change.
pub const TEXT_BYTES: usize = 64 << 10;
/// The most history entries kept for operators' changes. As many again are kept for what commits
/// record: skips, gaps and the like. The oldest are dropped first.
pub const HISTORY_ENTRIES: u64 = 1000;
/// The most changes kept over all history entries of operators, and as many again for consumers.
/// The newest entry is always kept whole.
pub(crate) const HISTORY_CHANGES: u64 = 2_000_000;
/// The longest file of another system's offsets.
pub(crate) const OFFSETS_FILE_BYTES: usize = 256 << 20;
/// The longest line in a CSV file or a table of offsets.
pub const OFFSETS_LINE_BYTES: usize = 64 << 10;
/// The longest record of a dump.
pub const DUMP_RECORD_BYTES: usize = 64 << 20;
/// The most that one restore holds in memory, counting 200 bytes a row besides names and values.
pub(crate) const RESTORE_BYTES: u64 = 4 << 30;
/// The deepest nesting in a dump or a JSON file of offsets.
pub(crate) const JSON_DEPTH: usize = 32;

pub(crate) fn check(what: &str, bytes: usize, limit: usize) -> Result<()> {
    if bytes <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} has {bytes} bytes, and the limit is {limit}")))
}

/// Keys separate names with NUL, so no name may hold one.
pub(crate) fn check_name(what: &str, name: &str, limit: usize) -> Result<()> {
    if name.is_empty() || name.contains('\0') {
        return Err(Error::invalid(format!("{what} may not be empty or hold a NUL character")));
    }
    check(what, name.len(), limit)
}

pub(crate) fn check_state(key: &[u8], value: Option<&Vec<u8>>) -> Result<()> {
    check("a key of application state", key.len(), STATE_KEY_BYTES)?;
    check("a value of application state", value.map_or(0, Vec::len), STATE_VALUE_BYTES)
}
