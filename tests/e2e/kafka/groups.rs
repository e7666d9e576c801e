//! Members of a consumer group, and mirrors.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use leftoff::{Consumer, ErrorKind, Event, Position, Reset, Start, sources};
use leftoff_tests::kafka::{Kafka, Topic};
use leftoff_tests::{Signal, unique_name, wait_until};

use super::rig::{
    Child, Rig, Seen, batch, committed, event, fill, ingest, ingested, note, run, source, split,
    take, values,
};
use crate::tool;

fn member(topic: &Topic, group: &str) -> sources::Kafka {
    source(topic).group(group).set("heartbeat.interval.ms", "200")
}

async fn wait_for_event(consumer: &mut Consumer, wanted: impl Fn(&Event) -> bool) {
    loop {
        match event(consumer).await.unwrap().unwrap() {
            Event::Batch(batch) => panic!("unexpected {batch:?}"),
            event if wanted(&event) => return,
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_new_node_that_starts_at_latest_reads_the_backlog_of_its_group() {
    let (topic, group) = (Kafka::shared().topic(2), unique_name("group"));
    fill(&topic, 2, 0..5);
    // The first member fixes the group's start, though it reads nothing.
    let first = Rig::new(member(&topic, &group));
    assert_eq!(run(first.bounded().start_at(Start::Latest)).await.unwrap(), Seen::new());
    assert_eq!(committed(&group, &topic, 2), [Some(5); 2]);
    fill(&topic, 2, 5..20);
    let second = Rig::new(member(&topic, &group));
    let seen = run(second.bounded().start_at(Start::Latest)).await.unwrap();
    assert_eq!(seen, values(&topic, [(0, 5..20), (1, 5..20)]));
    assert_eq!(first.read().await.unwrap(), Seen::new());
}

#[tokio::test]
async fn a_member_whose_only_thread_is_blocked_joins_and_commits_to_its_group() {
    let (topic, group) = (Kafka::shared().topic(1), unique_name("group"));
    fill(&topic, 1, 0..5);
    let rig = Rig::new(member(&topic, &group));
    let mut consumer = rig.following().start().await.unwrap();
    let handle = consumer.handle();
    wait_until("it has read", || handle.offsets_read() == 5);
    take(&mut consumer, 5).await;
    wait_until("the group has the acks", || committed(&group, &topic, 1) == [Some(5)]);
}

#[tokio::test]
async fn an_ack_after_the_partition_has_gone_does_not_undo_the_progress_of_its_next_owner() {
    let (topic, group) = (Kafka::shared().topic(2), unique_name("group"));
    fill(&topic, 2, 0..1);
    let (rig_a, rig_b) = (Rig::new(member(&topic, &group)), Rig::new(member(&topic, &group)));
    let mut a = rig_a.following().revoke_deadline(Duration::ZERO).start().await.unwrap();
    let held = [batch(&mut a).await, batch(&mut a).await];

    // The rebalance ends although nobody asks A for a batch.
    let mut b = rig_b.following().start().await.unwrap();
    let moved = take(&mut b, 1).await.into_keys().next().unwrap();
    let moved = i32::from(moved == split(&topic, 1));
    topic.produce(moved, 1..10);
    assert_eq!(take(&mut b, 9).await, values(&topic, [(moved, 1..10)]));
    held.into_iter().for_each(leftoff::Batch::ack);
    a.flush().await.unwrap();
    b.close().await.unwrap();

    topic.produce(moved, 10..12);
    assert_eq!(take(&mut a, 2).await, values(&topic, [(moved, 10..12)]));
}

#[tokio::test]
async fn a_rebalance_waits_for_the_acks_of_what_moves_and_restarts_nothing_else() {
    let (topic, group) = (Kafka::shared().topic(2), unique_name("group"));
    fill(&topic, 2, 0..1);
    let (rig_a, rig_b) = (Rig::new(member(&topic, &group)), Rig::new(member(&topic, &group)));
    let patient = rig_a.following().revoke_deadline(Duration::from_secs(3600));
    let mut a = patient.start().await.unwrap();
    let held = [batch(&mut a).await, batch(&mut a).await];
    let mut b = rig_b.following().start().await.unwrap();
    wait_for_event(&mut a, |event| matches!(event, Event::AcksWanted { .. })).await;
    held.into_iter().for_each(leftoff::Batch::ack);
    wait_for_event(&mut a, |event| matches!(event, Event::Revoked { .. })).await;

    fill(&topic, 2, 1..2);
    let mut seen = take(&mut b, 1).await;
    let Some(Event::Batch(kept)) = event(&mut a).await.unwrap() else { panic!("A was disturbed") };
    note(&mut seen, &kept);
    kept.ack();
    assert_eq!(seen, values(&topic, [(0, 1..2), (1, 1..2)]));
}

#[tokio::test]
async fn a_stalled_member_keeps_its_partitions() {
    let (topic, group) = (Kafka::shared().topic(1), unique_name("group"));
    topic.produce(0, 0..1);
    let impatient = member(&topic, &group).set("session.timeout.ms", "3000");
    let rig = Rig::new(impatient.set("max.poll.interval.ms", "3000"));
    let mut consumer = rig.following().max_records_in_flight(1).start().await.unwrap();
    let fills_the_room = batch(&mut consumer).await;
    topic.produce(0, 1..2);
    let quiet = tokio::time::timeout(Duration::from_secs(6), consumer.next_event()).await;
    assert!(quiet.is_err(), "{quiet:?}");
    fills_the_room.ack();
    assert_eq!(take(&mut consumer, 1).await, values(&topic, [(0, 1..2)]));
}

/// The member is frozen with records queued behind a pipe that nobody reads.
fn a_frozen_member_hands_over_its_queue_and_reads_again(settings: &[&str]) {
    const QUEUED: u64 = 3000;
    let (topic, group, [a, b]) = (Kafka::shared().topic(1), unique_name("group"), [tool(), tool()]);
    topic.produce(0, (0..QUEUED).map(|n| format!("{n:0100}")));
    let mut more = vec!["--group", &group, "--follow"];
    more.extend(settings.iter().flat_map(|setting| ["-X", setting]));
    let mut command = a.command(["ingest", &topic.url(), "--name", "a", "--format", "raw"]);
    let log = std::fs::File::create(a.path("log")).unwrap();
    let mut frozen = Child(command.args(&more).stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    let lines = BufReader::new(frozen.0.stdout.take().unwrap()).lines();
    let mut numbers = lines.map(|line| line.unwrap().parse::<u64>().unwrap());
    assert_eq!(numbers.next(), Some(0));
    frozen.signal(Signal::STOP);

    topic.produce(0, QUEUED..QUEUED + 10);
    let mut other = b.spawn(ingest(&topic.url(), &more));
    other.wait_until("B has read it all", |_| committed(&group, &topic, 1) == [Some(QUEUED + 10)]);
    assert_eq!(ingested(&b), values(&topic, [(0, 0..QUEUED + 10)]));
    other.terminate().expect_code(0);

    frozen.signal(Signal::CONT);
    wait_until("A hears of its loss", || a.read("log").contains("lost"));
    topic.produce(0, [9999]);
    let handed_over = Vec::from_iter(numbers.by_ref().take_while(|number| *number != 9999));
    // What A had fetched comes once and in order, and then it goes on from where B stopped.
    assert!(
        handed_over.len() > 500 && handed_over.iter().copied().eq(1..=handed_over.len() as u64)
    );
    wait_until("A commits again", || committed(&group, &topic, 1) == [Some(QUEUED + 11)]);
    frozen.signal(Signal::TERM);
    assert_eq!(frozen.0.wait().unwrap().code(), Some(0), "{}", a.read("log"));
}

#[test]
fn a_classic_member_frozen_past_its_time_out_hands_over_its_queue_and_reads_again() {
    let settings = ["session.timeout.ms=3000", "heartbeat.interval.ms=200"];
    a_frozen_member_hands_over_its_queue_and_reads_again(&settings);
}

#[test]
fn a_kip_848_member_frozen_past_its_time_out_hands_over_its_queue_and_reads_again() {
    a_frozen_member_hands_over_its_queue_and_reads_again(&["group.protocol=consumer"]);
}

#[tokio::test]
async fn the_owner_s_reset_returns_once_the_group_has_it_and_another_s_is_refused() {
    let (topic, group) = (Kafka::shared().topic(1), unique_name("group"));
    topic.produce(0, 0..10);
    let (rig_a, rig_b) = (Rig::new(member(&topic, &group)), Rig::new(member(&topic, &group)));
    let mut a = rig_a.following().start().await.unwrap();
    take(&mut a, 10).await;
    let b = rig_b.following().start().await.unwrap();
    let reset = || Reset::new("test").set(split(&topic, 0), Position::Offset(3));
    assert_eq!(b.handle().reset(reset()).await.unwrap_err().kind(), ErrorKind::Unsupported);
    a.handle().reset(reset()).await.unwrap();
    assert_eq!(committed(&group, &topic, 1), [Some(3)]);
    assert_eq!(take(&mut a, 7).await, values(&topic, [(0, 3..10)]));
}

#[tokio::test]
async fn a_group_that_the_broker_refuses_to_serve_so_is_an_error_and_no_stall() {
    let topic = Kafka::shared().topic(1);
    let too_patient = member(&topic, &unique_name("group")).set("session.timeout.ms", "3600000");
    let error =
        Rig::new(too_patient.set("max.poll.interval.ms", "3600000")).read().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput);
    assert!(error.to_string().to_lowercase().contains("session timeout"), "{error}");
}

#[tokio::test]
async fn a_mirror_that_has_members_is_left_alone_for_the_run_though_they_leave() {
    let (topic, other, group) =
        (Kafka::shared().topic(1), Kafka::shared().topic(1), unique_name("group"));
    [&topic, &other].iter().for_each(|topic| topic.produce(0, 0..10));
    let (joined, mirrored) =
        (Rig::new(member(&other, &group)), Rig::new(source(&topic).mirror_to(&group)));
    let mut member = joined.following().start().await.unwrap();
    let unacked = batch(&mut member).await;
    let mut consumer = mirrored.following().start_at(Start::Latest).start().await.unwrap();
    let is_notice = |event: &Event| matches!(event, Event::Notice { message, .. } if message.contains("has members"));
    wait_for_event(&mut consumer, is_notice).await;
    member.close().await.unwrap();
    drop(unacked);
    topic.produce(0, 10..11);
    take(&mut consumer, 1).await;
    consumer.close().await.unwrap();
    assert_eq!(committed(&group, &topic, 1), [None]);
    mirrored.read().await.unwrap();
    assert_eq!(committed(&group, &topic, 1), [Some(11)]);
}
