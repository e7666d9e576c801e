//! Following files beside rsyslog: what waiting costs, how soon a line comes out, and what it wears.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::gateway::Run;
use crate::measure::{ensure, median};
use crate::outputs::{LINES, write_log};
use crate::rsyslog::Rsyslog;
use crate::{Result, tool};

const LINE: [u8; 128] = {
    let mut line = [b'x'; 128];
    line[127] = b'\n';
    line
};

/// Follows `logs/*.log` into `out`, both in the given folder.
type Start<'a> = &'a dyn Fn(&Path) -> Result<Run>;
/// Gives a figure in words.
type Trial<'a> = &'a dyn Fn(&Path, Start<'_>) -> Result<String>;

pub fn run(dir: &Path) -> Result {
    let rsyslog = Rsyslog::fetch(dir)?;
    let leftoff = |dir: &Path| {
        let mut command = tool::ingest_as_is(dir, "logs/*.log")?;
        Ok(Run(command.args(["-q", "--follow", "--out", "out"]).current_dir(dir).spawn()?))
    };
    let contenders: [(&str, Start<'_>); 2] =
        [("rsyslog", &|dir| rsyslog.start(dir)), ("leftoff", &leftoff)];
    let trials: [(&str, Trial<'_>); 5] = [
        ("one quiet file", &|dir, start| quiet(dir, start, 1, 5)),
        ("1,000 quiet files", &|dir, start| quiet(dir, start, 1000, 30)),
        ("a line's delay after a quiet spell", &delay),
        ("100 lines a second", &wear),
        ("a backlog of 1,000,000 lines", &backlog),
    ];
    for (title, trial) in trials {
        println!("\n{title}");
        for (name, start) in contenders {
            let scratch = tempfile::tempdir_in(dir)?;
            fs::create_dir(scratch.path().join("logs"))?;
            println!("  {name:<8} {}", trial(scratch.path(), start)?);
        }
    }
    Ok(())
}

/// Counts the lines of an output as they come.
struct Output {
    file: File,
    lines: u64,
}

impl Output {
    fn open(dir: &Path) -> Result<Self> {
        File::options().append(true).create(true).open(dir.join("out"))?;
        Ok(Self { file: File::open(dir.join("out"))?, lines: 0 })
    }

    fn await_lines(&mut self, count: u64, pause: Duration) -> Result {
        let (began, mut bytes) = (Instant::now(), Vec::new());
        loop {
            bytes.clear();
            self.file.read_to_end(&mut bytes)?;
            self.lines += bytes.iter().filter(|byte| **byte == b'\n').count() as u64;
            if self.lines >= count {
                return ensure(self.lines == count, "lines were repeated");
            }
            ensure(began.elapsed() < Duration::from_secs(120), "lines are missing")?;
            sleep(pause);
        }
    }
}

/// Starts on so many files of a line each, and waits until that is over.
fn settled(dir: &Path, start: Start<'_>, files: u64) -> Result<(Run, Output, File)> {
    (0..files)
        .try_for_each(|n| fs::write(dir.join(format!("logs/{n}.log")), format!("{n:0127}\n")))?;
    let (mut output, run) = (Output::open(dir)?, start(dir)?);
    output.await_lines(files, Duration::from_millis(10))?;
    rustix::fs::sync();
    sleep(Duration::from_secs(3));
    Ok((run, output, File::options().append(true).open(dir.join("logs/0.log"))?))
}

fn quiet(dir: &Path, start: Start<'_>, files: u64, seconds: u64) -> Result<String> {
    let (run, mut output, mut log) = settled(dir, start, files)?;
    let share = run.share_of_a_core(Duration::from_secs(seconds))?;
    let [all, own] = ["VmRSS:", "RssAnon:"]
        .map(|label| run.figure("status", label).map(|kib| kib as f64 / 1024.0));
    log.write_all(&LINE)?;
    output.await_lines(files + 1, Duration::from_millis(10))?;
    Ok(format!(
        "{share:.2}% of a core, {:.1} MiB, of which {:.1} MiB are not files' pages",
        all?, own?
    ))
}

fn delay(dir: &Path, start: Start<'_>) -> Result<String> {
    let (_run, mut output, mut log) = settled(dir, start, 1)?;
    let (mut other, mut delays, mut syncs) =
        (File::create(dir.join("other"))?, Vec::new(), Vec::new());
    for count in 2..=102 {
        sleep(Duration::from_millis(50));
        other.write_all(&LINE)?;
        let began = Instant::now();
        other.sync_data()?;
        syncs.push(began.elapsed());
        sleep(Duration::from_millis(50));
        let began = Instant::now();
        log.write_all(&LINE)?;
        output.await_lines(count, Duration::from_micros(10))?;
        delays.push(began.elapsed());
    }
    let [delay, sync] = [delays, syncs].map(|times| median(times).as_micros());
    Ok(format!("{delay} µs; an fdatasync of one such line takes {sync} µs"))
}

fn wear(dir: &Path, start: Start<'_>) -> Result<String> {
    const COUNT: u32 = 2000;
    let (run, mut output, mut log) = settled(dir, start, 1)?;
    let (before, began) = (run.figure("io", "write_bytes:")?, Instant::now());
    for line in 0..COUNT {
        sleep((Duration::from_millis(10) * line).saturating_sub(began.elapsed()));
        log.write_all(&LINE)?;
    }
    output.await_lines(u64::from(COUNT) + 1, Duration::from_millis(10))?;
    let written = run.figure("io", "write_bytes:")? - before;
    let ratio = written as f64 / output.file.metadata()?.len() as f64;
    Ok(format!("{ratio:.2} bytes written to disk for each byte of output"))
}

fn backlog(dir: &Path, start: Start<'_>) -> Result<String> {
    write_log(&dir.join("in.log"))?;
    let mut times = Vec::new();
    for _ in 0..3 {
        let scratch = tempfile::tempdir_in(dir)?;
        let scratch = scratch.path();
        fs::create_dir(scratch.join("logs"))?;
        fs::hard_link(dir.join("in.log"), scratch.join("logs/0.log"))?;
        rustix::fs::sync();
        let (mut output, run) = (Output::open(scratch)?, start(scratch)?);
        output.await_lines(LINES, Duration::from_millis(200))?;
        // Its last sync and commit count too.
        sleep(Duration::from_secs(1));
        times.push(run.cpu()?);
    }
    Ok(format!("{:.2} s of CPU", median(times).as_secs_f64()))
}
