//! Stdout, a FIFO or a device. What is written can't be taken back, so delivery is at least once.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use leftoff::{Ack, Batch, Error, Result};

use super::blocking;
use super::format::Format;
use super::pump::{Committing, Pace, Sink};

/// How long a stop waits for a reader that takes nothing.
const PATIENCE_AT_STOP: Duration = Duration::from_secs(2);
/// The pause when another program has made the pipe non-blocking, and it is full.
const PIPE_IS_FULL: Duration = Duration::from_millis(5);
/// Small batches share a write, up to about this size.
const WRITE_BYTES: usize = 64 << 10;

pub(super) struct Stream {
    target: Arc<Target>,
    format: Format,
    held: Held,
}

struct Target {
    file: File,
    /// `None` for stdout.
    path: Option<PathBuf>,
    /// The shell sent stdout to a file. A power cut must not take from it what was acked.
    needs_sync: bool,
    records: AtomicU64,
}

/// Formatted batches, and each one's ack with where its bytes end. Those left are nacked.
#[derive(Default)]
struct Held {
    bytes: Vec<u8>,
    acks: VecDeque<(usize, Ack)>,
}

impl Drop for Held {
    fn drop(&mut self) {
        self.acks.drain(..).for_each(|(_, ack)| ack.nack());
    }
}

impl Stream {
    pub fn new(file: File, path: Option<PathBuf>, format: Format) -> Self {
        let needs_sync = file.metadata().is_ok_and(|found| found.is_file());
        let target = Arc::new(Target { file, path, needs_sync, records: AtomicU64::new(0) });
        Self { target, format, held: Held::default() }
    }
}

impl Target {
    fn deliver(&self, mut held: Held) -> io::Result<()> {
        let step = if self.needs_sync { held.bytes.len() } else { WRITE_BYTES };
        let mut written = 0;
        while let Some(last) = held.acks.len().checked_sub(1) {
            let last = held.acks.partition_point(|(end, _)| *end < written + step).min(last);
            let end = held.acks[last].0;
            self.write_all(&held.bytes[written..end])?;
            if self.needs_sync {
                self.file.sync_data()?;
            }
            for (_, ack) in held.acks.drain(..=last) {
                self.records.fetch_add(ack.records(), Ordering::Relaxed);
                ack.ack();
            }
            written = end;
        }
        Ok(())
    }

    fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&self.file).write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => bytes = &bytes[count..],
                Err(cause) => match cause.kind() {
                    io::ErrorKind::WouldBlock => std::thread::sleep(PIPE_IS_FULL),
                    io::ErrorKind::Interrupted => {}
                    _ => return Err(cause),
                },
            }
        }
        Ok(())
    }
}

impl Sink for Stream {
    fn pace(&self) -> Pace {
        if self.target.needs_sync {
            return Pace::synced(8 << 20);
        }
        let (idle, longest) = (Duration::ZERO, Duration::ZERO);
        Pace { bytes: 1 << 20, idle, longest, patience_at_stop: Some(PATIENCE_AT_STOP) }
    }

    fn is_terminal(&self) -> bool {
        self.target.file.is_terminal()
    }

    fn take(&mut self, batch: Batch) -> Result<usize> {
        let ((records, ack), before) = (batch.into_parts(), self.held.bytes.len());
        self.format.append(ack.split(), &records, &mut self.held.bytes);
        self.held.acks.push_back((self.held.bytes.len(), ack));
        Ok(self.held.bytes.len() - before)
    }

    fn commit(&mut self) -> Committing {
        let (target, held) = (self.target.clone(), std::mem::take(&mut self.held));
        self.held.bytes.reserve(held.bytes.len());
        Box::pin(blocking(move || {
            let failed = |cause| match &target.path {
                Some(path) => Error::io(format!("can't write to {}", path.display()), cause),
                None => crate::output::stdout_failed(cause),
            };
            target.deliver(held).map_err(failed)
        }))
    }

    fn give_back(&mut self) -> bool {
        self.held = Held::default();
        false
    }

    fn records(&self) -> u64 {
        self.target.records.load(Ordering::Relaxed)
    }
}
