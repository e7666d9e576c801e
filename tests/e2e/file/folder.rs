//! A folder of logs, a store, and consumers that read the one into the other.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use leftoff::sources::Files;
use leftoff::{Batch, Consumer, ConsumerBuilder, Event, Result, Store};
use leftoff_tests::DEADLINE;
use tempfile::TempDir;

pub const NAME: &str = "logs";
pub const NOTHING: [&str; 0] = [];

pub struct Folder {
    pub store: Store,
    pub glob: &'static str,
    pub root: PathBuf,
    _dir: TempDir,
}

/// What a consumer has delivered.
#[derive(Debug, Default)]
pub struct Seen {
    pub lines: Vec<String>,
    pub notices: Vec<String>,
}

impl Folder {
    pub fn new(glob: &'static str) -> Self {
        let dir = TempDir::new().unwrap();
        let root = dir.path().join("logs");
        fs::create_dir(&root).unwrap();
        let options = Store::options().create(true).control_socket(false);
        Self { store: options.open(dir.path().join("state")).unwrap(), glob, root, _dir: dir }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    /// Empties the file in place if it exists.
    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        super::append(self.path(name), bytes);
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn copy(&self, from: &str, to: &str) {
        super::await_tick();
        fs::copy(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }

    /// As the command does.
    pub fn gzip(&self, name: &str) {
        self.write(&format!("{name}.gz"), super::gzip(fs::read(self.path(name)).unwrap()));
        self.remove(name);
    }

    pub fn files(&self) -> Files {
        let files = Files::new(self.root.join(self.glob)).poll_interval(Duration::from_millis(10));
        files.rotation_wait(Duration::from_millis(100))
    }

    pub fn bounded(&self, files: Files) -> ConsumerBuilder {
        Consumer::builder(&self.store, NAME, files).stop_at_end(true)
    }

    pub async fn follow(&self, files: Files) -> Consumer {
        Consumer::builder(&self.store, NAME, files).start().await.unwrap()
    }

    /// The lines of one whole run.
    pub async fn read(&self) -> Vec<String> {
        self.run(self.files()).await.lines
    }

    pub async fn run(&self, files: Files) -> Seen {
        let (seen, result) = try_run(self.bounded(files)).await;
        result.unwrap();
        seen
    }

    /// A run that acks just `count` lines.
    pub async fn read_some(&self, count: usize) -> Vec<String> {
        let mut consumer = self.bounded(self.files()).start().await.unwrap();
        let mut lines = Vec::new();
        while lines.len() < count {
            let mut batch = consumer.next().await.unwrap().expect("more lines");
            let rest = batch.split_off(count - lines.len());
            lines.extend(ack(batch));
            rest.nack();
        }
        consumer.close().await.unwrap();
        super::await_tick();
        lines
    }

    /// Each split's name within the folder, status and position.
    pub fn splits(&self) -> Vec<String> {
        let splits = self.store.source(NAME).unwrap().splits().unwrap();
        let line = |split: &leftoff::Split| {
            let name = split.id().rsplit_once("/logs/").unwrap().1;
            format!("{name} {} {}", split.status(), split.position().unwrap())
        };
        splits.iter().map(line).collect()
    }
}

fn ack(batch: Batch) -> Vec<String> {
    let values = batch.iter().map(|record| String::from_utf8_lossy(record.value().unwrap()).into());
    let lines = values.collect();
    batch.ack();
    lines
}

impl Seen {
    /// False at the end of a bounded run.
    async fn step(&mut self, consumer: &mut Consumer) -> Result<bool> {
        let event = tokio::time::timeout(DEADLINE, consumer.next_event()).await;
        match event.unwrap_or_else(|_| panic!("nothing came after {:?}", self.lines.last()))? {
            Some(Event::Batch(batch)) => self.lines.extend(ack(batch)),
            Some(Event::Notice { message, .. }) => self.notices.push(message),
            Some(_) => {}
            None => return Ok(false),
        }
        Ok(true)
    }

    pub fn has_notice(&self, words: &[&str]) -> bool {
        self.notices.iter().any(|notice| words.iter().all(|word| notice.contains(word)))
    }
}

pub async fn try_run(builder: ConsumerBuilder) -> (Seen, Result<()>) {
    let mut seen = Seen::default();
    let result = async {
        let mut consumer = builder.start().await?;
        while seen.step(&mut consumer).await? {}
        consumer.close().await
    };
    let result = result.await;
    super::await_tick();
    (seen, result)
}

/// Acks batches until they add up to `count` lines or more.
pub async fn take(consumer: &mut Consumer, count: usize) -> Vec<String> {
    until(consumer, |seen| seen.lines.len() >= count).await.lines
}

pub async fn until(consumer: &mut Consumer, is_enough: impl Fn(&Seen) -> bool) -> Seen {
    let mut seen = Seen::default();
    while !is_enough(&seen) {
        assert!(seen.step(consumer).await.unwrap());
    }
    seen
}
