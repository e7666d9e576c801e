//! Rolling files, which get each record exactly once.
//!
//! Records are appended to a hidden, plain *part*, whose length is committed with the checkpoints
//! as the file sink's is. The commit that ends a part comes after it is *sealed*: packed if need be,
//! and synced. Only after that commit does it get its name. [`recovery`] has what follows a crash.

mod folder;
mod names;
mod recovery;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use self::folder::Folder;
use self::names::{Name, Stage};
use self::recovery::{KEY, State, settle};
use super::file::{COMMIT_BYTES, WRITE_BYTES, may_write, unwritable};
use super::state;
use super::store_folder::{Relation, StoreFolder};
use crate::disk::{self, Disk, OpenFile, OsDisk, failed, folder_of};
use crate::paths::resolve;
use crate::sink::{
    Checkpoints, Context, Description, Format, Formatter, Guarantee, Prepared, Recovered,
};
use crate::{Error, ErrorKind, Iter, Result, Sink, SplitId};

/// How a [`Dir`] packs a file when it is finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// With gzip, at level 6.
    Gzip,
    /// With zstd, at level 3.
    Zstd,
}

/// Writes numbered files into a folder, with each record in exactly one.
///
/// A name such as `000000000042-3fa9c2d107be.jsonl.zst` has the number, and an id that tells this
/// source's files from any other's. A file gets its name only when it is whole and committed, and
/// never changes after that, so other programs may take it away. Until then its name starts with a
/// dot. The end of a run finishes it, and after a crash the next start does.
#[must_use]
pub struct Dir {
    path: PathBuf,
    formatter: Formatter,
    size: u64,
    age: Duration,
    compression: Compression,
    keep: Option<u64>,
    pub(super) disk: Arc<dyn Disk>,
    folder: Option<Folder>,
    /// The state as of the last `prepare`. `None` if the store has none.
    state: Option<State>,
    part: Option<Part>,
    unwritten: Vec<u8>,
    /// When the part got its first record. A recovery does not change that.
    began: Option<Instant>,
    /// `Some` while a commit is under way, with the part that it ends, if any.
    prepared: Option<Option<Name>>,
}

struct Part {
    name: Name,
    file: Arc<dyn OpenFile>,
    length: u64,
}

impl Dir {
    /// Writes JSON lines into `path`, which is made if its own folder exists.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (formatter, compression, keep, folder, state, part, unwritten, began, prepared) =
            Default::default();
        Self {
            path: resolve(path.as_ref()),
            size: 64 << 20,
            age: Duration::from_secs(3600),
            disk: Arc::new(OsDisk),
            formatter,
            compression,
            keep,
            folder,
            state,
            part,
            unwritten,
            began,
            prepared,
        }
    }

    /// How to write a record.
    pub fn format(self, format: impl Into<Formatter>) -> Self {
        Self { formatter: format.into(), ..self }
    }

    /// A file is finished by the record that brings it to this size, before packing. 64 MiB by default.
    pub fn size(self, bytes: u64) -> Self {
        Self { size: bytes.max(1), ..self }
    }

    /// A file is finished this long after its first record, if not before. An hour by default.
    pub fn age(self, age: Duration) -> Self {
        Self { age, ..self }
    }

    /// How to pack a finished file. By default it stays plain.
    pub fn compress(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// Deletes this source's oldest finished files while together they take more than this. The
    /// newest always stays. By default none is deleted.
    pub fn keep(self, bytes: u64) -> Self {
        Self { keep: Some(bytes), ..self }
    }

    fn part_name(&self, number: u64, job: &str) -> Name {
        let extension = match self.formatter.format() {
            Format::Jsonl => ".jsonl",
            Format::Raw => ".log",
            Format::Raw0 => ".raw0",
        };
        Name { number, stage: Stage::Part, job: job.into(), extension: extension.into() }
    }

    fn locked(&mut self) -> Result<Folder> {
        if self.folder.is_none() {
            let make = || {
                if self.disk.node(&self.path)?.is_none() {
                    self.disk.make_folder(&self.path)?;
                    self.disk.sync_folder(folder_of(&self.path))?;
                }
                Folder::lock(&self.disk, &self.path)
            };
            self.folder = make().map_err(failed("make", &self.path))?;
        }
        self.folder
            .clone()
            .ok_or_else(|| failed("make", &self.path)(io::ErrorKind::NotFound.into()))
    }

    /// The state of this run, which is stored before its first file is made.
    fn begun(&mut self, context: &Context) -> Result<State> {
        if let Some(state) = self.state.as_ref().filter(|state| state.is_open) {
            return Ok(state.clone());
        }
        let (folder, store) = (self.locked()?, context.store().store());
        let look = || {
            self.disk.sync_folder(folder_of(&self.path))?;
            Ok((folder.list()?, StoreFolder::of(&*self.disk, store.path())?))
        };
        let (files, store_folder) = look().map_err(failed("read", &self.path))?;
        let (job, number) = self.state.clone().map_or((state::new_job(), 1), |s| (s.job, s.number));
        let state = State {
            job,
            folder: self.path.clone().into(),
            store_folder,
            stamp: context.stamp()?,
            compression: self.compression,
            terminator: self.formatter.format().terminator(),
            is_open: true,
            number: number.max(files.last().map_or(0, |(name, _)| name.number + 1)),
            length: 0,
            ending: 0,
            lost_after_reset: None,
        };
        context.store().commit(state.to_commit())?;
        Ok(self.state.insert(state).clone())
    }

    fn write_out(&mut self, context: &Context) -> Result<()> {
        if self.part.is_none() && !self.unwritten.is_empty() {
            let (state, folder) = (self.begun(context)?, self.locked()?);
            let name = self.part_name(state.number, &state.job);
            let file = self.disk.open(&folder.path_of(&name), Some(0o666));
            self.part =
                Some(Part { name, file: file.map_err(failed("write to", &self.path))?, length: 0 });
        }
        let Some(part) = self.part.as_mut().filter(|_| !self.unwritten.is_empty()) else {
            return Ok(());
        };
        part.file.append(&self.unwritten).map_err(failed("write to", &self.path))?;
        part.length += self.unwritten.len() as u64;
        self.unwritten.clear();
        Ok(())
    }

    /// Fails if the part was moved or its length changed. The recovery then finds what is lost.
    fn look(&self) -> Result<()> {
        let Some((part, folder)) = self.part.as_ref().zip(self.folder.as_ref()) else {
            return Ok(());
        };
        let look = || {
            let is_in_place =
                self.disk.node(&folder.path_of(&part.name))? == Some(part.file.node()?);
            Ok(is_in_place && part.file.length()? == part.length)
        };
        match look().map_err(failed("look at", &self.path))? {
            true => Ok(()),
            false => Err(Error::new(ErrorKind::Fenced, "the unfinished file was moved or changed")),
        }
    }

    fn is_old(&self) -> bool {
        self.began.is_some_and(|began| began.elapsed() >= self.age)
    }

    fn prepare_part(&mut self, context: &Context, is_last: bool) -> Result<Prepared> {
        self.look()?;
        let (Some(part), Some(state), Some(folder)) =
            (&self.part, &mut self.state, self.folder.clone())
        else {
            return Ok(Prepared::done());
        };
        let (name, file, is_new) = (part.name.clone(), part.file.clone(), state.length == 0);
        state.stamp = context.stamp()?;
        if is_last {
            *state = state.at_next_part();
            (self.part, self.began) = (None, None);
        } else {
            state.ending =
                disk::ending_checksum(&*file, part.length).map_err(failed("read", &self.path))?;
            state.length = part.length;
        }
        self.prepared = Some(is_last.then(|| name.clone()));
        let (commit, compression) = (state.to_commit(), state.compression);
        Ok(Prepared::later(move || {
            let durable = match is_last {
                true => folder.seal(&name, &*file, compression),
                false => file.sync().and_then(|()| if is_new { folder.sync() } else { Ok(()) }),
            };
            durable.map_err(failed("write to", &folder.path)).map(|()| commit)
        }))
    }

    /// Finishes the part, all of which is committed.
    fn finish_part(&mut self, context: &Context) -> Result<()> {
        if self.part.is_some() {
            context.store().commit(self.prepare_part(context, true)?.finish()?)?;
            self.publish(context)?;
        }
        Ok(())
    }

    /// Takes up the stored state and its part, in the folder that is locked.
    fn resume(&mut self, context: &Context, mut state: State) -> Result<()> {
        let part = settle(context, &mut state, self.folder.as_ref())?;
        self.part = part.map(|(name, file)| Part { name, file, length: state.length });
        self.began = self.part.as_ref().map(|_| self.began.unwrap_or_else(Instant::now));
        self.state = Some(state);
        Ok(())
    }

    /// Closes the earlier run that left `state`, which may have had another folder, format or
    /// packing.
    fn close_earlier_run(&mut self, context: &Context, mut state: State) -> Result<()> {
        let (store, earlier) = (context.store().store(), PathBuf::from(&state.folder));
        let look = || {
            let mut files = self.folder.as_ref().map(Folder::list).transpose()?.unwrap_or_default();
            files.retain(|(name, _)| name.job == state.job);
            Ok((files, state.store_folder.relation_of(&*self.disk, store.path())?))
        };
        let (files, relation) = look().map_err(failed("read", &self.path))?;
        let (is_same_folder, is_copy) = (earlier == self.path, relation == Relation::Copy);
        if is_copy && is_same_folder {
            if !state.stamp.holds_in(context.store())? {
                // A restored store is meant to take over the folder, and finishing the hidden files
                // loses nothing.
                settle(context, &mut state, self.folder.as_ref())?;
            } else if state.is_open {
                return Err(state.store_folder.owns(&self.path));
            }
        }
        if is_copy && (is_same_folder || files.is_empty()) {
            // The original store may go on running, so this copy needs a job id of its own.
            self.state = Some(State { job: state::new_job(), is_open: false, ..state });
        } else if is_same_folder || is_copy || files.iter().any(|(n, _)| n.stage != Stage::Finished)
        {
            state.folder = self.path.clone().into();
            self.resume(context, state)?;
            self.close(context)?;
        } else if state.is_open {
            let mut there = Self { disk: self.disk.clone(), path: earlier, ..Self::new("/") };
            there.recover(context)?;
            self.state = there.state;
        } else {
            self.state = Some(state);
        }
        Ok(())
    }
}

impl Sink for Dir {
    fn describe(&self) -> Description {
        let part = self.part_name(1, "000000000000");
        let finished = part.sealed(self.compression).at(Stage::Finished);
        let [part, finished] = [part, finished].map(|name| self.path.join(name.to_string()));
        let description = Description::new(Guarantee::ExactlyOnce).writes(part).writes(finished);
        description.paced(|pace| pace.bytes = 2 * COMMIT_BYTES).fills(&self.path, "")
    }

    fn probe(&mut self) -> Result<()> {
        let probed = match Folder::lock(&self.disk, &self.path) {
            Ok(Some(_)) if !self.path.is_dir() => Err(io::ErrorKind::NotADirectory.into()),
            Ok(Some(_)) => may_write(&self.path),
            Ok(None) => may_write(&folder_of(&self.path).join(".")),
            Err(cause) => Err(cause),
        };
        probed.map_err(|cause| unwritable(&self.path, cause))
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        (self.folder, self.part, self.prepared) = (None, None, None);
        self.unwritten.clear();
        self.folder = Folder::lock(&self.disk, &self.path).map_err(failed("lock", &self.path))?;
        let is_first = self.state.is_none();
        let is_this_run = |stored: &State| {
            let is_ours = |ours: &State| {
                ours.is_open && ours.job == stored.job && ours.folder == stored.folder
            };
            stored.is_open && self.state.as_ref().is_some_and(is_ours)
        };
        match state::load(context.store(), KEY)? {
            Some(stored) if is_this_run(&stored) => self.resume(context, stored)?,
            Some(stored) => self.close_earlier_run(context, stored)?,
            None => self.state = None,
        }
        if is_first && let Some(folder) = &self.folder {
            let files = folder.list().map_err(failed("read", &self.path))?;
            if let Some((name, _)) = files.iter().find(|(name, _)| name.stage != Stage::Finished) {
                tracing::warn!(
                    "{} holds the records of another source or store, whose next run finishes it; \
                     if there will be none, take them from there",
                    folder.path_of(name).display()
                );
            }
        }
        Ok(Recovered::InStore)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let room = self.size.saturating_sub(self.part.as_ref().map_or(0, |part| part.length));
        let room = room.try_into().unwrap_or(usize::MAX);
        let taken = self.formatter.append(split, records, &mut self.unwritten, room);
        self.began.get_or_insert_with(Instant::now);
        if self.unwritten.len() >= WRITE_BYTES {
            self.write_out(context)?;
        }
        Ok(taken)
    }

    fn prepare(&mut self, context: &Context, _: &Checkpoints) -> Result<Prepared> {
        self.write_out(context)?;
        let is_full = self.part.as_ref().is_some_and(|part| part.length >= self.size);
        self.prepare_part(context, is_full || self.is_old())
    }

    fn publish(&mut self, _: &Context) -> Result<()> {
        let (Some(Some(part)), Some(state), Some(folder)) =
            (self.prepared.take(), &self.state, &self.folder)
        else {
            return Ok(());
        };
        folder
            .finish(&part.sealed(state.compression), Some(&part))
            .map_err(failed("finish a file in", &self.path))?;
        let pruned = self.keep.iter().try_for_each(|keep| folder.prune(&part.job, *keep));
        pruned.map_err(failed("delete old files of", &self.path))
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.locked()?;
        self.look()?;
        let lengths = self
            .part
            .as_ref()
            .zip(self.state.as_ref())
            .map(|(part, state)| (part.length, state.length));
        let is_committed = lengths.is_some_and(|(written, committed)| written == committed)
            && self.unwritten.is_empty()
            && self.prepared.is_none();
        if is_committed && self.is_old() { self.finish_part(context) } else { Ok(()) }
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        self.finish_part(context)?;
        if let Some(state) = self.state.as_mut().filter(|state| state.is_open) {
            state.is_open = false;
            context.store().commit(state.to_commit())?;
        }
        self.folder = None;
        Ok(())
    }
}

/// Finishes the files that an interrupted run of this source left hidden.
pub(super) fn close_interrupted_run(context: &Context) -> Result<()> {
    let Some(state) = state::load::<State>(context.store(), KEY)?.filter(|state| state.is_open)
    else {
        return Ok(());
    };
    let store = context.store().store();
    match state
        .store_folder
        .relation_of(&OsDisk, store.path())
        .map_err(failed("read", store.path()))?
    {
        Relation::Copy => Ok(()),
        Relation::Same | Relation::Moved => Dir::new(&state.folder).recover(context).map(drop),
    }
}

impl fmt::Debug for Dir {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dir").field("path", &self.path).finish_non_exhaustive()
    }
}
