//! Brokers that go away, and one that comes back with less than it had.

use std::time::Duration;

use leftoff::{ErrorKind, Event, Monitor, OnExpired, sources};
use leftoff_tests::kafka::{Cluster, Message};
use leftoff_tests::{eventually, unique_name, wait_until};

use super::rig::{Rig, Seen, batch, event, failure, note, run, take, values};

/// Takes `LEFTOFF_TEST_OUTAGE_CHECKS` seconds of outage, or three.
#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_outlasts_an_outage_and_closes_during_one() {
    let checks = std::env::var("LEFTOFF_TEST_OUTAGE_CHECKS").map_or(3, |n| n.parse().unwrap());
    let mut cluster = Cluster::start(1);
    let topic = cluster.kafka().topic(1);
    topic.produce(0, 0..10);
    let alone = sources::Kafka::new(cluster.kafka().bootstrap()).topic(topic.name());
    let member = alone.clone().group(unique_name("group")).set("session.timeout.ms", "6000");
    let rigs = [alone.mirror_to(unique_name("mirror")), member].map(Rig::new);
    let monitor = Monitor::new().delay(Duration::ZERO).interval(Duration::from_secs(1));
    let mut consumers = Vec::new();
    for rig in &rigs {
        let mut consumer = rig.following().monitor(monitor.clone()).start().await.unwrap();
        take(&mut consumer, 10).await;
        consumer.flush().await.unwrap();
        consumers.push(consumer);
    }

    cluster.stop_broker(1);
    for consumer in &mut consumers {
        loop {
            if let Some(Event::MonitorFailed { consecutive, error, .. }) =
                event(consumer).await.unwrap()
            {
                assert_eq!(error.kind(), ErrorKind::Unreachable);
                if consecutive >= checks {
                    break;
                }
            }
        }
    }
    cluster.start_broker(1);
    topic.produce(0, 10..11);
    let mut held = Vec::new();
    for consumer in &mut consumers {
        let (last, mut seen) = (batch(consumer).await, Seen::new());
        note(&mut seen, &last);
        assert_eq!(seen, values(&topic, [(0, 10..11)]));
        held.push(last);
    }

    cluster.kill_broker(1);
    for ((consumer, last), rig) in consumers.into_iter().zip(held).zip(&rigs) {
        last.ack();
        tokio::time::timeout(leftoff_tests::DEADLINE, consumer.close()).await.unwrap().unwrap();
        assert_eq!(rig.next(&topic, 0), Some(11));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unclean_election_is_a_divergence_and_a_clean_one_is_not() {
    let mut cluster = Cluster::start(2);
    let topic = cluster.kafka().topic(1);
    let source = sources::Kafka::new(cluster.kafka().bootstrap()).topic(topic.name());
    let [stopped, running, behind] = [(); 3].map(|()| Rig::new(source.clone()));
    wait_until("both replicas are in sync", || topic.in_sync(0).len() == 2);
    topic.produce(0, 0..10);
    stopped.read().await.unwrap();
    behind.read().await.unwrap();
    let mut consumer = running.following().start().await.unwrap();
    take(&mut consumer, 10).await;

    let first = topic.leader(0).unwrap();
    let second = 3 - first;
    cluster.stop_broker(first);
    wait_until("the other broker leads", || topic.leader(0) == Some(second));
    topic.produce(0, 10..20);
    assert_eq!(stopped.read().await.unwrap(), values(&topic, [(0, 10..20)]));
    assert_eq!(take(&mut consumer, 10).await, values(&topic, [(0, 10..20)]));

    cluster.stop_broker(second);
    cluster.start_broker(first);
    cluster.elect_unclean(&topic, 0);
    assert_eq!(topic.watermarks(0), (0, 10));
    assert_eq!(stopped.read().await.unwrap_err().kind(), ErrorKind::Diverged);
    topic.produce(0, 100..130);
    let error = run(stopped.bounded().on_expired(OnExpired::Earliest)).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Diverged, "{error}");
    assert_eq!(stopped.next(&topic, 0), Some(20));
    assert_eq!(failure(&mut consumer).await.kind(), ErrorKind::Diverged);
    // Nothing that this one had read was cut.
    assert_eq!(behind.read().await.unwrap(), values(&topic, [(0, 100..130)]));
}

#[tokio::test]
async fn a_marker_of_a_later_epoch_than_the_last_record_is_no_divergence() {
    let mut cluster = Cluster::start(1);
    let topic = cluster.kafka().topic(1);
    let producer = topic.transactional_producer();
    producer.begin();
    producer.produce([Message::new("0")]);
    cluster.stop_broker(1);
    cluster.start_broker(1);
    producer.commit();
    wait_until("the marker has landed", || topic.watermarks(0) == (0, 2));

    let rig = Rig::new(sources::Kafka::new(cluster.kafka().bootstrap()).topic(topic.name()));
    let past_the_marker = async || rig.read().await.is_ok() && rig.next(&topic, 0) == Some(2);
    eventually("the transaction is read", past_the_marker).await;
    topic.produce(0, 1..2);
    assert_eq!(rig.read().await.unwrap(), values(&topic, [(0, 1..2)]));
}
