//! The reader's dealings with a consumer group: as a member, or only to mirror its checkpoints.
//!
//! A member's client is not the one that fetches. So a rebalance touches only the partitions that
//! it names, and back-pressure never costs the member its place.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{self, Instant};

use super::brokers::{Brokers, all_or_failure};
use super::native::{Failure, Member, News, OffsetEntry};
use super::pattern::{Fate, fate};
use super::place::{Committed, Partition};
use crate::source::Link;
use crate::source::kit::{backoff, died};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

/// How long a rebalance or a close waits for the group to take the last checkpoints.
const LAST_COMMIT: Duration = Duration::from_secs(6);
const LEAVE: Duration = Duration::from_secs(2);
/// The pause before a member tries again. It is short because commits fail throughout a rebalance,
/// and one should go through soon after it ends.
const MEMBER_RETRY: Duration = Duration::from_millis(100);
const QUIET_RETRIES: u32 = 50;

pub(super) struct Group {
    brokers: Arc<Brokers>,
    link: Link,
    /// The group's name. Empty if there is no group, and then no durable checkpoints arrive.
    name: String,
    member: Option<Member>,

    /// The partitions assigned to this member, each with whether the group has taken a checkpoint
    /// for it since the assignment.
    owned: HashMap<Partition, bool>,
    /// Newly assigned partitions. The consumer is told of them once the group's offsets are
    /// fetched.
    arriving: Option<Vec<Partition>>,
    leaving: Option<Leaving>,
    is_closing: bool,

    /// Durable checkpoints that the group has yet to take.
    unsent: BTreeMap<Partition, Checkpoint>,
    failures: u32,
    retry_at: Instant,
    /// Whether mirroring has stopped because the group turned out to be another reader's. A commit
    /// while that reader restarts would make it skip records.
    is_given_up: bool,
    /// The partitions for which the mirror group is known to hold no other consumer's offset.
    /// `None` until the first commit, which checks this, has succeeded or failed.
    mirrored: Option<HashSet<Partition>>,

    // Each holds one task at most.
    offsets: JoinSet<Result<HashMap<Partition, Committed>>>,
    commit: JoinSet<Result<BTreeMap<Partition, Checkpoint>>>,
}

/// Partitions that the group wants back.
struct Leaving {
    partitions: Vec<Partition>,
    /// The splits whose acks the consumer still waits for.
    held: HashSet<SplitId>,
    /// When to stop waiting for the last commit. Set once `held` is empty, or on closing.
    deadline: Option<Instant>,
}

impl Group {
    pub fn new(brokers: &Arc<Brokers>, link: &Link) -> Result<Self> {
        let settings = &brokers.settings;
        let join = |name: &String| {
            Member::join(settings.config(Some(name))?, &settings.topics)
                .map_err(|failure| settings.bad_setting(&failure))
        };
        let name = settings.groups.join.as_ref().or(settings.groups.mirror_to.as_ref());
        Ok(Self {
            brokers: brokers.clone(),
            link: link.clone(),
            name: name.cloned().unwrap_or_default(),
            member: settings.groups.join.as_ref().map(join).transpose()?,
            owned: HashMap::new(),
            arriving: None,
            leaving: None,
            is_closing: false,
            unsent: BTreeMap::new(),
            failures: 0,
            retry_at: Instant::now(),
            is_given_up: false,
            mirrored: settings.groups.mirror_to.is_none().then(HashSet::new),
            offsets: JoinSet::new(),
            commit: JoinSet::new(),
        })
    }

    /// A member reads a partition only once the group has its start position. Otherwise, after a
    /// crash, the next owner would apply its own start policy. With a mirror, reading waits for the
    /// check that the group is not another consumer's.
    pub fn may_read(&self, partition: &Partition) -> bool {
        self.mirrored.is_some()
            && (self.member.is_none() || self.owned.get(partition) == Some(&true))
    }

    pub fn durable(&mut self, checkpoints: Vec<(SplitId, Checkpoint)>) {
        for (split, checkpoint) in checkpoints {
            let is_ours = |p: &Partition| self.member.is_none() || self.owned.contains_key(p);
            if let Some(partition) = Partition::of(&split).filter(is_ours) {
                self.unsent.insert(partition, checkpoint);
            }
        }
    }

    pub fn released(&mut self, split: &SplitId) {
        self.leaving.iter_mut().for_each(|leaving| _ = leaving.held.remove(split));
    }

    /// Does all that can be done without waiting.
    pub fn step(&mut self) -> Result<()> {
        while let Some(news) = self.member.as_ref().and_then(|member| member.news.news()) {
            match news {
                News::Log(line) => self.brokers.settings.log(&line),
                News::Assign(partitions) => self.arrive(partitions)?,
                News::Revoke(partitions) => self.begin_leaving(partitions)?,
                News::Error(failure) => match self.error(&failure) {
                    error if error.kind().is_transient() => tracing::debug!("{error}"),
                    error => return Err(error),
                },
            }
        }
        self.send_commit();
        self.ask_for_offsets();
        self.finish_leaving()
    }

    /// Waits until there may be more for [`Self::step`] to do. Cancel-safe.
    pub async fn changed(&mut self) -> Result<()> {
        let panicked = |cause| died("a task of the Kafka reader", cause);
        let news = async {
            match &self.member {
                Some(member) => member.news.filled().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Some(sent) = self.commit.join_next() => self.note_commit(sent.map_err(panicked)?),
            Some(found) = self.offsets.join_next() => self.assign(found.map_err(panicked)?),
            () = news => Ok(()),
        }
    }

    fn error(&self, failure: &Failure) -> Error {
        self.brokers.settings.error(format_args!("take part in group {}", self.name), failure)
    }

    fn arrive(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let accepted = self.member.iter().try_for_each(|member| member.accept(&partitions));
        accepted.map_err(|failure| self.error(&failure))?;
        self.owned.extend(partitions.iter().map(|partition| (partition.clone(), false)));
        self.arriving.get_or_insert_default().extend(partitions);
        self.offsets = JoinSet::new();
        Ok(())
    }

    fn ask_for_offsets(&mut self) {
        if let Some(partitions) = &self.arriving
            && self.offsets.is_empty()
            && !self.is_closing
        {
            let (brokers, name, of) = (self.brokers.clone(), self.name.clone(), partitions.clone());
            self.offsets.spawn(async move {
                let committed = brokers.committed(&name, &of).await;
                if committed.is_err() {
                    time::sleep(MEMBER_RETRY).await;
                }
                committed
            });
        }
    }

    /// Tells the consumer of the new partitions. Each starts at the group's offset, unless this
    /// store wrote that offset: the store's checkpoint is then the same or newer.
    fn assign(&mut self, committed: Result<HashMap<Partition, Committed>>) -> Result<()> {
        let mut committed = match committed {
            Ok(committed) => committed,
            Err(error) if error.kind().is_transient() => {
                self.link.unreachable(error);
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        committed.retain(|_, committed| committed.store.as_deref() != Some(self.link.store_id()));
        let mut start = |p: Partition| (p.split(), committed.remove(&p).map(|c| c.checkpoint));
        self.link.reachable();
        self.link.assigned(self.arriving.take().into_iter().flatten().map(&mut start));
        Ok(())
    }

    fn begin_leaving(&mut self, partitions: Vec<Partition>) -> Result<()> {
        let gone = HashSet::<&Partition>::from_iter(&partitions);
        if let Some(arriving) = &mut self.arriving {
            arriving.retain(|partition| !gone.contains(partition));
            // Cancel the request for offsets. The assignment that ends this rebalance makes a new
            // one.
            self.offsets = JoinSet::new();
            self.arriving.take_if(|arriving| arriving.is_empty());
        }
        let splits = Vec::from_iter(partitions.iter().map(Partition::split));
        if self.member.as_ref().is_some_and(Member::is_lost) {
            self.link.lost(&splits);
            return self.give_back(&partitions);
        }
        self.link.revoked(&splits);
        self.leaving =
            Some(Leaving { partitions, held: splits.into_iter().collect(), deadline: None });
        Ok(())
    }

    fn finish_leaving(&mut self) -> Result<()> {
        let is_over = |leaving: &mut Leaving| {
            (leaving.held.is_empty() || self.is_closing) && {
                let deadline = *leaving.deadline.get_or_insert(Instant::now() + LAST_COMMIT);
                !leaving.partitions.iter().any(|partition| self.unsent.contains_key(partition))
                    || Instant::now() >= deadline
                    || self.member.as_ref().is_some_and(Member::is_lost)
            }
        };
        let Some(Leaving { partitions, .. }) = self.leaving.take_if(is_over) else { return Ok(()) };
        if partitions.iter().any(|partition| self.unsent.contains_key(partition)) {
            self.warn_of_unsent();
        }
        self.give_back(&partitions)
    }

    fn give_back(&mut self, partitions: &[Partition]) -> Result<()> {
        for partition in partitions {
            self.owned.remove(partition);
            self.unsent.remove(partition);
        }
        let given = self.member.iter().try_for_each(|member| member.give_back(partitions));
        given.map_err(|failure| self.error(&failure))
    }

    fn send_commit(&mut self) {
        let must_wait = !self.commit.is_empty() || Instant::now() < self.retry_at;
        if self.unsent.is_empty() || must_wait || self.is_given_up {
            return;
        }
        let (brokers, name, sent) = (self.brokers.clone(), self.name.clone(), self.unsent.clone());
        let (store, is_mirror) = (self.link.store_id().to_owned(), self.member.is_none());
        let is_new = |partition: &&Partition| {
            is_mirror && !self.mirrored.as_ref().is_some_and(|known| known.contains(partition))
        };
        let new = Vec::from_iter(sent.keys().filter(is_new).cloned());
        let row = |(partition, at)| Committed::write(partition, at, &store, is_mirror);
        let mut rows = Vec::from_iter(sent.iter().filter_map(row));
        let as_member = self.member.as_ref().filter(|_| !rows.is_empty()).map(|m| m.commit(&rows));
        self.commit.spawn(async move {
            if brokers.settings.pattern.is_some() {
                // Leave out deleted topics: their offsets would be refused for ever, or be
                // committed for a new topic of the same name.
                let topics = brokers.topics().await?;
                rows.retain(|OffsetEntry { partition, .. }| {
                    topics.has(partition)
                        && fate(&brokers.settings, &topics, partition, &sent[partition])
                            == Fate::Same
                });
            }
            check_mirror(&brokers, &name, &new, Some(&store)).await?;
            if let Some(answer) = as_member {
                let what = format!("commit to group {name}");
                let answer = answer.await.and_then(all_or_failure);
                answer.map_err(|failure| brokers.settings.error(what, &failure))?;
            } else if !rows.is_empty() && !brokers.commit_unless_joined(&name, &rows).await? {
                let message = format!("group {name} has members, who alone may commit to it");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
            Ok(sent)
        });
    }

    fn note_commit(&mut self, sent: Result<BTreeMap<Partition, Checkpoint>>) -> Result<()> {
        let mirrored = self.mirrored.get_or_insert_default();
        match sent {
            Err(error) if error.kind() == ErrorKind::Held => {
                self.is_given_up = true;
                return Err(refusal(error));
            }
            Ok(sent) => {
                self.failures = 0;
                mirrored.extend(sent.keys().cloned());
                self.link.confirmed(sent.iter().map(|(partition, at)| (partition.split(), at)));
                for (partition, checkpoint) in sent {
                    if self.unsent.get(&partition) == Some(&checkpoint) {
                        self.unsent.remove(&partition);
                        self.owned.entry(partition).and_modify(|has_start| *has_start = true);
                    }
                }
            }
            Err(error) if self.member.is_some() => {
                if !error.kind().is_transient() {
                    return Err(error);
                }
                self.failures = self.failures.saturating_add(1);
                if self.failures == QUIET_RETRIES {
                    self.link.notice(format!("{error}; trying again"));
                }
                self.retry_at = Instant::now() + MEMBER_RETRY;
            }
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.is_given_up = true;
                self.link.notice(format!("this run will not mirror its checkpoints: {error}"));
            }
            // The mirror only shows the lag, so reading goes on without it.
            Err(error) => {
                if self.failures == 0 {
                    self.link.notice(format!("checkpoints are not being mirrored: {error}"));
                }
                self.failures = self.failures.saturating_add(1);
                self.retry_at = Instant::now() + backoff(self.failures);
            }
        }
        Ok(())
    }

    fn warn_of_unsent(&self) {
        let name = &self.name;
        match self.member {
            Some(_) => {
                tracing::warn!("group {name} missed the last commit; records may be repeated")
            }
            None => tracing::warn!("the last checkpoints were not mirrored to group {name}"),
        }
    }

    /// Sends the last checkpoints and leaves the group, each by a deadline.
    pub async fn close(&mut self) {
        (self.is_closing, self.failures, self.retry_at) = (true, 0, Instant::now());
        let mirror_failed =
            |group: &Self| group.is_given_up || (group.member.is_none() && group.failures > 0);
        self.serve_until(LAST_COMMIT, |group| group.unsent.is_empty() || mirror_failed(group))
            .await;
        if !self.unsent.is_empty() {
            (!self.is_given_up).then(|| self.warn_of_unsent());
            self.unsent.clear();
        }
        // Answer any open revoke first: once the member starts to leave, that answer would be out
        // of turn.
        if self.finish_leaving().is_ok() && self.member.as_ref().is_some_and(|m| m.leave().is_ok())
        {
            self.serve_until(LEAVE, |group| group.member.iter().all(Member::has_left)).await;
        }
    }

    async fn serve_until(&mut self, limit: Duration, is_done: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + limit;
        while self.step().is_ok() && !is_done(self) && Instant::now() < deadline {
            if let Ok(Err(_)) = time::timeout(Duration::from_millis(10), self.changed()).await {
                return;
            }
        }
    }
}

/// An error of the kind `Held` if the group has an offset that neither a mirror nor `store` wrote.
pub(super) async fn check_mirror(
    brokers: &Brokers,
    group: &str,
    partitions: &[Partition],
    store: Option<&str>,
) -> Result<()> {
    let is_ours =
        |at: &Committed| at.is_mirror || (store.is_some() && at.store.as_deref() == store);
    let committed = brokers.committed(group, partitions).await?;
    let Some((partition, _)) = committed.iter().find(|(_, at)| !is_ours(at)) else { return Ok(()) };
    let message = format!(
        "group {group} holds another consumer's offset for {partition}, which a mirror would overwrite"
    );
    Err(Error::new(ErrorKind::Held, message))
}

/// Turns the `Held` error of `check_mirror` into bad input, with a way out.
pub(super) fn refusal(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Held => Error::invalid(error.summary()).with_hint(
            "mirror to a new group, or delete this one; or at a first start, take it over with the option `start_at` group:ID",
        ),
        _ => error,
    }
}
