//! Lineage through the SDK, on the source of the `tablets` example.

#[path = "../../examples/tablets/database.rs"]
mod database;
#[path = "../../examples/tablets/source.rs"]
mod source;

use std::collections::BTreeMap;
use std::time::Duration;

use leftoff::conformance::{self, Fixture};
use leftoff::{
    Change, Consumer, ConsumerBuilder, Event, Phase, Result, SourceStore, Status, Store,
};
use tempfile::TempDir;
use tokio::sync::watch;

use self::database::Database;
use self::source::Tablets;
use crate::puppet::{soon, until};

type Shared = watch::Sender<Database>;

struct Rows(Shared);

impl Fixture for Rows {
    type Source = Tablets;

    fn source(&self) -> Tablets {
        Tablets(self.0.subscribe())
    }

    /// New keys only, since a snapshot holds just the last value of each. Each append splits the
    /// last tablet in the middle of its records.
    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let first = self.0.borrow().log.len() as u32;
        let keys = first..first + count as u32;
        self.0.send_modify(|db| {
            let open = |t: &database::Tablet| t.split_at.is_none() && t.keys.end == u32::MAX;
            let (parent, tablet) = db.tablets.iter().find(|(_, tablet)| open(tablet)).unwrap();
            let (parent, low) = (parent.clone(), tablet.keys.start);
            for key in keys.clone() {
                if key == first.midpoint(keys.end) {
                    let (left, right) = (format!("{parent}l"), format!("{parent}r"));
                    db.split(&parent, &[(&left, low..key), (&right, key..u32::MAX)]);
                    db.term += 1;
                }
                db.write(key, key.to_string());
            }
        });
        Ok(keys.map(|key| key.to_string().into_bytes()).collect())
    }

    async fn replace(&mut self) -> Result<bool> {
        self.0.send_replace(Database::new("another"));
        Ok(true)
    }
}

#[tokio::test]
async fn tablets_pass_the_conformance_suite() {
    let dir = TempDir::new().unwrap();
    let fixture = async || Rows(Shared::new(Database::new("db")));
    assert_eq!(
        conformance::run(&dir, fixture).await,
        ["expiry_fails_and_auto_reset_records_a_gap"]
    );
}

struct Job {
    db: Shared,
    store: Store,
    dir: TempDir,
}

/// What one run saw.
#[derive(Debug, Default)]
struct Seen {
    starts: BTreeMap<String, String>,
    /// Each key's values, in the order of delivery.
    values: BTreeMap<u32, Vec<String>>,
    snapshot_rows: usize,
}

impl Job {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open_or_create(&dir).unwrap();
        Self { db: Shared::new(Database::new("db")), store, dir }
    }

    /// T has finished its snapshot, and streams at 3.1200.
    async fn streaming() -> Self {
        let job = Self::new();
        job.write(0..1000);
        assert_eq!(job.read(usize::MAX).await.snapshot_rows, 1000);
        job.db.send_modify(|db| db.term = 3);
        job.write(400..600);
        job.read(usize::MAX).await;
        assert_eq!(job.checkpoint("T"), "at:3.1200");
        job
    }

    fn reopen(self) -> Self {
        self.store.close().unwrap();
        Self { store: Store::open(&self.dir).unwrap(), ..self }
    }

    fn write(&self, keys: impl IntoIterator<Item = u32>) {
        let write = |db: &mut Database, key| db.write(key, db.log.len().to_string());
        self.db.send_modify(|db| keys.into_iter().for_each(|key| write(db, key)));
    }

    fn written_from(&self, index: usize) -> BTreeMap<u32, Vec<String>> {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for change in &self.db.borrow().log[index..] {
            values.entry(change.key).or_default().push(change.value.clone());
        }
        values
    }

    fn split(&self) {
        self.db.send_modify(|db| db.split("T", &[("t1", 0..500), ("t2", 500..u32::MAX)]));
    }

    fn gc(&self) {
        self.store.change(Change::gc(Duration::ZERO)).unwrap();
    }

    fn splits(&self) -> SourceStore {
        self.store.source("job").unwrap()
    }

    fn status(&self, split: &str) -> Option<Status> {
        self.splits().find(split).unwrap().map(|split| split.status())
    }

    fn checkpoint(&self, split: &str) -> String {
        self.splits().find(split).unwrap().unwrap().checkpoint().unwrap().to_string()
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.store, "job", Tablets(self.db.subscribe()))
    }

    /// One bounded run that acks up to `count` records.
    async fn read(&self, mut count: usize) -> Seen {
        let mut consumer = self.consumer().stop_at_end(true).start().await.unwrap();
        let mut seen = Seen::default();
        while count > 0 {
            match soon(consumer.next_event()).await.unwrap() {
                Some(Event::Assigned { split, next, .. }) => {
                    assert_eq!(seen.starts.insert(split.to_string(), next.to_string()), None);
                }
                Some(Event::Batch(mut batch)) => {
                    let rest = batch.split_off(count);
                    count -= batch.len();
                    for record in &batch {
                        let key = u32::from_be_bytes(record.key().unwrap().try_into().unwrap());
                        let value = String::from_utf8(record.value().unwrap().into()).unwrap();
                        seen.values.entry(key).or_default().push(value);
                        seen.snapshot_rows +=
                            usize::from(batch.checkpoint().phase() == Phase::Snapshot);
                    }
                    batch.ack();
                    rest.nack();
                }
                Some(_) => {}
                None => break,
            }
        }
        consumer.close().await.unwrap();
        seen
    }

    /// The children start at 3.1200, streaming, and give what was written since, once.
    async fn assert_children_resume(&self, case: &str) {
        let seen = self.read(usize::MAX).await;
        let start = |child| seen.starts.get(child).map(String::as_str);
        assert_eq!([start("t1"), start("t2")], [Some("at:3.1200"); 2], "{case}");
        assert_eq!((seen.snapshot_rows, seen.values), (0, self.written_from(1200)), "{case}");
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Split,
    Delete,
    Gc,
    Restart,
}

fn every_order() -> Vec<[Step; 4]> {
    let steps = [Step::Split, Step::Delete, Step::Gc, Step::Restart];
    let choices = (0..256).map(|n: usize| [0, 2, 4, 6].map(|shift| steps[n >> shift & 3]));
    let orders = Vec::from_iter(choices.filter(|order| steps.iter().all(|s| order.contains(s))));
    assert_eq!(orders.len(), 24);
    orders
}

/// The cleanup deletes T's checkpoint, or T itself as soon as it has split, or both. No consumer
/// acks a record until the end, so every child must then start where T was.
async fn children_resume_in_every_order(is_running: bool) {
    for (in_store, in_database) in [(true, false), (false, true), (true, true)] {
        for order in every_order() {
            let (mut job, mut consumer) = (Job::streaming().await, None);
            if is_running {
                consumer = Some(job.consumer().start().await.unwrap());
            }
            for (done, step) in order.iter().enumerate() {
                let is_deleted = order[..=done].contains(&Step::Delete);
                match step {
                    Step::Split => {
                        job.split();
                        job.write([1, 999, 1, 999]);
                    }
                    Step::Delete if in_store => job.splits().delete("T").unwrap(),
                    Step::Delete => {}
                    Step::Gc => job.gc(),
                    Step::Restart => {
                        drop(consumer.take());
                        job = job.reopen();
                        consumer = Some(job.consumer().start().await.unwrap());
                        consumer.take_if(|_| !is_running);
                    }
                }
                if is_deleted && in_database {
                    job.db.send_modify(Database::clean_up);
                }
                if *step == Step::Split && is_running && !(is_deleted && in_store) {
                    until(|| job.status("t1") == Some(Status::Active)).await;
                }
            }
            drop(consumer);
            job.assert_children_resume(&format!("{order:?}, {in_store}, {in_database}")).await;
        }
    }
}

#[tokio::test]
async fn children_resume_where_a_deleted_parent_was_in_every_order_while_the_reader_is_down() {
    children_resume_in_every_order(false).await;
}

#[tokio::test]
async fn children_resume_where_a_deleted_parent_was_in_every_order_while_the_reader_runs() {
    children_resume_in_every_order(true).await;
}

#[tokio::test]
async fn gc_between_a_parents_deletion_and_the_news_of_its_split_leaves_the_inheritance() {
    let job = Job::streaming().await;
    let mut consumer = job.consumer().start().await.unwrap();
    assert!(matches!(soon(consumer.next_event()).await, Ok(Some(Event::Assigned { .. }))));
    job.splits().delete("T").unwrap();
    consumer.close().await.unwrap();
    // Neither a listing nor `gc` may take the childless tombstone for garbage.
    for _ in 0..2 {
        job.gc();
        assert!(job.read(usize::MAX).await.values.is_empty());
    }
    job.split();
    job.db.send_modify(Database::clean_up);
    job.write([1, 999]);
    job.gc();
    job.assert_children_resume("").await;

    job.gc();
    assert_eq!(job.status("T"), None);
    let job = job.reopen();
    job.write([2, 998]);
    assert_eq!(job.read(usize::MAX).await.values, job.written_from(1202));
}

#[tokio::test]
async fn a_finished_parent_that_is_cleaned_up_while_the_source_lists_it_is_not_read_again() {
    let job = Job::streaming().await;
    job.split();
    job.read(usize::MAX).await;
    assert_eq!(job.status("T"), Some(Status::Finished));
    job.splits().delete("T").unwrap();
    for index in [1200, 1202] {
        job.gc();
        job.write([1, 999]);
        let seen = job.read(usize::MAX).await;
        assert_eq!(Vec::from_iter(seen.starts.keys()), ["t1", "t2"]);
        assert_eq!(seen.values, job.written_from(index));
    }
}

#[tokio::test]
async fn children_go_on_with_a_snapshot_that_their_parent_left_half_done() {
    let job = Job::new();
    job.write(0..1000);
    let mut values = job.read(300).await.values;
    job.split();
    job.db.send_modify(Database::clean_up);
    job.write([1, 999]);
    let rest = job.read(usize::MAX).await;
    rest.values.into_iter().for_each(|(key, more)| values.entry(key).or_default().extend(more));
    assert_eq!((rest.snapshot_rows, values), (700, job.written_from(0)));
}

#[tokio::test]
async fn a_chain_of_10_000_generations_is_read_in_order() {
    let job = Job::new();
    job.read(usize::MAX).await;
    let mut parent = "T".to_owned();
    for generation in 0..10_000 {
        let child = format!("g{generation}");
        job.db.send_modify(|db| db.split(&parent, &[(&child, 0..u32::MAX)]));
        job.write([generation % 3]);
        parent = child;
    }
    assert_eq!(job.read(usize::MAX).await.values, job.written_from(0));
    assert_eq!(job.checkpoint(&parent), "at:1.10000");

    job.db.send_modify(Database::clean_up);
    job.write([0]);
    assert_eq!(job.read(usize::MAX).await.values, job.written_from(10_000));
    job.read(usize::MAX).await;
    job.gc();
    assert_eq!(job.splits().splits().unwrap().len(), 1);
}

#[tokio::test]
async fn a_parent_with_10_000_children_is_read_in_order_per_key() {
    let job = Job::new();
    job.read(usize::MAX).await;
    job.write(0..10_000);
    let names = Vec::from_iter((0..10_000).map(|key| format!("c{key}")));
    let children = Vec::from_iter((0..).zip(&names).map(|(key, name)| (&**name, key..key + 1)));
    job.db.send_modify(|db| db.split("T", &children));
    job.write((0..10_000).step_by(10));
    let seen = job.read(usize::MAX).await;
    assert_eq!(seen.starts.values().filter(|start| *start == "at:1.10000").count(), 10_000);
    assert_eq!(seen.values, job.written_from(0));
}
