//! The durable subscription that keeps unread entries on the broker. Nothing is read through it.
//!
//! A consumer with no permits stays attached to it, or the broker may let it expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{CommandAck, CommandSubscribe, MessageIdData};
use tokio::sync::Notify;

use super::AT_ONCE;
use super::cluster::Cluster;
use super::entry::{EntryId, MessagePlace};
use super::tap::{CONSUMER, Standing, subscription};
use super::wire::{Connection, command};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

const REST: Duration = Duration::from_secs(5);
const PATIENCE_TO_CLOSE: Duration = Duration::from_secs(4);

pub(super) struct Hold {
    cluster: Arc<Cluster>,
    name: String,
    splits: Mutex<BTreeMap<SplitId, HoldState>>,
    has_new_split: Notify,
}

#[derive(Default)]
struct HoldState {
    connection: Arc<tokio::sync::Mutex<Option<Connection>>>,
    /// The checkpoint at which the split began this run, or was last reset to. Nothing has shown
    /// that it is in the broker's log, so it is never acked: that would let the broker delete
    /// whatever comes before it.
    unproven: Option<Checkpoint>,
    /// The last entry that the durable checkpoint has no need of.
    done: Option<EntryId>,
}

/// What the subscription's mark (its last acked entry) says about a position whose own entry is
/// gone.
#[derive(PartialEq)]
pub(super) enum Holding {
    /// Every entry after the position is still there.
    AllAfter,
    /// The mark is in a later ledger. A broker moves it there once all earlier entries are acked,
    /// but also once they have outlived a time to live.
    CantTell,
    Nothing,
}

impl Hold {
    pub fn new(cluster: &Arc<Cluster>, name: &str) -> Self {
        let (splits, has_new_split) = Default::default();
        Self { cluster: cluster.clone(), name: name.into(), splits, has_new_split }
    }

    pub fn note(&self, durable: Vec<(SplitId, Checkpoint)>) {
        for (split, at) in durable {
            let mut splits = self.splits.lock();
            let held = splits.entry(split).or_default();
            held.unproven.take_if(|first| first.resets() != at.resets());
            let first = held.unproven.get_or_insert_with(|| {
                self.has_new_split.notify_one();
                at.clone()
            });
            let place =
                MessagePlace::of(&at).ok().flatten().filter(|_| at.position() != first.position());
            held.done = place.map(|place| place.last_needless_entry());
        }
    }

    pub async fn holding(&self, split: &SplitId, place: MessagePlace) -> Result<Holding> {
        let mark = self.tell(split).await?.filter(|_| place.ends_its_entry());
        Ok(match mark.map(|mark| (EntryId::of(&mark), mark)) {
            Some((Some(id), _)) if id == place.id => Holding::AllAfter,
            Some((None, mark)) if mark.ledger_id > place.id.ledger => Holding::CantTell,
            _ => Holding::Nothing,
        })
    }

    /// Before a first start, refuses a subscription that has acked an entry which is still there,
    /// as it is another reader's. Any other existing subscription looks the same as one that
    /// attaching has just created.
    pub async fn check_is_new(&self, split: &SplitId) -> Result<()> {
        let acked = match self.tell(split).await {
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            mark => mark?.as_ref().and_then(EntryId::of),
        };
        let Some(acked) = acked else { return Ok(()) };
        if super::locate::oldest(&self.cluster, split).await?.is_none_or(|oldest| oldest.id > acked)
        {
            return Ok(());
        }
        let message = format!(
            "the subscription {} exists already, and its reader would lose messages",
            self.name
        );
        Err(Error::invalid(message).with_hint("name a new subscription, or delete that one"))
    }

    /// Runs until an error that trying again won't cure.
    pub async fn keep_up(&self) -> Error {
        loop {
            let _ = tokio::time::timeout(REST, self.has_new_split.notified()).await;
            if let Err(error) = self.tell_all().await {
                return error;
            }
        }
    }

    /// Sends the last acks, within a time limit. If some are not sent, the broker only keeps more
    /// entries than needed, until the next record is acked.
    pub async fn close(&self) -> Result<()> {
        tokio::time::timeout(PATIENCE_TO_CLOSE, self.tell_all()).await.unwrap_or(Ok(()))
    }

    async fn tell_all(&self) -> Result<()> {
        let splits = Vec::from_iter(self.splits.lock().keys().cloned());
        let tell = |split: SplitId| async move { (self.tell(&split).await, split) };
        let mut told = stream::iter(splits).map(tell).buffer_unordered(AT_ONCE);
        while let Some((told, split)) = told.next().await {
            match told {
                Err(error) if error.kind().is_transient() => {
                    tracing::warn!(%split, %error, "can't move the Pulsar subscription");
                }
                // The partition is missing, and its reader waits for it to come back.
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                told => drop(told?),
            }
        }
        Ok(())
    }

    /// Acks the entries that the durable checkpoint no longer needs, and returns the subscription's
    /// mark. Cancel-safe.
    async fn tell(&self, split: &SplitId) -> Result<Option<MessageIdData>> {
        let slot = self.splits.lock().entry(split.clone()).or_default().connection.clone();
        let (mut slot, topic) = (slot.lock().await, self.cluster.topic(split));
        let mut result =
            Err(Error::new(ErrorKind::Unreachable, "the subscription is not attached"));
        // Try the old connection, and then a new one: the broker may have closed the old one's
        // consumer, as when it unloads the topic.
        for kept in slot.take().into_iter().map(Some).chain([None]) {
            let mut connection = match kept {
                Some(connection) => connection,
                None => self.attach(&topic).await?,
            };
            let done = self.splits.lock().get(split).and_then(|held| held.done);
            if let Some(id) = done {
                connection.queue(&command!(Ack, ack: CommandAck {
                    consumer_id: CONSUMER,
                    ack_type: AckType::Cumulative.into(),
                    message_id: vec![id.into()],
                    ..Default::default()
                }));
            }
            result = Standing::ask(&mut connection, &topic, |_| Ok(())).await.map(|now| now.mark);
            if result.is_ok() {
                *slot = Some(connection);
                break;
            }
        }
        result
    }

    async fn attach(&self, topic: &str) -> Result<Connection> {
        let mut connection = self.cluster.owner(topic).await?;
        let subscribe = command!(Subscribe, subscribe: CommandSubscribe {
            durable: Some(true),
            initial_position: Some(InitialPosition::Earliest.into()),
            ..subscription(topic, &self.name)
        });
        connection.call(topic, subscribe).await.map(|_| connection)
    }
}
