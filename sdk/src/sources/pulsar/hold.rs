//! The durable subscription that keeps unread entries on the broker. Nothing is read through it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use pulsar::proto::command_ack::AckType;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{CommandAck, CommandCloseConsumer, CommandSubscribe};
use tokio::sync::Notify;

use super::AT_ONCE;
use super::cluster::Cluster;
use super::entry::{EntryId, Place};
use super::tap::{CONSUMER, subscription};
use super::wire::{REQUEST, command};
use crate::{Checkpoint, Error, Result, SplitId};

const REST: Duration = Duration::from_secs(5);
const PATIENCE_TO_CLOSE: Duration = Duration::from_secs(4);

pub(super) struct Hold<'a> {
    cluster: &'a Cluster,
    name: &'a str,
    /// The entry of each durable checkpoint that the broker has yet to hear of.
    untold: Mutex<BTreeMap<SplitId, Option<EntryId>>>,
    /// Where each split began this run, or was last reset to. Nobody has shown that it is in this
    /// log, so it is never acked: that would let the broker delete whatever comes before it.
    unproven: Mutex<BTreeMap<SplitId, Checkpoint>>,
    news: Notify,
}

impl<'a> Hold<'a> {
    pub fn new(cluster: &'a Cluster, name: &'a str) -> Self {
        let (untold, unproven) = Default::default();
        Self { cluster, name, untold, unproven, news: Notify::new() }
    }

    pub fn note(&self, durable: Vec<(SplitId, Checkpoint)>) {
        for (split, at) in durable {
            let entry = Place::of(&at).ok().flatten().map(|place| place.id);
            let mut unproven = self.unproven.lock();
            let first = unproven.entry(split.clone()).or_insert_with(|| at.clone());
            if first.resets() != at.resets() {
                *first = at.clone();
            }
            self.untold.lock().insert(split, entry.filter(|_| at.position() != first.position()));
        }
        self.news.notify_one();
    }

    /// Runs until an error that trying again won't cure.
    pub async fn keep_up(&self) -> Error {
        loop {
            self.news.notified().await;
            if let Err(error) = self.tell_all().await {
                return error;
            }
            tokio::time::sleep(REST).await;
        }
    }

    /// What is left untold only holds more than is needed, until the next record.
    pub async fn close(&self) -> Result<()> {
        tokio::time::timeout(PATIENCE_TO_CLOSE, self.tell_all()).await.unwrap_or(Ok(()))
    }

    async fn tell_all(&self) -> Result<()> {
        let untold = Vec::from_iter(self.untold.lock().clone());
        for some in untold.chunks(AT_ONCE) {
            let telling = Vec::from_iter(some.iter().map(|(split, id)| self.tell(split, *id)));
            for ((split, id), told) in some.iter().zip(join_all(telling).await) {
                match told {
                    Ok(()) => {
                        let mut untold = self.untold.lock();
                        if untold.get(split) == Some(id) {
                            untold.remove(split);
                        }
                    }
                    Err(error) if error.kind().is_transient() => {
                        tracing::warn!(%split, %error, "can't move the Pulsar subscription");
                        self.news.notify_one();
                    }
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(())
    }

    async fn tell(&self, split: &str, id: Option<EntryId>) -> Result<()> {
        let topic = self.cluster.topic(split);
        let mut connection = self.cluster.owner(&topic).await?;
        let subscribe = command!(Subscribe, subscribe: CommandSubscribe {
            durable: Some(true),
            initial_position: Some(InitialPosition::Earliest.into()),
            ..subscription(&topic, self.name)
        });
        connection.call(&topic, subscribe).await?;
        if let Some(id) = id {
            // The checkpoint's own entry stays, as the proof that nothing after it is gone. The
            // broker takes entry -1 for the start of a ledger.
            let before = EntryId { entry: id.entry.wrapping_sub(1), ..id };
            connection.queue(&command!(Ack, ack: CommandAck {
                consumer_id: CONSUMER,
                ack_type: AckType::Cumulative.into(),
                message_id: vec![before.into()],
                ..Default::default()
            }));
        }
        let close = CommandCloseConsumer { consumer_id: CONSUMER, request_id: REQUEST };
        connection.call(&topic, command!(CloseConsumer, close_consumer: close)).await.map(drop)
    }
}
