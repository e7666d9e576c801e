//! The steps that take a file from plain and hidden to finished.
//!
//! Other programs may take a finished file away at once, and a recovery must not then finish it a
//! second time. So a part is durably deleted before its packed copy gets the finished name.

use std::any::Any;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Compression;
use super::names::{Name, Stage};
use crate::disk::{self, Appending, Disk, OpenFile};

/// A folder that this process has locked.
#[derive(Clone)]
pub(super) struct Folder {
    pub disk: Arc<dyn Disk>,
    pub path: PathBuf,
    _lock: Arc<dyn Any + Send + Sync>,
}

impl Folder {
    /// Locks the folder at `path`. `None` if it does not exist.
    pub fn lock(disk: &Arc<dyn Disk>, path: &Path) -> io::Result<Option<Self>> {
        let lock = disk.node(path)?.map(|_| disk.lock_folder(path)).transpose()?;
        Ok(lock.map(|lock| Self { disk: disk.clone(), path: path.into(), _lock: lock.into() }))
    }

    pub fn path_of(&self, name: &Name) -> PathBuf {
        self.path.join(name.to_string())
    }

    /// The files of every job with their sizes, in order.
    pub fn list(&self) -> io::Result<Vec<(Name, u64)>> {
        let files = self.disk.list(&self.path)?.into_iter();
        let mut files =
            Vec::from_iter(files.filter_map(|f| Some((Name::parse(f.name.to_str()?)?, f.bytes))));
        files.sort();
        Ok(files)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.disk.sync_folder(&self.path)
    }

    /// Makes a whole part durable as it will be finished, under its [sealed](Name::sealed) name.
    pub fn seal(
        &self,
        part: &Name,
        file: &dyn OpenFile,
        compression: Compression,
    ) -> io::Result<()> {
        if compression == Compression::None {
            file.sync()?;
        } else {
            let packed = self.disk.open(&self.path_of(&part.sealed(compression)), Some(0o666))?;
            packed.cut(0)?;
            pack(file, Appending(&*packed), compression)?;
            packed.sync()?;
        }
        self.sync()
    }

    /// Gives a sealed file its finished name. `part` is what it was packed from.
    pub fn finish(&self, sealed: &Name, part: Option<&Name>) -> io::Result<()> {
        if sealed.stage == Stage::Packed {
            part.iter().try_for_each(|part| self.disk.remove(&self.path_of(part)))?;
            self.sync()?;
        }
        let mut finished = sealed.at(Stage::Finished);
        while self.disk.node(&self.path_of(&finished))?.is_some() {
            finished.number += 1;
        }
        self.disk.rename(&self.path_of(sealed), &self.path_of(&finished))?;
        self.sync()
    }

    /// Deletes a job's oldest finished files until they take at most `keep`, or one is left.
    pub fn prune(&self, job: &str, keep: u64) -> io::Result<()> {
        let mut files = self.list()?;
        files.retain(|(name, _)| name.job == job && name.stage == Stage::Finished);
        let mut total: u64 = files.iter().map(|(_, bytes)| bytes).sum();
        files.pop();
        for (name, bytes) in files {
            if total <= keep {
                break;
            }
            self.disk.remove(&self.path_of(&name))?;
            total -= bytes;
        }
        Ok(())
    }
}

fn pack(file: &dyn OpenFile, to: Appending<'_>, compression: Compression) -> io::Result<()> {
    if compression == Compression::Gzip {
        let mut gzip = flate2::write::GzEncoder::new(to, flate2::Compression::default());
        return disk::copy(file, 0, &mut gzip).and_then(|()| gzip.try_finish());
    }
    let mut zstd = zstd::Encoder::new(to, zstd::DEFAULT_COMPRESSION_LEVEL)?;
    zstd.include_checksum(true)?;
    // Two threads, as no commit is made while a file is packed. Small zstd jobs keep their buffers
    // small.
    zstd.multithread(2)?;
    zstd.set_parameter(zstd::stream::raw::CParameter::JobSize(2 << 20))?;
    zstd.set_pledged_src_size(Some(file.length()?))?;
    disk::copy(file, 0, &mut zstd).and_then(|()| zstd.do_finish())
}
