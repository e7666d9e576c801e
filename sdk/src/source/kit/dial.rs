//! Opening a connection.

use std::sync::Arc;
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::{Peer, Tls};
use crate::{Error, Result};

/// The time allowed for each of the TCP and TLS handshakes, and the idle time before TCP's first
/// keepalive probe.
const PATIENCE: Duration = Duration::from_secs(15);
const PROBE_EVERY: Duration = Duration::from_secs(2);

/// A connection, with or without TLS. Give its errors to [`Peer::broken`].
pub trait Socket: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Socket for S {}

impl Peer {
    /// Connects within 15 s, and as long again for TLS. A server that has vanished is noticed within
    /// a minute, even while nothing is sent.
    pub async fn connect(
        &self,
        host: &str,
        port: u16,
        tls: Option<&Tls>,
    ) -> Result<Box<dyn Socket>> {
        // Read the TLS files first, so that a bad one is reported even if the server is out of
        // reach.
        let config = tls.map(Tls::config).transpose().map_err(|error| self.refusal(error))?;
        let dial = async {
            let socket = TcpStream::connect((host, port)).await?;
            socket.set_nodelay(true)?;
            let probes = TcpKeepalive::new().with_time(PATIENCE).with_interval(PROBE_EVERY);
            SockRef::from(&socket).set_tcp_keepalive(&probes).map(|()| socket)
        };
        let dial = async { dial.await.map_err(|cause: std::io::Error| self.broken(&cause)) };
        let socket = Box::new(self.within(PATIENCE, dial).await?);
        match config {
            Some(config) => self.secure(socket, host, config).await,
            None => Ok(socket),
        }
    }

    /// Starts TLS on a connection, for a protocol that first agrees on it in plain text.
    pub async fn secure(
        &self,
        socket: Box<dyn Socket>,
        host: &str,
        config: rustls::ClientConfig,
    ) -> Result<Box<dyn Socket>> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| Error::invalid(format!("no certificate can have the name {host}")))?;
        let handshake = TlsConnector::from(Arc::new(config)).connect(name, socket);
        let handshake = async { handshake.await.map_err(|cause| self.broken(&cause)) };
        Ok(Box::new(self.within(PATIENCE, handshake).await?))
    }
}
