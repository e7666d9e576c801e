//! The sources that come with leftoff. All but the generator are cargo features.

#[cfg(feature = "file")]
mod file;
mod generator;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "kinesis")]
mod kinesis;
#[cfg(feature = "file")]
mod lines;
mod url;

#[cfg(feature = "file")]
pub use file::Files;
pub use generator::Generator;
#[cfg(feature = "kafka")]
pub use kafka::Kafka;
#[cfg(feature = "kinesis")]
pub use kinesis::Kinesis;
pub use url::UrlOptions;
