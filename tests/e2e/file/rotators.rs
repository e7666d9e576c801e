//! The real logrotate, and Python's rotating handlers, around a busy writer.
//!
//! Four runs follow each log, each with a store of its own. The glob of two matches the rotated
//! names, and that of the others does not. Of each pair:
//!
//! - one writes to a file, and is frozen and killed. It finds the rotations after the fact.
//! - one writes to a pipe that stalls, so it sees them while it can't read. It is never killed,
//!   since a pipe would then get lines twice.
//!
//! No generation is deleted, so each line that is on disk at the end must arrive. One that is not
//! was dropped by the rotator itself, and may arrive if a look was in time.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fastrand::Rng;
use leftoff_tests::{Running, Signal, Tool, rng, wait_until};

use super::rig::{
    PACKERS, Pipe, append, assert_no_history, filtered, follow, ingest, length, padded,
};
use super::stalls::BACKLOG;
use crate::tool;

const LOG: &str = "logs/app.log";
/// A copy may see a part of a write, up to the end of a page. At this width that is a line's end.
const WIDTH: usize = 64;

fn pause(rng: &mut Rng, most_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..=most_ms)));
}

#[derive(Clone, Copy, Debug)]
enum Trouble {
    Kills,
    Stalls,
}

struct Follower {
    tool: Tool,
    glob: String,
    trouble: Trouble,
    /// The run that stalls, from when the rotations end until its last line.
    stalled: Option<(Pipe, Running)>,
}

impl Follower {
    /// Reads what the log holds, since files rotated before the first run are not followed.
    fn new(glob: &Path, trouble: Trouble) -> Self {
        let (tool, glob) = (tool(), glob.to_str().unwrap().to_owned());
        ingest(&tool, &glob);
        Self { tool, glob, trouble, stalled: None }
    }

    fn follow(&mut self, rng: &mut Rng, is_over: impl Fn() -> bool) {
        match self.trouble {
            Trouble::Kills => {
                while !is_over() {
                    self.start_and_kill(rng, &is_over);
                    pause(rng, 300);
                }
            }
            Trouble::Stalls => {
                let mut pipe = Pipe::stalled(&self.tool);
                let run = follow(&self.tool, &format!("{} --out pipe", self.glob));
                while !is_over() {
                    pause(rng, 1500);
                    pipe.flow();
                    // Mostly too short a time for the backlog to clear.
                    let most_ms = if rng.usize(..4) == 0 { 500 } else { 10 };
                    pause(rng, most_ms);
                    pipe.stall();
                }
                self.stalled = Some((pipe, run));
            }
        }
    }

    fn start_and_kill(&self, rng: &mut Rng, is_over: impl Fn() -> bool) {
        let (before, mut run) = (length(&self.tool, "out"), follow(&self.tool, &self.glob));
        // One kill in four may fall in start-up or recovery.
        if rng.usize(..4) > 0 {
            run.wait_until("it writes", |_| length(&self.tool, "out") > before || is_over());
        }
        pause(rng, 400);
        if rng.usize(..3) == 0 {
            run.signal(Signal::STOP);
            pause(rng, 600);
            run.signal(Signal::CONT);
            pause(rng, 400);
        }
        let output = run.kill();
        assert!(output.code.is_none(), "{output}");
    }

    /// Reads to the end. `is_on_disk` has an item for each line that was written.
    fn finish(self, is_on_disk: &[bool]) -> Tool {
        eprintln!("the run with {:?} on {}", self.trouble, self.glob);
        let written = is_on_disk.len();
        match self.stalled {
            Some((pipe, run)) => pipe.finish(&self.tool, run, &padded(written - 1..written, WIDTH)),
            None => drop(ingest(&self.tool, &self.glob)),
        }
        let arrived = numbers(&self.tool.read("out"));
        let mut has_arrived = vec![false; written];
        for number in &arrived {
            assert!(!std::mem::replace(&mut has_arrived[*number], true), "line {number} repeats");
        }
        let lost = Vec::from_iter((0..written).filter(|n| is_on_disk[*n] && !has_arrived[*n]));
        assert!(lost.is_empty(), "{} lines are lost, from line {}", lost.len(), lost[0]);
        assert_eq!(arrived.windows(2).find(|two| two[0] > two[1]), None, "lines are out of order");
        self.tool
    }
}

fn numbers(text: &str) -> Vec<usize> {
    let number = |line: &str| {
        let number = line.get(..9).filter(|_| line.len() == WIDTH - 1).and_then(|n| n.parse().ok());
        number.unwrap_or_else(|| panic!("a torn line: {line:.200}"))
    };
    text.lines().map(number).collect()
}

/// The text of each file in the folder and below it, unpacked by the program that packed it.
fn generations(folder: &Path) -> Vec<String> {
    let read = |path: &Path| {
        let packer = PACKERS.iter().find(|(_, end)| path.extension() == Some(end.as_ref()));
        match packer {
            _ if path.is_dir() => generations(path),
            Some((program, _)) => vec![String::from_utf8(filtered(program, "-dc", path)).unwrap()],
            None => vec![fs::read_to_string(path).unwrap()],
        }
    };
    fs::read_dir(folder).unwrap().flat_map(|entry| read(&entry.unwrap().path())).collect()
}

/// Whether a rotator may itself drop lines that are written at the wrong moment.
#[derive(Clone, Copy, PartialEq)]
enum Drops {
    Nothing,
    SomeLines,
}

/// `write_and_rotate` goes on from line [`BACKLOG`], and returns the number after its last line.
fn lines_arrive_once_and_in_order(
    drops: Drops,
    write_and_rotate: impl FnOnce(&Tool, Rng) -> usize + Send,
) {
    let (host, mut rng) = (tool(), rng());
    host.write(LOG, padded(0..10, WIDTH));
    let mut followers = Vec::new();
    for glob in [LOG, "logs/**/app.log*"] {
        let troubles = [Trouble::Kills, Trouble::Stalls];
        followers.extend(troubles.map(|trouble| Follower::new(&host.path(glob), trouble)));
    }
    append(&host, LOG, padded(10..BACKLOG, WIDTH));

    let written = thread::scope(|scope| {
        let (host, own_rng) = (&host, rng.fork());
        let writer = scope.spawn(move || write_and_rotate(host, own_rng));
        thread::scope(|scope| {
            for follower in &mut followers {
                let (writer, mut rng) = (&writer, rng.fork());
                scope.spawn(move || follower.follow(&mut rng, || writer.is_finished()));
            }
        });
        writer.join().unwrap()
    });

    let (generations, mut is_on_disk) = (generations(&host.path("logs")), vec![false; written]);
    assert!(generations.len() > 3, "the log was hardly rotated");
    generations.iter().flat_map(|text| numbers(text)).for_each(|n| is_on_disk[n] = true);
    assert!(drops == Drops::SomeLines || !is_on_disk.contains(&false), "the rotator dropped lines");
    for follower in followers {
        let tool = follower.finish(&is_on_disk);
        if drops == Drops::Nothing {
            assert_no_history(&tool);
        }
    }
}

/// Appends until it is over, and returns the number after its last line. As a daemon does, it
/// writes on in a rotated file for a moment before it opens the new one.
fn write_busily(path: &Path, rng: &mut Rng, is_over: impl Fn() -> bool) -> usize {
    // To create the file here would race with logrotate's `create`.
    let open = || File::options().append(true).open(path);
    let (mut file, mut next) = (open().unwrap(), BACKLOG);
    loop {
        let is_last = is_over();
        let is_rotated = |now: fs::Metadata| now.ino() != file.metadata().unwrap().ino();
        if (is_last || rng.usize(..8) == 0) && fs::metadata(path).is_ok_and(is_rotated) {
            file = open().unwrap_or(file);
        }
        let first = next;
        next += rng.usize(1..=20);
        file.write_all(padded(first..next, WIDTH).as_bytes()).unwrap();
        if is_last {
            return next;
        }
        pause(rng, 2);
    }
}

fn run_logrotate(host: &Tool) {
    let mut command = Command::new("logrotate");
    command.args(["--force", "--state", "logrotate.state", "logrotate.conf"]);
    // Debian keeps it in a folder that only root's path has.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap()));
    Running::start(command.env("TZ", "UTC").current_dir(host.dir())).wait().expect_code(0);
}

fn under_logrotate(drops: Drops, directives: &[&str]) {
    let has_dates = directives.contains(&"dateext");
    let second = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    lines_arrive_once_and_in_order(drops, |host, mut rng| {
        let (log, directives) = (host.path(LOG), directives.join("\n"));
        host.write("logrotate.conf", format!("{log:?} {{\nrotate 50\n{directives}\n}}\n"));
        let mut writer_rng = rng.fork();
        thread::scope(|scope| {
            let rotator = scope.spawn(|| {
                for _ in 0..if has_dates { 5 } else { 10 } {
                    pause(&mut rng, 600);
                    run_logrotate(host);
                    let rotated_at = second();
                    wait_until("the writer is in the new file", || length(host, LOG) > 0);
                    wait_until("the date is another", || !has_dates || second() > rotated_at);
                }
            });
            write_busily(&log, &mut writer_rng, || rotator.is_finished())
        })
    });
}

#[test]
fn lines_arrive_once_under_logrotate_with_create() {
    under_logrotate(Drops::Nothing, &["create"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_copytruncate() {
    under_logrotate(Drops::SomeLines, &["copytruncate"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_olddir() {
    under_logrotate(Drops::Nothing, &["create", "olddir old", "createolddir"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_dateext() {
    under_logrotate(Drops::Nothing, &["create", "dateext", "dateformat -%Y%m%d-%H%M%S"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_compress() {
    under_logrotate(Drops::SomeLines, &["create", "compress"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_delaycompress() {
    under_logrotate(Drops::Nothing, &["create", "compress", "delaycompress"]);
}

#[test]
fn lines_arrive_once_under_logrotate_with_xz() {
    let xz = ["create", "compress", "compresscmd xz", "compressoptions -0", "compressext .xz"];
    under_logrotate(Drops::SomeLines, &xz);
}

fn under_python(kind: &str) {
    const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/e2e/file/rotating_logger.py");
    const END: usize = BACKLOG + 20_000;
    lines_arrive_once_and_in_order(Drops::Nothing, |host, _| {
        let mut command = Command::new("python3");
        command.args([SCRIPT, kind]).arg(host.path(LOG));
        command.args([BACKLOG, END, WIDTH].map(|number| number.to_string()));
        Running::start(&mut command).wait().expect_code(0);
        END
    });
}

#[test]
fn lines_arrive_once_under_pythons_rotating_file_handler() {
    under_python("size");
}

#[test]
fn lines_arrive_once_under_pythons_timed_rotating_file_handler() {
    under_python("time");
}
