//! The formats, and how to read a file of one.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// A kind of file that holds positions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// leftoff's own dump, in JSON Lines: all that a store holds.
    #[default]
    Native,
    /// `topic,partition,offset`, or with a leading group, as `kafka-consumer-groups` exports it.
    KafkaCsv,
    /// The table that `kafka-consumer-groups --describe` prints. It is only read.
    KafkaDescribe,
    /// A sink connector's offsets, from Kafka Connect's REST API.
    Connect,
    /// A Druid Kafka supervisor's offsets.
    Druid,
    /// Spark's `startingOffsets` for Kafka.
    Spark,
    /// A DynamoDB scan of a Kinesis Client Library lease table. It is only read.
    Kcl,
}

impl Format {
    /// Every format.
    pub const ALL: &[Self] = &[
        Self::Native,
        Self::KafkaCsv,
        Self::KafkaDescribe,
        Self::Connect,
        Self::Druid,
        Self::Spark,
        Self::Kcl,
    ];

    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::KafkaCsv => "kafka-csv",
            Self::KafkaDescribe => "kafka-describe",
            Self::Connect => "connect",
            Self::Druid => "druid",
            Self::Spark => "spark",
            Self::Kcl => "kcl",
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|format| format.name() == name).ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|format| format.name())).join(", ");
            Error::invalid(format!("{name:?} is not a format; the formats are {names}"))
        })
    }
}

/// How to read a file. The default detects its format, and refuses what is ambiguous.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ReadOptions {
    pub(super) format: Option<Format>,
    pub(super) group: Option<String>,
    pub(super) last_read: bool,
}

impl ReadOptions {
    /// The default options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads the file as this format, rather than detecting it.
    pub fn format(self, format: impl Into<Option<Format>>) -> Self {
        Self { format: format.into(), ..self }
    }

    /// Takes only this consumer group's offsets, or in a KCL table this stream's.
    pub fn group(self, group: impl Into<Option<String>>) -> Self {
        Self { group: group.into(), ..self }
    }

    /// Says that the file holds last-read offsets, so that one is added to each. KCL's checkpoints
    /// are always taken as last read.
    pub fn last_read(self, last_read: bool) -> Self {
        Self { last_read, ..self }
    }
}
