//! Asking the source for its splits, and at its first start for where to begin.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::Hub;
use crate::consumer::machine::{Input, Listing, Settings};
use crate::source::{AnySource, Known, Source, SplitInfo, Target, within};
use crate::threads::guarded_future;
use crate::{Checkpoint, Error, ErrorKind, Position, Result, SplitId, Start};

/// A source that takes longer to list or locate is taken to be out of reach.
const SLOWEST_ANSWER: Duration = Duration::from_secs(120);

pub(super) async fn list(hub: Arc<Hub>, source: AnySource, start: Start) {
    let input = match hub.with_storage(|storage| storage.known()).await {
        Ok((known, is_started)) => {
            let start = Some(&start).filter(|_| !is_started);
            match guarded_future("the source", ask(&hub.settings, &source, known, start)).await {
                Ok(listing) => Input::Listed(Box::new(listing)),
                Err(error) => Input::ListingFailed { error, by_source: true },
            }
        }
        Err(error) => Input::ListingFailed { error, by_source: false },
    };
    hub.step(input);
}

async fn ask(
    settings: &Settings,
    source: &AnySource,
    known: Known,
    start: Option<&Start>,
) -> Result<Listing> {
    let limit = settings.give_up_after.map_or(SLOWEST_ANSWER, |limit| limit.min(SLOWEST_ANSWER));
    let splits = match settings.capabilities.lists_in_pages {
        true => source.list(&known).await?,
        false => within(limit, source.list(&known)).await?,
    };
    let starts = match start {
        Some(start) => Some(within(limit, locate_start(source, start, &known, &splits)).await?),
        None => None,
    };
    Ok(Listing { known, splits, starts })
}

/// Resolves the start policy to a checkpoint for each split that it applies to.
async fn locate_start(
    source: &AnySource,
    start: &Start,
    known: &Known,
    splits: &[SplitInfo],
) -> Result<BTreeMap<SplitId, Checkpoint>> {
    let present = splits.iter().filter(|info| info.is_present());
    let present = BTreeMap::from_iter(present.map(|info| (&info.id, info)));
    let target = match start {
        Start::Earliest => Target::Earliest,
        Start::Latest => Target::Latest,
        Start::Time(time) => Target::Time(*time),
        Start::Group(group) => Target::Group(group.clone()),
        Start::Positions(positions) => {
            let at = |(id, position): (&SplitId, &Position)| {
                let info = present.get(id).ok_or_else(|| {
                    let message = format!("a start position names {id:?}, which the source lacks");
                    Error::new(ErrorKind::NotFound, message).with_split(id)
                })?;
                let start = info.start.as_ref().map(|start| start.moved_to(position.clone()));
                Ok((id.clone(), start.unwrap_or_else(|| position.clone().into())))
            };
            return positions.iter().map(at).collect();
        }
    };
    let applies = |info: &&&SplitInfo| {
        // From the earliest, a child starts where its parents end.
        let inherits = target == Target::Earliest
            && info.parents.iter().any(|p| present.contains_key(p) || known.get(p).is_some());
        !inherits && known.get(&info.id).is_none_or(|split| split.checkpoint().is_none())
    };
    let ids = Vec::from_iter(present.values().filter(applies).map(|info| info.id.clone()));
    if ids.is_empty() {
        return Ok(BTreeMap::new());
    }
    let found = source.locate(&ids, target).await?;
    Ok(ids.into_iter().zip(found).filter_map(|(id, found)| Some((id, found?))).collect())
}
