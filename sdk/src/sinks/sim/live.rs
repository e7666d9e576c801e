//! The real pump and consumer, with a fault, a reset or a rename just as a commit starts.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use fastrand::Rng;

use super::outputs::{FILE, Output};
use super::{FOLDER, SOURCE, STORE, new_disk};
use crate::disk::Disk;
use crate::sim::{Fault, SimDisk};
use crate::sink::{Checkpoints, Context, Description, Format, Guarantee, Prepared, Recovered};
use crate::sinks::Compression;
use crate::sources::Generator;
use crate::{Iter, Pipeline, Reset, Result, Sink, SplitId, Status};

const RECORDS: u64 = 20_000;
const SPLIT_AT: u64 = 12_000;
const TROUBLES: u32 = 10;

struct Troubled {
    sink: Box<dyn Sink>,
    disk: SimDisk,
    rng: Rng,
    troubles: u32,
    recoveries: Arc<AtomicU32>,
}

/// No commit is under way, so a reset to the checkpoint is meant to repeat nothing.
fn reset_in_place(context: &Context) -> Result<()> {
    let splits = context.store().splits()?;
    let Some(split) = splits.iter().find(|split| split.status() == Status::Active) else {
        return Ok(());
    };
    context
        .store()
        .reset(Reset::new("").set(split.id(), split.position().unwrap().clone()))
        .map(drop)
}

impl Sink for Troubled {
    fn describe(&self) -> Description {
        Description::new(Guarantee::ExactlyOnce).paced(|pace| pace.records = 5000)
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.recoveries.fetch_add(1, Ordering::Relaxed);
        self.sink.recover(context)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        self.sink.write(context, split, records)
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        self.disk.mend();
        if self.troubles < TROUBLES && self.rng.u8(..3) > 0 {
            self.troubles += 1;
            let rotated = Path::new(FOLDER).join(format!("earlier-{:02}", self.troubles));
            match Fault::ALL.get(self.rng.usize(..Fault::ALL.len() + 2)) {
                Some(fault) => self.disk.fail_once(*fault, self.rng.u64(..12)),
                None if self.rng.bool() && self.disk.rename(FILE.as_ref(), &rotated).is_ok() => {}
                None => reset_in_place(context)?,
            }
        }
        self.sink.prepare(context, checkpoints)
    }

    fn publish(&mut self, context: &Context) -> Result<()> {
        self.sink.publish(context)
    }

    fn check(&mut self, context: &Context) -> Result<()> {
        self.sink.check(context)
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        self.disk.mend();
        self.sink.close(context)
    }
}

/// Returns how often the run had to read again.
async fn ingest(output: Output, seed: u64) -> u32 {
    let (disk, recoveries) = (new_disk(seed), Arc::new(AtomicU32::new(0)));
    let store = disk.options(8).create(true).open(STORE).unwrap();
    let source = Generator::new().splits(2).records(RECORDS).split_at(SPLIT_AT);
    let (sink, rng) = (output.sink(&disk, Format::Jsonl), Rng::with_seed(seed));
    let sink =
        Troubled { sink, disk: disk.clone(), rng, troubles: 0, recoveries: recoveries.clone() };
    let pipeline = Pipeline::new(&store, SOURCE, source, sink)
        .consumer(|consumer| consumer.stop_at_end(true).max_records_in_flight(10_000));
    let hang = tokio::time::sleep(Duration::from_secs(120));
    let records = pipeline.run(hang).await.unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));

    let (text, mut next) = (output.text(&disk.image().after_power_cut(seed)), BTreeMap::new());
    for line in text.lines() {
        let words = Vec::from_iter(line.split('"'));
        let (split, offset) = (words[3], words[7].parse::<u64>().unwrap());
        let next = next.entry(split).or_insert(if split.contains('.') { SPLIT_AT } else { 0 });
        assert_eq!(offset, *next, "seed {seed}, split {split}");
        *next += 1;
    }
    let ends = [SPLIT_AT, RECORDS, RECORDS, SPLIT_AT, RECORDS, RECORDS];
    assert_eq!(Vec::from_iter(next.into_values()), ends, "seed {seed}");
    assert_eq!(records, 2 * SPLIT_AT + 4 * (RECORDS - SPLIT_AT), "seed {seed}");
    // The first recovery is the start of the run, and does not count.
    recoveries.load(Ordering::Relaxed) - 1
}

#[tokio::test]
async fn a_running_pipeline_cuts_back_and_reads_again_after_a_fault_a_reset_or_a_rename() {
    let seeds = std::env::var("LEFTOFF_OUT_SEEDS").map_or(3, |text| text.parse().unwrap());
    for output in [Output::File, Output::Dir { compression: Compression::Zstd, size: 300_000 }] {
        let mut read_again = 0;
        for seed in 0..seeds {
            read_again += ingest(output, seed).await;
        }
        assert!(read_again > 0);
    }
}
