//! The operator's commands, on the generator and on stores made through the library.

mod changing;
mod forgetting;
mod from_file;
mod holder;
mod looking;
mod manners;
mod resetting;
mod running;

use leftoff::{Commit, Position, SourceStore, Store};
use leftoff_tests::{Output, Tool};
use serde_json::Value;

use crate::{ok, run};

/// Runs a test twice, on a store with the source `s` as `fill` leaves it: once stopped, and once
/// held by this process.
fn stopped_and_running(fill: impl Fn(&SourceStore), test: impl Fn(&Tool)) {
    test(&stopped(&fill));
    let tool = stopped(&fill);
    let _holder = Store::open(tool.store()).unwrap();
    test(&tool);
}

fn stopped(fill: impl Fn(&SourceStore)) -> Tool {
    let tool = crate::tool();
    let store = Store::open_or_create(tool.store()).unwrap();
    fill(&store.source("s").unwrap());
    store.close().unwrap();
    tool
}

/// Adds splits at these positions.
fn add(source: &SourceStore, splits: &[(&str, &str)]) {
    let add = |commit: Commit, (split, at): &(&str, &str)| {
        commit.add(*split, Some(at.parse::<Position>().unwrap().into()))
    };
    source.commit(splits.iter().fold(Commit::new(), add)).unwrap();
}

/// Three splits of a generator with 100 records in each, at 10, 50 and 100.
fn generated(source: &SourceStore) {
    add(source, &[("0", "10"), ("1", "50"), ("2", "100")]);
    source.commit(Commit::new().url("gen:?splits=3&records=100")).unwrap();
}

/// Runs a command that must be refused with this text, and leave the store as it was.
#[track_caller]
fn refused(tool: &Tool, line: &str, code: i32, text: &str) {
    let all = || ["status --json", "history --json"].map(|line| ok(tool, line).json());
    let before = all();
    run(tool, line).expect_code(code).expect_stderr(text);
    assert_eq!(all(), before);
}

/// These fields of each object in an array, as `a b, a b`.
fn fields(array: &Value, names: &[&str]) -> String {
    let text = |value: &Value| value.as_str().map_or(value.to_string(), Into::into);
    let row = |row: &Value| Vec::from_iter(names.iter().map(|name| text(&row[name]))).join(" ");
    Vec::from_iter(array.as_array().unwrap().iter().map(row)).join(", ")
}

/// Each split of `s` and its next position.
#[track_caller]
fn positions(tool: &Tool) -> String {
    fields(&ok(tool, "status s --json").json(), &["split", "next"])
}

/// Each split of `s`, its status and its next position.
#[track_caller]
fn states(tool: &Tool) -> String {
    fields(&ok(tool, "status s --json").json(), &["split", "status", "next"])
}

/// Asserts that stdout has this line, whatever its padding.
#[track_caller]
fn expect_line(output: &Output, wanted: &str) {
    let found = output.stdout.lines().any(|line| line.split_whitespace().eq(wanted.split(' ')));
    assert!(found, "expected the line {wanted:?}, but {output}");
}
