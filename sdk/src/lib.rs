//! Read Kafka, files and other logs, and resume exactly where you left off.
//!
//! A [`Consumer`] reads a [source](sources) from the checkpoints in an embedded, crash-safe
//! [`Store`], and moves them as you ack its [`Batch`]es. Make your work durable first, then ack:
//! a crash then loses nothing, and repeats at most the last commit interval. To repeat nothing,
//! [commit](Consumer::commit) your state together with the acks, or keep each batch's checkpoint
//! in your sink's own transaction and [resume from](ConsumerBuilder::resume_from) those.
//!
//! A [`Pipeline`] does all of that for you, into one of the [`sinks`].
//!
//! All of `leftoff-store` is re-exported here. To read something else, write a [`source`], and to
//! write somewhere else, a [`sink`].

mod backoff;
mod consumer;
mod disk;
mod errors;
#[cfg(feature = "kafka")]
mod kafka_client;
mod paths;
mod pipeline;
mod record;
pub mod reset;
pub mod sink;
pub mod sinks;
pub mod source;
pub mod sources;
pub mod spool;
mod threads;
pub mod units;

pub use consumer::{
    Ack, Batch, BlockingConsumer, Consumer, ConsumerBuilder, Event, Handle, Health, HealthState,
    IntoIter, Monitor, OnExpired, OwnedRecord, Records, SplitProgress, Start, Workers,
};
pub use leftoff_store::*;
pub use pipeline::{Job, Pipeline, PipelineHandle, PipelineHealth, Pipelines};
pub use record::{Iter, Record};
pub use sink::Sink;
pub use source::{Source, Until, conformance};
