//! The statements. A table's name is quoted, and all else is bound.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::types::{Null, ValueRef};
use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Statement, TransactionBehavior, params,
};

use crate::sink::{Checkpoints, Context, append_headers};
use crate::sinks::state;
use crate::source::Chunk;
use crate::{Checkpoint, Error, ErrorKind, Position, Record, Result, SplitId, Status};

const COLUMNS: &str = r#"rowid, split, "offset", "key", value, timestamp, headers"#;
/// One statement for many rows is about twice as fast as one for each.
const ROWS_AT_ONCE: usize = 64;
/// A database that stays locked for this long counts as an outage.
const LONGEST_LOCK: Duration = Duration::from_secs(2);
/// Checkpoints of deleted splits are dropped after about this many checkpoints are written.
const TIDY_EVERY: usize = 1024;

const OWN_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS leftoff_jobs (
        tbl TEXT COLLATE NOCASE, job TEXT, commits INTEGER NOT NULL, last_rowid INTEGER NOT NULL,
        PRIMARY KEY (tbl, job)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS leftoff_checkpoints (
        tbl TEXT COLLATE NOCASE, job TEXT, split TEXT, checkpoint TEXT NOT NULL,
        commits INTEGER NOT NULL,
        PRIMARY KEY (tbl, job, split)
    ) WITHOUT ROWID;";

pub(super) struct Table {
    connection: Connection,
    names: Names,
    inode: Option<u64>,
    /// The job's commits so far. Each commit checks this count against the database's, so that two
    /// copies of a store can't both write.
    commits: i64,
    /// How many checkpoints may be written before the next tidying.
    until_tidy: usize,
}

/// What the database has of a job.
#[derive(Default)]
pub(super) struct Kept {
    pub commits: i64,
    /// Each split's checkpoint, with the number of the commit that wrote it, from 1.
    checkpoints: Vec<(SplitId, Checkpoint, i64)>,
}

impl Kept {
    /// The checkpoints that were written after so many commits.
    pub fn after(&self, commits: i64) -> Checkpoints {
        let later = self.checkpoints.iter().filter(|(.., number)| *number > commits);
        later.map(|(split, checkpoint, _)| (split.clone(), checkpoint.clone())).collect()
    }
}

struct Names {
    path: PathBuf,
    table: String,
    quoted: String,
    job: String,
}

pub(super) fn check_name(table: &str) -> Result<()> {
    let lower = table.to_ascii_lowercase();
    let is_reserved =
        lower.starts_with("sqlite_") || ["leftoff_jobs", "leftoff_checkpoints"].contains(&&*lower);
    if table.is_empty() || table.contains('\0') || is_reserved {
        return Err(Error::invalid(format!("{table:?} can't be the table's name")).with_hint(
            "a name is not empty, holds no NUL, and is none of SQLite's or leftoff's own",
        ));
    }
    Ok(())
}

pub(super) fn taken_over(path: &Path) -> Error {
    let message =
        format!("{} was replaced, or a copy of this store has written to it", path.display());
    Error::new(ErrorKind::Diverged, message).with_hint(
        "run only one copy; when it starts again, it goes on from the database's checkpoints",
    )
}

fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|found| found.ino())
}

impl Table {
    pub fn open(path: &Path, table: &str, job: &str, may_create: bool) -> Result<Self> {
        let quoted = format!(r#""{}""#, table.replace('"', r#""""#));
        let names = Names { path: path.into(), table: table.into(), quoted, job: job.into() };
        let mut flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
        let connection = Connection::open_with_flags(path, flags)
            .and_then(|connection| connection.busy_timeout(LONGEST_LOCK).map(|()| connection))
            .map_err(|cause| names.error(cause))?;
        Ok(Self { connection, names, inode: inode(path), commits: 0, until_tidy: TIDY_EVERY })
    }

    pub fn commits(&self) -> i64 {
        self.commits
    }

    fn explained<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        result.map_err(|cause| self.names.error(cause))
    }

    fn has(&self, table: &str) -> Result<bool> {
        let sql = "SELECT count(*) > 0 FROM sqlite_schema WHERE name = ? COLLATE NOCASE";
        self.explained(self.connection.query_row(sql, [table], |row| row.get(0)))
    }

    pub fn check_columns(&self) -> Result<()> {
        match self.has(&self.names.table)? {
            true => self.explained(self.connection.prepare(&self.names.insert(1))).map(drop),
            false => Ok(()),
        }
    }

    pub fn kept(&self) -> Result<Kept> {
        if !self.has("leftoff_jobs")? {
            return Ok(Default::default());
        }
        let (connection, job) = (&self.connection, [&self.names.table, &self.names.job]);
        let read = || {
            let _snapshot = connection.unchecked_transaction()?;
            let sql = "SELECT commits FROM leftoff_jobs WHERE tbl = ? AND job = ?";
            let commits = connection.query_row(sql, job, |row| row.get(0)).optional()?;
            let sql = "SELECT split, checkpoint, commits FROM leftoff_checkpoints WHERE tbl = ? AND job = ?";
            let mut select = connection.prepare(sql)?;
            let rows = select.query_map(job, |row| row.try_into())?;
            Ok((commits, rows.collect::<rusqlite::Result<Vec<(String, String, i64)>>>()?))
        };
        let (commits, rows) = self.explained(read())?;
        let decode = |(split, json, number): (String, String, i64)| {
            Ok((split.into(), state::decode("leftoff_checkpoints", json.as_bytes())?, number))
        };
        let checkpoints = rows.into_iter().map(decode).collect::<Result<_>>()?;
        Ok(Kept { commits: commits.unwrap_or(0), checkpoints })
    }

    /// Makes what is missing. `commits` is the count that the recovery found.
    pub fn create(&mut self, commits: i64) -> Result<()> {
        self.commits = commits;
        self.explained(self.connection.execute_batch(&format!(
            r#"PRAGMA journal_mode = WAL;
               PRAGMA synchronous = FULL;
               PRAGMA journal_size_limit = 67108864;
               BEGIN IMMEDIATE;
               {OWN_TABLES}
               CREATE TABLE IF NOT EXISTS {} (split TEXT NOT NULL, "offset" INTEGER NOT NULL, "key" TEXT, value TEXT, timestamp TEXT, headers TEXT);
               COMMIT;"#,
            self.names.quoted
        )))
    }

    /// Fails if the database was moved or deleted. In WAL mode SQLite itself would go on writing to
    /// it.
    pub fn check_in_place(&self) -> Result<()> {
        if inode(&self.names.path) == self.inode {
            return Ok(());
        }
        let message = format!("another program has moved or deleted {}", self.names.path.display());
        Err(Error::new(ErrorKind::SinkFailed, message)
            .with_hint("its last rows are in the -wal file beside it; move a database only while nothing has it open"))
    }

    /// Commits rows and checkpoints as one. Returns the splits that have ended, whose checkpoints
    /// it has dropped.
    pub fn commit(
        &mut self,
        rows: &[(SplitId, Chunk)],
        checkpoints: &Checkpoints,
        context: &Context,
    ) -> Result<Vec<SplitId>> {
        self.check_in_place()?;
        self.until_tidy = self.until_tidy.saturating_sub(checkpoints.len());
        let mut ended = Vec::new();
        if self.until_tidy == 0 {
            let kept = self.kept()?.after(0);
            self.until_tidy = TIDY_EVERY + kept.len();
            for split in kept.into_keys() {
                if context.split(&split)?.is_none_or(|found| found.status() == Status::Deleted) {
                    ended.push(split);
                }
            }
        }
        let written = self.write(rows, checkpoints, &ended);
        if !self.explained(written)? {
            return Err(taken_over(&self.names.path));
        }
        self.commits += 1;
        Ok(ended)
    }

    /// Returns false, and writes nothing, if the job's count of commits is not ours.
    fn write(
        &self,
        rows: &[(SplitId, Chunk)],
        checkpoints: &Checkpoints,
        ended: &[SplitId],
    ) -> rusqlite::Result<bool> {
        let Names { table, quoted, job, .. } = &self.names;
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
        let sql = format!(
            "SELECT coalesce((SELECT commits FROM leftoff_jobs WHERE tbl = ?1 AND job = ?2), 0),
                    max(coalesce((SELECT max(last_rowid) FROM leftoff_jobs WHERE tbl = ?1), 0),
                        coalesce((SELECT max(rowid) FROM {quoted}), 0))"
        );
        let (commits, last_rowid): (i64, i64) = transaction
            .prepare_cached(&sql)?
            .query_row([table, job], |row| Ok((row.get(0)?, row.get(1)?)))?;
        if commits != self.commits {
            return Ok(false);
        }
        let (mut many, mut one) = (
            transaction.prepare_cached(&self.names.insert(ROWS_AT_ONCE))?,
            transaction.prepare_cached(&self.names.insert(1))?,
        );
        let mut left: usize = rows.iter().map(|(_, chunk)| chunk.len()).sum();
        let last_rowid_after = last_rowid.saturating_add(left as i64);
        let mut records =
            rows.iter().flat_map(|(split, chunk)| chunk.iter().map(move |record| (split, record)));
        // Only the first row gets a rowid. SQLite numbers the rest by itself, which is faster.
        let mut rowid = Some(last_rowid.saturating_add(1));
        while left > 0 {
            let (insert, count) =
                if left >= ROWS_AT_ONCE { (&mut many, ROWS_AT_ONCE) } else { (&mut one, 1) };
            for (row, (split, record)) in records.by_ref().take(count).enumerate() {
                bind(insert, row * 7, rowid.take(), split, record)?;
            }
            insert.raw_execute()?;
            left -= count;
        }
        drop((many, one));
        for split in ended {
            let sql = "DELETE FROM leftoff_checkpoints WHERE tbl = ? AND job = ? AND split = ?";
            transaction.prepare_cached(sql)?.execute([table, job, split.as_str()])?;
        }
        for (split, checkpoint) in checkpoints {
            let json = serde_json::to_string(checkpoint).unwrap_or_default();
            let sql = "REPLACE INTO leftoff_checkpoints VALUES (?, ?, ?, ?, ?)";
            transaction.prepare_cached(sql)?.execute(params![
                table,
                job,
                split.as_str(),
                json,
                commits + 1
            ])?;
        }
        let sql = "REPLACE INTO leftoff_jobs VALUES (?, ?, ?, ?)";
        transaction.prepare_cached(sql)?.execute(params![
            table,
            job,
            commits + 1,
            last_rowid_after
        ])?;
        transaction.commit().map(|()| true)
    }
}

fn bind(
    insert: &mut Statement<'_>,
    before: usize,
    rowid: Option<i64>,
    split: &str,
    record: Record<'_>,
) -> rusqlite::Result<()> {
    insert.raw_bind_parameter(before + 1, rowid)?;
    insert.raw_bind_parameter(before + 2, split)?;
    match record.position() {
        Position::Offset(offset) => match i64::try_from(offset) {
            Ok(offset) => insert.raw_bind_parameter(before + 3, offset)?,
            // Too large for an integer. Store a blob, as the column would turn text into a rounded
            // float.
            Err(_) => insert.raw_bind_parameter(before + 3, offset.to_string().into_bytes())?,
        },
        other => insert.raw_bind_parameter(before + 3, other.to_string())?,
    }
    insert.raw_bind_parameter(before + 4, text_or_blob(record.key()))?;
    insert.raw_bind_parameter(before + 5, text_or_blob(record.value()))?;
    insert.raw_bind_parameter(before + 6, record.timestamp().map(|time| format!("{time:.3}")))?;
    if record.headers().len() == 0 {
        return insert.raw_bind_parameter(before + 7, Null);
    }
    let mut headers = Vec::new();
    append_headers(record, &mut headers);
    insert.raw_bind_parameter(before + 7, text_or_blob(Some(&headers)))
}

/// Bytes with a NUL become a blob even if they are UTF-8, as SQLite's functions end a text at a
/// NUL.
fn text_or_blob(bytes: Option<&[u8]>) -> ValueRef<'_> {
    match bytes {
        Some(text) if str::from_utf8(text).is_ok() && memchr::memchr(0, text).is_none() => {
            ValueRef::Text(text)
        }
        Some(bytes) => ValueRef::Blob(bytes),
        None => ValueRef::Null,
    }
}

impl Names {
    fn insert(&self, rows: usize) -> String {
        let values = vec!["(?, ?, ?, ?, ?, ?, ?)"; rows].join(", ");
        format!("INSERT INTO {} ({COLUMNS}) VALUES {values}", self.quoted)
    }

    fn error(&self, cause: rusqlite::Error) -> Error {
        let message =
            format!("can't write to the table {:?} of {}", self.table, self.path.display());
        let kind = match cause.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => ErrorKind::Unreachable,
            Some(ErrorCode::DiskFull) => {
                return Error::io(message, io::Error::new(io::ErrorKind::StorageFull, cause));
            }
            Some(
                ErrorCode::SystemIoFailure
                | ErrorCode::CannotOpen
                | ErrorCode::OutOfMemory
                | ErrorCode::FileLockingProtocolFailed,
            ) => ErrorKind::Io,
            Some(ErrorCode::ConstraintViolation | ErrorCode::TooBig | ErrorCode::TypeMismatch) => {
                return Error::new(ErrorKind::Rejected, format!("{message}: {cause}")).with_hint(
                    "if no row would fit, mend the table and skip nothing: any other column needs a \
                     default, and in a STRICT table key and value need the type ANY",
                );
            }
            Some(ErrorCode::DatabaseCorrupt) => ErrorKind::SinkFailed,
            Some(ErrorCode::NotADatabase | ErrorCode::ReadOnly) => ErrorKind::InvalidInput,
            _ => {
                // The error's own text would repeat the whole statement.
                let why = match cause {
                    rusqlite::Error::SqlInputError { msg, .. } => msg,
                    cause => cause.to_string(),
                };
                return Error::invalid(format!("{message}: {why}")).with_hint(
                    "it needs a rowid and the columns split, offset, key, value, timestamp and headers; \
                     or name a table that does not exist yet",
                );
            }
        };
        Error::new(kind, format!("{message}: {cause}"))
    }
}
