//! Globs, and the paths that they match.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use glob::{MatchOptions, Pattern};

use super::Map;
use super::disk::Disk;
use crate::{Error, Result, limits};

/// As in a shell, a wildcard does not match a leading dot.
const OPTIONS: MatchOptions = MatchOptions {
    case_sensitive: true,
    require_literal_separator: true,
    require_literal_leading_dot: true,
};

/// In a URL these come before each further glob, and each exclusion. A glob as it is stored never
/// holds `//`.
const ALSO: &str = "//+";
const EXCEPT: &str = "//-";
/// In a URL this comes before each folder that rotation moves files to.
const ROTATED_TO: &str = "//>";

#[derive(Clone, Debug)]
pub(super) enum Part {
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

    /// The one name that it matches, if it has no wildcard.
    pub fn name(&self) -> Option<&OsStr> {
        if let Self::Name(name) = self { Some(name) } else { None }
    }

    pub fn matches(&self, name: &OsStr) -> bool {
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
#[derive(Clone, Debug)]
pub(super) struct Glob {
    /// As the user gave it.
    pub text: PathBuf,
    /// The base as the user gave it, which splits are named from.
    given_base: PathBuf,
    pub base: Arc<Path>,
    pub parts: Vec<Part>,
}

impl Glob {
    /// As much of `text` as names something that exists is taken letter for letter.
    pub fn new(disk: &impl Disk, text: &Path) -> Result<Self> {
        let existing = text.ancestors().find(|path| disk.stat(path).is_ok());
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
            base = disk.resolve(&base).unwrap_or(base);
        }
        Ok(Self { text: text.into(), given_base, base: PathBuf::from_iter(&base).into(), parts })
    }

    /// The same glob for any working folder, unless its path is not UTF-8.
    fn absolute(&self) -> Option<String> {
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

    /// Whether it matches an absolute path, which need not exist.
    pub fn matches(&self, path: &Path) -> bool {
        fn matches(parts: &[Part], mut names: std::path::Iter<'_>) -> bool {
            let all = names.clone();
            match (parts, names.next()) {
                ([part @ Part::Folders, later @ ..], Some(name)) => {
                    matches(later, all) || (part.matches(name) && matches(parts, names))
                }
                ([part, later @ ..], Some(name)) => part.matches(name) && matches(later, names),
                (parts, name) => parts.is_empty() && name.is_none(),
            }
        }
        path.strip_prefix(&self.base).is_ok_and(|below| matches(&self.parts, below.iter()))
    }
}

#[derive(Clone, Debug)]
enum Exclusion {
    /// It has no slash, and matches a file's name in any folder.
    Name(Part, String),
    Path(Glob),
}

/// Which files a source reads.
#[derive(Clone, Debug, Default)]
pub(super) struct Selection {
    pub globs: Vec<Glob>,
    /// The globs' bases, each once.
    pub bases: BTreeSet<Arc<Path>>,
    /// Indexes of `globs`. A shell may expand a glob to thousands of paths, so paths with no
    /// wildcard are looked up in `plain`, and only the globs in `wild` are tried in turn.
    plain: Map<PathBuf, usize>,
    wild: Vec<usize>,
    exclusions: Vec<Exclusion>,
    /// Folders that rotation moves files to. One that is relative starts from each log's folder.
    pub rotated_to: Vec<PathBuf>,
    /// Files that the lines are written to, which must not be taken for copies of a log.
    pub outputs: Vec<PathBuf>,
}

impl Selection {
    pub fn include(&mut self, disk: &impl Disk, glob: &Path) -> Result<()> {
        let (glob, at) = (Glob::new(disk, glob)?, self.globs.len());
        match &glob.parts[..] {
            [Part::Name(name)] => drop(self.plain.entry(glob.base.join(name)).or_insert(at)),
            _ => self.wild.push(at),
        }
        self.bases.insert(glob.base.clone());
        self.globs.push(glob);
        Ok(())
    }

    /// Refuses more paths than a store can keep.
    pub fn check_size(&self) -> Result<()> {
        let (bytes, most) = (self.url().map_or(0, |url| url.len()), limits::TEXT_BYTES);
        if bytes <= most {
            return Ok(());
        }
        let count = self.globs.len() + self.exclusions.len();
        Err(Error::invalid(format!("{count} paths take {bytes} bytes, and the limit is {most}"))
            .with_hint("give a glob, in quotes so that the shell leaves it alone: 'logs/*.log'"))
    }

    pub fn exclude(&mut self, disk: &impl Disk, glob: &Path) -> Result<()> {
        self.exclusions.push(match glob.to_str().filter(|text| !text.contains('/')) {
            Some("") => return Err(Error::invalid("the glob to exclude is empty")),
            Some(name) => Exclusion::Name(Part::parse(name.as_ref()), name.into()),
            None => Exclusion::Path(Glob::new(disk, glob)?),
        });
        Ok(())
    }

    /// Adds all that a URL names, less its `file:`.
    pub fn add_url(&mut self, disk: &impl Disk, url: &str) -> Result<()> {
        let starts = [ALSO, EXCEPT, ROTATED_TO].map(|separator| url.match_indices(separator));
        let mut starts = Vec::from_iter(starts.into_iter().flatten().map(|(at, _)| at));
        starts.extend([0, url.len()]);
        starts.sort_unstable();
        for pair in starts.windows(2) {
            let text = &url[pair[0]..pair[1]];
            match text.split_at_checked(ALSO.len()) {
                Some((ALSO, glob)) => self.include(disk, glob.as_ref())?,
                Some((EXCEPT, glob)) => self.exclude(disk, glob.as_ref())?,
                Some((ROTATED_TO, folder)) => self.rotated_to.push(folder.into()),
                _ => self.include(disk, text.as_ref())?,
            }
        }
        Ok(())
    }

    /// The URL that gives this selection in any working folder, unless a path is not UTF-8.
    pub fn url(&self) -> Option<String> {
        let globs = self.globs.iter().map(Glob::absolute).collect::<Option<Vec<_>>>()?;
        let mut url = format!("file:{}", globs.join(ALSO));
        for exclusion in &self.exclusions {
            url += EXCEPT;
            url += &match exclusion {
                Exclusion::Name(_, text) => text.clone(),
                Exclusion::Path(glob) => glob.absolute()?,
            };
        }
        for folder in &self.rotated_to {
            url += ROTATED_TO;
            url += PathBuf::from_iter(folder).to_str()?;
        }
        Some(url)
    }

    /// The first glob that matches an absolute path, unless the path is excluded.
    pub fn glob_of(&self, path: &Path) -> Option<&Glob> {
        let wild = self.wild.iter().find(|at| self.globs[**at].matches(path));
        let first = wild.into_iter().chain(self.plain.get(path)).min();
        first.map(|at| &self.globs[*at]).filter(|_| !self.excludes(path))
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.glob_of(path).is_some()
    }

    /// Whether a path is excluded. Excluding a folder excludes all below it.
    pub fn excludes(&self, path: &Path) -> bool {
        self.exclusions.iter().any(|exclusion| match exclusion {
            Exclusion::Name(part, _) => part.matches(path.file_name().unwrap_or_default()),
            Exclusion::Path(glob) => path.ancestors().any(|path| glob.matches(path)),
        })
    }

    /// An absolute path as the user would write it.
    pub fn shown(&self, path: &Path) -> PathBuf {
        let mut globs = self.glob_of(path).into_iter().chain(&self.globs);
        let shown =
            globs.find_map(|glob| Some(glob.given_base.join(path.strip_prefix(&glob.base).ok()?)));
        shown.unwrap_or_else(|| path.into())
    }
}
