//! A shell command, which is run for each batch.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::sink::{Checkpoints, Context, Description, Formatter, Guarantee, Prepared, Recovered};
use crate::{Commit, Error, ErrorKind, Iter, Result, Sink, SplitId};

/// How long a stop waits for the command.
const PATIENCE_AT_STOP: Duration = Duration::from_secs(10);
const LONGEST_WAIT: Duration = Duration::from_millis(20);

/// Runs `sh -c COMMAND` for each batch, with the records on its stdin, and checkpoints them once
/// it has exited with 0. Delivery is at least once.
///
/// One runs at a time, and records never reach its command line. If it fails, a bounded run ends
/// with [`ErrorKind::SinkFailed`], and one that follows tries again with back-off.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    script: String,
    formatter: Formatter,
    most_records: u64,
    most_bytes: usize,
    age: Duration,
    timeout: Duration,
    batch: Vec<u8>,
}

impl Command {
    /// Gives JSON lines to `script`.
    pub fn new(script: impl Into<String>) -> Self {
        Self {
            script: script.into(),
            formatter: Formatter::default(),
            most_records: u64::MAX,
            most_bytes: 8 << 20,
            age: Duration::from_secs(1),
            timeout: Duration::from_secs(60),
            batch: Vec::new(),
        }
    }

    /// How to write a record.
    pub fn format(self, format: impl Into<Formatter>) -> Self {
        Self { formatter: format.into(), ..self }
    }

    /// The most records in a batch. By default only its bytes and its age end it.
    pub fn batch_records(self, records: u64) -> Self {
        Self { most_records: records, ..self }
    }

    /// A batch ends with the record that brings it to this size. 8 MiB by default.
    pub fn batch_bytes(self, bytes: usize) -> Self {
        Self { most_bytes: bytes.max(1), ..self }
    }

    /// The longest that a batch waits for more records. One second by default.
    pub fn batch_age(self, age: Duration) -> Self {
        Self { age, ..self }
    }

    /// A command that runs for longer is killed with all that it started, and has failed. A minute
    /// by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

/// Runs the script with `batch` as its stdin. Gives `None` if it had to be killed.
fn run(
    script: &str,
    batch: Vec<u8>,
    is_out_of_time: impl Fn() -> bool,
) -> io::Result<Option<ExitStatus>> {
    // Unlike a pipe, a memory file gives the command the whole batch even if this process dies.
    let mut input = File::from(memfd_create("leftoff-batch", MemfdFlags::CLOEXEC)?);
    input.write_all(&batch).and_then(|()| input.rewind())?;
    drop(batch);
    let mut shell = std::process::Command::new("sh");
    let mut child = shell.args(["-c", "--", script]).stdin(input).process_group(0).spawn()?;
    let mut pause = Duration::from_micros(200);
    while !is_out_of_time() {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        std::thread::sleep(pause);
        pause = (pause + pause / 4).min(LONGEST_WAIT);
    }
    // The child has not been waited for, so its process id can't have been reused.
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    child.wait().map(|status| Some(status).filter(ExitStatus::success))
}

impl Sink for Command {
    fn describe(&self) -> Description {
        Description::new(Guarantee::AtLeastOnce).paced(|pace| {
            (pace.records, pace.bytes) = (self.most_records, usize::MAX);
            (pace.idle, pace.longest) = (self.age, self.age);
        })
    }

    fn probe(&mut self) -> Result<()> {
        match self.script.trim().is_empty() {
            true => Err(Error::invalid("the command is empty, so it would drop every record")),
            false => Ok(()),
        }
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        self.batch.clear();
        self.probe().map(|()| Recovered::InStore)
    }

    fn write(&mut self, _: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        Ok(self.formatter.append(split, records, &mut self.batch, self.most_bytes))
    }

    fn prepare(&mut self, context: &Context, _: &Checkpoints) -> Result<Prepared> {
        let (script, batch) = (self.script.clone(), std::mem::take(&mut self.batch));
        let (timeout, context) = (self.timeout, context.clone());
        Ok(Prepared::later(move || {
            let (began, is_stopped) = (Instant::now(), || context.is_stopped_for(PATIENCE_AT_STOP));
            // The error leaves out the script, as that may hold a secret.
            let failure = match run(&script, batch, || began.elapsed() >= timeout || is_stopped()) {
                Ok(Some(status)) if status.success() => return Ok(Commit::new()),
                Ok(Some(status)) => format!("the command failed ({status})"),
                Ok(None) => {
                    format!("the command was killed after {:.1} s", began.elapsed().as_secs_f32())
                }
                Err(cause) => format!("the command could not be run: {cause}"),
            };
            let is_final = !context.follows() && !is_stopped();
            let kind = if is_final { ErrorKind::SinkFailed } else { ErrorKind::Unreachable };
            Err(Error::new(kind, failure).with_hint("its batch comes again at the next start"))
        }))
    }
}
