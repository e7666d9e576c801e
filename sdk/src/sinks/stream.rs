//! Stdout, a FIFO or a device.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::file::{may_write, unwritable};
use crate::sink::{Checkpoints, Context, Description, Formatter, Guarantee, Prepared, Recovered};
use crate::{Commit, Error, ErrorKind, Iter, Result, Sink, SplitId};

/// How long a pipe's reader must stay after taking a record. `head` is gone well before that.
const LINGER: Duration = Duration::from_millis(500);
/// How long a stop waits for a reader that takes nothing.
const PATIENCE_AT_STOP: Duration = Duration::from_secs(2);
/// The longest that a wait goes without looking for a stop.
const LONGEST_WAIT: Duration = Duration::from_millis(20);
/// A pipe that has any room takes this much without blocking. Other programs share the pipe, so it
/// can't be made non-blocking.
const PIPE_BUF: usize = 4096;

/// Writes to stdout, a FIFO or a device. What is written can't be taken back, so delivery is at
/// least once.
///
/// On a pipe, a record counts as delivered once the reader has taken it and has stayed for half a
/// second more. A reader that leaves ends the run with [`ErrorKind::Closed`], whose cause is a
/// [broken pipe](io::ErrorKind::BrokenPipe), and what it may not have handled comes again.
#[derive(Debug)]
#[must_use]
pub struct Stream {
    target: Arc<Target>,
    formatter: Formatter,
    unwritten: Vec<u8>,
}

#[derive(Debug)]
struct Target {
    /// `None` for stdout.
    path: Option<PathBuf>,
    kind: Kind,
    /// A FIFO opens only once it has a reader, and the source does not wait for that.
    file: OnceLock<File>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Pipe,
    Socket,
    /// The shell sent stdout to a file. A power cut must not take from it what was acked.
    File,
    Device,
}

impl Kind {
    fn of(found: io::Result<std::fs::Metadata>) -> Self {
        match found.map(|found| found.file_type()) {
            Ok(kind) if kind.is_fifo() => Self::Pipe,
            Ok(kind) if kind.is_socket() => Self::Socket,
            Ok(kind) if kind.is_file() => Self::File,
            _ => Self::Device,
        }
    }
}

impl Stream {
    /// Writes JSON lines to stdout, past the standard library's buffer and lock.
    pub fn stdout() -> Self {
        let file = stdout();
        let kind = file.as_ref().map_or(Kind::Device, |file| Kind::of(file.metadata()));
        Self::to(Target { path: None, kind, file: file.map_or(OnceLock::new(), OnceLock::from) })
    }

    /// Writes JSON lines to the FIFO or the device at `path`.
    pub fn new(path: impl AsRef<Path>) -> Self {
        let (path, kind) = (path.as_ref().into(), Kind::of(std::fs::metadata(&path)));
        Self::to(Target { path: Some(path), kind, file: OnceLock::new() })
    }

    fn to(target: Target) -> Self {
        Self { target: Arc::new(target), formatter: Formatter::default(), unwritten: Vec::new() }
    }

    /// How to write a record.
    pub fn format(self, format: impl Into<Formatter>) -> Self {
        Self { formatter: format.into(), ..self }
    }
}

fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

impl Target {
    /// `None` while a FIFO has no reader.
    fn opened(&self) -> io::Result<Option<&File>> {
        if self.file.get().is_none() {
            let flags = OFlags::WRONLY
                | OFlags::APPEND
                | OFlags::NONBLOCK
                | OFlags::NOCTTY
                | OFlags::CLOEXEC;
            let file =
                match self.path.as_ref().map(|path| rustix::fs::open(path, flags, Mode::empty())) {
                    Some(Err(Errno::NXIO)) if self.kind == Kind::Pipe => return Ok(None),
                    Some(opened) => opened?.into(),
                    None => stdout()?,
                };
            self.file.get_or_init(|| file);
        }
        Ok(self.file.get())
    }

    fn await_reader(&self, context: &Context) -> io::Result<&File> {
        loop {
            if let Some(file) = self.opened()? {
                return Ok(file);
            }
            check_patience(context)?;
            std::thread::sleep(LONGEST_WAIT);
        }
    }

    fn deliver(&self, context: &Context, mut bytes: &[u8]) -> io::Result<()> {
        let mut file = self.await_reader(context)?;
        let may_stall = matches!(self.kind, Kind::Pipe | Kind::Socket) || file.is_terminal();
        while !bytes.is_empty() {
            if may_stall && !is_ready(file, PollFlags::OUT, LONGEST_WAIT)? {
                check_patience(context)?;
                continue;
            }
            match file.write(if may_stall { &bytes[..bytes.len().min(PIPE_BUF)] } else { bytes }) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    is_ready(file, PollFlags::OUT, LONGEST_WAIT)?;
                    check_patience(context)?;
                }
                Err(cause) => return Err(cause),
            }
        }
        let mut pause = Duration::from_micros(20);
        // Poll until the reader has emptied the pipe, as nothing wakes a writer when that happens.
        while self.kind == Kind::Pipe && rustix::io::ioctl_fionread(file)? > 0 {
            is_ready(file, PollFlags::empty(), pause)?;
            check_patience(context)?;
            pause = (pause * 2).min(LONGEST_WAIT);
        }
        if self.kind == Kind::File { file.sync_data() } else { Ok(()) }
    }

    fn failed(&self, cause: io::Error) -> Error {
        let kind = match cause.kind() {
            io::ErrorKind::BrokenPipe => ErrorKind::Closed,
            io::ErrorKind::TimedOut if cause.raw_os_error().is_none() => ErrorKind::Unreachable,
            // Part of a record may have been written, so the sink can't try again.
            _ => ErrorKind::SinkFailed,
        };
        let name = self.path.as_deref().unwrap_or("stdout".as_ref()).display();
        Error::new(kind, format!("can't write to {name}")).with_cause(cause)
    }
}

fn check_patience(context: &Context) -> io::Result<()> {
    if context.is_stopped_for(PATIENCE_AT_STOP) {
        Err(io::ErrorKind::TimedOut.into())
    } else {
        Ok(())
    }
}

/// Waits for `wanted`, and fails if the reader has left.
fn is_ready(file: &File, wanted: PollFlags, longest: Duration) -> io::Result<bool> {
    let (mut polled, longest) = ([PollFd::new(file, wanted)], Timespec::try_from(longest).ok());
    match poll(&mut polled, longest.as_ref()) {
        Err(Errno::INTR) => Ok(false),
        Err(cause) => Err(cause.into()),
        Ok(_) if polled[0].revents().intersects(PollFlags::ERR | PollFlags::HUP) => {
            Err(io::ErrorKind::BrokenPipe.into())
        }
        Ok(count) => Ok(count > 0),
    }
}

impl Sink for Stream {
    fn describe(&self) -> Description {
        let description = Description::new(Guarantee::AtLeastOnce);
        match self.target.kind {
            Kind::File => {
                description.writes(self.target.path.as_deref().unwrap_or("/dev/stdout".as_ref()))
            }
            kind => description.paced(|pace| {
                (pace.bytes, pace.idle) = (256 << 10, Duration::ZERO);
                pace.linger = if kind == Kind::Device { Duration::ZERO } else { LINGER };
            }),
        }
    }

    fn probe(&mut self) -> Result<()> {
        self.target
            .path
            .iter()
            .try_for_each(|path| may_write(path).map_err(|cause| unwritable(path, cause)))
    }

    fn recover(&mut self, _: &Context) -> Result<Recovered> {
        self.unwritten.clear();
        Ok(Recovered::InStore)
    }

    fn write(&mut self, _: &Context, split: &SplitId, records: Iter<'_>) -> Result<usize> {
        Ok(self.formatter.append(split, records, &mut self.unwritten, 8 << 20))
    }

    fn prepare(&mut self, context: &Context, _: &Checkpoints) -> Result<Prepared> {
        let (target, context) = (self.target.clone(), context.clone());
        let next = Vec::with_capacity(self.unwritten.len());
        let bytes = std::mem::replace(&mut self.unwritten, next);
        Ok(Prepared::later(move || {
            target
                .deliver(&context, &bytes)
                .map_err(|cause| target.failed(cause))
                .map(|()| Commit::new())
        }))
    }

    fn check(&mut self, _: &Context) -> Result<()> {
        let look = |file: Option<&File>| {
            file.map(|file| is_ready(file, PollFlags::empty(), Duration::ZERO)).transpose()
        };
        self.target.opened().and_then(look).map(drop).map_err(|cause| self.target.failed(cause))
    }

    /// Waits to open a FIFO that was never opened: its reader blocks until a writer comes, even one
    /// with nothing to write.
    fn close(&mut self, context: &Context) -> Result<()> {
        while !context.is_stopped_for(Duration::ZERO) && matches!(self.target.opened(), Ok(None)) {
            std::thread::sleep(LONGEST_WAIT);
        }
        Ok(())
    }
}
