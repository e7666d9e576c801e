//! Passwords and TLS.

use std::os::unix::fs::PermissionsExt;

use leftoff_tests::server::setting;
use leftoff_tests::{Output, Tool, values};

use super::rig::{Db, ITEMS};

pub const PASSWORD: &str = "hunter2:/é";
pub const IN_URL: &str = "hunter2%3A%2F%C3%A9";

/// The command, with no login of whoever runs the tests.
pub fn tool() -> Tool {
    crate::tool().env("PGPASSWORD", "").env("PGPASSFILE", "pgpass").env("PGSSLMODE", "")
}

/// One row, which `user` may read with [`PASSWORD`].
pub fn db_for(user: &str, encryption: &str) -> Db {
    let mut db = Db::new(ITEMS);
    db.add(1);
    db.sql(&format!(
        "SET password_encryption = '{encryption}';
         DO $$ BEGIN CREATE ROLE {user} LOGIN REPLICATION PASSWORD '{PASSWORD}';
         EXCEPTION WHEN duplicate_object THEN END $$;
         GRANT USAGE ON SCHEMA @ TO {user}; GRANT SELECT ON items TO {user}"
    ));
    db
}

fn ingest(tool: &Tool, url: &str, more: &[&str]) -> Output {
    let output =
        tool.run([&["ingest", &format!("{url}&adopt_slot=true"), "--name", "job"], more].concat());
    assert!(!output.stderr.contains("hunter2"), "{output}");
    output
}

#[track_caller]
fn assert_reads(tool: &Tool, url: &str, more: &[&str]) {
    assert_eq!(values(&ingest(tool, url, more).expect_code(0).stdout).len(), 1);
    assert!(!tool.ok(["dump"]).stdout.contains("hunter2"));
}

#[test]
fn a_password_comes_from_the_url_a_setting_a_variable_or_a_file_and_is_never_stored() {
    let db = db_for("@", "scram-sha-256");
    let url = db.url_for(&db.name);
    assert_reads(&tool(), &db.url_for(&format!("{}:{IN_URL}", db.name)), &[]);
    assert_reads(&tool(), &url, &["-X", &format!("password={PASSWORD}")]);
    assert_reads(&tool().env("PGPASSWORD", PASSWORD), &url, &[]);

    let tool = tool();
    ingest(&tool, &url, &[]).expect_code(2).expect_stderr("wants a password");
    tool.write(
        "pgpass",
        format!("127.0.0.1:*:postgres:{}:{}", db.name, PASSWORD.replace(':', "\\:")),
    );
    let chmod =
        |mode| std::fs::set_permissions(tool.path("pgpass"), PermissionsExt::from_mode(mode));
    chmod(0o644).unwrap();
    ingest(&tool, &url, &[]).expect_code(2).expect_stderr("chmod 600");
    chmod(0o600).unwrap();
    assert_reads(&tool, &url, &[]);
}

#[test]
fn md5_and_clear_passwords_work() {
    for user in ["hashed", "clear"] {
        let db = db_for(user, "md5");
        assert_reads(&tool(), &db.url_for(&format!("{user}:{IN_URL}")), &[]);
    }
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let (db, tls) = (db_for("reader", "scram-sha-256"), setting("postgres", "LEFTOFF_TEST_TLS"));
    let url = db.url_for("reader");
    let untrusted = format!("{url}&sslmode=require&sslrootcert={tls}/client.pem");
    ingest(&tool(), &untrusted, &[]).expect_code(2).expect_stderr("UnknownIssuer");
    let trusted = format!("{url}&sslmode=verify-full&sslrootcert={tls}/ca.pem");
    ingest(&tool(), &trusted, &[]).expect_code(2).expect_stderr("client certificate");

    let (tool, certificate) = (tool(), format!("ssl.certificate.location={tls}/client.pem"));
    let key = format!("ssl.key.location={tls}/client.key");
    assert_reads(&tool, &trusted, &["-X", &certificate, "-X", &key]);
    // The stored URL names the files.
    assert!(tool.ok(["status", "--lag", "--json"]).json()[0]["end"].is_string());
}
