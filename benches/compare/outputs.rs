//! A log into each output, beside the program that people would use for it, and the memory that
//! this takes.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::broker::Broker;
use crate::measure::{cost, ensure, figure, take_turns};
use crate::{Result, tool};

pub const LINES: u64 = 1_000_000;
const LINE_BYTES: usize = 128;
const STALL: Duration = Duration::from_secs(15);

/// Lines like a web server's, which zstd packs to about a quarter.
pub fn write_log(path: &Path) -> Result {
    let (mut log, mut rng) = (BufWriter::new(File::create(path)?), fastrand::Rng::with_seed(1));
    for line in 0..LINES {
        let (second, route) =
            (line / 300, ["orders", "users", "search", "cart/items"][rng.usize(..4)]);
        let text = format!(
            "2026-03-01T08:{:02}:{:02}.{:03}Z 10.0.{}.{} GET /api/v1/{route}/{} {} {}ms request={:016x} agent=curl/8.{}",
            second / 60,
            second % 60,
            line % 300 * 3,
            rng.u8(..4),
            rng.u8(..),
            rng.u32(..100_000),
            [200, 200, 200, 304, 404][rng.usize(..5)],
            rng.u32(..900),
            rng.u64(..),
            rng.u8(..12),
        );
        writeln!(log, "{text:.<0$.0$}", LINE_BYTES - 1)?;
    }
    Ok(log.flush()?)
}

fn ingest(dir: &Path, log: &Path, out: &str) -> Result<Command> {
    let mut command = tool::ingest_as_is(dir, &log.to_string_lossy())?;
    command.current_dir(dir).args(out.split(' '));
    Ok(command)
}

fn shell(dir: &Path, script: &str) -> Result {
    tool::run(Command::new("sh").current_dir(dir).args(["-ec", script]))
}

const TO_DIR: &str = "--out dir:archive?compress=zstd --format raw";
const TO_SQLITE: &str = "--out sqlite:db";

pub fn run(dir: &Path) -> Result {
    let log = dir.join("in.log");
    write_log(&log)?;
    println!("\n{LINES} lines of {LINE_BYTES} bytes into rolling files, with zstd at level 3");
    let zstd = |dir: &Path| cost(|| shell(dir, "zstd -q -3 ../in.log -o out.zst"));
    let rolling = |dir: &Path| {
        let cost = cost(|| tool::run(&mut ingest(dir, &log, TO_DIR)?))?;
        shell(dir, "zstdcat archive/* | cmp - ../in.log").map(|()| cost)
    };
    take_turns(dir, LINES, &[("zstd, no sync", &zstd), ("ingest --out dir:", &rolling)])?;
    sqlite(dir, &log)?;
    let broker = Broker::start()?;
    kafka(dir, &log, &broker)?;
    memory(dir, &log, &broker)
}

fn sqlite(dir: &Path, log: &Path) -> Result {
    println!("\nthe same into a table");
    // The peer gets the very rows that leftoff makes, in the form that it reads fastest.
    tool::run(&mut ingest(dir, log, TO_SQLITE)?)?;
    shell(
        dir,
        "sqlite3 -ascii db 'SELECT * FROM records' > rows; sqlite3 db '.schema records' > schema",
    )?;
    let counted = |dir: &Path, cost| {
        let sum = "SELECT count(*), sum(length(value)) FROM records";
        let expected = format!("{LINES}|{}", LINES * (LINE_BYTES as u64 - 1));
        shell(dir, &format!("test $(sqlite3 db '{sum}') = '{expected}'")).map(|()| cost)
    };
    let import = |dir: &Path| {
        counted(
            dir,
            cost(|| shell(dir, "sqlite3 db '.read ../schema' '.import --ascii ../rows records'"))?,
        )
    };
    let table = |dir: &Path| counted(dir, cost(|| tool::run(&mut ingest(dir, log, TO_SQLITE)?))?);
    take_turns(dir, LINES, &[("sqlite3 .import", &import), ("ingest --out sqlite:", &table)])
}

fn kafka(dir: &Path, log: &Path, broker: &Broker) -> Result {
    println!("\nthe same into a topic of one partition");
    let topics = AtomicU32::new(0);
    let into_new_topic = |send: &dyn Fn(&str) -> Result| {
        let topic = format!("out-{}", topics.fetch_add(1, Ordering::Relaxed));
        broker.fill(&topic, 1, 0)?;
        let cost = cost(|| send(&topic))?;
        let consumer: BaseConsumer = broker.config().create()?;
        let (_, end) = consumer.fetch_watermarks(&topic, 0, STALL)?;
        // Each transaction's marker takes an offset.
        ensure((LINES..LINES + 100).contains(&(end as u64)), "records were lost or repeated")
            .map(|()| cost)
    };
    let kcat = |dir: &Path| {
        let kcat = format!("kcat -P -b {} -X enable.idempotence=true -l ../in.log", broker.address);
        into_new_topic(&|topic| shell(dir, &format!("{kcat} -t {topic}")))
    };
    let ingest = |dir: &Path| {
        into_new_topic(&|topic| {
            tool::run(&mut ingest(dir, log, &format!("--out {}", broker.url(topic)))?)
        })
    };
    take_turns(dir, LINES, &[("kcat -P, idempotent", &kcat), ("ingest --out kafka://", &ingest)])
}

fn memory(dir: &Path, log: &Path, broker: &Broker) -> Result {
    println!("\npeak memory in MiB; a stall comes in the midst of the log, and lasts {STALL:?}");
    println!("  {:<10} {:>10} {:>8}", "", "full speed", "stalled");
    broker.fill("memory", 1, 0)?;
    let to_kafka = format!("--out {}", broker.url("memory"));
    for (name, out) in [("dir:", TO_DIR), ("sqlite:", TO_SQLITE), ("kafka://", &to_kafka)] {
        let [free, stalled] = [false, true].map(|stalls| {
            let scratch = tempfile::tempdir_in(dir)?;
            let mut lock = None;
            let stall = |pid| match name {
                "dir:" => Ok(prlimit(
                    Some(pid),
                    Resource::Fsize,
                    Rlimit { current: Some(6 << 20), maximum: None },
                )
                .map(drop)?),
                "sqlite:" => {
                    let database = rusqlite::Connection::open(scratch.path().join("db"))?;
                    Ok(lock.insert(database).execute_batch("BEGIN IMMEDIATE")?)
                }
                _ => broker.signal(Signal::STOP),
            };
            let peak = peak_mib(ingest(scratch.path(), log, out)?, stalls.then_some(stall));
            broker.signal(Signal::CONT).and(peak)
        });
        println!("  {name:<10} {:>10} {:>8}", free?, stalled?);
    }
    Ok(())
}

/// `stall` is called once the run has read a quarter of the log.
fn peak_mib(mut command: Command, mut stall: Option<impl FnOnce(Pid) -> Result>) -> Result<u64> {
    let (mut child, should_stall) =
        (command.arg("--quiet").stderr(Stdio::null()).spawn()?, stall.is_some());
    let (proc, mut peak_kib, mut stalled_at) =
        (format!("/proc/{}", child.id()), 0, None::<Instant>);
    while child.try_wait()?.is_none() && stalled_at.is_none_or(|at| at.elapsed() < STALL) {
        peak_kib = figure(&format!("{proc}/status"), "VmHWM:").unwrap_or(peak_kib);
        let read = figure(&format!("{proc}/io"), "rchar:").unwrap_or(0);
        if let Some(stall) = stall.take_if(|_| read > LINES * LINE_BYTES as u64 / 4) {
            stall(Pid::from_child(&child))?;
            stalled_at = Some(Instant::now());
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let ended = child.try_wait()?;
    child.kill().and_then(|()| child.wait())?;
    let is_as_meant =
        if should_stall { ended.is_none() } else { ended.is_some_and(|end| end.success()) };
    ensure(is_as_meant, "ingest failed, or did not stall").map(|()| peak_kib / 1024)
}
