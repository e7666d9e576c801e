//! What can happen to an ingest while it runs.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use leftoff::{Admin, Change, Position, Reset};
use leftoff_tests::{Running, Tool};

use super::{committed, new_records, ranges, start};
use crate::tool;

pub(super) fn reset(tool: &Tool, split: &str, offset: u64) {
    let admin = Admin::new(tool.store());
    let change = Change::reset("g", Reset::new("test").set(split, Position::Offset(offset)));
    let plan = admin.snapshot().unwrap().plan(change).unwrap();
    admin.apply(&plan).unwrap();
}

#[test]
fn a_live_reset_of_one_split_repeats_and_loses_nothing_of_the_others() {
    const FAR: u64 = 1_000_000_000;
    let tool = tool();
    let query = format!("splits=3&records={}&rate=2000", 9 * FAR);
    let mut running = start(&tool, &query, "--out out --follow -v");
    running.wait_until("it commits", |_| committed(&tool) > 0);
    let next = |split| {
        let found = Admin::new(tool.store()).snapshot().unwrap().split("g", split).unwrap();
        found.position().unwrap().offset().unwrap()
    };
    for far in [FAR, 2 * FAR, 3 * FAR] {
        reset(&tool, "0", far);
        running.wait_until("it commits from there", |_| next("0") > far);
    }
    let output = running.terminate().expect_code(0).expect_stderr("reading again");
    let text = tool.read("out");
    let (reset, others): (String, String) =
        text.split_inclusive('\n').partition(|line| line.starts_with(r#"{"split":"0""#));
    assert_eq!(ranges(&others), ["1", "2"].map(|split| (split, 0..next(split))).into());
    let last = reset.find(&format!(r#"{{"split":"0","offset":"{}""#, 3 * FAR)).unwrap();
    assert_eq!(ranges(&reset[last..]), [("0", 3 * FAR..next("0"))].into());
    assert_eq!(new_records(&output), text.lines().count() as u64);
}

#[test]
fn a_file_that_another_program_empties_or_deletes_stops_the_run() {
    for delete in [false, true] {
        let tool = tool();
        let mut running = start(&tool, "records=1000000&rate=100", "--out out --follow");
        running.wait_until("it commits", |_| committed(&tool) > 0);
        match delete {
            true => std::fs::remove_file(tool.path("out")).unwrap(),
            false => drop(File::create(tool.path("out")).unwrap()),
        }
        running.wait().expect_code(1).expect_stderr("another program has changed or deleted");
    }
}

fn get(address: &str, path: &str) -> String {
    let (mut server, mut response) = (TcpStream::connect(address).unwrap(), String::new());
    write!(server, "GET {path} HTTP/1.1\r\nHost: {address}\r\n\r\n").unwrap();
    server.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn metrics_are_served_as_prometheus_text() {
    let tool = tool();
    let mut running = start(&tool, "splits=2&records=50", "--follow --metrics 127.0.0.1:0");
    running.wait_until("all is committed", |_| committed(&tool) == 100);
    let stderr = running.stderr();
    let address = stderr.split('/').nth(2).unwrap();
    let lag = r#"leftoff_lag{source="g",split="1"} 0"#;
    running.wait_until("the lag is 0", |_| get(address, "/metrics").contains(lag));
    let response = get(address, "/metrics");
    for line in [
        "HTTP/1.1 200 OK",
        "# TYPE leftoff_commit_seconds histogram",
        r#"leftoff_records_total{source="g"} 100"#,
        r#"leftoff_possible_gaps_total{source="g"} 0"#,
        r#"leftoff_held{source="g"} 0"#,
        "# TYPE leftoff_lag gauge",
        r#"leftoff_consecutive_errors{source="g",of="store"} 0"#,
    ] {
        assert!(response.lines().any(|found| found == line), "no {line} in {response}");
    }
    assert!(get(address, "/other").starts_with("HTTP/1.1 404"));
}

#[test]
fn a_finished_split_leaves_the_metrics_and_its_children_stay() {
    let tool = tool();
    let mut running =
        start(&tool, "splits=1&records=50&split-at=20", "--follow --metrics 127.0.0.1:0");
    running.wait_until("it serves", |running| running.stderr().contains("/metrics"));
    let stderr = running.stderr();
    let address = stderr.split('/').nth(2).unwrap();
    running.wait_until("only the children have a lag", |_| {
        let response = get(address, "/metrics");
        let lags = response.lines().filter(|line| line.starts_with("leftoff_lag{"));
        lags.eq(["0.0", "0.1"].map(|id| format!(r#"leftoff_lag{{source="g",split="{id}"}} 0"#)))
    });
}

#[test]
fn the_soft_limit_of_open_files_is_raised_to_the_hard_one() {
    let tool = tool();
    let ingest = tool.command(["ingest", "gen:?records=1", "--name", "g", "--follow"]);
    let mut shell = Command::new("sh");
    shell.args(["-c", r#"ulimit -S -n 100 && ulimit -H -n 300 && exec "$@""#, "sh"]);
    shell.arg(ingest.get_program()).args(ingest.get_args()).arg("--store").arg(tool.store());
    let mut running = Running::start(&mut shell);
    running.wait_until("it reads", |running| !running.stdout().is_empty());
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", running.pid())).unwrap();
    let expected = ["Max", "open", "files", "300", "300", "files"];
    assert!(limits.lines().any(|line| line.split_whitespace().eq(expected)), "{limits}");
}

#[test]
fn the_lag_in_seconds_rises_while_the_output_is_stalled_and_falls_to_zero_after() {
    let tool = tool();
    let line = "ingest gen:?splits=1&records=50 --name g --follow --metrics 127.0.0.1:0 --exec";
    let mut running = tool.spawn(line.split(' ').chain(["test -e go"]));
    running.wait_until("it has failed", |it| it.stderr().contains("trying again"));
    let stderr = running.stderr();
    let seconds = || {
        let series = get(stderr.split('/').nth(2).unwrap(), "/metrics");
        let line = series.lines().find(|line| line.starts_with("leftoff_lag_seconds{"));
        line.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
    };
    running.wait_until("it has risen", |_| seconds() > Some(7.0));
    tool.write("go", "");
    running.wait_until("it has fallen", |_| seconds() == Some(0.0));
}
