//! What a source's URL leaves unsaid.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use crate::{Error, Result};

/// What a URL leaves unsaid, for [`AnySource::from_url`](super::AnySource::from_url). An option that the URL's source does not
/// have is an error.
#[derive(Clone, Default)]
#[must_use]
pub struct UrlOptions {
    pub(crate) settings: Vec<(String, String)>,
    pub(crate) group: Option<String>,
    pub(crate) mirror_to: Option<String>,
    pub(crate) complete: bool,
    pub(crate) follow: bool,
    pub(crate) multiline: Option<String>,
    pub(crate) multiline_wait: Option<Duration>,
    pub(crate) container: bool,
    pub(crate) more_paths: Vec<PathBuf>,
    pub(crate) exclusions: Vec<PathBuf>,
    pub(crate) outputs: Vec<PathBuf>,
}

impl UrlOptions {
    /// No options.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a setting for the source's client. Settings may hold secrets, and are never stored.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((key.into(), value.into()));
        self
    }

    /// Joins a Kafka consumer group.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Copies durable checkpoints to a Kafka consumer group.
    pub fn mirror_to(self, group: impl Into<String>) -> Self {
        Self { mirror_to: Some(group.into()), ..self }
    }

    /// Says that files are finished, so that a last line needs no newline.
    pub fn complete(self, complete: bool) -> Self {
        Self { complete, ..self }
    }

    /// Joins the lines of files into records. A line that matches this regular expression starts one.
    pub fn multiline(self, first_line: impl Into<String>) -> Self {
        Self { multiline: Some(first_line.into()), ..self }
    }

    /// How long the last multiline record of a file waits for another line.
    pub fn multiline_wait(self, wait: Duration) -> Self {
        Self { multiline_wait: Some(wait), ..self }
    }

    /// Says that files are the logs of containers.
    pub fn container(self, container: bool) -> Self {
        Self { container, ..self }
    }

    /// Adds a path or a glob to those that files are read from.
    pub fn also(mut self, glob: impl Into<PathBuf>) -> Self {
        self.more_paths.push(glob.into());
        self
    }

    /// Leaves out the files that a glob matches.
    pub fn exclude(mut self, glob: impl Into<PathBuf>) -> Self {
        self.exclusions.push(glob.into());
        self
    }

    /// Says that the source will be followed, so that files which don't exist yet are waited for.
    /// Any source takes this.
    pub fn follow(self, follow: bool) -> Self {
        Self { follow, ..self }
    }

    /// Names a file that the records are written to, so that it is never read. Any source takes this.
    pub fn written_to(mut self, output: impl Into<PathBuf>) -> Self {
        self.outputs.push(output.into());
        self
    }

    /// Refuses the options that are set and not among `allowed`, by their methods' names.
    pub fn allow_only(&self, source: &str, allowed: &[&str]) -> Result<()> {
        let given = [
            ("set", !self.settings.is_empty()),
            ("group", self.group.is_some()),
            ("mirror_to", self.mirror_to.is_some()),
            ("complete", self.complete),
            ("multiline", self.multiline.is_some() || self.multiline_wait.is_some()),
            ("container", self.container),
            ("exclude", !self.exclusions.is_empty()),
            ("also", !self.more_paths.is_empty()),
        ];
        match given.iter().find(|(name, is_set)| *is_set && !allowed.contains(name)) {
            Some((name, _)) => {
                Err(Error::invalid(format!("the option `{name}` does not apply to {source}")))
            }
            None => Ok(()),
        }
    }

    /// Refuses every option but settings, and every setting that is not in one of `keys`.
    pub fn allow_settings(&self, source: &str, keys: &[&[&str]]) -> Result<()> {
        self.allow_only(source, &["set"])?;
        let keys = keys.concat();
        match self.settings.iter().find(|(key, _)| !keys.contains(&key.as_str())) {
            Some((key, _)) => Err(Error::invalid(format!("{source} has no setting {key}"))
                .with_hint(format!("its settings are {}", keys.join(", ")))),
            None => Ok(()),
        }
    }

    /// The last value given for a setting.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }
}

impl fmt::Debug for UrlOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UrlOptions")
            .field("settings", &Vec::from_iter(self.settings.iter().map(|(key, _)| key)))
            .field("group", &self.group)
            .field("mirror_to", &self.mirror_to)
            .field("complete", &self.complete)
            .field("multiline", &(&self.multiline, self.multiline_wait))
            .field("container", &self.container)
            .field("follow", &self.follow)
            .field("more_paths", &self.more_paths)
            .field("exclusions", &self.exclusions)
            .field("outputs", &self.outputs)
            .finish()
    }
}
