//! The real machine and the real store under seeded schedules, on one thread and a made-up clock.
//!
//! A schedule interleaves the source, the application, the store's answers, an operator, failed
//! writes and crashes. The `oracle` knows every record, and is asked after every step. Then all
//! faults stop, and the consumer must finish by the effects that it asks for alone.

mod application;
mod logs;
mod monitor;
mod oracle;
mod reader;
mod world;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use self::world::World;
use crate::Store;

/// Schedules share a store, each with its own source, which is much quicker than a store each.
const SCHEDULES_A_STORE: u64 = 100;

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

#[test]
fn no_schedule_loses_repeats_reorders_or_strands_a_record() {
    let (first, count) = (setting("LEFTOFF_SIM_SEED", 0), setting("LEFTOFF_SIM_SCHEDULES", 1500));
    let most_failures = setting("LEFTOFF_SIM_FAILURES", 1);
    let [next, steps, failures] = [first, 0, 0].map(AtomicU64::new);
    let work = || {
        loop {
            let start = next.fetch_add(SCHEDULES_A_STORE, Ordering::Relaxed);
            if start >= first + count || failures.load(Ordering::Relaxed) >= most_failures {
                return;
            }
            let store = Store::in_memory().unwrap();
            for seed in start..(start + SCHEDULES_A_STORE).min(first + count) {
                let mut world = World::new(&store, seed, count == 1);
                if catch_unwind(AssertUnwindSafe(|| world.run())).is_err() {
                    failures.fetch_add(1, Ordering::Relaxed);
                    println!("to see its steps: LEFTOFF_SIM_SEED={seed} LEFTOFF_SIM_SCHEDULES=1");
                }
                steps.fetch_add(world.steps, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get())
            .for_each(|_| drop(scope.spawn(work)));
    });
    println!("{count} schedules, {} steps", steps.into_inner());
    assert_eq!(failures.into_inner(), 0, "schedules failed");
}
