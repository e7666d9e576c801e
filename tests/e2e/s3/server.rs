//! Signed requests to a MinIO, and a private one to stop and start.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use leftoff_tests::server::{Port, setting};
use leftoff_tests::{DEADLINE, Running};
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use tempfile::TempDir;

pub const KEY_ID: &str = "leftoff-test";
pub const SECRET: &str = "s3-test-secret";
pub const REGION: &str = "us-east-1";

/// A file that `certificates` in `tests/lib/process.sh` made.
pub fn tls_file(name: &str) -> PathBuf {
    Path::new(&setting("s3", "LEFTOFF_TEST_TLS")).join(name)
}

/// The status and the body of the answer. `object_store` itself can make neither a bucket nor an
/// odd key.
pub fn call(endpoint: &str, service: &str, method: &str, path: &str, body: &[u8]) -> (u16, String) {
    let mut request = HttpRequest::new(body.to_vec().into());
    *request.method_mut() = method.parse().unwrap();
    *request.uri_mut() = format!("{endpoint}{path}").parse().unwrap();
    if service == "sts" {
        let form = "application/x-www-form-urlencoded".parse().unwrap();
        request.headers_mut().insert("content-type", form);
    }
    let root = AwsCredential { key_id: KEY_ID.into(), secret_key: SECRET.into(), token: None };
    let signer = AwsAuthorizer::new(&root, service, REGION).with_sign_payload(service == "sts");
    signer.try_authorize(&mut request, None).unwrap();

    let (host, bytes) = (endpoint.strip_prefix("http://").unwrap(), body.len());
    let mut head =
        format!("{method} {path} HTTP/1.0\r\nhost: {host}\r\ncontent-length: {bytes}\r\n");
    for (name, value) in request.headers() {
        head += &format!("{name}: {}\r\n", value.to_str().unwrap());
    }
    let (mut stream, mut answer) = (TcpStream::connect(host).unwrap(), String::new());
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    stream.write_all(&[head.as_bytes(), b"\r\n", body].concat()).unwrap();
    stream.read_to_string(&mut answer).unwrap();
    (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
}

pub struct Server {
    running: Option<Running>,
    port: Port,
    dir: TempDir,
}

impl Server {
    pub fn new() -> Self {
        let mut server =
            Self { running: None, port: Port::reserve(), dir: TempDir::new().unwrap() };
        server.start();
        server
    }

    pub fn endpoint(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.port.address())
    }

    pub fn start(&mut self) {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("servers/s3/minio");
        let mut command = Command::new(script);
        command.args([setting("s3", "LEFTOFF_TEST_MINIO"), self.port.number().to_string()]);
        let mut running = Running::start(command.arg(self.dir.path()));
        running.wait_until("MinIO is up", |r| (r.stdout() + &r.stderr()).contains("API: http"));
        self.running = Some(running);
    }

    pub fn kill(&mut self) {
        self.running.take().unwrap().kill();
    }

    pub fn restart_with_tls(&mut self) {
        self.kill();
        for (from, to) in [("server.pem", "public.crt"), ("server.key", "private.key")] {
            std::fs::copy(tls_file(from), self.dir.path().join("certs").join(to)).unwrap();
        }
        self.start();
    }
}
