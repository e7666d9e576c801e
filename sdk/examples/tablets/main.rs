//! A source of your own: change capture from a database whose tablets split.
//!
//! Run it with `cargo run --example tablets`. The source is in `source.rs`.

mod database;
mod source;

use leftoff::{Consumer, Result, Store};
use tokio::sync::watch;

use self::database::Database;
use self::source::Tablets;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let dir = tempfile::tempdir().expect("a scratch folder");
    let store = Store::open_or_create(&dir)?;
    let db = watch::Sender::new(Database::new("shop"));

    println!("The first run takes a snapshot.");
    db.send_modify(|db| {
        db.write(1, "apples: 5");
        db.write(900, "pears: 2");
    });
    read(&store, Tablets(db.subscribe())).await?;

    println!("While nothing reads, T takes a write, splits and is cleaned up.");
    db.send_modify(|db| {
        db.write(1, "apples: 4");
        db.split("T", &[("t1", 0..500), ("t2", 500..u32::MAX)]);
        db.clean_up();
        db.term += 1;
        db.write(900, "pears: 1");
    });
    read(&store, Tablets(db.subscribe())).await?;

    println!("The store now holds:");
    for split in store.source("shop")?.splits()? {
        let next = split.checkpoint().map(ToString::to_string).unwrap_or_default();
        println!("  {:2}  {:7}  {next}", split.id().as_str(), split.status());
    }
    Ok(())
}

async fn read(store: &Store, source: Tablets) -> Result<()> {
    let mut consumer = Consumer::builder(store, "shop", source).stop_at_end(true).start().await?;
    while let Some(batch) = consumer.next().await? {
        for record in &batch {
            let (tablet, phase) = (batch.split().as_str(), batch.checkpoint().phase());
            let value = String::from_utf8_lossy(record.value().unwrap_or_default());
            println!("  {tablet:2}  {phase:9}  {}  {value}", record.position());
        }
        batch.ack();
    }
    consumer.close().await
}
