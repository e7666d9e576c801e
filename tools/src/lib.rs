//! The `leftoff` command. It is a library only so that the end-to-end tests can build it.

use std::process::ExitCode;

#[doc(hidden)]
pub fn main() -> ExitCode {
    ExitCode::FAILURE
}
