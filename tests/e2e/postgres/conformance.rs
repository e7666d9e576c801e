//! The suite that every source passes.

use leftoff::Result;
use leftoff::conformance::{self, Fixture};
use leftoff::sources::Postgres;

use super::rig::{Db, ITEMS};

struct Items(Db);

impl Fixture for Items {
    type Source = Postgres;

    fn source(&self) -> Postgres {
        self.0.source().login("admin", "hunter2")
    }

    fn secrets(&self) -> Vec<String> {
        vec!["hunter2".into()]
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        let ids = [self.0.add(count / 2), self.0.add(count - count / 2)].concat();
        Ok(ids.iter().map(|id| id.to_string().into_bytes()).collect())
    }

    fn keeps_committed_records(&self) -> bool {
        false
    }

    fn essence(&self, value: &[u8]) -> Vec<u8> {
        let event: serde_json::Value = serde_json::from_slice(value).unwrap();
        event["after"]["id"].to_string().into_bytes()
    }

    async fn expire(&mut self) -> Result<bool> {
        self.0.advance_slot();
        Ok(true)
    }

    async fn replace(&mut self) -> Result<bool> {
        self.0.drop_slot();
        self.0.sql("CREATE DATABASE @");
        self.0.database = self.0.name.clone();
        self.0.create(ITEMS);
        Ok(true)
    }
}

#[tokio::test]
async fn postgres_passes_the_conformance_suite() {
    let dir = tempfile::tempdir().unwrap();
    assert_eq!(conformance::run(&dir, async || Items(Db::new(ITEMS))).await, [""; 0]);
}
