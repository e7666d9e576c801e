//! glibc's allocator under `ulimit -v`.
#![expect(unsafe_code, reason = "one call into the C library")]

use rustix::process::{Resource, getrlimit};

/// Has all threads share one arena if the address space is limited. Each further arena reserves
/// 64 MiB of it, so a few threads would leave nothing for a long line, or for the next thread.
pub(crate) fn fit_address_space() {
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: `mallopt` takes no pointer, and no other thread has been started.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
}
