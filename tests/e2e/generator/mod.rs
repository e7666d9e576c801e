//! `leftoff ingest` itself, on the generator.

mod bad_input;
mod formats;
mod full_disk;
mod recovery;
mod running;
mod signals;

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use leftoff::Admin;
use leftoff_tests::{Output, Running, Tool};

/// `leftoff ingest gen:?QUERY --name g`, and then `flags`.
fn ingest(tool: &Tool, query: &str, flags: &str) -> Command {
    tool.command(format!("ingest gen:?{query} --name g {flags}").split_whitespace())
}

fn start(tool: &Tool, query: &str, flags: &str) -> Running {
    Running::start(&mut ingest(tool, query, flags))
}

#[track_caller]
fn run(tool: &Tool, query: &str, flags: &str) -> Output {
    start(tool, query, flags).wait().expect_code(0)
}

/// The count on the last line.
#[track_caller]
fn new_records(output: &Output) -> u64 {
    let last = output.stderr.lines().last().and_then(|line| line.strip_suffix(" new records"));
    last.and_then(|count| count.parse().ok()).unwrap_or_else(|| panic!("no count, as {output}"))
}

/// The sum of the checkpoints, or 0 while there is no store.
fn committed(tool: &Tool) -> u64 {
    let Ok(snapshot) = Admin::new(tool.store()).snapshot() else { return 0 };
    snapshot.splits("g").filter_map(|split| split.ok()?.position()?.offset()).sum()
}

/// Each split's offsets in `jsonl`, which must come once and in order.
#[track_caller]
fn ranges(jsonl: &str) -> BTreeMap<&str, Range<u64>> {
    let mut ranges = BTreeMap::new();
    for line in jsonl.split_inclusive('\n') {
        let parsed = line.strip_prefix(r#"{"split":""#).and_then(|rest| {
            let (split, rest) = rest.split_once(r#"","offset":""#)?;
            let (offset, value) = rest.strip_suffix("\"}\n")?.split_once(r#"","value":""#)?;
            Some((split, offset.parse().ok().filter(|_| offset == value)?))
        });
        let Some((split, offset)) = parsed else { panic!("not a record: {line:?}") };
        let range = ranges.entry(split).or_insert(offset..offset);
        assert_eq!(offset, range.end, "split {split} repeats or skips");
        range.end += 1;
    }
    ranges
}

/// The `raw` output for these offsets of one split.
fn lines(offsets: Range<u64>) -> String {
    offsets.map(|offset| format!("{offset}\n")).collect()
}
