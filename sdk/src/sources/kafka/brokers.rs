//! Asking the brokers about topics, offsets and groups.
//!
//! Questions have a client of their own, so that none waits behind a fetch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::{self, Instant};

use super::native::{
    Client, Cluster, Code, Failure, Isolation, News, OffsetEntry, Queue, TopicInfo,
};
use super::pattern;
use super::place::{self, Committed, Partition};
use super::settings::Settings;
use crate::source::Known;
use crate::{Error, ErrorKind, Result, Timestamp};

const SLOWEST_ANSWER: Duration = Duration::from_secs(10);
/// How many times all brokers must be found down before a request fails. Once may only mean that a
/// host name's first address is not the broker's.
const FAILED_ROUNDS: u32 = 4;
/// A topic that vanishes is given this long to come back, as itself or as a replacement.
pub(super) const MISSING_FOR: Duration = Duration::from_secs(10);
/// An answer that took longer than this may have waited in a socket while the process was frozen.
const FRESH_WITHIN: Duration = Duration::from_millis(400);

/// How long to wait for one broker's answer before asking the next broker as well.
const ASK_NEXT_AFTER: Duration = Duration::from_millis(500);

pub(super) struct Brokers {
    pub settings: Settings,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<Arc<Connection>>,
    /// Whether a listing has succeeded. The settings are then known to work, so a failed login or a
    /// missing topic may be temporary.
    has_listed: bool,
    missing_since: Option<Instant>,
    partition_count: usize,
    /// As of the last listing, the topics that only the pattern names, deleted ones among them.
    matched: Vec<String>,
    awaits_listing: bool,
}

struct Connection {
    client: Queue,
    names_group: bool,
    cluster: OnceCell<Cluster>,
    /// The index, among the cluster's brokers, of the broker that last answered.
    answering: AtomicUsize,
    trouble: Mutex<Trouble>,
}

impl Connection {
    /// The cluster's id and a description of each named topic, from whichever broker answers.
    async fn describe(&self, names: &[String]) -> Result<(String, Vec<TopicInfo>), Failure> {
        let Cluster { id, brokers, .. } =
            self.cluster.get_or_try_init(|| self.client.cluster(false, SLOWEST_ANSWER)).await?;
        if brokers.is_empty() {
            return Err(Failure {
                code: Code::BrokerNotAvailable,
                text: "the cluster lists no broker".into(),
            });
        }
        let first = self.answering.load(Ordering::Relaxed);
        let ask = |turn: usize| {
            Box::pin(async move {
                if turn > 0 {
                    time::sleep(ASK_NEXT_AFTER * turn as u32).await;
                }
                let place = (first + turn) % brokers.len();
                self.client.describe_topics(names, brokers[place]).await.map(|infos| (place, infos))
            })
        };
        let ((place, infos), _) = select_ok((0..brokers.len()).map(ask)).await?;
        self.answering.store(place, Ordering::Relaxed);
        Ok((id.clone(), infos))
    }
}

#[derive(Clone, Default)]
struct Trouble {
    failed_rounds: u32,
    last: Option<Failure>,
}

/// The source's topics, as they were `at` some time.
pub(super) struct Topics {
    pub at: Instant,
    /// When the request was started.
    pub asked: Instant,
    pub cluster_id: String,
    /// The topics that only the pattern names, and that the broker does not have.
    pub absent: BTreeSet<String>,
    identities: HashMap<Arc<str>, String>,
    /// Every partition, and whether it has a leader.
    partitions: BTreeMap<Partition, bool>,
}

impl Topics {
    pub fn partitions(&self) -> impl ExactSizeIterator<Item = &Partition> {
        self.partitions.keys()
    }

    pub fn has(&self, partition: &Partition) -> bool {
        self.partitions.contains_key(partition)
    }

    pub fn identity(&self, partition: &Partition) -> &str {
        self.identities.get(&partition.topic).map_or("", String::as_str)
    }
}

/// A place in a partition.
#[derive(Clone, Copy, Debug)]
pub(super) enum OffsetSpec {
    Earliest,
    /// Before any open transaction.
    End,
    /// After every record that is replicated.
    HighWatermark,
    Time(Timestamp),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct FoundOffset {
    /// `None` for a time after the last record.
    pub offset: Option<u64>,
    pub epoch: i32,
}

/// An answer for each partition that has one.
pub(super) struct Offsets(HashMap<Partition, Result<FoundOffset>>);

impl Offsets {
    pub fn found(&self, partition: &Partition) -> Result<FoundOffset> {
        self.0.get(partition).cloned().unwrap_or_else(|| Err(leaderless(partition)))
    }

    pub fn offset(&self, partition: &Partition) -> Result<u64> {
        self.found(partition)?.offset.ok_or_else(|| leaderless(partition))
    }
}

fn leaderless(partition: &Partition) -> Error {
    Error::new(ErrorKind::Unreachable, format!("{partition} has no leader"))
}

impl Brokers {
    pub fn new(settings: Settings) -> Self {
        Self { settings, state: Mutex::default() }
    }

    /// Finds the topics that the pattern matches, for [`Self::topics`] to describe from now on.
    pub async fn match_topics(&self, known: &Known) -> Result<()> {
        if self.settings.pattern.is_none() {
            return Ok(());
        }
        let list = |connection: Arc<Connection>| async move {
            connection.client.cluster(true, SLOWEST_ANSWER).await.map(|cluster| cluster.topics)
        };
        let mut names = BTreeSet::from_iter(self.ask("list the topics", None, list).await?);
        names.retain(|name| self.settings.only_matches(name));
        // A topic that the login may no longer describe is missing from the list, as a deleted one
        // is. Keep the stored topics: asking for each by name tells the two cases apart.
        names.extend(pattern::unfinished(&self.settings, known).map(|of| of.topic.to_string()));
        self.state.lock().matched = Vec::from_iter(names);
        Ok(())
    }

    /// Whether the last listing found a new topic whose name the store still has for a deleted one.
    pub fn awaits_listing(&self) -> bool {
        self.state.lock().awaits_listing
    }

    pub fn set_awaits_listing(&self, awaits_listing: bool) {
        self.state.lock().awaits_listing = awaits_listing;
    }

    pub async fn topics(&self) -> Result<Topics> {
        let names = [&self.settings.topics[..], &self.state.lock().matched].concat();
        let (names, asked) = (&names, Instant::now());
        let describe =
            |connection: Arc<Connection>| async move { connection.describe(names).await };
        let (cluster_id, infos) = fresh(|| self.ask("list the topics", None, describe)).await?;
        let (at, (absent, identities, partitions)) = (Instant::now(), Default::default());
        let mut topics = Topics { at, asked, cluster_id, absent, identities, partitions };
        for TopicInfo { name, id, partitions, failure } in infos {
            match failure {
                Some(Failure { code: Code::UnknownTopicOrPartition, .. }) => {
                    if self.settings.topics.contains(&name) {
                        return Err(self.missing(&name));
                    }
                    topics.absent.insert(name);
                    continue;
                }
                Some(failure) => {
                    return Err(self.settings.error(format_args!("read {name}"), &failure));
                }
                None => {}
            }
            let topic = Arc::<str>::from(name);
            let partition = |(number, led)| (Partition { topic: topic.clone(), number }, led);
            topics.partitions.extend(partitions.into_iter().map(partition));
            topics.identities.insert(topic, place::identity(&topics.cluster_id, &id));
        }
        let mut state = self.state.lock();
        (state.has_listed, state.missing_since) = (true, None);
        state.partition_count = topics.partitions.len();
        Ok(topics)
    }

    /// The number of partitions when the topics were last described.
    pub fn partition_count(&self) -> u32 {
        self.state.lock().partition_count.try_into().unwrap_or(u32::MAX)
    }

    fn missing(&self, topic: &str) -> Error {
        let mut state = self.state.lock();
        let since = *state.missing_since.get_or_insert_with(Instant::now);
        let message = format!("Kafka at {} has no topic {topic}", self.settings.brokers);
        if state.has_listed && since.elapsed() < MISSING_FOR {
            return Error::new(ErrorKind::Unreachable, message);
        }
        Error::new(ErrorKind::NotFound, message)
            .with_hint("check its name, or create it: leftoff never creates a topic")
    }

    /// Finds `spec` in each partition. One without a leader does not hold up the rest.
    pub async fn offsets(
        &self,
        topics: &Topics,
        of: &[Partition],
        spec: OffsetSpec,
    ) -> Result<Offsets> {
        let committed = Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_COMMITTED;
        let (at, isolation) = match spec {
            OffsetSpec::Earliest => (-2, committed),
            OffsetSpec::End => (-1, committed),
            OffsetSpec::HighWatermark => (-1, Isolation::RD_KAFKA_ISOLATION_LEVEL_READ_UNCOMMITTED),
            OffsetSpec::Time(time) => {
                let rounds_up = time.subsec_nanosecond() % 1_000_000 > 0;
                ((time.as_millisecond() + i64::from(rounds_up)).max(0), committed)
            }
        };
        let led = of.iter().filter(|partition| topics.partitions.get(partition) == Some(&true));
        let rows = &Vec::from_iter(led.map(|partition| OffsetEntry::new(partition, at)));
        let list = |connection: Arc<Connection>| async move {
            let rows = connection.client.list_offsets(rows, isolation).await?;
            // An existing client is slow to learn of new leaders and partitions, so after a failure
            // ask again with a new client.
            let is_stale = rows.iter().any(|row| row.failure.is_some());
            is_stale.then(|| self.forget(&connection));
            Ok((rows, is_stale))
        };
        let rows = match rows.is_empty() {
            true => Vec::new(),
            false => match self.ask("find offsets", None, list).await? {
                (rows, false) => rows,
                (_, true) => self.ask("find offsets", None, list).await?.0,
            },
        };
        let answer = |OffsetEntry { partition, offset, epoch, failure, .. }| {
            let found = match failure {
                Some(failure) => {
                    Err(self.settings.error(format_args!("read {partition}"), &failure))
                }
                None => Ok(FoundOffset { offset: offset.try_into().ok(), epoch }),
            };
            (partition, found)
        };
        Ok(Offsets(rows.into_iter().map(answer).collect()))
    }

    /// What `group` holds, for those of the partitions that it has committed.
    pub async fn committed(
        &self,
        group: &str,
        of: &[Partition],
    ) -> Result<HashMap<Partition, Committed>> {
        if of.is_empty() {
            return Ok(HashMap::new());
        }
        let rows = &Vec::from_iter(of.iter().map(|partition| OffsetEntry::new(partition, -1)));
        let list = |connection: Arc<Connection>| async move {
            all_or_failure(connection.client.group_offsets(group, rows).await?)
        };
        let rows =
            self.ask(&format!("read the offsets of group {group}"), Some(group), list).await?;
        let committed = |row: &OffsetEntry| Some((row.partition.clone(), Committed::read(row)?));
        Ok(rows.iter().filter_map(committed).collect())
    }

    /// Commits from outside the group. Returns false, having changed nothing, if it has members.
    pub async fn commit_unless_joined(&self, group: &str, rows: &[OffsetEntry]) -> Result<bool> {
        let commit = |connection: Arc<Connection>| async move {
            match connection.client.set_group_offsets(group, rows).await.and_then(all_or_failure) {
                Err(Failure {
                    code: Code::UnknownMemberId | Code::RebalanceInProgress, ..
                }) => Ok(false),
                answer => answer.map(|_| true),
            }
        };
        self.ask(&format!("commit to group {group}"), Some(group), commit).await
    }

    async fn ask<T, F>(
        &self,
        what: &str,
        group: Option<&str>,
        question: impl FnOnce(Arc<Connection>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let connection = self.connect(group)?;
        let answer = tokio::select! {
            biased;
            answer = question(connection.clone()) => {
                answer.map_err(|failure| self.settings.error(what, &failure))
            }
            error = self.watch(what, &connection) => Err(error),
        };
        answer.inspect_err(|_| self.forget(&connection))
    }

    /// The shared connection, opened if need be. For a question about a `group`, the client is
    /// given a group id, though it never joins. Without one, librdkafka follows a null pointer when
    /// a broker answers that it is not the coordinator.
    fn connect(&self, group: Option<&str>) -> Result<Arc<Connection>> {
        let mut state = self.state.lock();
        if let Some(connection) = &state.connection
            && (connection.names_group || group.is_none())
        {
            return Ok(connection.clone());
        }
        self.settings.check()?;
        let group = group.or(self.settings.groups.join.as_deref());
        let client = Client::open(self.settings.config(group)?);
        let client = client.map_err(|failure| self.settings.bad_setting(&failure))?;
        let (cluster, answering, trouble) = Default::default();
        let connection =
            Connection { client, names_group: group.is_some(), cluster, answering, trouble };
        Ok(state.connection.insert(Arc::new(connection)).clone())
    }

    fn forget(&self, connection: &Arc<Connection>) {
        self.state.lock().connection.take_if(|current| Arc::ptr_eq(current, connection));
    }

    /// Returns once there is no point in waiting for an answer, with the reason.
    async fn watch(&self, what: &str, connection: &Connection) -> Error {
        let (since, before) = (Instant::now(), self.trouble(connection).failed_rounds);
        let brokers = &self.settings.brokers;
        loop {
            time::sleep(Duration::from_millis(50)).await;
            let Trouble { failed_rounds, last } = self.trouble(connection);
            let cause = |failure: &Failure| self.settings.redact(&failure.text);
            if let Some(failure @ Failure { code: Code::Authentication | Code::SSL, .. }) = &last
                && !self.state.lock().has_listed
            {
                let message = format!("can't log in to Kafka at {brokers}: {}", cause(failure));
                return Error::invalid(message)
                    .with_hint("check security.protocol, and the ssl.* and sasl.* settings");
            }
            if failed_rounds - before >= FAILED_ROUNDS || since.elapsed() >= SLOWEST_ANSWER {
                return self.unreachable(what, last.as_ref());
            }
        }
    }

    pub fn unreachable(&self, what: &str, cause: Option<&Failure>) -> Error {
        let cause = match cause {
            Some(failure) => self.settings.redact(&failure.text),
            None => format!("no answer when asked to {what}"),
        };
        let message = format!("can't reach Kafka at {}: {cause}", self.settings.brokers);
        Error::new(ErrorKind::Unreachable, message).with_hint(
            "check the address, the broker's advertised.listeners, and security.protocol",
        )
    }

    fn trouble(&self, connection: &Connection) -> Trouble {
        let mut trouble = connection.trouble.lock();
        while let Some(news) = connection.client.news() {
            match news {
                News::Error(Failure { code: Code::AllBrokersDown, .. }) => {
                    trouble.failed_rounds += 1
                }
                News::Error(failure) => trouble.last = Some(failure),
                News::Log(line) => self.settings.log(&line),
                News::Assign(_) | News::Revoke(_) => {}
            }
        }
        trouble.clone()
    }
}

/// Asks again if the answer may be old. Only once, so that a slow link gets an answer too.
async fn fresh<T, F: Future<Output = Result<T>>>(ask: impl Fn() -> F) -> Result<T> {
    let asked = Instant::now();
    let answer = ask().await?;
    if asked.elapsed() < FRESH_WITHIN { Ok(answer) } else { ask().await }
}

pub(super) fn all_or_failure(rows: Vec<OffsetEntry>) -> Result<Vec<OffsetEntry>, Failure> {
    rows.iter().find_map(|row| row.failure.clone()).map_or(Ok(rows), Err)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use rdkafka::mocking::MockCluster;
    use rdkafka::types::{RDKafkaApiKey, RDKafkaRespErr};

    use super::super::Kafka;
    use super::*;

    /// A real broker gives these answers only for a moment, while a group moves or is loaded.
    #[tokio::test]
    async fn a_coordinator_that_has_moved_is_an_outage_and_no_crash() {
        let cluster = MockCluster::new(1).unwrap();
        cluster.create_topic("t", 1, 1).unwrap();
        let kafka = Kafka::new(cluster.bootstrap_servers()).topic("t");
        let (brokers, of) = (kafka.brokers(), [Partition { topic: "t".into(), number: 0 }]);
        for answer in [
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_NOT_COORDINATOR,
            RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE,
        ] {
            // The client that is there already may be one that names no group.
            brokers.connect(None).unwrap();
            cluster.request_errors(RDKafkaApiKey::OffsetFetch, &[answer]);
            let error = brokers.committed("g", &of).await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
            cluster.request_errors(RDKafkaApiKey::OffsetCommit, &[answer]);
            let error = brokers.commit_unless_joined("g", &[OffsetEntry::new(&of[0], 0)]).await;
            assert_eq!(error.unwrap_err().kind(), ErrorKind::Unreachable);
        }
        assert_eq!(
            brokers.commit_unless_joined("g", &[OffsetEntry::new(&of[0], 7)]).await.ok(),
            Some(true)
        );
        let committed = brokers.committed("g", &of).await.unwrap();
        assert_eq!(committed[&of[0]].checkpoint.position().offset(), Some(7));
    }

    #[tokio::test]
    async fn a_group_that_has_no_coordinator_is_an_outage_and_no_crash() {
        let cluster = MockCluster::new(1).unwrap();
        let none = RDKafkaRespErr::RD_KAFKA_RESP_ERR_COORDINATOR_NOT_AVAILABLE;
        cluster.request_errors(RDKafkaApiKey::FindCoordinator, &[none; 1000]);
        let kafka = Kafka::new(cluster.bootstrap_servers()).topic("t");
        let of = [Partition { topic: "t".into(), number: 0 }];
        let error = kafka.brokers().committed("g", &of).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Unreachable, "{error}");
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_from_before_a_freeze_is_not_used_and_a_slow_link_is_still_answered() {
        for (delay, used) in [(Duration::ZERO, 1), (Duration::from_secs(5), 2)] {
            let asked = Cell::new(0);
            let ask = || async {
                asked.set(asked.get() + 1);
                time::sleep(delay).await;
                Ok(asked.get())
            };
            assert_eq!(fresh(ask).await.unwrap(), used);
        }
    }
}
