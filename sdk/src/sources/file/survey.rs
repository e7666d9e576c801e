//! Which file on disk is which split.
//!
//! A life takes the first file that bears out its hashes, trying in turn:
//!
//! 1. its inode, under any name in its folder: a rename;
//! 2. its path: a copy of the folder;
//! 3. a rotated file of its family, or any match if the hashes cover enough: gzip, copytruncate;
//! 4. a rotated file with its head that stops short: we read on after the copy was made.
//!
//! No file is taken twice. One that is left over is new, unless it is a copy being made.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use super::content::Content;
use super::mark::{HEAD_BYTES, Inode, Mark, Print};
use super::pattern::Glob;
use super::rotation::{Kin, gzip_twin};
use super::scan::{Entry, Scan, skipping};
use crate::sources::lines::{Packing, packing};
use crate::{Result, SplitId};

/// How much of two files is compared to tell whether one is a copy of the other.
const COMPARED_BYTES: usize = 64 << 10;
/// How many files with its head a life tries, so that a folder of look-alikes costs no square.
const MOST_CANDIDATES: usize = 32;

/// One life of a file.
#[derive(Debug)]
pub(super) struct Life {
    pub mark: Mark,
    pub place: Place,
    /// Its split is finished or deleted. It only keeps its file from being taken for a new one.
    pub is_over: bool,
    /// The reader found its file changed, so nothing is taken on trust.
    pub is_doubted: bool,
    /// An older file of its family has no split yet, or may have been missed.
    pub is_early: bool,
    /// The mark is the reader's, and so is fresher than the store's.
    pub is_being_read: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// It has not been looked for.
    Unknown,
    At(Box<Found>),
    /// It has not moved, but the glob is now one that does not match it.
    Excluded,
    Missing {
        /// Its inode is there, with other bytes.
        was_emptied: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Found {
    pub file: Entry,
    /// Rotation has taken it away from its writer.
    pub is_retired: bool,
    /// It is a copy that stops before the bytes that were read last.
    pub is_short: bool,
}

/// A file that no split is reading.
pub(super) struct Newcomer {
    pub file: Entry,
    pub is_retired: bool,
    /// Where to start, with what is known of its bytes.
    pub mark: Mark,
    /// It was written to after the scan, so its head may be later than a copy that the scan missed.
    pub has_changed: bool,
}

pub(super) struct Survey {
    /// One for each life.
    pub places: Vec<Place>,
    /// Oldest first.
    pub newcomers: Vec<Newcomer>,
    pub skipped: Vec<String>,
    pub has_match: bool,
    /// The families with a file that moved in the midst of the survey, and so may have been missed.
    pub moving: HashSet<PathBuf>,
}

type Lives<'a> = [(&'a SplitId, &'a Life)];

pub(super) fn survey(glob: &Glob, lives: &Lives<'_>) -> Result<Survey> {
    let kin = Vec::from_iter(lives.iter().map(|(_, life)| Kin::of(&life.mark.path)));
    let mut scan = Scan::of_matches(glob)?;
    let marked = lives.iter().zip(&kin).filter(|((_, life), _)| is_marked(&life.mark));
    scan.add_families(&marked.map(|(_, kin)| kin.family.as_path()).collect())?;
    let (homes, (taken, emptied, short, moving)) = (vec![None; lives.len()], Default::default());
    Matching { lives, kin: &kin, scan, homes, taken, emptied, short, moving }.run()
}

fn is_marked(mark: &Mark) -> bool {
    !mark.path.as_os_str().is_empty()
}

/// Lives and files are known by their indexes.
struct Matching<'a> {
    lives: &'a Lives<'a>,
    kin: &'a [Kin],
    scan: Scan<'a>,
    /// Each life's file.
    homes: Vec<Option<usize>>,
    taken: HashSet<usize>,
    emptied: HashSet<usize>,
    short: HashSet<usize>,
    moving: RefCell<HashSet<PathBuf>>,
}

impl Matching<'_> {
    fn run(mut self) -> Result<Survey> {
        let lives = self.lives;
        self.match_inodes(false)?;
        let homeless = self.homeless(false);
        if !homeless.is_empty() {
            let marks = homeless.iter().map(|life| &lives[*life].1.mark).filter(|m| is_marked(m));
            self.scan.add_folders(marks.filter_map(|mark| mark.path.parent()).collect())?;
            self.match_inodes(false)?;
            self.match_paths()?;
            self.match_bytes(false, &self.free_files())?;
        }
        self.match_inodes(true)?;
        let mut wanted = self.wanted_files();
        self.match_bytes(true, &wanted)?;
        wanted.retain(|file| !self.taken.contains(file));

        let mut newcomers = Vec::new();
        for (life, home) in lives.iter().map(|(_, life)| life).zip(&self.homes) {
            if let Some(file) = home.filter(|_| life.is_over && life.mark.is_lost) {
                newcomers.push(self.newcomer(file, Mark { is_lost: false, ..life.mark.clone() }));
            }
        }
        // An original is admitted before what may be its copy.
        wanted
            .sort_by_key(|file| (self.scan.files[*file].kin.is_rotated, self.is_gzip_name(*file)));
        for file in wanted {
            newcomers.extend(self.admit(file)?);
        }
        newcomers.sort_by(|a, b| a.file.age().cmp(&b.file.age()));
        let places = Vec::from_iter((0..lives.len()).map(|life| self.place(life)));
        let has_match = self.scan.files.iter().any(|file| file.is_match);
        let moving = self.moving.into_inner();
        Ok(Survey { places, newcomers, skipped: self.scan.skipped, has_match, moving })
    }

    /// Those that have read most come first, as their hashes say most.
    fn homeless(&self, is_over: bool) -> Vec<usize> {
        let wanted =
            |life: &usize| self.homes[*life].is_none() && self.lives[*life].1.is_over == is_over;
        let mut lives = Vec::from_iter((0..self.lives.len()).filter(wanted));
        let proof = |mark: &Mark| (mark.check.end(), mark.head.len);
        lives.sort_by_key(|life| std::cmp::Reverse(proof(&self.lives[*life].1.mark)));
        lives
    }

    fn free_files(&self) -> Vec<usize> {
        (0..self.scan.files.len()).filter(|file| !self.taken.contains(file)).collect()
    }

    fn open(&self, entry: &Entry) -> io::Result<Option<Content>> {
        let content = entry.open(self.scan.glob)?;
        if content.is_none() {
            self.moving.borrow_mut().insert(entry.kin.family.clone());
        }
        Ok(content)
    }

    /// Reads a file. `None` if it has moved since the scan, or we have no permission.
    fn read<T>(
        &self,
        file: usize,
        read: impl FnOnce(&mut Content) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let entry = &self.scan.files[file];
        let content = self.open(entry);
        match content.and_then(|mut content| content.as_mut().map(read).transpose()) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => Ok(None),
            result => result.map_err(|cause| entry.unreadable(cause)),
        }
    }

    /// Gives `life` the file, if it is free and bears out the life's hashes.
    fn offer(&mut self, life: usize, file: usize) -> Result<bool> {
        if self.taken.contains(&file) {
            return Ok(false);
        }
        let (Life { mark, place, is_doubted, .. }, stamp) =
            (self.lives[life].1, self.scan.files[file].stamp);
        let is_own = stamp.inode == mark.inode;
        let fits = match place {
            Place::At(was) if was.file.stamp == stamp && !was.is_short && !is_doubted => true,
            _ => {
                // A gzip file is not unpacked again for each survey: its reader checks the rest.
                let has_grown =
                    matches!(place, Place::At(was) if was.file.stamp.bytes <= stamp.bytes);
                let may_wait = is_own && !is_doubted && (has_grown || mark.is_unpacked(&stamp));
                let fits = self.read(file, |content| match content.is_gzip() && may_wait {
                    true => content.has(&mark.head),
                    false => content.bears_out(mark),
                })?;
                fits.unwrap_or(is_own)
            }
        };
        if fits {
            self.settle(life, file);
        } else if is_own {
            self.emptied.insert(life);
        }
        Ok(fits)
    }

    fn settle(&mut self, life: usize, file: usize) {
        self.homes[life] = Some(file);
        self.taken.insert(file);
    }

    fn match_inodes(&mut self, is_over: bool) -> Result<()> {
        let mut by_inode = HashMap::<Inode, Vec<usize>>::new();
        for file in self.free_files() {
            by_inode.entry(self.scan.files[file].stamp.inode).or_default().push(file);
        }
        for life in self.homeless(is_over) {
            for file in by_inode.get(&self.lives[life].1.mark.inode).into_iter().flatten() {
                if self.offer(life, *file)? {
                    break;
                }
            }
        }
        Ok(())
    }

    fn match_paths(&mut self) -> Result<()> {
        let shown = self.scan.files.iter().map(|file| file.shown.clone());
        let by_name = HashMap::<PathBuf, usize>::from_iter(shown.zip(0..));
        for life in self.homeless(false) {
            let (id, Life { mark, .. }) = self.lives[life];
            let file = match is_marked(mark) {
                true => self.scan.at(&mark.path).filter(|_| mark.head.len > 0),
                // An operator gave the position, and the split's name is all that there is.
                false => by_name.get(Path::new(id.as_str())).copied(),
            };
            file.map(|file| self.offer(life, file)).transpose()?;
        }
        Ok(())
    }

    fn match_bytes(&mut self, is_over: bool, files: &[usize]) -> Result<()> {
        let (lives, kin) = (self.lives, self.kin);
        let mut homeless = self.homeless(is_over);
        homeless.retain(|life| match &lives[*life].1.mark {
            mark if is_over => mark.is_distinctive(),
            mark => mark.head.len > 0,
        });
        if homeless.is_empty() {
            return Ok(());
        }
        let mut head_lens = HashMap::<&Path, BTreeSet<usize>>::new();
        for life in &homeless {
            head_lens.entry(&kin[*life].family).or_default().insert(lives[*life].1.mark.head.len);
        }
        // By head and family, and by head alone. Plain files come before gzip, then the oldest.
        let mut by_head = HashMap::<(Print, Option<&Path>), Vec<(bool, usize)>>::new();
        let mut files = files.to_vec();
        files.sort_by_key(|file| self.scan.files[*file].age());
        for file in files {
            let entry = &self.scan.files[file];
            let family = head_lens.get_key_value(entry.kin.family.as_path());
            let family = family.filter(|_| entry.kin.is_rotated);
            let read = |content: &mut Content| Ok((content.is_gzip(), content.head()?.to_vec()));
            let Some((is_gzip, head)) = self.read(file, read)? else { continue };
            let mut add = |head, family| {
                by_head.entry((Print::of(0, head), family)).or_default().push((is_gzip, file));
            };
            if let Some((family, lens)) = family {
                lens.range(..=head.len()).for_each(|len| add(&head[..*len], Some(*family)));
            }
            if head.len() == HEAD_BYTES {
                add(&head, None);
            }
        }
        by_head.values_mut().for_each(|files| files.sort_by_key(|(is_gzip, _)| *is_gzip));
        let candidates = |life: usize, family| {
            let files = by_head.get(&(lives[life].1.mark.head, family));
            files.into_iter().flatten().copied().take(MOST_CANDIDATES)
        };
        for life in homeless.iter().copied() {
            // A rotated file changes its inode only by gzip, so a short look-alike is another file.
            let own = candidates(life, Some(&kin[life].family))
                .filter(|(is_gzip, _)| *is_gzip || !kin[life].is_rotated);
            for (_, file) in own.chain(candidates(life, None)) {
                if self.offer(life, file)? {
                    break;
                }
            }
        }
        for life in homeless.into_iter().filter(|_| !is_over) {
            let was_here = matches!(lives[life].1.place, Place::At(_));
            if self.homes[life].is_none() && (was_here || self.emptied.contains(&life)) {
                self.match_short_copy(life, candidates(life, Some(&kin[life].family)))?;
            }
        }
        Ok(())
    }

    fn match_short_copy(
        &mut self,
        life: usize,
        files: impl Iterator<Item = (bool, usize)>,
    ) -> Result<()> {
        let mark = &self.lives[life].1.mark;
        for (_, file) in files {
            let stamp = self.scan.files[file].stamp;
            let may_be = !self.taken.contains(&file)
                && stamp.inode != mark.inode
                && stamp.changed_ns >= mark.since_ns;
            let is_short = |content: &mut Content| Ok(content.tail()?.end() < mark.check.end());
            if may_be && self.read(file, is_short)? == Some(true) {
                self.settle(life, file);
                self.short.insert(life);
                break;
            }
        }
        Ok(())
    }

    /// The free files that match, and those that matched for a while when we weren't looking:
    /// rotated files that were written after we began to follow their family.
    fn wanted_files(&mut self) -> Vec<usize> {
        let mut followed = HashMap::<&Path, u64>::new();
        for ((_, Life { mark, .. }), kin) in self.lives.iter().zip(self.kin) {
            if is_marked(mark) && self.scan.folder_of(&mark.path) == mark.folder {
                let since_ns = followed.entry(&kin.family).or_insert(mark.since_ns);
                *since_ns = mark.since_ns.min(*since_ns);
            }
        }
        let mut files = self.free_files();
        files.retain(|file| {
            let Entry { is_match, kin, stamp, .. } = &self.scan.files[*file];
            let current = self.scan.at(&kin.family).map(|file| &self.scan.files[file]);
            let is_later = |since_ns: &u64| stamp.written_ns > *since_ns;
            *is_match
                || (kin.is_rotated
                    && followed.get(kin.family.as_path()).is_some_and(is_later)
                    && current.map_or_else(|| self.scan.glob.matches(&kin.family), |c| c.is_match))
        });
        files
    }

    fn admit(&mut self, file: usize) -> Result<Option<Newcomer>> {
        let entry = &self.scan.files[file];
        let start = self.open(entry).and_then(|content| {
            let Some(mut content) = content else { return Ok(None) };
            let head = content.head()?.to_vec();
            Ok(Some((head, (!content.is_gzip()).then(|| content.stamp()).transpose()?)))
        });
        let why_not = match &start {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                Some("permission denied".into())
            }
            Ok(Some((head, _))) => match packing(head) {
                Packing::Foreign(name) => Some(format!("it is packed with {name}")),
                _ => None,
            },
            _ => None,
        };
        if let Some(why) = why_not {
            self.scan.skipped.push(skipping(&entry.shown, &why));
            return Ok(None);
        }
        let Some((head, stamp)) = start.map_err(|cause| entry.unreadable(cause))? else {
            return Ok(None);
        };
        let end = stamp.map(|stamp| stamp.bytes);
        let has_changed = stamp.is_some_and(|stamp| stamp != entry.stamp);
        // An empty file with a rotated name may be the start of a copy.
        let is_blank = entry.stamp.bytes == 0 || (head.is_empty() && end.is_some());
        if (is_blank && entry.kin.is_rotated) || self.is_copy(file)? {
            return Ok(None);
        }
        self.taken.insert(file);
        let mark = Mark { head: Print::of_head(&head), end, ..Mark::default() };
        Ok(Some(Newcomer { has_changed, ..self.newcomer(file, mark) }))
    }

    /// Whether it is being made from a file that has a split, by gzip or by copytruncate.
    fn is_copy(&self, file: usize) -> Result<bool> {
        let entry = &self.scan.files[file];
        let taken = |path: &Path| self.scan.at(path).filter(|other| self.taken.contains(other));
        let start =
            |file| self.read(file, |content| Ok(content.bytes(0, COMPARED_BYTES)?.to_vec()));
        let twin = taken(&gzip_twin(&entry.path));
        let current = taken(&entry.kin.family).filter(|current| {
            let born_ns = self.scan.files[*current].stamp.inode.born_ns;
            born_ns == 0 || born_ns < entry.stamp.inode.born_ns
        });
        for original in [twin, current].into_iter().flatten() {
            // What has just moved can't be judged until the next survey.
            let Some(own) = start(file)? else { return Ok(true) };
            let Some(theirs) = start(original)? else { return Ok(true) };
            if own.iter().all(|byte| *byte == 0) && self.holes_differ(file, original)? {
                continue;
            }
            let is_ahead = twin == Some(original) && !theirs.is_empty() && own.starts_with(&theirs);
            if theirs.starts_with(&own) || (is_ahead && !self.is_gzip_name(file)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Under a writer that keeps its offset, every life of a file starts with zeros, and only their
    /// number tells one life from another.
    fn holes_differ(&self, file: usize, other: usize) -> Result<bool> {
        let hole = |file| self.read(file, Content::end_of_hole).map(Option::flatten);
        let Some(own) = hole(file)? else { return Ok(false) };
        Ok(hole(other)?.is_some_and(|theirs| theirs != own))
    }

    fn is_gzip_name(&self, file: usize) -> bool {
        self.scan.files[file].path.extension() == Some("gz".as_ref())
    }

    fn newcomer(&self, file: usize, mark: Mark) -> Newcomer {
        let is_retired = self.is_retired(file);
        Newcomer { file: self.scan.files[file].clone(), is_retired, mark, has_changed: false }
    }

    fn is_retired(&self, file: usize) -> bool {
        let Entry { is_match, kin, .. } = &self.scan.files[file];
        !is_match || self.scan.at(&kin.family).is_some_and(|current| current != file)
    }

    fn place(&self, life: usize) -> Place {
        let (id, Life { mark, .. }) = self.lives[life];
        let Some(home) = self.homes[life] else {
            return Place::Missing { was_emptied: self.emptied.contains(&life) };
        };
        let file = self.scan.files[home].clone();
        if !file.is_match && !mark.has_strayed && file.path == mark.path {
            return Place::Excluded;
        }
        // The split's name holds the file's first name.
        let name = file.shown.file_name().unwrap_or_default().to_string_lossy();
        let is_retired = self.is_retired(home) || (file.kin.is_rotated && !id.contains(&*name));
        Place::At(Box::new(Found { file, is_retired, is_short: self.short.contains(&life) }))
    }
}
