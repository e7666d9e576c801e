//! Logging in, listing a topic's partitions, and finding the broker that has one.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};

use prost::Message as _;
use pulsar::proto::command_lookup_topic_response::LookupType;
use pulsar::proto::{
    CommandConnect, CommandLookupTopic, CommandPartitionedTopicMetadata, ProtocolVersion,
};

use super::settings::Settings;
use super::wire::{self, Connection, REQUEST, command};
use crate::source::kit::{Address, Peer};
use crate::{Error, ErrorKind, Result, SplitId};

const MOST_PARTITIONS: u32 = 10_000;
const MOST_REDIRECTS: usize = 20;

pub(super) struct Cluster {
    hosts: Vec<String>,
    /// Counts the hosts that failed, so that a new try begins with the next.
    turn: AtomicUsize,
    /// `persistent://TENANT/NAMESPACE`.
    namespace: String,
    name: String,
    pub settings: Settings,
    peer: Peer,
}

impl Cluster {
    pub fn new(settings: &Settings) -> Result<Self> {
        settings.check()?;
        let (namespace, name) = settings.topic.rsplit_once('/').unwrap_or_default();
        Ok(Self {
            hosts: settings.hosts.split(',').map(Into::into).collect(),
            turn: AtomicUsize::new(0),
            namespace: format!("persistent://{namespace}"),
            name: name.into(),
            settings: settings.clone(),
            peer: Peer::new("Pulsar"),
        })
    }

    /// Whether the error says that a partition is missing, though its topic may list it. By default a
    /// broker deletes one that is idle and empty, and makes it again for the next message.
    pub fn is_absent(&self, split: &str, error: &Error) -> bool {
        error.kind() == ErrorKind::NotFound && split != self.name
    }

    /// The broker's name for a split.
    pub fn topic(&self, split: &str) -> String {
        format!("{}/{split}", self.namespace)
    }

    pub async fn splits(&self) -> Result<BTreeSet<SplitId>> {
        let (topic, mut connection) = (self.topic(&self.name), self.any_broker().await?);
        connection.queue_encoded(&count_partitions(&topic));
        let answer = connection.answer(&topic, |_| Ok(())).await?;
        let answer = answer.partition_metadata_response.ok_or_else(wire::wrong_answer)?;
        match answer.partitions.filter(|_| answer.error.is_none()) {
            None => Err(wire::refusal(&topic, answer.error(), answer.message())),
            Some(0) => Ok([self.name.as_str().into()].into()),
            Some(count @ ..=MOST_PARTITIONS) => {
                Ok((0..count).map(|n| format!("{}-partition-{n}", self.name).into()).collect())
            }
            Some(count) => {
                let message = format!("{topic} has {count} partitions, over {MOST_PARTITIONS}");
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        }
    }

    /// A new connection to the broker that serves `topic`.
    pub async fn owner(&self, topic: &str) -> Result<Connection> {
        let mut connection = self.any_broker().await?;
        let (service, mut authoritative) = (connection.address.clone(), None);
        for _ in 0..MOST_REDIRECTS {
            let request = command!(Lookup, lookup_topic: CommandLookupTopic {
                topic: topic.into(),
                request_id: REQUEST,
                authoritative,
                ..Default::default()
            });
            let answer = connection.call(topic, request).await?;
            let answer = answer.lookup_topic_response.ok_or_else(wire::wrong_answer)?;
            if answer.response() == LookupType::Failed {
                return Err(wire::refusal(topic, answer.error(), answer.message()));
            }
            let broker = match self.settings.tls {
                Some(_) => answer.broker_service_url_tls().strip_prefix("pulsar+ssl://"),
                None => answer.broker_service_url().strip_prefix("pulsar://"),
            };
            let broker = broker.map(|broker| broker.trim_end_matches('/'));
            if answer.proxy_through_service_url() {
                // A proxy may take TLS and speak plainly to its brokers, or the reverse.
                let urls = [answer.broker_service_url(), answer.broker_service_url_tls()];
                let other = urls.into_iter().find_map(|url| Some(url.split_once("://")?.1));
                connection = self.connect(&service, broker.or(other)).await?;
            } else if broker != Some(&connection.address) {
                let broker = broker.ok_or_else(|| {
                    Error::invalid(format!("the broker of {topic} has no port for this scheme"))
                        .with_hint(wire::PORT_HINT)
                })?;
                connection = self.connect(broker, None).await?;
            }
            if answer.response() == LookupType::Connect {
                return Ok(connection);
            }
            authoritative = answer.authoritative;
        }
        Err(wire::unreachable(format!("the brokers don't agree on which of them has {topic}")))
    }

    async fn any_broker(&self) -> Result<Connection> {
        let (first, count) = (self.turn.load(Ordering::Relaxed), self.hosts.len());
        let mut turn = first;
        loop {
            match self.connect(&self.hosts[turn % count], None).await {
                Err(error) if error.kind().is_transient() && turn + 1 < first + count => turn += 1,
                result => return result,
            }
            self.turn.store(turn % count, Ordering::Relaxed);
        }
    }

    /// Logs in at `address`, which is a proxy if there is a broker `behind` it.
    async fn connect(&self, address: &str, behind: Option<&str>) -> Result<Connection> {
        let (host, port) = Address::host_and_port(address).ok_or_else(|| {
            Error::invalid(format!("a broker advertises the address {address:?}"))
        })?;
        let (tls, credentials) = (
            self.settings.tls.as_ref(),
            self.settings.credentials().map_err(|error| self.peer.refusal(error))?,
        );
        let usual_port = if tls.is_some() { 6651 } else { 6650 };
        let full = port.map_or_else(|| format!("{address}:{usual_port}"), |_| address.into());
        let (peer, credentials) =
            (self.peer.named(format!("Pulsar at {full}")), credentials.as_ref());
        let request = command!(Connect, connect: CommandConnect {
            client_version: concat!("leftoff-", env!("CARGO_PKG_VERSION")).into(),
            protocol_version: Some(ProtocolVersion::V19.into()),
            auth_method_name: credentials.map(|(method, _)| (*method).into()),
            auth_data: credentials.map(|(_, secret)| secret.expose().into()),
            proxy_to_broker_url: behind.map(Into::into),
            ..Default::default()
        });
        let log_in = async {
            let socket = peer.connect(host, port.unwrap_or(usual_port), tls).await?;
            let mut connection = Connection::new(full, peer.clone(), socket);
            connection.call("the connection", request).await.map(|_| connection)
        };
        peer.login(log_in.await).map_err(|error| match error.remedies() {
            [] => error.with_hint(wire::PORT_HINT),
            _ => error,
        })
    }
}

/// The request for a topic's number of partitions. It is put together by hand, as the crate lacks
/// the field that keeps the broker from creating the topic.
fn count_partitions(topic: &str) -> Vec<u8> {
    /// Field 6, `metadata_auto_creation_enabled`, is false.
    const CREATE_NOTHING: [u8; 2] = [6 << 3, 0];
    /// The command's start: field 1, the type, set to 21, and then the tag of field 21, which holds
    /// the request.
    const HEAD: [u8; 4] = [1 << 3, 21, 0xaa, 0x01];
    let request = CommandPartitionedTopicMetadata {
        topic: topic.into(),
        request_id: REQUEST,
        ..Default::default()
    };
    let (body, mut command) =
        ([&request.encode_to_vec()[..], &CREATE_NOTHING].concat(), HEAD.to_vec());
    prost::encode_length_delimiter(body.len(), &mut command).expect("a vector grows");
    [command, body].concat()
}
