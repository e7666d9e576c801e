//! `leftoff reset` on Kafka, beside Kafka's own tool.

use std::collections::BTreeMap;

use leftoff_tests::kafka::{Kafka, Message, Topic};
use leftoff_tests::{Output, Tool, unique_name, wait_until};

use super::rig::{NAME, committed, fill, ingest, ingested, split, values};
use crate::tool;

/// One column of a table of Kafka's tool, by partition.
fn column(output: &Output, name: &str) -> Vec<u64> {
    let mut rows = output.stdout.lines().map(|line| Vec::from_iter(line.split_whitespace()));
    let header = rows.find(|row| row.contains(&name)).unwrap_or_else(|| panic!("{output}"));
    let cell = |row: &[&str], name| {
        let index = header.iter().position(|title| *title == name).unwrap();
        row[index].parse::<u64>().unwrap_or_else(|_| panic!("{output}"))
    };
    let rows = rows.filter(|row| !row.is_empty());
    BTreeMap::from_iter(rows.map(|row| (cell(&row, "PARTITION"), cell(&row, name))))
        .into_values()
        .collect()
}

fn reset(tool: &Tool, words: &[&str]) -> Output {
    tool.run([&["reset", NAME], words].concat())
}

/// One field of each row of a plan.
fn planned(plan: Output, field: &str) -> Vec<u64> {
    let plan = plan.expect_code(0).json();
    let offset = |row: &serde_json::Value| row[field].as_str().unwrap().parse().unwrap();
    plan.as_array().unwrap().iter().map(offset).collect()
}

#[test]
fn kafka_s_own_tool_shows_the_mirror_and_plans_each_reset_as_we_do() {
    let (kafka, tool, group) = (Kafka::shared(), tool(), unique_name("mirror"));
    let topic = kafka.topic(2);
    // A record a minute, the last of them half a minute into 2024, and then five new ones.
    let old = |n: i64| Message::new("old").timestamp_ms(1_704_067_230_000 - 60_000 * (19 - n));
    let producer = topic.producer(&[]);
    producer.produce((0..20).map(old).chain((8..20).map(|n| old(n).partition(1))));
    tool.ok(ingest(&topic.url(), &["--mirror-to", &group]));
    topic.produce(0, 0..5);
    topic.delete_records(0, 4);

    let described = kafka.consumer_groups(&["--describe", "--group", &group]);
    assert_eq!(column(&described, "CURRENT-OFFSET"), [20, 12]);
    assert_eq!(column(&described, "LAG"), [5, 0]);

    tool.write("offsets.csv", format!("{0},0,7\n{0},1,99\n", topic.name()));
    let file = tool.path("offsets.csv");
    for (target, expected) in [
        (&["--to-earliest"][..], [4, 0]),
        (&["--to-latest"], [25, 12]),
        (&["--to-current"], [20, 12]),
        (&["--to-offset", "2"], [4, 2]),
        (&["--shift-by", "3"], [23, 12]),
        (&["--shift-by", "-14"], [6, 0]),
        (&["--to-datetime", "2023-12-31T23:55:00.000"], [14, 6]),
        (&["--by-duration", "PT1H"], [20, 12]),
        (&["--from-file", file.to_str().unwrap()], [7, 12]),
    ] {
        let is_file = target[0] == "--from-file";
        let scope = if is_file { &[][..] } else { &["--topic", topic.name()] };
        let dry_run = ["--reset-offsets", "--dry-run", "--group", &group];
        let theirs = kafka.consumer_groups(&[&dry_run, scope, target].concat());
        let ours = reset(&tool, &[&["--all-splits", "--json"], target].concat());
        assert_eq!(column(&theirs, "NEW-OFFSET"), expected, "{target:?}");
        assert_eq!(planned(ours, "after"), expected, "{target:?}");
    }
    let late = reset(&tool, &["--all-splits", "--to-datetime", "2099-01-01T00:00:00Z"]);
    assert!(late.stdout.contains("after the newest record, so this is the end"), "{late}");
}

#[test]
fn a_group_s_offsets_can_be_a_start_and_the_target_of_a_reset() {
    let (topic, group, [first, second]) =
        (Kafka::shared().topic(2), unique_name("g"), [tool(), tool()]);
    fill(&topic, 2, 0..5);
    first.ok(ingest(&topic.url(), &["--mirror-to", &group]));
    fill(&topic, 2, 5..8);
    second.ok(ingest(&topic.url(), &["--start", &format!("group:{group}")]));
    assert_eq!(ingested(&second), values(&topic, [(0, 5..8), (1, 5..8)]));
    reset(&second, &["--all-splits", "--to-group", &group, "--execute"]).expect_code(0);
    second.ok(ingest(&topic.url(), &[])).expect_stderr("6 new records");
}

fn last_entry(tool: &Tool) -> String {
    tool.ok(["history", "--json"]).json().as_array().unwrap().last().unwrap()["id"].to_string()
}

#[test]
fn a_re_created_topic_is_still_replaced_after_an_undo_or_an_old_dump() {
    let (topic, tool) = (Kafka::shared().topic(1), tool());
    let read = || tool.run(ingest(&topic.url(), &[]));
    let accept = || reset(&tool, &["--all-splits", "--to-earliest", "--execute"]).expect_code(0);
    topic.produce(0, 0..5);
    read().expect_code(0);
    tool.ok(["dump", "--out", "old.jsonl"]);
    topic.recreate(1);
    topic.produce(0, 100..120);
    read().expect_code(3).expect_stderr("replaced");
    reset(&tool, &["--all-splits", "--shift-by", "-1", "--execute"]).expect_code(3);

    accept();
    tool.ok(["undo", &last_entry(&tool), "--execute"]);
    read().expect_code(3).expect_stderr("replaced");

    accept();
    read().expect_code(0).expect_stderr("20 new records");
    tool.ok(["restore", "old.jsonl", "--execute"]);
    read().expect_code(3).expect_stderr("replaced");
}

fn as_member(topic: &Topic, group: &str, more: &[&str]) -> Vec<String> {
    ingest(&topic.url(), &[&["--group", group, "-X", "heartbeat.interval.ms=200"], more].concat())
}

#[test]
fn any_store_resets_an_empty_group_from_the_group_s_position_and_can_undo_that() {
    let (kafka, group, [a, b]) = (Kafka::shared(), unique_name("group"), [tool(), tool()]);
    let topic = kafka.topic(1);
    topic.produce(0, 0..5);
    a.ok(as_member(&topic, &group, &[]));
    topic.produce(0, 5..20);
    b.ok(as_member(&topic, &group, &[])).expect_stderr("15 new records");

    let shift = ["--all-splits", "--shift-by", "-3", "--json"];
    assert_eq!(planned(reset(&a, &shift), "before"), [20]);
    assert_eq!(committed(&group, &topic, 1), [Some(20)]);
    assert_eq!(planned(reset(&a, &[&shift[..], &["--execute"]].concat()), "after"), [17]);
    assert_eq!(committed(&group, &topic, 1), [Some(17)]);
    b.ok(as_member(&topic, &group, &[])).expect_stderr("3 new records");

    reset(&a, &["--all-splits", "--to-earliest", "--execute"]).expect_code(0);
    a.ok(["undo", &last_entry(&a), "--execute"]);
    assert_eq!(committed(&group, &topic, 1), [Some(20)]);

    // A reset by Kafka's own tool holds too, even for the store that committed last.
    b.ok(as_member(&topic, &group, &[])).expect_stderr("0 new records");
    let theirs = ["--reset-offsets", "--execute", "--to-offset", "12", "--topic", topic.name()];
    kafka.consumer_groups(&[&theirs[..], &["--group", &group]].concat());
    b.ok(as_member(&topic, &group, &[])).expect_stderr("8 new records");
}

#[test]
fn while_a_group_has_members_only_the_owner_s_store_resets_a_partition() {
    let (topic, group, [owner, other]) =
        (Kafka::shared().topic(1), unique_name("g"), [tool(), tool()]);
    other.ok(as_member(&topic, &group, &[]));
    topic.produce(0, 0..10);
    let running = owner.spawn(as_member(&topic, &group, &["--follow"]));
    wait_until("the owner has read it", || committed(&group, &topic, 1) == [Some(10)]);

    let rewind = ["--split", &split(&topic, 0), "--to-offset", "7", "--execute"];
    let before = other.ok(["status", "--json"]).stdout;
    reset(&other, &rewind).expect_code(2).expect_stderr("has members");
    assert_eq!(other.ok(["status", "--json"]).stdout, before);
    assert_eq!(committed(&group, &topic, 1), [Some(10)]);

    reset(&owner, &rewind).expect_code(0).expect_stderr("has the change");
    let expected = Vec::from_iter((0..10).chain(7..10));
    wait_until("the owner reads again", || ingested(&owner)[&split(&topic, 0)] == expected);
    running.terminate().expect_code(0);
}
