//! The store on the simulated disk: crashes and failing calls, then damaged files.
//!
//! `SEED=N` replays one run of a test. The history records the user's name, so replay as a user
//! whose name has the same length.

mod action;
mod contents;
mod crash;
mod damage;
mod disk;
mod workload;

use std::collections::{BTreeMap, VecDeque};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use self::contents::Contents;
use super::{Fault, SimDisk};
use crate::Result;
use crate::disk::Access;
use crate::disk::files::{self, Directory};
use crate::engine::Frozen;

/// Two levels, so that creation has a parent to make as well.
const DIR: &str = "/data/store";

/// Reads a stopped store as the `leftoff` command does, without writing to it.
fn read_only(disk: &SimDisk) -> Result<Contents> {
    let directory = Directory::lock(Arc::new(disk.clone()), Path::new(DIR), Access::Read)?;
    if !directory.has_store()? {
        return Err(files::no_store(directory.path()));
    }
    Contents::read(&Frozen::open(&directory)?)
}

/// Drops what holds a store without letting it close its files.
fn abandon<T>(disk: &SimDisk, handles: T) {
    disk.fail_for_good(Fault::Io, 0);
    drop(handles);
}

/// How often each thing happened, which shows that a test reached it.
#[derive(Debug, Default, PartialEq)]
struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    fn count(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    fn of(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }
}

/// Runs seeds from 0 on until `counted` has happened `times`, and then checks that all of `reached`
/// happened too. A run that panics or hangs is reported with its seed.
fn run_seeds(run: fn(u64) -> Tally, counted: &str, times: u64, reached: &[&str]) {
    const HANG: Duration = Duration::from_secs(300);
    if let Ok(seed) = std::env::var("SEED") {
        return println!("{:#?}", run(seed.parse().expect("SEED is a whole number")));
    }
    let start = |seed: u64| {
        let (done, result) = mpsc::channel();
        thread::spawn(move || done.send(run(seed)));
        result
    };
    // The runs are counted in the order of their seeds, so the total is the same on any machine.
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get() as u64);
    let mut running = VecDeque::from_iter((0..threads).map(start));
    let (mut total, mut seed) = (Tally::default(), 0);
    while total.of(counted) < times {
        let tally = running.pop_front().unwrap().recv_timeout(HANG).unwrap_or_else(|error| {
            let what = if error == RecvTimeoutError::Timeout { "hangs" } else { "failed" };
            panic!("a run {what} after {} {counted}; replay it with SEED={seed}", total.of(counted))
        });
        tally.0.iter().for_each(|(what, n)| *total.0.entry(what).or_default() += n);
        running.push_back(start(seed + threads));
        seed += 1;
        if seed % 500 == 0 {
            println!("{seed} seeds, {} {counted}", total.of(counted));
        }
    }
    println!("{seed} seeds: {:#?}", total.0);
    reached.iter().for_each(|what| assert!(total.of(what) > 0, "no run reached: {what}"));
}
