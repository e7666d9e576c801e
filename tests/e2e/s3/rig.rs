//! A bucket to write to, and the ways to read it.

use std::io::Write;
use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use leftoff::sources::S3;
use leftoff::{Consumer, ConsumerBuilder, Event, Result, Store};
use leftoff_tests::server::setting;
use leftoff_tests::{DEADLINE, Output, Running, Tool, unique_name, values};
use tempfile::TempDir;

use super::server::{KEY_ID, REGION, SECRET, call};

pub struct Bucket {
    pub endpoint: String,
    pub name: String,
}

impl Bucket {
    pub fn new() -> Self {
        Self::at(setting("s3", "LEFTOFF_TEST_S3"))
    }

    pub fn at(endpoint: String) -> Self {
        let bucket = Self { endpoint, name: unique_name("bucket").to_lowercase() };
        bucket.call("PUT", "", b"");
        bucket
    }

    pub fn call(&self, method: &str, path: &str, body: &[u8]) {
        let path = format!("/{}{path}", self.name);
        let (status, answer) = call(&self.endpoint, "s3", method, &path, body);
        assert!(status < 300, "{method} {path}: {status} {answer}");
    }

    pub fn put(&self, key: &str, body: impl AsRef<[u8]>) {
        self.call("PUT", &path(key), body.as_ref());
    }

    pub fn delete(&self, key: &str) {
        self.call("DELETE", &path(key), b"");
    }

    pub fn url(&self) -> String {
        format!("s3://{}", self.name)
    }

    pub fn source(&self) -> S3 {
        let source = S3::new(&self.name).endpoint(&self.endpoint).region(REGION);
        source.credentials(KEY_ID, SECRET).poll_interval(Duration::from_millis(50))
    }

    /// The command, with every variable overridden that could lead it anywhere else.
    pub fn tool(&self) -> Tool {
        let variables = [
            ("AWS_ENDPOINT_URL", &*self.endpoint),
            ("AWS_ENDPOINT_URL_S3", &*self.endpoint),
            ("AWS_ACCESS_KEY_ID", KEY_ID),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
            ("AWS_SESSION_TOKEN", ""),
            ("AWS_REGION", REGION),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_CONFIG_FILE", "/dev/null"),
            ("AWS_SHARED_CREDENTIALS_FILE", "/dev/null"),
            ("NO_PROXY", "*"),
        ];
        variables.into_iter().fold(crate::tool(), |tool, (name, value)| tool.env(name, value))
    }

    /// A bounded run of the command, with more arguments.
    pub fn ingest(&self, tool: &Tool, more: &[&str]) -> Output {
        tool.run([&["ingest", &self.url(), "--name", "job"], more].concat())
    }

    /// The new lines, sorted.
    pub fn read(&self, tool: &Tool) -> Vec<String> {
        sorted(values(&self.ingest(tool, &[]).expect_code(0).stdout))
    }
}

/// Runs it with no AWS variables but those given, and none that would let it look for a role.
pub fn run_with_only(mut command: Command, variables: &[(&str, &str)]) -> Output {
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true").env("HOME", "/nonexistent");
    Running::start(command.envs(variables.iter().copied())).wait()
}

fn path(key: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    format!("/{}", String::from_iter(key.bytes().map(escape)))
}

pub fn sorted(mut values: Vec<String>) -> Vec<String> {
    values.sort();
    values
}

/// Lines of 1,000 bytes that sort in their order.
pub fn long_lines(label: char, numbers: Range<usize>) -> Vec<String> {
    let padding = "x".repeat(990);
    numbers.map(|number| format!("{label}{number:08}{padding}")).collect()
}

pub fn text(lines: &[String]) -> Vec<u8> {
    (lines.join("\n") + "\n").into_bytes()
}

pub fn gzip(text: &[u8], level: u32) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    encoder.write_all(text).unwrap();
    encoder.finish().unwrap()
}

/// A store, and what its consumers have acked and been told.
pub struct Job {
    store: Store,
    _dir: TempDir,
    pub lines: Vec<String>,
    pub notices: Vec<String>,
}

impl Job {
    pub fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let store = Store::open_or_create(dir.path().join("store")).unwrap();
        Self { store, _dir: dir, lines: Vec::new(), notices: Vec::new() }
    }

    /// With room for one batch, so that the reader is never far ahead of the test.
    pub fn builder(&self, source: S3) -> ConsumerBuilder {
        Consumer::builder(&self.store, "job", source).max_records_in_flight(1)
    }

    pub async fn bounded(&self, source: S3) -> Consumer {
        self.builder(source).stop_at_end(true).start().await.unwrap()
    }

    /// Acks until it has `count` lines in all, or the run ends.
    pub async fn take(&mut self, consumer: &mut Consumer, count: usize) -> Result<()> {
        while self.lines.len() < count {
            match tokio::time::timeout(DEADLINE, consumer.next_event()).await.unwrap()? {
                Some(Event::Batch(batch)) => {
                    let lines = batch.iter().map(|record| record.value().unwrap().to_vec());
                    self.lines.extend(lines.map(|line| String::from_utf8(line).unwrap()));
                    batch.ack();
                }
                Some(Event::Notice { message, .. }) => self.notices.push(message),
                Some(_) => {}
                None => break,
            }
        }
        Ok(())
    }

    /// One bounded run, up to `count` lines in all.
    pub async fn run(&mut self, source: S3, count: usize) -> Result<()> {
        let mut consumer = self.builder(source).stop_at_end(true).start().await?;
        self.take(&mut consumer, count).await?;
        consumer.close().await
    }
}
