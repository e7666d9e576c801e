//! Which prefix of a split's records has been acked, when acks come in any order.

use std::collections::BTreeMap;
use std::ops::Range;

/// Records are numbered by tickets in the order they were sent, so holes in offsets don't matter.
/// Memory grows with the number of holes between acks, and not with the acks.
#[derive(Clone, Debug)]
pub(crate) struct Progress<C> {
    issued: u64,
    /// Every ticket below this is acked.
    frontier: u64,
    at_frontier: Option<C>,
    /// Acked runs past the frontier, by first ticket: their end and the checkpoint there.
    ahead: BTreeMap<u64, (u64, C)>,
}

impl<C> Progress<C> {
    pub fn new() -> Self {
        Self { issued: 0, frontier: 0, at_frontier: None, ahead: BTreeMap::new() }
    }

    pub fn issue(&mut self, count: u64) -> Range<u64> {
        self.issued += count;
        self.issued - count..self.issued
    }

    pub fn issued(&self) -> u64 {
        self.issued
    }

    pub fn frontier(&self) -> u64 {
        self.frontier
    }

    /// The checkpoint after the acked prefix, unless that is empty.
    pub fn checkpoint(&self) -> Option<&C> {
        self.at_frontier.as_ref()
    }

    /// Acks tickets that were issued and not acked before. `next` is the checkpoint after them.
    pub fn ack(&mut self, tickets: Range<u64>, next: C) {
        if tickets.is_empty() {
            return;
        }
        let run = self.ahead.remove(&tickets.end).unwrap_or((tickets.end, next));
        if tickets.start == self.frontier {
            (self.frontier, self.at_frontier) = (run.0, Some(run.1));
            return;
        }
        match self.ahead.range_mut(..tickets.start).next_back() {
            Some((_, before)) if before.0 == tickets.start => *before = run,
            _ => drop(self.ahead.insert(tickets.start, run)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checkpoint_is_the_acked_prefix_for_acks_in_any_order() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut progress = Progress::new();
            let batches = Vec::from_iter((0..30).map(|_| progress.issue(rng.u64(1..5))));
            let mut order = Vec::from_iter(0..batches.len());
            rng.shuffle(&mut order);
            let mut acked = vec![false; batches.len()];
            for index in order {
                progress.ack(batches[index].clone(), index);
                acked[index] = true;
                let prefix = acked.iter().take_while(|acked| **acked).count();
                assert_eq!(progress.checkpoint().copied(), prefix.checked_sub(1), "seed {seed}");
                let holes = acked.windows(2).filter(|pair| *pair == [false, true]).count();
                assert_eq!(progress.ahead.len(), holes, "seed {seed}");
            }
            assert_eq!(progress.frontier(), progress.issued());
        }
    }
}
