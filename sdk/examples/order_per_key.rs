//! Many slow calls at once, with each key's records in order, and a dead-letter file. This is at
//! least once: after a kill, the end of a key's records may come again, in order.
//!
//! `cargo run --example order_per_key -- 'payments/*.txt' FOLDER` takes lines such as `alice 30`.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use leftoff::source::AnySource;
use leftoff::{Consumer, OwnedRecord, Store, Workers};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[tokio::main]
async fn main() -> Result<()> {
    let [url, folder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: order_per_key URL FOLDER".into());
    };
    let (source, folder): (AnySource, _) = (url.parse()?, Path::new(folder));
    let store = Store::open_or_create(folder.join("state"))?;
    let open =
        |name| File::options().create(true).append(true).open(folder.join(name)).map(Arc::new);
    let (ledger, dead) = (open("ledger")?, open("dead")?);
    File::open(folder)?.sync_all()?;

    let consumer = Consumer::builder(&store, "payments", source).stop_at_end(true).start().await?;
    let workers = Workers::new(256)
        .key_by(|record| Some(record.value()?.split(|byte| *byte == b' ').next()?.to_vec()))
        .dead_letter_after(3, move |record, _error| append(dead.clone(), record));
    Ok(workers.run(consumer, |record| pay(ledger.clone(), record)).await?)
}

async fn pay(ledger: Arc<File>, record: OwnedRecord) -> Result<()> {
    let line = str::from_utf8(record.value().ok_or("a tombstone")?)?;
    line.split_once(' ').ok_or("no amount")?.1.parse::<u64>()?;
    // This stands for a call to a bank.
    tokio::time::sleep(Duration::from_millis(10)).await;
    Ok(append(ledger, record).await?)
}

/// The record is acked when its handler returns, so the line must be durable by then.
async fn append(file: Arc<File>, record: OwnedRecord) -> io::Result<()> {
    let write = move || {
        (&*file).write_all(&[record.value().unwrap_or_default(), b"\n"].concat())?;
        file.sync_data()
    };
    tokio::task::spawn_blocking(write).await?
}
