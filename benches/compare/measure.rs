//! Clocks and counters, as Linux gives them.

use std::ops::AddAssign;
use std::path::Path;
use std::time::{Duration, Instant};

use crate::Result;

/// What some work took.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    pub cpu: Duration,
    /// What this process caused to be written to storage.
    pub written_bytes: u64,
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.time += other.time;
        self.cpu += other.cpu;
        self.written_bytes += other.written_bytes;
    }
}

pub fn cost(work: impl FnOnce() -> Result) -> Result<Cost> {
    let written = || figure("/proc/self/io", "write_bytes:");
    let (before, cpu_before, started) = (written()?, cpu_time("self")?, Instant::now());
    work()?;
    Ok(Cost {
        time: started.elapsed(),
        cpu: cpu_time("self")? - cpu_before,
        written_bytes: written()? - before,
    })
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

/// One timed turn, in an empty folder. It returns what the part that counts cost.
pub type Turn<'a> = (&'a str, &'a dyn Fn(&Path) -> Result<Cost>);

/// Gives each its turn, five times over, and prints the medians against the first's.
pub fn take_turns(dir: &Path, records: u64, turns: &[Turn<'_>]) -> Result {
    let mut costs = vec![Vec::new(); turns.len()];
    for _ in 0..5 {
        for ((_, turn), costs) in turns.iter().zip(&mut costs) {
            let scratch = tempfile::tempdir_in(dir)?;
            // So that nobody pays for the writes and deletions of the turn before.
            rustix::fs::sync();
            costs.push(turn(scratch.path())?);
        }
    }
    println!(
        "  {:<22} {:>7} {:>11} {:>8} {:>15}",
        "", "s", "records/s", "× speed", "CPU ns/record"
    );
    let seconds = |costs: &[Cost], of: fn(&Cost) -> Duration| {
        median(costs.iter().map(of).collect()).as_secs_f64()
    };
    let first = seconds(&costs[0], |cost| cost.time);
    for ((name, _), costs) in turns.iter().zip(&costs) {
        let (time, cpu) = (seconds(costs, |cost| cost.time), seconds(costs, |cost| cost.cpu));
        let (rate, nanos) = (records as f64 / time, cpu * 1e9 / records as f64);
        println!("  {name:<22} {time:>7.2} {rate:>11.0} {:>8.2} {nanos:>15.0}", first / time);
    }
    Ok(())
}

/// The user and system time of a process and of the children that it has waited for.
pub fn cpu_time(process: &str) -> Result<Duration> {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    let ticks =
        fields.skip(11).take(4).map(str::parse::<u64>).sum::<std::result::Result<u64, _>>()?;
    // These are hundredths of a second on every architecture.
    Ok(Duration::from_millis(ticks * 10))
}
