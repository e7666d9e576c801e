//! Kafka into SQLite, exactly once: each transaction holds a batch's rows and its checkpoint, and
//! the next start hands those checkpoints back.
//!
//! `cargo run --example kafka_to_sqlite -- BROKERS TOPIC FOLDER`

use std::path::Path;

use leftoff::sources::Kafka;
use leftoff::{Batch, Checkpoint, Consumer, Store};
use rusqlite::{Connection, params};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

// SQLite blocks, which is harmless here: `main` has a thread of its own beside the workers.
#[tokio::main]
async fn main() -> Result<()> {
    let [brokers, topic, folder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: kafka_to_sqlite BROKERS TOPIC FOLDER".into());
    };
    let store = Store::open_or_create(Path::new(folder).join("state"))?;
    let mut db = Connection::open(Path::new(folder).join("records.db"))?;
    db.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA synchronous = FULL;
         CREATE TABLE IF NOT EXISTS records (split TEXT, position TEXT, value BLOB);
         CREATE TABLE IF NOT EXISTS checkpoints (split TEXT PRIMARY KEY, checkpoint TEXT);",
    )?;

    let mut consumer = Consumer::builder(&store, topic, Kafka::new(brokers).topic(topic))
        .resume_from(checkpoints(&db)?)
        .stop_at_end(true)
        .start()
        .await?;
    while let Some(batch) = consumer.next().await? {
        insert(&mut db, &batch)?;
        batch.ack();
    }
    consumer.close().await?;

    let rows: i64 = db.query_row("SELECT count(*) FROM records", [], |row| row.get(0))?;
    println!("{rows} rows");
    Ok(())
}

fn checkpoints(db: &Connection) -> Result<Vec<(String, Checkpoint)>> {
    let mut select = db.prepare("SELECT split, checkpoint FROM checkpoints")?;
    let read = |row: &rusqlite::Row<'_>| {
        Ok((row.get(0)?, serde_json::from_str(row.get_ref(1)?.as_str()?)?))
    };
    select.query_and_then([], read)?.collect()
}

fn insert(db: &mut Connection, batch: &Batch) -> Result<()> {
    let (transaction, split) = (db.transaction()?, batch.split().as_str());
    for record in batch {
        let row = params![split, record.position().to_string(), record.value()];
        transaction.prepare_cached("INSERT INTO records VALUES (?, ?, ?)")?.execute(row)?;
    }
    let checkpoint = serde_json::to_string(batch.checkpoint())?;
    transaction.execute("REPLACE INTO checkpoints VALUES (?, ?)", params![split, checkpoint])?;
    Ok(transaction.commit()?)
}
