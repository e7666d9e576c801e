//! A table as a source, from one polling function. Each run prints the rows that are new.
//!
//! `cargo run --example polling_table -- FOLDER [ITEM…]` first adds each item as a row.

use std::path::{Path, PathBuf};

use leftoff::sources::{NewRecord, Page, Polling};
use leftoff::{Consumer, Error, ErrorKind, Store};
use rusqlite::{Connection, ErrorCode};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1);
    let folder = PathBuf::from(arguments.next().ok_or("usage: polling_table FOLDER [ITEM…]")?);
    let store = Store::open_or_create(folder.join("state"))?;
    let path = folder.join("shop.db");
    let db = Connection::open(&path)?;
    // AUTOINCREMENT never gives an id twice, even after the newest row is deleted.
    let table = "orders (id INTEGER PRIMARY KEY AUTOINCREMENT, item TEXT NOT NULL)";
    db.execute(&format!("CREATE TABLE IF NOT EXISTS {table}"), [])?;
    for item in arguments {
        db.execute("INSERT INTO orders (item) VALUES (?)", [item])?;
    }

    let source = Polling::offsets(move |from| {
        let path = path.clone();
        async move {
            // SQLite blocks, which a polling function must not.
            let page = tokio::task::spawn_blocking(move || orders(&path, from).map_err(failed));
            page.await.map_err(|cause| Error::new(ErrorKind::Panicked, cause.to_string()))?
        }
    });
    let mut consumer =
        Consumer::builder(&store, "orders", source).stop_at_end(true).start().await?;
    while let Some(batch) = consumer.next().await? {
        for record in &batch {
            let item = String::from_utf8_lossy(record.value().unwrap_or_default());
            println!("order {}: {item}", record.position());
        }
        batch.ack();
    }
    Ok(consumer.close().await?)
}

/// The next rows, from the id `from` on.
fn orders(path: &Path, from: u64) -> rusqlite::Result<Page<u64>> {
    let db = Connection::open(path)?;
    let mut select =
        db.prepare("SELECT id, item FROM orders WHERE id >= ? ORDER BY id LIMIT 100")?;
    let mut rows = select.query([i64::try_from(from).unwrap_or(i64::MAX)])?;
    let mut page = Page::new();
    while let Some(row) = rows.next()? {
        let (id, item): (i64, String) = (row.get(0)?, row.get(1)?);
        page.push_at(id.unsigned_abs(), NewRecord::new(item).key(id.to_string()));
    }
    Ok(page)
}

/// A busy database is tried again, and any other error stops the consumer.
fn failed(cause: rusqlite::Error) -> Error {
    let kind = match cause.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy) => ErrorKind::Unreachable,
        _ => ErrorKind::InvalidInput,
    };
    Error::new(kind, "can't read the orders").with_cause(cause)
}
