//! Asking the source for its splits, and recording what is new.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{self, Instant};

use super::Job;
use super::discovery::{Discovery, Scope};
use crate::event::notice_about;
use crate::hub::Waiter;
use crate::source::{Known, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Event, Position, Result, Split, SplitId, Start, Status};

/// A source that takes longer to list or locate is taken to be out of reach.
const SLOWEST_ANSWER: Duration = Duration::from_secs(120);

pub(crate) async fn run(job: Arc<Job>) {
    let settings = job.hub.update(|state| state.settings.clone());
    let mut failures = 0;
    while !job.hub.update(|state| state.is_stopped()) {
        job.hub.update(|state| state.begin_listing());
        if let Err(error) = job.list().await {
            job.retry_after(error, &mut failures).await;
            continue;
        }
        failures = 0;
        job.hub.update(|state| state.end_listing());
        let asked = job.hub.wait(Waiter::Lister, |state| state.wants_listing().then_some(()));
        if settings.bounded {
            asked.await;
        } else {
            let _ = time::timeout(settings.capabilities.list_interval, asked).await;
        }
    }
}

impl Job {
    async fn list(self: &Arc<Self>) -> Result<()> {
        let (known, started) = self
            .blocking(|job| {
                let started = job.store.info()?.is_some_and(|info| info.is_started());
                Ok((Known::of(&job.store)?, started))
            })
            .await?;
        let splits = match self.hub.update(|state| state.settings.capabilities.lists_in_pages) {
            true => self.note_outage(self.source.list(&known)).await?,
            false => self.ask(self.source.list(&known)).await?,
        };
        let scope = match started {
            true => Scope::Listing,
            false => Scope::FirstStart(self.ask(self.locate_start(&known, &splits)).await?),
        };
        self.blocking(move |job| {
            let _turn = job.turn.lock();
            job.record(&known, splits, scope)
        })
        .await
    }

    async fn ask<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        let limit = self.hub.update(|state| state.settings.give_up_after);
        let limit = limit.map_or(SLOWEST_ANSWER, |limit| limit.min(SLOWEST_ANSWER));
        let late = |_| {
            let message = format!("the source did not answer within {} s", limit.as_secs_f32());
            Err(Error::new(ErrorKind::Unreachable, message))
        };
        self.note_outage(async { time::timeout(limit, question).await.unwrap_or_else(late) }).await
    }

    async fn note_outage<T>(&self, question: impl Future<Output = Result<T>>) -> Result<T> {
        let since = Instant::now();
        let answer = question.await;
        if let Some(error) = answer.as_ref().err().filter(|error| error.kind().is_transient()) {
            self.hub.update(|state| state.health.listing_is_down(since, error.clone()));
        }
        answer
    }

    /// Resolves the start policy to a checkpoint for each split that it applies to.
    async fn locate_start(
        &self,
        known: &Known,
        splits: &[SplitInfo],
    ) -> Result<BTreeMap<SplitId, Checkpoint>> {
        let present = splits.iter().filter(|info| info.is_present());
        let present = BTreeMap::from_iter(present.map(|info| (&info.id, info)));
        let target = match &self.start {
            Start::Earliest => Target::Earliest,
            Start::Latest => Target::Latest,
            Start::Time(time) => Target::Time(*time),
            Start::Group(group) => Target::Group(group.clone()),
            Start::Positions(positions) => {
                let at = |(id, position): (&SplitId, &Position)| {
                    let info = present.get(id).ok_or_else(|| {
                        let message =
                            format!("a start position names {id:?}, which the source lacks");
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
        let found = self.source.locate(&ids, target).await?;
        Ok(ids.into_iter().zip(found).filter_map(|(id, found)| Some((id, found?))).collect())
    }

    /// Records splits that the source named while reading. The caller has the turn.
    pub(super) fn record_discovered(&self, splits: Vec<SplitInfo>) -> Result<()> {
        let mut names = Vec::from_iter(splits.iter().flat_map(|s| s.parents.iter().chain([&s.id])));
        names.sort();
        names.dedup();
        let known = names.into_iter().filter_map(|name| self.store.find(name).transpose());
        self.record(&known.collect::<Result<_>>()?, splits, Scope::Some)
    }

    fn record(&self, known: &Known, splits: Vec<SplitInfo>, scope: Scope) -> Result<()> {
        let settings = self.hub.update(|state| state.settings.clone());
        let mut kept = self.kept.lock();
        // What was known before the source was asked may be out of date for a split in trouble.
        let is_at_rest = |split: &SplitId| {
            let stored = self.store.find(split)?.map(|split| split.status());
            let unfinished = matches!(stored, Some(Status::Active | Status::Waiting));
            Ok(unfinished && !self.hub.update(|state| state.has_lane(split)))
        };
        let discovery =
            Discovery { settings: &settings, known, kept: &kept, is_at_rest: &is_at_rest };
        let is_complete = !matches!(scope, Scope::Some);
        let (commit, gaps) = discovery.plan(&splits, scope)?;
        self.write(commit)?;
        let departed = if is_complete { self.departed(known, &splits) } else { Vec::new() };
        let is_first = !self.hub.update(|state| state.has_listed());
        let notice = is_first.then(|| unread_tombstones(known, &splits)).flatten();
        let present = splits.into_iter().filter(SplitInfo::is_present).map(|info| {
            kept.remove(&info.id);
            let over = known
                .get(&info.id)
                .is_some_and(|split| matches!(split.status(), Status::Finished | Status::Deleted));
            (info.id, !over)
        });
        let present = Vec::from_iter(present);
        self.hub.update(|state| {
            gaps.into_iter().for_each(|gap| state.announce(gap));
            notice.into_iter().for_each(|message| state.announce(Event::Notice { message }));
            departed.iter().for_each(|split| state.forget(split));
            state.note_listed(present);
        });
        Ok(())
    }

    /// The splits that the hub remembers, though the source no longer has them and the store has
    /// deleted or dropped them. One that can't be looked up is left for the next listing.
    fn departed(&self, known: &Known, listed: &[SplitInfo]) -> Vec<SplitId> {
        let present = listed.iter().filter(|info| info.is_present()).map(|info| &info.id);
        let present = HashSet::<_>::from_iter(present);
        let is_over = |split: Option<&Split>| split.is_none_or(|s| s.status() == Status::Deleted);
        let was_over = |id: &SplitId| !present.contains(id) && is_over(known.get(id));
        let mut departed = self.hub.update(|state| state.remembered(was_over));
        // It may have been discovered or reset since the source was asked.
        departed.retain(|id| self.store.find(id).is_ok_and(|split| is_over(split.as_ref())));
        departed
    }
}

/// What to say of deleted splits that the source still has, and that no child goes on from.
fn unread_tombstones(known: &Known, listed: &[SplitInfo]) -> Option<String> {
    let stored = known.iter().flat_map(Split::parents);
    let parents = HashSet::<_>::from_iter(stored.chain(listed.iter().flat_map(|s| &s.parents)));
    let present = listed.iter().filter(|info| info.is_present()).map(|info| &info.id);
    let is_deleted = |id: &&SplitId| known.get(id).is_some_and(|s| s.status() == Status::Deleted);
    let unread = present.filter(is_deleted).filter(|id| !parents.contains(id));
    let what =
        "deleted in the store, so not read; a reset with --split, or an undo, brings it back";
    notice_about(&Vec::from_iter(unread.cloned()), what)
}
