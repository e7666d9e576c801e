//! Many pipelines on one store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::restarts::Restarts;
use super::running::{Stop, Stopper};
use super::{Pipeline, PipelineHandle, PipelineHealth};
use crate::source::Handover;
use crate::{Admin, Error, Result, Store};

type Make = dyn Fn(&Store) -> Result<Pipeline> + Send + Sync;

/// A way to make one pipeline of a [set](Pipelines), as often as it must be started.
#[derive(Clone)]
#[must_use]
pub struct Job {
    name: String,
    version: u64,
    make: Arc<Make>,
}

impl Job {
    /// `make` gives a pipeline of this `name`. It may block.
    pub fn new(
        name: &str,
        make: impl Fn(&Store) -> Result<Pipeline> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.into(), version: 0, make: Arc::new(make) }
    }

    /// A number that differs when its settings do, such as their hash. A running job is left alone
    /// by [`Pipelines::set`] for as long as its version is the same.
    pub fn version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn make(&self, store: &Store) -> Result<Pipeline> {
        match (self.make)(store)? {
            pipeline if pipeline.name == self.name => Ok(pipeline),
            Pipeline { name, .. } => Err(Error::invalid(format!(
                "the job {:?} made a pipeline named {name:?}",
                self.name
            ))),
        }
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("name", &self.name).finish_non_exhaustive()
    }
}

/// A set of pipelines on one store. They share its commits and a few threads, and one that fails,
/// panics or blocks holds up no other. Cheap to clone.
///
/// ```
/// # #[cfg(feature = "file")] {
/// use leftoff::{Job, Pipeline, Pipelines, Store, sinks::File, sources::Generator};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let (store, folder) = (Store::open_or_create(dir.path().join("state"))?, dir.path());
/// let job = |name: &'static str| {
///     let out = folder.join(name);
///     Job::new(name, move |store| {
///         let source = Generator::new().splits(1).records(10);
///         Ok(Pipeline::new(store, name, source, File::new(&out)).stop_at_end(true))
///     })
/// };
/// let pipelines = Pipelines::new(&store);
/// pipelines.set([job("north"), job("south")]);
/// let ended = pollster::block_on(pipelines.run_once(std::future::pending::<()>()));
/// assert!(ended.values().all(Result::is_ok));
/// assert_eq!(pipelines.health()[1].records, 10);
/// # }
/// # Ok::<(), leftoff::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Pipelines {
    store: Store,
    members: Arc<Members>,
    reloads: watch::Sender<()>,
}

type Members = Mutex<BTreeMap<String, (Job, PipelineHandle)>>;

fn health_of(members: &Members) -> Vec<PipelineHealth> {
    let handles = Vec::from_iter(members.lock().values().map(|(_, handle)| handle.clone()));
    handles.iter().map(PipelineHandle::health).collect()
}

impl Pipelines {
    /// An empty set. From now on the store's control socket gives its [health](Self::health_in).
    pub fn new(store: &Store) -> Self {
        let members = Arc::<Members>::default();
        let weak = Arc::downgrade(&members);
        store.report_with(move || serde_json::to_string(&health_of(&*weak.upgrade()?)).ok());
        Self { store: store.clone(), members, reloads: watch::Sender::new(()) }
    }

    /// Replaces the set's jobs. In a running set, jobs that are left out or have another
    /// [version](Job::version) are stopped, new ones start, and those that have failed are tried
    /// again.
    pub fn set(&self, jobs: impl IntoIterator<Item = Job>) {
        let jobs = Vec::from_iter(jobs);
        let mut members = self.members.lock();
        let mut before = std::mem::take(&mut *members);
        for job in jobs {
            let same = before.remove(&job.name).filter(|(known, _)| known.version == job.version);
            let handle = PipelineHandle::new(&job.name);
            members.insert(job.name.clone(), same.unwrap_or((job, handle)));
        }
        drop(members);
        for (name, (_, handle)) in before {
            let spooled = handle.health().spool.map_or(0, |level| level.records);
            if spooled > 0 {
                tracing::warn!(
                    "{name:?} is left out with {spooled} records in its spool, which wait for its return"
                );
            }
        }
        self.reloads.send_replace(());
    }

    /// One pipeline's handle.
    pub fn handle(&self, name: &str) -> Option<PipelineHandle> {
        self.members.lock().get(name).map(|(_, handle)| handle.clone())
    }

    /// Each pipeline's health, by name. It waits for no store, source or sink.
    pub fn health(&self) -> Vec<PipelineHealth> {
        health_of(&self.members)
    }

    /// The health of the set that another process runs on a store, if one does.
    ///
    /// # Errors
    /// As [`Admin::snapshot`].
    pub fn health_in(admin: &Admin) -> Result<Option<Vec<PipelineHealth>>> {
        Ok(admin.report()?.and_then(|json| serde_json::from_str(&json).ok()))
    }

    /// Calls [`PipelineHandle::check_sink`] for each pipeline.
    pub fn check_sinks(&self) {
        self.members.lock().values().for_each(|(_, handle)| handle.check_sink());
    }

    /// Runs until `stop` is ready, and then stops every pipeline. Any executor can drive it.
    ///
    /// A failure is logged, and shown in the pipeline's health. If time may mend it, the pipeline
    /// starts again after a pause of 1 to 30 seconds. Otherwise it waits for a change to its splits,
    /// such as a reset, or for [`set`](Self::set). Behind a spool, the other half goes on meanwhile.
    pub async fn run(&self, stop: impl Future) {
        let (mut stop, mut reloads) = (std::pin::pin!(stop), self.reloads.subscribe());
        let (mut running, mut runs) =
            (BTreeMap::<String, (PipelineHandle, Stopper)>::new(), FuturesUnordered::new());
        let mut handovers = BTreeMap::<String, Handover>::new();
        loop {
            let members = self.members.lock().clone();
            handovers.retain(|name, _| members.contains_key(name));
            for (name, (handle, stopper)) in &running {
                if !members.get(name).is_some_and(|(_, wanted)| wanted.is(handle)) {
                    stopper.stop();
                }
            }
            for (name, (job, handle)) in members {
                // A job that replaces one of the same name starts only once the old one has
                // stopped.
                running.entry(name.clone()).or_insert_with(|| {
                    let (stopper, stop) = Stopper::new();
                    let handover = handovers.entry(name.clone()).or_default().clone();
                    let restarts = Restarts { handover, ..self.restarts(job, handle.clone()) };
                    runs.push(async move { (keep_running(restarts, stop).await, name).1 });
                    (handle, stopper)
                });
            }
            tokio::select! {
                _ = &mut stop => break,
                _ = reloads.changed() => {}
                Some(name) = runs.next() => drop(running.remove(&name)),
            }
        }
        drop(running);
        runs.count().await;
    }

    /// Runs each pipeline once, to its end or until `stop` is ready, and says how each ended.
    pub async fn run_once(&self, stop: impl Future) -> BTreeMap<String, Result<()>> {
        let (members, (stopper, stopped)) = (self.members.lock().clone(), Stopper::new());
        let runs = members.into_iter().map(|(name, (job, handle))| {
            let (restarts, stopped) = (self.restarts(job, handle), stopped.clone());
            async move {
                let made = restarts.make().await.inspect_err(|error| {
                    *restarts.handle.output().ended.lock() = Some(Err(error.clone()));
                });
                (name, async { made?.drive(stopped, None).await }.await)
            }
        });
        stopper.during(FuturesUnordered::from_iter(runs).collect(), stop).await
    }

    fn restarts(&self, job: Job, handle: PipelineHandle) -> Restarts {
        let (store, reloads) = (self.store.clone(), self.reloads.subscribe());
        Restarts {
            job,
            store,
            handle,
            reloads,
            pause: Arc::default(),
            handover: Handover::default(),
        }
    }
}

/// Returns only after the stop, so that a pipeline that has come to its end is not started again.
async fn keep_running(restarts: Restarts, stop: Stop) {
    let mut made = restarts.make().await;
    loop {
        let began = Instant::now();
        let run = async { made?.drive(stop.clone(), Some(restarts.clone())).await };
        let Err(error) = run.await else { return super::running::stopped(&stop).await };
        match restarts.after(error, began, restarts.handle.output(), &stop).await {
            Some(pipeline) => made = Ok(pipeline),
            None => return,
        }
    }
}
