//! A subscription to one partition that ends with its connection.
//!
//! It acknowledges nothing, so the broker's mark of what it has consumed stays where it began,
//! unless trimming, a time to live or an operator moves it.

use std::collections::VecDeque;

use prost::Message as _;
use pulsar::proto::command_subscribe::InitialPosition;
use pulsar::proto::{
    CommandConsumerStats, CommandFlow, CommandGetLastMessageId, CommandSeek, CommandSubscribe,
    MessageIdData,
};

use super::cluster::Cluster;
use super::entry::{Entry, EntryId};
use super::metadata::Frame;
use super::wire::{self, Connection, REQUEST, command};
use crate::Result;

pub(super) const CONSUMER: u64 = 1;
/// How many messages the broker may send ahead. They wait in the socket.
const WINDOW: u32 = 1000;
/// The most bytes of entries to keep that arrive while an answer is awaited.
const MOST_EARLY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) enum Begin {
    Earliest,
    Latest,
    /// With this entry or, if it is gone, with the first after it. The broker does not say which.
    With(EntryId),
    /// With the first entry that was published at these milliseconds or later.
    Time(u64),
}

/// What the broker says of a subscription.
#[derive(Clone, Default)]
pub(super) struct Standing {
    /// The last entry that the broker holds and would send.
    pub last: Option<EntryId>,
    /// The subscription's mark: every entry up to it counts as consumed.
    pub mark: Option<MessageIdData>,
}

impl Standing {
    /// Asks the broker. `other` gets the frames that arrive before the answer.
    pub async fn ask(
        connection: &mut Connection,
        topic: &str,
        other: impl FnMut(Frame) -> Result<()>,
    ) -> Result<Self> {
        let request = CommandGetLastMessageId { consumer_id: CONSUMER, request_id: REQUEST };
        connection.queue(&command!(GetLastMessageId, get_last_message_id: request));
        let answer = connection.answer(topic, other).await?;
        let answer = answer.get_last_message_id_response.ok_or_else(wire::wrong_answer)?;
        Ok(Self {
            last: EntryId::of(&answer.last_message_id),
            mark: answer.consumer_mark_delete_position,
        })
    }
}

pub(super) struct Tap {
    connection: Connection,
    topic: String,
    early: Early,
    /// Messages taken since the broker was last given room.
    taken: u32,
    /// What the broker said of the subscription before any entry was sent.
    pub at_first: Standing,
}

/// Entries that came while an answer was awaited.
#[derive(Default)]
struct Early {
    entries: VecDeque<Entry>,
    bytes: usize,
    /// Whether entries were dropped for lack of room, which makes all later entries useless.
    overran: bool,
}

impl Tap {
    /// Subscribes. Nothing is sent before [`flow`](Self::flow) or [`one`](Self::one).
    pub async fn open(cluster: &Cluster, split: &str, begin: Begin) -> Result<Self> {
        let topic = cluster.topic(split);
        let mut connection = cluster.owner(&topic).await?;
        let name = format!("{}-reader-{:016x}", cluster.settings.reader_prefix, fastrand::u64(..));
        let initial = match begin {
            Begin::Latest => InitialPosition::Latest,
            _ => InitialPosition::Earliest,
        };
        let subscribe = command!(Subscribe, subscribe: CommandSubscribe {
            durable: Some(false),
            start_message_id: if let Begin::With(id) = begin { Some(id.into()) } else { None },
            initial_position: Some(initial.into()),
            ..subscription(&topic, &name)
        });
        connection.call(&topic, subscribe.clone()).await?;
        if let Begin::Time(ms) = begin {
            let seek = command!(Seek, seek: CommandSeek {
                consumer_id: CONSUMER,
                request_id: REQUEST,
                message_id: None,
                message_publish_time: Some(ms),
            });
            // The broker closes the consumer, and keeps the subscription for its return.
            connection.call(&topic, seek).await?;
            connection.call(&topic, subscribe).await?;
        }
        let (early, at_first) = Default::default();
        let mut tap = Self { connection, topic, early, taken: 0, at_first };
        tap.at_first = tap.standing().await?;
        Ok(tap)
    }

    /// Lets the broker send continuously.
    pub fn flow(&mut self) {
        self.permit(WINDOW);
    }

    fn permit(&mut self, message_permits: u32) {
        let flow = CommandFlow { consumer_id: CONSUMER, message_permits };
        self.connection.queue(&command!(Flow, flow: flow));
    }

    /// One more entry, where there is known to be one.
    pub async fn one(&mut self) -> Result<Entry> {
        self.permit(1);
        let entry = self.next().await?;
        // A batch is sent whole, and takes a permit for each of its messages.
        (entry.count() > 1).then(|| self.permit(entry.count() - 1));
        Ok(entry)
    }

    /// Asks the broker. The answer holds for every entry up to [`last_early`](Self::last_early).
    pub async fn standing(&mut self) -> Result<Standing> {
        let keep = |frame| entry_of(frame).map(|entry| self.early.keep(entry));
        Standing::ask(&mut self.connection, &self.topic, keep).await
    }

    /// The number of entries from the subscription's start to the partition's end.
    pub async fn backlog(&mut self) -> Result<Option<u64>> {
        let request = CommandConsumerStats { consumer_id: CONSUMER, request_id: REQUEST };
        let answer = self
            .connection
            .call(&self.topic, command!(ConsumerStats, consumer_stats: request))
            .await?;
        Ok(answer.consumer_stats_response.ok_or_else(wire::wrong_answer)?.msg_backlog)
    }

    /// Whether the broker may have skipped entries. True for a broker that is too old to report its
    /// mark.
    pub fn was_moved(&self, now: &Standing) -> bool {
        now.mark.is_none() || now.mark != self.at_first.mark
    }

    /// The last entry that arrived while an answer was awaited, and has not been taken.
    pub fn last_early(&self) -> Option<EntryId> {
        self.early.entries.back().map(|entry| entry.id)
    }

    pub fn bytes_received(&self) -> u64 {
        self.connection.received
    }

    /// Whether this subscription has dropped entries and given all that it kept, so that another
    /// must be opened.
    pub fn is_spent(&self) -> bool {
        self.early.overran && self.early.entries.is_empty()
    }

    /// The next entry, if it is here.
    pub fn ready(&mut self) -> Result<Option<Entry>> {
        let mut entry = self.early.take();
        while entry.is_none() && !self.early.overran {
            let Some(frame) = self.connection.buffered()? else { break };
            entry = entry_of(frame)?;
        }
        Ok(entry.inspect(|entry| self.count(entry)))
    }

    /// Waits for the next entry, unless it [is spent](Self::is_spent). Cancel-safe.
    pub async fn next(&mut self) -> Result<Entry> {
        loop {
            if let Some(entry) = self.ready()? {
                return Ok(entry);
            }
            if self.is_spent() {
                return Err(wire::unreachable("the broker sent more than it was asked for"));
            }
            if let Some(entry) = entry_of(self.connection.receive().await?)? {
                self.count(&entry);
                return Ok(entry);
            }
        }
    }

    fn count(&mut self, entry: &Entry) {
        self.taken += entry.count();
        if self.taken >= WINDOW / 2 {
            let taken = std::mem::take(&mut self.taken);
            self.permit(taken);
        }
    }

    /// Keeps the connection open while nothing is read from it. Cancel-safe.
    pub async fn keep_alive(&mut self) -> Result<()> {
        self.connection.queue_pong();
        self.connection.flush().await
    }
}

impl Early {
    fn keep(&mut self, entry: Option<Entry>) {
        let Some(entry) = entry else { return };
        self.overran |= self.bytes > MOST_EARLY_BYTES;
        if !self.overran {
            self.bytes += Self::size(&entry);
            self.entries.push_back(entry);
        }
    }

    fn take(&mut self) -> Option<Entry> {
        self.entries.pop_front().inspect(|entry| self.bytes -= Self::size(entry))
    }

    fn size(entry: &Entry) -> usize {
        size_of::<Entry>() + entry.metadata.encoded_len() + entry.data.len()
    }
}

/// A request for an exclusive subscription that creates no topic.
pub(super) fn subscription(topic: &str, name: &str) -> CommandSubscribe {
    CommandSubscribe {
        topic: topic.into(),
        subscription: name.into(),
        consumer_id: CONSUMER,
        request_id: REQUEST,
        consumer_name: Some("leftoff".into()),
        force_topic_creation: Some(false),
        ..Default::default()
    }
}

fn entry_of(Frame { command, payload }: Frame) -> Result<Option<Entry>> {
    if command.close_consumer.is_some() {
        return Err(wire::unreachable("the broker has let go of the topic"));
    }
    let Some(message) = command.message else { return Ok(None) };
    let (id, (metadata, data)) = EntryId::of(&message.message_id)
        .zip(payload)
        .ok_or_else(|| wire::unreachable("the broker sent an entry with no id or no body"))?;
    Ok(Some(Entry { id, metadata, data }))
}
