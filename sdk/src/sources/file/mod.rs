//! Lines from the files that globs match.
//!
//! - `matcher` says which file is which split, `tracker` what to read next, and `schedule` when to look.
//! - `scan` finds files, `table` holds them open, and `sample` says what is in one.
//! - `text` and `cursor` read a file, and `join` makes one record of several lines. `mark` is what
//!   a checkpoint says about a file.
//! - All of these modules reach files through `disk` alone, and are given the time. `os`, `events`
//!   and `driver` add the real file system, clocks and events, and a thread. `sim` adds simulated
//!   ones, and an oracle.

mod cursor;
mod disk;
mod driver;
mod events;
mod inquiry;
mod join;
mod mark;
mod matcher;
mod name;
mod os;
mod pattern;
mod print;
mod sample;
mod scan;
mod schedule;
#[cfg(test)]
mod sim;
mod table;
mod text;
mod tracker;
mod way;

use std::collections::{HashMap, HashSet};
use std::fmt;

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::fast::FixedState;
use parking_lot::Mutex;

use self::disk::{Disk, Kind};
use self::driver::Driver;
use self::join::Joining;
use self::name::log_of;
use self::os::Os;
use self::pattern::Selection;
use self::scan::Scan;
use self::tracker::{Stored, Tracker};
use super::UrlOptions;
use super::lines::LineSettings;
use crate::paths::resolve;
use crate::source::kit::unblock;
use crate::source::{Capabilities, Known, Link, Source, SplitInfo, Target};
use crate::{Checkpoint, Error, ErrorKind, Result, Split, SplitId};

/// How many tombstones the store keeps, besides those whose folder is missing or empty.
const KEPT_TOMBSTONES: usize = 1000;
const ROTATED_TO_SETTING: &str = "rotated.to";

/// `Map` and `Set` iterate in the same order in every run, so that a simulation replays.
type Map<K, V> = HashMap<K, V, FixedState>;
type Set<K> = HashSet<K, FixedState>;

#[derive(Clone, Copy, Debug)]
struct Now {
    /// From a clock that never steps.
    steady: Duration,
    /// From the clock that gives files their times.
    wall_ns: u64,
}

/// The lines of the files that paths or globs match, through rotation, truncation and packing.
///
/// A split is one file, whatever it comes to be called, and is named by its path at first sight. A
/// position is a byte offset in its unpacked text. A record is a line less its newline, CR and byte
/// order mark. gzip, zstd, xz and bzip2 are known by their first bytes.
///
/// A file that can't be read on [holds](crate::Event::Held) its own split alone. Lines that may
/// have been lost are a [possible gap](crate::Event::PossibleGap).
///
/// A listing fails with [`ErrorKind::NotFound`] if at first nothing matches, unless the source is
/// to [wait](Self::wait_for_matches). So to check a glob before making a store,
/// [`list`](Source::list) it with an empty [`Known`].
///
/// ```no_run
/// # async fn example(store: leftoff::Store) -> leftoff::Result<()> {
/// use leftoff::{Consumer, sources::Files};
///
/// let source = Files::new("/var/log/app/*.log").also("/var/log/syslog").exclude("debug*");
/// let mut consumer = Consumer::builder(&store, "app", source).start().await?;
/// while let Some(batch) = consumer.next().await? {
///     println!("{} lines from {}", batch.len(), batch.split());
///     batch.ack();
/// }
/// # Ok(()) }
/// ```
#[must_use]
pub struct Files {
    selection: Selection,
    settings: Settings,
    joining: Joining,
    /// The error of the first builder call that was given a bad value.
    mistake: Option<Error>,
    driver: OnceLock<Arc<Mutex<Driver>>>,
}

#[derive(Clone, Copy, Debug)]
struct Settings {
    lines: LineSettings,
    complete: bool,
    waits_for_matches: bool,
    poll_interval: Duration,
    rotation_wait: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            lines: LineSettings::default(),
            complete: false,
            waits_for_matches: false,
            poll_interval: Duration::from_millis(100),
            rotation_wait: Duration::from_secs(5),
        }
    }
}

impl Files {
    /// Reads a path, or a glob with `*`, `?`, `[a-z]` and `**`. A path that exists is taken letter
    /// for letter, and a relative one starts from the working folder of this moment.
    pub fn new(glob: impl AsRef<Path>) -> Self {
        Self::of_nothing().also(glob)
    }

    fn of_nothing() -> Self {
        let (selection, settings, joining, mistake, driver) = Default::default();
        Self { selection, settings, joining, mistake, driver }
    }

    fn try_with(mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Self {
        let mistake = change(&mut self).err();
        Self { mistake: self.mistake.or(mistake), driver: OnceLock::new(), ..self }
    }

    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        Self { driver: OnceLock::new(), ..self }
    }

    /// Reads another path or glob too. A file that several match is read once.
    pub fn also(self, glob: impl AsRef<Path>) -> Self {
        self.try_with(|files| files.selection.include(&Os::new(), glob.as_ref()))
    }

    /// Leaves out what a glob matches. One with no slash is matched against a file's name, in any
    /// folder. A split that rotation takes to such a name is still read to its end.
    pub fn exclude(self, glob: impl AsRef<Path>) -> Self {
        self.try_with(|files| files.selection.exclude(&Os::new(), glob.as_ref()))
    }

    /// Names a folder that rotation moves files to, as logrotate's `olddir` does. A relative one
    /// starts from each log's own folder. The folders just below that are looked in anyway.
    pub fn rotated_to(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|files| files.selection.rotated_to.push(folder.into()))
    }

    /// Names a file that the lines are written to, so that it is never taken for a copy of a log.
    pub fn written_to(self, output: impl Into<PathBuf>) -> Self {
        self.with(|files| files.selection.outputs.push(output.into()))
    }

    /// Waits, with a notice, if at first nothing matches. By default that is an error.
    pub fn wait_for_matches(self, wait: bool) -> Self {
        self.with(|files| files.settings.waits_for_matches = wait)
    }

    /// Says that the files are finished, so that a last line needs no newline. By default such a
    /// line is held, as its writer may be in the midst of it.
    pub fn complete(self, complete: bool) -> Self {
        self.with(|files| files.settings.complete = complete)
    }

    /// The encoding of files that have no byte order mark, by its [WHATWG label], such as
    /// `utf-16le` or `shift_jis`. Their lines become UTF-8. By default bytes pass as they are.
    ///
    /// [WHATWG label]: https://encoding.spec.whatwg.org/#names-and-labels
    pub fn encoding(self, label: impl AsRef<str>) -> Self {
        self.try_with(|files| files.settings.lines.set("encoding", label.as_ref()))
    }

    /// The longest line, up to 256 MiB. A longer one holds its split just before it. 16 MiB by
    /// default.
    pub fn max_line_bytes(self, max_line_bytes: usize) -> Self {
        self.with(|files| files.settings.lines.max_line_bytes = max_line_bytes)
    }

    /// Joins lines into records, as for stack traces. A line that matches this regular expression
    /// starts a record, and the others continue it after a `\n`. A record has the size limit of a line.
    ///
    /// A file's last record is held until the next one starts, the file is
    /// [complete](Self::complete) or rotated away, or a followed one has [waited](Self::multiline_wait).
    ///
    /// ```
    /// let logs = leftoff::sources::Files::new("logs/*.log").multiline(r"^\d{4}-");
    /// ```
    pub fn multiline(self, first_line: impl AsRef<str>) -> Self {
        self.try_with(|files| files.joining.set_pattern(first_line.as_ref()))
    }

    /// How long the last record of a followed file waits for another line. 2 seconds by default.
    pub fn multiline_wait(self, wait: Duration) -> Self {
        self.with(|files| files.joining.wait = wait)
    }

    /// Reads the logs of containers, in CRI's format or Docker's `json-file`. The pieces of a long line
    /// are joined for each stream. A record is the message, with its time and the header `stream`. A
    /// line in neither format passes as it is. It combines with [`multiline`](Self::multiline).
    pub fn container(self, is_container: bool) -> Self {
        self.with(|files| files.joining.is_container = is_container)
    }

    /// How often to look at files that are busy or give no events, from a millisecond to an hour. 100 ms
    /// by default, and longer where looking would take over a tenth of the time. A line that comes after
    /// half of this in silence is read at once.
    pub fn poll_interval(self, interval: Duration) -> Self {
        let interval = interval.clamp(Duration::from_millis(1), Duration::from_secs(3600));
        self.with(|files| files.settings.poll_interval = interval)
    }

    /// How long a rotated or deleted file must be left alone before a last line with no newline is
    /// taken as whole: its writer may not have heard of the rotation yet. 5 seconds by default.
    pub fn rotation_wait(self, rotation_wait: Duration) -> Self {
        self.with(|files| files.settings.rotation_wait = rotation_wait)
    }

    /// Whether a file at `path` would be read, now or once it exists, by any link. A program that
    /// writes what it reads should refuse such an output.
    pub fn would_read(&self, path: impl AsRef<Path>) -> bool {
        let Ok(path) = std::path::absolute(path) else { return false };
        let (disk, selection, real) = (Os::new(), &self.selection, resolve(&path));
        let is_read = |path: &Path| {
            let is_rotated = name::Name::of(path).is_rotated();
            selection.matches(path)
                || (is_rotated && !selection.excludes(path) && selection.matches(&log_of(path)))
        };
        let is_read_below = |base: &Path| {
            real.strip_prefix(resolve(base)).is_ok_and(|below| is_read(&base.join(below)))
        };
        let mut scan = Scan::new(&disk, selection, Default::default());
        let mut matches = selection.globs.iter().flat_map(|glob| scan.walk(glob));
        let id = |path: &Path| disk.stat(path).ok().map(|stamp| stamp.id());
        let own = id(&path);
        let is_linked = |(other, kind): &(PathBuf, Kind)| match own {
            Some(_) => id(other) == own,
            None => *kind == Kind::Link && resolve(other) == real,
        };
        is_read(&path)
            || selection.bases.iter().any(|base| is_read_below(base))
            || matches.any(|other| !selection.excludes(&other.0) && is_linked(&other))
    }

    /// The source for a path, a glob or a `file:` URL.
    ///
    /// # Errors
    /// [`ErrorKind::InvalidInput`] for an option or a setting that files don't have.
    pub fn from_url(url: &str, options: &UrlOptions) -> Result<Self> {
        options.allow_only(
            "files",
            &["set", "complete", "exclude", "also", "multiline", "container"],
        )?;
        let mut files = match url.strip_prefix("file:") {
            Some(url) => {
                Self::of_nothing().try_with(|files| files.selection.add_url(&Os::new(), url))
            }
            None => Self::new(url),
        };
        files = options.more_paths.iter().fold(files, Self::also);
        files = options.exclusions.iter().fold(files, Self::exclude);
        files = options.outputs.iter().fold(files, Self::written_to);
        for (key, value) in &options.settings {
            files = match key.as_str() {
                ROTATED_TO_SETTING => std::env::split_paths(value).fold(files, Self::rotated_to),
                key if LineSettings::KEYS.contains(&key) => {
                    files.try_with(|files| files.settings.lines.set(key, value))
                }
                _ => {
                    let keys = LineSettings::KEYS.join(", ");
                    return Err(Error::invalid(format!("files have no setting {key:?}"))
                        .with_hint(format!("their settings are {keys} and {ROTATED_TO_SETTING}")));
                }
            };
        }
        files = options.multiline.iter().fold(files, Self::multiline);
        files = options.multiline_wait.into_iter().fold(files, Self::multiline_wait);
        let files = files
            .container(options.container)
            .complete(options.complete)
            .wait_for_matches(options.follow);
        files.driver()?;
        Ok(files)
    }

    fn driver(&self) -> Result<Arc<Mutex<Driver>>> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        self.settings.lines.check()?;
        if self.driver.get().is_none() {
            self.selection.check_size()?;
        }
        let new = || {
            let (selection, here) = (Arc::new(self.selection.clone()), std::env::current_dir());
            let here = here.unwrap_or_else(|_| "/".into());
            let (disk, joining) = (Arc::new(Os::new()), self.joining.clone());
            let tracker = Tracker::new(disk, selection, self.settings, joining, here);
            Arc::new(Mutex::new(Driver::new(tracker, &self.settings)))
        };
        Ok(self.driver.get_or_init(new).clone())
    }

    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Driver) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let driver = self.driver()?;
        unblock("a look at the files", async move { work(&mut driver.lock()) }).await
    }
}

impl Source for Files {
    fn capabilities(&self) -> Capabilities {
        let capabilities =
            Capabilities::new().identity_may_change().reports_holds().lists_in_pages();
        let capabilities = capabilities.keep_tombstones(KEPT_TOMBSTONES);
        // Where a joined record ends may depend on when its lines were read, so joined records have
        // no fixed positions.
        let capabilities = match self.joining.is_on() {
            true => capabilities.wants_durable(),
            false => capabilities.fixed_positions(),
        };
        let capabilities =
            if self.joining.is_container { capabilities } else { capabilities.without_times() };
        match self.selection.url().filter(|_| self.mistake.is_none()) {
            Some(url) => capabilities.with_url(url),
            None => capabilities,
        }
    }

    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        let row =
            |split: &Split| (split.id().clone(), (split.status(), split.checkpoint().cloned()));
        let stored = Stored { splits: known.iter().map(row).collect(), dropped: known.dropped() };
        let (driver, handover) = (self.driver()?, known.handover().cloned());
        let list = async move {
            handover.inspect(|handover| driver::hand_over(&driver, handover));
            driver.lock().list(&stored)
        };
        unblock("a look at the files", list).await
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        if !matches!(at, Target::Earliest | Target::Latest) {
            return Err(Error::new(ErrorKind::Unsupported, "files have no times and no groups")
                .with_hint("give earliest, latest or a byte offset"));
        }
        let splits = splits.to_vec();
        self.blocking(move |driver| driver.locate(&splits, &at)).await
    }

    async fn read(&self, link: Link) -> Result<()> {
        let (driver, (_wanted, unwanted)) = (self.driver()?, tokio::sync::oneshot::channel());
        unblock("the reader of files", driver::read(driver, link, unwanted)).await
    }
}

impl Clone for Files {
    fn clone(&self) -> Self {
        let (selection, mistake) = (self.selection.clone(), self.mistake.clone());
        let (settings, joining) = (self.settings, self.joining.clone());
        Self { selection, settings, joining, mistake, driver: OnceLock::new() }
    }
}

impl fmt::Debug for Files {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let globs = Vec::from_iter(self.selection.globs.iter().map(|glob| &glob.text));
        f.debug_struct("Files").field("globs", &globs).field("settings", &self.settings).finish()
    }
}
