//! Batches, partitions and outages.

use leftoff_tests::{eventually, take, wait_until};
use pulsar::compression::Compression;
use pulsar::proto::{KeyValue, SingleMessageMetadata};
use pulsar::{ProducerOptions, TokioExecutor};

use super::producer::{batch, batch_of, lone};
use super::relay::Relay;
use super::rig::{Job, LEDGER, Topic, setting, sorted};

#[tokio::test]
async fn after_a_stop_inside_a_batch_the_rest_of_it_arrives_once() {
    let (mut topic, job) = (Topic::new(0), Job::new());
    let values = topic.values(10);
    let ids = topic.produce("orders", vec![batch(&values[..7]), batch(&values[7..])]);
    assert_eq!(job.run(topic.source(), 3).await.unwrap(), values[..3]);
    assert_eq!(job.position("orders"), format!("after:{}.2", ids[0]));
    assert_eq!(job.run(topic.source(), 4).await.unwrap(), values[3..7]);
    assert_eq!(job.run_to_end(topic.source()).await.unwrap(), values[7..]);
    assert_eq!(job.position("orders"), format!("after:{}.2", ids[1]));
    wait_until("no subscription is left", || topic.subscriptions().is_empty());
}

#[tokio::test]
async fn batches_from_a_real_client_are_read_in_every_compression() {
    let (mut topic, mut written) = (Topic::new(0), Vec::new());
    let client = pulsar::Pulsar::builder(format!("pulsar://{}", setting("")), TokioExecutor);
    let client = client.build().await.unwrap();
    for compression in [
        Compression::Lz4(Default::default()),
        Compression::Zlib(Default::default()),
        Compression::Zstd(Default::default()),
        Compression::Snappy(Default::default()),
    ] {
        let (batch_size, compression) = (Some(5), Some(compression));
        let options = ProducerOptions { batch_size, compression, ..Default::default() };
        let producer = client.producer().with_topic(format!("persistent://{}", topic.name()));
        let (mut producer, mut receipts) =
            (producer.with_options(options).build().await.unwrap(), Vec::new());
        for value in topic.values(10) {
            receipts.push(producer.send_non_blocking(value.clone()).await.unwrap());
            written.push(value);
        }
        for receipt in receipts {
            receipt.await.unwrap();
        }
    }
    assert_eq!(topic.entries("orders"), 8);
    assert_eq!(Job::new().run_to_end(topic.source()).await.unwrap(), written);
}

#[tokio::test]
async fn a_record_has_its_messages_key_properties_and_publish_time() {
    let (topic, job) = (Topic::new(0), Job::new());
    let properties = vec![KeyValue { key: "from".into(), value: "web".into() }];
    let mut single = lone("one");
    single.metadata.partition_key = Some("k".into());
    single.metadata.properties = properties.clone();
    let tombstone = SingleMessageMetadata {
        partition_key: Some("/wA=".into()),
        partition_key_b64_encoded: Some(true),
        null_value: Some(true),
        ..Default::default()
    };
    let mut two = batch_of([
        (tombstone, ""),
        (SingleMessageMetadata { properties, ..Default::default() }, ""),
    ]);
    (single.metadata.publish_time, two.metadata.publish_time) = (1000, 2000);
    topic.produce("orders", vec![single, two]);

    let mut consumer = job.following(topic.source()).stop_at_end(true).start().await.unwrap();
    let mut seen = Vec::new();
    while let Some(batch) = consumer.next().await.unwrap() {
        for record in &batch {
            let text =
                |bytes: Option<&[u8]>| bytes.map_or("-".into(), |b| b.escape_ascii().to_string());
            let headers = record.headers().map(|(name, value)| format!("{name}={}", text(value)));
            let (key, value) = (text(record.key()), text(record.value()));
            let ms = record.timestamp().unwrap().as_millisecond();
            seen.push(format!("{key}|{value}|{ms}|{}", String::from_iter(headers)));
        }
        batch.ack();
    }
    assert_eq!(seen, ["k|one|1000|from=web", r"\xff\x00|-|2000|", "-||2000|from=web"]);
}

#[tokio::test]
async fn large_entries_and_batches_wider_than_the_window_arrive_whole() {
    let mut topic = Topic::new(0);
    let wide = topic.values(5000);
    let large = Vec::from_iter(topic.values(2 * LEDGER).iter().map(|value| value.repeat(80_000)));
    let entries = wide.chunks(2500).map(batch).chain(large.iter().map(|value| lone(value)));
    topic.produce("orders", entries.collect());
    let seen = Job::new().run_to_end(topic.source()).await.unwrap();
    assert!(seen == [wide, large].concat(), "{} records came", seen.len());
}

#[tokio::test]
async fn a_partition_added_after_a_start_at_latest_is_read_from_its_beginning() {
    let (mut topic, job) = (Topic::new(1), Job::new());
    topic.put(3);
    let latest = job.following(topic.source()).start_at(leftoff::Start::Latest);
    latest.start().await.unwrap().close().await.unwrap();
    topic.grow_to(3);
    let written = topic.put(3);
    assert_eq!(sorted(job.run_to_end(topic.source()).await.unwrap()), written);
}

#[tokio::test]
async fn an_outage_or_a_move_of_the_topic_costs_and_repeats_no_record() {
    let (mut topic, job, relay) = (Topic::new(0), Job::new(), Relay::start());
    let source = leftoff::sources::Pulsar::new(&relay.address, topic.name());
    let written = topic.put(4);
    let mut consumer = job.following(source).start().await.unwrap();
    assert_eq!(take(&mut consumer, written.len()).await.unwrap(), written);

    relay.cut();
    let written = topic.put(LEDGER);
    eventually("it has tried twice to come back", async || relay.refused() >= 2).await;
    relay.mend();
    assert_eq!(take(&mut consumer, written.len()).await.unwrap(), written);

    topic.unload();
    let written = topic.put(4);
    assert_eq!(take(&mut consumer, written.len()).await.unwrap(), written);
    consumer.close().await.unwrap();
    assert_eq!(job.run_to_end(topic.source()).await.unwrap(), [""; 0]);
}
