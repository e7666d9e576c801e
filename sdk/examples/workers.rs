//! Concurrent workers that finish in any order, and a dead-letter file for the records that they
//! can't handle. `leftoff history` lists those too. This is at least once.
//!
//! `cargo run --example workers -- 'numbers/*.txt' FOLDER` adds up one number a line.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use leftoff::source::AnySource;
use leftoff::{Batch, Consumer, Record, Store};
use tokio::task::JoinSet;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const WORKERS: usize = 4;

#[tokio::main]
async fn main() -> Result<()> {
    let [url, folder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: workers URL FOLDER".into());
    };
    let (source, folder): (AnySource, _) = (url.parse()?, Path::new(folder));
    let store = Store::open_or_create(folder.join("state"))?;
    let dead = Arc::new(File::options().create(true).append(true).open(folder.join("dead"))?);
    File::open(folder)?.sync_all()?;

    let mut consumer = Consumer::builder(&store, "sum", source).stop_at_end(true).start().await?;
    let (mut workers, mut sum) = (JoinSet::new(), 0);
    while let Some(batch) = consumer.next().await? {
        if workers.len() == WORKERS
            && let Some(done) = workers.join_next().await
        {
            sum += done??;
        }
        let dead = dead.clone();
        workers.spawn_blocking(move || work(batch, &dead));
    }
    while let Some(done) = workers.join_next().await {
        sum += done??;
    }
    consumer.close().await?;
    println!("sum: {sum}");
    Ok(())
}

/// The checkpoint waits for the slowest worker, so none has to think about the others.
fn work(mut batch: Batch, mut dead: &File) -> Result<i128> {
    let (mut sum, mut index) = (0, 0);
    while let Some(record) = batch.get(index) {
        match handle(&record) {
            Ok(number) => (sum, index) = (sum + i128::from(number), index + 1),
            Err(why) => {
                // First the dead letter is durable, and only then may the checkpoint pass it.
                dead.write_all(&[record.value().unwrap_or_default(), b"\n"].concat())?;
                dead.sync_data()?;
                (batch, index) = (batch.skip(index, why.to_string()), 0);
            }
        }
    }
    batch.ack();
    Ok(sum)
}

fn handle(record: &Record<'_>) -> Result<i64> {
    Ok(str::from_utf8(record.value().ok_or("a tombstone")?)?.trim().parse()?)
}
