//! The limit of open files.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit to the hard one. A file with unread lines is held open so that rotation
/// can't take it away, and the usual soft limit of 1,024 may be too low to hold them all.
pub(super) fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("the limit of open files stays as it is: {cause}");
    }
}

/// Grows the kernel's table of descriptors ahead of need. Call it before any thread is started:
/// once a process has threads, each doubling of the table blocks for some milliseconds.
pub(super) fn reserve_table() {
    const MOST: u64 = 1 << 15;
    let limit = getrlimit(Resource::Nofile).current.map_or(MOST, |limit| limit.min(MOST));
    let _ = fcntl_dupfd_cloexec(std::io::stderr(), limit as i32 - 1);
}
