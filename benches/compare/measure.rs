//! Clocks and counters, as Linux gives them.

use std::ops::AddAssign;
use std::time::{Duration, Instant};

use crate::Result;

/// What some work took.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    /// What this process caused to be written to storage.
    pub written_bytes: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.written_bytes += other.written_bytes;
    }
}

pub fn cost(work: impl FnOnce() -> Result) -> Result<Cost> {
    let written = || figure("/proc/self/io", "write_bytes:");
    let (before, started) = (written()?, Instant::now());
    work()?;
    Ok(Cost { time: started.elapsed(), written_bytes: written()? - before })
}

/// The number after `label` in one of the kernel's files.
pub fn figure(path: &str, label: &str) -> Result<u64> {
    let text = std::fs::read_to_string(path)?;
    let rest = text.lines().find_map(|line| line.strip_prefix(label));
    Ok(rest.and_then(|rest| rest.split_whitespace().next()).ok_or("no such figure")?.parse()?)
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

pub fn ensure(holds: bool, complaint: &str) -> Result {
    if holds { Ok(()) } else { Err(complaint.into()) }
}
