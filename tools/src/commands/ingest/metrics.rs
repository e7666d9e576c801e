//! `--metrics`: the consumer's figures in Prometheus's text format.
//!
//! The exporter's own listener would bring in a whole HTTP stack to answer one request.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use leftoff::{Error, Result};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::recorder::Figures;

const COMMIT_SECONDS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];
/// Samples and ended series pile up until they are scraped or tidied.
const TIDY_EVERY: Duration = Duration::from_secs(5);
const MOST_REQUEST_BYTES: usize = 16 << 10;
/// Clients are served one at a time, so none may take long.
const SLOWEST_CLIENT: Duration = Duration::from_secs(2);

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or_else(|| "write a host and a port, such as 127.0.0.1:9464".into())
}

/// Serves until the process ends. It must come before the consumer, which registers the figures.
pub(super) fn serve(address: SocketAddr) -> Result<()> {
    let failed = || Error::invalid(format!("can't serve metrics at {address}"));
    let listener = TcpListener::bind(address).map_err(|cause| {
        failed().with_cause(cause).with_hint("give --metrics a free port of this machine")
    })?;
    let exporter = PrometheusBuilder::new().set_buckets(&COMMIT_SECONDS);
    let exporter = exporter.map_err(|cause| failed().with_cause(cause))?.build_recorder();
    let figures = Arc::new(Figures::new(exporter));
    metrics::set_global_recorder(figures.clone()).map_err(|cause| failed().with_cause(cause))?;
    tracing::info!("serving http://{}/metrics", listener.local_addr().unwrap_or(address));
    let tidied = figures.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            tidied.tidy();
        }
    });
    let listen = move || {
        for client in listener.incoming() {
            match client {
                Ok(client) => answer(&client, &figures)
                    .unwrap_or_else(|cause| tracing::debug!("a scrape failed: {cause}")),
                // Most likely there is no descriptor to spare.
                Err(_) => std::thread::sleep(SLOWEST_CLIENT),
            }
        }
    };
    let spawned = std::thread::Builder::new().name("metrics".into()).spawn(listen);
    spawned.map(drop).map_err(|cause| Error::io("can't start a thread for metrics", cause))
}

fn answer(mut client: &TcpStream, figures: &Figures) -> io::Result<()> {
    client.set_read_timeout(Some(SLOWEST_CLIENT))?;
    client.set_write_timeout(Some(SLOWEST_CLIENT))?;
    let request = read_head(client)?;
    let mut words = request.split([' ', '?']);
    let (status, body) = match (words.next(), words.next()) {
        (Some("GET"), Some("/" | "/metrics")) => ("200 OK", figures.render()),
        _ => ("404 Not Found", "try GET /metrics\n".into()),
    };
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    client.write_all(response.as_bytes())
}

fn read_head(mut client: &TcpStream) -> io::Result<String> {
    let (started, mut head, mut piece) = (Instant::now(), String::new(), [0; 1024]);
    while !(head.contains("\r\n\r\n") || head.contains("\n\n")) {
        let count = client.read(&mut piece)?;
        if count == 0 || head.len() > MOST_REQUEST_BYTES || started.elapsed() > SLOWEST_CLIENT {
            return Err(io::Error::other("the request is cut short, too long or too slow"));
        }
        head.push_str(&String::from_utf8_lossy(&piece[..count]));
    }
    Ok(head)
}
