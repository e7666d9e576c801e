//! The time of each partition's first unread record.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::{self, Instant};

use super::brokers::{Brokers, OffsetSpec};
use super::native::{Fetcher, OffsetEntry};
use super::place::Partition;
use super::throttle::SMALLEST_FETCH;
use crate::source::Backlog;
use crate::{Checkpoint, Position, Result, SplitId};

/// How long to wait for the first unread records. A partition that takes longer gets no time.
const PATIENCE: Duration = Duration::from_secs(5);
const EARLIEST: i64 = -2;

pub(super) async fn find(
    brokers: &Brokers,
    stored: &[(SplitId, Checkpoint)],
) -> Result<Vec<Backlog>> {
    let next = |(split, at): &(SplitId, Checkpoint)| match at.position() {
        Position::Beginning => Partition::of(split).zip(Some(EARLIEST)),
        position => Partition::of(split).zip(position.offset()?.try_into().ok()),
    };
    let mut wanted = HashMap::<_, _>::from_iter(stored.iter().filter_map(next));
    let (topics, partitions) = (brokers.topics().await?, Vec::from_iter(wanted.keys().cloned()));
    let (ends, mut found) =
        (brokers.offsets(&topics, &partitions, OffsetSpec::End).await?, HashMap::new());
    wanted.retain(|partition, next| ends.offset(partition).is_ok_and(|end| *next < end as i64));

    if !wanted.is_empty() {
        let (settings, deadline) = (&brokers.settings, Instant::now() + PATIENCE);
        let failed = |failure| settings.error("start fetching", &failure);
        let mut fetcher =
            Fetcher::open(settings.fetcher_config(SMALLEST_FETCH, 0)?).map_err(failed)?;
        fetcher
            .start(
                wanted.iter().map(|(partition, next)| OffsetEntry::new(partition, *next)).collect(),
            )
            .map_err(failed)?;
        while !wanted.is_empty() && Instant::now() < deadline {
            let _ = time::timeout(Duration::from_millis(50), fetcher.messages.filled()).await;
            while fetcher.news.news().is_some() {}
            let mut answered = Vec::new();
            for message in fetcher.take() {
                let Some(partition) =
                    message.partition().filter(|partition| wanted.remove(partition).is_some())
                else {
                    continue;
                };
                let backlog = match message.failure() {
                    None => message.timestamp_ms().map(Backlog::since_ms),
                    Some(failure) => failure.is_end_of_partition().then(Backlog::none),
                };
                found.extend(backlog.map(|backlog| (partition.split(), backlog)));
                answered.push(partition);
            }
            answered.iter().for_each(|partition| fetcher.stop(partition));
        }
    }
    Ok(stored.iter().map(|(split, _)| found.remove(split).unwrap_or_default()).collect())
}
