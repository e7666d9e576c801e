//! Lines from the files that a glob matches.
//!
//! - `pattern` and `scan` say which files there are, and `survey` which split each one is.
//! - `catalog` keeps those answers and names new splits. `mark` is what the store keeps.
//! - `reader` takes the feeds in turn, `track` is one of them, and `cursor` reads its `content`.
//!
//! A split is never finished while its file exists, as a writer may append to it under any name.

mod catalog;
mod content;
mod cursor;
mod mark;
mod pattern;
mod reader;
mod rotation;
mod scan;
mod survey;
#[cfg(test)]
mod tests;
mod track;

use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;

use self::catalog::Catalog;
use self::pattern::Glob;
use self::reader::Reader;
use self::rotation::Kin;
use super::UrlOptions;
use super::lines::LineSettings;
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Result, SplitId};

/// The lines of the files that a path or a glob matches, through rotation, truncation and gzip.
///
/// A split is one life of a file, named by its path at first sight, and a position is a byte
/// offset. A record is a line less its newline, CR and byte order mark; UTF-16 becomes UTF-8.
///
/// A listing fails with [`ErrorKind::NotFound`] if at first nothing matches. So to check a glob
/// before making a store, [`list`](Source::list) it with an empty [`Known`].
///
/// ```no_run
/// # async fn example(store: leftoff::Store) -> leftoff::Result<()> {
/// use leftoff::{Consumer, sources::Files};
///
/// let source = Files::new("/var/log/app/*.log");
/// let mut consumer = Consumer::builder(&store, "app", source).start().await?;
/// while let Some(batch) = consumer.next().await? {
///     println!("{} lines from {}", batch.len(), batch.split());
///     batch.ack();
/// }
/// # Ok(()) }
/// ```
#[must_use]
pub struct Files {
    glob: Result<Arc<Glob>>,
    settings: Settings,
    shared: OnceLock<Arc<Shared>>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    complete: bool,
    lines: LineSettings,
    poll_interval: Duration,
    rotation_wait: Duration,
}

struct Shared {
    glob: Arc<Glob>,
    settings: Settings,
    catalog: Mutex<Catalog>,
}

impl Files {
    /// Reads a path, or a glob with `*`, `?`, `[a-z]` and `**`. A path that exists is taken letter
    /// for letter, and a relative one starts from the working folder of this moment.
    pub fn new(glob: impl AsRef<Path>) -> Self {
        let settings = Settings {
            complete: false,
            lines: LineSettings::default(),
            poll_interval: Duration::from_millis(100),
            rotation_wait: Duration::from_secs(5),
        };
        Self { glob: Glob::new(glob.as_ref()).map(Arc::new), settings, shared: OnceLock::new() }
    }

    fn with(self, settings: Settings) -> Self {
        Self { settings, shared: OnceLock::new(), ..self }
    }

    /// Says that the files are finished, so that a last line needs no newline. By default such a
    /// line is held, as its writer may be in the midst of it.
    pub fn complete(self, complete: bool) -> Self {
        let settings = Settings { complete, ..self.settings };
        self.with(settings)
    }

    /// The longest line, up to 256 MiB. A longer one stops the consumer just before it. 16 MiB by
    /// default.
    pub fn max_line_bytes(self, max_line_bytes: usize) -> Self {
        let mut settings = self.settings;
        settings.lines.max_line_bytes = max_line_bytes;
        self.with(settings)
    }

    /// How often to look for new lines and files, from a millisecond to an hour. 100 ms by default,
    /// and longer where there are so many files that looking would take over a tenth of the time.
    pub fn poll_interval(self, interval: Duration) -> Self {
        let poll_interval = interval.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        let settings = Settings { poll_interval, ..self.settings };
        self.with(settings)
    }

    /// How long a rotated file must be left alone before a last line with no newline is taken as
    /// whole: its writer may not have heard of the rotation yet. 5 seconds by default.
    pub fn rotation_wait(self, rotation_wait: Duration) -> Self {
        let settings = Settings { rotation_wait, ..self.settings };
        self.with(settings)
    }

    /// Whether a file at `path` would be read, now or once it exists, by any link. A program that
    /// writes what it reads should refuse such an output.
    pub fn would_read(&self, path: impl AsRef<Path>) -> bool {
        let Ok(glob) = &self.glob else { return false };
        let Ok(path) = std::path::absolute(path) else { return false };
        let (real, real_base) = (resolve(&path), resolve(&glob.base));
        let is_match = |path: &Path, base: &Path| {
            let below = path.strip_prefix(base);
            below.is_ok_and(|path| glob.matches(path) || glob.matches(&Kin::of(path).family))
        };
        let inode = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
        let own = inode(&path);
        let is_linked = |other: &PathBuf| match own {
            Some(_) => inode(&glob.base.join(other)) == own,
            None => resolve(&glob.base.join(other)) == real,
        };
        is_match(&path, &glob.base)
            || is_match(&real, &real_base)
            || glob.walk().is_ok_and(|(matches, _)| matches.iter().any(is_linked))
    }

    pub(super) fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only("files", &["-X", "--complete"])?;
        let mut files = Self::new(url.strip_prefix("file:").unwrap_or(url));
        for (key, value) in &options.settings {
            files.settings.lines.set(key, value)?;
        }
        let files = files.complete(options.complete);
        files.shared()?;
        Ok(files)
    }

    fn shared(&self) -> Result<Arc<Shared>> {
        self.settings.lines.check()?;
        let (glob, settings) = (self.glob.clone()?, self.settings);
        let new = || Shared { catalog: Mutex::new(Catalog::new(glob.clone())), glob, settings };
        Ok(self.shared.get_or_init(|| Arc::new(new())).clone())
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Shared) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared()?;
        let done = tokio::task::spawn_blocking(move || work(&shared)).await;
        done.unwrap_or_else(|cause| Err(crate::supervisor::died("a look at the files", cause)))
    }
}

/// An absolute path with its symbolic links followed, as far as it exists.
fn resolve(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    // A link may lead to a file that does not exist yet, or round in a circle.
    for _ in 0..40 {
        let Ok(target) = path.read_link() else { break };
        path.pop();
        path.push(target);
    }
    let real = |above: &Path| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.clone())
}

impl Source for Files {
    fn capabilities(&self) -> Capabilities {
        let capabilities = Capabilities::new().identity_may_change();
        match self.glob.as_ref().ok().and_then(|glob| glob.absolute()) {
            Some(glob) => capabilities.with_url(format!("file:{glob}")),
            None => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let known = known.clone();
        self.blocking(move |shared| shared.catalog.lock().list(&known)).await
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        if !matches!(at, Target::Earliest | Target::Latest) {
            return Err(Error::new(ErrorKind::Unsupported, "files have no times and no groups")
                .with_hint("give earliest, latest or a byte offset"));
        }
        let splits = splits.to_vec();
        self.blocking(move |shared| {
            let locate =
                |id: &SplitId| shared.catalog.lock().locate(id, &at, shared.settings.complete);
            splits.iter().map(locate).collect()
        })
        .await
    }

    async fn read(&self, link: Link) -> Result<()> {
        let (done, result) = tokio::sync::oneshot::channel();
        let wanted = Arc::new(());
        let watch = Arc::downgrade(&wanted);
        let reader = Reader::new(self.shared()?, link, move || watch.strong_count() > 0);
        std::thread::Builder::new()
            .name("leftoff-files".into())
            .spawn(move || done.send(reader.run()))
            .map_err(|cause| Error::io("the thread that reads files can't be started", cause))?;
        let panicked = |_| Err(Error::new(ErrorKind::Closed, "the reader of files panicked"));
        result.await.unwrap_or_else(panicked)
    }
}

impl Clone for Files {
    fn clone(&self) -> Self {
        Self { glob: self.glob.clone(), settings: self.settings, shared: OnceLock::new() }
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let glob = self.glob.as_ref().map(|glob| &glob.text);
        f.debug_struct("Files").field("glob", &glob).field("settings", &self.settings).finish()
    }
}
