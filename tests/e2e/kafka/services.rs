//! Other programs' groups and records, and brokers that answer otherwise than Apache's at its defaults.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leftoff::Timestamp;
use leftoff_tests::kafka::{Kafka, Message, SecureListener, Topic};
use leftoff_tests::{DEADLINE, Running, proxy, unique_name, values};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use super::rig::committed;
use crate::{ok, run, tool};

/// A group in which another program has stopped at `offset`.
fn group_at(topic: &Topic, offset: i64) -> String {
    let (group, mut list) = (unique_name("group"), TopicPartitionList::new());
    let client: BaseConsumer =
        Kafka::shared().client_config().set("group.id", &group).create().unwrap();
    list.add_partition_offset(topic.name(), 0, Offset::Offset(offset)).unwrap();
    leftoff_tests::wait_until("it is committed", || client.commit(&list, CommitMode::Sync).is_ok());
    group
}

#[test]
fn a_mirror_leaves_another_consumer_s_offsets_alone_unless_the_start_takes_them_over() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..10);
    let group = group_at(&topic, 4);
    let line = format!("ingest {} --name a --mirror-to {group}", topic.url());
    let (tool, started) = (tool(), tool());
    ok(&started, &format!("ingest {} --name a", topic.url()));
    for tool in [&tool, &started] {
        assert_eq!(run(tool, &line).expect_code(2).expect_stderr("--start group:").stdout, "");
    }
    assert_eq!(committed(&group, &topic, 1), [Some(4)]);
    ok(&tool, &format!("{line} --start group:{group}")).expect_stderr("6 new");
    topic.produce(0, 10..11);
    ok(&tool, &line);
    assert_eq!(committed(&group, &topic, 1), [Some(11)]);
}

#[test]
fn joining_a_group_that_is_ahead_is_exit_3_and_each_printed_choice_works() {
    for (choice, first) in [("--to-group", 90), ("--from-file", 20)] {
        let (topic, tool) = (Kafka::shared().topic(1), tool());
        let line = format!("ingest {} --name a", topic.url());
        topic.produce(0, 0..20);
        ok(&tool, &line);
        topic.produce(0, 20..100);
        let line = format!("{line} --group {}", group_at(&topic, 90));
        run(&tool, &line).expect_code(3);
        let said = run(&tool, &line).expect_code(3).stderr;
        let command = said.lines().find(|line| line.contains(choice)).unwrap();
        crate::outputs::sh(&tool, &command[command.find("leftoff").unwrap()..]);
        assert_eq!(
            values(&ok(&tool, &line).stdout),
            Vec::from_iter((first..100).map(|n| n.to_string()))
        );
    }
}

/// The topic's URL through a proxy that names itself as the broker. `edit` gets each answer that has
/// the cluster's id, from that id's length on. The count is of those answers.
fn proxied(topic: &Topic, edit: fn(&mut Vec<u8>)) -> (String, Arc<AtomicUsize>) {
    let (kafka, count) = (Kafka::shared(), Arc::new(AtomicUsize::new(0)));
    let client: BaseConsumer = kafka.client_config().create().unwrap();
    let id = client.client().fetch_cluster_id(DEADLINE).unwrap();
    let (real, counted) =
        (kafka.bootstrap().rsplit(':').next().unwrap().parse().unwrap(), count.clone());
    let port =
        proxy::start_framed(kafka.bootstrap(), move |proxy::Piece { bytes, port, .. }| {
            let Some(at) = bytes.windows(id.len()).position(|word| word == id.as_bytes()) else {
                return;
            };
            let address = |port: u16| [&b"127.0.0.1\0\0"[..], &port.to_be_bytes()].concat();
            proxy::replace(bytes, &address(real), &address(port));
            let mut rest = bytes.split_off(at - 1);
            edit(&mut rest);
            bytes.extend(rest);
            let length = bytes.len() as u32 - 4;
            bytes[..4].copy_from_slice(&length.to_be_bytes());
            counted.fetch_add(1, SeqCst);
        });
    (format!("kafka://127.0.0.1:{port}/{}", topic.name()), count)
}

#[test]
fn a_cluster_that_has_no_id_or_whose_controller_is_away_is_read() {
    let topic = Kafka::shared().topic(1);
    topic.produce(0, 0..3);
    // The id is a byte for its length and 22 more, and the controller's number follows it.
    let no_id: fn(&mut Vec<u8>) = |rest| drop(rest.splice(..23, [0]));
    for edit in [no_id, |rest| rest[26] = 99] {
        let (url, count) = proxied(&topic, edit);
        assert_eq!(values(&ok(&tool(), &format!("ingest {url} --name a")).stdout), ["0", "1", "2"]);
        assert!(count.load(SeqCst) > 0);
    }
}

#[test]
fn a_trickle_does_not_cost_a_request_for_each_record() {
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    let ((url, count), producer) =
        (proxied(&topic, |_| {}), topic.producer(&[("linger.ms", "50")]));
    let mut running = tool.spawn(["ingest", &url, "--name", "a", "--follow"]);
    producer.produce([Message::new("first")]);
    running.wait_until("it reads", |it| !it.stdout().is_empty());
    let (before, began) = (count.load(SeqCst), std::time::Instant::now());
    // The pauses are the input under test.
    (0..60).for_each(|_| {
        producer.produce([Message::new("more")]);
        std::thread::sleep(std::time::Duration::from_millis(50));
    });
    running.wait_until("it has all", |it| it.stdout().lines().count() == 61);
    let (asked, allowed) = (count.load(SeqCst) - before, 8 + began.elapsed().as_millis() / 250);
    assert!(asked as u128 <= allowed, "{asked} requests, where {allowed} are allowed");
}

#[test]
fn a_batch_that_unpacks_to_105_mb_is_read_and_past_the_limit_is_exit_2() {
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    let one_batch = [
        ("compression.type", "zstd"),
        ("batch.size", "200000000"),
        ("message.max.bytes", "200000000"),
        ("linger.ms", "20000"),
    ];
    topic.producer(&one_batch).produce((0..105).map(|_| Message::new(vec![b'x'; 1_000_000])));
    let line = format!("ingest {} --name a --format raw --out /dev/null", topic.url());
    let output =
        run(&tool, &format!("{line} -X receive.message.max.bytes=50000000")).expect_code(2);
    output.expect_stderr("at offset 0").expect_stderr("-X receive.message.max.bytes");
    ok(&tool, &line).expect_stderr("105 new");
}

#[test]
fn the_java_client_s_records_are_read_in_every_codec_and_from_transactions() {
    let (kafka, tool) = (Kafka::shared(), tool());
    let topic = kafka.topic(1);
    tool.write("value", "ä".repeat(100) + "\n");
    for (codec, in_transactions) in
        [("none", true), ("gzip", false), ("snappy", true), ("lz4", false), ("zstd", true)]
    {
        let mut java = kafka.tool_command("org.apache.kafka.tools.ProducerPerformance");
        java.args([
            "--topic",
            topic.name(),
            "--num-records",
            "500",
            "--throughput",
            "-1",
            "--payload-file",
        ])
        .arg(tool.path("value"));
        java.args(["--command-property", "linger.ms=20", &format!("compression.type={codec}")]);
        java.args(["--transaction-duration-ms", "5"].iter().filter(|_| in_transactions));
        Running::start(&mut java).wait().expect_code(0);
    }
    assert_eq!(
        values(&ok(&tool, &format!("ingest {} --name a", topic.url())).stdout),
        vec!["ä".repeat(100); 2500]
    );
}

#[test]
fn oauthbearer_takes_its_tokens_from_a_file_or_a_command_and_renews_them() {
    let (from, to, tool) = (Kafka::shared().topic(1), Kafka::shared().topic(1), tool());
    let write_token = |life_s: i64| {
        let now = Timestamp::now().as_second();
        let claims = format!(r#"{{"sub":"reader","iat":{},"exp":{}}}"#, now - 1, now + life_s);
        let [head, claims] =
            [r#"{"alg":"none"}"#, &claims].map(|part| URL_SAFE_NO_PAD.encode(part));
        tool.write("draft", format!("{head}.{claims}.\n"));
        std::fs::rename(tool.path("draft"), tool.path("token")).unwrap();
        now + life_s
    };
    let SecureListener { bootstrap, settings } = SecureListener::sasl_ssl("OAUTHBEARER");
    tool.write(
        "login",
        String::from_iter(settings[..3].iter().map(|(key, value)| format!("{key}={value}\n"))),
    );
    let line = format!("ingest kafka://{bootstrap}/{} --name a -F login", from.name());
    run(&tool, &line).expect_code(2).expect_stderr("-X sasl.oauthbearer.token.file");
    let line = format!("{line} -X sasl.oauthbearer.token.file=token");
    run(&tool, &line).expect_code(2).expect_stderr("can't get a token");

    from.produce(0, 0..3);
    write_token(3600);
    let out = format!(
        "--out kafka://{bootstrap}/{} --out-settings login --out-setting sasl.oauthbearer.token.file=token",
        to.name()
    );
    ok(&tool, &format!("{line} {out}")).expect_stderr("3 new");
    // A call counts only once it has read the token, or it could get the next, which needs no renewal.
    let command = "sasl.oauthbearer.token.command=cat token && echo >> asked";
    let expiry = write_token(10);
    let mut running = tool.spawn(line.split(' ').chain(["--follow", "-X", command]));
    let asked = || std::fs::read(tool.path("asked")).map_or(0, |lines| lines.len());
    running.wait_until("both of its clients have a token", |_| asked() >= 2);
    write_token(3600);
    running.wait_until("they have renewed it", |_| asked() >= 4);
    running.wait_until("the first has expired", |_| Timestamp::now().as_second() > expiry);
    from.produce(0, 3..4);
    running.wait_until("it reads on", |it| values(&it.stdout()) == ["3"]);
}

#[test]
fn the_lag_in_seconds_is_the_age_of_the_first_unread_record() {
    let (topic, tool) = (Kafka::shared().topic(2), tool());
    super::rig::fill(&topic, 2, 0..2);
    ok(&tool, &format!("ingest {} --name a", topic.url()));
    let hours_ago = |hours: i64| {
        Message::new("")
            .partition(1)
            .timestamp_ms(Timestamp::now().as_millisecond() - hours * 3_600_000)
    };
    topic.producer(&[]).produce([hours_ago(5), hours_ago(2)]);
    let status = ok(&tool, "status --lag --json").json();
    assert_eq!(
        [0, 1].map(|row| status[row]["lag_seconds"].as_u64().unwrap().div_euclid(3600)),
        [0, 5]
    );
}
