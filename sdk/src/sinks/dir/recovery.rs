//! Bringing a folder in line with the last commit.
//!
//! | a hidden file's number | outcome |
//! |---|---|
//! | below the state's | it is sealed and committed, so it is finished |
//! | the state's | the part is cut back to the state's length, and a packed copy is deleted |
//! | above | nothing of it is committed, so it is deleted |
//!
//! State that a dump has brought in, or that the folder is ahead of, can't say what is committed.
//! Then every hidden file is finished with all of its whole records, which may repeat.

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Compression;
use super::folder::Folder;
use super::names::{Name, Stage};
use crate::disk::{self, OpenFile, failed};
use crate::sink::{Context, Stamp};
use crate::sinks::state;
use crate::sinks::store_folder::StoreFolder;
use crate::{Commit, Error, ErrorKind, HistoryKind, Remedy, Result};

pub(super) const KEY: &str = "leftoff.sink.dir";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub job: String,
    pub folder: OsString,
    pub store_folder: StoreFolder,
    pub stamp: Stamp,
    pub compression: Compression,
    pub terminator: u8,
    /// The folder may hold hidden files of the job.
    pub is_open: bool,
    /// The number of the part that is being written.
    pub number: u64,
    /// How many of the part's bytes the checkpoints account for. `ending` is the checksum of the
    /// last of those bytes.
    pub length: u64,
    pub ending: u32,
    /// Set once the committed bytes are found to be gone: the id of the source's newest reset at
    /// that time, or 0. A later reset accepts the loss.
    pub lost_after_reset: Option<u64>,
}

impl State {
    pub fn to_commit(&self) -> Commit {
        state::put(Commit::new(), KEY, self)
    }

    /// The state once the part is sealed.
    pub fn at_next_part(&self) -> Self {
        Self { number: self.number + 1, length: 0, ending: 0, ..self.clone() }
    }
}

/// A part, at its committed length.
pub(super) type Part = (Name, Arc<dyn OpenFile>);

/// Leaves no hidden file of the job but the part that it returns.
pub(super) fn settle(
    context: &Context,
    state: &mut State,
    folder: Option<&Folder>,
) -> Result<Option<Part>> {
    let in_folder = |cause| failed("recover", state.folder.as_ref())(cause);
    let mut files = folder.map(Folder::list).transpose().map_err(in_folder)?.unwrap_or_default();
    files.retain(|(name, _)| name.job == state.job);
    let is_ahead = |name: &Name| {
        name.number >= state.number + if name.stage == Stage::Finished { 0 } else { 2 }
    };
    let mut is_known =
        state.stamp.holds_in(context.store())? && !files.iter().any(|(name, _)| is_ahead(name));
    let hidden = Vec::from_iter(
        files.into_iter().map(|(name, _)| name).filter(|n| n.stage != Stage::Finished),
    );

    let mut part = None;
    if is_known && state.length > 0 {
        let name =
            hidden.iter().find(|name| (name.number, name.stage) == (state.number, Stage::Part));
        let found = folder.zip(name).map(|(folder, name)| cut_back(folder, name, state));
        part = found.transpose().map_err(in_folder)?.flatten();
        if part.is_none() {
            check_loss_is_accepted(context, state)?;
            is_known = false;
        }
    }
    if let Some(folder) = folder {
        for files in hidden.chunk_by(|a, b| a.number == b.number) {
            let settled = match (files, is_known) {
                ([.., sealed], _) if sealed.number < state.number => {
                    folder.finish(sealed, files.first().filter(|first| *first != sealed))
                }
                (_, true) => {
                    let mut others = files
                        .iter()
                        .filter(|name| part.as_ref().is_none_or(|(part, _)| part != *name));
                    others.try_for_each(|name| folder.disk.remove(&folder.path_of(name)))
                }
                (_, false) => finish_all_of(folder, files, state),
            };
            settled.map_err(failed("recover", &folder.path))?;
        }
        folder.sync().map_err(failed("sync", &folder.path))?;
    }
    if !is_known {
        let highest = hidden.last().map_or(0, |name| name.number);
        *state =
            State { number: state.number.max(highest), lost_after_reset: None, ..state.clone() }
                .at_next_part();
    }
    Ok(part)
}

fn cut_back(folder: &Folder, name: &Name, state: &State) -> io::Result<Option<Part>> {
    let file = folder.disk.open(&folder.path_of(name), None)?;
    if !disk::still_has(&*file, state.length, state.ending)? {
        return Ok(None);
    }
    file.cut(state.length).and_then(|()| file.sync())?;
    Ok(Some((name.clone(), file)))
}

/// Finishes the hidden files of one number. If the plain part is still there, any packed copy may
/// be incomplete, and is made again.
fn finish_all_of(folder: &Folder, files: &[Name], state: &State) -> io::Result<()> {
    let [part @ Name { stage: Stage::Part, .. }, packed @ ..] = files else {
        return files.iter().try_for_each(|packed| folder.finish(packed, None));
    };
    packed.iter().try_for_each(|packed| folder.disk.remove(&folder.path_of(packed)))?;
    let (path, file) = (folder.path_of(part), folder.disk.open(&folder.path_of(part), None)?);
    let mut length = file.length()?;
    while length > 0 {
        let ending = disk::ending(&*file, length)?;
        let unfinished = ending.iter().rev().take_while(|byte| **byte != state.terminator).count();
        length -= unfinished as u64;
        if unfinished < ending.len() {
            break;
        }
    }
    if length == 0 {
        folder.sync()?;
        return folder.disk.remove(&path);
    }
    tracing::warn!(
        "the store can't say how much of {} is committed, so all of it is kept; its records may repeat",
        path.display()
    );
    file.cut(length)?;
    folder.seal(part, &*file, state.compression)?;
    folder.finish(&part.sealed(state.compression), Some(part))
}

/// Called when committed records are gone. Fails every run until they are back or a reset has been
/// made.
fn check_loss_is_accepted(context: &Context, state: &mut State) -> Result<()> {
    let (source, mut newest_reset) = (context.store(), 0);
    for entry in source.store().snapshot()?.history() {
        let entry = entry?;
        if entry.kind() == HistoryKind::Reset && entry.source() == source.name() {
            newest_reset = entry.id();
        }
    }
    if *state.lost_after_reset.get_or_insert(newest_reset) < newest_reset {
        let (bytes, folder) = (state.length, state.folder.display());
        tracing::warn!("going on after a reset, without {bytes} bytes that are gone from {folder}");
        return Ok(());
    }
    source.commit(state.to_commit())?;
    let message = format!(
        "the unfinished file number {} of {} is gone or changed, and had {} bytes of committed records",
        state.number,
        state.folder.display(),
        state.length
    );
    Err(Error::new(ErrorKind::Diverged, message)
        .with_hint("put it back (its name starts with a dot), or give its records up with a reset")
        .with_remedy(Remedy::Replay))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stored = concat!(
            r#"{"job":"3fa9","folder":{"Unix":[47,97]},"store_folder":{"path":{"Unix":[47,115]},"inode":7},"#,
            r#""stamp":{"store":"id","restore":null},"compression":"zstd","terminator":10,"is_open":true,"#,
            r#""number":3,"length":4,"ending":5,"lost_after_reset":null}"#
        );
        let state: State = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), stored);
    }
}
