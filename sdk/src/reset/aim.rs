//! One split's new position. No I/O.

use std::cmp::Ordering;

use super::survey::{Listed, is_unfinished};
use super::{Remark, To};
use crate::dump::Place;
use crate::{
    Checkpoint, Error, ErrorKind, Position, Remedy, ResetTo, Result, Split, SplitId, Timestamp,
};

/// One split, as the store and the source have it.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub id: &'a SplitId,
    pub stored: Option<&'a Split>,
    pub listed: Option<&'a Listed>,
}

pub(super) enum Aim {
    Move(Checkpoint, Vec<Remark>),
    Leave(Remark),
}

impl From<(Checkpoint, Option<Remark>)> for Aim {
    fn from((to, remark): (Checkpoint, Option<Remark>)) -> Self {
        Self::Move(to, Vec::from_iter(remark))
    }
}

impl Subject<'_> {
    pub fn aim(self, to: &To) -> Result<Aim> {
        let aim = match to {
            To::Earliest => self.located(|listed| &listed.earliest),
            To::Latest => self.located(|listed| &listed.latest),
            To::Position(position) => self.at(position)?,
            To::ShiftBy(by) => self.shifted(*by)?,
            To::Time(time) => self.at_time(*time),
            To::Group(_) => match self.located(|listed| &listed.located) {
                Aim::Move(to, _) => self.clamped(to).into(),
                left => left,
            },
            To::Each(places) => match places.get(self.id) {
                Some(Place::Next(Position::Beginning)) if self.listed.is_some() => {
                    self.located(|listed| &listed.earliest)
                }
                Some(Place::Next(position)) => self.at(position)?,
                Some(Place::Latest | Place::Finished) => self.located(|listed| &listed.latest),
                _ => Aim::Leave(Remark::NoSuchPlace),
            },
        };
        Ok(match aim {
            Aim::Move(to, mut remarks) if self.is_replaced() => {
                remarks.push(Remark::AcceptsReplaced);
                Aim::Move(to, remarks)
            }
            aim => aim,
        })
    }

    pub fn is_replaced(self) -> bool {
        self.listed.zip(self.stored).is_some_and(|(listed, stored)| listed.replaces(stored))
    }

    /// The stored checkpoint, unless the split's log has been replaced.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.stored?.checkpoint().filter(|_| !self.is_replaced())
    }

    fn located(self, pick: impl Fn(&Listed) -> &Option<Checkpoint>) -> Aim {
        match self.listed.map(pick) {
            Some(Some(found)) => Aim::Move(found.clone(), Vec::new()),
            Some(None) => Aim::Leave(Remark::NoSuchPlace),
            None => Aim::Leave(Remark::NotInSource),
        }
    }

    fn at(self, position: &Position) -> Result<Aim> {
        // Take the phase from the split's end: a position is most likely meant for that phase.
        let now = self.listed.and_then(|listed| listed.latest.as_ref().or(listed.sample()));
        let to = match (self.checkpoint(), now) {
            (Some(stored), Some(now)) if stored.identity().is_empty() => {
                now.moved_to(position.clone()).with_phase(stored.phase())
            }
            (Some(like), _) | (None, Some(like)) => like.moved_to(position.clone()),
            (None, None) => position.clone().into(),
        };
        self.check_kind(&to)?;
        Ok(match position {
            Position::Beginning => Aim::Move(to, Vec::new()),
            _ => self.clamped(to).into(),
        })
    }

    /// Refuses a position of another kind than the split's, such as an offset among tokens. The
    /// source could not read from it, and no commit could follow it.
    fn check_kind(self, to: &Checkpoint) -> Result<()> {
        let kind = |position: &Position| match position {
            Position::Offset(_) => Some("offsets"),
            Position::At(_) | Position::After(_) => Some("sequence numbers"),
            Position::Token(_) => Some("tokens"),
            _ => None,
        };
        let bounds = self.listed.into_iter().flat_map(|listed| listed.bounds(to)).flatten();
        let mut examples = bounds.chain(self.checkpoint()).map(Checkpoint::position);
        // A source that gives its end as a time has no offsets.
        let end = self.listed.and_then(|listed| listed.latest.as_ref()).map(Checkpoint::position);
        let time =
            end.filter(|end| matches!(end, Position::Time(_)) && to.position().offset().is_some());
        let found = examples.find_map(|at| Some((at, kind(at)?)));
        let Some((example, held)) = found.or(time.map(|end| (end, "not offsets"))) else {
            return Ok(());
        };
        let fits = match to.position() {
            Position::Time(_) => example.offset().is_none(),
            position => kind(position).is_none_or(|kind| kind == held),
        };
        if fits {
            return Ok(());
        }
        let (id, to) = (self.id, to.position());
        Err(Error::invalid(format!("{id:?} can't go to {to}: its positions are {held}"))
            .with_split(id)
            .with_hint(format!("give a position like {example}, or another target")))
    }

    fn shifted(self, by: i64) -> Result<Aim> {
        if self.is_replaced() {
            let message = format!("{:?} was replaced, so its offset can't be shifted", self.id);
            return Err(Error::new(ErrorKind::Replaced, message)
                .with_split(self.id)
                .with_hint("accept the new log by a reset to a position in it")
                .with_remedy(Remedy::reset(self.id, ResetTo::Earliest))
                .with_remedy(Remedy::reset(self.id, ResetTo::Latest)));
        }
        let offset = self.stored.and_then(|stored| match self.listed {
            Some(listed) => listed.offset_of(stored),
            None => stored.position()?.offset(),
        });
        let Some((offset, stored)) = offset.zip(self.checkpoint()) else {
            return Ok(Aim::Leave(Remark::NoOffset));
        };
        let to = Position::Offset(offset.saturating_add_signed(by));
        let (to, remark) = self.clamped(stored.moved_to(to));
        let mut remarks = Vec::from_iter(remark);
        let below_zero = by < 0 && by.unsigned_abs() > offset;
        if below_zero && !remarks.contains(&Remark::ClampedToEarliest) {
            remarks.insert(0, Remark::ClampedToEarliest);
        }
        // Keep the stored identity even when clamped, so that the source still checks it for a
        // replaced log.
        Ok(Aim::Move(stored.moved_to(to.position().clone()), remarks))
    }

    fn clamped(self, to: Checkpoint) -> (Checkpoint, Option<Remark>) {
        let bounds = self.listed.map_or([None; 2], |listed| listed.bounds(&to));
        let against = |bound: &Checkpoint| to.position().partial_cmp(bound.position());
        match bounds.map(|bound| bound.and_then(|bound| Some((against(bound)?, bound)))) {
            [Some((Ordering::Less, earliest)), _] => {
                (earliest.clone(), Some(Remark::ClampedToEarliest))
            }
            [_, Some((Ordering::Greater, latest))] => (latest.clone(), Some(Remark::ClampedToEnd)),
            [Some(_), Some(_)] => (to, None),
            _ => (to, Some(Remark::NotChecked)),
        }
    }

    fn at_time(self, time: Timestamp) -> Aim {
        let Some(listed) = self.listed else { return Aim::Leave(Remark::NotInSource) };
        let Some(found) = &listed.located else { return Aim::Leave(Remark::NoSuchPlace) };
        let [earliest, latest] = listed.bounds(found);
        // Some sources give their end as the time at which they were asked.
        let is_reached = |end: &&Checkpoint| {
            found.position() >= end.position() || Position::Time(time) >= *end.position()
        };
        let (to, mut remarks) = match latest.filter(is_reached) {
            Some(end) => (end, vec![Remark::AfterNewest]),
            None => (found, Vec::new()),
        };
        // A move to the earliest record skips nothing: the records before it have expired.
        let is_first = earliest.is_some_and(|earliest| to.position() <= earliest.position());
        if !is_first && (self.is_replaced() || self.stored.is_none_or(is_unfinished)) {
            let from = self.checkpoint().map_or(&Position::Beginning, Checkpoint::position);
            let place = self.stored.and_then(|stored| listed.place_of(stored));
            let is_rewind = !self.is_replaced() && place.is_some_and(|at| to.position() <= at);
            remarks.extend(match to.position().partial_cmp(from) {
                None if is_rewind => None,
                Some(Ordering::Greater) => Some(Remark::SkipsUnread),
                Some(_) => None,
                None => Some(Remark::MaySkipUnread),
            });
        }
        Aim::Move(to.clone(), remarks)
    }
}
