//! Questions about one stream, through the JetStream API.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use async_nats::RequestErrorKind;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::connection::{Connection, unreachable};
use super::cursor::{Halt, State, StreamCursor};
use super::message::{Message, Stamp, Stored, parse_time_ns};
use super::settings::Settings;
use super::subject;
use crate::source::kit::Peer;
use crate::{Error, ErrorKind, Result, Timestamp};

const NO_CONSUMER: u32 = 10014;
const TOO_MANY_CONSUMERS: u32 = 10026;
const NO_MESSAGE: u32 = 10037;
const NO_JETSTREAM_FOR_ACCOUNT: u32 = 10039;
const NO_STREAM: u32 = 10059;

/// What outlives a connection.
pub(super) struct Shared {
    peer: Peer,
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    attempts: AtomicUsize,
    /// Whether the stream has been found once. After that, a missing stream is an outage rather
    /// than a wrong name.
    has_seen_stream: AtomicBool,
    /// How many messages to ask for one by one, before a consumer is tried again.
    pub single_reads: AtomicUsize,
}

impl Shared {
    pub fn new() -> Self {
        let (connection, attempts, has_seen_stream, single_reads) = Default::default();
        Self { peer: Peer::new("NATS"), connection, attempts, has_seen_stream, single_reads }
    }
}

/// The stream, as one connection sees it.
pub(super) struct Stream<'a> {
    pub settings: &'a Settings,
    pub shared: &'a Shared,
    pub connection: Arc<Connection>,
}

/// An error in the API's answer.
#[derive(Deserialize)]
pub(super) struct Refusal {
    code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    description: String,
}

#[derive(Deserialize)]
struct Info {
    created: String,
    config: Config,
    state: Range,
    cluster: Option<Cluster>,
}

#[derive(Deserialize)]
struct Config {
    retention: String,
    #[serde(default)]
    max_msgs_per_subject: i64,
    subjects: Option<Vec<String>>,
    mirror: Option<IgnoredAny>,
    sources: Option<IgnoredAny>,
    subject_transform: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Range {
    messages: u64,
    first_seq: u64,
    last_seq: u64,
    last_ts: String,
    #[serde(default)]
    num_deleted: u64,
    #[serde(default)]
    deleted: Vec<u64>,
}

#[derive(Deserialize)]
struct Cluster {
    leader: Option<String>,
    replicas: Option<IgnoredAny>,
}

impl<'a> Stream<'a> {
    /// Uses the last connection if it is sound, and otherwise tries each server once.
    pub async fn open(settings: &'a Settings, shared: &'a Shared) -> Result<Self> {
        settings.check()?;
        let mut slot = shared.connection.lock().await;
        let mut found =
            slot.take().filter(|old| old.check().is_ok()).ok_or_else(|| unreachable(""));
        for _ in &settings.hosts {
            if found.as_ref().is_err_and(|error| error.kind().is_transient()) {
                let turn = shared.attempts.fetch_add(1, Relaxed) % settings.hosts.len();
                found = Connection::open(settings, &shared.peer, &settings.hosts[turn])
                    .await
                    .map(Arc::new);
            }
        }
        Ok(Self { settings, shared, connection: slot.insert(found?).clone() })
    }

    /// Asks `$JS.API.{call}.{stream}{rest}`.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        call: &str,
        rest: &str,
        request: Option<Value>,
    ) -> Result<Result<T, Refusal>> {
        #[derive(Deserialize)]
        struct Outcome {
            error: Option<Refusal>,
        }
        let (client, host) = (&self.connection.client, &self.connection.host);
        let subject = format!("$JS.API.{call}.{}{rest}", self.settings.stream);
        let body = request.map(|request| request.to_string()).unwrap_or_default();
        let answer = self.connection.wait(client.request(subject, body.into())).await?;
        let answer = answer.map_err(|error| match error.kind() {
            RequestErrorKind::NoResponders if !client.server_info().jetstream => self
                .missing(ErrorKind::Unsupported, format!("the NATS server {host} has no JetStream"))
                .with_hint("start it with --jetstream"),
            _ => unreachable(format!("JetStream at {host} does not answer: {error}")),
        })?;
        match serde_json::from_slice(&answer.payload).map_err(|_| self.garbled())? {
            Outcome { error: Some(refusal) } => Ok(Err(refusal)),
            _ => serde_json::from_slice(&answer.payload).map(Ok).map_err(|_| self.garbled()),
        }
    }

    pub fn garbled(&self) -> Error {
        unreachable(format!("can't make sense of the NATS server {}", self.connection.host))
    }

    fn missing(&self, kind: ErrorKind, message: String) -> Error {
        match self.shared.has_seen_stream.load(Relaxed) {
            true => unreachable(message),
            false => Error::new(kind, message),
        }
    }

    pub fn explain(&self, refusal: Refusal) -> Error {
        let (host, name) = (&self.connection.host, &self.settings.stream);
        let message = format!("the NATS server {host} says of {name}: {}", refusal.description);
        match (refusal.err_code, refusal.code) {
            (NO_STREAM, _) => self
                .missing(
                    ErrorKind::NotFound,
                    format!("the NATS server {host} has no stream {name}"),
                )
                .with_hint("`nats stream ls` lists the streams of this login's account"),
            (NO_JETSTREAM_FOR_ACCOUNT, _) => self
                .missing(ErrorKind::Unsupported, message)
                .with_hint("log in to the account that has the stream"),
            (NO_CONSUMER | TOO_MANY_CONSUMERS, _) | (_, 408 | 429 | 500..) => unreachable(message),
            _ => Error::invalid(message),
        }
    }

    pub async fn state(&self) -> Result<State> {
        let answer = self.ask("STREAM.INFO", "", None).await?;
        let Info { created, config, state, cluster } = answer.map_err(|no| self.explain(no))?;
        let name = &self.settings.stream;
        if config.retention != "limits" {
            let message = format!(
                "the stream {name} has {} retention: it drops a message once that is acked, \
                 so it can't be read from a checkpoint",
                config.retention
            );
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("read a stream with limits retention"));
        }
        self.shared.has_seen_stream.store(true, Relaxed);
        // With no leader any replica answers, however far behind it is, so the state can't be
        // trusted.
        if cluster.is_some_and(|group| group.replicas.is_some() && group.leader.is_none()) {
            return Err(unreachable(format!("the stream {name} has no leader")));
        }
        let end = state.last_seq.saturating_add(1);
        let last = parse_time_ns(&state.last_ts).filter(|_| state.last_seq > 0);
        let is_fed = config.mirror.or(config.sources).or(config.subject_transform).is_some();
        Ok(State {
            created_ns: parse_time_ns(&created).ok_or_else(|| self.garbled())?,
            first: if state.messages == 0 { end } else { state.first_seq.clamp(1, end) },
            end,
            last: last.map(|time_ns| Stamp { sequence: state.last_seq, time_ns }),
            subjects: config.subjects.filter(|_| !is_fed),
            evicted: if config.max_msgs_per_subject > 0 { state.num_deleted } else { 0 },
        })
    }

    /// How many sequences of `range` are missing from the stream, given that `found` messages were
    /// read there. The rest are not all missing: some may be of subjects that no filter wants.
    pub async fn count_missing(
        &self,
        range: std::ops::Range<u64>,
        found: usize,
        state: &State,
    ) -> Result<u64> {
        /// A longer list of deleted sequences would not fit in an answer. Every sequence that was
        /// not read then counts as missing.
        const MOST_LISTED: u64 = 50_000;
        let others =
            range.end.saturating_sub(range.start).saturating_sub(found as u64).min(state.evicted);
        if others == 0 || self.settings.filters.is_empty() || state.evicted > MOST_LISTED {
            return Ok(others);
        }
        let answer =
            self.ask::<Info>("STREAM.INFO", "", Some(json!({ "deleted_details": true }))).await?;
        let deleted = answer.map_err(|no| self.explain(no))?.state.deleted;
        Ok(others.min(deleted.iter().filter(|sequence| range.contains(sequence)).count() as u64))
    }

    async fn get(&self, request: Value) -> Result<Option<Message>> {
        #[derive(Deserialize)]
        struct Answer {
            message: Stored,
        }
        match self.ask("STREAM.MSG.GET", "", Some(request)).await? {
            Ok(Answer { message }) => {
                Ok(Some(Message::from_stored(message).ok_or_else(|| self.garbled())?))
            }
            Err(refusal) if refusal.err_code == NO_MESSAGE => Ok(None),
            Err(refusal) => Err(self.explain(refusal)),
        }
    }

    async fn first_match(&self, filter: &str, from: u64) -> Result<Option<Message>> {
        match self.get(json!({ "seq": from, "next_by_subj": filter })).await? {
            Some(message) if message.stamp.sequence < from => Err(self.garbled()),
            found => Ok(found),
        }
    }

    /// The first message at or after `from` that passes a filter.
    pub async fn first_wanted(&self, from: u64) -> Result<Option<Message>> {
        if self.settings.filters.is_empty() {
            return self.first_match(">", from).await;
        }
        let mut first = None;
        for filter in &self.settings.filters {
            let found = self.first_match(filter, from).await?;
            first = found.into_iter().chain(first).min_by_key(|message| message.stamp.sequence);
        }
        Ok(first)
    }

    /// [`StreamCursor::judge`], after fetching the message that now has the witness's sequence.
    pub async fn judge(&self, cursor: &StreamCursor, state: &State) -> Result<Option<Halt>> {
        let found = match cursor.witness.filter(|witness| witness.sequence > 0) {
            Some(witness) => self.get(json!({ "seq": witness.sequence })).await?,
            None => None,
        };
        Ok(cursor.judge(state, found.map(|message| message.stamp)))
    }

    /// Refuses a filter that can match no subject of the stream. A mistyped one would skip the
    /// whole stream with no error.
    pub async fn check_filters(&self, state: &State) -> Result<()> {
        let Some(subjects) = &state.subjects else { return Ok(()) };
        for filter in &self.settings.filters {
            if !subjects.iter().any(|subject| subject::overlap(subject, filter))
                && self.first_match(filter, 1).await?.is_none()
            {
                let name = &self.settings.stream;
                return Err(Error::invalid(format!("no subject of {name} matches {filter}"))
                    .with_hint(format!("its subjects are {}", subjects.join(", "))));
            }
        }
        Ok(())
    }

    /// The first message at or after `time`, by halving. The server's own search falls back on the
    /// start of the stream when it meets deleted messages.
    pub async fn search(&self, time: Timestamp, state: &State) -> Result<StreamCursor> {
        let (mut low, mut high) = (state.first, state.end);
        while low < high {
            let middle = low.midpoint(high);
            match self.first_match(">", middle).await?.map(|message| message.stamp) {
                Some(stamp) if i128::from(stamp.time_ns) < time.as_nanosecond() => {
                    low = high.min(stamp.sequence + 1);
                }
                _ => high = middle,
            }
        }
        Ok(if low == state.first {
            StreamCursor::earliest(state)
        } else {
            StreamCursor::at(low, state)
        })
    }
}
