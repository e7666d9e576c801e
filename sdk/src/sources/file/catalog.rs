//! The lives of a source's files, which listing and reading share.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use super::content::{Stamp, nanoseconds};
use super::mark::{Inode, Mark, Print};
use super::pattern::Glob;
use super::rotation::Kin;
use super::scan::Entry;
use super::survey::{Found, Life, Newcomer, Place, Survey, survey};
use crate::source::{Known, SplitInfo, Target};
use crate::sources::lines::Lines;
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId, Status};

/// A scan is not atomic, so what rotation may have confused is looked at again, this often at most.
const MOST_SURVEYS: usize = 8;
const BETWEEN_SURVEYS: Duration = Duration::from_millis(20);

/// The splits to read, oldest first, each with its family.
pub(super) type Order = Arc<[(SplitId, PathBuf)]>;

pub(super) struct Catalog {
    glob: Arc<Glob>,
    lives: BTreeMap<SplitId, Life>,
    pub order: Order,
    /// When a listing last added a split.
    pub added_at: Instant,
    /// The matches that can't be read, each with the reason.
    pub skipped: Vec<String>,
    has_listed: bool,
}

impl Catalog {
    pub fn new(glob: Arc<Glob>) -> Self {
        let (lives, order, skipped) = Default::default();
        Self { glob, lives, order, added_at: Instant::now(), skipped, has_listed: false }
    }

    pub fn list(&mut self, known: &Known) -> Result<Vec<SplitInfo>> {
        let mut before = std::mem::take(&mut self.lives);
        for split in known.iter() {
            let mut life = match before.remove(split.id()).filter(|life| life.is_being_read) {
                Some(life) => life,
                None => Life::new(mark_of(split.id(), split.checkpoint())?),
            };
            life.is_over = matches!(split.status(), Status::Finished | Status::Deleted);
            self.lives.insert(split.id().clone(), life);
        }
        let (newcomers, has_match) = self.survey()?;
        let is_found = |life: &Life| matches!(life.place, Place::At(_));
        let has_nothing = newcomers.is_empty() && !self.lives.values().any(is_found);
        // Once we are reading, a moment with no file is just rotation.
        if has_nothing && !self.has_listed && !(has_match && self.skipped.is_empty()) {
            return Err(self.no_match());
        }
        self.has_listed = true;
        let is_listed = |life: &Life| match life.place {
            Place::At(_) => !(life.is_over && life.mark.is_lost),
            // Its feed says whether anything was lost with it.
            Place::Missing { .. } => !life.is_over,
            Place::Excluded | Place::Unknown => false,
        };
        let listed = self.lives.iter().filter(|(_, life)| is_listed(life));
        let mut splits = Vec::from_iter(listed.map(|(id, _)| SplitInfo::new(id)));
        let mut names = Names::of(self.lives.keys());
        for Newcomer { file, is_retired, mut mark, has_changed } in newcomers {
            let id = names.next(&file.shown.to_string_lossy());
            mark.move_to(&file, &self.glob);
            splits.push(SplitInfo::new(&id).starts_at(mark.checkpoint()));
            let place = Place::At(Box::new(Found { file, is_retired, is_short: false }));
            self.lives.insert(id, Life { place, is_doubted: has_changed, ..Life::new(mark) });
            self.added_at = Instant::now();
        }
        self.sort();
        Ok(splits)
    }

    /// Finds every life again, and says whether there are files that a listing would add. The
    /// splits that are `fed` are not over, whatever a listing that began earlier was told.
    pub fn refresh(&mut self, fed: impl Fn(&SplitId) -> bool) -> Result<bool> {
        self.lives.iter_mut().for_each(|(id, life)| life.is_over = life.is_over && !fed(id));
        let (newcomers, _) = self.survey()?;
        // Of each family, the oldest is put in last.
        let files = newcomers.iter().rev().map(|new| (&new.file.kin.family, &new.file));
        let oldest = HashMap::<_, _>::from_iter(files);
        for life in self.lives.values_mut() {
            if let Place::At(found) = &life.place {
                let new = oldest.get(&found.file.kin.family);
                life.is_early |= new.is_some_and(|new| new.age() < found.file.age());
            }
        }
        self.sort();
        Ok(!newcomers.is_empty())
    }

    fn survey(&mut self) -> Result<(Vec<Newcomer>, bool)> {
        let lives = Vec::from_iter(&self.lives);
        let (mut latest, mut earlier) = (survey(&self.glob, &lives)?, Doubts::default());
        // Where each life was seen last, and whether the latest survey is the first to miss it.
        let mut seen = Vec::from_iter(lives.iter().map(|(_, life)| (life.place.clone(), false)));
        let is_moving = |survey: &Survey, life: &Life| {
            !survey.moving.is_empty() && survey.moving.contains(&Kin::of(&life.mark.path).family)
        };
        for _ in 1..MOST_SURVEYS {
            let doubts = Doubts::of(&latest, &lives);
            if doubts == earlier
                && !doubts.homeless.iter().any(|at| is_moving(&latest, lives[*at].1))
            {
                break;
            }
            for (seen, place) in seen.iter_mut().zip(latest.places) {
                match place {
                    Place::At(_) => *seen = (place, true),
                    _ => seen.1 = false,
                }
            }
            std::thread::sleep(BETWEEN_SURVEYS);
            (latest, earlier) = (survey(&self.glob, &lives)?, doubts);
        }
        let places = std::mem::take(&mut latest.places).into_iter().zip(seen);
        for (life, (place, (seen, was_just_seen))) in self.lives.values_mut().zip(places) {
            life.is_early = is_moving(&latest, life);
            // A file that rotation has hidden from a survey is not gone.
            life.is_doubted = matches!((&place, &seen), (Place::Missing { .. }, Place::At(_)))
                && (life.is_early || was_just_seen);
            life.place = if life.is_doubted { seen } else { place };
        }
        self.skipped = latest.skipped;
        Ok((latest.newcomers, latest.has_match))
    }

    fn sort(&mut self) {
        let order = self.lives.iter().filter_map(|(id, life)| match &life.place {
            _ if life.is_over => None,
            Place::At(found) => Some((Some(&found.file), id)),
            Place::Missing { .. } => Some((None, id)),
            Place::Excluded if life.is_being_read => Some((None, id)),
            Place::Excluded | Place::Unknown => None,
        });
        let mut order = Vec::from_iter(order);
        order.sort_by_key(|(file, _)| file.map(Entry::age));
        let family = |file: Option<&Entry>| file.map(|f| f.kin.family.clone()).unwrap_or_default();
        let order = order.into_iter().map(|(file, id)| (id.clone(), family(file))).collect();
        if self.order != order {
            self.order = order;
        }
    }

    /// Whether none of a split is read yet, and a file may come before it that `order` lacks.
    pub fn is_too_soon(&self, id: &str, order: &Order) -> bool {
        let unread = self.lives.get(id).filter(|life| life.mark.offset == 0);
        let is_stale = !Arc::ptr_eq(order, &self.order);
        unread.is_some_and(|life| life.is_doubted || life.is_early || is_stale)
    }

    fn no_match(&self) -> Error {
        let text = self.glob.text.display();
        let (message, hint) = match self.skipped.first() {
            Some(why) => (format!("no file that can be read matches {text}"), why.clone()),
            None if self.glob.text.is_dir() => {
                let all = self.glob.text.join("*");
                (format!("{text} is a folder"), format!("for its files, give '{}'", all.display()))
            }
            None => (
                format!("no file matches {text}"),
                format!("looked in {}", self.glob.base.display()),
            ),
        };
        Error::new(ErrorKind::NotFound, message).with_hint(hint)
    }

    pub fn place(&self, id: &str) -> Place {
        self.lives.get(id).map_or(Place::Unknown, |life| life.place.clone())
    }

    /// Notes that a feed starts at `mark`, and says where its file is.
    pub fn begin(&mut self, id: &SplitId, mark: &Mark) -> Place {
        let life = self.note(id, mark);
        life.is_over = false;
        life.place.clone()
    }

    /// Takes the reader's word for what a file holds.
    pub fn note(&mut self, id: &SplitId, mark: &Mark) -> &mut Life {
        let life = self.lives.entry(id.clone()).or_insert_with(|| Life::new(Mark::default()));
        (life.mark, life.is_being_read) = (mark.clone(), true);
        life
    }

    pub fn doubt(&mut self, id: &str) {
        self.lives.get_mut(id).into_iter().for_each(|life| life.is_doubted = true);
    }

    /// The checkpoint at a split's start or end, or `None` if its file is gone.
    pub fn locate(&mut self, id: &str, at: &Target, complete: bool) -> Result<Option<Checkpoint>> {
        for _ in 0..MOST_SURVEYS {
            let Some(Life { mark, place: Place::At(found), .. }) = self.lives.get(id) else {
                return Ok(None);
            };
            let located = locate(&self.glob, mark, found, at, complete);
            match located.map_err(|cause| found.file.unreadable(cause))? {
                Some(mark) => return Ok(Some(mark.checkpoint())),
                None => self.doubt(id),
            }
            self.refresh(|_| false)?;
        }
        Err(Error::new(ErrorKind::Io, format!("{id} keeps moving")))
    }
}

/// `None` if the file has changed since it was found.
fn locate(
    glob: &Glob,
    earlier: &Mark,
    found: &Found,
    at: &Target,
    complete: bool,
) -> std::io::Result<Option<Mark>> {
    let stamp = found.file.stamp;
    let mut mark = Mark { is_lost: false, ..earlier.clone() };
    let is_unpacked = mark.is_unpacked(&stamp);
    mark.move_to(&found.file, glob);
    let Some(mut content) = found.file.open(glob)? else { return Ok(None) };
    let head = content.head()?;
    if !mark.head.is_in(0, head) {
        return Ok(None);
    }
    let lines = Lines::new(head, Default::default());
    mark.head = Print::of_head(head);
    if *at == Target::Earliest {
        let end = (!content.is_gzip()).then_some(stamp.bytes);
        return Ok(Some(Mark { offset: 0, check: Print::default(), end, packed_bytes: 0, ..mark }));
    }
    if is_unpacked {
        return Ok(Some(mark));
    }
    let check = match complete || (found.is_retired && !content.is_gzip()) {
        true => content.tail()?,
        false => content.tail_of_lines(&lines)?,
    };
    let packed_bytes = if content.is_whole_gzip() { stamp.bytes } else { 0 };
    let mark = Mark { offset: check.end(), end: Some(check.end()), check, packed_bytes, ..mark };
    if mark.needs_sync(earlier) {
        content.sync(&found.file.shown)?;
    }
    Ok(Some(mark))
}

pub(super) fn mark_of(id: &SplitId, checkpoint: Option<&Checkpoint>) -> Result<Mark> {
    checkpoint.map_or(Some(Mark::default()), Mark::from_checkpoint).ok_or_else(|| {
        Error::invalid(format!("the checkpoint of {id:?} is not that of a file"))
            .with_split(id)
            .with_hint("give these files a source name of their own")
    })
}

impl Life {
    fn new(mark: Mark) -> Self {
        Self {
            mark,
            place: Place::Unknown,
            is_over: false,
            is_doubted: false,
            is_early: false,
            is_being_read: false,
        }
    }
}

impl Mark {
    /// Notes where the file is now.
    pub fn move_to(&mut self, file: &Entry, glob: &Glob) {
        if self.folder != file.folder {
            (self.folder, self.since_ns) = (file.folder, nanoseconds(SystemTime::now()));
        }
        (self.inode, self.has_strayed) = (file.stamp.inode, !glob.matches(&file.path));
        self.path.clone_from(&file.path);
    }

    /// Whether this is the gzip file that was read to its end, so that it need not be unpacked.
    pub fn is_unpacked(&self, stamp: &Stamp) -> bool {
        let is_same = self.inode == stamp.inode && self.packed_bytes == stamp.bytes;
        is_same && self.packed_bytes > 0 && self.is_read_to_its_end()
    }
}

/// What a survey found that a rename, a copy or a gzip in its midst could have made up.
#[derive(Default, PartialEq)]
struct Doubts {
    homeless: Vec<usize>,
    rotated_newcomers: BTreeSet<Inode>,
}

impl Doubts {
    fn of(survey: &Survey, lives: &[(&SplitId, &Life)]) -> Self {
        let is_homeless = |at: &usize| match &survey.places[*at] {
            _ if lives[*at].1.is_over => false,
            Place::At(found) => found.is_short,
            place => *place != Place::Excluded,
        };
        let rotated = survey.newcomers.iter().filter(|new| new.file.kin.is_rotated);
        Self {
            homeless: (0..lives.len()).filter(is_homeless).collect(),
            rotated_newcomers: rotated.map(|new| new.file.stamp.inode).collect(),
        }
    }
}

/// For each path, the highest number that a split of that name has had.
struct Names(HashMap<String, u64>);

impl Names {
    fn of<'a>(ids: impl Iterator<Item = &'a SplitId>) -> Self {
        let mut names = Self(HashMap::new());
        ids.for_each(|id| names.note(id));
        names
    }

    /// A file may itself be called `a#2`, so a name counts both ways.
    fn note(&mut self, id: &str) {
        let numbered = id.rsplit_once('#').and_then(|(path, n)| Some((path, n.parse().ok()?)));
        for (path, number) in numbered.into_iter().chain([(id, 1_u32)]) {
            let highest = self.0.entry(path.into()).or_default();
            *highest = u64::from(number).max(*highest);
        }
    }

    fn next(&mut self, path: &str) -> SplitId {
        let mut id = path.to_owned();
        let mut number = self.0.get(path).copied().unwrap_or_default();
        while self.0.contains_key(&id) {
            number += 1;
            id = format!("{path}#{number}");
        }
        self.note(&id);
        id.into()
    }
}
