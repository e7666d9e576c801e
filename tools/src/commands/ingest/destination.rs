//! Where the records go, and whether they may.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leftoff::source::AnySource;
use leftoff::{Error, Handle, Result, Source, SourceStore, sources};
use rustix::fs::Access;

use super::format::Format;
use super::out::{self, FileSink, Files, OsFiles, OutFile};
use super::pump::Sink;
use super::stream::Stream;

/// As many as the kernel follows.
const MOST_LINKS: u32 = 40;

pub(super) enum Destination {
    Stdout,
    /// A FIFO or a device.
    Stream(PathBuf),
    /// A regular file, or none yet, by its path with no links in it.
    File(PathBuf),
}

impl Destination {
    /// Makes nothing.
    pub fn choose(out: Option<&Path>, store: &Path, source: &AnySource) -> Result<Self> {
        let Some(out) = out.filter(|out| *out != Path::new("-")) else {
            if stdout().and_then(|file| file.metadata()).is_ok_and(|found| found.is_file()) {
                refuse_input(source, "stdout", Path::new("/dev/stdout"))?;
            }
            return Ok(Self::Stdout);
        };
        let (shown, found) = (out.display().to_string(), fs::metadata(out).ok());
        if found.as_ref().is_some_and(Metadata::is_dir) || shown.ends_with('/') {
            return Err(Error::invalid(format!("--out takes a file, and {shown} is a directory")));
        }
        if found.as_ref().is_some_and(|found| !found.is_file()) {
            return Ok(Self::Stream(out.into()));
        }
        let path = resolve(out, MOST_LINKS).map_err(|cause| unwritable(out, cause))?;
        if resolve(store, MOST_LINKS).is_ok_and(|store| path.starts_with(store)) {
            return Err(Error::invalid(format!("{shown} is among the store's own files"))
                .with_hint(format!("put --out outside {}", store.display())));
        }
        refuse_input(source, &shown, out)?;
        Ok(Self::File(path))
    }

    pub fn file(&self) -> Option<&Path> {
        match self {
            Self::File(path) => Some(path),
            Self::Stdout | Self::Stream(_) => None,
        }
    }

    /// Finds what [`Self::open`] would refuse, and makes nothing.
    pub fn check_writable(&self) -> Result<()> {
        let may_write = |path: &Path| rustix::fs::access(path, Access::WRITE_OK);
        let (path, checked) = match self {
            Self::Stdout => return Ok(()),
            Self::Stream(path) => (path, may_write(path).map_err(Into::into)),
            Self::File(path) => match OsFiles.open(path, None) {
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                    (path, may_write(out::folder(path)).map_err(Into::into))
                }
                opened => (path, opened.map(drop)),
            },
        };
        checked.map_err(|cause| unwritable(path, cause))
    }

    /// This waits for a FIFO's reader.
    pub fn open(&self, store: SourceStore, to: Handle, format: Format) -> Result<Box<dyn Sink>> {
        Ok(match self {
            Self::Stdout => {
                let file = stdout().map_err(crate::output::stdout_failed)?;
                Box::new(Stream::new(file, None, format))
            }
            Self::Stream(path) => {
                let opened = File::options().write(true).open(path);
                let file = opened.map_err(|cause| unwritable(path, cause))?;
                Box::new(Stream::new(file, Some(path.clone()), format))
            }
            Self::File(path) => {
                Box::new(FileSink::new(OutFile::open(Arc::new(OsFiles), path, store)?, to, format))
            }
        })
    }
}

/// Stdout without the standard library's buffer and lock.
fn stdout() -> io::Result<File> {
    io::stdout().as_fd().try_clone_to_owned().map(File::from)
}

fn unwritable(path: &Path, cause: io::Error) -> Error {
    let error = Error::invalid(format!("can't write to {}", path.display()));
    match cause.kind() {
        io::ErrorKind::WouldBlock => out::locked(path),
        io::ErrorKind::NotFound => error.with_cause(cause).with_hint("make its folder first"),
        _ => error.with_cause(cause),
    }
}

/// The absolute path with no links in it, whether or not its last parts exist.
fn resolve(path: &Path, links_left: u32) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (fs::canonicalize(&path), path.parent().zip(path.file_name())) {
        (Err(cause), Some((folder, name)))
            if cause.kind() == io::ErrorKind::NotFound && links_left > 0 =>
        {
            match fs::read_link(&path) {
                Ok(target) => resolve(&folder.join(target), links_left - 1),
                Err(_) => Ok(resolve(folder, links_left)?.join(name)),
            }
        }
        (resolved, _) => resolved,
    }
}

/// Refuses an output that the source would read, which would grow for ever.
fn refuse_input(source: &AnySource, shown: &str, path: &Path) -> Result<()> {
    let capabilities = source.capabilities();
    let url = capabilities.url().filter(|url| url.starts_with("file:"));
    let files = url.map(|url| sources::Files::from_url(url, &sources::UrlOptions::new()));
    if files.transpose()?.is_some_and(|files| files.would_read(path)) {
        return Err(Error::invalid(format!("{shown} is also an input")).with_hint(
            "write to a file that the input's path or glob does not match, or --exclude it",
        ));
    }
    Ok(())
}
