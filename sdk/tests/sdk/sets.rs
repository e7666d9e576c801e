//! Sets of pipelines, and a spool before a sink that keeps its checkpoints.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use leftoff::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use leftoff::sources::Generator;
use leftoff::{
    Error, ErrorKind, HealthState, Iter, Job, Pipeline, Pipelines, Result, Sink, SplitId, Store,
};
use parking_lot::Mutex;

#[derive(Default)]
struct Database {
    rows: Vec<String>,
    checkpoints: Checkpoints,
    is_down: bool,
    /// It goes down at the next commit, which takes effect.
    loses_answer: bool,
}

#[derive(Default)]
struct Rows(Arc<Mutex<Database>>, Vec<String>);

fn down<T>() -> Result<T> {
    Err(Error::new(ErrorKind::Unreachable, "the database is down"))
}

impl Sink for Rows {
    fn describe(&self) -> Description {
        Description::new(Guarantee::ExactlyOnce).paced(|pace| pace.records = 7)
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        self.1.clear();
        let database = self.0.lock();
        if database.is_down { down() } else { Ok(Recovered::InSink(database.checkpoints.clone())) }
    }

    fn write(&mut self, _: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.1.extend(records.clone().map(|record| format!("{split} {}", record.position())));
        Ok(records.len())
    }

    fn prepare(&mut self, _: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        let mut database = self.0.lock();
        database.rows.append(&mut self.1);
        database.checkpoints.extend(checkpoints.clone());
        database.is_down = std::mem::take(&mut database.loses_answer);
        if database.is_down { down() } else { Ok(Prepared::done()) }
    }
}

async fn until(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.expect("the condition holds");
}

#[tokio::test]
async fn a_pipeline_that_panics_is_started_again_and_stops_no_other() {
    let (store, is_mended) = (Store::in_memory().unwrap(), Arc::new(AtomicBool::new(false)));
    let job = |name: &'static str, is_mended: Arc<AtomicBool>| {
        Job::new(name, move |store| {
            let (source, is_mended) = (Generator::new().splits(1).records(10), is_mended.clone());
            Ok(Pipeline::new(store, name, source, Rows::default()).map(move |record| {
                assert!(is_mended.load(Ordering::SeqCst), "a planted fault");
                Ok(leftoff::sources::NewRecord::copy_of(record))
            }))
        })
    };
    let pipelines = Pipelines::new(&store);
    let never_made = Job::new("c", |_| panic!("a planted fault"));
    pipelines.set([job("a", is_mended.clone()), job("b", Arc::new(true.into())), never_made]);
    let has_panicked = |at: usize| {
        pipelines.health()[at].error.as_ref().is_some_and(|e| e.kind() == ErrorKind::Panicked)
    };
    let watch = async {
        until(|| has_panicked(0) && has_panicked(2) && pipelines.health()[1].records == 10).await;
        is_mended.store(true, Ordering::SeqCst);
        until(|| pipelines.health()[0].records == 10).await;
    };
    pipelines.run(watch).await;
    assert!(pipelines.health().iter().all(|health| health.state == HealthState::Stopped));
}

#[tokio::test]
async fn a_spool_can_come_and_go_while_a_commit_of_the_sink_is_in_doubt() {
    let dir = tempfile::tempdir().unwrap();
    let (store, database) =
        (Store::open_or_create(&dir).unwrap(), Arc::<Mutex<Database>>::default());
    let pipeline = |records| {
        let source = Generator::new().splits(1).records(records);
        Pipeline::new(&store, "numbers", source, Rows(database.clone(), Vec::new()))
    };
    let is_down = || until(|| database.lock().is_down);
    database.lock().loses_answer = true;
    pipeline(20).run(is_down()).await.unwrap();

    let spooled = pipeline(20).spool(1 << 20);
    let handle = spooled.handle();
    let outage = async {
        until(|| handle.health().spool.is_some_and(|level| level.records == 20)).await;
        assert_eq!(handle.health().state, HealthState::CutOff);
        let mut database_now = database.lock();
        (database_now.is_down, database_now.loses_answer) = (false, true);
    };
    spooled.run(async { (outage.await, is_down().await) }).await.unwrap();

    database.lock().is_down = false;
    for (records, spool) in [(30, None), (40, Some(4096)), (50, None), (60, None)] {
        let pipeline = spool.into_iter().fold(pipeline(records), Pipeline::spool);
        pipeline.stop_at_end(true).run(std::future::pending::<()>()).await.unwrap();
        assert_eq!(database.lock().rows, Vec::from_iter((0..records).map(|at| format!("0 {at}"))));
    }
}
