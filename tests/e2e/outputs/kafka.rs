//! A topic of the real broker as the output.

use std::collections::BTreeMap;

use leftoff::sink::Guarantee;
use leftoff::sink::conformance::{self, Fixture};
use leftoff::{Store, sinks};
use leftoff_tests::kafka::{Cluster, Kafka, Message, Producer, SecureListener, Topic};
use leftoff_tests::{Signal, Tool, unique_name};
use rdkafka::Message as _;
use rdkafka::message::Headers;

use super::readers::kafka::messages;
use super::troubles::{Feed, Logs, into_kafka, into_local_outputs};
use super::{append, follow, ingest, lines, run_printed_reset, sh, start, with_log};
use crate::{ok, tool};

fn text(topic: &Topic) -> String {
    let messages = messages(&Kafka::shared(), topic);
    messages
        .iter()
        .map(|message| format!("{}\n", message.payload_view::<str>().unwrap().unwrap()))
        .collect()
}

/// A topic with two partitions.
struct Partitions {
    topic: Topic,
    producer: Producer,
    count: u64,
}

impl Partitions {
    fn new() -> Self {
        let topic = Kafka::shared().topic(2);
        Self { producer: topic.producer(&[]), topic, count: 0 }
    }
}

impl Feed for Partitions {
    fn url(&self) -> String {
        self.topic.url()
    }

    fn append(&mut self) {
        let both = |n| {
            [0, 1].map(|partition| Message::new(format!("{partition}-{n}")).partition(partition))
        };
        self.producer.produce((self.count..self.count + 100).flat_map(both));
        self.count += 100;
    }

    fn counts(&self) -> BTreeMap<String, u64> {
        ["0", "1"].map(|partition| (partition.into(), self.count)).into()
    }
}

#[test]
fn kafka_reaches_each_local_output_exactly_once_through_troubles() {
    into_local_outputs(Partitions::new);
}

#[test]
fn kafka_reaches_kafka_exactly_once_through_troubles() {
    into_kafka(Partitions::new());
}

#[test]
fn files_reach_kafka_exactly_once_through_troubles() {
    into_kafka(Logs::new());
}

/// A client that is still hanging up would otherwise crash about one run in 2,000.
#[test]
fn openssl_is_still_usable_while_the_process_exits() {
    const PROBE: &str = r#"
        #include <openssl/crypto.h>
        #include <stdio.h>
        __attribute__((destructor)) static void probe(void) {
            fputs(OPENSSL_init_crypto(0, NULL) ? "usable\n" : "freed\n", stderr);
        }"#;
    let (tool, topic) = (tool(), Kafka::shared().topic(1));
    tool.write("probe.c", PROBE);
    tool.write("a.log", "one\n");
    sh(&tool, "cc -shared -fPIC probe.c -o probe.so -lcrypto");
    let url = format!("kafka://{}/{}", Kafka::shared().bootstrap(), topic.name());
    let probe = tool.path("probe.so");
    let tool = tool.env("LD_PRELOAD", probe);
    tool.ok(["ingest", "a.log", "--name", "to", "--out", &url]).expect_stderr("usable");
    tool.ok(["ingest", &url, "--name", "from", "--out", "out"]).expect_stderr("usable");
}

struct NewTopic(Topic, Guarantee);

impl Fixture for NewTopic {
    type Sink = sinks::Kafka;

    fn sink(&self) -> sinks::Kafka {
        sinks::Kafka::new(Kafka::shared().bootstrap(), self.0.name()).guarantee(self.1)
    }

    fn values(&self) -> Vec<Vec<u8>> {
        text(&self.0).lines().map(Vec::from).collect()
    }
}

#[test]
fn the_sink_passes_the_conformance_suite() {
    conformance::run(tool().dir(), || NewTopic(Kafka::shared().topic(1), Guarantee::ExactlyOnce));
}

#[test]
fn the_sink_passes_the_conformance_suite_without_transactions() {
    conformance::run(tool().dir(), || NewTopic(Kafka::shared().topic(1), Guarantee::AtLeastOnce));
}

fn every_shape() -> Topic {
    let from = Kafka::shared().topic(1);
    from.producer(&[]).produce([
        Message::new(*b"\xff")
            .key("k")
            .timestamp_ms(1_772_352_000_123)
            .header("h", Some(b"1"))
            .header("h", None),
        Message::tombstone("k").timestamp_ms(5),
        Message::new("").key("").timestamp_ms(6),
    ]);
    from
}

#[test]
fn a_record_keeps_its_key_value_time_and_headers_in_kafka_and_in_sqlite() {
    let (tool, from, to) = (tool(), every_shape(), Kafka::shared().topic(1));
    ok(&tool, &format!("ingest {} --name k --out {}", from.url(), to.url()));
    let [sent, got] = [&from, &to].map(|topic| {
        Vec::from_iter(messages(&Kafka::shared(), topic).iter().map(|m| {
            let headers = m.headers().map(|all| Vec::from_iter(all.iter()));
            format!("{:?}", (m.key(), m.payload(), m.timestamp(), headers))
        }))
    });
    assert_eq!((got.len(), got), (3, sent));

    ok(&tool, &format!("ingest {} --name s --out sqlite:db", from.url()));
    let rows = super::readers::sql(
        &tool,
        "SELECT quote(key), quote(value), timestamp, headers FROM records",
    );
    let first =
        r#"'k'|X'FF'|2026-03-01T08:00:00.123Z|[{"key":"h","value":"1"},{"key":"h","value":null}]"#;
    assert_eq!(
        rows,
        format!("{first}\n'k'|NULL|1970-01-01T00:00:00.005Z|\n''|''|1970-01-01T00:00:00.006Z|\n")
    );
}

#[test]
fn an_envelope_is_the_line_that_a_file_gets() {
    let (tool, from, to) = (tool(), every_shape(), Kafka::shared().topic(1));
    ok(&tool, &format!("ingest {} --name k --out {} --format jsonl", from.url(), to.url()));
    assert_eq!(text(&to), ok(&tool, &format!("ingest {} --name stdout", from.url())).stdout);
}

#[test]
fn a_key_goes_to_the_partition_that_the_java_client_picks() {
    let (tool, kafka) = (tool(), Kafka::shared());
    let (from, to) = (kafka.topic(7), kafka.topic(7));
    tool.write(
        "keyed",
        String::from_iter((0..200).map(|n| format!("{}é{n}:v\n", "k".repeat(n % 9)))) + ":empty\n",
    );
    let mut java = kafka.tool_command("org.apache.kafka.tools.ConsoleProducer");
    java.args([
        "--topic",
        from.name(),
        "--reader-property",
        "parse.key=true",
        "--reader-property",
        "key.separator=:",
    ]);
    leftoff_tests::Running::start(java.stdin(std::fs::File::open(tool.path("keyed")).unwrap()))
        .wait()
        .expect_code(0);
    ok(&tool, &format!("ingest {} --name k --out {}", from.url(), to.url()));
    let [java, ours] = [&from, &to].map(|topic| {
        BTreeMap::from_iter(
            messages(&kafka, topic).iter().map(|m| (m.key().unwrap().to_vec(), m.partition())),
        )
    });
    assert_eq!((ours.len(), ours), (201, java));
}

#[test]
fn records_with_no_key_keep_their_partition_when_the_topic_grows() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(2));
    let out = format!("--out {}", topic.url());
    for partitions in [3, 5, 7] {
        ingest(&tool, &out);
        topic.grow_to(partitions);
        append(&tool, 0..3);
    }
    let partitions =
        Vec::from_iter(messages(&Kafka::shared(), &topic).iter().map(|m| m.partition()));
    assert_eq!(partitions, [partitions[0]; 9]);
}

#[test]
fn a_missing_topic_is_not_created_and_leaves_no_store() {
    let (tool, name) = (with_log(0..3), unique_name("missing"));
    let output = start(&tool, &format!("--follow --out {}", Kafka::shared().url(&[&name]))).wait();
    output.expect_code(2).expect_stderr("create the topic first");
    assert!(!Kafka::shared().has_topic(&name) && !tool.store().exists());
}

#[test]
fn a_login_comes_from_a_file_and_a_wrong_one_is_exit_2_and_neither_is_shown_or_stored() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let SecureListener { bootstrap, settings } = SecureListener::sasl_ssl("SCRAM-SHA-256");
    tool.write(
        "hub",
        String::from_iter(settings.iter().map(|(key, value)| format!("{key}={value}\r\n"))),
    );
    let out = format!("-vv --out kafka://{bootstrap}/{} --out-settings hub", topic.name());
    let wrong =
        start(&tool, &format!("{out} --out-setting sasl.password=hunter2")).wait().expect_code(2);
    assert!(!wrong.stderr.contains("hunter2") && !tool.store().exists(), "{wrong}");
    let said = ingest(&tool, &out).stderr + &sh(&tool, "cat leftoff-state/*");
    assert!(!said.contains(&SecureListener::password()));
    assert_eq!(text(&topic), lines(0..3));
}

#[test]
fn a_record_that_the_topic_rejects_stops_the_run_there_with_the_command_that_skips_it() {
    // The first is refused by the broker, and the second already by the client.
    for bytes in [200_000, 9 << 20] {
        let tool = tool();
        let topic = Kafka::shared().create_topic(
            &unique_name("small"),
            1,
            &[("max.message.bytes", "100000")],
        );
        tool.write("in.log", lines(0..30_000) + &"x".repeat(bytes) + "\n" + &lines(30_000..30_010));
        let out = format!("--out {}", topic.url());
        let output = start(&tool, &out).wait().expect_code(2);
        let output = output
            .expect_stderr(&format!(" at {}:", lines(0..30_000).len()))
            .expect_stderr("raise the");
        run_printed_reset(&tool, &output);
        ingest(&tool, &out).expect_stderr("10 new records");
        assert!(text(&topic) == lines(0..30_010));
    }
}

#[test]
fn a_copy_of_the_store_that_is_behind_is_exit_3_and_does_not_disturb_the_other() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let out = format!("--out {}", topic.url());
    ingest(&tool, &out);
    sh(&tool, "cp -a leftoff-state copy");
    append(&tool, 3..5);
    let mut running = follow(&tool, &out);
    start(&tool, &format!("{out} --store copy"))
        .wait()
        .expect_code(3)
        .expect_stderr("copy of this store");
    append(&tool, 5..7);
    running.wait_until("all is committed", |_| super::is_committed(&tool));
    assert_eq!(running.terminate().expect_code(0).stderr, "4 new records\n");
    assert_eq!(text(&topic), lines(0..7));

    sh(&tool, "leftoff dump --store copy --out dump; leftoff restore dump --store new --execute");
    ingest(&tool, &format!("{out} --store new"));
    assert_eq!(text(&topic), lines(0..7) + &lines(3..7));
}

#[test]
fn a_store_that_a_copy_has_overtaken_in_mid_run_is_exit_3_and_repeats_nothing() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let out = format!("--out {}", topic.url());
    let mut first = follow(&tool, &out);
    first.signal(Signal::STOP);
    sh(&tool, "mkdir copy; cp leftoff-state/{journal,state.redb} copy");
    append(&tool, 3..5);
    ingest(&tool, &format!("{out} --store copy"));
    first.signal(Signal::CONT);
    first.wait().expect_code(3).expect_stderr("copy of this store");
    assert_eq!(text(&topic), lines(0..5));
}

/// The group whose offset is the number of the last transaction.
fn group_of(tool: &Tool) -> String {
    let source = Store::open(tool.store()).unwrap().source("app").unwrap();
    let state: serde_json::Value =
        serde_json::from_slice(&source.get("leftoff.sink.kafka").unwrap().unwrap()).unwrap();
    format!("leftoff-{}", state["job"].as_str().unwrap())
}

#[test]
fn a_hanging_transaction_is_named_and_the_run_goes_on_once_it_is_aborted() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let out = format!("--out {}", topic.url());
    ingest(&tool, &out);
    append(&tool, 3..5);

    // Like one whose markers are lost, it holds the group's offset and no new producer ends it.
    let hanging = topic.transactional_producer();
    hanging.begin();
    hanging.send_offset(&Kafka::shared(), &group_of(&tool), 1);

    let output = start(&tool, &out).wait().expect_code(1);
    output.expect_stderr("hanging").expect_stderr("kafka-transactions.sh");
    hanging.abort();
    ingest(&tool, &out);
    assert_eq!(text(&topic), lines(0..5));
}

#[test]
fn with_its_number_expired_only_the_transaction_in_doubt_repeats_and_the_run_says_so() {
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let out = format!("--out {}", topic.url());
    ingest(&tool, &out);
    append(&tool, 3..5);
    super::kill_before_the_store_s_commit(&tool, &out);
    Kafka::shared().consumer_groups(&["--delete", "--group", &group_of(&tool)]);
    ingest(&tool, &out).expect_stderr("no number for the last transaction");
    assert_eq!(text(&topic), lines(0..5) + &lines(3..5));
}

#[test]
fn another_output_says_that_it_may_repeat_the_transaction_in_doubt_and_going_back_repeats_nothing()
{
    let (tool, topic) = (with_log(0..3), Kafka::shared().topic(1));
    let out = format!("--out {}", topic.url());
    ingest(&tool, &out);
    append(&tool, 3..5);
    super::kill_before_the_store_s_commit(&tool, &out);
    append(&tool, 5..7);
    ingest(&tool, "--out out --format raw").expect_stderr("may repeat");
    append(&tool, 7..8);
    assert_eq!(ingest(&tool, &out).stderr, "1 new records\n");
    assert_eq!([text(&topic), tool.read("out")], [lines(0..5) + &lines(7..8), lines(3..7)]);
}

#[test]
fn a_broker_that_has_no_transactions_is_refused_naming_the_way_without() {
    let cluster = Cluster::start_with(1, "transaction.state.log.replication.factor=3");
    let (tool, topic) = (with_log(0..3), cluster.kafka().topic(1));
    let output = start(&tool, &format!("--out {}", topic.url())).wait();
    output.expect_code(2).expect_stderr("?guarantee=at-least-once");
    assert!(!tool.store().exists());
    ingest(&tool, &format!("--out {}?guarantee=at-least-once", topic.url()));
    assert_eq!(messages(cluster.kafka(), &topic).len(), 3);
}

#[test]
fn a_broker_that_is_away_is_exit_1_or_with_follow_is_waited_for_until_the_stop() {
    let (tool, port) = (with_log(0..3), leftoff_tests::server::Port::reserve());
    let out = format!("--out kafka://{}/t", port.address());
    let bounded = start(&tool, &format!("{out} --store other"));
    let mut running = start(&tool, &format!("{out} --follow"));
    running.wait_until("it waits", |running| running.stderr().contains("trying again"));
    bounded.wait().expect_code(1).expect_stderr("can't reach Kafka");
    running.terminate().expect_code(0).expect_stderr("0 new records");
}

#[test]
fn the_example_changes_each_record_and_writes_it_exactly_once_under_kills() {
    let (kafka, example) = (Kafka::shared(), Tool::example("kafka_to_kafka"));
    let (from, to) = (kafka.topic(1), kafka.topic(1));
    let arguments = [kafka.bootstrap(), from.name(), to.name(), "state"];
    for round in 0..3 {
        from.produce(0, (round * 50_000..(round + 1) * 50_000).map(|n| format!("word {n}")));
        let (before, mut running) = (to.watermarks(0).1, example.spawn(arguments));
        running.wait_until("it sends", |_| to.watermarks(0).1 > before + 1);
        running.kill();
    }
    example.ok(arguments);
    assert!(text(&to) == String::from_iter((0..150_000).map(|n| format!("WORD {n}\n"))));
}
