//! A store in a scratch folder that a test can close, crash and look into.

use leftoff_store::{ErrorKind, Position, Result, SourceStore, Split, Status, Store};
use tempfile::TempDir;

pub struct Scratch {
    pub store: Store,
    pub source: SourceStore,
    pub dir: TempDir,
}

impl Scratch {
    pub fn new() -> Self {
        Self::at(tempfile::tempdir().unwrap())
    }

    pub fn at(dir: TempDir) -> Self {
        let store = Store::open_or_create(&dir).unwrap();
        Self { source: store.source("s").unwrap(), store, dir }
    }

    pub fn reopen(self) -> Self {
        self.store.close().unwrap();
        Self::at(self.dir)
    }

    /// Goes on from a copy of the files as they are now, which is what a kill leaves.
    pub fn crash(self) -> Self {
        let copy = tempfile::tempdir().unwrap();
        for name in ["state.redb", "journal"] {
            std::fs::copy(self.dir.path().join(name), copy.path().join(name)).unwrap();
        }
        Self::at(copy)
    }

    pub fn commit(&self, split: &str, position: &str) {
        self.source.acquire(split).unwrap().commit(at(position)).unwrap();
    }

    pub fn split(&self, split: &str) -> Split {
        self.source.find(split).unwrap().unwrap_or_else(|| panic!("no split {split}"))
    }

    #[track_caller]
    pub fn expect(&self, split: &str, status: Status, position: Option<&str>) {
        let found = self.split(split);
        assert_eq!((found.status(), found.position()), (status, position.map(at).as_ref()));
    }

    /// Runs a call that must be refused, and leave every split and all state as they were.
    #[track_caller]
    pub fn refused<T: std::fmt::Debug>(&self, kind: ErrorKind, call: impl FnOnce() -> Result<T>) {
        let all = || (self.source.splits().unwrap(), self.source.scan("").unwrap());
        let before = all();
        assert_eq!(call().unwrap_err().kind(), kind);
        assert_eq!(all(), before);
    }
}

pub fn at(position: &str) -> Position {
    position.parse().unwrap()
}
