//! Messages and simple queries on one replication connection.
//!
//! Nothing is read ahead of the caller, so TCP carries back-pressure to the server.

use bytes::{Buf, BufMut, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::event::{Row, Value};
use super::failure::{self, garbled};
use super::pgoutput::Fields;
use crate::source::kit::{Peer, Socket};
use crate::{Error, ErrorKind, Result};

const MOST_MESSAGE_BYTES: usize = 256 << 20;
const READ_BYTES: usize = 256 << 10;

pub(super) struct Connection {
    socket: Box<dyn Socket>,
    pub peer: Peer,
    pub is_streaming: bool,
    input: BytesMut,
    output: BytesMut,
}

impl Connection {
    pub fn new(socket: Box<dyn Socket>, peer: Peer) -> Self {
        Self { socket, peer, is_streaming: false, input: BytesMut::new(), output: BytesMut::new() }
    }

    /// Queues a message for the next [`flush`](Self::flush). Only the startup message has no tag.
    pub fn queue(&mut self, tag: Option<u8>, parts: &[&[u8]]) {
        self.output.extend(tag);
        self.output.put_u32(4 + parts.iter().map(|part| part.len() as u32).sum::<u32>());
        parts.iter().for_each(|part| self.output.put_slice(part));
    }

    /// Cancel-safe.
    pub async fn flush(&mut self) -> Result<()> {
        self.socket
            .write_all_buf(&mut self.output)
            .await
            .map_err(|cause| self.peer.broken(&cause))?;
        self.socket.flush().await.map_err(|cause| self.peer.broken(&cause))
    }

    /// The next message's tag and body, if all of it has been read. A server's error is an `Err`.
    pub fn buffered(&mut self) -> Result<Option<(u8, Fields)>> {
        while let Some(&[tag, a, b, c, d]) = self.input.first_chunk() {
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            if length < 4 || (length > MOST_MESSAGE_BYTES && !matches!(tag, b'D' | b'd')) {
                return Err(garbled());
            }
            if length > MOST_MESSAGE_BYTES {
                return Err(Error::new(ErrorKind::Unsupported, "the next row is over 256 MiB")
                    .with_hint("reset past it, and leave its column out of the publication"));
            }
            if self.input.len() <= length {
                break;
            }
            self.input.advance(5);
            let body = Fields::new(self.input.split_to(length - 4).freeze());
            match tag {
                b'E' => return Err(failure::from_server(body)),
                b'N' if self.is_streaming => {
                    failure::from_stream_notice(body).map_or(Ok(()), Err)?
                }
                // Notices and changed settings may come at any time.
                b'N' | b'S' => {}
                _ => return Ok(Some((tag, body))),
            }
        }
        Ok(None)
    }

    /// Waits for more bytes. Cancel-safe.
    pub async fn fill(&mut self) -> Result<()> {
        if self.input.capacity() - self.input.len() < READ_BYTES / 4 {
            self.input.reserve(READ_BYTES);
        }
        match self.socket.read_buf(&mut (&mut self.input).limit(READ_BYTES)).await {
            Ok(0) => Err(self.peer.unreachable("closed the connection")),
            read => read.map(drop).map_err(|cause| self.peer.broken(&cause)),
        }
    }

    pub async fn message(&mut self) -> Result<(u8, Fields)> {
        loop {
            match self.buffered()? {
                Some(message) => return Ok(message),
                None => self.fill().await?,
            }
        }
    }

    /// Starts a query, whose answer is then taken with [`row`](Self::row).
    pub async fn ask(&mut self, sql: &str) -> Result<()> {
        self.queue(Some(b'Q'), &[sql.as_bytes(), b"\0"]);
        self.flush().await
    }

    pub async fn row(&mut self) -> Result<Option<Row>> {
        loop {
            match self.message().await? {
                (b'D', mut fields) => {
                    let count = fields.u16()?;
                    return (0..count).map(|_| fields.value()).collect::<Result<_>>().map(Some);
                }
                (b'Z', _) => return Ok(None),
                (b'T' | b'C', _) => {}
                _ => return Err(garbled()),
            }
        }
    }

    /// The whole answer, so only for a query that has a small one.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>> {
        self.ask(sql).await?;
        let mut rows = Vec::new();
        while let Some(row) = self.row().await? {
            rows.push(row);
        }
        Ok(rows)
    }

    /// The first `N` values of the first row, with an empty text for NULL.
    pub async fn first<const N: usize>(&mut self, sql: &str) -> Result<[String; N]> {
        let row = self.query(sql).await?.into_iter().next().ok_or_else(garbled)?;
        let text = |value: &Value| value.text().unwrap_or_default().to_owned();
        Vec::from_iter(row.iter().take(N).map(text)).try_into().map_err(|_| garbled())
    }

    /// Each row as a `T`, whose fields are the query's columns.
    pub async fn records<T: serde::de::DeserializeOwned>(&mut self, sql: &str) -> Result<Vec<T>> {
        let rows = self.query(&format!("SELECT row_to_json(record) FROM ({sql}) record")).await?;
        let parse = |row: &Row| serde_json::from_str(row.first()?.text()?).ok();
        rows.iter().map(|row| parse(row).ok_or_else(garbled)).collect()
    }

    /// Says goodbye, and waits until the server has taken all that was sent and let go of its slot.
    pub async fn close(mut self) {
        self.queue(Some(b'X'), &[]);
        if self.flush().await.is_ok() {
            while self.fill().await.is_ok() {
                self.input.clear();
            }
        }
    }
}

impl Drop for Connection {
    /// Tries to send Terminate without waiting, so that the server does not log a lost connection.
    fn drop(&mut self) {
        self.queue(Some(b'X'), &[]);
        let mut context = std::task::Context::from_waker(std::task::Waker::noop());
        let _ = std::pin::Pin::new(&mut self.socket).poll_write(&mut context, &self.output);
    }
}

/// `text` as a string constant of SQL, and of the replication commands.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// `name` as an identifier.
pub(super) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
