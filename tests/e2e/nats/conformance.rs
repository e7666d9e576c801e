//! The suite that every source passes.

use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Nats;
use serde_json::Value;

use super::server::{Server, programs};

struct Log {
    server: Server,
    /// Whether it reads every other message only.
    is_filtered: bool,
}

impl Fixture for Log {
    type Source = Nats;

    fn source(&self) -> Nats {
        let source = self.server.source();
        if self.is_filtered { source.subject("orders.eu") } else { source }
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let step = 1 + usize::from(self.is_filtered);
        let values = self.server.append(count * step);
        Ok(values.into_iter().step_by(step).map(String::into_bytes).collect())
    }

    async fn expire(&mut self) -> Result<bool> {
        self.server.api("STREAM.PURGE", Value::Null);
        Ok(true)
    }

    async fn back_up(&mut self) -> Result<bool> {
        self.server.meddle("cp -a jetstream backup");
        Ok(true)
    }

    async fn restore(&mut self) -> Result<()> {
        self.server.meddle("rm -r jetstream; mv backup jetstream");
        Ok(())
    }

    async fn replace(&mut self) -> Result<bool> {
        self.server.create_again();
        Ok(true)
    }
}

async fn passes(is_filtered: bool) {
    for program in programs() {
        let dir = tempfile::tempdir().unwrap();
        let new = async || Log { server: Server::new(&program), is_filtered };
        assert_eq!(conformance::run(&dir, new).await, [""; 0]);
    }
}

#[tokio::test]
async fn a_whole_stream_passes_the_conformance_suite() {
    passes(false).await;
}

#[tokio::test]
async fn one_subject_of_a_stream_passes_the_conformance_suite() {
    passes(true).await;
}
