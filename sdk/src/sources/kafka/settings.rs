//! What the user asked for, checked, and the settings of each client.

use std::fmt;

use super::native::{Code, Config, Failure};
use super::pattern::Pattern;
use super::place::Partition;
use crate::kafka_client::{TOKEN_KEYS, Tokens, check_brokers, check_topic};
use crate::source::kit::redact;
use crate::{Error, ErrorKind, Remedy, Result};

const UNPACK_LIMIT: &str = "receive.message.max.bytes";
const RECONNECT_PAUSE: &str = "reconnect.backoff.ms";

const FETCH_WAIT: &str = "fetch.wait.max.ms";

/// Settings that the user may change.
const DEFAULTS: [(&str, &str); 9] = [
    ("client.id", "leftoff"),
    // librdkafka triples its buffer to unpack zstd, up to this limit, so any batch of 110 MB can be
    // read. With a higher limit, a TLS alert from a port that wants TLS would pass for the length
    // of an answer.
    (UNPACK_LIMIT, "330000000"),
    // The queue is shared by all partitions, so these bound memory however many there are. The
    // second also bounds a fetch.
    ("queued.min.messages", "30000"),
    ("queued.max.messages.kbytes", "4096"),
    // The pause of a fetcher whose queue is full. librdkafka's default of one second would starve
    // the reader.
    ("fetch.queue.backoff.ms", "5"),
    // Short, because a newly started partition waits for the fetch that is under way for the idle
    // ones.
    (FETCH_WAIT, "100"),
    ("topic.metadata.refresh.interval.ms", "10000"),
    ("reconnect.backoff.max.ms", "2000"),
    ("socket.keepalive.enable", "true"),
];

/// Settings that the guarantees rest on, and why.
const FIXED: [(&str, &str, &str); 9] = [
    ("enable.auto.commit", "false", "a group is told only of checkpoints that are durable"),
    ("enable.auto.offset.store", "false", "a position moves only when its records are acked"),
    (
        "auto.offset.reset",
        "error",
        "the client would skip records in silence; use the option `start_at` and the option `on_expired`",
    ),
    ("enable.partition.eof", "true", "it is how reading gets past transaction markers"),
    ("allow.auto.create.topics", "false", "a mistyped topic would be created"),
    ("isolation.level", "read_committed", "aborted records would be delivered"),
    ("check.crcs", "true", "damaged records would be delivered"),
    ("fetch.error.backoff.ms", "500", "a re-created topic is noticed within that pause"),
    ("log.queue", "true", "the client's log goes through leftoff's"),
];

/// How the source stands to a consumer group.
#[derive(Clone, Debug, Default)]
pub(super) struct Groups {
    pub join: Option<String>,
    pub mirror_to: Option<String>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub brokers: String,
    pub topics: Vec<String>,
    pub pattern: Option<Pattern>,
    pub groups: Groups,
    pub client: Vec<(String, String)>,
    pub tokens: Option<Tokens>,
}

impl Settings {
    /// Whether the pattern matches a topic that is not named too. Such a topic may come and go.
    pub fn only_matches(&self, topic: &str) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.matches(topic))
            && !self.topics.iter().any(|named| named == topic)
    }

    /// Refuses all that can be refused without a broker.
    pub fn check(&self) -> Result<()> {
        check_brokers(&self.brokers)?;
        if self.topics.is_empty() && self.pattern.is_none() {
            return Err(Error::invalid("the Kafka source names no topic")
                .with_hint("for example kafka://localhost:9092/orders"));
        }
        self.topics.iter().try_for_each(|topic| check_topic(topic))?;
        self.pattern.iter().try_for_each(Pattern::check)?;
        if self.pattern.is_some() && self.groups.join.is_some() {
            let message = "a member of a group can't read topics by pattern: a deleted topic is \
                           assigned to nobody, so no member would record what was lost with it";
            return Err(Error::invalid(message).with_hint(
                "name the topics, or read alone and show the lag with the option `mirror_to`",
            ));
        }
        match (&self.groups.join, &self.groups.mirror_to) {
            (Some(_), Some(_)) => {
                return Err(Error::invalid(
                    "the option `group` and the option `mirror_to` can't be used together",
                )
                .with_hint("a member commits to its own group already"));
            }
            (Some(group), None) | (None, Some(group)) => check_group(group)?,
            (None, None) => {}
        }
        self.client.iter().try_for_each(|(key, value)| self.check_setting(key, value))?;
        self.config(self.groups.join.as_deref()).map(drop)
    }

    fn check_setting(&self, key: &str, value: &str) -> Result<()> {
        let name = match key.strip_prefix("topic.").unwrap_or(key) {
            "auto.commit.enable" => "enable.auto.commit",
            name => name,
        };
        let why = match (name, FIXED.iter().find(|(fixed, ..)| *fixed == name)) {
            (_, Some((_, fixed, why))) if !value.eq_ignore_ascii_case(fixed) => {
                format!("must stay {fixed}: {why}")
            }
            ("bootstrap.servers" | "metadata.broker.list", _) if value != self.brokers => {
                format!("differs from the source's brokers, {}", self.brokers)
            }
            ("group.id", _) if Some(value) != self.groups.join.as_deref() => {
                "can't be set: use the option `group` to join a group, or the option `mirror_to` to commit to one".into()
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(format!("the Kafka setting {key} {why}")))
    }

    /// The settings of a client, which may join `group` if there is one.
    pub fn config(&self, group: Option<&str>) -> Result<Config> {
        self.config_with(group, &[])
    }

    /// The settings of a client that asks a broker for so many bytes at a time.
    pub fn fetcher_config(&self, bytes: u64, followed_partitions: u32) -> Result<Config> {
        // librdkafka requires a fetch to be at least `message.max.bytes`, which otherwise matters
        // only to producers, so lower that too.
        let [fetch, message] =
            [bytes, bytes.clamp(1000, 1_000_000)].map(|bytes| bytes.max(1000).to_string());
        // A new client waits half of this pause before it connects to a leader, and every change of
        // fetch size takes a new client. So keep it short.
        let pause = self.number(RECONNECT_PAUSE).unwrap_or(22).to_string();
        // Each fetch names every partition, so with many partitions an idle fetch waits longer. A
        // record ends the wait at once.
        let given =
            self.client.iter().rfind(|(key, _)| key == FETCH_WAIT).map(|(_, ms)| ms.clone());
        let wait = given.unwrap_or_else(|| followed_partitions.clamp(100, 3000).to_string());
        self.config_with(
            None,
            &[
                (FETCH_WAIT, &wait),
                ("fetch.max.bytes", &fetch),
                ("message.max.bytes", &message),
                (RECONNECT_PAUSE, &pause),
            ],
        )
    }

    fn number(&self, key: &str) -> Option<u64> {
        let given = self.client.iter().map(|(key, value)| (&key[..], &value[..]));
        DEFAULTS.into_iter().chain(given).rfind(|(name, _)| *name == key)?.1.parse().ok()
    }

    pub fn largest_fetch(&self) -> u64 {
        let by_queue =
            self.number("queued.max.messages.kbytes").map(|kbytes| kbytes.saturating_mul(1024));
        let most = self.number(UNPACK_LIMIT).map(|bytes| bytes.saturating_sub(512));
        self.number("fetch.max.bytes").or(by_queue).into_iter().chain(most).min().unwrap_or(0)
    }

    fn config_with(&self, group: Option<&str>, last: &[(&str, &str)]) -> Result<Config> {
        let given = self.client.iter().map(|(key, value)| (&key[..], &value[..]));
        let given = given.filter(|(key, _)| !TOKEN_KEYS.contains(key));
        let is_classic = !given
            .clone()
            .any(|(key, value)| key == "group.protocol" && value.eq_ignore_ascii_case("consumer"));
        let mut settings = Vec::from(DEFAULTS);
        if group.is_some() && is_classic {
            // So that a rebalance stops only the partitions that move.
            settings.push(("partition.assignment.strategy", "cooperative-sticky"));
        }
        settings.extend(given.filter(|(key, _)| group.is_some() || *key != "group.id"));
        settings.extend(FIXED.map(|(key, value, _)| (key, value)));
        settings.push(("bootstrap.servers", &self.brokers));
        settings.extend(group.map(|group| ("group.id", group)));
        settings.extend(last);
        let mut config =
            Config::new(settings.into_iter()).map_err(|failure| self.bad_setting(&failure))?;
        config.1 = Tokens::of(&self.client, self.tokens.as_ref())?;
        Ok(config)
    }

    /// The error for a batch whose checksum is right, and which librdkafka gives up unpacking.
    pub fn too_large(&self, partition: &Partition, offset: i64) -> Error {
        let limit = self.number(UNPACK_LIMIT).unwrap_or(0);
        let message = format!(
            "can't unpack the batch at offset {offset} of {partition}: it is malformed, or takes over a third of {UNPACK_LIMIT} ({limit})"
        );
        Error::invalid(message)
            .with_split(partition.split())
            .with_remedy(Remedy::RaiseLimit { setting: UNPACK_LIMIT.into(), set_to: None })
    }

    pub fn bad_setting(&self, failure: &Failure) -> Error {
        Error::invalid(format!("a Kafka setting is not valid: {}", self.redact(&failure.text)))
            .with_hint("the settings are librdkafka's, as for kcat")
    }

    /// The error for a failure to do `what`, which is transient unless a person must act.
    pub fn error(&self, what: impl fmt::Display, failure: &Failure) -> Error {
        let (kind, hint) = match failure.code {
            Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::ClusterAuthorizationFailed => (
                ErrorKind::InvalidInput,
                Some(
                    "the login needs Describe and Read on its topics, and on a group that it uses",
                ),
            ),
            Code::InvalidTopic
            | Code::InvalidGroupId
            | Code::InvalidSessionTimeout
            | Code::InconsistentGroupProtocol
            | Code::GroupMaxSizeReached
            | Code::OffsetMetadataTooLarge
            | Code::Fatal => (ErrorKind::InvalidInput, None),
            Code::NotImplemented | Code::UnsupportedFeature | Code::UnsupportedVersion => {
                (ErrorKind::Unsupported, None)
            }
            Code::BadMessage | Code::InvalidMessage => (ErrorKind::Io, None),
            _ => (ErrorKind::Unreachable, None),
        };
        let error = Error::new(kind, format!("can't {what}: {}", self.redact(&failure.text)));
        hint.into_iter().fold(error, Error::with_hint)
    }

    /// Passes on a line of librdkafka's log. Whatever needs action comes as an error too.
    pub fn log(&self, line: &str) {
        if self.client.iter().any(|(key, _)| key == "debug") {
            tracing::info!("librdkafka: {}", self.redact(line));
        } else {
            tracing::debug!("librdkafka: {}", self.redact(line));
        }
    }

    pub fn redact(&self, text: &str) -> String {
        redact(&self.client, text)
    }
}

pub(super) fn check_group(name: &str) -> Result<()> {
    if (1..=1024).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Error::invalid("a Kafka group's name has 1 to 1,024 bytes, and no control characters"))
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kafka")
            .field("brokers", &check_brokers(&self.brokers).map_or("?", |()| &self.brokers))
            .field("topics", &self.topics)
            .field("pattern", &self.pattern.as_ref().map(|pattern| &pattern.text))
            .field("groups", &self.groups)
            .field("settings", &Vec::from_iter(self.client.iter().map(|(key, _)| key)))
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Kafka;
    use super::super::native::Client;

    #[test]
    fn the_group_protocol_is_named_in_any_case_as_in_a_java_client_s_file() {
        // The settings are checked together when a client opens, which needs no answer.
        let address = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let kafka = Kafka::new(address.local_addr().unwrap().to_string());
        let settings = kafka.set("group.protocol", "CONSUMER").settings;
        assert!(Client::open(settings.config(Some("g")).unwrap()).is_ok());
    }
}
