//! `control.sock`: how the `leftoff` command reaches a store that another process holds.
//!
//! The protocol is private. A client reads raw rows from one snapshot and plans on its own side,
//! so the holder runs only short reads and the final change.

mod client;
mod protocol;
mod server;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub(crate) use client::Client;
pub(crate) use server::Server;
#[cfg(feature = "sim")]
pub(crate) use {protocol::receive, server::answer_all};

const SOCKET: &str = "control.sock";

/// Calls `use_path` with a path to the socket that fits a socket address, which holds 104 to 108
/// bytes: a long one goes through the directory's descriptor.
fn with_socket_path<T>(dir: &Path, use_path: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    const MOST_BYTES: usize = 100;
    let path = dir.join(SOCKET);
    if path.as_os_str().len() <= MOST_BYTES {
        return use_path(&path);
    }
    let dir = File::open(dir)?;
    use_path(Path::new(&format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd())))
}
