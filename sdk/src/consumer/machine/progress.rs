//! Which of a split's records have been acked, when acks come in any order.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{AckedRange, Checkpoint};

/// What some acked tickets stand for.
#[derive(Clone, Debug)]
pub(super) enum Acked {
    NoRecords,
    Range(AckedRange),
    /// Records with no hash, which a restart could not recognise as acked.
    Unhashed,
    /// A gap. It never merges with its neighbours, since a restart finds the gap again between
    /// their records.
    Gap,
}

impl Acked {
    fn followed_by(&self, later: &Self) -> Option<Self> {
        Some(match (self, later) {
            (Self::Gap, _) | (_, Self::Gap) => return None,
            (Self::NoRecords, other) | (other, Self::NoRecords) => other.clone(),
            (Self::Range(a), Self::Range(b)) => {
                let (records, hash) = (a.records() + b.records(), a.hash().wrapping_add(b.hash()));
                Self::Range(AckedRange::new(a.first().clone(), b.next().clone(), records, hash))
            }
            _ => Self::Unhashed,
        })
    }
}

/// Acked tickets in a row.
#[derive(Clone, Debug)]
struct Run {
    end: u64,
    next: Checkpoint,
    acked: Acked,
}

/// Records are numbered by tickets in the order they were sent, so holes in offsets don't matter.
/// Memory grows with the number of holes between acks, and not with the acks.
#[derive(Clone, Debug, Default)]
pub(super) struct Progress {
    issued: u64,
    /// Every ticket below this is acked.
    frontier: u64,
    at_frontier: Option<Checkpoint>,
    /// The runs past the frontier, by first ticket.
    ahead: BTreeMap<u64, Run>,
}

impl Progress {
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
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.at_frontier.as_ref()
    }

    /// The acked tickets past the frontier, in order.
    pub fn ahead(&self) -> impl Iterator<Item = (Range<u64>, &Acked)> {
        self.ahead.iter().map(|(start, run)| (*start..run.end, &run.acked))
    }

    /// Acks tickets that were issued and not acked before. `next` is the checkpoint after them.
    pub fn ack(&mut self, tickets: Range<u64>, next: Checkpoint, acked: Acked) {
        if tickets.is_empty() {
            return;
        }
        let mut run = Run { end: tickets.end, next, acked };
        if tickets.start == self.frontier {
            while let Some(later) = self.ahead.remove(&run.end) {
                run = later;
            }
            (self.frontier, self.at_frontier) = (run.end, Some(run.next));
            return;
        }
        let joined = self.ahead.get(&run.end).and_then(|later| run.acked.followed_by(&later.acked));
        if let Some((acked, later)) = joined.and_then(|a| Some((a, self.ahead.remove(&run.end)?))) {
            run = Run { acked, ..later };
        }
        let earlier = self.ahead.range_mut(..tickets.start).next_back().map(|(_, run)| run);
        let earlier = earlier.filter(|earlier| earlier.end == tickets.start);
        match earlier.and_then(|earlier| Some((earlier.acked.followed_by(&run.acked)?, earlier))) {
            Some((acked, earlier)) => *earlier = Run { acked, ..run },
            None => drop(self.ahead.insert(tickets.start, run)),
        }
    }

    /// Takes back the tickets from this one on, which is not acked. Returns the ranges among them.
    pub fn take_back(
        &mut self,
        ticket: u64,
    ) -> impl DoubleEndedIterator<Item = AckedRange> + use<> {
        self.issued = ticket;
        self.ahead.split_off(&ticket).into_values().filter_map(|run| match run.acked {
            Acked::Range(range) => Some(range),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Position::Offset;

    #[test]
    fn checkpoint_is_the_acked_prefix_and_each_hole_leaves_one_range() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut progress = Progress::default();
            let batches = Vec::from_iter((0..30).map(|_| progress.issue(rng.u64(1..5))));
            let mut order = Vec::from_iter(0..batches.len());
            rng.shuffle(&mut order);
            let mut acked = vec![false; batches.len()];
            for index in order {
                let Range { start, end } = batches[index];
                let range = AckedRange::new(Offset(start), Offset(end), end - start, end - start);
                progress.ack(start..end, Offset(index as u64).into(), Acked::Range(range));
                acked[index] = true;
                let prefix = acked.iter().take_while(|acked| **acked).count() as u64;
                let last = progress.checkpoint().and_then(|at| at.position().offset());
                assert_eq!(last, prefix.checked_sub(1), "seed {seed}");
                let holes = acked.windows(2).filter(|pair| *pair == [false, true]).count();
                assert_eq!(progress.ahead.len(), holes, "seed {seed}");
                for (Range { start, end }, acked) in progress.ahead() {
                    let whole =
                        AckedRange::new(Offset(start), Offset(end), end - start, end - start);
                    assert!(matches!(acked, Acked::Range(range) if *range == whole), "seed {seed}");
                }
            }
            assert_eq!(progress.frontier(), progress.issued());
        }
    }
}
