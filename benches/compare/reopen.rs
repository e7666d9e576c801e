//! Opening a store of a million splits after a kill, beside reading its files once.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use leftoff_store::{Commit, Position, Store};

use crate::Result;
use crate::measure::{cost, ensure, figure, median};
use crate::stores::sum_of_offsets;

/// The first argument of the process that opens the store, so that its peak memory is its own.
pub const CHILD: &str = "--open-store";

const SPLITS: u64 = 1_000_000;
const FILES: [&str; 2] = ["state.redb", "journal"];
/// Commits in the journal, and splits in each. The first two fill half of it, which is what a kill
/// finds on average. The last moves nearly as many splits as one pass may.
const JOURNALS: [(u64, u64); 3] = [(512, 1), (512, 100), (1000, 130)];

fn name(split: u64) -> String {
    format!("orders:{split}")
}

pub fn run(dir: &Path) -> Result {
    println!("\nopen after a kill, {SPLITS} splits, with so many commits × splits in the journal");
    println!("  {:<28} {:>8} {:>8} {:>7} {:>9}", "", "open ms", "read ms", "× read", "peak MiB");
    let live = dir.join("live");
    let source = Store::open_or_create(&live)?.source("orders")?;
    for first in (0..SPLITS).step_by(100_000) {
        let add = |commit: Commit, split| commit.add(name(split), Some(Position::Offset(0).into()));
        source.commit((first..first + 100_000).fold(Commit::new(), add))?;
    }
    drop(source);
    let (mut rng, mut sum) = (fastrand::Rng::with_seed(1), 0);
    for (commits, splits_a_commit) in JOURNALS {
        let source = Store::open(&live)?.source("orders")?;
        for _ in 0..commits {
            let splits = BTreeSet::from_iter((0..splits_a_commit).map(|_| rng.u64(..SPLITS)));
            let mut commit = Commit::new();
            for lease in source.acquire_all(splits.into_iter().map(name))? {
                let next = lease.checkpoint().and_then(|at| at.position().offset());
                commit = commit.advance(&lease, Position::Offset(next.ok_or("no offset")? + 1));
                sum += 1;
            }
            source.commit(commit)?;
        }
        for (cold, cache) in [(true, "cold"), (false, "warm")] {
            let label = format!("{commits} × {splits_a_commit}, {cache} cache");
            compare(&label, &live, &dir.join("killed"), cold, sum)?;
        }
    }
    Ok(())
}

/// The files of an open store, copied, are what a kill leaves.
fn compare(label: &str, live: &Path, killed: &Path, cold: bool, sum: u64) -> Result {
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
        let [micros, kib, found]: [u64; 3] = serde_json::from_slice(&output.stdout)?;
        ensure(found == sum, "a commit was lost")?;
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

/// Prints the microseconds to open, the peak memory in KiB by then, and the sum of all offsets.
pub fn child(dir: &Path) -> Result {
    let started = Instant::now();
    let store = Store::open(dir)?;
    let (micros, kib) = (started.elapsed().as_micros(), figure("/proc/self/status", "VmHWM:")?);
    println!("[{micros}, {kib}, {}]", sum_of_offsets(&store, "orders")?);
    Ok(())
}
