//! Running `leftoff ingest` on files, and reading back what an operator could see.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use leftoff_tests::{Output, Running, Signal, Tool};
use rustix::fs::{CWD, FileType, Mode, mknodat};
use serde_json::Value;

use super::{await_tick, numbered, text};
use crate::ok;

/// Each packing program, and the extension that it adds.
pub const PACKERS: [(&str, &str); 4] =
    [("gzip", "gz"), ("zstd", "zst"), ("xz", "xz"), ("bzip2", "bz2")];

/// The arguments that read the source `app` into the file `out`, unless `words` has an `--out`.
/// `words` are globs and flags, with single spaces between them.
pub fn arguments(words: &str) -> Vec<&str> {
    let out: &[_] = if words.contains("--out ") { &[] } else { &["--out", "out"] };
    let words = Vec::from_iter(words.split(' '));
    [&["ingest", "--name", "app", "--format", "raw"], out, &words].concat()
}

/// One run to its end, which must succeed.
#[track_caller]
pub fn ingest(tool: &Tool, words: &str) -> Output {
    let output = tool.ok(arguments(words));
    await_tick();
    output
}

/// Starts a run with `--follow`, which serves its metrics.
#[track_caller]
pub fn follow(tool: &Tool, words: &str) -> Running {
    tool.spawn(arguments(words).into_iter().chain(["--follow", "--metrics", "127.0.0.1:0"]))
}

/// Runs `script` in the working folder, where `leftoff` is the command and `"$@"` is `arguments`.
pub fn shell(tool: &Tool, script: &str, arguments: &[&str]) -> Command {
    // A copy, since another user may be unable to reach the original.
    let (binary, copy) = (tool.command([""; 0]).get_program().to_owned(), tool.path("bin/leftoff"));
    if !copy.exists() {
        fs::create_dir(tool.path("bin")).unwrap();
        if fs::hard_link(&binary, &copy).is_err() {
            // A file that this process writes can't be run while another test's child has it open.
            Running::start(Command::new("cp").arg(binary).arg(copy)).wait().expect_code(0);
        }
    }
    let mut command = Command::new("sh");
    command.args(["-c", &format!("PATH=$PWD/bin:$PATH; {script}"), "sh"]).args(arguments);
    command.current_dir(tool.dir()).env_remove("LEFTOFF_STORE");
    command
}

/// The text of so many lines, each different.
pub fn lines(name: &str, numbers: Range<usize>) -> String {
    text(&numbered(name, numbers))
}

/// Lines that start with their number, and take `width` bytes each with their newline.
pub fn padded(numbers: Range<usize>, width: usize) -> String {
    let padding = ".".repeat(width - 10);
    numbers.map(|number| format!("{number:09}{padding}\n")).collect()
}

#[track_caller]
pub fn append(tool: &Tool, name: &str, bytes: impl AsRef<[u8]>) {
    super::append(tool.path(name), bytes);
}

/// Makes the folder of `to` if it is missing. What is written next has a later time.
#[track_caller]
pub fn rename(tool: &Tool, from: &str, to: &str) {
    fs::create_dir_all(tool.path(to).parent().unwrap()).unwrap();
    fs::rename(tool.path(from), tool.path(to)).unwrap();
    await_tick();
}

#[track_caller]
pub fn remove(tool: &Tool, name: &str) {
    fs::remove_file(tool.path(name)).unwrap();
}

/// Renames `name.1` to `name.2` and so on, gzipped or not. A file at `name.KEPT` is replaced.
pub fn shift_generations(tool: &Tool, name: &str, kept: usize) {
    for (number, ending) in (1..kept).rev().flat_map(|number| [(number, ""), (number, ".gz")]) {
        let generation = |number| format!("{name}.{number}{ending}");
        if tool.path(generation(number)).exists() {
            rename(tool, &generation(number), &generation(number + 1));
        }
    }
}

/// Renames `name` to `name.1`, and keeps so many generations.
pub fn rotate(tool: &Tool, name: &str, kept: usize) {
    shift_generations(tool, name, kept);
    rename(tool, name, &format!("{name}.1"));
}

/// What `program` writes when it filters the file.
#[track_caller]
pub fn filtered(program: &str, flags: &str, path: &Path) -> Vec<u8> {
    let output = Command::new(program).arg(flags).stdin(File::open(path).unwrap()).output();
    let output = output.unwrap_or_else(|error| panic!("run {program}: {error}"));
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

pub fn packed(program: &str, text: &str) -> Vec<u8> {
    let plain = tempfile::NamedTempFile::new().unwrap();
    fs::write(&plain, text).unwrap();
    filtered(program, "-c", plain.path())
}

pub fn make_fifo(tool: &Tool, name: &str) {
    mknodat(CWD, tool.path(name), FileType::Fifo, Mode::RWXU, 0).unwrap();
}

pub fn length(tool: &Tool, name: &str) -> u64 {
    fs::metadata(tool.path(name)).map_or(0, |found| found.len())
}

/// Asserts that two texts are the same, and shows only where they part.
#[track_caller]
pub fn assert_lines(found: &str, expected: &str) {
    if found != expected {
        let same = found.lines().zip(expected.lines()).take_while(|(a, b)| a == b).count();
        let next = |text: &str| text.lines().nth(same).map(|line| format!("{line:.100}"));
        let (count, due) = (found.lines().count(), expected.lines().count());
        let (found, expected) = (next(found), next(expected));
        panic!("{count} lines for {due}, and after {same} comes {found:?} for {expected:?}");
    }
}

#[track_caller]
pub fn assert_out(tool: &Tool, expected: &str) {
    assert_lines(&tool.read("out"), expected);
}

/// Asserts that `out` holds the first [`lines`] of these logs and no others. Each log's are in
/// order, but the logs may be mixed.
#[track_caller]
pub fn assert_logs(tool: &Tool, logs: &[(&str, usize)]) {
    let out = tool.read("out");
    for (name, count) in logs {
        let own = out.split_inclusive('\n').filter(|line| line.split(' ').next() == Some(name));
        assert_lines(&String::from_iter(own), &lines(name, 0..*count));
    }
    let total: usize = logs.iter().map(|(_, count)| count).sum();
    assert_eq!(out.lines().count(), total, "there are lines of other logs");
}

/// Asserts that a run said nothing but its count.
#[track_caller]
pub fn assert_quiet(output: &Output) {
    assert!(output.stderr.lines().count() == 1, "expected only the count, but {output}");
}

/// Waits until `out` ends with the last line of `text`.
#[track_caller]
pub fn await_last_line(tool: &Tool, run: &mut Running, text: &str) {
    let line = text.split_inclusive('\n').next_back().unwrap();
    run.wait_until(&format!("the output ends with {line:?}"), |_| {
        let mut end = vec![0; line.len()];
        let at = length(tool, "out").saturating_sub(line.len() as u64);
        let read = File::open(tool.path("out")).and_then(|out| out.read_exact_at(&mut end, at));
        read.is_ok() && end == line.as_bytes()
    });
}

/// Waits until `out` has `count` lines or more.
#[track_caller]
pub fn await_count(tool: &Tool, run: &mut Running, count: usize) {
    run.wait_until(&format!("the output has {count} lines"), |_| {
        fs::read_to_string(tool.path("out")).is_ok_and(|out| out.lines().count() >= count)
    });
}

#[track_caller]
pub fn rows(tool: &Tool, command: &str) -> Vec<Value> {
    serde_json::from_value(ok(tool, &format!("{command} --json")).json()).unwrap()
}

#[track_caller]
pub fn possible_gaps(tool: &Tool) -> Vec<Value> {
    rows(tool, "history").into_iter().filter(|entry| entry["kind"] == "possible-gap").collect()
}

#[track_caller]
pub fn assert_no_history(tool: &Tool) {
    let history = rows(tool, "history");
    assert!(history.is_empty(), "{} entries, such as {}", history.len(), history[0]);
}

/// The series that a run from [`follow`] serves, one a line. There are none until it listens.
pub fn series(run: &Running) -> Vec<String> {
    let stderr = run.stderr();
    let address = stderr.split_once("http://").and_then(|(_, url)| url.split_once("/metrics"));
    let Some((address, _)) = address else { return Vec::new() };
    let (mut server, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(server, "GET /metrics HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    server.read_to_string(&mut response).unwrap();
    response.lines().filter(|line| line.starts_with("leftoff_")).map(String::from).collect()
}

/// The sum of a metric over all of its labels.
pub fn metric(run: &Running, name: &str) -> u64 {
    let own = series(run).into_iter().filter(|line| line.split(['{', ' ']).next() == Some(name));
    own.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap() as u64).sum()
}

/// The FIFO `pipe`, whose reader appends to `out` unless it is stalled.
pub struct Pipe {
    /// Open at both ends, so that neither the run nor the reader waits for the other to start.
    ends: File,
    reader: Running,
}

impl Pipe {
    pub fn stalled(tool: &Tool) -> Self {
        make_fifo(tool, "pipe");
        let ends = File::options().read(true).write(true).open(tool.path("pipe")).unwrap();
        let mut reader = Command::new("sh");
        reader.args(["-c", "exec cat pipe >>out"]).current_dir(tool.dir());
        let mut pipe = Self { ends, reader: Running::start(&mut reader) };
        pipe.stall();
        pipe
    }

    pub fn stall(&mut self) {
        self.reader.signal(Signal::STOP);
    }

    pub fn flow(&mut self) {
        self.reader.signal(Signal::CONT);
    }

    /// Lets the run write up to the last line of `text`, stops it, and empties the pipe.
    #[track_caller]
    pub fn finish(mut self, tool: &Tool, mut run: Running, text: &str) {
        self.flow();
        await_last_line(tool, &mut run, text);
        run.terminate().expect_code(0);
        drop(self.ends);
        self.reader.wait().expect_code(0);
    }
}
