//! Kinesis's protocol by hand, and a proxy that adds what the emulators lack.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use leftoff_tests::DEADLINE;
use serde_json::{Value, json};

/// A request or a response.
pub struct Message {
    head: Vec<String>,
    pub body: Value,
}

impl Message {
    /// The service's refusal of a request.
    pub fn refusal(code: &str, message: &str) -> Self {
        let head = vec!["HTTP/1.1 400 Bad Request".into()];
        Self { head, body: json!({"__type": code, "message": message}) }
    }

    pub fn server_error() -> Self {
        let head = vec!["HTTP/1.1 500 Internal Server Error".into()];
        Self { head, ..Self::refusal("InternalFailure", "") }
    }

    fn read(socket: &TcpStream) -> Option<Self> {
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        let mut input = BufReader::new(socket);
        let lines = input.by_ref().lines().map_while(Result::ok);
        let head = lines.take_while(|line| !line.is_empty()).collect();
        let mut message = Self { head, body: Value::Null };
        let mut body = vec![0; message.header("content-length")?.parse().ok()?];
        input.read_exact(&mut body).ok()?;
        message.body = serde_json::from_slice(&body).unwrap_or_default();
        Some(message)
    }

    fn write(&self, mut socket: &TcpStream) -> std::io::Result<()> {
        let is_ours = |line: &str| {
            ["content-length:", "connection:"].iter().any(|h| line.to_lowercase().starts_with(h))
        };
        let head = Vec::from_iter(self.head.iter().map(String::as_str).filter(|l| !is_ours(l)));
        let (head, body) = (head.join("\r\n"), self.body.to_string());
        let length = body.len();
        let text = format!("{head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}");
        socket.write_all(text.as_bytes())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        let mut headers = self.head.iter().filter_map(|line| line.split_once(": "));
        headers.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    /// What a request asks for, such as `GetRecords`.
    pub fn action(&self) -> &str {
        self.header("x-amz-target").unwrap().trim_start_matches("Kinesis_20131202.")
    }

    /// Sends a request, and returns the response.
    pub fn send(&self, endpoint: &str) -> Self {
        let socket = TcpStream::connect(endpoint.trim_start_matches("http://")).unwrap();
        self.write(&socket).unwrap();
        Self::read(&socket).expect("the emulator answers")
    }
}

/// One request with no AWS client in between. The emulators check only a signature's shape.
pub fn call(endpoint: &str, action: &str, body: &Value) -> Value {
    let head = [
        "POST / HTTP/1.1",
        "Host: 127.0.0.1",
        "Content-Type: application/x-amz-json-1.1",
        &format!("X-Amz-Target: Kinesis_20131202.{action}"),
        "X-Amz-Date: 20260101T000000Z",
        "Authorization: AWS4-HMAC-SHA256 Credential=test/20260101/us-east-1/kinesis/aws4_request, \
         SignedHeaders=host, Signature=0",
    ];
    Message { head: head.map(String::from).into(), body: body.clone() }.send(endpoint).body
}

/// A loopback server that gives each request to a closure, until it is dropped.
pub struct Proxy {
    pub endpoint: String,
    stopped: Arc<AtomicBool>,
}

impl Proxy {
    pub fn start(answer: impl Fn(Message) -> Message + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let (answer, stopped) = (Arc::new(answer), Arc::new(AtomicBool::new(false)));
        let proxy = Self { endpoint, stopped: stopped.clone() };
        thread::spawn(move || {
            let sockets = listener.incoming().flatten();
            for socket in sockets.take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let answer = answer.clone();
                thread::spawn(move || Message::read(&socket).map(|r| answer(r).write(&socket)));
            }
        });
        proxy
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        let _ = TcpStream::connect(self.endpoint.trim_start_matches("http://"));
    }
}
