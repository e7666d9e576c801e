//! The splits and files that the source can't read further in, while it reads the rest.

use std::collections::HashSet;

use super::Machine;
use crate::{Error, Event};

#[derive(Default)]
pub(super) struct Holds {
    /// In the source's order, with no message twice.
    errors: Vec<Error>,
    /// The call of the source's `read` that gave the list.
    run: Option<u64>,
}

impl Machine {
    pub(super) fn hold(&mut self, mut errors: Vec<Error>) {
        let mut seen = HashSet::new();
        errors.retain(|error| seen.insert(error.to_string()));
        let before = HashSet::<_>::from_iter(self.holds.errors.iter().map(Error::to_string));
        for error in errors.iter().filter(|error| !before.contains(&error.to_string())) {
            self.announce(Event::Held { error: error.clone() });
        }
        self.meters.held(errors.len());
        self.effects.wake_application |= self.awaits_holds();
        self.holds = Holds { errors, run: self.run() };
    }

    pub fn held(&self) -> &[Error] {
        &self.holds.errors
    }

    /// Whether the source reports what it can't read, and its current `read` has yet to do so.
    pub(super) fn awaits_holds(&self) -> bool {
        self.settings.capabilities.reports_holds
            && self.run().is_none_or(|run| self.holds.run != Some(run))
    }
}
