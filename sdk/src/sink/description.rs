//! What a sink says about itself.

use std::path::PathBuf;
use std::time::Duration;

/// How often a record may arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Guarantee {
    /// A crash or a failure may repeat the last records.
    AtLeastOnce,
    /// Only a reset repeats any.
    ExactlyOnce,
}

/// When the records that a sink has taken are committed: at whichever of these comes first.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Pace {
    /// The sink has taken this many records. No limit by default.
    pub records: u64,
    /// The records took about this much memory. 8 MiB by default.
    pub bytes: usize,
    /// No record has come for this long, or for up to three times as long after a batch of several.
    /// If this is less than `longest`, the first batch after such a silence is committed at once.
    /// 50 ms by default.
    pub idle: Duration,
    /// The oldest record has waited this long. 250 ms by default.
    pub longest: Duration,
    /// For a sink that is at least once: a commit counts only when a [`check`](super::Sink::check)
    /// succeeds this long after it. Zero by default.
    pub linger: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        let (idle, longest) = (Duration::from_millis(50), Duration::from_millis(250));
        Self { records: u64::MAX, bytes: 8 << 20, idle, longest, linger: Duration::ZERO }
    }
}

/// What [`Sink::describe`](super::Sink::describe) gives.
#[derive(Clone, Debug)]
#[must_use]
#[non_exhaustive]
pub struct Description {
    /// The sink's own guarantee.
    pub guarantee: Guarantee,
    /// When to commit.
    pub pace: Pace,
    /// See [`writes`](Self::writes).
    pub files: Vec<PathBuf>,
    /// See [`fills`](Self::fills).
    pub filled: Option<(PathBuf, String)>,
    /// The URL of the topic that it writes to, as a source would name it.
    pub topic: Option<String>,
}

impl Description {
    /// A sink at the default pace, with no local files.
    pub fn new(guarantee: Guarantee) -> Self {
        Self { guarantee, pace: Pace::default(), files: Vec::new(), filled: None, topic: None }
    }

    /// Changes the pace.
    pub fn paced(mut self, change: impl FnOnce(&mut Pace)) -> Self {
        change(&mut self.pace);
        self
    }

    /// Names a file that the sink may write, or a typical one if its names vary. A pipeline refuses
    /// to start if that file is among the store's, or if its source would read it.
    pub fn writes(mut self, file: impl Into<PathBuf>) -> Self {
        self.files.push(file.into());
        self
    }

    /// Names the file or folder that keeps its records, and the `part` of it if it has parts, such
    /// as tables. A pipeline notes there what it was filled from, and refuses to fill it again from
    /// the same source under another name or store.
    pub fn fills(self, path: impl Into<PathBuf>, part: &str) -> Self {
        Self { filled: Some((path.into(), part.into())), ..self }
    }
}
