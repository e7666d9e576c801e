//! What would mend an error, as data.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Position, SplitId};

/// One way to mend an [`Error`](crate::Error), for a program to act on or to put in its own words.
/// `Display` gives it in plain words.
///
/// ```
/// use leftoff_store::{Error, ErrorKind, Remedy};
///
/// let error = Error::new(ErrorKind::Expired, "orders:3 has left the source")
///     .with_remedy(Remedy::Delete { splits: vec!["orders:3".into()] });
///
/// assert!(matches!(error.remedies(), [Remedy::Delete { splits }] if splits[0] == "orders:3"));
/// assert_eq!(error.hint(), Some("delete \"orders:3\" from the store, which gives up its rest"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Remedy {
    /// Reset these splits. The SDK's `reset::Request::for_remedy` finds their positions.
    Reset {
        /// The splits.
        splits: Vec<SplitId>,
        /// Where to.
        to: ResetTo,
    },
    /// Reset every split to its earliest position in a source whose URL differs from the stored
    /// one.
    StartOver {
        /// That source's URL, which holds no secret.
        url: String,
    },
    /// Delete these splits, which gives up what is unread in them and releases their children.
    Delete {
        /// The splits.
        splits: Vec<SplitId>,
    },
    /// Start the consumer with `OnExpired::Earliest`, which records each gap and goes on.
    AcceptGaps,
    /// Run the pipeline with `skip_rejected`, which records each rejected record and goes on.
    SkipRejected,
    /// Reset every split to its earliest position, which replays what an output has lost.
    Replay,
    /// Reset every split to where a Kafka consumer group is, which skips what lies between.
    FollowGroup {
        /// Its name.
        group: String,
    },
    /// Move a Kafka consumer group back to the store's checkpoints.
    MoveGroup {
        /// The source's URL, which names the group.
        url: String,
    },
    /// Raise one of the source's limits.
    RaiseLimit {
        /// The setting, such as `max.line.bytes`.
        setting: String,
        /// What it was set to, or `None` if it was left at its default.
        set_to: Option<u64>,
    },
    /// Give the source these settings, or other values for them.
    Configure {
        /// Their keys, such as `ssl.ca.location`.
        settings: Vec<String>,
    },
    /// Leave the files that a glob matches out of the source.
    Exclude {
        /// The glob.
        glob: String,
    },
    /// Keep this source's checkpoints under another name in the store.
    UseAnotherName,
    /// Salvage what is still good in the store as a [dump](crate::dump), and restore that into a
    /// new one.
    Salvage,
    /// Read the store's history, which shows the changes that were made.
    ReadHistory,
}

/// Where a [`Remedy::Reset`] puts its splits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ResetTo {
    /// The first record that the source still holds.
    Earliest,
    /// After its last record.
    Latest,
    /// This position, which is past a record that can't be read or delivered.
    Position(Position),
}

impl Remedy {
    /// A [`Reset`](Self::Reset) of one split.
    pub fn reset(split: impl Into<SplitId>, to: ResetTo) -> Self {
        Self::Reset { splits: vec![split.into()], to }
    }

    /// A [`Delete`](Self::Delete) of one split.
    pub fn delete(split: impl Into<SplitId>) -> Self {
        Self::Delete { splits: vec![split.into()] }
    }

    /// A [`Configure`](Self::Configure) of these keys.
    pub fn configure(settings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::Configure { settings: settings.into_iter().map(Into::into).collect() }
    }
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Reset { splits, to } => {
                write!(f, "reset {} to ", named(splits))?;
                match to {
                    ResetTo::Earliest => {
                        f.write_str("the earliest position, to read all that is there")
                    }
                    ResetTo::Latest => f.write_str("the latest position, to read only what is new"),
                    ResetTo::Position(position) => write!(f, "{position}, which skips that record"),
                }
            }
            Self::StartOver { url } => {
                write!(f, "reset every split to the earliest position of {url}")
            }
            Self::Delete { splits } => {
                let whose = if splits.len() == 1 { "its" } else { "their" };
                write!(f, "delete {} from the store, which gives up {whose} rest", named(splits))
            }
            Self::AcceptGaps => {
                f.write_str("start with OnExpired::Earliest, which records each gap and goes on")
            }
            Self::SkipRejected => {
                f.write_str("run with skip_rejected, which records each skip and goes on")
            }
            Self::FollowGroup { group } => write!(f, "reset every split to group {group}"),
            Self::MoveGroup { .. } => f.write_str("move the group back to the store's checkpoints"),
            Self::Replay => {
                f.write_str("reset every split to the earliest position, to deliver it all again")
            }
            Self::RaiseLimit { setting, .. } => write!(f, "raise the limit {setting}"),
            Self::Configure { settings } => write!(f, "set {}", settings.join(" and ")),
            Self::Exclude { glob } => write!(f, "exclude {glob:?} from the source"),
            Self::UseAnotherName => f.write_str("read it under another name"),
            Self::Salvage => f.write_str(
                "salvage what is still good as a dump, then restore that into a new store",
            ),
            Self::ReadHistory => f.write_str("read the store's history"),
        }
    }
}

fn named(splits: &[SplitId]) -> String {
    match splits {
        [] => "no split".into(),
        [split] => format!("{split:?}"),
        [first, others @ ..] => format!("{first:?} and {} more", others.len()),
    }
}
