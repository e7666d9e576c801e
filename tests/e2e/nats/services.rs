//! A server's limits and settings.

use leftoff_tests::server::setting;
use leftoff_tests::values;
use serde_json::json;

use super::server::{Server, programs, servers};
use crate::{ok, run, tool};

#[test]
fn messages_that_a_subject_s_limit_has_dropped_unread_are_a_possible_gap() {
    for (mut server, filter) in servers()
        .map(|server| (server, ""))
        .chain(servers().map(|server| (server, "?subject=orders.eu")))
    {
        let (tool, line) = (tool(), format!("ingest {}{filter} --name job", server.url()));
        server.update(json!({ "max_msgs_per_subject": 3 }));
        server.append_to(&["orders.us"], 1);
        server.append_to(&["orders.eu"], 5);
        ok(&tool, &line);
        server.append_to(&["orders.us", "orders.eu"], 2);
        ok(&tool, &line);
        assert_eq!(ok(&tool, "history --json").json(), json!([]));
        let written = server.append_to(&["orders.eu"], 10);
        assert_eq!(
            values(&ok(&tool, &line).expect_stderr("7 messages are gone").stdout),
            written[7..]
        );
        assert_eq!(ok(&tool, "history --json").json().as_array().unwrap().len(), 1);
    }
}

#[test]
fn a_refusal_after_a_login_has_worked_is_an_outage() {
    for mut server in servers() {
        let tool = tool();
        server.append(1);
        let mut running = tool.spawn(["ingest", &server.url(), "--name", "job", "--follow", "-v"]);
        running.wait_until("it reads", |it| values(&it.stdout()).len() == 1);
        server.restart("authorization { token: hunter2 }");
        running.wait_until("it is refused", |_| server.log().contains("authentication error"));
        server.restart("");
        server.append(1);
        running.wait_until("it reads on", |it| values(&it.stdout()).len() == 2);
    }
}

#[test]
fn a_server_that_wants_the_handshake_first_is_read_with_the_setting_that_the_error_names() {
    // Debian's server is too old for it.
    let (mut server, dir) =
        (Server::new(programs().last().unwrap()), setting("nats", "LEFTOFF_TEST_TLS"));
    let written = server.append(2);
    server.restart(&format!(r#"tls {{ cert_file: "{dir}/server.pem", key_file: "{dir}/server.key", handshake_first: true, timeout: 120 }}"#));
    let line = format!("ingest {} --name job -X ssl.ca.location={dir}/ca.pem", server.url());
    run(&tool(), &line).expect_code(1).expect_stderr("tls_first=true");
    assert_eq!(values(&ok(&tool(), &format!("{line} -X tls_first=true")).stdout), written);
}
