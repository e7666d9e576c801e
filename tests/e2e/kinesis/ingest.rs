//! The command on a Kinesis stream.

use leftoff_tests::kinesis::Emulator;
use leftoff_tests::{Tool, rng, values};

use super::rig::{HOUR, Stream, assert_once_in_order, shard};

pub fn tool(stream: &Stream) -> Tool {
    crate::tool()
        .env("AWS_ENDPOINT_URL", &stream.endpoint)
        .env("AWS_REGION", "us-east-1")
        .env("AWS_ACCESS_KEY_ID", "leftoff-test")
        .env("AWS_SECRET_ACCESS_KEY", "aws-test-secret")
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_CONFIG_FILE", "/dev/null")
        .env("AWS_SHARED_CREDENTIALS_FILE", "/dev/null")
}

#[test]
fn a_stream_split_and_merged_10_times_with_kills_between_lands_once_and_in_order_per_key() {
    let (mut stream, mut rng) = (Stream::new(2), rng());
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    let ingest = ["ingest", &url, "--name", "job", "--out", "out.jsonl"];
    let lines = || std::fs::read_to_string(tool.path("out.jsonl")).map_or(0, |s| s.lines().count());
    let mut written = Vec::new();
    for _ in 0..10 {
        // One change while it is down, and one under its feet.
        let before = written.len();
        written.extend(stream.put(32));
        stream.split(rng.usize(..2));
        written.extend(stream.put(32));
        let mut running = tool.spawn(ingest.iter().chain(&["--follow"]));
        stream.merge(rng.usize(..2));
        written.extend(stream.put(32));
        let enough = rng.usize(before + 1..=written.len());
        running.wait_until("it has written some of this round", |_| lines() >= enough);
        assert_eq!(running.kill().code, None);
    }
    tool.ok(ingest);
    assert_once_in_order(&values(&tool.read("out.jsonl")), &written);

    let status = tool.ok(["status", "--json"]).json();
    let count = |name| status.as_array().unwrap().iter().filter(|s| s["status"] == name).count();
    assert_eq!((count("finished"), count("active")), (30, 2));
}

#[test]
fn the_command_resets_a_stream_that_was_created_again() {
    let mut stream = Stream::new(2);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    let ingest = ["ingest", &url, "--name", "job"];
    stream.put(16);
    tool.ok(ingest);
    stream.create_again(2);
    let written = stream.put(32);
    tool.run(ingest).expect_code(3).expect_stderr("replaced");
    tool.ok(["reset", "job", "--all-splits", "--to-earliest", "--execute"]);
    assert_once_in_order(&values(&tool.ok(ingest).stdout), &written);
}

#[test]
fn no_reset_makes_a_new_streams_shards_wait_for_the_parents_in_the_old_one() {
    let mut stream = Stream::new(1);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    stream.split(0);
    tool.ok(["ingest", &url, "--name", "job"]);
    stream.create_again(3);
    let written = stream.put(32);
    tool.ok(["reset", "job", "--all-splits", "--to-earliest", "--execute"]);
    tool.run(["ingest", &url, "--name", "job"]).expect_code(3).expect_stderr("another --name");
    assert_once_in_order(&values(&tool.ok(["ingest", &url, "--name", "new"]).stdout), &written);
}

#[test]
fn a_reset_to_the_earliest_or_to_a_time_reads_every_generation_again_in_order() {
    let mut stream = Stream::new(1);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    let mut written = stream.put(32);
    stream.split(0);
    written.extend(stream.put(32));
    let read = || values(&tool.ok(["ingest", &url, "--name", "job"]).stdout);
    assert_once_in_order(&read(), &written);
    for target in ["--to-earliest", "--by-duration=1h"] {
        tool.ok(["reset", "job", "--all-splits", target, "--allow-skip", "--execute"]);
        assert_once_in_order(&read(), &written);
    }
}

#[test]
fn a_missing_region_is_named() {
    let stream = Stream::new(1);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    let mut command = tool.command(["ingest", &url, "--name", "job"]);
    command.env_remove("AWS_REGION").env_remove("AWS_DEFAULT_REGION");
    leftoff_tests::Running::start(&mut command).wait().expect_code(2).expect_stderr("AWS_REGION");
}

#[test]
fn a_reset_to_the_latest_skips_shards_that_no_consumer_has_seen_and_can_be_undone() {
    for is_held in [false, true] {
        let mut stream = Stream::new(1);
        let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
        let read = || values(&tool.ok(["ingest", &url, "--name", "job"]).stdout);
        read();
        stream.split(0);
        let skipped = stream.put(16);
        stream.merge(0);
        let skipped = [skipped, stream.put(16)].concat();
        let holder = is_held.then(|| leftoff::Store::open(tool.store()).unwrap());
        tool.ok(["reset", "job", "--all-splits", "--to-latest", "--execute"]);
        holder.into_iter().for_each(|store| store.close().unwrap());
        let written = stream.put(16);
        assert_once_in_order(&read(), &written);

        tool.ok(["undo", "1", "--execute"]);
        assert_once_in_order(&read(), &[skipped, written].concat());
    }
}

#[test]
fn status_and_reset_find_the_shards_that_a_reader_would_call_expired_and_no_other() {
    // Only kinesalite trims: with the other, the old record is past the retention but still there.
    for (kind, trims) in [(Emulator::Kinesalite, true), (Emulator::KinesisLocal, false)] {
        let mut emulator = kind.start(&[]);
        let mut stream = Stream::at(emulator.endpoint(), 1);
        let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
        let read = || values(&tool.ok(["ingest", &url, "--name", "job"]).stdout);
        let is_expired =
            || tool.ok(["status", "--lag", "--json"]).json()[0]["condition"] == "expired";
        stream.put(3);
        read();
        let unread = stream.put(3);
        assert!(!is_expired());
        emulator.advance_clock(25 * HOUR);
        let written = stream.put(3);
        assert_eq!(is_expired(), trims);
        tool.ok(["reset", "job", "--expired", "--to-earliest", "--execute"]);
        assert_eq!(read(), if trims { written } else { [unread, written].concat() });
    }
}

#[test]
fn a_time_needs_allow_skip_only_if_it_is_after_the_last_record_read() {
    let mut emulator = Emulator::KinesisLocal.start(&[]);
    let mut stream = Stream::at(emulator.endpoint(), 1);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    let read = || values(&tool.ok(["ingest", &url, "--name", "job"]).stdout);
    let reset = |hours: u32| {
        let time = format!("--to-datetime={}", leftoff::Timestamp::now() + hours * HOUR);
        tool.run(["reset", "job", "--all-splits", &time, "--execute"])
    };
    stream.put(3);
    emulator.advance_clock(2 * HOUR);
    let second = stream.put(3);
    read();
    emulator.advance_clock(2 * HOUR);
    reset(3).expect_code(2).expect_stderr("--allow-skip");
    reset(1).expect_code(0);
    assert_eq!(read(), second);
}

#[test]
fn a_plain_offset_is_refused_even_for_a_shard_that_was_never_read() {
    let stream = Stream::new(1);
    let (tool, url) = (tool(&stream), format!("kinesis://{}", stream.name));
    tool.ok(["ingest", &url, "--name", "job"]);
    let reset = ["reset", "job", "--split", &shard(0), "--to-offset", "42", "--execute"];
    tool.run(reset).expect_code(2).expect_stderr("not offsets");
}
