//! A temporary pull consumer. It only carries messages: the position is kept in the store.

use std::time::Duration;

use async_nats::{Client, Subject, Subscriber};
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::json;
use tokio::time::Instant;

use super::connection::{QUEUED_MESSAGES, unreachable};
use super::message::Message;
use super::stream::Stream;
use super::subject;
use crate::{Error, Result};

const MOST_MESSAGES: usize = 1000;
const _: () = assert!(MOST_MESSAGES < QUEUED_MESSAGES);
const USUAL_BYTES: usize = 4 << 20;
/// Twice the largest message that a server takes.
const MOST_BYTES: usize = 128 << 20;
/// How long a pull waits for its first message, and so how often an idle stream is checked.
const WAIT_NS: u64 = 1_000_000_000;
const LONGEST_REST: Duration = Duration::from_secs(3);
const FILTER_IS_NO_SUBSET: u32 = 10093;

pub(super) struct Puller {
    client: Client,
    /// `STREAM.CONSUMER`.
    path: String,
    name: String,
    inbox: String,
    deliveries: Subscriber,
    most_messages: usize,
    pulls: u64,
    delivered: u64,
    unacked: Option<Subject>,
    used: Instant,
}

/// Why a pull ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pulled {
    Full,
    /// The consumer says that it has no more.
    Drained,
    /// The consumer is gone, or a delivery went astray. The messages before that are good.
    Broken,
}

#[derive(Deserialize)]
struct Info {
    name: String,
    config: Limits,
    ack_floor: Floor,
}

#[derive(Deserialize)]
struct Limits {
    max_ack_pending: Option<i64>,
    max_batch: Option<i64>,
}

#[derive(Deserialize)]
struct Floor {
    stream_seq: u64,
}

impl Puller {
    /// Creates a consumer that starts at `from`. It may deliver more subjects than the filters
    /// pass, as NATS 2.9 takes only one filter, and no server takes two that overlap. The server
    /// removes it after a few idle seconds.
    pub async fn create(stream: &Stream<'_>, from: u64) -> Result<Self> {
        let plain = json!({
            "stream_name": stream.settings.stream,
            "config": {
                "description": "leftoff",
                "deliver_policy": "by_start_sequence",
                "opt_start_seq": from,
                "ack_policy": "all",
                "mem_storage": true,
                "num_replicas": 1,
            },
        });
        let (mut request, filters) = (plain.clone(), &stream.settings.filters);
        let overlaps = |at: usize| filters[..at].iter().any(|f| subject::overlap(f, &filters[at]));
        match &filters[..] {
            [] => {}
            [filter] => request["config"]["filter_subject"] = json!(filter),
            _ if (0..filters.len()).any(overlaps) => {}
            _ => request["config"]["filter_subjects"] = json!(filters),
        }
        let info: Info = match stream.ask("CONSUMER.CREATE", "", Some(request)).await? {
            Err(refusal) if refusal.err_code == FILTER_IS_NO_SUBSET => {
                stream.ask("CONSUMER.CREATE", "", Some(plain)).await?
            }
            answer => answer,
        }
        .map_err(|refusal| stream.explain(refusal))?;
        let client = stream.connection.client.clone();
        let inbox = client.new_inbox();
        let deliveries = stream.connection.wait(client.subscribe(format!("{inbox}.*"))).await?;
        let limits = [info.config.max_ack_pending, info.config.max_batch].into_iter().flatten();
        let limits = limits.filter_map(|limit| usize::try_from(limit).ok().filter(|n| *n > 0));
        Ok(Self {
            path: format!("{}.{}", stream.settings.stream, info.name),
            name: info.name,
            deliveries: deliveries.map_err(cannot_send)?,
            most_messages: limits.fold(MOST_MESSAGES, usize::min),
            client,
            inbox,
            pulls: 0,
            delivered: 0,
            unacked: None,
            used: Instant::now(),
        })
    }

    /// Whether the consumer has been idle so long that the server may have removed it. An old
    /// server then leaves a pull unanswered.
    pub fn is_stale(&self) -> bool {
        self.used.elapsed() > LONGEST_REST
    }

    /// Fills `messages`, in rising order from `from`. After an error it holds what had come.
    pub async fn pull(
        &mut self,
        stream: &Stream<'_>,
        from: u64,
        messages: &mut Vec<Message>,
    ) -> Result<Pulled> {
        if let Some(last) = self.unacked.take() {
            let ack = self.client.publish(last, "+ACK".into());
            stream.connection.wait(ack).await?.map_err(cannot_send)?;
        }
        let mut bytes = USUAL_BYTES;
        loop {
            let pulled = self.pull_bytes(stream, from, bytes, messages).await?;
            self.used = Instant::now();
            if pulled != Pulled::Full || !messages.is_empty() {
                return Ok(pulled);
            }
            bytes *= 2;
            if bytes > MOST_BYTES {
                return Err(Error::invalid(format!("a message from {from} on is over 128 MiB")));
            }
        }
    }

    async fn pull_bytes(
        &mut self,
        stream: &Stream<'_>,
        mut from: u64,
        mut bytes: usize,
        messages: &mut Vec<Message>,
    ) -> Result<Pulled> {
        self.pulls += 1;
        let reply = format!("{}.{}", self.inbox, self.pulls);
        // With both `no_wait` and `expires`, the pull waits for its first message and no longer.
        let request = json!({
            "no_wait": true,
            "expires": WAIT_NS,
            "batch": self.most_messages,
            "max_bytes": bytes,
        });
        let subject = format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.path);
        let sent =
            self.client.publish_with_reply(subject, reply.clone(), request.to_string().into());
        stream.connection.wait(sent).await?.map_err(cannot_send)?;
        while messages.len() < self.most_messages && bytes > 0 {
            let Some(delivery) = stream.connection.wait(self.deliveries.next()).await? else {
                return Ok(Pulled::Broken);
            };
            // Tell the server's status messages by their lack of a reply subject, as a stored
            // message may have a status too.
            if delivery.reply.is_none() {
                if delivery.subject.as_str() != reply {
                    continue;
                }
                let text = delivery.description.unwrap_or_default();
                return Ok(match delivery.status.map(|status| status.as_u16()) {
                    Some(404 | 408) => Pulled::Drained,
                    Some(409) if text.starts_with("Message Size Exceeds") => Pulled::Full,
                    _ => Pulled::Broken,
                });
            }
            let (number, message) =
                Message::from_delivery(&delivery).ok_or_else(|| stream.garbled())?;
            if number != self.delivered + 1 || message.stamp.sequence < from {
                return Ok(Pulled::Broken);
            }
            (self.delivered, self.unacked) = (number, delivery.reply);
            (from, bytes) = (message.stamp.sequence + 1, bytes.saturating_sub(delivery.length));
            messages.push(message);
        }
        Ok(Pulled::Full)
    }

    /// Whether the server may have moved the consumer past messages at or after `from`.
    ///
    /// On some servers, purging one subject moves a consumer past the other subjects' messages too.
    /// That raises its ack floor, which leftoff's own acks keep below `from`. This check is the
    /// only reason for those acks.
    pub async fn may_have_jumped(&self, stream: &Stream<'_>, from: u64) -> Result<bool> {
        let info = stream.ask::<Info>("CONSUMER.INFO", &format!(".{}", self.name), None).await?;
        Ok(!info.is_ok_and(|info| info.ack_floor.stream_seq < from))
    }
}

impl Drop for Puller {
    fn drop(&mut self) {
        let (client, subject) =
            (self.client.clone(), format!("$JS.API.CONSUMER.DELETE.{}", self.path));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            // Wait for the reply to keep the client alive: dropping the last client discards its
            // unsent messages.
            runtime.spawn(async move { _ = client.request(subject, "".into()).await });
        }
    }
}

fn cannot_send(error: impl std::fmt::Display) -> Error {
    unreachable(format!("can't send to the NATS server: {error}"))
}
