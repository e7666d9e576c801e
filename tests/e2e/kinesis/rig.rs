//! A stream to write to and reshard, and a store to read it into.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD as BASE64;
use leftoff::sources::Kinesis;
use leftoff::{Consumer, ConsumerBuilder, HistoryKind, Result, SourceStore, Store};
use leftoff_tests::kinesis::Emulator;
use leftoff_tests::{DEADLINE, unique_name, wait_until};
use md5::{Digest, Md5};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::wire::call;

pub const HOUR: Duration = Duration::from_secs(3600);
const KEYS: usize = 16;

pub fn shard(number: usize) -> String {
    format!("shardId-{number:012}")
}

pub struct Stream {
    pub endpoint: String,
    pub name: String,
    written: usize,
}

impl Stream {
    pub fn new(shards: usize) -> Self {
        Self::at(Emulator::KinesisLocal.shared_endpoint(), shards)
    }

    pub fn at(endpoint: String, shards: usize) -> Self {
        let stream = Self { endpoint, name: unique_name("stream"), written: 0 };
        stream.change("CreateStream", json!({"ShardCount": shards}));
        stream
    }

    fn try_call(&self, action: &str, mut body: Value) -> Value {
        body["StreamName"] = json!(self.name);
        call(&self.endpoint, action, &body)
    }

    fn call(&self, action: &str, body: Value) -> Value {
        let answer = self.try_call(action, body);
        assert!(answer["__type"].is_null(), "{action}: {answer}");
        answer
    }

    fn status(&self) -> Value {
        let answer = self.try_call("DescribeStreamSummary", json!({}));
        answer["StreamDescriptionSummary"]["StreamStatus"].clone()
    }

    pub fn change(&self, action: &str, body: Value) {
        self.call(action, body);
        wait_until("the stream is active", || self.status() == "ACTIVE");
    }

    pub fn create_again(&self, shards: usize) {
        self.call("DeleteStream", json!({}));
        wait_until("the stream is gone", || self.status().is_null());
        self.change("CreateStream", json!({"ShardCount": shards}));
    }

    /// The open shards' ids and hash ranges, from left to right.
    pub fn open_shards(&self) -> Vec<(String, u128, u128)> {
        let listing = self.call("ListShards", json!({"MaxResults": 1000}));
        let shards = listing["Shards"].as_array().unwrap().iter();
        let open = shards.filter(|s| s["SequenceNumberRange"]["EndingSequenceNumber"].is_null());
        let mut open = Vec::from_iter(open.map(|shard| {
            let hash = |end: &str| shard["HashKeyRange"][end].as_str().unwrap().parse().unwrap();
            let id = shard["ShardId"].as_str().unwrap().to_owned();
            (id, hash("StartingHashKey"), hash("EndingHashKey"))
        }));
        open.sort_by_key(|(_, start, _)| *start);
        open
    }

    /// Halves the open shard at `index` from the left.
    pub fn split(&self, index: usize) {
        let (id, start, end) = &self.open_shards()[index];
        let middle = start.midpoint(*end).to_string();
        self.change("SplitShard", json!({"ShardToSplit": id, "NewStartingHashKey": middle}));
    }

    /// Merges the open shard at `index` from the left with the next.
    pub fn merge(&self, index: usize) {
        let open = self.open_shards();
        let (left, right) = (&open[index].0, &open[index + 1].0);
        self.change("MergeShards", json!({"ShardToMerge": left, "AdjacentShardToMerge": right}));
    }

    /// The next values, each `KEY/NUMBER` with a number that only grows.
    pub fn values(&mut self, count: usize) -> Vec<String> {
        self.written += count;
        (self.written - count..self.written).map(|n| format!("k{}/{n}", n % KEYS)).collect()
    }

    /// Writes records over all keys, and returns their values.
    pub fn put(&mut self, count: usize) -> Vec<String> {
        let values = self.values(count);
        for values in values.chunks(500) {
            let record = |v: &String| json!({"PartitionKey": key(v), "Data": BASE64.encode(v)});
            let records = Vec::from_iter(values.iter().map(record));
            assert_eq!(
                self.call("PutRecords", json!({"Records": records}))["FailedRecordCount"],
                0
            );
        }
        values
    }

    /// Writes up to 127 records as one KPL aggregate. Returns its sequence number and their values.
    pub fn put_aggregate(&mut self, count: usize) -> (String, Vec<String>) {
        let values = self.values(count);
        (self.aggregate("outer", 0, &values), values)
    }

    /// Writes these as one aggregate to the shard that owns `hash`. Returns its sequence number.
    pub fn aggregate(&self, outer_key: &str, hash: u128, values: &[String]) -> String {
        let field = |tag: u8, bytes: &[u8]| [&[tag, bytes.len() as u8], bytes].concat();
        let mut message =
            Vec::from_iter(values.iter().flat_map(|v| field(0x0a, key(v).as_bytes())));
        for (index, value) in (0..).zip(values) {
            message
                .extend(field(0x1a, &[vec![0x08, index], field(0x1a, value.as_bytes())].concat()));
        }
        let data = [&[0xf3, 0x89, 0x9a, 0xc2], &message[..], &Md5::digest(&message)[..]].concat();
        let record = json!({
            "PartitionKey": outer_key, "ExplicitHashKey": hash.to_string(), "Data": BASE64.encode(data)
        });
        self.call("PutRecord", record)["SequenceNumber"].as_str().unwrap().into()
    }

    pub fn source(&self) -> Kinesis {
        self.source_at(&self.endpoint)
    }

    pub fn source_at(&self, endpoint: &str) -> Kinesis {
        let disabled = std::env::var("AWS_EC2_METADATA_DISABLED");
        assert_eq!(disabled.as_deref(), Ok("true"), "run the tests with tests/run kinesis");
        Kinesis::new(&self.name)
            .endpoint(endpoint)
            .region("us-east-1")
            .credentials("leftoff-test", "aws-test-secret")
            .poll_interval(Duration::ZERO)
    }
}

pub fn hash(value: &str) -> u128 {
    u128::from_be_bytes(Md5::digest(key(value)).into())
}

fn key(value: &str) -> &str {
    value.split_once('/').unwrap().0
}

/// Every written value was read once, and in order for each key.
#[track_caller]
pub fn assert_once_in_order(read: &[String], written: &[String]) {
    fn by_key(values: &[String]) -> BTreeMap<&str, Vec<&str>> {
        let mut keys = BTreeMap::<_, Vec<_>>::new();
        values.iter().for_each(|value| keys.entry(key(value)).or_default().push(value.as_str()));
        keys
    }
    assert_eq!(by_key(read), by_key(written));
}

pub struct Job {
    pub store: Store,
    _dir: TempDir,
}

impl Job {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        Self { store: Store::open_or_create(&dir).unwrap(), _dir: dir }
    }

    pub fn splits(&self) -> SourceStore {
        self.store.source("job").unwrap()
    }

    pub fn following(&self, source: Kinesis) -> ConsumerBuilder {
        Consumer::builder(&self.store, "job", source)
    }

    pub fn bounded(&self, source: Kinesis) -> ConsumerBuilder {
        self.following(source).stop_at_end(true)
    }

    pub async fn read_all(&self, stream: &Stream) -> Result<Vec<String>> {
        run(self.bounded(stream.source()), usize::MAX).await
    }

    /// The splits that the history has a gap for, by name.
    pub fn gaps(&self) -> Vec<String> {
        let snapshot = self.store.snapshot().unwrap();
        let history = Vec::from_iter(snapshot.history().map(Result::unwrap));
        let gaps = history.iter().filter(|entry| entry.kind() == HistoryKind::Gap);
        let changes = gaps.flat_map(|entry| snapshot.changes(entry).next()).map(Result::unwrap);
        let mut splits = Vec::from_iter(changes.map(|change| change.split().to_string()));
        splits.sort();
        splits
    }
}

/// Acks up to `count` records, and nacks the rest of the last batch.
pub async fn take(consumer: &mut Consumer, count: usize) -> Result<Vec<String>> {
    let mut values = Vec::new();
    while values.len() < count {
        let next = tokio::time::timeout(DEADLINE, consumer.next()).await;
        let Some(mut batch) = next.expect("a batch, or the end")? else { break };
        let rest = batch.split_off(count - values.len());
        for record in &batch {
            let value = String::from_utf8(record.value().unwrap().into()).unwrap();
            assert_eq!(record.key(), Some(key(&value).as_bytes()));
            values.push(value);
        }
        batch.ack();
        rest.nack();
    }
    Ok(values)
}

/// One whole run that acks up to `count` records.
pub async fn run(builder: ConsumerBuilder, count: usize) -> Result<Vec<String>> {
    let mut consumer = builder.start().await?;
    let values = take(&mut consumer, count).await?;
    consumer.close().await.map(|()| values)
}
