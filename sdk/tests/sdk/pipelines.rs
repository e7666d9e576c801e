//! What a pipeline does around any sink.

use std::future::pending;
use std::sync::Arc;

use leftoff::sink::{Checkpoints, Context, Description, Guarantee, Prepared, Recovered};
use leftoff::source::{Capabilities, Chunk, Feed, Known, Link, SplitInfo, Target};
use leftoff::sources::{Generator, NewRecord};
use leftoff::{
    Checkpoint, Error, ErrorKind, HistoryKind, Iter, Pipeline, Position, Remedy, ResetTo, Result,
    Sink, Source, SplitId, Store,
};
use parking_lot::Mutex;

type Rows = Arc<Mutex<Vec<String>>>;

/// Commits what `admit` lets through, all of a commit or none.
struct Table {
    rows: Rows,
    pending: Vec<String>,
    admit: fn(&[String]) -> Result<()>,
}

fn table(admit: fn(&[String]) -> Result<()>) -> (Table, Rows) {
    let rows = Rows::default();
    (Table { rows: rows.clone(), pending: Vec::new(), admit }, rows)
}

impl Sink for Table {
    fn describe(&self) -> Description {
        Description::new(Guarantee::AtLeastOnce)
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        self.pending.clear();
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, _: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.pending
            .extend(records.clone().map(|r| String::from_utf8_lossy(r.value().unwrap()).into()));
        Ok(records.len())
    }

    fn prepare(&mut self, _: &Context, _: &Checkpoints) -> Result<Prepared> {
        (self.admit)(&self.pending)?;
        self.rows.lock().append(&mut self.pending);
        Ok(Prepared::done())
    }
}

fn numbers(store: &Store, sink: Table) -> Pipeline {
    Pipeline::new(store, "s", Generator::new().splits(1).records(10_000), sink).stop_at_end(true)
}

fn history(store: &Store) -> Vec<HistoryKind> {
    store.snapshot().unwrap().history().map(|entry| entry.unwrap().kind()).collect()
}

fn position(store: &Store, split: &str) -> Option<u64> {
    store.source("s").unwrap().find(split).unwrap()?.position()?.offset()
}

struct Troubled;

async fn read_split(link: Link, feed: Feed) -> Result<()> {
    if *feed.split() == "damaged" {
        link.holding(vec![Error::invalid("it is damaged"), Error::invalid("so is another")]);
    } else {
        for offset in 0..2 {
            let (mut chunk, next) = (Chunk::new(), Position::Offset(offset + 1));
            chunk.push(Position::Offset(offset), next.clone(), Some(b"line"));
            feed.send(chunk, next.clone()).await?;
            feed.possible_gap("it left", next)?;
        }
    }
    feed.caught_up();
    Ok(())
}

impl Source for Troubled {
    fn capabilities(&self) -> Capabilities {
        Capabilities::new().reports_holds()
    }

    async fn list(&self, _: &Known) -> Result<Vec<SplitInfo>> {
        Ok(["damaged", "sound"].map(SplitInfo::new).into())
    }

    async fn locate(&self, splits: &[SplitId], _: Target) -> Result<Vec<Option<Checkpoint>>> {
        Ok(vec![Some(Position::Offset(0).into()); splits.len()])
    }

    async fn read(&self, link: Link) -> Result<()> {
        link.serve(|feed| read_split(link.clone(), feed)).await
    }
}

#[tokio::test]
async fn a_run_with_a_held_split_commits_all_else_and_then_fails_with_that_error() {
    let (store, (sink, rows)) = (Store::in_memory().unwrap(), table(|_| Ok(())));
    let pipeline = Pipeline::new(&store, "s", Troubled, sink).stop_at_end(true);
    let handle = pipeline.handle();
    let error = pipeline.run(pending::<()>()).await.unwrap_err();
    assert_eq!((handle.records(), error.kind().exit_code()), (2, 2));
    assert!(handle.consumer().unwrap().is_held(&error), "{error:#}");
    assert_eq!(*rows.lock(), ["line"; 2]);
    assert_eq!(
        (position(&store, "sound"), history(&store)),
        (Some(2), vec![HistoryKind::PossibleGap; 2])
    );
}

fn reject_7001(rows: &[String]) -> Result<()> {
    match rows.iter().any(|row| row == "7001") {
        true => Err(Error::new(ErrorKind::Rejected, "it is unlucky")),
        false => Ok(()),
    }
}

#[tokio::test]
async fn a_rejected_record_is_found_with_all_before_it_committed_and_can_be_skipped() {
    let (store, (sink, rows)) = (Store::in_memory().unwrap(), table(reject_7001));
    let error = numbers(&store, sink).run(pending::<()>()).await.unwrap_err();
    assert_eq!(
        (error.position(), position(&store, "0")),
        (Some(&Position::Offset(7001)), Some(7001))
    );
    let skip = Remedy::reset("0", ResetTo::Position(Position::Offset(7002)));
    assert_eq!(error.remedies(), [skip, Remedy::SkipRejected]);

    let sink = Table { rows: rows.clone(), ..table(reject_7001).0 };
    assert_eq!(numbers(&store, sink).skip_rejected(true).run(pending::<()>()).await.unwrap(), 2998);
    assert!(
        rows.lock().iter().map(|row| row.parse::<u64>().unwrap()).eq((0..7001).chain(7002..10_000))
    );
    assert_eq!(history(&store), [HistoryKind::Skip]);
}

#[tokio::test]
async fn the_sink_gets_what_map_makes_and_a_record_that_it_rejects_is_named() {
    let (store, (sink, rows)) = (Store::in_memory().unwrap(), table(|_| Ok(())));
    let pipeline = numbers(&store, sink).map(|record| {
        let value = String::from_utf8_lossy(record.value().unwrap()).into_owned();
        reject_7001(std::slice::from_ref(&value)).map(|()| NewRecord::new(value + "!"))
    });
    let error = pipeline.run(pending::<()>()).await.unwrap_err();
    assert_eq!(error.position(), Some(&Position::Offset(7001)));
    assert!(*rows.lock() == Vec::from_iter((0..7001).map(|number| format!("{number}!"))));
}

#[tokio::test]
async fn a_sink_that_panics_ends_the_run_and_nothing_of_its_commit_is_acked() {
    let store = Store::in_memory().unwrap();
    let error =
        numbers(&store, table(|_| panic!("a bug")).0).run(pending::<()>()).await.unwrap_err();
    assert_eq!(
        (error.kind(), &*error.summary()),
        (ErrorKind::Panicked, "the sink panicked: a bug")
    );
    assert_eq!(position(&store, "0"), Some(0));
}

#[tokio::test]
async fn an_outage_ends_a_run_that_was_told_to_give_up() {
    let (store, away) =
        (Store::in_memory().unwrap(), table(|_| Err(Error::new(ErrorKind::Unreachable, "away"))));
    let pipeline = numbers(&store, away.0)
        .consumer(|consumer| consumer.give_up_after(std::time::Duration::from_millis(200)));
    assert_eq!(pipeline.run(pending::<()>()).await.unwrap_err().to_string(), "away");
}

#[tokio::test]
async fn a_sink_may_block_on_a_runtime_of_its_own() {
    let blocks = |_: &[String]| tokio::runtime::Runtime::new().unwrap().block_on(async { Ok(()) });
    let records = numbers(&Store::in_memory().unwrap(), table(blocks).0).run(pending::<()>()).await;
    assert_eq!(records.unwrap(), 10_000);
}

/// Notes the size of each commit. It asks for none by the clock, and is full at `room` records.
struct Patient {
    commits: Arc<Mutex<Vec<usize>>>,
    pending: usize,
    room: usize,
}

impl Sink for Patient {
    fn describe(&self) -> Description {
        let hour = std::time::Duration::from_secs(3600);
        Description::new(Guarantee::AtLeastOnce)
            .paced(|pace| (pace.idle, pace.longest) = (hour, hour))
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, _: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.pending += records.len();
        Ok(records.len())
    }

    fn is_full(&self) -> bool {
        self.pending >= self.room
    }

    fn prepare(&mut self, _: &Context, _: &Checkpoints) -> Result<Prepared> {
        self.commits.lock().push(std::mem::take(&mut self.pending));
        Ok(Prepared::done())
    }
}

#[tokio::test]
async fn a_commit_waits_until_the_sink_is_full_or_the_source_ends() {
    let (store, commits) = (Store::in_memory().unwrap(), Arc::<Mutex<Vec<usize>>>::default());
    let sink = Patient { commits: commits.clone(), pending: 0, room: 40 };
    let pipeline = Pipeline::new(&store, "s", Generator::new().splits(1).records(100), sink)
        .consumer(|consumer| consumer.max_batch_records(10))
        .stop_at_end(true);
    crate::puppet::soon(pipeline.run(pending::<()>())).await.unwrap();
    assert_eq!(*commits.lock(), [40, 40, 20]);
}

#[tokio::test]
async fn an_outage_shorter_than_the_limit_is_outlasted() {
    static IS_AWAY: Mutex<bool> = Mutex::new(true);
    let (sink, rows) = table(|_| match std::mem::take(&mut *IS_AWAY.lock()) {
        true => Err(Error::new(ErrorKind::Unreachable, "away")),
        false => Ok(()),
    });
    let pipeline = numbers(&Store::in_memory().unwrap(), sink)
        .consumer(|consumer| consumer.give_up_after(std::time::Duration::from_secs(3600)));
    pipeline.run(pending::<()>()).await.unwrap();
    assert_eq!(rows.lock().len(), 10_000);
}

/// Fails its first write, and every recovery after that.
struct Ruined {
    has_failed: bool,
    stop: Arc<tokio::sync::Notify>,
}

fn no_space() -> Error {
    Error::io("can't write", std::io::ErrorKind::StorageFull.into())
}

impl Sink for Ruined {
    fn describe(&self) -> Description {
        Description::new(Guarantee::AtLeastOnce)
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        if self.has_failed {
            self.stop.notify_one();
            return Err(no_space());
        }
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, _: &SplitId, _: Iter<'_>) -> Result<usize> {
        self.has_failed = true;
        Err(no_space())
    }

    fn prepare(&mut self, _: &Context, _: &Checkpoints) -> Result<Prepared> {
        Ok(Prepared::done())
    }
}

#[tokio::test]
async fn a_stop_while_the_sink_cannot_recover_ends_the_run_with_its_error() {
    let (store, stop) = (Store::in_memory().unwrap(), Arc::new(tokio::sync::Notify::new()));
    let sink = Ruined { has_failed: false, stop: stop.clone() };
    let pipeline = Pipeline::new(&store, "s", Generator::new().splits(1).records(10), sink);
    let error = crate::puppet::soon(pipeline.run(stop.notified())).await.unwrap_err();
    assert_eq!((error.kind(), position(&store, "0")), (ErrorKind::Io, Some(0)));
}
