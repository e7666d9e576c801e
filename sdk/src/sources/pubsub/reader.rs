//! Pulling messages, keeping them leased while they are held, and acking them.

use std::time::Duration;

use gcloud_googleapis::pubsub::v1::{PubsubMessage, ReceivedMessage};
use tokio::task::JoinSet;
use tokio::time::{self, Instant, MissedTickBehavior};

use super::client::Client;
use super::{PubSub, mark};
use crate::source::{Chunk, Link};
use crate::sources::relay::{Message, Relay, Turn};
use crate::{Error, ErrorKind, Position, Remedy, Result, Timestamp};

/// The longest lease on a message, and so how long a killed run's messages stay hidden from the
/// next run.
const LONGEST_LEASE_S: u16 = 10;
/// A server looks for lapsed leases on a timer, so even a short lease ends up to this late.
const LATE_RETURN: Duration = Duration::from_secs(2);
const PAUSE_WHEN_EMPTY: Duration = Duration::from_millis(100);
/// How often the subscription is looked at. That also finds a dead connection under a long pull.
const CHECK_EVERY: Duration = Duration::from_secs(30);
const CHECK_BOUNDED_EVERY: Duration = Duration::from_secs(2);
/// With this many calls under way, nothing more is pulled.
const MOST_CALLS: usize = 16;

struct Unacked {
    ack_id: String,
    message: PubsubMessage,
}

impl Unacked {
    fn published_ms(&self) -> Option<i64> {
        let time = self.message.publish_time?;
        time.seconds.checked_mul(1000)?.checked_add((time.nanos / 1_000_000).into())
    }
}

impl Message for Unacked {
    fn bytes(&self) -> usize {
        let attributes =
            self.message.attributes.iter().map(|(name, value)| name.len() + value.len());
        self.ack_id.len() + self.message.data.len() + attributes.sum::<usize>()
    }

    fn push_to(&self, chunk: &mut Chunk, position: Position, next: Position) {
        let PubsubMessage { data, attributes, message_id, ordering_key, .. } = &self.message;
        let mut record = chunk.push(position, next, Some(data));
        if !ordering_key.is_empty() {
            record = record.key(ordering_key.as_bytes());
        }
        if let Some(published_ms) = self.published_ms() {
            record = record.timestamp_ms(published_ms);
        }
        record = record.header("message-id", Some(message_id.as_bytes()));
        let mut attributes = Vec::from_iter(attributes);
        attributes.sort();
        for (name, value) in attributes {
            record = record.header(name, Some(value.as_bytes()));
        }
    }
}

pub(super) async fn read(source: &PubSub, link: Link) -> Result<()> {
    // The service does not limit unacked messages, except those with ordering keys.
    let Some(mut relay) = Relay::open(link.clone(), usize::MAX).await else { return Ok(()) };
    match attach_and_read(source, &link, &mut relay).await {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            relay.wiped("the subscription was deleted".into());
            let message = format!(
                "{error} any more, so the records that it held are lost; create it again first"
            );
            Err(Error::new(ErrorKind::Expired, message)
                .with_split(&*source.subscription)
                .with_remedy(Remedy::AcceptGaps))
        }
        result => result,
    }
}

async fn attach_and_read(source: &PubSub, link: &Link, relay: &mut Relay<Unacked>) -> Result<()> {
    let connecting = async {
        let client = Client::connect(source).await?;
        client.clone().describe().await.map(|subscription| (client, subscription))
    };
    let Some(connected) = relay.unless_closed(connecting).await else { return Ok(()) };
    let (client, subscription) = connected?;
    let (stored, now) = (relay.stored_identity(), subscription.as_ref().map(mark::of));
    if let Some(how) = stored.as_ref().zip(now.as_ref()).and_then(|(a, b)| mark::change(a, b)) {
        relay.wiped(how);
    }
    if stored.is_none() && subscription.iter().all(|it| !it.labels.contains_key(mark::LABEL)) {
        link.notice(format!(
            "if {} is deleted and made anew between two runs, that goes unseen: it has no {} label \
             that this login may read",
            source.subscription,
            mark::LABEL
        ));
    }
    relay.attach(now.clone().unwrap_or_default());
    let deadline_s = subscription.and_then(|it| u16::try_from(it.ack_deadline_seconds).ok());
    let lease_s =
        deadline_s.filter(|s| (1..LONGEST_LEASE_S).contains(s)).unwrap_or(LONGEST_LEASE_S);
    let reader = Reader {
        client,
        link,
        relay,
        mark: now,
        lease_s,
        calls: JoinSet::new(),
        backlog: link.is_bounded().then(|| Backlog {
            before_ms: Timestamp::now().as_millisecond(),
            last_seen: Instant::now(),
        }),
    };
    reader.run().await
}

/// The messages that a bounded run is for.
struct Backlog {
    /// The run is for the messages published up to this time.
    before_ms: i64,
    /// When such a message last came, or pulling was last blocked.
    last_seen: Instant,
}

struct Reader<'a> {
    client: Client,
    link: &'a Link,
    relay: &'a mut Relay<Unacked>,
    mark: Option<String>,
    lease_s: u16,
    /// Acks, extensions and checks.
    calls: JoinSet<Result<()>>,
    backlog: Option<Backlog>,
}

fn joined<T>(task: Result<Result<T>, tokio::task::JoinError>) -> Result<T> {
    task.map_err(|cause| Error::new(ErrorKind::Panicked, "the client panicked").with_cause(cause))?
}

fn every(period: Duration) -> time::Interval {
    let mut ticks = time::interval_at(Instant::now() + period, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticks
}

impl Reader<'_> {
    fn lease(&self) -> Duration {
        Duration::from_secs(self.lease_s.into())
    }

    fn held_ids(&self) -> Vec<String> {
        self.relay.held().map(|held| held.ack_id.clone()).collect()
    }

    async fn run(mut self) -> Result<()> {
        let waits = self.backlog.is_none();
        if waits {
            // Report the service as in reach now, as the first pull may not be answered for a long
            // time.
            self.link.reachable();
        }
        let mut extend = every(self.lease() / 3);
        let mut check = every(if waits { CHECK_EVERY } else { CHECK_BOUNDED_EVERY });
        let (mut pull, mut pause, mut was_blocked) = (JoinSet::new(), Duration::ZERO, false);
        loop {
            if let Some(backlog) = self.backlog.as_mut().filter(|_| was_blocked) {
                backlog.last_seen = Instant::now();
            }
            let may_call = self.calls.len() < MOST_CALLS;
            was_blocked = self.relay.is_full() || !may_call;
            if pull.is_empty() && !was_blocked && !self.relay.is_drained() {
                let client = self.client.clone();
                pull.spawn(async move {
                    time::sleep(pause).await;
                    let asked = Instant::now();
                    client.pull(!waits).await.map(|messages| (asked, messages))
                });
            }
            tokio::select! {
                biased;
                turn = self.relay.turn() => match turn {
                    Turn::Ack(held) => {
                        let ids = held.into_iter().map(|held| held.ack_id).collect();
                        self.calls.spawn(self.client.clone().ack(ids, self.lease_s));
                    }
                    Turn::Close => break,
                },
                Some(call) = self.calls.join_next() => joined(call)?,
                _ = extend.tick(), if may_call => {
                    let extending = self.client.clone().set_deadline(self.held_ids(), self.lease_s);
                    self.calls.spawn(extending);
                }
                _ = check.tick(), if may_call => {
                    self.calls.spawn(check_mark(self.client.clone(), self.mark.clone()));
                }
                Some(pulled) = pull.join_next() => {
                    let (asked, messages) = joined(pulled)?;
                    self.link.reachable();
                    pause = if messages.is_empty() { PAUSE_WHEN_EMPTY } else { Duration::ZERO };
                    self.shorten_leases(&messages);
                    self.take(asked, messages);
                }
            }
        }
        if let Some(Ok(Ok((asked, messages)))) = pull.try_join_next() {
            self.take(asked, messages);
        }
        pull.shutdown().await;
        self.close().await
    }

    /// Cuts the leases of new messages to `lease_s`. They come with the subscription's own
    /// deadline, which may be ten minutes.
    fn shorten_leases(&mut self, messages: &[ReceivedMessage]) {
        if self.lease_s == LONGEST_LEASE_S && !messages.is_empty() {
            let ids = messages.iter().map(|message| message.ack_id.clone()).collect();
            self.calls.spawn(self.client.clone().set_deadline(ids, self.lease_s));
        }
    }

    fn take(&mut self, asked: Instant, messages: Vec<ReceivedMessage>) {
        for ReceivedMessage { ack_id, message, .. } in messages {
            let held = Unacked { ack_id, message: message.unwrap_or_default() };
            if !held.message.ordering_key.is_empty() {
                // The service may send no more messages with this key until these are acked.
                self.relay.narrow_window();
            }
            let is_old = |backlog: &&mut Backlog| held.published_ms() <= Some(backlog.before_ms);
            if let Some(backlog) = self.backlog.as_mut().filter(is_old) {
                backlog.last_seen = Instant::now();
            }
            self.relay.push(held);
        }
        // A bounded run ends only after a quiet spell longer than a lease: an empty answer proves
        // nothing, and a killed run's messages come once their leases are over.
        let quiet = self.lease() + (self.lease() / 2).max(LATE_RETURN);
        if self.backlog.iter().any(|backlog| asked > backlog.last_seen + quiet) {
            self.relay.drained();
        }
    }

    /// Finishes the acks, and gives back what was not committed.
    async fn close(mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(call) = self.calls.join_next().await {
            result = result.and(joined(call));
        }
        result.and(self.client.clone().set_deadline(self.held_ids(), 0).await)
    }
}

/// Fails if the subscription has changed, so that reading starts again and reports how.
async fn check_mark(client: Client, before: Option<String>) -> Result<()> {
    let now = client.describe().await?.as_ref().map(mark::of);
    match before.zip(now).and_then(|(before, now)| mark::change(&before, &now)) {
        Some(how) => Err(Error::new(ErrorKind::Unreachable, how)),
        None => Ok(()),
    }
}
