//! The command's exit codes and words for what it can't read, and what becomes of a password.

use leftoff_tests::kafka::{Kafka, SecureListener};
use leftoff_tests::server::Port;
use leftoff_tests::{Output, unique_name};

use super::rig::{NAME, ingest, ingested, values};
use crate::tool;

#[test]
fn bad_input_exits_with_2_and_makes_no_store_file_or_topic() {
    let (kafka, tool, missing) = (Kafka::shared(), tool(), unique_name("missing"));
    let topic = kafka.topic(1);
    let url = topic.url();
    for (url, more, cause) in [
        ("kafka:///orders", &[][..], "host or port"),
        (&kafka.url(&[topic.name(), &missing]), &[], &format!("has no topic {missing}")[..]),
        (&kafka.url(&[&missing]), &["--group", "g", "--follow"], "has no topic"),
        (&url, &["-X", "fetch.min.byte=1"], "fetch.min.byte"),
        (&url, &["-X", "auto.offset.reset=latest"], "--start"),
        (&url, &["-X", "security.protocol=ssl", "-X", "ssl.ca.location=absent"], "ssl.ca.location"),
        (&url, &["--start", "group:nobody"], "nobody"),
        (&url, &["--complete"], "does not apply"),
    ] {
        tool.run(ingest(url, more)).expect_code(2).expect_stderr(cause);
        assert!(!tool.path("out").exists(), "{more:?}");
        assert!(!tool.store().exists(), "{more:?}");
    }
    assert!(!kafka.has_topic(&missing));
}

#[test]
fn an_unreachable_broker_exits_with_1_and_is_named() {
    let closed = Port::reserve();
    let output = tool().run(ingest(&format!("kafka://{}/orders", closed.address()), &[]));
    output.expect_code(1).expect_stderr(&format!("can't reach Kafka at {}", closed.address()));
}

#[test]
fn an_expired_position_exits_with_3_and_the_command_that_it_prints_is_the_way_out() {
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    topic.produce(0, 0..5);
    tool.ok(ingest(&topic.url(), &[])).expect_stderr("5 new records");
    topic.produce(0, 5..10);
    topic.delete_records(0, 8);
    let output = tool.run(ingest(&topic.url(), &[])).expect_code(3);
    let output =
        output.expect_stderr("is at 5, but the source now holds 8 to 10 (3 records expired)");
    assert_eq!(ingested(&tool), values(&topic, [(0, 0..5)]));
    let (_, way_out) = output.stderr.split_once("skip them:  leftoff ").unwrap();
    tool.ok(way_out.lines().next().unwrap().split(' '));
    tool.ok(ingest(&topic.url(), &[])).expect_stderr("2 new records");
}

fn settings_file(listener: &SecureListener) -> String {
    listener.settings.iter().map(|(key, value)| format!("{key}={value}\n")).collect()
}

#[track_caller]
fn assert_hidden(secret: &str, output: &Output) {
    assert!(!output.stdout.contains(secret) && !output.stderr.contains(secret), "{output}");
}

#[test]
fn a_bad_login_or_certificate_exits_with_2_even_when_following() {
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    for mechanism in ["PLAIN", "SCRAM-SHA-256"] {
        let listener = SecureListener::sasl_ssl(mechanism);
        tool.write("login", settings_file(&listener));
        let url = format!("kafka://{}/{}", listener.bootstrap, topic.name());
        let more = ["--follow", "-F", "login", "-X", "sasl.password=not-the-one"];
        let output = tool.run(ingest(&url, &more)).expect_code(2).expect_stderr("can't log in");
        assert_hidden("not-the-one", &output);
    }
    let url = format!("kafka://{}/{}", SecureListener::ssl().bootstrap, topic.name());
    let untrusting = ingest(&url, &["--follow", "-X", "security.protocol=ssl"]);
    tool.run(untrusting).expect_code(2).expect_stderr("certificate");
}

#[test]
fn a_password_reaches_no_file_of_the_store_no_dump_and_no_log() {
    let (topic, tool, password) = (Kafka::shared().topic(1), tool(), SecureListener::password());
    topic.produce(0, 0..5);
    let listener = SecureListener::sasl_ssl("PLAIN");
    tool.write("login", settings_file(&listener));
    let (url, group) =
        (format!("kafka://{}/{}", listener.bootstrap, topic.name()), unique_name("g"));
    let read = tool.ok(ingest(&url, &["-F", "login", "-X", "debug=all", "--group", &group]));
    assert_hidden(&password, &read.expect_stderr("5 new records").expect_stderr("librdkafka"));
    for words in [
        &["reset", NAME, "--all-splits", "--to-earliest", "--execute", "-F", "login"][..],
        &["status", "--lag", "-F", "login"],
        &["history", "--json"],
    ] {
        assert_hidden(&password, &tool.ok(words));
    }
    let dump = tool.ok(["dump"]);
    assert!(dump.stdout.contains(&url), "{dump}");
    assert_hidden(&password, &dump);
    for file in std::fs::read_dir(tool.store()).unwrap() {
        let bytes = std::fs::read(file.unwrap().path()).unwrap();
        assert!(!String::from_utf8_lossy(&bytes).contains(&password));
    }
}
