//! `leftoff ingest` under kills, outages and load.

use leftoff_tests::{Running, Signal, Tool, ingest_under_kills, values};
use serde_json::Value;

use super::rig::{Db, ITEMS, PrivateServer, assert_replica, ids, ops, parse};
use crate::tool;

fn lines(tool: &Tool) -> usize {
    let bytes = std::fs::read(tool.path("out.jsonl")).unwrap_or_default();
    bytes.iter().filter(|byte| **byte == b'\n').count()
}

fn follow(tool: &Tool, db: &Db) -> Running {
    tool.spawn(["ingest", &db.url(), "--name", "job", "--out", "out.jsonl", "--follow"])
}

fn finish(tool: &Tool, db: &Db) -> Vec<Value> {
    tool.ok(["ingest", &db.url(), "--name", "job", "--out", "out.jsonl"]);
    parse(&values(&tool.read("out.jsonl")))
}

#[test]
fn every_row_lands_exactly_once_under_kills() {
    let (mut db, mut written) = (Db::new(ITEMS), Vec::new());
    let values = ingest_under_kills(&tool(), &[&db.url()], 6, || {
        written.extend(db.add(500));
        500
    });
    assert_eq!(ids(&parse(&values)), written);
}

/// Whether both kills fell inside the snapshot, each after a commit of some more of it.
fn kill_twice_in_a_snapshot_of(rows: usize) -> bool {
    let (mut db, tool) = (Db::new(ITEMS), tool());
    db.add(rows);
    let split = || {
        let status = tool.run(["status", "--json"]).stdout;
        serde_json::from_str::<Value>(&status)
            .map_or(Value::Null, |mut splits| splits.get_mut(0).map_or(Value::Null, Value::take))
    };
    let mut is_inside = true;
    for round in 0..2 {
        let (before, mut running) = (split(), follow(&tool, &db));
        running.wait_until("it has committed more", |_| {
            let now = split();
            let has_moved = now["next"] != before["next"] && now["next"] != "beginning";
            now["phase"] == "streaming" || (now["next"].is_string() && has_moved)
        });
        running.kill();
        is_inside &= split()["phase"] == "snapshot";
        db.sql(&format!(
            "UPDATE items SET note = 'round {round}' WHERE id % 100 = {round};
             DELETE FROM items WHERE id % 100 = 1{round};
             UPDATE items SET id = -id WHERE id % 100 = 2{round}"
        ));
    }
    assert_replica(&db, "items", &["id"], &finish(&tool, &db));
    is_inside
}

#[test]
fn kills_inside_the_snapshot_of_a_changing_table_lose_and_repeat_nothing() {
    // A fast machine may end a small snapshot before the kill.
    assert!([40_000, 160_000, 640_000].into_iter().any(kill_twice_in_a_snapshot_of));
}

#[test]
fn a_server_that_stops_or_crashes_and_comes_back_costs_no_record() {
    let (mut server, tool) = (PrivateServer::new(&[]), tool());
    let mut db = Db::at(server.port(), ITEMS);
    let mut written = db.add(10);
    let mut running = follow(&tool, &db);
    running.wait_until("it has the snapshot", |_| lines(&tool) == 10);
    for signal in [Signal::INT, Signal::QUIT] {
        written.extend(db.add(10));
        running.wait_until("it streams", |_| lines(&tool) >= written.len());
        written.extend(db.add(2000));
        server.stop(signal);
        server.start(&[]);
    }
    written.extend(db.add(10));
    running.wait_until("it has them all", |_| lines(&tool) >= written.len());
    running.terminate().expect_code(0).expect_stderr("trying again");
    assert_eq!(ids(&finish(&tool, &db)), written);
}

#[test]
fn a_transaction_larger_than_its_memory_goes_through() {
    const ROWS: usize = 20_000;
    const ROW_BYTES: usize = 10_000;
    let (db, tool) = (Db::new(ITEMS), tool());
    assert_eq!(ops(&finish(&tool, &db)), "");
    db.sql(&format!(
        "INSERT INTO items SELECT generate_series(1, {ROWS}), repeat('x', {ROW_BYTES})"
    ));
    let words = ["--name", "job", "--out", "raw", "--format", "raw", "--follow"];
    let mut running = tool.spawn([&["ingest", &db.url()][..], &words].concat());
    let size = || tool.path("raw").metadata().map_or(0, |file| file.len() as usize);
    running.wait_until("it has written the rows", |_| size() >= ROWS * ROW_BYTES);
    let status = std::fs::read_to_string(format!("/proc/{}/status", running.pid())).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kib: usize = peak.split_whitespace().next().unwrap().parse().unwrap();
    eprintln!("the peak was {peak_kib} KiB");
    assert!(peak_kib < 160 << 10);
}
