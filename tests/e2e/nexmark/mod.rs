//! Nexmark needs no server.

use leftoff::conformance::{self, Fixture};
use leftoff::sources::Nexmark;
use leftoff::{Consumer, Result, Store, Timestamp};
use leftoff_tests::{rng, values};
use serde_json::Value;
use tempfile::TempDir;

use crate::tool;

struct Auctions {
    events: usize,
    base_time: Timestamp,
}

impl Fixture for Auctions {
    type Source = Nexmark;

    fn source(&self) -> Nexmark {
        Nexmark::new().events(self.events as u64).splits(3).base_time(self.base_time)
    }

    /// What is to come is taken from one split, read in one go into another store.
    async fn append(&mut self, count: usize) -> Result<Vec<Vec<u8>>> {
        self.events += count;
        let dir = TempDir::new().unwrap();
        let store = Store::open_or_create(dir.path().join("store"))?;
        let whole = Consumer::builder(&store, "whole", self.source().splits(1));
        let (mut consumer, mut all) = (whole.stop_at_end(true).start().await?, Vec::new());
        while let Some(batch) = consumer.next().await? {
            all.extend(batch.iter().map(|record| record.value().unwrap().to_vec()));
            batch.ack();
        }
        consumer.close().await?;
        assert_eq!(all.len(), self.events);
        Ok(all.split_off(self.events - count))
    }

    fn grows_while_read(&self) -> bool {
        false
    }

    async fn replace(&mut self) -> Result<bool> {
        *self = Self { events: 0, base_time: Timestamp::now() };
        Ok(true)
    }
}

#[tokio::test]
async fn nexmark_passes_the_conformance_suite() {
    let auctions = async || Auctions { events: 0, base_time: Timestamp::UNIX_EPOCH };
    let not_applicable = conformance::run(TempDir::new().unwrap().path(), auctions).await;
    assert_eq!(
        not_applicable,
        ["follows_new_records", "expiry_fails_and_auto_reset_records_a_gap"]
    );
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(text.lines());
    lines.sort_unstable();
    lines
}

/// `ingest_under_kills` keeps to one URL, and this log grows by a change of its URL.
#[test]
fn runs_under_repeated_sigkill_give_the_same_events_as_one_that_is_left_alone() {
    const ROUND: usize = 1500;
    const KILLS: usize = 6;
    let (tool, mut rng) = (tool(), rng());
    let url = |rounds: usize| format!("nexmark:?events={}&splits=3", rounds * ROUND);
    let lines = || {
        let bytes = std::fs::read(tool.path("out")).unwrap_or_default();
        bytes.iter().filter(|byte| **byte == b'\n').count()
    };
    for round in 0..KILLS {
        let paced = url(round + 1) + "&rate=3000";
        let mut running = tool.spawn(["ingest", &paced, "--name", "a", "--out", "out", "--follow"]);
        let enough = round * ROUND + rng.usize(1..=ROUND);
        running.wait_until("it has written some of this round", |_| lines() >= enough);
        assert_eq!(running.kill().code, None);
    }
    tool.ok(["ingest", &url(KILLS), "--name", "a", "--out", "out"]);
    let alone = tool.ok(["ingest", &url(KILLS), "--name", "b"]).stdout;
    assert_eq!(alone.lines().count(), KILLS * ROUND);
    assert!(sorted_lines(&tool.read("out")) == sorted_lines(&alone));
}

#[test]
fn values_are_json_in_the_benchmarks_proportions_from_the_base_time_on() {
    let url = "nexmark:?events=100&base-time=2001-09-09T03:46:40+02:00";
    let output = tool().ok(["ingest", url, "--name", "job"]).stdout;
    let events = values(&output).into_iter().map(|value| serde_json::from_str(&value).unwrap());
    let events: Vec<Value> = events.collect();
    let count = |kind| events.iter().filter(|event| event.get(kind).is_some()).count();
    assert_eq!(["Person", "Auction", "Bid"].map(count), [2, 6, 92]);
    assert_eq!(events[0]["Person"]["date_time"], 1_000_000_000_000_u64);
    assert!(output.lines().all(|line| line.contains("\"timestamp\":")));
}

#[test]
fn other_settings_are_a_replaced_log_until_a_reset_accepts_them() {
    for (other, named) in [("splits=2", "splits=2"), ("base-time=1970-01-01T00:00:01Z", "ms=1000")]
    {
        let (tool, url) = (tool(), format!("nexmark:?events=20&{other}"));
        tool.ok(["ingest", "nexmark:?events=10", "--name", "job"]);
        let refused = tool.run(["ingest", &url, "--name", "job"]).expect_code(3);
        assert_eq!(refused.expect_stderr(named).expect_stderr("--url").stdout, "");
        tool.ok(["reset", "job", "--url", &url, "--all-splits", "--to-earliest", "--execute"]);
        assert_eq!(tool.ok(["ingest", &url, "--name", "job"]).stdout.lines().count(), 20);
    }
}

#[test]
fn a_reset_to_a_time_goes_to_the_first_event_at_or_after_it() {
    let tool = tool();
    let read = || tool.ok(["ingest", "nexmark:?events=200&splits=3", "--name", "job"]).stdout;
    let time_ms = |line: &&str| {
        let event: Value = serde_json::from_str(&values(line)[0]).unwrap();
        event.as_object().unwrap().values().next().unwrap()["date_time"].as_u64().unwrap()
    };
    let all = read();
    let mut later = sorted_lines(&all);
    later.retain(|line| time_ms(line) >= 1_767_225_600_010);
    let time = "--to-datetime=2026-01-01T00:00:00.010Z";
    tool.ok(["reset", "job", "--all-splits", time, "--execute"]);
    let status = tool.ok(["status", "--lag", "--json"]).json();
    let lags = status.as_array().unwrap().iter().map(|split| split["lag"].as_u64().unwrap());
    assert_eq!((lags.sum::<u64>(), later.len()), (105, 105));
    assert_eq!(sorted_lines(&read()), later);
}

#[test]
fn a_bad_url_is_refused_with_its_cause() {
    let tool = tool();
    for (query, cause) in [
        ("events=many", "whole number"),
        ("events=18446744073709551615", "up to"),
        ("splits=0", "1 to 1024"),
        ("rate=0", "1 or more"),
        ("base-time=noon", "a time"),
        ("base-time=1969-12-31T00:00:00Z", "1970"),
        ("records=1", "no setting"),
    ] {
        let output = tool.run(["ingest", &format!("nexmark:?{query}"), "--name", "job"]);
        output.expect_code(2).expect_stderr(cause).expect_stderr("nexmark:?events=N");
    }
    assert!(!tool.store().exists());
}
