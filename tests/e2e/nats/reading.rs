//! What the server changes under a running consumer, without a word.

use leftoff::sources::Nats;
use leftoff::{Batch, Consumer, ErrorKind, Store};
use leftoff_tests::take;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::server::servers;

/// A consumer that has read its first batch, and can read no further until that is acked.
async fn held_back(source: Nats) -> (Consumer, Batch, TempDir) {
    let dir = TempDir::new().unwrap();
    let store = Store::open_or_create(dir.path().join("store")).unwrap();
    let builder = Consumer::builder(&store, "job", source).max_records_in_flight(1);
    let mut consumer = builder.start().await.unwrap();
    let batch = consumer.next().await.unwrap().unwrap();
    (consumer, batch, dir)
}

#[tokio::test]
async fn every_message_that_survives_the_purge_of_a_subject_arrives() {
    for mut server in servers() {
        let mut written = server.append_to(&["orders.eu"], 3000);
        written.extend(server.append(2000).into_iter().step_by(2));
        let (mut consumer, held, _dir) = held_back(server.source()).await;
        server.api("STREAM.PURGE", json!({ "filter": "orders.us" }));
        written.extend(server.append(2));
        let rest = written.split_off(held.len());
        held.ack();
        assert!(take(&mut consumer, rest.len()).await.unwrap() == rest);
    }
}

#[tokio::test]
async fn a_purge_under_a_reader_that_is_held_back_is_an_expiry() {
    for mut server in servers() {
        let written = server.append(5000);
        let (mut consumer, held, _dir) = held_back(server.source()).await;
        server.api("STREAM.PURGE", json!({ "seq": 4500 }));
        held.ack();
        let error = take(&mut consumer, written.len()).await.map(|seen| seen.len()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Expired, "{error:?}");
    }
}

#[tokio::test]
async fn a_stream_created_again_under_a_reader_is_replaced() {
    for mut server in servers() {
        server.append(1);
        let (mut consumer, held, _dir) = held_back(server.source()).await;
        server.create_again();
        server.append(10);
        held.ack();
        let error = take(&mut consumer, 1).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Replaced, "{error:?}");
    }
}

#[tokio::test]
async fn a_server_that_goes_away_and_comes_back_costs_no_record() {
    for mut server in servers() {
        let mut written = server.append(3000);
        let (mut consumer, held, _dir) = held_back(server.source()).await;
        let mut rest = written.split_off(held.len());
        server.stop();
        held.ack();
        consumer.flush().await.unwrap();
        server.start("");
        rest.extend(server.append(10));
        assert!(take(&mut consumer, rest.len()).await.unwrap() == rest);
    }
}

#[tokio::test]
async fn a_closed_consumer_leaves_nothing_on_the_server() {
    for mut server in servers() {
        server.append(1);
        let (consumer, held, _dir) = held_back(server.source()).await;
        let consumers =
            || server.api("STREAM.INFO", Value::Null)["state"]["consumer_count"].clone();
        held.ack();
        consumer.close().await.unwrap();
        leftoff_tests::eventually("its consumer is gone", async || consumers() == 0).await;
    }
}
