//! A glob, and the paths that it matches.

use std::ffi::{OsStr, OsString};
use std::fs::{self, DirEntry};
use std::io;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};
use rustix::io::Errno;

use crate::{Error, Result};

/// As in a shell, a wildcard does not match a leading dot.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// What a store's folder holds. The first is in every store.
const STORE_FILES: [&str; 5] =
    ["state.redb", "journal", "control.sock", "last-cut", "last-cut.tmp"];

#[derive(Debug)]
enum Part {
    Name(OsString),
    Wild(Pattern),
    /// `**`
    Folders,
}

impl Part {
    fn parse(part: &OsStr) -> Self {
        let Some(text) = part.to_str() else { return Self::Name(part.into()) };
        let unescape = |text: String, c| text.replace(&format!("[{c}]"), &format!("{c}"));
        let plain = ['*', '?', ']', '['].into_iter().fold(text.into(), unescape);
        match Pattern::new(text) {
            _ if text == "**" => Self::Folders,
            _ if Pattern::escape(&plain) == text => Self::Name(plain.into()),
            Ok(pattern) => Self::Wild(pattern),
            Err(_) => Self::Name(part.into()),
        }
    }

    fn matches(&self, name: &OsStr) -> bool {
        match self {
            Self::Name(own) => own == name,
            Self::Wild(pattern) => {
                name == pattern.as_str() || pattern.matches_with(&name.to_string_lossy(), OPTIONS)
            }
            Self::Folders => !name.as_encoded_bytes().starts_with(b"."),
        }
    }
}

/// A fixed folder, the base, and a pattern for the paths below it.
#[derive(Debug)]
pub(super) struct Glob {
    /// As the user gave it.
    pub text: PathBuf,
    /// The base as the user gave it, which splits are named from.
    pub given_base: PathBuf,
    pub base: PathBuf,
    parts: Vec<Part>,
}

impl Glob {
    /// As much of `text` as names something that exists is taken letter for letter.
    pub fn new(text: &Path) -> Result<Self> {
        let existing = text.ancestors().find(|path| path.symlink_metadata().is_ok());
        let existing = existing.map_or(0, |path| path.components().count());
        let parts = text.components().enumerate().filter(|(_, part)| *part != Component::CurDir);
        let mut parts = Vec::from_iter(parts.map(|(at, part)| match at < existing {
            true => Part::Name(part.as_os_str().into()),
            false => Part::parse(part.as_os_str()),
        }));
        match parts.last() {
            None if text.as_os_str().is_empty() => return Err(Error::invalid("the path is empty")),
            None => parts.push(Part::Name(".".into())),
            Some(Part::Folders) => parts.push(Part::parse("*".as_ref())),
            Some(_) => {}
        }
        let mut given_base = PathBuf::new();
        while let [Part::Name(name), _, ..] = &parts[..] {
            given_base.push(name);
            parts.remove(0);
        }
        let mut base = std::path::absolute(Path::new(".").join(&given_base))
            .map_err(|cause| Error::io("the working folder can't be found", cause))?;
        if base.components().any(|part| part == Component::ParentDir) {
            base = base.canonicalize().unwrap_or(base);
        }
        Ok(Self { text: text.into(), given_base, base, parts })
    }

    /// The same glob for any working folder, unless its path is not UTF-8.
    pub fn absolute(&self) -> Option<String> {
        let mut text = Pattern::escape(self.base.to_str()?.trim_end_matches('/'));
        for part in &self.parts {
            text.push('/');
            match part {
                Part::Name(name) => text.push_str(&Pattern::escape(name.to_str()?)),
                Part::Wild(pattern) => text.push_str(pattern.as_str()),
                Part::Folders => text.push_str("**"),
            }
        }
        Some(text)
    }

    /// Whether it matches a path from the base, which need not exist.
    pub fn matches(&self, path: &Path) -> bool {
        fn matches(parts: &[Part], names: &[&OsStr]) -> bool {
            let ([part, later @ ..], [name, deeper @ ..]) = (parts, names) else {
                return parts.is_empty() && names.is_empty();
            };
            match part {
                Part::Folders => {
                    matches(later, names) || (part.matches(name) && matches(parts, deeper))
                }
                _ => part.matches(name) && matches(later, deeper),
            }
        }
        path.is_relative() && matches(&self.parts, &Vec::from_iter(path))
    }

    /// The paths from the base that match, some of which may not exist, and the folders that we
    /// have no permission to look in.
    pub fn walk(&self) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
        let (mut found, mut closed) = (Vec::new(), Vec::new());
        let mut work = vec![(PathBuf::new(), &self.parts[..])];
        while let Some((path, parts)) = work.pop() {
            let [part, later @ ..] = parts else {
                found.push(path);
                continue;
            };
            if let Part::Name(name) = part {
                work.push((path.join(name), later));
                continue;
            }
            let entries = match entries(&self.base.join(&path)) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    closed.push(path);
                    continue;
                }
                entries => entries.map_err(|cause| unlistable(&self.base.join(&path), cause))?,
            };
            for entry in entries.iter().filter(|entry| part.matches(&entry.file_name())) {
                let below = path.join(entry.file_name());
                match part {
                    // Links to folders are not followed here, so there is no loop to fall into.
                    Part::Folders if !entry.file_type().is_ok_and(|kind| kind.is_dir()) => {}
                    Part::Folders => work.push((below, parts)),
                    _ => work.push((below, later)),
                }
            }
            if matches!(part, Part::Folders) {
                work.push((path, later));
            }
        }
        found.sort();
        Ok((found, closed))
    }
}

/// What a folder holds, less a store's own files. Nothing if it is gone.
pub(super) fn entries(folder: &Path) -> io::Result<Vec<DirEntry>> {
    let mut entries: Vec<DirEntry> = match fs::read_dir(folder) {
        Err(error) if is_absence(&error) => return Ok(Vec::new()),
        entries => entries?.collect::<io::Result<_>>()?,
    };
    if entries.iter().any(|entry| entry.file_name() == STORE_FILES[0]) {
        entries.retain(|entry| !STORE_FILES.iter().any(|name| entry.file_name() == *name));
    }
    Ok(entries)
}

/// Whether the error says that the path leads to nothing.
pub(super) fn is_absence(error: &io::Error) -> bool {
    let errno = Errno::from_io_error(error);
    matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::NAMETOOLONG))
}

pub(super) fn unlistable(folder: &Path, cause: io::Error) -> Error {
    Error::io(format!("the folder {} can't be listed", folder.display()), cause)
}
