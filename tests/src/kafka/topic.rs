//! Creating, changing and deleting topics.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewPartitions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::{Offset, TopicPartitionList};

use super::{Kafka, Message, Producer};
use crate::{DEADLINE, unique_name, wait_for, wait_until};

type Admin = AdminClient<DefaultClientContext>;

/// How long one try of a question that is asked again may take.
const ATTEMPT: Duration = Duration::from_secs(5);

/// A topic. Every change has taken effect by the time its call returns.
#[derive(Clone, Debug)]
pub struct Topic {
    kafka: Kafka,
    name: String,
}

impl Topic {
    #[track_caller]
    pub(super) fn create(
        kafka: &Kafka,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Self {
        let admin = kafka.admin();
        let mut request = NewTopic::new(name, partitions, TopicReplication::Fixed(kafka.replicas));
        request.config = settings.to_vec();
        let results = block_on(admin.create_topics([&request], &options()));
        results.expect("ask for a topic").remove(0).expect("create the topic");
        let topic = Self { kafka: kafka.clone(), name: name.to_owned() };
        topic.wait_until_ready(&admin, partitions);
        topic
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Its source URL.
    pub fn url(&self) -> String {
        self.kafka.url(&[&self.name])
    }

    /// Deletes it.
    #[track_caller]
    pub fn delete(&self) {
        let admin = self.kafka.admin();
        let results = block_on(admin.delete_topics(&[&self.name], &options()));
        results.expect("ask for a deletion").remove(0).expect("delete the topic");
        wait_until("the topic is gone", || partitions(&admin, &self.name).is_none());
    }

    /// Replaces it with an empty topic of the same name, default settings and a new id.
    #[track_caller]
    pub fn recreate(&self, partitions: i32) {
        self.delete();
        Self::create(&self.kafka, &self.name, partitions, &[]);
    }

    /// Adds partitions until there are `total`.
    #[track_caller]
    pub fn grow_to(&self, total: i32) {
        let admin = self.kafka.admin();
        let request = NewPartitions::new(&self.name, total.try_into().expect("a positive total"));
        let results = block_on(admin.create_partitions([&request], &options()));
        results.expect("ask for partitions").remove(0).expect("add the partitions");
        self.wait_until_ready(&admin, total);
    }

    /// Expires a partition's records below `start`, with DeleteRecords.
    #[track_caller]
    pub fn delete_records(&self, partition: i32, start: i64) {
        let mut request = TopicPartitionList::new();
        request.add_partition_offset(&self.name, partition, Offset::Offset(start)).expect("offset");
        let admin = self.kafka.admin();
        let results = block_on(admin.delete_records(&request, &options())).expect("ask to delete");
        results.elements()[0].error().expect("delete the records");
    }

    /// A partition's first offset and its high watermark.
    #[track_caller]
    pub fn watermarks(&self, partition: i32) -> (i64, i64) {
        self.watermarks_by(&self.kafka.admin(), partition)
    }

    /// The broker that leads a partition, if any does.
    #[track_caller]
    pub fn leader(&self, partition: i32) -> Option<i32> {
        Some(self.partition(partition).leader).filter(|&leader| leader >= 0)
    }

    /// The brokers whose replica of a partition is in sync.
    #[track_caller]
    pub fn in_sync(&self, partition: i32) -> Vec<i32> {
        self.partition(partition).in_sync
    }

    /// Appends these values to a partition. For many calls, keep one [`Topic::producer`].
    #[track_caller]
    pub fn produce(&self, partition: i32, values: impl IntoIterator<Item: ToString>) {
        let message = |value: String| Message::new(value).partition(partition);
        self.producer(&[]).produce(values.into_iter().map(|value| message(value.to_string())));
    }

    /// A producer with librdkafka settings such as `compression.type`.
    ///
    /// librdkafka leaves a batch uncompressed unless compression makes it smaller.
    #[track_caller]
    pub fn producer(&self, settings: &[(&str, &str)]) -> Producer {
        Producer::new(&self.kafka, &self.name, settings)
    }

    /// A producer that writes between [`Producer::begin`] and a commit or an abort.
    #[track_caller]
    pub fn transactional_producer(&self) -> Producer {
        self.producer(&[("transactional.id", &unique_name("transaction"))])
    }

    #[track_caller]
    fn partition(&self, id: i32) -> Partition {
        let all = partitions(&self.kafka.admin(), &self.name).expect("the topic exists");
        all.into_iter().find(|partition| partition.id == id).expect("the partition exists")
    }

    #[track_caller]
    fn watermarks_by(&self, admin: &Admin, partition: i32) -> (i64, i64) {
        wait_for("the partition's leader answers", || {
            admin.inner().fetch_watermarks(&self.name, partition, ATTEMPT).ok()
        })
    }

    /// A broker lists a partition a moment before it serves it.
    #[track_caller]
    fn wait_until_ready(&self, admin: &Admin, count: i32) {
        wait_until("every partition has a leader", || {
            let all = partitions(admin, &self.name).unwrap_or_default();
            (0..count).all(|id| all.iter().any(|found| found.id == id && found.leader >= 0))
        });
        for partition in 0..count {
            self.watermarks_by(admin, partition);
        }
    }
}

pub(super) struct Partition {
    id: i32,
    leader: i32,
    in_sync: Vec<i32>,
}

/// A topic's partitions, or `None` if there is no such topic.
#[track_caller]
pub(super) fn partitions(admin: &Admin, name: &str) -> Option<Vec<Partition>> {
    let all = wait_for("a broker answers", || admin.inner().fetch_metadata(None, ATTEMPT).ok());
    let found = all.topics().iter().find(|topic| topic.name() == name)?.partitions().iter();
    Some(
        found
            .map(|p| Partition { id: p.id(), leader: p.leader(), in_sync: p.isr().into() })
            .collect(),
    )
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(DEADLINE)).operation_timeout(Some(DEADLINE / 2))
}

/// The admin client's own thread completes its futures, so they need no runtime, and this can be
/// called inside one, which tokio's `block_on` can't.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = std::pin::pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(value) => return value,
            Poll::Pending => thread::park(),
        }
    }
}
