//! The conformance suite says what it waits for when a source or a fixture stalls.
//!
//! Each test runs itself again in a process of its own, whose harness captures its output.

use std::future::pending;
use std::process::Command;

use leftoff::conformance::{self, Fixture};
use leftoff::source::{Known, Link, SplitInfo, Target};
use leftoff::sources::Scripted;
use leftoff::{Checkpoint, Result, Source, SplitId};

const FIRST_CHECK: &str = "reads_every_record_and_then_only_new_ones";
const PATIENCE: &str = "LEFTOFF_CONFORMANCE_PATIENCE";
const IS_CHILD: &str = "LEFTOFF_TEST_STALLS";

#[derive(Clone, Copy, PartialEq)]
enum Stall {
    List,
    Read,
    Close,
    Append,
}

#[derive(Clone)]
struct Stalling(Scripted, Stall);

impl Stalling {
    async fn stall_at(&self, here: Stall) {
        if self.1 == here {
            pending::<()>().await;
        }
    }
}

impl Source for Stalling {
    async fn list(&self, known: &Known) -> Result<Vec<SplitInfo>> {
        self.stall_at(Stall::List).await;
        self.0.list(known).await
    }

    async fn locate(&self, splits: &[SplitId], at: Target) -> Result<Vec<Option<Checkpoint>>> {
        self.0.locate(splits, at).await
    }

    async fn read(&self, link: Link) -> Result<()> {
        self.stall_at(Stall::Read).await;
        let read = self.0.read(link).await;
        self.stall_at(Stall::Close).await;
        read
    }
}

impl Fixture for Stalling {
    type Source = Self;

    fn source(&self) -> Self {
        self.clone()
    }

    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        self.stall_at(Stall::Append).await;
        self.0.append("a", vec!["x"; count]).map(|()| vec![b"x".into(); count])
    }
}

async fn expect_report(stall: Stall, awaited: &str) {
    if std::env::var_os(IS_CHILD).is_some() {
        let dir = tempfile::tempdir().unwrap();
        conformance::run(&dir, async || Stalling(Scripted::new(), stall)).await;
        return;
    }
    let test = std::thread::current().name().unwrap().to_owned();
    let mut child = Command::new(std::env::current_exe().unwrap());
    // Less than the ten seconds after which a close gives up by itself.
    child.args(["--exact", &test]).env(IS_CHILD, "1").env(PATIENCE, "8");
    let output = child.env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    let count = |text: &str| {
        text.lines().filter(|line| line.contains(FIRST_CHECK) && line.contains(awaited)).count()
    };
    assert!(count(&stderr) >= 2, "it was not said again and again on stderr: {stderr}");
    assert!(
        !output.status.success() && count(&stdout) == 1,
        "the failure does not say it: {stdout}"
    );
}

#[tokio::test]
async fn a_listing_that_stalls_is_reported_as_a_start() {
    expect_report(Stall::List, "a consumer to start").await;
}

#[tokio::test]
async fn a_read_that_stalls_is_reported_as_a_batch() {
    expect_report(Stall::Read, "a batch").await;
}

#[tokio::test]
async fn a_read_that_does_not_return_is_reported_as_a_close() {
    expect_report(Stall::Close, "a consumer to close").await;
}

#[tokio::test]
async fn an_append_that_stalls_is_reported_as_the_fixture() {
    expect_report(Stall::Append, "the fixture's append").await;
}
