//! Topics on the test broker, and ways to read them.

use std::io::{Read, Write};
use std::net::TcpStream;

use leftoff::sources::Pulsar;
use leftoff::{Consumer, ConsumerBuilder, Result, Store};
use leftoff_tests::{take, unique_name, wait_until};
use pulsar::Payload;
use serde_json::Value;
use tempfile::TempDir;

use super::producer::{batch, lone, produce};

/// `managedLedgerMaxEntriesPerLedger` in `standalone.conf`.
pub const LEDGER: usize = 20;

pub fn setting(suffix: &str) -> String {
    leftoff_tests::server::setting("pulsar", &format!("LEFTOFF_TEST_PULSAR{suffix}"))
}

/// Calls the admin API, and returns its JSON, if any.
#[track_caller]
pub fn admin(method: &str, path: &str, body: &str) -> Value {
    let (web, mut answer) = (setting("_WEB"), String::new());
    let mut socket = TcpStream::connect(&web).unwrap();
    let request = format!(
        "{method} /admin/v2/{path} HTTP/1.0\r\nHost: {web}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    assert!(answer[8..].starts_with(" 2"), "{method} {path}: {answer}");
    serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap_or_default()
}

/// The topic `orders`, in a namespace of its own.
pub struct Topic {
    pub namespace: String,
    /// 0 for a plain topic.
    partitions: usize,
    written: usize,
}

impl Topic {
    pub fn new(partitions: usize) -> Self {
        let namespace = format!("public/{}", unique_name("pulsar"));
        admin("PUT", &format!("namespaces/{namespace}"), "{}");
        let mut topic = Self { namespace, partitions, written: 0 };
        topic.create(partitions);
        topic
    }

    fn create(&mut self, partitions: usize) {
        self.partitions = partitions;
        match partitions {
            0 => self.admin("PUT", "orders", "{}"),
            _ => self.admin("PUT", "orders/partitions", &partitions.to_string()),
        };
    }

    pub fn create_again(&mut self, partitions: usize) {
        let path = if self.partitions == 0 { "orders" } else { "orders/partitions" };
        self.admin("DELETE", &format!("{path}?force=true"), "");
        self.create(partitions);
    }

    pub fn grow_to(&mut self, partitions: usize) {
        self.admin("POST", "orders/partitions", &partitions.to_string());
        self.partitions = partitions;
    }

    #[track_caller]
    pub fn admin(&self, method: &str, path: &str, body: &str) -> Value {
        admin(method, &format!("persistent/{}/{path}", self.namespace), body)
    }

    pub fn name(&self) -> String {
        format!("{}/orders", self.namespace)
    }

    pub fn url(&self) -> String {
        format!("pulsar://{}/{}", setting(""), self.name())
    }

    pub fn source(&self) -> Pulsar {
        Pulsar::new(setting(""), self.name())
    }

    pub fn splits(&self) -> Vec<String> {
        match self.partitions {
            0 => vec!["orders".into()],
            count => (0..count).map(|n| format!("orders-partition-{n}")).collect(),
        }
    }

    /// Returns the `LEDGER.ENTRY` of each entry.
    pub fn produce(&self, split: &str, entries: Vec<Payload>) -> Vec<String> {
        produce(&setting(""), &format!("persistent://{}/{split}", self.namespace), entries)
    }

    /// Values that have not been used before.
    pub fn values(&mut self, count: usize) -> Vec<String> {
        self.written += count;
        (self.written - count..self.written).map(|n| format!("{n:06}")).collect()
    }

    /// Writes so many entries to each split, by turns a lone message and a batch of three.
    pub fn put(&mut self, entries: usize) -> Vec<String> {
        let mut all = Vec::new();
        for split in self.splits() {
            let values = Vec::from_iter((0..entries).map(|n| self.values(1 + n % 2 * 2)));
            let entry = |values: &Vec<String>| match &values[..] {
                [value] => lone(value),
                values => batch(values),
            };
            self.produce(&split, values.iter().map(entry).collect());
            all.extend(values.concat());
        }
        all
    }

    /// Makes the broker drop its clients, close its ledgers and forget what it has not stored.
    pub fn unload(&self) {
        self.splits()
            .iter()
            .for_each(|split| drop(self.admin("PUT", &format!("{split}/unload"), "")));
    }

    /// Trims every entry. The last ledger must be full, or [unloaded](Self::unload).
    pub fn truncate(&self) {
        for split in self.splits() {
            wait_until("the partition is empty", || {
                self.admin("DELETE", &format!("{split}/truncate"), "");
                self.entries(&split) == 0
            });
        }
    }

    pub fn entries(&self, split: &str) -> u64 {
        self.admin("GET", &format!("{split}/internalStats"), "")["numberOfEntries"]
            .as_u64()
            .unwrap()
    }

    pub fn subscriptions(&self) -> Vec<String> {
        serde_json::from_value(self.admin("GET", "orders/subscriptions", "")).unwrap()
    }
}

/// A store, and the consumers of one source in it.
pub struct Job {
    store: Store,
    _dir: TempDir,
}

impl Job {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { store: Store::open_or_create(dir.path().join("store")).unwrap(), _dir: dir }
    }

    pub fn following(&self, source: Pulsar) -> ConsumerBuilder {
        Consumer::builder(&self.store, "job", source)
    }

    /// One bounded run that acks up to `count` records.
    pub async fn run(&self, source: Pulsar, count: usize) -> Result<Vec<String>> {
        let mut consumer = self.following(source).stop_at_end(true).start().await?;
        let values = take(&mut consumer, count).await?;
        consumer.close().await.map(|()| values)
    }

    pub async fn run_to_end(&self, source: Pulsar) -> Result<Vec<String>> {
        self.run(source, usize::MAX).await
    }

    pub fn position(&self, split: &str) -> String {
        let split = self.store.source("job").unwrap().acquire(split).unwrap();
        split.checkpoint().unwrap().position().to_string()
    }
}

pub fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}
