//! Setting up and starting a consumer.

use std::collections::BTreeMap;
use std::time::Duration;

use super::driver::{Filter, Hub, Parts};
use super::machine::Settings;
use crate::source::{AnySource, Capabilities, Source};
use crate::{
    BlockingConsumer, Checkpoint, Consumer, Error, ErrorKind, Monitor, Position, Result, SplitId,
    Store, Timestamp, Until,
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

/// A consumer's settings, from [`Consumer::builder`].
#[derive(Debug)]
#[must_use = "a builder does nothing until `start`"]
pub struct ConsumerBuilder {
    store: Store,
    source: AnySource,
    settings: Settings,
    start: Option<Start>,
    stop_at_end: Option<bool>,
    monitor: Monitor,
    filter: Filter,
    kept: BTreeMap<SplitId, Checkpoint>,
}

impl ConsumerBuilder {
    pub(super) fn new(store: &Store, name: &str, source: AnySource) -> Self {
        let settings = Settings::new(name, source.capabilities());
        let (start, stop_at_end, monitor, filter, kept) = Default::default();
        Self { store: store.clone(), source, settings, start, stop_at_end, monitor, filter, kept }
    }

    /// Where to start the first time. Later starts ignore it.
    pub fn start_at(self, start: Start) -> Self {
        Self { start: Some(start), ..self }
    }

    /// Whether to stop at the end that each split has when its reading starts, instead of
    /// following. Then [`Consumer::next`] returns `None`.
    pub fn stop_at_end(self, stop: bool) -> Self {
        Self { stop_at_end: Some(stop), ..self }
    }

    /// Stops each split before its first record at or after a time or a position, or at its end if
    /// that comes first. Then [`Consumer::next`] returns `None`. With
    /// [`stop_at_end(false)`](Self::stop_at_end) it waits until each split has come that far.
    ///
    /// A split that is stopped has not finished, so its children are not read. A snapshot comes
    /// before every limit. A record with no time, or with a position of another kind, fails the run
    /// with [`ErrorKind::Unsupported`].
    ///
    /// To replay a range while live reading goes on, give the replay a name of its own:
    ///
    /// ```
    /// use leftoff::sources::Generator;
    /// use leftoff::{Consumer, Position, Start, Store};
    ///
    /// let (store, source) = (Store::in_memory()?, Generator::new().splits(1));
    /// let mut replay = Consumer::builder(&store, "replay", source)
    ///     .start_at(Start::at([("0", Position::Offset(200))]))
    ///     .until(Position::Offset(250))
    ///     .start_blocking()?;
    /// let batch = replay.next().unwrap()?;
    /// assert_eq!(batch.len(), 50);
    /// batch.ack();
    /// assert!(replay.next().is_none());
    /// # replay.close()?;
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn until(mut self, limit: impl Into<Until>) -> Self {
        self.settings.until = Some(limit.into());
        self
    }

    /// Reads only the splits for which `is_wanted` is true. The others keep their checkpoints, and
    /// their children wait for them. A member of a group can't have a filter.
    ///
    /// ```
    /// # use leftoff::{Consumer, Store, sources::Generator};
    /// # let (store, source) = (Store::in_memory()?, Generator::new());
    /// let builder = Consumer::builder(&store, "some", source).only_splits(|split| split == "2");
    /// let batch = builder.start_blocking()?.next().unwrap()?;
    /// assert_eq!(batch.split(), "2");
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn only_splits(self, is_wanted: impl Fn(&SplitId) -> bool + Send + Sync + 'static) -> Self {
        Self { filter: Filter::new(is_wanted), ..self }
    }

    /// The most records in one batch, 1 or more. By default a batch is what the source read at once.
    ///
    /// ```
    /// # use leftoff::{Consumer, Store, sources::Generator};
    /// # let (store, source) = (Store::in_memory()?, Generator::new());
    /// let builder = Consumer::builder(&store, "small", source).max_batch_records(10);
    /// assert_eq!(builder.start_blocking()?.next().unwrap()?.len(), 10);
    /// # Ok::<(), leftoff::Error>(())
    /// ```
    pub fn max_batch_records(mut self, records: usize) -> Self {
        self.settings.largest_batch = records.max(1);
        self
    }

    /// Whether records that are acked after an unacked one are remembered across a restart. It is
    /// on by default. It costs a hash of each batch that is acked, or separated from its ack, while
    /// an earlier one is outstanding, so a sink that always acks in order can turn it off. Ranges
    /// that an earlier run has stored count either way.
    pub fn acked_ranges(mut self, remember: bool) -> Self {
        self.settings.makes_ranges = remember;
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
    /// Wherever the store's checkpoint is used in place of the sink's, an [`Event::Notice`](crate::Event::Notice) says so.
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

    /// Starts reading, on threads of leftoff's own. So commits, the monitor and the source go on
    /// whatever the application's threads do, and any executor can drive the consumer.
    ///
    /// It waits for the source's first listing, so that a first start's positions are stored when
    /// it returns. If the source is out of reach it succeeds all the same, and keeps trying.
    ///
    /// # Errors
    /// A bad name or setting, a name that another source has, a source that does not
    /// exist, or a store that can't be written.
    pub async fn start(self) -> Result<Consumer> {
        self.check()?;
        let bounded = !self.follows();
        let Self { store, source, mut settings, start, monitor, filter, kept, .. } = self;
        let start = start.unwrap_or_default();
        settings.bounded = bounded;
        (settings.schedule, settings.jitter) = (monitor.schedule, fastrand::f64());
        let (store, sink_check) = (store.source(&settings.name)?, monitor.sink);
        let parts = Parts { settings, store, source, start, filter, kept, sink_check };
        let consumer = Consumer::new(Hub::new(parts)?);
        consumer.hub.start().await.map(|()| consumer)
    }

    /// As [`start`](Self::start), for a program with no async runtime.
    pub fn start_blocking(self) -> Result<BlockingConsumer> {
        BlockingConsumer::start(self)
    }

    /// A builder for the consumer that reads this one's spool. It has the same monitor and policy
    /// on expired records, and stops when `spool` reports its end.
    pub(crate) fn for_spool(&self, name: &str, spool: impl Source) -> Self {
        let mut second = Self::new(&self.store, name, AnySource::new(spool));
        second.settings.auto_reset = self.settings.auto_reset;
        // Commit often, since only a commit frees space in the spool.
        let second = second.commit_interval(Duration::from_millis(100));
        second.monitor(self.monitor.clone()).stop_at_end(true)
    }

    pub(crate) fn follows(&self) -> bool {
        !self.stop_at_end.unwrap_or(self.settings.until.is_some())
    }

    pub(crate) fn has_start(&self) -> bool {
        self.start.is_some()
    }

    pub(crate) fn longest_outage(&self) -> Option<Duration> {
        self.settings.give_up_after
    }

    /// Sets the consumer up for a pipeline. `kept` is `Some` if the sink keeps checkpoints, and
    /// need not cover every split.
    pub(crate) fn for_pipeline(
        mut self,
        kept: Option<BTreeMap<SplitId, Checkpoint>>,
        check_sink: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        (self.monitor, self.settings.sink_keeps_all) = (self.monitor.check_sink(check_sink), false);
        // A pipeline acks in order, so it needs no acked ranges.
        kept.into_iter().fold(self.acked_ranges(false), Self::resume_from)
    }

    pub(crate) fn with_handover(mut self, handover: crate::source::Handover) -> Self {
        self.settings.handover = Some(handover);
        self
    }

    fn check(&self) -> Result<()> {
        let Capabilities { seekable, server_assigned, .. } = self.settings.capabilities;
        self.settings
            .until
            .iter()
            .try_for_each(|until| self.settings.capabilities.check_until(until))?;
        let (message, hint) = if !seekable
            && (self.settings.delivers_progress
                || self.start.iter().any(|start| *start != Start::Earliest))
        {
            (
                "this source can't seek, so it takes no start position or checkpoint",
                "its server decides what comes next; leave the start at earliest",
            )
        } else if server_assigned && !self.filter.takes_all() {
            (
                "this source's server assigns the splits, and nobody would read those left out",
                "read without a group, or without the filter",
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Unsupported, message).with_hint(hint))
    }
}
