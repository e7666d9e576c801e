//! Setting up and starting a consumer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::event::notice_about;
use crate::hub::{Hub, Load, Settings, Waiter};
use crate::source::{AnySource, Source};
use crate::supervisor::Job;
use crate::{
    Checkpoint, Commit, Consumer, Error, ErrorKind, Event, Monitor, Position, Result, SplitId,
    Status, Store, Timestamp,
};

/// Where a source starts, the first time only.
///
/// It is resolved to positions and stored before the first read. A split that appears later starts
/// at its beginning, and a child at what it inherits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the first record that each split holds.
    #[default]
    Earliest,
    /// After the last record of each split.
    Latest,
    /// At the first record at or after this time.
    Time(Timestamp),
    /// Where a Kafka consumer group has committed, or else at the beginning.
    Group(String),
    /// At these positions, and at the beginning of every other split.
    Positions(BTreeMap<SplitId, Position>),
}

impl Start {
    /// [`Start::Positions`], from pairs.
    pub fn at(positions: impl IntoIterator<Item = (impl Into<SplitId>, Position)>) -> Self {
        Self::Positions(positions.into_iter().map(|(split, at)| (split.into(), at)).collect())
    }
}

/// What to do when the records at a checkpoint have expired.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnExpired {
    /// Commit all that was acked, and fail with [`ErrorKind::Expired`].
    #[default]
    Fail,
    /// Go on at once from the earliest record left, with an [`Event::Gap`](crate::Event::Gap) and
    /// an entry in the history. A replaced or diverged source still fails.
    Earliest,
}

/// How long `start` waits for the source's first answer before it goes on offline.
const FIRST_ANSWER: Duration = Duration::from_secs(15);

/// A consumer's settings, from [`Consumer::builder`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `start`"]
pub struct ConsumerBuilder {
    store: Store,
    source: AnySource,
    settings: Settings,
    start: Start,
    monitor: Monitor,
    kept: BTreeMap<SplitId, Checkpoint>,
}

impl ConsumerBuilder {
    pub(crate) fn new(store: &Store, name: &str, source: AnySource) -> Self {
        let settings = Settings {
            name: name.into(),
            capabilities: source.capabilities(),
            bounded: false,
            auto_reset: false,
            delivers_progress: false,
            most_in_flight: Load { records: 100_000, bytes: 16 << 20 },
            commit_interval: Duration::from_secs(1),
            revoke_deadline: Duration::from_secs(10),
            give_up_after: None,
        };
        let (start, monitor, kept) = Default::default();
        Self { store: store.clone(), source, settings, start, monitor, kept }
    }

    /// Where to start the first time. Later starts ignore it.
    pub fn start_at(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Whether to stop at the end that each split has when its reading starts, instead of
    /// following. Then [`Consumer::next`] returns `None`.
    pub fn stop_at_end(mut self, stop: bool) -> Self {
        self.settings.bounded = stop;
        self
    }

    /// What to do about expired records. The default is to fail.
    pub fn on_expired(mut self, on_expired: OnExpired) -> Self {
        self.settings.auto_reset = on_expired == OnExpired::Earliest;
        self
    }

    /// Resumes from the [checkpoints](crate::Batch::checkpoint) that the sink kept in its own
    /// transactions. Each wins over the store's, unless the store has seen a later reset.
    ///
    /// - Call it even when the sink has none yet. Progress that comes with no record is then
    ///   delivered too, as an empty batch, so that the sink's checkpoint never falls behind.
    /// - Keep the whole [`Checkpoint`], as JSON. Its position alone lacks the count of resets.
    /// - A checkpoint covers every earlier record of its split. So commit a split's batches in
    ///   order, and after a nack keep none of its later ones.
    /// - A split that the sink has no checkpoint for goes on from the store's. To fill an emptied
    ///   sink again, reset the source.
    ///
    /// Wherever the store's checkpoint is used in place of the sink's, an [`Event::Notice`] says so.
    pub fn resume_from(
        mut self,
        checkpoints: impl IntoIterator<Item = (impl Into<SplitId>, Checkpoint)>,
    ) -> Self {
        self.kept.extend(checkpoints.into_iter().map(|(split, kept)| (split.into(), kept)));
        self.settings.delivers_progress = true;
        self
    }

    /// The longest that a plain ack waits for its commit, and so the most work that a crash can
    /// repeat. One second by default.
    pub fn commit_interval(mut self, interval: Duration) -> Self {
        self.settings.commit_interval = interval;
        self
    }

    /// The records, queued or held by the application, at which reading pauses. It may pass this
    /// by what the source read at once. 100,000 by default.
    pub fn max_records_in_flight(mut self, records: usize) -> Self {
        self.settings.most_in_flight.records = records.max(1);
        self
    }

    /// As [`max_records_in_flight`](Self::max_records_in_flight), in bytes. 16 MiB by default.
    pub fn max_bytes_in_flight(mut self, bytes: usize) -> Self {
        self.settings.most_in_flight.bytes = bytes.max(1);
        self
    }

    /// How long a rebalance waits for the acks of a revoked split, up to a day. What is acked
    /// later is repeated by the split's next owner. 10 seconds by default.
    pub fn revoke_deadline(mut self, deadline: Duration) -> Self {
        self.settings.revoke_deadline = deadline.min(Duration::from_secs(86_400));
        self
    }

    /// Fails once the source has been out of reach for this long. By default it never does.
    pub fn give_up_after(mut self, outage: Duration) -> Self {
        self.settings.give_up_after = Some(outage);
        self
    }

    /// The monitor's timing and limits.
    pub fn monitor(self, monitor: Monitor) -> Self {
        Self { monitor, ..self }
    }

    /// Starts reading in the background. It needs a tokio runtime with time enabled.
    ///
    /// It waits for the source's first listing, so that a first start's positions are stored when
    /// it returns. If the source is out of reach it succeeds all the same, and keeps trying.
    ///
    /// # Errors
    /// A bad name or setting, a name that another source has, a source that does not
    /// exist, or a store that can't be written.
    pub async fn start(self) -> Result<Consumer> {
        let Self { store, source, settings, start, monitor, kept } = self;
        if !settings.capabilities.seekable
            && (settings.delivers_progress || start != Start::Earliest)
        {
            let message = "this source can't seek, so it takes no start position or checkpoint";
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("its server decides what comes next; leave the start at earliest"));
        }
        let job = Arc::new(Job {
            store: store.source(&settings.name)?,
            hub: Hub::new(settings, store.id()),
            source,
            start,
            kept: Mutex::new(kept),
            turn: Mutex::new(()),
            calls: Mutex::default(),
            runtime: tokio::runtime::Handle::current(),
        });
        job.blocking(check_binding).await?;
        for message in job.blocking(resume_known_splits).await? {
            job.hub.update(|state| state.announce(Event::Notice { message }));
        }
        let consumer = Consumer::spawn(job.clone(), monitor);
        let answer = job.hub.wait(Waiter::Lister, |state| match state.failure() {
            _ if state.has_listed() => Some(Ok(())),
            Some(error) => Some(Err(error.clone())),
            None => state.health.listing_has_failed().then_some(Ok(())),
        });
        tokio::time::timeout(FIRST_ANSWER, answer).await.unwrap_or(Ok(()))?;
        Ok(consumer)
    }
}

fn check_binding(job: &Job) -> Result<()> {
    job.store.info()?.map_or(Ok(()), |stored| job.source.capabilities().check_binding(&stored))
}

/// Takes the sink's checkpoints for splits that the store has, and leaves the rest for discovery.
/// Returns what to tell the application.
fn resume_known_splits(job: &Job) -> Result<Vec<String>> {
    if !job.hub.update(|state| state.settings.delivers_progress) {
        return Ok(Vec::new());
    }
    let (mut commit, mut unknown) = (Commit::new(), job.kept.lock());
    let (mut overruled, mut missing) = (Vec::new(), Vec::new());
    for split in job.store.splits()? {
        let id = split.id().clone();
        match unknown.remove(&id) {
            Some(kept) if split.resets() <= kept.resets() => {
                commit = commit.resume(id, kept, "the sink's checkpoint won");
            }
            Some(kept) if split.position() != Some(kept.position()) => overruled.push(id),
            None if split.status() == Status::Active && split.was_read() => missing.push(id),
            _ => {}
        }
    }
    job.store.commit(commit)?;
    let notices = [
        (overruled, "the sink's checkpoint is from before the last reset, so the store's is used"),
        (missing, "the sink has no checkpoint, so what was read before does not come again"),
    ];
    Ok(notices.iter().filter_map(|(splits, what)| notice_about(splits, what)).collect())
}
