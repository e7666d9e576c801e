//! What other clients write, and what a broker's policies do.

use std::process::Command;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use leftoff::ErrorKind;
use leftoff_tests::{Running, proxy, take, values, wait_until};

use super::producer::{lone, produce};
use super::rig::{Job, LEDGER, Topic, admin, setting};
use crate::{ok, run, tool};

#[test]
fn the_java_client_s_messages_are_read_in_every_codec_in_batches_and_in_chunks() {
    let (topic, mut java) = (Topic::new(0), Command::new("java"));
    java.args([
        "-XX:TieredStopAtLevel=1",
        "-cp",
        &setting("_FEED"),
        "Feed",
        &format!("pulsar://{}", setting("")),
        &topic.name(),
    ]);
    let written = Running::start(&mut java).wait().expect_code(0).stdout;
    assert!(written.lines().count() == 40 && topic.entries("orders") > 50);
    let read = ok(&tool(), &format!("ingest {} --name job --format raw", topic.url()));
    assert!(read.stdout == written);
}

#[tokio::test]
async fn a_stop_among_the_chunks_of_a_message_loses_nothing_and_holds_them() {
    let (topic, job) = (Topic::new(0), Job::new());
    let chunk = |uuid: &str, id: i32| {
        let mut chunk = lone(&format!("{uuid}{id}"));
        (chunk.metadata.uuid, chunk.metadata.chunk_id) = (Some(uuid.into()), Some(id));
        (chunk.metadata.num_chunks_from_msg, chunk.metadata.total_chunk_msg_size) =
            (Some(2), Some(4));
        chunk
    };
    topic
        .produce("orders", vec![lone("x"), chunk("a", 0), chunk("b", 0), lone("y"), chunk("a", 1)]);
    let source = || topic.source().subscription("hold");
    assert_eq!(job.run(source(), 2).await.unwrap(), ["x", "y"]);
    assert_eq!(topic.admin("GET", "orders/stats", "")["subscriptions"]["hold"]["msgBacklog"], 4);
    assert_eq!(job.run_to_end(source()).await.unwrap(), ["a0a1"]);
    topic.produce("orders", vec![chunk("b", 1)]);
    assert_eq!(job.run_to_end(source()).await.unwrap(), ["b0b1"]);
}

#[test]
fn a_property_that_is_not_utf_8_is_delivered() {
    let (topic, mut entry) = (Topic::new(0), lone("value"));
    entry
        .metadata
        .properties
        .push(pulsar::proto::KeyValue { key: "name".into(), value: "odd-text".into() });
    produce(&setting(""), &format!("persistent://{}", topic.name()), vec![entry]);
    // The broker is asked for its own address, so the proxy must put its own there too.
    let port = proxy::start_framed(&setting(""), |proxy::Piece { bytes, port, .. }| {
        proxy::replace(bytes, b"odd-text", b"odd\xfftext");
        proxy::replace(bytes, setting("").as_bytes(), format!("127.0.0.1:{port}").as_bytes());
    });
    let read =
        ok(&tool(), &format!("ingest pulsar://127.0.0.1:{port}/{} --name job", topic.name()));
    assert_eq!(read.json()["headers"][0]["value_base64"], "b2Rk/3RleHQ=");
}

#[test]
fn a_time_is_found_though_the_broker_drops_the_consumer_that_returns_from_a_seek() {
    static SEEKS: AtomicUsize = AtomicUsize::new(0);
    let (seek, ask_for_last_id) = (b"\x08\x1c\xe2\x01", b"\x08\x1d\xea\x01\x04\x08");
    let topic = Topic::new(0);
    produce(&setting(""), &format!("persistent://{}", topic.name()), vec![lone("value")]);
    let port = proxy::start_framed(&setting(""), move |proxy::Piece { bytes, port, .. }| {
        proxy::replace(bytes, setting("").as_bytes(), format!("127.0.0.1:{port}").as_bytes());
        let is_seek = bytes.windows(seek.len()).any(|window| window == seek);
        if SEEKS.fetch_add(is_seek.into(), Relaxed) == 1 {
            let of_consumer = |id| [&ask_for_last_id[..], &[id]].concat();
            proxy::replace(bytes, &of_consumer(1), &of_consumer(2));
        }
    });
    let url = format!("pulsar://127.0.0.1:{port}/{}", topic.name());
    let read = ok(&tool(), &format!("ingest {url} --name job --start 1970-01-01T00:00:00Z"));
    assert_eq!(values(&read.stdout), ["value"]);
    assert!(SEEKS.load(Relaxed) > 1);
}

#[test]
fn a_listed_partition_that_is_missing_is_empty_or_if_it_was_read_expired() {
    let (topic, tool) = (Topic::new(2), tool());
    let line = format!("ingest {} --name job", topic.url());
    let delete = || topic.admin("DELETE", "orders-partition-1?force=true", "");
    topic.produce("orders-partition-0", vec![lone("a")]);
    delete();
    assert_eq!(values(&ok(&tool, &line).stdout), ["a"]);
    topic.admin("POST", "orders/createMissedPartitions", "");
    topic.produce("orders-partition-1", vec![lone("b")]);
    assert_eq!(values(&ok(&tool, &line).stdout), ["b"]);
    delete();
    run(&tool, &line).expect_code(3).expect_stderr("deleted the partition");
    topic.produce("orders-partition-0", vec![lone("c")]);
    assert_eq!(values(&ok(&tool, &format!("{line} --on-expired earliest")).stdout), ["c"]);
}

#[tokio::test]
async fn the_subscription_stays_attached_and_has_no_backlog_once_all_is_read() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let written = topic.put(3);
    let mut consumer = job.following(topic.source().subscription("hold")).start().await.unwrap();
    take(&mut consumer, written.len()).await.unwrap();
    consumer.flush().await.unwrap();
    wait_until("it is attached and empty", || {
        let hold = topic.admin("GET", "orders/stats", "")["subscriptions"]["hold"].take();
        hold["msgBacklog"] == 0 && hold["consumers"][0]["availablePermits"] == 0
    });
    consumer.close().await.unwrap();
}

#[tokio::test]
async fn a_subscription_that_the_broker_has_moved_past_unread_messages_is_an_expiry() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let source = |topic: &Topic| topic.source().subscription("hold");
    topic.put(LEDGER);
    job.run_to_end(source(&topic)).await.unwrap();
    topic.put(LEDGER + 3);
    topic.admin("POST", "orders/subscription/hold/skip_all", "");
    wait_until("they are trimmed", || {
        topic.admin("DELETE", "orders/truncate", "");
        topic.entries("orders") == 3
    });
    assert_eq!(job.run_to_end(source(&topic)).await.unwrap_err().kind(), ErrorKind::Expired);
}

#[test]
fn a_first_start_leaves_a_subscription_that_another_has_read_alone() {
    let mut topic = Topic::new(0);
    topic.put(1);
    let line = format!("ingest {}?subscription=theirs --name job", topic.url());
    ok(&tool(), &line);
    topic.put(1);
    run(&tool(), &line).expect_code(2).expect_stderr("exists already");
    assert_eq!(topic.admin("GET", "orders/stats", "")["subscriptions"]["theirs"]["msgBacklog"], 1);
}

#[test]
fn a_namespace_that_wants_the_role_in_a_subscription_s_name_is_read_with_a_prefix() {
    let (mut topic, tool) = (Topic::new(0), tool());
    let written = topic.put(2);
    admin("POST", &format!("namespaces/{}/permissions/reader", topic.namespace), r#"["consume"]"#);
    admin("POST", &format!("namespaces/{}/subscriptionAuthMode", topic.namespace), r#""Prefix""#);
    tool.write("token", setting("_TOKEN") + "\r\n");
    let line = format!("ingest {} --name job -X token_file=token", topic.url());
    run(&tool, &line).expect_code(2).expect_stderr("reader_prefix");
    assert_eq!(values(&ok(&tool, &format!("{line} -X reader_prefix=reader")).stdout), written);
}

#[test]
fn the_lag_is_the_unread_entries_and_the_age_of_the_first() {
    let (mut topic, tool) = (Topic::new(0), tool());
    let lag = || {
        ["lag", "lag_seconds"]
            .map(|key| ok(&tool, "status --lag --json").json()[0][key].as_u64().unwrap())
    };
    topic.put(2);
    ok(&tool, &format!("ingest {} --name job", topic.url()));
    assert_eq!(lag(), [0, 0]);
    let mut old = lone("old");
    old.metadata.publish_time -= 7_200_000;
    topic.produce("orders", vec![old, lone("new"), lone("new")]);
    assert!(matches!(lag(), [3, 7200..9000]), "{:?}", lag());
}
