//! Running the `leftoff` command, and other programs, as child processes.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::wait_for;

/// The `leftoff` command in a scratch folder, with a store of its own.
#[derive(Debug)]
pub struct Tool {
    binary: PathBuf,
    dir: TempDir,
    env: Vec<(OsString, OsString)>,
}

impl Tool {
    /// Makes the scratch folder. The copy of `binary` that `tests/run` made is preferred.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let binary = std::env::var_os("LEFTOFF_TEST_TOOL").map_or(binary.into(), PathBuf::from);
        Self::of(binary)
    }

    /// One of the project's examples in place of the command.
    #[track_caller]
    pub fn example(name: &str) -> Self {
        let test = std::env::current_exe().expect("the path of the test");
        let binary = test.with_file_name("../examples").join(name);
        assert!(binary.exists(), "{name} is not built. Run `cargo test` without `--test`.");
        Self::of(binary)
    }

    fn of(binary: PathBuf) -> Self {
        Self { binary, dir: TempDir::new().expect("make a scratch folder"), env: Vec::new() }
    }

    /// Sets a variable for every later run.
    #[must_use]
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// The working folder of every run.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the working folder.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir().join(name)
    }

    /// The store's folder, which is the command's default. Nothing creates it but the command.
    pub fn store(&self) -> PathBuf {
        self.path("leftoff-state")
    }

    /// Writes a file in the working folder.
    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().expect("a file's name")).expect("make the file's folder");
        fs::write(path, contents).expect("write a scratch file");
    }

    /// The text of a file in the working folder.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        match fs::read_to_string(self.path(name)) {
            Ok(text) => text,
            Err(error) => panic!("read {name}: {error}"),
        }
    }

    /// The command, for a test that sets more on it before [`Running::start`].
    pub fn command(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(args).current_dir(self.dir()).stdin(Stdio::null());
        command.env_remove("LEFTOFF_STORE").envs(self.env.iter().cloned());
        command
    }

    /// Starts the command.
    #[track_caller]
    pub fn spawn(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Running {
        Running::start(&mut self.command(args))
    }

    /// Runs the command to its end, whatever its exit code.
    #[track_caller]
    pub fn run(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.spawn(args).wait()
    }

    /// Runs the command to its end, and asserts that it succeeded.
    #[track_caller]
    pub fn ok(&self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Output {
        self.run(args).expect_code(0)
    }
}

/// A child process that is killed on drop. It writes to files, so it never blocks on a full pipe.
#[derive(Debug)]
pub struct Running {
    child: Child,
    line: String,
    streams: TempDir,
    reported: bool,
}

impl Running {
    /// Starts `command`, taking over its stdout and stderr.
    #[track_caller]
    pub fn start(command: &mut Command) -> Self {
        let words = std::iter::once(command.get_program()).chain(command.get_args());
        let line = words.map(OsStr::to_string_lossy).collect::<Vec<_>>().join(" ");
        let streams = TempDir::new().expect("make a folder for the output");
        let create = |name| File::create(streams.path().join(name)).expect("make an output file");
        match command.stdout(create("stdout")).stderr(create("stderr")).spawn() {
            Ok(child) => Self { child, line, streams, reported: false },
            Err(error) => panic!("start `{line}`: {error}"),
        }
    }

    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether the process has yet to end.
    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().expect("ask after the child").is_none()
    }

    /// Sends a signal, such as `Signal::STOP` to freeze the process. It must still be running.
    #[track_caller]
    pub fn signal(&mut self, signal: Signal) {
        // Once a child has been waited for, its id may be another process's.
        assert!(self.is_running(), "the process ended before {signal:?}");
        kill_process(Pid::from_child(&self.child), signal).expect("signal the child");
    }

    /// What the process has written to stdout so far.
    pub fn stdout(&self) -> String {
        self.stream("stdout")
    }

    /// What the process has written to stderr so far.
    pub fn stderr(&self) -> String {
        self.stream("stderr")
    }

    /// Waits until `condition` holds, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut condition: impl FnMut(&Self) -> bool) {
        let held = wait_for(what, || {
            let ended = !self.is_running();
            let held = condition(self);
            (held || ended).then_some(held)
        });
        assert!(held, "the process ended while waiting until {what}");
    }

    /// Waits for the process to end by itself.
    #[track_caller]
    pub fn wait(mut self) -> Output {
        let what = format!("`{}` ends", self.line);
        let status = wait_for(&what, || self.child.try_wait().expect("ask after the child"));
        self.reported = true;
        let line = format!("`{}` ended with {status}", self.line);
        Output { code: status.code(), stdout: self.stdout(), stderr: self.stderr(), line }
    }

    /// Sends SIGTERM, and waits for the process to end.
    #[track_caller]
    pub fn terminate(mut self) -> Output {
        self.signal(Signal::TERM);
        self.wait()
    }

    /// Sends SIGKILL. The output has an exit code only if the process had already ended.
    #[track_caller]
    pub fn kill(mut self) -> Output {
        self.child.kill().expect("kill the child");
        self.wait()
    }

    fn stream(&self, name: &str) -> String {
        let bytes = fs::read(self.streams.path().join(name)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let status = self.child.wait();
        if std::thread::panicking() && !self.reported {
            eprintln!("`{}` ({status:?}) wrote:\n{}", self.line, tail(&self.stderr()));
        }
    }
}

/// How a process ended. Its `Display` is meant for an assertion's message.
#[derive(Debug)]
pub struct Output {
    /// The exit code, or `None` after a fatal signal.
    pub code: Option<i32>,
    /// All of stdout, with U+FFFD for what isn't UTF-8.
    pub stdout: String,
    /// All of stderr, likewise.
    pub stderr: String,
    line: String,
}

impl Output {
    /// Asserts the exit code.
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Self {
        assert!(self.code == Some(code), "expected exit code {code}, but {self}");
        self
    }

    /// Asserts that stderr holds `text`.
    #[track_caller]
    pub fn expect_stderr(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "expected {text:?} on stderr, but {self}");
        self
    }

    /// Stdout as one JSON value.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => panic!("expected JSON ({error}), but {self}"),
        }
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.line)?;
        write!(f, "--- stdout\n{}\n--- stderr\n{}", tail(&self.stdout), tail(&self.stderr))
    }
}

/// Enough of a stream to explain a failure.
fn tail(text: &str) -> &str {
    text.rmatch_indices('\n').nth(40).map_or(text, |(at, _)| &text[at + 1..])
}
