//! Cutting off what an interrupted run wrote after its last commit.
//!
//! | the mark | the file | outcome |
//! |---|---|---|
//! | absent | any | nothing is cut |
//! | unreadable, another store's, or older than a restore | any | nothing is cut |
//! | ours | gone from its folder, locked, or another file | nothing is cut |
//! | ours | shorter than the mark, or with other bytes before it | nothing is cut |
//! | ours | the same, under any name in its folder | the tail is copied, then cut |
//! | ours | a matching copy, at this run's own path | the tail is copied, then cut |
//! | that of the store which this one is a copy of | the same | nothing is cut |
//!
//! The mark is removed last, so a recovery that is interrupted is simply done again.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;

use super::mark::{self, OutputMark};
use crate::disk::{self, Appending, Disk, OpenFile, folder_of};
use crate::sinks::store_folder::Relation;
use crate::{Commit, Error, Result, SourceStore};

/// The copy of the last tail that was cut, in the store's directory.
pub(in crate::sinks) const LAST_CUT: &str = "last-cut";

/// The store and the source of each file sink that has recovered in this process. A recovery holds
/// this mutex throughout: the sources of a store share `last-cut`, and one recovery would mistake
/// another's file lock for that of a running sink.
static LIVE: Mutex<Vec<(PathBuf, String)>> = Mutex::new(Vec::new());
/// Pauses before trying a locked file again, as another process's probe holds the lock for a
/// moment.
const LOCK_PAUSES: [Duration; 3] = [Duration::from_millis(20); 3];

/// While it exists, no other source's recovery touches this source's mark or file.
pub(super) struct Live((PathBuf, String));

impl Live {
    pub fn new(source: &SourceStore) -> Self {
        let live = (source.store().path().to_owned(), source.name().to_owned());
        LIVE.lock().push(live.clone());
        Self(live)
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        let mut all = LIVE.lock();
        let at = all.iter().position(|live| *live == self.0);
        at.map(|at| all.swap_remove(at));
    }
}

/// Runs `work` while no recovery in this process holds a file's lock.
pub(super) fn between_recoveries<T>(work: impl FnOnce() -> T) -> T {
    let _turn = LIVE.lock();
    work()
}

/// Closes the open run of `own`, and of each other source of its store that is not running, since
/// two may take turns at one file. `out` is the file that this run is about to write to.
pub(in crate::sinks) fn close_interrupted_runs(
    disk: &dyn Disk,
    own: &SourceStore,
    out: Option<&Path>,
) -> Result<()> {
    let (live, store) = (LIVE.lock(), own.store());
    let is_live = |name: &str| live.iter().any(|(path, live)| path == store.path() && live == name);
    let sources = store.snapshot()?.sources()?;
    for name in sources.iter().map(|source| source.name()) {
        let is_own = name == own.name();
        if !is_own && is_live(name) {
            continue;
        }
        let source = store.source(name)?;
        let Some(stored) = source.get(mark::KEY)? else { continue };
        match OutputMark::decode(&stored) {
            Some(mark) if mark.stamp.holds_in(&source)? => {
                let recovery = Recovery { disk, mark: &mark, store: store.path(), out };
                let mut outcome = recovery.run();
                for pause in LOCK_PAUSES.into_iter().filter(|_| is_own) {
                    if matches!(outcome, Ok(Outcome::Locked)) {
                        std::thread::sleep(pause);
                        outcome = recovery.run();
                    }
                }
                match outcome.map_err(|cause| cant_cut(&mark, cause))? {
                    Outcome::Closed => {}
                    Outcome::Stuck(cause) if is_own => return Err(cant_cut(&mark, cause)),
                    Outcome::Stuck(cause) => {
                        tracing::warn!(
                            "{name:?} was interrupted: {}",
                            cant_cut(&mark, cause).summary()
                        );
                        continue;
                    }
                    Outcome::Locked if !is_own => continue,
                    Outcome::Locked => recovery.leave("is now locked"),
                    Outcome::Refused(error) => return Err(error),
                }
            }
            _ => tracing::warn!(
                "{name:?} was restored with a run open, so nothing is cut from its file"
            ),
        }
        source.commit(Commit::new().remove(mark::KEY))?;
    }
    Ok(())
}

fn cant_cut(mark: &OutputMark, cause: io::Error) -> Error {
    Error::io(format!("can't cut {} back to its last commit", mark.path.display()), cause)
        .with_hint("mend the cause, or move the file to another folder to leave it as it is")
}

enum Outcome {
    Closed,
    Locked,
    Refused(Error),
    /// The file can't be cut, and is not the one that this run writes to.
    Stuck(io::Error),
}

struct Recovery<'a> {
    disk: &'a dyn Disk,
    mark: &'a OutputMark,
    store: &'a Path,
    out: Option<&'a Path>,
}

impl Recovery<'_> {
    fn run(&self) -> io::Result<Outcome> {
        match self.cut_tails() {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => Ok(Outcome::Locked),
            outcome => outcome,
        }
    }

    fn cut_tails(&self) -> io::Result<Outcome> {
        let (mark, first) = (self.mark, self.mark.store_folder.as_ref());
        let relation = first.map(|first| first.relation_of(self.disk, self.store)).transpose()?;
        let mut has_cut_copy = false;
        if let Some(out) = self.out
            && self.disk.node(out)?.is_some()
        {
            let file = self.disk.open(out, None)?;
            let is_original = self.disk.node(&mark.path).ok().flatten() == Some(file.node()?);
            if let Some(first) = first.filter(|_| relation == Some(Relation::Copy) && is_original) {
                return Ok(Outcome::Refused(first.owns(out)));
            }
            has_cut_copy = self.is_matching_copy(&*file, out, relation)?;
            if has_cut_copy {
                self.cut(&*file, out)?;
            }
        }
        match (relation, has_cut_copy) {
            (Some(Relation::Copy), false) => {
                self.leave("belongs to the store that this is a copy of")
            }
            (Some(Relation::Same), _) | (_, false) => match self.cut_original(has_cut_copy) {
                Err(cause) if cause.kind() != io::ErrorKind::WouldBlock && !self.is_out()? => {
                    return Ok(Outcome::Stuck(cause));
                }
                cut => cut?,
            },
            (_, true) => {}
        }
        Ok(Outcome::Closed)
    }

    fn is_out(&self) -> io::Result<bool> {
        let node = self.out.map(|out| self.disk.node(out)).transpose()?.flatten();
        Ok(node.is_some_and(|node| node.inode == self.mark.file.inode))
    }

    /// Whether `file` is a copy of the marked file. Matching bytes alone could be another program's
    /// file, so it must also bear the run's attribute, or have been copied along with the store.
    fn is_matching_copy(
        &self,
        file: &dyn OpenFile,
        out: &Path,
        store: Option<Relation>,
    ) -> io::Result<bool> {
        let (mark, found) = (self.mark, file.identity()?);
        let came_with_store = match store {
            Some(Relation::Same) => false,
            Some(_) => mark.length > 0 || out.file_name() == mark.path.file_name(),
            None => mark.length > 0 && out != mark.path,
        };
        // A copy of a whole disk keeps its inodes.
        let is_other_file = found != mark.file || store == Some(Relation::Copy);
        Ok(is_other_file
            && found.run.map_or(came_with_store, |run| Some(run) == mark.file.run)
            && disk::still_has(file, mark.length, mark.ending)?)
    }

    fn cut_original(&self, is_quiet: bool) -> io::Result<()> {
        let mark = self.mark;
        let leave = |why| {
            if !is_quiet {
                self.leave(why);
            }
            Ok(())
        };
        // The whole folder may have been renamed, so also look in the folder of this run's output.
        let mut folders = [Some(&*mark.path), self.out].into_iter().flatten().map(folder_of);
        let find = |folder: &Path| {
            let found = self.disk.list(folder)?.into_iter().find(|f| f.inode == mark.file.inode);
            io::Result::Ok(found.map(|file| folder.join(file.name)))
        };
        let found = folders.find_map(|folder| find(folder).transpose());
        let Some(path) = found.transpose()? else {
            return leave("has since been moved or replaced");
        };
        let file = self.disk.open(&path, None)?;
        if file.identity()? != mark.file {
            leave("has since been replaced, or written by another run")
        } else if file.length()? < mark.length {
            leave("has since been shortened, which may have lost records")
        } else if !disk::still_has(&*file, mark.length, mark.ending)? {
            leave("has since been changed, which may have lost records")
        } else {
            self.cut(&*file, &path)
        }
    }

    fn leave(&self, why: &str) {
        let shown = self.mark.path.display();
        tracing::warn!(
            "a run was interrupted and {shown} {why}, so nothing is cut; its last records may repeat"
        );
    }

    fn cut(&self, file: &dyn OpenFile, path: &Path) -> io::Result<()> {
        let (length, kept) = (file.length()?, self.store.join(LAST_CUT));
        if length > self.mark.length {
            let unfinished = kept.with_extension("tmp");
            // The copy is private: it holds records, and other users may be able to enter the
            // store's folder.
            let copy = self.disk.open(&unfinished, Some(0o600))?;
            copy.cut(0)?;
            disk::copy(file, self.mark.length, &mut Appending(&*copy))?;
            copy.sync()?;
            self.disk.rename(&unfinished, &kept)?;
            self.disk.sync_folder(self.store)?;
            tracing::info!(
                "a run was interrupted: cutting {} uncommitted bytes from {}, to be read again (copy: {})",
                length - self.mark.length,
                path.display(),
                kept.display()
            );
        }
        // Cut and sync even if no tail shows: an earlier cut may not have reached the disk.
        file.cut(self.mark.length)?;
        file.sync()
    }
}
