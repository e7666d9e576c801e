//! `ingest --out` under repeated SIGKILL, the same for every source.

use crate::{Tool, rng};

/// The `value` of each record that `ingest` wrote as JSON Lines.
pub fn values(jsonl: &str) -> Vec<String> {
    let value = |line| {
        let record: serde_json::Value = serde_json::from_str(line).expect("a line of JSON");
        record["value"].as_str().expect("a value that is text").into()
    };
    jsonl.lines().map(value).collect()
}

/// Runs `leftoff ingest SOURCE… --name job --out out.jsonl --follow`, and kills it, `kills` times.
/// Then runs it to its end, and returns the file's [`values`].
///
/// `append` writes more records and says how many. It is called before and during each run, and
/// the kill comes once a random share of them is in the file.
pub fn ingest_under_kills(
    tool: &Tool,
    source: &[&str],
    kills: usize,
    mut append: impl FnMut() -> usize,
) -> Vec<String> {
    let ingest = [&["ingest"], source, &["--name", "job", "--out", "out.jsonl"]].concat();
    let lines = || {
        let bytes = std::fs::read(tool.path("out.jsonl")).unwrap_or_default();
        bytes.iter().filter(|byte| **byte == b'\n').count()
    };
    let (mut rng, mut written) = (rng(), 0);
    for _ in 0..kills {
        let before = written;
        written += append();
        let mut running = tool.spawn(ingest.iter().chain(&["--follow"]));
        written += append();
        let enough = rng.usize(before + 1..=written);
        running.wait_until("it has written some of this round", |_| lines() >= enough);
        assert_eq!(running.kill().code, None);
    }
    tool.ok(ingest);
    values(&tool.read("out.jsonl"))
}
