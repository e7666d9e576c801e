//! Answers that the real service gives, and the emulators don't.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Instant;

use leftoff_tests::values;

use super::ingest::tool;
use super::rig::{Job, Stream, assert_once_in_order, run, take};
use super::wire::{Message, Proxy};

#[tokio::test]
async fn a_page_with_no_iterator_and_no_children_does_not_finish_an_open_shard() {
    let (mut stream, job, pages) = (Stream::new(1), Job::new(), AtomicUsize::new(0));
    let (written, endpoint) = (stream.put(30), stream.endpoint.clone());
    let proxy = Proxy::start(move |request| {
        let mut response = request.send(&endpoint);
        if request.action() == "GetRecords" && pages.fetch_add(1, SeqCst) == 0 {
            response.body.as_object_mut().unwrap().remove("NextShardIterator");
        }
        response
    });
    let source = stream.source_at(&proxy.endpoint).records_per_read(10);
    assert_once_in_order(&run(job.bounded(source), usize::MAX).await.unwrap(), &written);
}

#[tokio::test]
async fn fresh_records_do_not_cost_a_description_of_the_stream_each() {
    let (mut stream, job, count) = (Stream::new(1), Job::new(), Arc::new(AtomicUsize::new(0)));
    let (endpoint, counted) = (stream.endpoint.clone(), count.clone());
    let proxy = Proxy::start(move |request| {
        counted.fetch_add((request.action() == "DescribeStreamSummary").into(), SeqCst);
        request.send(&endpoint)
    });
    let source = stream.source_at(&proxy.endpoint).poll_interval(<_>::default());
    let mut consumer = job.following(source).start().await.unwrap();
    let mut since = None;
    for _ in 0..12 {
        stream.put(1);
        take(&mut consumer, 1).await.unwrap();
        since.get_or_insert((count.load(SeqCst), Instant::now()));
    }
    let (before, began) = since.unwrap();
    // A listing asks twice. The reader asks again after any pause of two seconds, as on a busy machine.
    let (asked, allowed) = (count.load(SeqCst) - before, 2 + began.elapsed().as_secs() / 2);
    assert!(asked as u64 <= allowed, "{asked} requests, where {allowed} are allowed");
}

#[test]
fn keys_that_expire_are_read_again_from_their_file() {
    let mut stream = Stream::new(1);
    let (endpoint, valid) = (stream.endpoint.clone(), Arc::new(AtomicUsize::new(1)));
    let now_valid = valid.clone();
    let proxy = Proxy::start(move |request| {
        match request
            .header("authorization")
            .unwrap()
            .contains(&format!("=key{}/", now_valid.load(SeqCst)))
        {
            true => request.send(&endpoint),
            false => Message::refusal("ExpiredTokenException", "The security token has expired"),
        }
    });
    let tool = tool(&stream)
        .env("AWS_ENDPOINT_URL", &proxy.endpoint)
        .env("AWS_SHARED_CREDENTIALS_FILE", "keys");
    let mut command = tool.command([
        "ingest",
        &format!("kinesis://{}", stream.name),
        "--name",
        "job",
        "--follow",
    ]);
    let write_keys = |n| {
        tool.write(
            "keys",
            format!("[default]\naws_access_key_id=key{n}\naws_secret_access_key=s\n"),
        )
    };
    write_keys(1);
    let mut running = leftoff_tests::Running::start(
        command.env_remove("AWS_ACCESS_KEY_ID").env_remove("AWS_SECRET_ACCESS_KEY"),
    );
    for number in 1..=2 {
        write_keys(number);
        valid.store(number, SeqCst);
        stream.put(1);
        running.wait_until("it reads", |it| values(&it.stdout()).len() == number);
    }
}

#[test]
fn the_lag_in_seconds_is_the_age_of_the_first_unread_record() {
    let mut stream = Stream::new(1);
    let tool = tool(&stream);
    let seconds = || tool.ok(["status", "--lag", "--json"]).json()[0]["lag_seconds"].as_u64();
    stream.put(2);
    tool.ok(["ingest", &format!("kinesis://{}", stream.name), "--name", "job"]);
    assert_eq!(seconds(), Some(0));
    stream.put(1);
    leftoff_tests::wait_until("it has aged", || seconds() > Some(0));
}
