//! A sink that holds its acks until its file closes, as a Parquet writer must. Each record lands in
//! exactly one `part-N`, whenever the program is killed.
//!
//! `cargo run --example rolling_files -- 'gen:?splits=2&records=5000' FOLDER`

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use leftoff::source::AnySource;
use leftoff::{Ack, Commit, Consumer, ErrorKind, Event, Store};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const RECORDS_A_FILE: u64 = 4000;

#[tokio::main]
async fn main() -> Result<()> {
    let [url, folder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err("usage: rolling_files URL FOLDER".into());
    };
    let (source, folder): (AnySource, _) = (url.parse()?, Path::new(folder));
    let store = Store::open_or_create(folder.join("state"))?;
    let mut closed: u64 = match store.source("parts")?.get("closed")? {
        Some(text) => String::from_utf8(text)?.parse()?,
        None => 0,
    };
    // The last run may have died between its commit and its rename.
    if draft(folder, closed).exists() {
        publish(folder, closed)?;
    }

    let mut consumer = Consumer::builder(&store, "parts", source).stop_at_end(true).start().await?;
    while let Some(acks) = fill(&mut consumer, &draft(folder, closed + 1)).await? {
        File::open(folder)?.sync_all()?;
        match consumer.commit(acks, Commit::new().put("closed", (closed + 1).to_string())).await {
            Ok(()) => closed += 1,
            // A split was reset or taken away. Nothing was committed, and the draft's other records come
            // again, so the next draft takes its place.
            Err(error) if error.kind() == ErrorKind::Fenced => continue,
            Err(error) => return Err(error.into()),
        }
        publish(folder, closed)?;
    }
    consumer.close().await?;
    println!("{closed} files");
    Ok(())
}

/// Writes and syncs one file, and returns its acks; or `None` if no records are left.
async fn fill(consumer: &mut Consumer, path: &Path) -> Result<Option<Vec<Ack>>> {
    let (mut file, mut acks, mut records) = (BufWriter::new(File::create(path)?), Vec::new(), 0);
    while records < RECORDS_A_FILE {
        match consumer.next_event().await? {
            Some(Event::Batch(batch)) => {
                for record in &batch {
                    file.write_all(record.value().unwrap_or_default())?;
                    file.write_all(b"\n")?;
                }
                records += batch.len() as u64;
                // The records are freed here. An ack is small, and holds up no reading.
                acks.push(batch.into_ack());
            }
            // A split's children, or a rebalance, wait for what we hold: close the file early.
            Some(Event::AcksWanted { .. }) if !acks.is_empty() => break,
            Some(_) => {}
            None => break,
        }
    }
    if acks.is_empty() {
        fs::remove_file(path)?;
        return Ok(None);
    }
    file.into_inner()?.sync_all()?;
    Ok(Some(acks))
}

fn draft(folder: &Path, number: u64) -> PathBuf {
    folder.join(format!("draft-{number}"))
}

fn publish(folder: &Path, number: u64) -> Result<()> {
    fs::rename(draft(folder, number), folder.join(format!("part-{number}")))?;
    Ok(File::open(folder)?.sync_all()?)
}
