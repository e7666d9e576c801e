//! A source and a sink under one name, and sets of those.

mod health;
mod leg;
mod origin;
mod place;
mod restarts;
mod running;
mod set;

use std::fmt;
use std::path::Path;

pub use self::health::{PipelineHandle, PipelineHealth};
use self::origin::Origin;
use self::running::Stopper;
pub use self::set::{Job, Pipelines};
use crate::record::NewRecord;
use crate::sink::mapped::Map;
use crate::sink::{Description, Guarantee};
use crate::source::Capabilities;
use crate::{Consumer, ConsumerBuilder, Record, Result, Sink, Source, Store};

/// Moves a source's records into a [sink](crate::sinks), from the checkpoints in a store.
///
/// ```no_run
/// # #[cfg(feature = "file")]
/// # async fn run(stop: impl Future) -> leftoff::Result<()> {
/// use leftoff::sinks::{Compression, Dir};
/// use leftoff::{Pipeline, Store, sources::Files};
///
/// let store = Store::open_or_create("state")?;
/// let sink = Dir::new("archive").compress(Compression::Zstd);
/// Pipeline::new(&store, "app", Files::new("logs/*.log"), sink).run(stop).await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a pipeline does nothing until `run`"]
pub struct Pipeline {
    store: Store,
    name: String,
    source: Capabilities,
    consumer: ConsumerBuilder,
    /// `None` while a leg has the sink.
    sink: Option<Box<dyn Sink>>,
    spool: Option<u64>,
    map: Option<Map>,
    skips_rejected: bool,
    handle: PipelineHandle,
}

impl Pipeline {
    /// A pipeline whose checkpoints are kept in `store` under `name`. It follows its source.
    pub fn new(store: &Store, name: &str, source: impl Source, sink: impl Sink) -> Self {
        Self {
            store: store.clone(),
            name: name.into(),
            source: source.capabilities(),
            consumer: Consumer::builder(store, name, source),
            sink: Some(Box::new(sink)),
            spool: None,
            map: None,
            skips_rejected: false,
            handle: PipelineHandle::new(name),
        }
    }

    /// See [`ConsumerBuilder::stop_at_end`].
    pub fn stop_at_end(self, stop: bool) -> Self {
        self.consumer(|consumer| consumer.stop_at_end(stop))
    }

    /// Changes the consumer's settings. Its [`give_up_after`](ConsumerBuilder::give_up_after) holds
    /// for the sink's outages too, and its monitor counts the sink's failures to read or write.
    pub fn consumer(self, change: impl FnOnce(ConsumerBuilder) -> ConsumerBuilder) -> Self {
        Self { consumer: change(self.consumer), ..self }
    }

    /// Gives the sink what `change` makes of each record, at that record's position. After a failure
    /// or a crash it is called for the same record again. Its errors count as [the sink's](Sink).
    ///
    /// ```
    /// # fn with(pipeline: leftoff::Pipeline) -> leftoff::Pipeline {
    /// use leftoff::sources::NewRecord;
    ///
    /// pipeline.map(|record| Ok(NewRecord::copy_of(record).header("site", "north")))
    /// # }
    /// ```
    pub fn map(self, change: impl FnMut(Record<'_>) -> Result<NewRecord> + Send + 'static) -> Self {
        Self { map: Some(Box::new(change)), ..self }
    }

    /// Whether to pass over a record that the sink [rejects](crate::ErrorKind::Rejected), with an entry in
    /// the history. By default it stops the run.
    pub fn skip_rejected(self, skips_rejected: bool) -> Self {
        Self { skips_rejected, ..self }
    }

    /// Puts a [spool](crate::spool) of this size before the sink, in the store's directory. The source
    /// is then read while the sink is out of reach, until the spool is full. Without this, a spool that
    /// an earlier run has left is delivered first.
    ///
    /// ```no_run
    /// # #[cfg(all(feature = "file", feature = "kafka"))]
    /// # async fn run(store: leftoff::Store, stop: impl Future) -> leftoff::Result<u64> {
    /// use leftoff::{Pipeline, sinks::Kafka, sources::Files};
    ///
    /// let (logs, hub) = (Files::new("logs/*.log"), Kafka::new("hub:9092", "edge-logs"));
    /// Pipeline::new(&store, "app", logs, hub).spool(2 << 30).run(stop).await
    /// # }
    /// ```
    pub fn spool(self, bytes: u64) -> Self {
        Self { spool: Some(bytes), ..self }
    }

    /// Does the check that a run does of its [spool](Self::spool), for a caller that must know earlier.
    ///
    /// # Errors
    /// The size is under 4 KiB, or the source is a member of a group.
    pub fn check_spool(source: &Capabilities, bytes: u64) -> Result<()> {
        running::check_spool(bytes, source)
    }

    /// Finds whether a pipeline's sink would be in the way of the `others`, each given by its name.
    ///
    /// # Errors
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if one of them writes to the same file, or
    /// would read it.
    pub fn check_beside<'a>(
        sink: &Description,
        others: impl IntoIterator<Item = (&'a str, &'a Capabilities, &'a Description)>,
    ) -> Result<()> {
        others
            .into_iter()
            .try_for_each(|(name, source, other)| place::check_beside(sink, name, source, other))
    }

    /// The weaker of the source's guarantee and the sink's.
    pub fn guarantee(&self) -> Guarantee {
        let sink = self
            .sink
            .as_ref()
            .filter(|_| self.source.is_seekable() && !self.source.server_assigned);
        sink.map_or(Guarantee::AtLeastOnce, |sink| sink.describe().guarantee)
    }

    /// A handle to watch the run through.
    pub fn handle(&self) -> PipelineHandle {
        self.handle.clone()
    }

    /// Finds what a run would refuse in `sink`, for a program that is about to make a store in
    /// `store_dir`. It makes nothing, and may block for some seconds. `has_start` says that the
    /// run will be given a [start](ConsumerBuilder::start_at).
    ///
    /// # Errors
    /// The sink's own errors, and those that [`run`](Self::run) gives for where the sink writes.
    pub fn probe(
        store_dir: &Path,
        source: &impl Source,
        sink: &mut impl Sink,
        has_start: bool,
    ) -> Result<()> {
        let (source, description) = (source.capabilities(), sink.describe());
        place::check(store_dir, &source, &description)?;
        let probed = sink.probe();
        if !has_start && probed.as_ref().err().is_none_or(|error| error.kind().is_transient()) {
            Origin::of(&source, &description).iter().try_for_each(Origin::check_unfilled)?;
        }
        probed
    }

    /// Runs until the end of a bounded source, or until `stop` is ready, and then commits what it
    /// holds. Returns the number of records delivered.
    ///
    /// The work is done on leftoff's own threads, so any executor can drive this. Dropping the
    /// future stops the run as `stop` does, in the background.
    ///
    /// # Errors
    /// Those of the consumer, and those of the sink that trying again can't mend. It is
    /// [`InvalidInput`](crate::ErrorKind::InvalidInput) if the sink's files are among the store's or would be read by the
    /// source, or if a first start with no [start](ConsumerBuilder::start_at) finds them filled
    /// from the same source already.
    pub async fn run(self, stop: impl Future) -> Result<u64> {
        let ((stopper, stopped), handle) = (Stopper::new(), self.handle());
        stopper.during(self.drive(stopped, None), stop).await.map(|()| handle.records())
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("name", &self.name).finish_non_exhaustive()
    }
}
