//! Asking a source what it holds. All of a reset's I/O is here.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::{Request, Select, To};
use crate::source::{Backlog, Known, Source, Target, within};
use crate::{Checkpoint, Error, ErrorKind, Inherit, Position, Split, SplitId, Status, Timestamp};

/// How many times longer to wait for positions than for the listing. A source that has listed its
/// splits is within reach, and may need a call for each split.
const PATIENCE_TO_LOCATE: u32 = 4;

/// What a source held at one moment, or why that is not known.
#[derive(Clone, Debug)]
pub struct Survey {
    pub(super) listed: BTreeMap<SplitId, Listed>,
    pub(super) seekable: bool,
    failure: Option<Error>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Listed {
    pub parents: Vec<SplitId>,
    pub inherit: Inherit,
    pub earliest: Option<Checkpoint>,
    pub first_change: Option<Checkpoint>,
    pub latest: Option<Checkpoint>,
    pub backlog: Backlog,
    /// Where the request's time or group is.
    pub located: Option<Checkpoint>,
    /// A stored checkpoint, with the source's answer to [`Target::Stored`].
    pub judged: Option<(Checkpoint, Option<Checkpoint>)>,
    /// Whether a change in a checkpoint's identity means that the log was replaced.
    pub fixed_identity: bool,
}

/// How a stored split stands to its source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Condition {
    /// Nothing shows that it can't be read from its position.
    Readable,
    /// Its next record is no longer there.
    Expired,
    /// Its position is past the end.
    BeyondEnd,
    /// The source has another log of that name.
    Replaced,
    /// The source does not list it.
    Unlisted,
}

impl Request {
    /// Asks the source what [`decide`](Self::decide) needs to know. One that does not list its
    /// splits within `patience` is out of reach, which the survey then [says](Survey::failure).
    pub async fn survey(&self, source: &impl Source, stored: &Known, patience: Duration) -> Survey {
        if !source.capabilities().seekable {
            return Survey { listed: BTreeMap::new(), seekable: false, failure: None };
        }
        let target = match &self.to {
            To::Time(time) => Some(Target::Time(*time)),
            To::Group(group) => Some(Target::Group(group.clone())),
            _ => None,
        };
        let named = match &self.select {
            Select::Splits(splits) => Some(BTreeSet::from_iter(splits)),
            Select::All | Select::Expired => None,
        };
        let wanted = |id: &SplitId| match &named {
            Some(named) => named.contains(id),
            None => stored.get(id).is_none_or(|split| split.status() != Status::Deleted),
        };
        let judge = self.select == Select::Expired || matches!(self.to, To::Time(_));
        Survey::ask(source, stored, wanted, target, judge, patience).await
    }
}

impl Survey {
    /// Asks for the range of each unfinished split. See [`Request::survey`] for `patience`.
    pub async fn of(source: &impl Source, stored: &Known, patience: Duration) -> Self {
        if !source.capabilities().seekable {
            let message = "the source can't seek, and only its server knows its backlog";
            let failure = Some(Error::new(ErrorKind::Unsupported, message));
            return Self { listed: BTreeMap::new(), seekable: false, failure };
        }
        let wanted = |id: &SplitId| stored.get(id).is_some_and(is_unfinished);
        let mut survey = Self::ask(source, stored, wanted, None, true, patience).await;
        let is_readable = |split: &&Split| {
            split.status() == Status::Active && survey.condition(split) == Some(Condition::Readable)
        };
        let place = |split: &Split| Some((split.id().clone(), split.checkpoint()?.clone()));
        let places = Vec::from_iter(stored.iter().filter(is_readable).filter_map(place));
        let patience = patience.saturating_mul(PATIENCE_TO_LOCATE);
        match within(patience, source.backlog(&places)).await {
            Ok(backlogs) => places.into_iter().zip(backlogs).for_each(|((id, _), backlog)| {
                survey.listed.entry(id).and_modify(|listed| listed.backlog = backlog);
            }),
            Err(error) => {
                tracing::warn!("can't find the unread records' times: {}", error.summary())
            }
        }
        survey
    }

    /// The survey of a source that can't be asked. Positions and shifts still work, unchecked.
    pub fn unavailable(why: Error) -> Self {
        Self { listed: BTreeMap::new(), seekable: true, failure: Some(why) }
    }

    /// Why the source could not be asked, if so.
    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// The position after a split's last record.
    pub fn end(&self, split: &str) -> Option<&Position> {
        Some(self.listed.get(split)?.latest.as_ref()?.position())
    }

    /// How a split stands, or `None` if the source could not be asked.
    pub fn condition(&self, split: &Split) -> Option<Condition> {
        let listed = self.listed.get(split.id());
        let condition = listed.map_or(Condition::Unlisted, |listed| listed.condition(split));
        self.failure.is_none().then_some(condition)
    }

    /// The offsets between a split's position and its end, where both are known and in one log, or
    /// else the source's [own measure](Backlog::amount).
    pub fn lag(&self, split: &Split) -> Option<u64> {
        if split.status() == Status::Finished {
            return Some(0);
        }
        let listed = self.listed.get(split.id()).filter(|listed| !listed.replaces(split))?;
        let offsets =
            || listed.latest.as_ref()?.position().offset()?.checked_sub(listed.offset_of(split)?);
        offsets().or(listed.backlog.amount)
    }

    /// How long a split's first unread record has waited. If the source gives no time for it, that
    /// is taken to be since the checkpoint last moved.
    pub fn time_behind(&self, split: &Split) -> Option<Duration> {
        let backlog = self.listed.get(split.id()).map(|listed| listed.backlog).unwrap_or_default();
        let since = match (backlog.since, backlog.amount.or(self.lag(split))) {
            (None, Some(0)) => return Some(Duration::ZERO),
            (since, amount) => since.or(amount.map(|_| split.updated()))?,
        };
        Some(Timestamp::now().duration_since(since).try_into().unwrap_or_default())
    }

    async fn ask(
        source: &impl Source,
        stored: &Known,
        wanted: impl Fn(&SplitId) -> bool,
        target: Option<Target>,
        judge: bool,
        patience: Duration,
    ) -> Self {
        let capabilities = source.capabilities();
        let answers = async {
            let splits = match within(patience, source.list(stored)).await {
                // A reset is how a replaced source is accepted, so list it again as if no split
                // were known.
                Err(error) if error.kind() == ErrorKind::Replaced => {
                    let all = stored.dropped().saturating_add(stored.iter().len() as u64);
                    within(patience, source.list(&Known::default().with_dropped(all))).await?
                }
                splits => splits?,
            };
            let fixed_identity = capabilities.fixed_identity;
            let present = splits.into_iter().filter(|info| info.is_present());
            let mut listed = BTreeMap::from_iter(present.map(|info| {
                (
                    info.id,
                    Listed {
                        parents: info.parents,
                        inherit: info.inherit,
                        fixed_identity,
                        ..Listed::default()
                    },
                )
            }));
            let ids = Vec::from_iter(listed.keys().filter(|id| wanted(id)).cloned());
            for (id, listed) in listed.iter_mut().filter(|(id, _)| wanted(id)) {
                let active = stored.get(id).filter(|split| split.status() == Status::Active);
                let at = active.and_then(Split::checkpoint);
                let Some(at) = at.filter(|_| judge && capabilities.locates_stored) else {
                    continue;
                };
                let question = source.locate(std::slice::from_ref(id), Target::Stored(at.clone()));
                let found = within(patience.saturating_mul(PATIENCE_TO_LOCATE), question).await?;
                listed.judged = Some((at.clone(), found.into_iter().next().flatten()));
            }
            // Ask for the end last: the log may grow meanwhile, and no other answer may be past the
            // end.
            let first_change = capabilities.locates_first_change.then_some(Target::FirstChange);
            let targets = [Some(Target::Earliest), first_change, target, Some(Target::Latest)]
                .into_iter()
                .flatten();
            for target in targets.filter(|_| !ids.is_empty()) {
                let patience = patience.saturating_mul(PATIENCE_TO_LOCATE);
                let found = match within(patience, source.locate(&ids, target.clone())).await {
                    Err(error)
                        if error.kind() == ErrorKind::Unsupported
                            && matches!(target, Target::Earliest | Target::Latest) =>
                    {
                        continue;
                    }
                    found => found?,
                };
                for (id, found) in ids.iter().zip(found) {
                    listed.entry(id.clone()).and_modify(|listed| match target {
                        Target::Earliest => listed.earliest = found,
                        Target::FirstChange => listed.first_change = found,
                        Target::Latest => listed.latest = found,
                        _ => listed.located = found,
                    });
                }
            }
            Ok(Self { listed, seekable: capabilities.seekable, failure: None })
        };
        answers.await.unwrap_or_else(Self::unavailable)
    }
}

pub(super) fn is_unfinished(split: &Split) -> bool {
    matches!(split.status(), Status::Active | Status::Waiting)
}

impl Listed {
    /// A checkpoint of the log that the source has now.
    pub fn sample(&self) -> Option<&Checkpoint> {
        self.earliest.as_ref().or(self.latest.as_ref())
    }

    /// Whether this is another log than the one that `split` was read from.
    pub fn replaces(&self, split: &Split) -> bool {
        let [stored, now] = [split.checkpoint(), self.sample()]
            .map(|checkpoint| checkpoint.map(Checkpoint::identity).filter(|id| !id.is_empty()));
        self.fixed_identity && stored.zip(now).is_some_and(|(stored, now)| stored != now)
    }

    /// A position at or before the next record of `split` that can be compared with the other
    /// positions that the source located.
    pub fn place_of(&self, split: &Split) -> Option<&Position> {
        let (then, place) = self.judged.as_ref()?;
        let now = split.checkpoint().filter(|now| now.resets() == then.resets());
        now.and(place.as_ref()).map(Checkpoint::position)
    }

    /// The offset that `split` reads next.
    pub fn offset_of(&self, split: &Split) -> Option<u64> {
        match split.position()? {
            Position::Beginning => self.earliest.as_ref()?.position().offset(),
            position => position.offset(),
        }
    }

    /// The ends that `at` can be compared with: positions of different phases have no order.
    pub fn bounds(&self, at: &Checkpoint) -> [Option<&Checkpoint>; 2] {
        let [earliest, first_change, latest] = [&self.earliest, &self.first_change, &self.latest]
            .map(|end| end.as_ref().filter(|end| end.phase() == at.phase()));
        [earliest.or(first_change), latest]
    }

    fn condition(&self, split: &Split) -> Condition {
        if self.replaces(split) {
            return Condition::Replaced;
        }
        // The source's answer about the stored checkpoint counts only if the checkpoint has not
        // moved since.
        match self.judged.as_ref().filter(|(at, _)| split.checkpoint() == Some(at)) {
            Some((_, None)) => return Condition::Expired,
            Some((_, Some(place))) if *place.position() == Position::Beginning => {
                return Condition::Readable;
            }
            _ => {}
        }
        // The beginning is wherever the log starts now.
        let Some(at) = split.checkpoint().filter(|at| *at.position() != Position::Beginning) else {
            return Condition::Readable;
        };
        match self.bounds(at) {
            [Some(earliest), _] if at.position() < earliest.position() => Condition::Expired,
            // An empty log may be unable to name its end.
            [_, Some(latest)] if *latest.position() == Position::Beginning => Condition::Readable,
            [_, Some(latest)] if at.position() > latest.position() => Condition::BeyondEnd,
            _ => Condition::Readable,
        }
    }
}
