//! Finding files: those that a glob matches, and those that rotation may have made of them.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use super::disk::{Disk, FileId, Kind, Listed, Stamp, is_absence};
use super::name::{Name, Role};
use super::pattern::{Glob, Part, Selection};
use super::{Map, Set};

/// What a store's folder holds. The first is in every store.
const STORE_FILES: [&str; 6] =
    ["state.redb", "journal", "control.sock", "last-cut", "last-cut.tmp", crate::spool::FOLDER];

/// A regular file, under one of its names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ScanEntry {
    /// Absolute. For a symbolic link it is the target, as rotation happens there.
    pub path: Arc<Path>,
    pub name: Name,
    /// The log that its name makes it a generation of.
    pub log: Arc<Path>,
    /// Its path or a link's, if a glob matches that.
    pub matched: Option<Arc<Path>>,
    pub reach: Reach,
}

impl ScanEntry {
    /// Its path, less what packing or a backup added.
    pub fn stem(&self) -> &OsStr {
        self.name.unpacked(&self.path)
    }

    pub fn has_packed_name(&self) -> bool {
        self.stem() != self.path.as_os_str()
    }
}

/// How a file was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reach {
    /// By a glob, beside its log, or where a split last had it.
    Near,
    /// By its rotated name, in a folder just below its log's.
    Below,
    /// By its rotated name, in a folder that a setting names.
    Setting,
    /// In the search for a split's missing file. Its name does not tie it to the log.
    Search,
}

/// The names of logs, by folder.
pub(super) type Logs = BTreeMap<OsString, Set<OsString>>;

type Listing = Result<Rc<[Listed]>, Rc<io::Error>>;

/// The files that one look finds. Each is listed once, however many links it has.
pub(super) struct Scan<'a, D> {
    disk: &'a D,
    selection: &'a Selection,
    pub files: Vec<(ScanEntry, Stamp)>,
    /// Matches that are FIFOs, sockets or devices.
    pub special: Vec<PathBuf>,
    /// Files that can't be examined.
    pub closed_files: Vec<(PathBuf, io::Error)>,
    /// Folders that a wildcard can't be matched in.
    pub closed_folders: Vec<PathBuf>,
    /// The globs that match no regular file.
    pub unmatched: Vec<&'a Path>,
    /// The paths that were taken for links, even if they lead nowhere.
    links: Vec<PathBuf>,
    by_id: Map<FileId, usize>,
    by_path: Map<OsString, Option<usize>>,
    listings: Map<OsString, Listing>,
    /// The logs that have splits, or that a link leads into.
    known: Logs,
    /// For a folder, the logs that have a generation there whose name is not ambiguous.
    rotated: Map<OsString, Set<OsString>>,
}

/// Where a change of names would make a scan find other files.
#[derive(Default)]
pub(super) struct Visited {
    pub folders: Vec<PathBuf>,
    pub links: Vec<PathBuf>,
}

/// The names that came, went or changed their file during a look.
#[derive(Default)]
pub(super) struct Moves {
    logs: Set<PathBuf>,
    /// Bare log names. A file in a folder of `rotated.to` may belong to a log in any folder.
    names: Set<OsString>,
}

impl Moves {
    pub fn is_empty(&self) -> bool {
        self.logs.is_empty()
    }

    pub fn concern(&self, log: &Path) -> bool {
        !self.is_empty()
            && (self.logs.contains(log) || self.names.contains(log.file_name().unwrap_or_default()))
    }
}

pub(super) fn add_log(logs: &mut Logs, log: &Path) {
    let (Some(folder), Some(name)) = (log.parent(), log.file_name()) else { return };
    if !logs.get(folder.as_os_str()).is_some_and(|names| names.contains(name)) {
        logs.entry(folder.into()).or_default().insert(name.into());
    }
}

impl<'a, D: Disk> Scan<'a, D> {
    pub fn new(disk: &'a D, selection: &'a Selection, known: Logs) -> Self {
        let (files, special, closed_files, closed_folders, unmatched, by_id, by_path, listings) =
            Default::default();
        Self {
            disk,
            selection,
            files,
            special,
            closed_files,
            closed_folders,
            unmatched,
            links: Vec::new(),
            by_id,
            by_path,
            listings,
            known,
            rotated: Map::default(),
        }
    }

    pub fn visited(&self) -> Visited {
        let folders = self.listings.keys().map(PathBuf::from).collect();
        Visited { folders, links: self.links.clone() }
    }

    pub fn has(&self, id: &FileId) -> bool {
        self.by_id.contains_key(id)
    }

    /// Parses a file's name. `worker.1.log` is a generation of `worker.log` if there is such a log,
    /// unless `worker.1.log` is known as a log or has generations of its own.
    pub fn name_of(&mut self, path: &Path) -> Name {
        let name = Name::of(path);
        let Some(folder) = path.parent().filter(|_| name.is_ambiguous) else { return name };
        let (literal, listing) = (Name::literal(path), self.list(folder).unwrap_or_default());
        let known = self.known.get(folder.as_os_str());
        let is_known = |log| known.is_some_and(|names| names.contains(log));
        let has_log = is_known(&name.log)
            || listing.binary_search_by(|listed| listed.name.cmp(&name.log)).is_ok();
        if !has_log || is_known(&literal.log) {
            return literal;
        }
        let rotated = self.rotated.entry(folder.into()).or_insert_with(|| {
            let names = listing.iter().map(|listed| Name::of(listed.name.as_ref()));
            names
                .filter(|name| name.is_rotated() && !name.is_ambiguous)
                .map(|name| name.log)
                .collect()
        });
        if rotated.contains(&literal.log) { literal } else { name }
    }

    pub fn add_matches(&mut self) {
        for glob in &self.selection.globs {
            let (mut has_match, closed) = (false, self.closed_files.len());
            for (path, kind) in self.walk(glob) {
                has_match |= !self.selection.excludes(&path)
                    && self.add(path, kind, true, Reach::Near).is_some();
            }
            let is_hidden = self.closed_files.len() > closed;
            self.unmatched.extend((!has_match && !is_hidden).then_some(&*glob.text));
        }
    }

    /// The paths that match, some of which may not exist.
    pub fn walk(&mut self, glob: &Glob) -> Vec<(PathBuf, Kind)> {
        let mut found = Vec::new();
        let mut work = vec![(glob.base.to_path_buf(), Kind::Folder, &glob.parts[..])];
        while let Some((path, kind, parts)) = work.pop() {
            let [part, later @ ..] = parts else {
                found.push((path, kind));
                continue;
            };
            let Ok(listing) = self.list(&path) else {
                // A folder that can't be listed may still allow access to a file by name.
                match part.name() {
                    Some(name) => work.push((path.join(name), Kind::Link, later)),
                    None => self.closed_folders.push(path),
                }
                continue;
            };
            match part.name() {
                Some(name) => {
                    let listed = listing.binary_search_by(|listed| (*listed.name).cmp(name));
                    // Not every name that works is listed: `..`, or one in another case.
                    let kind = listed.map_or(Kind::Link, |at| listing[at].kind);
                    work.push((path.join(name), kind, later));
                }
                None => {
                    for listed in listing.iter().rev().filter(|listed| part.matches(&listed.name)) {
                        let rest = match (part, listed.kind) {
                            (Part::Folders, Kind::Folder) => parts,
                            // Links to folders are not followed here, so there is no loop.
                            (Part::Folders, _) => continue,
                            (_, Kind::File | Kind::Special) if !later.is_empty() => continue,
                            _ => later,
                        };
                        work.push((path.join(&listed.name), listed.kind, rest));
                    }
                }
            }
            if matches!(part, Part::Folders) {
                work.push((path, kind, later));
            }
        }
        found
    }

    /// Adds the files in these logs' folders that have a log's name, rotated or not.
    pub fn add_generations(&mut self, logs: &Logs) {
        for (folder, names) in logs {
            let folder = Path::new(folder);
            for listed in self.list(folder).iter().flat_map(|listing| listing.iter()) {
                let path = folder.join(&listed.name);
                if !self.by_path.contains_key(path.as_os_str())
                    && names.contains(&self.name_of(&path).log)
                {
                    self.add(path, listed.kind, false, Reach::Near);
                }
            }
        }
    }

    /// Adds these logs' rotated files from other folders. If such a folder has a file of the log's
    /// own name, its rotated files belong to that other log and are skipped.
    pub fn add_moved_generations(&mut self, logs: &Logs) {
        for (log_folder, names) in logs {
            for (folder, reach) in self.folders_around(log_folder.as_ref()) {
                let Ok(listing) = self.list(&folder) else { continue };
                for listed in listing.iter().filter(|listed| listed.kind == Kind::File) {
                    let name = Name::of(listed.name.as_ref());
                    let literal = name.is_ambiguous.then(|| Name::literal(listed.name.as_ref()));
                    let name = literal.filter(|name| names.contains(&name.log)).unwrap_or(name);
                    let has_log = || listing.binary_search_by(|l| l.name.cmp(&name.log)).is_ok();
                    if !name.is_rotated() || !names.contains(&name.log) || has_log() {
                        continue;
                    }
                    let path = folder.join(&listed.name);
                    // If the file was found under another name before, that entry stays as it is.
                    if let Some(at) = self.add(path.clone(), Kind::File, false, reach)
                        && *self.files[at].0.path == *path
                    {
                        let entry = &mut self.files[at].0;
                        (entry.log, entry.reach) =
                            (Path::new(log_folder).join(&name.log).into(), reach);
                        entry.name = name;
                    }
                }
            }
        }
    }

    pub fn add_path(&mut self, path: &Path) {
        if !self.by_path.contains_key(path.as_os_str()) {
            self.add(path.into(), Kind::File, false, Reach::Near);
        }
    }

    /// Adds those of the files in and around `log_folder` that are `wanted`.
    pub fn search(&mut self, log_folder: &Path, wanted: impl Fn(&Stamp) -> bool) {
        let around = self.folders_around(log_folder).into_iter().map(|(folder, _)| folder);
        for folder in [log_folder.to_path_buf()].into_iter().chain(around) {
            let Ok(listing) = self.list(&folder) else { continue };
            for listed in listing.iter().filter(|listed| listed.kind == Kind::File) {
                let path = folder.join(&listed.name);
                if !self.by_path.contains_key(path.as_os_str())
                    && let Some(stamp) = self.disk.stat(&path).ok().filter(&wanted)
                {
                    self.insert(path.into(), stamp, None, Reach::Search);
                }
            }
        }
    }

    fn folders_around(&mut self, log_folder: &Path) -> Vec<(PathBuf, Reach)> {
        let named = self.selection.rotated_to.iter().map(|folder| log_folder.join(folder));
        let mut folders = Vec::from_iter(named.map(|folder| (folder, Reach::Setting)));
        for listed in self.list(log_folder).iter().flat_map(|listing| listing.iter()) {
            if listed.kind == Kind::Folder {
                let folder = log_folder.join(&listed.name);
                if !self.selection.rotated_to.iter().any(|named| log_folder.join(named) == folder) {
                    folders.push((folder, Reach::Below));
                }
            }
        }
        folders
    }

    /// Why a folder that exists can't be listed.
    pub fn failure_in(&self, folder: &Path) -> Option<&io::Error> {
        self.listings.get(folder.as_os_str())?.as_ref().err().map(|error| &**error)
    }

    /// Lists each folder again to find the names that changed. A scan is not atomic, so it can't be
    /// trusted for a log in which a name changed meanwhile.
    pub fn moves(&self) -> Moves {
        let mut moves = Moves::default();
        for (folder, before) in &self.listings {
            let folder = Path::new(folder);
            let before = before.clone().unwrap_or_default();
            let stamp = self.disk.stat(folder).ok();
            let mut after = list(self.disk, folder).unwrap_or_default();
            // A listing may miss a file under both names of a rename.
            if before == after && stamp != self.disk.stat(folder).ok() {
                after = list(self.disk, folder).unwrap_or_default();
            }

            if before == after {
                continue;
            }
            let gone = before.iter().filter(|listed| after.binary_search(listed).is_err());
            let new = after.iter().filter(|listed| before.binary_search(listed).is_err());
            for listed in gone.chain(new) {
                let Name { log, role, .. } = Name::of(listed.name.as_ref());
                moves.logs.insert(folder.join(&log));
                moves.logs.insert(folder.join(Name::literal(listed.name.as_ref()).log));
                if role != Role::Current {
                    moves.logs.extend(folder.parent().map(|above| above.join(&log)));
                    moves.names.extend(self.selection.rotated_to.first().map(|_| log));
                }
            }
        }
        moves
    }

    fn list(&mut self, folder: &Path) -> Listing {
        let known = self.listings.get(folder.as_os_str()).cloned();
        known.unwrap_or_else(|| {
            let listing = list(self.disk, folder);
            self.listings.insert(folder.into(), listing.clone());
            listing
        })
    }

    fn add(&mut self, path: PathBuf, kind: Kind, is_match: bool, reach: Reach) -> Option<usize> {
        if let Some(at) = self.by_path.get(path.as_os_str()) {
            return *at;
        }
        let target = (kind == Kind::Link).then(|| self.target(&path));
        self.links.extend(target.is_some().then(|| path.clone()));
        // A dangling link is skipped: a target that appears before the `stat` below would be
        // recorded under the link's name.
        let is_dangling = matches!(&target, Some(Err(error)) if is_absence(error));
        let target = target.and_then(Result::ok);
        // A link that is moved from file to file makes them one log's generations.
        target.iter().filter(|target| **target != path).for_each(|target| self.note_series(target));
        // List the target's folder before the `stat`, so that any later rotation shows in `moves`.
        target
            .iter()
            .filter_map(|target| target.parent())
            .for_each(|folder| drop(self.list(folder)));
        let at = match self.disk.stat(target.as_ref().unwrap_or(&path)) {
            Ok(stamp) if stamp.kind == Kind::File && !is_dangling => {
                let path = Arc::<Path>::from(&*path);
                let matched = is_match.then(|| path.clone());
                Some(self.insert(target.map_or(path, Arc::from), stamp, matched, reach))
            }
            Ok(stamp) => {
                self.special
                    .extend((is_match && stamp.kind == Kind::Special).then(|| path.clone()));
                None
            }
            Err(error) => {
                self.closed_files.extend((!is_absence(&error)).then(|| (path.clone(), error)));
                None
            }
        };
        self.by_path.insert(path.into(), at);
        at
    }

    fn note_series(&mut self, target: &Path) {
        let name = Name::of(target);
        if name.is_ambiguous {
            add_log(&mut self.known, &target.with_file_name(name.log));
        }
    }

    /// A link's target. One that is below the link's folder is spelled with that folder's path as
    /// given, and not as resolved.
    fn target(&self, link: &Path) -> io::Result<PathBuf> {
        let (target, folder) = (self.disk.resolve(link)?, link.parent().unwrap_or(link));
        let real_folder = self.disk.resolve(folder)?;
        Ok(folder.join(target.strip_prefix(real_folder).unwrap_or(&target)))
    }

    fn insert(
        &mut self,
        path: Arc<Path>,
        stamp: Stamp,
        matched: Option<Arc<Path>>,
        reach: Reach,
    ) -> usize {
        let at = *self.by_id.entry(stamp.id()).or_insert(self.files.len());
        if at == self.files.len() {
            let name = self.name_of(&path);
            let log = match name.role {
                Role::Current => path.clone(),
                _ => path.with_file_name(&name.log).into(),
            };
            self.files.push((ScanEntry { path, name, log, matched, reach }, stamp));
        }
        at
    }
}

/// What a folder holds, sorted, less a store's own files. Nothing if it is gone.
fn list(disk: &impl Disk, folder: &Path) -> Listing {
    let mut listing = match disk.list(folder) {
        Err(error) if is_absence(&error) => Vec::new(),
        listing => listing?,
    };
    let is = |listed: &Listed, name: &str| listed.name == OsStr::new(name);
    if listing.iter().any(|listed| is(listed, STORE_FILES[0])) {
        listing.retain(|listed| !STORE_FILES.iter().any(|name| is(listed, name)));
    }
    listing.sort_unstable();
    Ok(listing.into())
}
