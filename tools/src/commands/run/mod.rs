//! `leftoff run`.

mod config;
mod document;
mod systemd;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::parser::ValueSource;
use leftoff::source::kit::unblock;
use leftoff::{Admin, Error, Pipelines, Result};
use tokio::signal::unix::Signal;

use self::config::{Config, Excuse, Loader};
use super::ingest::conclude;
use crate::preview::count;
use crate::service::http::Server;
use crate::service::signals::{self, Stop};
use crate::{output, remedy, service};

#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    /// The config file, in TOML
    file: PathBuf,

    /// Read the file, say what is wrong with it, and change nothing
    #[arg(long)]
    check: bool,

    /// Read each source to its end and exit, rather than follow
    #[arg(long)]
    once: bool,
}

impl Run {
    pub fn run(self, store: &Path, given: Option<ValueSource>) -> Result<()> {
        remedy::suggest_keys();
        let loader = Arc::new(Loader::enter(&self.file, store, given, self.once)?);
        if self.check {
            let config = loader.load(&Excuse::None)?;
            if !config.may_create {
                Admin::new(&config.store).report()?;
            }
            let pipelines = count(config.jobs.len() as u64, "pipeline");
            return output::print(|out| writeln!(out, "ok: {pipelines}"));
        }
        service::block_on(async {
            let (stop, hangups) = (Stop::on_signal()?, signals::hangups()?);
            let start = async {
                let config = load(&loader, Excuse::Started).await?;
                let server = match config.listen {
                    Some((address, line)) => {
                        Some(Server::start(address).await.map_err(|e| loader.at(line, &e))?)
                    }
                    None => None,
                };
                let store = service::open_store(&config.store, config.may_create).await?;
                Ok::<_, Error>((config, server, store))
            };
            let (config, server, store) = tokio::select! {
                started = start => started?,
                () = stop.wait() => return Ok(()),
            };
            let pipelines = Pipelines::new(&store);
            pipelines.set(config.jobs.clone());
            server.inspect(|server| server.show(&pipelines));
            systemd::ready();
            tokio::spawn(systemd::feed_watchdog(pipelines.clone()));
            let stop = async {
                stop.wait().await;
                systemd::stopping();
            };
            let reloads = Some((loader, config)).filter(|_| !self.once);
            tokio::spawn(on_hangups(hangups, pipelines.clone(), reloads));
            let result = if self.once {
                once(&pipelines, stop).await
            } else {
                follow(&pipelines, stop).await
            };
            service::close_store(store);
            conclude(pipelines.health().iter().map(|health| health.records).sum(), result)
        })
    }
}

async fn load(loader: &Arc<Loader>, excuse: Excuse) -> Result<Config> {
    let loader = loader.clone();
    unblock("reading the config", async move { loader.load(&excuse) }).await
}

async fn follow(pipelines: &Pipelines, stop: impl Future) -> Result<()> {
    tracing::info!("running {}", count(pipelines.health().len() as u64, "pipeline"));
    pipelines.run(stop).await;
    Ok(())
}

/// Shows each failure, and returns the one with the highest exit code.
async fn once(pipelines: &Pipelines, stop: impl Future) -> Result<()> {
    let mut failures = Vec::new();
    for (name, result) in pipelines.run_once(stop).await {
        let (Err(error), Some(handle)) = (result, pipelines.handle(&name)) else { continue };
        if output::is_closed_pipe(&error) {
            continue;
        }
        if !output::was_shown(&output::shown_if_held(error.clone(), &handle)) {
            let whole: &(dyn std::error::Error + 'static) = &error;
            tracing::error!(source = name, error = whole, "{}", error.summary());
        }
        failures.push(output::shown(error));
    }
    failures.into_iter().max_by_key(|error| error.kind().exit_code()).map_or(Ok(()), Err)
}

/// At each SIGHUP, has the sinks check for a rotated file, and with `reloads` reloads the config.
async fn on_hangups(
    mut hangups: Signal,
    pipelines: Pipelines,
    mut reloads: Option<(Arc<Loader>, Config)>,
) {
    while hangups.recv().await.is_some() {
        pipelines.check_sinks();
        systemd::reloading();
        if let Some((loader, running)) = &mut reloads {
            let next = load(loader, Excuse::Unchanged(running.versions.clone())).await;
            match next.and_then(|next| loader.check_may_follow(running, next)) {
                Ok(next) => {
                    let count = count(next.jobs.len() as u64, "pipeline");
                    pipelines.set(next.jobs.clone());
                    *running = next;
                    tracing::info!("reloaded: {count}");
                }
                Err(error) => {
                    let whole: &(dyn std::error::Error + 'static) = &error;
                    tracing::error!(
                        error = whole,
                        "not reloaded, so nothing changes: {}",
                        error.summary()
                    );
                }
            }
        }
        systemd::ready();
    }
}
