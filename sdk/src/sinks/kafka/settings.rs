//! What the user asked for, checked, and the settings of each client.

use rdkafka::ClientConfig;
use rdkafka::error::KafkaError;

use crate::kafka_client::{TOKEN_KEYS, Tokens, check_brokers, check_topic};
use crate::sink::Guarantee;
use crate::source::kit::redact;
use crate::{Error, Result};

/// Settings that the user may change.
const DEFAULTS: [(&str, &str); 8] = [
    ("client.id", "leftoff"),
    // The Java client's choice of a partition for a key.
    ("partitioner", "murmur2"),
    // These bound memory, and the second bounds a record too.
    ("queue.buffering.max.messages", "50000"),
    ("queue.buffering.max.kbytes", "8192"),
    // High enough that the topic's own limit decides.
    ("message.max.bytes", "1000000000"),
    ("reconnect.backoff.max.ms", "2000"),
    // Retry soon: a transaction that follows closely on another is refused until that one's markers
    // are written.
    ("retry.backoff.ms", "20"),
    ("socket.keepalive.enable", "true"),
];

/// Settings that the guarantees rest on: each one's names, its allowed values, and the reason.
const FIXED: [(&[&str], &[&str], &str); 3] = [
    (
        &["acks", "request.required.acks"],
        &["all", "-1"],
        "a record that one broker alone has can be lost",
    ),
    (&["allow.auto.create.topics"], &["false"], "a mistyped topic would be created"),
    (&["delivery.report.only.error"], &["true"], "only failures are looked at"),
];

const IN_FLIGHT: [&str; 2] = ["max.in.flight", "max.in.flight.requests.per.connection"];

#[derive(Clone)]
pub(super) struct Settings {
    pub brokers: String,
    pub topic: String,
    pub guarantee: Guarantee,
    pub client: Vec<(String, String)>,
    pub tokens: Option<Tokens>,
}

impl Settings {
    /// Refuses all that can be refused without a broker.
    pub fn check(&self) -> Result<()> {
        check_brokers(&self.brokers)?;
        check_topic(&self.topic)?;
        for (key, value) in &self.client {
            let name = key.strip_prefix("topic.").unwrap_or(key);
            let why = match FIXED.iter().find(|(names, ..)| names.contains(&name)) {
                Some((_, values, why)) if !values.iter().any(|v| v.eq_ignore_ascii_case(value)) => {
                    format!("must stay {}: {why}", values[0])
                }
                _ if ["bootstrap.servers", "metadata.broker.list"].contains(&name)
                    && *value != self.brokers =>
                {
                    format!("differs from the output's brokers, {}", self.brokers)
                }
                _ => continue,
            };
            return Err(Error::invalid(format!("the Kafka setting {key} {why}")));
        }
        self.tokens()?;
        self.config().create_native_config().map(drop).map_err(|cause| self.bad_setting(cause))
    }

    pub fn tokens(&self) -> Result<Option<Tokens>> {
        Tokens::of(&self.client, self.tokens.as_ref())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.client.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// The name of a job's transactions and of its group. No two stores share one.
    pub fn id_of(&self, job: &str) -> String {
        format!("{}-{job}", self.get("transactional.id").unwrap_or("leftoff"))
    }

    /// The settings of any client, with no transactions.
    pub fn config(&self) -> ClientConfig {
        crate::kafka_client::start_openssl();
        let given = self.client.iter().map(|(key, value)| (&key[..], &value[..]));
        let mut settings = Vec::from(DEFAULTS);
        let is_idempotent = self.guarantee == Guarantee::ExactlyOnce
            || self.get("enable.idempotence").is_some_and(|on| on.eq_ignore_ascii_case("true"));
        settings.extend(given.filter(|(key, _)| {
            !["transactional.id", "group.id"].contains(key)
                && !TOKEN_KEYS.contains(key)
                && (is_idempotent || !IN_FLIGHT.contains(key))
        }));
        // Without idempotence, allow one request in flight, or a retried one could be overtaken.
        settings.extend((!is_idempotent).then_some((IN_FLIGHT[0], "1")));
        settings.extend(FIXED.map(|(names, values, _)| (names[0], values[0])));
        settings.push(("bootstrap.servers", &self.brokers));
        settings.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    }

    pub fn redact(&self, text: &str) -> String {
        redact(&self.client, text)
    }

    pub fn bad_setting(&self, cause: KafkaError) -> Error {
        let why = match cause {
            // The error's own text would repeat the setting's value, which may be a secret.
            KafkaError::ClientConfig(_, why, ..) | KafkaError::ClientCreation(why) => why,
            cause => cause.to_string(),
        };
        Error::invalid(format!("a Kafka setting of the output is not valid: {}", self.redact(&why)))
            .with_hint("the settings are librdkafka's, as for kcat")
    }
}
