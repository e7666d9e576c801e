//! The shared broker is set up as the other tests assume.

use leftoff_tests::kafka::{Kafka, SecureListener};
use leftoff_tests::{DEADLINE, unique_name, wait_until};
use rdkafka::consumer::{BaseConsumer, Consumer};

#[tokio::test]
async fn every_secure_listener_serves_the_same_log() {
    let topic = Kafka::shared().topic(2);
    topic.produce(1, 0..10);
    topic.delete_records(1, 4);
    let logins = ["PLAIN", "SCRAM-SHA-256"].map(SecureListener::sasl_ssl);
    for listener in logins.into_iter().chain([SecureListener::ssl()]) {
        let mut config = rdkafka::ClientConfig::new();
        config.set("bootstrap.servers", listener.bootstrap);
        for (name, value) in listener.settings {
            config.set(name, value);
        }
        let client: BaseConsumer = config.create().unwrap();
        assert_eq!(client.fetch_watermarks(topic.name(), 1, DEADLINE).unwrap(), (4, 10));
    }
}

#[test]
fn the_broker_creates_a_topic_for_a_careless_client() {
    let kafka = Kafka::shared();
    let name = unique_name("careless");
    assert!(!kafka.has_topic(&name));
    let client: BaseConsumer =
        kafka.client_config().set("allow.auto.create.topics", "true").create().unwrap();
    client.fetch_metadata(Some(&name), DEADLINE).unwrap();
    wait_until("the topic exists", || kafka.has_topic(&name));
}
