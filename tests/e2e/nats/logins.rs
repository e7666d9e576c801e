//! TLS, the four ways to log in, and wrong addresses.

use async_nats::ConnectOptions;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use leftoff_tests::server::{Port, setting};
use leftoff_tests::{Output, values};
use nkeys::KeyPair;
use serde_json::{Value, json};

use super::server::{STREAM, Server, programs, servers};
use crate::tool;

/// A first run of `ingest` with these `-X` settings. Nothing that it shows or stores holds `secret`.
fn ingest(url: &str, settings: &[&str], secret: &str) -> Output {
    let (tool, settings) = (tool(), settings.iter().flat_map(|setting| ["-X", setting]));
    let output = tool.run(["ingest", url, "--name", "job"].into_iter().chain(settings));
    assert!(!output.stderr.contains(secret) && !tool.run(["dump"]).stdout.contains(secret));
    output
}

#[test]
fn a_password_a_token_or_an_nkey_logs_in_and_a_wrong_one_is_refused() {
    let (user, stranger) = (KeyPair::new_user(), KeyPair::new_user());
    let (seed, other_seed) = (user.seed().unwrap(), stranger.seed().unwrap());
    let nkey = format!("users: [{{ nkey: {} }}]", user.public_key());
    for mut server in servers() {
        let written = server.append(3);
        for (authorization, keys, right, wrong) in [
            ("user: me, password: hunter2", &["user=me", "password="][..], "hunter2", "hunter3"),
            ("token: hunter2", &["token="], "hunter2", "hunter3"),
            (&nkey, &["nkey="], &seed, &other_seed),
        ] {
            server.restart(&format!("authorization {{ {authorization} }}"));
            let with = |secret: &str| {
                let (last, others) = keys.split_last().unwrap();
                ingest(&server.url(), &[others, &[&format!("{last}{secret}")]].concat(), secret)
            };
            assert_eq!(values(&with(right).expect_code(0).stdout), written);
            with(wrong).expect_code(2).expect_stderr("refused the login");
            ingest(&server.url(), &[], right).expect_code(2).expect_stderr("-X password");
        }
    }
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut claims: Value) -> String {
    claims["version"] = json!(2);
    let claims = json!({ "iss": issuer.public_key(), "sub": subject.public_key(), "nats": claims });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", URL_SAFE_NO_PAD.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

#[test]
fn a_credentials_file_logs_in_to_an_operators_account() {
    let (operator, user) = (KeyPair::new_operator(), KeyPair::new_user());
    let [account, system] = [(); 2].map(|()| KeyPair::new_account());
    let limits = json!({ "subs": -1, "data": -1, "payload": -1, "conn": -1, "mem_storage": -1,
        "disk_storage": -1, "streams": -1, "consumer": -1 });
    let settings = format!(
        "operator: {}\nsystem_account: {2}\nresolver: MEMORY\nresolver_preload {{ {1}: {3}, {2}: {4} }}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        account.public_key(),
        system.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
        jwt(&operator, &system, json!({ "type": "account" })),
    );
    let claims = json!({ "type": "user", "subs": -1, "data": -1, "payload": -1 });
    let (token, seed, files) = (jwt(&account, &user, claims), user.seed().unwrap(), tool());
    let credentials = format!(
        "-----BEGIN NATS USER JWT-----\n{token}\n------END NATS USER JWT------\n\n\
         -----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"
    );
    files.write("user.creds", &credentials);
    files.write("seed.txt", &seed);
    for program in programs() {
        let (mut server, credentials) =
            (Server::without_stream(&program, &settings), credentials.clone());
        server.login = Box::new(move || ConnectOptions::with_credentials(&credentials).unwrap());
        server.create(json!({}));
        let written = server.append(3);
        let with = |file| {
            ingest(&server.url(), &[&format!("creds={}", files.path(file).display())], &seed)
        };
        assert_eq!(values(&with("user.creds").expect_code(0).stdout), written);
        with("seed.txt").expect_code(2).expect_stderr("holds no NATS user JWT");
    }
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let dir = setting("nats", "LEFTOFF_TEST_TLS");
    let file = |key, name| format!("ssl.{key}.location={dir}/{name}");
    let (ca, stranger) = (file("ca", "ca.pem"), file("ca", "client.pem"));
    let (certificate, key) = (file("certificate", "client.pem"), file("key", "client.key"));
    for mut server in servers() {
        let (written, url) = (server.append(3), server.url().replace("nats:", "nats+tls:"));
        let with = |settings: &[&str]| ingest(&url, settings, "PRIVATE KEY");
        with(&[&ca]).expect_code(2).expect_stderr("TLS");
        server.restart(&format!(
            "tls {{ cert_file: \"{dir}/server.pem\", key_file: \"{dir}/server.key\", \
             ca_file: \"{dir}/ca.pem\", verify: true, timeout: 120 }}"
        ));
        assert_eq!(values(&with(&[&ca, &certificate, &key]).expect_code(0).stdout), written);
        with(&[&stranger, &certificate, &key]).expect_code(2).expect_stderr("ssl.ca.location");
    }
}

#[test]
fn a_user_without_the_rights_is_told_which_it_needs() {
    for mut server in servers() {
        let written = server.append(3);
        let rights = r#"subscribe: "_INBOX.>", publish: ["$JS.API.STREAM.INFO.*",
            "$JS.API.STREAM.MSG.GET.*", "$JS.API.CONSUMER.>", "$JS.ACK.>"]"#;
        server.restart(&format!(
            "authorization {{ users: [{{ user: few, password: hunter2, permissions {{ {rights} }} }},
             {{ user: none, password: hunter2, permissions {{ publish: other }} }}] }}"
        ));
        let with = |user| {
            ingest(&server.url().replace("://", &format!("://{user}:hunter2@")), &[], "hunter2")
        };
        assert_eq!(values(&with("few").expect_code(0).stdout), written);
        with("none").expect_code(2).expect_stderr("$JS.API.STREAM.INFO.*");
    }
}

#[test]
fn a_dead_host_is_named_or_passed_over() {
    let (live, dead) = (setting("nats", "LEFTOFF_TEST_NATS"), Port::reserve());
    let with = |hosts: &str| ingest(&format!("nats://me:hunter2@{hosts}/{STREAM}"), &[], "hunter2");
    with(&format!("{},{live}", dead.address())).expect_code(2).expect_stderr("has no stream");
    with(&dead.address()).expect_code(1).expect_stderr(&dead.address());
}
