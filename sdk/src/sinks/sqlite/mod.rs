//! A table of an SQLite database, which gets each record exactly once.

mod job;
mod table;

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, fs};

use parking_lot::Mutex;

use self::job::Job;
pub(super) use self::job::close_interrupted_run;
use self::table::{Kept, Table};
use super::state;
use crate::paths::resolve;
use crate::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use crate::source::Chunk;
use crate::{Commit, Error, Iter, Result, Sink, SplitId};

/// SQLite has no queue of writers: one that waits tries again every 100 ms. So after writing for
/// this long, the sink pauses for `TURN_OF_OTHERS`, which lets a waiting writer in.
const LONGEST_TURN: Duration = Duration::from_secs(2);
const TURN_OF_OTHERS: Duration = Duration::from_millis(120);

/// Writes a row for each record, with the checkpoints in the rows' own transaction.
///
/// | column | holds |
/// |---|---|
/// | `split` | its name |
/// | `offset` | the record's position: an integer, or else text |
/// | `key`, `value` | text, or a blob if it is not UTF-8 or holds a NUL; null if there is none |
/// | `timestamp` | text such as `2026-03-01T08:00:00.000Z`, or null |
/// | `headers` | a JSON array as in [`Format::Jsonl`](crate::sink::Format::Jsonl), or null |
///
/// `rowid` rises in the order of delivery, even if other programs delete rows. The database is put
/// in WAL mode, so that they can use it meanwhile. The checkpoints are in its `leftoff_` tables.
#[must_use]
pub struct Sqlite {
    path: PathBuf,
    table: String,
    job: Option<Job>,
    is_job_stored: bool,
    open: Option<Arc<Mutex<Open>>>,
    /// The count of this job's commits, as last seen.
    commits: Option<i64>,
    /// The splits that the table has a checkpoint for.
    splits: Arc<Mutex<HashSet<SplitId>>>,
    rows: Vec<(SplitId, Chunk)>,
}

struct Open {
    table: Table,
    turn_began: Instant,
    last_commit: Instant,
}

impl Sqlite {
    /// Writes to the table `records` of the database at `path`. Both are made if they are missing.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (job, is_job_stored, open, commits, splits, rows) = Default::default();
        Self {
            path: resolve(path.as_ref()),
            table: "records".into(),
            job,
            is_job_stored,
            open,
            commits,
            splits,
            rows,
        }
    }

    /// The table's name, which may be any text. One that exists must have the columns above.
    pub fn table(self, name: impl Into<String>) -> Self {
        Self { table: name.into(), ..self }
    }

    fn connect(&self, may_create: bool) -> Result<Table> {
        let job = self.job.as_ref().map_or("", |job| &job.id);
        Table::open(&self.path, &self.table, job, may_create)
    }

    fn kept(&self) -> Result<Kept> {
        if self.path.exists() { self.connect(false)?.kept() } else { Ok(Kept::default()) }
    }

    /// The stored job if the table knows it, or else a new one.
    fn find_job(&mut self, context: &Context) -> Result<Job> {
        self.job = Job::load(context.store())?;
        let (kept, stored) = (self.kept(), self.job.take());
        let (path, table) = (self.path.clone().into(), self.table.clone());
        self.is_job_stored = kept?.commits > 0;
        match stored {
            Some(job) if self.is_job_stored => {
                let job = Job { path, ..job };
                return context.store().commit(job.to_commit()).map(|()| job);
            }
            Some(job) if job.commits > 0 && (&job.path, &job.table) == (&path, &table) => {
                tracing::warn!(
                    "{} no longer has the rows that were written to it; they come again only after a reset",
                    self.path.display()
                )
            }
            _ => {}
        }
        Ok(Job { id: state::new_job(), path, table, commits: 0, is_open: false })
    }

    /// A commit that notes that the store has the checkpoints of all of the table's commits so far.
    fn note_commits(&mut self, is_open: bool) -> Commit {
        let commits = self.open.as_ref().map(|open| open.lock().table.commits()).or(self.commits);
        let Some(job) = &mut self.job else { return Commit::new() };
        (job.commits, job.is_open) = (commits.unwrap_or(0), is_open);
        if self.is_job_stored { job.to_commit() } else { job.to_first_commit() }
    }

    /// Closes the connection, which rolls back what is not committed.
    fn disconnect(&mut self) {
        self.commits = self.open.take().map(|open| open.lock().table.commits()).or(self.commits);
    }

    fn opened(&mut self) -> Result<Arc<Mutex<Open>>> {
        if let Some(open) = &self.open {
            return Ok(open.clone());
        }
        let (mut table, now) = (self.connect(true)?, Instant::now());
        table.create(self.commits.unwrap_or(0))?;
        Ok(self
            .open
            .insert(Arc::new(Mutex::new(Open { table, turn_began: now, last_commit: now })))
            .clone())
    }
}

impl Sink for Sqlite {
    fn describe(&self) -> Description {
        let beside = |suffix| PathBuf::from([self.path.as_os_str(), suffix].join("".as_ref()));
        let files = ["", "-wal", "-shm"].map(|suffix| beside(suffix.as_ref()));
        let description =
            files.into_iter().fold(Description::new(Guarantee::ExactlyOnce), Description::writes);
        description.fills(&self.path, &self.table.to_ascii_lowercase())
    }

    fn probe(&mut self) -> Result<()> {
        table::check_name(&self.table)?;
        let (folder, shown) =
            (self.path.parent().unwrap_or(&self.path).join("."), self.path.display());
        let may_write = |path: &Path| rustix::fs::access(path, rustix::fs::Access::WRITE_OK);
        let unwritable = |cause| {
            Error::invalid(format!("can't write to {shown}"))
                .with_cause(std::io::Error::from(cause))
        };
        may_write(&folder).map_err(|cause| {
            unwritable(cause).with_hint("make its folder first, and let this user write there")
        })?;
        match fs::metadata(&self.path) {
            Ok(found) if !found.is_file() => {
                Err(Error::invalid(format!("{shown} is not a database")))
            }
            Ok(_) => may_write(&self.path)
                .map_err(unwritable)
                .and_then(|()| self.connect(false)?.check_columns()),
            Err(_) => Ok(()),
        }
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.rows.clear();
        self.disconnect();
        self.probe()?;
        let job = self.job.clone().map_or_else(|| self.find_job(context), Ok)?;
        self.job = Some(job.clone());
        let kept = self.kept()?;
        // Allow for one commit more than was seen, as the one that failed may have taken effect.
        if self.commits.is_some_and(|seen| !(seen..=seen + 1).contains(&kept.commits)) {
            return Err(table::taken_over(&self.path));
        }
        self.commits = Some(kept.commits);
        *self.splits.lock() = kept.after(0).into_keys().collect();
        job.checkpoints(&kept, context.store()).map(Recovered::InSink)
    }

    fn write(&mut self, _: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let bytes = |record: crate::Record<'_>| {
            [record.key(), record.value()].into_iter().flatten().map(<[u8]>::len).sum::<usize>()
        };
        let mut chunk = Chunk::with_capacity(records.len(), records.clone().map(bytes).sum());
        records.for_each(|record| chunk.push_copy(record));
        let count = chunk.len();
        self.rows.push((split.clone(), chunk));
        Ok(count)
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        let (open, rows) = (self.opened()?, std::mem::take(&mut self.rows));
        let (checkpoints, context) = (checkpoints.clone(), context.clone());
        let (mut intent, splits) = (self.note_commits(true), self.splits.clone());
        for split in checkpoints.keys().filter(|split| splits.lock().insert((*split).clone())) {
            intent = context.split(split)?.iter().fold(intent, job::note_start);
        }
        context.store().commit(intent)?;
        self.is_job_stored = true;
        Ok(Prepared::later(move || {
            let open = &mut *open.lock();
            if open.turn_began.elapsed() >= LONGEST_TURN
                || open.last_commit.elapsed() >= TURN_OF_OTHERS
            {
                std::thread::sleep(TURN_OF_OTHERS.saturating_sub(open.last_commit.elapsed()));
                open.turn_began = Instant::now();
            }
            let ended = open.table.commit(&rows, &checkpoints, &context)?;
            open.last_commit = Instant::now();
            ended.iter().for_each(|split| _ = splits.lock().remove(split));
            Ok(ended.iter().fold(Commit::new(), job::forget_start))
        }))
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        // If the table is locked, a commit is under way, and makes this check itself.
        self.opened()?.try_lock().map_or(Ok(()), |open| open.table.check_in_place())
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        let closed = self.note_commits(false);
        self.disconnect();
        if self.is_job_stored { context.store().commit(closed) } else { Ok(()) }
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite")
            .field("path", &self.path)
            .field("table", &self.table)
            .finish_non_exhaustive()
    }
}
