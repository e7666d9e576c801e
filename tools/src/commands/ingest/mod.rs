//! `leftoff ingest`, which runs one pipeline until it ends.

mod preflight;
mod progress;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;

use leftoff::{ErrorKind, Job, Pipelines, Result, Source, Store};

use crate::job::JobFlags;
use crate::service::http::{self, Server};
use crate::service::signals::{self, Stop};
use crate::service::{self, open_store};
use crate::{logging, output};

#[derive(Debug, clap::Args)]
pub(crate) struct Ingest {
    #[command(flatten)]
    job: JobFlags,

    /// Serve /metrics and /healthz at this address, such as 127.0.0.1:9464
    #[arg(long, value_name = "ADDR", value_parser = http::address)]
    metrics: Option<SocketAddr>,
}

impl Ingest {
    pub fn run(self, store: &Path) -> Result<()> {
        let job = Arc::new(self.job);
        service::block_on(async {
            let (stop, mut hangups) = (Stop::on_signal()?, signals::hangups()?);
            // A signal may cancel start-up at any point, which is as safe as a crash there.
            let (store, pipelines) = tokio::select! {
                prepared = prepare(&job, self.metrics, store) => prepared?,
                () = stop.wait() => return conclude(0, Ok(())),
            };
            let rotated = pipelines.clone();
            tokio::spawn(async move {
                while hangups.recv().await.is_some() {
                    rotated.check_sinks();
                }
            });
            let Some(handle) = pipelines.handle(&job.name) else { return Ok(()) };
            let progress = progress::Progress::show(handle.clone(), job.out.may_be_terminal());
            let result =
                pipelines.run_once(stop.wait()).await.into_values().collect::<Result<()>>();
            drop(progress);
            service::close_store(store);
            conclude(
                handle.records(),
                result.map_err(|error| output::shown_if_held(error, &handle)),
            )
        })
    }
}

/// Prints the number of new records, even after most failures, and returns `result`.
pub(super) fn conclude(records: u64, result: Result<()>) -> Result<()> {
    let worth_saying = match &result {
        Ok(()) => true,
        Err(error) if output::was_shown(error) => true,
        Err(error) => records > 0 && !output::is_closed_pipe(error),
    };
    if worth_saying && !logging::is_quiet() {
        output::say(format_args!("{records} new records"));
    }
    result
}

/// Opens the store and sets up the pipeline. All possible checks come before a new store is made.
async fn prepare(
    job: &Arc<JobFlags>,
    metrics: Option<SocketAddr>,
    dir: &Path,
) -> Result<(Store, Pipelines)> {
    let sink = job.out.sink()?;
    let source = job.checked_source(&sink)?;
    let found = match open_store(dir, false).await {
        Err(error) if error.kind() == ErrorKind::NotFound && !job.no_create => None,
        opened => Some(opened?),
    };
    let server = match metrics {
        Some(address) => Some(Server::start(address).await?),
        None => None,
    };
    let store = match found {
        Some(store) => store,
        None => {
            preflight::ask_sink(dir, job, &source, sink).await?;
            preflight::ask_source(&source, &job.start.clone().unwrap_or_default(), job.follow)
                .await?;
            open_store(dir, true).await?
        }
    };
    if let Some(info) = store.source(&job.name)?.info()? {
        source.capabilities().check_binding(&info)?;
        if info.is_started() && job.start.is_some() {
            tracing::info!(
                "--start is ignored: {:?} goes on from its checkpoints, which `leftoff reset` moves",
                job.name
            );
        }
    }
    let (pipelines, flags) = (Pipelines::new(&store), job.clone());
    pipelines.set([Job::new(&job.name, move |store| {
        Ok(flags.pipeline(store, source.clone(), flags.out.sink()?))
    })]);
    server.inspect(|server| server.show(&pipelines));
    Ok((store, pipelines))
}
