//! The thread that reads every partition.
//!
//! A feed waits for a survey of its partition, is judged, and is then fetched until it stops or a
//! broker refuses its offset, which sends it back for another survey. Nothing here blocks on a
//! broker: questions are tasks, so commands are obeyed during an outage too.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{self, Instant};

use super::brokers::{Brokers, OffsetSpec, Offsets, Topics};
use super::cursor::PartitionCursor;
use super::deletions::Deletions;
use super::group::Group;
use super::native::{Code, Failure, Fetcher, News, OffsetEntry};
use super::pattern::{Fate, fate};
use super::place::{Epoch, Partition};
use super::survey::{StartVerdict, Survey, judge};
use super::throttle::Throttle;
use crate::source::kit::died;
use crate::source::{Command, Feed, Link};
use crate::{Checkpoint, Error, ErrorKind, Position, Result};

/// How long after the topics' ids were confirmed their messages may be taken.
///
/// librdkafka goes on fetching a re-created topic at the old offset, and reports nothing. But its
/// first fetch after the deletion fails, and it then pauses for longer than this limit, unless it
/// hears of a new leader first. Even then, wrong records get through only if the new topic passes
/// the old offset within the limit.
const IDS_HOLD_FOR: Duration = Duration::from_millis(400);
/// Re-creating a topic stops its messages for a while. So messages that follow a pause this long
/// are taken only after a check of the topics' ids that began after they arrived.
const QUIET: Duration = Duration::from_millis(25);
/// If some bytes but fewer than this were taken since the last check of the ids, the next check
/// waits until the last is [`IDS_HOLD_FOR`] old. A trickle would otherwise cost a request for each
/// record.
const TRICKLE_BYTES: usize = 8 << 10;
/// How often the ends are read, which also finds new partitions and outages.
const PROBE_EVERY: Duration = Duration::from_secs(2);
/// What each partition adds to the time between probes, as a probe of many partitions is costly. A
/// broken connection still causes a probe at once.
const PROBE_PER_PARTITION: Duration = Duration::from_millis(3);
/// A probe that is this late counts as an outage, without waiting for it to fail.
const SLOW_PROBE: Duration = Duration::from_secs(4);
/// The reader's longest sleep. The group's timers and its polling rely on the loop running this
/// often.
const TICK: Duration = Duration::from_millis(200);

/// Reads on a thread of its own, so that copying records never holds up the application's runtime.
pub(super) async fn run(brokers: Arc<Brokers>, link: Link) -> Result<()> {
    let (result, ended) = tokio::sync::oneshot::channel();
    let no_thread = |cause| Error::io("can't start the Kafka reader", cause);
    let read = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build();
        runtime.map_err(no_thread)?.block_on(async { Reader::new(brokers, link)?.run().await })
    };
    let thread = std::thread::Builder::new().name("leftoff-kafka".into());
    thread.spawn(move || result.send(read())).map_err(no_thread)?;
    ended
        .await
        .unwrap_or_else(|_| Err(Error::new(ErrorKind::Panicked, "the Kafka reader panicked")))
}

/// A feed that is not being fetched yet.
pub(super) struct Waiting {
    pub feed: Feed,
    pub at: Checkpoint,
    /// The offset of the error that stopped its fetching.
    refused: Option<i64>,
}

struct Reader {
    brokers: Arc<Brokers>,
    link: Link,
    fetcher: Fetcher,
    throttle: Throttle,
    group: Group,

    waiting: HashMap<Partition, Waiting>,
    /// The feeds whose partitions are in the survey that is under way.
    surveyed: HashMap<Partition, Waiting>,
    reading: HashMap<Partition, PartitionCursor>,
    deletions: Deletions,
    /// In a bounded run, the end that each partition was first seen with.
    stops: Option<HashMap<Partition, u64>>,

    // Each holds one task at most.
    survey: JoinSet<Result<Survey>>,
    id_check: JoinSet<Result<Topics>>,
    probe: JoinSet<Result<Probe>>,

    /// When messages were last taken, unless the pause since then has been noticed.
    taken_at: Option<Instant>,
    /// A check of the topics' ids counts only if it began at this time or later.
    ids_count_from: Instant,
    ids_hold_until: Instant,
    id_check_at: Instant,
    id_checked_at: Instant,
    /// Roughly the bytes taken since the last check of the ids began.
    taken: usize,
    probe_at: Instant,
    probed_at: Instant,
    partition_count: usize,
    is_out_of_reach: bool,
}

struct Probe {
    topics: Topics,
    partitions: Vec<Partition>,
    ends: Offsets,
}

fn open_fetcher(brokers: &Brokers, throttle: &Throttle, link: &Link) -> Result<Fetcher> {
    let (settings, followed) =
        (&brokers.settings, if link.is_bounded() { 0 } else { brokers.partition_count() });
    Fetcher::open(settings.fetcher_config(throttle.fetch_bytes, followed)?)
        .map_err(|failure| settings.bad_setting(&failure))
}

impl Reader {
    fn new(brokers: Arc<Brokers>, link: Link) -> Result<Self> {
        let (settings, now) = (&brokers.settings, Instant::now());
        let throttle = Throttle::new(settings.largest_fetch());
        Ok(Self {
            fetcher: open_fetcher(&brokers, &throttle, &link)?,
            throttle,
            group: Group::new(&brokers, &link)?,
            waiting: HashMap::new(),
            surveyed: HashMap::new(),
            reading: HashMap::new(),
            deletions: Deletions::new(now),
            stops: link.is_bounded().then(HashMap::new),
            survey: JoinSet::new(),
            id_check: JoinSet::new(),
            probe: JoinSet::new(),
            taken_at: Some(now),
            ids_count_from: now,
            ids_hold_until: now,
            id_check_at: now,
            id_checked_at: now,
            taken: 0,
            probe_at: now + PROBE_EVERY,
            probed_at: now,
            partition_count: 0,
            is_out_of_reach: false,
            brokers,
            link,
        })
    }

    async fn run(mut self) -> Result<()> {
        let read = self.read().await;
        self.group.close().await;
        read
    }

    async fn read(&mut self) -> Result<()> {
        let panicked = |cause| died("a task of the Kafka reader", cause);
        let mut command = None;
        loop {
            while let Some(command) = command.take().or_else(|| self.link.try_command()) {
                match command {
                    Command::Close => return Ok(()),
                    command => self.obey(command),
                }
            }
            self.hear_news();
            self.group.step()?;
            let has_room = self.link.has_room();
            let (has_work, now) = (has_room && !self.fetcher.messages.is_empty(), Instant::now());
            if has_work && self.taken_at.take_if(|taken| now > *taken + QUIET).is_some() {
                (self.ids_count_from, self.ids_hold_until, self.id_check_at) = (now, now, now);
            }
            let ids_hold = now < self.ids_hold_until;
            self.ask(has_work, now);
            self.deletions.hasten_listings(&self.brokers, &self.link, now);
            if has_work && ids_hold {
                self.take_messages()?;
                self.taken_at = Some(now);
                // Let the spawned requests run: they share this thread.
                tokio::task::yield_now().await;
            }
            // Last, since taking messages can leave partitions waiting, with nothing to wake the loop.
            self.survey_waiting();
            let (id_check_at, awaits_id_check) =
                (self.next_id_check(), has_work && !ids_hold && self.id_check.is_empty());
            tokio::select! {
                biased;
                next = self.link.command() => command = Some(next),
                changed = self.group.changed() => changed?,
                Some(survey) = self.survey.join_next() => self.start(survey.map_err(panicked)?)?,
                Some(topics) = self.id_check.join_next() => match topics.map_err(panicked)? {
                    Ok(topics) => self.check_ids(&topics),
                    Err(error) => self.out_of_reach(error)?,
                },
                Some(probe) = self.probe.join_next() => {
                    let probed = probe.map_err(panicked)?.and_then(|probe| self.note_ends(&probe));
                    probed.or_else(|error| self.out_of_reach(error))?;
                }
                () = self.link.room(), if !has_room => {}
                () = self.fetcher.messages.filled(), if has_room && (ids_hold || !has_work) => {}
                () = time::sleep_until(id_check_at), if awaits_id_check => {}
                () = time::sleep(TICK) => {}
            }
        }
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Start(feed) => match Partition::of(feed.split()) {
                Some(partition) => {
                    self.stop(&partition);
                    let at = feed.start().clone();
                    self.waiting.insert(partition, Waiting { feed, at, refused: None });
                }
                None => feed.fail(Error::invalid("a split is not named topic:partition")),
            },
            Command::Stop(split) => Partition::of(&split).iter().for_each(|p| drop(self.stop(p))),
            Command::Durable(checkpoints) => self.group.durable(checkpoints),
            Command::Released(split) => self.group.released(&split),
            Command::Close => {}
        }
    }

    fn stop(&mut self, partition: &Partition) -> Option<PartitionCursor> {
        self.waiting.remove(partition);
        self.surveyed.remove(partition);
        self.deletions.stop(partition);
        self.fetcher.stop(partition);
        self.reading.remove(partition)
    }

    fn hear_news(&mut self) {
        while let Some(news) = self.fetcher.news.news() {
            match news {
                News::Log(line) => self.brokers.settings.log(&line),
                // Probe soon, to find out whether the error is an outage.
                News::Error(_) => self.probe_at = self.probe_at.min(Instant::now() + TICK),
                News::Assign(_) | News::Revoke(_) => {}
            }
        }
    }

    fn next_id_check(&self) -> Instant {
        let is_trickle = (1..TRICKLE_BYTES).contains(&self.taken);
        self.id_check_at.max(self.id_checked_at + IDS_HOLD_FOR * u32::from(is_trickle))
    }

    fn survey_waiting(&mut self) {
        if self.survey.is_empty() && !self.waiting.is_empty() {
            self.surveyed = self.waiting.extract_if(|p, _| self.group.may_read(p)).collect();
            let start =
                |(p, waiting): (&Partition, &Waiting)| (p.clone(), waiting.at.position().clone());
            let (brokers, starts) =
                (self.brokers.clone(), Vec::from_iter(self.surveyed.iter().map(start)));
            if !starts.is_empty() {
                self.survey.spawn(async move { Survey::take(&brokers, starts).await });
            }
        }
    }

    /// Asks the questions that are due.
    fn ask(&mut self, has_work: bool, now: Instant) {
        if has_work && self.id_check.is_empty() && now >= self.next_id_check() {
            (self.id_checked_at, self.id_check_at, self.taken) = (now, now + IDS_HOLD_FOR / 2, 0);
            let brokers = self.brokers.clone();
            self.id_check.spawn(async move { brokers.topics().await });
        }
        if !self.probe.is_empty() && now >= self.probed_at + SLOW_PROBE && !self.is_out_of_reach {
            self.is_out_of_reach = true;
            self.link.unreachable(self.brokers.unreachable("find offsets", None));
        }
        if self.probe.is_empty() && now >= self.probe_at {
            let pause = PROBE_PER_PARTITION * self.brokers.partition_count().min(10_000);
            let pause = if self.is_out_of_reach { PROBE_EVERY } else { pause.max(PROBE_EVERY) };
            (self.probed_at, self.probe_at) = (now, now + pause);
            let brokers = self.brokers.clone();
            let partitions = Vec::from_iter(self.reading.keys().cloned());
            self.probe.spawn(async move {
                let topics = brokers.topics().await?;
                let ends = brokers.offsets(&topics, &partitions, OffsetSpec::End).await?;
                Ok(Probe { topics, partitions, ends })
            });
        }
    }

    fn out_of_reach(&mut self, error: Error) -> Result<()> {
        if !error.kind().is_transient() {
            return Err(error);
        }
        self.is_out_of_reach = true;
        self.link.unreachable(error);
        Ok(())
    }

    /// Stops the feeds whose topics were replaced or deleted, so that the messages of the rest may be taken.
    fn check_ids(&mut self, topics: &Topics) {
        let change = |(partition, cursor): (&Partition, &PartitionCursor)| {
            let fate = fate(&self.brokers.settings, topics, partition, &cursor.sent);
            (fate != Fate::Same).then(|| (partition.clone(), fate))
        };
        for (partition, fate) in Vec::from_iter(self.reading.iter().filter_map(change)) {
            if let Some(PartitionCursor { feed, sent, .. }) = self.stop(&partition) {
                self.meet(fate, &partition, Waiting { feed, at: sent, refused: None });
            }
        }
        self.waiting.extend(self.deletions.review(topics));
        if topics.asked >= self.ids_count_from {
            self.ids_hold_until = self.ids_hold_until.max(topics.at + IDS_HOLD_FOR);
        }
        self.id_check_at = self.ids_hold_until - IDS_HOLD_FOR / 2;
        let count = topics.partitions().len();
        if ![0, count].contains(&std::mem::replace(&mut self.partition_count, count)) {
            self.link.relist();
        }
    }

    /// Ends or suspends a feed whose topic has changed, and gives the feed back if the topic is the
    /// same.
    fn meet(&mut self, fate: Fate, partition: &Partition, waiting: Waiting) -> Option<Waiting> {
        match fate {
            Fate::Same => return Some(waiting),
            Fate::Replaced(how) => waiting.feed.replaced(how),
            Fate::Absent => self.deletions.suspend(partition.clone(), waiting, Instant::now()),
            Fate::Recreated => self.deletions.end(partition, waiting),
        }
        self.fetcher.release(&partition.topic);
        self.stops.as_mut().map(|stops| stops.remove(partition));
        None
    }

    fn note_ends(&mut self, Probe { topics, partitions, ends }: &Probe) -> Result<()> {
        self.check_ids(topics);
        let mut all_led = Ok(());
        for partition in partitions {
            match (self.reading.get_mut(partition), ends.offset(partition)) {
                (Some(cursor), Ok(end)) => {
                    cursor.set_end(end);
                    self.deletions.note_end(partition, end);
                }
                (Some(_), Err(error)) => all_led = Err(error),
                (None, _) => {}
            }
        }
        if all_led.is_ok() && std::mem::take(&mut self.is_out_of_reach) {
            self.link.reachable();
        }
        all_led
    }

    /// Starts fetching the surveyed feeds that may be read, and ends the others.
    fn start(&mut self, survey: Result<Survey>) -> Result<()> {
        let mut surveyed = Vec::from_iter(self.surveyed.drain());
        // Sort, so that a failure that hits several splits always names the same one.
        surveyed.sort_by(|(a, _), (b, _)| a.cmp(b));
        match survey {
            Ok(survey) => {
                self.check_ids(&survey.topics);
                let admit = |(partition, waiting)| self.admit(&survey, partition, waiting);
                let starts = Vec::from_iter(surveyed.into_iter().filter_map(admit));
                let started = self.fetcher.start(starts);
                started.map_err(|failure| self.brokers.settings.error("start fetching", &failure))
            }
            Err(error) => {
                surveyed.into_iter().for_each(|(_, waiting)| waiting.feed.fail(error.clone()));
                Ok(())
            }
        }
    }

    /// Returns where to fetch from, unless the feed has ended.
    fn admit(
        &mut self,
        survey: &Survey,
        partition: Partition,
        waiting: Waiting,
    ) -> Option<OffsetEntry> {
        let fate = fate(&self.brokers.settings, &survey.topics, &partition, &waiting.at);
        let Waiting { feed, at, refused } = self.meet(fate, &partition, waiting)?;
        let (extent, next) = match survey.resolve(&partition, at.position()) {
            Ok(resolved) => resolved,
            Err(error) => {
                feed.fail(error);
                return None;
            }
        };
        let (identity, epoch) = (survey.topics.identity(&partition), Epoch::of(&at));
        let (earliest, end) = (Position::Offset(extent.earliest), Position::Offset(extent.high));
        let stop = self.stops.as_mut().map(|s| *s.entry(partition.clone()).or_insert(extent.end));
        match judge(next, epoch, extent, refused) {
            StartVerdict::Expired => {
                feed.expired(Some(Checkpoint::new(earliest).with_identity(identity)), Some(end));
            }
            StartVerdict::BeyondEnd => feed.beyond_end(earliest, end),
            StartVerdict::Diverged(how) => feed.diverged(how),
            StartVerdict::Read => {
                let mut cursor = PartitionCursor::new(feed, at, next, identity, stop);
                cursor.set_end(extent.end);
                self.deletions.note_end(&partition, extent.end);
                if cursor.is_done() {
                    cursor.feed.caught_up();
                    return None;
                }
                let (from, epoch) = match epoch.filter(|epoch| epoch.reaches >= extent.earliest) {
                    Some(Epoch { number, reaches }) => (reaches, number),
                    None => (next, -1),
                };
                // The cast is safe: `from` is at most the high watermark, which came as an `i64`.
                let start = OffsetEntry { epoch, ..OffsetEntry::new(&partition, from as i64) };
                self.reading.insert(partition, cursor);
                return Some(start);
            }
        }
        None
    }

    fn take_messages(&mut self) -> Result<()> {
        let (mut ended, mut bytes) = (Vec::new(), 0);
        let messages = self.fetcher.take();
        for run in
            messages.chunk_by(|a, b| a.shares_partition_with(b) && a.is_record() && b.is_record())
        {
            let Some(partition) = run[0].partition() else { continue };
            let Some(cursor) = self.reading.get_mut(&partition) else { continue };
            let mut trouble = None;
            match run[0].failure() {
                None => bytes += cursor.push(run),
                Some(failure) if failure.is_end_of_partition() => {
                    cursor.pass_to(run[0].offset().try_into().unwrap_or(0));
                    self.stops.is_none().then(|| cursor.feed.caught_up());
                }
                // The client would go on after a damaged batch, so every error stops the partition.
                Some(failure) => trouble = Some((failure, run[0].offset())),
            }
            if cursor.is_done() || trouble.is_some() {
                ended.extend(self.reading.remove_entry(&partition).map(|entry| (entry, trouble)));
            }
        }
        let count = messages.len();
        drop(messages);
        self.taken += bytes + count * 32;
        for ((partition, PartitionCursor { feed, sent, .. }), trouble) in ended {
            self.fetcher.stop(&partition);
            match trouble {
                None => feed.caught_up(),
                Some((Failure { code: Code::AutoOffsetReset, .. }, offset)) => {
                    self.waiting
                        .insert(partition, Waiting { feed, at: sent, refused: Some(offset) });
                }
                Some((Failure { code: Code::BadCompression, .. }, offset)) => {
                    feed.fail(self.brokers.settings.too_large(&partition, offset))
                }
                Some((failure, _)) => {
                    feed.fail(
                        self.brokers.settings.error(format_args!("read {partition}"), &failure),
                    );
                }
            }
        }
        if self.throttle.took(count, bytes, self.fetcher.messages.len(), self.fetcher.received()) {
            self.fetcher = open_fetcher(&self.brokers, &self.throttle, &self.link)?;
            let again = |(partition, PartitionCursor { feed, sent, .. })| {
                (partition, Waiting { feed, at: sent, refused: None })
            };
            self.waiting.extend(self.reading.drain().map(again));
        }
        Ok(())
    }
}
