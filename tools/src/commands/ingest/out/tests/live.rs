//! The real pump and consumer, with a fault or a reset just as a commit starts.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use leftoff::internals::sim::{Fault, SimDisk};
use leftoff::sources::Generator;
use leftoff::{Batch, Consumer, Reset, Result, SourceStore, Status};

use super::{OUT, SOURCE, STORE, new_disk};
use crate::commands::ingest::format::Format;
use crate::commands::ingest::out::{FileSink, OutFile};
use crate::commands::ingest::pump::{Committing, Pace, Pump, Sink};

const RECORDS: u64 = 20_000;
const SPLIT_AT: u64 = 12_000;
const TROUBLES: u32 = 10;

struct Troubled {
    sink: FileSink,
    disk: SimDisk,
    store: SourceStore,
    rng: Rng,
    troubles: u32,
    gave_back: u32,
}

impl Troubled {
    /// No commit is under way, so a reset to the checkpoint is meant to repeat nothing.
    fn reset_in_place(&self) -> Result<()> {
        let splits = self.store.splits()?;
        let Some(split) = splits.iter().find(|split| split.status() == Status::Active) else {
            return Ok(());
        };
        let reset = Reset::new("").set(split.id(), split.position().unwrap().clone());
        self.store.reset(reset).map(drop)
    }
}

impl Sink for Troubled {
    fn pace(&self) -> Pace {
        Pace::synced(200 << 10)
    }

    fn take(&mut self, batch: Batch) -> Result<usize> {
        self.sink.take(batch)
    }

    fn commit(&mut self) -> Committing {
        self.disk.mend();
        if self.troubles < TROUBLES && self.rng.u8(..3) > 0 {
            self.troubles += 1;
            match Fault::ALL.get(self.rng.usize(..=Fault::ALL.len())) {
                Some(fault) => self.disk.fail_once(*fault, self.rng.u64(..6)),
                None => self.reset_in_place().unwrap(),
            }
        }
        self.sink.commit()
    }

    fn confirm(&mut self) {
        self.sink.confirm();
    }

    fn give_back(&mut self) -> bool {
        self.gave_back += 1;
        self.sink.give_back()
    }

    fn finish(&mut self) -> Result<()> {
        self.disk.mend();
        self.sink.finish()
    }

    fn records(&self) -> u64 {
        self.sink.records()
    }
}

/// Returns how often the run had to read again.
async fn ingest(seed: u64) -> u32 {
    let disk = new_disk(seed);
    let whole = disk.options(8).create(true).open(STORE).unwrap();
    let source = Generator::new().splits(2).records(RECORDS).split_at(SPLIT_AT);
    let builder = Consumer::builder(&whole, SOURCE, source).stop_at_end(true);
    let mut consumer =
        builder.max_records_in_flight(10_000).max_bytes_in_flight(1 << 20).start().await.unwrap();
    let store = whole.source(SOURCE).unwrap();
    let file = OutFile::open(Arc::new(disk.clone()), Path::new(OUT), store.clone()).unwrap();
    let (sink, rng) = (FileSink::new(file, consumer.handle(), Format::Jsonl), Rng::with_seed(seed));
    let mut sink = Troubled { sink, disk: disk.clone(), store, rng, troubles: 0, gave_back: 0 };

    let pump = Pump::new(&mut sink, <_>::default(), <_>::default());
    let hang = tokio::time::sleep(Duration::from_secs(120));
    pump.run(&mut consumer, hang).await.unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
    consumer.close().await.unwrap();

    let text = disk.image().after_power_cut(seed).image().read(OUT).unwrap();
    let mut next = BTreeMap::new();
    for line in std::str::from_utf8(&text).unwrap().lines() {
        let words = Vec::from_iter(line.split('"'));
        let (split, offset) = (words[3], words[7].parse::<u64>().unwrap());
        let next = next.entry(split).or_insert(if split.contains('.') { SPLIT_AT } else { 0 });
        assert_eq!(offset, *next, "seed {seed}, split {split}");
        *next += 1;
    }
    let ends = [SPLIT_AT, RECORDS, RECORDS, SPLIT_AT, RECORDS, RECORDS];
    assert_eq!(Vec::from_iter(next.into_values()), ends, "seed {seed}");
    assert_eq!(sink.records(), 2 * SPLIT_AT + 4 * (RECORDS - SPLIT_AT), "seed {seed}");
    // The last is the end of the run.
    sink.gave_back - 1
}

#[tokio::test]
async fn a_running_ingest_cuts_back_and_reads_again_after_a_fault_or_a_reset() {
    let seeds = std::env::var("LEFTOFF_OUT_SEEDS").map_or(4, |text| text.parse().unwrap());
    let mut read_again = 0;
    for seed in 0..seeds {
        read_again += ingest(seed).await;
    }
    assert!(read_again > 0);
}
