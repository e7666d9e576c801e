//! A source and a sink under one name.

mod origin;
mod place;

use std::fmt;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use tokio::sync::{oneshot, watch};

use self::origin::Origin;
use crate::consumer::driver::threads::guarded;
use crate::sink::pump::{Map, Outage, Parts, Pump, Shared, stopped};
use crate::sink::{Context, Guarantee, Recovered};
use crate::source::Capabilities;
use crate::sources::NewRecord;
use crate::{
    Consumer, ConsumerBuilder, Error, ErrorKind, Handle, Record, Result, Sink, Source, Store,
};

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
    sink: Box<dyn Sink>,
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
            sink: Box::new(sink),
            map: None,
            skips_rejected: false,
            handle: PipelineHandle { shared: Arc::default(), consumer: Arc::default() },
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

    /// Whether to pass over a record that the sink [rejects](ErrorKind::Rejected), with an entry in
    /// the history. By default it stops the run.
    pub fn skip_rejected(self, skips_rejected: bool) -> Self {
        Self { skips_rejected, ..self }
    }

    /// The weaker of the source's guarantee and the sink's.
    pub fn guarantee(&self) -> Guarantee {
        match self.source.is_seekable() && !self.source.server_assigned {
            true => self.sink.describe().guarantee,
            false => Guarantee::AtLeastOnce,
        }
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
    /// The sink's own, and those that [`run`](Self::run) gives for its place.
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
    /// [`ErrorKind::InvalidInput`] if the sink's files are among the store's or would be read by the
    /// source, or if a first start with no [start](ConsumerBuilder::start_at) finds them filled
    /// from the same source already.
    pub async fn run(self, stop: impl Future) -> Result<u64> {
        let ((ask, asked), (done, mut is_done)) = (watch::channel(None), oneshot::channel());
        let (ask, handle, name) = (StopOnDrop(ask), self.handle(), self.name.clone());
        let run = move || done.send(guarded("the sink", || pollster::block_on(self.drive(asked))));
        let spawned = std::thread::Builder::new().name("leftoff-sink".into()).spawn(run);
        spawned.map_err(|cause| Error::io("can't start the sink's thread", cause))?;
        let result = tokio::select! {
            result = &mut is_done => result,
            _ = stop => {
                drop(ask);
                is_done.await
            }
        };
        let result = result.map_err(|_| Error::new(ErrorKind::Panicked, "the sink panicked"))?;
        let named = |error: Error| {
            if error.source_name().is_some() { error } else { error.with_source_name(name) }
        };
        result.map(|()| handle.records()).map_err(named)
    }

    async fn drive(self, stop: watch::Receiver<Option<Instant>>) -> Result<()> {
        let Self { store, name, source, consumer, mut sink, map, skips_rejected, handle } = self;
        let (mut context, description) =
            (Context::new(store.source(&name)?, stop), sink.describe());
        (context.follows, context.give_up_after) = (consumer.follows(), consumer.longest_outage());
        let (stored, origin) = (context.store().info()?, Origin::of(&source, &description));
        stored.iter().try_for_each(|stored| source.check_binding(stored))?;
        place::check(store.path(), &source, &description)?;
        // A remote sink's recovery finds all that its probe would, and that may be costly.
        if !description.files.is_empty() {
            sink.probe()
                .or_else(|error| if error.kind().is_transient() { Ok(()) } else { Err(error) })?;
        }
        if !(consumer.has_start() || stored.is_some_and(|stored| stored.is_started())) {
            origin.iter().try_for_each(Origin::check_unfilled)?;
        }

        let mut outage = Outage::default();
        let Some(recovered) = first_recovery(&mut sink, &context, &mut outage).await? else {
            return Ok(());
        };
        #[cfg(any(feature = "file", feature = "kafka", feature = "sqlite"))]
        crate::sinks::close_interrupted_runs(&context)?;

        let kept = match &recovered {
            Recovered::InSink(kept) if source.is_seekable() => Some(kept.clone()),
            _ => None,
        };
        let mut consumer = tokio::select! {
            biased;
            () = stopped(&context) => return Ok(()),
            started = consumer.for_pipeline(kept, outage.check()).start() => started?,
        };
        handle.consumer.get_or_init(|| consumer.handle());
        let on_filled = Box::new(move || origin.iter().for_each(|o| o.note(&name, store.path())));
        let (shared, is_seekable) = (handle.shared, source.is_seekable());
        let parts =
            Parts { sink, context, shared, outage, map, skips_rejected, is_seekable, on_filled };
        let pumped = Pump::new(parts, consumer.handle(), &recovered).run(&mut consumer).await;
        let is_minor =
            |error: &Error| error.kind() == ErrorKind::Closed || consumer.handle().is_held(error);
        match pumped {
            Err(error) if is_minor(&error) => consumer.close().await.and(Err(error)),
            pumped => pumped.and(consumer.close().await),
        }
    }
}

/// Waits out an outage. Gives `None` if the stop comes first.
async fn first_recovery(
    sink: &mut impl Sink,
    context: &Context,
    outage: &mut Outage,
) -> Result<Option<Recovered>> {
    while !context.is_stopped_for(Duration::ZERO) {
        let began = Instant::now();
        match sink.recover(context) {
            Err(error) if error.kind() != ErrorKind::Unreachable => return Err(error),
            Err(_) if context.is_stopped_for(Duration::ZERO) => {}
            Err(error) => outage.bear(error, began, context).await?,
            Ok(recovered) => {
                outage.end();
                return Ok(Some(recovered));
            }
        }
    }
    Ok(None)
}

struct StopOnDrop(watch::Sender<Option<Instant>>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.send_replace(Some(Instant::now()));
    }
}

impl fmt::Debug for Pipeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pipeline").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A pipeline's run, for other tasks. Cheap to clone, and it answers after the run too.
#[derive(Clone, Debug)]
pub struct PipelineHandle {
    shared: Arc<Shared>,
    consumer: Arc<OnceLock<Handle>>,
}

impl PipelineHandle {
    /// The records delivered so far.
    pub fn records(&self) -> u64 {
        self.shared.records.load(Ordering::Relaxed)
    }

    /// The consumer, once the sink has recovered and the source has started.
    pub fn consumer(&self) -> Option<&Handle> {
        self.consumer.get()
    }

    /// Has the sink [look at its destination](Sink::check) now, as after its file was rotated.
    pub fn check_sink(&self) {
        self.shared.check_now.notify_one();
    }
}
