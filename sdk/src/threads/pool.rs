//! Threads for work that may block. A task occupies a thread only while it is polled, so waiting
//! tasks cost no thread.
//!
//! A burst of short tasks is worked off by a few threads. More are started only when the queue stops
//! moving, and they leave when they have nothing to do.
//!
//! A task goes back to the thread that last ran it, if that thread is idle. Allocators keep freed
//! memory for each thread, so a reader that moved between threads would leave a queue's worth of
//! memory with each.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use async_task::Runnable;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Threads;

/// This many threads start as soon as they are needed, and never exit: one each for a source, a
/// sink, the sink's sync and a commit.
const KEPT_THREADS: usize = 4;
/// The pool gets another thread if no task has left the queue for this long, or if one has waited
/// for `LONGEST_WAIT`.
const STUCK_AFTER: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// How long after the pool last grew its spare threads may exit.
const SETTLES_IN: Duration = Duration::from_secs(2);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    queue: VecDeque::new(),
    threads: 0,
    idle: Vec::new(),
    taken: 0,
    grew_at: None,
    is_watched: false,
});

/// One poll of a task.
pub(super) struct Turn {
    pub runnable: Runnable,
    /// Identifies the task. Its strong count falls to zero when the task ends.
    pub task: Weak<()>,
}

/// Where an idle thread waits for a turn.
#[derive(Default)]
struct Seat {
    turn: Mutex<Option<Turn>>,
    has_turn: Condvar,
}

struct Pool {
    queue: VecDeque<(Turn, Instant)>,
    threads: usize,
    /// The idle threads, each with the task that it ran last.
    idle: Vec<(Arc<Seat>, Weak<()>)>,
    taken: u64,
    grew_at: Option<Instant>,
    is_watched: bool,
}

impl Pool {
    fn grow(&mut self) -> io::Result<()> {
        std::thread::Builder::new().name("leftoff-work".into()).spawn(work)?;
        (self.threads, self.grew_at) = (self.threads + 1, Some(Instant::now()));
        Ok(())
    }
}

/// Starts the first thread, so that a later failure to start another only delays tasks.
pub(super) fn start() -> io::Result<()> {
    let mut pool = POOL.lock();
    if pool.threads == 0 { pool.grow() } else { Ok(()) }
}

/// Gives a turn to an idle thread, or queues it. `is_leaving` says that the calling thread has just
/// polled the task, and will look at the queue next.
pub(super) fn schedule(turn: Turn, is_leaving: bool, threads: &Threads) {
    let mut pool = POOL.lock();
    let lasts = || pool.idle.iter().map(|(_, last)| last);
    let own = lasts().position(|last| last.ptr_eq(&turn.task));
    let best = own.or_else(|| lasts().position(|last| last.strong_count() == 0));
    if is_leaving || (best.is_none() && pool.threads < KEPT_THREADS && pool.grow().is_ok()) {
        return pool.queue.push_back((turn, Instant::now()));
    }
    if !pool.idle.is_empty() {
        let (seat, _) = pool.idle.remove(best.unwrap_or(0));
        *seat.turn.lock() = Some(turn);
        drop(pool);
        seat.has_turn.notify_one();
        return;
    }
    pool.queue.push_back((turn, Instant::now()));
    if !std::mem::replace(&mut pool.is_watched, true) {
        drop(pool);
        threads.control.spawn(watch());
    }
}

async fn watch() {
    loop {
        let taken = POOL.lock().taken;
        tokio::time::sleep(STUCK_AFTER).await;
        let mut pool = POOL.lock();
        let Some((_, since)) = pool.queue.front() else {
            pool.is_watched = false;
            return;
        };
        if pool.idle.is_empty() && (pool.taken == taken || since.elapsed() >= LONGEST_WAIT) {
            // If no thread can be started, the next round of this loop tries again.
            let _ = pool.grow();
        }
    }
}

fn work() {
    let (seat, mut last) = (Arc::<Seat>::default(), Weak::new());
    let mut pool = POOL.lock();
    loop {
        let handed = seat.turn.lock().take();
        let queued = || pool.queue.pop_front().map(|(turn, _)| turn).inspect(|_| pool.taken += 1);
        if let Some(Turn { runnable, task }) = handed.or_else(queued) {
            last = task;
            MutexGuard::unlocked(&mut pool, || runnable.run());
            continue;
        }
        let is_extra = pool.threads > KEPT_THREADS;
        let has_settled = pool.grew_at.is_some_and(|at| at.elapsed() >= SETTLES_IN);
        if is_extra && pool.idle.len() >= 2 && has_settled {
            pool.threads -= 1;
            return;
        }
        pool.idle.push((seat.clone(), last.clone()));
        if is_extra {
            seat.has_turn.wait_for(&mut pool, SETTLES_IN);
        } else {
            seat.has_turn.wait(&mut pool);
        }
        pool.idle.retain(|(other, _)| !Arc::ptr_eq(other, &seat));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use crate::threads::unblock;

    #[test]
    fn tasks_that_block_until_all_of_them_run_each_get_a_thread() {
        let all = Arc::new(Barrier::new(40));
        let wait = |all: Arc<Barrier>| unblock("a test", async move { Ok(all.wait().is_leader()) });
        let tasks = Vec::from_iter((0..40).map(|_| wait(all.clone())));
        let ended = pollster::block_on(futures_util::future::try_join_all(tasks)).unwrap();
        assert_eq!(ended.iter().filter(|is_leader| **is_leader).count(), 1);
    }
}
