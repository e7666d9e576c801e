//! Keys that are late, odd, overwritten and deleted.

use leftoff::{ErrorKind, OnExpired};
use leftoff_tests::values;

use super::rig::{Bucket, Job, gzip, long_lines, sorted, text};

const ALL: usize = usize::MAX;
/// Enough long lines for a second range.
const LINES: usize = 6000;

#[test]
fn a_late_key_that_sorts_before_those_already_read_is_read() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    bucket.put("2026/z", "early\n");
    assert_eq!(bucket.read(&tool), ["early"]);
    bucket.put("2025/a", "late\n");
    assert_eq!(bucket.read(&tool), ["late"]);
    assert!(bucket.read(&tool).is_empty());
}

#[tokio::test]
async fn an_object_overwritten_between_two_ranges_is_read_from_0_and_never_spliced() {
    let (old, new) = (long_lines('a', 0..LINES), long_lines('b', 0..LINES));
    for is_running in [true, false] {
        let (bucket, mut job) = (Bucket::new(), Job::new());
        bucket.put("log", text(&old));
        let mut consumer = job.bounded(bucket.source()).await;
        job.take(&mut consumer, 1).await.unwrap();
        bucket.put("log", text(&new));
        if !is_running {
            consumer.close().await.unwrap();
            consumer = job.bounded(bucket.source()).await;
        }
        job.take(&mut consumer, ALL).await.unwrap();
        consumer.close().await.unwrap();
        job.run(bucket.source(), ALL).await.unwrap();

        let (of_old, of_new): (Vec<_>, Vec<_>) =
            job.lines.into_iter().partition(|line| line.starts_with('a'));
        assert!(of_old.len() < LINES && old.starts_with(&of_old) && of_new == new);
        assert!(matches!(&job.notices[..], [one] if one.contains("log was overwritten")));
    }
}

#[test]
fn the_same_bytes_written_again_are_read_again_only_after_others_or_none() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    for (body, expected) in [("a", &["a"][..]), ("a", &[]), ("b", &["b"]), ("a", &["a"])] {
        bucket.put("key", body);
        assert_eq!(bucket.read(&tool), expected);
    }
    tool.ok(["gc", "--older-than", "0s", "--execute"]);
    assert!(bucket.read(&tool).is_empty());
    bucket.delete("key");
    assert!(bucket.read(&tool).is_empty());
    bucket.put("key", "a");
    assert_eq!(bucket.read(&tool), ["a"]);
}

#[tokio::test]
async fn an_object_deleted_before_it_was_read_to_its_end_is_an_expiry() {
    let bucket = Bucket::new();
    let (mut job, source) = (Job::new(), || bucket.source().concurrent_reads(1));
    bucket.put("big", text(&long_lines('a', 0..LINES)));
    let mut consumer = job.bounded(source()).await;
    job.take(&mut consumer, 1).await.unwrap();
    bucket.delete("big");
    // The reader finds it, and after a restart the listing does.
    let error = job.take(&mut consumer, ALL).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Expired);
    drop(consumer.close().await);
    let error = job.run(source(), ALL).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Expired && error.split().unwrap().starts_with("big@"));

    bucket.put("small", "after");
    let skipping = job.builder(source()).stop_at_end(true).on_expired(OnExpired::Earliest);
    let mut consumer = skipping.start().await.unwrap();
    job.take(&mut consumer, ALL).await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(job.lines.last().unwrap(), "after");
    job.run(source(), ALL).await.unwrap();
}

#[test]
fn an_unread_object_that_is_deleted_is_a_recorded_gap_and_a_read_one_is_not() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    for key in ["read", "unread"] {
        bucket.put(key, key);
        bucket.read(&tool);
    }
    let split = tool.ok(["status", "--json"]).json()[1]["split"].as_str().unwrap().to_owned();
    tool.ok(["reset", "job", "--split", &split, "--to-earliest", "--execute"]);
    bucket.delete("read");
    bucket.delete("unread");
    bucket.ingest(&tool, &[]).expect_code(3).expect_stderr(&split).expect_stderr("--on-expired");
    bucket.ingest(&tool, &["--on-expired", "earliest"]).expect_code(0);
    let history = tool.ok(["history", "--json"]).json();
    let gaps = Vec::from_iter(history.as_array().unwrap().iter().filter(|e| e["kind"] == "gap"));
    assert!(
        matches!(gaps[..], [gap] if gap["reason"].as_str().unwrap().contains(&split)),
        "{history}"
    );
}

#[tokio::test]
async fn a_run_that_stops_part_way_through_an_object_resumes_at_the_next_line() {
    let lines = long_lines('a', 0..LINES);
    // Level 0 leaves it as long as it was.
    for object in [text(&lines), gzip(&text(&lines), 0)] {
        let (bucket, mut job) = (Bucket::new(), Job::new());
        bucket.put("log", object);
        for count in [1, 5000, ALL] {
            job.run(bucket.source(), count).await.unwrap();
        }
        assert!(job.lines == lines);
    }
}

#[test]
fn odd_keys_are_read_and_empty_objects_are_no_splits() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    let keys = [
        "a b",
        "a+b",
        "a%20b",
        "100%",
        "a?b=c&d",
        "a#b",
        "a@b~2",
        " é😀 ",
        "<a>\"'",
        "a\\b",
        "a\nb",
        "a\tb\u{1}",
        "*[]{}^|`",
        "..a/b..",
        "dt=2026-01-01/10:00",
    ];
    for key in keys {
        bucket.put(key, format!("{key:?}"));
    }
    bucket.put("folder/", "");
    bucket.put("_SUCCESS", "");
    assert_eq!(bucket.read(&tool), sorted(keys.map(|key| format!("{key:?}")).into()));
    assert_eq!(tool.ok(["status", "--json"]).json().as_array().unwrap().len(), keys.len());
    assert!(bucket.read(&tool).is_empty());
}

#[test]
fn a_prefix_is_taken_letter_for_letter() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    for key in ["logs/a", "logs/b/c", "logs-old/a", "log", "x y+z/a"] {
        bucket.put(key, key);
    }
    for (prefix, expected) in [
        ("logs/", &["logs/a", "logs/b/c"][..]),
        ("logs", &["logs-old/a", "logs/a", "logs/b/c"]),
        ("logs/a", &["logs/a"]),
        ("x%20y+", &["x y+z/a"]),
        ("none", &[]),
    ] {
        let url = format!("{}/{prefix}", bucket.url());
        let output = tool.ok(["ingest", &url, "--name", prefix]);
        assert_eq!(sorted(values(&output.stdout)), expected);
        assert_eq!(output.stderr.contains("holds no object"), expected.is_empty(), "{output}");
    }
}

#[test]
fn a_listing_of_several_pages_gives_every_object_once() {
    let bucket = Bucket::new();
    let tool = bucket.tool();
    let keys = Vec::from_iter((0..1050).map(|number| format!("k {number:04}")));
    std::thread::scope(|scope| {
        for keys in keys.chunks(150) {
            scope.spawn(|| keys.iter().for_each(|key| bucket.put(key, key)));
        }
    });
    assert_eq!(bucket.read(&tool), keys);
    assert!(bucket.read(&tool).is_empty());
}

#[test]
fn an_object_that_cannot_be_read_stops_the_run_until_it_is_skipped() {
    let packed = gzip(b"whole\nhalf", 1);
    for (body, cause, expected) in [
        (&packed[..packed.len() - 2], "cut short", &["whole"][..]),
        (&[&b"\x28\xb5\x2f\xfd"[..], &[0xff; 20]].concat(), "zstd is damaged", &[]),
        (b"\x04\x22\x4d\x18\n", "lz4", &[]),
        (&gzip(b"PK\x03\x04\n", 1), "holds zip", &[]),
        (b"whole\nmuch too long\n", "max.line.bytes", &["whole"]),
    ] {
        let bucket = Bucket::new();
        let tool = bucket.tool();
        bucket.put("bad", body);
        let output = bucket.ingest(&tool, &["-X", "max.line.bytes=8"]).expect_code(2);
        assert_eq!(values(&output.expect_stderr(cause).expect_stderr("/bad").stdout), expected);
        let split = tool.ok(["status", "--json"]).json()[0]["split"].as_str().unwrap().to_owned();
        tool.ok(["delete", "job", "--split", &split, "--execute"]);
        bucket.put("good", "good");
        assert_eq!(bucket.read(&tool), ["good"]);
    }
}
