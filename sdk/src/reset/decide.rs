//! Which splits a request moves, and how lineage bears on that. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::aim::{Aim, Subject};
use super::survey::{Listed, is_unfinished};
use super::{Condition, Decision, Remark, Request, Select, Survey, To};
use crate::dump::Place;
use crate::source::Known;
use crate::{Checkpoint, Error, ErrorKind, Inherit, Remedy, Reset, Result, SplitId, Status};

impl Request {
    /// Works out each split's position. On a running store, read `stored` again after the survey.
    ///
    /// # Errors
    /// [`ErrorKind::Unsupported`] if the source can't seek; [`ErrorKind::NotFound`], with the
    /// nearest name, for a split that neither side has; [`ErrorKind::Replaced`] for a shift in a
    /// replaced split; [`ErrorKind::InvalidInput`] for a target that does not apply or needs
    /// [`allow_skip`](Self::allow_skip); and the survey's failure if only the source can tell.
    pub fn decide(&self, stored: &Known, survey: &Survey) -> Result<Decision> {
        if !survey.seekable {
            let message = "the source can't seek: its server decides what comes next";
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("move the subscription with the server's own tools"));
        }
        if let Some(failure) = survey.failure().filter(|_| self.needs_source()) {
            return Err(failure.clone());
        }
        let mut view = View { request: self, stored, survey, recorded: BTreeSet::new() };
        let mut reset = view.record_children(Reset::new(&self.reason));
        let mut aims = BTreeMap::new();
        for id in view.candidates()? {
            aims.extend(view.aim(view.subject(id))?.map(|aim| (id, aim)));
        }
        let heirs = view.heirs(&aims);
        let mut remarks = BTreeMap::new();
        for (id, aim) in aims.into_iter().filter(|(id, _)| !heirs.contains(id)) {
            let said = match aim {
                Aim::Move(to, said) => {
                    reset = reset.set(id, to);
                    said
                }
                Aim::Leave(why) => vec![why],
            };
            remarks.extend((!said.is_empty()).then(|| (id.clone(), said)));
        }
        for id in heirs {
            if view.subject(id).stored.is_some_and(|split| split.checkpoint().is_some()) {
                reset = reset.inherit(id);
            }
            remarks.insert(id.clone(), vec![Remark::Inherits]);
        }
        let decision = Decision { reset, remarks };
        self.check_skips(&decision).map(|()| decision)
    }

    fn needs_source(&self) -> bool {
        let is_an_end = |place: &Place| !matches!(place, Place::Next(_));
        match (&self.select, &self.to) {
            (Select::Expired, _) => true,
            (_, To::Position(_) | To::ShiftBy(_)) => false,
            (Select::All, To::Each(places)) => places.values().any(is_an_end),
            (Select::Splits(splits), To::Each(places)) => {
                splits.iter().filter_map(|id| places.get(id)).any(is_an_end)
            }
            (_, To::Earliest | To::Latest | To::Time(_) | To::Group(_)) => true,
        }
    }

    fn check_skips(&self, decision: &Decision) -> Result<()> {
        let mut skips = decision.remarked().filter_map(|(id, remarks)| {
            Some((id, remarks.iter().find(|remark| remark.needs_allow_skip())?))
        });
        let Some((id, remark)) = skips.next().filter(|_| !self.allow_skip) else { return Ok(()) };
        let others = match skips.count() {
            0 => String::new(),
            count => format!(" (and so for {count} more)"),
        };
        Err(Error::invalid(format!("at that time, {id:?} {remark}{others}"))
            .with_split(id)
            .with_hint("give an earlier time, or the option `allow_skip` to pass over them"))
    }
}

struct View<'a> {
    request: &'a Request,
    stored: &'a Known,
    survey: &'a Survey,
    /// The children that this reset adds to the store.
    recorded: BTreeSet<&'a SplitId>,
}

impl<'a> View<'a> {
    /// Records, parents first, the children that no consumer has seen yet. Left out of a move to
    /// the end or to a time, they would be read from their beginning.
    fn record_children(&mut self, mut reset: Reset) -> Reset {
        let (stored, listed) = (self.stored, &self.survey.listed);
        let is_moved = |child: &Listed| match (&self.request.select, &self.request.to) {
            (Select::All, To::Latest) => child.latest.is_some(),
            (Select::All, To::Time(_)) => {
                child.inherit == Inherit::Fresh && child.located.is_some()
            }
            _ => false,
        };
        let (mut work, mut children) = (Vec::new(), HashMap::<&SplitId, Vec<_>>::new());
        for (id, child) in listed {
            if stored.get(id).is_none() && !child.parents.is_empty() && is_moved(child) {
                work.push((id, child));
                for parent in &child.parents {
                    children.entry(parent).or_default().push((id, child));
                }
            }
        }
        while let Some((id, child)) = work.pop() {
            let is_there = |id: &SplitId| stored.get(id).is_some() || self.recorded.contains(id);
            if child.parents.iter().all(is_there) && self.recorded.insert(id) {
                reset = reset.child(&child.parents, id, child.inherit);
                work.extend(children.remove(id).unwrap_or_default());
            }
        }
        reset
    }

    fn subject(&self, id: &'a SplitId) -> Subject<'a> {
        Subject { id, stored: self.stored.get(id), listed: self.survey.listed.get(id) }
    }

    fn names(&self) -> impl Iterator<Item = &'a SplitId> + use<'a> {
        self.stored.iter().map(|split| split.id()).chain(self.survey.listed.keys())
    }

    fn exists(&self, id: &SplitId) -> bool {
        self.stored.get(id).is_some() || self.survey.listed.contains_key(id)
    }

    fn candidates(&self) -> Result<BTreeSet<&'a SplitId>> {
        let named = match (&self.request.select, &self.request.to) {
            (Select::Splits(splits), _) => BTreeSet::from_iter(splits),
            (Select::All, To::Each(places)) => places.keys().collect(),
            _ => return Ok(self.names().collect()),
        };
        let Some(unknown) = named.iter().find(|id| !self.exists(id)) else { return Ok(named) };
        let message = match self.survey.failure() {
            Some(_) => format!("the store has no split {unknown:?}, and the source can't be asked"),
            None => format!("neither the store nor the source has a split {unknown:?}"),
        };
        Err(Error::not_found(message, unknown, self.names().map(SplitId::to_string))
            .with_split(*unknown))
    }

    /// `None` for a split that the selection does not cover.
    fn aim(&self, subject: Subject<'a>) -> Result<Option<Aim>> {
        let to = &self.request.to;
        let aim = || match subject {
            // Added without its parents, a child would be read at the same time as them, out of
            // order.
            Subject { stored: None, listed: Some(listed), .. }
                if !self.recorded.contains(subject.id)
                    && listed.parents.iter().any(|parent| self.exists(parent)) =>
            {
                Ok(Aim::Leave(Remark::UnrecordedChild))
            }
            _ => subject.aim(to),
        };
        // Remark on a finished or deleted split only if a file of offsets named it.
        let ended = || matches!(to, To::Each(_)).then_some(Aim::Leave(Remark::Ended));
        match (&self.request.select, subject.stored.map(|split| split.status())) {
            (Select::Splits(_), _) => match aim()? {
                Aim::Leave(why) => Err(refusal(subject.id, why)),
                aim => Ok(Some(aim)),
            },
            (Select::Expired, _) => {
                let unfinished = subject.stored.filter(|split| is_unfinished(split));
                Ok(match unfinished.and_then(|split| self.survey.condition(split)) {
                    Some(Condition::Expired) => Some(aim()?),
                    Some(Condition::Replaced) => Some(Aim::Leave(Remark::Replaced)),
                    Some(Condition::Unlisted) => Some(Aim::Leave(Remark::NotInSource)),
                    _ => None,
                })
            }
            (Select::All, Some(Status::Deleted)) => Ok(ended()),
            (Select::All, Some(Status::Finished)) if !subject.is_replaced() => {
                let is_gone = subject.listed.is_none() && self.survey.failure().is_none();
                let is_at_end = match to {
                    To::Each(places) => !matches!(places.get(subject.id), Some(Place::Next(_))),
                    _ => matches!(to, To::Latest | To::ShiftBy(_)),
                };
                if is_gone || is_at_end {
                    return Ok(ended());
                }
                let is_past =
                    |to: &Checkpoint| subject.checkpoint().is_some_and(|end| reaches(to, end));
                Ok(Some(aim()?)
                    .filter(|aim| matches!(aim, Aim::Move(to, _) if !is_past(to)))
                    .or_else(ended))
            }
            (Select::All, _) => aim().map(Some),
        }
    }

    /// The children that must inherit their position again: they continue a parent's log, and the
    /// target lies before that parent's end. With a position of their own they would repeat the
    /// parent's records.
    fn heirs(&self, aims: &BTreeMap<&'a SplitId, Aim>) -> BTreeSet<&'a SplitId> {
        let (select, to) = (&self.request.select, &self.request.to);
        if *select != Select::All || !matches!(to, To::Earliest | To::Position(_) | To::Time(_)) {
            return BTreeSet::new();
        }
        let mut children = HashMap::<&SplitId, Vec<&SplitId>>::new();
        for child in self.stored.iter().filter(|split| split.inherit() == Inherit::Continue) {
            let has_parents = child.parents().iter().all(|id| self.stored.get(id).is_some());
            if has_parents && child.status() != Status::Deleted {
                child
                    .parents()
                    .iter()
                    .for_each(|id| children.entry(id).or_default().push(child.id()));
            }
        }
        let has_records_ahead = |id: &'a SplitId, aim: &Aim| {
            let (Aim::Move(at, _), subject) = (aim, self.subject(id)) else { return false };
            let end = match subject.stored.map(|split| split.status()) {
                Some(Status::Finished) => subject.checkpoint(),
                _ => subject.listed.and_then(|listed| listed.latest.as_ref()),
            };
            *to == To::Earliest || end.is_none_or(|end| !reaches(at, end))
        };
        let rewound = aims.iter().filter(|(id, aim)| has_records_ahead(id, aim));
        let (mut work, mut heirs) = (Vec::from_iter(rewound.map(|(id, _)| *id)), BTreeSet::new());
        while let Some(parent) = work.pop() {
            let found = children.remove(parent).unwrap_or_default();
            work.extend(found.into_iter().filter(|child| heirs.insert(*child)));
        }
        heirs
    }
}

/// Whether `at` is known to be at `end` or after it.
fn reaches(at: &Checkpoint, end: &Checkpoint) -> bool {
    (at.phase(), at.position()) >= (end.phase(), end.position())
}

fn refusal(id: &SplitId, why: Remark) -> Error {
    let kind =
        if why == Remark::NotInSource { ErrorKind::NotFound } else { ErrorKind::InvalidInput };
    let error = Error::new(kind, format!("{id:?} can't be reset: {why}")).with_split(id);
    match why {
        Remark::NotInSource => error.with_remedy(Remedy::delete(id)),
        Remark::UnrecordedChild => {
            error.with_hint("run the consumer first, or record the split of its parent by hand")
        }
        _ => error.with_hint("leave it out, or give another target"),
    }
}
