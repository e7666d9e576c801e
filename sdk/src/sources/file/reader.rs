//! The thread that reads every feed.
//!
//! It works in rounds. A round takes the files oldest first, and reads each as far as the last
//! survey saw it go. So one busy file starves no other, and an idle one costs no call of its own.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Shared;
use super::catalog::{Order, mark_of};
use super::track::{Track, Turn};
use crate::source::{Command, Feed, Link};
use crate::{Result, SplitId};

/// The most files that are kept open.
const MOST_OPEN: usize = 64;
/// However many files there are, looking at them takes one part in this many of the time.
const IDLE_PER_SURVEY: u32 = 10;
/// Feeds start one by one. A file waits this long for those of older files.
const START_WAIT: Duration = Duration::from_secs(1);
/// The longest that the thread sleeps before it sees that `read` was dropped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Reader {
    shared: Arc<Shared>,
    link: Link,
    is_wanted: Box<dyn Fn() -> bool + Send>,
    tracks: HashMap<SplitId, Track>,
    /// The tracks that may have a file open, least recently read first.
    open: VecDeque<SplitId>,
    /// The splits that have had a feed, and when the last one came.
    started: HashSet<SplitId>,
    last_start: Instant,
    skipped: HashSet<String>,
    is_bounded: bool,
    is_closed: bool,
    /// When to look at the disk again.
    survey_at: Instant,
}

impl Reader {
    pub fn new(
        shared: Arc<Shared>,
        link: Link,
        is_wanted: impl Fn() -> bool + Send + 'static,
    ) -> Self {
        let (tracks, open, started, skipped) = Default::default();
        Self {
            is_wanted: Box::new(is_wanted),
            tracks,
            open,
            started,
            last_start: Instant::now(),
            skipped,
            is_bounded: link.is_bounded(),
            is_closed: false,
            survey_at: Instant::now() + shared.settings.poll_interval,
            shared,
            link,
        }
    }

    pub fn run(mut self) -> Result<()> {
        loop {
            self.obey();
            self.report_skipped();
            let round_began = Instant::now();
            let is_unfinished = self.round();
            if self.is_closed {
                return Ok(());
            }
            let wants_survey = is_unfinished || !self.is_bounded;
            let until_survey = self.survey_at.saturating_duration_since(Instant::now());
            if wants_survey && until_survey.is_zero() {
                self.survey()?;
            } else if self.last_start < round_began {
                let sleep = if wants_survey { until_survey } else { LONGEST_SLEEP };
                self.link.block_for_command(sleep.min(LONGEST_SLEEP));
            }
        }
    }

    fn obey(&mut self) {
        self.is_closed |= !(self.is_wanted)();
        while !self.is_closed {
            match self.link.try_command() {
                Some(Command::Start(feed)) => self.start(feed),
                Some(Command::Stop(split)) => drop(self.tracks.remove(&split)),
                Some(Command::Close) => self.is_closed = true,
                Some(_) => {}
                None => break,
            }
        }
    }

    fn start(&mut self, feed: Feed) {
        let id = feed.split().clone();
        let mark = match mark_of(&id, Some(feed.start())) {
            Ok(mark) => mark,
            Err(error) => return feed.fail(error),
        };
        let place = self.shared.catalog.lock().begin(&id, &mark);
        self.tracks.insert(id.clone(), Track::new(feed, mark, &place));
        self.started.insert(id);
        self.last_start = Instant::now();
    }

    fn survey(&mut self) -> Result<()> {
        let began = Instant::now();
        let has_newcomers =
            self.shared.catalog.lock().refresh(|id| self.tracks.contains_key(id))?;
        if has_newcomers && !self.is_bounded {
            self.link.relist();
        }
        let pause = self.shared.settings.poll_interval.max(began.elapsed() * IDLE_PER_SURVEY);
        self.survey_at = Instant::now() + pause;
        self.started.retain(|id| self.is_bounded || self.tracks.contains_key(id));
        Ok(())
    }

    fn report_skipped(&mut self) {
        let skipped = HashSet::from_iter(self.shared.catalog.lock().skipped.iter().cloned());
        skipped.difference(&self.skipped).for_each(|notice| self.link.notice(notice));
        self.skipped = skipped;
    }

    /// Says whether a feed is left that only a later survey can help.
    fn round(&mut self) -> bool {
        let (order, added_at) = {
            let catalog = self.shared.catalog.lock();
            (catalog.order.clone(), catalog.added_at)
        };
        let began = Instant::now();
        let mut waiting_families = HashSet::new();
        for (id, family) in order.iter() {
            if self.is_closed {
                break;
            }
            let is_awaited =
                !self.started.contains(id) && self.last_start.max(added_at).elapsed() < START_WAIT;
            // A feed that has come since may be older than those that are next.
            if is_awaited || self.last_start > began {
                return true;
            }
            if !waiting_families.contains(family) && !self.read(id, &order) {
                waiting_families.insert(family);
            }
        }
        !self.tracks.is_empty()
    }

    /// Reads a file as far as it was seen to go. False if its successors should wait.
    fn read(&mut self, id: &SplitId, order: &Order) -> bool {
        let catalog = self.shared.catalog.lock();
        // A bounded run lists once, so it would wait for ever.
        if !self.is_bounded && self.tracks.contains_key(id) && catalog.is_too_soon(id, order) {
            return false;
        }
        let place = catalog.place(id);
        drop(catalog);
        while self.tracks.get(id).is_some_and(|track| !track.is_idle_at(&place)) {
            self.obey();
            let Some(track) = self.tracks.get_mut(id).filter(|_| !self.is_closed) else { break };
            if !self.link.has_room() {
                self.link.block_for_room(LONGEST_SLEEP);
                continue;
            }
            let was_open = track.is_open();
            let turn = track.turn(&self.shared, &self.link, &place);
            if track.is_open() && !(was_open && self.open.back() == Some(id)) {
                self.keep_open(id);
            }
            match turn {
                Ok(Turn::More) => continue,
                Ok(Turn::Idle) if self.is_bounded => self.end(id, |track| track.feed.caught_up()),
                Ok(Turn::Idle) => {}
                Ok(Turn::Waiting) => return false,
                Ok(Turn::Moved | Turn::Unsure) => {
                    self.shared.catalog.lock().doubt(id);
                    return false;
                }
                Ok(Turn::Missing) => {
                    let shared = self.shared.clone();
                    self.end(id, |track| track.end_missing(&shared));
                }
                Ok(Turn::Beyond(end)) => self.end(id, |track| track.end_beyond(end)),
                Err(error) => {
                    self.end(id, |track| track.feed.fail(error));
                    return false;
                }
            }
            break;
        }
        true
    }

    fn end(&mut self, id: &SplitId, end: impl FnOnce(Track)) {
        if let Some(track) = self.tracks.remove(id) {
            end(track);
        }
    }

    fn keep_open(&mut self, id: &SplitId) {
        self.open.retain(|other| other != id);
        self.open.push_back(id.clone());
        if self.open.len() > MOST_OPEN
            && let Some(track) = self.open.pop_front().and_then(|id| self.tracks.get_mut(&id))
        {
            track.close();
        }
    }
}
