//! The task that gives a [`Tracker`] the time, and passes its effects on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::oneshot;

use super::events::Watcher;
use super::os::{Os, now};
use super::schedule::{Look, Schedule};
use super::tracker::{Effect, FeedEffect, Progress, Run, Stored, Tracker};
use super::{Map, Settings};
use crate::source::kit::sleep_until;
use crate::source::{Command, Feed, Handover, Link, SplitInfo, Target};
use crate::{Checkpoint, Position, Result, SplitId};

/// How long a first listing waits for a log to stop rotating. A log that doesn't is listed later.
const LISTING_PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Driver {
    tracker: Tracker<Os>,
    schedule: Schedule,
    watcher: Watcher,
    /// The driver is reading, and the run is not bounded.
    follows: bool,
    is_reading: bool,
    /// The driver is in a [`Handover`], so the next driver may take over its open files.
    has_heir: bool,
    /// Counts the calls of `read`, as one that was dropped may outlast the start of the next.
    runs: u64,
}

impl Driver {
    pub fn new(tracker: Tracker<Os>, settings: &Settings) -> Self {
        let schedule = Schedule::new(settings.poll_interval, now().steady);
        let (watcher, follows, is_reading, has_heir, runs) = Default::default();
        Self { tracker, schedule, watcher, follows, is_reading, has_heir, runs }
    }

    pub fn list(&mut self, stored: &Stored) -> Result<Vec<SplitInfo>> {
        let began = Instant::now();
        self.tracker.take_stored(stored, now())?;
        if self.is_reading {
            self.look_if_due()
        } else {
            self.look()
        }
        while !self.is_reading && self.tracker.awaits_a_log() && began.elapsed() < LISTING_PATIENCE
        {
            std::thread::sleep(self.until_look());
            self.look();
        }
        self.watcher.inbox.has_news.notify_one();
        self.tracker.list(stored)
    }

    pub fn locate(&mut self, splits: &[SplitId], at: &Target) -> Result<Vec<Option<Checkpoint>>> {
        // Look again, so that `Latest` is the file's end now and not as of the last look.
        if self.is_reading && *at == Target::Latest {
            self.look();
            self.watcher.inbox.has_news.notify_one();
        }
        splits.iter().map(|id| self.tracker.locate(id, at)).collect()
    }

    fn begin_run(&mut self, link: &Link) -> u64 {
        (self.is_reading, self.runs) = (true, self.runs + 1);
        self.follows = !link.is_bounded();
        self.watch();
        self.tracker
            .begin_run(Run { source_name: link.source_name(), is_bounded: link.is_bounded() });
        self.runs
    }

    fn end_run(&mut self) {
        (self.is_reading, self.follows, self.schedule.is_watched) = (false, false, false);
        self.watcher.stop();
        self.tracker.end_run(self.has_heir);
    }

    fn look(&mut self) {
        self.make(Look::Everything { has_writes: false });
    }

    fn look_if_due(&mut self) {
        let (mut hints, is_undecided) =
            (self.watcher.inbox.hints.lock(), self.tracker.wants_look());
        let look = self.schedule.take(&mut hints, is_undecided, now().steady);
        drop(hints);
        look.into_iter().for_each(|look| self.make(look));
    }

    fn make(&mut self, look: Look) {
        if self.schedule.make(look, &mut self.tracker, now) {
            self.watch();
        }
    }

    fn watch(&mut self) {
        self.schedule.is_watched = self.follows
            && self.watcher.watch(
                self.tracker.folders(),
                self.tracker.links(),
                self.tracker.named_files(),
            );
    }

    fn until_look(&self) -> Duration {
        let due = self.schedule.due(&self.watcher.inbox.hints.lock(), self.tracker.wants_look());
        due.saturating_sub(now().steady)
    }
}

/// Takes the open files of the driver that this one replaces, and leaves its own for the next.
pub(super) fn hand_over(driver: &Arc<Mutex<Driver>>, handover: &Handover) {
    let earlier = handover.swap(driver.clone()).filter(|earlier| !Arc::ptr_eq(earlier, driver));
    let mut driver = driver.lock();
    driver.has_heir = true;
    if let Some(earlier) = earlier {
        let mut earlier = earlier.lock();
        // The earlier driver's `read` may still be running. A new run number makes it stop.
        earlier.runs += 1;
        driver.tracker.inherit(&mut earlier.tracker, now());
    }
}

/// Feeds the consumer until it closes, or the sender of `unwanted` is dropped.
pub(super) async fn read(
    driver: Arc<Mutex<Driver>>,
    link: Link,
    mut unwanted: oneshot::Receiver<()>,
) -> Result<()> {
    let (mut feeds, mut command) = (Map::default(), None);
    let run = driver.lock().begin_run(&link);
    let inbox = driver.lock().watcher.inbox.clone();
    let ended = loop {
        let Some((progress, pause)) = work(&driver, run, &link, &mut feeds, command.take()) else {
            break Ok(());
        };
        tokio::select! {
            biased;
            _ = &mut unwanted => break Ok(()),
            next = link.command() => command = Some(next),
            () = link.room(), if progress == Progress::Stalled => {}
            () = inbox.has_news.notified() => {}
            slept = sleep_until(Instant::now() + pause) => if slept.is_err() { break slept },
        }
    };
    let mut driver = driver.lock();
    if driver.runs == run {
        driver.end_run();
    }
    ended
}

/// Does all that can be done without waiting. Returns what stops it and the time to the next look,
/// or `None` if the run is over.
fn work(
    driver: &Mutex<Driver>,
    run: u64,
    link: &Link,
    feeds: &mut Map<SplitId, Feed>,
    mut command: Option<Command>,
) -> Option<(Progress, Duration)> {
    let mut driver = driver.lock();
    while driver.runs == run && obey(&mut driver.tracker, link, feeds, command.take()) {
        driver.look_if_due();
        let progress = driver.tracker.step(link.has_room(), now());
        while let Some(effect) = driver.tracker.next_effect() {
            pass_on(effect, link, feeds);
        }
        match progress {
            Progress::Made => MutexGuard::bump(&mut driver),
            Progress::Idle if driver.schedule.is_watched => {
                driver.schedule.wait_ends = driver.tracker.next_wait();
                return Some((progress, driver.until_look()));
            }
            _ => return Some((progress, driver.until_look())),
        }
    }
    None
}

/// Takes the commands that there are. False once one says to close.
fn obey(
    tracker: &mut Tracker<Os>,
    link: &Link,
    feeds: &mut Map<SplitId, Feed>,
    first: Option<Command>,
) -> bool {
    for command in first.into_iter().chain(std::iter::from_fn(|| link.try_command())) {
        match command {
            Command::Start(feed) => match tracker.start_feed(feed.split(), feed.start(), now()) {
                Ok(()) => drop(feeds.insert(feed.split().clone(), feed)),
                Err(error) => feed.fail(error),
            },
            Command::Stop(split) => {
                feeds.remove(&split);
                tracker.stop_feed(&split, now());
            }
            Command::Durable(stored) => {
                stored.iter().for_each(|(id, at)| tracker.note_durable(id, at))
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
