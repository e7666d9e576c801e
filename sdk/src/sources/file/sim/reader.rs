//! A consumer and a store in miniature, around the real tracker. A line counts as given once its
//! checkpoint is committed, as with an output that takes back the rest.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::events::{Events, Fate};
use super::history::{Folder, Setup};
use super::oracle::Check;
use super::script::Script;
use super::world::SimDisk;
use crate::source::Target;
use crate::sources::file::join::Joining;
use crate::sources::file::mark::FileMark;
use crate::sources::file::pattern::Selection;
use crate::sources::file::schedule::{Hints, Schedule};
use crate::sources::file::tracker::{Effect, FeedEffect, Progress, Run, Stored, Tracker};
use crate::sources::file::{Now, Settings};
use crate::{Checkpoint, SplitId, Status};

/// The output stalls once this many records wait for their acks.
const MOST_UNACKED: usize = 30;

/// What committing an item does, besides moving the checkpoint.
enum Item {
    /// A record's value, and its `stream` header.
    Record(Vec<u8>, Option<Vec<u8>>),
    Progress,
    PossibleGap,
    End {
        is_expiry: bool,
    },
}

/// All that is lost when the reader is killed.
struct Process {
    tracker: Tracker<SimDisk>,
    schedule: Schedule,
    hints: Hints,
    events: Events,
    unacked: VecDeque<(SplitId, Item, Option<Checkpoint>)>,
    /// The splits that are leased, and those of them that are being fed.
    lanes: BTreeSet<SplitId>,
    feeds: BTreeSet<SplitId>,
    wants_listing: bool,
    has_reported: bool,
}

pub(super) struct Reader {
    disk: SimDisk,
    selection: Arc<Selection>,
    joining: Joining,
    store: Stored,
    names: BTreeSet<SplitId>,
    process: Option<Process>,
    pub trace: Option<Vec<String>>,
}

impl Reader {
    pub fn new(disk: SimDisk, setup: &Setup) -> Self {
        let mut selection = Selection::default();
        selection.include(&disk, setup.glob.as_ref()).unwrap();
        let is_named = setup.logs.iter().any(|log| log.folder == Folder::Named);
        selection.rotated_to.extend(is_named.then(|| "/far".into()));
        let (store, names, process, trace) = Default::default();
        let joining = setup.script.map(Script::joining).unwrap_or_default();
        Self { disk, selection: Arc::new(selection), joining, store, names, process, trace }
    }

    pub fn now(&self) -> Now {
        self.disk.0.lock().fs.now()
    }

    pub fn is_up(&self) -> bool {
        self.process.is_some()
    }

    pub fn matches(&self, path: &str) -> bool {
        self.selection.matches(path.as_ref())
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    pub fn start(&mut self, is_bounded: bool) -> Check {
        let settings = Settings { waits_for_matches: true, ..Settings::default() };
        let mut tracker = Tracker::new(
            Arc::new(self.disk.clone()),
            self.selection.clone(),
            settings,
            self.joining.clone(),
            "/".into(),
        );
        if let Some(mut earlier) = self.process.take() {
            tracker.inherit(&mut earlier.tracker, self.now());
        }
        let (unacked, lanes, feeds) = Default::default();
        let mut schedule = Schedule::new(settings.poll_interval, self.now().steady);
        // The slow look is off until an event is dropped, so that it can't hide a missed wake-up.
        (schedule.is_watched, schedule.slow_interval) = (!is_bounded, Duration::MAX);
        self.process = Some(Process {
            tracker,
            schedule,
            hints: Hints::default(),
            events: Events::default(),
            unacked,
            lanes,
            feeds,
            wants_listing: false,
            has_reported: false,
        });
        self.list_then(
            |tracker| tracker.begin_run(Run { source_name: "logs".into(), is_bounded }),
            true,
        )
    }

    /// Lists, if the tracker has asked for that.
    pub fn list(&mut self) -> Check {
        let is_asked =
            self.process.as_mut().is_some_and(|process| std::mem::take(&mut process.wants_listing));
        if is_asked { self.list_then(|_| {}, false) } else { Ok(()) }
    }

    fn list_then(&mut self, then: impl FnOnce(&mut Tracker<SimDisk>), looks: bool) -> Check {
        let now = self.now();
        let Some(process) = &mut self.process else { return Ok(()) };
        process.tracker.take_stored(&self.store, now).map_err(|error| error.to_string())?;
        if looks {
            process.tracker.look(now);
        }
        let listed = process.tracker.list(&self.store).map_err(|error| error.to_string())?;
        then(&mut process.tracker);
        let before = self.store.splits.len();
        // Drop all but four of the droppable tombstones, as if `gc` ran all the time.
        let is_droppable = |id: &SplitId, status| {
            status == Status::Deleted && !listed.iter().any(|info| info.id == *id)
        };
        let mut droppable =
            self.store.splits.iter().filter(|(id, (status, _))| is_droppable(id, *status)).count();
        self.store.splits.retain(|id, (status, _)| {
            let is_dropped = droppable > 4 && is_droppable(id, *status);
            droppable -= usize::from(is_dropped);
            !is_dropped
        });
        self.store.dropped += (before - self.store.splits.len()) as u64;
        for info in listed.into_iter().filter(|info| info.is_present()) {
            if !self.store.splits.contains_key(&info.id) {
                if !self.names.insert(info.id.clone()) {
                    return Err(format!("the name {} is used twice", info.id));
                }
                self.store.splits.insert(info.id.clone(), (Status::Active, info.start));
            }
            if !self.process.as_ref().unwrap().lanes.contains(&info.id) {
                self.start_feed(&info.id)?;
            }
        }
        self.take_effects()
    }

    fn start_feed(&mut self, id: &SplitId) -> Check {
        let now = self.now();
        let (Some(process), (Status::Active, Some(checkpoint))) =
            (&mut self.process, &self.store.splits[id])
        else {
            return Ok(());
        };
        self.trace.iter_mut().for_each(|trace| trace.push(format!("{id} starts at {checkpoint}")));
        process.lanes.insert(id.clone());
        process.feeds.insert(id.clone());
        process.tracker.start_feed(id, checkpoint, now).map_err(|error| error.to_string())
    }

    pub fn look(&mut self, at: Option<&str>) -> Check {
        let now = self.now();
        match (&mut self.process, at) {
            (Some(process), Some(path)) => process.tracker.look_at_path(path.as_ref(), now),
            (Some(process), None) => process.tracker.look(now),
            (None, _) => {}
        }
        self.take_effects()
    }

    /// Takes the events that there are, and looks if that is due.
    pub fn hear(&mut self, fate: Fate) -> Check {
        let (now, disk) = (self.now().steady, self.disk.clone());
        let Some(Process { tracker, schedule, hints, events, .. }) = &mut self.process else {
            return Ok(());
        };
        for event in events.take(&disk.0.lock().fs, fate) {
            hints.add(event, now);
        }
        if fate == Fate::Dropped {
            schedule.slow_interval = Duration::from_secs(5);
        }
        schedule.wait_ends = tracker.next_wait();
        if let Some(look) = schedule.take(hints, tracker.wants_look(), now) {
            schedule.make(look, tracker, || disk.0.lock().fs.now());
        }
        self.take_effects()
    }

    /// Makes one step of reading, and says whether there may be more to read at once.
    pub fn read(&mut self) -> Result<bool, String> {
        let now = self.now();
        let Some(process) = &mut self.process else { return Ok(false) };
        let progress = process.tracker.step(process.unacked.len() < MOST_UNACKED, now);
        self.take_effects().map(|()| progress != Progress::Idle)
    }

    fn take_effects(&mut self) -> Check {
        let Some(process) = &mut self.process else { return Ok(()) };
        while let Some(effect) = process.tracker.next_effect() {
            let (id, effect) = match effect {
                Effect::Feed(id, effect) if process.feeds.contains(&id) => (id, effect),
                Effect::Holding(errors) if !errors.is_empty() => return Err(errors[0].to_string()),
                other => {
                    process.wants_listing |= matches!(other, Effect::Relist);
                    process.has_reported |= matches!(other, Effect::Holding(_));
                    continue;
                }
            };
            let mut note = |what: String| {
                self.trace.iter_mut().for_each(|trace| trace.push(format!("{id} {what}")))
            };
            let mut push = |item, next| process.unacked.push_back((id.clone(), item, next));
            match effect {
                FeedEffect::Send(chunk, next) => {
                    note(format!("sends {} lines, up to {next}", chunk.len()));
                    for (at, record) in chunk.iter().enumerate() {
                        let after = if at + 1 == chunk.len() {
                            next.clone()
                        } else {
                            record.checkpoint_after(&next)
                        };
                        let stream = record.headers().find_map(|(_, value)| value.map(Vec::from));
                        push(Item::Record(record.value().unwrap().into(), stream), Some(after));
                    }
                    chunk.is_empty().then(|| push(Item::Progress, Some(next)));
                }
                FeedEffect::PossibleGap(how, next) => {
                    note(format!("has a possible gap: {how}"));
                    push(Item::PossibleGap, Some(next));
                    let writer = &mut self.disk.0.lock().logs[super::log_of(&id)].writer;
                    writer.iter_mut().for_each(|writer| writer.has_gap = true);
                }
                FeedEffect::SetEnd(_) | FeedEffect::AtEnd => {}
                FeedEffect::CaughtUp => drop(process.feeds.remove(&id)),
                FeedEffect::Gone | FeedEffect::Expired => {
                    let is_expiry = matches!(effect, FeedEffect::Expired);
                    note(if is_expiry { "has expired" } else { "is gone" }.into());
                    push(Item::End { is_expiry }, None);
                    process.feeds.remove(&id);
                }
                FeedEffect::BeyondEnd(_) => return Err(format!("{id} is beyond its end")),
            }
        }
        Ok(())
    }

    /// Commits up to `records` records in the order that they came, and every other item that is
    /// not behind an uncommitted record of its split.
    pub fn ack(&mut self, mut records: u16) -> Check {
        let Some(process) = &mut self.process else { return Ok(()) };
        let (mut blocked, mut world) = (BTreeSet::new(), self.disk.0.lock());
        for (id, item, next) in std::mem::take(&mut process.unacked) {
            if blocked.contains(&id) || (records == 0 && matches!(item, Item::Record(..))) {
                blocked.insert(id.clone());
                process.unacked.push_back((id, item, next));
                continue;
            }
            let (status, stored) = self.store.splits.get_mut(&id).unwrap();
            if next
                .as_ref()
                .zip(stored.as_ref())
                .is_some_and(|(next, stored)| !next.may_follow(stored))
            {
                return Err(format!("{id} goes back"));
            }

            *stored = next.or(stored.take());
            stored.iter().for_each(|stored| process.tracker.note_durable(&id, stored));
            let of_split = super::log_of(&id);
            match item {
                Item::Record(record, stream) if world.logs[of_split].writer.is_some() => {
                    records -= 1;
                    world.logs[of_split]
                        .writer
                        .as_mut()
                        .unwrap()
                        .give(&record, stream.as_deref())?;
                }
                Item::End { is_expiry: true } if world.logs[of_split].writer.is_some() => {
                    return Err(format!("{id} has expired"));
                }
                Item::Record(record, _) => {
                    records -= 1;
                    let log = super::ledger::number_of(&record).map_or(of_split, |(log, _)| log);
                    world.logs[log].ledger.give(&id, &record)?;
                }
                Item::Progress => {}
                Item::PossibleGap => world.logs[of_split].ledger.note_gap(false),
                Item::End { is_expiry } => {
                    *status = Status::Deleted;
                    process.lanes.remove(&id);
                    is_expiry.then(|| world.logs[of_split].ledger.note_gap(true));
                }
            }
        }
        Ok(())
    }

    /// Reads every split again from its checkpoint, as after a commit that failed.
    pub fn nack(&mut self) -> Check {
        let now = self.now();
        let Some(process) = &mut self.process else { return Ok(()) };
        process.unacked.clear();
        std::mem::take(&mut process.feeds).iter().for_each(|id| process.tracker.stop_feed(id, now));
        std::mem::take(&mut process.lanes).iter().try_for_each(|id| self.start_feed(id))?;
        self.take_effects()
    }

    /// Resets one of the splits that are being read to its start.
    pub fn reset(&mut self, choice: u8) -> Check {
        let now = self.now();
        let Some(process) = self.process.as_mut().filter(|process| !process.feeds.is_empty())
        else {
            return Ok(());
        };
        let id =
            process.feeds.iter().nth(usize::from(choice) % process.feeds.len()).unwrap().clone();
        let start =
            process.tracker.locate(&id, &Target::Earliest).map_err(|error| error.to_string())?;
        if start.is_none() || process.unacked.iter().any(|(unacked, ..)| *unacked == id) {
            return Ok(());
        }
        process.tracker.stop_feed(&id, now);

        self.store.splits.insert(id.clone(), (Status::Active, start));
        self.disk.0.lock().logs.iter_mut().for_each(|log| log.ledger.note_reset(&id));
        self.start_feed(&id)
    }

    /// Checks that the store has each split at the end of its file.
    pub fn check_positions(&self) -> Check {
        self.store.splits.iter().try_for_each(|(id, (_, stored))| {
            let mark = FileMark::of(id, stored.as_ref(), "/".as_ref()).unwrap();
            let is_behind = mark.offset < mark.seen.end();
            if is_behind { Err(format!("{id} stays at {}", mark.offset)) } else { Ok(()) }
        })
    }

    pub fn is_idle(&self) -> bool {
        self.process.as_ref().is_none_or(|process| {
            process.unacked.is_empty() && !process.wants_listing && !process.tracker.wants_look()
        })
    }

    /// Whether a run that stops at the end has got there.
    pub fn is_at_end(&self) -> bool {
        self.process.as_ref().is_none_or(|process| {
            process.feeds.is_empty() && process.has_reported && !process.wants_listing
        })
    }
}
