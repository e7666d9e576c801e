//! Reading one generation: aggregates, iterators, throttling, bounds and errors.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use leftoff::source::{AnySource, Source};
use leftoff::sources::UrlOptions;
use leftoff::{ErrorKind, Start, Timestamp};
use leftoff_tests::kinesis::Emulator;
use serde_json::{Value, json};

use super::rig::{HOUR, Job, Stream, assert_once_in_order, hash, run, shard, take};
use super::wire::{Message, Proxy};

#[tokio::test]
async fn after_a_stop_inside_an_aggregate_the_rest_of_it_arrives_once() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    let (sequence, mut written) = stream.put_aggregate(7);
    written.extend([stream.put(2), stream.put_aggregate(3).1].concat());
    let mut read = run(job.bounded(stream.source()), 3).await.unwrap();
    let stored = job.splits().find(shard(0)).unwrap().unwrap();
    assert_eq!(stored.position().unwrap().to_string(), format!("after:{sequence}.2"));
    for count in [4, 3, usize::MAX] {
        read.extend(run(job.bounded(stream.source()), count).await.unwrap());
    }
    assert_eq!(read, written);
}

#[tokio::test]
async fn kpl_records_that_went_to_the_wrong_shard_and_were_sent_again_arrive_once() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    stream.split(0);
    let (written, (_, right, _)) = (stream.values(16), stream.open_shards().remove(1));
    let strays = Vec::from_iter(written.iter().filter(|value| hash(value) >= right).cloned());
    assert!((1..16).contains(&strays.len()));
    stream.aggregate("a", 0, &written);
    stream.aggregate("a", right, &strays);
    let mut read = Vec::new();
    for count in [3, 3, usize::MAX, usize::MAX] {
        read.extend(run(job.bounded(stream.source()), count).await.unwrap());
    }
    assert_once_in_order(&read, &written);
}

#[tokio::test]
async fn an_aggregate_of_mixed_keys_from_a_producer_that_never_sends_again_arrives_whole() {
    let (mut stream, job) = (Stream::new(2), Job::new());
    let written = stream.values(16);
    stream.aggregate("k0", hash(&written[0]), &written);
    assert_eq!(job.read_all(&stream).await.unwrap(), written);
}

#[tokio::test]
async fn back_pressure_that_outlasts_an_iterator_gets_a_new_one_from_the_position_read() {
    let mut emulator = Emulator::KinesisLocal.start(&[]);
    let (mut stream, job) = (Stream::at(emulator.endpoint(), 1), Job::new());
    let (endpoint, refusals) = (emulator.endpoint(), Arc::new(AtomicUsize::new(0)));
    let counter = refusals.clone();
    let proxy = Proxy::start(move |request| {
        let response = request.send(&endpoint);
        counter.fetch_add((response.body["__type"] == "ExpiredIteratorException").into(), SeqCst);
        response
    });
    let written = stream.put(12);
    let source = stream.source_at(&proxy.endpoint).records_per_read(5);
    let mut consumer = job.bounded(source).max_records_in_flight(1).start().await.unwrap();
    let fills_the_room = consumer.next().await.unwrap().unwrap();
    emulator.advance_clock(HOUR);
    fills_the_room.ack();
    assert_eq!(take(&mut consumer, usize::MAX).await.unwrap(), written[5..]);
    assert_eq!(refusals.load(SeqCst), 1);
}

#[tokio::test]
async fn throttled_calls_back_off_and_a_shard_is_read_at_most_five_times_a_second() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    let written = stream.put(16);
    let (endpoint, calls) = (stream.endpoint.clone(), Arc::new(Mutex::new(Vec::new())));
    let log = calls.clone();
    let proxy = Proxy::start(move |request| {
        let (action, mut log) = (request.action().to_owned(), log.lock().unwrap());
        let earlier = log.iter().filter(|(name, _)| *name == action).count();
        log.push((action, Instant::now()));
        match (request.action(), earlier) {
            ("GetShardIterator", 0) | ("GetRecords", 1..=3) => {
                Message::refusal("ProvisionedThroughputExceededException", "Rate exceeded")
            }
            ("DescribeStreamSummary" | "ListShards", 0) => {
                Message::refusal("LimitExceededException", "Rate exceeded")
            }
            _ => request.send(&endpoint),
        }
    });
    let source = stream.source_at(&proxy.endpoint).records_per_read(2);
    assert_eq!(run(job.bounded(source), usize::MAX).await.unwrap(), written);

    let calls = calls.lock().unwrap();
    let reads = Vec::from_iter(calls.iter().filter(|(name, _)| name == "GetRecords"));
    let pauses = Vec::from_iter(reads.windows(2).map(|two| (two[1].1 - two[0].1).as_millis()));
    assert_eq!(pauses.len(), 11);
    assert!(
        pauses.iter().all(|ms| *ms >= 200) && pauses[2] >= 400 && pauses[3] >= 800,
        "{pauses:?}"
    );
}

#[tokio::test]
async fn a_listing_in_pages_gives_every_shard() {
    let (mut stream, job) = (Stream::new(7), Job::new());
    let written = stream.put(32);
    let (endpoint, pages) = (stream.endpoint.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = pages.clone();
    let proxy = Proxy::start(move |mut request| {
        if request.action() == "ListShards" {
            assert!(request.body["StreamName"].is_null() != request.body["NextToken"].is_null());
            request.body["MaxResults"] = json!(2);
            counter.fetch_add(1, SeqCst);
        }
        request.send(&endpoint)
    });
    let read = run(job.bounded(stream.source_at(&proxy.endpoint)), usize::MAX).await.unwrap();
    assert_once_in_order(&read, &written);
    assert_eq!((pages.load(SeqCst), job.splits().splits().unwrap().len()), (4, 7));
}

#[tokio::test]
async fn a_bounded_run_goes_on_past_empty_pages_and_ends_on_a_shard_that_is_never_idle() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    let written = stream.put(10);
    let stream = Arc::new(Mutex::new(stream));
    let (writer, reads) = (stream.clone(), AtomicUsize::new(0));
    let proxy = Proxy::start(move |request| {
        let mut stream = writer.lock().unwrap();
        if request.action() != "GetRecords" {
            return request.send(&stream.endpoint);
        }
        stream.put(1);
        let mut response = request.send(&stream.endpoint);
        if reads.fetch_add(1, SeqCst) < 3 {
            let same = &request.body["ShardIterator"];
            response.body =
                json!({"Records": [], "NextShardIterator": same, "MillisBehindLatest": 1});
        }
        response
    });
    let source = stream.lock().unwrap().source_at(&proxy.endpoint);
    assert_eq!(run(job.bounded(source), usize::MAX).await.unwrap()[..10], written);
}

#[tokio::test]
async fn however_many_shards_there_are_only_so_many_pages_are_held() {
    let (mut stream, job) = (Stream::new(60), Job::new());
    let written = stream.put(64);
    let (endpoint, pages) = (stream.endpoint.clone(), Arc::new(AtomicUsize::new(0)));
    let counter = pages.clone();
    let proxy = Proxy::start(move |request| {
        let response = request.send(&endpoint);
        let records = response.body.get("Records").and_then(Value::as_array);
        counter.fetch_add(records.is_some_and(|records| !records.is_empty()).into(), SeqCst);
        response
    });
    let source = stream.source_at(&proxy.endpoint).concurrent_reads(3);
    let mut consumer = job.bounded(source).max_records_in_flight(1).start().await.unwrap();
    let (mut batches, mut records) = (0, 0);
    while let Some(batch) = consumer.next().await.unwrap() {
        (batches, records) = (batches + 1, records + batch.len());
        // A slow application, so that an unbounded reader would get ahead.
        tokio::time::sleep(Duration::from_millis(100)).await;
        assert!(pages.load(SeqCst) <= batches + 3, "{pages:?} pages for {batches} batches");
        batch.ack();
    }
    assert!(records == written.len() && batches > 8, "{records} records in {batches} batches");
}

#[tokio::test]
async fn a_start_time_picks_the_first_record_at_or_after_it() {
    let mut emulator = Emulator::KinesisLocal.start(&[]);
    let mut stream = Stream::at(emulator.endpoint(), 1);
    let old = stream.put(3);
    emulator.advance_clock(2 * HOUR);
    let new = stream.put(3);
    let (now, all) = (Timestamp::now(), [old, new.clone()].concat());
    for (time, expected) in [(now + HOUR, new), (now - 99 * HOUR, all), (now + 9 * HOUR, vec![])] {
        let job = Job::new();
        let read = run(job.bounded(stream.source()).start_at(Start::Time(time)), usize::MAX).await;
        assert_eq!(read.unwrap(), expected, "from {time}");
    }
}

#[tokio::test]
async fn reading_goes_on_after_server_errors_and_garbled_answers() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    let (written, endpoint, reads) = (stream.put(12), stream.endpoint.clone(), AtomicUsize::new(0));
    let proxy = Proxy::start(move |request| {
        let mut response = request.send(&endpoint);
        match (request.action() == "GetRecords").then(|| reads.fetch_add(1, SeqCst)) {
            Some(1) => response.body["Records"][0]["SequenceNumber"] = json!("1.x"),
            Some(3) => response.body = json!("not an object"),
            Some(4) => response = Message::server_error(),
            _ => {}
        }
        response
    });
    let source = stream.source_at(&proxy.endpoint).records_per_read(4);
    assert_eq!(run(job.bounded(source), usize::MAX).await.unwrap(), written);
}

#[tokio::test]
async fn a_stream_that_does_not_exist_is_named() {
    let (mut stream, job) = (Stream::new(1), Job::new());
    stream.name = "no-such-stream".into();
    let error = job.read_all(&stream).await.unwrap_err();
    assert!(error.kind() == ErrorKind::NotFound && error.to_string().contains(&stream.name));
}

#[tokio::test]
async fn no_secret_reaches_an_error_debug_output_or_the_stored_url() {
    let (stream, job) = (Stream::new(1), Job::new());
    let quote = "The signature does not match.\n\nx-amz-security-token:hunter2";
    let proxy = Proxy::start(|_| Message::refusal("InvalidSignatureException", quote));
    for endpoint in [proxy.endpoint.clone(), proxy.endpoint.replace("//", "//me:hunter2@")] {
        let source =
            stream.source_at(&endpoint).credentials("id", "hunter2").session_token("hunter2");
        let url = format!("kinesis://{}?region=us-east-1", stream.name);
        assert_eq!(source.capabilities().url(), Some(url.as_str()));
        let debug = format!("{source:?}");
        let error = job.bounded(source).start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(!format!("{debug} {error:?}").contains("hunter2"), "{debug} {error:?}");
    }
    for url in ["kinesis://id:hunter2@orders", "kinesis://orders?secret=hunter2", "kinesis://"] {
        let error = AnySource::from_url(url, &UrlOptions::new()).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && !format!("{error:?}").contains("hunter2")
        );
    }
}
