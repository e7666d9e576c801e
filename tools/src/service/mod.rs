//! What `ingest` and `run` need as a process that may run for long.

mod descriptors;
pub(crate) mod http;
mod recorder;
pub(crate) mod signals;

use std::path::Path;

use leftoff::source::kit::unblock;
use leftoff::{Result, Store};

use crate::client;

/// Runs `work` in a process that may hold many files open.
pub(crate) fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    descriptors::raise_limit();
    descriptors::reserve_table();
    client::block_on(work)
}

pub(crate) async fn open_store(dir: &Path, create: bool) -> Result<Store> {
    let dir = dir.to_owned();
    unblock("opening the store", async move { Store::options().create(create).open(dir) }).await
}

pub(crate) fn close_store(store: Store) {
    if let Err(error) = store.close() {
        tracing::warn!("every commit is kept, but the store did not close: {}", error.summary());
    }
}
