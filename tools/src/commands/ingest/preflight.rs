//! Checking the source and the sink before a new store is made.

use std::path::Path;
use std::time::{Duration, Instant};

use leftoff::source::kit::unblock;
use leftoff::source::{AnySource, Known, Target};
use leftoff::{Error, ErrorKind, Pipeline, Result, Sink, Source, Start};
use tokio::time;

use crate::job::{GIVE_UP_AFTER, JobFlags};

/// How long `--follow` waits for a first answer before it starts offline.
const OFFLINE_AFTER: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(500);

/// Fails if the sink is bad input, or stays out of reach of a run that can't start without it.
pub(super) async fn ask_sink(
    store: &Path,
    job: &JobFlags,
    source: &AnySource,
    mut sink: Box<dyn Sink>,
) -> Result<()> {
    let (store, source, began) = (store.to_owned(), source.clone(), Instant::now());
    let (has_start, is_needed) = (job.start.is_some(), !job.follow && job.spool.is_none());
    let asked = unblock("the sink", async move {
        loop {
            match Pipeline::probe(&store, &source, &mut sink, has_start) {
                Err(error) if !error.kind().is_transient() => return Err(error),
                Err(error) if is_needed && began.elapsed() >= GIVE_UP_AFTER => return Err(error),
                Err(_) if is_needed => std::thread::sleep(PAUSE),
                _ => return Ok(()),
            }
        }
    });
    match job.spool {
        Some(_) => time::timeout(OFFLINE_AFTER, asked).await.unwrap_or(Ok(())),
        None => asked.await,
    }
}

/// Makes the same requests of the source as a first start, so that a missing topic leaves no new
/// store behind.
pub(super) async fn ask_source(source: &AnySource, start: &Start, follow: bool) -> Result<()> {
    let patience = if follow { OFFLINE_AFTER } else { GIVE_UP_AFTER };
    let mut outage = None;
    let answer = time::timeout(patience, async {
        loop {
            match ask_once(source, start).await {
                Err(error) if error.kind().is_transient() && follow => return Ok(()),
                Err(error) if error.kind().is_transient() => {
                    if outage.replace(error.clone()).is_none() {
                        tracing::warn!("{}; trying again", error.summary());
                    }
                }
                answer => return answer,
            }
            time::sleep(PAUSE).await;
        }
    });
    match answer.await {
        Ok(answer) => answer,
        Err(_) if follow => Ok(()),
        // A paged listing that has not failed by now is only long: an unreachable source would have
        // failed.
        Err(_) if outage.is_none() && source.capabilities().is_listed_in_pages() => Ok(()),
        Err(_) => Err(outage.unwrap_or_else(|| {
            let message = format!("the source did not answer within {} s", patience.as_secs());
            Error::new(ErrorKind::Unreachable, message)
        })),
    }
}

async fn ask_once(source: &AnySource, start: &Start) -> Result<()> {
    let splits = source.list(&Known::default()).await?;
    let target = match start {
        Start::Time(time) => Target::Time(*time),
        Start::Group(group) => Target::Group(group.clone()),
        Start::Latest => Target::Latest,
        _ => return Ok(()),
    };
    let splits = splits.iter().filter(|split| split.is_present());
    source.locate(&Vec::from_iter(splits.map(|split| split.id().clone())), target).await.map(drop)
}
