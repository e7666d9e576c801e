//! leftoff beside its peers, in one run. `cargo bench -- NAME…` runs only those suites.
//! `docs/performance.md` gives the method and the current figures.

mod commits;
mod measure;
mod reopen;
mod stores;

use std::path::Path;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Suite = fn(&Path) -> Result;

const SUITES: &[(&str, Suite)] =
    &[("commits", commits::one_thread), ("threads", commits::many_threads), ("open", reopen::run)];

fn main() -> Result {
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
