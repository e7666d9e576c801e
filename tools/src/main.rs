//! The `leftoff` command.

fn main() -> std::process::ExitCode {
    leftoff_cli::main()
}
