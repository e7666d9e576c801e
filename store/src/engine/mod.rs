//! The open store: its files, what is not yet folded, and the leases.
//!
//! Invariants:
//! - One lock covers all of it, and is held from a group's first change until its sync returns.
//!   Changes are made in place with an undo log, and no reader can see one before it is durable.
//! - After a failed write the files are closed. The next call opens them again as after a crash,
//!   so nothing is ever built on a write whose outcome is unknown.

mod cell;
mod memory;
mod queue;
#[cfg(test)]
mod tests;
mod transaction;
mod unfolded;

use jiff::Timestamp;

pub(crate) use cell::{Cell, Effects};
pub(crate) use queue::Shared;
pub(crate) use transaction::Transaction;
pub(crate) use unfolded::{Frozen, Unfolded};

use self::memory::Memory;
use self::transaction::Scratch;
use crate::disk::files::{Directory, Opened, outcome_unknown};
use crate::disk::{Access, FORMAT, Reader, Rows, RowsMut, Writer, keys};
use crate::{Error, ErrorKind, LeaseEnd, Result};

/// A commit that would leave more removals than this unfolded is written as a fold. Until a fold,
/// every scan steps over the removed rows, and every snapshot copies their keys.
const MOST_REMOVED_ROWS: usize = 256;

pub(crate) fn now_ms() -> i64 {
    Timestamp::now().as_millisecond()
}

pub(crate) struct Engine {
    /// `None` once the store is closed.
    directory: Option<Directory>,
    /// `None` from a failure until the recovery.
    live: Option<Live>,
}

struct Live {
    memory: Memory,
    files: Opened,
    scratch: Scratch,
}

impl Engine {
    /// Opens the store, and returns its id too.
    pub fn open(directory: Directory) -> Result<(Self, [u8; 16])> {
        let live = Live::recover(&directory, Live::resume_or_fold)?;
        let id = live.files.journal.id();
        Ok((Self { directory: Some(directory), live: Some(live) }, id))
    }

    fn directory(&self) -> Result<&Directory> {
        self.directory.as_ref().ok_or_else(|| Error::new(ErrorKind::Closed, "the store is closed"))
    }

    /// Runs `work` on the open files, recovering first if need be. The files are out of `self`
    /// meanwhile, so a panic leaves them closed rather than half changed.
    fn with_live<T>(
        &mut self,
        effects: &mut Effects,
        work: impl FnOnce(&mut Live, &mut Effects) -> Result<T>,
    ) -> Result<T> {
        let mut live = match self.live.take() {
            Some(live) if !live.files.database.has_failed() => live,
            failed => {
                failed.into_iter().for_each(|live| live.abandon(LeaseEnd::Interrupted, effects));
                // Recover with a fold: only a fold shows that a full disk has room again.
                let live = Live::recover(self.directory()?, Live::fold_and_upgrade)?;
                tracing::info!("the store has recovered");
                live
            }
        };
        let result = work(&mut live, effects);
        match &result {
            Err(error) if error.kind() == ErrorKind::OutcomeUnknown => {
                live.abandon(LeaseEnd::Interrupted, effects);
            }
            _ => self.live = Some(live),
        }
        result
    }

    pub fn read<T>(
        &mut self,
        effects: &mut Effects,
        read: impl FnOnce(&dyn Rows) -> Result<T>,
    ) -> Result<T> {
        self.with_live(effects, |live, _| read(&live.memory))
    }

    /// The store as it is now. On a disk that can't be written, it is read as after a crash.
    pub fn freeze(&mut self, effects: &mut Effects) -> Result<Frozen> {
        let frozen = self.with_live(effects, |live, _| {
            Ok(Frozen::new(live.memory.unfolded_rows(), live.files.database.read()?))
        });
        match frozen {
            Err(error) if error.kind().is_transient() => Frozen::open(self.directory()?),
            frozen => frozen,
        }
    }

    /// Whether anyone holds a lease on a split of this source.
    pub fn has_lease_in(&self, source: &str) -> bool {
        self.live.as_ref().is_some_and(|live| live.memory.has_lease_under(&keys::split(source, "")))
    }

    /// Checks both files as an open would, through new handles that bypass redb's cache.
    pub fn check_files(&self) -> Result<()> {
        Frozen::open(self.directory()?).map(drop)
    }

    /// Makes all that `change` does durable with one sync.
    pub fn commit(
        &mut self,
        effects: &mut Effects,
        change: impl FnOnce(&mut Transaction<'_>),
    ) -> Result<()> {
        self.with_live(effects, |live, effects| {
            let room_bytes = live.files.journal.room_bytes();
            change(&mut Transaction::new(
                &mut live.memory,
                &mut live.scratch,
                now_ms(),
                room_bytes,
            ));
            let may_wait = live.memory.moved_splits() <= live.files.journal.most_splits()
                && live.memory.removed_rows() <= MOST_REMOVED_ROWS;
            let written = match live.scratch.payload.fitting().filter(|_| may_wait) {
                _ if live.scratch.payload.is_empty() => Ok(()),
                Some(payload) => live.files.journal.append(payload).map_err(journal_failed),
                None => live.fold(|_| Ok(())),
            };
            match written {
                Ok(()) => live.scratch.publish(effects),
                Err(_) => live.scratch.roll_back(&mut live.memory, 0),
            }
            live.memory.sweep_if_grown();
            written.map_err(outcome_unknown)
        })
    }

    /// Makes a change of any size as part of a fold. It holds in memory only the names of the
    /// splits that it writes in `watched` sources.
    pub fn commit_bulk<T>(
        &mut self,
        effects: &mut Effects,
        watched: &[String],
        change: impl FnOnce(&mut dyn RowsMut, i64) -> Result<T>,
    ) -> Result<T> {
        self.with_live(effects, |live, effects| {
            let mut touched = Effects::default();
            let result = live.fold(|writer| {
                change(&mut transaction::Bulk { writer, watched, touched: &mut touched }, now_ms())
            })?;
            live.memory.end_leases_that_differ(effects)?;
            effects.absorb(touched);
            Ok(result)
        })
    }

    pub fn close(&mut self, effects: &mut Effects) -> Result<()> {
        let Some(_directory) = self.directory.take() else { return Ok(()) };
        // After a failure there is nothing to save: every acknowledged change is on the disk.
        let Some(mut live) = self.live.take() else { return Ok(()) };
        live.memory.end_leases(LeaseEnd::Closed, effects);
        live.fold(|_| Ok(()))?;
        drop(live.memory);
        live.files.database.close()
    }
}

impl Live {
    /// Opens the files, and calls `settle` to make their content durable, since after a crash it
    /// may be only in the page cache.
    fn recover(directory: &Directory, settle: fn(&mut Self) -> Result<()>) -> Result<Self> {
        let (files, unfolded) = directory.open(Access::Write, Unfolded::replay)?;
        // The process that made the store may have been killed before it synced the rename.
        directory.sync()?;
        files.database.release()?;
        let memory = Memory::new(unfolded, files.database.read()?);
        let mut live = Self { memory, files, scratch: Scratch::default() };
        settle(&mut live).map_err(|cause| match cause.kind() {
            ErrorKind::OutcomeUnknown => {
                let message = format!("can't write the store {}", directory.path().display());
                let error = Error::new(ErrorKind::Io, message);
                match std::error::Error::source(&cause).and_then(|c| c.downcast_ref::<Error>()) {
                    Some(inner) => error.with_cause(inner.clone()),
                    None => error,
                }
            }
            _ => cause,
        })?;
        Ok(live)
    }

    /// Goes on with the journal's pass if it can, since a fold may rewrite most of the table.
    fn resume_or_fold(&mut self) -> Result<()> {
        let journal = &mut self.files.journal;
        let failed = |cause| outcome_unknown(journal_failed(cause));
        match journal.store_format() == FORMAT && journal.resume().map_err(failed)? {
            true => Ok(()),
            false => self.fold_and_upgrade(),
        }
    }

    /// A fold records the current format, so an older store's rows are upgraded in the same commit.
    fn fold_and_upgrade(&mut self) -> Result<()> {
        let format = self.files.journal.store_format();
        self.fold(|writer| crate::upgrade::upgrade(writer, format))
    }

    /// Moves all that is in memory, and then what `also` writes, into redb, and starts a new pass.
    fn fold<T>(&mut self, also: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        let meta = self.files.journal.next_pass();
        let result = self.files.database.write(|writer| {
            self.memory.write_to(writer)?;
            (writer as &mut dyn RowsMut).put(keys::META.to_vec(), &meta)?;
            also(writer)
        })?;
        let reader: Reader = self.files.database.read().map_err(outcome_unknown)?;
        self.files.journal.restart(meta).map_err(|e| outcome_unknown(journal_failed(e)))?;
        self.memory.folded(reader);
        Ok(result)
    }

    fn abandon(mut self, why: LeaseEnd, effects: &mut Effects) {
        self.memory.end_leases(why, effects);
    }
}

fn journal_failed(cause: std::io::Error) -> Error {
    Error::io("can't write the journal", cause)
}
