//! `leftoff run`, the spool and health.

mod config;
mod health;
mod spool;

use std::io::{Read, Write};
use std::net::TcpStream;

use leftoff_tests::{Output, Running, Tool};
use rustix::process::Signal;
use serde_json::Value;

use crate::tool;

const FILE: &str = "leftoff.toml";

/// A folder with this config, which serves on a free port.
pub fn configured(pipelines: &str) -> Tool {
    let tool = tool();
    configure(&tool, pipelines);
    tool
}

pub fn configure(tool: &Tool, pipelines: &str) {
    tool.write(FILE, format!("listen = '127.0.0.1:0'\n{pipelines}"));
}

/// A pipeline from `NAME.log` to the raw lines of `NAME.out`.
fn copying(name: &str) -> String {
    format!("[pipeline.{name}]\nurl = '{name}.log'\nout = '{name}.out'\nformat = 'raw'\n")
}

#[track_caller]
pub fn start(tool: &Tool) -> Running {
    let mut running = tool.spawn(["run", FILE]);
    running.wait_until("it runs", |running| running.stderr().contains("note: running"));
    running
}

#[track_caller]
fn once(tool: &Tool) -> Output {
    tool.run(["run", FILE, "--once"])
}

/// Sends SIGHUP, and returns whether the file was taken.
#[track_caller]
pub fn reload(running: &mut Running) -> bool {
    let before = running.stderr().len();
    running.signal(Signal::HUP);
    running.wait_until("it reloads", |running| running.stderr()[before..].contains("reloaded"));
    !running.stderr()[before..].contains("not reloaded")
}

#[track_caller]
fn await_text(tool: &Tool, running: &mut Running, name: &str, text: &str) {
    running.wait_until(&format!("{name} is whole"), |_| {
        std::fs::read_to_string(tool.path(name)).is_ok_and(|found| found == text)
    });
}

/// The status and the body.
fn get(running: &Running, path: &str) -> (u16, String) {
    let (stderr, mut response) = (running.stderr(), String::new());
    let address = stderr.split_once("http://").and_then(|(_, url)| url.split_once('/')).unwrap().0;
    let mut server = TcpStream::connect(address).unwrap();
    write!(server, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    server.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

/// Waits until `/healthz` has this status, and all of its pipelines are as wanted.
#[track_caller]
pub fn await_health(
    running: &mut Running,
    status: u16,
    is_wanted: impl Fn(&Value) -> bool,
) -> Vec<Value> {
    let mut pipelines = Vec::new();
    running.wait_until(&format!("/healthz is {status}, as wanted"), |running| {
        let (found, body) = get(running, "/healthz");
        let body: Value = serde_json::from_str(&body).unwrap();
        pipelines = body["pipelines"].as_array().unwrap().clone();
        let is_well = |one: &Value| one["state"] == "reading" || one["state"] == "idle";
        assert_eq!(
            found == 200,
            pipelines.iter().all(is_well) && body["healthy"] == true,
            "{body}"
        );
        found == status && !pipelines.is_empty() && pipelines.iter().all(&is_wanted)
    });
    pipelines
}

/// The size of the files of all spools.
pub fn spooled_bytes(tool: &Tool) -> u64 {
    segments(tool).iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum()
}

fn segments(tool: &Tool) -> Vec<std::path::PathBuf> {
    let entries = |folder| {
        std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let mut segments = Vec::from_iter(entries(tool.store().join("spool")).flat_map(entries));
    segments.sort();
    segments
}
