//! What a sink keeps in its source's state, as JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Commit, Error, Result, SourceStore};

pub(super) fn load<T: DeserializeOwned>(store: &SourceStore, key: &str) -> Result<Option<T>> {
    store.get(key)?.map(|bytes| decode(key, &bytes)).transpose()
}

pub(super) fn decode<T: DeserializeOwned>(key: &str, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|cause| {
        Error::invalid(format!("the output's state under {key} can't be read"))
            .with_cause(cause)
            .with_hint("if a dump was edited, restore it with that key as it was, or without it")
    })
}

pub(super) fn put(commit: Commit, key: &str, state: &impl Serialize) -> Commit {
    commit.put(key, serde_json::to_vec(state).unwrap_or_default())
}

/// Names one source's work in a destination that other sources and stores may share.
pub(super) fn new_job() -> String {
    format!("{:012x}", fastrand::u64(..1 << 48))
}
