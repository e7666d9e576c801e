//! Reads a topic, changes each record, and writes it to another, exactly once.
//!
//! `cargo run --example kafka_to_kafka -- BROKERS FROM TO FOLDER`

use leftoff::sources::NewRecord;
use leftoff::{Error, Pipeline, Record, Result, Store, sinks, sources};

fn shout(record: Record<'_>) -> Result<NewRecord> {
    let copy = NewRecord::copy_of(record);
    Ok(match record.value() {
        Some(value) => copy.value(value.to_ascii_uppercase()),
        None => copy,
    })
}

#[tokio::main]
async fn main() -> Result<()> {
    let [brokers, from, to, folder] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        return Err(Error::invalid("usage: kafka_to_kafka BROKERS FROM TO FOLDER"));
    };
    let store = Store::open_or_create(folder)?;
    let source = sources::Kafka::new(brokers).topic(from);
    let pipeline = Pipeline::new(&store, from, source, sinks::Kafka::new(brokers, to));
    // To follow the topic instead, drop `stop_at_end`, and give `run` a signal to stop at.
    let records = pipeline.map(shout).stop_at_end(true).run(std::future::pending::<()>()).await?;
    println!("{records} records");
    Ok(())
}
