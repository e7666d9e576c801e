//! Logins, TLS and bad input.

use leftoff::sources::Tls;
use leftoff_tests::server::Port;
use leftoff_tests::{Output, values};

use super::rig::{Bucket, Job, run_with_only};
use super::server::{KEY_ID, REGION, SECRET, Server, call, tls_file};

fn bucket_with_a_line() -> Bucket {
    let bucket = Bucket::new();
    bucket.put("key", "line");
    bucket
}

#[track_caller]
fn assert_read(output: Output) {
    assert_eq!(values(&output.expect_code(0).stdout), ["line"]);
}

#[test]
fn a_profile_gives_the_keys_the_region_and_the_endpoint() {
    let bucket = bucket_with_a_line();
    let tool = bucket.tool();
    let (endpoint, nowhere) = (&bucket.endpoint, Port::reserve());
    let config = format!(
        "[profile edge]\nregion = {REGION}\nendpoint_url = http://{}\nservices = own\n\
         [services own]\ns3 =\n  endpoint_url = {endpoint}\n",
        nowhere.address()
    );
    tool.write("config", config);
    tool.write(
        "keys",
        format!("[edge]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}"),
    );
    let variables = [
        ("AWS_PROFILE", "edge"),
        ("AWS_CONFIG_FILE", "config"),
        ("AWS_SHARED_CREDENTIALS_FILE", "keys"),
    ];
    assert_read(run_with_only(tool.command(["ingest", &bucket.url(), "--name", "a"]), &variables));
}

#[test]
fn the_endpoint_for_s3_wins_over_the_one_for_all_services_and_no_region_is_needed() {
    let (bucket, nowhere) = (bucket_with_a_line(), Port::reserve());
    let tool = bucket.tool();
    let nowhere = format!("http://{}", nowhere.address());
    let keys = [("AWS_ACCESS_KEY_ID", KEY_ID), ("AWS_SECRET_ACCESS_KEY", SECRET)];
    let general = [("AWS_ENDPOINT_URL", &*bucket.endpoint)];
    let both = [("AWS_ENDPOINT_URL", &*nowhere), ("AWS_ENDPOINT_URL_S3", &*bucket.endpoint)];
    for (name, endpoints) in [("general", &general[..]), ("both", &both)] {
        let command = tool.command(["ingest", &bucket.url(), "--name", name]);
        assert_read(run_with_only(command, &[&keys, endpoints].concat()));
    }
}

#[tokio::test]
async fn temporary_credentials_work_with_their_session_token() {
    let bucket = bucket_with_a_line();
    let form = b"Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600";
    let (status, answer) = call(&bucket.endpoint, "sts", "POST", "/", form);
    assert_eq!(status, 200, "{answer}");
    let [id, secret, token] =
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| element(&answer, name));
    let mut job = Job::new();
    assert!(job.run(bucket.source().credentials(id, secret), 1).await.is_err());
    job.run(bucket.source().credentials(id, secret).session_token(token), 1).await.unwrap();
    assert_eq!(job.lines, ["line"]);
}

#[test]
fn a_public_bucket_is_read_with_no_credentials() {
    let bucket = bucket_with_a_line();
    let (tool, name) = (bucket.tool(), &bucket.name);
    let run = |more: &[&str]| {
        let command = tool.command([&["ingest", &bucket.url(), "--name", "job"], more].concat());
        run_with_only(command, &[("AWS_ENDPOINT_URL", &bucket.endpoint), ("AWS_REGION", REGION)])
    };
    run(&[]).expect_code(2).expect_stderr("no AWS credentials");
    run(&["-X", "anonymous=true"]).expect_code(2).expect_stderr("AccessDenied");
    let policy = serde_json::json!({"Version": "2012-10-17", "Statement": [{
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:ListBucket", "s3:GetObject"],
        "Resource": [format!("arn:aws:s3:::{name}"), format!("arn:aws:s3:::{name}/*")],
    }]});
    bucket.call("PUT", "?policy=", policy.to_string().as_bytes());
    assert_read(run(&["-X", "anonymous=true"]));
}

#[tokio::test]
async fn tls_works_with_the_right_authority_and_with_no_other() {
    let mut server = Server::new();
    let mut bucket = Bucket::at(server.endpoint("http"));
    bucket.put("key", "line");
    server.restart_with_tls();
    bucket.ingest(&bucket.tool(), &[]).expect_code(2).expect_stderr("scheme");

    bucket.endpoint = server.endpoint("https");
    let ca = tls_file("ca.pem");
    let trust = |file| format!("ssl.ca.location={}", tls_file(file).display());
    assert_read(bucket.ingest(&bucket.tool(), &["-X", &trust("ca.pem")]));
    assert_read(bucket.ingest(&bucket.tool().env("AWS_CA_BUNDLE", &ca), &[]));
    let stranger = bucket.ingest(&bucket.tool(), &["-X", &trust("client.pem")]);
    stranger.expect_code(2).expect_stderr("certificate").expect_stderr("AWS_CA_BUNDLE");
    let mut job = Job::new();
    job.run(bucket.source().tls(Tls::new().ca_file(ca)), 1).await.unwrap();
    assert_eq!(job.lines, ["line"]);
}

#[test]
fn bad_input_is_named_with_no_secret_and_makes_no_store() {
    let bucket = bucket_with_a_line();
    let url = bucket.url();
    let check = |variable: Option<(&str, &str)>, words: &[&str], cause: &str| {
        let tool = variable.into_iter().fold(bucket.tool(), |tool, (k, v)| tool.env(k, v));
        let output = tool.run([&["ingest", "--name", "job"], words].concat());
        let output = output.expect_code(2).expect_stderr(cause);
        assert!(!output.stderr.contains("hunter2") && !output.stderr.contains(SECRET), "{output}");
        assert!(!tool.store().exists());
    };
    for (words, cause) in [
        (&["s3://no-such-bucket/a"][..], "NoSuchBucket"),
        (&["s3://"], "s3://BUCKET"),
        (&["s3://127.0.0.1:9/bucket"], "AWS_ENDPOINT_URL"),
        (&["s3://me:hunter2@bucket/a"], "AWS_ACCESS_KEY_ID"),
        (&["s3://bucket/a?secret=hunter2"], "only region"),
        (&["s3://bucket/a?region=a/b"], "region"),
        (&[&url, "-X", "password=hunter2"], "no setting password"),
        (&[&url, "-X", "concurrent.reads=many"], "whole number"),
        (&[&url, "-X", "max.line.bytes=0"], "max.line.bytes"),
        (&[&url, "-X", "ssl.ca.location=ca.pem"], "plain http"),
        (&[&url, "--start", "group:a"], "no consumer groups"),
    ] {
        check(None, words, cause);
    }
    let with_login = bucket.endpoint.replace("://", "://me:hunter2@");
    for (name, value, cause) in [
        ("AWS_SECRET_ACCESS_KEY", "hunter2", "SignatureDoesNotMatch"),
        ("AWS_ACCESS_KEY_ID", "nobody", "InvalidAccessKeyId"),
        ("AWS_SESSION_TOKEN", "hunter2", "check the credentials"),
        ("AWS_SESSION_TOKEN", "hunter2\nmore", "stray character"),
        ("AWS_ENDPOINT_URL_S3", &with_login, "not a plain"),
        ("AWS_ENDPOINT_URL_S3", "http://127.0.0.1:99999", "not a plain"),
    ] {
        check(Some((name, value)), &[&url], cause);
    }
}

#[test]
fn a_server_that_never_answers_is_an_error_without_follow() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", silent.local_addr().unwrap());
    let bucket = Bucket { endpoint, name: "bucket".into() };
    bucket.ingest(&bucket.tool(), &[]).expect_code(1).expect_stderr("can't list s3://bucket");
}

#[test]
fn keys_that_are_refused_after_they_have_worked_are_read_again_from_their_file() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static HAS_EXPIRED: AtomicBool = AtomicBool::new(false);
    let (bucket, tool) = (bucket_with_a_line(), crate::tool());
    let write_keys = |key_id: &str, secret: &str, token: &str| {
        tool.write(
            "keys",
            format!(
                "[default]\naws_access_key_id={key_id}\naws_secret_access_key={secret}\n{token}"
            ),
        );
    };
    let form = b"Action=AssumeRole&Version=2011-06-15&DurationSeconds=3600";
    let (_, answer) = call(&bucket.endpoint, "sts", "POST", "/", form);
    let [id, secret, token] =
        ["AccessKeyId", "SecretAccessKey", "SessionToken"].map(|name| element(&answer, name));
    write_keys(id, secret, &format!("aws_session_token={token}"));
    let old_id = id.to_owned();
    let port =
        leftoff_tests::proxy::start(bucket.endpoint.trim_start_matches("http://"), move |piece| {
            if piece.is_request && HAS_EXPIRED.load(SeqCst) {
                leftoff_tests::proxy::replace(piece.bytes, old_id.as_bytes(), b"EXPIRED");
            }
        });
    let mut command = tool.command([
        "ingest",
        &bucket.url(),
        "--name",
        "a",
        "--follow",
        "-X",
        "poll.interval.ms=100",
    ]);
    command
        .env_clear()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .env("AWS_SHARED_CREDENTIALS_FILE", "keys");
    let mut running = leftoff_tests::Running::start(
        command.env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}")),
    );
    running.wait_until("it reads", |it| values(&it.stdout()) == ["line"]);
    write_keys(KEY_ID, SECRET, "");
    HAS_EXPIRED.store(true, SeqCst);
    bucket.put("later", "more");
    running.wait_until("it reads on", |it| values(&it.stdout()) == ["line", "more"]);
}

fn element<'a>(xml: &'a str, name: &str) -> &'a str {
    xml.split(&format!("<{name}>")).nth(1).unwrap().split('<').next().unwrap()
}

#[test]
fn an_object_that_appears_after_the_first_listing_is_read_whatever_its_date() {
    let bucket = bucket_with_a_line();
    let tool = bucket.tool();
    assert_eq!(
        bucket.ingest(&tool, &["--start", "2100-01-01T00:00:00Z"]).expect_code(0).stdout,
        ""
    );
    bucket.put("later", "line");
    assert_read(bucket.ingest(&tool, &["--start", "2100-01-01T00:00:00Z"]));
}
