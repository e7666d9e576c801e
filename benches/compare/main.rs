//! leftoff beside its peers, in one run. `cargo bench -- NAME…` runs only those suites.
//! `docs/performance.md` gives the method and the current figures.

mod broker;
mod commits;
mod files;
mod gateway;
mod kafka;
mod measure;
mod outputs;
mod reopen;
mod rsyslog;
mod stores;
mod tool;
mod waiting;
mod workers;

use std::path::Path;
use std::process::ExitCode;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Suite = fn(&Path) -> Result;

const SUITES: &[(&str, Suite)] = &[
    ("commits", commits::one_thread),
    ("threads", commits::many_threads),
    ("open", reopen::run),
    ("kafka", kafka::speed),
    ("memory", kafka::memory),
    ("workers", workers::run),
    ("log", files::large_log),
    ("outputs", outputs::run),
    ("gateway", gateway::run),
    ("waiting", waiting::run),
    ("partitions", kafka::quiet_partitions),
    ("growth", files::growth),
];

fn main() -> Result<ExitCode> {
    if std::env::args().nth(1).is_some_and(|word| [tool::INGEST, tool::RUN].contains(&&*word)) {
        return Ok(leftoff_cli::main());
    }
    compare().map(|()| ExitCode::SUCCESS)
}

fn compare() -> Result {
    let arguments = Vec::from_iter(std::env::args().skip(1).filter(|word| word != "--bench"));
    if let [role, dir] = &arguments[..]
        && role == reopen::CHILD
    {
        return reopen::child(dir.as_ref());
    }
    let names = Vec::from_iter(SUITES.iter().map(|(name, _)| *name));
    if let Some(unknown) = arguments.iter().find(|word| !names.contains(&word.as_str())) {
        return Err(format!("there is no suite {unknown}; choose from {}", names.join(", ")).into());
    }
    // Not the system's folder for temporary files, which is often in memory.
    let disk = std::env::var_os("LEFTOFF_BENCH_DIR").unwrap_or(env!("CARGO_TARGET_TMPDIR").into());
    for (name, suite) in SUITES {
        if arguments.is_empty() || arguments.iter().any(|word| word == name) {
            suite(tempfile::tempdir_in(&disk)?.path())?;
        }
    }
    Ok(())
}
