//! Finding places in a partition, each with a subscription of its own.

use std::sync::Arc;

use super::cluster::Cluster;
use super::entry::{Entry, EntryId, MessagePlace};
use super::hold::{Hold, Holding};
use super::tap::{Begin, Tap};
use super::wire;
use crate::source::{Backlog, Target};
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId, Timestamp};

const MOST_SEEKS: u32 = 4;

pub(super) async fn target(
    cluster: &Arc<Cluster>,
    split: &SplitId,
    at: &Target,
) -> Result<Option<Checkpoint>> {
    match (find(cluster, split, at).await, at) {
        (Err(error), Target::Stored(stored)) if cluster.is_absent(split, &error) => {
            Ok(MessagePlace::of(stored)?.is_none().then(|| before(None)))
        }
        (Err(error), _) if cluster.is_absent(split, &error) => Ok(Some(before(None))),
        (found, _) => found,
    }
}

/// What is unread after `stored`. The amount counts entries, as the broker's own backlog does.
pub(super) async fn backlog(
    cluster: &Cluster,
    split: &str,
    stored: &Checkpoint,
) -> Result<Backlog> {
    let place = MessagePlace::of(&resolve(cluster, split, stored).await?)?;
    let mut tap =
        match Tap::open(cluster, split, place.map_or(Begin::Earliest, |at| Begin::With(at.id)))
            .await
        {
            Err(error) if cluster.is_absent(split, &error) => return Ok(Backlog::none()),
            tap => tap?,
        };
    let is_read =
        |id: EntryId| place.is_some_and(|at| id < at.id || (id == at.id && at.ends_its_entry()));
    if tap.at_first.last.is_none_or(is_read) {
        return Ok(Backlog::none());
    }
    let (mut count, mut entry) = (tap.backlog().await?, tap.one().await?);
    if is_read(entry.id) {
        (count, entry) = (count.map(|count| count.saturating_sub(1)), tap.one().await?);
    }
    let since = Backlog::since_ms(entry.metadata.publish_time.try_into().unwrap_or(i64::MAX));
    Ok(count.into_iter().fold(since, Backlog::amount))
}

async fn find(cluster: &Arc<Cluster>, split: &SplitId, at: &Target) -> Result<Option<Checkpoint>> {
    match at {
        Target::Earliest | Target::FirstChange => {
            Ok(Some(before(oldest(cluster, split).await?.as_ref())))
        }
        Target::Latest => Ok(Some(after(newest(cluster, split).await?.as_ref()))),
        Target::Time(time) => at_time(cluster, split, *time).await.map(Some),
        Target::Stored(stored) => {
            let stored = resolve(cluster, split, stored).await?;
            let Some(place) = MessagePlace::of(&stored)? else { return Ok(Some(before(None))) };
            let is_readable = match oldest(cluster, split).await? {
                Some(oldest) => oldest.id <= place.id,
                None => is_last_written(cluster, split, place).await?,
            };
            let Some(name) = cluster.settings.subscription.as_ref().filter(|_| !is_readable) else {
                return Ok(is_readable.then_some(stored));
            };
            match Hold::new(cluster, name).holding(split, place).await {
                Ok(Holding::Nothing) => Ok(None),
                // A transient error is no failure here: a running consumer has the subscription to
                // itself, so it can't be asked.
                Err(error) if !error.kind().is_transient() => Err(error),
                _ => Ok(Some(before(None))),
            }
        }
        Target::Group(_) => {
            let message = "leftoff can't take its positions from a Pulsar subscription";
            Err(Error::new(ErrorKind::Unsupported, message).with_hint(
                "find its markDeletePosition with `pulsar-admin topics stats-internal`, and reset \
                 to at:LEDGER.ENTRY.0 of the entry after that",
            ))
        }
    }
}

/// The checkpoint, with an entry in place of a time.
pub(super) async fn resolve(cluster: &Cluster, split: &str, at: &Checkpoint) -> Result<Checkpoint> {
    match at.position() {
        Position::Time(time) => at_time(cluster, split, *time).await,
        _ => Ok(at.clone()),
    }
}

/// The checkpoint before `entry`, or the beginning for an empty partition, whose next ledger's id
/// is not known.
pub(super) fn before(entry: Option<&Entry>) -> Checkpoint {
    entry.map_or(Position::Beginning.into(), Entry::before)
}

fn after(entry: Option<&Entry>) -> Checkpoint {
    entry.map_or(Position::Beginning.into(), Entry::after)
}

pub(super) async fn oldest(cluster: &Cluster, split: &str) -> Result<Option<Entry>> {
    let mut tap = Tap::open(cluster, split, Begin::Earliest).await?;
    match tap.at_first.last {
        Some(_) => tap.one().await.map(Some),
        None => Ok(None),
    }
}

async fn newest(cluster: &Cluster, split: &str) -> Result<Option<Entry>> {
    let last = Tap::open(cluster, split, Begin::Latest).await?.at_first.last;
    let Some(last) = last else { return Ok(None) };
    let entry = Tap::open(cluster, split, Begin::With(last)).await?.one().await?;
    match entry.id == last {
        true => Ok(Some(entry)),
        false => Err(wire::unreachable(format!("{split} changed while its end was looked up"))),
    }
}

/// Whether nothing was written after `place`. A broker remembers its last entry after trimming it,
/// until the topic is unloaded.
pub(super) async fn is_last_written(
    cluster: &Cluster,
    split: &str,
    place: MessagePlace,
) -> Result<bool> {
    let mark = Tap::open(cluster, split, Begin::Latest).await?.at_first.mark;
    Ok(place.ends_its_entry() && mark.as_ref().and_then(EntryId::of) == Some(place.id))
}

async fn at_time(cluster: &Cluster, split: &str, time: Timestamp) -> Result<Checkpoint> {
    let ms = u64::try_from(time.as_millisecond()).unwrap_or(0);
    let newest = newest(cluster, split).await?;
    if newest.as_ref().is_none_or(|entry| entry.metadata.publish_time < ms) {
        return Ok(after(newest.as_ref()));
    }
    // A broker may answer a seek before it is ready for the consumer's return, and then drops it.
    let mut tries = 1;
    let mut tap = loop {
        match Tap::open(cluster, split, Begin::Time(ms)).await {
            Err(error) if error.kind().is_transient() && tries < MOST_SEEKS => tries += 1,
            tap => break tap?,
        }
    };
    // The broker narrows its search by when it closed each ledger, and so may stop too early. Read
    // on to the first entry that is late enough.
    tap.flow();
    loop {
        let entry = tap.next().await?;
        if entry.metadata.publish_time >= ms {
            return Ok(entry.before());
        }
    }
}
