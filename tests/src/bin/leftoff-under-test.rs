//! The `leftoff` command, built afresh for the end-to-end tests.

fn main() -> std::process::ExitCode {
    leftoff_cli::main()
}
