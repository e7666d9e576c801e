//! Apache Kafka.

mod backlog;
mod brokers;
mod cursor;
mod deletions;
mod group;
mod native;
mod pattern;
mod place;
mod reader;
mod reset;
mod settings;
mod survey;
mod throttle;
mod url;

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use self::brokers::{Brokers, OffsetSpec, Topics};
use self::pattern::Pattern;
use self::place::{Committed, Partition};
use self::settings::{Groups, Settings, check_group};
use crate::kafka_client::Tokens;
use crate::source::{Backlog, Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Position, Remedy, Result, Split, SplitId, Status};

/// How often a pattern is matched against the cluster's topics, which takes the metadata of all.
const MATCH_EVERY: Duration = Duration::from_secs(5);

/// Kafka topics. Each partition is a split named `topic:partition`, and a position is an offset.
///
/// It reads committed records from every partition, those added later too, and needs no consumer
/// group. A checkpoint holds the ids of the cluster and the topic, and the leader epoch, so a topic
/// that was re-created or a log that was cut is an error and never a silent skip.
///
/// ```no_run
/// use leftoff::sources::Kafka;
/// use leftoff::{Consumer, Store};
///
/// # async fn run() -> leftoff::Result<()> {
/// let store = Store::open_or_create("state")?;
/// let source = Kafka::new("localhost:9092").topic("orders");
/// let mut consumer = Consumer::builder(&store, "orders", source).start().await?;
/// while let Some(batch) = consumer.next().await? {
///     for record in &batch {
///         println!("{:?}", record.value());
///     }
///     batch.ack();
/// }
/// consumer.close().await
/// # }
/// ```
///
/// A bad address, topic, setting or login is reported by [`start`](crate::ConsumerBuilder::start).
#[must_use]
pub struct Kafka {
    settings: Settings,
    brokers: OnceLock<Arc<Brokers>>,
    has_checked_store: AtomicBool,
    has_no_topic: AtomicBool,
}

impl Kafka {
    /// The cluster that these brokers belong to, as `host:port[,host:port]`.
    pub fn new(brokers: impl Into<String>) -> Self {
        let brokers = Vec::from_iter(brokers.into().split(',').map(str::trim)).join(",");
        let (topics, client, tokens) = Default::default();
        Self::with(Settings {
            brokers,
            topics,
            pattern: None,
            groups: Groups::default(),
            client,
            tokens,
        })
    }

    fn with(settings: Settings) -> Self {
        let (brokers, has_checked_store, has_no_topic) = Default::default();
        Self { settings, brokers, has_checked_store, has_no_topic }
    }

    fn change(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        Self::with(self.settings)
    }

    /// Adds a topic to read. It is never created.
    pub fn topic(self, name: impl Into<String>) -> Self {
        let name = name.into();
        let is_new = !self.settings.topics.contains(&name);
        self.change(|settings| settings.topics.extend(is_new.then_some(name)))
    }

    /// Also reads every topic whose whole name matches a regular expression, apart from Kafka's own,
    /// whose names start with `__`. A later call replaces the pattern.
    ///
    /// A topic that comes to match after the first start is read from its beginning, whatever the
    /// [start](crate::Start) was. One that is deleted leaves a
    /// [possible gap](crate::Event::PossibleGap) for each partition, and the others go on.
    ///
    /// [`start`](crate::ConsumerBuilder::start) fails with [`ErrorKind::InvalidInput`] for a pattern
    /// that is not valid or is over 4,096 bytes, and for a member of a [group](Self::group).
    ///
    /// ```
    /// let source = leftoff::sources::Kafka::new("localhost:9092").topic_pattern(r"orders\..*");
    /// ```
    pub fn topic_pattern(self, regex: impl Into<String>) -> Self {
        self.change(|settings| settings.pattern = Some(Pattern::new(regex.into())))
    }

    /// Sets one of librdkafka's settings, such as `security.protocol` or `sasl.password`. Settings
    /// are never stored. One that would break a guarantee, such as `auto.offset.reset`, is refused.
    pub fn set(self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.change(|settings| settings.client.push((key.into(), value.into())))
    }

    /// Gives the tokens for `sasl.mechanism=OAUTHBEARER`. It is called on a thread of its own, by each
    /// of the source's clients, every four minutes and before a JSON web token expires.
    pub fn oauth_tokens(self, next: impl Fn() -> Result<String> + Send + Sync + 'static) -> Self {
        self.change(|settings| settings.tokens = Some(Tokens(Arc::new(next))))
    }

    /// Joins a consumer group, and reads only the partitions that it assigns. Each member has a
    /// store of its own. Delivery is at least once across members, and a clean stop repeats nothing.
    ///
    /// Durable checkpoints are committed to the group. On assignment the group's offset wins,
    /// unless this store wrote it. Set `group.protocol` to `consumer` for the protocol of KIP-848.
    pub fn group(self, id: impl Into<String>) -> Self {
        self.change(|settings| settings.groups.join = Some(id.into()))
    }

    /// Copies durable checkpoints to a consumer group that has no members, so that Kafka's own
    /// tools show the lag. They are never read back, and a failure to copy them stops nothing.
    /// A group that holds another consumer's offsets is refused, unless a [first start](crate::Start)
    /// is from that group. One that turns out to have members is left alone for the rest of the run.
    pub fn mirror_to(self, id: impl Into<String>) -> Self {
        self.change(|settings| settings.groups.mirror_to = Some(id.into()))
    }

    /// The consumer group that it joins, if any.
    pub fn group_id(&self) -> Option<&str> {
        self.settings.groups.join.as_deref()
    }

    fn brokers(&self) -> &Arc<Brokers> {
        self.brokers.get_or_init(|| Arc::new(Brokers::new(self.settings.clone())))
    }

    /// Where `spec` is in each of `partitions`.
    async fn find(
        &self,
        topics: &Topics,
        partitions: &[Partition],
        spec: OffsetSpec,
    ) -> Result<Vec<Option<Checkpoint>>> {
        let find = |spec| self.brokers().offsets(topics, partitions, spec);
        // A time after the last record falls back to the end. Ask for the end first, so that a
        // record written between the two requests is not skipped.
        let end =
            if let OffsetSpec::Time(_) = spec { Some(find(OffsetSpec::End).await?) } else { None };
        let found = find(spec).await?;
        let checkpoint = |partition| {
            let offset = match found.found(partition)?.offset {
                Some(offset) => offset,
                None => end.as_ref().unwrap_or(&found).offset(partition)?,
            };
            Ok(Some(Position::Offset(offset).into()))
        };
        partitions.iter().map(checkpoint).collect()
    }

    /// Warns of offsets restored from a file that reading will not start from, because the group's
    /// offset wins or the partition does not exist. Such offsets have no identity yet.
    async fn warn_of_unused(&self, known: &Known, topics: &Topics) -> Result<()> {
        let is_bare = |split: &&Split| {
            split.status() == Status::Active
                && split.checkpoint().is_some_and(|at| at.identity().is_empty())
        };
        let partition = |split: &Split| Partition::of(split.id()).filter(|p| topics.has(p));
        let (here, absent): (Vec<&Split>, Vec<&Split>) =
            known.iter().filter(is_bare).partition(|split| partition(split).is_some());
        let name = |splits: &[&Split]| match splits.len() {
            1 => format!("{:?}", splits[0].id()),
            count => format!("{:?} and {} more", splits[0].id(), count - 1),
        };
        if let Some(group) = self.group_id() {
            let partitions = Vec::from_iter(here.iter().filter_map(|split| partition(split)));
            let committed = self.brokers().committed(group, &partitions).await?;
            let differs = |split: &&Split| {
                let theirs = partition(split).and_then(|partition| committed.get(&partition));
                theirs.is_some_and(|theirs| Some(theirs.checkpoint.position()) != split.position())
            };
            let overruled = Vec::from_iter(here.into_iter().filter(differs));
            if !overruled.is_empty() {
                tracing::warn!(
                    "the offsets of group {group} win over those restored for {}; to move the \
                     group, reset it from that file",
                    name(&overruled)
                );
            }
        }
        if !absent.is_empty() {
            tracing::warn!(
                "the offsets stored for {} are not used: the source has no such partition",
                name(&absent)
            );
        }
        Ok(())
    }

    /// Refuses a first join of a group that is ahead of the store. The group's offsets win, so
    /// records would be skipped.
    async fn check_first_join(&self, known: &Known, topics: &Topics) -> Result<()> {
        let Some(url) = known.url() else { return Ok(()) };
        let stored = Self::from_url(url, &<_>::default()).ok();
        let joined = stored.as_ref().and_then(Self::group_id);
        let Some(group) = self.group_id().filter(|group| joined != Some(group)) else {
            return Ok(());
        };
        let next = |split: &Split| {
            let partition = Partition::of(split.id())
                .filter(|it| topics.has(it) && split.status() == Status::Active)?;
            Some((partition, split.position()?.offset()?))
        };
        let (partitions, offsets): (Vec<_>, Vec<_>) = known.iter().filter_map(next).unzip();
        let committed = self.brokers().committed(group, &partitions).await?;
        for (partition, ours) in partitions.iter().zip(offsets) {
            let theirs = committed.get(partition).and_then(|at| at.checkpoint.position().offset());
            if let Some(theirs) = theirs.filter(|theirs| *theirs > ours) {
                let message = format!(
                    "{partition} is at {ours}, and group {group} at {theirs}, so joining it would skip records"
                );
                return Err(Error::new(ErrorKind::Diverged, message)
                    .with_split(partition.split())
                    .with_remedy(Remedy::FollowGroup { group: group.into() })
                    .with_remedy(Remedy::MoveGroup { url: self.settings.url() }));
            }
        }
        Ok(())
    }

    async fn find_group(
        &self,
        partitions: &[Partition],
        id: &str,
    ) -> Result<Vec<Option<Checkpoint>>> {
        check_group(id)?;
        let mut committed = self.brokers().committed(id, partitions).await?;
        if committed.is_empty() && !partitions.is_empty() {
            let message = format!("group {id} has no offset for any of these partitions");
            return Err(Error::new(ErrorKind::NotFound, message)
                .with_hint("check its name with `kafka-consumer-groups --list`"));
        }
        if self.settings.groups.mirror_to.as_deref() == Some(id) {
            // Commit the same offsets again, marked as a mirror's, so that later checks don't take
            // them for another consumer's.
            let row = |(partition, at): (_, &Committed)| {
                Committed::write(partition, &at.checkpoint, "start", true)
            };
            self.brokers()
                .commit_unless_joined(id, &Vec::from_iter(committed.iter().filter_map(row)))
                .await?;
        }
        let checkpoint = |partition| Some(committed.remove(partition)?.checkpoint.with_resets(0));
        Ok(partitions.iter().map(checkpoint).collect())
    }
}

impl Source for Kafka {
    fn capabilities(&self) -> Capabilities {
        let capabilities = match self.settings.check() {
            Ok(()) => Capabilities::new().with_url(self.settings.url()),
            Err(_) => Capabilities::new(),
        }
        .fixed_positions();
        let capabilities = match self.settings.pattern {
            Some(_) => capabilities.list_every(MATCH_EVERY).keep_tombstones(0).reports_holds(),
            None => capabilities,
        };
        match &self.settings.groups {
            Groups { join: Some(_), .. } => capabilities.server_assigned().wants_durable(),
            Groups { mirror_to: Some(_), .. } => capabilities.wants_durable(),
            Groups { .. } => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.brokers().match_topics(known).await?;
        let topics = self.brokers().topics().await?;
        if let Some((group, any)) = self.group_id().zip(topics.partitions().next()) {
            // Ask the group something now: a member that can't find or use its group would
            // otherwise wait with no error.
            self.brokers().committed(group, std::slice::from_ref(any)).await?;
        }
        if known.iter().len() > 0 && !self.has_checked_store.load(Ordering::Relaxed) {
            self.check_first_join(known, &topics).await?;
            self.warn_of_unused(known, &topics).await?;
            self.has_checked_store.store(true, Ordering::Relaxed);
        }
        let (splits, awaits_listing) = pattern::listing(&self.settings, &topics, known);
        self.brokers().set_awaits_listing(awaits_listing);
        let has_no_topic = topics.partitions().len() == 0;
        let is_news = self.has_no_topic.swap(has_no_topic, Ordering::Relaxed) != has_no_topic;
        if let Some(pattern) = self.settings.pattern.as_ref().filter(|_| has_no_topic && is_news) {
            tracing::warn!("no topic's whole name matches {} yet", pattern.text);
        }
        Ok(splits)
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        let topics = self.brokers().topics().await?;
        let partition = |split| Partition::of(split).filter(|partition| topics.has(partition));
        let asked = Vec::from_iter(splits.iter().map(partition));
        let mut partitions = Vec::from_iter(asked.iter().flatten().cloned());
        partitions.sort();
        partitions.dedup();
        if let Some(mirror) = &self.settings.groups.mirror_to
            && !self.has_checked_store.load(Ordering::Relaxed)
            && !matches!(&at, Target::Group(id) if id == mirror)
        {
            // Check the mirror before the first start's positions are stored, so that the user can
            // still choose another start.
            group::check_mirror(self.brokers(), mirror, &partitions, None)
                .await
                .map_err(group::refusal)?;
        }
        let found = match at {
            Target::Earliest | Target::FirstChange => {
                self.find(&topics, &partitions, OffsetSpec::Earliest).await?
            }
            Target::Latest => self.find(&topics, &partitions, OffsetSpec::End).await?,
            Target::Time(time) => self.find(&topics, &partitions, OffsetSpec::Time(time)).await?,
            Target::Group(id) => self.find_group(&partitions, &id).await?,
            Target::Stored(at) => vec![Some(at); partitions.len()],
        };
        let answer = |partition: Option<Partition>| {
            let partition = partition?;
            let found = found[partitions.binary_search(&partition).ok()?].clone()?;
            let has_identity = !found.identity().is_empty();
            Some(if has_identity {
                found
            } else {
                found.with_identity(topics.identity(&partition))
            })
        };
        Ok(asked.into_iter().map(answer).collect())
    }

    async fn backlog(&self, stored: &[(SplitId, Checkpoint)]) -> Result<Vec<Backlog>> {
        backlog::find(self.brokers(), stored).await
    }

    async fn read(&self, link: Link) -> Result<()> {
        reader::run(self.brokers().clone(), link).await
    }
}

impl Clone for Kafka {
    fn clone(&self) -> Self {
        Self::with(self.settings.clone())
    }
}

impl fmt::Debug for Kafka {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}
