//! Amazon Kinesis Data Streams.
//!
//! `client` alone knows the AWS SDK. `shards` turns a listing into splits, `cursor` judges each
//! page of a shard, and neither does I/O. `stream` and `reader` drive them.

mod aggregate;
mod client;
mod cursor;
mod mark;
mod reader;
mod shards;
mod stream;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore};

use self::mark::ArrivalMark;
use self::stream::Stream;
use super::UrlOptions;
use super::aws::{Access, is_name};
use crate::source::kit::Address;
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId};

/// One Kinesis stream. Its splits are its shards, and it follows their splits and merges.
///
/// A record is at `at:SEQUENCE.SUBINDEX`, where the sub-index counts the records inside a KPL
/// aggregate. What is not set here comes from the usual `AWS_*` variables, profiles and roles.
///
/// ```
/// let source = leftoff::sources::Kinesis::new("orders").region("eu-west-1");
/// ```
#[must_use]
pub struct Kinesis {
    settings: Settings,
    stream: OnceCell<Arc<Stream>>,
}

#[derive(Clone)]
struct Settings {
    name: String,
    access: Access,
    records_per_read: u16,
    concurrent_reads: usize,
    poll_interval: Duration,
}

impl Kinesis {
    /// The stream of this name. Nothing is contacted yet.
    pub fn new(stream: impl Into<String>) -> Self {
        let settings = Settings {
            name: stream.into(),
            access: Access::default(),
            records_per_read: 10_000,
            concurrent_reads: 8,
            poll_interval: Duration::from_secs(1),
        };
        Self { settings, stream: OnceCell::new() }
    }

    /// The service's URL, in place of `AWS_ENDPOINT_URL`. It is never stored.
    pub fn endpoint(mut self, url: impl Into<String>) -> Self {
        self.settings.access.endpoint = Some(url.into());
        self
    }

    /// The region, in place of `AWS_REGION`.
    pub fn region(mut self, region: impl Into<String>) -> Self {
        self.settings.access.region = Some(region.into());
        self
    }

    /// Static credentials. No others are then looked for.
    pub fn credentials(mut self, key_id: impl Into<String>, secret: impl Into<String>) -> Self {
        self.settings.access.keys = Some((key_id.into(), secret.into()));
        self
    }

    /// The session token that goes with temporary [credentials](Self::credentials).
    pub fn session_token(mut self, token: impl Into<String>) -> Self {
        self.settings.access.session_token = Some(token.into());
        self
    }

    /// The most records that one read asks for, from 2 to the default, 10,000.
    pub fn records_per_read(mut self, records: usize) -> Self {
        self.settings.records_per_read = records.clamp(2, 10_000) as u16;
        self
    }

    /// How many shards may have a read under way or waiting for room, from 1 to 1,024. Each holds
    /// up to 10 MiB of records, so this bounds memory for any number of shards. 8 by default.
    pub fn concurrent_reads(mut self, reads: usize) -> Self {
        self.settings.concurrent_reads = reads.clamp(1, 1024);
        self
    }

    /// How long a shard with nothing new rests, from 200 ms to a minute. One second by default.
    pub fn poll_interval(mut self, interval: Duration) -> Self {
        self.settings.poll_interval = interval.clamp(reader::PACE, Duration::from_secs(60));
        self
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only("Kinesis", &[])?;
        let address = Address::parse(url, "kinesis://STREAM[?region=REGION]", &["region"])?;
        if address.user.is_some() || address.password.is_some() || !address.path.is_empty() {
            return Err(bad_name("a Kinesis URL has only a stream's name, and a region"));
        }
        let source = address
            .query
            .only("region")?
            .into_iter()
            .fold(Self::new(address.hosts.join(",")), Self::region);
        source.settings.check().map(|()| source)
    }

    async fn stream(&self) -> Result<&Arc<Stream>> {
        let connect = async || {
            self.settings.check()?;
            Stream::connect(self.settings.clone()).await.map(Arc::new)
        };
        self.stream.get_or_try_init(connect).await
    }
}

impl Settings {
    /// A bad name is not repeated, since it may be a secret in the wrong place.
    fn check(&self) -> Result<()> {
        if !is_name(&self.name) {
            return Err(bad_name("a Kinesis stream's name is 1 to 128 letters, digits, _ . or -"));
        }
        match self.access.region.as_deref().is_none_or(is_name) {
            true => Ok(()),
            false => Err(bad_name("an AWS region is a name such as eu-west-1")),
        }
    }
}

fn bad_name(why: &str) -> Error {
    Error::invalid(why).with_hint(
        "write kinesis://STREAM[?region=REGION], and give the rest in AWS_ENDPOINT_URL, \
         AWS_PROFILE or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    )
}

impl Source for Kinesis {
    fn capabilities(&self) -> Capabilities {
        if self.settings.check().is_err() {
            return Capabilities::new();
        }
        let mut url = format!("kinesis://{}", self.settings.name);
        url.extend(self.settings.access.region.as_ref().map(|region| format!("?region={region}")));
        Capabilities::new().with_url(url).locates_stored().fixed_positions()
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.stream().await?.list(known).await
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let stream = self.stream().await?;
        if let (Target::Stored(stored), [split]) = (&at, splits) {
            return Ok(vec![reader::probe(stream, split, stored).await?]);
        }
        let summary = stream.summary(Duration::ZERO).await?;
        let now = stream.client.now();
        let time = match at {
            Target::Earliest | Target::FirstChange => None,
            Target::Time(time) if time.as_millisecond() <= now - summary.retention_ms => None,
            Target::Time(time) if time.as_millisecond() <= now => Some(time.as_millisecond()),
            Target::Time(_) | Target::Latest => {
                // The server gives its time in whole seconds, so use the start of its next second
                // and wait for that. Records written before this call are then before the position,
                // and those written after it are not, whatever the local clock says.
                tokio::time::sleep(Duration::from_secs(1)).await;
                Some(now + 1000)
            }
            Target::Stored(_) => return Err(Error::invalid("a checkpoint belongs to one shard")),
            Target::Group(_) => {
                return Err(Error::new(ErrorKind::Unsupported, "Kinesis has no consumer groups")
                    .with_hint("for a KCL application's positions, restore its lease table"));
            }
        };
        let position = time.map_or(Position::Beginning, mark::position_at);
        let found =
            summary.checkpoint(position, Some(ArrivalMark::idle(time.unwrap_or(now), &summary)));
        Ok(splits.iter().map(|split| stream.has(split).then(|| found.clone())).collect())
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        let (stream, mut found) = (self.stream().await?, Vec::new());
        for some in stored.chunks(self.settings.concurrent_reads) {
            let questions = some.iter().map(|(shard, at)| reader::backlog(stream, shard, at));
            found.extend(futures_util::future::try_join_all(Vec::from_iter(questions)).await?);
        }
        Ok(found)
    }

    async fn read(&self, link: Link) -> Result<()> {
        let stream = self.stream().await?;
        let turns = Arc::new(Semaphore::new(self.settings.concurrent_reads));
        link.serve(|feed| reader::read(stream.clone(), turns.clone(), link.clone(), feed)).await
    }
}

impl Clone for Kinesis {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone(), stream: OnceCell::new() }
    }
}

impl fmt::Debug for Kinesis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kinesis").field("url", &self.capabilities().url()).finish_non_exhaustive()
    }
}
