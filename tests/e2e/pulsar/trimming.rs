//! What the broker removes or replaces without a word.

use leftoff::{Checkpoint, ErrorKind, Position, Reset};
use leftoff_tests::{take, values, wait_until};

use super::producer::{batch, lone};
use super::rig::{Job, LEDGER, Topic, admin, sorted};

#[tokio::test]
async fn trimming_under_a_reader_that_is_held_back_is_an_expiry() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    // Each batch uses up all that the broker may send ahead, but it may send a ledger's worth at once.
    let written = topic.values(6 * LEDGER * 1000);
    topic.produce("orders", written.chunks(1000).map(batch).collect());
    let mut consumer =
        job.following(topic.source()).max_records_in_flight(1).start().await.unwrap();
    let held = consumer.next().await.unwrap().unwrap();
    topic.truncate();
    topic.put(2);
    held.ack();
    let error = take(&mut consumer, written.len()).await.map(|seen| seen.len()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Expired, "{error:?}");
}

#[tokio::test]
async fn entries_that_an_operator_skips_for_a_reader_still_arrive() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let mut written = topic.values(10_000);
    topic.produce("orders", written.chunks(1000).map(batch).collect());
    let mut consumer =
        job.following(topic.source()).max_records_in_flight(1).start().await.unwrap();
    let held = consumer.next().await.unwrap().unwrap();
    admin("POST", &format!("namespaces/{}/clearBacklog", topic.namespace), "");
    written.extend(topic.put(2));
    let rest = written.split_off(held.len());
    held.ack();
    assert!(take(&mut consumer, rest.len()).await.unwrap() == rest);
}

#[tokio::test]
async fn trimming_all_that_a_waiting_reader_has_read_is_no_expiry() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let written = topic.put(LEDGER);
    let mut consumer = job.following(topic.source()).start().await.unwrap();
    assert_eq!(take(&mut consumer, written.len()).await.unwrap(), written);
    topic.truncate();
    let written = topic.put(LEDGER);
    assert_eq!(take(&mut consumer, written.len()).await.unwrap(), written);
    consumer.close().await.unwrap();

    // Nor after a restart, while the broker remembers that nothing came later.
    topic.truncate();
    assert_eq!(job.run_to_end(topic.source()).await.unwrap(), [""; 0]);
}

#[tokio::test]
async fn trimming_the_rest_of_a_batch_is_an_expiry() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let written = topic.put(LEDGER);
    job.run(topic.source(), written.len() - 1).await.unwrap();
    topic.truncate();
    assert_eq!(job.run_to_end(topic.source()).await.unwrap_err().kind(), ErrorKind::Expired);
}

#[tokio::test]
async fn a_subscription_keeps_what_is_unread_and_lets_the_rest_go() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let nothing = r#"{"retentionTimeInMinutes":0,"retentionSizeInMB":0}"#;
    admin("POST", &format!("namespaces/{}/retention", topic.namespace), nothing);
    let source = |topic: &Topic| topic.source().subscription("hold");
    assert_eq!(job.run_to_end(source(&topic)).await.unwrap(), [""; 0]);
    assert!(topic.subscriptions().contains(&"hold".into()));

    let written = topic.put(4 * LEDGER);
    // It stops at the end of the second ledger, so the entry of its checkpoint goes too.
    let (read, unread) = written.split_at(written.len() / 2);
    assert_eq!(job.run(source(&topic), read.len()).await.unwrap(), read);
    wait_until("they are trimmed", || {
        topic.admin("POST", "orders/trim", "");
        topic.entries("orders") == 2 * LEDGER as u64
    });
    assert_eq!(job.run_to_end(source(&topic)).await.unwrap(), unread);
}

#[test]
fn a_topic_created_again_is_never_read_in_silence() {
    let (mut topic, tool) = (Topic::new(2), crate::tool());
    let ingest = ["ingest", &topic.url(), "--name", "job"];
    topic.put(4);
    tool.ok(ingest);
    topic.create_again(2);
    // Empty, shorter than the checkpoint, and longer.
    let mut written = Vec::new();
    for entries in [0, 2, 8] {
        written.extend(topic.put(entries));
        assert_eq!(tool.run(ingest).expect_code(3).expect_stderr("expired").stdout, "");
    }
    tool.ok(["reset", "job", "--expired", "--to-earliest", "--execute"]);
    assert_eq!(sorted(values(&tool.ok(ingest).stdout)), written);

    topic.create_again(1);
    tool.run(ingest).expect_code(3).expect_stderr("replaced").expect_stderr("--name");
}

#[tokio::test]
async fn a_checkpoint_from_another_cluster_is_not_taken_for_one_of_this() {
    let topic = Topic::new(0);
    let first = topic.produce("orders", vec![lone("a"), lone("b")]);
    topic.unload();
    let last = topic.produce("orders", vec![lone("c")]);
    for (entry, kind) in [
        (first[1].clone(), ErrorKind::Replaced),
        (format!("{}9", first[1]), ErrorKind::Replaced),
        (format!("9{}", last[0]), ErrorKind::BeyondEnd),
    ] {
        let position: Position = format!("after:{entry}.0").parse().unwrap();
        let (job, foreign) = (Job::new(), Checkpoint::new(position).with_detail([1; 20]));
        let builder = job.following(topic.source()).resume_from([("orders", foreign)]);
        let read = async { take(&mut builder.start().await?, 1).await };
        assert_eq!(read.await.unwrap_err().kind(), kind, "{entry}");
    }
}

#[tokio::test]
async fn a_checkpoint_that_is_refused_never_moves_the_subscription() {
    let topic = Topic::new(0);
    let ids = topic.produce("orders", vec![lone("a"), lone("b"), lone("c")]);
    let source = || topic.source().subscription("hold");
    let position: Position = format!("after:{}.0", ids[2]).parse().unwrap();
    let (job, foreign) = (Job::new(), Checkpoint::new(position).with_detail([1; 20]));
    let builder = job.following(source()).resume_from([("orders", foreign)]);
    let mut consumer = builder.start().await.unwrap();
    assert_eq!(take(&mut consumer, 1).await.unwrap_err().kind(), ErrorKind::Replaced);
    consumer.close().await.unwrap();
    let backlog =
        || topic.admin("GET", "orders/stats", "")["subscriptions"]["hold"]["msgBacklog"].take();
    assert_eq!(backlog(), 3);

    // Nor does one that a running consumer is reset to.
    let job = Job::new();
    let mut consumer = job.following(source()).start().await.unwrap();
    let mut unacked = Vec::<leftoff::Ack>::new();
    while unacked.iter().map(|ack| ack.records()).sum::<u64>() < 3 {
        unacked.push(consumer.next().await.unwrap().unwrap().into_ack());
    }
    let foreign = Checkpoint::new(format!("after:{}.0", ids[2]).parse().unwrap());
    let reset = Reset::new("test").set("orders", foreign.with_detail([1; 20]));
    consumer.handle().reset(reset).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await.unwrap_err().kind(), ErrorKind::Replaced);
    consumer.close().await.unwrap();
    assert_eq!(backlog(), 3);

    let error = job.run_to_end(Topic::new(0).source()).await.unwrap_err();
    assert!(error.to_string().contains("holds the checkpoints of"), "{error}");
}
