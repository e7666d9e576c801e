//! Faults that every source must answer alike.

use crate::tool;

#[test]
fn an_address_in_a_form_that_leftoff_lacks_is_never_repeated() {
    for words in [
        &["jdbc:postgresql://127.0.0.1/d?password=hunter2"][..],
        &["host=127.0.0.1 password=hunter2"],
        &["host=127.0.0.1", "password=hunter2"],
        &["\"postgres://me:hunter2@127.0.0.1/d\""],
        &["me:hunter2@127.0.0.1/d"],
        &["nats//me:hunter2@127.0.0.1/S"],
        &["hunter2@127.0.0.1:4222/S"],
    ] {
        let output = tool().run(["ingest", "--name", "a", "--follow"].iter().chain(words));
        let output = output.expect_code(2).expect_stderr("postgres://USER@HOST");
        assert!(!output.stderr.contains("hunter2"), "{output}");
    }
}

#[test]
fn a_password_that_has_run_into_another_word_is_never_repeated() {
    for words in [
        "kafka://127.0.0.1:1/t&password=hunter2",
        "kafka://127.0.0.1:1/t -X security.protocol=sasl_ssl,sasl.password=hunter2",
    ] {
        let output = tool().run(format!("ingest --name a {words}").split(' ')).expect_code(2);
        assert!(!output.stderr.contains("hunter2"), "{output}");
    }
}

#[cfg(all(
    feature = "kinesis",
    feature = "mqtt",
    feature = "nats",
    feature = "postgres",
    feature = "pulsar",
    feature = "s3"
))]
#[test]
fn a_server_s_alert_is_exit_2_in_every_source_and_damage_in_transit_is_an_outage() {
    use std::io::{Read, Write};
    const HANDSHAKE_FAILURE: u8 = 40;
    const BAD_RECORD_MAC: u8 = 20;
    let ca = leftoff_tests::server::setting("s3", "LEFTOFF_TEST_TLS") + "/ca.pem";
    for (alert, said) in [(HANDSHAKE_FAILURE, "TLS with"), (BAD_RECORD_MAC, "can't reach")] {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let host = listener.local_addr().unwrap();
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                // Postgres first asks, in eight bytes, whether it may speak TLS.
                while let Ok(8) = socket.read(&mut [0; 4096]) {
                    let _ = socket.write_all(b"S");
                }
                let _ = socket.write_all(&[21, 3, 3, 0, 2, 2, alert]);
            }
        });
        for source in [
            format!("mqtts://{host}/a"),
            format!("nats://{host}/S -X tls_first=true"),
            format!("postgres://u@{host}/d?publication=p&slot=s&sslmode=verify-full"),
            format!("pulsar+ssl://{host}/a/b/c"),
            "kinesis://stream".into(),
            "s3://bucket".into(),
        ] {
            let variables = [
                ("AWS_ENDPOINT_URL", &*format!("https://{host}")),
                ("AWS_REGION", "us-east-1"),
                ("AWS_ACCESS_KEY_ID", "id"),
                ("AWS_SECRET_ACCESS_KEY", "secret"),
                ("AWS_EC2_METADATA_DISABLED", "true"),
                ("SSL_CERT_FILE", &ca),
            ];
            let tool = tool();
            let mut command = tool.command(format!("ingest {source} --name a --follow").split(' '));
            let mut running = leftoff_tests::Running::start(command.env_clear().envs(variables));
            match alert {
                HANDSHAKE_FAILURE => drop(running.wait().expect_code(2).expect_stderr(said)),
                _ => {
                    running.wait_until(&source, |it| it.stderr().contains(said));
                    running.terminate().expect_code(0);
                }
            }
        }
    }
}
