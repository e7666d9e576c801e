//! Writing records.

use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use rdkafka::ClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer as _, ProducerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::Kafka;
use crate::DEADLINE;

const POLL: Duration = Duration::from_millis(2);

/// A record to write. It goes to partition 0 unless it says otherwise.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Message {
    partition: i32,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    timestamp_ms: Option<i64>,
    headers: Option<OwnedHeaders>,
}

impl Message {
    /// A record with this value.
    pub fn new(value: impl Into<Vec<u8>>) -> Self {
        Self { value: Some(value.into()), ..Self::default() }
    }

    /// A record with a key and a null value.
    pub fn tombstone(key: impl Into<Vec<u8>>) -> Self {
        Self::default().key(key)
    }

    /// Sets its partition.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition, ..self }
    }

    /// Sets its key.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets its time since the Unix epoch. The broker refuses one over an hour ahead.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    /// Adds a header, whose value may be null.
    pub fn header(self, key: &str, value: Option<&[u8]>) -> Self {
        let headers = self.headers.unwrap_or_default().insert(Header { key, value });
        Self { headers: Some(headers), ..self }
    }
}

/// Writes each record once and in order, to one topic. Make a new one after a re-creation.
pub struct Producer {
    inner: BaseProducer<FirstFailure>,
    topic: String,
}

impl Producer {
    #[track_caller]
    pub(super) fn new(kafka: &Kafka, topic: &str, settings: &[(&str, &str)]) -> Self {
        let timeout_ms = DEADLINE.as_millis().to_string();
        let mut config = kafka.client_config();
        // Idempotence costs half a second at start, and only a change of leader calls for it.
        if kafka.replicas > 1 {
            config.set("enable.idempotence", "true");
        }
        config.set("max.in.flight", "1");
        config.set("message.timeout.ms", &timeout_ms).set("transaction.timeout.ms", &timeout_ms);
        for &(name, value) in settings {
            config.set(name, value);
        }
        let inner: BaseProducer<_> =
            config.create_with_context(FirstFailure::default()).expect("make a producer");
        if config.get("transactional.id").is_some() {
            inner.init_transactions(DEADLINE).expect("set up transactions");
        }
        Self { inner, topic: topic.to_owned() }
    }

    /// Writes the records, and waits until the brokers have them all.
    #[track_caller]
    pub fn produce(&self, messages: impl IntoIterator<Item = Message>) {
        for message in messages {
            self.enqueue(message);
        }
        // `message.timeout.ms` bounds this. rdkafka's `flush` would take 100 ms at the least.
        while self.inner.in_flight_count() > 0 {
            self.inner.poll(POLL);
        }
        self.assert_no_failure();
    }

    /// Opens a transaction.
    #[track_caller]
    pub fn begin(&self) {
        self.inner.begin_transaction().expect("begin a transaction");
    }

    /// Adds `group`'s offset for the topic's first partition to the transaction.
    #[track_caller]
    pub fn send_offset(&self, kafka: &Kafka, group: &str, offset: i64) {
        let member: BaseConsumer =
            kafka.client_config().set("group.id", group).create().expect("make a consumer");
        let group = member.group_metadata().expect("the consumer has a group");
        let mut offsets = TopicPartitionList::new();
        offsets.add_partition_offset(&self.topic, 0, Offset::Offset(offset)).expect("an offset");
        self.inner.send_offsets_to_transaction(&offsets, &group, DEADLINE).expect("send an offset");
    }

    /// Commits the transaction. Its marker takes an offset, and may land just after this returns.
    #[track_caller]
    pub fn commit(&self) {
        self.inner.commit_transaction(DEADLINE).expect("commit the transaction");
    }

    /// Aborts the transaction. Its records stay in the log, with a marker as for a commit.
    #[track_caller]
    pub fn abort(&self) {
        self.inner.abort_transaction(DEADLINE).expect("abort the transaction");
    }

    #[track_caller]
    fn enqueue(&self, message: Message) {
        let mut record = BaseRecord::<[u8], [u8]>::to(&self.topic).partition(message.partition);
        record.key = message.key.as_deref();
        record.payload = message.value.as_deref();
        record.timestamp = message.timestamp_ms;
        record.headers = message.headers;
        while let Err((error, refused)) = self.inner.send(record) {
            let full = error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull);
            assert!(full, "produce to {}: {error}", self.topic);
            self.inner.poll(POLL);
            self.assert_no_failure();
            record = refused;
        }
    }

    #[track_caller]
    fn assert_no_failure(&self) {
        if let Some(error) = self.inner.context().0.get() {
            panic!("produce to {}: {error}", self.topic);
        }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("topic", &self.topic).finish_non_exhaustive()
    }
}

#[derive(Default)]
struct FirstFailure(OnceLock<KafkaError>);

impl ClientContext for FirstFailure {}

impl ProducerContext for FirstFailure {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            self.0.get_or_init(|| error.clone());
        }
    }
}
