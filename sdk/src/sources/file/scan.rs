//! The files on disk at one moment: those that the glob matches, and others beside them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::content::{Content, Stamp};
use super::pattern::{Glob, entries, is_absence, unlistable};
use super::rotation::Kin;
use crate::{Error, Result};

/// A regular file, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Entry {
    /// From the glob's base. For a symbolic link it is the target, as rotation happens there.
    pub path: PathBuf,
    /// The path that a person knows it by.
    pub shown: PathBuf,
    pub kin: Kin,
    pub stamp: Stamp,
    /// Its folder's inode number.
    pub folder: u64,
    pub is_match: bool,
}

impl Entry {
    /// `None` if it has moved since the scan.
    pub fn open(&self, glob: &Glob) -> io::Result<Option<Content>> {
        Content::open(&glob.base.join(&self.path), &self.stamp)
    }

    pub fn unreadable(&self, cause: io::Error) -> Error {
        Error::io(format!("{} can't be read", self.shown.display()), cause)
    }

    /// Sorts older files first. The file with the family's own name is the newest even if a writer
    /// has touched a rotated one since.
    pub fn age(&self) -> impl Ord + use<'_> {
        let Kin { is_rotated, number, .. } = self.kin;
        (!is_rotated, self.stamp.written_ns, std::cmp::Reverse(number), &self.path)
    }
}

/// Each file is in it once, however many links it has.
pub(super) struct Scan<'a> {
    pub glob: &'a Glob,
    pub files: Vec<Entry>,
    /// Matches that can't be read, each with the reason.
    pub skipped: Vec<String>,
    by_path: HashMap<PathBuf, usize>,
    by_inode: HashMap<(u64, u64), usize>,
    folders: HashMap<PathBuf, u64>,
}

impl<'a> Scan<'a> {
    pub fn of_matches(glob: &'a Glob) -> Result<Self> {
        let (files, skipped, by_path, by_inode, folders) = Default::default();
        let mut scan = Self { glob, files, skipped, by_path, by_inode, folders };
        let (paths, closed) = glob.walk()?;
        closed.iter().for_each(|folder| scan.skip(folder, "permission denied"));
        paths.into_iter().try_for_each(|path| scan.add(path, true))?;
        Ok(scan)
    }

    /// Adds the rotated files of these families, where we may list their folders.
    pub fn add_families(&mut self, families: &HashSet<&Path>) -> Result<()> {
        for folder in BTreeSet::from_iter(families.iter().filter_map(|family| family.parent())) {
            let paths = match self.others_in(folder) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => continue,
                paths => paths.map_err(|cause| unlistable(&self.glob.base.join(folder), cause))?,
            };
            let is_kin = |path: &PathBuf| families.contains(Kin::of(path).family.as_path());
            paths.into_iter().filter(is_kin).try_for_each(|path| self.add(path, false))?;
        }
        Ok(())
    }

    /// Adds every file of these folders. One that can't be listed is an error, since a file in it
    /// would be taken for deleted.
    pub fn add_folders(&mut self, folders: BTreeSet<&Path>) -> Result<()> {
        for folder in folders {
            let paths = self.others_in(folder);
            let paths = paths.map_err(|cause| unlistable(&self.glob.base.join(folder), cause))?;
            paths.into_iter().try_for_each(|path| self.add(path, false))?;
        }
        Ok(())
    }

    fn others_in(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let entries = entries(&self.glob.base.join(folder))?;
        let paths = entries.iter().map(|entry| folder.join(entry.file_name()));
        Ok(paths.filter(|path| !self.by_path.contains_key(path)).collect())
    }

    pub fn at(&self, path: &Path) -> Option<usize> {
        self.by_path.get(path).copied()
    }

    /// The inode number of the folder that `path` is in, or 0.
    pub fn folder_of(&mut self, path: &Path) -> u64 {
        let folder = path.parent().unwrap_or(path);
        self.folders.get(folder).copied().unwrap_or_else(|| {
            let number = fs::metadata(self.glob.base.join(folder)).map_or(0, |found| found.ino());
            self.folders.insert(folder.into(), number);
            number
        })
    }

    fn skip(&mut self, path: &Path, why: &str) {
        self.skipped.push(skipping(&self.glob.given_base.join(path), why));
    }

    fn add(&mut self, name: PathBuf, is_match: bool) -> Result<()> {
        let (path, metadata) = match self.resolve(&name) {
            Ok(found) => found,
            Err(error) if is_absence(&error) => return Ok(()),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                self.skip(&name, "permission denied");
                return Ok(());
            }
            Err(cause) => {
                let shown = self.glob.given_base.join(name);
                return Err(Error::io(format!("{} can't be examined", shown.display()), cause));
            }
        };
        if !metadata.is_file() {
            if is_match && !metadata.is_dir() {
                self.skip(&name, "it is not a regular file");
            }
            return Ok(());
        }
        let next = self.files.len();
        let at = *self.by_inode.entry((metadata.dev(), metadata.ino())).or_insert(next);
        self.by_path.insert(path.clone(), at);
        if at == next {
            let (shown, stamp) = (self.glob.given_base.join(name), Stamp::of(&metadata));
            let (kin, folder) = (Kin::of(&path), self.folder_of(&path));
            self.files.push(Entry { path, shown, kin, stamp, folder, is_match });
        }
        Ok(())
    }

    /// Follows a symbolic link.
    fn resolve(&self, name: &Path) -> io::Result<(PathBuf, fs::Metadata)> {
        let absolute = self.glob.base.join(name);
        let metadata = fs::symlink_metadata(&absolute)?;
        if !metadata.is_symlink() {
            return Ok((name.into(), metadata));
        }
        let metadata = fs::metadata(&absolute)?;
        if !metadata.is_file() {
            return Ok((name.into(), metadata));
        }
        let (target, base) = (absolute.canonicalize()?, self.glob.base.canonicalize()?);
        Ok((target.strip_prefix(base).unwrap_or(&target).into(), metadata))
    }
}

pub(super) fn skipping(path: &Path, why: &str) -> String {
    format!("{} is not read: {why}", path.display())
}
