//! The command on a stream.

use async_nats::HeaderMap;
use leftoff_tests::{ingest_under_kills, values};
use serde_json::{Value, json};

use super::server::{STREAM, Server, programs, servers};
use crate::tool;

#[test]
fn ingest_under_kills_writes_every_record_once() {
    for mut server in servers() {
        let mut written = Vec::new();
        let seen = ingest_under_kills(&tool(), &[&server.url()], 8, || {
            written.extend(server.append(700));
            700
        });
        assert!(seen == written);
    }
}

#[test]
fn a_record_has_its_subject_its_headers_and_a_value_of_any_size() {
    for server in servers() {
        let (mut headers, large) = (HeaderMap::new(), "x".repeat(5 << 20));
        headers.insert("from", "web");
        let plain = |value: &str| ("orders.us", HeaderMap::new(), value.into());
        server.publish(vec![("orders.eu", headers, "one".into()), plain(""), plain(&large)]);
        let output = tool().ok(["ingest", &server.url(), "--name", "job"]).stdout;
        assert!(values(&output) == ["one", "", &large]);
        let first: Value = serde_json::from_str(output.lines().next().unwrap()).unwrap();
        let fields = ["split", "offset", "key"].map(|field| first[field].as_str().unwrap());
        assert_eq!(fields, [STREAM, "1", "orders.eu"]);
        assert!(first["headers"].to_string().contains("web") && !first["timestamp"].is_null());
    }
}

#[test]
fn filters_pass_their_subjects_once_and_the_checkpoint_passes_the_others() {
    for mut server in servers() {
        let written = server.append_to(&["orders.eu.a", "orders.us.a", "orders.uk.b"], 9);
        for (filters, wanted) in [
            ("subject=orders.eu.>", &[0, 3, 6][..]),
            ("subject=orders.eu.*&subject=orders.uk.b", &[0, 2, 3, 5, 6, 8]),
            ("subject=orders.eu.>&subject=*.*.a", &[0, 1, 3, 4, 6, 7]),
            ("subject=orders.none", &[]),
        ] {
            let (tool, url) = (tool(), format!("{}?{filters}", server.url()));
            let seen = values(&tool.ok(["ingest", &url, "--name", "job"]).stdout);
            assert_eq!(seen, Vec::from_iter(wanted.iter().map(|n| &*written[*n])), "{filters}");
            assert_eq!(tool.ok(["status", "--json"]).json()[0]["next"], "10", "{filters}");
            // It would pass over what the others want.
            let other = format!("{}?subject=orders.ue.>", server.url());
            tool.run(["ingest", &other, "--name", "job"]).expect_code(2);
        }
    }
}

#[test]
fn deleted_messages_and_a_purged_subject_are_holes_and_no_expiry() {
    for mut server in servers() {
        let (tool, url) = (tool(), server.url());
        let ingest = ["ingest", &url, "--name", "job"];
        server.append(2);
        tool.ok(ingest);
        let written = server.append(8);
        server.api("STREAM.MSG.DELETE", json!({ "seq": 3 }));
        server.api("STREAM.PURGE", json!({ "filter": "orders.us" }));
        assert_eq!(values(&tool.ok(ingest).stdout), [2, 4, 6].map(|n| &*written[n]));
        assert_eq!(tool.ok(["status", "--lag", "--json"]).json()[0]["lag"], 0);
    }
}

#[test]
fn a_full_stream_that_dropped_unread_messages_has_expired() {
    for mut server in servers() {
        let (tool, url) = (tool(), server.url());
        let ingest = ["ingest", &url, "--name", "job"];
        server.update(json!({ "max_msgs": 5 }));
        server.append(2);
        tool.ok(ingest);
        // It drops only what was read.
        let written = server.append(5);
        assert_eq!(values(&tool.ok(ingest).stdout), written);
        let written = server.append(6);
        assert_eq!(tool.run(ingest).expect_code(3).expect_stderr("expired").stdout, "");
        // What expires after a reset is an expiry of its own.
        tool.ok(["reset", "job", "--expired", "--to-earliest", "--execute"]);
        let written = [&written[1..], &server.append(1)].concat();
        assert_eq!(tool.run(ingest).expect_code(3).stdout, "");
        let output = tool.ok(ingest.iter().chain(&["--on-expired", "earliest"]));
        assert_eq!(values(&output.stdout), written[1..]);
    }
}

#[test]
fn a_stream_created_again_is_replaced_whether_empty_shorter_or_longer() {
    for mut server in servers() {
        let (tool, url) = (tool(), server.url());
        let ingest = ["ingest", &url, "--name", "job", "--on-expired", "earliest"];
        server.append(4);
        tool.ok(ingest);
        server.create_again();
        let mut written = Vec::new();
        for count in [0, 2, 8] {
            written.extend(server.append(count));
            assert_eq!(tool.run(ingest).expect_code(3).expect_stderr("replaced").stdout, "");
        }
        tool.ok(["reset", "job", "--all-splits", "--to-earliest", "--execute"]);
        assert_eq!(values(&tool.ok(ingest).stdout), written);
    }
}

#[test]
fn a_creation_time_that_moves_in_a_restart_is_no_replacement() {
    let mut has_moved = false;
    for mut server in servers() {
        let (tool, url) = (tool(), server.url());
        let ingest = ["ingest", &url, "--name", "job"];
        let created = |server: &Server| server.api("STREAM.INFO", Value::Null)["created"].clone();
        let before = created(&server);
        server.append(3);
        tool.ok(ingest);
        server.restart("");
        server.update(json!({ "max_msgs": 1000 }));
        server.restart("");
        has_moved |= created(&server) != before;
        let written = server.append(3);
        assert_eq!(values(&tool.ok(ingest).stdout), written);
    }
    assert!(has_moved, "no server moved the creation time, so this proves nothing");
}

#[test]
fn a_reset_finds_a_time_an_end_or_a_sequence() {
    for mut server in servers() {
        let (tool, url) = (tool(), server.url());
        let ingest = ["ingest", &url, "--name", "job"];
        let written = server.append(10);
        let time = server.api("STREAM.MSG.GET", json!({ "seq": 4 }))["message"]["time"].clone();
        tool.ok(ingest);
        for (target, first) in [
            (&*format!("--to-datetime {}", time.as_str().unwrap()), 3),
            ("--to-datetime 2020-01-01T00:00:00Z", 0),
            ("--to-earliest", 0),
            ("--to-latest", 10),
            ("--to-offset 7", 6),
            ("--shift-by -2", 8),
        ] {
            tool.ok(format!("reset job --all-splits --execute {target}").split(' '));
            assert_eq!(values(&tool.ok(ingest).stdout), written[first..], "{target}");
        }
    }
}

#[test]
fn a_wrong_stream_filter_or_retention_is_named_and_leaves_no_store() {
    for program in programs() {
        let server = Server::without_stream(&program, "");
        let refused = |url: &str, cause| {
            let tool = tool();
            tool.run(["ingest", url, "--name", "job"]).expect_code(2).expect_stderr(cause);
            assert!(!tool.store().exists());
        };
        refused(&server.url(), "has no stream ORDERS");
        refused(&server.url().replace(STREAM, "orders.eu"), "a NATS stream's name");
        server.create(json!({ "retention": "workqueue" }));
        refused(&server.url(), "workqueue retention");
        server.create_again();
        refused(&format!("{}?subject=odrers.eu", server.url()), "its subjects are orders.>");
        refused(&format!("{}?subject=orders..eu", server.url()), "a subject filter is");
    }
}
