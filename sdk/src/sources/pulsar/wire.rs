//! One connection to a broker. It has no task and never reconnects: its owner reads and writes.

use std::time::Duration;

use bytes::{Buf, BufMut, BytesMut};
use prost::Message as _;
use pulsar::proto::{BaseCommand, CommandPong, ServerError};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::metadata::{Frame, sized};
use crate::source::kit::{Peer, Socket};
use crate::{Error, ErrorKind, Remedy, Result};

/// The largest entry, packed or unpacked. A broker's own limit is 5 MiB by default.
pub(super) const MOST_ENTRY_BYTES: usize = 64 << 20;
const READ_BYTES: usize = 128 << 10;
const PATIENCE: Duration = Duration::from_secs(20);

/// A `BaseCommand` of the type `$kind`, with `$body` in its field `$field`.
macro_rules! command {
    ($kind:ident, $field:ident: $body:expr) => {
        pulsar::proto::BaseCommand {
            r#type: pulsar::proto::base_command::Type::$kind.into(),
            $field: Some($body),
            ..Default::default()
        }
    };
}
pub(super) use command;

/// Only one request is ever under way, so they can all have one id.
pub(super) const REQUEST: u64 = 1;

pub(super) struct Connection {
    /// `HOST:PORT`.
    pub address: String,
    peer: Peer,
    socket: Box<dyn Socket>,
    incoming: BytesMut,
    outgoing: BytesMut,
    /// All the bytes that have come.
    pub received: u64,
    ponged: Instant,
}

impl Connection {
    pub fn new(address: String, peer: Peer, socket: Box<dyn Socket>) -> Self {
        let (incoming, outgoing) = Default::default();
        Self { address, peer, socket, incoming, outgoing, received: 0, ponged: Instant::now() }
    }

    /// Queues a command, which the next wait sends.
    pub fn queue(&mut self, command: &BaseCommand) {
        self.queue_encoded(&command.encode_to_vec());
    }

    pub fn queue_encoded(&mut self, command: &[u8]) {
        self.outgoing.put_u32(command.len() as u32 + 4);
        self.outgoing.put_u32(command.len() as u32);
        self.outgoing.put_slice(command);
    }

    /// Queues a sign of life. A broker drops a connection that has been silent for a minute.
    pub fn queue_pong(&mut self) {
        self.queue(&command!(Pong, pong: CommandPong {}));
        self.ponged = Instant::now();
    }

    /// Sends what is queued. Cancel-safe.
    pub async fn flush(&mut self) -> Result<()> {
        let written = self.socket.write_all_buf(&mut self.outgoing).await;
        written.map_err(|cause| self.peer.broken(&cause))?;
        self.socket.flush().await.map_err(|cause| self.peer.broken(&cause))
    }

    /// The next frame, if all of it has been read.
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        loop {
            let size = self.incoming.first_chunk().map_or(0, |size| u32::from_be_bytes(*size));
            if size as usize > MOST_ENTRY_BYTES {
                let message =
                    format!("{} sent what is no Pulsar frame of up to 64 MiB", self.address);
                return Err(Error::invalid(message).with_hint(PORT_HINT));
            }
            let Some((bytes, _)) = sized(&self.incoming) else { return Ok(None) };
            let frame =
                Frame::parse(bytes).ok_or_else(|| self.peer.unreachable("sent a damaged frame"))?;
            self.incoming.advance(4 + size as usize);
            match frame.command.ping {
                Some(_) => self.queue_pong(),
                None => return Ok(Some(frame)),
            }
        }
    }

    /// Waits for the next frame for as long as bytes arrive, so that a slow link is no outage.
    /// Cancel-safe.
    pub async fn receive(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.buffered()? {
                return Ok(frame);
            }
            // Send a pong unasked: on a slow link the broker's ping waits behind its entries.
            if self.ponged.elapsed() > PATIENCE {
                self.queue_pong();
            }
            let peer = self.peer.clone();
            let read = peer.within(PATIENCE, async {
                self.flush().await?;
                self.incoming.reserve(READ_BYTES);
                let read = self.socket.read_buf(&mut self.incoming).await;
                read.map_err(|cause| peer.broken(&cause))
            });
            match read.await? {
                0 => return Err(peer.unreachable("closed the connection")),
                bytes => self.received += bytes as u64,
            }
        }
    }

    /// Waits for the answer to a queued request about `subject`, and gives other frames to `other`.
    pub async fn answer(
        &mut self,
        subject: &str,
        mut other: impl FnMut(Frame) -> Result<()>,
    ) -> Result<BaseCommand> {
        loop {
            let frame = self.receive().await?;
            let command = &frame.command;
            if let Some(error) = &command.error {
                return Err(refusal(subject, error.error(), &error.message));
            }
            let is_answer = command.connected.is_some()
                || command.success.is_some()
                || command.partition_metadata_response.is_some()
                || command.lookup_topic_response.is_some()
                || command.get_last_message_id_response.is_some()
                || command.consumer_stats_response.is_some();
            if is_answer {
                return Ok(frame.command);
            }
            other(frame)?;
        }
    }

    /// Makes a request on a connection that carries no entries.
    pub async fn call(&mut self, subject: &str, request: BaseCommand) -> Result<BaseCommand> {
        self.queue(&request);
        self.answer(subject, |_| Ok(())).await
    }
}

pub(super) const PORT_HINT: &str =
    "brokers usually take pulsar:// on port 6650, and pulsar+ssl:// on port 6651";

pub(super) fn unreachable(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unreachable, message)
}

pub(super) fn wrong_answer() -> Error {
    unreachable("the broker answered another question than was asked")
}

/// The error for the broker's refusal of a request about `subject`.
pub(super) fn refusal(subject: &str, code: ServerError, said: &str) -> Error {
    let said = String::from_iter(said.chars().filter(|c| !c.is_control()).take(300));
    let refused = format!("the broker refused {subject}: {said}");
    match code {
        // Leave out the broker's message, which may quote the token.
        ServerError::AuthenticationError => Error::invalid("the broker refused the login")
            .with_hint("check the login and any client certificate")
            .with_remedy(Remedy::configure(["token"]))
            .with_remedy(Remedy::configure(["user", "password"])),
        ServerError::AuthorizationError => Error::invalid(refused)
            .with_hint("check the topic's name, and that the role may consume from it. If the namespace wants the role in a subscription's name, set reader_prefix"),
        ServerError::TopicNotFound => {
            Error::new(ErrorKind::NotFound, format!("there is no topic {subject}"))
                .with_hint("check its tenant, namespace and name; leftoff never creates a topic")
        }
        ServerError::InvalidTopicName
        | ServerError::NotAllowedError
        | ServerError::IncompatibleSchema
        | ServerError::SubscriptionNotFound
        | ServerError::UnsupportedVersionError => Error::invalid(refused),
        _ => unreachable(refused),
    }
}
