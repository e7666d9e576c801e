//! A producer, waiting for the brokers, and what their errors mean.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::client::{ClientContext, OAuthToken};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::{Offset, TopicPartitionList};

use super::settings::Settings;
use crate::sink::Context;
use crate::{Error, ErrorKind, Result};

/// How long a stop waits for the brokers.
const PATIENCE_AT_STOP: Duration = Duration::from_secs(5);
/// How long a probe waits for the brokers. A new cluster makes its log of transactions when it is
/// first asked to.
const PATIENCE_TO_PROBE: Duration = Duration::from_secs(15);
/// After this the brokers count as out of reach. It is a transaction's usual time limit.
const SLOWEST_ANSWER: Duration = Duration::from_secs(60);
const AT_LEAST_ONCE: &str = "?guarantee=at-least-once";

/// Collects the errors that librdkafka reports through callbacks.
#[derive(Clone)]
pub(super) struct Reports {
    settings: Arc<Settings>,
    heard: Arc<Mutex<Heard>>,
}

#[derive(Default)]
struct Heard {
    /// The error of the first record that librdkafka gave up on. Only a new producer clears it.
    undelivered: Option<Code>,
    are_all_down: bool,
    last: Option<(Code, String)>,
}

impl ClientContext for Reports {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        let token = self.settings.tokens()?.ok_or("there are no tokens")?.next()?;
        let (value, principal_name) = (token.value.expose().into(), "leftoff".into());
        Ok(OAuthToken { token: value, principal_name, lifetime_ms: token.expiry_ms })
    }

    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        tracing::debug!("librdkafka: {}", self.settings.redact(line));
    }

    fn error(&self, error: KafkaError, text: &str) {
        let mut heard = self.heard.lock();
        match error.rdkafka_error_code() {
            Some(Code::AllBrokersDown) => heard.are_all_down = true,
            code => heard.last = code.map(|code| (code, self.settings.redact(text))),
        }
    }
}

impl ProducerContext for Reports {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = result {
            let code = error.rdkafka_error_code().unwrap_or(Code::Fail);
            // One failure purges the records around it, and those may be reported first. So a real
            // cause replaces a purge.
            let undelivered = &mut self.heard.lock().undelivered;
            if undelivered
                .is_none_or(|first| matches!(first, Code::PurgeQueue | Code::PurgeInflight))
            {
                *undelivered = Some(code);
            }
        }
    }
}

impl ConsumerContext for Reports {}

pub(super) struct Client {
    pub producer: Arc<BaseProducer<Reports>>,
    reports: Reports,
    /// The brokers have answered in this run, so a refusal is an outage and not a mistyped setting.
    has_worked: bool,
}

impl Client {
    pub fn open(settings: &Settings, config: &ClientConfig, has_worked: bool) -> Result<Self> {
        let reports = Reports { settings: Arc::new(settings.clone()), heard: Arc::default() };
        let producer = config.create_with_context(reports.clone());
        Ok(Self {
            producer: Arc::new(producer.map_err(|cause| settings.bad_setting(cause))?),
            reports,
            has_worked,
        })
    }

    /// The number of the topic's partitions.
    pub fn partitions(&self, context: Option<&Context>) -> Result<i32> {
        let Settings { topic, brokers, .. } = &*self.reports.settings;
        let found = self.until("look up the topic", context, |limit| {
            let metadata = self.producer.client().fetch_metadata(Some(topic), limit)?;
            let found =
                metadata.topics().first().map(|found| (found.error(), found.partitions().len()));
            match found.unwrap_or_default() {
                (Some(code), _) => Err(KafkaError::MetadataFetch(code.into())),
                (None, count) => Ok(count as i32),
            }
        });
        match found {
            Ok(0) => Err(Error::new(
                ErrorKind::Unreachable,
                format!("{topic} at {brokers} has no partition yet"),
            )),
            found => found,
        }
    }

    /// The offset that `group` has for the topic's first partition, which is the number of the last
    /// transaction. With `is_stable`, it waits for any open transaction that would change the
    /// offset.
    pub fn number(
        &self,
        context: &Context,
        group: &str,
        is_stable: bool,
    ) -> Result<(Option<i64>, Option<ConsumerGroupMetadata>)> {
        let settings = &self.reports.settings;
        let mut config = settings.config();
        config.set("group.id", group).set("enable.auto.commit", "false");
        config
            .set("isolation.level", if is_stable { "read_committed" } else { "read_uncommitted" });
        let consumer: BaseConsumer<Reports> = config
            .create_with_context(self.reports.clone())
            .map_err(|cause| settings.bad_setting(cause))?;
        let number =
            self.until("read the number of its last transaction", Some(context), |limit| {
                // The consumer is given its OAuth token, if it needs one, only when it is polled.
                consumer.poll(Duration::ZERO);
                let mut asked = TopicPartitionList::new();
                asked.add_partition(&settings.topic, 0);
                let answer = consumer.committed_offsets(asked, limit)?;
                answer.elements().iter().try_fold(None, |_, found| {
                    found.error()?;
                    Ok(if let Offset::Offset(number) = found.offset() {
                        Some(number)
                    } else {
                        None
                    })
                })
            });
        let metadata = consumer.group_metadata();
        hang_up(consumer);
        Ok((number?, metadata))
    }

    /// The stable [`number`](Self::number), once [`init_transactions`](Self::init_transactions) has
    /// ended the job's last transaction.
    ///
    /// If only the stable number gets no answer, the brokers have lost that transaction's markers.
    /// Nothing says whether it was to commit, so only an operator may end it.
    pub fn final_number(
        &self,
        context: &Context,
        group: &str,
    ) -> Result<(Option<i64>, Option<ConsumerGroupMetadata>)> {
        let began = Instant::now();
        self.number(context, group, true).map_err(|error| {
            let is_hanging =
                began.elapsed() >= patience(context) && self.number(context, group, false).is_ok();
            if !is_hanging {
                return error;
            }
            let Settings { brokers, topic, .. } = &*self.reports.settings;
            let message = format!("Kafka at {brokers} has left a transaction of {group} hanging");
            // The sink goes on once the offset is free, and its next commit would take in whatever
            // still hangs in the topic.
            Error::new(ErrorKind::Unreachable, message).with_hint(format!(
                "abort it with kafka-transactions.sh: in {topic} first, and in __consumer_offsets last"
            ))
        })
    }

    /// Adds `number` to the open transaction, as the group's offset.
    ///
    /// librdkafka's call ignores its time limit while the coordinator is down, so it is made on
    /// another thread, which can be left behind. The next producer fences whatever that still sends.
    pub fn send_number(
        &self,
        context: &Context,
        group: &Arc<ConsumerGroupMetadata>,
        number: i64,
    ) -> Result<()> {
        let (producer, group) = (self.producer.clone(), group.clone());
        let topic = self.reports.settings.topic.clone();
        let ((ask, asked), (answer, answered)) = (mpsc::channel::<Duration>(), mpsc::channel());
        let send = move |limit| {
            let mut offsets = TopicPartitionList::new();
            offsets.add_partition_offset(&topic, 0, Offset::Offset(number))?;
            producer.send_offsets_to_transaction(&offsets, &group, limit)
        };
        std::thread::Builder::new()
            .name("leftoff-offsets".into())
            .spawn(move || asked.iter().try_for_each(|limit| answer.send(send(limit))))
            .map_err(|cause| Error::io("can't start a thread", cause))?;
        let mut is_asked = false;
        self.until("commit a transaction", Some(context), |limit| {
            if !is_asked {
                let _ = ask.send(limit);
            }
            let answer = answered.recv_timeout(limit);
            is_asked = answer.is_err();
            answer.unwrap_or(Err(KafkaError::Global(Code::OperationTimedOut)))
        })
    }

    /// Waits until every record that was sent is with the brokers.
    pub fn flush(&self, context: &Context) -> Result<()> {
        self.until("send records", Some(context), |_| {
            self.producer.flush(Duration::from_millis(1))
        })?;
        self.check_reports("send records")
    }

    /// Serves callbacks between transactions, and forgets an outage that held up no call.
    pub fn idle(&self) {
        self.producer.poll(Duration::from_millis(1));
        self.reports.heard.lock().are_all_down = false;
    }

    /// Repeats `attempt`, which is given its time limit, until it succeeds, fails in a way that
    /// waiting can't mend, or has taken too long.
    pub fn until<T>(
        &self,
        what: &str,
        context: Option<&Context>,
        mut attempt: impl FnMut(Duration) -> KafkaResult<T>,
    ) -> Result<T> {
        let (began, mut limit) = (Instant::now(), Duration::from_millis(500));
        let patience = context.map_or(PATIENCE_TO_PROBE, patience);
        loop {
            let cause = match attempt(limit) {
                Ok(answer) => return Ok(answer),
                Err(cause) => cause,
            };
            self.producer.poll(Duration::from_millis(1));
            self.check_reports(what)?;
            let (code, text) = match &cause {
                KafkaError::Transaction(error) => (error.code(), error.string()),
                cause => cause
                    .rdkafka_error_code()
                    .map_or((Code::Fail, cause.to_string()), |code| (code, code.to_string())),
            };
            let is_slow = match &cause {
                KafkaError::Transaction(error) => error.is_retriable(),
                _ => matches!(
                    code,
                    Code::OperationTimedOut | Code::BrokerTransportFailure | Code::QueueFull
                ),
            };
            if !is_slow {
                return Err(self.error(what, code, &text));
            }
            if began.elapsed() >= patience
                || context.is_some_and(|c| c.is_stopped_for(PATIENCE_AT_STOP))
            {
                return Err(self.unreachable(&format!("no answer when asked to {what}")));
            }
            limit = (limit * 2).min(Duration::from_secs(4));
        }
    }

    fn check_reports(&self, what: &str) -> Result<()> {
        let heard = self.reports.heard.lock();
        match (heard.undelivered, &heard.last) {
            (Some(code), _) => Err(self.error(what, code, &code.to_string())),
            (_, Some((code @ (Code::Authentication | Code::SSL), text))) if !self.has_worked => {
                Err(self.error(what, *code, text))
            }
            (_, last) if heard.are_all_down => {
                Err(self.unreachable(last.as_ref().map_or("no broker is up", |(_, text)| text)))
            }
            _ => Ok(()),
        }
    }

    fn unreachable(&self, why: &str) -> Error {
        let brokers = &self.reports.settings.brokers;
        Error::new(ErrorKind::Unreachable, format!("can't reach Kafka at {brokers}: {why}"))
            .with_hint(
                "check the address, the broker's advertised.listeners, and security.protocol",
            )
    }

    pub fn error(&self, what: &str, code: Code, text: &str) -> Error {
        let settings = &self.reports.settings;
        let Settings { brokers, topic, .. } = &**settings;
        let error = |kind| {
            Error::new(
                kind,
                format!("can't {what} for {topic} at {brokers}: {}", settings.redact(text)),
            )
        };
        let refused = |kind, hint: &str| {
            error(if self.has_worked { ErrorKind::Unreachable } else { kind }).with_hint(hint)
        };
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                error(ErrorKind::Rejected).with_hint("raise the topic's max.message.bytes")
            }
            Code::InvalidRecord | Code::InvalidMessage | Code::InvalidTimestamp => error(
                ErrorKind::Rejected,
            )
            .with_hint("a compacted topic needs keys, and a topic may limit its records' times"),
            Code::UnknownTopicOrPartition | Code::UnknownTopic => {
                refused(ErrorKind::NotFound, "create the topic first; leftoff never does")
            }
            Code::Authentication | Code::SSL => refused(
                ErrorKind::InvalidInput,
                "check security.protocol, and the ssl.* and sasl.* settings",
            ),
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed
            | Code::TransactionalIdAuthorizationFailed => refused(
                ErrorKind::InvalidInput,
                &format!(
                    "the login needs Write and Read on the topic, Write on the transactional ids and Read \
                     on the groups that start with {}; with {AT_LEAST_ONCE}, only Write on the topic",
                    settings.id_of("")
                ),
            ),
            Code::UnsupportedFeature
            | Code::UnsupportedVersion
            | Code::UnsupportedForMessageFormat => error(ErrorKind::Unsupported)
                .with_hint(format!("if the broker has no transactions, add {AT_LEAST_ONCE}")),
            Code::InvalidTransactionTimeout | Code::InvalidTopic => error(ErrorKind::InvalidInput),
            _ => error(ErrorKind::Unreachable),
        }
    }

    /// Takes the transactions over from any earlier producer, whose open one is ended.
    pub fn init_transactions(&self, context: Option<&Context>, is_new_job: bool) -> Result<()> {
        let began = Instant::now();
        let result = self
            .until("start transactions", context, |limit| self.producer.init_transactions(limit));
        result.map_err(|error| match error.kind() {
            // A lone broker at its default settings never makes the log that transactions need.
            ErrorKind::Unreachable if is_new_job && began.elapsed() >= PATIENCE_TO_PROBE && !context.is_some_and(|c| c.is_stopped_for(Duration::ZERO)) && self.partitions(context).is_ok() => {
                let brokers = &self.reports.settings.brokers;
                let message = format!(
                    "Kafka at {brokers} answers, but offers no transactions"
                );
                Error::new(ErrorKind::Unsupported, message).with_hint(format!("do without them: add {AT_LEAST_ONCE} to the URL\nor mend them: they need as many brokers as transaction.state.log.replication.factor says"))
            }
            _ => error,
        })
    }
}

/// How long one call waits for the brokers.
fn patience(context: &Context) -> Duration {
    context.give_up_after().unwrap_or(SLOWEST_ANSWER)
}

/// Drops a client on a thread of its own, since that waits for brokers that may never answer.
pub(super) fn hang_up(client: impl Send + 'static) {
    let _ = std::thread::Builder::new().name("leftoff-hangup".into()).spawn(move || drop(client));
}
