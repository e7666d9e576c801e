//! Stdout, and how a record is written.

use super::{INGEST, ingest, lines, sh, with_log};
use crate::tool;

#[test]
fn a_reader_that_leaves_early_consumes_nothing() {
    for reader in
        ["(sleep 1; head -n 3)", "head -n 3", "head -n 1000", "(head -n 1; sleep 0.1)", "true"]
    {
        let tool = with_log(0..1000);
        sh(&tool, &format!("leftoff {INGEST} --format raw 2> said | {reader}"));
        assert_eq!(tool.read("said"), "", "{reader}");
        assert_eq!(
            sh(&tool, &format!("leftoff {INGEST} --format raw | cat")),
            lines(0..1000),
            "{reader}"
        );
        assert_eq!(sh(&tool, &format!("leftoff {INGEST} | cat")), "");
    }
}

#[test]
fn a_reader_that_stays_and_takes_nothing_consumes_nothing() {
    let tool = with_log(0..1000);
    sh(&tool, &format!("leftoff {INGEST} | sleep 2"));
    assert_eq!(ingest(&tool, "--format raw").stdout, lines(0..1000));
}

#[test]
fn a_fifo_has_the_same_rule_and_a_follower_ends_when_its_reader_leaves() {
    let tool = with_log(0..1000);
    sh(&tool, &format!("mkfifo fifo; head -n 3 fifo & leftoff {INGEST} --out fifo --follow; wait"));
    let again = format!("cat fifo & leftoff {INGEST} --out fifo --format raw; wait");
    assert_eq!([sh(&tool, &again), sh(&tool, &again)], [lines(0..1000), String::new()]);
}

#[cfg(feature = "kafka")]
mod kafka {
    use leftoff_tests::kafka::Kafka;

    use crate::tool;

    #[test]
    fn raw_records_that_hold_newlines_are_reported_once_and_raw0_keeps_them_apart() {
        let (tool, topic) = (tool(), Kafka::shared().topic(1));
        topic.produce(0, ["one", "two\nlines", "more\nlines"]);
        let read = |format| tool.ok(["ingest", &topic.url(), "--name", format, "--format", format]);
        let raw = read("raw").expect_stderr("at 1 holds a newline").expect_stderr("--format raw0");
        assert_eq!(raw.stderr.matches("warning").count(), 1, "{raw}");
        let raw0 = read("raw0");
        assert_eq!(
            (&*raw0.stdout, &*raw0.stderr),
            ("one\0two\nlines\0more\nlines\0", "3 new records\n")
        );
    }
}

#[test]
fn a_value_is_text_or_json_or_base64() {
    let tool = tool();
    tool.write("in.log", "{\"a\": 1}\nplain\n");
    for (value, expected) in [
        ("text", [r#""value":"{\"a\": 1}"}"#, r#""value":"plain"}"#]),
        ("json", [r#""value":{"a": 1}}"#, r#""value_text":"plain"}"#]),
        ("base64", [r#""value_base64":"eyJhIjogMX0="}"#, r#""value_base64":"cGxhaW4="}"#]),
    ] {
        let stdout = ingest(&tool, &format!("--value {value} --store {value}")).stdout;
        assert!(
            stdout.lines().map(|line| line.splitn(3, ',').last().unwrap()).eq(expected),
            "{stdout}"
        );
    }
}
