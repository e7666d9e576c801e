//! Which file is which split. No I/O and no clock: what a look found goes in, and verdicts come out.
//!
//! Content decides, and names and inodes only say where to look and what is likely. In turn:
//!
//! 1. `older`: rotated files from before a log was followed are set aside.
//! 2. `claims`: each split takes a file that has its hashes, or else a copy that stops short.
//! 3. `newcomers`: each file that is left is a copy of a claimed one, or is new. A split that knows
//!    no byte of its file takes the oldest new file of its log.
//! 4. `gaps`: what the verdicts leave unexplained is a possible gap.
//!
//! They all ask `facts` what the bytes show, `copies` what is a copy, and `order` what is older.
//!
//! No file is taken twice. Where two histories leave the same bytes, the choice is the one that
//! repeats lines rather than loses them.

mod claims;
mod copies;
mod facts;
mod gaps;
mod newcomers;
mod older;
mod order;

use std::ffi::OsStr;
use std::sync::Arc;

use super::disk::Stamp;
use super::mark::{FileMark, Gap};
use super::name::{Age, Role};
use super::print::Print;
use super::scan::{Reach, ScanEntry};
use super::{Map, Set};

/// How many files are tried for each question, so that many look-alikes don't take quadratic time.
const MOST_TRIED: usize = 64;

/// What the matcher may ask about a file's text. Files are known by their indexes.
pub(super) trait Evidence {
    fn has(&mut self, file: usize, print: Print) -> bool;
    /// The print of a file's last bytes. Its end is the end of the text.
    fn tail(&mut self, file: usize) -> Print;
    /// The print of its first 64 KiB, which stays the same when it is renamed or packed.
    fn digest(&mut self, file: usize) -> Print;
    /// A verdict is void if the file has meanwhile grown to `len`.
    fn rely_on_shorter(&mut self, file: usize, len: u64);
}

/// A file, as a look found it.
pub(super) struct Sighting {
    pub entry: Arc<ScanEntry>,
    pub stamp: Stamp,
    /// Its log's index.
    pub log: usize,
    /// It has a name that the look found. Otherwise `entry` has the last one known.
    pub is_named: bool,
    /// Its place among its log's files at the last look.
    pub last_rank: Option<usize>,
    pub is_excluded: bool,
    /// An earlier look has decided what it is.
    pub is_judged: bool,
    /// Stands in for its digest while it can't be read.
    pub digest_of_stamp: u64,
    /// `None` if it can't be read.
    pub content: Option<Content>,
}

#[derive(Clone, Copy)]
pub(super) struct Content {
    pub head: Print,
    pub is_distinctive: bool,
    pub repeats_a_line: bool,
    pub is_empty: bool,
    pub is_packed: bool,
    /// It is packed and long, and was written a moment ago, so it is not worth unpacking yet.
    pub is_being_packed: bool,
}

/// A split whose file is looked for.
pub(super) struct Subject<'a> {
    pub mark: &'a FileMark,
    pub log: usize,
    pub standing: Standing,
    /// The file that has its inode.
    pub own: Option<usize>,
    /// `own` has been held open since it was last found to be this split's file.
    pub is_watched: bool,
    /// `own` has only grown since it last matched the mark's hashes.
    pub is_verified: bool,
    /// `own` has no name, was read to its end, and has been quiet for long enough.
    pub is_spent: bool,
    /// The log's folder has a new inode, as after a copy, so the stored inodes prove nothing.
    pub is_relocated: bool,
    /// A glob matches its log's own name, so the log's rotated files are read too.
    pub follows_log: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Live,
    /// An operator deleted the split. It is matched only so that its file is not taken for a new
    /// one.
    Deleted,
    /// The split's file was gone. A file that turns up with its hashes is read on from its offset.
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileVerdict {
    In(usize),
    /// All that is left of the split's file is this copy, which stops before what was read last.
    Short(usize),
    /// The split knows no byte of its file, and that file is so far a copy of another.
    Parked(usize),
    /// The split knew no byte of its file, and that file has turned out to be another split's.
    Superseded,
    /// The split's file is, or may be, this one, which can't be read.
    Unreadable(usize),
    Nowhere,
}

impl FileVerdict {
    pub fn file(self) -> Option<usize> {
        match self {
            Self::In(file) | Self::Short(file) | Self::Parked(file) => Some(file),
            Self::Superseded | Self::Unreadable(_) | Self::Nowhere => None,
        }
    }
}

pub(super) struct Newcomer {
    pub file: usize,
    /// The lost split from whose offset the file is read on.
    pub resumes: Option<usize>,
    /// Another log's file that this one merely extends. Reading starts at that file's end.
    pub extends: Option<usize>,
    /// The first split of its log that has a later file.
    pub precedes: Option<usize>,
}

pub(super) struct Outcome {
    /// One for each subject.
    pub verdicts: Vec<(FileVerdict, Option<Gap>)>,
    /// Oldest first.
    pub newcomers: Vec<Newcomer>,
    /// For a file that has a split, those that hold only a first part of it.
    pub copies: Map<usize, Vec<usize>>,
    /// For a log, the digests of the newest rotated files that are left unread.
    pub older: Map<usize, Vec<u64>>,
    /// Files that would be new if they could be read.
    pub refused: Vec<usize>,
    /// For each log, the file that has its own name.
    pub current: Vec<Option<usize>>,
    /// Each file's place among those of its log, oldest first.
    pub ranks: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Free,
    /// Taken by the subject with this index.
    Claimed(usize),
    New,
    /// A copy of the file with this index.
    Copy(usize),
    Older,
    /// It has no name, and its split is done with it.
    Spent,
}

/// `subjects` are oldest first. Logs are numbered from 0 to `logs`.
pub(super) fn decide(
    subjects: &[Subject<'_>],
    files: &[Sighting],
    logs: usize,
    evidence: &mut dyn Evidence,
) -> Outcome {
    let mut matching = Matching::new(subjects, files, logs, evidence);
    matching.set_aside_spent();
    matching.set_aside_older();
    matching.claim();
    let (newcomers, refused) = matching.admit();
    let gaps = matching.gaps();
    let older = matching.older();
    let Matching { verdicts, copies, current, rank: ranks, .. } = matching;
    let verdicts = verdicts.into_iter().zip(gaps).collect();
    Outcome { verdicts, newcomers, copies, older, refused, current, ranks }
}

struct Matching<'a> {
    subjects: &'a [Subject<'a>],
    files: &'a [Sighting],
    evidence: &'a mut dyn Evidence,
    /// Each log's subjects, and its files, oldest first.
    subjects_of: Vec<Vec<usize>>,
    files_of: Vec<Vec<usize>>,
    /// For each log, its files that have lost their names.
    nameless_of: Map<usize, Vec<usize>>,
    /// For a file that has lost its name, its heir: the rotated copy or archive made from it.
    heirs: Map<usize, usize>,
    /// The nameless files whose heir can be a copy of no other file, and so gives their rank.
    ranked_by_heir: Set<usize>,
    current: Vec<Option<usize>>,
    /// Each file's place among those of its log.
    rank: Vec<usize>,
    /// The files that have a distinctive head, by that head.
    by_head: Map<Print, Vec<usize>>,
    /// Files by their paths, less what packing or a backup added.
    by_stem: Map<&'a OsStr, Vec<usize>>,
    uses: Vec<Use>,
    verdicts: Vec<FileVerdict>,
    copies: Map<usize, Vec<usize>>,
}

impl<'a> Matching<'a> {
    fn new(
        subjects: &'a [Subject<'a>],
        files: &'a [Sighting],
        logs: usize,
        evidence: &'a mut dyn Evidence,
    ) -> Self {
        let mut new = Self {
            subjects,
            files,
            evidence,
            subjects_of: vec![Vec::new(); logs],
            files_of: vec![Vec::new(); logs],
            nameless_of: Map::default(),
            heirs: Map::default(),
            ranked_by_heir: Set::default(),
            current: vec![None; logs],
            rank: vec![0; files.len()],
            by_head: Map::default(),
            by_stem: Map::default(),
            uses: vec![Use::Free; files.len()],
            verdicts: vec![FileVerdict::Nowhere; subjects.len()],
            copies: Map::default(),
        };
        subjects.iter().enumerate().for_each(|(at, s)| new.subjects_of[s.log].push(at));
        for (at, file) in files.iter().enumerate() {
            new.files_of[file.log].push(at);
            new.by_stem.entry(file.stem()).or_default().push(at);
            if let Some(content) = file.content.filter(|content| content.is_distinctive) {
                new.by_head.entry(content.head).or_default().push(at);
            }
            if file.is_current() {
                new.current[file.log] = Some(at);
            }
        }
        for log in 0..logs {
            if new.files_of[log].len() > 1 {
                new.rank(log);
            }
        }
        new
    }

    fn set_aside_spent(&mut self) {
        let done = self.subjects.iter().filter(|subject| {
            subject.is_spent || (subject.standing == Standing::Lost && subject.is_watched)
        });
        for own in done.filter_map(|subject| subject.own).filter(|own| !self.files[*own].is_named) {
            self.uses[own] = Use::Spent;
        }
    }
}

impl Sighting {
    fn stem(&self) -> &OsStr {
        self.entry.stem()
    }

    fn is_current(&self) -> bool {
        self.is_named && self.entry.name.role == Role::Current
    }

    fn is_backup(&self) -> bool {
        self.entry.name.role == Role::Backup
    }

    fn is_rotated(&self) -> bool {
        self.entry.name.is_rotated() && self.entry.reach != Reach::Search
    }

    /// Whether its rank can be trusted. An empty file's time says when it was made, and not when its
    /// generation ended.
    fn is_dated(&self) -> bool {
        !self.is_empty() || self.entry.name.role != Role::Rotated(Age::Unknown)
    }

    fn repeats_a_line(&self) -> bool {
        self.content.is_some_and(|content| content.repeats_a_line)
    }

    fn is_packed(&self) -> bool {
        self.content.is_some_and(|content| content.is_packed)
    }

    fn is_empty(&self) -> bool {
        self.content.is_some_and(|content| content.is_empty)
    }
}
