//! One split: its mark, where its file is, and how far it may be read. No I/O.

use std::time::Duration;

use crate::SplitId;
use crate::sources::file::disk::{FileId, Inode, Stamp};
use crate::sources::file::join::{Joined, LongRecord};
use crate::sources::file::mark::{FileMark, Gap, Identity};
use crate::sources::file::matcher::Standing;
use crate::sources::file::print::Print;
use crate::sources::file::sample::Sample;
use crate::sources::file::text::Ending;
use crate::sources::lines::TooLong;

/// A track's generation number, and a serial number that makes the key unique.
pub(super) type Key = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The store does not have it yet.
    New,
    Active,
    /// A bounded run has read the split as far as it is to go.
    CaughtUp,
    /// An operator has made it wait for a parent.
    Waiting,
    /// The file is gone and the feed has ended. The feed starts again if its last lines are not
    /// acked.
    Ended,
    /// A tombstone, or finished.
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FilePlace {
    /// No look has settled where the file is.
    Unknown,
    In {
        file: FileId,
        /// The file is a copy that stops before the offset.
        is_short: bool,
        /// Rotation has taken the file away from its writer.
        is_retired: bool,
    },
    /// The file is so far only a copy of another, with no lines of its own.
    Parked,
    /// Its file, or the folder that it may be in, can't be read.
    Unreadable,
    Gone,
}

/// Whether the folders around its log have been searched, since its file was last found by name.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    NotYet,
    Wanted,
    Done,
}

/// How far a look saw a file's whole lines go.
#[derive(Clone, Copy, Default)]
pub(super) struct Limit {
    pub end: u64,
    /// A line was begun there.
    pub has_half_line: bool,
}

/// What keeps a split from going on.
pub(super) enum Flaw {
    TooLong(TooLong),
    LongRecord(LongRecord),
    Damaged(String),
}

pub(super) struct Track {
    /// `None` until a listing names it.
    pub id: Option<SplitId>,
    pub state: State,
    pub mark: FileMark,
    /// The identity as stored, while the mark's paths are moved to a glob's base to see whether the
    /// folder was copied there.
    pub unmoved: Option<Box<Identity>>,
    /// The globs still cover the split.
    pub is_selected: bool,
    /// A glob matches its log's own name.
    pub follows_log: bool,
    /// The consumer has been sent the mark as it is now.
    pub is_told: bool,
    /// Its offset in the store, as of the last listing.
    pub committed: Option<u64>,
    /// The mark may rest on bytes that were not synced.
    pub needs_sync: bool,

    pub place: FilePlace,
    /// The file that it had last, which is held open while a rewind may need it.
    pub file: Option<FileId>,
    /// The version of `file` that matched the mark's hashes.
    pub proven_version: Option<u64>,
    pub search: Search,
    /// How many looks in a row have missed the file while other names were changing.
    pub misses: u8,
    /// Since when the file has looked as if it is being overwritten with a copy of itself.
    pub awaited_since: Option<Duration>,

    /// How far it may be read, and how far the last look saw it go.
    pub limit: Limit,
    pub next_limit: Option<Limit>,
    pub has_feed: bool,
    /// The feed has not been told that it is at the end since it started.
    pub is_behind: bool,
    pub unfed_since: Duration,
    /// The file's size and the limit at which reading last came to an end, and how.
    pub drained: Option<(u64, u64, Option<Ending>)>,
    /// The offset reached in the search for the end of a line that an operator's reset skips.
    pub passed: u64,
    pub flaw: Option<Flaw>,
    /// It has had the notice about its unfinished end.
    pub has_notice: bool,
    /// The last possible gap that was sent, to send again if a feed restarts from before it.
    pub sent_gap: Option<Gap>,
    /// Its unfinished records, if lines are joined.
    pub joined: Option<Box<Joined<Key>>>,
}

impl Track {
    pub fn new(id: Option<SplitId>, mark: FileMark, state: State, now: Duration) -> Self {
        Self {
            id,
            state,
            unmoved: None,
            is_selected: true,
            follows_log: false,
            is_told: true,
            committed: None,
            needs_sync: mark.has_unread(),
            place: FilePlace::Unknown,
            file: None,
            proven_version: None,
            search: Search::NotYet,
            misses: 0,
            awaited_since: None,
            limit: Limit::default(),
            next_limit: None,
            has_feed: false,
            is_behind: false,
            unfed_since: now,
            drained: None,
            passed: 0,
            flaw: None,
            has_notice: false,
            sent_gap: None,
            joined: None,
            mark,
        }
    }

    pub fn standing(&self) -> Standing {
        match self.state {
            State::Over if !self.mark.is_lost => Standing::Deleted,
            State::Over | State::Ended => Standing::Lost,
            _ if self.place == FilePlace::Gone => Standing::Lost,
            _ => Standing::Live,
        }
    }

    /// Whether it is to be read, or ended, in this run.
    pub fn is_wanted(&self) -> bool {
        matches!(self.state, State::New | State::Active)
            && (self.is_selected || self.has_feed || self.place == FilePlace::Gone)
    }

    /// Takes the position of a feed's start, and keeps all that looks have learnt since that was
    /// stored. Says whether the position differs.
    pub fn restart(&mut self, stored: FileMark) -> bool {
        let has_moved = (stored.offset, stored.check) != (self.mark.offset, self.mark.check);
        let is_unrecorded = stored.check.is_some() && stored.gaps_sent != self.mark.gaps_sent;
        self.mark.gap = self.mark.gap.or(stored.gap).or(self.sent_gap.filter(|_| is_unrecorded));
        self.mark.gaps_sent = stored.gaps_sent;
        if has_moved {
            let FileMark { offset, check, seal, .. } = stored;
            // The file may have been packed since the checkpoint was stored.
            let is_packed = self.mark.has_more || self.mark.seal != 0;
            let has_more = stored.has_more || (is_packed && seal == 0);
            self.mark = FileMark { offset, check, has_more, seal, ..self.mark.clone() };
            // The file's start and its last seen lines are known to match. Any other position needs
            // a look to check its hash.
            let is_proven = check == Some(self.mark.seen) || check == Some(Print::at(0));
            self.proven_version.take_if(|_| {
                !is_proven || matches!(self.place, FilePlace::In { is_short: true, .. })
            });
            (self.drained, self.passed, self.flaw, self.needs_sync) = (None, 0, None, true);
        }
        // An operator revived the split, or it must read lines again from a file that it was done
        // with.
        if self.state == State::Over
            || (self.place == FilePlace::Gone && has_moved && self.file.is_some())
        {
            (self.place, self.proven_version) = (FilePlace::Unknown, None);
            self.mark.is_lost = stored.is_lost;
        }
        (self.state, self.has_feed) = (State::Active, true);
        self.is_told = stored == FileMark { found_ns: stored.found_ns, ..self.mark.clone() };
        has_moved
    }

    /// Updates the mark from a look's sample of the track's file.
    pub fn learn(&mut self, sample: &Sample, stamp: &Stamp, is_short: bool) {
        let (mark, tail) = (&mut self.mark, &sample.tail);
        let before = (mark.identity.inode, mark.identity.head, mark.seen);
        let is_unpacked = is_unpacked(mark, sample, stamp.inode);
        (mark.identity.inode, mark.is_lost) = (stamp.inode, false);
        if is_short && tail.text.end() <= mark.offset {
            // The mark still knows the longer file, so that no later generation passes for it.
            mark.seen = Print::at(0);
        } else {
            mark.identity.head = sample.head;
            if tail.ending.is_some() || tail.lines.end() > mark.seen.end() {
                mark.seen = tail.lines;
            }
            mark.check = mark.check.map(|check| if is_short { tail.lines } else { check });
        }
        let is_read = tail.ending == Some(Ending::Whole) && tail.text.end() <= mark.offset;
        mark.has_more = sample.is_packed && !(is_unpacked || is_read);
        mark.seal = if sample.is_packed && !mark.has_more { sample.seal() } else { 0 };
        self.needs_sync |=
            mark.has_more || before != (mark.identity.inode, mark.identity.head, mark.seen);
    }

    /// Notes that the file is gone. If it `was_destroyed`, the inode is forgotten, as any file that
    /// has it now is another one.
    pub fn lose(&mut self, was_destroyed: bool) {
        self.place = FilePlace::Gone;
        if was_destroyed {
            self.mark.identity.inode = Inode::default();
        }
    }

    /// Moves past lines that were read, which end with `check`.
    pub fn advance(&mut self, check: Print) {
        let mark = &mut self.mark;
        (mark.offset, mark.check) = (check.end(), Some(check));
        if check.end() > mark.seen.end() && !check.is_empty() {
            mark.seen = check;
        }
        (self.passed, self.has_notice) = (0, false);
    }
}

/// Whether this is the packed file that was read to its end, so that it need not be unpacked.
pub(super) fn is_unpacked(mark: &FileMark, sample: &Sample, inode: Inode) -> bool {
    sample.is_packed
        && (mark.identity.inode, mark.seal) == (inode, sample.seal())
        && (mark.identity.head == sample.head && !mark.has_unread())
}
