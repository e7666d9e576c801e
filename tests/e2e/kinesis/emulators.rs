//! The emulators are set up as the other tests assume.

use std::time::Duration;

use leftoff_tests::kinesis::Emulator::{Kinesalite, KinesisLocal};
use leftoff_tests::{unique_name, wait_until};
use serde_json::{Value, json};

use super::wire::call;

fn stream_with_a_record(endpoint: &str) -> String {
    let name = unique_name("stream");
    call(endpoint, "CreateStream", &json!({"StreamName": name, "ShardCount": 1}));
    let record = json!({"StreamName": name, "PartitionKey": "k", "Data": "aGk="});
    wait_until("the stream takes a record", || {
        call(endpoint, "PutRecord", &record)["SequenceNumber"].is_string()
    });
    name
}

fn oldest(endpoint: &str, stream: &str) -> Value {
    let request = json!({
        "StreamName": stream, "ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"
    });
    call(endpoint, "GetShardIterator", &request)
}

#[test]
fn both_shared_emulators_give_back_a_record() {
    for endpoint in [KinesisLocal.shared_endpoint(), Kinesalite.shared_endpoint()] {
        let iterator = oldest(&endpoint, &stream_with_a_record(&endpoint));
        assert_eq!(call(&endpoint, "GetRecords", &iterator)["Records"][0]["Data"], "aGk=");
    }
}

#[test]
fn advancing_the_clock_expires_iterators_and_makes_kinesalite_trim() {
    for (kind, records_left) in [(KinesisLocal, 1), (Kinesalite, 0)] {
        let mut emulator = kind.start(&[]);
        let endpoint = emulator.endpoint();
        let stream = stream_with_a_record(&endpoint);
        let iterator = oldest(&endpoint, &stream);
        emulator.advance_clock(Duration::from_secs(25 * 3600));
        let refusal = call(&endpoint, "GetRecords", &iterator);
        assert_eq!(refusal["__type"], "ExpiredIteratorException", "{kind:?}: {refusal}");
        let page = call(&endpoint, "GetRecords", &oldest(&endpoint, &stream));
        assert_eq!(page["Records"].as_array().map(Vec::len), Some(records_left), "{page}");
    }
}
