//! The sources that come with leftoff. All but [`Generator`], [`Polling`] and [`Scripted`] are
//! cargo features.

#[cfg(feature = "_aws")]
mod aws;
mod computed;
#[cfg(feature = "file")]
mod file;
mod generator;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "_lines")]
mod lines;
#[cfg(feature = "mqtt")]
mod mqtt;
#[cfg(feature = "nats")]
mod nats;
#[cfg(feature = "nexmark")]
mod nexmark;
mod polling;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(feature = "pulsar")]
mod pulsar;
#[cfg(any(feature = "mqtt", feature = "pubsub"))]
mod relay;
#[cfg(feature = "s3")]
mod s3;
mod scripted;
mod url;

#[cfg(feature = "file")]
pub use file::Files;
pub use generator::Generator;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "kinesis")]
pub use kinesis::Kinesis;
#[cfg(feature = "mqtt")]
pub use mqtt::Mqtt;
#[cfg(feature = "nats")]
pub use nats::Nats;
#[cfg(feature = "nexmark")]
pub use nexmark::Nexmark;
pub use polling::{Page, Polling};
#[cfg(feature = "postgres")]
pub use postgres::Postgres;
#[cfg(feature = "pubsub")]
pub use pubsub::PubSub;
#[cfg(feature = "pulsar")]
pub use pulsar::Pulsar;
#[cfg(feature = "s3")]
pub use s3::S3;
pub use scripted::Scripted;

pub use crate::record::NewRecord;
pub use crate::source::UrlOptions;
#[cfg(feature = "net")]
pub use crate::source::kit::Tls;
