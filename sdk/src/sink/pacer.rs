//! When to commit, and how much. No I/O or clock.
//!
//! After a failure the records of the failed commit are *suspects*, and each commit takes half of
//! those that are left. That finds a rejected record, uses the last room on a disk, and fits a
//! transaction to a slow link. Past the suspects, commits grow again by a quarter each.

use std::time::Instant;

use super::Pace;

/// The most acks in one commit.
const MOST_BATCHES: usize = 10_000;
/// A busy source may gather its records for a moment. So the silence that counts as idle grows with
/// the last batch's records, up to this many times.
const MOST_IDLES: u64 = 3;

pub(super) struct Pacer {
    pace: Pace,
    /// What the sink has taken since the last commit began.
    held: Option<Gathered>,
    /// When the source counts as idle, if no more comes.
    idle_at: Option<Instant>,
    most_records: u64,
    suspects: u64,
}

struct Gathered {
    batches: usize,
    records: u64,
    bytes: usize,
    since: Instant,
    is_wanted: bool,
    is_sink_full: bool,
}

impl Pacer {
    pub fn new(pace: Pace, now: Instant) -> Self {
        Self {
            pace,
            held: None,
            idle_at: now.checked_add(pace.idle),
            most_records: u64::MAX,
            suspects: 0,
        }
    }

    /// How many more records the next commit may take.
    pub fn room(&self) -> u64 {
        let most = self.most_records.min(self.pace.records).max(1);
        match &self.held {
            None => most,
            Some(held) if held.is_sink_full || held.bytes >= self.pace.bytes => 0,
            Some(held) if held.batches >= MOST_BATCHES => 0,
            Some(held) => most.saturating_sub(held.records),
        }
    }

    pub fn took(&mut self, now: Instant, records: u64, bytes: usize, is_sink_full: bool) {
        let was_idle =
            self.pace.idle < self.pace.longest && self.idle_at.is_some_and(|at| at <= now);
        let idle = self.pace.idle.saturating_mul(records.clamp(1, MOST_IDLES) as u32);
        // A batch with no records does not make an idle source count as busy.
        if records > 0 || !was_idle {
            self.idle_at = now.checked_add(idle);
        }
        let held = self.held.get_or_insert(Gathered {
            batches: 0,
            records: 0,
            bytes: 0,
            since: now,
            is_wanted: was_idle,
            is_sink_full,
        });
        held.batches += 1;
        held.records += records;
        held.bytes += bytes;
        held.is_sink_full = is_sink_full;
    }

    /// Makes the commit due at once, as something waits for the acks of the held batches.
    pub fn hurry(&mut self) {
        self.held.iter_mut().for_each(|held| held.is_wanted = true);
    }

    /// When to commit. `None` if nothing is held, or if the time is too far off for the clock.
    pub fn due(&self) -> Option<Instant> {
        let held = self.held.as_ref()?;
        if held.is_wanted || self.room() == 0 {
            return Some(held.since);
        }
        let times = [self.idle_at, held.since.checked_add(self.pace.longest)];
        times.into_iter().flatten().min()
    }

    /// Forgets the held batches, which have gone into a commit or been given back.
    pub fn let_go(&mut self) {
        self.held = None;
    }

    pub fn committed(&mut self, records: u64) {
        self.suspects = self.suspects.saturating_sub(records);
        self.most_records = match self.suspects {
            0 => self.most_records.saturating_add(self.most_records / 4 + 1),
            left => self.most_records.min(left.div_ceil(2)),
        };
    }

    pub fn suspect(&mut self, records: u64) {
        if records > 0 {
            (self.suspects, self.most_records) = (records, records.div_ceil(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_bad_record_among_a_million_is_alone_in_a_commit_within_about_twenty_tries() {
        for bad in [0, 1, 499_999, 500_000, 765_432, 999_999] {
            let (mut pacer, mut next) = (Pacer::new(Pace::default(), Instant::now()), 0);
            pacer.suspect(1_000_000);
            let tries = (1..).find(|_| {
                let records = pacer.room();
                let has_bad = (next..next + records).contains(&bad);
                if has_bad {
                    pacer.suspect(records);
                } else {
                    pacer.committed(records);
                    next += records;
                }
                has_bad && records == 1
            });
            assert!(next == bad && tries <= Some(22), "{bad}: at {next} after {tries:?}");
        }
    }

    #[test]
    fn commits_grow_back_once_the_suspects_are_through() {
        let mut pacer = Pacer::new(Pace::default(), Instant::now());
        pacer.suspect(1);
        (0..60).for_each(|_| pacer.committed(pacer.room()));
        assert!(pacer.room() > 100_000);
    }

    #[test]
    fn the_first_batch_after_a_quiet_spell_is_due_at_once_and_those_of_a_busy_source_are_not() {
        let start = Instant::now();
        let (mut pacer, at) =
            (Pacer::new(Pace::default(), start), |ms| start + Duration::from_millis(ms));
        for (ms, records, due) in [(60, 1, 60), (120, 10, 120), (220, 10, 370), (400, 1, 400)] {
            pacer.took(at(ms), records, 1, false);
            assert_eq!(pacer.due(), Some(at(due)));
            pacer.let_go();
        }
    }

    #[test]
    fn a_batch_with_no_records_leaves_an_idle_source_idle() {
        let start = Instant::now();
        let (mut pacer, later) =
            (Pacer::new(Pace::default(), start), start + Duration::from_secs(1));
        pacer.took(later, 0, 0, false);
        pacer.let_go();
        pacer.took(later, 1, 1, false);
        assert_eq!(pacer.due(), Some(later));
    }

    #[test]
    fn a_commit_takes_a_bounded_number_of_batches_however_small() {
        let now = Instant::now();
        let mut pacer = Pacer::new(Pace::default(), now);
        (1..MOST_BATCHES).for_each(|_| pacer.took(now, 0, 0, false));
        assert!(pacer.room() > 0);
        pacer.took(now, 0, 0, false);
        assert_eq!(pacer.room(), 0);
    }

    #[test]
    fn a_commit_is_due_when_idle_or_old_or_full_or_wanted() {
        let start = Instant::now();
        let mut pacer = Pacer::new(Pace::default(), start);
        let at = |ms| start + Duration::from_millis(ms);
        assert_eq!(pacer.due(), None);
        pacer.took(at(0), 1, 1, false);
        assert_eq!(pacer.due(), Some(at(50)));
        pacer.took(at(240), 1, 1, false);
        assert_eq!(pacer.due(), Some(at(250)));
        pacer.hurry();
        assert_eq!(pacer.due(), Some(at(0)));
        for (bytes, is_sink_full) in [(8 << 20, false), (1, true)] {
            pacer.let_go();
            pacer.took(at(300), 1, bytes, is_sink_full);
            assert_eq!((pacer.due(), pacer.room()), (Some(at(300)), 0));
        }
    }
}
