//! One suite of checks for every [`Sink`], ours and yours.
//!
//! It runs real pipelines on a real store, and injects a crash, a failure, a reset or a stop at one
//! step after another: before and after each call of the sink, and before and after the work that
//! it has [prepared](super::Prepared). The destination must then hold each record once and each
//! split in order. A sink that is [at least once](super::Guarantee::AtLeastOnce) may repeat
//! records.
//!
//! ```
//! # #[cfg(feature = "file")] {
//! use leftoff::sink::conformance::{self, Fixture};
//! use leftoff::sink::Format;
//! use leftoff::sinks::File;
//!
//! struct Lines(tempfile::TempDir);
//!
//! impl Fixture for Lines {
//!     type Sink = File;
//!
//!     fn sink(&self) -> File {
//!         File::new(self.0.path().join("out")).format(Format::Raw)
//!     }
//!
//!     fn values(&self) -> Vec<Vec<u8>> {
//!         let text = std::fs::read_to_string(self.0.path().join("out")).unwrap_or_default();
//!         text.lines().map(Vec::from).collect()
//!     }
//!
//!     fn shows_uncommitted(&self) -> bool {
//!         true
//!     }
//! }
//!
//! conformance::run(tempfile::tempdir().unwrap(), || Lines(tempfile::tempdir().unwrap()));
//! # }
//! ```

mod struck;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use self::struck::{Blow, Plan, Step, Struck};
use super::{Guarantee, Sink};
use crate::sources::{NewRecord, Scripted};
use crate::threads::sleep_until;
use crate::{Pipeline, Position, Reset, Result, Split, Store};

const NAME: &str = "conformance";
/// Each split, and its count of records. The last is the first one's child.
const SPLITS: [(&str, usize); 3] = [("a", 3), ("b", 2), ("a.child", 2)];
/// A run that takes longer is stopped, and fails the check.
const SLOWEST_RUN: Duration = Duration::from_secs(120);

/// An empty destination. Each round of a check gets a new one.
pub trait Fixture {
    /// The sink under test.
    type Sink: Sink;

    /// A new sink for this destination, as the next process would make it.
    fn sink(&self) -> Self::Sink;

    /// The values that a reader of the destination gets now that no sink is running, in its order.
    /// The suite's values are short ASCII words, and each record's key is its split's name.
    fn values(&self) -> Vec<Vec<u8>>;

    /// Called after a sink has been dropped in place of a crash. The suite can't cut the power, so
    /// this is where to lose what was not synced, if the fixture can.
    fn crash(&mut self) {}

    /// Whether a reader may see records that a recovery then takes back, as at the end of one file.
    /// Otherwise the suite checks after each crash that an exact sink shows only what is committed.
    fn shows_uncommitted(&self) -> bool {
        false
    }
}

/// Runs every check, with stores under `scratch`. It blocks, and needs no runtime.
///
/// # Panics
/// If a check fails, as a test does, naming the check, the step and what is wrong.
pub fn run<F: Fixture>(scratch: impl AsRef<Path>, mut new_fixture: impl FnMut() -> F) {
    let mut rounds = 0..;
    let mut play = |blows: &[(Blow, Step)]| {
        let dir = scratch.as_ref().join(format!("round-{}", rounds.next().unwrap_or_default()));
        let mut round = Round::new(new_fixture(), &dir);
        let steps = round
            .play(blows)
            .unwrap_or_else(|why| panic!("{}: {why}", round.story.join(", then ")));
        let _ = std::fs::remove_dir_all(dir);
        steps
    };
    let steps = play(&[]);
    // The second crash comes within the recovery or soon after it, at another step each time.
    let second_crashes = steps.iter().skip(1).take(11).cycle();
    for (first, second) in steps.iter().zip(second_crashes) {
        play(&[(Blow::Crash, *first), (Blow::Crash, *second)]);
    }
    for blow in [Blow::Failure, Blow::Reset, Blow::Stop] {
        steps.iter().filter(|step| blow.fits(**step)).for_each(|step| drop(play(&[(blow, *step)])));
    }
}

struct Round<F> {
    fixture: F,
    source: Scripted,
    dir: std::path::PathBuf,
    /// What has been done to the sink, for a failure's message.
    story: Vec<String>,
}

fn value(split: &str, offset: usize) -> String {
    format!("{split}-{offset}")
}

impl<F: Fixture> Round<F> {
    fn new(fixture: F, dir: &Path) -> Self {
        Self { fixture, source: Scripted::new(), dir: dir.into(), story: Vec::new() }
    }

    fn fill(&self) -> Result<()> {
        for (split, count) in SPLITS {
            if let Some(parent) = split.strip_suffix(".child") {
                self.source.split(parent, [split])?;
            }
            let record = |offset| NewRecord::new(value(split, offset)).key(split);
            self.source.append(split, (0..count).map(record))?;
        }
        Ok(())
    }

    /// Makes one run for each injected fault, and then a run to the end, whose steps it returns.
    fn play(&mut self, blows: &[(Blow, Step)]) -> Result<Vec<Step>, String> {
        self.fill().map_err(|error| error.summary())?;
        let may_rewind = blows.iter().any(|(blow, _)| *blow == Blow::Reset);
        for blow in blows {
            self.run(Some(*blow))?;
            if matches!(blow.0, Blow::Failure | Blow::Reset) {
                self.check(may_rewind)?;
            }
        }
        self.story.push("a run to the end".into());
        let steps = self.run(None)?;
        self.check(may_rewind).map(|()| steps)
    }

    fn run(&mut self, blow: Option<(Blow, Step)>) -> Result<Vec<Step>, String> {
        let opened = Store::options().create(true).control_socket(false).open(&self.dir);
        let store = opened.map_err(|error| error.summary())?;
        let rewound = store.source(NAME).map_err(|error| error.summary())?;
        let rewind = move || {
            rewound.reset(Reset::new("conformance").set("b", Position::Offset(0))).map(drop)
        };
        let plan = Arc::new(Plan::new(blow, Box::new(rewind)));
        let sink = Struck { sink: self.fixture.sink(), plan: plan.clone() };
        let pipeline = Pipeline::new(&store, NAME, self.source.clone(), sink).stop_at_end(true);
        let mut is_late = false;
        let stop = async {
            tokio::select! {
                () = plan.stop.notified() => {}
                _ = sleep_until(std::time::Instant::now() + SLOWEST_RUN) => is_late = true,
            }
        };
        let result = crate::consumer::blocking::wait(pipeline.run(stop));
        self.story.extend(plan.fallen());
        let stored = store.source(NAME).and_then(|source| source.splits());
        let stored = store.close().and(stored).map_err(|error| error.summary())?;
        match result {
            _ if is_late => return Err(format!("the run did not end within {SLOWEST_RUN:?}")),
            _ if plan.has_crashed() => {
                self.fixture.crash();
                if plan.is_in_store.load(Ordering::Relaxed) {
                    self.check_only_committed_is_shown(&stored)?;
                }
            }
            Err(error) => return Err(format!("the run failed: {error:#}")),
            Ok(_) => {}
        }
        Ok(plan.steps.lock().clone())
    }

    fn is_exact(&self) -> bool {
        self.fixture.sink().describe().guarantee == Guarantee::ExactlyOnce
    }

    fn check_only_committed_is_shown(&self, stored: &[Split]) -> Result<(), String> {
        if self.fixture.shows_uncommitted() || !self.is_exact() {
            return Ok(());
        }
        let next = |split: &Split| split.position().and_then(Position::offset).unwrap_or(0);
        let mut uncommitted = stored.iter().map(|split| value(split.id(), next(split) as usize));
        let shown = self.fixture.values();
        uncommitted.find(|value| shown.iter().any(|shown| shown == value.as_bytes())).map_or(
            Ok(()),
            |value| {
                Err(format!(
                    "{value} is shown before it is committed; see `Fixture::shows_uncommitted`"
                ))
            },
        )
    }

    fn check(&self, mut may_rewind: bool) -> Result<(), String> {
        let values = self.fixture.values();
        let values = Vec::from_iter(values.iter().map(|value| String::from_utf8_lossy(value)));
        let is_exact = self.is_exact();
        let wrong = |what: String| Err(format!("{what}; the destination has {values:?}"));
        // The count of each split's records that have come so far.
        let mut next = BTreeMap::from(SPLITS.map(|(split, _)| (split, 0)));
        for found in &values {
            let mut all = SPLITS
                .iter()
                .flat_map(|(split, count)| (0..*count).map(move |offset| (*split, offset)));
            let Some((split, offset)) = all.find(|(split, offset)| value(split, *offset) == *found)
            else {
                return wrong(format!("{found:?} is no record"));
            };
            let next = next.entry(split).or_default();
            if offset > *next {
                return wrong(format!("{} is lost or out of order", value(split, *next)));
            } else if offset == *next {
                *next += 1;
            } else if is_exact && (split, offset) == ("b", 0) && std::mem::take(&mut may_rewind) {
                *next = 1;
            } else if is_exact {
                return wrong(format!("{found} is repeated"));
            }
        }
        match SPLITS.iter().find(|(split, count)| next[split] < *count) {
            Some((split, _)) => wrong(format!("{} is lost", value(split, next[split]))),
            None => Ok(()),
        }
    }
}
