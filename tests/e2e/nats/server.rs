//! A NATS server of one test's own, with the stream `ORDERS`.

use std::fs;
use std::process::Command;

use async_nats::{Client, ConnectOptions, HeaderMap};
use futures_util::StreamExt;
use leftoff::sources::Nats;
use leftoff_tests::Running;
use leftoff_tests::server::{Port, setting};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const STREAM: &str = "ORDERS";

/// The servers to test against.
pub fn programs() -> Vec<String> {
    setting("nats", "LEFTOFF_TEST_NATS_SERVERS").split(':').map(Into::into).collect()
}

/// One new server of each version in turn, with an empty stream.
pub fn servers() -> impl Iterator<Item = Server> {
    programs().into_iter().map(|program| Server::new(&program))
}

pub struct Server {
    program: String,
    process: Option<Running>,
    port: Port,
    dir: TempDir,
    /// How the test's own client logs in.
    pub login: Box<dyn Fn() -> ConnectOptions + Sync>,
    written: usize,
}

impl Server {
    pub fn new(program: &str) -> Self {
        let server = Self::without_stream(program, "");
        server.create(json!({}));
        server
    }

    /// `settings` go into its configuration file.
    pub fn without_stream(program: &str, settings: &str) -> Self {
        // Shown only if the test fails.
        println!("on {program}");
        let (port, dir) = (Port::reserve(), TempDir::new().unwrap());
        let login = Box::new(ConnectOptions::new);
        let mut server =
            Self { program: program.into(), process: None, port, dir, login, written: 0 };
        server.start(settings);
        server
    }

    pub fn start(&mut self, settings: &str) {
        let (address, dir) = (self.address(), self.dir.path().display());
        let all = format!(
            "listen: {address}\nmax_payload: 8MB\njetstream {{ store_dir: \"{dir}\" }}\n{settings}"
        );
        fs::write(self.dir.path().join("nats.conf"), all).unwrap();
        let mut command = Command::new(&self.program);
        let mut process = Running::start(command.args(["-c", "nats.conf"]).current_dir(&self.dir));
        process.wait_until("NATS is ready", |process| process.stderr().contains("is ready"));
        self.process = Some(process);
    }

    pub fn stop(&mut self) {
        self.process.take().unwrap().terminate();
    }

    pub fn log(&self) -> String {
        self.process.as_ref().unwrap().stderr()
    }

    /// Runs a script in its folder while it is stopped.
    pub fn meddle(&mut self, script: &str) {
        self.stop();
        Running::start(Command::new("sh").args(["-ec", script]).current_dir(&self.dir))
            .wait()
            .expect_code(0);
        self.start("");
    }

    pub fn restart(&mut self, settings: &str) {
        self.stop();
        self.start(settings);
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("nats://{}/{STREAM}", self.address())
    }

    pub fn source(&self) -> Nats {
        Nats::new(self.address(), STREAM)
    }

    /// On a thread of its own, so that it may be called inside a runtime.
    fn talk<T: Send>(&self, ask: impl AsyncFnOnce(Client) -> T + Send) -> T {
        let (options, address) = ((self.login)(), self.address());
        let talk = || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            let options = options.request_timeout(Some(leftoff_tests::DEADLINE));
            runtime.unwrap().block_on(async { ask(options.connect(address).await.unwrap()).await })
        };
        std::thread::scope(|scope| scope.spawn(talk).join().unwrap())
    }

    /// Calls `$JS.API.{call}.ORDERS`.
    pub fn api(&self, call: &str, request: Value) -> Value {
        let body = if request.is_null() { String::new() } else { request.to_string() };
        let subject = format!("$JS.API.{call}.{STREAM}");
        checked(self.talk(async |client| client.request(subject, body.into()).await.unwrap()))
    }

    pub fn create(&self, settings: Value) {
        self.api("STREAM.CREATE", config(settings));
    }

    pub fn update(&self, settings: Value) {
        self.api("STREAM.UPDATE", config(settings));
    }

    pub fn create_again(&self) {
        self.api("STREAM.DELETE", Value::Null);
        self.create(json!({}));
    }

    /// Returns once the stream has them all.
    pub fn publish(&self, messages: Vec<(&str, HeaderMap, Vec<u8>)>) {
        self.talk(async |client| {
            let (inbox, count) = (client.new_inbox(), messages.len());
            let answers = client.subscribe(inbox.clone()).await.unwrap();
            for (subject, headers, value) in messages {
                let (to, reply) = (subject.to_owned(), inbox.clone());
                client
                    .publish_with_reply_and_headers(to, reply, headers, value.into())
                    .await
                    .unwrap();
            }
            assert_eq!(answers.take(count).map(checked).count().await, count);
        });
    }

    /// Publishes so many new values, to `subjects` by turns. They sort in their order.
    pub fn append_to(&mut self, subjects: &[&str], count: usize) -> Vec<String> {
        let values = Vec::from_iter((self.written..).take(count).map(|n| format!("{n:06}")));
        self.written += count;
        let messages = subjects.iter().cycle().zip(&values);
        self.publish(
            messages.map(|(to, value)| (*to, HeaderMap::new(), value.clone().into())).collect(),
        );
        values
    }

    pub fn append(&mut self, count: usize) -> Vec<String> {
        self.append_to(&["orders.eu", "orders.us"], count)
    }
}

fn config(mut settings: Value) -> Value {
    (settings["name"], settings["subjects"]) = (json!(STREAM), json!(["orders.>"]));
    settings
}

fn checked(answer: async_nats::Message) -> Value {
    let answer: Value = serde_json::from_slice(&answer.payload).unwrap();
    assert!(answer["error"].is_null(), "{answer}");
    answer
}
