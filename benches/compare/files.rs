//! Ingesting a large log beside copying it, and how time grows with the work.

use std::fs::{self, File};
use std::io::{BufWriter, Read, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{cost, median, take_turns};
use crate::{Result, tool};

const LINE_BYTES: u64 = 128;

fn write_log(path: &Path, lines: std::ops::Range<u64>) -> Result {
    let mut log = BufWriter::with_capacity(1 << 20, File::create(path)?);
    for line in lines {
        writeln!(log, "{line:0width$}", width = LINE_BYTES as usize - 1)?;
    }
    Ok(log.flush()?)
}

pub fn large_log(dir: &Path) -> Result {
    const BYTES: u64 = 1 << 30;
    let log = dir.join("large.log");
    write_log(&log, 0..BYTES / LINE_BYTES)?;
    let checked =
        |out: &Path, cost| tool::run(Command::new("cmp").args([&log, out])).map(|()| cost);
    let copy =
        |dir: &Path| checked(&dir.join("out"), cost(|| copy_with_syncs(&log, &dir.join("out")))?);
    let ingest = |dir: &Path| {
        let (mut command, out) = (tool::ingest(dir, &log.to_string_lossy())?, dir.join("out"));
        checked(&out, cost(|| tool::run(command.arg("--out").arg(&out)))?)
    };
    println!(
        "\na log of 1 GiB in lines of {LINE_BYTES} bytes, from the page cache to a synced file"
    );
    take_turns(dir, BYTES / LINE_BYTES, &[("copy", &copy), ("ingest --out", &ingest)])
}

/// Syncs as `ingest --out` does: after 64 MiB or 750 ms, and at the end. It waits for
/// each sync, but reads on meanwhile.
fn copy_with_syncs(from: &Path, to: &Path) -> Result {
    let (mut from, mut to) = (File::open(from)?, File::create(to)?);
    let (send, blocks) = std::sync::mpsc::sync_channel(16);
    let reader = std::thread::spawn(move || {
        loop {
            let mut block = Vec::with_capacity(1 << 20);
            if (&mut from).take(1 << 20).read_to_end(&mut block)? == 0 || send.send(block).is_err()
            {
                return std::io::Result::Ok(());
            }
        }
    });
    let (mut unsynced_bytes, mut synced) = (0, Instant::now());
    for block in blocks {
        to.write_all(&block)?;
        unsynced_bytes += block.len();
        if unsynced_bytes >= 64 << 20 || synced.elapsed() >= Duration::from_millis(750) {
            to.sync_data()?;
            (unsynced_bytes, synced) = (0, Instant::now());
        }
    }
    reader.join().map_err(|_| "the reader panicked")??;
    Ok(to.sync_data()?)
}

/// Makes the input for so much work, and returns its URL and the size of its output.
type Work = fn(&Path, u64) -> Result<(String, u64)>;

pub fn growth(dir: &Path) -> Result {
    let records: Work = |dir, lines| {
        write_log(&dir.join("one.log"), 0..lines)?;
        Ok((format!("{}/one.log", dir.display()), lines * LINE_BYTES))
    };
    let files: Work = |dir, files| {
        (0..files)
            .try_for_each(|n| write_log(&dir.join(format!("{n}.log")), n * 10..n * 10 + 10))?;
        Ok((format!("{}/*.log", dir.display()), files * 10 * LINE_BYTES))
    };
    let splits: Work = |_, splits| Ok((format!("gen:?splits={splits}&records=10"), splits * 20));
    println!("\nten times the work, in seconds of ingest --out");
    println!(
        "  {:<18} {:>7} {:>7} {:>6} {:>9} {:>7} {:>6}",
        "", "first", "× 10", "ratio", "restart", "× 10", "ratio"
    );
    for (name, usual, work) in
        [("records", 1_000_000, records), ("files", 5000, files), ("splits", 10_000, splits)]
    {
        let ([first, again], [first_ten, again_ten]) =
            (time(dir, work, usual)?, time(dir, work, usual * 10)?);
        let (label, ratio, again_ratio) =
            (format!("{usual} {name}"), first_ten / first, again_ten / again);
        println!(
            "  {label:<18} {first:>7.2} {first_ten:>7.2} {ratio:>6.1} {again:>9.2} {again_ten:>7.2} {again_ratio:>6.1}"
        );
    }
    let input = tempfile::tempdir_in(dir)?;
    let mut command = tool::ingest(input.path(), &files(input.path(), 50_000)?.0)?;
    crate::kafka::watch_memory(
        "MiB for 50000 files",
        command.arg("--out").arg(input.path().join("out")),
        Duration::MAX,
    )
}

/// The median seconds of a first run, and of a second that finds nothing new.
fn time(dir: &Path, work: Work, size: u64) -> Result<[f64; 2]> {
    let input = tempfile::tempdir_in(dir)?;
    let (url, bytes) = work(input.path(), size)?;
    let (mut times, run) = ([Vec::new(), Vec::new()], dir.join("run"));
    for _ in 0..3 {
        fs::create_dir(&run)?;
        rustix::fs::sync();
        for times in &mut times {
            let mut command = tool::ingest(&run, &url)?;
            times.push(cost(|| tool::run(command.arg("--out").arg(run.join("out"))))?.time);
            tool::expect_size(&run.join("out"), bytes)?;
        }
        fs::remove_dir_all(&run)?;
    }
    Ok(times.map(|times| median(times).as_secs_f64()))
}
