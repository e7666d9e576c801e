//! Mistakes get a cause and a way out, and no secret.

use std::io::{Read, Write};
use std::net::TcpListener;

use leftoff::source::Known;
use leftoff::sources::Postgres;
use leftoff::{ErrorKind, Source};
use leftoff_tests::server::{Port, setting};

use super::logins::{IN_URL, db_for, tool};
use super::rig::{Db, ITEMS, PrivateServer};

#[track_caller]
fn assert_refused(url: &str, more: &[&str], cause: &str) {
    let output = tool().run([&["ingest", url, "--name", "job"], more].concat());
    let output = output.expect_code(2).expect_stderr(cause);
    assert!(!output.stderr.contains("hunter") && output.stdout.is_empty(), "{output}");
}

#[test]
fn a_wrong_login_database_publication_slot_or_option_is_named() {
    let db = db_for("@", "scram-sha-256");
    let url = db.url_for(&format!("{}:{IN_URL}", db.name));
    assert_refused(&url.replace("hunter2", "hunter3"), &[], "password authentication failed");
    assert_refused(&url.replace("/postgres?", "/absent?"), &[], "\"absent\" does not exist");
    assert_refused(&url.replace("publication=", "publication=it's"), &[], "CREATE PUBLICATION");
    assert_refused(&url.replace("slot=", "slot=A"), &[], "lower-case");
    assert_refused(&url, &["-X", "token=hunter2"], "no setting token");
    assert_refused(&url, &["--start", "2026-03-01T08:00:00Z"], "can't find a time");
    db.sql("SELECT pg_create_physical_replication_slot('@')");
    assert_refused(&url, &[], "not a pgoutput slot");
}

#[test]
fn a_user_who_may_not_read_every_row_is_refused() {
    let db = db_for("@", "scram-sha-256");
    let url = db.url_for(&format!("{}:{IN_URL}", db.name)) + "&adopt_slot=true";
    for (change, cause) in [
        ("ALTER TABLE items ENABLE ROW LEVEL SECURITY", "row-level security"),
        ("ALTER TABLE items DISABLE ROW LEVEL SECURITY; REVOKE ALL ON items FROM @", "SELECT"),
        ("ALTER ROLE @ NOREPLICATION", "REPLICATION"),
    ] {
        db.sql(change);
        assert_refused(&url, &[], cause);
    }
}

#[test]
fn a_server_without_logical_decoding_or_tls_says_what_to_set() {
    let server = PrivateServer::new(&["wal_level=replica", "ssl=off"]);
    let (db, tls) = (Db::at(server.port(), ITEMS), setting("postgres", "LEFTOFF_TEST_TLS"));
    assert_refused(&db.url(), &[], "SET wal_level = logical");
    assert_refused(&format!("{}&sslrootcert={tls}/ca.pem", db.url()), &[], "has no TLS");
}

#[tokio::test]
async fn a_closed_port_is_unreachable_and_another_protocol_is_bad_input() {
    let port = Port::reserve();
    let source =
        Postgres::new(port.address(), "d").login("u", "hunter2").publication("p").slot("s");
    assert!(!format!("{source:?}").contains("hunter2"));
    let error = source.list(&Known::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    assert!(error.to_string().contains(&port.address()), "{error}");

    let listener = TcpListener::bind(port.address()).unwrap();
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket.read_to_end(&mut Vec::new())
    });
    let error = source.list(&Known::default()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidInput, "{error:#}");
}
