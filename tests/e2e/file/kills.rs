//! `ingest --out --follow` under SIGKILL, while its files grow and rotate.

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use fastrand::Rng;
use leftoff_tests::rng;

use super::gzip;
use crate::tool;

const KILLS: usize = 50;
const WRITES_PER_KILL: usize = 10;
const LINES_PER_WRITE: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Rotation {
    Rename,
    /// The writer goes on in the renamed file for a while.
    RenameUnderWriter,
    RenameAndGzip,
    CopyTruncate,
}

/// A log whose lines are its name and a count from 0.
struct Log {
    name: &'static str,
    rotation: Rotation,
    path: PathBuf,
    file: File,
    lines: usize,
    rotations: usize,
}

impl Log {
    fn open(path: &PathBuf) -> File {
        File::options().create(true).append(true).open(path).unwrap()
    }

    fn rotated(&self, number: usize) -> PathBuf {
        let gz = if self.rotation == Rotation::RenameAndGzip { ".gz" } else { "" };
        format!("{}.{number}{gz}", self.path.display()).into()
    }

    /// Writes in two parts that end anywhere in a line, and may rotate.
    fn write(&mut self, rng: &mut Rng) {
        let numbers = self.lines..self.lines + LINES_PER_WRITE;
        self.lines = numbers.end;
        let text = String::from_iter(numbers.map(|n| format!("{} {n}\n", self.name)));
        let (first, second) = text.as_bytes().split_at(rng.usize(..text.len()));
        let rotates = rng.usize(..20) == 0;
        self.file.write_all(first).unwrap();
        if rotates && self.rotation == Rotation::RenameUnderWriter {
            self.rotate();
        }
        std::thread::sleep(Duration::from_millis(rng.u64(..10)));
        self.file.write_all(second).unwrap();
        if rotates && self.rotation != Rotation::RenameUnderWriter {
            self.rotate();
        }
        self.file = Self::open(&self.path);
    }

    /// As logrotate does, with no limit on the files that are kept.
    fn rotate(&mut self) {
        for number in (1..=self.rotations).rev() {
            fs::rename(self.rotated(number), self.rotated(number + 1)).unwrap();
        }
        self.rotations += 1;
        let first = PathBuf::from(format!("{}.1", self.path.display()));
        if self.rotation == Rotation::CopyTruncate {
            super::await_tick();
            fs::copy(&self.path, &first).unwrap();
            return self.file.set_len(0).unwrap();
        }
        fs::rename(&self.path, &first).unwrap();
        Self::open(&self.path);
        if self.rotation == Rotation::RenameAndGzip {
            let mut packed = File::create(self.rotated(1)).unwrap();
            gzip(fs::read(&first).unwrap()).chunks(4096).for_each(|b| packed.write_all(b).unwrap());
            fs::remove_file(first).unwrap();
        }
    }
}

/// What became of a line that is not in its place.
fn fate(out: &str, name: &str, number: &str) -> &'static str {
    let is_there = out.lines().any(|line| line.split_once(' ') == Some((name, number)));
    if is_there { "is late" } else { "is lost" }
}

fn every_line_lands_once_and_in_order(glob: &str) {
    let (tool, mut rng) = (tool(), rng());
    let kinds = [
        ("rename", Rotation::Rename),
        ("late", Rotation::RenameUnderWriter),
        ("gzip", Rotation::RenameAndGzip),
        ("copy", Rotation::CopyTruncate),
    ];
    fs::create_dir(tool.path("logs")).unwrap();
    let mut logs = kinds.map(|(name, rotation)| {
        let path = tool.path(format!("logs/{name}.log"));
        Log { name, rotation, file: Log::open(&path), path, lines: 0, rotations: 0 }
    });
    let args = ["ingest", glob, "--name", "logs", "--format", "raw", "--out", "out"];
    tool.ok(args);

    let mut kills_after_a_write = 0;
    std::thread::scope(|scope| {
        let writers = logs.each_mut().map(|log| {
            let ((go, turns), mut rng) = (mpsc::sync_channel(1), rng.fork());
            scope.spawn(move || {
                turns.iter().for_each(|()| (0..WRITES_PER_KILL).for_each(|_| log.write(&mut rng)));
            });
            go
        });
        let length = || fs::metadata(tool.path("out")).unwrap().len();
        for _ in 0..KILLS {
            let (before, mut run) = (length(), tool.spawn(args.into_iter().chain(["--follow"])));
            writers.iter().for_each(|go| go.send(()).unwrap());
            // One kill in four falls in start-up or recovery, and one run in eight lives to commit.
            let life_ms = match rng.usize(..8) {
                0 | 1 => rng.u64(..60),
                kind => {
                    run.wait_until("the output changes", |_| length() != before);
                    rng.u64(..if kind == 2 { 1500 } else { 200 })
                }
            };
            std::thread::sleep(Duration::from_millis(life_ms));
            let output = run.kill();
            assert!(output.code.is_none(), "{output}");
            kills_after_a_write += usize::from(length() > before);
        }
    });
    tool.ok(args);

    let (out, mut next) = (tool.read("out"), [0; 4]);
    for line in out.lines() {
        let (name, number) = line.split_once(' ').unwrap_or_else(|| panic!("a torn line: {line}"));
        let log = logs.iter().position(|log| log.name == name).expect(line);
        let due = next[log].to_string();
        assert_eq!(number, due, "the next line of {name}.log {}", fate(&out, name, &due));
        next[log] += 1;
    }
    assert_eq!(next, [250_000; 4]);
    assert!(logs.iter().all(|log| log.rotations > 3) && kills_after_a_write > 5);
}

#[test]
fn million_lines_land_once_and_in_order_through_50_kills_when_rotated_names_match() {
    every_line_lands_once_and_in_order("logs/*");
}

#[test]
fn million_lines_land_once_and_in_order_through_50_kills_when_rotated_names_do_not_match() {
    every_line_lands_once_and_in_order("logs/*.log");
}
