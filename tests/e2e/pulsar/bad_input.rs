//! Logins, TLS, and what can't be read.

use leftoff_tests::server::{self, Port};
use leftoff_tests::{Output, values};
use pulsar::proto::EncryptionKeys;

use super::producer::lone;
use super::rig::{Topic, admin, setting};

/// A first run of `ingest`, with these `-X` settings.
fn ingest(url: &str, settings: &[&str]) -> Output {
    let settings = settings.iter().flat_map(|setting| ["-X", setting]);
    crate::tool().run(["ingest", url, "--name", "job"].into_iter().chain(settings))
}

fn tls_file(key: &str, file: &str) -> String {
    format!("ssl.{key}.location={}/{file}", server::setting("pulsar", "LEFTOFF_TEST_TLS"))
}

#[test]
fn a_token_a_password_or_a_certificate_logs_in_and_needs_only_the_right_to_consume() {
    let mut topic = Topic::new(2);
    let written = topic.put(1);
    let (plain, ssl) = (topic.url(), format!("pulsar+ssl://{}/{}", setting("_SSL"), topic.name()));
    let token = format!("token={}", setting("_TOKEN"));
    let password = format!("password={}", setting("_PASSWORD"));
    let ca = tls_file("ca", "ca.pem");
    let (certificate, key) = (tls_file("certificate", "client.pem"), tls_file("key", "client.key"));
    let logins: [(&str, &[&str]); 4] = [
        (&plain, &[&token]),
        (&ssl, &[&ca, &token]),
        (&ssl, &[&ca, "user=reader", &password]),
        (&ssl, &[&ca, &certificate, &key]),
    ];
    // A client that had not logged in would be let in.
    for (url, settings) in logins {
        ingest(url, settings).expect_code(2).expect_stderr("may consume");
    }
    topic.admin("POST", "orders/permissions/reader", r#"["consume"]"#);
    for (url, settings) in logins {
        assert_eq!(values(&ingest(url, settings).expect_code(0).stdout).len(), written.len());
    }
}

#[test]
fn a_wrong_login_or_certificate_is_refused_without_its_secret() {
    let topic = Topic::new(0);
    let ssl = |suffix| format!("pulsar+ssl://{}/{}", setting(suffix), topic.name());
    let stranger = tls_file("ca", "client.pem");
    let cases: [(String, &[&str], &str); 3] = [
        (topic.url(), &["token=hunter2"], "refused the login"),
        (topic.url().replace("://", "://reader:hunter2@"), &[], "refused the login"),
        (ssl("_SSL"), &[&stranger, "token=hunter2"], "ssl.ca.location"),
    ];
    for (url, settings, cause) in cases {
        let output = ingest(&url, settings).expect_code(2).expect_stderr(cause);
        assert!(!output.stderr.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_wrong_topic_is_not_found_and_not_created() {
    let topic = Topic::new(0);
    for (right, wrong) in [("orders", "odrers"), ("public/", "public/no-"), ("public", "nobody")] {
        ingest(&topic.url().replace(right, wrong), &[]).expect_code(2).expect_stderr("no topic");
    }
    let listed = |path| admin("GET", &format!("persistent/{}{path}", topic.namespace), "");
    assert_eq!(["", "/partitioned"].map(|path| listed(path).as_array().unwrap().len()), [1, 0]);
}

#[test]
fn a_wrong_port_is_named_and_a_dead_host_is_passed_over() {
    let (topic, dead) = (Topic::new(0), Port::reserve());
    let url = |hosts: &str| format!("pulsar://{hosts}/{}", topic.name());
    ingest(&url(&setting("_WEB")), &[]).expect_code(2).expect_stderr("port 6650");
    ingest(&url(&dead.address()), &[]).expect_code(1).expect_stderr(&dead.address());
    ingest(&url(&format!("{},{}", dead.address(), setting(""))), &[]).expect_code(0);
}

#[test]
fn a_huge_or_encrypted_message_stops_the_run_until_it_is_skipped() {
    let (topic, tool) = (Topic::new(0), crate::tool());
    let (mut chunk, mut encrypted) = (lone("half"), lone("noise"));
    (chunk.metadata.num_chunks_from_msg, chunk.metadata.chunk_id) = (Some(2), Some(0));
    chunk.metadata.total_chunk_msg_size = Some(65 << 20);
    encrypted.metadata.encryption_keys.push(EncryptionKeys::default());
    let ids = topic.produce("orders", vec![lone("a"), chunk, lone("b"), encrypted, lone("c")]);
    let ingest = ["ingest", &topic.url(), "--name", "job"];
    for (before, cause, id) in [("a", "over 64 MiB", &ids[1]), ("b", "encrypted", &ids[3])] {
        let skip = format!("--split orders --to-offset after:{id}.0 --execute");
        let output = tool.run(ingest).expect_code(2).expect_stderr(cause).expect_stderr(&skip);
        assert_eq!(values(&output.stdout), [before]);
        tool.ok(["reset", "job"].into_iter().chain(skip.split(' ')));
    }
    assert_eq!(values(&tool.ok(ingest).stdout), ["c"]);
}
