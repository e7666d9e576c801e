//! One connection's packets.
//!
//! rumqttc encodes and decodes them. Its event loop is not used, as that pings only while it reads,
//! and so would lose the connection under back-pressure.

use std::time::Duration;

use bytes::BytesMut;
use rumqttc::v5::mqttbytes::Error as Unread;
use rumqttc::v5::mqttbytes::v5::{Disconnect, Packet};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time;

use super::Mqtt;
use super::pulse::PATIENCE;
use crate::source::kit::{Peer, Socket};
use crate::{Error, ErrorKind, Result};

const READ_BYTES: usize = 64 << 10;
pub(super) const HANG_UP_WITHIN: Duration = Duration::from_secs(2);

pub(super) struct Wire {
    stream: Box<dyn Socket>,
    peer: Peer,
    /// At most one packet, which MQTT limits to 256 MiB, and one read.
    incoming: BytesMut,
    outgoing: BytesMut,
}

impl Wire {
    pub async fn open(source: &Mqtt) -> Result<Self> {
        let ((name, port), peer) = (source.host_and_port()?, source.peer.clone());
        let stream = peer.within(PATIENCE, peer.connect(name, port, source.tls.as_ref())).await?;
        Ok(Self { stream, peer, incoming: BytesMut::new(), outgoing: BytesMut::new() })
    }

    /// Adds a packet to those that the next flush writes.
    pub fn queue(&mut self, packet: &Packet) -> Result<()> {
        let written = packet.write(&mut self.outgoing, None).map(drop);
        written.map_err(|cause| Error::invalid("can't make an MQTT packet").with_cause(cause))
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Self { stream, peer, outgoing, .. } = self;
        if outgoing.is_empty() {
            return Ok(());
        }
        peer.within(PATIENCE, async {
            stream.write_all_buf(outgoing).await.map_err(|cause| peer.broken(&cause))?;
            stream.flush().await.map_err(|cause| peer.broken(&cause))
        })
        .await
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.incoming.capacity() - self.incoming.len() < READ_BYTES / 16 {
            self.incoming.reserve(READ_BYTES);
        }
        match self.stream.read_buf(&mut self.incoming).await {
            Ok(0) => Err(self.peer.unreachable("closed the connection")),
            Ok(_) => Ok(()),
            Err(cause) => Err(self.peer.broken(&cause)),
        }
    }

    /// The next packet, if all of it has come.
    pub fn packet(&mut self) -> Result<Option<Packet>> {
        // Handle a short CONNACK or DISCONNECT here, as rumqttc rejects them as malformed.
        match self.incoming[..] {
            [0x20, 2, _, _, ..] => {
                let message = format!("{} does not speak MQTT 5", self.peer);
                return Err(Error::new(ErrorKind::Unsupported, message)
                    .with_hint("turn MQTT 5 on there, or bridge it to a broker that has it"));
            }
            [0xE0, 1..0x80, 0x8E, ..] => {
                return Err(self.peer.unreachable("gave the session to a client with the same id"));
            }
            [0xE0, 1..0x80, code, ..] => {
                return Err(self.peer.unreachable(format!("hung up with reason {code:#04X}")));
            }
            _ => {}
        }
        let before = self.incoming.len();
        match Packet::read(&mut self.incoming, None) {
            Ok(packet) => Ok(Some(packet)),
            // A complete packet with a truncated field gives the same error, but is consumed. Wait
            // for more only if nothing was.
            Err(Unread::InsufficientBytes(_)) if self.incoming.len() == before => Ok(None),
            Err(cause) => Err(self.peer.unreachable("sent what is not MQTT").with_cause(cause)),
        }
    }

    pub async fn hang_up(mut self, goodbye: Disconnect) -> Result<()> {
        self.queue(&Packet::Disconnect(goodbye))?;
        self.flush().await?;
        // Closing with bytes unread resets the connection, and the broker may then miss the acks.
        let _ = time::timeout(HANG_UP_WITHIN, async {
            while self.fill().await.is_ok() {
                self.incoming.clear();
            }
        })
        .await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wire(bytes: &[u8]) -> Wire {
        let (stream, outgoing) = (Box::new(tokio::io::empty()), BytesMut::new());
        Wire { stream, peer: Peer::new("h"), incoming: bytes.into(), outgoing }
    }

    #[test]
    fn a_cut_packet_waits_and_a_short_one_fails() {
        assert!(wire(&[0x30, 4, 0, 1, b't']).packet().unwrap().is_none());
        assert!(wire(&[0x30, 4, 0, 1, b't', 0]).packet().unwrap().is_some());
        assert!(wire(&[0x30, 3, 0, 1, b't']).packet().is_err());
        assert_eq!(wire(&[0x20, 2, 0, 1]).packet().unwrap_err().kind(), ErrorKind::Unsupported);
    }

    #[test]
    fn random_packets_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let length = rng.u8(..24);
            let mut bytes = vec![rng.u8(..), length];
            bytes.extend(
                (0..length).map(|_| [0, rng.u8(..4), rng.u8(..43), rng.u8(..)][rng.usize(..4)]),
            );
            let mut wire = wire(&bytes);
            assert!(!matches!(wire.packet(), Ok(None)), "{bytes:?}");
        }
    }
}
