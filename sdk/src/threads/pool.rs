//! Threads for work that may block. A task has one only while it is polled, so those that wait cost
//! none.
//!
//! A burst of short tasks is worked off by a few threads. More are started only when the queue stops
//! moving, and they leave when they have nothing to do.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use async_task::Runnable;
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Threads;

/// So many are started as soon as they are wanted, and stay: a source, a sink, its sync and a commit.
const KEPT_THREADS: usize = 4;
/// A queue that has not moved for this long gets another thread, and so does a slow one.
const STUCK_AFTER: Duration = Duration::from_millis(2);
const LONGEST_WAIT: Duration = Duration::from_millis(50);
/// How long after the last start of a thread those that are spare may leave.
const SETTLES_IN: Duration = Duration::from_secs(2);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    queue: VecDeque::new(),
    threads: 0,
    idle: 0,
    taken: 0,
    grew_at: None,
    is_watched: false,
});
static HAS_WORK: Condvar = Condvar::new();

struct Pool {
    queue: VecDeque<(Runnable, Instant)>,
    threads: usize,
    idle: usize,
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

/// With one thread there, a task is at worst late if no other can be started.
pub(super) fn start() -> io::Result<()> {
    let mut pool = POOL.lock();
    if pool.threads == 0 { pool.grow() } else { Ok(()) }
}

pub(super) fn schedule(task: Runnable, threads: &Threads) {
    let mut pool = POOL.lock();
    pool.queue.push_back((task, Instant::now()));
    let has_taker =
        pool.queue.len() <= pool.idle || (pool.threads < KEPT_THREADS && pool.grow().is_ok());
    let needs_watch = !has_taker && !std::mem::replace(&mut pool.is_watched, true);
    drop(pool);
    HAS_WORK.notify_one();
    if needs_watch {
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
        if pool.idle == 0 && (pool.taken == taken || since.elapsed() >= LONGEST_WAIT) {
            // It is tried again at the next look.
            let _ = pool.grow();
        }
    }
}

fn work() {
    let mut pool = POOL.lock();
    loop {
        if let Some((task, _)) = pool.queue.pop_front() {
            pool.taken += 1;
            MutexGuard::unlocked(&mut pool, || task.run());
            continue;
        }
        let is_extra = pool.threads > KEPT_THREADS;
        if is_extra && pool.idle >= 2 && pool.grew_at.is_some_and(|at| at.elapsed() >= SETTLES_IN) {
            pool.threads -= 1;
            return;
        }
        pool.idle += 1;
        if is_extra {
            HAS_WORK.wait_for(&mut pool, SETTLES_IN);
        } else {
            HAS_WORK.wait(&mut pool);
        }
        pool.idle -= 1;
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
