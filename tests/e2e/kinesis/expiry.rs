//! Records and shards that age out. kinesalite trims records as its clock is moved.

use leftoff::{ErrorKind, OnExpired, Result, Status};
use leftoff_tests::kinesis::{Emulator, PrivateEmulator};
use serde_json::json;

use super::rig::{HOUR, Job, Stream, assert_once_in_order, run, shard, take};
use super::wire::Proxy;

fn trimming_stream() -> (PrivateEmulator, Stream, Job) {
    let emulator = Emulator::Kinesalite.start(&[]);
    let stream = Stream::at(emulator.endpoint(), 1);
    (emulator, stream, Job::new())
}

/// The service drops a closed shard from its listing once it is past the retention. No emulator does.
fn without_shards_below(number: usize, stream: &Stream) -> Proxy {
    let endpoint = stream.endpoint.clone();
    Proxy::start(move |request| {
        let is_gone = |id: &serde_json::Value| id.as_str().is_some_and(|id| *id < *shard(number));
        if is_gone(&request.body["ShardId"]) {
            return super::wire::Message::refusal("ResourceNotFoundException", "no such shard");
        }
        let mut response = request.send(&endpoint);
        if let Some(shards) = response.body.get_mut("Shards") {
            shards.as_array_mut().unwrap().retain(|shard| !is_gone(&shard["ShardId"]));
        }
        response
    })
}

async fn read(job: &Job, stream: &Stream, endpoint: &str, on: OnExpired) -> Result<Vec<String>> {
    run(job.bounded(stream.source_at(endpoint)).on_expired(on), usize::MAX).await
}

/// By default it fails, and again on a restart. Auto-reset reads what is left and records the
/// gaps, once.
async fn assert_expiry(job: &Job, stream: &Stream, via: &str, left: &[String], gaps: &[usize]) {
    let gaps = Vec::from_iter(gaps.iter().copied().map(shard));
    for _ in 0..2 {
        let error = read(job, stream, via, OnExpired::Fail).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Expired, "{error:?}");
        assert!(gaps.contains(&error.split().unwrap().to_string()), "{error:?}");
    }
    assert_eq!(job.gaps(), [""; 0]);
    assert_once_in_order(&read(job, stream, via, OnExpired::Earliest).await.unwrap(), left);
    assert_eq!(read(job, stream, via, OnExpired::Fail).await.unwrap(), [""; 0]);
    assert_eq!(job.gaps(), gaps);
}

#[tokio::test]
async fn descendants_of_a_parent_that_aged_out_before_our_first_start_are_read() {
    let (mut emulator, mut stream, job) = trimming_stream();
    stream.put(10);
    stream.split(0);
    emulator.advance_clock(25 * HOUR);
    let mut written = stream.put(20);
    stream.merge(0);
    written.extend(stream.put(20));
    let proxy = without_shards_below(1, &stream);
    for (job, endpoint) in [(job, &proxy.endpoint), (Job::new(), &stream.endpoint)] {
        assert_once_in_order(
            &read(&job, &stream, endpoint, OnExpired::Fail).await.unwrap(),
            &written,
        );
    }
}

#[tokio::test]
async fn an_unfinished_parent_that_ages_out_is_an_expiry_and_auto_reset_releases_its_children() {
    for is_still_listed in [false, true] {
        let (mut emulator, mut stream, job) = trimming_stream();
        stream.put(10);
        run(job.bounded(stream.source()), 4).await.unwrap();
        stream.split(0);
        emulator.advance_clock(25 * HOUR);
        let written = stream.put(32);
        let proxy = without_shards_below(usize::from(!is_still_listed), &stream);
        // The children are older than the retention too, and nobody saw their first hour.
        assert_expiry(&job, &stream, &proxy.endpoint, &written, &[0, 1, 2]).await;
        assert_eq!(job.splits().find(shard(0)).unwrap().unwrap().status(), Status::Deleted);
    }
}

#[tokio::test]
async fn a_whole_generation_that_ages_out_unseen_is_an_expiry_and_auto_reset_releases_the_next() {
    let (mut emulator, mut stream, job) = trimming_stream();
    stream.put(10);
    job.read_all(&stream).await.unwrap();
    stream.split(0);
    stream.put(10);
    stream.merge(0);
    emulator.advance_clock(25 * HOUR);
    let written = stream.put(20);
    let proxy = without_shards_below(3, &stream);
    assert_expiry(&job, &stream, &proxy.endpoint, &written, &[0, 1, 2, 3]).await;
}

#[tokio::test]
async fn an_idle_shard_whose_last_record_ages_out_raises_no_alarm() {
    let (mut emulator, mut stream, job) = trimming_stream();
    let written = stream.put(3);
    assert_eq!(job.read_all(&stream).await.unwrap(), written);
    for _ in 0..3 {
        emulator.advance_clock(20 * HOUR);
        assert_eq!(job.read_all(&stream).await.unwrap(), [""; 0]);
    }
    stream.split(0);
    emulator.advance_clock(20 * HOUR);
    let written = stream.put(20);
    assert_once_in_order(&job.read_all(&stream).await.unwrap(), &written);
}

#[tokio::test]
async fn records_that_come_and_go_unseen_are_an_expiry_even_if_none_is_left() {
    // Before the shard's first record, and after one.
    for read_before in [0, 3] {
        let (mut emulator, mut stream, job) = trimming_stream();
        stream.put(read_before);
        job.read_all(&stream).await.unwrap();
        stream.put(5);
        emulator.advance_clock(25 * HOUR);
        assert_expiry(&job, &stream, &stream.endpoint, &[], &[0]).await;
        let written = stream.put(5);
        assert_eq!(job.read_all(&stream).await.unwrap(), written);
    }
}

#[tokio::test]
async fn the_first_record_is_owed_once_it_has_been_seen() {
    let (mut emulator, mut stream, job) = trimming_stream();
    stream.put(5);
    emulator.advance_clock(20 * HOUR);
    let mut consumer = job.following(stream.source()).start().await.unwrap();
    consumer.next().await.unwrap().unwrap().nack();
    consumer.close().await.unwrap();
    emulator.advance_clock(5 * HOUR);
    let written = stream.put(5);
    assert_expiry(&job, &stream, &stream.endpoint, &written, &[0]).await;
}

#[tokio::test]
async fn raising_the_retention_after_the_loss_does_not_hide_it() {
    let (mut emulator, mut stream, job) = trimming_stream();
    job.read_all(&stream).await.unwrap();
    stream.put(5);
    emulator.advance_clock(25 * HOUR);
    // kinesalite trims when it is read.
    assert_eq!(Job::new().read_all(&stream).await.unwrap(), [""; 0]);
    stream.change("IncreaseStreamRetentionPeriod", json!({"RetentionPeriodHours": 168}));
    let written = stream.put(5);
    assert_expiry(&job, &stream, &stream.endpoint, &written, &[0]).await;
}

#[tokio::test]
async fn trimming_that_overtakes_a_live_iterator_is_an_expiry() {
    let (mut emulator, mut stream, job) = trimming_stream();
    stream.put(10);
    emulator.advance_clock(24 * HOUR - HOUR / 30);
    stream.put(10);
    let source = stream.source().records_per_read(5);
    let mut consumer = job.following(source).max_records_in_flight(1).start().await.unwrap();
    let fills_the_room = consumer.next().await.unwrap().unwrap();
    // Past the retention, but within the iterator's five minutes.
    emulator.advance_clock(HOUR / 15);
    fills_the_room.ack();
    assert_eq!(take(&mut consumer, 1).await.unwrap_err().kind(), ErrorKind::Expired);
}
