//! Order per key: many workers beside one, with a handler that waits.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use leftoff::sources::Generator;
use leftoff::{Consumer, OwnedRecord, Store, Workers};

use crate::Result;
use crate::measure::{ensure, median};
use crate::stores::sum_of_offsets;

const KEYS: u64 = 10_000;
const WAIT: Duration = Duration::from_millis(10);
const RECORDS_A_WORKER: u64 = 400;

pub fn run(dir: &Path) -> Result {
    let runtime = tokio::runtime::Runtime::new()?;
    println!("\na handler that waits {WAIT:?}, on one split with {KEYS} keys");
    println!("  {:<22} {:>9} {:>11} {:>8}", "", "records", "records/s", "× speed");
    let mut rate_of_one = None;
    for workers in [1, 16, 256] {
        let records = workers * RECORDS_A_WORKER;
        let turn =
            |_| runtime.block_on(handle(tempfile::tempdir_in(dir)?.path(), workers, records));
        let rate = records as f64 / median((0..3).map(turn).collect::<Result<_>>()?).as_secs_f64();
        let speed = rate / *rate_of_one.get_or_insert(rate);
        println!("  {:<22} {records:>9} {rate:>11.0} {speed:>8.1}", format!("{workers} workers"));
    }
    Ok(())
}

fn offset(record: &OwnedRecord) -> u64 {
    record.position().offset().unwrap_or_default()
}

/// Keys come in no order, so that records often wait behind one of their key.
fn key(offset: u64) -> u64 {
    fastrand::Rng::with_seed(offset).u64(..KEYS)
}

async fn handle(dir: &Path, workers: u64, records: u64) -> Result<Duration> {
    let (store, source) =
        (Store::open_or_create(dir)?, Generator::new().splits(1).records(records));
    // For each key, the offset after its last record.
    let last = Arc::<[_]>::from_iter((0..KEYS).map(|_| AtomicU64::new(0)));
    let (in_order, started) = (Arc::new(AtomicU64::new(0)), Instant::now());
    let consumer = Consumer::builder(&store, "bench", source).stop_at_end(true).start().await?;
    let workers = Workers::new(workers as usize).key_by(|record| key(offset(record)));
    let handler = |record| {
        let (last, in_order, offset) = (last.clone(), in_order.clone(), offset(&record));
        async move {
            tokio::time::sleep(WAIT).await;
            let before = last[key(offset) as usize].swap(offset + 1, Ordering::Relaxed);
            in_order.fetch_add(u64::from(before <= offset), Ordering::Relaxed);
            Ok::<_, &str>(())
        }
    };
    workers.run(consumer, handler).await?;
    let took = started.elapsed();
    ensure(in_order.load(Ordering::Relaxed) == records, "records were missed or out of order")?;
    ensure(sum_of_offsets(&store, "bench")? == records, "the checkpoint is not at the end")?;
    Ok(took)
}
