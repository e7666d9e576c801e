//! What the store keeps about the transactions, and what the broker's number then means.
//!
//! Before a transaction is committed, its checkpoints are stored under a new number, and the number
//! is sent in the transaction as a group's offset. So the broker says which was the last to commit.

use serde::{Deserialize, Serialize};

use crate::sink::{Checkpoints, Context, Stamp};
use crate::sinks::state;
use crate::{Commit, Result, SourceStore, Split};

const KEY: &str = "leftoff.sink.kafka";
/// The prefix of one key for each split's checkpoint. All of them together may be more than one
/// value can hold.
const CHECKPOINTS: &str = "leftoff.sink.kafka.intent/";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct State {
    pub job: String,
    pub topic: String,
    pub stamp: Stamp,
    /// The topic's count of partitions when the job began. Records with no key use only those
    /// partitions, so they stay in order if more are added.
    pub partitions: i32,
    /// The number of the last transaction that is known to have committed.
    pub done: Option<i64>,
    /// The number of a transaction that may have committed.
    pub intent: Option<i64>,
    /// The checkpoints of `intent`'s transaction, or with no intent, of one that has committed.
    #[serde(skip)]
    pub checkpoints: Checkpoints,
}

#[derive(Debug, PartialEq)]
pub(super) enum Finding {
    /// No transaction has committed since the last that was known.
    NotCommitted,
    Committed,
    /// The broker has no number. Offsets expire, so the intent may have committed or not.
    CantTell,
    /// The broker's number is not one that this store made: a copy of the store has gone on.
    Ahead,
    /// The cluster has gone back to before a transaction that had committed.
    Behind,
}

impl State {
    pub fn load(store: &SourceStore) -> Result<Option<Self>> {
        let Some(state) = state::load::<Self>(store, KEY)? else { return Ok(None) };
        let checkpoints =
            store.scan(CHECKPOINTS)?.into_iter().map(|(_, json)| state::decode(CHECKPOINTS, &json));
        Ok(Some(Self { checkpoints: checkpoints.collect::<Result<_>>()?, ..state }))
    }

    pub fn to_commit(&self) -> Commit {
        let commit = state::put(Commit::new().remove_prefix(CHECKPOINTS), KEY, self);
        let put =
            |commit, (index, entry)| state::put(commit, &format!("{CHECKPOINTS}{index}"), &entry);
        self.checkpoints.iter().enumerate().fold(commit, put)
    }

    /// Numbers rise by random steps, so that two copies of a store don't take each other's
    /// transaction for their own.
    pub fn intend(&mut self, checkpoints: &Checkpoints, step: u32) -> i64 {
        self.checkpoints = checkpoints.clone();
        *self.intent.insert(self.done.unwrap_or(0).saturating_add(1 + i64::from(step)))
    }

    /// The state's checkpoints, less those that the store has passed while it had another sink.
    pub fn not_behind(&self, context: &Context) -> Result<Checkpoints> {
        let mut checkpoints = Checkpoints::new();
        for (split, checkpoint) in &self.checkpoints {
            let stored = context.split(split)?;
            if stored.iter().filter_map(Split::checkpoint).all(|at| checkpoint.may_follow(at)) {
                checkpoints.insert(split.clone(), checkpoint.clone());
            }
        }
        Ok(checkpoints)
    }

    pub fn is_ahead_of(&self, context: &Context) -> Result<bool> {
        self.not_behind(context)?.iter().try_fold(false, |is_ahead, (split, checkpoint)| {
            let differs = |stored: Split| stored.position() != Some(checkpoint.position());
            Ok(is_ahead || context.split(split)?.is_some_and(differs))
        })
    }

    pub fn finding(&self, number: Option<i64>) -> Finding {
        match number {
            None if self.intent.is_some() => Finding::CantTell,
            None => Finding::NotCommitted,
            number if number == self.intent => Finding::Committed,
            number if number == self.done => Finding::NotCommitted,
            number if number > self.done => Finding::Ahead,
            _ => Finding::Behind,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"job":"3fa9","topic":"t","stamp":{"store":"id","restore":null},"partitions":3,"done":10,"intent":20}"#;

    #[test]
    fn the_stored_bytes_stay_as_they_are() {
        let state: State = serde_json::from_str(STORED).unwrap();
        assert_eq!(serde_json::to_string(&state).unwrap(), STORED);
    }

    #[test]
    fn each_number_of_the_broker_has_one_meaning() {
        use Finding::*;
        for (done, intent, number, finding) in [
            (Some(10), Some(20), Some(20), Committed),
            (Some(10), Some(20), Some(10), NotCommitted),
            (Some(10), Some(20), None, CantTell),
            (Some(10), Some(20), Some(15), Ahead),
            (Some(10), Some(20), Some(21), Ahead),
            (Some(10), Some(20), Some(9), Behind),
            (Some(10), None, None, NotCommitted),
            (Some(10), None, Some(11), Ahead),
            (None, Some(20), Some(5), Ahead),
            (None, None, None, NotCommitted),
        ] {
            let state = State { done, intent, ..serde_json::from_str(STORED).unwrap() };
            assert_eq!(state.finding(number), finding, "{done:?} {intent:?} {number:?}");
        }
    }
}
