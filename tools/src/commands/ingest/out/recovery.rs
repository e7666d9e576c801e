//! Cutting off what an interrupted run wrote after its last commit.
//!
//! | the mark | the file | outcome |
//! |---|---|---|
//! | absent | any | nothing is cut |
//! | unreadable, another store's, or older than a restore | any | nothing is cut |
//! | ours | gone from its folder, locked, or another file | nothing is cut |
//! | ours | shorter than the mark, or with other bytes before it | nothing is cut |
//! | ours | the same, under any name in its folder | the tail is copied, then cut |
//!
//! The mark goes last, so a recovery that is interrupted is simply done again.

use std::io;
use std::path::Path;

use leftoff::{Commit, Error, Result, Store};

use super::files::{Files, OpenFile};
use super::folder;
use super::mark::{self, Mark};

/// The copy of the last tail that was cut, in the store's directory.
pub(super) const LAST_CUT: &str = "last-cut";
const COPY_BYTES: u64 = 1 << 20;

/// Closes the open run of every source: one process holds a store, so none of them is alive, and
/// two sources may take turns at one file. `out` is the file that this run is about to write to.
pub(crate) fn recover(files: &dyn Files, store: &Store, out: Option<&Path>) -> Result<()> {
    let sources = store.snapshot()?.sources()?;
    for name in sources.iter().map(|source| source.name()) {
        let source = store.source(name)?;
        let Some(stored) = source.get(mark::KEY)? else { continue };
        let restore = mark::newest_restore(store, name)?;
        match Mark::decode(&stored).filter(|m| m.store == store.id() && m.restore >= restore) {
            Some(mark) => cut_tail(files, &mark, store.path(), out).map_err(|cause| {
                let message = format!("can't cut {} back to its last commit", mark.path.display());
                Error::io(message, cause).with_hint(
                    "mend the cause, or move the file to another folder to leave it as it is",
                )
            })?,
            None => {
                tracing::warn!(
                    "{name:?} was restored with a run open, so nothing is cut from its --out file"
                )
            }
        }
        source.commit(Commit::new().remove(mark::KEY))?;
    }
    Ok(())
}

fn cut_tail(files: &dyn Files, mark: &Mark, store: &Path, out: Option<&Path>) -> io::Result<()> {
    let leave = |why: &str| {
        let shown = mark.path.display();
        tracing::warn!(
            "a run was interrupted and {shown} {why}, so nothing is cut; its last records may repeat"
        );
        Ok(())
    };
    // The whole folder may have been renamed, and this run given its new name.
    let mut folders = [Some(&*mark.path), out].into_iter().flatten().map(folder);
    let found = folders.find_map(|folder| files.find(folder, mark.file.inode).transpose());
    let Some(path) = found.transpose()? else { return leave("has since been moved or replaced") };
    let file = match files.open(&path, None) {
        Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return leave("is now locked"),
        opened => opened?,
    };
    if file.identity()? != mark.file {
        return leave("has since been replaced, or written by another run");
    }
    let length = file.length()?.unwrap_or(0);
    if length < mark.length || crc32fast::hash(&mark::ending(&*file, mark.length)?) != mark.ending {
        return leave("has since been changed");
    }
    if length > mark.length {
        keep_copy(files, &*file, mark.length..length, store)?;
        tracing::info!(
            "a run was interrupted: cutting {} uncommitted bytes from {}, to be read again (copy: {})",
            length - mark.length,
            path.display(),
            store.join(LAST_CUT).display()
        );
    }
    // Even with no tail in sight: an earlier cut may not have reached the disk.
    file.cut(mark.length)?;
    file.sync()
}

fn keep_copy(
    files: &dyn Files,
    file: &dyn OpenFile,
    tail: std::ops::Range<u64>,
    store: &Path,
) -> io::Result<()> {
    let unfinished = store.join(LAST_CUT).with_extension("tmp");
    // It holds records, and others may be able to enter the store's folder.
    let (copy, mut bytes) = (files.open(&unfinished, Some(0o600))?, Vec::new());
    copy.cut(0)?;
    for at in tail.clone().step_by(COPY_BYTES as usize) {
        bytes.resize((tail.end - at).min(COPY_BYTES) as usize, 0);
        file.read_at(at, &mut bytes)?;
        copy.write_at(at - tail.start, &bytes)?;
    }
    copy.sync()?;
    files.rename(&unfinished, &store.join(LAST_CUT))?;
    files.sync_folder(store)
}
