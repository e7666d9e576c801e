//! `leftoff dump`.

use std::fs::{self, File, TryLockError};
use std::io::{self, IsTerminal, Read, Seek};
use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use leftoff::dump::{DumpOptions, Format, Offsets, ReadOptions};
use leftoff::{Admin, Error, ErrorKind, Result, Snapshot};

use crate::bar;
use crate::output::{say, stdout_failed};
use crate::plain::plain;

/// A native dump names its format within this many bytes, even when it is pretty-printed.
const HEADER_BYTES: u64 = 128;

#[derive(Debug, clap::Args)]
pub(crate) struct Dump {
    /// Only these sources
    #[arg(value_name = "SOURCE")]
    sources: Vec<String>,

    /// Write this file, whole or not at all, rather than stdout
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,

    /// Let --out replace a file that is not a dump
    #[arg(long, requires = "out")]
    force: bool,

    /// Only the native format holds everything; the others hold Kafka offsets
    #[arg(long, value_name = "F", default_value_t)]
    #[arg(value_parser = format_parser(&[Format::KafkaDescribe, Format::Kcl]))]
    format: Format,

    /// Get what is still good out of a damaged store, and list what is not
    #[arg(long)]
    salvage: bool,
}

pub(super) fn format_parser(except: &[Format]) -> impl TypedValueParser<Value = Format> + use<> {
    let names = Format::ALL.iter().filter(|format| !except.contains(format)).map(|f| f.name());
    PossibleValuesParser::new(names).try_map(|name| name.parse::<Format>())
}

impl Dump {
    pub fn run(self, store: &Path) -> Result<()> {
        let admin = Admin::new(store);
        if !self.salvage {
            return self.write(&admin.snapshot()?, store);
        }
        let salvage = admin.salvage()?;
        let losses = salvage.losses();
        losses.iter().for_each(|loss| say(format_args!("warning: {}", plain(loss))));
        // An empty dump would restore into a store that starts afresh, as if nothing were wrong.
        if !losses.is_empty() && salvage.snapshot().sources()?.is_empty() {
            return Err(Error::new(ErrorKind::Damaged, "nothing could be saved from the store")
                .with_hint("restore an earlier dump into a new store"));
        }
        self.write(salvage.snapshot(), store)?;
        say(match losses.is_empty() {
            true => "Nothing was found to be missing.",
            false => "Check the warnings above, then restore this dump into a new store.",
        });
        Ok(())
    }

    fn write(&self, snapshot: &Snapshot, store: &Path) -> Result<()> {
        let out = self.out.as_deref().filter(|path| *path != Path::new("-"));
        let mut options = DumpOptions::new().sources(&self.sources).format(self.format);
        let bar = bar::new("dumping");
        if !bar.is_hidden() && (out.is_some() || !io::stdout().is_terminal()) {
            options = options.progress(bar::follow(&bar));
        }
        let Some(path) = out else {
            return snapshot.dump(io::stdout().lock(), &options).map(drop).map_err(as_stdout);
        };
        let splits = write_whole(path, store, |file| {
            self.check_replaceable(path)?;
            snapshot.dump(file, &options)
        })?;
        bar.finish_and_clear();
        let plural = if splits == 1 { "" } else { "s" };
        say(format_args!("Dumped {splits} split{plural} to {}.", plain(&path.to_string_lossy())));
        Ok(())
    }

    /// Refuses to overwrite a file that is not a dump, so that a mistyped path destroys nothing.
    fn check_replaceable(&self, path: &Path) -> Result<()> {
        if self.force || !fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() > 0) {
            return Ok(());
        }
        let is_dump = |mut file: File| {
            let mut start = Vec::new();
            (&file).take(HEADER_BYTES).read_to_end(&mut start)?;
            file.rewind()?;
            let is_native = String::from_utf8_lossy(&start).contains(r#""leftoff-dump""#);
            io::Result::Ok(
                is_native || Offsets::read(file, &ReadOptions::new().format(self.format)).is_ok(),
            )
        };
        match File::open(path).and_then(is_dump) {
            Ok(true) => Ok(()),
            _ => Err(Error::invalid(format!(
                "{} is there already, and is not a dump",
                path.display()
            ))
            .with_hint("dump to another file, or add --force to replace this one")),
        }
    }
}

/// Lets a reader that closes stdout early end the command quietly.
fn as_stdout(error: Error) -> Error {
    let cause = std::error::Error::source(&error).and_then(|c| c.downcast_ref::<io::Error>());
    match cause.map(io::Error::kind) {
        Some(kind @ io::ErrorKind::BrokenPipe) => stdout_failed(kind.into()),
        _ => error,
    }
}

/// Replaces a file only once all of the new one is durable, so that a failure keeps the last dump.
fn write_whole<T>(path: &Path, store: &Path, write: impl FnOnce(&File) -> Result<T>) -> Result<T> {
    let failed = |cause: io::Error| {
        let message = format!("can't write {}", path.display());
        match cause.kind() {
            io::ErrorKind::NotFound => Error::invalid(format!("{message}: its folder is missing")),
            io::ErrorKind::IsADirectory => Error::invalid(format!("{message}: it is a directory")),
            _ => Error::io(message, cause),
        }
    };
    // A device or a pipe must not be renamed over.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return write(&File::options().write(true).open(path).map_err(failed)?);
    }
    let target = fs::canonicalize(path).or_else(|_| std::path::absolute(path)).map_err(failed)?;
    let folder = fs::canonicalize(target.parent().unwrap_or(&target)).map_err(failed)?;
    let is_own = ["state.redb", "journal", "control.sock"].iter().any(|own| target.ends_with(own));
    if is_own && fs::canonicalize(store).is_ok_and(|store| store == folder) {
        return Err(Error::invalid(format!("{} is a file of the store", path.display()))
            .with_hint("dump to another folder, best on another disk"));
    }
    if File::open(&target).is_ok_and(|old| matches!(old.try_lock(), Err(TryLockError::WouldBlock)))
    {
        let message = format!("{} is locked by another process, such as ingest", path.display());
        return Err(Error::new(ErrorKind::Held, message).with_hint("dump to another file"));
    }
    let draft = tempfile::Builder::new().prefix(".leftoff-dump-").tempfile_in(&folder);
    let draft = draft.map_err(failed)?;
    if let Ok(replaced) = fs::metadata(&target) {
        // Some file systems have no modes.
        let _ = draft.as_file().set_permissions(replaced.permissions());
    }
    let result = write(draft.as_file())?;
    draft.as_file().sync_all().map_err(failed)?;
    draft.persist(&target).map_err(|error| failed(error.error))?;
    File::open(&folder).and_then(|folder| folder.sync_all()).map(|()| result).map_err(failed)
}
