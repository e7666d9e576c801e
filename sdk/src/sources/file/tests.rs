//! Power cuts in the input, which keep as much of a file as was synced.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::PathBuf;

use parking_lot::Mutex;

use super::Files;
use super::content::Stamp;
use crate::{Consumer, Start, Store};

static SYNCS: Mutex<Vec<Stamp>> = Mutex::new(Vec::new());

pub(super) fn note_sync(stamp: &Stamp) {
    SYNCS.lock().push(*stamp);
}

/// A log whose writer never syncs.
struct Log {
    file: File,
    path: PathBuf,
    store: Store,
    /// Earlier syncs may be of another file that had its inode.
    first_sync: usize,
    _dir: tempfile::TempDir,
}

impl Log {
    fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("app.log");
        let file = File::options().create(true).append(true).open(&path).unwrap();
        let store = Store::open_or_create(dir.path().join("state")).unwrap();
        Self { file, path, store, first_sync: SYNCS.lock().len(), _dir: dir }
    }

    fn write(&mut self, numbers: Range<u32>) {
        self.file.write_all(&lines(numbers)).unwrap();
    }

    /// Its length at each sync.
    fn syncs(&self) -> Vec<u64> {
        let own = Stamp::of(&self.file.metadata().unwrap());
        let syncs = SYNCS.lock();
        let syncs = syncs[self.first_sync..].iter().filter(|stamp| stamp.is_same_file(&own));
        syncs.map(|stamp| stamp.bytes).collect()
    }

    /// The system wrote back `at_least` by itself.
    fn cut_power(&self, at_least: u64) {
        self.file.set_len(self.syncs().into_iter().fold(at_least, u64::max)).unwrap();
    }

    async fn read(&self, start: Start) -> Vec<u32> {
        let builder = Consumer::builder(&self.store, "log", Files::new(&self.path));
        let mut consumer = builder.start_at(start).stop_at_end(true).start().await.unwrap();
        let mut numbers = Vec::new();
        while let Some(batch) = consumer.next().await.unwrap() {
            let lines = batch.iter().map(|line| str::from_utf8(line.value().unwrap()).unwrap());
            numbers.extend(lines.map(|line| line.parse::<u32>().unwrap()));
            batch.ack();
        }
        consumer.close().await.unwrap();
        numbers
    }
}

fn lines(numbers: Range<u32>) -> Vec<u8> {
    numbers.flat_map(|number| format!("{number:099}\n").into_bytes()).collect()
}

#[tokio::test]
async fn a_log_that_loses_its_unsynced_tail_goes_on_at_its_next_line() {
    for start in [Start::Earliest, Start::Latest] {
        let mut log = Log::new();
        log.write(0..100);
        log.read(start.clone()).await;
        log.write(100..110);
        log.cut_power(5000);
        log.write(200..203);
        assert_eq!(log.read(start.clone()).await, [200, 201, 202]);
        log.write(300..310);
        log.cut_power(0);
        log.write(400..401);
        assert_eq!(log.read(start).await, [400]);
    }
}

#[tokio::test]
async fn a_log_is_synced_once_each_time_that_it_has_grown() {
    let mut log = Log::new();
    log.write(0..10_000);
    assert_eq!(log.read(Start::Earliest).await.len(), 10_000);
    assert!(log.read(Start::Earliest).await.is_empty());
    log.write(10_000..20_000);
    assert_eq!(log.read(Start::Earliest).await.len(), 10_000);
    assert_eq!(log.syncs(), [1_000_000, 2_000_000]);
}

#[tokio::test]
async fn a_gzip_file_is_synced_once() {
    let log = Log::new();
    let mut gzip = flate2::write::GzEncoder::new(&log.file, flate2::Compression::fast());
    gzip.write_all(&lines(0..10_000)).unwrap();
    let bytes = gzip.finish().unwrap().metadata().unwrap().len();
    assert_eq!(log.read(Start::Earliest).await.len(), 10_000);
    assert!(log.read(Start::Earliest).await.is_empty());
    assert_eq!(log.syncs(), [bytes]);
}
