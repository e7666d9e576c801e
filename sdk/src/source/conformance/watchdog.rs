//! Saying what a check waits for, while it waits and when it gives up.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

const PATIENCE_VARIABLE: &str = "LEFTOFF_CONFORMANCE_PATIENCE";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(120);
const FIRST_NOTE_AFTER: Duration = Duration::from_secs(3);
const LONGEST_SILENCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) struct Watchdog {
    pub check: &'static str,
    patience: Duration,
}

impl Watchdog {
    pub fn new(check: &'static str) -> Self {
        let patience = std::env::var(PATIENCE_VARIABLE).map_or(DEFAULT_PATIENCE, |text| {
            let bad = |_| panic!("{PATIENCE_VARIABLE} is not a number of seconds");
            Duration::from_secs(text.parse().unwrap_or_else(bad))
        });
        Self { check, patience }
    }

    /// Awaits `work`, and fails the check if that takes too long. `awaited` describes the work in
    /// messages.
    pub async fn wait_for<T>(self, awaited: &'static str, work: impl Future<Output = T>) -> T {
        let Self { check, patience } = self;
        let _noting = self.start_notes(awaited);
        tokio::time::timeout(patience, work).await.unwrap_or_else(|_| {
            panic!("{check}: gave up after {} s of waiting for {awaited}", patience.as_secs())
        })
    }

    /// Reports the wait on stderr until the returned sender is dropped. The reports come from a
    /// thread of their own, as the stalled work may be blocking the check's thread.
    pub fn start_notes(self, awaited: &'static str) -> mpsc::Sender<()> {
        let ((noting, ended), since) = (mpsc::channel(), Instant::now());
        thread::spawn(move || {
            let mut pause = FIRST_NOTE_AFTER;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let (check, waited) = (self.check, since.elapsed());
                let note = format!(
                    "conformance: {check} has waited {} s for {awaited}\n",
                    waited.as_secs()
                );
                // The test harness holds back what `eprintln!` prints until the test has ended.
                let _ = std::io::stderr().write_all(note.as_bytes());
                pause = waited.min(LONGEST_SILENCE);
            }
        });
        noting
    }
}
