//! One file, which gets each record exactly once.
//!
//! 1. The file's name and content are durable, and an [`OutputMark`] is committed, before the first write.
//! 2. A length is committed only after a sync of that much, and together with the checkpoints. So
//!    the bytes up to the mark's length are exactly the records before the checkpoints.
//! 3. After any failure nothing is written until the file is cut back to the stored mark. A sync
//!    is never tried again: what it failed to write may be readable and yet never reach the disk.
//! 4. The mark is removed only when nothing of ours follows its length, and without it nothing is cut.

mod mark;
mod recovery;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use rustix::fs::Access;

use self::mark::OutputMark;
#[cfg(test)]
pub(super) use self::recovery::LAST_CUT;
pub(super) use self::recovery::close_interrupted_runs;
use self::recovery::{Live, between_recoveries};
use super::store_folder::StoreFolder;
use crate::disk::{self, Disk, OpenFile, OsDisk, failed, folder_of};
use crate::paths::resolve;
use crate::sink::{Checkpoints, Context, Description, Formatter, Guarantee, Prepared, Recovered};
use crate::{Commit, Error, ErrorKind, Iter, Remedy, Result, Sink, SplitId};

/// Enough to make a system call cheap, and little enough to stay in the processor's cache.
pub(super) const WRITE_BYTES: usize = 256 << 10;
pub(super) const COMMIT_BYTES: usize = 64 << 20;
/// Each commit writes a block of the file again and one of the journal, which wears a flash card.
const COMMIT_WITHIN: Duration = Duration::from_millis(750);

/// Appends each record to one file, exactly once.
///
/// The file is synced, and then its length is committed with the checkpoints. The next run cuts off
/// whatever follows that length, so a program that follows the file can see its last records twice.
/// If the file is renamed, the sink goes on in a new one at its path. It must be the only writer.
#[must_use]
pub struct File {
    path: PathBuf,
    formatter: Formatter,
    pub(super) disk: Arc<dyn Disk>,
    unwritten: Vec<u8>,
    open: Option<Open>,
    /// Declared after `open`, so that the file is unlocked before this is dropped.
    live: Option<Live>,
}

struct Open {
    file: Arc<dyn OpenFile>,
    /// The file's path, with links resolved.
    path: PathBuf,
    /// `None` until the first write.
    run: Option<Run>,
}

struct Run {
    committed: OutputMark,
    /// The mark whose commit is under way, or has failed with an outcome that only the store knows.
    prepared: Option<OutputMark>,
    /// Where the last write ended, or would have if it failed.
    end: u64,
    /// The length at which the file ends in someone else's unfinished record.
    unfinished_at: Option<u64>,
}

impl File {
    /// Writes JSON lines to `path`, whose folder must exist.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let path = std::path::absolute(&path).unwrap_or_else(|_| path.as_ref().into());
        let (formatter, unwritten, open) = Default::default();
        Self { path, formatter, disk: Arc::new(OsDisk), unwritten, open, live: None }
    }

    /// How to write a record.
    pub fn format(self, format: impl Into<Formatter>) -> Self {
        Self { formatter: format.into(), ..self }
    }

    fn opened(&mut self) -> Result<&mut Open> {
        let open = match self.open.take() {
            Some(open) => open,
            None => {
                let path = resolve(&self.path);
                let file = self.disk.open(&path, Some(0o666)).map_err(failed("open", &path))?;
                Open { file, path, run: None }
            }
        };
        Ok(self.open.insert(open))
    }

    fn is_in_place(&self, open: &Open) -> Result<bool> {
        let look = || Ok(self.disk.node(&self.path)? == Some(open.file.node()?));
        look().map_err(failed("look at", &self.path))
    }

    /// Fails unless the file is at its path, and ends where our last write did.
    fn look(&self) -> Result<()> {
        let Some(open) = &self.open else { return Ok(()) };
        if !self.is_in_place(open)? {
            return Err(match open.file.was_deleted_at(&open.path) {
                Ok(true) if open.run.is_some() => shortened(&open.path),
                Ok(_) => Error::new(ErrorKind::Fenced, "the output was renamed"),
                Err(cause) => failed("look at", &open.path)(cause),
            });
        }
        let Some(run) = &open.run else { return Ok(()) };
        match open.file.length().map_err(failed("read", &open.path))? {
            length if length < run.end => Err(shortened(&open.path)),
            length if length > run.end => Err(extended(&open.path)),
            _ => Ok(()),
        }
    }

    fn begin(&mut self, context: &Context) -> Result<()> {
        let (disk, terminator) = (self.disk.clone(), self.formatter.format().terminator());
        let Open { file, path, run: run @ None } = self.opened()? else { return Ok(()) };
        let (store, stamp) = (context.store().store(), context.stamp()?);
        let begin = || {
            file.claim()?;
            disk.sync_folder(folder_of(path))?;
            let length = file.length()?;
            let ending = disk::ending(&**file, length)?;
            let committed = OutputMark {
                path: path.clone(),
                file: file.identity()?,
                length,
                ending: crc32fast::hash(&ending),
                stamp,
                store_folder: Some(StoreFolder::of(&*disk, store.path())?),
            };
            let unfinished_at = ending.last().filter(|byte| **byte != terminator).map(|_| length);
            Ok(Run { committed, prepared: None, end: length, unfinished_at })
        };
        let begun = begin().map_err(failed("sync", path))?;
        // If this commit fails, `recover` finds no run, and removes any mark as it would after a
        // crash.
        context.store().commit(begun.committed.to_commit())?;
        *run = Some(begun);
        Ok(())
    }

    fn write_out(&mut self, context: &Context) -> Result<()> {
        if self.unwritten.is_empty() {
            return self.look();
        }
        self.begin(context)?;
        self.look()?;
        let Some(Open { file, path, run: Some(run) }) = &mut self.open else { return Ok(()) };
        if run.unfinished_at == Some(run.end) {
            self.unwritten.insert(0, self.formatter.format().terminator());
        }
        run.end += self.unwritten.len() as u64;
        file.append(&self.unwritten).map_err(failed("write to", path))?;
        self.unwritten.clear();
        Ok(())
    }

    /// Cuts the open run back to its last commit. Returns whether the run can go on in that file.
    fn cut_back(&mut self, context: &Context) -> Result<bool> {
        let Some(open) = &self.open else { return Ok(false) };
        let is_in_place = self.is_in_place(open)?;
        let Some(Open { file, path, run: Some(run) }) = &mut self.open else { return Ok(false) };
        if let Some(prepared) = &run.prepared
            && context.store().get(mark::KEY)? == Some(prepared.encode())
        {
            run.committed = prepared.clone();
        }
        run.prepared = None;
        let (length, found) = (run.committed.length, file.length().map_err(failed("read", path))?);
        // Once another program has changed the file, none of it is ours to cut.
        let is_ours = (length..=run.end).contains(&found);
        if run.end > length && is_ours {
            if file.is_deleted().map_err(failed("read", path))? {
                tracing::warn!(
                    "{} was packed or deleted before its last records were committed, so they may repeat",
                    path.display()
                );
            }
            file.cut(length).and_then(|()| file.sync()).map_err(failed("cut back", path))?;
            run.end = length;
        }
        if is_ours && is_in_place {
            return Ok(true);
        }
        let changed = if found < length { shortened(path) } else { extended(path) };
        // Make the rename durable, so that a power cut can't undo it and keep writes to the new
        // file.
        self.disk.sync_folder(folder_of(path)).ok();
        self.close(context)?;
        if is_in_place { Err(changed) } else { Ok(false) }
    }
}

impl Sink for File {
    fn describe(&self) -> Description {
        let description = Description::new(Guarantee::ExactlyOnce);
        description
            .paced(|pace| (pace.bytes, pace.longest) = (COMMIT_BYTES, COMMIT_WITHIN))
            .writes(&self.path)
            .fills(&self.path, "")
    }

    fn probe(&mut self) -> Result<()> {
        let path = resolve(&self.path);
        let probed = between_recoveries(|| {
            match self.disk.open(&path, None).map(|file| is_database(&*file)) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    may_write(folder_of(&path)).map(|()| false)
                }
                opened => opened,
            }
        });
        if probed.map_err(|cause| unwritable(&path, cause))? {
            return Err(Error::invalid(format!("{} is an SQLite database", path.display()))
                .with_hint("to write rows to it, put sqlite: before its name"));
        }
        Ok(())
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.unwritten.clear();
        self.live.get_or_insert_with(|| Live::new(context.store()));
        if !self.cut_back(context)? {
            self.open = None;
            close_interrupted_runs(&*self.disk, context.store(), Some(&resolve(&self.path)))?;
        }
        Ok(Recovered::InStore)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let taken = self.formatter.append(split, records, &mut self.unwritten, usize::MAX);
        if self.unwritten.len() >= WRITE_BYTES {
            self.write_out(context)?;
        }
        Ok(taken)
    }

    fn prepare(&mut self, context: &Context, _: &Checkpoints) -> Result<Prepared> {
        self.write_out(context)?;
        self.look()?;
        let Some(Open { file, path, run: Some(run) }) = &mut self.open else {
            return Ok(Prepared::done());
        };
        let ending = disk::ending_checksum(&**file, run.end).map_err(failed("read", path))?;
        let mark = OutputMark {
            length: run.end,
            ending,
            stamp: context.stamp()?,
            ..run.committed.clone()
        };
        let (file, mark) = (file.clone(), run.prepared.insert(mark).clone());
        Ok(Prepared::later(move || {
            file.sync().map_err(failed("sync", &mark.path)).map(|()| mark.to_commit())
        }))
    }

    fn publish(&mut self, _: &Context) -> Result<()> {
        if let Some(Open { run: Some(run), .. }) = &mut self.open
            && let Some(prepared) = run.prepared.take()
        {
            run.committed = prepared;
        }
        self.look()
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        self.opened()?;
        self.look()
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        if self.open.as_ref().is_some_and(|open| open.run.is_some()) {
            context.store().commit(Commit::new().remove(mark::KEY))?;
        }
        self.open = None;
        Ok(())
    }
}

impl fmt::Debug for File {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("File").field("path", &self.path).finish_non_exhaustive()
    }
}

fn is_database(file: &dyn OpenFile) -> bool {
    let mut head = [0; 16];
    file.read_at(0, &mut head).is_ok() && head == *b"SQLite format 3\0"
}

pub(super) fn may_write(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::WRITE_OK)?)
}

pub(super) fn unwritable(path: &Path, cause: io::Error) -> Error {
    let error = Error::invalid(format!("can't write to {}", path.display()));
    match cause.kind() {
        io::ErrorKind::WouldBlock => failed("open", path)(cause),
        io::ErrorKind::NotFound => error.with_cause(cause).with_hint("make its folder first"),
        _ => error.with_cause(cause),
    }
}

fn shortened(path: &Path) -> Error {
    let message = format!(
        "another program has changed or deleted {}, so records that were committed may be lost",
        path.display()
    );
    Error::new(ErrorKind::SinkFailed, message)
        .with_hint(
            "logrotate's copytruncate loses records: rotate by renaming, or write rolling files to \
             dir:PATH. If none is missing, start again",
        )
        .with_remedy(Remedy::Replay)
}

fn extended(path: &Path) -> Error {
    let message = format!("another program has written to {}", path.display());
    Error::new(ErrorKind::SinkFailed, message).with_hint(
        "leftoff must be its only writer; start again to append to it, which may repeat a few records",
    )
}
