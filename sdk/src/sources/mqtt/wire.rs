//! One connection's packets.
//!
//! rumqttc encodes and decodes them. Its event loop is not used, as that pings only while it reads,
//! and so would lose the connection under back-pressure.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use rumqttc::tokio_rustls::TlsConnector;
use rumqttc::v5::mqttbytes::Error as Unread;
use rumqttc::v5::mqttbytes::v5::{Disconnect, Packet};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time;

use super::Mqtt;
use super::pulse::PATIENCE;
use crate::{Error, ErrorKind, Remedy, Result};

const READ_BYTES: usize = 64 << 10;
pub(super) const HANG_UP_WITHIN: Duration = Duration::from_secs(2);

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    host: String,
    /// At most one packet, which MQTT limits to 256 MiB, and one read.
    incoming: BytesMut,
    outgoing: BytesMut,
}

pub(super) fn unreachable(host: &str, what: &str) -> Error {
    Error::new(ErrorKind::Unreachable, format!("the MQTT broker at {host} {what}"))
}

fn failed(host: &str, cause: io::Error) -> Error {
    use rustls::Error::{AlertReceived, InvalidCertificate, InvalidMessage};
    let error = Error::invalid(format!("TLS with the MQTT broker at {host} failed"));
    match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(InvalidCertificate(_)) => {
            error.with_hint("check its name").with_remedy(Remedy::configure(["ssl.ca.location"]))
        }
        Some(AlertReceived(_)) => {
            error.with_remedy(Remedy::configure(["ssl.certificate.location", "ssl.key.location"]))
        }
        Some(InvalidMessage(_)) => error.with_hint("if that port has no TLS, use mqtt://"),
        _ => unreachable(host, "is out of reach"),
    }
    .with_cause(cause)
}

pub(super) async fn in_time<T>(host: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    time::timeout(PATIENCE, work).await.map_err(|_| unreachable(host, "does not answer"))?
}

impl Wire {
    pub async fn open(source: &Mqtt) -> Result<Self> {
        let (name, port) = source.host_and_port()?;
        let failed = |cause| failed(&source.host, cause);
        let tls = source.tls.as_ref().map(|tls| tls.config()).transpose()?;
        let stream = in_time(&source.host, async {
            let tcp = TcpStream::connect((name, port)).await.map_err(failed)?;
            tcp.set_nodelay(true).map_err(failed)?;
            let Some(tls) = tls else { return Ok(Box::new(tcp) as Box<dyn Stream>) };
            let name = ServerName::try_from(name.to_owned())
                .map_err(|_| Error::invalid(format!("no certificate can be for {name}")))?;
            Ok(Box::new(
                TlsConnector::from(Arc::new(tls)).connect(name, tcp).await.map_err(failed)?,
            ))
        });
        let (incoming, outgoing) = Default::default();
        Ok(Self { stream: stream.await?, host: source.host.clone(), incoming, outgoing })
    }

    /// Adds a packet to those that the next flush writes.
    pub fn queue(&mut self, packet: &Packet) -> Result<()> {
        let written = packet.write(&mut self.outgoing, None).map(drop);
        written.map_err(|cause| Error::invalid("can't make an MQTT packet").with_cause(cause))
    }

    pub async fn flush(&mut self) -> Result<()> {
        let Self { stream, host, outgoing, .. } = self;
        if outgoing.is_empty() {
            return Ok(());
        }
        in_time(host, async {
            stream.write_all_buf(outgoing).await.map_err(|cause| failed(host, cause))?;
            stream.flush().await.map_err(|cause| failed(host, cause))
        })
        .await
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.incoming.capacity() - self.incoming.len() < READ_BYTES / 16 {
            self.incoming.reserve(READ_BYTES);
        }
        match self.stream.read_buf(&mut self.incoming).await {
            Ok(0) => Err(unreachable(&self.host, "closed the connection")),
            Ok(_) => Ok(()),
            Err(cause) => Err(failed(&self.host, cause)),
        }
    }

    /// The next packet, if all of it has come.
    pub fn packet(&mut self) -> Result<Option<Packet>> {
        // rumqttc takes these short forms for malformed.
        match self.incoming[..] {
            [0x20, 2, _, _, ..] => {
                let message = format!("the broker at {} does not speak MQTT 5", self.host);
                return Err(Error::new(ErrorKind::Unsupported, message)
                    .with_hint("turn MQTT 5 on there, or bridge it to a broker that has it"));
            }
            [0xE0, 1..0x80, 0x8E, ..] => {
                return Err(unreachable(
                    &self.host,
                    "gave the session to a client with the same id",
                ));
            }
            [0xE0, 1..0x80, code, ..] => {
                return Err(unreachable(&self.host, &format!("hung up with reason {code:#04X}")));
            }
            _ => {}
        }
        let before = self.incoming.len();
        match Packet::read(&mut self.incoming, None) {
            Ok(packet) => Ok(Some(packet)),
            // A whole packet that is short inside gives the same error, but is consumed.
            Err(Unread::InsufficientBytes(_)) if self.incoming.len() == before => Ok(None),
            Err(cause) => Err(unreachable(&self.host, "sent what is not MQTT").with_cause(cause)),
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
        Wire { stream, host: "h".into(), incoming: bytes.into(), outgoing }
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
