//! Opening a store of a million splits after a kill, beside reading its files once.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use leftoff_store::{Commit, Position, Store};

use crate::Result;
use crate::measure::{cost, ensure, figure, median};

/// The first argument of the process that opens the store, so that its peak memory is its own.
pub const CHILD: &str = "--open-store";

const SPLITS: u64 = 1_000_000;
const FILES: [&str; 2] = ["state.redb", "journal"];
/// Half of what the journal holds, which is what a kill finds on average.
const UNFOLDED_COMMITS: u64 = 512;

fn name(split: u64) -> String {
    format!("orders:{split}")
}

pub fn run(dir: &Path) -> Result {
    println!("\nopen after a kill, {SPLITS} splits, {UNFOLDED_COMMITS} commits in the journal");
    println!("  {:<28} {:>8} {:>8} {:>7} {:>9}", "", "open ms", "read ms", "× read", "peak MiB");
    let live = dir.join("live");
    let source = Store::open_or_create(&live)?.source("orders")?;
    for first in (0..SPLITS).step_by(100_000) {
        let add = |commit: Commit, split| commit.add(name(split), Some(Position::Offset(0).into()));
        source.commit((first..first + 100_000).fold(Commit::new(), add))?;
    }
    drop(source);
    let mut rng = fastrand::Rng::with_seed(1);
    for (round, splits_a_commit) in [(0, 1), (1, 100)] {
        let source = Store::open(&live)?.source("orders")?;
        let last = (round + 1) * UNFOLDED_COMMITS;
        for next in round * UNFOLDED_COMMITS + 1..=last {
            let others = (1..splits_a_commit).map(|_| rng.u64(1..SPLITS));
            let splits = std::collections::BTreeSet::from_iter(others.chain([0]));
            let leases = source.acquire_all(splits.into_iter().map(name))?;
            let advance = |commit: Commit, lease| commit.advance(lease, Position::Offset(next));
            source.commit(leases.iter().fold(Commit::new(), advance))?;
        }
        for cold in [true, false] {
            let label =
                format!("{splits_a_commit} a commit, {} cache", if cold { "cold" } else { "warm" });
            compare(&label, &live, &dir.join("killed"), cold, last)?;
        }
    }
    Ok(())
}

/// The files of an open store, copied, are what a kill leaves.
fn compare(label: &str, live: &Path, killed: &Path, cold: bool, last: u64) -> Result {
    let (mut opens, mut reads, mut peak_kib) = (Vec::new(), Vec::new(), 0);
    let chill = || FILES.iter().filter(|_| cold).try_for_each(|name| evict(&killed.join(name)));
    for _ in 0..5 {
        fs::create_dir(killed)?;
        for name in FILES {
            fs::copy(live.join(name), killed.join(name))?;
            File::open(killed.join(name))?.sync_all()?;
        }
        chill()?;
        reads.push(cost(|| FILES.iter().try_for_each(|name| read_once(&killed.join(name))))?.time);
        chill()?;
        let output = Command::new(std::env::current_exe()?).arg(CHILD).arg(killed).output()?;
        ensure(output.status.success(), &String::from_utf8_lossy(&output.stderr))?;
        let [micros, kib, next]: [u64; 3] = serde_json::from_slice(&output.stdout)?;
        ensure(next == last, "the last commit was lost")?;
        opens.push(Duration::from_micros(micros));
        peak_kib = peak_kib.max(kib);
        fs::remove_dir_all(killed)?;
    }
    let [open, read] = [opens, reads].map(|times| median(times).as_secs_f64() * 1e3);
    println!("  {label:<28} {open:>8.0} {read:>8.0} {:>7.1} {:>9}", open / read, peak_kib / 1024);
    Ok(())
}

fn evict(path: &Path) -> Result {
    Ok(rustix::fs::fadvise(File::open(path)?, 0, None, rustix::fs::Advice::DontNeed)?)
}

fn read_once(path: &Path) -> Result {
    let (mut file, mut buffer) = (File::open(path)?, vec![0; 1 << 20]);
    while file.read(&mut buffer)? > 0 {}
    Ok(())
}

/// Prints the microseconds to open, the peak memory in KiB, and where the first split is.
pub fn child(dir: &Path) -> Result {
    let started = Instant::now();
    let store = Store::open(dir)?;
    let micros = started.elapsed().as_micros();
    let split = store.source("orders")?.find(name(0))?.ok_or("no split")?;
    let next = split.position().ok_or("no position")?;
    println!("[{micros}, {}, {next}]", figure("/proc/self/status", "VmHWM:")?);
    Ok(())
}
