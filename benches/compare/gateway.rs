//! `leftoff run` with many quiet pipelines, and what a spool costs.

use std::fs;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use leftoff::{Admin, PipelineHealth, Pipelines};

use crate::measure::{cost, cpu_time, ensure, figure, take_turns};
use crate::outputs::{LINES, write_log};
use crate::{Result, tool};

/// A run that is killed when this is dropped.
pub struct Run(pub Child);

impl Run {
    /// Runs these pipelines in `dir`.
    pub fn start(dir: &Path, pipelines: &str) -> Result<Self> {
        fs::write(dir.join("leftoff.toml"), format!("store = 'store'\n{pipelines}"))?;
        let mut command = tool::command()?;
        command.args([tool::RUN, "-q"]).arg(dir.join("leftoff.toml")).stdin(Stdio::null());
        Ok(Self(command.spawn()?))
    }

    pub fn figure(&self, file: &str, label: &str) -> Result<u64> {
        figure(&format!("/proc/{}/{file}", self.0.id()), label)
    }

    pub fn cpu(&self) -> Result<Duration> {
        cpu_time(&self.0.id().to_string())
    }

    /// The percentage that it takes during the next stretch of time.
    pub fn share_of_a_core(&self, time: Duration) -> Result<f64> {
        let before = self.cpu()?;
        std::thread::sleep(time);
        Ok(100.0 * (self.cpu()? - before).div_duration_f64(time))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn await_all(dir: &Path, is_wanted: impl Fn(&PipelineHealth) -> bool) -> Result {
    let (admin, began) = (Admin::new(dir.join("store")), Instant::now());
    while !Pipelines::health_in(&admin)
        .is_ok_and(|all| all.is_some_and(|all| all.iter().all(&is_wanted)))
    {
        ensure(began.elapsed() < Duration::from_secs(300), "the run does not get there")?;
        std::thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

pub fn run(dir: &Path) -> Result {
    quiet_pipelines(tempfile::tempdir_in(dir)?.path())?;
    speed(dir)?;
    large_spool(tempfile::tempdir_in(dir)?.path())
}

fn quiet_pipelines(dir: &Path) -> Result {
    let mut pipelines = String::new();
    for number in 0..50 {
        fs::write(dir.join(format!("{number}.log")), "a line\n".repeat(100))?;
        pipelines +=
            &format!("[pipeline.{number}]\nurl = '{number}.log'\nout = '{number}.jsonl'\n");
    }
    let run = Run::start(dir, &pipelines)?;
    await_all(dir, |health| health.records == 100)?;
    std::thread::sleep(Duration::from_secs(5));
    let before = run.figure("io", "write_bytes:")?;
    // The monitors' first checks fall in this time.
    std::thread::sleep(Duration::from_secs(15));
    let written = (run.figure("io", "write_bytes:")? - before) >> 10;
    let (memory, threads) =
        (run.figure("status", "VmHWM:")? >> 10, run.figure("status", "Threads:")?);
    println!(
        "\n50 quiet pipelines: {memory} MiB at most, {threads} threads, {written} KiB written for a check of each"
    );
    Ok(())
}

fn speed(dir: &Path) -> Result {
    let log = dir.join("in.log");
    write_log(&log)?;
    let ingest = |dir: &Path, flags: &[&str]| {
        let (mut command, out) =
            (tool::ingest_as_is(dir, &log.to_string_lossy())?, dir.join("out"));
        let cost = cost(|| tool::run(command.args(flags).arg("--out").arg(&out)))?;
        let lines = fs::read(&out)?.iter().filter(|byte| **byte == b'\n').count();
        ensure(lines as u64 == LINES, "lines are missing").map(|()| cost)
    };
    println!("\n{LINES} lines into JSON lines in a file");
    take_turns(
        dir,
        LINES,
        &[
            ("no spool", &|dir| ingest(dir, &[])),
            ("--spool 2GiB", &|dir| ingest(dir, &["--spool", "2GiB"])),
        ],
    )
}

fn large_spool(dir: &Path) -> Result {
    const PIPELINE: &str =
        "[pipeline.a]\nurl = 'gen:?records=999999999'\nspool = '2GiB'\nexec = 'false'";
    let holds = |bytes| {
        move |health: &PipelineHealth| {
            health.spool.as_ref().is_some_and(|level| level.bytes >= bytes)
        }
    };
    let run = Run::start(dir, PIPELINE)?;
    print!("\nthe most memory so far, with a spool of");
    for bytes in [256 << 20, 1 << 30, 2 << 30] {
        await_all(dir, holds(bytes))?;
        print!("  {} MiB: {} MiB", bytes >> 20, run.figure("status", "VmHWM:")? >> 10);
    }
    drop(run);
    let (began, run) = (Instant::now(), Run::start(dir, PIPELINE)?);
    await_all(dir, holds(2000 << 20))?;
    let (took, read) = (began.elapsed().as_millis(), run.figure("io", "rchar:")? >> 20);
    println!("\na start after a kill: {took} ms, and {read} MiB read");
    Ok(())
}
