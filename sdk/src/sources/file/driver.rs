//! The thread that gives a [`Tracker`] the time, and passes its effects on.

use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};

use super::os::{Os, now};
use super::tracker::{Effect, FeedEffect, Progress, Run, Stored, Tracker};
use super::{Map, Settings};
use crate::source::{Command, Feed, Link, SplitInfo, Target};
use crate::{Checkpoint, Position, Result, SplitId};

/// However many files there are, looking at them takes one part in this many of the time.
const IDLE_PER_LOOK: u32 = 10;
/// The pause after a look that left something undecided.
const BETWEEN_TRIES: Duration = Duration::from_millis(20);
/// How long a first listing waits for a log to hold still. One that does not is listed later.
const LISTING_PATIENCE: Duration = Duration::from_millis(1500);
/// The longest that the thread sleeps before it sees that `read` was dropped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(super) struct Driver {
    tracker: Tracker<Os>,
    poll_interval: Duration,
    /// When the last look ended, and how long it took.
    looked: (Instant, Duration),
    is_reading: bool,
    /// Counts the calls of `read`, as one that was dropped may outlast the start of the next.
    runs: u64,
}

impl Driver {
    pub fn new(tracker: Tracker<Os>, settings: &Settings) -> Self {
        let looked = (Instant::now(), Duration::ZERO);
        Self { tracker, poll_interval: settings.poll_interval, looked, is_reading: false, runs: 0 }
    }

    pub fn list(&mut self, stored: &Stored) -> Result<Vec<SplitInfo>> {
        let began = Instant::now();
        self.tracker.take_stored(stored, now())?;
        if !self.is_reading || self.until_look().is_zero() {
            self.look();
        }
        while !self.is_reading && self.tracker.awaits_a_log() && began.elapsed() < LISTING_PATIENCE
        {
            std::thread::sleep(self.until_look());
            self.look();
        }
        self.tracker.list(stored)
    }

    pub fn locate(&mut self, splits: &[SplitId], at: &Target) -> Result<Vec<Option<Checkpoint>>> {
        // The end of a file that is being read is where it is now.
        if self.is_reading && *at == Target::Latest {
            self.look();
        }
        splits.iter().map(|id| self.tracker.locate(id, at)).collect()
    }

    fn look(&mut self) {
        let began = Instant::now();
        self.tracker.look(now());
        self.looked = (Instant::now(), began.elapsed());
    }

    fn until_look(&self) -> Duration {
        let (ended, took) = self.looked;
        let pause = match self.tracker.wants_look() {
            true => self.poll_interval.min(BETWEEN_TRIES).max(took),
            false => self.poll_interval.max(took * IDLE_PER_LOOK),
        };
        pause.saturating_sub(ended.elapsed())
    }
}

/// Feeds the consumer until it closes, or `is_wanted` says that nobody waits for this any more.
pub(super) fn read(driver: &Mutex<Driver>, link: &Link, is_wanted: impl Fn() -> bool) {
    let mut driver = driver.lock();
    let mut feeds = Map::default();
    let run = driver.runs + 1;
    (driver.is_reading, driver.runs) = (true, run);
    driver
        .tracker
        .begin_run(Run { source_name: link.source_name(), is_bounded: link.is_bounded() });
    while driver.runs == run && is_wanted() && obey(&mut driver.tracker, link, &mut feeds) {
        if driver.until_look().is_zero() {
            driver.look();
        }
        let progress = driver.tracker.step(link.has_room(), now());
        while let Some(effect) = driver.tracker.next_effect() {
            pass_on(effect, link, &mut feeds);
        }
        let sleep = driver.until_look().min(LONGEST_SLEEP);
        match progress {
            Progress::Made => MutexGuard::bump(&mut driver),
            Progress::Stalled => MutexGuard::unlocked(&mut driver, || link.block_for_room(sleep)),
            Progress::Idle => MutexGuard::unlocked(&mut driver, || link.block_for_command(sleep)),
        }
    }
    if driver.runs == run {
        driver.is_reading = false;
        driver.tracker.end_run();
    }
}

/// Takes the commands that there are. False once one says to close.
fn obey(tracker: &mut Tracker<Os>, link: &Link, feeds: &mut Map<SplitId, Feed>) -> bool {
    while let Some(command) = link.try_command() {
        match command {
            Command::Start(feed) => match tracker.start_feed(feed.split(), feed.start(), now()) {
                Ok(()) => drop(feeds.insert(feed.split().clone(), feed)),
                Err(error) => feed.fail(error),
            },
            Command::Stop(split) => {
                feeds.remove(&split);
                tracker.stop_feed(&split, now());
            }
            Command::Close => return false,
            _ => {}
        }
    }
    true
}

fn pass_on(effect: Effect, link: &Link, feeds: &mut Map<SplitId, Feed>) {
    let (split, effect) = match effect {
        Effect::Feed(split, effect) => (split, effect),
        Effect::Notice(notice) => return link.notice(notice),
        Effect::Holding(errors) => return link.holding(errors),
        Effect::Relist => return link.relist(),
    };
    let Some(feed) = feeds.remove(&split) else { return };
    // A send fails only once the feed has stopped, and a command is then on its way.
    match effect {
        FeedEffect::Send(chunk, next) => drop(feed.send_now(chunk, next)),
        FeedEffect::PossibleGap(how, next) => drop(feed.possible_gap(how, next)),
        FeedEffect::SetEnd(end) => feed.set_end(end),
        FeedEffect::AtEnd => feed.caught_up(),
        FeedEffect::CaughtUp => return feed.caught_up(),
        FeedEffect::Gone => return feed.gone(Vec::new()),
        FeedEffect::Expired => return feed.expired(None, None),
        FeedEffect::BeyondEnd(end) => {
            return feed.beyond_end(Position::Offset(0), Position::Offset(end));
        }
    }
    feeds.insert(split, feed);
}
