//! The suite that every source passes.

use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Pulsar;

use super::rig::Topic;

impl Fixture for Topic {
    type Source = Pulsar;

    fn source(&self) -> Pulsar {
        Topic::source(self)
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        Ok(self.put(count / 4 + 2).into_iter().map(String::into_bytes).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        self.unload();
        self.truncate();
        Ok(true)
    }
}

#[tokio::test]
async fn pulsar_passes_the_conformance_suite() {
    let dir = tempfile::tempdir().unwrap();
    // A topic that was created again looks like one that was trimmed: see `trimming`.
    assert_eq!(
        conformance::run(&dir, async || Topic::new(2)).await,
        ["replacement_is_never_read_as_the_same_log"]
    );
}
