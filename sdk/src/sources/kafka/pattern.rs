//! Which topics a pattern matches, and what a listing says of those that have come and gone.

use regex::bytes::{Regex, RegexBuilder};

use super::brokers::Topics;
use super::place::{self, Partition};
use super::settings::Settings;
use crate::source::{Known, SplitInfo};
use crate::{Checkpoint, Error, Position, Result, Split, Status};

const LONGEST_PATTERN_BYTES: usize = 4096;
/// A short pattern can ask for a huge program, as `(a{1000}){1000}` does.
const LARGEST_PROGRAM_BYTES: usize = 256 << 10;

/// A regular expression for the whole of a topic's name, or what is wrong with it.
#[derive(Clone)]
pub(super) struct Pattern {
    pub text: String,
    regex: Result<Regex>,
}

impl Pattern {
    pub fn new(text: String) -> Self {
        Self { regex: compile(&text), text }
    }

    pub fn check(&self) -> Result<()> {
        self.regex.as_ref().map(drop).map_err(Error::clone)
    }

    /// Kafka keeps its own state in topics whose names start with two underscores.
    pub fn matches(&self, topic: &str) -> bool {
        !topic.starts_with("__")
            && self.regex.as_ref().is_ok_and(|regex| regex.is_match(topic.as_bytes()))
    }
}

fn compile(text: &str) -> Result<Regex> {
    if !(1..=LONGEST_PATTERN_BYTES).contains(&text.len()) {
        let bytes = text.len();
        let message =
            format!("a topic pattern has 1 to {LONGEST_PATTERN_BYTES} bytes, not {bytes}");
        return Err(Error::invalid(message));
    }
    let build = |text: &str| {
        RegexBuilder::new(text).unicode(false).size_limit(LARGEST_PROGRAM_BYTES).build()
    };
    // Compile the pattern alone first: `a)|(b` would be valid between the anchors, and escape them.
    build(text).and_then(|_| build(&format!("^(?:{text})$"))).map_err(|cause| {
        Error::invalid(format!("the topic pattern {text:?} is not valid"))
            .with_cause(cause)
            .with_hint(r"it is a regular expression for the whole name, such as orders\..*")
    })
}

/// What has become of the topic that a checkpoint is in.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// Nothing shows that the topic was replaced or deleted.
    Same,
    /// It matched the pattern, and the broker that was asked does not have it.
    Absent,
    /// It matched the pattern, and a new topic has its name.
    Recreated,
    /// A named topic was re-created, or the address leads to another cluster. Only a reset lets
    /// reading go on.
    Replaced(String),
}

pub(super) fn fate(settings: &Settings, topics: &Topics, of: &Partition, at: &Checkpoint) -> Fate {
    let (was, now) = (at.identity(), topics.identity(of));
    if let Some(how) = place::replacement(was, &place::identity(&topics.cluster_id, "")) {
        return Fate::Replaced(how);
    }
    match place::replacement(was, now) {
        _ if topics.absent.contains(&*of.topic) => Fate::Absent,
        // `topics` was fetched before the pattern matched this topic, and says nothing of it.
        _ if now.is_empty() => Fate::Same,
        Some(_) if settings.only_matches(&of.topic) => Fate::Recreated,
        Some(how) => Fate::Replaced(how),
        None => Fate::Same,
    }
}

/// The stored splits that were being read from topics that only the pattern names.
pub(super) fn unfinished<'a>(
    settings: &'a Settings,
    known: &'a Known,
) -> impl Iterator<Item = Partition> + 'a {
    let is_from_kafka =
        |split: &Split| split.checkpoint().is_some_and(|at| !at.identity().is_empty());
    known
        .iter()
        .filter(move |split| split.status() == Status::Active && is_from_kafka(split))
        .filter_map(|split| Partition::of(split.id()))
        .filter(|partition| settings.only_matches(&partition.topic))
}

/// The splits to list, and whether a re-created topic waits for the store to drop the old topic's
/// splits.
///
/// The store drops the tombstones that a listing leaves out. A deleted topic's tombstones are left
/// out, so that a new topic of the same name is new to the store too, and is read from its
/// beginning.
pub(super) fn listing(
    settings: &Settings,
    topics: &Topics,
    known: &Known,
) -> (Vec<SplitInfo>, bool) {
    let fate = |split: &Split| {
        Some(fate(settings, topics, &Partition::of(split.id())?, split.checkpoint()?))
    };
    let is_deleted = |split: &Split| split.status() == Status::Deleted;
    let (mut splits, mut is_waiting) = (Vec::new(), false);
    for partition in topics.partitions() {
        let id = partition.split();
        let namesake = known.get(&id).filter(|split| fate(split) == Some(Fate::Recreated));
        is_waiting |= namesake.is_some();
        if !namesake.is_some_and(is_deleted) {
            let start = Checkpoint::new(Position::Beginning);
            splits.push(
                SplitInfo::new(id).starts_at(start.with_identity(topics.identity(partition))),
            );
        }
    }
    if settings.pattern.is_some() {
        // Only a feed can record a possible gap, so a deleted topic's splits stay listed until
        // their feeds have ended them.
        let gone = unfinished(settings, known).filter(|partition| !topics.has(partition));
        splits.extend(gone.map(|partition| SplitInfo::new(partition.split())));
        // Keep the tombstones of topics outside the pattern, so that an operator's deletion holds.
        // The tombstones of partitions that still exist are kept by being listed above.
        let is_outside = |split: &&Split| {
            Partition::of(split.id())
                .is_none_or(|p| !topics.has(&p) && !settings.only_matches(&p.topic))
        };
        let kept = known.iter().filter(|split| is_deleted(split)).filter(is_outside);
        splits.extend(kept.map(|split| SplitInfo::new(split.id()).kept()));
    }
    (splits, is_waiting)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_whole_names_and_none_of_kafka_s_own() {
        for (pattern, topic, matches) in [
            ("a|b", "a", true),
            ("a|b", "ab", false),
            ("^orders.*$", "orders.eu", true),
            ("orders", "old-orders", false),
            (".*", "_mine", true),
            (".*", "__consumer_offsets", false),
        ] {
            assert_eq!(Pattern::new(pattern.into()).matches(topic), matches, "{pattern} {topic}");
        }
    }

    #[test]
    fn a_bad_or_huge_pattern_is_refused() {
        let (long, deep) = ("a".repeat(5000), format!("{}a{}", "(".repeat(2000), ")".repeat(2000)));
        for pattern in ["", "*", "a)|(b", "[", "(a{1000}){1000}", "a{99999999999}", &long, &deep] {
            let error = Pattern::new(pattern.into()).check().unwrap_err();
            assert!(error.to_string().contains("topic pattern"), "{error}");
        }
    }
}
