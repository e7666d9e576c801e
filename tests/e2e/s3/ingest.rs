//! The command: kills, outages, lag and resets.

use std::time::Duration;

use leftoff::{ErrorKind, Timestamp};
use leftoff_tests::{ingest_under_kills, values, wait_until};

use super::rig::{Bucket, Job, gzip, long_lines, sorted, text};
use super::server::Server;

#[test]
fn every_line_lands_exactly_once_under_repeated_sigkill() {
    let (bucket, mut written) = (Bucket::new(), Vec::new());
    let source = [&*bucket.url(), "-X", "poll.interval.ms=50"];
    let landed = ingest_under_kills(&bucket.tool(), &source, 6, || {
        for is_gzip in [false, true, false] {
            let lines = long_lines('a', written.len()..written.len() + 300);
            let body = if is_gzip { gzip(&text(&lines), 1) } else { text(&lines) };
            bucket.put(&fastrand::u64(..).to_string(), body);
            written.extend(lines);
        }
        900
    });
    assert!(sorted(landed) == written);
}

#[tokio::test]
async fn a_server_that_goes_away_in_the_midst_of_an_object_costs_no_line() {
    let mut server = Server::new();
    let (bucket, mut job) = (Bucket::at(server.endpoint("http")), Job::new());
    let mut lines = long_lines('a', 0..6000);
    bucket.put("log", gzip(&text(&lines), 0));
    let mut consumer = job.builder(bucket.source()).start().await.unwrap();
    job.take(&mut consumer, 1).await.unwrap();
    server.kill();

    // The first range is all that it can have.
    job.take(&mut consumer, 3900).await.unwrap();
    let other = Job::new();
    let impatient = other.builder(bucket.source()).give_up_after(Duration::from_millis(300));
    let failure = async { impatient.start().await?.next().await }.await.unwrap_err();
    assert_eq!(failure.kind(), ErrorKind::Unreachable);
    let stalled = tokio::time::timeout(Duration::from_millis(300), job.take(&mut consumer, 6000));
    assert!(stalled.await.is_err());

    server.start();
    lines.push("later".into());
    bucket.put("new", "later");
    job.take(&mut consumer, lines.len()).await.unwrap();
    consumer.close().await.unwrap();
    job.run(bucket.source(), usize::MAX).await.unwrap();
    assert!(sorted(job.lines) == lines);
}

#[test]
fn starting_at_the_latest_reads_only_what_is_written_later() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    let old = text(&long_lines('a', 0..9));
    for (key, body) in [("plain", old.clone()), ("a.gz", gzip(&old, 9)), ("packed", gzip(&old, 9))]
    {
        bucket.put(key, body);
    }
    assert_eq!(bucket.ingest(&tool, &["--start", "latest"]).expect_code(0).stdout, "");
    bucket.put("plain", "new");
    assert_eq!(bucket.read(&tool), ["new"]);
}

/// So it is with a multipart upload, which has the time at which it began.
#[test]
fn an_object_that_appears_after_the_first_listing_is_read_though_it_is_dated_before_the_start() {
    let bucket = Bucket::new();
    let (tool, start) = (bucket.tool(), (Timestamp::now() + Duration::from_secs(3600)).to_string());
    bucket.put("listed", "old");
    assert_eq!(bucket.ingest(&tool, &["--start", &start]).expect_code(0).stdout, "");
    bucket.put("late", "new");
    assert_eq!(values(&bucket.ingest(&tool, &["--start", &start]).expect_code(0).stdout), ["new"]);
}

#[test]
fn resets_and_lag_count_in_bytes_of_text_and_times_pass_over_whole_objects() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    let reset = |more: &[&str]| tool.ok([&["reset", "job", "--execute"], more].concat());
    let status = || tool.ok(["status", "--lag", "--json"]).json();
    let long = long_lines('b', 0..3);
    bucket.put("a", "a1\na2\n");
    // MinIO's clock is ours, and it keeps milliseconds.
    let between = Timestamp::now() + Duration::from_millis(2);
    wait_until("that time is past", || Timestamp::now() > between + Duration::from_millis(2));
    bucket.put("b.gz", gzip(&text(&long), 9));
    let all = bucket.read(&tool);
    assert_eq!([&status()[0]["lag"], &status()[1]["lag"]], [0, 0]);

    reset(&["--all-splits", "--to-earliest"]);
    let unread = status();
    assert_eq!(unread[0]["lag"], 6);
    assert_eq!(bucket.read(&tool), all);

    reset(&["--all-splits", "--to-datetime", &between.to_string()]);
    assert_eq!(bucket.read(&tool), long);

    // The offset is far past the size of the packed object.
    reset(&["--all-splits", "--to-earliest"]);
    reset(&["--split", unread[0]["split"].as_str().unwrap(), "--to-latest"]);
    let packed = unread[1]["split"].as_str().unwrap();
    reset(&["--split", packed, "--to-offset", "9000"]);
    bucket.ingest(&tool, &[]).expect_code(3).expect_stderr("0 to 3000");
    reset(&["--split", packed, "--to-offset", "2000"]);
    assert_eq!(values(&bucket.ingest(&tool, &[]).expect_code(0).stdout), long[2..]);

    reset(&["--all-splits", "--to-earliest"]);
    reset(&["--all-splits", "--to-latest"]);
    assert!(bucket.read(&tool).is_empty());
}

#[tokio::test]
async fn a_listing_may_take_longer_than_an_outage_is_borne() {
    let (bucket, mut job) = (Bucket::new(), Job::new());
    bucket.put("key", "line");
    let impatient = job.builder(bucket.source()).give_up_after(Duration::from_micros(1));
    let mut consumer = impatient.start().await.unwrap();
    job.take(&mut consumer, 1).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(job.lines, ["line"]);
}

#[test]
fn a_wider_prefix_is_taken_and_a_mistyped_one_or_another_bucket_is_refused() {
    let (bucket, other) = (Bucket::new(), Bucket::new());
    let tool = bucket.tool();
    let run = |url: String| tool.run(["ingest", &url, "--name", "job"]);
    let under = |prefix| format!("{}/{prefix}", bucket.url().trim_end_matches('/'));
    bucket.put("web/1", "a\n");
    bucket.put("db/1", "b\n");
    assert_eq!(values(&run(under("web/")).expect_code(0).stdout), ["a"]);
    run(under("wbe/")).expect_code(2).expect_stderr("leaves out");
    run(other.url()).expect_code(2).expect_stderr("holds the checkpoints of");
    assert_eq!(tool.ok(["status", "--json"]).json()[0]["status"], "finished");
    assert_eq!(values(&run(under("")).expect_code(0).stdout), ["b"]);
}
