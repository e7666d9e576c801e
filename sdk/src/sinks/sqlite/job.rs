//! What the store keeps about its table, and which of the table's checkpoints then count.
//!
//! | the table's count of commits | it means | the checkpoints that count |
//! |---|---|---|
//! | none for this job | it is another table | none, and a new job begins |
//! | the store's, or more | the store may lack the later commits | those of the later commits |
//! | less than the store's | the database was restored | all, and the start of each split that it lacks |

use std::ffi::OsString;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::table::{Kept, Table};
use crate::sink::{Checkpoints, Context};
use crate::sinks::state;
use crate::{Checkpoint, Commit, Result, SourceStore, Split, SplitId};

const KEY: &str = "leftoff.sink.sqlite";
/// The key prefix for each split's checkpoint from before its first row went into the table.
const STARTS: &str = "leftoff.sink.sqlite.start/";

/// One source's work in one table. A dump carries it, so a restored store finds its place too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub id: String,
    pub path: OsString,
    pub table: String,
    /// How many of the job's commits the store has the checkpoints of.
    pub commits: i64,
    /// A run is open, so the table may have one commit more than `commits`.
    pub is_open: bool,
}

impl Job {
    pub fn load(store: &SourceStore) -> Result<Option<Self>> {
        state::load(store, KEY)
    }

    pub fn to_commit(&self) -> Commit {
        state::put(Commit::new(), KEY, self)
    }

    /// A commit that stores this job in place of any other, and drops the other's starts.
    pub fn to_first_commit(&self) -> Commit {
        self.to_commit().remove_prefix(STARTS)
    }

    pub fn checkpoints(&self, kept: &Kept, store: &SourceStore) -> Result<Checkpoints> {
        if kept.commits >= self.commits {
            return Ok(kept.after(self.commits));
        }
        tracing::warn!(
            "the table {:?} has gone back to an earlier commit, so reading goes back too; the rows \
             of a split that has ended since then, such as a deleted log, can't come again",
            self.table
        );
        let starts = store.scan(STARTS)?.into_iter();
        let starts = starts.map(|(_, json)| state::decode::<(SplitId, Checkpoint)>(STARTS, &json));
        starts.chain(kept.after(0).into_iter().map(Ok)).collect()
    }
}

/// The split's name is hashed, as it may be longer than a key can be.
fn start_key(split: &SplitId) -> String {
    format!("{STARTS}{:032x}", xxhash_rust::xxh3::xxh3_128(split.as_bytes()))
}

pub(super) fn note_start(commit: Commit, split: &Split) -> Commit {
    let Some(start) = split.checkpoint() else { return commit };
    let start = start.clone().with_resets(split.resets());
    state::put(commit, &start_key(split.id()), &(split.id(), start))
}

pub(super) fn forget_start(commit: Commit, split: &SplitId) -> Commit {
    commit.remove(start_key(split))
}

/// Gives the store the last commit of an interrupted run, which another sink would otherwise repeat.
pub(in crate::sinks) fn close_interrupted_run(context: &Context) -> Result<()> {
    let store = context.store();
    let Some(job) = Job::load(store)?.filter(|job| job.is_open) else { return Ok(()) };
    let path = Path::new(&job.path);
    let kept = match Table::open(path, &job.table, &job.id, false).and_then(|table| table.kept()) {
        Ok(kept) => kept,
        Err(error) => {
            tracing::warn!(
                "a run was interrupted, and its last records may repeat: {}",
                error.summary()
            );
            Kept::default()
        }
    };
    // If the table is more than one commit ahead, a copy of this store has written to it.
    let is_ahead = kept.commits == job.commits + 1;
    let commits = job.commits + i64::from(is_ahead);
    let kept = if is_ahead { kept.after(commits - 1) } else { Checkpoints::new() };
    context.take_over(kept, Job { is_open: false, commits, ..job }.to_commit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let stored =
            r#"{"id":"3fa9","path":{"Unix":[47,97]},"table":"t","commits":2,"is_open":true}"#;
        let job: Job = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&job).unwrap(), stored);
    }
}
