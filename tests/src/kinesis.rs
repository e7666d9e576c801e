//! The two Kinesis emulators, shared or private.

use std::process::{Command, Stdio};
use std::time::Duration;

use tempfile::TempDir;

use crate::Running;
use crate::server::{self, Port, setting};

/// Which emulator. Neither throttles.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Emulator {
    /// Names a closed shard's children, but never trims.
    KinesisLocal,
    /// Trims, but has no `ChildShards`, and hangs on `AT_TIMESTAMP` at the tip.
    Kinesalite,
}

impl Emulator {
    /// The URL of the one that `tests/run` started.
    #[track_caller]
    pub fn shared_endpoint(self) -> String {
        match self {
            Self::KinesisLocal => setting("kinesis", "LEFTOFF_TEST_KINESIS_LOCAL"),
            Self::Kinesalite => setting("kinesis", "LEFTOFF_TEST_KINESALITE"),
        }
    }

    /// Starts one for this test alone.
    ///
    /// `settings` are kinesis-local's variables. kinesalite takes `SHARD_LIMIT`, and
    /// `CREATE_STREAM_DURATION`, `DELETE_STREAM_DURATION` and `SPLIT_SHARD_DURATION` in `ms`.
    #[track_caller]
    pub fn start(self, settings: &[(&str, &str)]) -> PrivateEmulator {
        let name = match self {
            Self::KinesisLocal => "kinesis-local",
            Self::Kinesalite => "kinesalite",
        };
        let modules = "LEFTOFF_TEST_KINESIS_MODULES";
        let port = Port::reserve();
        let dir = TempDir::new().expect("make the emulator's folder");
        write_clock(&dir, Duration::ZERO);
        let mut process = Running::start(
            Command::new("node")
                .arg(server::file("kinesis/start.cjs"))
                .args([name, &port.number().to_string()])
                .env(modules, setting("kinesis", modules))
                .env("LEFTOFF_TEST_CLOCK_FILE", dir.path().join("clock"))
                .envs(settings.iter().copied())
                .stdin(Stdio::null()),
        );
        let ready = format!("listening on {}", port.address());
        process.wait_until("the emulator listens", |process| process.stdout().contains(&ready));
        PrivateEmulator { _process: process, port, dir, ahead: Duration::ZERO }
    }
}

/// An emulator that ends when it is dropped.
#[derive(Debug)]
pub struct PrivateEmulator {
    _process: Running,
    port: Port,
    dir: TempDir,
    ahead: Duration,
}

impl PrivateEmulator {
    /// Its URL, for `AWS_ENDPOINT_URL`.
    pub fn endpoint(&self) -> String {
        format!("http://{}", self.port.address())
    }

    /// Moves its wall clock forward. Over five minutes expires every iterator, and over a
    /// stream's retention (a day at first) makes kinesalite trim the records.
    pub fn advance_clock(&mut self, by: Duration) {
        self.ahead += by;
        write_clock(&self.dir, self.ahead);
    }
}

/// By a rename, because the emulator may read the file at any moment.
fn write_clock(dir: &TempDir, ahead: Duration) {
    let draft = dir.path().join("clock.new");
    std::fs::write(&draft, ahead.as_millis().to_string()).expect("write the clock");
    std::fs::rename(draft, dir.path().join("clock")).expect("replace the clock");
}
