//! `/metrics` and `/healthz`.

use std::convert::Infallible;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Response, StatusCode};
use hyper_util::rt::TokioIo;
use leftoff::{Error, Pipelines, Result};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::recorder::Figures;
use crate::health::Report;
use crate::remedy::spelled;

const COMMIT_SECONDS: [f64; 10] = [0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 5.0];
/// Samples and ended series pile up until they are scraped or tidied.
const TIDY_EVERY: Duration = Duration::from_secs(5);
const MOST_REQUEST_BYTES: usize = 16 << 10;
/// This limit and `SLOWEST_CLIENT` keep HTTP clients from using up the descriptors that sources
/// need.
const MOST_CLIENTS: usize = 128;
const SLOWEST_CLIENT: Duration = Duration::from_secs(10);
const TEXT: &str = "text/plain; version=0.0.4; charset=utf-8";

pub(crate) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(|mut found| found.next());
    found.ok_or_else(|| "write a host and a port, such as 127.0.0.1:9464".into())
}

pub(crate) struct Server {
    figures: Figures,
    pipelines: OnceLock<Pipelines>,
}

impl Server {
    /// Serves until the process ends. Call it before starting consumers: it installs the recorder
    /// that they register their metrics with.
    pub async fn start(address: SocketAddr) -> Result<Arc<Self>> {
        let failed = || Error::invalid(format!("can't serve metrics at {address}"));
        let listener = TcpListener::bind(address).await.map_err(|cause| {
            let hint = format!("give {} a free port of this machine", spelled("--metrics"));
            failed().with_cause(cause).with_hint(hint)
        })?;
        let exporter = PrometheusBuilder::new().set_buckets(&COMMIT_SECONDS);
        let exporter = exporter.map_err(|cause| failed().with_cause(cause))?.build_recorder();
        let figures = Figures::new(exporter);
        metrics::set_global_recorder(figures.clone())
            .map_err(|cause| failed().with_cause(cause))?;
        let address = listener.local_addr().unwrap_or(address);
        tracing::info!("serving http://{address}/metrics and /healthz");
        let server = Arc::new(Self { figures, pipelines: OnceLock::new() });
        tokio::spawn(server.clone().accept(listener));
        Ok(server)
    }

    /// Sets the pipelines to report on. Until then, `/healthz` says that the process is not ready.
    pub fn show(&self, pipelines: &Pipelines) {
        self.pipelines.get_or_init(|| pipelines.clone());
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let (mut clients, mut tidy) = (JoinSet::new(), tokio::time::interval(TIDY_EVERY));
        loop {
            tokio::select! {
                _ = tidy.tick() => self.figures.tidy(),
                Some(_) = clients.join_next() => {}
                accepted = listener.accept(), if clients.len() < MOST_CLIENTS => match accepted {
                    Ok((client, _)) => {
                        let server = self.clone();
                        let answer = service_fn(move |request| {
                            let response = server.answer(request.method(), request.uri().path());
                            std::future::ready(Ok::<_, Infallible>(response))
                        });
                        let mut http = http1::Builder::new();
                        http.keep_alive(false).half_close(true).max_buf_size(MOST_REQUEST_BYTES);
                        let serving = http.serve_connection(TokioIo::new(client), answer);
                        clients.spawn(tokio::time::timeout(SLOWEST_CLIENT, serving));
                    }
                    // Most likely there is no descriptor to spare.
                    Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
                },
            }
        }
    }

    fn answer(&self, method: &Method, path: &str) -> Response<String> {
        let report = || Report::of(self.pipelines.get().map(Pipelines::health));
        let (status, kind, body) = match (matches!(*method, Method::GET | Method::HEAD), path) {
            (true, "/" | "/metrics") => {
                (StatusCode::OK, TEXT, self.figures.render() + &report().metrics())
            }
            (true, "/healthz") => {
                let report = report();
                let status =
                    if report.healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
                (
                    status,
                    "application/json",
                    serde_json::to_string(&report).unwrap_or_default() + "\n",
                )
            }
            _ => (StatusCode::NOT_FOUND, TEXT, "try GET /metrics or /healthz\n".into()),
        };
        let mut response = Response::new(body);
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(kind));
        response
    }
}
