//! The limit of open files.

use rustix::io::fcntl_dupfd_cloexec;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Raises the soft limit to the hard one. A file with unread lines is held open so that rotation
/// can't take it away, and the usual soft limit of 1,024 would leave many without that.
pub(super) fn raise_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("the limit of open files stays as it is: {cause}");
    }
}

/// Grows the kernel's table of descriptors. Once a process has threads, each doubling of that table
/// waits for some milliseconds, so this is for the time before it has any.
pub(super) fn reserve_table() {
    const MOST: u64 = 1 << 15;
    let limit = getrlimit(Resource::Nofile).current.map_or(MOST, |limit| limit.min(MOST));
    let _ = fcntl_dupfd_cloexec(std::io::stderr(), limit as i32 - 1);
}
