//! One feed, and how far its file has been read.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use super::Shared;
use super::content::{Content, Stamp, nanoseconds};
use super::cursor::{Step, step};
use super::mark::{Inode, Mark};
use super::rotation::Kin;
use super::scan::{Entry, skipping};
use super::survey::{Found, Place};
use crate::source::{Chunk, Feed, Link};
use crate::sources::lines::Lines;
use crate::{Error, Position, Result};

/// What came of a turn.
pub(super) enum Turn {
    /// It has more to read now.
    More,
    /// All that the file was seen to hold has been sent.
    Idle,
    /// It has a last line that its writer may yet finish, and its successors should wait for that.
    Waiting,
    /// The file is not where, or what, it was found to be.
    Moved,
    /// Its first line has come, and only a survey can tell whether a copy holds earlier ones.
    Unsure,
    /// The file is gone.
    Missing,
    Beyond(u64),
}

pub(super) struct Track {
    pub feed: Feed,
    mark: Mark,
    /// The file as it was last found, which may since have been deleted.
    open: Option<Open>,
    /// How the file was when there was last nothing to do.
    idle_at: Option<Box<Found>>,
    /// It ends in half a line.
    is_holding: bool,
    /// A turn has ended in [`Turn::Unsure`].
    was_unsure: bool,
    /// Since when its successors have waited for such a line.
    awaited: Option<Instant>,
    /// The last notice, which is not given twice.
    told: String,
}

struct Open {
    content: Content,
    file: Entry,
    lines: Lines,
}

impl Track {
    pub fn new(feed: Feed, mark: Mark, place: &Place) -> Self {
        if let Place::At(found) = place
            && found.file.path.extension() != Some("gz".as_ref())
        {
            feed.set_end(found.file.stamp.bytes);
        }
        let (open, idle_at, awaited, told) = Default::default();
        Self { feed, mark, open, idle_at, is_holding: false, was_unsure: false, awaited, told }
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    pub fn is_idle_at(&self, place: &Place) -> bool {
        matches!((place, &self.idle_at), (Place::At(now), Some(then)) if now == then)
    }

    /// Sends a chunk at most. The consumer has room for it.
    pub fn turn(&mut self, shared: &Shared, link: &Link, place: &Place) -> Result<Turn> {
        let turn = match place {
            Place::At(found) => self.read_found(shared, link, found)?,
            Place::Missing { was_emptied } => self.read_deleted(shared, link, *was_emptied)?,
            Place::Excluded => Turn::Idle,
            Place::Unknown => Turn::Moved,
        };
        match (&turn, &mut self.open) {
            (Turn::More, _) | (_, None) => {}
            (Turn::Idle | Turn::Waiting | Turn::Unsure, Some(open))
                if open.file.stamp.bytes > 0 && !open.content.is_whole_gzip() =>
            {
                open.content.rest();
            }
            _ => self.close(),
        }
        Ok(turn)
    }

    fn read_found(&mut self, shared: &Shared, link: &Link, found: &Found) -> Result<Turn> {
        let file = &found.file;
        let mut mark = Mark { is_lost: false, ..self.mark.clone() };
        let is_unpacked = mark.is_unpacked(&file.stamp);
        mark.move_to(file, &shared.glob);
        if is_unpacked {
            self.feed.set_end(mark.offset);
            self.send(shared, Chunk::new(), mark);
            self.idle_at = Some(Box::new(found.clone()));
            return Ok(Turn::Idle);
        }
        match self.open.as_mut().filter(|open| open.file.stamp.is_same_file(&file.stamp)) {
            Some(open) => open.file.clone_from(file),
            None => match Open::new(shared, found, &mut mark) {
                Ok(None) => return Ok(Turn::Moved),
                Ok(open) => self.open = open,
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.tell(link, skipping(&file.shown, "permission denied"));
                    return Ok(Turn::Idle);
                }
                Err(cause) => return Err(file.unreadable(cause)),
            },
        }
        let turn = self.read(shared, link, mark, found.is_retired)?;
        // A half line is looked at again, as the mere passing of time may end it.
        let is_settled = !self.is_holding || !(found.is_retired || self.told.is_empty());
        if matches!(turn, Turn::Idle) && is_settled {
            self.idle_at = Some(Box::new(found.clone()));
        }
        Ok(turn)
    }

    /// Finishes a file that was deleted while we had it open, and then marks it as lost.
    fn read_deleted(&mut self, shared: &Shared, link: &Link, was_emptied: bool) -> Result<Turn> {
        if let Some(open) = self.open.as_mut().filter(|_| !was_emptied) {
            open.file.stamp = open.content.stamp().map_err(|cause| open.file.unreadable(cause))?;
            let turn = self.read(shared, link, self.mark.clone(), true)?;
            if matches!(turn, Turn::More | Turn::Waiting) {
                return Ok(turn);
            }
        }
        // Rotated files are deleted in the ordinary course. One that had a writer may have grown.
        let Mark { offset, path, .. } = &self.mark;
        let was_watched = self.open.is_some() && !was_emptied;
        if *offset > 0
            && self.mark.is_read_to_its_end()
            && !was_watched
            && !Kin::of(path).is_rotated
        {
            let fate = if was_emptied { "was emptied" } else { "is gone" };
            let split = self.feed.split();
            link.notice(format!(
                "{split} {fate}; if it had grown past byte {offset}, that is lost"
            ));
        }
        let inode = if was_emptied { Inode::default() } else { self.mark.inode };
        self.send(shared, Chunk::new(), Mark { is_lost: true, inode, ..self.mark.clone() });
        Ok(Turn::Missing)
    }

    /// Ends the feed of a file that is gone.
    pub fn end_missing(self, shared: &Shared) {
        shared.catalog.lock().note(self.feed.split(), &self.mark).is_over = true;
        match self.mark.is_read_to_its_end() {
            true => self.feed.gone(Vec::new()),
            false => self.feed.expired(None, None),
        }
    }

    pub fn end_beyond(self, end: u64) {
        self.feed.beyond_end(Position::Offset(0), Position::Offset(end));
    }

    fn read(
        &mut self,
        shared: &Shared,
        link: &Link,
        mut mark: Mark,
        retired: bool,
    ) -> Result<Turn> {
        let Some(Open { content, file, lines }) = &mut self.open else { return Ok(Turn::Moved) };
        let (settings, shown) = (&shared.settings, file.shown.display());
        let stamp = content.stamp().map_err(|cause| file.unreadable(cause))?;
        let is_overdue = self.awaited.is_some_and(|at| at.elapsed() >= settings.rotation_wait);
        let is_quiet = is_quiet(&stamp, settings.rotation_wait, is_overdue);
        let has_ended = settings.complete || (retired && is_quiet);
        let step = step(content, &mut mark, lines, file.stamp.bytes, has_ended);
        let step = step.map_err(|cause| file.unreadable(cause))?;
        let is_gzip = content.is_gzip();
        let is_unpacked = content.is_whole_gzip() && mark.is_read_to_its_end();
        mark.packed_bytes = if is_unpacked { stamp.bytes } else { 0 };
        if matches!(step, Step::Lines(_) | Step::End { .. }) && mark.needs_sync(&self.mark) {
            content.sync(&file.shown).map_err(|cause| file.unreadable(cause))?;
        }
        // Until it has a line, a file looks the same after any number of copytruncates. Its head
        // ties the split to one generation, and the next survey finds the copies of earlier ones.
        let has_new_head = self.mark.offset == 0 && mark.head != self.mark.head;
        let may_have_copies = !(retired || is_gzip || self.was_unsure || link.is_bounded());
        let held_bytes = match step {
            Step::Lines(_) if has_new_head && may_have_copies => {
                let mark = Mark { offset: 0, check: self.mark.check, ..mark };
                // Once the file is emptied, a listing may give this generation a split of its own.
                let mut catalog = shared.catalog.lock();
                if !content.has(&mark.head).map_err(|cause| file.unreadable(cause))? {
                    return Ok(Turn::Moved);
                }
                catalog.note(self.feed.split(), &mark);
                drop(catalog);
                self.was_unsure = true;
                self.send(shared, Chunk::new(), mark);
                return Ok(Turn::Unsure);
            }
            Step::Lines(chunk) => {
                let is_done = if is_gzip { is_unpacked } else { mark.offset >= file.stamp.bytes };
                self.feed.set_end(if is_gzip { mark.offset } else { file.stamp.bytes });
                self.told.clear();
                self.is_holding = false;
                self.send(shared, chunk, mark);
                return Ok(if is_done { Turn::Idle } else { Turn::More });
            }
            Step::Seeking => return Ok(Turn::More),
            Step::Changed => return Ok(Turn::Moved),
            Step::Beyond(end) => return Ok(Turn::Beyond(end)),
            Step::TooLong(line) => return Err(line.in_text(shown).with_split(self.feed.split())),
            Step::End { held_bytes } => held_bytes,
        };
        let (offset, is_cut) = (mark.offset, is_gzip && !content.is_whole_gzip());
        let flaw = content.damage().or((is_cut && settings.complete).then_some("it is cut short"));
        if let Some(flaw) = flaw {
            let message = format!("{shown} can't be unpacked past byte {offset}: {flaw}");
            let hint = "put a whole copy in its place, or skip the rest with `leftoff delete`";
            return Err(Error::invalid(message).with_split(self.feed.split()).with_hint(hint));
        }
        let notice = match is_cut {
            true => format!("{shown} is cut short or still being written; its rest is awaited"),
            false => format!(
                "{shown} ends in a line with no newline, which is held until it has one \
                 (--complete reads it now)"
            ),
        };
        self.feed.set_end(offset);
        self.send(shared, Chunk::new(), mark);
        self.is_holding = held_bytes > 0 || is_cut;
        if !self.is_holding {
            return Ok(Turn::Idle);
        }
        if retired && !is_gzip && !is_overdue {
            self.awaited.get_or_insert_with(Instant::now);
            return Ok(Turn::Waiting);
        }
        if is_quiet || link.is_bounded() {
            self.tell(link, notice);
        }
        Ok(Turn::Idle)
    }

    fn send(&mut self, shared: &Shared, chunk: Chunk, mark: Mark) {
        // It fails only once the feed has stopped, and a command is then on its way.
        if mark != self.mark && self.feed.send_now(chunk, mark.checkpoint()).is_ok() {
            shared.catalog.lock().note(self.feed.split(), &mark);
            self.mark = mark;
        }
    }

    fn tell(&mut self, link: &Link, notice: String) {
        if self.told != notice {
            link.notice(&notice);
            self.told = notice;
        }
    }
}

impl Open {
    /// `None` if the file has changed since it was found.
    fn new(shared: &Shared, found: &Found, mark: &mut Mark) -> io::Result<Option<Self>> {
        let Some(mut content) = found.file.open(&shared.glob)? else { return Ok(None) };
        let head = content.head()?;
        if !mark.head.is_in(0, head) {
            return Ok(None);
        }
        let lines = Lines::new(head, shared.settings.lines);
        if found.is_short {
            // From now on the copy is known by its own last bytes.
            mark.check = content.tail()?;
            mark.end = Some(mark.check.end());
        }
        Ok(Some(Self { content, file: found.file.clone(), lines }))
    }
}

/// Whether nothing has happened to the file for `wait`. Where its clock is ahead of ours, our own
/// wait has to do.
fn is_quiet(stamp: &Stamp, wait: Duration, have_waited: bool) -> bool {
    match nanoseconds(SystemTime::now()).checked_sub(stamp.changed_ns) {
        Some(age_ns) => Duration::from_nanos(age_ns) >= wait,
        None => have_waited,
    }
}
