//! A store, and ways to read Kafka into a map of values.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use leftoff::{Batch, Consumer, ConsumerBuilder, Error, Event, Result, Store, sources};
use leftoff_tests::kafka::{Kafka, Message, Topic};
use leftoff_tests::{DEADLINE, Tool, wait_for};
use rdkafka::TopicPartitionList;
use rdkafka::consumer::{BaseConsumer, Consumer as _};
use tempfile::TempDir;

pub const NAME: &str = "orders";

/// The values read from each split, in order. The tests' values are numbers.
pub type Seen = BTreeMap<String, Vec<u64>>;

pub struct Rig {
    pub store: Store,
    pub source: sources::Kafka,
    _dir: TempDir,
}

/// A source for a topic of the shared broker.
pub fn source(topic: &Topic) -> sources::Kafka {
    sources::Kafka::new(Kafka::shared().bootstrap()).topic(topic.name())
}

pub fn split(topic: &Topic, partition: i32) -> String {
    format!("{}:{partition}", topic.name())
}

/// What reading these values from these partitions gives.
pub fn values(topic: &Topic, of: impl IntoIterator<Item = (i32, Range<u64>)>) -> Seen {
    of.into_iter().map(|(partition, range)| (split(topic, partition), range.collect())).collect()
}

impl Rig {
    pub fn new(source: sources::Kafka) -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: Store::open_or_create(&dir).unwrap(), source, _dir: dir }
    }

    pub fn following(&self) -> ConsumerBuilder {
        let builder = Consumer::builder(&self.store, NAME, self.source.clone());
        builder.commit_interval(Duration::from_millis(50))
    }

    pub fn bounded(&self) -> ConsumerBuilder {
        self.following().stop_at_end(true)
    }

    /// One whole bounded run.
    pub async fn read(&self) -> Result<Seen> {
        run(self.bounded()).await
    }

    /// A split's stored offset.
    pub fn next(&self, topic: &Topic, partition: i32) -> Option<u64> {
        let found = self.store.source(NAME).unwrap().find(split(topic, partition)).unwrap();
        found?.position()?.offset()
    }
}

/// Starts a bounded consumer, acks all that it gives, and closes it.
pub async fn run(builder: ConsumerBuilder) -> Result<Seen> {
    let (mut consumer, mut seen) = (builder.start().await?, Seen::new());
    let read = drain(&mut consumer, &mut seen).await;
    consumer.close().await?;
    read.map(|()| seen)
}

pub async fn event(consumer: &mut Consumer) -> Result<Option<Event>> {
    tokio::time::timeout(DEADLINE, consumer.next_event()).await.expect("an event in time")
}

pub async fn batch(consumer: &mut Consumer) -> Batch {
    let next = tokio::time::timeout(DEADLINE, consumer.next()).await.expect("a batch in time");
    next.unwrap().expect("a batch before the end")
}

pub fn note(seen: &mut Seen, batch: &Batch) {
    let number = |value: &[u8]| str::from_utf8(value).unwrap().trim().parse::<u64>().unwrap();
    let numbers = batch.iter().map(|record| number(record.value().unwrap()));
    seen.entry(batch.split().to_string()).or_default().extend(numbers);
}

/// Acks every batch until the run ends or fails.
pub async fn drain(consumer: &mut Consumer, seen: &mut Seen) -> Result<()> {
    while let Some(event) = event(consumer).await? {
        if let Event::Batch(batch) = event {
            note(seen, &batch);
            batch.ack();
        }
    }
    Ok(())
}

/// The error that a following consumer stops with, having delivered nothing more.
pub async fn failure(consumer: &mut Consumer) -> Error {
    let mut seen = Seen::new();
    let error = drain(consumer, &mut seen).await.unwrap_err();
    assert_eq!(seen, Seen::new(), "records came before: {error}");
    error
}

/// Acks batches until `count` records have come.
pub async fn take(consumer: &mut Consumer, count: usize) -> Seen {
    let mut seen = Seen::new();
    while seen.values().map(Vec::len).sum::<usize>() < count {
        let batch = batch(consumer).await;
        note(&mut seen, &batch);
        batch.ack();
    }
    seen
}

/// Appends these values to each of the first `partitions`.
pub fn fill(topic: &Topic, partitions: i32, numbers: Range<u64>) {
    let to_each = |n: u64| (0..partitions).map(move |p| Message::new(n.to_string()).partition(p));
    topic.producer(&[]).produce(numbers.flat_map(to_each));
}

/// What a group has committed for each of the first `partitions`, by a client of the test's own.
pub fn committed(group: &str, topic: &Topic, partitions: i32) -> Vec<Option<u64>> {
    let client: BaseConsumer =
        Kafka::shared().client_config().set("group.id", group).create().unwrap();
    let mut list = TopicPartitionList::new();
    list.add_partition_range(topic.name(), 0, partitions - 1);
    let found =
        wait_for("the group answers", || client.committed_offsets(list.clone(), DEADLINE).ok());
    found.elements().iter().map(|row| row.offset().to_raw()?.try_into().ok()).collect()
}

/// The words of `leftoff ingest`, to the file `out`.
pub fn ingest(url: &str, more: &[&str]) -> Vec<String> {
    let words = ["ingest", url, "--name", NAME, "--out", "out"];
    words.iter().chain(more).map(|word| word.to_string()).collect()
}

/// The values in the whole lines of `ingest`'s output so far.
pub fn ingested(tool: &Tool) -> Seen {
    let (text, mut seen) =
        (std::fs::read_to_string(tool.path("out")).unwrap_or_default(), Seen::new());
    for line in text.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
        let record: serde_json::Value = serde_json::from_str(line).unwrap();
        let field = |name| record[name].as_str().unwrap();
        seen.entry(field("split").into()).or_default().push(field("value").parse().unwrap());
    }
    seen
}

/// A process whose output is a pipe. It is killed on drop.
pub struct Child(pub std::process::Child);

impl Child {
    pub fn signal(&self, signal: leftoff_tests::Signal) {
        rustix::process::kill_process(rustix::process::Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
