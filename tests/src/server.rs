//! What the helpers of every server have in common.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

/// A variable that `tests/servers/SERVER.sh` provides. Without it the test fails; it never skips.
#[track_caller]
pub fn setting(server: &str, variable: &str) -> String {
    let Ok(value) = std::env::var(variable) else {
        panic!(
            "{variable} is not set. Run `tests/run {server}`, \
             or export what `tests/run --serve {server}` prints."
        );
    };
    value
}

/// A file in `tests/servers`.
pub(crate) fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("servers").join(name)
}

/// A free loopback port that no other test takes, even while its server is down.
///
/// The rule is that of `free_port` in `tests/lib/process.sh`.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: File,
}

impl Port {
    /// Reserves a port until the value is dropped.
    pub fn reserve() -> Self {
        let locks = std::env::var_os("LEFTOFF_TEST_PORT_LOCKS")
            .map_or_else(|| std::env::temp_dir().join("leftoff-ports"), PathBuf::from);
        std::fs::create_dir_all(&locks).expect("make the folder of port locks");
        let attempt = |_| {
            let number = fastrand::u16(10_000..30_000);
            let lock = File::create(locks.join(number.to_string())).expect("open a port's lock");
            lock.try_lock().ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        (0..1000).find_map(attempt).expect("a free port from 10000 to 29999")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }
}
