//! Reading a config file, and all the checks that need no server.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use clap::parser::ValueSource;
use leftoff::sink::Description;
use leftoff::source::Capabilities;
use leftoff::{Admin, Error, ErrorKind, Job, Pipeline, Result, Sink, Source, SourceInfo};

use super::document::{self, Located, Section};
use crate::client::{BYTE_ORDER_MARK, read_text};
use crate::job::JobFlags;
use crate::remedy::{self, with_flags};
use crate::service::http;

pub(super) struct Config {
    pub store: PathBuf,
    pub may_create: bool,
    /// The address to serve at, with its line in the file.
    pub listen: Option<(SocketAddr, usize)>,
    pub jobs: Vec<Job>,
    pub versions: Vec<u64>,
}

pub(super) struct Loader {
    /// The config's path as the user gave it, for messages. `file` is its absolute path.
    shown: PathBuf,
    file: PathBuf,
    /// The store to use if the file names none, and whether it overrides one that the file names.
    store: (PathBuf, bool),
    follows: bool,
}

/// Which pipelines may have a broken output, such as an unmounted disk, without the config being
/// refused. That is no mistake in the file, so each such pipeline fails alone.
pub(super) enum Excuse {
    None,
    /// The pipelines that have run on this store before.
    Started,
    Unchanged(Vec<u64>),
}

/// A pipeline that has passed its own checks.
struct Checked {
    section: Section,
    source: Capabilities,
    sink: Description,
    version: u64,
}

impl Loader {
    /// Changes to the config's folder, so that relative paths in the config start there.
    pub fn enter(
        file: &Path,
        store: &Path,
        given: Option<ValueSource>,
        once: bool,
    ) -> Result<Self> {
        let unreadable = |cause| {
            Error::invalid(format!("can't read the config {}", file.display())).with_cause(cause)
        };
        let store = match given {
            Some(ValueSource::DefaultValue) | None => store.into(),
            _ => std::path::absolute(store).map_err(unreadable)?,
        };
        let absolute = std::path::absolute(file).map_err(unreadable)?;
        absolute.parent().map_or(Ok(()), std::env::set_current_dir).map_err(unreadable)?;
        let store = (store, given == Some(ValueSource::CommandLine));
        Ok(Self { shown: file.into(), file: absolute, store, follows: !once })
    }

    /// An error about a line of the file.
    pub fn at(&self, line: usize, error: &Error) -> Error {
        let message = format!("{}, line {line}: {}", self.shown.display(), error.summary());
        Error::invalid(message).with_way_out_of(error)
    }

    pub fn load(&self, excuse: &Excuse) -> Result<Config> {
        let text = read_text(&self.file, "the config")?;
        let located = |(line, error)| self.at(line, &error);
        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let document = document::parse(text, self.follows, &expand).map_err(located)?;
        let listen = document.listen.map(|(text, line)| {
            let invalid =
                |why| self.at(line, &Error::invalid(format!("`listen` is not valid: {why}")));
            http::address(&text).map(|address| (address, line)).map_err(invalid)
        });
        let (line, store) = match document.store.filter(|_| !self.store.1) {
            Some((store, line)) => (line, store.into()),
            None => (1, self.store.0.clone()),
        };
        let store = std::path::absolute(store).map_err(|cause| {
            self.at(line, &Error::invalid("`store` is not a path").with_cause(cause))
        })?;
        remedy::suggest_store(&store);
        let listen = listen.transpose()?;
        let stored = match Admin::new(&store).snapshot().and_then(|snapshot| snapshot.sources()) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Held) => {
                Vec::new()
            }
            stored => stored?,
        };

        let checked =
            document.pipelines.into_iter().map(|section| check(section, &store, &stored, excuse));
        let checked = checked.collect::<Located<Vec<_>>>().map_err(located)?;
        (0..checked.len()).rev().try_for_each(|at| check_beside(&checked, at)).map_err(located)?;
        let may_create =
            !(document.no_create || checked.iter().any(|one| one.section.flags.no_create));
        let job = |Checked { section: Section { flags, .. }, version, .. }| {
            let job = Job::new(&flags.name.clone(), move |store| {
                let sink = flags.out.sink()?;
                Ok(flags.pipeline(store, flags.checked_source(&sink)?, sink))
            });
            job.version(version)
        };
        let versions = checked.iter().map(|one| one.version).collect();
        Ok(Config {
            store,
            may_create,
            listen,
            versions,
            jobs: checked.into_iter().map(job).collect(),
        })
    }

    /// Refuses what a reload can't change.
    pub fn check_may_follow(&self, first: &Config, next: Config) -> Result<Config> {
        let address = |config: &Config| config.listen.map(|(address, _)| address);
        if (&first.store, address(first)) == (&next.store, address(&next)) {
            return Ok(next);
        }
        Err(Error::invalid(format!("{} has another `store` or `listen`", self.shown.display()))
            .with_hint("those take a restart"))
    }
}

/// What `${NAME}` or `${file:PATH}` stands for.
fn expand(name: &str) -> Result<String> {
    if let Some(path) = name.strip_prefix("file:") {
        let text = read_text(path.as_ref(), "the file")?;
        return Ok(text.trim_start_matches(BYTE_ORDER_MARK).trim_end_matches(['\r', '\n']).into());
    }
    // The text after `${` may be part of a password, so show it only if it looks like a name.
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let value = Some(name).filter(|_| is_name).and_then(|name| std::env::var(name).ok());
    value.ok_or_else(|| {
        let message = match is_name {
            true => format!("the environment variable {name} is not set, or is not text"),
            false => "what follows ${ is no variable's name".into(),
        };
        Error::invalid(message).with_hint("write ${NAME} for a variable, ${file:PATH} for a file's text, or $${ for those two signs")
    })
}

impl Section {
    /// Pairs an error with a line: that of the key it names, or else that of the first of `keys`
    /// that the section has.
    fn locate(&self, error: Error, keys: &[&str]) -> (usize, Error) {
        let text = with_flags(&error.summary());
        let named = self.lines.iter().find(|(key, _)| text.contains(&format!("`{key}`")));
        let about =
            |word: &str, key: &str| text.contains(word).then(|| self.lines.get(key)).flatten();
        let line = named.map(|(_, line)| line).or_else(|| about("spool", "spool"));
        let line = line.or_else(|| keys.iter().find_map(|key| self.lines.get(*key)));
        (line.copied().unwrap_or(self.line), error)
    }
}

fn check(
    section: Section,
    store: &Path,
    stored: &[SourceInfo],
    excuse: &Excuse,
) -> Located<Checked> {
    let (flags, mut hasher) = (&section.flags, DefaultHasher::new());
    let (of_sink, of_source) =
        (|e| section.locate(e, &["out", "exec"]), |e| section.locate(e, &["url"]));
    flags.out.settings().map_err(|error| section.locate(error, &["out-settings"]))?;
    flags.hash_settings(&mut hasher).map_err(|error| section.locate(error, &["settings"]))?;
    section.arguments.hash(&mut hasher);
    let mut sink = flags.out.sink().map_err(of_sink)?;
    let source = flags.checked_source(&sink).map_err(of_source)?;
    let stored = stored.iter().find(|info| info.name() == flags.name);
    stored
        .iter()
        .try_for_each(|info| source.capabilities().check_binding(info))
        .map_err(of_source)?;
    let is_started = stored.is_some_and(SourceInfo::is_started);
    let is_excused = match excuse {
        Excuse::None => false,
        Excuse::Started => is_started,
        Excuse::Unchanged(versions) => versions.contains(&hasher.finish()),
    };
    let is_local = flags.out.is_command() || !sink.describe().files.is_empty();
    if is_local && !(is_excused && !flags.out.is_command() && sink.probe().is_err()) {
        let has_start = flags.start.is_some() || is_started;
        match Pipeline::probe(store, &source, &mut sink, has_start) {
            // The running pipeline holds the sink, or the failure may pass and the pipeline will
            // wait.
            Err(error) if error.kind() == ErrorKind::Held || error.kind().is_transient() => {}
            probed => probed.map_err(of_sink)?,
        }
    }
    Ok(Checked {
        source: source.capabilities(),
        sink: sink.describe(),
        version: hasher.finish(),
        section,
    })
}

fn check_beside(all: &[Checked], at: usize) -> Located<()> {
    let Checked { section, sink, .. } = &all[at];
    let (ours, others) = (&section.flags, all[..at].iter().chain(&all[at + 1..]));
    for theirs in others.clone().map(|other| &other.section.flags) {
        let is_spool_of =
            |a: &JobFlags, b: &str| a.spool.is_some() && leftoff::spooled::name_for(&a.name) == b;
        if ours.name == theirs.name || is_spool_of(theirs, &ours.name) {
            let error = Error::invalid(format!(
                "the pipeline {:?} has the name {:?} already",
                theirs.name, ours.name
            ));
            return Err(section.locate(error.with_hint("give each a name of its own"), &["name"]));
        }
        if ours.out.is_stdout() && theirs.out.is_stdout() {
            let error =
                Error::invalid(format!("the pipeline {:?} writes to stdout too", theirs.name));
            return Err(section.locate(error.with_hint("give all but one an `out`"), &["out"]));
        }
    }
    let others = others.map(|other| (&*other.section.flags.name, &other.source, &other.sink));
    Pipeline::check_beside(sink, others).map_err(|error| section.locate(error, &["out"]))
}
