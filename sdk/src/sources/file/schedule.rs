//! When to look, and at what. No I/O or clock.
//!
//! | why | at | when |
//! |---|---|---|
//! | a file is written after a quiet spell | its log | at once |
//! | it is written again soon after | its log | a poll interval after the last such look |
//! | a name changes, or events were lost | everything | a moment later, and once a poll interval at most |
//! | a wait ends, or something gives no events | everything | then, and once a poll interval at most |
//! | nothing, as an event may never come | everything | rarely |

use std::time::Duration;

use super::disk::{Disk, FileId};
use super::tracker::Tracker;
use super::{Now, Set};

/// The pause after a look is at least this many times as long as the look took.
const IDLE_PER_LOOK: u32 = 10;
/// The pause after a look that left something undecided. A rotation also gets this long to finish.
const BETWEEN_TRIES: Duration = Duration::from_millis(20);
/// A look that no event asks for comes after this long, or after `IDLE_PER_SLOW_LOOK` times the
/// last look's duration if that is longer.
const SLOW_INTERVAL: Duration = Duration::from_secs(15);
const IDLE_PER_SLOW_LOOK: u32 = 1000;

/// What events have said since the last look. They may be late, repeated or missing.
#[derive(Default)]
pub(super) struct Hints {
    written: Set<FileId>,
    /// When the first write came, and when the first other change did.
    written_at: Option<Duration>,
    other_at: Option<Duration>,
}

impl Hints {
    /// Notes a write to a file, or with `None` any other change. Says whether it is the first of its kind.
    pub fn add(&mut self, written: Option<FileId>, now: Duration) -> bool {
        self.written.extend(written);
        let first = if written.is_some() { &mut self.written_at } else { &mut self.other_at };
        let is_first = first.is_none();
        first.get_or_insert(now);
        is_first
    }
}

/// A look that is due.
pub(super) enum Look {
    Everything { has_writes: bool },
    Written(Set<FileId>),
}

#[derive(Clone, Copy, Default)]
struct Past {
    ended: Duration,
    took: Duration,
}

impl Past {
    fn plus(self, pause: Duration) -> Duration {
        self.ended.saturating_add(pause.max(self.took * IDLE_PER_LOOK))
    }
}

pub(super) struct Schedule {
    poll_interval: Duration,
    pub slow_interval: Duration,
    /// Every file and folder gives events.
    pub is_watched: bool,
    /// As [`Tracker::next_wait`] last said.
    pub wait_ends: Option<Duration>,
    whole: Past,
    for_writes: Option<Past>,
}

impl Schedule {
    pub fn new(poll_interval: Duration, now: Duration) -> Self {
        Self {
            poll_interval,
            slow_interval: SLOW_INTERVAL,
            is_watched: false,
            wait_ends: None,
            whole: Past { ended: now, took: Duration::ZERO },
            for_writes: None,
        }
    }

    fn whole_at(&self, hints: &Hints, is_undecided: bool) -> Duration {
        let Past { ended, took } = self.whole;
        if is_undecided {
            return ended + self.poll_interval.min(BETWEEN_TRIES).max(took);
        }
        let slow = ended.saturating_add(self.slow_interval.max(took * IDLE_PER_SLOW_LOOK));
        let wanted = [hints.other_at.map(|at| at + BETWEEN_TRIES), self.wait_ends];
        let wanted = wanted.into_iter().flatten().fold(slow, Duration::min);
        self.whole.plus(self.poll_interval).max(if self.is_watched { wanted } else { ended })
    }

    fn written_at(&self, hints: &Hints) -> Option<Duration> {
        let at = hints.written_at?;
        let busy = self.for_writes.filter(|last| at < last.plus(self.poll_interval / 2));
        let after = [
            busy.map(|last| last.plus(self.poll_interval)),
            hints.other_at.map(|at| at + BETWEEN_TRIES),
        ];
        Some(after.into_iter().flatten().fold(at, Duration::max))
    }

    /// When the next look is due.
    pub fn due(&self, hints: &Hints, is_undecided: bool) -> Duration {
        let written = self.written_at(hints).filter(|_| !is_undecided);
        written.into_iter().fold(self.whole_at(hints, is_undecided), Duration::min)
    }

    /// The look that is due, with the hints that it answers.
    pub fn take(&self, hints: &mut Hints, is_undecided: bool, now: Duration) -> Option<Look> {
        if self.whole_at(hints, is_undecided) <= now {
            return Some(Look::Everything {
                has_writes: std::mem::take(hints).written_at.is_some(),
            });
        }
        (self.due(hints, is_undecided) <= now).then(|| {
            hints.written_at = None;
            Look::Written(std::mem::take(&mut hints.written))
        })
    }

    /// Makes a look, and says whether it ended up looking at everything.
    pub fn make<D: Disk>(
        &mut self,
        look: Look,
        tracker: &mut Tracker<D>,
        now: impl Fn() -> Now,
    ) -> bool {
        let began = now();
        let (is_whole, has_writes) = match look {
            Look::Everything { has_writes } => {
                tracker.look(began);
                (true, has_writes)
            }
            Look::Written(files) => (!tracker.look_at(&files, began), true),
        };
        let ended = now().steady;
        let past = Past { ended, took: ended.saturating_sub(began.steady) };
        if is_whole {
            self.whole = past;
        }
        if has_writes {
            self.for_writes = Some(past);
        }
        self.wait_ends = tracker.next_wait();
        is_whole
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: Option<FileId> =
        Some((1, crate::sources::file::disk::Inode { number: 1, born_ns: 0 }));

    #[test]
    fn a_write_after_a_quiet_spell_is_looked_at_at_once_and_a_busy_file_once_an_interval() {
        let ms = Duration::from_millis;
        let mut schedule = Schedule { is_watched: true, ..Schedule::new(ms(100), ms(0)) };
        schedule.for_writes = Some(Past { ended: ms(1000), took: ms(1) });
        for (written, at, due) in [(FILE, 1060, 1060), (FILE, 1010, 1100), (None, 1010, 1030)] {
            let mut hints = Hints::default();
            assert_eq!(schedule.due(&hints, false), SLOW_INTERVAL);
            assert!(hints.add(written, ms(at)) && !hints.add(written, ms(at + 1)));
            assert_eq!(schedule.due(&hints, false), ms(due));
        }
        schedule.is_watched = false;
        assert_eq!(schedule.due(&Hints::default(), false), ms(100));
    }
}
