//! The four calls that we make, in our own types.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::config::timeout::TimeoutConfig;
use aws_sdk_kinesis::config::{self, ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::primitives::{DateTime, DateTimeFormat};
use aws_sdk_kinesis::types::{self, ShardIteratorType, StreamStatus};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::Settings;
use super::mark::{self, ArrivalMark};
use crate::source::kit::{Peer, backoff};
use crate::sources::aws::{self, first_line};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, Sequence, SplitId, Timestamp};

/// A limit far above any quota, so that a listing with endless pages fails.
const MOST_SHARDS: usize = 1_000_000;
/// Throttled calls in a row, about 20 seconds of them, before the service counts as out of reach.
const MOST_THROTTLED: u32 = 10;

/// A stream, less its shards.
#[derive(Clone, Debug)]
pub(super) struct Summary {
    pub created_ms: i64,
    pub retention_ms: i64,
}

impl Summary {
    pub fn identity(&self) -> String {
        mark::timestamp(self.created_ms).to_string()
    }

    /// Says how this stream differs from the one that `checkpoint` is in, if it does.
    pub fn differs_from(&self, checkpoint: &Checkpoint) -> Option<String> {
        let (stored, now) = (checkpoint.identity(), self.identity());
        (!stored.is_empty() && stored != now.as_bytes()).then(|| {
            let stored = stored.escape_ascii();
            format!("the stream was created at {now}, and the one that was read at {stored}")
        })
    }

    pub fn checkpoint(&self, position: Position, mark: Option<ArrivalMark>) -> Checkpoint {
        let detail = mark.map(ArrivalMark::encode).unwrap_or_default();
        Checkpoint::new(position).with_identity(self.identity()).with_detail(detail)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Shard {
    pub id: SplitId,
    pub parents: Vec<SplitId>,
    pub is_closed: bool,
    pub hashes: RangeInclusive<u128>,
}

/// Where an iterator starts.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Seek {
    Oldest,
    Time(i64),
    Record(Sequence),
}

#[derive(Debug)]
pub(super) struct Record {
    pub sequence: Sequence,
    pub arrival_ms: i64,
    pub key: String,
    pub data: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct Page {
    pub records: Vec<Record>,
    /// `None` at the end of a closed shard.
    pub iterator: Option<String>,
    pub names_children: bool,
    pub behind_ms: i64,
    /// Whether the page is empty and the service says that no record is left to read. An empty page
    /// alone does not show that.
    pub is_at_tip: bool,
    pub now_ms: i64,
}

/// A failed call, by what the caller does next.
#[derive(Debug)]
pub(super) enum Refusal {
    Throttled(Error),
    /// The iterator or the page token is too old.
    Stale(Error),
    /// The stream, the shard or the position is not there.
    Unknown(Error),
    Other(Error),
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        let (Refusal::Throttled(error)
        | Refusal::Stale(error)
        | Refusal::Unknown(error)
        | Refusal::Other(error)) = refusal;
        error
    }
}

/// The time on the last response. Retention runs on the server's clock, and ours may be far out.
#[derive(Clone, Debug, Default)]
struct ServerClock(Arc<Mutex<Option<(i64, Instant)>>>);

impl Intercept for ServerClock {
    fn name(&self) -> &'static str {
        "ServerClock"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = context.response().headers().get("date");
        if let Some(Ok(date)) = date.map(|date| DateTime::from_str(date, DateTimeFormat::HttpDate))
        {
            *self.0.lock() = Some((millis(&date), Instant::now()));
        }
        Ok(())
    }
}

pub(super) struct Client {
    /// `None` after its credentials were refused.
    aws: Mutex<Option<aws_sdk_kinesis::Client>>,
    access: aws::Access,
    name: String,
    clock: ServerClock,
    peer: Peer,
}

impl Client {
    pub async fn connect(Settings { access, name, .. }: &Settings) -> Result<Self> {
        let (aws, clock, peer) = (Mutex::default(), ServerClock::default(), Peer::new("Kinesis"));
        let client = Self { aws, access: access.clone(), name: name.clone(), clock, peer };
        client.aws().await?;
        Ok(client)
    }

    async fn aws(&self) -> Result<aws_sdk_kinesis::Client> {
        if let Some(aws) = self.aws.lock().clone() {
            return Ok(aws);
        }
        let shared = Box::pin(self.access.loader().load()).await;
        check(&shared).await.map_err(|error| self.peer.refusal(error))?;
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(Duration::from_secs(10))
            .operation_timeout(Duration::from_secs(120));
        // The SDK's own retries would spend a shard's five reads a second behind our back.
        let config = config::Builder::from(&shared)
            .retry_config(RetryConfig::disabled())
            .timeout_config(timeouts.build())
            .interceptor(self.clock.clone());
        Ok(self.aws.lock().insert(aws_sdk_kinesis::Client::from_conf(config.build())).clone())
    }

    /// The server's time, in milliseconds. It may be up to a second behind, as the server gives
    /// whole seconds.
    pub fn now(&self) -> i64 {
        match *self.clock.0.lock() {
            Some((time_ms, seen)) => time_ms + seen.elapsed().as_millis() as i64,
            None => Timestamp::now().as_millisecond(),
        }
    }

    pub async fn summary(&self) -> Result<Summary> {
        let request = self.aws().await?.describe_stream_summary().stream_name(&self.name);
        let answer = self.patiently("describe", || request.clone().send()).await?;
        match answer.stream_description_summary {
            Some(stream) if stream.stream_status != StreamStatus::Creating => Ok(Summary {
                created_ms: millis(&stream.stream_creation_timestamp),
                retention_ms: i64::from(stream.retention_period_hours) * 3_600_000,
            }),
            _ => Err(self.unusable("is still being created")),
        }
    }

    pub async fn shards(&self) -> Result<Vec<Shard>> {
        let (mut shards, mut request) =
            (Vec::new(), self.aws().await?.list_shards().stream_name(&self.name));
        while shards.len() <= MOST_SHARDS {
            let page = self.patiently("list", || request.clone().send()).await?;
            shards.extend(page.shards.into_iter().flatten().map(shard));
            match page.next_token {
                // A request with a token may not name the stream.
                Some(token) => request = self.aws().await?.list_shards().next_token(token),
                None => return Ok(shards),
            }
        }
        Err(self.unusable("lists over a million shards"))
    }

    pub async fn iterator(&self, shard: &str, seek: Seek) -> Result<String, Refusal> {
        let request = self
            .aws()
            .await
            .map_err(Refusal::Other)?
            .get_shard_iterator()
            .stream_name(&self.name)
            .shard_id(shard);
        let request = match seek {
            Seek::Oldest => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
            Seek::Time(time_ms) => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(time_ms)),
            Seek::Record(sequence) => request
                .shard_iterator_type(ShardIteratorType::AtSequenceNumber)
                .starting_sequence_number(sequence.as_str()),
        };
        let answer = request.send().await.map_err(|error| self.refusal("seek in", &error))?;
        answer.shard_iterator.ok_or_else(|| Refusal::Other(self.unusable("gave no iterator")))
    }

    pub async fn page(&self, iterator: &str, limit: u16) -> Result<Page, Refusal> {
        let request = self
            .aws()
            .await
            .map_err(Refusal::Other)?
            .get_records()
            .shard_iterator(iterator)
            .limit(limit.into());
        let answer = request.send().await.map_err(|error| self.refusal("read", &error))?;
        let now_ms = self.now();
        let records = answer.records.into_iter().map(|record| {
            Some(Record {
                sequence: record.sequence_number.parse().ok().filter(is_sequence_number)?,
                arrival_ms: record.approximate_arrival_timestamp.as_ref().map_or(now_ms, millis),
                // Later versions of the client make this field optional, and both must build.
                key: Option::<String>::from(record.partition_key).unwrap_or_default(),
                data: record.data.into_inner(),
            })
        });
        let garbled = || Refusal::Other(self.unusable("gave a record with no sequence number"));
        let records = records.collect::<Option<Vec<_>>>().ok_or_else(garbled)?;
        let is_at_tip = records.is_empty() && answer.millis_behind_latest.unwrap_or(0) == 0;
        let now_ms = records.iter().map(|record| record.arrival_ms).fold(now_ms, i64::max);
        let names_children = answer.child_shards.is_some_and(|children| !children.is_empty());
        let (iterator, behind_ms) =
            (answer.next_shard_iterator, answer.millis_behind_latest.unwrap_or(0));
        Ok(Page { records, iterator, names_children, behind_ms, is_at_tip, now_ms })
    }

    async fn patiently<T, E, F>(&self, verb: &str, call: impl Fn() -> F) -> Result<T>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let mut throttled = 0;
        loop {
            match call().await.map_err(|error| self.refusal(verb, &error)) {
                Err(Refusal::Throttled(error)) => back_off(&mut throttled, error).await?,
                answer => return self.peer.login(Ok(answer?)),
            }
        }
    }

    fn unusable(&self, how: &str) -> Error {
        Error::new(ErrorKind::Unreachable, format!("the Kinesis stream {} {how}", self.name))
    }

    fn refusal<E>(&self, verb: &str, failure: &SdkError<E>) -> Refusal
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let status = failure.raw_response().map(|response| response.status().as_u16());
        let message = format!("can't {verb} the Kinesis stream {}", self.name);
        let cause = match (failure.code(), status) {
            // The later lines of a signature error quote the request, session token and all.
            (Some(code), _) => format!("{code}: {}", first_line(failure.message().unwrap_or(""))),
            (None, Some(status)) => format!("the answer (HTTP {status}) is not one of Kinesis's"),
            (None, None) => {
                let error = self.peer.broken(failure);
                return Refusal::Other(
                    Error::new(error.kind(), message).with_way_out_of(&error).with_cause(error),
                );
            }
        };
        let error = |kind| Error::new(kind, &message).with_cause(cause.clone());
        match failure.code() {
            Some(
                "ProvisionedThroughputExceededException"
                | "LimitExceededException"
                | "KMSThrottlingException"
                | "ThrottlingException",
            ) => Refusal::Throttled(error(ErrorKind::Unreachable)),
            Some("ExpiredIteratorException" | "ExpiredNextTokenException") => {
                Refusal::Stale(error(ErrorKind::Unreachable))
            }
            Some("ResourceNotFoundException") => Refusal::Unknown(
                error(ErrorKind::NotFound).with_hint("check its name, the region and the account"),
            ),
            Some("InvalidArgumentException") => Refusal::Unknown(error(ErrorKind::InvalidInput)),
            Some(code) if aws::refuses_credentials(code) => {
                *self.aws.lock() = None;
                Refusal::Other(self.peer.refusal(
                    error(ErrorKind::InvalidInput).with_hint("check the credentials and the clock"),
                ))
            }
            Some("ResourceInUseException" | "RequestTimeout") | None => {
                Refusal::Other(error(ErrorKind::Unreachable))
            }
            Some(_) if matches!(status, Some(408 | 429 | 500..)) => {
                Refusal::Other(error(ErrorKind::Unreachable))
            }
            Some(_) => Refusal::Other(error(ErrorKind::InvalidInput).with_hint(
                "check the credentials and the clock; reading takes kinesis:DescribeStreamSummary, \
                 ListShards, GetShardIterator and GetRecords, and kms:Decrypt if it is encrypted",
            )),
        }
    }
}

/// Finds the settings that no retry would mend.
async fn check(config: &aws_config::SdkConfig) -> Result<()> {
    config.endpoint_url().map_or(Ok(()), |url| aws::check_endpoint("Kinesis", url))?;
    if config.region().is_none() {
        return Err(Error::invalid("no AWS region is set")
            .with_hint("set AWS_REGION, or write kinesis://STREAM?region=REGION"));
    }
    aws::credentials(config).await.map(drop)
}

/// Waits out one more throttled call, or gives its error back after too many.
pub(super) async fn back_off(in_a_row: &mut u32, error: Error) -> Result<()> {
    *in_a_row += 1;
    if *in_a_row >= MOST_THROTTLED {
        return Err(error);
    }
    tracing::debug!("backing off: {}", error.summary());
    // A shard allows five reads a second, so shorter pauses would be wasted.
    tokio::time::sleep(backoff(*in_a_row + 3)).await;
    Ok(())
}

fn shard(shard: types::Shard) -> Shard {
    let parents = shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id);
    let end = shard.sequence_number_range.and_then(|range| range.ending_sequence_number);
    let parents = parents.map(SplitId::from).collect();
    let hashes = shard.hash_key_range.and_then(|range| {
        Some(range.starting_hash_key.parse().ok()?..=range.ending_hash_key.parse().ok()?)
    });
    let hashes = hashes.filter(|range| !range.is_empty()).unwrap_or(0..=u128::MAX);
    Shard { id: shard.shard_id.into(), parents, is_closed: end.is_some(), hashes }
}

/// The service's own pattern: up to 129 digits.
fn is_sequence_number(sequence: &Sequence) -> bool {
    sequence.as_str().len() <= 129 && sequence.parts().count() == 1
}

/// A time in milliseconds. It is rounded, as it came as a floating-point number of seconds, and
/// clamped so that sums can't overflow.
fn millis(time: &DateTime) -> i64 {
    time.secs().clamp(0, 250_000_000_000) * 1000
        + i64::from((time.subsec_nanos() + 500_000) / 1_000_000)
}
