//! The `--out` file, which gets each record exactly once.
//!
//! 1. The file's name and content are durable, and a [`Mark`] is committed, before the first write.
//! 2. A length is committed only after a sync of that much, and together with the checkpoints. So
//!    the bytes up to the mark's length are exactly the records before the checkpoints.
//! 3. After any failure nothing is written until the file is cut back to the stored mark. A sync
//!    is never tried again: what it failed to write may be readable and yet never reach the disk.
//! 4. The mark is removed only when nothing follows its length, and without it nothing is cut.

mod files;
mod mark;
mod recovery;
mod sink;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use leftoff::{Commit, Error, ErrorKind, Result, SourceStore, Watch};

use self::files::OpenFile;
pub(super) use self::files::{Files, OsFiles};
use self::mark::Mark;
pub(super) use self::recovery::recover;
pub(super) use self::sink::FileSink;

pub(super) struct OutFile {
    files: Arc<dyn Files>,
    file: Arc<dyn OpenFile>,
    path: PathBuf,
    store: SourceStore,
    /// `None` until the first write.
    run: Option<Run>,
    /// The store may hold a mark of ours.
    is_marked: bool,
    /// Something other than an advance changed the source's splits, which may have been a restore.
    disturbed: Arc<AtomicBool>,
    _watch: Watch,
}

struct Run {
    committed: Point,
    /// Its commit is under way, or has failed with an outcome that only the store knows.
    sealed: Option<Point>,
    /// Where the last write ended, or would have if it failed.
    end: u64,
    records: u64,
    /// The length at which the file ends in someone else's unfinished line.
    unfinished_line: Option<u64>,
    state: State,
}

/// A mark, and how many records this run had written by then.
#[derive(Clone)]
struct Point {
    mark: Mark,
    records: u64,
}

enum State {
    Writing,
    /// A write failed, and every later one fails likewise until the caller gives up.
    Failed(Error),
    MustCut,
    /// Another program has changed the file, so none of it is ours to cut.
    Disowned,
}

/// What has been written so far, on its way to a commit.
pub(super) struct Sealed {
    file: Arc<dyn OpenFile>,
    mark: Mark,
}

impl Sealed {
    /// Syncs the file, and gives the state to commit with the acks. Writes may go on meanwhile.
    pub fn sync(self) -> Result<Commit> {
        self.file.sync().map_err(failed("sync", &self.mark.path))?;
        Ok(Commit::new().put(mark::KEY, self.mark.encode()))
    }
}

impl OutFile {
    /// Opens or makes the file, and locks it. [`recover`] must have come first.
    pub fn open(files: Arc<dyn Files>, path: &Path, store: SourceStore) -> Result<Self> {
        let file = files.open(path, Some(0o666)).map_err(|cause| match cause.kind() {
            io::ErrorKind::WouldBlock => locked(path),
            _ => failed("open", path)(cause),
        })?;
        let disturbed = Arc::new(AtomicBool::new(false));
        let flag = disturbed.clone();
        let _watch = store.watch(move |_| flag.store(true, Ordering::SeqCst));
        let path = path.to_owned();
        Ok(Self { files, file, path, store, run: None, is_marked: false, disturbed, _watch })
    }

    /// Appends whole records. After an error, call [`give_up`](Self::give_up).
    pub fn write(&mut self, bytes: &[u8], records: u64) -> Result<()> {
        self.cut_back()?;
        let run = match self.run.take() {
            Some(run) => run,
            None => self.begin()?,
        };
        let run = self.run.insert(run);
        if let State::Failed(error) = &run.state {
            return Err(error.clone());
        }
        if self.file.length().map_err(failed("read", &self.path))? != Some(run.end) {
            run.state = State::Disowned;
        }
        if matches!(run.state, State::Disowned) {
            return Err(changed(&self.path));
        }
        let newline: &[u8] = if run.unfinished_line == Some(run.end) { b"\n" } else { b"" };
        for bytes in [newline, bytes].into_iter().filter(|bytes| !bytes.is_empty()) {
            let at = run.end;
            run.end += bytes.len() as u64;
            let written = self.file.write_at(at, bytes).map_err(failed("write to", &self.path));
            written.inspect_err(|error| run.state = State::Failed(error.clone()))?;
        }
        run.records += records;
        Ok(())
    }

    fn begin(&mut self) -> Result<Run> {
        let (file, path) = (&*self.file, &self.path);
        file.claim().map_err(failed("sync", path))?;
        self.files.sync_folder(folder(path)).map_err(failed("sync the folder of", path))?;
        let length = file.length().map_err(failed("read", path))?.ok_or_else(|| changed(path))?;
        let ending = mark::ending(file, length).map_err(failed("read", path))?;
        let mark = Mark {
            path: path.clone(),
            file: file.identity().map_err(failed("read", path))?,
            length,
            ending: crc32fast::hash(&ending),
            store: self.store.store().id(),
            restore: mark::newest_restore(&self.store.store(), self.store.name())?,
        };
        self.is_marked = true;
        self.store.commit(Commit::new().put(mark::KEY, mark.encode()))?;
        Ok(Run {
            committed: Point { mark, records: 0 },
            sealed: None,
            end: length,
            records: 0,
            unfinished_line: ending.last().filter(|byte| **byte != b'\n').map(|_| length),
            state: State::Writing,
        })
    }

    /// Starts a commit of all that was written. It ends in [`confirm`](Self::confirm) or
    /// [`give_up`](Self::give_up).
    pub fn seal(&mut self) -> Result<Sealed> {
        let Some(run) = self.run.as_mut().filter(|run| matches!(run.state, State::Writing)) else {
            return Err(Error::new(ErrorKind::Closed, "there is no output to commit"));
        };
        if self.disturbed.swap(false, Ordering::SeqCst) {
            run.committed.mark.restore =
                mark::newest_restore(&self.store.store(), self.store.name())
                    .inspect_err(|_| self.disturbed.store(true, Ordering::SeqCst))?;
        }
        let ending = mark::ending(&*self.file, run.end).map_err(failed("read", &self.path))?;
        let ending = crc32fast::hash(&ending);
        let mark = Mark { length: run.end, ending, ..run.committed.mark.clone() };
        run.sealed = Some(Point { mark: mark.clone(), records: run.records });
        Ok(Sealed { file: self.file.clone(), mark })
    }

    /// The sealed state is committed.
    pub fn confirm(&mut self) {
        if let Some(run) = &mut self.run
            && let Some(sealed) = run.sealed.take()
        {
            run.committed = sealed;
        }
    }

    /// Gives up all that is not committed, which will be read again. No commit may be under way.
    /// If the cut fails now, the next write or the finish makes it.
    pub fn give_up(&mut self) {
        if let Some(run) = &mut self.run
            && !matches!(run.state, State::Disowned)
            && run.end != run.committed.mark.length
        {
            run.state = State::MustCut;
        }
        if let Err(error) = self.cut_back() {
            tracing::debug!("the output is not cut back yet: {}", error.summary());
        }
    }

    fn cut_back(&mut self) -> Result<()> {
        let Some(run) = self.run.as_mut().filter(|run| matches!(run.state, State::MustCut)) else {
            return Ok(());
        };
        if let Some(sealed) = &run.sealed {
            if self.store.get(mark::KEY)? == Some(sealed.mark.encode()) {
                run.committed = sealed.clone();
            }
            run.sealed = None;
        }
        let (length, path) = (run.committed.mark.length, &self.path);
        let found = self.file.length().map_err(failed("read", path))?;
        if !found.is_some_and(|found| (length..=run.end).contains(&found)) {
            run.state = State::Disowned;
            return Err(changed(path));
        }
        self.file.cut(length).and_then(|()| self.file.sync()).map_err(failed("cut back", path))?;
        (run.end, run.records, run.state) = (length, run.committed.records, State::Writing);
        Ok(())
    }

    /// Closes the run. After an error it stays open, for the next one to recover.
    pub fn finish(&mut self) -> Result<()> {
        self.give_up();
        self.cut_back()?;
        if self.is_marked {
            self.store.commit(Commit::new().remove(mark::KEY))?;
        }
        Ok(())
    }

    /// The records that this run has committed.
    pub fn records(&self) -> u64 {
        self.run.as_ref().map_or(0, |run| run.committed.records)
    }
}

pub(super) fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn failed(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::io(format!("can't {verb} {}", path.display()), cause)
}

pub(super) fn locked(path: &Path) -> Error {
    Error::new(ErrorKind::Held, format!("{} is locked by another process", path.display()))
        .with_hint("stop that process, or give this one an --out of its own")
}

fn changed(path: &Path) -> Error {
    let message = format!("another program has changed or deleted {}", path.display());
    Error::new(ErrorKind::Closed, message).with_hint(
        "ingest must be its only writer; start again to append to it, which may repeat a few records",
    )
}
