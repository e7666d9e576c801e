//! Moving offsets to and from Kafka's own `kafka-consumer-groups`, and dumps of a real topic.

use leftoff_tests::kafka::{Kafka, Topic};
use leftoff_tests::{Output, Tool, unique_name};

#[track_caller]
fn ok(tool: &Tool, line: &str) -> Output {
    tool.ok(line.split(' '))
}

#[track_caller]
fn groups(line: &str) -> Output {
    Kafka::shared().consumer_groups(&Vec::from_iter(line.split(' ')))
}

fn ingest(tool: &Tool, topic: &Topic, more: &str) -> Output {
    tool.run(format!("ingest {} --name s --format raw {more}", topic.url()).split_whitespace())
}

fn values(output: Output) -> Vec<u64> {
    let stdout = output.expect_code(0).stdout;
    let mut values = Vec::from_iter(stdout.lines().map(|line| line.parse::<u64>().unwrap()));
    values.sort_unstable();
    values
}

#[test]
fn offsets_go_to_kafkas_own_tool_and_come_back_in_each_of_its_shapes() {
    let topic = Kafka::shared().topic(2);
    topic.produce(0, 0..10);
    topic.produce(1, 100..110);
    let (name, group, other) = (topic.name(), unique_name("moved"), unique_name("other"));
    let expected = format!("{name},0,3\n{name},1,8\n");

    let ours = crate::tool();
    ours.write("spark", format!(r#"{{"{name}":{{"0":3,"1":8}}}}"#));
    ok(&ours, "restore spark --source s --execute");
    ok(&ours, "dump --format kafka-csv --out csv");
    let file = ours.path("csv").display().to_string();
    groups(&format!("--group {group} --reset-offsets --from-file {file} --execute"));

    let export = format!("--reset-offsets --topic {name} --to-current --export --dry-run");
    let described = groups(&format!("--group {group} --describe"));
    let narrow = groups(&format!("--group {group} {export}"));
    let wide = groups(&format!("--group {group} --group {other} {export}"));
    assert!(wide.stdout.contains(&other) && !narrow.stdout.contains(&group), "{wide}\n{narrow}");
    let chosen = format!("--group {group} --execute");
    for (output, flags) in [(described, "--execute"), (narrow, "--execute"), (wide, &chosen)] {
        let tool = crate::tool();
        // As `2>&1` saves it, with Kafka's warnings.
        tool.write("file", format!("{}{}", output.stderr, output.stdout));
        ok(&tool, &format!("restore file --source s {flags}"));
        assert_eq!(ok(&tool, "dump --format kafka-csv").stdout, expected, "{output}");
        let read = values(ingest(&tool, &topic, "--start latest"));
        assert_eq!(read, Vec::from_iter((3..10).chain(108..110)));
    }
}

#[test]
fn sparks_earliest_and_latest_are_the_ends_of_a_partition() {
    let (topic, tool) = (Kafka::shared().topic(2), crate::tool());
    topic.produce(0, 0..10);
    topic.produce(1, 100..110);
    topic.delete_records(0, 6);
    tool.write("spark", format!(r#"{{"{}":{{"0":-2,"1":-1}}}}"#, topic.name()));
    ok(&tool, "restore spark --source s --execute");
    topic.produce(1, [110]);
    assert_eq!(values(ingest(&tool, &topic, "")), [6, 7, 8, 9, 110]);
}

#[test]
fn a_recreated_topic_is_still_replaced_after_any_restore() {
    let (topic, tool) = (Kafka::shared().topic(1), crate::tool());
    topic.produce(0, 0..5);
    assert_eq!(values(ingest(&tool, &topic, "")).len(), 5);
    ok(&tool, "dump --out backup");
    topic.recreate(1);
    topic.produce(0, 100..120);
    let is_replaced = || ingest(&tool, &topic, "").expect_code(3).expect_stderr("replaced");

    tool.write("csv", format!("{},0,2\n", topic.name()));
    ok(&tool, "restore csv --source s --execute");
    is_replaced();
    ok(&tool, "reset s --all-splits --to-earliest --execute");
    assert_eq!(values(ingest(&tool, &topic, "")).len(), 20);
    ok(&tool, "restore backup --execute");
    is_replaced();
    ok(&tool, "restore backup --store new --execute");
    ingest(&tool, &topic, "--store new").expect_code(3);
}

#[test]
fn restored_offsets_of_partitions_that_the_source_lacks_are_warned_of() {
    let (topic, tool) = (Kafka::shared().topic(1), crate::tool());
    topic.produce(0, 0..5);
    tool.write("csv", format!("{0},0,3\n{0},1,3\nmistyped,0,3\n", topic.name()));
    ok(&tool, "restore csv --source s --execute");
    assert_eq!(values(ingest(&tool, &topic, "").expect_stderr("and 1 more are not used")), [3, 4]);
}

#[test]
fn a_restore_that_a_group_overrules_is_refused_with_a_way_out_that_works() {
    let (topic, [first, second]) = (Kafka::shared().topic(1), [crate::tool(), crate::tool()]);
    let group = unique_name("group");
    let member = format!("--group {group}");
    topic.produce(0, 0..5);
    assert_eq!(values(ingest(&first, &topic, &member)).len(), 5);
    second.write("csv", format!("{},0,3\n", topic.name()));
    ok(&second, "restore csv --source s --execute");
    crate::run(&second, &format!("ingest {} --name s {member}", topic.url())).expect_code(3);
    ok(
        &second,
        &format!("reset s --url {} --all-splits --to-group {group} --execute", topic.url()),
    );
    assert!(values(ingest(&second, &topic, &member)).is_empty());
    for flags in ["", " --execute"] {
        crate::run(&second, &format!("restore csv --source s{flags}"))
            .expect_code(2)
            .expect_stderr("move the group: leftoff reset s --from-file");
    }
    ok(&second, "reset s --from-file csv --execute");
    assert_eq!(values(ingest(&first, &topic, &member)), [3, 4]);
}
