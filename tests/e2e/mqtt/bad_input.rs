//! Logins, TLS, and what is wrong with them.

use leftoff::{Consumer, ErrorKind, Store};
use leftoff_tests::server::setting;
use leftoff_tests::{Signal, values};

use super::broker::{Broker, FILTER, PASSWORD, tls_file};
use crate::tool;

fn ingest(url: &str, settings: &[&str]) -> Vec<String> {
    let settings = settings.iter().flat_map(|setting| ["-X", setting]);
    ["ingest", url, "--name", "job"].into_iter().chain(settings).map(Into::into).collect()
}

#[test]
fn a_password_or_a_certificate_logs_in_over_tls_and_is_not_stored() {
    let mut broker = Broker::new();
    let [_, password, certificate] = broker.ports.each_ref().map(|port| port.address());
    let ca = format!("ssl.ca.location={}", tls_file("ca.pem"));
    let pem = format!("ssl.certificate.location={}", tls_file("client.pem"));
    let key = format!("ssl.key.location={}", tls_file("client.key"));
    for command in [
        ingest(&format!("mqtts://reader:{PASSWORD}@{password}/{FILTER}"), &[&ca]),
        ingest(&format!("mqtts://{certificate}/{FILTER}"), &[&ca, &pem, &key]),
    ] {
        let tool = tool();
        tool.ok(&command);
        let written = broker.append(3);
        assert_eq!(values(&tool.ok(&command).stdout), written);
        assert!(!tool.ok(["dump"]).stdout.contains(PASSWORD));
    }
}

#[test]
fn bad_input_names_its_cause_holds_no_secret_and_leaves_no_store() {
    let broker = Broker::new();
    let (open, password) = (setting("mqtt", "LEFTOFF_TEST_MQTT"), broker.ports[1].address());
    let ca = format!("ssl.ca.location={}", tls_file("ca.pem"));
    let other_ca = format!("ssl.ca.location={}", tls_file("client.pem"));
    let (open, tls) = (format!("mqtt://me:hunter2@{open}"), format!("mqtts://{password}/a"));
    for (url, settings, cause) in [
        (open.clone(), &[][..], "topic filter"),
        (format!("{open}/a/#/b"), &[], "topic filter"),
        (format!("{open}/a?client_id="), &[], "client id"),
        (format!("{open}/a?qos=0"), &[], "only client_id"),
        (format!("{open}/a"), &["keep_alive=0"], "keep_alive"),
        (format!("{open}/a"), &["pasword=hunter2"], "no setting pasword"),
        (format!("{open}/a"), &[&*ca], "mqtts://"),
        (tls.clone(), &[&*ca, "user=reader", "password=hunter2"], "-X password"),
        (tls.clone(), &[&*ca], "NotAuthorized"),
        (tls.clone(), &[&*other_ca], "ssl.ca.location"),
        (tls.clone(), &["ssl.ca.location=-----BEGIN hunter2"], "in place of a path"),
        (tls.clone(), &["ssl.ca.location=missing.pem"], "can't read missing.pem"),
    ] {
        let tool = tool();
        let failed = tool.run(ingest(&url, settings)).expect_code(2).expect_stderr(cause);
        assert!(!failed.stderr.contains("hunter2") && !tool.store().exists(), "{failed}");
    }
}

#[tokio::test]
async fn a_frozen_or_stopped_broker_is_unreachable_and_never_an_end() {
    let (mut broker, tool) = (Broker::with_session(), tool());
    let store = Store::open_or_create(tool.store()).unwrap();
    let source = broker.source();
    let start = || {
        let builder = Consumer::builder(&store, "job", source.clone()).stop_at_end(true);
        builder.give_up_after(std::time::Duration::from_secs(1)).start()
    };
    broker.append(1);
    let mut consumer = start().await.unwrap();
    let batch = consumer.next().await.unwrap().unwrap();
    broker.process().signal(Signal::STOP);
    batch.ack();
    let error = consumer.next().await.unwrap_err();
    assert!(error.to_string().contains("does not answer"), "{error:?}");
    broker.process().signal(Signal::CONT);
    consumer.close().await.unwrap();
    broker.stop();
    assert_eq!(start().await.unwrap().next().await.unwrap_err().kind(), ErrorKind::Unreachable);
}
