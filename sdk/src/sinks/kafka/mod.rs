//! A Kafka topic, which gets each record exactly once. [`intent`] says how.

mod client;
mod intent;
mod settings;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer};
use xxhash_rust::xxh3::xxh3_64;

use self::client::{Client, hang_up};
use self::intent::{Finding, State};
use self::settings::Settings;
use super::state;
use crate::kafka_client::Tokens;
use crate::sink::{
    Checkpoints, Context, Description, Formatter, Guarantee, Prepared, Recovered, ValueAs,
};
use crate::{Error, ErrorKind, Iter, Record, Result, Sink, SplitId};

/// librdkafka's own `batch.size`.
const BATCH_BYTES: usize = 1_000_000;

/// Writes each record to a topic, with its own key, value, time and headers, in transactions.
/// Readers with `isolation.level=read_committed` get each exactly once.
///
/// A key goes to the partition that the Java client picks. A split's records with no key go to one
/// partition, and so stay in order. The topic must exist, and no other is needed.
///
/// ```
/// let sink = leftoff::sinks::Kafka::new("hub:9092", "edge-logs").set("compression.type", "zstd");
/// ```
#[must_use]
pub struct Kafka {
    settings: Settings,
    envelope: Option<Formatter>,
    link: Option<Link>,
    state: Option<State>,
    /// The store has a state of this job, so the broker may know it.
    is_stored: bool,
    /// The first recovery has succeeded.
    has_worked: bool,
    /// The client's `batch.size`. It is halved when the topic rejects a batch as too large.
    batch_bytes: usize,
}

struct Link {
    client: Client,
    /// `None` without transactions.
    group: Option<Arc<ConsumerGroupMetadata>>,
    partitions: i32,
    has_sent: bool,
}

impl Kafka {
    /// The topic of the cluster that these brokers belong to, as `host:port[,host:port]`.
    pub fn new(brokers: impl Into<String>, topic: impl Into<String>) -> Self {
        let brokers = Vec::from_iter(brokers.into().split(',').map(str::trim)).join(",");
        let settings = Settings {
            brokers,
            topic: topic.into(),
            guarantee: Guarantee::ExactlyOnce,
            client: Vec::new(),
            tokens: None,
        };
        let (envelope, link, state, is_stored, has_worked) = Default::default();
        Self { settings, envelope, link, state, is_stored, has_worked, batch_bytes: BATCH_BYTES }
    }

    /// Sets one of librdkafka's settings, as [the source](crate::sources::Kafka::set) takes them.
    /// `transactional.id` is only how the id starts, since each store needs one of its own.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.client.push((key.into(), value.into()));
        self
    }

    /// Gives the tokens for `sasl.mechanism=OAUTHBEARER`, as [the source's](crate::sources::Kafka::oauth_tokens) does.
    pub fn oauth_tokens(
        mut self,
        next: impl Fn() -> Result<String> + Send + Sync + 'static,
    ) -> Self {
        self.settings.tokens = Some(Tokens(Arc::new(next)));
        self
    }

    /// [`Guarantee::AtLeastOnce`] is for a broker that has no transactions.
    pub fn guarantee(mut self, guarantee: Guarantee) -> Self {
        self.settings.guarantee = guarantee;
        self
    }

    /// Makes each value the JSON object of [`Format::Jsonl`](crate::sink::Format::Jsonl), which has
    /// the split, the offset and the headers. The key and the time stay the record's.
    pub fn envelope(self, value_as: ValueAs) -> Self {
        Self { envelope: Some(Formatter::jsonl(value_as)), ..self }
    }

    pub(super) fn checked(self) -> Result<Self> {
        self.settings.check().map(|()| self)
    }

    fn connect(&self, transactional_id: Option<&str>) -> Result<Client> {
        let mut config = self.settings.config();
        if self.batch_bytes < BATCH_BYTES || self.settings.get("batch.size").is_none() {
            config.set("batch.size", self.batch_bytes.to_string());
        }
        config.extend(transactional_id.map(|id| ("transactional.id".into(), id.into())));
        Client::open(&self.settings, &config, self.has_worked)
    }

    /// The stored state if it is this store's own and for this topic, or else that of a new job.
    fn first_state(&mut self, context: &Context) -> Result<State> {
        if let Some(stored) = State::load(context.store())?
            && stored.topic == self.settings.topic
            && stored.stamp.holds_in(context.store())?
        {
            self.is_stored = true;
            return Ok(stored);
        }
        let (job, topic, stamp) = (state::new_job(), self.settings.topic.clone(), context.stamp()?);
        Ok(State {
            job,
            topic,
            stamp,
            partitions: i32::MAX,
            done: None,
            intent: None,
            checkpoints: Checkpoints::new(),
        })
    }

    /// Ends any open transaction of the job, and gives the checkpoints of the last that committed.
    fn recover_transactions(&mut self, context: &Context) -> Result<Checkpoints> {
        let mut state = self.state.clone().map_or_else(|| self.first_state(context), Ok)?;
        self.state = Some(state.clone());
        let id = self.settings.id_of(&state.job);
        let client = self.connect(Some(&id))?;
        state.partitions = state.partitions.min(client.partitions(Some(context))?);
        if self.is_stored {
            // Check for a copy of the store that has gone on, before `init_transactions` would
            // fence it. This early number may lack a commit whose markers are on their way, so only
            // `Ahead` can be trusted.
            let early = state.finding(client.number(context, &id, false)?.0);
            (early == Finding::Ahead).then(|| self.check_is_ours(&early)).transpose()?;
        }
        client.init_transactions(Some(context), !self.is_stored && !self.has_worked)?;
        let (number, group) = client.final_number(context, &id)?;
        let finding = state.finding(number);
        self.check_is_ours(&finding)?;
        // If the job's first transaction failed in this run, no number means that it did not
        // commit: none can have expired yet.
        let is_first = self.has_worked && state.done.is_none();
        if finding == Finding::CantTell && !is_first && state.is_ahead_of(context)? {
            tracing::warn!(
                "Kafka has no number for the last transaction to {}, so that is sent again; if it \
                 had committed and its number has expired, its records repeat",
                state.topic
            );
        }
        if state.intent.is_some() && finding != Finding::Committed {
            state.checkpoints.clear();
        }
        let was_in_doubt = state.intent.take().is_some();
        state.done = number;
        if was_in_doubt && !self.has_worked {
            context.store().commit(state.to_commit())?;
        }
        let group = group.map(Arc::new);
        self.link = Some(Link { client, group, partitions: state.partitions, has_sent: false });
        self.state.insert(state).not_behind(context)
    }

    fn check_is_ours(&self, finding: &Finding) -> Result<()> {
        let topic = &self.settings.topic;
        let (message, first) = match finding {
            Finding::Ahead => (
                format!(
                    "a copy of this store has written to {topic}, or this store is an older copy"
                ),
                "run only the newest copy",
            ),
            Finding::Behind => (
                format!(
                    "the cluster has gone back to before records that were committed to {topic}"
                ),
                "they may be lost there, and a reset reads them again",
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Diverged, message).with_hint(format!(
            "{first}. To go on from this store's checkpoints, restore a dump of it into a new store"
        )))
    }

    /// Halves the batch size after a rejection for size, which may be of the client's batch and not
    /// of any one record.
    fn failed(&mut self, error: Error) -> Error {
        if error.kind() == ErrorKind::Rejected
            && error.advice().is_some_and(|a| a.contains("max.message.bytes"))
        {
            self.batch_bytes = (self.batch_bytes / 2).max(16 << 10);
        }
        error
    }

    fn commit(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<()> {
        let Some(Link { client, group, has_sent: has_sent @ true, .. }) = &mut self.link else {
            return Ok(());
        };
        *has_sent = false;
        let (Some(group), Some(state)) = (group, &mut self.state) else {
            return client.flush(context);
        };
        let number = state.intend(checkpoints, fastrand::u32(..1 << 20));
        (state.stamp, self.is_stored) = (context.stamp()?, true);
        context.store().commit(state.to_commit())?;
        client.flush(context)?;
        client.send_number(context, group, number)?;
        client.until("commit a transaction", Some(context), |limit| {
            client.producer.commit_transaction(limit)
        })?;
        (state.done, state.intent) = (Some(number), None);
        Ok(())
    }

    fn send_all(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<()> {
        let link = self
            .link
            .as_mut()
            .ok_or_else(|| Error::new(ErrorKind::Closed, "the sink has not recovered"))?;
        if !std::mem::replace(&mut link.has_sent, true) && link.group.is_some() {
            link.client.until("begin a transaction", Some(context), |_| {
                link.client.producer.begin_transaction()
            })?;
        }
        let (keyless, mut envelope) =
            ((xxh3_64(split.as_bytes()) % link.partitions as u64) as i32, Vec::new());
        let mut rest = records.clone();
        for record in records {
            let mut value = record.value();
            if let Some(formatter) = &mut self.envelope {
                envelope.clear();
                formatter.append(split, rest.clone(), &mut envelope, 1);
                rest.next();
                value = envelope.strip_suffix(b"\n");
            }
            let message = || BaseRecord {
                topic: &self.settings.topic,
                partition: record.key().is_none().then_some(keyless),
                payload: value,
                key: record.key(),
                // Kafka has no times before 1970.
                timestamp: record
                    .timestamp()
                    .map(|time| time.as_millisecond())
                    .filter(|ms| *ms > 0),
                headers: headers(record).filter(|_| self.envelope.is_none()),
                delivery_opaque: (),
            };
            if link.client.producer.send(message()).is_err() {
                send_slowly(&link.client, context, message)?;
            }
        }
        Ok(())
    }
}

fn headers(record: Record<'_>) -> Option<OwnedHeaders> {
    let add = |headers: OwnedHeaders, (key, value)| headers.insert(Header { key, value });
    (record.headers().len() > 0).then(|| record.headers().fold(OwnedHeaders::new(), add))
}

/// Waits for room in the queue, or says why there will be none.
fn send_slowly<'a>(
    client: &Client,
    context: &Context,
    message: impl Fn() -> BaseRecord<'a, [u8], [u8]>,
) -> Result<()> {
    let fits = client.until("send records", Some(context), |_| {
        let is_empty = client.producer.in_flight_count() == 0;
        match client.producer.send(message()) {
            Err((KafkaError::MessageProduction(Code::QueueFull), _)) if is_empty => Ok(false),
            sent => sent.map(|()| true).map_err(|(cause, _)| cause),
        }
    })?;
    match fits {
        true => Ok(()),
        false => Err(Error::new(ErrorKind::Rejected, "it is larger than the client's queue")
            .with_hint("raise the output's setting queue.buffering.max.kbytes")),
    }
}

/// Warns if the last transaction may have committed. This run has another sink, and so lacks the
/// settings to ask the brokers.
pub(super) fn warn_of_interrupted_run(context: &Context) -> Result<()> {
    if let Some(state) = State::load(context.store())?
        && state.is_ahead_of(context)?
        && state.intent.is_some()
    {
        let topic = state.topic;
        tracing::warn!(
            "the last transaction to {topic} may have committed, so its records may repeat"
        );
    }
    Ok(())
}

impl Sink for Kafka {
    fn describe(&self) -> Description {
        // No limit on a commit's bytes, as the client's queue bounds memory. Commits are far apart,
        // as a transaction costs several round trips.
        let mut description = Description::new(self.settings.guarantee);
        description.topic =
            Some(format!("kafka://{}/{}", self.settings.brokers, self.settings.topic));
        description.paced(|pace| {
            (pace.bytes, pace.longest) = (usize::MAX, Duration::from_millis(500));
        })
    }

    fn probe(&mut self) -> Result<()> {
        self.settings.check()?;
        let id = self.settings.id_of(&state::new_job());
        let id = Some(&*id).filter(|_| self.settings.guarantee == Guarantee::ExactlyOnce);
        let client = self.connect(id)?;
        let transactions = |_| id.map_or(Ok(()), |_| client.init_transactions(None, true));
        let probed = client.partitions(None).and_then(transactions);
        hang_up(client);
        probed
    }

    fn recover(&mut self, context: &Context) -> Result<Recovered> {
        self.link.take().into_iter().for_each(hang_up);
        self.settings.check()?;
        let recovered = if self.settings.guarantee == Guarantee::ExactlyOnce {
            Recovered::InSink(self.recover_transactions(context)?)
        } else {
            let client = self.connect(None)?;
            let partitions = client.partitions(Some(context))?;
            self.link = Some(Link { client, group: None, partitions, has_sent: false });
            Recovered::InStore
        };
        self.has_worked = true;
        Ok(recovered)
    }

    fn write(&mut self, context: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        let count = records.len();
        self.send_all(context, split, records).map(|()| count).map_err(|error| self.failed(error))
    }

    fn prepare(&mut self, context: &Context, checkpoints: &Checkpoints) -> Result<Prepared> {
        self.commit(context, checkpoints)
            .map(|()| Prepared::done())
            .map_err(|error| self.failed(error))
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        self.link.iter().filter(|link| !link.has_sent).for_each(|link| link.client.idle());
        Ok(())
    }

    fn close(&mut self, context: &Context) -> Result<()> {
        self.link.take().into_iter().for_each(hang_up);
        let Some(state) = self.state.as_mut().filter(|_| self.is_stored) else { return Ok(()) };
        state.checkpoints.clear();
        context.store().commit(state.to_commit())
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka").field("topic", &self.settings.topic).finish_non_exhaustive()
    }
}
